//! Reads flags and files into layers of settings and a policy, or into a list of
//! what is wrong with them. Nothing here prints.

mod agentfile;
mod collect;
pub mod dotenv;
mod excerpt;
pub mod files;
mod flags;
mod layers;
pub mod locate;
pub mod presets;
mod print;
mod problem;
mod settings;
mod sources;
#[cfg(test)]
mod tests;
pub mod values;
pub mod yaml;

use std::collections::HashSet;
use std::path::Path;

use fence_core::policy::{Net, Options, Policy};
use fence_core::rule::Rule;

pub use self::agentfile::schema;
use self::collect::Collector;
pub use self::flags::{flags, shown_name};
pub use self::layers::{profile, project, project_part, user};
pub use self::print::print;
pub use self::problem::{Place, Problem, show};
pub use self::settings::{Layer, Settings, Unset, Variable};

#[derive(Default)]
pub struct Layers {
    pub user: Layer,
    pub profile: Layer,
    pub project: Layer,
    pub flags: Layer,
}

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
    /// Printable lines that start with `warning: ` or `note: `.
    pub remarks: Vec<String>,
}

impl Layers {
    pub fn merged(&self) -> Settings {
        let mut all = Settings::default();
        for layer in [&self.user, &self.profile, &self.project, &self.flags] {
            all.add(&layer.settings);
        }
        all
    }

    /// Takes the layers' rules, and reports every problem at once. A bad entry is
    /// never skipped: it might have been a deny.
    pub fn load(
        &mut self,
        options: Options,
        user_dir: Option<&Path>,
    ) -> Result<Loaded, Vec<Problem>> {
        let mut collector = Collector::new(user_dir);
        collector.take_pins(&mut self.project.rules);
        let mut remarks = Vec::new();
        for (layer, in_project) in [
            (&mut self.user, false),
            (&mut self.profile, false),
            (&mut self.project, true),
            (&mut self.flags, false),
        ] {
            collector.in_project = in_project;
            let problems = layer.problems.drain(..).map(Err);
            for source in problems.chain(layer.rules.drain(..)) {
                collector.add(source, false);
            }
            remarks.append(&mut layer.warnings);
        }
        let problems = collector.take_problems();
        if !problems.is_empty() {
            return Err(problems);
        }
        let first_allow = collector.rules.iter().position(|rule| !rule.is_deny());
        match (options.net, first_allow) {
            // What the rules would have opened no longer matters.
            (Net::None, Some(first)) => remarks.push(format!(
                "note: {}: allow rules are unused under --net none",
                collector.origins[first]
            )),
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
}

/// The known word that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    /// Longer words are near nothing, and costly to compare.
    const MAX_WORD: usize = 64;
    let known = known.into_iter().filter(|_| word.len() <= MAX_WORD);
    let (distance, near) = known
        .map(|known| (strsim::damerau_levenshtein(word, known), known))
        .min()?;
    (distance <= word.len().div_ceil(3)).then_some(near)
}

/// A file's text, however it was saved, with plain line ends.
pub fn text(bytes: &[u8]) -> Result<String, Problem> {
    use fence_core::allowfile::{self, FileError};
    if bytes.len() > allowfile::MAX_BYTES {
        return Err(Problem::new(
            FileError::TooLarge,
            "check that it is the right file",
        ));
    }
    let text = fence_core::encoding::decode(bytes);
    let text = text.map_err(|error| Problem::new(error, error.fix()))?;
    Ok(text
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}
