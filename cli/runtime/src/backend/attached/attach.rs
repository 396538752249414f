//! The fence on something that is running already. netd and the run's files stay on the host.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use fence_config::failure::Failure;
use fence_config::spec::RunSpec;
use fence_core::ruleset::ENGINE_RESOLVER;
use fence_core::text::shell_word;
use fence_protocol::Attached;

use super::backend::Site;
use super::capabilities::{self, Holder};
use super::container::{Container, ContainerStatus};
use super::forwarding;
use super::netns_helper::NetnsHelper;
use super::target::Target;
use crate::backend::NetdPlace;
use crate::messages;
use crate::netd::resolver::ResolverWatch;
use crate::state::{Attachment, Run};

/// `docker restart` shows a stopped container for a moment.
const WAIT_FOR_RESTART: Duration = Duration::from_secs(10);
const ASK_ENGINE_EVERY: Duration = Duration::from_secs(1);
/// How many containers, processes or ports a message names.
const MAX_NAMED: usize = 4;

pub struct AttachedSandbox<'a> {
    spec: &'a RunSpec,
    target: &'a Target,
    asked: Instant,
    stopped: Option<Instant>,
    engine_is_silent: bool,
    /// Whether the network that was fenced is still the target's.
    holds: bool,
}

/// Refuses a target that could get round the ruleset, unless `insisted`.
pub fn check_capabilities(target: &Target, insisted: bool) -> Result<(), Failure> {
    let mut holders = match target {
        Target::Container(container) => container.holders()?,
        Target::Namespace(namespace) => capabilities::in_namespace(namespace.inode),
    };
    holders.retain(|holder| !holder.capabilities.is_empty());
    let describe = |Holder { who, capabilities }: &Holder| {
        let each = capabilities
            .iter()
            .map(|it| format!("{}, which {}", it.name, it.harm));
        format!(
            "{who} holds or can gain {}",
            Vec::from_iter(each).join("; and ")
        )
    };
    let cure = match target {
        Target::Container(_) => "start it with --cap-drop ALL, and add back only what it needs",
        Target::Namespace(_) => "start it under `setpriv --bounding-set -all --inh-caps -all`",
    };
    refuse_for(holders.iter().map(describe).collect(), cure, insisted)
}

/// Refuses a target with forwarded ports that the ruleset cannot shut, unless `insisted`.
pub fn check_forwarding(target: &Target, spec: &RunSpec, insisted: bool) -> Result<(), Failure> {
    let published = Vec::from_iter(spec.network.publish.iter().map(|it| it.port));
    let describe = |forward| {
        format!(
            "{}: {forward}, which fence can neither shut nor log",
            target.name()
        )
    };
    let forwards = forwarding::unfenced(target, &published);
    let cure =
        "start it with no such forward, or accept a TCP port that leads in with --publish PORT";
    refuse_for(forwards.iter().map(describe).collect(), cure, insisted)
}

fn refuse_for(mut reasons: Vec<String>, cure: &str, insisted: bool) -> Result<(), Failure> {
    reasons.truncate(MAX_NAMED);
    if insisted || reasons.is_empty() {
        for reason in reasons {
            messages::warn(format_args!("the policy may not hold: {reason}"));
        }
        return Ok(());
    }
    Err(Failure::not_enforced(format_args!(
        "{}\n{cure}, or pass --allow-privileged to attach all the same",
        reasons.join("\n")
    )))
}

impl<'a> AttachedSandbox<'a> {
    pub fn new(spec: &'a RunSpec, target: &'a Target) -> Self {
        Self {
            spec,
            target,
            asked: Instant::now(),
            stopped: None,
            engine_is_silent: false,
            holds: true,
        }
    }

    fn container(&self) -> Option<&'a Container> {
        match self.target {
            Target::Container(container) => Some(container),
            Target::Namespace(_) => None,
        }
    }

    /// The resolvers to ask from inside. With none, netd asks the host's, from the host.
    /// They are never the container's /etc/resolv.conf, which its root can rewrite.
    fn servers(&self) -> Vec<IpAddr> {
        let named = &self.spec.network.dns;
        match self.container().filter(|_| named.is_empty()) {
            None => named.clone(),
            Some(container) if container.has_engines_resolver() => vec![ENGINE_RESOLVER],
            Some(container) => (container.owner.config.dns.iter().flatten())
                .filter_map(|server| server.parse().ok())
                .collect(),
        }
    }

    /// The container's `--add-host` entries, as lines of a hosts file.
    fn extra_hosts(&self) -> String {
        let entries = self
            .container()
            .and_then(|it| it.owner.config.extra_hosts.as_ref());
        let pairs = (entries.into_iter().flatten().rev()).filter_map(|it| it.split_once(':'));
        pairs
            .map(|(name, addr)| format!("{addr} {name}\n"))
            .collect()
    }

    fn command(&self, verb: &str) -> String {
        let words = self.target.words();
        let words: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
        format!("`fence {verb} {}`", words.join(" "))
    }

    fn follow(&mut self, container: &Container) -> Result<bool, Failure> {
        let name = &container.name;
        let status = match container.status() {
            Ok(status) => status,
            // The fence needs no engine, so it stays.
            Err(failure) => {
                if !std::mem::replace(&mut self.engine_is_silent, true) {
                    messages::warn(format_args!("{failure}; a restart of {name} may go unseen"));
                }
                return Ok(true);
            }
        };
        self.engine_is_silent = false;
        self.holds = matches!(status, ContainerStatus::Same);
        match status {
            ContainerStatus::Same => Ok(true),
            ContainerStatus::Restarted => Err(Failure::not_enforced(format_args!(
                "{name} has been restarted, and is now UNFENCED: its network is a new one\n\
                 stop it, or fence it again with {}",
                self.command("attach")
            ))),
            ContainerStatus::Removed => {
                messages::say(format_args!("{name} has been removed"));
                Ok(false)
            }
            ContainerStatus::Stopped | ContainerStatus::Restarting => {
                let since = self.stopped.get_or_insert_with(|| {
                    messages::say(format_args!(
                        "{name} has stopped; if it is started again, it will be unfenced"
                    ));
                    Instant::now()
                });
                Ok(matches!(status, ContainerStatus::Restarting)
                    || since.elapsed() < WAIT_FOR_RESTART)
            }
        }
    }
}

impl<'a> Site<'a> for AttachedSandbox<'a> {
    fn attachment(&self) -> Attachment {
        let verb = ["fence", "attach"].map(str::to_owned);
        Attachment {
            backend: "attach",
            target: Some(self.target.identity()),
            command: verb.into_iter().chain(self.target.words()).collect(),
        }
    }

    fn netd_place(&self) -> NetdPlace {
        let servers = self.servers();
        let (watch, files) = ResolverWatch::start(&servers, self.extra_hosts());
        NetdPlace {
            attached: Some(Attached {
                resolver_inside: !servers.is_empty(),
                events_on_stdout: false,
            }),
            resolver: Some(watch),
            files,
            ..NetdPlace::default()
        }
    }

    fn describe(&self, run: &Run) -> String {
        format!("attached to {} as run {}", self.target.name(), run.id)
    }

    fn netns_helper(&self) -> Result<NetnsHelper<'a>, Failure> {
        self.target.netns_helper()
    }

    fn on_enforced(&mut self, _: &Run, _: &str) -> Result<(), Failure> {
        let name = self.target.name();
        if self.container().is_some() {
            messages::warn(format_args!(
                "if its engine restarts {name}, it comes back unfenced"
            ));
        }
        Ok(())
    }

    fn check(&mut self) -> Result<bool, Failure> {
        match self.target {
            Target::Namespace(namespace) if !namespace.is_still_named() => {
                let name = self.target.name();
                messages::say(format_args!(
                    "{name} has gone; whatever is left there stays shut"
                ));
                self.holds = false;
                Ok(false)
            }
            Target::Container(container) if self.asked.elapsed() >= ASK_ENGINE_EVERY => {
                self.asked = Instant::now();
                self.follow(container)
            }
            _ => Ok(true),
        }
    }

    fn on_end(&mut self) {
        if self.holds {
            let (name, detach) = (self.target.name(), self.command("detach"));
            messages::say(format_args!("{name} stays shut; {detach} reopens it"));
        }
    }
}
