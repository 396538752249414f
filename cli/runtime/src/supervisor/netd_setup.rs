//! Starts a run's netd, and gives it the policy and the files that it is to write.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::{Publish, RunSpec};
use fence_core::policy::Net;
use fence_protocol::{Attached, Context, Inspection, Request, Setup, control};

use super::{log_file, renew};
use crate::backend::Backend;
use crate::netd::Netd;
use crate::netd::resolver::ResolverWatch;
use crate::state::Run;
use crate::state::event_log::RunLog;
use crate::state::totals::Saver;
use crate::sys::network;
use crate::workspace::{Layout, inside};

pub struct Network {
    pub netd: Netd,
    pub log: RunLog,
    pub resolver: Option<ResolverWatch>,
    /// For the sandbox.
    pub resolv_conf: String,
    /// Words about the proxy, for the start line.
    pub proxy_note: String,
    pub published: Vec<Publish>,
    unsent: Option<Unsent>,
}

struct Unsent {
    attached: Option<Attached>,
    setup: Setup,
    descriptors: Vec<OwnedFd>,
    listeners: Vec<OwnedFd>,
}

impl Network {
    /// The directory in which netd keeps its status file joins the layout.
    pub fn start(
        spec: &RunSpec,
        run: &Run,
        backend: &dyn Backend,
        layout: &mut Layout,
    ) -> Result<Self, Failure> {
        let (policy, settings) = (&spec.policy, &spec.network);
        let place = backend.netd_place();
        let proxies = match policy.options().net {
            Net::None => None,
            _ => settings.proxy.proxies()?,
        };
        let notes = (proxies.iter()).map(|it| format!(", through the proxy {}", it.tls));
        let proxy_note = notes.collect();
        // In a namespace that has a link, the engine publishes the ports.
        let publish = place.attached.map_or(&settings.publish[..], |_| &[]);
        let (mut bound, mut published, mut listeners) = (Vec::new(), Vec::new(), Vec::new());
        for &wanted in publish {
            let (publish, sockets) = network::listen(wanted, bound.len())?;
            bound.push(publish);
            published.extend(sockets.iter().map(|_| publish.port));
            listeners.extend(sockets);
        }
        if !bound.is_empty() {
            (run.record).update(|it| it.published.extend(bound.iter().map(|&it| it.into())));
        }

        let mut open_own = || {
            let (mount, status_dir) = inside::prepare(&run.scratch)?;
            layout.mounts.push(mount);
            let (log, file) = RunLog::create(&run.dir)?;
            let control = control::listen(&run.scratch)?;
            let mut all: Vec<OwnedFd> = vec![control.into(), status_dir.into(), file.into()];
            if place.attached.is_some_and(|it| it.events_on_stdout) {
                all.push(io::stdout().as_fd().try_clone_to_owned()?);
            }
            io::Result::Ok((log, all))
        };
        let (log, mut descriptors) = open_own()
            .context(format_args!("cannot write to {}", shown(&run.scratch)))
            .map_err(Failure::other)?;
        if let Some(path) = &spec.settings.log {
            descriptors.push(log_file::open(path, layout)?.into());
        }

        let setup = Setup {
            run: run.id.clone(),
            rules: policy.rules().to_vec(),
            options: policy.options(),
            tracing: policy.is_tracing(),
            ask: spec.ask,
            max_upload: spec.settings.max_upload().bytes(),
            resolver: place.files,
            proxies,
            published,
            hosts: place.hosts,
            inspection: policy.is_inspecting().then(|| Inspection {
                hosts: policy.inspected().to_vec(),
                secrets: spec.secrets.clone(),
                renewable: renew::hosts(spec),
                denies_provider_tools: spec.settings.denies_provider_tools(),
                roots: [
                    network::host_roots(),
                    format!("\n{}", settings.ca_certificates()).into(),
                ]
                .concat(),
            }),
        };
        let netd = match &place.remote {
            Some(remote) => Netd::remote(remote),
            // Whoever reads the caller's stderr would wait for the whole run.
            None if run.record.get().detached => Netd::spawn(Stdio::null()),
            None => Netd::spawn(Stdio::inherit()),
        };
        let mut netd = netd.map_err(cannot_start)?;
        netd.totals = Some(Saver::new(&run.dir));
        Ok(Self {
            netd,
            log,
            resolver: place.resolver,
            resolv_conf: place.resolv_conf,
            proxy_note,
            published: bound,
            unsent: Some(Unsent {
                attached: place.attached,
                setup,
                descriptors,
                listeners,
            }),
        })
    }

    /// Returns init's end of its connection to netd. This is a step of its own because netd knows
    /// why it failed, and is asked when the run finishes.
    pub fn configure(&mut self) -> Result<OwnedFd, Failure> {
        let unsent = self.unsent.take().expect("netd is configured once");
        let announce = |mode| self.netd.channel.send(&Request::Attached(mode));
        (unsent.attached.map_or(Ok(()), announce))
            .and_then(|()| (self.netd).set_up(unsent.setup, unsent.descriptors, unsent.listeners))
            .map_err(cannot_start)
    }
}

fn cannot_start(error: io::Error) -> Failure {
    Failure::not_enforced(format_args!("cannot start netd: {error}"))
}
