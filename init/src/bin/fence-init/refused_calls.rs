//! Refuses the system calls that the filter holds back, and says why. It never lets one through.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use fence_protocol::handover::FromInit;
use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::channels::Cli;
use crate::process_lookup::{Identity, identity, stderr_of, write_line};

const NESTING: &str = "a program tried to make a sandbox of its own, as bubblewrap, Chromium and some agents do; fence allows that only under --nested";
const OTHER_ABI: &str =
    "a 32-bit program was ended, since fence can filter only this processor's 64-bit system calls";
/// The bit that the audit code of a 64-bit ABI has.
const IS_64_BIT: u32 = 0x8000_0000;

nix::ioctl_readwrite!(receive, b'!', 0, libc::seccomp_notif);
nix::ioctl_readwrite!(answer, b'!', 1, libc::seccomp_notif_resp);

/// On a thread, since a program's stderr may block. `shared` is the command's own stderr.
pub fn start(listener: OwnedFd, cli: &Cli, shared: Identity) {
    let Ok(cli) = cli.try_clone() else { return };
    let _ = std::thread::Builder::new().spawn(move || {
        let mut said = HashSet::new();
        loop {
            // SAFETY: all zeroes is a valid value, and the kernel insists on it.
            let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: the request fills one `seccomp_notif`.
            match unsafe { receive(listener.as_raw_fd(), &mut call) } {
                Ok(_) => {}
                // The process has gone.
                Err(Errno::ENOENT | Errno::EINTR) => continue,
                Err(_) => return,
            }
            let is_other_abi = call.data.arch & IS_64_BIT == 0;
            let line = if is_other_abi { OTHER_ABI } else { NESTING };
            if said.insert(line) {
                let stderr = stderr_of(call.pid as i32);
                let stderr =
                    stderr.filter(|it| write_line(it, format!("fence: {line}\n").as_bytes()));
                if stderr.is_none_or(|it| identity(it.as_fd()) != shared) {
                    let _ = cli.send(&FromInit::Note(line.to_owned()));
                }
            }
            if is_other_abi && call.pid != 0 {
                let _ = kill(Pid::from_raw(call.pid as i32), Signal::SIGSYS);
            }
            let mut refusal = libc::seccomp_notif_resp {
                id: call.id,
                val: 0,
                error: -libc::EPERM,
                flags: 0,
            };
            // SAFETY: the request reads one `seccomp_notif_resp`.
            let _ = unsafe { answer(listener.as_raw_fd(), &mut refusal) };
        }
    });
}
