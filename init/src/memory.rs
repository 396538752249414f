//! The kernel's count of the processes that it killed in a cgroup, for want of memory.

/// `text` is `memory.events`, or `memory.oom_control` of cgroup v1.
pub fn kills(text: &str) -> u64 {
    let count = text.lines().find_map(|line| line.strip_prefix("oom_kill "));
    count.and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// In a container, which is shown its own cgroup. Docker drops its own event for a
/// kill if the container ends first, so init looks before it exits.
pub fn ran_out() -> bool {
    ["memory.events", "memory/memory.oom_control"]
        .iter()
        .flat_map(|file| std::fs::read_to_string(format!("/sys/fs/cgroup/{file}")))
        .any(|text| kills(&text) > 0)
}
