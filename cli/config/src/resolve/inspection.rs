//! Inspected hosts and secrets: what may not stand beside them, and keeping the values outside.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use fence_core::name::Name;
use fence_core::policy::{Net, Policy};
use fence_core::provider;
use fence_core::rule::{Host, Rule};
use fence_core::secret::{Binding, Secret};

use super::Mode;
use crate::problem::{Place, Problem, Remark, require_none};
use crate::settings::{Settings, Variable, shown_name};
use crate::spec::{RunSpec, Variables};

/// A shorter value turns up by chance, so it is not looked for.
pub const MIN_DISTINCT: usize = 8;
const MAX_PROBLEMS: usize = 20;

/// Runs a `--secret-command` for the first time. It gives the value, or else the cause.
pub type Fetch = fn(&RunSpec, &str) -> Result<Vec<u8>, String>;

/// `origins` has a place for each of the policy's rules.
pub fn check(policy: &Policy, origins: &[Place], mode: Mode) -> Result<(), Vec<Problem>> {
    let options = policy.options();
    let unchecked = match options.net {
        _ if mode == Mode::Trace => None,
        Net::Full => Some("--net full"),
        Net::Allow if !options.gate => Some("--no-gate"),
        _ => None,
    };
    let mut problems = Vec::new();
    if let (Some(flag), Some(host)) = (unchecked, policy.inspected().first()) {
        let cause = format!("{flag} reads no name, so it would reach {host} without inspection");
        problems.push(Problem::new(
            cause,
            "drop it, or drop --inspect and --secret",
        ));
    }
    for (rule, place) in policy.rules().iter().zip(origins) {
        if let Some(conflict) = policy.conflict(rule) {
            let problem = Problem::new(conflict.cause, conflict.fix);
            problems.push(problem.quoting(&rule.to_string()).at(place.clone()));
        }
    }
    problems.truncate(MAX_PROBLEMS);
    require_none(problems)
}

/// Whether such a rule covers an inspected host shows only when the host is looked up.
pub fn address_warning(policy: &Policy) -> Option<Remark> {
    let opens_addresses = |rule: &&Rule| matches!(rule.host(), Host::Net(_)) && !rule.is_deny();
    policy.rules().iter().filter(opens_addresses).find_map(|rule| {
        let mut hosts = policy.inspected().iter();
        let host = hosts.find(|host| rule.ports().is_none_or(|it| it.contains(host.port)))?;
        Some(Remark::Warning(format!(
            "if {rule} covers an address of {host}, a program that hard-codes it goes uninspected, and without any secret"
        )))
    })
}

/// The user's defaults may have commands for the secrets of other projects, but a flag is meant for this run.
pub fn check_commands(flags: &Settings, all: &Settings) -> Result<(), Vec<Problem>> {
    let unused = flags
        .secret_commands
        .keys()
        .filter(|it| !all.has_secret(it));
    require_none(Vec::from_iter(unused.map(|name| {
        let name = shown_name(name.as_ref());
        let fix = format!("say which host gets the value, with --secret {name}@HOST");
        Problem::new(format!("there is no secret called {name}"), fix)
            .at(Place::Flag("--secret-command"))
    })))
}

/// Only an inspected host's requests can be read.
pub fn unjudged_providers(spec: &RunSpec) -> Option<Remark> {
    let policy = &spec.policy;
    if !spec.settings.denies_provider_tools() || policy.options().net == Net::None {
        return None;
    }
    let is_unread = |name: &&str| {
        Name::parse(name)
            .is_ok_and(|it| policy.name_port(&it, 443).is_ok() && !policy.inspects(&it, 443))
    };
    let text = match Vec::from_iter(provider::HOSTS.into_iter().filter(is_unread))[..] {
        [] if policy.is_inspecting() => return None,
        [] => "no host is inspected, so no request is read; name the model's host with --secret or --inspect".to_owned(),
        ref open => format!(
            "they can still be used at {}, where requests are not read; add --inspect HOST or --deny HOST",
            open.join(" and ")
        ),
    };
    Some(Remark::Warning(format!(
        "the provider's tools are to be denied, but {text}"
    )))
}

/// Takes the secrets' values, and leaves placeholders in `env`.
pub fn take_secrets(
    spec: &mut RunSpec,
    project: &Settings,
    mode: Mode,
    fetch: Fetch,
    said: &mut Vec<Remark>,
) -> Result<(), Vec<Problem>> {
    let mut fetched = BTreeMap::new();
    for (name, command) in spec
        .network
        .secret_commands
        .iter()
        .filter(|_| mode != Mode::Look)
    {
        let value = fetch(spec, command).map_err(|cause| {
            let cause = format!(
                "the command for {} failed: {cause}",
                shown_name(name.as_ref())
            );
            vec![Problem::new(
                cause,
                "it is run by sh, in the directory /, and has to print the value",
            )]
        })?;
        fetched.insert(name.clone(), OsString::from_vec(value));
    }
    let (settings, env, secrets) = (&spec.settings, &mut spec.env, &mut spec.secrets);
    let (mut problems, mut warnings) = (Vec::new(), Vec::new());
    for (binding, place) in &settings.secrets {
        let name = shown_name(binding.variable.as_ref());
        let printed = fetched.get(&binding.variable);
        let secret = match printed.cloned().or_else(|| value(binding, project, env)) {
            _ if mode == Mode::Look => continue,
            Some(value) => Secret::new(binding.clone(), value.as_bytes()),
            None => Err("is not set"),
        };
        let problem = |cause: &str, fix| {
            Problem::new(format!("the variable {name} {cause}"), fix).at(place.clone())
        };
        match secret {
            Err(cause) if printed.is_some() => {
                problems.push(problem(
                    cause,
                    "have its command print the value alone, on one line",
                ));
            }
            Err(cause) => problems.push(problem(cause, "export the key alone, or use --env-file")),
            Ok(secret)
                if spec
                    .argv
                    .iter()
                    .any(|word| without(word, &secret).is_some()) =>
            {
                let fix = "quote its $ with ', so that the sandbox's shell expands it";
                problems.push(problem("has its value in the command line", fix));
            }
            Ok(secret) => secrets.push(secret),
        }
    }
    for (binding, _) in &settings.secrets {
        env.insert(
            binding.variable.clone().into(),
            binding.placeholder().into(),
        );
    }
    for secret in secrets.iter() {
        let variable = &secret.binding.variable;
        if secret.expose().len() < MIN_DISTINCT {
            warnings.push(Remark::Warning(format!(
                "the value of {variable} is so short that it may be replaced in responses by chance"
            )));
        }
        for (name, value) in env.iter_mut() {
            if let Some(clean) = without(value, secret) {
                *value = clean;
                warnings.push(Remark::Note(format!(
                    "{} holds the value of {variable} too, so it gets the placeholder",
                    shown_name(name)
                )));
            }
        }
    }
    warnings.dedup();
    said.append(&mut warnings);
    require_none(problems)
}

/// Never one that a project's file spells out: a clone could put its own account's key there.
fn value(binding: &Binding, project: &Settings, env: &Variables) -> Option<OsString> {
    let name = OsStr::new(&binding.variable);
    let is_projects = |given: &&OsString| {
        let mut variables = project.env.iter();
        variables
            .any(|it| matches!(it, Variable::Set(own, value) if own == name && value == *given))
    };
    let given = env.get(name).filter(|given| !is_projects(given));
    given.cloned().or_else(|| std::env::var_os(name))
}

/// The text with the placeholder in the value's place, if the value is in it.
fn without(text: &OsStr, secret: &Secret) -> Option<OsString> {
    let value = secret.expose();
    let (mut clean, placeholder) = (Vec::new(), secret.binding.placeholder());
    for chunk in text.as_bytes().utf8_chunks() {
        clean.extend(chunk.valid().replace(value, &placeholder).bytes());
        clean.extend(chunk.invalid());
    }
    (value.len() >= MIN_DISTINCT && clean != text.as_bytes()).then(|| OsString::from_vec(clean))
}

pub fn holds_secret(bytes: &[u8], secret: &Secret) -> bool {
    without(OsStr::from_bytes(bytes), secret).is_some()
}
