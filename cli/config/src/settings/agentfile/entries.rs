//! The keys whose values have a shape of their own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fence_presets::profiles;

use super::reader::Reader;
use crate::problem::{Problem, show};
use crate::rules::{RuleList, Source, Sources};
use crate::settings::{Unset, Variable};
use crate::values::{self, Home, Notify, Seccomp};
use crate::yaml::{Node, Value};
use crate::{files, locate};

pub const MOUNT: [&str; 4] = ["source", "target", "readonly", "read_only"];
pub const ENV: [&str; 2] = ["name", "value"];
pub const PASSTHROUGH: [&str; 2] = ["name", "required"];
pub const HOME: [&str; 1] = ["shared"];
pub const HOMES: [&str; 2] = ["workspace", "ephemeral"];

const SHELL_OPERATORS: [&str; 6] = ["&&", "||", "|", ";", ">", "<"];

impl Reader<'_> {
    pub fn words(&mut self, node: &Node) -> Option<Vec<String>> {
        if let Value::List(items) = &*node.value {
            let words = items
                .iter()
                .filter(|item| item.plain() != Some(""))
                .map(|item| self.line(item).map(str::to_owned));
            return words.collect::<Vec<_>>().into_iter().collect();
        }
        let Some(words) = shlex::split(self.text(node)?) else {
            let fix = "close it, or write a list of words";
            return self.fail(node, "a quote is never closed", fix);
        };
        if words.iter().any(|word| SHELL_OPERATORS.contains(&&**word)) {
            self.warn(node, "no shell reads this, so && or | is a plain argument; write [sh, -c, \"...\"] for one");
        }
        Some(words)
    }

    pub fn command(&mut self, node: &Node) -> Option<Vec<String>> {
        match self.words(node)? {
            words if words.first().is_some_and(String::is_empty) => {
                self.fail(node, "the program's name is empty", "name one")
            }
            words => Some(words).filter(|words| !words.is_empty()),
        }
    }

    /// The command runs outside the sandbox, so no file that an agent can write may name it.
    pub fn users_own(&mut self, node: &Node) -> Option<()> {
        if self.origin.confined_to.is_some() {
            let cause = "a project's file cannot name a command that runs outside the sandbox, or say when it runs";
            return self.fail(node, cause, "move the key to ~/.config/fence/config.yaml");
        }
        Some(())
    }

    pub fn notify(&mut self, node: &Node) -> Option<Notify> {
        self.users_own(node)?;
        let words = self.words(node)?;
        self.check(node, Notify::of_words(words))
    }

    pub fn rules(&mut self, node: &Node, list: RuleList) -> Sources {
        self.list(node, |reader, item| {
            let text = reader.text(item)?;
            let source = Source::value(reader.place(item), list, text, reader.excerpt(item));
            reader.check(item, source).map(Ok)
        })
    }

    pub fn allow_files(&mut self, node: &Node) -> Sources {
        self.list(node, |reader, item| {
            let path = reader.path(item)?;
            Some(match reader.origin.confined_to {
                Some(project) => files::within(project, &path)
                    .and_then(|bytes| Source::file(show(&path), &bytes)),
                None => Source::named(&path),
            })
        })
    }

    fn path_text<'n>(&mut self, node: &'n Node) -> Option<&'n str> {
        match self.line(node)? {
            "" => self.fail(node, "the path is empty", "name one"),
            _ if node.is_null() => self.fail(
                node,
                "YAML reads this as nothing",
                "for the home, write \"~\" in quotes",
            ),
            text => Some(text),
        }
    }

    pub fn path(&mut self, node: &Node) -> Option<PathBuf> {
        let path = Path::new(self.path_text(node)?);
        Some(locate::on_host(path, self.origin.base))
    }

    pub fn target(&mut self, node: &Node) -> Option<PathBuf> {
        let target = locate::target(self.path_text(node)?.as_ref());
        self.check(node, target)
    }

    pub fn workspace(&mut self, node: &Node) -> Option<PathBuf> {
        let found = expanded(self.path_text(node)?, self.origin.workspace_base)
            .and_then(|path| locate::directory(&path));
        self.check(node, found)
    }

    pub fn mounts(&mut self, node: &Node) -> Vec<locate::Requested> {
        self.list(node, Self::mount)
    }

    fn mount(&mut self, node: &Node) -> Option<locate::Requested> {
        let (base, place) = (self.origin.base, self.place(node));
        let Some(pairs) = self.pairs(node) else {
            let mount = locate::mount_spec(self.line(node)?.as_ref(), place, |path| {
                expanded(&path.to_string_lossy(), base)
            });
            return self.check(node, mount);
        };
        let [source, target, readonly, read_only] = self.fields(pairs, MOUNT);
        let target = target
            .filter(|target| target.plain() != Some(""))
            .map(|target| self.target(&target));
        let read_only: Vec<_> = [readonly, read_only]
            .iter()
            .flatten()
            .filter_map(|flag| self.flag(flag))
            .collect();
        let source =
            source.or_else(|| self.fail(node, "the mount has no source", "add source: PATH"))?;
        let mount = expanded(self.path_text(&source)?, base).and_then(|path| {
            locate::mount(path, target.flatten(), !read_only.contains(&true), place)
        });
        self.check(&source, mount)
    }

    /// A glob that was misread would hide nothing, and nobody would notice.
    pub fn redact(&mut self, node: &Node) -> Vec<String> {
        let mut globs = Vec::new();
        for item in self.items(node) {
            let Some(text) = self.line(&item) else {
                continue;
            };
            for glob in text.lines().map(str::trim).filter(|glob| !glob.is_empty()) {
                let several = glob.starts_with('-')
                    || glob.contains(", ")
                    || glob.contains(',') && !glob.contains('{');
                if several && item.plain().is_some() {
                    let fix = "start each entry with \"- \", or put it in quotes if it is one";
                    self.report(&item, "it looks like a list, but is one glob", fix);
                } else if let Err(error) = globset::Glob::new(glob) {
                    let cause = format!("it is not a glob: {}", error.kind());
                    self.report(&item, cause, "write one such as \"**/*.pem\"");
                } else {
                    globs.push(glob.to_owned());
                }
            }
        }
        globs
    }

    pub fn profile(&mut self, node: &Node) -> Option<String> {
        let found = profiles::get(self.text(node)?).map(|agent| agent.name.to_owned());
        let names: Vec<_> = profiles::AGENTS.iter().map(|agent| agent.name).collect();
        let fix = format!("write one of {}", names.join(", "));
        found.or_else(|| self.fail(node, "there is no such profile", fix))
    }

    pub fn home(&mut self, node: &Node) -> Option<Home> {
        let Some(pairs) = self.pairs(node) else {
            return match self.text(node)? {
                "workspace" => Some(Home::Kept),
                "ephemeral" => Some(Home::Ephemeral),
                _ => self.fail(
                    node,
                    "there is no such choice",
                    "write workspace, ephemeral or {shared: NAME}",
                ),
            };
        };
        let [name] = self.fields(pairs, HOME);
        let name = name
            .or_else(|| self.fail(node, "the shared home has no name", "write {shared: NAME}"))?;
        self.parsed(&name, values::name).map(Home::Shared)
    }

    pub fn seccomp(&mut self, node: &Node) -> Option<Seccomp> {
        match self.text(node)? {
            "" | "default" => Some(Seccomp::Default),
            "unconfined" => Some(Seccomp::Unconfined),
            _ => match self.path(node)?.canonicalize() {
                Ok(path) if path.is_file() => Some(Seccomp::Profile(path)),
                _ => self.fail(
                    node,
                    "there is no such file",
                    "write default, unconfined, or the path of a JSON profile",
                ),
            },
        }
    }

    pub fn labels(&mut self, node: &Node) -> BTreeMap<String, String> {
        self.assignments(node, values::label)
    }

    /// `{KEY: VALUE}` or `[KEY=VALUE]`.
    pub fn assignments(
        &mut self,
        node: &Node,
        parse: fn(&str) -> Result<(String, String), Problem>,
    ) -> BTreeMap<String, String> {
        match self.pairs(node) {
            Some(pairs) => {
                let pair = |(key, value): &(Node, Node)| {
                    let value = self.text(value)?;
                    self.parsed(key, |key| parse(&format!("{key}={value}")))
                };
                pairs.iter().filter_map(pair).collect()
            }
            None => self.each(node, parse).into_iter().collect(),
        }
    }

    /// `[{name, value}]`, `[NAME=VALUE]` or `{NAME: VALUE}`.
    pub fn env(&mut self, node: &Node) -> Vec<Variable> {
        self.secret = true;
        let is_entry = node.pair("name").is_some();
        if !is_entry && let Some(pairs) = self.pairs(node) {
            let variable = |(name, value): &(Node, Node)| self.variable(name, Some(value));
            return pairs.iter().filter_map(variable).collect();
        }
        self.list(node, Self::env_entry)
    }

    fn env_entry(&mut self, node: &Node) -> Option<Variable> {
        const FIX: &str = "write {name: NAME, value: VALUE}; to pass a variable of yours, list it in agent.env_passthrough";
        if let Some(pairs) = self.pairs(node) {
            let [name, value] = self.fields(pairs, ENV);
            let name = name.or_else(|| self.fail(node, "the entry has no name", FIX))?;
            return self.variable(&name, value.as_ref());
        }
        match self.line(node)?.split_once('=') {
            Some((name, value)) if values::is_variable(name) => {
                Some(Variable::Set(name.into(), value.into()))
            }
            _ => self.fail(node, "the entry is not a name and a value", FIX),
        }
    }

    fn variable(&mut self, name: &Node, value: Option<&Node>) -> Option<Variable> {
        let value = value.map_or(Some(""), |value| self.text(value));
        match self.text(name)? {
            text if values::is_variable(text) => Some(Variable::Set(text.into(), value?.into())),
            _ => self.fail(
                name,
                "it is not a variable's name",
                "use letters, digits and underscores",
            ),
        }
    }

    pub fn passthrough(&mut self, node: &Node) -> Vec<Variable> {
        // Someone may well write NAME=VALUE here.
        self.secret = true;
        self.list(node, Self::passed).concat()
    }

    fn passed(&mut self, item: &Node) -> Option<Vec<Variable>> {
        let Some(pairs) = self.pairs(item) else {
            return self.pass(item, Unset::Warning);
        };
        let [name, required] = self.fields(pairs, PASSTHROUGH);
        let unset = match required.and_then(|required| self.flag(&required)) {
            Some(true) => Unset::Error,
            Some(false) => Unset::Fine,
            None => Unset::Warning,
        };
        let fix = "write {name: NAME, required: true}";
        let name = name.or_else(|| self.fail(item, "the entry has no name", fix))?;
        self.pass(&name, unset)
    }

    fn pass(&mut self, node: &Node, unset: Unset) -> Option<Vec<Variable>> {
        let names = self
            .text(node)?
            .split(|c: char| c == ',' || c.is_whitespace());
        let variable = |name: &str| {
            let glob = globset::Glob::new(name)
                .ok()
                .filter(|_| values::is_variable(&name.replace(['*', '?', '[', ']', '!'], "_")));
            match glob {
                _ if values::is_variable(name) => Some(Variable::Pass {
                    name: name.into(),
                    unset,
                    place: self.place(node),
                }),
                Some(_) if unset == Unset::Error => {
                    self.fail(node, "a glob cannot be required", "name the variable")
                }
                Some(glob) => Some(Variable::Glob(glob)),
                None => self.fail(
                    node,
                    "it is not a variable's name, or a glob",
                    "write NAME or PREFIX_*, with no $; values belong in env",
                ),
            }
        };
        names
            .filter(|name| !name.is_empty())
            .map(variable)
            .collect()
    }

    pub fn env_files(&mut self, node: &Node) -> Vec<Variable> {
        let named = self.origin.confined_to.is_none();
        self.list(node, |reader, item| {
            reader.path(item).map(|path| Variable::File { path, named })
        })
    }
}

fn expanded(text: &str, base: &Path) -> Result<PathBuf, Problem> {
    Ok(locate::on_host(&locate::with_variables(text)?, base))
}
