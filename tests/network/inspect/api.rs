//! An API in Node, so that HTTP/2, streaming and git meet a server that shares no code with the gate.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{Child, Command};

use fence_bench::lab::Side;
use serde_json::Value;

use super::KEY;
use crate::harness::{PATH, World, need_program};

pub const HOST: &str = "a.test:8443";

pub struct Api {
    process: Child,
    pub directory: PathBuf,
}

impl Api {
    /// It serves the repositories in `directory`, too.
    pub fn start(world: &World) -> Self {
        need_program("node");
        let directory = world.outside("api");
        fs::create_dir(&directory).unwrap();
        let (certificate, key) = world.lab.ca().issue("a.test").unwrap();
        for (name, text) in [("cert.pem", &*certificate), ("key.pem", &key), ("log", "")] {
            fs::write(directory.join(name), text).unwrap();
        }
        // It listens on its stdin, which is in the lab's internet.
        let listener = OwnedFd::from(world.lab.listen(Side::Internet, 8443).unwrap());
        let mut command = Command::new("node");
        command.args(["-e", include_str!("api.js")]).stdin(listener);
        command.env_clear().env("PATH", PATH).env("KEY", KEY);
        let process = command.current_dir(&directory).spawn().unwrap();
        Self { process, directory }
    }

    /// Runs a shell script among its repositories.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let mut command = Command::new("sh");
        let done = command
            .args(["-ec", script])
            .current_dir(&self.directory)
            .output()
            .unwrap();
        assert!(done.status.success(), "{done:?}");
        String::from_utf8(done.stdout).unwrap().trim().to_owned()
    }

    /// Each has `version`, `method`, `url` and `headers`.
    pub fn requests(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.directory.join("log")).unwrap();
        log.lines().map(|line| line.parse().unwrap()).collect()
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
