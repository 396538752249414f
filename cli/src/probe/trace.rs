//! Runs a probe. A process can launch only one run, so it is a child `fence trace`.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use fence_config::failure::Failure;
use fence_config::layers::load_rules;
use fence_config::learned::pin::Origins;
use fence_config::learned::{Preset, address};
use fence_config::paths::shown;
use fence_config::rules::Source;
use fence_config::spec::{BackendSpec, ContainerSpec, ImageSource, Mount, ProxyChoice};
use fence_core::rule::{Host, Rule};
use fence_protocol::event::Reader;
use fence_protocol::exit;
use fence_runtime::backend::container;
use fence_runtime::messages;

use crate::live::lines;

/// The child's name for itself. Unlike a variable, nothing inherits it.
const PROCESS_NAME: &str = "fence-probe";
const TIMEOUT: &str = "5m";
/// The child runs in a temporary directory, where these name its files.
const RULES: &str = "rules";
const FOUND: &str = "found";
const EVENTS: &str = "events";
const MAX_OUTPUT: u64 = 1 << 20;
const MAX_ORIGINS: usize = 200;
const MAX_LINES_SHOWN: usize = 12;
const MAX_LINE_SHOWN: usize = 300;
/// The native backend shows what these lead to.
const TOOL_ROOTS: [&str; 6] = [
    "JAVA_HOME",
    "MISE_DATA_DIR",
    "MISE_GLOBAL_CONFIG_FILE",
    "PYENV_ROOT",
    "RBENV_ROOT",
    "RUSTUP_HOME",
];

const NAMED: &str = "named in the client's configuration";
const REACHED: &str = "reached by the probe";

/// What one trace showed. Its texts come from the sandbox.
#[derive(Default)]
struct Report {
    code: Option<i32>,
    started: bool,
    fetched: Vec<String>,
    /// Clients that a registry turned away for want of a password.
    locked: Vec<String>,
    failed: Vec<String>,
    /// Registries that the clients say they are set to.
    named: BTreeSet<String>,
    reached: Vec<Rule>,
    said: Vec<String>,
    /// The child fence's own messages.
    messages: Vec<String>,
}

/// Whether this process is the child that runs a probe.
pub fn is_probe() -> bool {
    std::env::args_os().next() == Some(PROCESS_NAME.into())
}

/// There are no origins where there is no client.
pub fn run(preset: &Preset) -> Result<Origins, Failure> {
    let backend = backend_flags(&preset.learner.backend)?;
    let mounts = preset.mounts(true)?;
    let trace = |named: &BTreeSet<String>| {
        trace(preset, &backend, &mounts, named)
            .map_err(|error| Failure::other(format_args!("cannot run the probe: {error}")))
    };
    let mut named = preset.settings.named.clone();
    let mut report = trace(&named)?;
    let more = !report.named.is_subset(&named);
    named.append(&mut report.named);
    // An image's registry may have a private address, which only an exact rule opens.
    if more && !report.failed.is_empty() {
        report = trace(&named)?;
    }

    let answered = !report.fetched.is_empty() || (!report.locked.is_empty() && !named.is_empty());
    if report.code != Some(0) || !report.started {
        return Err(report.not_run(preset, &named));
    } else if !answered && report.failed.is_empty() && report.locked.is_empty() {
        return Ok(Origins::new());
    } else if !answered {
        let clients = [&report.failed[..], &report.locked].concat().join(" and ");
        let cause = format!(
            "{clients} could not fetch a package\n{}",
            last(&report.said)
        );
        return Err(failed(preset, exit::CONFIG, &cause, &named));
    }
    let mut origins: Origins = named.iter().map(|it| (it.clone(), NAMED.into())).collect();
    for rule in &report.reached {
        if is_one_name(rule) {
            origins.entry(rule.to_string()).or_insert(REACHED.into());
        } else if !origins.contains_key(&rule.to_string()) {
            messages::warn(format_args!(
                "the probe also reached {rule}, which is not pinned, since it has no name; --allow opens it"
            ));
        }
    }
    if origins.is_empty() || origins.len() > MAX_ORIGINS {
        let cause = format!("it reached {} hosts", origins.len());
        return Err(failed(preset, exit::CONFIG, &cause, &BTreeSet::new()));
    }
    for client in &report.locked {
        messages::say(format_args!(
            "note: a registry turned {client} away for want of a password, so a host that only serves its downloads may be missing"
        ));
    }
    if !report.failed.is_empty() {
        messages::warn(format_args!(
            "{} could not fetch a package, so its hosts may be missing\n{}",
            report.failed.join(" and "),
            last(&report.said)
        ));
    }
    Ok(origins)
}

fn backend_flags(backend: &BackendSpec) -> Result<Vec<String>, Failure> {
    let BackendSpec::Container(spec) = backend else {
        return Ok(vec!["--backend=native".to_owned()]);
    };
    let image = match &spec.image {
        ImageSource::Named(name) => name.clone(),
        ImageSource::Built(_) => container::build(&ContainerSpec {
            rebuild: false,
            ..spec.clone()
        })?,
    };
    let engine = spec.engine.map_or("auto".to_owned(), |it| it.to_string());
    Ok(vec![
        format!("--backend={engine}"),
        format!("--image={image}"),
    ])
}

fn trace(
    preset: &Preset,
    backend: &[String],
    mounts: &[Mount],
    named: &BTreeSet<String>,
) -> io::Result<Report> {
    let learner = preset.learner;
    let dir = tempfile::Builder::new().prefix("fence-probe-").tempdir()?;
    let denies = learner.denies.iter().map(Rule::to_string);
    let rules: Vec<_> = named.iter().cloned().chain(denies).collect();
    std::fs::write(dir.path().join(RULES), rules.join("\n"))?;

    let mut command = Command::new(match cfg!(target_os = "linux") {
        true => "/proc/self/exe".into(),
        false => std::env::current_exe()?,
    });
    command.arg0(PROCESS_NAME).current_dir(&dir);
    command.args(["trace", "--no-config", "--no-cwd", "--ephemeral-home"]);
    command.args(["--no-tty", "--quiet", "--timeout", TIMEOUT]);
    command.args(["--allow-file", RULES, "-o", FOUND, "--log", EVENTS]);
    command.args(backend);
    command.args(learner.allow_private.then_some("--allow-private"));
    let mut network = learner.network.clone();
    for (name, value) in preset.variables(&mut network.ca_certs) {
        command.arg(format!("--env={name}={value}"));
    }
    if !network.ca_certs.is_empty() {
        std::fs::write(dir.path().join("ca.pem"), network.ca_certificates())?;
        command.arg("--ca-cert=ca.pem");
    }
    command.args(network.dns.iter().map(|addr| format!("--dns={addr}")));
    // By variables, to keep a password off the command line.
    match network.proxy.proxies().map_err(io::Error::other)? {
        Some(proxies) => command.envs(ProxyChoice::secret_variables(&proxies)),
        None => command.arg("--proxy=none"),
    };
    for (index, mount) in mounts.iter().enumerate() {
        // By a plain name, since a colon in the source's path would be misread.
        std::fs::copy(&mount.source, dir.path().join(index.to_string()))?;
        command.arg(format!("--mount=./{index}:{}:ro", mount.target.display()));
    }
    if learner.backend.is_native() {
        let path = std::env::join_paths(&preset.search_path).map_err(io::Error::other)?;
        command.env("PATH", path);
        for variable in TOOL_ROOTS {
            if std::env::var_os(variable).is_some_and(|it| !learner.host.is_sound(it.as_ref())) {
                command.env_remove(variable);
            }
        }
    }
    command.args(["--", "/bin/sh", "-c", preset.probe.script]);

    let (reader, writer) = io::pipe()?;
    command
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer);
    let mut child = command.spawn()?;
    // It holds the pipe's other end.
    drop(command);
    let mut output = Vec::new();
    let read = reader.take(MAX_OUTPUT).read_to_end(&mut output);
    let mut report = Report::of(&String::from_utf8_lossy(&output));
    report.code = child.wait()?.code();
    read?;
    report.reached = reached(&dir.path().join(FOUND));
    report.said.extend(refusals(&dir.path().join(EVENTS)));
    Ok(report)
}

/// The rules that the trace wrote, with any preset among them spelled out.
fn reached(file: &Path) -> Vec<Rule> {
    let loaded = load_rules(vec![Source::named(file)]);
    loaded.map_or(Vec::new(), |it| it.policy.rules().to_vec())
}

fn refusals(log: &Path) -> BTreeSet<String> {
    let events = Reader::of_file(log)
        .into_iter()
        .flatten()
        .map_while(Result::ok);
    let refused = events.filter(|it| it.is_refusal() && !it.is_noise());
    let lines = refused.map(|it| {
        let target = lines::destination(&it).unwrap_or_default();
        format!("refused {target}: {}", lines::cause(&it))
    });
    lines.collect()
}

/// An image may be a project's choice, so nothing that it does opens an address or a host service.
fn is_one_name(rule: &Rule) -> bool {
    !rule.is_deny() && matches!(rule.host(), Host::Exact(_))
}

impl Report {
    fn of(output: &str) -> Self {
        let mut report = Self::default();
        for line in output.lines() {
            report
                .messages
                .extend(line.strip_prefix("fence: ").map(str::to_owned));
            let Some(line) = line.strip_prefix("probe: ") else {
                continue;
            };
            let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
            match word {
                "started" => report.started = true,
                "fetched" => report.fetched.push(rest.into()),
                "locked" => report.locked.push(rest.into()),
                "failed" => report.failed.push(rest.into()),
                "said" => report.said.push(rest.into()),
                "named" => {
                    let rule = address::parse(rest, rest).map(|address| address.rule);
                    let rule = rule.filter(is_one_name);
                    report.named.extend(rule.map(|rule| rule.to_string()));
                }
                _ => {}
            }
        }
        report
    }

    fn not_run(&self, preset: &Preset, named: &BTreeSet<String>) -> Failure {
        let code = self.code.and_then(|code| u8::try_from(code).ok());
        let cause = match code {
            Some(exit::TIMEOUT) => format!("it did not end within {TIMEOUT}"),
            _ => format!(
                "its sandbox did not run to the end\n{}",
                last(&self.messages)
            ),
        };
        let code = code.filter(|code| [exit::NOT_ENFORCED, exit::FAILED].contains(code));
        failed(preset, code.unwrap_or(exit::CONFIG), &cause, named)
    }
}

fn failed(preset: &Preset, code: u8, cause: &str, named: &BTreeSet<String>) -> Failure {
    let name = preset.probe.name;
    let example = named
        .first()
        .map_or("https://mirror.example.com", String::as_str);
    Failure::new(
        code,
        format_args!(
            "the probe for the preset {name} failed, so nothing is pinned: {cause}\n\
             to do without a probe, write the registry's hosts in {}, one on each line, as in {example}",
            shown(&preset.dir.join(name))
        ),
    )
}

fn last(lines: &[String]) -> String {
    let lines = lines[lines.len().saturating_sub(MAX_LINES_SHOWN)..].iter();
    lines
        .map(|line| format!("  {:.MAX_LINE_SHOWN$}\n", address::scrub(line)))
        .collect()
}
