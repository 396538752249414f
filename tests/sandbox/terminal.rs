//! fence on a terminal, under a shell with job control.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::pty::{grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::termios::{LocalFlags, Termios, tcgetattr};

use crate::harness::process::{Collector, Owned, Process};
use crate::harness::*;

variants!(a_terminal_works_as_if_fence_were_not_there);
variants!([native_user, docker_user]: ctrl_c_stops_the_script_around_fence, a_pipeline_shares_the_terminal, tty_flags_force_a_terminal_or_none);

pub const PROMPT: &str = "<prompt>";

pub struct Terminal {
    master: File,
    pub screen: Collector,
    shell: Owned,
}

impl Terminal {
    fn open(world: &World) -> Self {
        Self::with(world, world.host_shell())
    }

    pub fn with(world: &World, mut shell: std::process::Command) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let path = ptsname_r(&master).unwrap();
        world.give(Path::new(&path));
        let slave = || {
            File::options()
                .read(true)
                .write(true)
                .custom_flags(libc::O_NOCTTY)
                .open(&path)
                .unwrap()
        };

        shell
            .arg("-i")
            .env("PS1", PROMPT)
            .stdin(slave())
            .stdout(slave())
            .stderr(slave());
        // SAFETY: the closure makes one system call, which takes no pointer.
        unsafe {
            shell.pre_exec(|| Ok(Errno::result(libc::ioctl(0, libc::TIOCSCTTY, 0)).map(drop)?))
        };
        let shell = Owned(shell.spawn().unwrap());
        let master = File::from(OwnedFd::from(master));
        Self {
            screen: Collector::start(master.try_clone().unwrap()),
            master,
            shell,
        }
    }

    /// Types `keys`, and waits for `reply`.
    #[track_caller]
    pub fn enter(&self, keys: &str, reply: &str) -> String {
        (&self.master).write_all(keys.as_bytes()).unwrap();
        self.screen.take_until(reply)
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        let size = libc::winsize {
            ws_row: rows,
            ws_col: columns,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        // SAFETY: the request reads one `winsize`.
        Errno::result(unsafe { libc::ioctl(self.master.as_raw_fd(), libc::TIOCSWINSZ, &size) })
            .unwrap();
    }

    pub fn modes(&self) -> Termios {
        tcgetattr(&self.master).unwrap()
    }
}

fn a_terminal_works_as_if_fence_were_not_there(world: &World) {
    let terminal = Terminal::open(world);
    terminal.resize(100, 30);
    terminal.screen.take_until(PROMPT);
    let before = terminal.modes();
    let fetch = || {
        assert_has(
            &terminal.enter("clients/fetch https://a.test\n", "<status 0>"),
            "hello from a.test",
        )
    };

    terminal.enter("$RUN --allow a.test -- clients/terminal\n", "<terminals 3>");
    terminal.screen.take_until("<size 100x30>");
    terminal.resize(120, 40);
    terminal.screen.take_until("<size 120x40>");
    terminal.enter("\x03", "<interrupted>");
    fetch();

    terminal.enter("\x1a", PROMPT);
    assert!(Process(terminal.shell.0.id()).children()[0].is_stopped());
    assert_eq!(terminal.modes(), before);
    terminal.resize(90, 20);
    terminal.enter("fg\n", "<size 90x20>");
    wait_until("raw mode", || {
        !terminal.modes().local_flags.contains(LocalFlags::ICANON)
    });
    fetch();

    let refusal = terminal.enter("clients/fetch https://b.test\n", "<status 6>")
        + &terminal.enter("\x04", PROMPT);
    assert_has(&refusal, "fence: refused b.test");
    assert_eq!(terminal.modes(), before);
    terminal.enter("echo \"<exit $?>\"\n", "<exit 5>");
    assert_eq!(world.hosts_served(), ["a.test"]);
}

fn ctrl_c_stops_the_script_around_fence(world: &World) {
    let terminal = Terminal::open(world);
    terminal.screen.take_until(PROMPT);
    // With the terminal raw, and with it left alone.
    for redirect in ["", "</dev/null"] {
        world.write("script", format!("$RUN -q --net none -- sh -c 'echo \"<up>\"; exec sleep 100' {redirect}\ntouch continued\n"));
        terminal.enter("bash script\n", "<up>");
        terminal.enter("\x03", PROMPT);
        terminal.enter("echo \"<exit $?>\"\n", "<exit 130>");
        terminal.screen.take_until(PROMPT);
        assert!(!world.has("continued"));
    }
}

fn a_pipeline_shares_the_terminal(world: &World) {
    let terminal = Terminal::open(world);
    terminal.screen.take_until(PROMPT);
    let before = terminal.modes();
    world.write(
        "reader",
        "echo '<up>' >&2; read -r line; echo \"<got $line>\"; cat; echo '<end>'",
    );
    terminal.enter("$RUN -q --net none -- sh reader | cat\n", "<up>");
    let shown = terminal.enter("word\n", "<got word>");
    assert_eq!(shown.matches("word").count(), 1, "echoed once: {shown:?}");
    assert_eq!(terminal.modes(), before, "a line reader needs no raw mode");
    terminal.enter("\x04", "<end>");
    terminal.screen.take_until(PROMPT);

    // The sandbox waits for the keyboard while another program asks for a password.
    world.write("thief", "while [ ! -e asking ]; do sleep 0.05; done; touch trying; read -r line </dev/tty; echo \"$line\" >stolen");
    world.write("asker", "exec </dev/tty; stty -echo; touch asking; while [ ! -e trying ]; do sleep 0.05; done; sleep 0.3; echo '<password>'; read -r word; stty echo; echo \"<length ${#word}>\"");
    terminal.enter(
        "$RUN -q --net none -- sh thief </dev/null | sh asker\n",
        "<password>",
    );
    terminal.enter("hunter2\n", "<length 7>");
    terminal.enter("other\n", PROMPT);
    assert_eq!(
        std::fs::read_to_string(world.workspace.join("stolen")).unwrap(),
        "other\n"
    );
    assert_eq!(terminal.modes(), before);
}

fn tty_flags_force_a_terminal_or_none(world: &World) {
    world.write("count", "n=0; for fd in 0 1 2; do [ -t $fd ] && n=$((n + 1)); done; read -r line; echo \"<$n $line>\"");
    let forced = world
        .on_host("echo piped | $RUN -q --net none --tty -- sh count")
        .exits(0);
    assert_has(&forced.text(), "<3 piped>");

    let terminal = Terminal::open(world);
    terminal.screen.take_until(PROMPT);
    terminal.enter("$RUN --net none --no-tty -- sh count\n", "no network");
    terminal.enter("typed\n", "<0 typed>");
}
