//! `--print-policy`. Scripts read it, so a change of meaning needs a new version.

use fence_core::policy::{Net, Policy};

const VERSION: u32 = 1;

/// `key=value` lines. A `deny=` value has no `!`, so it can be given to `--deny`.
pub fn print(policy: &Policy) -> String {
    let options = policy.options();
    let net = match options.net {
        Net::Allow => "allow",
        Net::None => "none",
        Net::Full => "full",
    };
    let mut out = format!(
        "version={VERSION}\nnet={net}\ngate={}\nallow_private={}\n",
        options.gate, options.allow_private
    );
    for (key, deny) in [("allow", false), ("deny", true)] {
        for rule in policy.rules().iter().filter(|rule| rule.is_deny() == deny) {
            out += &format!("{key}={}\n", rule.to_string().trim_start_matches('!'));
        }
    }
    for host in policy.inspected() {
        out += &format!("inspect={host}\n");
    }
    out
}
