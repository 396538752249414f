//! Under `--copy`, the sandbox gets a private copy wherever it would have had the workspace.

pub mod kept;
mod rules;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::{Mount, RunSpec, Workspace};
use fence_copy::make::{self, Source};
use fence_copy::{Claim, PrivateCopy, RelPath};
use fence_core::text::printable;

pub use self::rules::snapshot;
use super::provided::PLACE;
use super::redact::Redaction;
use super::{git, guards};
use crate::{messages, state};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

/// The copy that a run has.
pub struct InUse {
    copy: PrivateCopy,
    claim: Claim,
    /// What the user calls the run.
    label: String,
}

/// A directory of the checkout, with the sandbox's changes kept apart from it.
pub struct Overlay {
    /// The targets of two of the layout's mounts: the directory, and one that holds `upper` and `work`.
    pub lower: PathBuf,
    pub layer: PathBuf,
    pub targets: Vec<PathBuf>,
    pub writable: bool,
}

/// What the copy adds to the layout.
pub(super) struct Plan<'a> {
    pub spec: &'a RunSpec,
    pub workspace: &'a Workspace,
    pub places: &'a [PathBuf],
    pub state: &'a Path,
    pub redaction: Option<&'a Redaction>,
    pub warnings: &'a mut Vec<String>,
}

#[derive(Default)]
pub(super) struct Planned {
    pub in_use: Option<InUse>,
    pub mounts: Vec<Mount>,
    pub overlays: Vec<Overlay>,
    /// The checkout's directories that the overlays show.
    pub shown_live: Vec<PathBuf>,
}

impl Plan<'_> {
    /// Without a run's id this is a dry run, and nothing is made.
    pub fn make(self, run: Option<&str>) -> Result<Planned, Failure> {
        self.refuse_other_ways_in()?;
        let reused = self.spec.settings.reuse_copy.as_deref();
        let reused = reused.map(|it| self.find_reusable(it)).transpose()?;
        let name = self.spec.settings.name.as_deref();
        let (copy, claim, run) = match (run, reused) {
            (Some(run), Some((mut copy, claim))) => {
                copy.reuse(run, name, &claim)?;
                for index in 0..copy.about.overlays.len() {
                    let used = copy.layer(index).join("work/work");
                    state::remove_tree(&used).map_err(state::cannot_write(&used))?;
                }
                (copy, claim, run)
            }
            (Some(run), None) => {
                let made = self
                    .make_new(run)
                    .inspect_err(|_| _ = kept::clear_rubbish())?;
                self.warnings.extend(made.warnings);
                (made.copy, made.claim, run)
            }
            (None, Some((copy, _))) => return Ok(self.show(&copy)),
            (None, None) => {
                let (dir, about) = (PrivateCopy::dir_of("RUN")?, Default::default());
                return Ok(self.show(&PrivateCopy { dir, about }));
            }
        };
        let (planned, label) = (self.show(&copy), name.unwrap_or(run).to_owned());
        let in_use = Some(InUse { copy, claim, label });
        Ok(Planned { in_use, ..planned })
    }

    fn refuse_other_ways_in(&self) -> Result<(), Failure> {
        let mut checkout = vec![self.workspace.path.clone()];
        checkout.extend(git::locate(&self.workspace.path).map(|it| it.common));
        let mut writable = self.spec.files.mounts.iter().filter(|it| it.writable);
        let is_way_in = |it: &&Mount| {
            !it.source.starts_with(self.state) && checkout.iter().any(|dir| overlaps(it, dir))
        };
        match writable.find(is_way_in) {
            None => Ok(()),
            Some(mount) => Err(Failure::config(format_args!(
                "cannot use --copy with a writable mount of {}: the command could change the checkout through it\n\
                 make the mount read-only, or drop it",
                shown(&mount.source)
            ))),
        }
    }

    fn make_new(&self, run: &str) -> Result<make::Made, Failure> {
        let workspace = &self.workspace.path;
        kept::restore(workspace)?;
        let inside = |paths: Vec<PathBuf>| -> BTreeSet<_> {
            (paths.iter().filter_map(|it| RelPath::below(workspace, it))).collect()
        };
        let hidden = self.redaction.into_iter().flat_map(Redaction::hidden);
        let source = Source {
            workspace,
            redact: &self.spec.files.redact,
            absent: inside(hidden.cloned().chain([self.state.to_owned()]).collect()),
            protected: inside(guards::user_policies()),
            locate: &git::locate,
            can_overlay: &|dir, scratch| self.spec.backend.is_native() && can_overlay(dir, scratch),
            objects_at: &format!("{PLACE}/objects"),
        };
        let mut said = Instant::now();
        let mut progress = |done, all| {
            if said.elapsed() > PROGRESS_EVERY && !self.spec.quiet {
                messages::say(format_args!("copying the workspace: {done} of {all} files"));
                said = Instant::now();
            }
        };
        let name = self.spec.settings.name.as_deref();
        let made = make::make(&source, (run, name), &mut progress, messages::bytes)?;
        messages::debug("the copy is made");
        Ok(made)
    }

    fn find_reusable(&self, selector: &str) -> Result<(PrivateCopy, Claim), Failure> {
        let (run, copy) = kept::find(Some(selector))?;
        let refuse = |why: String| {
            Failure::usage(format_args!(
                "cannot reuse the copy of {}: {why}",
                run.label()
            ))
        };
        let claim = Claim::on(&copy.dir)?;
        let claim = claim.ok_or_else(|| {
            refuse("a live run has it\n`fence exec` runs a command beside that one".into())
        })?;
        let mut globs = self.spec.files.redact.iter();
        if copy.workspace() != self.workspace.path {
            Err(refuse(format!(
                "it is a copy of {}\nrun fence there",
                shown(copy.workspace())
            )))
        } else if let Some(glob) = globs.find(|it| !copy.about.redact.contains(it)) {
            Err(refuse(format!(
                "it was made without redact `{}`, so it may hold such files\napply it, and make a new copy",
                printable(glob)
            )))
        } else if !copy.about.overlays.is_empty() && !self.spec.backend.is_native() {
            Err(refuse(
                "it has overlays, which a container cannot show\nuse --backend native".into(),
            ))
        } else {
            Ok((copy, claim))
        }
    }

    fn show(&self, copy: &PrivateCopy) -> Planned {
        let (mut planned, writable) = (Planned::default(), self.workspace.writable);
        let mut mount = |source, target, writable| {
            planned.mounts.push(Mount {
                source,
                target,
                writable,
            });
        };
        (self.places.iter()).for_each(|place| mount(copy.tree(), place.clone(), writable));
        for repository in copy
            .about
            .repositories
            .iter()
            .filter(|it| is_real(&it.objects()))
        {
            mount(
                repository.objects(),
                repository.objects_at.clone().into(),
                false,
            );
        }
        for (index, path) in copy.about.overlays.iter().enumerate() {
            let (lower, point) = (
                self.workspace.path.join(path.as_path()),
                copy.tree().join(path.as_path()),
            );
            // Since the copy was made, the user may have removed the one, and a sandbox moved the other.
            if !is_real(&lower) || !is_real(&point) {
                continue;
            }
            let parts = PathBuf::from(format!("{PLACE}/overlays/{index}"));
            mount(lower.clone(), parts.join("lower"), false);
            mount(copy.layer(index), parts.join("layer"), true);
            planned.shown_live.push(lower);
            planned.overlays.push(Overlay {
                lower: parts.join("lower"),
                layer: parts.join("layer"),
                targets: self
                    .places
                    .iter()
                    .map(|it| it.join(path.as_path()))
                    .collect(),
                writable,
            });
        }
        planned
    }
}

/// An engine would follow a link, which an earlier sandbox could have planted.
fn is_real(dir: &Path) -> bool {
    dir.is_dir() && dir.canonicalize().is_ok_and(|it| it == dir)
}

pub(super) fn overlaps(mount: &Mount, dir: &Path) -> bool {
    mount.source.starts_with(dir) || dir.starts_with(&mount.source)
}

#[cfg(target_os = "linux")]
use super::overlay::works as can_overlay;

#[cfg(not(target_os = "linux"))]
fn can_overlay(_: &Path, _: &Path) -> bool {
    false
}

/// The id of the run whose scratch directory this is.
pub(super) fn run_of(scratch: &Path) -> &str {
    let name = scratch.file_name().and_then(|it| it.to_str());
    name.expect("it is named after its run")
}

impl InUse {
    pub(super) fn holds(&self, path: &Path) -> bool {
        path.starts_with(&self.copy.dir)
    }

    /// Call it once the sandbox has ended. Returns the lines for the exit summary.
    pub fn finish(self) -> String {
        let Self { copy, claim, label } = self;
        let (is_spent, text) = match snapshot(&copy) {
            Err(failure) => (false, failure.to_string()),
            Ok(it) if it.is_spent() => {
                (true, "the private copy has no changes to apply".to_owned())
            }
            Ok(it) => (
                false,
                format!(
                    "the private copy has {}\n{}",
                    kept::describe(&it),
                    kept::next_steps(&label)
                ),
            ),
        };
        if let Err(failure) = copy.set_status(is_spent, &claim) {
            messages::warn(failure);
        }
        drop(claim);
        kept::remove_spent(kept::KEPT_SPENT);
        text
    }
}
