//! netd's confinement, as the kernel reports it. What it shuts is tested beside it, in netd.

use std::os::unix::process::CommandExt;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::harness::*;

variants!(every_thread_of_netd_is_confined);
variants!([native_user]: a_kernel_without_landlock_gets_a_notice);

fn every_thread_of_netd_is_confined(world: &World) {
    let mut shell = world.shell("--allow a.test");
    shell.fetches("https://a.test");
    let netd = shell.fence.process().netd().unwrap();
    let filters = |status: &str| {
        let mut lines = status.lines();
        let count = lines.find_map(|line| line.strip_prefix("Seccomp_filters:\t"));
        count.unwrap().parse::<u32>().unwrap()
    };
    let inherited = filters(&shell.fence.process().read("status"));
    let tasks: Vec<_> = std::fs::read_dir(format!("/proc/{}/task", netd.0))
        .unwrap()
        .collect();
    assert!(tasks.len() > 1);
    for task in tasks {
        let status = std::fs::read_to_string(task.unwrap().path().join("status")).unwrap();
        assert_eq!(filters(&status), inherited + 1);
        assert_has(&status, "NoNewPrivs:\t1");
        assert_has(&status, "CapPrm:\t0000000000000000");
    }
    assert_lacks(&shell.finish().stderr, "Landlock");
}

fn a_kernel_without_landlock_gets_a_notice(world: &World) {
    let absent = SeccompFilter::new(
        [(libc::SYS_landlock_create_ruleset, Vec::new())].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::ENOSYS as u32),
        std::env::consts::ARCH.try_into().unwrap(),
    );
    let absent: BpfProgram = absent.unwrap().try_into().unwrap();
    let mut command = world.fence("--allow a.test", &["clients/fetch", "https://a.test"]);
    // SAFETY: the closure only makes system calls.
    unsafe {
        command.pre_exec(move || seccompiler::apply_filter(&absent).map_err(std::io::Error::other))
    };
    let outcome = world.spawn(&mut command).wait().exits(0);
    assert_eq!(outcome.text(), "hello from a.test");
    assert_has(&outcome.stderr, "no Landlock");
}
