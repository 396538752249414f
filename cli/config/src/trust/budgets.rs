//! How an upload budget stands in a trust record.

use std::fmt::Display;

use fence_core::rule::Upload;

use super::store::Baseline;

pub fn grant(scope: impl Display, upload: Upload) -> String {
    match upload {
        Upload::Unlimited => format!("upload without limit to {scope}"),
        _ => format!("upload up to {upload} to {scope}"),
    }
}

pub fn restriction(scope: impl Display) -> String {
    format!("an upload budget for {scope}")
}

/// A budget that is saved replaces the old one, so a larger one needs trust to come back.
pub(super) fn supersede(baseline: &mut Baseline, added: &Baseline) {
    for (scope, new) in added.granted.iter().filter_map(|it| parse(it)) {
        (baseline.granted)
            .retain(|it| parse(it).is_none_or(|(other, old)| other != scope || old <= new));
        if new == Upload::Unlimited {
            baseline.restrictions.remove(&restriction(scope));
        }
    }
}

fn parse(grant: &str) -> Option<(&str, Upload)> {
    if let Some(scope) = grant.strip_prefix("upload without limit to ") {
        return Some((scope, Upload::Unlimited));
    }
    let (size, scope) = grant.strip_prefix("upload up to ")?.split_once(" to ")?;
    Some((scope, Upload::parse(size).ok()?))
}
