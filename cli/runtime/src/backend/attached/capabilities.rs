//! The capabilities with which a process gets round a ruleset, and who holds them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use bollard::models::HostConfig;
use fence_config::spec::EngineKind;
use fence_core::text::printable;

use crate::sys::files;
use crate::sys::process::pids;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct Capability {
    pub name: &'static str,
    bit: u32,
    /// What it can do.
    pub harm: &'static str,
}

const fn capability(name: &'static str, bit: u32, harm: &'static str) -> Capability {
    Capability { name, bit, harm }
}

const NET_RAW: Capability = capability("NET_RAW", 13, "sends packets past nftables");
const ALL: [Capability; 4] = [
    capability("NET_ADMIN", 12, "changes the rules and the routes"),
    NET_RAW,
    capability("SYS_ADMIN", 21, "enters other networks"),
    capability("SYS_MODULE", 16, "changes the kernel"),
];

pub struct Holder {
    /// Printable.
    pub who: String,
    pub capabilities: Vec<Capability>,
}

/// What the engine would give a new process, and what the first one holds or can gain.
pub fn of_container(engine: EngineKind, config: &HostConfig, pid: Option<u32>) -> Vec<Capability> {
    let lists = |list: &Option<Vec<String>>, name: &str| {
        let mut names = list.iter().flatten().map(|it| it.to_uppercase());
        names.any(|it| it.trim_start_matches("CAP_") == name)
    };
    let (adds, drops) = (&config.cap_add, &config.cap_drop);
    let held = pid.map(of_process).unwrap_or_default();
    let is_given = |capability: &Capability| {
        // Podman's defaults are a setting, so there the process has to tell.
        let by_default =
            engine == EngineKind::Docker && *capability == NET_RAW && !lists(drops, "ALL");
        config.privileged == Some(true)
            || held.contains(capability)
            || lists(adds, capability.name)
            || (by_default || lists(adds, "ALL")) && !lists(drops, capability.name)
    };
    ALL.into_iter().filter(is_given).collect()
}

/// The processes in a network namespace, as far as the caller may see them.
pub fn in_namespace(inode: u64) -> Vec<Holder> {
    sharing("net", inode)
}

/// Those of a container's processes that keep a capability, as after `docker exec --privileged`.
pub fn beside(first: u32) -> Vec<Holder> {
    /// The engine's own process holds them all while it starts an ordinary one.
    const SETTLE: Duration = Duration::from_secs(1);
    let Ok(namespace) = fs::metadata(format!("/proc/{first}/ns/pid")) else {
        return Vec::new();
    };
    let mut found = sharing("pid", namespace.ino());
    if found.iter().any(|it| !it.capabilities.is_empty()) {
        std::thread::sleep(SETTLE);
        let later = sharing("pid", namespace.ino());
        found.retain(|it| {
            (later.iter()).any(|now| (&now.who, &now.capabilities) == (&it.who, &it.capabilities))
        });
    }
    found
}

fn sharing(kind: &str, inode: u64) -> Vec<Holder> {
    pids()
        .filter(|pid| {
            fs::metadata(format!("/proc/{pid}/ns/{kind}")).is_ok_and(|it| it.ino() == inode)
        })
        .map(|pid| {
            let name = fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
            Holder {
                who: format!("process {pid} ({})", printable(name.trim_ascii_end())),
                capabilities: of_process(pid),
            }
        })
        .collect()
}

/// The bounding set counts, since a set-uid program gains what is in it.
fn of_process(pid: u32) -> Vec<Capability> {
    let status = files::text(format!("/proc/{pid}/status"));
    let sets = status.lines().filter_map(|line| {
        let set = line
            .strip_prefix("CapPrm:")
            .or(line.strip_prefix("CapBnd:"))?;
        u64::from_str_radix(set.trim(), 16).ok()
    });
    let mask = sets.fold(0, |all, set| all | set);
    (ALL.into_iter().filter(|it| mask >> it.bit & 1 == 1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dockers_lists_are_read_as_docker_reads_them() {
        let given = |adds: &str, drops: &str| {
            let list = |text: &str| Some(text.split_whitespace().map(String::from).collect());
            let config = HostConfig {
                cap_add: list(adds),
                cap_drop: list(drops),
                ..HostConfig::default()
            };
            let capabilities = of_container(EngineKind::Docker, &config, None);
            Vec::from_iter(capabilities.iter().map(|it| it.name)).join(" ")
        };
        assert_eq!(given("", ""), "NET_RAW");
        assert_eq!(given("CHOWN", "cap_net_raw"), "");
        assert_eq!(given("CAP_NET_ADMIN", "all"), "NET_ADMIN");
        assert_eq!(given("NET_RAW", "NET_RAW"), "NET_RAW");
        assert_eq!(given("ALL", "NET_RAW SYS_MODULE"), "NET_ADMIN SYS_ADMIN");
    }
}
