//! The sidecar's container, and the policy that it reads.

use std::collections::BTreeMap;

use data_encoding::HEXLOWER;
use fence_config::failure::Failure;
use fence_config::spec::{ProxyChoice, RunSpec};
use fence_core::policy::Net;
use fence_runtime::own_image::BINARY;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Cluster, Part, empty_volume, mount, unexpanded};

/// The volume that the sidecar writes and the agent reads, and where both have it.
pub const SHARE: (&str, &str) = ("share", "/run/fence");
/// What the sidecar writes there.
pub const BUNDLE: &str = "ca-certificates.crt";

const CAPABILITIES: [&str; 3] = ["NET_ADMIN", "NET_BIND_SERVICE", "NET_RAW"];
const POLICY_DIR: &str = "/etc/fence";
const RULES: &str = "policy.allow";
const CA_CERTS: &str = "authorities.pem";
/// Kubernetes' limit.
const MAX_CONFIG_MAP: usize = 1 << 20;
/// How long the sidecar may take to put the network rules in place before it is started again.
const START_SECONDS: u32 = 120;
const PROBE_SECONDS: u32 = 10;

/// The ConfigMap.
pub struct Policy {
    /// It follows the content, which cannot be changed.
    pub name: String,
    pub files: BTreeMap<&'static str, String>,
}

impl Policy {
    pub fn new(spec: &RunSpec, job: &str) -> Result<Self, Failure> {
        let rules = spec.policy.rules().iter().map(|rule| format!("{rule}\n"));
        let files = [
            (RULES, rules.collect()),
            (CA_CERTS, spec.network.ca_certificates()),
        ];
        let files: BTreeMap<_, _> = files.into_iter().filter(|it| !it.1.is_empty()).collect();
        if files.values().map(String::len).sum::<usize>() > MAX_CONFIG_MAP {
            return Err(Failure::config(
                "the policy is larger than the 1 MiB that a ConfigMap holds\nlist a suffix in place of the names below it",
            ));
        }
        let hash = HEXLOWER.encode(&Sha256::digest(json!(files).to_string())[..5]);
        let name = format!("{job}-policy-{hash}");
        Ok(Self { name, files })
    }
}

pub fn part(spec: &RunSpec, cluster: &Cluster, policy: &Policy, env: Vec<Value>) -> Part {
    let args: Vec<_> = (flags(spec, policy).iter().map(|it| unexpanded(it))).collect();
    let container = json!({
        "name": "fence",
        "image": cluster.sidecar_image,
        "command": [BINARY, "sidecar"],
        "args": args,
        "env": env,
        // These two make it a native sidecar: the agent starts only once the probe has passed.
        "restartPolicy": "Always",
        "startupProbe": {
            "exec": {"command": [BINARY, "sidecar", "--ready"]},
            "periodSeconds": 1,
            "timeoutSeconds": PROBE_SECONDS,
            "failureThreshold": START_SECONDS,
        },
        "resources": {"requests": {"cpu": "50m", "memory": "32Mi"}},
        "securityContext": {
            // Kubernetes gives capabilities to no other user.
            "runAsUser": 0,
            "capabilities": {"drop": ["ALL"], "add": CAPABILITIES},
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
        },
        "volumeMounts": [
            mount("policy", POLICY_DIR, false),
            mount("state", "/tmp", true),
            mount(SHARE.0, SHARE.1, true),
        ],
    });
    let volumes = vec![
        json!({"name": "policy", "configMap": {"name": policy.name}}),
        empty_volume("state"),
        empty_volume(SHARE.0),
    ];
    Part { container, volumes }
}

fn flags(spec: &RunSpec, policy: &Policy) -> Vec<String> {
    let (options, network) = (spec.policy.options(), &spec.network);
    let mut flags = vec![format!("--share={}", SHARE.1)];
    for (flag, file) in [("--allow-file", RULES), ("--ca-cert", CA_CERTS)] {
        if policy.files.contains_key(file) {
            flags.push(format!("{flag}={POLICY_DIR}/{file}"));
        }
    }
    for (flag, is_on) in [
        ("--net=none", options.net == Net::None),
        ("--net=full", options.net == Net::Full),
        ("--allow-private", options.allow_private),
        ("--no-gate", !options.gate),
        (
            "--provider-tools=deny",
            spec.settings.denies_provider_tools(),
        ),
    ] {
        flags.extend(is_on.then(|| flag.to_owned()));
    }
    flags.extend(
        spec.settings
            .max_upload
            .map(|it| format!("--max-upload={it}")),
    );
    let inspected = spec.policy.inspected().iter();
    flags.extend(inspected.map(|host| format!("--inspect={host}")));
    flags.extend(network.secrets.iter().map(|it| format!("--secret={it}")));
    flags.extend(network.dns.iter().map(|address| format!("--dns={address}")));
    match &network.proxy {
        ProxyChoice::None => flags.push("--proxy=none".to_owned()),
        ProxyChoice::Named(proxy) if proxy.credentials.is_none() => {
            flags.push(format!("--proxy={proxy}"))
        }
        // One with a password comes from the Secret, as a variable.
        ProxyChoice::Named(_) | ProxyChoice::Host => {}
    }
    flags
}
