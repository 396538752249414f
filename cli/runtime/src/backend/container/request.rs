//! The container that fence asks for. Neither the command nor its variables are
//! in the request: anyone who can reach the engine can read it.

use std::io::Read;
use std::path::{Path, PathBuf};

use bollard::models::{
    ContainerCreateBody, DeviceMapping, HealthConfig, HostConfig, HostConfigLogConfig,
    RestartPolicy, RestartPolicyNameEnum,
};
use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::{
    DEFAULT_SHM_SIZE, EngineKind, HOSTNAME, Mount, RunSpec, Seccomp, Settings,
};
use fence_protocol::handover::{DIR, INIT_NAME};

use super::limits::Enforces;
use super::{labels, mounts};

const MAX_PROFILE: u64 = 1 << 20;

/// For init, which sheds them all before the command starts.
const CAPABILITIES: [&str; 9] = [
    // The routes, the ruleset, and port 53.
    "NET_ADMIN",
    "NET_BIND_SERVICE",
    // The socket through which netd sends UDP's replies.
    "NET_RAW",
    // The hand-over socket, which is the caller's, and the user's home.
    "DAC_OVERRIDE",
    "CHOWN",
    // Never used: with it, Docker's filter lets init borrow the stderr of a refused program.
    "SYS_PTRACE",
    // Giving these up.
    "SETUID",
    "SETGID",
    "SETPCAP",
];
/// What sudo and a package manager need besides.
const FOR_SET_UID: [&str; 4] = ["FOWNER", "FSETID", "KILL", "AUDIT_WRITE"];

pub struct Request<'a> {
    pub kind: EngineKind,
    pub rootless: bool,
    pub enforces: Enforces,
    pub spec: &'a RunSpec,
    pub mounts: &'a [Mount],
    pub devices: &'a [PathBuf],
    /// Whether the engine's kernel has it.
    pub ipv6: bool,
    pub image: &'a str,
    pub run: &'a str,
    /// The run's directory, which the container gets at /.fence.
    pub dir: &'a Path,
    pub keep: bool,
}

pub fn name(run: &str) -> String {
    format!("fence-{run}")
}

/// init starts as root, and a link in the image can lead any mount onto any path that
/// the image's author knew. So it starts from one that did not exist until now.
pub fn init_dir(run: &str) -> String {
    format!("{DIR}-{run}")
}

impl Request<'_> {
    pub fn body(&self) -> Result<ContainerCreateBody, Failure> {
        let mut labels: std::collections::HashMap<_, _> =
            self.spec.settings.labels.clone().into_iter().collect();
        labels.extend(labels::of_container(self.run, self.keep));
        labels
            .extend((self.spec.settings.name.clone()).map(|name| (labels::NAME.to_owned(), name)));
        Ok(ContainerCreateBody {
            image: Some(self.image.to_owned()),
            entrypoint: Some(vec![format!("{}/{INIT_NAME}", init_dir(self.run))]),
            // Or the engine would append the image's.
            cmd: words(&["--socket"]),
            user: Some("0:0".to_owned()),
            working_dir: Some("/".to_owned()),
            hostname: Some(HOSTNAME.to_owned()),
            // A health check would run beside init, with its capabilities and without its filter.
            healthcheck: Some(HealthConfig {
                test: words(&["NONE"]),
                ..Default::default()
            }),
            env: no_proxies(self.kind),
            labels: Some(labels),
            host_config: Some(self.host_config()?),
            ..Default::default()
        })
    }

    fn host_config(&self) -> Result<HostConfig, Failure> {
        let (settings, limits) = (&self.spec.settings, &self.spec.settings.limits());
        // Docker switches IPv6 off in a container that has no network.
        let ipv6 =
            (self.ipv6).then(|| ("net.ipv6.conf.all.disable_ipv6".to_owned(), "0".to_owned()));
        let users = match (self.kind, self.rootless) {
            // The caller keeps their uid inside, and the container's root is someone else.
            (EngineKind::Podman, true) => "keep-id",
            // Under userns-remap the caller's uid would mean someone else.
            _ => "host",
        };
        let shm_size = limits.shm_size.unwrap_or(DEFAULT_SHM_SIZE);
        let mut config = HostConfig {
            network_mode: Some("none".to_owned()),
            sysctls: Some(ipv6.into_iter().collect()),
            cap_add: words(&capabilities(settings)),
            security_opt: Some(self.security_options()?),
            readonly_rootfs: Some(settings.read_only_root()),
            userns_mode: Some(users.to_owned()),
            shm_size: Some(shm_size.try_into().unwrap_or(i64::MAX)),
            // So that it goes even if fence is killed.
            auto_remove: Some(!self.keep),
            ..plain(self.kind)
        };
        let device = |path: &PathBuf| DeviceMapping {
            path_on_host: Some(path.display().to_string()),
            path_in_container: Some(path.display().to_string()),
            cgroup_permissions: Some("rw".to_owned()),
        };
        config.devices =
            (!self.devices.is_empty()).then(|| self.devices.iter().map(device).collect());
        // The kernel mounts a new /proc only if nothing covers the old. The native backend covers nothing either.
        if settings.nested() && self.kind == EngineKind::Docker {
            (config.masked_paths, config.readonly_paths) = (words(&[]), words(&[]));
        }
        self.enforces.request(limits, &mut config);
        let own = [DIR.into(), init_dir(self.run).into()];
        mounts::add(&mut config, self.kind, self.mounts, self.dir, own)?;
        Ok(config)
    }

    fn security_options(&self) -> Result<Vec<String>, Failure> {
        let settings = &self.spec.settings;
        let mut options = confinement(self.kind, self.rootless, settings.no_new_privileges());
        if settings.nested() {
            // The engines' AppArmor profiles refuse every mount.
            options.push("apparmor=unconfined".to_owned());
            options.extend((self.kind == EngineKind::Podman).then(|| "unmask=ALL".to_owned()));
        }
        match &settings.seccomp() {
            // fence's own filter stays.
            Seccomp::Default if settings.nested() => options.push("seccomp=unconfined".to_owned()),
            Seccomp::Default => {}
            Seccomp::Unconfined => options.push("seccomp=unconfined".to_owned()),
            Seccomp::Profile(path) => {
                let json = profile(path)?;
                options.push(match self.kind {
                    EngineKind::Docker => format!("seccomp={json}"),
                    EngineKind::Podman => format!("seccomp={}", path.display()),
                });
            }
        }
        Ok(options)
    }
}

/// The security options of each of a run's containers.
pub fn confinement(kind: EngineKind, rootless: bool, no_new_privileges: bool) -> Vec<String> {
    // SELinux would refuse the mounts unless the user's files were relabelled, and the
    // hand-over even then.
    let mut options = vec!["label=disable".to_owned()];
    // Asked for this, crun stacks its own AppArmor profile on rootful Podman's, which then denies
    // every signal inside the container. init and netd set the flag themselves.
    if no_new_privileges && (kind == EngineKind::Docker || rootless) {
        options.push("no-new-privileges".to_owned());
    }
    options
}

pub fn host_has_ipv6() -> bool {
    Path::new("/proc/sys/net/ipv6").exists()
}

/// What each of fence's running containers starts from, whatever the engine's defaults are.
pub fn plain(kind: EngineKind) -> HostConfig {
    // Podman's configuration may share the host's by default.
    let private = || (kind == EngineKind::Podman).then(|| "private".to_owned());
    HostConfig {
        cap_drop: words(&["ALL"]),
        // The engine's own init would run before ours, and keep its capabilities.
        init: Some(false),
        log_config: Some(HostConfigLogConfig {
            typ: Some("none".to_owned()),
            config: None,
        }),
        restart_policy: Some(RestartPolicy {
            name: Some(RestartPolicyNameEnum::NO),
            maximum_retry_count: None,
        }),
        pid_mode: private(),
        ipc_mode: private(),
        uts_mode: private(),
        ..Default::default()
    }
}

/// Podman would copy the host's into the container, password and all.
pub fn no_proxies(kind: EngineKind) -> Option<Vec<String>> {
    (kind == EngineKind::Podman).then(|| {
        let names = ["http_proxy", "https_proxy", "ftp_proxy"].into_iter();
        names
            .flat_map(|name| [format!("{name}="), format!("{}=", name.to_uppercase())])
            .collect()
    })
}

fn capabilities(settings: &Settings) -> Vec<&'static str> {
    let mut all = CAPABILITIES.to_vec();
    if !settings.no_new_privileges() {
        all.extend(FOR_SET_UID);
        // Without no_new_privs, init needs it to install its filter. The command can never have it.
        all.extend((settings.seccomp() != Seccomp::Unconfined).then_some("SYS_ADMIN"));
    }
    all
}

fn profile(path: &Path) -> Result<serde_json::Value, Failure> {
    let refuse = |cause: &dyn std::fmt::Display| {
        Failure::config(format_args!(
            "the seccomp profile {}: {cause}\n\
             name a file in the engines' JSON format, or `default` or `unconfined`",
            shown(path)
        ))
    };
    let mut bytes = Vec::new();
    if path.exists() && !path.is_file() {
        return Err(refuse(&"not a file"));
    }
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_PROFILE).read_to_end(&mut bytes))
        .map_err(|error| refuse(&error))?;
    let json: serde_json::Value = serde_json::from_slice(&bytes).map_err(|it| refuse(&it))?;
    // Docker takes a profile without one to mean no filter at all.
    match json["defaultAction"].is_string() {
        true => Ok(json),
        false => Err(refuse(&"it has no defaultAction")),
    }
}

pub fn words(words: &[&str]) -> Option<Vec<String>> {
    Some(words.iter().map(|word| (*word).to_owned()).collect())
}
