//! netd parses hostile bytes, so it gives up what it will not need: capabilities,
//! the file system, other programs and the host's Unix sockets. It keeps the network.
//!
//! Each of these holds for one thread and those that it starts, so this runs first.

use std::os::fd::BorrowedFd;

use fence_init::capabilities;
use fence_init::seccomp::Calls;
use fence_protocol::{Context, StepError};
use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, RulesetStatus, Scope,
};
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCmpOp};

/// An older kernel enforces the part that it knows.
const LANDLOCK: ABI = ABI::V6;

pub const NO_LANDLOCK: &str =
    "this kernel has no Landlock, so netd is confined by seccomp alone and could open your files";

#[rustfmt::skip]
const ALLOWED: &[i64] = &[
    // Memory, threads, signals and time.
    libc::SYS_brk, libc::SYS_mmap, libc::SYS_mremap, libc::SYS_munmap, libc::SYS_mprotect,
    libc::SYS_madvise, libc::SYS_futex, libc::SYS_set_robust_list, libc::SYS_rseq,
    libc::SYS_sched_yield, libc::SYS_sched_getaffinity, libc::SYS_gettid, libc::SYS_getpid,
    libc::SYS_geteuid, libc::SYS_getrandom, libc::SYS_sigaltstack, libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask, libc::SYS_rt_sigreturn, libc::SYS_restart_syscall,
    libc::SYS_clock_gettime, libc::SYS_clock_nanosleep, libc::SYS_nanosleep,
    libc::SYS_gettimeofday, libc::SYS_exit, libc::SYS_exit_group,
    // Descriptors that it holds.
    libc::SYS_read, libc::SYS_readv, libc::SYS_write, libc::SYS_writev, libc::SYS_close,
    libc::SYS_fcntl, libc::SYS_lseek, libc::SYS_fstat, libc::SYS_statx, libc::SYS_ftruncate,
    libc::SYS_pipe2, libc::SYS_splice, libc::SYS_eventfd2, libc::SYS_epoll_create1,
    libc::SYS_epoll_ctl, libc::SYS_epoll_pwait, libc::SYS_ppoll,
    // Sockets.
    libc::SYS_accept4, libc::SYS_bind, libc::SYS_connect, libc::SYS_shutdown,
    libc::SYS_getsockname, libc::SYS_getpeername, libc::SYS_getsockopt, libc::SYS_setsockopt,
    libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_recvfrom,
    libc::SYS_recvmsg, libc::SYS_recvmmsg,
    // To find out who is on the control socket.
    libc::SYS_pidfd_open,
    // The status file and /proc, which is all that Landlock leaves.
    libc::SYS_openat, libc::SYS_renameat2,
    #[cfg(not(target_arch = "riscv64"))] libc::SYS_renameat,
    #[cfg(target_arch = "x86_64")] libc::SYS_epoll_wait,
    #[cfg(target_arch = "x86_64")] libc::SYS_poll,
];

/// Returns whether Landlock holds too.
pub fn confine(status_dir: BorrowedFd<'_>) -> Result<bool, StepError> {
    // The status file is for the sandbox's user, who need not be ours.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    capabilities::keep_only(capabilities::CapabilitySet::empty(), false)
        .context("dropping netd's capabilities")?;
    let status = landlock(status_dir).context("confining netd with Landlock")?;
    let filter = filter().context("building netd's seccomp filter")?;
    seccompiler::apply_filter(&filter).context("confining netd with seccomp")?;
    Ok(status != RulesetStatus::NotEnforced)
}

fn landlock(status_dir: BorrowedFd<'_>) -> Result<RulesetStatus, RulesetError> {
    let replace =
        AccessFs::MakeReg | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::RemoveFile;
    // To check who is on the control socket. Landlock itself shuts other processes' memory and environment.
    let processes = PathFd::new("/proc").map(|dir| PathBeneath::new(dir, AccessFs::ReadFile));
    let status = Ruleset::default()
        .handle_access(AccessFs::from_all(LANDLOCK))?
        .handle_access(AccessNet::BindTcp)?
        .scope(Scope::from_all(LANDLOCK))?
        .create()?
        .add_rule(PathBeneath::new(status_dir, replace))?
        .add_rules(processes.into_iter().map(Ok::<_, RulesetError>))?
        .restrict_self()?;
    Ok(status.ruleset)
}

/// Everything else is "not implemented", which makes libc fall back from clone3 to clone.
fn filter() -> Result<BpfProgram, BackendError> {
    const SOCKET_TYPE: i32 = 0xf;
    let is = |index, value: i32| (index, SeccompCmpOp::Eq, value as u64);
    let masked =
        |index, mask: i32, value: i32| (index, SeccompCmpOp::MaskedEq(mask as u64), value as u64);
    let mut allowed = Calls::new(ALLOWED);
    let thread = masked(0, libc::CLONE_THREAD, libc::CLONE_THREAD);
    allowed.add(libc::SYS_clone, &[thread])?;
    allowed.add(libc::SYS_socket, &[is(0, libc::AF_INET)])?;
    allowed.add(libc::SYS_socket, &[is(0, libc::AF_INET6)])?;
    let routes = [is(0, libc::AF_NETLINK), is(2, libc::NETLINK_ROUTE)];
    allowed.add(libc::SYS_socket, &routes)?;
    // A pair of datagram sockets could be connected afresh, to any path.
    let stream = masked(1, SOCKET_TYPE, libc::SOCK_STREAM);
    allowed.add(libc::SYS_socketpair, &[stream])?;
    for request in [libc::FIONBIO, libc::FIONREAD, libc::TIOCOUTQ] {
        allowed.add(libc::SYS_ioctl, &[is(1, request as i32)])?;
    }
    // For abort.
    allowed.add(libc::SYS_tgkill, &[is(0, std::process::id() as i32)])?;
    let absent = SeccompAction::Errno(libc::ENOSYS as u32);
    allowed.filter(SeccompAction::Allow, absent)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsFd;
    use std::os::unix::net::{UnixListener, UnixStream};
    use std::process::Command;

    use super::*;

    #[test]
    fn a_confined_thread_keeps_the_network_and_its_status_file_and_nothing_else() {
        let (status, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (secret, socket) = (other.path().join("key"), other.path().join("socket"));
        fs::write(&secret, "key").unwrap();
        let _unix = UnixListener::bind(&socket).unwrap();
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let parent = format!("/proc/{}/environ", std::os::unix::process::parent_id());
        let attempts = || {
            [
                (
                    "connect",
                    TcpStream::connect(tcp.local_addr().unwrap()).is_ok(),
                ),
                (
                    "status",
                    fs::write(status.path().join("status"), "text").is_ok(),
                ),
                ("thread", std::thread::Builder::new().spawn(|| ()).is_ok()),
                ("read", fs::read(&secret).is_ok()),
                ("write", fs::write(other.path().join("new"), "text").is_ok()),
                ("environ", fs::read(&parent).is_ok()),
                ("unix", UnixStream::connect(&socket).is_ok()),
                ("listen", TcpListener::bind("127.0.0.1:0").is_ok()),
                ("exec", Command::new("/bin/true").status().is_ok()),
            ]
            .into_iter()
            .filter_map(|(name, worked)| worked.then_some(name))
            .collect::<Vec<_>>()
        };
        assert_eq!(attempts().len(), 9, "{:?}", attempts());
        let confined = || {
            let landlocked = confine(File::open(status.path()).unwrap().as_fd()).unwrap();
            assert!(landlocked, "this test needs a kernel with Landlock");
            attempts()
        };
        let worked = std::thread::scope(|scope| scope.spawn(confined).join().unwrap());
        assert_eq!(worked, ["connect", "status", "thread"]);
    }
}
