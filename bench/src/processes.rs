//! Finds a run's processes from outside, and reads what they use.

use std::{fs, io};

use nix::unistd::Pid;

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: Pid,
    pub name: String,
    parent: Pid,
    resident: u64,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        Some(Self {
            pid: Pid::from_raw(pid),
            name: field(&status, "Name:")?.to_owned(),
            parent: Pid::from_raw(number(&status, "PPid:")? as i32),
            resident: number(&status, "VmRSS:")? * 1024,
        })
    }

    /// PSS, in bytes: each page is divided among the processes that share it.
    pub fn proportional(&self) -> io::Result<u64> {
        let text = fs::read_to_string(format!("/proc/{}/smaps_rollup", self.pid))?;
        Ok(number(&text, "Pss:").ok_or(io::ErrorKind::InvalidData)? * 1024)
    }

    /// How often its threads have gone to sleep so far.
    pub fn wake_ups(&self) -> io::Result<u64> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid))?.flatten();
        let status = threads.flat_map(|it| fs::read_to_string(it.path().join("status")));
        Ok(status
            .flat_map(|it| number(&it, "voluntary_ctxt_switches:"))
            .sum())
    }

    pub fn descriptors(&self) -> io::Result<u64> {
        let directory = format!("/proc/{}/fd", self.pid);
        match fs::read_dir(&directory) {
            Ok(entries) => Ok(entries.count() as u64),
            // It is closed if the process is not dumpable, but from Linux 6.2 its size is the count.
            Err(closed) => match fs::metadata(&directory)?.len() {
                0 => Err(closed),
                count => Ok(count),
            },
        }
    }
}

fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let line = text.lines().find_map(|line| line.strip_prefix(key))?;
    line.split_whitespace().next()
}

fn number(text: &str, key: &str) -> Option<u64> {
    field(text, key)?.parse().ok()
}

/// `root` and all below it, parents first. A process named `except` is left out, with its own.
pub fn family(root: u32, except: Option<&str>) -> io::Result<Vec<Process>> {
    let all: Vec<_> = fs::read_dir("/proc")?
        .filter_map(|entry| Process::read(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .filter(|process| Some(process.name.as_str()) != except)
        .collect();
    let root = all.iter().find(|it| it.pid.as_raw() as u32 == root);
    let mut found = vec![root.ok_or(io::Error::other("fence has ended"))?.clone()];
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|process| process.pid) {
        found.extend(all.iter().filter(|it| it.parent == parent).cloned());
        next += 1;
    }
    Ok(found)
}

/// In bytes. A page that several of them share counts once for each.
pub fn resident(processes: &[Process]) -> u64 {
    processes.iter().map(|process| process.resident).sum()
}
