//! The agent's container.

use std::ffi::OsStr;

use fence_config::failure::Failure;
use fence_config::spec::RunSpec;
use fence_protocol::handover::HOME;
use serde_json::{Value, json};

use super::sidecar::SHARE;
use super::{Cluster, Part, empty_volume, mount, unexpanded};

const PROJECT: &str = "/project";
/// The other volumes' places.
pub const TAKEN: [&str; 4] = [HOME, "/tmp", "/dev/shm", SHARE.1];

pub fn part(spec: &RunSpec, cluster: &Cluster, env: Vec<Value>) -> Result<Part, Failure> {
    let words = spec.argv.iter();
    let command: Vec<_> = words
        .map(|word| text(word, "a word of the command").map(unexpanded))
        .collect::<Result<_, _>>()?;

    let shm = quantity(spec.settings.shm_size());
    let mut volumes = vec![
        empty_volume("home"),
        empty_volume("tmp"),
        json!({"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": shm}}),
    ];
    let mut mounts = vec![
        mount(SHARE.0, SHARE.1, false),
        mount("home", HOME, true),
        mount("tmp", "/tmp", true),
        mount("shm", "/dev/shm", true),
    ];
    let mut directory = None;
    if let Some(workspace) = &spec.files.workspace {
        volumes.push(match &cluster.workspace_claim {
            Some(it) => json!({"name": "workspace", "persistentVolumeClaim": {"claimName": it}}),
            None => empty_volume("workspace"),
        });
        let place = text(workspace.mount_point.as_os_str(), "the mount point")?;
        mounts.push(mount("workspace", place, workspace.writable));
        if workspace.at_project && place != PROJECT {
            mounts.push(mount("workspace", PROJECT, workspace.writable));
        }
        directory = Some(if workspace.start_in_project {
            PROJECT
        } else {
            place
        });
    }

    let limits = json!({
        "memory": spec.settings.memory.map(quantity),
        "cpu": spec.settings.cpus.map(|cores| format!("{}m", (cores * 1000.0).round())),
    });
    let is_limited = spec.settings.memory.is_some() || spec.settings.cpus.is_some();
    let terminal = spec.settings.tty.filter(|wanted| *wanted);
    let container = json!({
        "name": "agent",
        "image": spec.settings.image,
        "command": command,
        "env": env,
        "workingDir": directory,
        "tty": terminal,
        "stdin": terminal,
        "resources": is_limited.then(|| json!({"limits": limits})),
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": cluster.uid,
            "runAsGroup": cluster.uid,
            "capabilities": {"drop": ["ALL"]},
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": spec.settings.read_only_root().then_some(true),
        },
        "volumeMounts": mounts,
    });
    Ok(Part { container, volumes })
}

/// The error does not repeat it, since it may be a value.
pub fn text<'a>(word: &'a OsStr, what: &str) -> Result<&'a str, Failure> {
    word.to_str().ok_or_else(|| {
        Failure::config(format_args!(
            "{what} is not UTF-8, which a manifest must be"
        ))
    })
}

fn quantity(bytes: u64) -> String {
    const UNITS: [&str; 4] = ["", "Ki", "Mi", "Gi"];
    let power = (bytes.trailing_zeros() as usize / 10).min(UNITS.len() - 1);
    format!("{}{}", bytes >> (10 * power), UNITS[power])
}
