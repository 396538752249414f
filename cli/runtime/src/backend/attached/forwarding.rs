//! Ports that pasta or Podman's rootlessport carry between the host and the target.
//!
//! Both use sockets of their own inside the target's network, so the traffic crosses the loopback
//! and not the link. The ruleset cannot tell it from the target's own, so such a target is refused.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use fence_config::spec::EngineKind;
use fence_core::text::printable;

use super::container::Container;
use super::target::Target;
use crate::sys::process::{parent_of, pids};

/// pasta's short option, its long one, and where the ports lead. Each defaults to `auto`.
const PASTA_OPTIONS: [(&str, &str, &str); 4] = [
    ("-T", "--tcp-ns", "TCP from its loopback to the host's"),
    ("-U", "--udp-ns", "UDP from its loopback to the host's"),
    (TCP_IN, "--tcp-ports", "TCP from the host to its loopback"),
    ("-u", "--udp-ports", "UDP from the host to its loopback"),
];
const TCP_IN: &str = "-t";

/// A line for each forward that the fence would miss. TCP may come in to the ports of `published`.
pub fn unfenced(target: &Target, published: &[u16]) -> Vec<String> {
    let container = match target {
        Target::Namespace(namespace) => {
            return by_pasta(namespace.inode, published).unwrap_or_default();
        }
        Target::Container(container) => container,
    };
    // Docker's forwards come in over the link, also when it is rootless.
    if container.engine.kind != EngineKind::Podman {
        return Vec::new();
    }
    let mode = container
        .owner
        .config
        .network_mode
        .as_deref()
        .unwrap_or_default();
    if mode.starts_with("pasta") {
        // Only its command line has the options from containers.conf too.
        let inode = container
            .owner
            .pid
            .and_then(|pid| network_of(&pid.to_string()));
        let unseen = "pasta may forward ports, and fence cannot see its process to tell which";
        let found = inode.and_then(|inode| by_pasta(inode, published));
        found.unwrap_or_else(|| vec![unseen.to_owned()])
    } else if container.engine.facts.rootless || mode.starts_with("slirp4netns") {
        by_rootlessport(container, published)
    } else {
        Vec::new()
    }
}

fn by_rootlessport(container: &Container, published: &[u16]) -> Vec<String> {
    let bindings = container.owner.config.port_bindings.iter().flatten();
    let bound = bindings.filter(|(_, hosts)| hosts.as_ref().is_some_and(|it| !it.is_empty()));
    let is_published = |port: &str| published.iter().any(|it| port == format!("{it}/tcp"));
    let ports: BTreeSet<_> = bound
        .map(|(port, _)| port)
        .filter(|it| !is_published(it))
        .collect();
    let describe = |port| {
        format!(
            "Podman forwards a port of the host to its port {}",
            printable(port)
        )
    };
    ports.into_iter().map(describe).collect()
}

/// `None` if no pasta in sight serves that namespace.
fn by_pasta(inode: u64, published: &[u16]) -> Option<Vec<String>> {
    let members = pids().filter(|pid| network_of(&pid.to_string()) == Some(inode));
    let parents: BTreeSet<_> = members.filter_map(parent_of).collect();
    // Podman names the namespace by a mount that only its own processes have.
    let mounts: Vec<_> = parents
        .iter()
        .flat_map(|&pid| mounts_of(inode, pid))
        .collect();
    let is_named_by = |word: &str| {
        let name = word.trim_start_matches("--netns=");
        let path = std::path::Path::new("/run/netns").join(name);
        mounts.iter().any(|mount| mount == name)
            || fs::metadata(path).is_ok_and(|it| it.ino() == inode)
    };
    // It started the namespace's first process, or was given a path or, last, a pid.
    let serves = |(pid, words): &(u32, Vec<String>)| {
        parents.contains(pid)
            || words.iter().any(|word| is_named_by(word))
            || words
                .last()
                .is_some_and(|pid| network_of(pid) == Some(inode))
    };
    let all = pids().filter_map(|pid| Some((pid, pasta_arguments(pid)?)));
    let each = all
        .filter(serves)
        .map(|(_, words)| pasta_forwards(&words, published));
    each.reduce(|all, more| [all, more].concat())
}

fn pasta_forwards(words: &[String], published: &[u16]) -> Vec<String> {
    let words = words.split(|word| word == "--").next().unwrap_or_default();
    let mut lines = Vec::new();
    for (short, long, what) in PASTA_OPTIONS {
        let mut values = values_of(words, short, long);
        if values.is_empty() {
            values.push("auto");
        }
        values.retain(|it| *it != "none" && !(short == TCP_IN && leads_only_to(it, published)));
        let describe = |value| format!("pasta forwards {what} ({short} {})", printable(value));
        lines.extend(values.into_iter().map(describe));
    }
    lines
}

fn values_of<'a>(words: &'a [String], short: &str, long: &str) -> Vec<&'a str> {
    let value = |(index, word): (usize, &'a String)| match word
        .strip_prefix(long)
        .or(word.strip_prefix(short))?
    {
        "" => words.get(index + 1).map(String::as_str),
        joined => Some(joined.trim_start_matches('=')),
    };
    words.iter().enumerate().filter_map(value).collect()
}

/// For a value such as `127.0.0.1/8080-8081:80-81,443`. Any other kind may lead anywhere.
fn leads_only_to(value: &str, published: &[u16]) -> bool {
    let ranges = value.rsplit('/').next().unwrap_or(value);
    ranges.split(',').all(|range| {
        let inside = range.rsplit(':').next().unwrap_or(range);
        let (first, last) = inside.split_once('-').unwrap_or((inside, inside));
        let on_end = first.parse::<u16>().ok().zip(last.parse().ok());
        on_end.is_some_and(|(first, last)| (first..=last).all(|port| published.contains(&port)))
    })
}

fn pasta_arguments(pid: u32) -> Option<Vec<String>> {
    let line = read(pid, "cmdline");
    let mut words = line.split_terminator('\0');
    let program = words.next()?.rsplit('/').next()?;
    matches!(program, "pasta" | "pasta.avx2").then(|| words.map(String::from).collect())
}

fn network_of(pid: &str) -> Option<u64> {
    fs::metadata(format!("/proc/{pid}/ns/net"))
        .ok()
        .map(|it| it.ino())
}

/// Where that process has the namespace mounted.
fn mounts_of(inode: u64, pid: u32) -> Vec<String> {
    let root = format!(" net:[{inode}] ");
    let point = |line: &str| Some(line.split_once(&root)?.1.split(' ').next()?.to_owned());
    read(pid, "mountinfo").lines().filter_map(point).collect()
}

fn read(pid: u32, file: &str) -> String {
    crate::sys::files::text(format!("/proc/{pid}/{file}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pasta_forward_is_found_unless_it_is_off_or_published() {
        let found = |line: &str| {
            let words: Vec<_> = line.split(' ').map(String::from).collect();
            let lines = pasta_forwards(&words, &[80, 81]);
            let options = lines.iter().filter_map(|line| line.split_once(" ("));
            String::from_iter(options.map(|(_, option)| format!("({option}")))
        };
        assert_eq!(found("-t none -u none -T none -U none"), "");
        assert_eq!(
            found("-- sh -T none"),
            "(-T auto)(-U auto)(-t auto)(-u auto)"
        );
        assert_eq!(
            found("-T9099 --udp-ns=80 -tnone --udp-ports 80"),
            "(-T 9099)(-U 80)(-u 80)"
        );
        let inbound = |value| found(&format!("-T none -U none -u none -t 8080:80 -t {value}"));
        for published in ["81", "80,81", "::1/8080-8081:80-81"] {
            assert_eq!(inbound(published), "");
        }
        for other in ["80:82", "80-82", "80,82", "~80", "all", "auto"] {
            assert_eq!(inbound(other), format!("(-t {other})"));
        }
    }
}
