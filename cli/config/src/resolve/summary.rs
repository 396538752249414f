//! The policy in a few words, for the start line.

use fence_core::policy::Net;

use crate::problem::first_few;
use crate::spec::RunSpec;

pub fn policy(spec: &RunSpec, sources: &[String]) -> String {
    const SHOWN: usize = 3;
    let (policy, settings) = (&spec.policy, &spec.settings);
    let options = policy.options();
    let (denies, allows): (Vec<_>, Vec<_>) = policy.rules().iter().partition(|rule| rule.is_deny());
    let inspected = Vec::from_iter(policy.inspected().iter().map(ToString::to_string)).join(", ");
    let mut line = match options.net {
        Net::None => return "no network".to_owned(),
        Net::Full => "every host allowed".to_owned(),
        Net::Allow if allows.is_empty() && policy.is_inspecting() => {
            format!("allowing {inspected}")
        }
        Net::Allow if allows.is_empty() => "allowing nothing".to_owned(),
        Net::Allow => format!("allowing {}", first_few(&allows, SHOWN)),
    };
    if !denies.is_empty() {
        line += &format!(", denying {}", denies.len());
    }
    if policy.is_inspecting() {
        line += &format!(", inspecting {inspected}");
    }
    if policy.is_inspecting() && settings.denies_provider_tools() {
        line += ", no provider tools";
    }
    if settings.max_upload().bytes().is_some() {
        line += &format!(", uploads of {} a rule", settings.max_upload());
    }
    if !options.gate {
        line += ", no name check";
    }
    if !sources.is_empty() {
        line += &format!(" (from {})", sources.join(", "));
    }
    line
}
