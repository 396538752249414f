//! Runs the user's git, either in the checkout or in a repository that fence has made.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fence_config::failure::Failure;
use fence_config::paths::is_program;
use fence_core::text::printable;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::tree::cannot;

const MAX_TIME: Duration = Duration::from_secs(600);
const MAX_COMPLAINT: usize = 2048;
/// Of output that is read into memory.
const MAX_OUTPUT: u64 = 512 << 20;
/// A small object can claim any size.
const MAX_ALLOCATION: &str = "2g";
/// Nothing that fence asks of git needs a program that the settings name, or the network.
const SETTINGS: [&str; 2] = ["core.hooksPath=/dev/null", "core.fsmonitor=false"];
const NO_NETWORK: [(&str, &str); 2] = [("GIT_ALLOW_PROTOCOL", ""), ("GIT_NO_LAZY_FETCH", "1")];
const OWN_CONFIG: &str = "[core]\nrepositoryformatversion = 1\nbare = true\nfsync = none\n\
    compression = 1\nprotectNTFS = false\n[fastimport]\nunpackLimit = 0\n";

static PATH: LazyLock<OsString> = LazyLock::new(fence_config::trust::host_path);

pub fn program() -> Result<PathBuf, Failure> {
    let mut found = std::env::split_paths(&*PATH).map(|dir| dir.join("git"));
    found.find(|it| is_program(it)).ok_or_else(|| {
        Failure::config(
            "a private copy needs git on this host\ninstall git, or put it on your PATH",
        )
    })
}

pub struct Git {
    pub dir: PathBuf,
    variables: Vec<(&'static str, OsString)>,
    /// Whom root becomes, so as to obey no stranger's settings and leave no files of its own.
    owner: Option<(u32, u32)>,
    /// Where output is kept. Nothing waits for a pipe, so a time limit is a simple matter.
    scratch: PathBuf,
}

impl Git {
    /// In a repository of the user's, with their settings. Commands start in `tree`.
    pub fn of_user(gitdir: &Path, tree: &Path, scratch: &Path) -> Self {
        let kept = ["HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"].into_iter();
        let kept = kept.filter_map(|name| Some((name, std::env::var_os(name)?)));
        let owner = (gitdir.metadata().ok()).filter(|_| nix::unistd::geteuid().is_root());
        let git = Self {
            dir: tree.to_owned(),
            variables: kept.collect(),
            owner: owner.map(|it| (it.uid(), it.gid())).filter(|it| it.0 != 0),
            scratch: scratch.to_owned(),
        };
        git.with("GIT_DIR", gitdir).with("GIT_WORK_TREE", tree)
    }

    /// Makes a bare repository at `dir`, which no setting of the user's or the system's reaches.
    pub fn create(dir: PathBuf, is_sha256: bool) -> Result<Self, Failure> {
        let format = match is_sha256 {
            true => "[extensions]\nobjectformat = sha256\n",
            false => "",
        };
        let make = || {
            fs::create_dir_all(dir.join("objects/pack"))?;
            fs::create_dir(dir.join("refs"))?;
            fs::write(dir.join("HEAD"), "ref: refs/heads/unborn\n")?;
            fs::write(dir.join("config"), [OWN_CONFIG, format].concat())
        };
        make().map_err(cannot("write", &dir))?;
        let git = Self {
            dir: dir.clone(),
            variables: Vec::new(),
            owner: None,
            scratch: dir.clone(),
        };
        Ok((git.with("GIT_DIR", dir))
            .with("GIT_CONFIG_NOSYSTEM", "1")
            .with("GIT_ATTR_NOSYSTEM", "1")
            .with("GIT_ALLOC_LIMIT", MAX_ALLOCATION))
    }

    pub fn with(mut self, variable: &'static str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((variable, value.as_ref().to_owned()));
        self
    }

    /// A file with these bytes, to be a command's input.
    pub fn input(&self, bytes: &[u8]) -> Result<File, Failure> {
        let file = tempfile::tempfile_in(&self.scratch);
        (file.and_then(|mut it| it.write_all(bytes).map(|()| it)))
            .map_err(cannot("write to", &self.scratch))
    }

    pub fn output(&self, words: &[&str]) -> Result<Vec<u8>, Failure> {
        let read = fence_config::files::read_up_to(self.run(words, None)?, MAX_OUTPUT + 1);
        let whole = read.and_then(|it| match it.len() as u64 > MAX_OUTPUT {
            true => Err(io::ErrorKind::FileTooLarge.into()),
            false => Ok(it),
        });
        whole.map_err(|error| Failure::other(format!("cannot read git {}: {error}", words[0])))
    }

    pub fn text(&self, words: &[&str]) -> Result<String, Failure> {
        Ok(String::from_utf8_lossy(&self.output(words)?).into_owned())
    }

    /// Returns what it printed. `input` is read from its start.
    pub fn run(&self, words: &[&str], input: Option<&File>) -> Result<File, Failure> {
        let mut command = Command::new(program()?);
        command.args(SETTINGS.iter().flat_map(|it| ["-c", it]));
        command.args(words).current_dir(&self.dir).env_clear();
        command
            .env("PATH", &*PATH)
            .envs(NO_NETWORK)
            .envs(self.variables.clone());
        if let Some((uid, gid)) = self.owner {
            command.uid(uid).gid(gid);
        }
        let mut output = self.input(b"")?;
        let mut run = || {
            command.stdin(match input {
                Some(mut file) => file.rewind().and_then(|()| file.try_clone())?.into(),
                None => Stdio::null(),
            });
            command.stdout(output.try_clone()?).stderr(Stdio::piped());
            let mut child = command.spawn()?;
            let complaint = listen(&mut child).inspect_err(|_| _ = child.kill());
            match (child.wait()?, complaint?) {
                (status, _) if status.success() => output.rewind(),
                (status, said) if said.is_empty() => Err(io::Error::other(status.to_string())),
                (_, said) => Err(io::Error::other(said)),
            }
        };
        run().map_err(|error| Failure::other(format!("git {} failed: {error}", words[0])))?;
        Ok(output)
    }
}

/// Returns the start of what it wrote to stderr, once it has closed that.
fn listen(child: &mut Child) -> io::Result<String> {
    let mut stderr = child.stderr.take().expect("it is piped");
    let (deadline, mut said, mut buffer) = (Instant::now() + MAX_TIME, Vec::new(), [0; 1024]);
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        let mut watched = [PollFd::new(stderr.as_fd(), PollFlags::POLLIN)];
        match poll(
            &mut watched,
            PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX),
        ) {
            Ok(0) | Err(nix::errno::Errno::EINTR) => continue,
            ready => ready?,
        };
        match stderr.read(&mut buffer)? {
            0 => {
                let lines = said.trim_ascii().split(|byte| *byte == b'\n');
                return Ok(Vec::from_iter(lines.map(printable)).join("; "));
            }
            count => said.extend(buffer[..count].iter().take(MAX_COMPLAINT - said.len())),
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// A path in C's quotes, which git takes whatever the bytes are.
pub fn quoted(path: &[u8]) -> String {
    let escaped = path.iter().map(|&byte| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{}\"", String::from_iter(escaped))
}
