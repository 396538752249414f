//! Runs this very binary, away from the user's project, settings and records.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use fence_protocol::{Context, StepError};
use tempfile::TempDir;

use super::SYSTEM_PATH;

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
        let own = |name: &str| Path::join(self.dir.path(), name);
        command
            .args(words.split_whitespace())
            .current_dir(self.workspace());
        command.env("PATH", SYSTEM_PATH);
        command
            .env("XDG_STATE_HOME", own("state"))
            .env("XDG_CONFIG_HOME", own("config"));
        let output = command.output().context("starting fence")?;
        let said = String::from_utf8_lossy(&output.stderr);
        let said = said.lines().map(|line| line.trim_start_matches("fence: "));
        let said: Vec<_> = said.filter(|line| !line.starts_with("warning: ")).collect();
        match output.status.success() {
            true => Ok(()),
            false if said.is_empty() => Err(output.status.to_string().into()),
            false => Err(said.join("\n").into()),
        }
    }

    pub fn probe(&self, name: &str) -> Result<(), StepError> {
        self.run(
            Command::new(&self.binary),
            &format!("doctor --probe {name}"),
        )
    }

    /// A real sandbox, whose command does nothing.
    pub fn sandbox(&self, flags: &str) -> Result<(), StepError> {
        self.run(
            Command::new(&self.binary),
            &run_words(&format!("{flags} -- true")),
        )
    }
}

pub fn run_words(rest: &str) -> String {
    format!(
        "run -q --backend native --no-config --proxy none --ephemeral-home --timeout 60s {rest}"
    )
}
