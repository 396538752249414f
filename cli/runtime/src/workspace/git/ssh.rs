//! What `~/.ssh/config` says about the hosts that the policy lists, and about no others.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{self, Route};
use fence_core::policy::Policy;
use globset::Glob;

use super::Plan;
use super::config::{Setting, expand};
use crate::workspace::known_hosts::{self, SSH_PORT};
use crate::workspace::{ssh_agent, untrusted};

/// The main file, since not every system's includes others, and ssh is strict about who owns those.
const TARGET: &str = "/etc/ssh/ssh_config";
/// Read for one configuration, includes and all.
const MAX_FILES: usize = 64;
/// Entries of a directory that an `Include` has a pattern for.
const MAX_LISTED: usize = 1024;
const MAX_LINES: usize = 10_000;
const MAX_NAMES: usize = 1024;
/// For one host.
const MAX_KEYS: usize = 8;

pub struct Hosts<'a> {
    policy: &'a Policy,
    has_agent: bool,
    /// Each keyword in lower case, and its arguments.
    lines: Vec<(String, Vec<String>)>,
}

impl<'a> Hosts<'a> {
    pub fn read(policy: &'a Policy, has_agent: bool) -> Self {
        let mut hosts = Self {
            policy,
            has_agent,
            lines: Vec::new(),
        };
        if let Some(dir) = paths::home().map(|home| home.join(".ssh")) {
            hosts.read_file(&dir.join("config"), &dir, &mut { MAX_FILES });
        }
        hosts
    }

    fn read_file(&mut self, file: &Path, dir: &Path, budget: &mut usize) {
        let Some(left) = budget.checked_sub(1) else {
            return;
        };
        *budget = left;
        let text = Route::to(file).and_then(|it| untrusted::read(&it.end));
        for line in String::from_utf8_lossy(&text.unwrap_or_default()).lines() {
            let mut words = (line.split([' ', '\t', '=']).filter(|it| !it.is_empty()))
                .take_while(|it| !it.starts_with('#'))
                .map(|it| it.trim_matches('"').to_owned());
            let keyword = words.next().unwrap_or_default().to_lowercase();
            if keyword == "include" {
                // The block around it goes on afterwards.
                let around = self.lines.iter().rfind(|it| starts_block(&it.0)).cloned();
                let around = around.unwrap_or(("host".into(), vec!["*".into()]));
                for file in words.flat_map(|it| matching(&expand(it.as_ref(), dir))) {
                    self.read_file(&file, dir, budget);
                    let has_room = self.lines.len() < MAX_LINES;
                    self.lines.extend(has_room.then(|| around.clone()));
                }
            } else if !keyword.is_empty() && self.lines.len() < MAX_LINES {
                self.lines.push((keyword, words.collect()));
            }
        }
    }

    /// The values that apply to a name, of which ssh takes the first. `Match` may run commands, and is not followed.
    fn values(&self, name: &str, wanted: &str) -> Vec<&str> {
        let (mut block, mut found) = (None, Vec::new());
        for line @ (keyword, words) in &self.lines {
            let applies = |(kind, patterns): &(String, Vec<String>)| match kind == "host" {
                true => known_hosts::fits(&patterns.join(","), name),
                false => *patterns == ["all"],
            };
            if starts_block(keyword) {
                block = Some(line);
            } else if keyword == wanted && block.is_none_or(applies) {
                found.extend(words.first().map(String::as_str));
            }
        }
        found
    }

    fn first(&self, name: &str, keyword: &str) -> Option<&str> {
        self.values(name, keyword).first().copied()
    }

    /// The host and port that a name stands for, if the policy lists them.
    fn listed(&self, name: &str, port: Option<&str>) -> Option<(String, u16)> {
        let host = self.first(name, "hostname").unwrap_or(name);
        let host = host.replace("%h", name).to_lowercase();
        let port = port.or_else(|| self.first(name, "port"));
        let port = port.map_or(Some(SSH_PORT), |it| it.parse().ok())?;
        known_hosts::is_open(self.policy, &host, port).then_some((host, port))
    }

    /// Whether the sandbox could use the URL that an `insteadOf` leads to. If it could not, the URL as written may work.
    pub fn can_reach(&self, rewrite: &Setting) -> bool {
        let base = rewrite.subsection.as_deref().unwrap_or_default();
        let (scheme, authority) = match base.split_once("://") {
            Some((scheme, rest)) => (scheme, rest.split('/').next().unwrap_or(rest)),
            None => ("ssh", base.split_once(':').map_or("", |it| it.0)),
        };
        let place = authority.rsplit('@').next().unwrap_or(authority);
        let (host, port) = (place.split_once(':')).map_or((place, None), |it| (it.0, Some(it.1)));
        let usual = match scheme {
            "ssh" => return self.has_agent && self.listed(host, port).is_some(),
            "https" => "443",
            "http" => "80",
            _ => return false,
        };
        let port = port.unwrap_or(usual).parse();
        port.is_ok_and(|port| known_hosts::is_open(self.policy, host, port))
    }

    /// Those that a `Host` line or a rule spells out.
    fn names(&self) -> BTreeSet<String> {
        let hosts = self.lines.iter().filter(|it| it.0 == "host");
        let names = hosts.flat_map(|it| it.1.iter().cloned());
        let names = names.chain(known_hosts::candidates(self.policy));
        names.filter(|it| is_plain(it)).take(MAX_NAMES).collect()
    }
}

impl Plan<'_> {
    /// Gives the sandbox its ssh settings and its known hosts.
    pub(super) fn ssh_files(&mut self, hosts: &Hosts) -> Result<(), Failure> {
        let (mut text, mut spelled) = (String::new(), Vec::new());
        for (index, name) in hosts.names().iter().enumerate() {
            let Some((host, port)) = hosts.listed(name, None) else {
                continue;
            };
            let mut block = String::new();
            if host != *name || port != SSH_PORT {
                block += &format!("\tHostName {host}\n\tPort {port}\n");
            }
            if let Some(user) = hosts.first(name, "user").filter(|it| is_plain(it)) {
                block += &format!("\tUser {user}\n");
            }
            block += &self.identities(hosts, name, index)?;
            if !block.is_empty() {
                text += &format!("Host {name}\n{block}");
            }
            let has_proxy = |keyword| hosts.first(name, keyword).is_some_and(|it| it != "none");
            if hosts.has_agent && (has_proxy("proxyjump") || has_proxy("proxycommand")) {
                self.warnings.push(format!(
                    "ssh in the sandbox connects straight to {host}, without the proxy that ~/.ssh/config names for {name}"
                ));
            }
            spelled.push(match port {
                SSH_PORT => host,
                _ => format!("[{host}]:{port}"),
            });
        }
        if !text.is_empty() {
            let system = match self.spec.backend.is_native() {
                true => crate::sys::files::text(TARGET),
                false => format!("Include {TARGET}.d/*.conf\n"),
            };
            self.provide_at(TARGET, &format!("{text}Host *\n{system}"))?;
        }
        match known_hosts::for_policy(self.policy, spelled) {
            Some(text) => self.provide_at(known_hosts::TARGET, &text),
            None => Ok(()),
        }
    }

    /// Two aliases for one host often differ only in the key. Its public half picks it from the agent.
    fn identities(&mut self, hosts: &Hosts, name: &str, index: usize) -> Result<String, Failure> {
        let mut text = String::new();
        let files = hosts.values(name, "identityfile").into_iter();
        let files = files.filter(|_| hosts.has_agent).take(MAX_KEYS);
        let path = |file: &str| expand(file.replace("%d", "~").as_ref(), "".as_ref());
        let keys = files.filter_map(|file| ssh_agent::held_for(&path(file)));
        for (number, key) in keys.enumerate() {
            let (_, place) = self.provide(&format!("ssh-{index}-{number}.pub"), key.as_bytes())?;
            text += &format!("\tIdentityFile {}\n", place.display());
        }
        if !text.is_empty() && hosts.first(name, "identitiesonly") == Some("yes") {
            text += "\tIdentitiesOnly yes\n";
        }
        Ok(text)
    }

    fn provide_at(&mut self, target: &str, text: &str) -> Result<(), Failure> {
        let (name, target) = (
            target.rsplit('/').next().unwrap_or(target),
            Path::new(target),
        );
        // Inside a mount of the user's, its mount point would be made on the host.
        if !self.shares.iter().any(|it| target.starts_with(&it.target)) {
            let mount = self.provided.mount(name, text.as_bytes(), target.into())?;
            self.shares.push(mount);
        }
        Ok(())
    }
}

fn starts_block(keyword: &str) -> bool {
    keyword == "host" || keyword == "match"
}

fn is_plain(word: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.@".contains(letter);
    !word.is_empty() && word.chars().all(is_plain)
}

/// Only the last name of the path may be a pattern.
fn matching(pattern: &Path) -> Vec<PathBuf> {
    let (Some(dir), Some(name)) = (pattern.parent(), pattern.file_name()) else {
        return Vec::new();
    };
    let glob = Glob::new(&name.to_string_lossy()).map(|it| it.compile_matcher());
    let mut files = fence_config::files::list(dir, MAX_LISTED);
    files.retain(|file| (glob.iter().zip(file.file_name())).any(|(it, name)| it.is_match(name)));
    files.sort();
    files
}
