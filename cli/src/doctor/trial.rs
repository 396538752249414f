//! Runs this very binary, away from the user's project, settings and records.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use fence_protocol::{Context, StepError};
use tempfile::TempDir;

use super::SYSTEM_PATH;

/// The child's name for itself. Unlike a variable, nothing inherits it.
const PROCESS_NAME: &str = "fence-trial";

/// Whether this process is such a child, whose warnings would bury the cause of its failure.
pub fn is_trial() -> bool {
    std::env::args_os().next() == Some(PROCESS_NAME.into())
}

pub struct Trial {
    pub binary: PathBuf,
    dir: TempDir,
}

impl Trial {
    pub fn new() -> io::Result<Self> {
        let dir = tempfile::Builder::new().prefix("fence-doctor-").tempdir()?;
        let trial = Self {
            binary: std::env::current_exe()?,
            dir,
        };
        fs::create_dir(trial.workspace())?;
        Ok(trial)
    }

    pub fn workspace(&self) -> PathBuf {
        self.dir.path().join("workspace")
    }

    /// `command` is the binary, here or in a lab. An error is what it said.
    pub fn run(&self, mut command: Command, words: &str) -> Result<(), StepError> {
        command
            .arg0(PROCESS_NAME)
            .args(words.split_whitespace())
            .current_dir(self.workspace())
            .env("PATH", SYSTEM_PATH)
            .env("XDG_STATE_HOME", self.dir.path().join("state"))
            .env("XDG_CONFIG_HOME", self.dir.path().join("config"));
        let output = command.output().context("starting fence")?;
        let said = String::from_utf8_lossy(&output.stderr);
        let said = said.lines().map(|line| line.trim_start_matches("fence: "));
        let said: Vec<_> = said.collect();
        match output.status.success() {
            true => Ok(()),
            false if said.is_empty() => Err(output.status.to_string().into()),
            false => Err(said.join("\n").into()),
        }
    }

    pub fn probe(&self, name: &str) -> Result<(), StepError> {
        let words = format!("doctor --probe {name}");
        self.run(Command::new(&self.binary), &words)
    }

    /// A real sandbox, whose command does nothing.
    pub fn sandbox(&self, flags: &str) -> Result<(), StepError> {
        let words = run_words(&format!("{flags} -- true"));
        self.run(Command::new(&self.binary), &words)
    }
}

pub fn run_words(rest: &str) -> String {
    format!(
        "run -q --backend native --no-config --proxy none --ephemeral-home --timeout 60s {rest}"
    )
}
