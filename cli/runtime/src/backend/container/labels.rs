//! The labels by which fence knows its own containers and images.

use std::collections::HashMap;

use super::state;

pub const RUN: &str = "fence.run";
/// Which state directory it belongs to.
pub const STATE: &str = "fence.state";
pub const KEEP: &str = "fence.keep";
pub const NAME: &str = "fence.name";
/// When an image was built, in milliseconds.
pub const BUILT: &str = "fence.built";

/// Each is always set, or a container would inherit its image's.
pub fn of_container(run: &str, keep: bool) -> HashMap<String, String> {
    [
        (RUN, run.to_owned()),
        (STATE, state::id()),
        (KEEP, keep.to_string()),
    ]
    .map(|(name, value)| (name.to_owned(), value))
    .into()
}

/// A list's filter for what belongs to this state directory.
pub fn ours() -> Option<HashMap<String, Vec<String>>> {
    Some([("label".to_owned(), vec![format!("{STATE}={}", state::id())])].into())
}

/// A list's filter for what belongs to any state directory.
pub fn anyones() -> Option<HashMap<String, Vec<String>>> {
    Some([("label".to_owned(), vec![STATE.to_owned()])].into())
}

/// In an image that fence 0.1.0 imported into Podman, a second label trails the value.
pub fn are_ours(labels: &HashMap<String, String>) -> bool {
    let owner = labels.get(STATE).and_then(|value| value.split(' ').next());
    owner == Some(&state::id())
}
