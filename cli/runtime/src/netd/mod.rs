//! Starts and ends netd, a second process of this binary.

pub mod resolver;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Arc;

use fence_config::failure::Failure;
use fence_protocol::channel::Channel;
use fence_protocol::{Report, Request, Setup, Summary};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::messages;
use crate::sys::worker::Worker;

pub const ARGUMENT: &str = "__netd";
/// glibc's long copies use `rep movsb`, which on some AMD processors is several times slower,
/// depending on alignment. With glibc 2.36 that halved the speed of inspection.
const PLAIN_COPIES: &str = "glibc.cpu.x86_rep_movsb_threshold=0x1000000";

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
    pub orders: Orders,
    place: Place,
    /// Why it could not raise the fence, if it has said.
    failure: Option<String>,
    summary: Summary,
    authority: Option<String>,
}

/// Sends from a thread, since a netd that has been stopped takes nothing.
#[derive(Clone)]
pub struct Orders(Arc<Channel<Request, Report>>, Arc<Worker>);

impl Orders {
    /// If netd has gone, the supervisor hears of that from the channel.
    pub fn send(&self, order: Request) {
        self.send_with(order, None);
    }

    fn send_with(&self, order: Request, passed: Option<OwnedFd>) {
        let channel = self.0.clone();
        self.1.run(move || {
            let passed = Vec::from_iter(passed.iter().map(AsFd::as_fd));
            let _ = channel.send_with(&order, &passed);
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
            orders: Orders(channel.clone(), Arc::default()),
            channel,
            place,
            failure: None,
            summary: Summary::default(),
            authority: None,
        }
    }

    pub fn spawn() -> io::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let mut command = Command::new("/proc/self/exe");
        // It parses hostile bytes, so it gets none of the caller's secrets or files.
        command
            .arg0("fence")
            .arg(ARGUMENT)
            .env_clear()
            .env("GLIBC_TUNABLES", PLAIN_COPIES)
            .current_dir("/");
        command.stdin(theirs).stdout(Stdio::null());
        // SAFETY: these are plain system calls.
        unsafe {
            command.pre_exec(|| {
                crate::sys::inherit_nothing()?;
                // A netd that has been stopped could not see that fence has gone.
                #[cfg(target_os = "linux")]
                nix::sys::prctl::set_pdeathsig(Signal::SIGCONT)?;
                // Outside the terminal's session, so that Ctrl-C does not end the network.
                Ok(nix::unistd::setsid().map(drop)?)
            })
        };
        Ok(Self::at(channel, Place::Child(command.spawn()?)))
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
        self.channel
            .send_with(&Request::Setup(Box::new(setup)), &descriptors)?;
        for listener in listeners {
            self.channel
                .send_with(&Request::Listener, &[listener.as_fd()])?;
        }
        Ok(for_init.into())
    }

    /// The certificate of the run's authority, as PEM. Only for a run that inspects.
    pub fn authority(&mut self) -> Result<&str, Failure> {
        if self.authority.is_none() {
            match self.channel.recv() {
                Ok(Report::CaCertificate(pem)) => self.authority = Some(pem),
                Ok(Report::Failed(cause)) => self.failure = Some(cause),
                _ => {}
            }
        }
        let none = || Failure::not_enforced("netd made no certificate authority");
        self.authority.as_deref().ok_or_else(none)
    }

    /// Has netd go on in another file of the run's log.
    pub fn switch_log(&self, file: std::fs::File) {
        match &self.place {
            Place::Child(_) => self.orders.send_with(Request::NextLog, Some(file.into())),
            Place::Remote(remote) => {
                let remote = remote.clone();
                self.orders.1.run(move || remote.switch_log(file));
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
            Ok(Report::CaCertificate(pem)) => self.authority = Some(pem),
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
        self.order_and_listen(Request::Finish);
        std::mem::take(&mut self.summary)
    }

    fn order_and_listen(&mut self, order: Request) {
        // In case it has been stopped.
        if let Place::Child(process) = &self.place {
            let _ = kill(Pid::from_raw(process.id() as i32), Signal::SIGCONT);
        }
        self.orders.send(order);
        while self.take_report() {}
    }

    /// Waits for netd to complete the logs. Returns what went wrong with it, if anything did.
    pub fn finish(mut self, code: u8) -> Option<String> {
        self.order_and_listen(Request::Exit { code });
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
