//! Stands in for the terminal of a detached run. It takes all that the command writes, keeps it in
//! a file and on a screen, and passes it to at most one client, for whom it never waits.

mod draw;
mod modes;
mod screen;
mod text;

use std::io::{self, ErrorKind, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use fence_protocol::channel::{Channel, retry};
use fence_protocol::supervisor::{Size, ToClient, ToSupervisor};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

pub use self::modes::Modes;
use self::screen::Screen;
pub use self::text::PlainText;
use crate::messages::{self, Message};
use crate::state::output;
use crate::stdio::{Master, is_passing};
use crate::sys::signals::spawn_with_signals_blocked;
use crate::sys::terminal_size;
use crate::sys::worker::lock;

const CHUNK: usize = 64 << 10;
/// A client that falls this far behind skips to the screen as it is then.
const MAX_BACKLOG: usize = 1 << 20;
/// At the run's end, for the last output to arrive, and again for a client to take it.
const TIME_TO_DELIVER: Duration = Duration::from_secs(2);

pub type Connection = Channel<ToClient, ToSupervisor>;

pub struct Console {
    /// With whether its failure has been reported.
    file: Mutex<(output::Writer, bool)>,
    master: OnceLock<Master>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    screen: Screen,
    client: Option<Client>,
    /// How many of the command's streams are still being read.
    open_streams: usize,
    has_ended: bool,
}

struct Client {
    connection: Arc<Connection>,
    /// None if the whole screen is due.
    backlog: Option<String>,
}

impl Console {
    pub fn create(run_dir: &Path) -> io::Result<Arc<Self>> {
        let state = State {
            screen: Screen::new(terminal_size(io::stdin())),
            client: None,
            open_streams: 0,
            has_ended: false,
        };
        Ok(Arc::new(Self {
            file: Mutex::new((output::Writer::create(run_dir)?, false)),
            master: OnceLock::new(),
            state: Mutex::new(state),
            changed: Condvar::new(),
        }))
    }

    /// Keeps what is written to the pipe.
    pub fn pipe(self: &Arc<Self>) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        self.read_all(reader, |_, _| {}).map(|()| writer)
    }

    pub fn keep_terminal(self: &Arc<Self>, master: Master) -> io::Result<()> {
        let size = lock(&self.state).screen.size();
        master.resize(size.rows, size.columns);
        fcntl(&master.file, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let reader = master.file.try_clone()?;
        let _ = self.master.set(master);
        self.read_all(reader, Self::show)
    }

    pub fn has_terminal(&self) -> bool {
        self.master.get().is_some()
    }

    /// One of fence's own messages. Only an alert goes to the client: a line would spoil its screen.
    pub fn say(&self, message: &Message) {
        match message {
            Message::Alert(_) => self.change(|state| _ = state.pass_on(&message.render(""))),
            _ => self.store(message.render("\n").as_bytes()),
        }
    }

    /// Serves a client until it leaves, or another takes over.
    pub fn serve(self: &Arc<Self>, connection: Connection, size: Size) -> io::Result<()> {
        let connection = Arc::new(connection);
        self.change(|state| {
            let (connection, backlog) = (connection.clone(), None);
            state.client = Some(Client {
                connection,
                backlog,
            });
            self.resize(state, size);
        });
        let (console, sending) = (self.clone(), connection.clone());
        let served = spawn_with_signals_blocked(move || {
            let _ = console.send_output(&sending);
            console.let_go(&sending);
        })
        .and_then(|()| self.take_input(&connection));
        self.let_go(&connection);
        served
    }

    /// For when the sandbox has ended. The wait has a limit, since a process outside may have been
    /// handed one of the streams.
    pub fn finish(&self) {
        self.wait_until(|state| state.open_streams == 0);
        self.change(|state| state.has_ended = true);
        self.wait_until(|state| state.client.is_none());
    }

    fn read_all(
        self: &Arc<Self>,
        mut stream: impl Read + AsFd + Send + 'static,
        show: fn(&Self, &[u8]),
    ) -> io::Result<()> {
        let console = self.clone();
        self.change(|state| state.open_streams += 1);
        spawn_with_signals_blocked(move || {
            let mut buffer = vec![0; CHUNK];
            loop {
                match stream.read(&mut buffer) {
                    Ok(length @ 1..) => {
                        console.store(&buffer[..length]);
                        show(&console, &buffer[..length]);
                    }
                    Err(error) if is_passing(&error) => {
                        wait_for(&mut [PollFd::new(stream.as_fd(), PollFlags::POLLIN)]);
                    }
                    _ => break,
                }
            }
            console.change(|state| state.open_streams -= 1);
        })
    }

    fn store(&self, bytes: &[u8]) {
        let (file, reported) = &mut *lock(&self.file);
        if let Err(error) = file.write_all(bytes)
            && !std::mem::replace(reported, true)
        {
            messages::warn(format_args!(
                "some of the command's output is lost, since it cannot be stored: {error}"
            ));
        }
    }

    fn show(&self, bytes: &[u8]) {
        self.change(|state| {
            let (text, answers) = state.screen.feed(bytes);
            // A client's terminal gives its own answers. If the command reads none, they are dropped.
            if let (false, Some(master)) = (state.pass_on(&text), self.master.get())
                && !answers.is_empty()
            {
                let _ = (&master.file).write(answers.as_bytes());
            }
        });
    }

    fn send_output(&self, connection: &Arc<Connection>) -> io::Result<()> {
        let mut state = lock(&self.state);
        let mut is_first = true;
        loop {
            let State { screen, client, .. } = &mut *state;
            let Some(client) = client.as_mut().filter(|it| it.is(connection)) else {
                drop(state);
                return connection.send(&ToClient::TakenOver);
            };
            let text =
                (client.backlog.replace(String::new())).unwrap_or_else(|| screen.draw(is_first));
            if !text.is_empty() {
                drop(state);
                is_first = false;
                connection.send(&ToClient::Output(text))?;
                state = lock(&self.state);
            } else if state.has_ended {
                drop(state);
                return connection.send(&ToClient::Ended);
            } else {
                state = (self.changed.wait(state)).unwrap_or_else(PoisonError::into_inner);
            }
        }
    }

    fn take_input(&self, connection: &Arc<Connection>) -> io::Result<()> {
        loop {
            let request = connection.recv()?;
            let mut state = lock(&self.state);
            match (request, self.master.get()) {
                _ if !state.client.as_ref().is_some_and(|it| it.is(connection)) => {}
                (ToSupervisor::Resize(size), _) => self.resize(&mut state, size),
                (ToSupervisor::Keys(keys), Some(master)) => {
                    drop(state);
                    type_in(master, &keys, connection.as_fd())?;
                }
                _ => return Err(ErrorKind::InvalidData.into()),
            }
        }
    }

    fn resize(&self, state: &mut State, size: Size) {
        state.screen.resize(size);
        (self.master.get().iter()).for_each(|it| it.resize(size.rows, size.columns));
    }

    fn let_go(&self, connection: &Arc<Connection>) {
        self.change(|state| _ = state.client.take_if(|it| it.is(connection)));
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    fn wait_until(&self, is_done: fn(&State) -> bool) {
        let state = lock(&self.state);
        drop((self.changed).wait_timeout_while(state, TIME_TO_DELIVER, |state| !is_done(state)));
    }
}

impl State {
    /// Returns whether there is a client that will get it.
    fn pass_on(&mut self, text: &str) -> bool {
        let Some(Client { backlog, .. }) = &mut self.client else {
            return false;
        };
        backlog.take_if(|it| it.len() + text.len() > MAX_BACKLOG);
        backlog.as_mut().map(|it| it.push_str(text)).is_some()
    }
}

impl Client {
    fn is(&self, connection: &Arc<Connection>) -> bool {
        Arc::ptr_eq(&self.connection, connection)
    }
}

/// Waits for the command to read them, but only for as long as the client is there.
fn type_in(master: &Master, mut keys: &[u8], client: BorrowedFd<'_>) -> io::Result<()> {
    while !keys.is_empty() {
        match (&master.file).write(keys) {
            Ok(length) => keys = &keys[length..],
            Err(error) if is_passing(&error) => {
                let mut watched = [
                    PollFd::new(master.file.as_fd(), PollFlags::POLLOUT),
                    PollFd::new(client, PollFlags::empty()),
                ];
                wait_for(&mut watched);
                if watched[1].any() != Some(false) {
                    return Err(ErrorKind::BrokenPipe.into());
                }
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn wait_for(watched: &mut [PollFd<'_>]) {
    let _ = retry(|| poll(watched, PollTimeout::NONE));
}
