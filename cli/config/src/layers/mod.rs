//! The four layers of a run, and the files that make up each. Every file is read once.

#[cfg(test)]
mod grant_tests;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::Path;

use fence_core::policy::{Net, Options, Policy};
use fence_core::rule::Rule;

use crate::failure::Failure;
use crate::paths::{AGENTFILE, AI_SANDBOX_ALLOW, FENCE_ALLOW};
use crate::problem::{Place, Problem, Remark, require_none, show};
use crate::rules::{Collector, Source, Sources, presets};
use crate::settings::agentfile::{self, Origin};
use crate::settings::{Layer, Settings};
use crate::trust::Grants;
use crate::{files, paths, yaml};

const USER_FILE: &str = "config.yaml";
/// What editors and habit add to a name.
const ENDINGS: [&str; 5] = ["", ".yaml", ".yml", ".txt", ".json"];
/// How many of a directory's entries are searched for a misnamed file.
const MAX_ENTRIES: usize = 10_000;

#[derive(Default)]
pub struct Layers {
    pub user: Layer,
    pub profile: Layer,
    pub project: Layer,
    pub flags: Layer,
    /// The project has an Agentfile with no `network` section, which to littlebox means offline.
    pub omits_network: bool,
}

/// The layers' rules, as one policy.
#[derive(Debug)]
pub struct Loaded {
    pub policy: Policy,
    /// For each of the policy's rules, the place where it first appeared.
    pub origins: Vec<Place>,
    /// The rules of the project's files, with presets expanded.
    pub of_project: HashSet<Rule>,
    /// The learned presets that are named. Their rules are not in the policy yet.
    pub learned: Vec<presets::Wanted>,
    /// The files and presets that were read, printable.
    pub sources: Vec<String>,
    pub remarks: Vec<Remark>,
}

impl Layers {
    /// The user's defaults, and `project` as the files in `dir`.
    pub fn with_defaults(project: Layer, dir: &Path) -> Self {
        Self {
            user: user(paths::config_dir().as_deref(), dir),
            project,
            ..Self::default()
        }
    }

    pub fn merged(&self) -> Settings {
        let mut all = Settings::default();
        for layer in [&self.user, &self.profile, &self.project, &self.flags] {
            all.add(&layer.settings);
        }
        // They are loaded layer by layer, since trust has to know whose each is.
        all.rules.clear();
        all
    }

    /// Reports every problem at once. A bad entry is never skipped: it might have been a deny.
    pub fn load(&self, options: Options, user_dir: Option<&Path>) -> Result<Loaded, Vec<Problem>> {
        let (mut collector, mut remarks) = (Collector::new(user_dir), Vec::new());
        let mut of_project = self.project.settings.rules.clone();
        collector.take_pins(&mut of_project);
        for layer in [&self.user, &self.profile, &self.project, &self.flags] {
            collector.in_project = std::ptr::eq(layer, &self.project);
            let sources = if collector.in_project {
                &of_project
            } else {
                &layer.settings.rules
            };
            let problems = layer.problems.iter().cloned().map(Err);
            for source in problems.chain(sources.iter().cloned()) {
                collector.add(source, false);
            }
            remarks.extend_from_slice(&layer.warnings);
        }
        require_none(collector.take_problems())?;
        let first_allow = collector.rules.iter().position(|rule| !rule.is_deny());
        match (options.net, first_allow) {
            // What the rules would have opened no longer matters.
            (Net::None, Some(first)) => remarks.push(Remark::Note(format!(
                "{}: allow rules are unused under --net none",
                collector.origins[first]
            ))),
            _ => remarks.extend(collector.take_remarks()),
        }
        Ok(Loaded {
            remarks,
            policy: Policy::new(collector.rules, options).inspecting(self.merged().inspected()),
            origins: collector.origins,
            of_project: collector.of_project,
            learned: collector.learned,
            sources: collector.labels,
        })
    }

    /// What the project in `dir` grants and holds back. `rules` are its own, with presets expanded.
    pub fn grants(&self, rules: &HashSet<Rule>, dir: &Path) -> Grants {
        let project = &self.project.settings;
        let mut grants = project.grants(&self.user.settings, rules, dir);
        if let Some(script) = &project.build_script {
            grants.show_build_script(script);
        }
        grants
    }
}

/// These rules alone, with presets expanded as this user's runs would.
pub fn load_rules(sources: Sources) -> Result<Loaded, Failure> {
    let mut layers = Layers::default();
    layers.flags.settings.rules = sources;
    Ok(layers.load(Options::default(), paths::config_dir().as_deref())?)
}

pub fn require_rules(policy: &Policy) -> Result<(), Failure> {
    let allows = policy.is_inspecting() || policy.rules().iter().any(|rule| !rule.is_deny());
    if policy.options().net == Net::Allow && !allows {
        return Err(Failure::config(
            "the policy allows nothing; name a host with --allow example.com, learn the hosts with fence trace, or pass --net none to run with no network",
        ));
    }
    Ok(())
}

/// `dir` is `$XDG_CONFIG_HOME/fence`.
pub fn user(dir: Option<&Path>, here: &Path) -> Layer {
    let mut layer = Layer::default();
    let Some(dir) = dir else { return layer };
    let configs = dir.parent().map(Path::to_owned).into_iter();
    let configs = configs.chain(paths::home().map(|home| home.join(".config")));
    let theirs = configs.map(|config| config.join("ai-sandbox/allow"));
    let mut allow_files: Vec<_> = theirs.chain([dir.join("allow")]).collect();
    allow_files.dedup();
    for path in allow_files {
        add_rules(&mut layer, &path, files::optional(&path));
    }
    let path = dir.join(USER_FILE);
    let origin = Origin {
        label: show(&path),
        base: dir,
        workspace_base: here,
        confined_to: None,
    };
    match files::optional(&path) {
        Ok(Some(bytes)) => agentfile::read(&bytes, &origin, &mut layer),
        Ok(None) => layer.problems.extend(misnamed(dir, USER_FILE, "")),
        Err(problem) => layer.problems.push(problem),
    }
    layer
}

pub fn profile(name: &str, text: &str, here: &Path) -> Layer {
    let mut layer = Layer::default();
    let origin = Origin {
        label: format!("profile {name}").into(),
        base: here,
        workspace_base: here,
        confined_to: None,
    };
    agentfile::read(text.as_bytes(), &origin, &mut layer);
    layer
}

/// `named` is `-c`, which stands in for the Agentfile alone.
pub fn project(dir: &Path, named: Option<&Path>) -> Layer {
    project_part(dir, named, false).0
}

/// Also returns whether there is an Agentfile that omits `network`.
pub fn project_part(dir: &Path, named: Option<&Path>, network_only: bool) -> (Layer, bool) {
    let mut layer = Layer {
        network_only,
        ..Layer::default()
    };
    for file in [AI_SANDBOX_ALLOW, FENCE_ALLOW] {
        let path = dir.join(file);
        if add_rules(&mut layer, &path, files::in_project(dir, &path)) && file == AI_SANDBOX_ALLOW {
            layer.settings.at_project = Some(true);
        }
    }
    for name in fence_presets::REGISTRIES {
        let path = presets::pin_path(dir, name);
        add_rules(&mut layer, &path, files::in_project(dir, &path));
    }
    let path = dir.join(named.unwrap_or(AGENTFILE.as_ref()));
    let is_pipe = path.starts_with("/dev/fd") || path == Path::new("/dev/stdin");
    let base = path.parent().filter(|_| !is_pipe).unwrap_or(dir);
    // A file in another project may be another agent's work.
    let inside = path.starts_with(dir) && !path.iter().any(|part| part == "..");
    let root = if inside { dir } else { base };
    let found = match named {
        None => files::in_project(dir, &path),
        Some(_) if is_pipe => files::named(&path).map(Some),
        Some(_) => files::within(root, &path).map(Some),
    };
    let origin = Origin {
        label: show(named.unwrap_or(AGENTFILE.as_ref())),
        base,
        workspace_base: base,
        confined_to: Some(root),
    };
    let other_fixes = ", name it with -c, or pass --no-config";
    let mut omits_network = false;
    match found {
        Ok(Some(bytes)) => {
            agentfile::read(&bytes, &origin, &mut layer);
            let mut sources = layer.settings.rules.iter().flatten();
            omits_network = sources.all(|it| it.parsed().next().is_none()) && !has_network(&bytes);
        }
        Ok(None) => layer.problems.extend(misnamed(dir, AGENTFILE, other_fixes)),
        Err(problem) => layer.problems.push(problem),
    }
    (layer, omits_network)
}

fn has_network(agentfile: &[u8]) -> bool {
    let root = files::text(agentfile)
        .ok()
        .and_then(|text| yaml::parse(&text).ok()?);
    root.is_some_and(|root| root.pair("network").is_some_and(|(_, it)| !it.is_null()))
}

/// Returns whether the file is there.
fn add_rules(layer: &mut Layer, path: &Path, found: Result<Option<Vec<u8>>, Problem>) -> bool {
    let Some(bytes) = found.transpose() else {
        return false;
    };
    let source = bytes.and_then(|bytes| Source::file(show(path), &bytes));
    layer.settings.rules.push(source);
    true
}

/// To run without a file that its author thinks is read would lose its restrictions unseen.
fn misnamed(dir: &Path, right: &str, other_fixes: &str) -> Option<Problem> {
    let stem = right.trim_end_matches(".yaml").to_lowercase();
    let near = files::list(dir, MAX_ENTRIES).into_iter().find(|path| {
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        let ending = name.trim_start_matches('.').strip_prefix(&stem);
        ending.is_some_and(|ending| ENDINGS.contains(&ending)) && !path.is_dir()
    })?;
    let cause = format!("fence reads only a file called {right}");
    Some(Problem::new(cause, format!("rename it{other_fixes}")).in_file(&near))
}
