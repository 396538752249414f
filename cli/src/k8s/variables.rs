//! The containers' variables. Only a value that was written out, as NAME=VALUE, is printed.
//! One that fence would take from its environment or a file is taken from the Secret instead.

use std::collections::BTreeMap;

use fence_config::failure::Failure;
use fence_config::problem::Remark;
use fence_config::resolve::MIN_DISTINCT;
use fence_config::settings::{Unset, Variable, shown_name};
use fence_config::spec::{ProxyChoice, RunSpec, TRUST_VARIABLES};
use fence_config::values::is_proxy_variable;
use fence_protocol::handover::{HOME, USER};
use serde_json::{Value, json};

use super::agent::text;
use super::names::is_key;
use super::sidecar::{BUNDLE, SHARE};
use super::unexpanded;

/// The Secret's key for the URL of a proxy that has a password. No variable has such a name.
const PROXY_KEY: &str = "fence.proxy";

enum Source {
    Text(String),
    Secret { key: String, optional: bool },
}

#[derive(Default)]
pub struct Variables(BTreeMap<String, Source>);

impl Variables {
    fn set(&mut self, name: &str, value: impl Into<String>) {
        self.0.insert(name.to_owned(), Source::Text(value.into()));
    }

    fn refer(&mut self, name: &str, key: &str, optional: bool) {
        let key = key.to_owned();
        (self.0).insert(name.to_owned(), Source::Secret { key, optional });
    }

    fn keys(&self) -> Vec<&str> {
        let keys = self.0.values().filter_map(|source| match source {
            Source::Secret { key, .. } => Some(key.as_str()),
            Source::Text(_) => None,
        });
        keys.collect()
    }

    pub fn entries(&self, secret: &str) -> Vec<Value> {
        let entry = |(name, source): (&String, &Source)| match source {
            Source::Text(value) => json!({"name": name, "value": unexpanded(value)}),
            Source::Secret { key, optional } => {
                let from =
                    json!({"name": secret, "key": key, "optional": optional.then_some(true)});
                json!({"name": name, "valueFrom": {"secretKeyRef": from}})
            }
        };
        self.0.iter().map(entry).collect()
    }
}

pub fn of_sidecar(spec: &RunSpec) -> Variables {
    let mut all = Variables::default();
    for secret in &spec.network.secrets {
        all.refer(&secret.variable, &secret.variable, false);
    }
    if matches!(&spec.network.proxy, ProxyChoice::Named(it) if it.credentials.is_some()) {
        all.refer("ALL_PROXY", PROXY_KEY, false);
    }
    all
}

pub fn of_agent(spec: &RunSpec) -> Result<Variables, Failure> {
    let mut all = Variables::default();
    for (name, value) in [("HOME", HOME), ("USER", USER), ("LOGNAME", USER)] {
        all.set(name, value);
    }
    if !spec.network.ca_certs.is_empty() || spec.policy.is_inspecting() {
        for name in TRUST_VARIABLES {
            all.set(name, format!("{}/{BUNDLE}", SHARE.1));
        }
    }
    let passes_proxy = spec.network.proxy == ProxyChoice::None;
    for variable in &spec.settings.env {
        match variable {
            Variable::Set(name, value) => {
                let name = checked(name)?;
                all.set(name, text(value, &format!("the value of {name}"))?);
            }
            Variable::Pass { name, unset, .. } if passes_proxy || !is_proxy_variable(name) => {
                all.refer(checked(name)?, checked(name)?, *unset != Unset::Error);
            }
            _ => {}
        }
    }
    for secret in &spec.network.secrets {
        all.set(&secret.variable, secret.placeholder());
    }
    // What globs, env files and learned presets have added or replaced.
    for (name, value) in &spec.env {
        let name = checked(name)?;
        match all.0.get(name) {
            Some(Source::Text(written)) if value == written.as_str() => {}
            Some(Source::Secret { .. }) => {}
            Some(Source::Text(_)) | None => all.refer(name, name, false),
        }
    }
    for secret in &spec.network.secrets {
        refuse_copies(spec, &all, &secret.variable)?;
    }
    Ok(all)
}

/// The caller's shell may have expanded a secret into what is to be printed.
fn refuse_copies(spec: &RunSpec, all: &Variables, secret: &str) -> Result<(), Failure> {
    let written = (spec.settings.env.iter()).filter_map(|variable| match variable {
        Variable::Set(name, value) if name == secret => value.to_str().map(str::to_owned),
        _ => None,
    });
    let values = written.chain(std::env::var(secret));
    let values: Vec<_> = values.filter(|it| it.len() >= MIN_DISTINCT).collect();
    let words = spec.argv.iter().filter_map(|it| it.to_str());
    let texts = all.0.iter().filter_map(|(name, source)| match source {
        Source::Text(text) if name != secret => Some(text.as_str()),
        _ => None,
    });
    match (words.chain(texts)).any(|text| values.iter().any(|value| text.contains(value))) {
        true => Err(Failure::config(format_args!(
            "the value of {secret} is in the command or in another variable, and would be printed\n\
             quote its $ with ', so that the agent's shell expands it"
        ))),
        false => Ok(()),
    }
}

fn checked(name: &std::ffi::OsStr) -> Result<&str, Failure> {
    // `--env $KEY` puts a value where the name belongs, and the manifest would print it.
    let shown = shown_name(name);
    let is_a_value = std::env::var_os(name).is_none() && std::env::vars_os().any(|it| it.1 == name);
    let usable = name
        .to_str()
        .filter(|it| is_key(it) && *it != PROXY_KEY && !is_a_value);
    usable.ok_or_else(|| {
        Failure::config(format_args!(
            "the variable {shown} cannot be named in a pod\nwrite its name, with letters, digits and underscores"
        ))
    })
}

pub fn remarks(sidecar: &Variables, agent: &Variables, secret: &str) -> Vec<Remark> {
    let mut remarks = Vec::new();
    let (own, passed) = (sidecar.keys().join(", "), agent.keys().join(", "));
    if !own.is_empty() {
        remarks.push(Remark::Note(format!(
            "the Secret {secret} must hold {own}, for the sidecar alone"
        )));
    }
    if !passed.is_empty() {
        remarks.push(Remark::Warning(format!(
            "the agent is given {passed} from the Secret {secret}, and can read them; \
             --secret NAME@HOST keeps a key in the sidecar"
        )));
    }
    remarks
}
