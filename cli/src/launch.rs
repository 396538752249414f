//! A run, with every flag and file resolved.

use std::path::PathBuf;
use std::time::Duration;

use fence_core::policy::Policy;
use fence_core::secret::Secret;

use crate::backend::Backend;
use crate::sandbox::Sandbox;

pub struct Plan {
    pub backend: Backend,
    pub sandbox: Sandbox,
    pub policy: Policy,
    /// The values of `sandbox.network.secrets`. They go to netd alone.
    pub secrets: Vec<Secret>,
    /// The policy in a few words, for the start line.
    pub policy_summary: String,
    pub log: Option<PathBuf>,
    pub quiet: bool,
    pub fail_on_deny: bool,
    /// For `--ask`: how long a question waits.
    pub ask: Option<Duration>,
}
