//! The fence as a sidecar: in the namespace itself, in a container beside the agent's.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};
use std::{fs, io};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::RunSpec;
use fence_protocol::control::{self, Request};
use fence_protocol::{Attached, Context};

use super::backend::Site;
use super::netns_helper::NetnsHelper;
use crate::backend::NetdPlace;
use crate::messages;
use crate::netd::resolver::ResolverWatch;
use crate::state::{self, Attachment, Run};
use crate::sys::files::replace;
use crate::sys::network::host_roots;

const BACKEND: &str = "sidecar";
/// In the run's scratch directory.
const READY: &str = "ready";
/// In the shared directory.
const BUNDLE: &str = "ca-certificates.crt";
const WAITER: (&str, &str) = ("when-fenced", include_str!("when-fenced.sh"));
/// The abstract socket that the waiter looks for. It belongs to the network namespace, unlike a file.
const SIGN: &str = "fence-stands";

pub struct Sidecar<'a> {
    spec: &'a RunSpec,
    share: Option<&'a Path>,
    ready: Option<(PathBuf, Option<UnixDatagram>)>,
}

impl<'a> Sidecar<'a> {
    pub fn new(spec: &'a RunSpec, share: Option<&'a Path>) -> Self {
        Self {
            spec,
            share,
            ready: None,
        }
    }

    fn fill(&self, share: &Path, ca_certificate: &str) -> io::Result<()> {
        let mut bundle = host_roots();
        bundle.push(b'\n');
        bundle.extend(self.spec.network.ca_certificates().bytes());
        bundle.extend(ca_certificate.bytes());
        replace(share, BUNDLE, &bundle, 0o644)?;
        replace(share, WAITER.0, WAITER.1.as_bytes(), 0o755)
    }
}

impl<'a> Site<'a> for Sidecar<'a> {
    fn attachment(&self) -> Attachment {
        Attachment {
            backend: BACKEND,
            target: None,
            command: vec!["fence".to_owned(), BACKEND.to_owned()],
        }
    }

    /// The files are read once and not followed, since engines give the agent the same ones.
    fn netd_place(&self) -> NetdPlace {
        NetdPlace {
            attached: Some(Attached {
                resolver_inside: true,
                events_on_stdout: true,
            }),
            files: ResolverWatch::start(&self.spec.network.dns, String::new()).1,
            ..NetdPlace::default()
        }
    }

    fn describe(&self, run: &Run) -> String {
        format!("sidecar {} is ready", run.id)
    }

    fn netns_helper(&self) -> Result<NetnsHelper<'a>, Failure> {
        NetnsHelper::spawn(None)
    }

    fn on_enforced(&mut self, run: &Run, ca_certificate: &str) -> Result<(), Failure> {
        if let Some(share) = self.share {
            self.fill(share, ca_certificate).map_err(|error| {
                Failure::config(format_args!(
                    "--share {}: {error}\nname a volume that the sidecar can write",
                    shown(share)
                ))
            })?;
        }
        // Only what has been in this namespace under an earlier fence can have taken the name.
        let sign = SocketAddr::from_abstract_name(SIGN).and_then(|it| UnixDatagram::bind_addr(&it));
        let ready = run.scratch.join(READY);
        let written = fs::write(&ready, "");
        (written.context(format_args!("cannot write {}", shown(&ready))))
            .map_err(Failure::other)?;
        self.ready = Some((ready, sign.ok()));
        if is_in_rootless_podman() {
            messages::warn(
                "rootless Podman forwards ports through this network's loopback, where fence can neither see nor shut them\n\
                 each port that it publishes stays open, and so does each that pasta's -T or -U leads to the host",
            );
        }
        Ok(())
    }

    fn check(&mut self) -> Result<bool, Failure> {
        Ok(true)
    }

    fn on_end(&mut self) {
        if let Some((ready, _sign)) = self.ready.take() {
            let _ = fs::remove_file(ready);
        }
        messages::say("the sidecar is ending, and the network stays shut");
    }
}

/// Podman makes that file in every container, and only a rootless one has a partial id map.
fn is_in_rootless_podman() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    Path::new("/run/.containerenv").exists() && !map.contains(&u32::MAX.to_string())
}

/// Whether a sidecar in this container has its network rules in place, and its netd answers.
pub fn is_ready() -> Result<bool, Failure> {
    let runs = state::list()?.runs;
    let sidecars = runs.iter().filter(|run| run.record.backend == BACKEND);
    let mut live = sidecars.filter_map(|run| run.scratch.as_deref());
    // Of all the requests, this one has a short answer and no effect.
    let request = Request::Why {
        target: "localhost:2".to_owned(),
    };
    Ok(live.any(|dir| dir.join(READY).exists() && control::call(dir, &request).is_ok()))
}
