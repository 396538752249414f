//! The few capabilities that fence uses on the way to having none.

use rustix::io::{Errno, Result};
pub use rustix::thread::CapabilitySet;
use rustix::thread::{self, CapabilitiesSecureBits as Bits, CapabilitySets};

/// Keeps `held` and no others. With `across_exec` they are ambient too, which
/// is the only kind that outlasts an exec by a user other than root.
pub fn keep_only(held: CapabilitySet, across_exec: bool) -> Result<()> {
    // Emptying the inheritable set empties the ambient one too.
    let inheritable = if across_exec {
        held
    } else {
        CapabilitySet::empty()
    };
    let sets = CapabilitySets {
        effective: held,
        permitted: held,
        inheritable,
    };
    thread::set_capabilities(None, sets)?;
    (inheritable.iter()).try_for_each(|it| thread::configure_capability_in_ambient_set(it, true))
}

pub fn narrow_bounding_set(kept: CapabilitySet) -> Result<()> {
    // By number, since this kernel may know more than rustix does.
    let all = (0..u64::BITS).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    let mut dropped = all.filter(|it| !kept.contains(*it));
    match dropped.try_for_each(thread::remove_capability_from_bounding_set) {
        // Past the last one that it knows.
        Err(Errno::INVAL) => Ok(()),
        result => result,
    }
}

/// uid 0 stops being special, and capabilities change only when we say so.
pub fn lock_securebits() -> Result<()> {
    let no_fixup = Bits::NO_SETUID_FIXUP | Bits::NO_SETUID_FIXUP_LOCKED;
    thread::set_capabilities_secure_bits(Bits::NO_ROOT | Bits::NO_ROOT_LOCKED | no_fixup)
}
