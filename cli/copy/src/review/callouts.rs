//! Finds the changes that the user should look at first.

use std::collections::BTreeMap;
use std::io::{self, Read};

use fence_config::paths;
use fence_core::text::printable;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::commits::Touched;
use super::compare::PROTECTED;
use super::{Rules, Snapshot};
use crate::contents::{Entry, Held};
use crate::path::RelPath;
use crate::tree::Kind;

const LINK: &str = "120000";
const EXECUTABLE: &str = "100755";
const SUBMODULE: &str = "160000";
const ABSENT: &str = "000000";

pub struct Callout {
    pub path: RelPath,
    pub why: String,
    /// Whether it is about the commits, and not about the files.
    pub in_commits: bool,
}

struct Judge<'a> {
    snapshot: &'a Snapshot<'a>,
    rules: &'a dyn Rules,
    /// By where they lead: the links of the start through which the host would run something.
    aliases: BTreeMap<RelPath, &'static str>,
}

/// Also fills in each `unlike_files`.
pub fn find(
    snapshot: &mut Snapshot,
    links: &[(RelPath, Entry)],
    rules: &dyn Rules,
) -> io::Result<Vec<Callout>> {
    let mut aliases = BTreeMap::new();
    for (path, entry) in links {
        if let Some(why) = rules.why_run(path.as_path(), true) {
            let end = end_of(snapshot, path, &snapshot.old.get(*entry).bytes()?);
            aliases.extend(end.map(|end| (end, why)));
        }
    }
    let judge = Judge {
        snapshot,
        rules,
        aliases,
    };
    let (mut callouts, mut unlike) = (Vec::new(), Vec::new());
    let mut add = |path: &RelPath, why: Option<String>, in_commits| {
        let path = path.clone();
        callouts.extend(why.map(|why| Callout {
            path,
            why,
            in_commits,
        }));
    };
    for change in snapshot.files() {
        let mode = |side: Option<Entry>| side.map_or(ABSENT, |it| it.git_mode());
        let new = change.new.map(|it| snapshot.new.get(it));
        if let (Some(old), Some(entry)) = (change.old, change.new)
            && is_binary(snapshot.new.get(entry))?
            && !is_binary(snapshot.old.get(old))?
        {
            let why = "it was not binary before, and a patch does not show what is in it now";
            add(&change.path, Some(why.into()), false);
        }
        add(
            &change.path,
            judge.why(&change.path, mode(change.old), mode(change.new), new)?,
            false,
        );
    }
    for commits in &snapshot.commits {
        let mut paths = Vec::new();
        for file in commits.touched.iter().filter(|it| it.new_mode != SUBMODULE) {
            let twin = judge.twin(file)?;
            paths.extend(twin.is_none().then(|| file.path.clone()));
            let why = judge.why(&file.path, &file.old_mode, &file.new_mode, twin.flatten())?;
            add(&file.path, why, true);
        }
        unlike.push(paths);
    }
    for (commits, paths) in snapshot.commits.iter_mut().zip(unlike) {
        commits.unlike_files = paths;
    }
    Ok(callouts)
}

impl Judge<'_> {
    fn why(
        &self,
        path: &RelPath,
        old: &str,
        new: &str,
        held: Option<Held>,
    ) -> io::Result<Option<String>> {
        let mut reasons = Vec::new();
        let behind_link = || {
            let mut places = [path.clone()].into_iter().chain(path.parents());
            places.find_map(|it| self.aliases.get(&it).copied())
        };
        let why_run = self
            .rules
            .why_run(path.as_path(), new == LINK)
            .or_else(behind_link);
        reasons.extend(why_run.map(str::to_owned));
        // These two are only ever in commits.
        if self
            .snapshot
            .copy
            .about
            .protected
            .iter()
            .any(|it| path.is_within(it))
        {
            reasons.push(PROTECTED.into());
        }
        if self.rules.is_redacted(path.as_path(), false) {
            reasons.push("it matches `redact`".into());
        }
        if path.name() == b"HEAD" && new != ABSENT {
            reasons.push(
                "it can make its directory a repository, whose settings git would obey".into(),
            );
        }
        if new == EXECUTABLE && old != EXECUTABLE {
            reasons.push("it is newly executable".into());
        }
        match held
            .filter(|it| it.entry.kind == Kind::Link)
            .map(Held::bytes)
            .transpose()?
        {
            Some(target) if leads_out(self.snapshot, path, &target) => reasons.push(format!(
                "it is a link to {}, which may be outside the project's files",
                printable(target)
            )),
            None if new == LINK => reasons.push("it is a link, and may lead anywhere".into()),
            _ => {}
        }
        Ok((!reasons.is_empty()).then(|| reasons.join("; ")))
    }

    /// The snapshot's side of a file in the commits, if the two are the same.
    fn twin(&self, file: &Touched) -> io::Result<Option<Option<Held<'_>>>> {
        let changes = &self.snapshot.changes;
        let Ok(index) = changes.binary_search_by(|it| it.path.cmp(&file.path)) else {
            return Ok(None);
        };
        let Some(new) = changes[index].new.filter(|it| it.kind != Kind::Dir) else {
            return Ok((file.new_mode == ABSENT).then_some(None));
        };
        let algorithm = match file.id.len() {
            64 => &SHA256,
            _ => &SHA1_FOR_LEGACY_USE_ONLY,
        };
        let held = self.snapshot.new.get(new);
        let is_same = new.git_mode() == file.new_mode && held.object_id(algorithm)? == file.id;
        Ok(is_same.then_some(Some(held)))
    }
}

/// As git judges it.
fn is_binary(held: Held) -> io::Result<bool> {
    let mut start = Vec::new();
    held.take(8000).read_to_end(&mut start)?;
    Ok(start.contains(&0))
}

/// Where a link would lead in the checkout as it is now, if that is in the workspace.
fn end_of(snapshot: &Snapshot, link: &RelPath, target: &[u8]) -> Option<RelPath> {
    let workspace = snapshot.copy.workspace();
    let from = workspace.join(link.parent().as_path());
    RelPath::below(
        workspace,
        &paths::real(&from.join(RelPath::new(target).as_path())).ok()?,
    )
}

fn leads_out(snapshot: &Snapshot, link: &RelPath, target: &[u8]) -> bool {
    let is_git = |name: &[u8]| name.eq_ignore_ascii_case(b".git");
    let written = RelPath::new(target);
    let names = || written.names().filter(|it| !matches!(*it, b"" | b"."));
    // After a name, `..` goes wherever that name leads, and it may be another new link.
    let mut after_climb = names().skip_while(|it| *it == b"..");
    target.starts_with(b"/")
        || names().take_while(|it| *it == b"..").count() > link.parents().count()
        || after_climb.any(|it| it == b".." || is_git(it))
        || end_of(snapshot, link, target).is_none_or(|end| end.names().any(is_git))
}
