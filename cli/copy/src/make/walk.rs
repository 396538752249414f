//! Walks the checkout, and decides for each entry whether it is copied and whether it can come back.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::shown;

use super::survey::{Item, Survey, rest_of};
use super::{Located, Source, repository};
use crate::git::Git;
use crate::ignore::{self, Excludes, Ignore};
use crate::path::RelPath;
use crate::store::{About, Repository};
use crate::tree::{Kind, MAX_DEPTH, MAX_ENTRIES, Stat, Tree, cannot, is_absent};

/// A smaller ignored directory is copied, since the mount point of an overlay cannot be removed.
const LARGE_DIR_ENTRIES: usize = 1000;
const LARGE_DIR_BYTES: u64 = 64 << 20;
const MAX_OVERLAYS: usize = 256;
const MAX_REPOSITORIES: usize = 1000;

struct Walk<'a> {
    survey: Survey,
    source: &'a Source<'a>,
    scratch: &'a Path,
    tracked: BTreeSet<RelPath>,
    budget: usize,
}

pub fn survey(source: &Source, scratch: &Path) -> Result<Survey, Failure> {
    let top = RelPath::default();
    let survey = Survey {
        about: About {
            workspace: source.workspace.into(),
            redact: source.redact.to_vec(),
            left_out: source.absent.clone(),
            protected: source.protected.clone(),
            ..About::default()
        },
        origins: vec![(Tree(source.workspace.into()), top.clone())],
        ..Survey::default()
    };
    let mut walk = Walk {
        survey,
        source,
        scratch,
        tracked: BTreeSet::new(),
        budget: MAX_ENTRIES,
    };
    let ignore = walk.rules_from_above()?;
    walk.sources(&top, ignore, 0)?;
    Ok(walk.survey)
}

impl Walk<'_> {
    /// A workspace that is only a part of a repository gets that one's ignore rules, and no `.git`.
    fn rules_from_above(&mut self) -> Result<Ignore, Failure> {
        let (workspace, top) = (self.source.workspace, RelPath::default());
        let around = workspace.ancestors().find(|dir| dir.join(".git").exists());
        let around = around.filter(|dir| *dir != workspace);
        let Some((dir, found)) = around.and_then(|it| Some((it, (self.source.locate)(it)?))) else {
            return Ok(Ignore::default());
        };
        let prefix = |dir: &Path| RelPath::below(dir, workspace).expect("it lies above");
        let tracked = self.list_tracked(&found, dir)?.into_iter();
        let inside = tracked.filter(|it| it.is_within(&prefix(dir)));
        self.tracked = inside.map(|it| rest_of(&it, &prefix(dir))).collect();
        self.protect(&found);
        // Or a home that is a repository, and ignores everything, would let nothing come back.
        if self.tracked.is_empty() {
            return Ok(Ignore::default());
        }
        let mut files = Vec::from_iter(found.excludes.iter().map(|it| (it.clone(), prefix(dir))));
        let above = workspace
            .ancestors()
            .skip(1)
            .take_while(|it| it.starts_with(dir));
        let above = Vec::from_iter(above.map(|it| (it.join(ignore::FILE), prefix(it))));
        files.extend(above.into_iter().rev());
        Ok(self.start_rules(&top, files))
    }

    fn start_rules(&mut self, dir: &RelPath, files: Vec<(PathBuf, RelPath)>) -> Ignore {
        let read = |(file, prefix): (PathBuf, RelPath)| {
            let file = Tree(file.canonicalize().ok()?);
            let text = file.read(&RelPath::default(), ignore::MAX_FILE).ok()?;
            Some(Excludes { prefix, text })
        };
        let excludes = Vec::from_iter(files.into_iter().filter_map(read));
        let ignore = Ignore::new(dir, &excludes);
        self.survey.about.excludes.insert(dir.clone(), excludes);
        ignore
    }

    fn list_tracked(&self, found: &Located, tree: &Path) -> Result<Vec<RelPath>, Failure> {
        let listed = Git::of_user(&found.gitdir, tree, self.scratch).output(&["ls-files", "-z"]);
        let listed =
            listed.map_err(|it| it.hint(format!("check the repository at {}", shown(tree))))?;
        let paths = listed.split(|byte| *byte == 0).filter(|it| !it.is_empty());
        Ok(paths.map(RelPath::new).collect())
    }

    fn protect(&mut self, found: &Located) {
        let all = found.obeyed.iter().chain([&found.gitdir, &found.common]);
        let inside = all.filter_map(|it| RelPath::below(self.source.workspace, it));
        self.survey
            .about
            .protected
            .extend(inside.filter(|it| !it.is_top()));
    }

    fn sources(&mut self, dir: &RelPath, mut ignore: Ignore, depth: usize) -> Result<(), Failure> {
        let (entries, dot_git) = (self.list(0, dir, depth)?, dir.join(".git"));
        if let Some((_, stat)) = entries.iter().find(|(path, _)| *path == dot_git) {
            ignore = self.repository(dir, stat)?.unwrap_or(ignore);
        }
        ignore.read(&self.survey.origins[0].0, dir, &entries);
        for (path, stat) in entries.into_iter().filter(|(path, _)| *path != dot_git) {
            let is_tracked = match stat.kind {
                Kind::Dir => self.tracked.range(path.inside()).next().is_some(),
                _ => false,
            };
            if is_tracked || self.tracked.contains(&path) || !ignore.covers(&path, stat.kind) {
                self.add(0, &path, stat, true);
                if stat.kind == Kind::Dir {
                    self.sources(&path, ignore.inside(&path), depth + 1)?;
                }
                continue;
            }
            self.survey.about.left_out.insert(path.clone());
            self.ignored(0, &path, stat, depth, true)?;
        }
        Ok(())
    }

    /// Each repository becomes a `.git` directory of its own, wherever the user's is. So no pointer
    /// of a worktree or a submodule has to hold in the sandbox.
    fn repository(&mut self, dir: &RelPath, stat: &Stat) -> Result<Option<Ignore>, Failure> {
        let (tree, place) = (self.survey.origins[0].0.at(dir), dir.join(".git"));
        self.survey.about.left_out.insert(place.clone());
        let Some(found) = (self.source.locate)(&tree) else {
            self.survey.strays.push(place);
            return Ok(None);
        };
        let number = self.survey.repositories.len();
        if number == MAX_REPOSITORIES {
            return Err(too_large(format!("{MAX_REPOSITORIES} repositories")));
        }
        let (kind, mode) = (Kind::Dir, 0o755);
        self.add(
            0,
            &place,
            Stat {
                kind,
                mode,
                ..*stat
            },
            false,
        );
        for (part, takes) in repository::parts(&found) {
            self.survey.origins.push((Tree(part.into()), place.clone()));
            let origin = self.survey.origins.len() - 1;
            for (path, stat) in self.list(origin, &place, 0)? {
                if takes(path.name()) {
                    // Only Git LFS keeps much here, and it renames no directory.
                    let may_overlay = path.name() == b"lfs" && part == tree.join(".git");
                    self.ignored(origin, &path, stat, 0, may_overlay)?;
                }
            }
        }
        let (tracked, mut absent) = (self.list_tracked(&found, &tree)?, Vec::new());
        for path in tracked {
            let whole = dir.join(path.bytes());
            let is_absent = |it: &RelPath| self.source.absent.contains(it);
            if !self.source.absent.is_empty()
                && (is_absent(&whole) || whole.parents().any(|it| is_absent(&it)))
            {
                absent.push(path);
            }
            self.tracked.insert(whole);
        }
        self.protect(&found);
        let files = found
            .excludes
            .iter()
            .map(|it| (it.clone(), RelPath::default()));
        let ignore = self.start_rules(dir, files.collect());
        self.survey.about.repositories.push(Repository {
            path: dir.clone(),
            gitdir: found.gitdir.clone().into(),
            common: found.common.clone().into(),
            objects_at: format!("{}/{number}", self.source.objects_at),
            start: Default::default(),
        });
        self.survey.repositories.push((found, absent));
        Ok(Some(ignore))
    }

    /// For something that the sandbox may use, and that never comes back.
    fn ignored(
        &mut self,
        origin: usize,
        path: &RelPath,
        stat: Stat,
        depth: usize,
        may_overlay: bool,
    ) -> Result<(), Failure> {
        self.add(origin, path, stat, false);
        if stat.kind != Kind::Dir {
            return Ok(());
        }
        // What holds an absent file is copied without it, but the directories in that need not be.
        let holds_absent = self.source.absent.range(path.inside()).next().is_some();
        if may_overlay && !holds_absent && self.suits_overlay(path) {
            self.survey.about.overlays.push(path.clone());
            return Ok(());
        }
        for (path, stat) in self.list(origin, path, depth + 1)? {
            self.ignored(origin, &path, stat, depth + 1, may_overlay && holds_absent)?;
        }
        Ok(())
    }

    fn suits_overlay(&self, path: &RelPath) -> bool {
        let (checkout, mut bytes) = (&self.survey.origins[0].0, 0_u64);
        let walked = checkout.walk(path, LARGE_DIR_ENTRIES, |_, stat| {
            bytes = bytes.saturating_add(stat.len);
            Ok(())
        });
        (walked.is_err() || bytes > LARGE_DIR_BYTES)
            && self.survey.about.overlays.len() < MAX_OVERLAYS
            && (self.source.can_overlay)(&checkout.at(path), self.scratch)
    }

    fn add(&mut self, origin: usize, path: &RelPath, stat: Stat, comes_back: bool) {
        let path = path.clone();
        self.survey.items.push(Item {
            path,
            stat,
            comes_back,
            origin,
        });
    }

    /// By their paths in the copy, and without what is not to be copied.
    fn list(
        &mut self,
        origin: usize,
        dir: &RelPath,
        depth: usize,
    ) -> Result<Vec<(RelPath, Stat)>, Failure> {
        if depth > MAX_DEPTH {
            return Err(too_large(format!("{MAX_DEPTH} levels of directories")));
        }
        let (tree, place) = &self.survey.origins[origin];
        let inner = rest_of(dir, place);
        let entries = match tree.list(&inner, &mut self.budget) {
            Ok(entries) => entries,
            Err(_) if self.budget == 0 => return Err(too_large(format!("{MAX_ENTRIES} files"))),
            Err(error) if is_absent(&error) => Vec::new(),
            Err(error) if error.kind() == ErrorKind::PermissionDenied && !dir.is_top() => {
                self.survey.unreadable.push(dir.clone());
                self.survey.about.left_out.insert(dir.clone());
                Vec::new()
            }
            Err(error) => return Err(cannot("read", &tree.at(&inner))(error)),
        };
        let placed = entries
            .into_iter()
            .map(|(path, stat)| match place.is_top() {
                true => (path, stat),
                false => (place.join(path.bytes()), stat),
            });
        let is_wanted = |(path, stat): &(RelPath, Stat)| {
            stat.kind != Kind::Special && !self.source.absent.contains(path)
        };
        Ok(placed.filter(is_wanted).collect())
    }
}

fn too_large(limit: String) -> Failure {
    Failure::config(format_args!(
        "cannot copy the workspace: it has more than {limit}\nchoose a smaller workspace, or run without --copy"
    ))
}
