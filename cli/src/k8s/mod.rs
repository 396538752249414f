//! A Kubernetes Job that runs the agent behind `fence sidecar`.

mod agent;
mod carried;
mod names;
mod sidecar;
mod variables;
mod yaml;

use std::collections::BTreeMap;

use fence_config::failure::Failure;
use fence_config::problem::Remark;
use serde_json::{Value, json};

pub use self::names::{label_name, object_name};
use self::sidecar::Policy;
use crate::resolve::Resolved;

const DEFAULT_NAME: &str = "agent";

// What only a cluster needs to know. A doc comment here would replace the verb's own in the help.
#[derive(clap::Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct Cluster {
    /// Put the objects in this namespace [default: kubectl's]
    #[arg(long, value_name = "NAME", value_parser = label_name)]
    pub namespace: Option<String>,

    /// The image that `fence image` made, as the cluster knows it
    #[arg(long, value_name = "IMAGE", default_value = fence_runtime::own_image::DEFAULT_NAME)]
    #[arg(value_parser = fence_config::values::image)]
    pub sidecar_image: String,

    /// The Secret that holds the values of secrets and passed variables [default: the Job's name]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub from_secret: Option<String>,

    /// The PersistentVolumeClaim that is the workspace [default: an empty directory]
    #[arg(long, value_name = "NAME", value_parser = object_name, conflicts_with = "--no-cwd")]
    pub workspace_claim: Option<String>,

    /// The agent's user and group id
    #[arg(long, value_name = "ID", default_value_t = 1000)]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pub uid: i32,
}

pub struct Manifest {
    pub yaml: String,
    /// What is different in a pod, and what the cluster must have. No line holds a value.
    pub remarks: Vec<Remark>,
}

/// A container, and the volumes that it brings to the pod.
struct Part {
    container: Value,
    volumes: Vec<Value>,
}

pub fn manifest(resolved: &Resolved, cluster: &Cluster) -> Result<Manifest, Failure> {
    let spec = &resolved.spec;
    let mut remarks = carried::check(resolved, cluster)?;
    let name = spec.settings.name.as_deref().unwrap_or(DEFAULT_NAME);
    let secret = cluster.from_secret.as_deref().unwrap_or(name);
    let policy = Policy::new(spec, name)?;
    let (own, theirs) = (variables::of_sidecar(spec), variables::of_agent(spec)?);
    remarks.extend(variables::remarks(&own, &theirs, secret));
    let sidecar = sidecar::part(spec, cluster, &policy, own.entries(secret));
    let agent = agent::part(spec, cluster, theirs.entries(secret))?;

    let mut labels = BTreeMap::from([
        ("app.kubernetes.io/managed-by", "fence"),
        ("app.kubernetes.io/instance", name),
    ]);
    labels.extend((spec.settings.labels.iter()).map(|(key, value)| (&**key, &**value)));
    let metadata =
        |name: &str| json!({"name": name, "namespace": cluster.namespace, "labels": labels});
    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata(&policy.name),
        // A sidecar that restarts reads it again.
        "immutable": true,
        "data": policy.files,
    });
    let volumes = [sidecar.volumes, agent.volumes].concat();
    let pod = json!({
        // So the agent runs once, in the network namespace that the sidecar first fenced.
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        // Or each look-up would first be tried, and refused, in the cluster's search domains.
        "dnsConfig": {"options": [{"name": "ndots", "value": "1"}]},
        "securityContext": {
            "seccompProfile": {"type": "RuntimeDefault"},
            "fsGroup": cluster.workspace_claim.as_ref().map(|_| cluster.uid),
        },
        "initContainers": [sidecar.container],
        "containers": [agent.container],
        "volumes": volumes,
    });
    let job = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata(name),
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": spec.settings.timeout.map(|it| it.as_millis().div_ceil(1000) as u64),
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    });
    Ok(Manifest {
        yaml: [config_map, job].iter().map(yaml::document).collect(),
        remarks,
    })
}

/// Kubernetes expands `$(NAME)` in commands, arguments and variables, and reads `$$` as `$`.
fn unexpanded(text: &str) -> String {
    text.replace('$', "$$")
}

fn mount(name: &str, path: &str, writable: bool) -> Value {
    json!({"name": name, "mountPath": path, "readOnly": (!writable).then_some(true)})
}

fn empty_volume(name: &str) -> Value {
    json!({"name": name, "emptyDir": {}})
}
