//! The exit codes that are fence's own.

pub const USAGE: u8 = 2;
pub const NOT_ENFORCED: u8 = 77;
pub const CONFIG: u8 = 78;
pub const FOUND_SOMETHING: u8 = 79;
pub const TIMEOUT: u8 = 124;
pub const FAILED: u8 = 125;
pub const CANNOT_EXECUTE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

pub fn by_signal(signal: i32) -> u8 {
    128u8.saturating_add(signal as u8)
}
