//! fence's system call filter, the same on every backend. It shuts the ways
//! around a namespace, and large parts of the kernel that builds do not need.
//! A call made through another ABI, such as i386, ends the process.

use std::os::fd::{FromRawFd, OwnedFd};

use fence_init::seccomp::Calls;
use fence_protocol::{Context, StepError};
use nix::errno::Errno;
use seccompiler::SeccompAction::{self, Allow};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{BackendError, BpfProgram};

const REFUSE: SeccompAction = SeccompAction::Errno(libc::EPERM as u32);

/// Other namespaces, and other views of the file system. `--nested` allows these.
const NESTING: [i64; 9] = [
    libc::SYS_setns,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
];

const FORBIDDEN: [i64; 13] = [
    libc::SYS_open_by_handle_at,
    // The caller's keyrings are inherited across every namespace.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    // The host's kernel log and devices, and common ground for kernel exploits.
    libc::SYS_syslog,
    libc::SYS_quotactl,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_kexec_load,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
];

/// These keep their arguments where a filter cannot see them. "Not implemented"
/// makes libraries fall back to calls that it can judge.
const ABSENT: [i64; 4] = [
    libc::SYS_clone3,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
];

const NAMESPACES: [i32; 7] = [
    libc::CLONE_NEWUSER,
    libc::CLONE_NEWNS,
    libc::CLONE_NEWNET,
    libc::CLONE_NEWPID,
    libc::CLONE_NEWIPC,
    libc::CLONE_NEWUTS,
    libc::CLONE_NEWCGROUP,
];

/// Others, vsock above all, are not held by a network namespace.
const SOCKET_FAMILIES: [i32; 4] = [
    libc::AF_UNIX,
    libc::AF_INET,
    libc::AF_INET6,
    libc::AF_NETLINK,
];

/// The caller has set no_new_privs, or has CAP_SYS_ADMIN. Returns the descriptor on which the calls
/// that are worth a word wait for their refusal. Once that is closed, they fail with ENOSYS.
///
/// A process can have only one such descriptor above it, and under `--nested` another sandbox may want it.
pub fn install(nested: bool) -> Result<Option<OwnedFd>, StepError> {
    let building = "building the seccomp filter";
    let (mut programs, mut listener) = (programs(nested).context(building)?, None);
    if !nested {
        let mut waiting = own_sandboxes(true).context(building)?;
        replace(&mut waiting, REFUSE.into(), libc::SECCOMP_RET_USER_NOTIF);
        replace(
            &mut waiting,
            libc::SECCOMP_RET_KILL_PROCESS,
            libc::SECCOMP_RET_USER_NOTIF,
        );
        match load(&waiting, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER) {
            Ok(fd) => {
                // SAFETY: the kernel has just made it.
                listener = Some(unsafe { OwnedFd::from_raw_fd(fd as i32) });
                // That filter now stops every call of another ABI, and a kill here would come first.
                (programs.iter_mut()).for_each(|it| {
                    replace(it, libc::SECCOMP_RET_KILL_PROCESS, libc::SECCOMP_RET_ALLOW)
                });
            }
            // Something around fence has the one descriptor.
            Err(_) => programs.push(own_sandboxes(false).context(building)?),
        }
    }
    for program in programs {
        load(&program, 0).context("installing the seccomp filter")?;
    }
    Ok(listener)
}

/// seccompiler's own call would set no_new_privs.
fn load(program: &BpfProgram, flags: libc::c_ulong) -> nix::Result<libc::c_long> {
    let filter = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_ptr().cast_mut().cast(),
    };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: `filter` describes `program`, which has the kernel's layout and is only read.
    Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &filter) })
}

/// seccompiler has no action for a notification, and always kills for another ABI.
fn replace(program: &mut BpfProgram, verdict: u32, with: u32) {
    let returns = (libc::BPF_RET | libc::BPF_K) as u16;
    let all = program
        .iter_mut()
        .filter(|it| it.code == returns && it.k == verdict);
    all.for_each(|it| it.k = with);
}

fn own_sandboxes(has_listener: bool) -> Result<BpfProgram, BackendError> {
    let mut calls = Calls::new(&[]);
    // If ours were ever closed, a listener of the command's own could let these calls through.
    if has_listener {
        let flag = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        calls.add(libc::SYS_seccomp, &[(1, MaskedEq(flag), flag)])?;
    }
    for flag in NAMESPACES.map(|flag| flag as u64) {
        calls.add(libc::SYS_clone, &[(0, MaskedEq(flag), flag)])?;
        calls.add(libc::SYS_unshare, &[(0, MaskedEq(flag), flag)])?;
    }
    calls.filter(REFUSE, Allow)
}

fn programs(nested: bool) -> Result<Vec<BpfProgram>, BackendError> {
    let nesting = if nested { &[][..] } else { &NESTING };
    let mut forbidden = Calls::new(&[nesting, &FORBIDDEN].concat());
    // Both type into a terminal.
    for request in [libc::TIOCSTI, libc::TIOCLINUX] {
        forbidden.add(libc::SYS_ioctl, &[(1, Eq, request as u32 as u64)])?;
    }

    let other_family = SOCKET_FAMILIES.map(|family| (0, Ne, family as u64));
    let mut sockets = Calls::new(&[]);
    sockets.add(libc::SYS_socket, &other_family)?;
    sockets.add(libc::SYS_socketpair, &other_family)?;

    Ok(vec![
        forbidden.filter(REFUSE, Allow)?,
        Calls::new(&ABSENT).filter(SeccompAction::Errno(libc::ENOSYS as u32), Allow)?,
        sockets.filter(SeccompAction::Errno(libc::EAFNOSUPPORT as u32), Allow)?,
        #[cfg(target_arch = "x86_64")]
        no_x32(),
    ])
}

/// x32 calls pass as x86-64 ones, under numbers that the lists above lack.
#[cfg(target_arch = "x86_64")]
fn no_x32() -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    let op = |code: u32, jf: u8, k: u32| seccompiler::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    vec![
        op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        op(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_BIT),
        op(
            libc::BPF_RET | libc::BPF_K,
            0,
            libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
        ),
        op(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ]
}
