//! What does not carry over to a pod. A setting is refused if the pod would be less safe than
//! was asked, or could not do what it is for. It is reported if the agent merely gets less.

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::problem::Remark;
use fence_config::settings::Variable;
use fence_config::spec::{Home, ProxyChoice, Seccomp};
use fence_core::rule::Host;

use super::agent::TAKEN;
use super::{Cluster, names};
use crate::resolve::Resolved;

/// The settings that have been thought about for a pod. Any other is refused, so that a new one is never lost in silence.
const KNOWN_SETTINGS: [&str; 4] = [
    // These go into the manifest.
    "command args has_workspace mount_point writable at_project start_in_project net gate allow_private \
     dns ca_certs inspect secrets read_only_root timeout tty memory cpus shm_size max_upload denies_provider_tools",
    // These are judged with the files of a login, or mean something only with a build or with `ask`.
    "profile mounts base_image packages build_script shared_image ask_timeout",
    // A pod runs in the background and is kept in any case, and has nobody to notify.
    "keep detach notify",
    // These are judged below.
    "workspace backend image env redact home ssh_agent fail_on_deny ask log proxy publish \
     no_new_privileges seccomp pids name labels copy reuse_copy host_config secret_commands secret_refresh",
];

/// Returns the remarks.
pub fn check(resolved: &Resolved, cluster: &Cluster) -> Result<Vec<Remark>, Failure> {
    let settings = &resolved.spec.settings;
    let (plan, files) = (&resolved.spec, &resolved.spec.files);
    let mut rules = plan.policy.rules().iter();
    let place = files.workspace.as_ref().map(|it| &it.mount_point);

    let mut refused: Vec<String> = chosen([
        (
            settings.image.is_none() && !settings.builds(),
            "a pod needs an image; name the agent's with --image",
        ),
        (
            settings.builds(),
            "a pod builds no image; run `fence build`, give the result to the cluster, and name it with --image",
        ),
        (
            plan.argv.is_empty(),
            "there is no command to run; put it after --, or set agent.command",
        ),
        (
            rules.any(|rule| !rule.is_deny() && *rule.host() == Host::Localhost),
            "a localhost rule leads to this machine, which a pod is not on; list the service by its name in the cluster",
        ),
        (
            matches!(&settings.proxy, Some(ProxyChoice::Named(it)) if it.at.is_loopback()),
            "the proxy is on this machine's loopback; name one that the cluster reaches, or pass --proxy none",
        ),
        (
            !settings.redact.is_empty(),
            "redact hides no file in a pod; keep those files out of the image and the claim, and drop the key",
        ),
        (
            plan.works_in_copy(),
            "a pod cannot work in a private copy of a directory on this machine; pass --no-copy, and give it a clone with --workspace-claim",
        ),
        (
            !plan.network.secret_commands.is_empty(),
            "a secret's command runs on this machine, which a pod is not on; drop it, and put the value in the Secret",
        ),
        (
            settings.ask(),
            "--ask needs someone to answer, and a Job has nobody; drop it",
        ),
        (
            settings.fail_on_deny(),
            "--fail-on-deny cannot fail a Job, whose result is the agent's; drop it, and read the sidecar's events",
        ),
        (
            !settings.no_new_privileges(),
            "no_new_privileges cannot be off, since the agent shares the sidecar's network namespace; drop the key",
        ),
        (
            settings.seccomp() != Seccomp::Default,
            "seccomp_profile does not reach the node, and the pod has the runtime's own; drop the key",
        ),
        (
            place.is_some_and(|place| TAKEN.iter().any(|it| place.as_os_str() == *it)),
            "the workspace's mount point is one of the pod's own; choose another",
        ),
    ]);
    let judged: Vec<_> = KNOWN_SETTINGS
        .iter()
        .flat_map(|names| names.split(' '))
        .collect();
    let unjudged = settings.given().filter(|name| !judged.contains(name));
    refused.extend(unjudged.map(|name| format!("a pod cannot take the setting {name}; drop it")));
    refused.extend(resolved.unlearned.iter().map(|name| {
        format!("preset:{name} is not learned yet, and a pod learns nothing; run `fence presets pin {name}`")
    }));
    if let Some(Err(problem)) = settings.name.as_deref().map(names::label_name) {
        refused.push(format!("--name: {problem}"));
    }
    for (key, value) in &settings.labels {
        let problem = names::label(key, value).err();
        refused.extend(problem.map(|problem| format!("--label {key}: {problem}")));
    }
    if !refused.is_empty() {
        return Err(Failure::config(refused.join("\n")));
    }

    let has_own_proxy =
        plan.network.proxy == ProxyChoice::Host && !matches!(ProxyChoice::Host.proxies(), Ok(None));
    let note = |text: &str| Remark::Note(text.to_owned());
    let warning = |text: &str| Remark::Warning(text.to_owned());
    let mut remarks: Vec<Remark> = chosen([
        (
            files.workspace.is_some() && cluster.workspace_claim.is_none(),
            note(
                "the workspace starts empty, and goes with the pod; --workspace-claim names a volume for it",
            ),
        ),
        (
            settings.workspace.is_some() && cluster.workspace_claim.is_some(),
            note("the workspace is the claim; the directory that is named for it is not copied"),
        ),
        (
            matches!(settings.home, Some(Home::Kept | Home::Shared(_))),
            warning("the home is not kept or shared: it starts empty, and goes with the pod"),
        ),
        (
            settings.host_config(),
            note("the pod has none of your own instructions, skills or settings for the agent"),
        ),
        (
            settings.ssh_agent(),
            warning("a pod cannot reach your ssh agent"),
        ),
        (
            settings
                .env
                .iter()
                .any(|it| matches!(it, Variable::Glob(_))),
            warning("a glob in env_passthrough names only the variables that are set here and now"),
        ),
        (
            settings.log.is_some(),
            warning("--log writes no file; the events are in `kubectl logs -c fence`"),
        ),
        (
            !settings.publish.is_empty(),
            warning("--publish opens nothing; `kubectl port-forward` reaches the agent's ports"),
        ),
        (
            settings.pids.is_some(),
            warning("--pids is not applied; the kubelet's podPidsLimit bounds a pod's processes"),
        ),
        (
            has_own_proxy,
            note("the pod does not use the proxy in your variables; --proxy names one for it"),
        ),
        (
            settings.backend.is_some(),
            note("a pod has no use for --backend"),
        ),
    ]);
    remarks.extend(files.mounts.iter().map(|mount| {
        let (source, target) = (shown(&mount.source), shown(&mount.target));
        Remark::Warning(format!(
            "{source} is on this machine, so the pod has nothing at {target}"
        ))
    }));
    Ok(remarks)
}

fn chosen<T: Into<U>, U, const N: usize>(lines: [(bool, T); N]) -> Vec<U> {
    let chosen = lines.into_iter().filter(|(applies, _)| *applies);
    chosen.map(|(_, line)| line.into()).collect()
}
