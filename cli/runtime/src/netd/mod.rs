//! Starts and ends netd, a second process of this binary.

pub mod resolver;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, ExitCode, Stdio};
use std::sync::Arc;

use fence_config::failure::Failure;
use fence_protocol::channel::Channel;
use fence_protocol::{Report, Request, Setup, Summary};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::messages;
use crate::state::totals::Saver;
use crate::sys::worker::Worker;

pub const ARGUMENT: &str = "__netd";

/// netd's `main`. Its connection to the cli is its stdin.
#[cfg(target_os = "linux")]
pub fn serve() -> ExitCode {
    let _ = nix::sys::prctl::set_name(c"fence-netd");
    let served = io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .is_ok_and(|cli| fence_netd::serve(Channel::new(cli)));
    if served {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

pub struct Netd {
    pub channel: Arc<Channel<Request, Report>>,
    pub requests: Requests,
    place: Place,
    /// Why it could not put the network rules in place, if it has said.
    failure: Option<String>,
    summary: Summary,
    ca_certificate: Option<String>,
    /// Gets `Report::FirstRefusal`, `Asked` and `SecretRejected`.
    pub on_alert: Box<dyn Fn(Report) + Send>,
    pub totals: Option<Saver>,
}

/// Sends from a thread, since a netd that has been stopped takes nothing.
#[derive(Clone)]
pub struct Requests(Arc<Channel<Request, Report>>, Arc<Worker>);

impl Requests {
    /// If netd has gone, the supervisor hears of that from the channel.
    pub fn send(&self, request: Request) {
        self.send_with(request, None);
    }

    pub fn send_with(&self, request: Request, passed: Option<OwnedFd>) {
        let channel = self.0.clone();
        self.1.run(move || {
            let passed = Vec::from_iter(passed.iter().map(AsFd::as_fd));
            let _ = channel.send_with(&request, &passed);
        });
    }
}

/// A netd in a container on another kernel, to which no descriptor can be passed.
pub trait RemoteNetd: Send + Sync {
    fn connect(&self) -> io::Result<Channel<Request, Report>>;
    /// Serves from here what `Request::Setup` and `Request::Listener` would have passed to netd.
    fn keep(&self, descriptors: Vec<OwnedFd>, listeners: Vec<OwnedFd>) -> io::Result<()>;
    fn switch_log(&self, file: std::fs::File);
    /// For when netd has ended. Returns what went wrong, if anything did.
    fn await_logs(&self) -> Option<String>;
}

enum Place {
    Child(Child),
    Remote(Arc<dyn RemoteNetd>),
}

impl Netd {
    pub fn remote(remote: &Arc<dyn RemoteNetd>) -> io::Result<Self> {
        Ok(Self::at(remote.connect()?, Place::Remote(remote.clone())))
    }

    fn at(channel: Channel<Request, Report>, place: Place) -> Self {
        let channel = Arc::new(channel);
        Self {
            requests: Requests(channel.clone(), Arc::default()),
            channel,
            place,
            failure: None,
            summary: Summary::default(),
            ca_certificate: None,
            on_alert: Box::new(drop),
            totals: None,
        }
    }

    /// `stderr` gets only the message of a crash.
    pub fn spawn(stderr: Stdio) -> io::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let process = crate::sys::spawn_self(&[ARGUMENT], theirs, stderr)?;
        Ok(Self::at(channel, Place::Child(process)))
    }

    /// Whether it, and so the sandbox, is on this kernel.
    pub fn is_local(&self) -> bool {
        matches!(self.place, Place::Child(_))
    }

    /// `descriptors` are those of `Request::Setup` but the first. Returns init's end of that one.
    /// There is a listener for each of `setup.published`.
    pub fn set_up(
        &self,
        setup: Setup,
        descriptors: Vec<OwnedFd>,
        listeners: Vec<OwnedFd>,
    ) -> io::Result<OwnedFd> {
        let (for_netd, for_init) = std::os::unix::net::UnixStream::pair()?;
        if let Place::Remote(remote) = &self.place {
            remote.keep(descriptors, listeners)?;
            self.channel.send(&Request::Setup(Box::new(setup)))?;
            // It only holds the place of the one that netd's container gives to init.
            return Ok(for_init.into());
        }
        let descriptors: Vec<_> = [for_netd.as_fd()]
            .into_iter()
            .chain(descriptors.iter().map(OwnedFd::as_fd))
            .collect();
        let ports = setup.published.clone();
        self.channel
            .send_with(&Request::Setup(Box::new(setup)), &descriptors)?;
        for (port, listener) in ports.into_iter().zip(listeners) {
            self.channel
                .send_with(&Request::Listener { port }, &[listener.as_fd()])?;
        }
        Ok(for_init.into())
    }

    /// The run's CA certificate, as PEM. It is the first report of a run that inspects.
    pub fn ca_certificate(&mut self) -> Result<&str, Failure> {
        self.take_report();
        let none = || Failure::not_enforced("netd made no CA certificate");
        self.ca_certificate.as_deref().ok_or_else(none)
    }

    /// Has netd go on in another file of the run's log.
    pub fn switch_log(&self, file: std::fs::File) {
        match &self.place {
            Place::Child(_) => self.requests.send_with(Request::NextLog, Some(file.into())),
            Place::Remote(remote) => {
                let remote = remote.clone();
                self.requests.1.run(move || remote.switch_log(file));
            }
        }
    }

    /// Waits for a report, and passes it on if it is for the user. Returns false once netd has
    /// summed up or gone.
    pub fn take_report(&mut self) -> bool {
        match self.channel.recv() {
            Ok(Report::Notice(line)) => messages::say(line),
            Ok(Report::Warning(line)) => messages::warn(line),
            Ok(Report::Failed(cause)) => self.failure = Some(cause),
            Ok(Report::CaCertificate(pem)) => self.ca_certificate = Some(pem),
            Ok(
                alert @ (Report::FirstRefusal(_) | Report::Asked(_) | Report::SecretRejected(_)),
            ) => (self.on_alert)(alert),
            Ok(Report::Busy) => {}
            Ok(Report::Totals(part)) => self.totals.iter_mut().for_each(|it| it.take(&part)),
            Ok(Report::Summary(summary)) => {
                self.summary = summary;
                return false;
            }
            Err(_) => return false,
        }
        true
    }

    /// For when the sandbox has ended.
    pub fn sum_up(&mut self) -> Summary {
        self.request_and_listen(Request::Finish);
        std::mem::take(&mut self.summary)
    }

    fn request_and_listen(&mut self, request: Request) {
        // In case it has been stopped.
        if let Place::Child(process) = &self.place {
            let _ = kill(Pid::from_raw(process.id() as i32), Signal::SIGCONT);
        }
        self.requests.send(request);
        while self.take_report() {}
    }

    /// Waits for netd to complete the logs and the totals. Returns what went wrong with it, if anything did.
    pub fn finish(mut self, code: u8) -> Option<String> {
        self.request_and_listen(Request::Exit { code });
        let crash = self.wait();
        self.failure.or(crash)
    }

    /// Returns how it ended, unless that was well.
    pub fn wait(&mut self) -> Option<String> {
        match &mut self.place {
            Place::Child(process) => {
                let crash = process.wait().ok().filter(|status| !status.success());
                crash.map(|status| format!("netd ended ({status})"))
            }
            Place::Remote(remote) => remote.await_logs(),
        }
    }
}
