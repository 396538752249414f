//! From a run's events to the rules that it needed.

mod options;
mod presets;
mod replay;
mod report;
mod requests;
mod seen;
mod suggest;
mod usage;

pub use self::options::TraceOptions;
pub use self::presets::Presets;
pub use self::seen::Seen;
