//! What init has to know to fit a container's files to the sandbox.

use serde::{Deserialize, Serialize};

pub const USER: &str = "agent";
pub const HOME: &str = "/home/agent";

#[derive(Clone, Serialize, Deserialize)]
pub struct ImageSetup {
    pub resolv_conf: String,
    pub hosts: String,
    /// The root cannot be written, so the cli has mounted the files that init would write.
    pub read_only: bool,
}

/// An image's users and groups.
pub struct Accounts {
    pub passwd: String,
    pub group: String,
    pub has_bash: bool,
}

impl Accounts {
    /// With `agent`, and without the copy of the caller's own account that Podman adds.
    pub fn with_agent(self, uid: u32, gid: u32) -> Self {
        let copied = format!("*:{uid}:{gid}:");
        let mut users = self.passwd.lines().filter_map(|line| line.split_once(':'));
        let caller = users.find(|(_, rest)| uid != 0 && rest.starts_with(&copied));
        let caller = caller.map(|(name, _)| name);
        let without_caller = |file: &str| {
            let is_callers = |line: &str, name: &str| {
                line.starts_with(&format!("{name}:{copied}"))
                    || line.ends_with(&format!(":x:{gid}:{name}"))
            };
            let lines = file.lines();
            let kept = lines.filter(|line| !caller.is_some_and(|name| is_callers(line, name)));
            kept.collect::<Vec<_>>().join("\n")
        };
        let shell = if self.has_bash {
            "/bin/bash"
        } else {
            "/bin/sh"
        };
        let user = passwd_entry(uid, gid, shell);
        Self {
            passwd: with_entry(&without_caller(&self.passwd), &user),
            group: with_entry(&without_caller(&self.group), &group_entry(gid)),
            has_bash: self.has_bash,
        }
    }
}

/// `file`, a passwd or group file, with `entry` in place of any other for its
/// name. It comes before entries that share its id, so look-ups by id find it.
pub fn with_entry(file: &str, entry: &str) -> String {
    let field = |line: &str, index: usize| line.split(':').nth(index).map(str::to_owned);
    let mut lines: Vec<&str> = file
        .lines()
        .filter(|line| field(line, 0) != field(entry, 0))
        .collect();
    let rival = lines
        .iter()
        .position(|line| field(line, 2) == field(entry, 2));
    lines.insert(rival.unwrap_or(lines.len()), entry);
    lines.join("\n") + "\n"
}

pub fn passwd_entry(uid: u32, gid: u32, shell: &str) -> String {
    format!("{USER}:x:{uid}:{gid}::{HOME}:{shell}")
}

pub fn group_entry(gid: u32) -> String {
    format!("{USER}:x:{gid}:")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agent_wins_by_name_and_by_id() {
        let file = "root:x:0:\nnode:x:1000:\nagent:x:7:";
        assert_eq!(
            with_entry(file, &group_entry(1000)),
            "root:x:0:\nagent:x:1000:\nnode:x:1000:\n"
        );
        assert_eq!(with_entry("", &group_entry(5)), "agent:x:5:\n");
    }
}
