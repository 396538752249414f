//! The caller's side: it stands in for init and netd, towards the rest of the cli.

use std::io;
use std::net::{IpAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use fence_protocol::channel::Channel;
use fence_protocol::handover::{FromInit, Stream as StdStream, ToInit};
use fence_protocol::{Report, Request, exit};
use nix::sys::stat::fstat;

use super::link::{Ends, Link, Listener, Stream};
use super::protocol::{Entry, Greeting, PULSE, Purpose, ToCaller, ToContainer, out_of_order};
use crate::backend::Init;
use crate::netd::RemoteNetd;
use crate::stdio::{Modes, RemoteTerminal};
use crate::sys::peer;
use crate::sys::signals::spawn_with_signals_blocked;
use crate::sys::worker::lock;

/// For an answer to a step of the start.
const PATIENCE: Duration = Duration::from_secs(60);
const ACCEPT_AGAIN: Duration = Duration::from_millis(20);
const GONE: &str = "netd's container has ended, or the engine is out of reach";

pub struct Session {
    shared: Arc<Shared>,
    answers: Mutex<Receiver<ToCaller>>,
    logs: Mutex<Vec<Arc<Stream>>>,
}

struct Shared {
    link: Arc<Link<ToContainer>>,
    outputs: Mutex<Vec<Arc<Stream>>>,
    /// From when the netd container opens its stream until init's `Ready`.
    terminal: Mutex<Option<OwnedFd>>,
    modes: Mutex<Modes>,
    /// Only under `--ssh-agent`.
    agent: OnceLock<PathBuf>,
}

/// The command's terminal, apart from its bytes.
struct Screen(Arc<Shared>);

impl RemoteTerminal for Screen {
    fn modes(&self) -> Modes {
        *lock(&self.0.modes)
    }

    fn resize(&self, rows: u16, columns: u16) {
        self.0.link.note(ToContainer::Size { rows, columns });
    }
}

impl Session {
    /// How long a working netd container is silent at most.
    pub const PULSE: Duration = PULSE;

    pub fn begin(
        connection: UnixStream,
        dns: Vec<IpAddr>,
        ask: Option<Duration>,
    ) -> io::Result<(Self, Greeting)> {
        let shared = Arc::new(Shared {
            link: Link::new(&connection, false)?,
            outputs: Mutex::default(),
            terminal: Mutex::default(),
            modes: Mutex::new(Modes {
                canonical: true,
                echo: true,
            }),
            agent: OnceLock::new(),
        });
        let (sender, answers) = mpsc::sync_channel(2);
        let (link, mut handler) = (shared.link.clone(), Handler(shared.clone(), sender));
        spawn_with_signals_blocked(move || link.serve(connection, &mut handler))?;
        let session = Self {
            shared,
            answers: Mutex::new(answers),
            logs: Mutex::default(),
        };
        match session.ask(ToContainer::Begin { dns, ask })? {
            ToCaller::Greeting(greeting) => Ok((session, greeting)),
            _ => Err(out_of_order()),
        }
    }

    fn ask(&self, note: ToContainer) -> io::Result<ToCaller> {
        self.shared.link.note(note);
        let answer = self.answer(PATIENCE)?;
        answer.ok_or_else(|| io::Error::other("it does not answer"))
    }

    fn answer(&self, patience: Duration) -> io::Result<Option<ToCaller>> {
        match lock(&self.answers).recv_timeout(patience) {
            Ok(answer) => Ok(Some(answer)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(io::Error::other(GONE)),
        }
    }

    fn forward(
        &self,
        purpose: Purpose,
        accept: impl Fn() -> io::Result<Option<OwnedFd>> + Send + 'static,
    ) -> io::Result<()> {
        let link = self.shared.link.clone();
        spawn_with_signals_blocked(move || {
            while !link.is_broken() {
                match accept() {
                    Ok(Some(client)) => _ = Ends::both(client).map(|it| link.open(purpose, it)),
                    Ok(None) => {}
                    Err(_) => std::thread::sleep(ACCEPT_AGAIN),
                }
            }
        })
    }

    /// Fills the volume. `agent` is the socket of the user's ssh agent.
    pub fn populate(&self, entries: Vec<Entry>, agent: Option<PathBuf>) -> io::Result<()> {
        let agent = agent.is_some_and(|path| self.shared.agent.set(path).is_ok());
        match self.ask(ToContainer::Files { entries, agent })? {
            ToCaller::Listening => Ok(()),
            _ => Err(out_of_order()),
        }
    }

    /// Nothing, if init has not connected within `patience`.
    pub fn init(&self, patience: Duration) -> io::Result<Option<Init>> {
        match self.answer(patience)? {
            Some(ToCaller::InitConnected) => {}
            Some(_) => return Err(out_of_order()),
            None => return Ok(None),
        }
        let (ends, remote_end) = Ends::pair()?;
        self.shared.link.open(Purpose::Init, ends)?;
        let (init, local_end) = Init::pair()?;
        let both = Arc::new((Channel::new(local_end), Init::new(remote_end)));
        let (shared, channels) = (self.shared.clone(), both.clone());
        spawn_with_signals_blocked(move || {
            let _ = shared.pass_requests(&channels.0, &channels.1);
            channels.1.close();
        })?;
        let shared = self.shared.clone();
        spawn_with_signals_blocked(move || {
            let _ = shared.pass_reports(&both.1, &both.0);
            both.0.close();
        })?;
        Ok(Some(init))
    }

    pub fn screen(&self) -> Box<dyn RemoteTerminal> {
        Box::new(Screen(self.shared.clone()))
    }

    /// For when the sandbox has ended.
    pub fn await_output(&self) {
        let streams = std::mem::take(&mut *lock(&self.shared.outputs));
        streams.iter().for_each(|stream| stream.await_delivery());
    }
}

impl RemoteNetd for Session {
    fn connect(&self) -> io::Result<Channel<Request, Report>> {
        let (ends, socket) = Ends::pair()?;
        self.shared.link.open(Purpose::Netd, ends)?;
        Ok(Channel::new(socket))
    }

    fn keep(&self, descriptors: Vec<OwnedFd>, listeners: Vec<OwnedFd>) -> io::Result<()> {
        let link = &self.shared.link;
        let mut descriptors = descriptors.into_iter();
        let control = UnixListener::from(descriptors.next().ok_or_else(out_of_order)?);
        // The status directory is in the netd container's volume.
        let logs = (descriptors.skip(1)).map(|log| link.open(Purpose::Log, Ends::writing(log)));
        let logs = logs.collect::<io::Result<Vec<_>>>()?;
        link.note(ToContainer::Logs);
        *lock(&self.logs) = logs;

        control.set_nonblocking(false)?;
        self.forward(Purpose::Control, move || {
            let (client, _) = control.accept()?;
            // netd's own check sees only the netd container.
            Ok(peer::is_beside_us(&client).then(|| client.into()))
        })?;
        for (index, listener) in listeners.into_iter().map(TcpListener::from).enumerate() {
            listener.set_nonblocking(false)?;
            self.forward(Purpose::Published(index), move || {
                let (client, _) = listener.accept()?;
                client.set_nodelay(true)?;
                Ok(Some(client.into()))
            })?;
        }
        Ok(())
    }

    fn switch_log(&self, file: std::fs::File) {
        let stream = self.shared.link.open(Purpose::NextLog, Ends::writing(file));
        lock(&self.logs).extend(stream);
    }

    fn await_logs(&self) -> Option<String> {
        let streams = std::mem::take(&mut *lock(&self.logs));
        streams.iter().for_each(|stream| stream.await_delivery());
        self.shared.link.is_broken().then(|| GONE.to_owned())
    }
}

impl Shared {
    fn pass_requests(&self, cli: &Channel<FromInit, ToInit>, init: &Init) -> io::Result<()> {
        loop {
            let (mut request, passed) = cli.recv_with()?;
            match &mut request {
                ToInit::Spec(spec) => {
                    // The netd container has init's connection to netd.
                    let streams = passed.into_iter().skip(1).collect();
                    self.open_streams(spec.streams[0] == StdStream::Passed, streams)?;
                    (spec.ignored_signals).iter_mut().for_each(to_linux);
                }
                ToInit::Signal { signal, .. } => to_linux(signal),
                ToInit::Start { .. } | ToInit::Foreground => {}
                ToInit::Limited | ToInit::Client | ToInit::Exec(_) => return Err(out_of_order()),
            }
            init.send(&request)?;
        }
    }

    fn open_streams(&self, has_stdin: bool, mut streams: Vec<OwnedFd>) -> io::Result<()> {
        let file = |stream| fstat(stream).ok().map(|it| (it.st_dev, it.st_ino));
        // `2>&1`: one stream for both keeps their order.
        let joined = match &streams[usize::from(has_stdin).min(streams.len())..] {
            [stdout, stderr] => file(stdout).is_some() && file(stdout) == file(stderr),
            _ => false,
        };
        streams.truncate(streams.len() - usize::from(joined));
        for (index, stream) in streams.into_iter().enumerate() {
            if index == 0 && has_stdin {
                self.link.open(Purpose::Stdin, Ends::reading(stream))?;
            } else {
                let stream = self.link.open(Purpose::Output, Ends::writing(stream))?;
                lock(&self.outputs).push(stream);
            }
        }
        self.link.note(ToContainer::Streams { joined });
        Ok(())
    }

    fn pass_reports(&self, init: &Init, cli: &Channel<FromInit, ToInit>) -> io::Result<()> {
        while let Ok(mut report) = init.recv() {
            let mut terminal = None;
            match &mut report {
                FromInit::Ready => terminal = lock(&self.terminal).take(),
                FromInit::Stopped { signal } => from_linux(signal),
                FromInit::Exited { signal, .. } => signal.iter_mut().for_each(from_linux),
                FromInit::Started | FromInit::Note(_) | FromInit::Failed { .. } => {}
            }
            cli.send_with(&report, &Vec::from_iter(terminal.iter().map(AsFd::as_fd)))?;
        }
        if self.link.is_broken() {
            cli.send(&FromInit::Failed {
                code: exit::NOT_ENFORCED,
                message: GONE.to_owned(),
            })?;
        }
        Ok(())
    }
}

struct Handler(Arc<Shared>, SyncSender<ToCaller>);

impl Listener<ToCaller> for Handler {
    fn note(&mut self, note: ToCaller) {
        match note {
            ToCaller::Modes(modes) => *lock(&self.0.modes) = modes,
            ToCaller::Pulse => {}
            answer => _ = self.1.try_send(answer),
        }
    }

    /// The netd container gets nothing of this machine's that the user did not grant.
    fn open(&mut self, purpose: Purpose) -> io::Result<Ends> {
        match (purpose, self.0.agent.get()) {
            (Purpose::Agent, Some(agent)) => Ends::both(UnixStream::connect(agent)?),
            (Purpose::Terminal, _) => {
                let (ends, socket) = Ends::pair()?;
                *lock(&self.0.terminal) = Some(socket);
                Ok(ends)
            }
            _ => Err(out_of_order()),
        }
    }
}

/// Those that macOS numbers otherwise: this system's number, and Linux's on x86 and Arm.
const SIGNALS: [(i32, i32); 10] = [
    (libc::SIGBUS, 7),
    (libc::SIGUSR1, 10),
    (libc::SIGUSR2, 12),
    (libc::SIGCHLD, 17),
    (libc::SIGCONT, 18),
    (libc::SIGSTOP, 19),
    (libc::SIGTSTP, 20),
    (libc::SIGURG, 23),
    (libc::SIGIO, 29),
    (libc::SIGSYS, 31),
];

fn to_linux(signal: &mut i32) {
    let found = SIGNALS.iter().find(|(ours, _)| ours == signal);
    *signal = found.map_or(*signal, |(_, theirs)| *theirs);
}

fn from_linux(signal: &mut i32) {
    let found = SIGNALS.iter().find(|(_, theirs)| theirs == signal);
    *signal = found.map_or(*signal, |(ours, _)| *ours);
}
