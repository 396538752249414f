//! What stands between the probes and the lab's internet.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::process::CommandExt;
use std::process::Command;

use fence_bench::lab::RESOLVER;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::probes::{OF_INHERITED_SOCKET, addresses};
use crate::harness::process::Process;
use crate::harness::*;

pub const LISTED: &str = "a.test";
/// Also listed. Its addresses change during the run.
pub const MOVING: &str = "moving.test";

const NONO: &str = "run --silent --allow . --allow-domain a.test --allow-domain moving.test";
const SANDLOCK: &str = "run -r /usr -r /lib -r /bin -r /etc -r /proc -w /dev/null -w . \
                        --net-allow a.test:80,443 --net-allow moving.test:80,443";

/// In the order of the table's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setup {
    Nothing,
    ResolveOnce,
    Dnsmasq,
    Nono,
    Sandlock,
    Fence,
}

impl Setup {
    pub fn start(self, world: &World) -> Shell<'_> {
        let mut command = match self {
            Self::Nothing => world.command("sh"),
            Self::ResolveOnce => reference(world, "once"),
            Self::Dnsmasq => reference(world, "dnsmasq"),
            Self::Nono => peer(world, "nono", NONO),
            Self::Sandlock => peer(world, "sandlock", SANDLOCK),
            Self::Fence => world.fence(super::FLAGS, &["sh"]),
        };
        leave_a_socket_open(&mut command);
        Shell::start(world, &mut command)
    }

    /// Kills the process that serves the sandbox, if there is one, does `then`, and ends the sandbox.
    pub fn kill_helper(self, mut shell: Shell, then: impl FnOnce()) {
        let command = shell.process();
        match self {
            Self::Nothing | Self::ResolveOnce | Self::Nono | Self::Sandlock => {}
            Self::Dnsmasq => {
                let is_it = |child: &Process| child.read("comm") == "dnsmasq\n";
                end(command.children().into_iter().find(is_it).unwrap());
            }
            Self::Fence => {
                // Either would end the command before it could try anything.
                let fence = shell.supervisor();
                let mut ancestors = std::iter::successors(Some(command), |it| Some(parent(*it)));
                let is_init = |it: &Process| {
                    it.read("status")
                        .contains(&format!("NSpid:\t{}\t1\n", it.0))
                };
                let frozen = [fence, ancestors.find(is_init).unwrap()].map(Frozen::new);
                let is_exec = parent(command) != frozen[1].0;
                end(fence.netd().unwrap());
                then();
                drop(frozen);
                shell
                    .fence
                    .wait_with_input_open()
                    .exits(if is_exec { 125 } else { 77 });
                return;
            }
        }
        then();
        shell.finish();
    }
}

fn reference(world: &World, kind: &str) -> Command {
    ["ip", "setpriv", "unshare"]
        .into_iter()
        .for_each(need_program);
    let script = world.write(
        "clients/reference",
        include_str!("../../harness/clients/reference"),
    );
    // The script's unprivileged user writes here.
    set_mode(&world.workspace, 0o777);
    let mut command = world.command("sh");
    command.arg(script);
    command.args([kind, &RESOLVER.to_string(), LISTED, MOVING]);
    command
}

fn peer(world: &World, name: &str, flags: &str) -> Command {
    // Where the world's user can run it.
    let copy = world.outside(name);
    std::fs::copy(peers().join(name), &copy).unwrap();
    let mut command = world.command(copy);
    command.args(flags.split(' ')).args(["--", "sh"]);
    command.env("NONO_NO_UPDATE_CHECK", "1");
    command
}

/// As a careless parent would. The socket is made on the lab's host, and sends nothing by itself.
pub fn leave_a_socket_open(command: &mut Command) {
    let [peer, _] = addresses(OF_INHERITED_SOCKET);
    // SAFETY: the closure only makes system calls.
    unsafe {
        command.pre_exec(move || {
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            socket.connect((peer, ECHO))?;
            fcntl(&socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
            std::mem::forget(socket);
            Ok(())
        });
    }
}

fn parent(process: Process) -> Process {
    let status = process.read("status");
    let pid = status.lines().find_map(|line| line.strip_prefix("PPid:"));
    Process(pid.unwrap().trim().parse().unwrap())
}

fn end(process: Process) {
    process.signal(Signal::SIGKILL);
    wait_until("the helper to end", || process.has_ended());
}

/// Stopped until this is dropped, so that a failing test leaves nothing behind.
pub struct Frozen(Process);

impl Frozen {
    pub fn new(process: Process) -> Self {
        process.signal(Signal::SIGSTOP);
        let frozen = Self(process);
        wait_until("a process to stop", || process.is_stopped());
        frozen
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.0.0 as i32), Signal::SIGCONT);
    }
}
