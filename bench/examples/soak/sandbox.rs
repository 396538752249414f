//! One run of fence around a shell, which takes its commands one by one.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, SystemTime};

use fence_bench::lab::Lab;
use fence_bench::processes::{family, resident};
use fence_bench::sets::Sets;
use fence_core::ruleset::LEASE_SETS;

use crate::Result;
use crate::internet::rules;

const SHELL: &str = "sh";
const END: &str = "status:";

pub struct Sandbox {
    fence: Child,
    output: BufReader<ChildStdout>,
    root: PathBuf,
}

/// What netd's log shows of a run.
pub struct Logged {
    pub evictions: u64,
    pub clock_ahead: Duration,
}

impl Sandbox {
    pub fn start(lab: &Lab, fence: &Path, preload: &Path, root: &Path) -> Result<Self> {
        let [home, workspace] = ["home", "workspace"].map(|name| root.join(name));
        fs::create_dir(&home)?;
        fs::create_dir(&workspace)?;
        fs::write(workspace.join("ca.pem"), lab.ca().pem())?;
        let mut fence = (lab.command(fence))
            .args(["run", "--backend", "native", "--allow-private"])
            .args(rules().iter().flat_map(|rule| ["--allow", rule]))
            .args(["--log", "../events", "--", SHELL])
            .current_dir(workspace)
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("HOME", home)
            .env("LD_PRELOAD", preload)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(root.join("stderr"))?)
            .spawn()?;
        Ok(Self {
            output: BufReader::new(fence.stdout.take().expect("it is piped")),
            fence,
            root: root.to_owned(),
        })
    }

    pub fn id(&self) -> u32 {
        self.fence.id()
    }

    /// The command's exit code, and all that it printed.
    pub fn run(&mut self, command: &str) -> Result<(u8, String)> {
        let input = self.fence.stdin.as_mut().expect("it is piped");
        // If the shell has gone, the end of its output says so.
        let _ = writeln!(input, "{{ {command}\n}} </dev/null 2>&1; echo {END}$?");
        let mut printed = String::new();
        for line in (&mut self.output).lines() {
            let line = line?;
            if let Some((last, code)) = line.rsplit_once(END) {
                return Ok((code.parse()?, printed + last));
            }
            printed += &format!("{line}\n");
        }
        let said = fs::read_to_string(self.root.join("stderr"))?;
        Err(format!("the run ended early:\n{said}").into())
    }

    /// The resident KiB and descriptors of fence's own processes, and the sets' elements.
    pub fn usage(&self) -> Result<[u64; 3]> {
        let own = family(self.id(), Some(SHELL))?;
        let all = family(self.id(), None)?;
        let shell = all.iter().find(|process| process.name == SHELL);
        let sets = Sets::of(shell.ok_or("the shell has ended")?.pid)?;
        let (mut descriptors, mut elements) = (0, 0);
        for process in &own {
            descriptors += process.descriptors()?;
        }
        for (set, ..) in LEASE_SETS {
            elements += sets.count("fence", set)?;
        }
        Ok([resident(&own) / 1024, descriptors, elements])
    }

    pub fn finish(mut self) -> Result<Logged> {
        let status = self.fence.wait()?;
        if !status.success() {
            return Err(format!("fence ended with {status}").into());
        }
        let (mut evictions, mut last) = (0, SystemTime::UNIX_EPOCH);
        for line in BufReader::new(File::open(self.root.join("events"))?).lines() {
            let event: serde_json::Value = line?.parse()?;
            if event["reason"] == "lease-evicted" {
                evictions += event["count"].as_u64().unwrap_or(1);
            }
            last = humantime::parse_rfc3339(event["time"].as_str().unwrap_or_default())?;
        }
        Ok(Logged {
            evictions,
            clock_ahead: last.duration_since(SystemTime::now()).unwrap_or_default(),
        })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.fence.kill();
        let _ = self.fence.wait();
    }
}
