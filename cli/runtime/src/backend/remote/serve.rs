//! The netd container's first process: it stands in for the cli, towards init and netd.
//! Its stdin and stdout are the link, and it exits when that ends.

use std::fs::{self, File};
use std::io::{self};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use fence_protocol::channel::Channel;
use fence_protocol::handover::{FromInit, ToInit};
use fence_protocol::{Report, Request, control, exit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::sys::termios::{InputFlags, SetArg, tcgetattr, tcsetattr};

use super::engine_host;
use super::link::{Ends, Link, Listener, Stream};
use super::protocol::{
    AGENT_SOCKET, Entry, Greeting, PULSE, Purpose, ToCaller, ToContainer, VOLUME, out_of_order,
};
use crate::backend::Init;
use crate::backend::container::{RunDir, host_has_ipv6};
use crate::messages;
use crate::netd::Netd;
use crate::netd::resolver::ResolverWatch;
use crate::stdio::{Master, copy};
use crate::sys::files;
use crate::sys::signals::spawn_with_signals_blocked;
use crate::sys::worker::lock;
use crate::workspace::inside;

/// A terminal does not say when its modes change.
const LOOK_AT_MODES: Duration = Duration::from_millis(50);
/// For a caller that shows the command's last output slowly.
const LAST_OUTPUT: Duration = Duration::from_secs(30);

pub fn serve() -> ExitCode {
    let Err(error) = run();
    messages::say(format_args!("netd's container: {error}"));
    exit::NOT_ENFORCED.into()
}

/// What the caller has sent, in its order.
enum Step {
    Note(ToContainer),
    Stream(OwnedFd),
}

struct Steps(Receiver<Step>);

#[derive(Default)]
struct Shared {
    published: OnceLock<Vec<SocketAddr>>,
    terminal: OnceLock<Master>,
    netd: OnceLock<Arc<Channel<Request, Report>>>,
    /// init's end of its connection to netd, until the hand-over.
    to_netd: Mutex<Option<OwnedFd>>,
}

struct NetdContainer {
    link: Arc<Link<ToCaller>>,
    steps: Steps,
    shared: Arc<Shared>,
}

fn run() -> io::Result<std::convert::Infallible> {
    umask(Mode::from_bits_truncate(0o022));
    // The volume outlasts a restart, and the caller's stream does not.
    if std::process::id() != 1 || fs::read_dir(VOLUME)?.next().is_some() {
        return Err(io::Error::other("it starts only through `fence run`"));
    }
    let status_dir = inside::prepare(VOLUME.as_ref())?.1;
    let netd = Netd::spawn(Stdio::inherit())?;
    // The kernel spares a first process the signals that it has not asked for.
    let ending = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    ending.thread_block()?;
    spawn_with_signals_blocked(move || leave(ending.wait()))?;

    let netd_container = NetdContainer::connect()?;
    netd_container.greet()?;
    netd_container.serve_netd(netd, status_dir)?;
    let init = netd_container.accept_init()?;
    netd_container.serve_init(init)?;
    loop {
        std::thread::park();
    }
}

/// The kernel ends netd with this process, and init sees both go.
fn leave<T>(_: T) {
    std::process::exit(0)
}

impl NetdContainer {
    fn connect() -> io::Result<Self> {
        let (connection, outer) = UnixStream::pair()?;
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let inward = outer.try_clone()?;
        spawn_with_signals_blocked(move || leave(copy(io::stdin(), inward, || true)))?;
        spawn_with_signals_blocked(move || leave(copy(outer, stdout, || true)))?;

        let link = Link::new(&connection, true)?;
        let (shared, (sender, steps)) = (Arc::<Shared>::default(), mpsc::channel());
        let (served, mut handler) = (link.clone(), Handler(shared.clone(), sender));
        spawn_with_signals_blocked(move || {
            served.serve(connection, &mut handler);
            leave(());
        })?;
        let pulsed = link.clone();
        spawn_with_signals_blocked(move || {
            loop {
                std::thread::sleep(PULSE);
                pulsed.note(ToCaller::Pulse);
            }
        })?;
        Ok(Self {
            link,
            steps: Steps(steps),
            shared,
        })
    }

    /// The caller's resolver may be out of reach from here, so netd asks the engine's.
    fn greet(&self) -> io::Result<()> {
        let (_, ToContainer::Begin { dns, ask }) = self.steps.until_note()? else {
            return Err(out_of_order());
        };
        let (_, resolver) = ResolverWatch::start(&dns, String::new());
        self.link.note(ToCaller::Greeting(Greeting {
            resolv_conf: fence_netd::sandbox_resolv_conf(&resolver, ask),
            resolver,
            ipv6: host_has_ipv6(),
            hosts: engine_host::addresses(),
        }));
        Ok(())
    }

    fn serve_netd(&self, mut netd: Netd, status_dir: File) -> io::Result<()> {
        let (mut streams, ToContainer::Logs) = self.steps.until_note()? else {
            return Err(out_of_order());
        };
        let cli = Channel::<Report, Request>::new(streams.next().ok_or_else(out_of_order)?);
        let Request::Setup(setup) = cli.recv()? else {
            return Err(out_of_order());
        };
        let listeners = (setup.published.iter()).map(|_| {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener.into()))
        });
        let (addresses, listeners) = listeners.collect::<io::Result<(_, Vec<OwnedFd>)>>()?;
        let _ = self.shared.published.set(addresses);
        // The sandbox gets what is below the volume's top, never the top itself.
        let own = [control::listen(VOLUME.as_ref())?.into(), status_dir.into()];
        let to_netd = netd.set_up(*setup, own.into_iter().chain(streams).collect(), listeners)?;
        *lock(&self.shared.to_netd) = Some(to_netd);
        let _ = self.shared.netd.set(netd.channel.clone());

        let (requests, to) = (cli.try_clone()?, netd.channel.try_clone()?);
        let shared = self.shared.clone();
        spawn_with_signals_blocked(move || {
            while let Ok(request) = requests.recv() {
                // If no sandbox came, netd is still waiting for one.
                if matches!(request, Request::Finish) {
                    lock(&shared.to_netd).take();
                }
                let _ = to.send(&request);
            }
        })?;
        spawn_with_signals_blocked(move || {
            let mut explained = false;
            while let Ok(report) = netd.channel.recv() {
                explained |= matches!(report, Report::Failed(_));
                let _ = cli.send(&report);
            }
            if let Some(cause) = netd.wait().filter(|_| !explained) {
                let _ = cli.send(&Report::Failed(cause));
            }
            cli.close();
        })
    }

    fn accept_init(&self) -> io::Result<Init> {
        let (_, ToContainer::Files { entries, agent }) = self.steps.until_note()? else {
            return Err(out_of_order());
        };
        let volume = Path::new(VOLUME);
        for Entry { path, content } in entries {
            match content {
                Some(bytes) => fs::write(volume.join(path), bytes)?,
                None => fs::create_dir(volume.join(path))?,
            }
        }
        if agent {
            self.offer_agent()?;
        }
        let dir = RunDir::below(volume);
        let listener = dir.listen()?;
        self.link.note(ToCaller::Listening);
        let (connection, _) = listener.accept()?;
        // Once only: a restart through the engine finds no socket, and runs nothing.
        dir.stop_listening();
        self.link.note(ToCaller::InitConnected);
        Ok(Init::new(connection))
    }

    fn offer_agent(&self) -> io::Result<()> {
        let (listener, link) = (
            files::listen(VOLUME.as_ref(), AGENT_SOCKET)?,
            self.link.clone(),
        );
        spawn_with_signals_blocked(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let _ = Ends::both(client).map(|ends| link.open(Purpose::Agent, ends));
            }
        })
    }

    fn serve_init(&self, init: Init) -> io::Result<()> {
        let (mut streams, ToContainer::Streams { joined }) = self.steps.until_note()? else {
            return Err(out_of_order());
        };
        let cli = Channel::<FromInit, ToInit>::new(streams.next().ok_or_else(out_of_order)?);
        let to_netd = lock(&self.shared.to_netd).take().ok_or_else(out_of_order)?;
        let passed: Vec<_> = [to_netd].into_iter().chain(streams).collect();
        let again = passed.last().filter(|_| joined);
        let descriptors: Vec<_> = passed.iter().chain(again).map(AsFd::as_fd).collect();
        // If this fails, init has ended, and its reason is waiting to be read.
        let _ = init.send_with(&cli.recv()?, &descriptors);
        // A copy kept here would hide init's end from netd, and the command's from its pipes.
        drop(passed);

        let (requests, to) = (cli.try_clone()?, init.try_clone()?);
        spawn_with_signals_blocked(move || {
            while requests.recv().and_then(|it| to.send(&it)).is_ok() {}
            to.close();
        })?;
        let mut terminal = None;
        while let Ok((report, mut master)) = init.recv_with() {
            if let (None, Some(master)) = (&terminal, master.pop()) {
                terminal = Some(self.share_terminal(master)?);
            }
            // On this word the caller shows what it has of the terminal, and no more.
            if let (FromInit::Exited { .. }, Some(stream)) = (&report, &terminal) {
                stream.await_receipt(LAST_OUTPUT);
            }
            let _ = cli.send(&report);
        }
        cli.close();
        Ok(())
    }

    fn share_terminal(&self, master: OwnedFd) -> io::Result<Arc<Stream>> {
        // Modes do not carry from one system to another. This is where a terminal's usual
        // ones differ from the kernel's.
        let mut modes = tcgetattr(&master)?;
        modes.input_flags |= InputFlags::IUTF8;
        tcsetattr(&master, SetArg::TCSANOW, &modes)?;
        let ends = Ends::both(master.try_clone()?)?;
        let _ = self.shared.terminal.set(Master::new(master, None));
        let (link, shared) = (self.link.clone(), self.shared.clone());
        spawn_with_signals_blocked(move || {
            let mut known = None;
            while let Some(modes) = shared.terminal.get().and_then(Master::modes) {
                if known.replace(modes) != Some(modes) {
                    link.note(ToCaller::Modes(modes));
                }
                std::thread::sleep(LOOK_AT_MODES);
            }
        })?;
        self.link.open(Purpose::Terminal, ends)
    }
}

impl Steps {
    /// The next note, and the streams that were opened before it.
    fn until_note(&self) -> io::Result<(std::vec::IntoIter<OwnedFd>, ToContainer)> {
        let mut streams = Vec::new();
        loop {
            match self.0.recv().map_err(io::Error::other)? {
                Step::Stream(stream) => streams.push(stream),
                Step::Note(note) => return Ok((streams.into_iter(), note)),
            }
        }
    }
}

struct Handler(Arc<Shared>, Sender<Step>);

impl Listener<ToContainer> for Handler {
    fn note(&mut self, note: ToContainer) {
        match (note, self.0.terminal.get()) {
            // Here, so that it holds before whatever the caller sends next.
            (ToContainer::Size { rows, columns }, Some(terminal)) => terminal.resize(rows, columns),
            (note, _) => _ = self.1.send(Step::Note(note)),
        }
    }

    fn open(&mut self, purpose: Purpose) -> io::Result<Ends> {
        let (ends, ours) = match purpose {
            Purpose::Netd | Purpose::Init => Ends::pair()?,
            Purpose::Stdin => pipe().map(|(from, to)| (Ends::writing(to), from))?,
            Purpose::Output | Purpose::Log => pipe().map(|(from, to)| (Ends::reading(from), to))?,
            Purpose::NextLog => {
                let (netd, (from, to)) = (self.0.netd.get().ok_or_else(out_of_order)?, pipe()?);
                netd.send_with(&Request::NextLog, &[to.as_fd()])?;
                return Ok(Ends::reading(from));
            }
            Purpose::Control => return Ends::both(control::connect(VOLUME.as_ref())?),
            Purpose::Published(index) => {
                let address = self.0.published.get().and_then(|all| all.get(index));
                let stream = TcpStream::connect(address.ok_or_else(out_of_order)?)?;
                stream.set_nodelay(true)?;
                return Ends::both(stream);
            }
            Purpose::Terminal | Purpose::Agent => return Err(out_of_order()),
        };
        let _ = self.1.send(Step::Stream(ours));
        Ok(ends)
    }
}

/// The command has another uid, and `> /dev/stderr` opens the pipe anew.
fn pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (from, to) = io::pipe()?;
    nix::sys::stat::fchmod(&from, Mode::from_bits_truncate(0o666))?;
    Ok((from.into(), to.into()))
}
