//! Brings the user's own instructions, skills and settings for the profile's agent.
//!
//! Files are copied for the run and mounted read-only, so no sandbox has a path to the host's. Settings
//! go into the sandbox's own files, since an agent rewrites those.

mod files;
mod report;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths;
use fence_config::profiles::host_config::{Chosen, FirstRun, HostConfig, SettingsFile};
use fence_config::profiles::is_login;
use fence_config::spec::{Mount, RunSpec};

use self::files::{Finder, Why};
use self::report::Report;
use super::provided::Provided;
use super::shares::below;
use super::{is_redacted, untrusted};
use crate::messages;
use crate::state::cannot_write;
use crate::sys::files::set_mode;

/// For a whole run. A remote engine gets the files in one message, of at most 64 MiB.
const MAX_MOUNTS: usize = 300;
const MAX_BYTES: u64 = 48 << 20;
const IN_THE_WAY: Why = "a link or another file is in its way in the sandbox's home";

pub struct Plan<'a> {
    pub spec: &'a RunSpec,
    /// All the others, the home among them.
    pub shares: &'a [Mount],
    pub home: &'a Mount,
    pub cwd: &'a Path,
    pub state: &'a Path,
    pub provided: &'a Provided,
}

#[derive(Default)]
struct Brought {
    mounts: Vec<Mount>,
    bytes: u64,
    report: Report,
}

impl Plan<'_> {
    /// Returns the mounts to add.
    pub fn bring(&self, warnings: &mut Vec<String>) -> Result<Vec<Mount>, Failure> {
        if !self.spec.settings.host_config() {
            return Ok(Vec::new());
        }
        let profile = self.spec.settings.profile.as_deref().unwrap_or_default();
        let Some(config) = HostConfig::of(profile) else {
            let line = "agent.host_config brings nothing, since the profile is not claude-code, codex or gemini";
            warnings.push(line.to_owned());
            return Ok(Vec::new());
        };
        let mut brought = Brought::default();
        self.bring_files(&config, &mut brought)?;
        if !self.provided.dry {
            for file in &config.settings {
                self.bring_settings(&config, file, &mut brought.report);
            }
            let line = brought.report.line(profile).filter(|_| !self.spec.quiet);
            line.into_iter().for_each(messages::say);
        }
        Ok(brought.mounts)
    }

    fn bring_files(&self, config: &HostConfig, brought: &mut Brought) -> Result<(), Failure> {
        let Some(folder) = config.on_host("").and_then(|it| paths::real(&it).ok()) else {
            return Ok(());
        };
        let wholes = config.files.iter().map(|it| it.trim_end_matches("/*"));
        let finder = Finder {
            brought: wholes.map(|it| folder.join(it)).collect(),
            folder,
            is_secret: &|path| self.is_secret(path),
        };
        for pattern in &config.files {
            let (dir, ending) = match pattern.split_once('*') {
                Some((dir, ending)) => (dir, Some(ending)),
                None => (pattern.as_str(), None),
            };
            let Some(source) = config.on_host(dir).filter(|it| it.exists()) else {
                continue;
            };
            let mut names = vec![PathBuf::new()];
            if let Some(ending) = ending {
                if let Err(why) = files::real(&source) {
                    brought.report.leave(pattern, why);
                    continue;
                }
                names = files::names(&source);
                names.retain(|it| !files::is_hidden(it) && it.to_string_lossy().ends_with(ending));
            }
            for name in names {
                let item = Item {
                    name: below(dir.as_ref(), &name),
                    source: below(&source, &name),
                    target: below(&config.inside(dir), &name),
                };
                match self.bring_item(&finder, &item, brought)? {
                    Ok(false) => {}
                    Ok(true) => match dir.strip_suffix('/') {
                        Some(dir) => brought.report.bring(dir.to_owned(), 1),
                        None => brought.report.bring(item.name.display().to_string(), 0),
                    },
                    Err(why) => brought.report.leave(item.name.display(), why),
                }
            }
        }
        Ok(())
    }

    /// Returns whether it held anything, or why it is left.
    fn bring_item(
        &self,
        finder: &Finder<'_>,
        item: &Item,
        brought: &mut Brought,
    ) -> Result<Result<bool, Why>, Failure> {
        let Some(point) = self.own_path(&item.target) else {
            return Ok(Ok(false));
        };
        let tree = match finder.tree(&item.source) {
            Ok(tree) => tree,
            Err(why) => return Ok(Err(why)),
        };
        if brought.mounts.len() == MAX_MOUNTS || brought.bytes + tree.bytes > MAX_BYTES {
            return Ok(Err("there is too much before it"));
        }
        brought.report.has_hidden_files |= tree.has_hidden_files;
        for (path, why) in &tree.left {
            brought.report.leave(item.name.join(path).display(), why);
        }
        let (top, mut source) = (format!("host-config/{}", brought.mounts.len()), None);
        for (path, real) in &tree.files {
            let bytes = match files::read(real) {
                Ok(bytes) => bytes,
                Err(why) => {
                    brought.report.leave(below(&item.name, path).display(), why);
                    continue;
                }
            };
            let is_dir = !path.as_os_str().is_empty();
            let fits = |it: fs::Metadata| if is_dir { it.is_dir() } else { it.is_file() };
            if source.is_none()
                && !self.provided.dry
                && !untrusted::make(&point, is_dir).is_ok_and(fits)
            {
                return Ok(Err(IN_THE_WAY));
            }
            let copy = source.get_or_insert(self.provided.dir("host-config")?.with_file_name(&top));
            self.write(&below(copy, path), &bytes, files::is_executable(real))?;
        }
        let Some(source) = source else {
            return Ok(Ok(false));
        };
        brought.bytes += tree.bytes;
        brought.mounts.push(Mount {
            source,
            target: item.target.clone(),
            writable: false,
        });
        Ok(Ok(true))
    }

    fn write(&self, path: &Path, bytes: &[u8], is_executable: bool) -> Result<(), Failure> {
        if self.provided.dry {
            return Ok(());
        }
        self.provided
            .dir(path.parent().expect("it is below the top"))?;
        let mode = if is_executable { 0o755 } else { 0o644 };
        (fs::write(path, bytes).and_then(|()| set_mode(path, mode))).map_err(cannot_write(path))
    }

    fn bring_settings(&self, config: &HostConfig, file: &SettingsFile, report: &mut Report) {
        let Some(own) = self.own_path(&config.inside(&file.file)) else {
            return;
        };
        let places = [&file.file].into_iter().chain(&file.or);
        let source = (places.filter_map(|it| config.on_host(it))).find(|it| it.exists());
        let workspace = self.spec.files.workspace.as_ref();
        let project = workspace.map_or(&self.spec.project, |it| &it.path);
        let choose = |it: PathBuf| file.choose(&files::read(&files::real(&it)?)?, project);
        let chosen = source.map(choose).transpose().unwrap_or_else(|why| {
            report.leave(&file.file, why);
            None
        });
        let chosen = chosen.unwrap_or_default();
        match self.merge(file, &own, &chosen) {
            Ok(()) => report.settings.extend(chosen.brought),
            Err(why) => report.leave(&file.file, why),
        }
        report.left_settings.extend(chosen.left);
        report.servers.extend(chosen.servers);
    }

    fn merge(&self, file: &SettingsFile, own: &Path, chosen: &Chosen) -> Result<(), Why> {
        let before = match untrusted::read(own) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.map_err(|_| IN_THE_WAY)?,
        };
        let first_run = FirstRun {
            cwd: self.cwd,
            env: &self.spec.env,
            has_login: self.shares.iter().any(is_login),
        };
        match file.merged(&before, chosen, &first_run) {
            Ok(None) => Ok(()),
            Ok(Some(after)) => untrusted::replace(own, &after).map_err(|_| IN_THE_WAY),
            Err(_) => Err("fence cannot parse the sandbox's own"),
        }
    }

    /// Where a path of the sandbox's lies in its home or login. None if the user mounts something there.
    fn own_path(&self, target: &Path) -> Option<PathBuf> {
        let is_own = |it: &Mount| it == self.home || is_login(it);
        let overlaps =
            |it: &&Mount| target.starts_with(&it.target) || it.target.starts_with(target);
        let around = || self.shares.iter().filter(overlaps);
        let inner = around().max_by_key(|it| it.target.components().count())?;
        let rest = target.strip_prefix(&inner.target).ok()?;
        around().all(is_own).then(|| inner.source.join(rest))
    }

    fn is_secret(&self, path: &Path) -> bool {
        let (workspace, globs) = (self.spec.files.workspace.as_ref(), &self.spec.files.redact);
        let in_workspace = workspace.and_then(|it| path.strip_prefix(&it.path).ok());
        path.starts_with(self.state) || in_workspace.is_some_and(|it| is_redacted(globs, it))
    }
}

/// A file or a folder that becomes one mount.
struct Item {
    name: PathBuf,
    source: PathBuf,
    target: PathBuf,
}
