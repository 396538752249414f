//! `record.json`. Scripts read it through `inspect`, so a change of meaning needs a new version.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::SystemTime;

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::{BackendSpec, Home, ImageSource, Publish, RunSpec};
use fence_core::policy::Net;
use serde::{Deserialize, Serialize};

use crate::sys::files;
use crate::sys::process::Identity;

const VERSION: u32 = 1;
const FILE: &str = "record.json";
/// Holds the exit code where the disk was too full for the record. A short link needs no block.
const EXIT_LINK: &str = "exit-code";
/// A policy can have 200,000 rules, and every start would pay for writing them.
const MAX_RULES: usize = 1000;
/// Room for the longest command line that the kernel takes, with every byte escaped.
const MAX_BYTES: u64 = 64 << 20;
/// A shorter value, such as `1` or `true`, is in many a word by chance.
const MIN_SECRET: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub id: String,
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub project: String,
    /// What `-c` named.
    #[serde(default)]
    pub config: Option<String>,
    /// `container`, where either engine would do. `attach` and `sidecar` make no sandbox.
    pub backend: String,
    /// Under `attach`: the container's id, or the namespace as in `net:[4026532000]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attached: Option<String>,
    pub image: Option<String>,
    pub command: Vec<String>,
    pub policy: Policy,
    pub mounts: Vec<Mount>,
    pub home: String,
    /// Names, never values.
    pub variables: Vec<String>,
    #[serde(rename = "caps")]
    pub limits: Limits,
    pub process: Option<Identity>,
    /// RFC 3339 in UTC, of one length, so that the order of the text is that of time.
    pub started: String,
    pub ended: Option<String>,
    pub exit_code: Option<u8>,
    /// Records from before this field have none, even if the run has ended.
    #[serde(default)]
    pub end: Option<End>,
    #[serde(default)]
    pub detached: bool,
    #[serde(default)]
    pub published: Vec<Published>,
}

/// Why a run ended, which its exit code cannot tell: a command may exit with any.
#[derive(Clone, Serialize, Deserialize)]
pub struct End {
    pub reason: EndReason,
    /// The signal that the command died of.
    pub signal: Option<i32>,
    /// Whether the kernel killed any process of the sandbox for want of memory.
    pub oom_killed: bool,
    /// What fence said, if it ended the run itself.
    pub message: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EndReason {
    Exit,
    Signal,
    Timeout,
    Stopped,
    OutOfMemory,
    Error,
    /// Written by a later fence.
    #[serde(other)]
    Unknown,
}

#[derive(Serialize, Deserialize)]
pub struct Published {
    pub url: String,
    /// None for the loopback in both families.
    pub addr: Option<IpAddr>,
    pub host_port: u16,
    pub port: u16,
}

impl From<Publish> for Published {
    fn from(it: Publish) -> Self {
        Self {
            url: it.url(),
            addr: it.addr,
            host_port: it.host_port,
            port: it.port,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Policy {
    pub summary: String,
    pub net: String,
    pub gate: bool,
    pub allow_private: bool,
    pub rule_count: usize,
    /// The first `MAX_RULES`.
    pub rules: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Mount {
    pub source: String,
    pub target: String,
    pub writable: bool,
}

/// What was asked for. Null stands for the default.
#[derive(Default, Serialize, Deserialize)]
pub struct Limits {
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
    pub shm_size: Option<u64>,
    pub timeout_seconds: Option<f64>,
}

/// What a run that makes no sandbox has to record in place of one.
pub struct Attachment {
    pub backend: &'static str,
    pub target: Option<String>,
    /// fence's own.
    pub command: Vec<String>,
}

impl Record {
    pub fn new(id: &str, spec: &RunSpec, attachment: Option<Attachment>) -> Self {
        let (backend, image) = match &spec.backend {
            BackendSpec::Native => ("native".to_owned(), None),
            BackendSpec::Container(container_spec) => (
                container_spec
                    .engine
                    .map_or("container".to_owned(), |engine| engine.to_string()),
                match &container_spec.image {
                    ImageSource::Named(name) => Some(name.clone()),
                    ImageSource::Built(_) => None,
                },
            ),
        };
        let record = Self {
            version: VERSION,
            id: id.to_owned(),
            name: spec.settings.name.clone(),
            labels: spec.settings.labels.clone(),
            project: text(&spec.project),
            config: spec.config.as_ref().map(text),
            backend,
            attached: None,
            image,
            command: masked_command(spec),
            policy: policy(spec),
            mounts: mounts(spec),
            home: match &spec.files.home {
                Home::Kept => "kept".to_owned(),
                Home::Shared(name) => format!("shared:{name}"),
                Home::Ephemeral => "ephemeral".to_owned(),
            },
            variables: spec.env.keys().map(text).collect(),
            limits: Limits {
                memory: spec.settings.memory,
                cpus: spec.settings.cpus,
                pids: spec.settings.pids,
                shm_size: spec.settings.shm_size,
                timeout_seconds: spec.settings.timeout.map(|limit| limit.as_secs_f64()),
            },
            process: Identity::own(),
            started: now(),
            ended: None,
            exit_code: None,
            end: None,
            detached: false,
            published: Vec::new(),
        };
        match attachment {
            None => record,
            // The settings for a sandbox did not apply.
            Some(it) => Self {
                backend: it.backend.to_owned(),
                attached: it.target,
                command: it.command,
                image: None,
                mounts: Vec::new(),
                home: "ephemeral".to_owned(),
                variables: Vec::new(),
                limits: Limits::default(),
                ..record
            },
        }
    }

    /// How it ended, as words that follow the run's name. None while no end is recorded.
    pub fn ending(&self) -> Option<String> {
        let code = self.exit_code?;
        let Some(end) = &self.end else {
            return Some(format!("ended with exit code {code}"));
        };
        let first_line = end.message.as_deref().and_then(|it| it.lines().next());
        let how = match (end.reason, end.signal) {
            (EndReason::Timeout, _) => "ran past its timeout".to_owned(),
            (EndReason::Stopped, _) => "was ended by `fence stop`".to_owned(),
            (EndReason::OutOfMemory, _) => "ran out of memory".to_owned(),
            (EndReason::Error, _) => format!("failed: {}", first_line.unwrap_or("no cause")),
            (EndReason::Signal, Some(signal)) => format!("was killed by signal {signal}"),
            _ => return Some(format!("ended with exit code {code}")),
        };
        Some(format!("{how} (exit code {code})"))
    }

    /// Whether it has all of these labels. One without a value matches any.
    pub fn has_labels(&self, wanted: &[String]) -> bool {
        wanted.iter().all(|label| match label.split_once('=') {
            Some((key, value)) => self.labels.get(key).is_some_and(|it| it == value),
            None => self.labels.contains_key(label),
        })
    }

    pub(super) fn close(&mut self, code: u8, dir: &Path) -> io::Result<()> {
        (self.ended, self.exit_code) = (Some(now()), Some(code));
        (self.save(dir)).or_else(|_| symlink(code.to_string(), dir.join(EXIT_LINK)))
    }

    fn read_exit_link(&mut self, dir: &Path) -> Option<()> {
        let link = dir.join(EXIT_LINK);
        let time = link.symlink_metadata().ok()?.modified().ok()?;
        self.exit_code = Some(fs::read_link(link).ok()?.to_str()?.parse().ok()?);
        self.ended = Some(humantime::format_rfc3339_micros(time).to_string());
        Some(())
    }

    pub fn save(&self, dir: &Path) -> io::Result<()> {
        files::replace(dir, FILE, &serde_json::to_vec(self)?, 0o600)
    }

    /// Nothing, if the run has yet to write it or has just been cleared away.
    pub fn load(dir: &Path) -> Result<Option<Self>, Failure> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = dir.join(FILE);
        let damaged = |cause: &dyn std::fmt::Display| {
            Failure::config(format_args!("cannot read {}: {cause}", shown(&path)))
                .hint("`fence clean` removes the records of ended runs")
        };
        let mut bytes = Vec::new();
        match File::open(&path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| damaged(&error))?,
        };
        let Versioned { version } =
            serde_json::from_slice(&bytes).map_err(|error| damaged(&error))?;
        if version > VERSION {
            return Err(Failure::config(format_args!(
                "{} has version {version}, and this fence reads up to {VERSION}\nupgrade fence",
                shown(&path)
            )));
        }
        let mut record: Self = serde_json::from_slice(&bytes).map_err(|error| damaged(&error))?;
        if record.ended.is_none() {
            record.read_exit_link(dir);
        }
        Ok(Some(record))
    }
}

/// With `${NAME}` for a variable's value, which the caller's shell may have put in a word.
pub fn masked_command(spec: &RunSpec) -> Vec<String> {
    let mut secrets: Vec<_> = (spec.env.iter())
        .filter(|(_, value)| value.len() >= MIN_SECRET)
        .map(|(name, value)| (text(value), format!("${{{}}}", text(name))))
        .collect();
    // One value may hold another.
    secrets.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
    let masked =
        |word| (secrets.iter()).fold(text(word), |word, (value, name)| word.replace(value, name));
    spec.argv.iter().map(masked).map(without_password).collect()
}

fn without_password(word: String) -> String {
    let hidden = || {
        let (scheme, rest) = word.split_once("://")?;
        let authority = rest.find(['/', ' ']).unwrap_or(rest.len());
        let (login, _) = rest[..authority].rsplit_once('@')?;
        let (user, _) = login.split_once(':')?;
        Some(format!("{scheme}://{user}:***{}", &rest[login.len()..]))
    };
    hidden().unwrap_or(word)
}

fn policy(spec: &RunSpec) -> Policy {
    let (options, rules) = (spec.policy.options(), spec.policy.rules());
    let net = match options.net {
        Net::Allow => "allow",
        Net::None => "none",
        Net::Full => "full",
    };
    Policy {
        summary: spec.policy_summary.clone(),
        net: net.to_owned(),
        gate: options.gate,
        allow_private: options.allow_private,
        rule_count: rules.len(),
        rules: (rules.iter().take(MAX_RULES))
            .map(ToString::to_string)
            .collect(),
    }
}

fn mounts(spec: &RunSpec) -> Vec<Mount> {
    let mount = |source: &Path, target: &Path, writable| Mount {
        source: text(source),
        target: text(target),
        writable,
    };
    let files = &spec.files;
    let workspace =
        (files.workspace.iter()).map(|it| mount(&it.path, &it.mount_point, it.writable));
    let others = (files.mounts.iter()).map(|it| mount(&it.source, &it.target, it.writable));
    workspace.chain(others).collect()
}

fn text(word: impl AsRef<OsStr>) -> String {
    word.as_ref().to_string_lossy().into_owned()
}

fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now()).to_string()
}
