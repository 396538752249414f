//! Globs as in .gitignore, matched one name at a time, so that a walk enters
//! only the directories in which something could match.

use std::cell::Cell;
use std::ffi::OsStr;

use fence_config::failure::Failure;
use fence_core::text::printable;
use globset::{GlobBuilder, GlobMatcher};

pub struct Patterns(Vec<Pattern>);

struct Pattern {
    /// None is `**`, which is never the last.
    parts: Vec<Option<GlobMatcher>>,
    only_dirs: bool,
    negated: bool,
    matches: Cell<usize>,
}

/// The patterns that are still alive in a directory, each with its next part. Sorted.
pub type Progress = Vec<(usize, usize)>;

impl Patterns {
    pub fn parse(globs: &[String]) -> Result<Self, Failure> {
        let parse = |glob: &String| {
            Pattern::parse(glob).map_err(|cause| {
                Failure::config(format_args!(
                    "redact `{}`: {cause}\nwrite a glob of paths in the workspace, such as .env* or config/*.key",
                    printable(glob)
                ))
            })
        };
        globs.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// How many entries each has matched so far.
    pub fn counts(&self) -> Vec<usize> {
        self.0.iter().map(|it| it.matches.get()).collect()
    }

    pub fn at_root(&self) -> Progress {
        (0..self.0.len()).map(|pattern| (pattern, 0)).collect()
    }

    pub fn hide(&self, file: &std::path::Path) -> bool {
        self.hide_entry(file, false)
    }

    pub fn hide_entry(&self, path: &std::path::Path, is_dir: bool) -> bool {
        let (mut progress, mut names) = (self.at_root(), path.iter().peekable());
        while let Some(name) = names.next() {
            match self.step(&progress, name, is_dir || names.peek().is_some()) {
                (true, _) => return true,
                (false, inside) => progress = inside,
            }
        }
        false
    }

    /// Whether an entry is to be hidden, and the progress inside it.
    pub fn step(&self, progress: &Progress, name: &OsStr, is_dir: bool) -> (bool, Progress) {
        let (mut hidden, mut inside) = (false, Vec::new());
        for &(index, mut part) in progress {
            let pattern = &self.0[index];
            if pattern.parts[part].is_none() {
                // git's own files are many, and a branch may well be called `secrets`.
                if is_dir && name != ".git" {
                    inside.push((index, part));
                }
                part += 1;
            }
            if !pattern.parts[part].iter().any(|glob| glob.is_match(name)) {
                continue;
            }
            if part + 1 < pattern.parts.len() {
                inside.extend(is_dir.then_some((index, part + 1)));
            } else if is_dir || !pattern.only_dirs {
                hidden = !pattern.negated;
                pattern.matches.update(|count| count + 1);
            }
        }
        inside.sort_unstable();
        inside.dedup();
        (hidden, inside)
    }
}

impl Pattern {
    fn parse(text: &str) -> Result<Self, String> {
        let (negated, text) = text
            .strip_prefix('!')
            .map_or((false, text), |it| (true, it));
        let anchored = text.trim_end_matches('/').contains('/');
        let mut names: Vec<_> = (text.split('/'))
            .filter(|name| !["", "."].contains(name))
            .collect();
        if names.is_empty() || names.contains(&"..") || names[0] == "~" {
            return Err("it names nothing inside the workspace".to_owned());
        }
        if !anchored {
            names.insert(0, "**");
        }
        names.dedup_by(|a, b| *a == "**" && *b == "**");
        if let Some(last @ &mut "**") = names.last_mut() {
            *last = "*";
        }
        let part = |name: &str| {
            let glob = GlobBuilder::new(name).backslash_escape(true).build();
            let glob = glob.map_err(|error| error.kind().to_string())?;
            Ok((name != "**").then(|| glob.compile_matcher()))
        };
        Ok(Self {
            parts: names.into_iter().map(part).collect::<Result<_, String>>()?,
            only_dirs: text.ends_with('/'),
            negated,
            matches: Cell::new(0),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hides(globs: &str, file: &str) -> bool {
        let globs: Vec<_> = globs.split(' ').map(str::to_owned).collect();
        Patterns::parse(&globs).unwrap().hide(file.as_ref())
    }

    #[test]
    fn globs_mean_what_they_do_in_gitignore() {
        for (globs, hidden, shown) in [
            (".env", "a/b/.env", "a/.envrc"),
            ("/.env", ".env", "a/.env"),
            ("./.env", ".env", "a/.env"),
            ("a/*.key", "a/x.key", "a/b/x.key"),
            ("a/**/*.key", "a/x.key", "b/a/x.key"),
            ("a/**", "a/b/c", "a"),
            ("keys/", "a/keys/x", "a/keys"),
            (".env* !.env.example", ".env.local", "a/.env.example"),
            ("config", "a/config", ".git/config"),
            (".git/config", ".git/config", "config"),
        ] {
            assert!(hides(globs, hidden), "{globs} {hidden}");
            assert!(!hides(globs, shown), "{globs} {shown}");
        }
        for bad in ["", "/", "../x", "~/.ssh", "[a"] {
            assert!(Patterns::parse(&[bad.to_owned()]).is_err(), "{bad}");
        }
    }
}
