//! psl's list is one huge generic function, which is compiled in whichever crate calls it. To optimise
//! it takes longer than all the rest of fence-core, and it runs only once for each rule that is read.
//! So it is called from here, and the release profile leaves this crate unoptimised.

pub use psl::Type;

#[inline(never)]
pub fn suffix(name: &[u8]) -> Option<psl::Suffix<'_>> {
    psl::suffix(name)
}
