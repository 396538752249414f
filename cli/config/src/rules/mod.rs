//! From the entries of flags, files and presets to one list of rules.

mod collect;
pub mod presets;
mod print;
mod sources;

pub(crate) use self::collect::Collector;
pub use self::print::print;
pub use self::sources::{RuleList, Source, Sources};
