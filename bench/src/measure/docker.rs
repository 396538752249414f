//! An image made of this machine's own files, so that nothing is pulled.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::{env, io};

use nix::unistd::geteuid;

use super::rig::{Rig, USER_ID, program};
use crate::lab::User;
use crate::load::output;

/// Holds `true`, and the libraries that it and fence need. It is removed when dropped.
pub struct Image {
    pub docker: String,
    pub tag: String,
}

impl Image {
    pub fn assemble(rig: &Rig) -> io::Result<Self> {
        let (docker, nothing) = (program("docker")?, program("true")?);
        output(Command::new(&docker).arg("version"))?;
        let needed = output(Command::new(program("ldd")?).arg(&nothing).arg(&rig.binary))?;
        let libraries: BTreeSet<_> = (needed.lines().filter(|line| line.starts_with('\t')))
            .flat_map(str::split_whitespace)
            .filter_map(|word| Some((word, word.strip_prefix('/')?)))
            .collect();
        let path = rig.new_directory()?.join("image.tar");
        let mut archive = tar::Builder::new(File::create(&path)?);
        for (source, target) in libraries.into_iter().chain([(&*nothing, "bin/true")]) {
            archive.append_path_with_name(source, target)?;
        }
        archive.finish()?;
        let tag = format!("fence-bench:{}", std::process::id());
        let mut import = Command::new(&docker);
        import.args(["import", "--change", "ENV PATH=/bin"]);
        output(import.arg(path).arg(&tag))?;
        Ok(Self { docker, tag })
    }

    /// Whom to run fence as, if not oneself, for its set writes to be relayed.
    pub fn relayed_caller(&self) -> io::Result<Option<User>> {
        let options =
            output(Command::new(&self.docker).args(["info", "-f", "{{.SecurityOptions}}"]))?;
        if options.contains("rootless") {
            return Err(io::Error::other("a rootless Docker needs no relay"));
        }
        if !geteuid().is_root() {
            return Ok(None);
        }
        let host = env::var("DOCKER_HOST").unwrap_or_default();
        let socket = host
            .strip_prefix("unix://")
            .unwrap_or("/var/run/docker.sock");
        match fs::metadata(socket)?.gid() {
            0 => Err(io::Error::other(
                "only root may use Docker, and root needs no relay",
            )),
            group => Ok(Some(User {
                uid: USER_ID,
                gid: USER_ID,
                groups: vec![group],
            })),
        }
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        let _ = output(Command::new(&self.docker).args(["rmi", &self.tag]));
    }
}
