//! Tells fence-copy which paths are redacted, and which the host would run.

use std::path::Path;

use fence_config::failure::Failure;
use fence_config::paths::POLICY_FILES;
use fence_copy::PrivateCopy;
use fence_copy::review::{Rules, Snapshot};

use crate::workspace::autorun;
use crate::workspace::redact::Patterns;

pub fn snapshot(copy: &PrivateCopy) -> Result<Snapshot<'_>, Failure> {
    Snapshot::take(copy, &Known(Patterns::parse(&copy.about.redact)?))
}

struct Known(Patterns);

impl Rules for Known {
    fn is_redacted(&self, path: &Path, is_dir: bool) -> bool {
        self.0.hide_entry(path, is_dir)
    }

    fn why_run(&self, path: &Path, is_link: bool) -> Option<&'static str> {
        let has_name = |listed: &str| {
            let first = listed.split('/').next().unwrap_or(listed);
            path.iter().any(|name| name.eq_ignore_ascii_case(first))
        };
        if POLICY_FILES.into_iter().any(has_name) {
            return Some(
                "it is a policy of fence's, and the next run will ask about anything that it adds",
            );
        }
        // The checkout's file system may ignore case.
        let path = path.as_os_str().to_ascii_lowercase();
        let behind = || autorun::reason_behind(path.as_ref()).filter(|_| is_link);
        autorun::reason(path.as_ref()).or_else(behind)
    }
}
