//! What in git's files could make git run a command, or fetch from or push to another place.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fence_config::paths::Route;

use super::config::{self, Setting};
use super::{common_dir, gitdir_of, hook_dirs, in_work_tree, inner, keys, path_in};
use crate::workspace::audit::{ANY_ENTRY, Audit, Detail, Finding, MAX_LISTED};
use crate::workspace::autorun;

const LEADS_ELSEWHERE: &str = "now leads git to another directory";
const NEW_HOOK: &str = "is a new or changed hook";
const MOVES_GIT: &str = "that changes where git fetches from or pushes to, so check it before you run git outside the sandbox";

impl Audit {
    pub fn repository(&mut self, entry: &Path) {
        let tree = entry.parent().filter(|_| entry.ends_with(".git"));
        if let Some(tree) = tree {
            let file = tree.join(".gitmodules");
            let settings = self.settings(&file);
            self.destinations(&file, &settings);
        }
        if !entry.symlink_metadata().is_ok_and(|it| it.is_dir()) {
            if let Some(gitdir) = tree.and_then(gitdir_of) {
                self.read.extend(config::files_of(&gitdir));
                self.all_hooks(&gitdir, tree);
            }
            return self.file(entry, LEADS_ELSEWHERE);
        }
        let mut listed = Vec::new();
        let worktrees = inner(entry, "worktrees", &mut listed);
        let modules = inner(entry, "modules", &mut listed);
        // git follows links there, and `inner` does not.
        let mut budget = MAX_LISTED;
        for dir in listed {
            for path in self.list(&dir, &mut budget).into_iter().chain([dir]) {
                if let Ok(target) = path.read_link() {
                    let target = Detail::Value(target.into_os_string().into_encoded_bytes());
                    self.found(&path, LEADS_ELSEWHERE, target);
                }
            }
        }
        self.gitdir(entry, tree);
        for worktree in worktrees {
            self.gitdir(&worktree, None);
        }
        for module in modules {
            self.found(&module, "is a new submodule's repository", Detail::None);
            self.gitdir(&module, None);
        }
    }

    /// These files may all lie outside the workspace, and still name one inside it.
    pub fn git_settings(&mut self, dir: &Path) {
        let around = dir.ancestors().find_map(|it| Some((it, gitdir_of(it)?)));
        let mut files = config::user_files();
        files.push(config::SYSTEM.into());
        if let Some((_, gitdir)) = &around {
            files.extend(config::files_of(gitdir));
        }
        // The next sandbox gets copies of these, so a link here must not change unnoticed.
        for setting in config::usual_files() {
            let (path, what) = (setting.path(dir), "is new or has changed, and git reads it");
            self.file(&path, what);
        }
        self.configs(files, Some(around.map_or(dir, |it| it.0)));
    }

    fn gitdir(&mut self, gitdir: &Path, tree: Option<&Path>) {
        let (file, common) = (gitdir.join("commondir"), common_dir(gitdir));
        self.note(&file);
        if common == gitdir || path_in(&file, "") != Some(common) {
            self.file(&file, LEADS_ELSEWHERE);
        }
        // The older way to define a remote, which git still reads.
        for file in ["remotes", "branches"]
            .map(|it| self.files(&gitdir.join(it)))
            .concat()
        {
            let (what, detail) = (
                format!("defines a remote; {MOVES_GIT}"),
                Detail::File(self.note(&file)),
            );
            self.findings.insert(Finding { file, what, detail });
        }
        self.configs(
            vec![gitdir.join("config"), gitdir.join("config.worktree")],
            tree,
        );
        self.all_hooks(gitdir, tree);
    }

    fn all_hooks(&mut self, gitdir: &Path, tree: Option<&Path>) {
        for hooks in hook_dirs(gitdir, tree) {
            let end = Route::to(&hooks).map_or(hooks.clone(), |it| it.end);
            if tree.is_none_or(|tree| in_work_tree(&end, tree).is_none()) {
                self.hooks(&hooks);
                continue;
            }
            // These may be writable, and a hook may run any file beside it.
            self.note(&hooks);
            for file in self.files(&hooks) {
                let what = match autorun::reason(&file) {
                    // The same words as that audit's, so that they are said once.
                    Some(reason) => Finding::autorun(reason),
                    None => Finding::git(&file, NEW_HOOK).what,
                };
                self.contents(file, what);
            }
        }
    }

    /// Follows every include, whatever its condition. Commands run in `tree`.
    fn configs(&mut self, mut ahead: Vec<PathBuf>, tree: Option<&Path>) {
        // Each include is itself a finding, so nothing hides behind this limit.
        for _ in 0..config::MAX_FILES {
            let Some(file) = ahead.pop() else { break };
            let settings = self.settings(&file);
            self.destinations(&file, &settings);
            for setting in settings.iter().filter(|it| !keys::is_harmless(it)) {
                if keys::is_destination(setting) {
                    // A push to a directory runs that repository's hooks, under its settings.
                    for dir in tree
                        .iter()
                        .flat_map(|it| keys::local_repositories(setting, it))
                    {
                        if !self.read.contains(&dir.join("hooks").join(ANY_ENTRY)) {
                            self.hooks(&dir.join("hooks"));
                            ahead.insert(0, dir.join("config"));
                        }
                    }
                    continue;
                }
                let label = keys::label(setting);
                self.found(
                    &file,
                    &format!("now sets {label}"),
                    Detail::Value(identity(setting, 0)),
                );
                if let Some(included) = setting.included(&file) {
                    ahead.insert(0, included);
                    continue;
                }
                let what = format!("is new or has changed, and {label} names it");
                for path in tree.iter().flat_map(|it| keys::named_paths(setting, it)) {
                    self.note(&path);
                    if path.is_file() || setting.is("init", "templatedir") {
                        self.files(&path).iter().for_each(|it| self.file(it, &what));
                    }
                }
            }
        }
    }

    fn settings(&mut self, file: &Path) -> Vec<Setting> {
        self.note(file);
        config::read(file).unwrap_or_else(|| {
            self.file(file, "has changed and cannot be checked");
            Vec::new()
        })
    }

    fn destinations(&mut self, file: &Path, settings: &[Setting]) {
        let is_origin = |it: &Setting| it.subsection.as_deref() == Some("origin");
        let has_origin =
            (settings.iter()).any(|it| it.section == "remote" && is_origin(it) && it.name == "url");
        let mut counts = BTreeMap::new();
        for setting in settings.iter().filter(|it| keys::is_destination(it)) {
            // Of several values, the order decides which is used.
            let key = (&setting.section, &setting.subsection, &setting.name);
            let position = *counts.entry(key).and_modify(|it| *it += 1).or_insert(0);
            // `git push -u origin` writes down what is git's default anyway.
            if !(setting.name == "remote"
                && setting.value == b"origin"
                && has_origin
                && position == 0)
            {
                self.findings.insert(Finding {
                    file: file.to_owned(),
                    what: format!("now sets {}; {MOVES_GIT}", keys::label(setting)),
                    detail: Detail::Destination(identity(setting, position)),
                });
            }
        }
    }

    /// They are read-only, but one may be a link to a file that is not, or in a repository found late.
    fn hooks(&mut self, dir: &Path) {
        for path in self.list(dir, &mut { MAX_LISTED }) {
            // No hook's name has a dot, which leaves out the samples.
            if (path.file_name()).is_some_and(|name| !name.as_encoded_bytes().contains(&b'.')) {
                self.file(&path, NEW_HOOK);
            }
        }
    }

    /// A finding for as long as the file exists, and a new one whenever it changes.
    fn file(&mut self, file: &Path, what: &str) {
        let stamp = self.note(file);
        if stamp.exists() {
            self.found(file, what, Detail::File(stamp));
        }
    }

    fn found(&mut self, file: &Path, what: &str, detail: Detail) {
        self.findings.insert(Finding {
            detail,
            ..Finding::git(file, what)
        });
    }
}

/// What a setting's label leaves out.
fn identity(setting: &Setting, position: usize) -> Vec<u8> {
    let middle = setting.subsection.as_deref().unwrap_or_default();
    [format!("{position} {middle}\n").as_bytes(), &setting.value].concat()
}
