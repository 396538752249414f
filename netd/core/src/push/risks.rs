//! What would let the sandbox move a branch that `GIT-PUSH` rules keep it from.

use std::collections::BTreeSet;

use crate::inspected::Inspected;
use crate::policy::Policy;
use crate::request::GIT_PUSH;
use crate::rule::{RequestPattern, Rule};
use crate::secret::Binding;

const WRITES: [&str; 4] = ["POST", "PUT", "PATCH", "DELETE"];
/// Parts of the paths by which GitHub, GitLab, Gitea and Bitbucket change a branch.
#[rustfmt::skip]
const MOVING: [&str; 12] = [
    "git-receive-pack", "graphql", "refs", "branches", "commits", "contents", "files", "src",
    "merge", "merges", "merge-upstream", "update-branch",
];
/// Nothing below these does.
const HARMLESS: [&str; 3] = ["issues", "comments", "labels"];

/// A warning for each. It goes by the shape of the rules, and knows nothing of the token's own rights.
pub fn ways_around(policy: &Policy, secrets: &[Binding]) -> Vec<String> {
    let allows = |host| {
        policy
            .request_rules(host)
            .map(|(rule, _)| rule)
            .filter(|it| !it.is_deny())
    };
    let pushes = |rule: &Rule| {
        rule.request()
            .is_some_and(|it| it.method() == Some(GIT_PUSH))
    };
    let guarded = Vec::from_iter(
        policy
            .inspected()
            .iter()
            .filter(|it| allows(it).any(pushes)),
    );
    let is_gits = |variable: &str| {
        (secrets.iter()).any(|it| it.variable == variable && guarded.contains(&&it.host))
    };
    let with_token = secrets
        .iter()
        .filter(|it| is_gits(&it.variable))
        .map(|it| &it.host);
    let hosts: BTreeSet<&Inspected> = with_token.chain(guarded.iter().copied()).collect();
    let mut warnings = Vec::new();
    for host in hosts {
        if !policy.is_limited(host) {
            warnings.push(format!(
                "{host} takes every request with the token that git pushes with, so its API can move any branch, \
                 whatever GIT-PUSH says; allow only what is needed there, as in 'GET https://{host}/**'"
            ));
        }
        let risky = allows(host).filter(|rule| rule.request().is_some_and(may_move_a_branch));
        warnings.extend(risky.map(|rule| {
            format!("{rule} may let the token that git pushes with move any branch, whatever GIT-PUSH says; narrow its method or its path")
        }));
    }
    warnings
}

fn may_move_a_branch(pattern: &RequestPattern) -> bool {
    let path = pattern.to_string().to_ascii_lowercase();
    let has = |words: &[&str]| path.split('/').any(|segment| words.contains(&segment));
    pattern.method().is_none_or(|it| WRITES.contains(&it))
        && (has(&MOVING) || path.ends_with('*'))
        && !has(&HARMLESS)
}
