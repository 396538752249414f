//! fence's system call filter, the same on every backend. It shuts the ways
//! around a namespace, and large parts of the kernel that builds do not need.
//! A call made through another ABI, such as i386, kills the process.

use fence_init::seccomp::Calls;
use fence_protocol::{Context, StepError};
use seccompiler::SeccompAction::{Allow, Errno};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{BackendError, BpfProgram};

const FORBIDDEN: [i64; 22] = [
    // Other namespaces, and other views of the file system.
    libc::SYS_setns,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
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

/// The caller has set no_new_privs, or has CAP_SYS_ADMIN. seccompiler's own call would set the first.
pub fn install() -> Result<(), StepError> {
    for program in programs().context("building the seccomp filter")? {
        let filter = libc::sock_fprog {
            len: program.len() as u16,
            filter: program.as_ptr().cast_mut().cast(),
        };
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: `filter` describes `program`, which has the kernel's layout and is only read.
        let status = unsafe { libc::syscall(libc::SYS_seccomp, mode, 0, &filter) };
        nix::errno::Errno::result(status).context("installing the seccomp filter")?;
    }
    Ok(())
}

fn programs() -> Result<Vec<BpfProgram>, BackendError> {
    let mut forbidden = Calls::new(&FORBIDDEN);
    for flag in NAMESPACES.map(|flag| flag as u64) {
        forbidden.add(libc::SYS_clone, &[(0, MaskedEq(flag), flag)])?;
        forbidden.add(libc::SYS_unshare, &[(0, MaskedEq(flag), flag)])?;
    }
    // Both type into a terminal.
    for request in [libc::TIOCSTI, libc::TIOCLINUX] {
        forbidden.add(libc::SYS_ioctl, &[(1, Eq, request as u32 as u64)])?;
    }

    let other_family = SOCKET_FAMILIES.map(|family| (0, Ne, family as u64));
    let mut sockets = Calls::new(&[]);
    sockets.add(libc::SYS_socket, &other_family)?;
    sockets.add(libc::SYS_socketpair, &other_family)?;

    Ok(vec![
        forbidden.filter(Errno(libc::EPERM as u32), Allow)?,
        Calls::new(&ABSENT).filter(Errno(libc::ENOSYS as u32), Allow)?,
        sockets.filter(Errno(libc::EAFNOSUPPORT as u32), Allow)?,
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
