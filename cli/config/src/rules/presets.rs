//! Finds a preset by name: the user's file if there is one, or else the built-in one.

use std::path::{Path, PathBuf};

use fence_core::rule::{Host, Rule, Scheme, Upload};
use fence_presets::probes::{self, Probe};

use super::sources::Source;
use crate::files;
use crate::problem::{Place, Problem, show};

const EXTENSION: &str = ".allow";
/// Where `fence presets pin` writes, in a project.
pub const PINS: &str = ".fence/presets";

/// How many of the user's files are listed, or searched for a near miss.
const MAX_CANDIDATES: usize = 1000;

/// A learned preset that the policy names. Reading the policy only notes it, since
/// to learn one runs a sandbox.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub probe: &'static Probe,
    pub deny: bool,
    pub in_project: bool,
    /// A file of the user's or the project's gives its rules, so nothing is learned.
    pub replaced: bool,
    /// The budget that follows its name.
    pub upload: Option<Upload>,
}

impl Wanted {
    /// One of the preset's rules, as the policy has it.
    pub fn rule(&self, rule: Rule) -> Rule {
        match self.deny {
            true => rule.into_deny(),
            false => limited(rule, self.upload),
        }
    }
}

/// A rule of a preset that has the budget `upload`. If the rule has one too, the smaller binds.
pub(super) fn limited(rule: Rule, upload: Option<Upload>) -> Rule {
    let least = rule.upload().into_iter().chain(upload).min();
    rule.with_upload(least)
}

/// The rule parser has made sure that `name` cannot lead out of the folder.
pub fn user_paths(name: &str, user_dir: &Path) -> [PathBuf; 2] {
    [name.to_owned(), format!("{name}{EXTENSION}")].map(|file| user_dir.join("presets").join(file))
}

pub fn pin_path(project: &Path, name: &str) -> PathBuf {
    project.join(PINS).join(format!("{name}{EXTENSION}"))
}

/// The learned preset that a project's file stands in for, if any.
pub(super) fn pinned_by(source: &Source) -> Option<&'static str> {
    let path = Path::new(source.label.as_deref()?);
    let mut names = fence_presets::REGISTRIES.into_iter();
    names.find(|name| path.ends_with(pin_path(Path::new(""), name)))
}

/// What fence itself keeps in the folder has a dot before its name, or an `@` in it.
pub fn user_names(user_dir: &Path) -> Vec<String> {
    let name = |path: &PathBuf| {
        let file = path.file_name()?.to_str()?;
        let is_users = !file.starts_with('.') && !file.contains('@');
        is_users.then(|| file.strip_suffix(EXTENSION).unwrap_or(file).to_owned())
    };
    let files = files::list(&user_dir.join("presets"), MAX_CANDIDATES);
    files.iter().filter_map(name).collect()
}

/// Nothing, for a learned preset that the user has not replaced.
pub(super) fn find(
    name: &str,
    user_dir: Option<&Path>,
    place: &Place,
) -> Result<Option<Source>, Problem> {
    for path in user_dir.into_iter().flat_map(|dir| user_paths(name, dir)) {
        if let Some(bytes) = files::optional(&path)? {
            return Source::file(show(&path), &bytes).map(Some);
        }
    }
    match fence_presets::get(name) {
        Some(text) => Source::file(format!("preset:{name}").into(), text.as_bytes()).map(Some),
        None if probes::get(name).is_some() => Ok(None),
        None => Err(missing(name, user_dir).at(place.clone())),
    }
}

pub fn built_in() -> impl Iterator<Item = &'static str> {
    fence_presets::names().chain(fence_presets::REGISTRIES)
}

/// A warning for a rule such as `npm` or `pip`, which is valid, and was likely meant as a preset.
pub(super) fn mistaken_for_one(rule: &Rule) -> Option<String> {
    let (Host::Tree(host) | Host::Exact(host), Scheme::Bare, None) =
        (rule.host(), rule.scheme(), rule.ports())
    else {
        return None;
    };
    let word = Some(host.as_str()).filter(|it| !it.contains('.'))?;
    let of_client = probes::ALL.iter().find(|it| it.clients.contains(&word));
    let name = (built_in().find(|it| *it == word)).or(of_client.map(|it| it.name))?;
    let (bang, as_host) = match rule.is_deny() {
        true => ("!", format!("!{word}:*")),
        false => ("", format!("https://{word}")),
    };
    Some(format!(
        "this names a host called {word}; did you mean {bang}preset:{name}? For the host, write {as_host}"
    ))
}

pub fn missing(name: &str, user_dir: Option<&Path>) -> Problem {
    let users = user_dir.map(user_names).unwrap_or_default();
    let mut names: Vec<_> = built_in().collect();
    names.sort_unstable();
    let known = users.iter().map(String::as_str).chain(names.clone());
    let fix = match crate::problem::nearest(name, known) {
        Some(near) => format!("did you mean {near}?"),
        None => format!("the built-in ones are {}", names.join(", ")),
    };
    Problem::new(format!("there is no preset called {name}"), fix)
}
