//! What the cli and netd say to each other.

use std::net::IpAddr;
use std::time::Duration;

use fence_core::inspected::Inspected;
use fence_core::misuse::Misuse;
use fence_core::policy::Options;
use fence_core::proxy::Proxies;
use fence_core::rule::Rule;
use fence_core::secret::Secret;
use fence_core::text::shell_word;
use fence_core::verdict::Refusal;
use serde::{Deserialize, Serialize};

use crate::event::Verdict;

/// What a run writes to the `--log` file. Its own log is rotated, and two files of that share this.
pub const MAX_LOG: u64 = 256 << 20;
/// How long a `--secret-command` may take when it runs again.
pub const RENEWAL_TIME: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Descriptors: the connection to init, the control socket, the directory
    /// that the sandbox reads its status from, then each event log.
    Setup(Box<Setup>),
    /// Publishes the sandbox's `port`. Descriptor: the host's listener.
    Listener { port: u16 },
    /// The host's resolver files have changed.
    Resolver(ResolverFiles),
    /// For the logs. netd's own warnings come back this way, so that all take one path.
    Warning(String),
    /// The run's own log has been rotated. Descriptor: its next file.
    NextLog,
    /// The sandbox has ended. netd delivers what is left, and sends `Summary`.
    Finish,
    /// May come before `Setup`: the namespace has a link, and init's part is its netns helper's.
    Attached(Attached),
    /// The run's exit code, for the log. netd exits.
    Exit { code: u8 },
    /// What the `--secret-command`s of this host gave. It also answers `Report::SecretRejected`.
    Renewed(Inspected, Vec<Secret>),
}

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub run: String,
    pub rules: Vec<Rule>,
    pub options: Options,
    pub tracing: bool,
    /// For `--ask`: how long a question waits.
    pub ask: Option<Duration>,
    /// The upload budget of each rule that has none of its own.
    pub max_upload: Option<u64>,

    pub resolver: ResolverFiles,
    pub proxies: Option<Proxies>,
    /// The port of each `Request::Listener` that follows at once.
    pub published: Vec<u16>,
    /// Guarded as netd's own addresses are. For when netd is not on the host.
    pub hosts: Vec<IpAddr>,
    /// With this, netd's first report is `CaCertificate`.
    pub inspection: Option<Inspection>,
}

#[derive(Serialize, Deserialize)]
pub struct Inspection {
    pub hosts: Vec<Inspected>,
    pub secrets: Vec<Secret>,
    /// The hosts that have a secret whose value a command gives.
    pub renewable: Vec<Inspected>,
    pub denies_provider_tools: bool,
    /// The CA certificates that those hosts are checked against, as PEM.
    pub roots: Vec<u8>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Attached {
    /// Whether the resolvers are that namespace's, or else netd's own.
    pub resolver_inside: bool,
    /// Whether the second event log is stdout.
    pub events_on_stdout: bool,
}

/// The contents of the host's files.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResolverFiles {
    pub resolv_conf: String,
    pub hosts: String,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// A line for the user.
    Notice(String),
    /// As `Notice`, and to be recorded.
    Warning(String),
    /// Why the network rules could not be put in place.
    Failed(String),
    /// A destination was refused for the first time.
    FirstRefusal(Refused),
    /// `--ask` holds a destination that would be refused so.
    Asked(Refused),
    Summary(Summary),
    /// The run's CA certificate, as PEM.
    CaCertificate(String),
    /// A part of the run's totals, which are one line of JSON.
    Totals(Vec<u8>),
    /// The host answered 401 to a request with a secret that can be renewed.
    SecretRejected(Inspected),
    /// There has been traffic, so the log may be due for its next file. A few come each second.
    Busy,
}

/// What was refused for want of a rule. Deny rules and libc's own tries are not counted,
/// and a look-up counts once, however many types of record it asks for.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    pub total: u64,
    /// In the order of their first time.
    pub distinct: Vec<Refused>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Refused {
    pub target: String,
    pub why: String,
    pub suggestion: Option<String>,
    /// The preset that would allow it, if it is a package registry.
    pub preset: Option<String>,
    /// What a rule that was added since the last refusal says of it.
    pub since: Option<Verdict>,
    pub program: Option<String>,
    pub count: u64,
}

impl Refused {
    pub fn once(refusal: &Refusal, program: Option<String>) -> Self {
        Self {
            target: refusal.target(),
            why: refusal.reason.to_string(),
            suggestion: refusal.suggestion(),
            preset: None,
            since: None,
            program,
            count: 1,
        }
    }

    pub fn of_misuse(at: &Refusal, misuse: &Misuse, program: Option<String>) -> Self {
        Self {
            why: misuse.why.clone(),
            suggestion: misuse.suggestion.as_ref().map(Rule::to_string),
            ..Self::once(at, program)
        }
    }

    /// The flags that would allow it, in words.
    pub fn flags(&self) -> Option<String> {
        let rule = shell_word(self.suggestion.as_ref()?);
        Some(match &self.preset {
            // A further rule would not help, since the smaller budget binds.
            _ if rule.contains(" upload=") => format!("{rule} in place of the present rule"),
            Some(preset) => {
                format!("--preset {preset} if it is your package registry, or else --allow {rule}")
            }
            None => format!("--allow {rule}"),
        })
    }
}
