//! Agentfiles, flags, presets, profiles and trust.

pub mod agentfile;
pub mod bad_input;
pub mod env_file;
pub mod flags;
pub mod learned_presets;
pub mod profiles;
pub mod trust;
