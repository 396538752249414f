//! What a private copy costs, beside git's own commands on the same repository.

use std::fs;
use std::io;

use super::rig::{Caller, Generator, program, words};
use super::subjects::*;
use super::{Bench, Contender, Progress, Unit};
use crate::load::Job;

const SOURCES: usize = 5000;
const IGNORED_PER_SOURCE: usize = 20;
const PER_DIR: usize = 50;
const LINES: usize = 100;
const FENCE_PATH: &str = "../fence";
const RUN: &str = "run --backend native --net none --copy";
/// Changes ten files.
const EDIT: &str = "for file in src/0/?.txt; do echo more >>$file; done";

/// A repository, and a generator that runs commands in it.
struct Project<'a> {
    caller: Caller<'a>,
    host: Generator,
    git: String,
}

impl<'a> Project<'a> {
    fn new(bench: &Bench<'a>, times: usize) -> io::Result<Self> {
        let caller = bench.rig.caller(None)?;
        let top = caller.workspace();
        for dir in 0..times * bench.pick(SOURCES, PER_DIR) / PER_DIR {
            (bench.progress)(Progress::Turn)?;
            let [sources, ignored] =
                ["src", "node_modules"].map(|it| top.join(format!("{it}/{dir}")));
            [&sources, &ignored]
                .into_iter()
                .try_for_each(fs::create_dir_all)?;
            for file in 0..PER_DIR {
                let line = |line| format!("This is line {line} of file {file} in folder {dir}.\n");
                fs::write(
                    sources.join(format!("{file}.txt")),
                    String::from_iter((0..LINES).map(line)),
                )?;
            }
            // Links are quicker to make, and nothing that is measured opens these.
            let first = ignored.join("0.js");
            fs::write(&first, "ignored\n")?;
            for file in 1..PER_DIR * IGNORED_PER_SOURCE {
                fs::hard_link(&first, ignored.join(format!("{file}.js")))?;
            }
        }
        fs::write(top.join(".gitignore"), "node_modules/\n")?;
        let (host, git) = (caller.on_host()?, program("git")?);
        let mut project = Self { caller, host, git };
        for line in [
            "init -q",
            "add -A",
            "-c user.name=bench -c user.email=bench@example.test -c commit.gpgsign=false -c gc.auto=0 commit -qm start --no-verify",
            "repack -adq",
        ] {
            project.git(line)?;
        }
        Ok(project)
    }

    fn git(&mut self, line: &str) -> io::Result<Vec<u64>> {
        self.time(words(&self.git, line))
    }

    fn time(&mut self, command: Vec<String>) -> io::Result<Vec<u64>> {
        let commands = vec![command];
        self.host.perform(&Job::Run { commands })
    }

    fn peak(&mut self, command: Vec<String>) -> io::Result<Vec<u64>> {
        self.caller.on_host()?.perform(&Job::Peak { command })
    }

    /// Measures a whole run, with its exit summary. The copy's removal does not count.
    fn start(&mut self, measure: Measuring<'a>) -> io::Result<Vec<u64>> {
        let sample = measure(
            self,
            words(FENCE_PATH, &format!("{RUN} --name start -- true")),
        )?;
        self.time(words(FENCE_PATH, "discard start"))
            .map(|_| sample)
    }

    fn edit_a_copy(&mut self) -> io::Result<()> {
        let mut command = words(FENCE_PATH, &format!("{RUN} --name edited -- sh -c"));
        command.push(EDIT.into());
        self.time(command).map(drop)
    }

    fn diff(&mut self, measure: Measuring<'a>) -> io::Result<Vec<u64>> {
        measure(self, words(FENCE_PATH, "diff edited"))
    }
}

type Measuring<'a> = fn(&mut Project<'a>, Vec<String>) -> io::Result<Vec<u64>>;

/// None, with a note in the report, if there is no git.
fn shared<'a>(
    bench: &mut Bench<'a>,
    times: usize,
) -> io::Result<Option<std::cell::RefCell<Project<'a>>>> {
    match program("git") {
        Ok(_) => Ok(Some(Project::new(bench, times)?.into())),
        Err(why) => bench.unmeasured(FENCE, why).map(|()| None),
    }
}

pub fn start(bench: &mut Bench) -> io::Result<()> {
    let Some(project) = &shared(bench, 1)? else {
        return Ok(());
    };
    let worktree = |_| {
        let project = &mut *project.borrow_mut();
        let sample = project.git("worktree add -q --detach ../worktree")?;
        project
            .git("worktree remove --force ../worktree")
            .map(|_| sample)
    };
    let own = Contender::own(FENCE, |_| project.borrow_mut().start(Project::time));
    bench.compare(
        Unit::Nanoseconds,
        9,
        vec![own, Contender::own(WORKTREE, worktree)],
    )
}

pub fn diff(bench: &mut Bench) -> io::Result<()> {
    let Some(project) = &shared(bench, 1)? else {
        return Ok(());
    };
    project.borrow_mut().edit_a_copy()?;
    (project.borrow_mut()).time(["/bin/sh", "-c", EDIT].map(String::from).into())?;
    let own = Contender::own(FENCE, |_| project.borrow_mut().diff(Project::time));
    let status = Contender::own(STATUS, |_| project.borrow_mut().git("status"));
    bench.compare(Unit::Nanoseconds, 30, vec![own, status])
}

pub fn scale(bench: &mut Bench) -> io::Result<()> {
    let Some(usual) = shared(bench, 1)? else {
        return Ok(());
    };
    let projects = [usual, Project::new(bench, 10)?.into()];
    (projects.iter()).try_for_each(|it| it.borrow_mut().edit_a_copy())?;
    let (time, peak): (Measuring, Measuring) = (Project::time, Project::peak);
    for (subjects, unit, rounds, measure) in [
        (DIFF_TIME, Unit::Nanoseconds, 15, time),
        (START_TIME, Unit::Nanoseconds, 3, time),
        (DIFF_MEMORY, Unit::Bytes, 1, peak),
        (START_MEMORY, Unit::Bytes, 1, peak),
    ] {
        let is_start = [START_TIME, START_MEMORY].contains(&subjects);
        let contenders = subjects
            .into_iter()
            .zip(&projects)
            .map(|(subject, project)| {
                Contender::own(subject, move |_| match is_start {
                    true => project.borrow_mut().start(measure),
                    false => project.borrow_mut().diff(measure),
                })
            });
        bench.compare(unit, rounds, contenders.collect())?;
    }
    Ok(())
}
