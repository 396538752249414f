//! `fence watch`: a run's traffic by destination, and the questions of `--ask`.

mod board;
mod cursor;
mod screen;
mod view;

use std::time::{Duration, Instant};

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use fence_config::edit::{self, Addition};
use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_core::rule::Rule;
use fence_protocol::control::{Decision, Request, Response};
use fence_protocol::event::Reader;
use fence_runtime::state::{self, Found};

use self::board::{Board, Id};
use self::cursor::Cursor;
use self::screen::Screen;
use self::view::View;
use crate::live;
use crate::ui::table;

const REFRESH: Duration = Duration::from_millis(200);
/// Of the log, between two frames. A long log must not keep the questions waiting.
const EVENTS_A_FRAME: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Once,
    Run,
    Always,
    No,
}

struct Watch<'a> {
    run: &'a Found,
    board: Board,
    cursor: Cursor,
    /// What the last key did.
    message: String,
}

/// Until the user leaves, or the run ends.
pub fn show(run: &Found) -> Result<(), Failure> {
    let broken = |error| Failure::other(format_args!("cannot use the terminal: {error}"));
    let mut watch = Watch {
        run,
        board: Board::default(),
        cursor: Cursor::new(Instant::now()),
        message: String::new(),
    };
    let (mut log, mut view) = (Reader::of_run(&run.dir), View::new(run.label()));
    let mut screen = Screen::open().map_err(broken)?;
    while state::is_live(&run.id) {
        let behind = watch.refresh(&mut log)?;
        let frame = view.frame(
            &watch.board,
            &mut watch.cursor,
            &watch.message,
            Screen::size(),
            Instant::now(),
        );
        screen.draw(frame)?;
        // One key a frame, so that each is judged by what the one before it left.
        if !event::poll(if behind { Duration::ZERO } else { REFRESH }).map_err(broken)? {
            continue;
        }
        match event::read().map_err(broken)? {
            Event::Key(key) if !watch.press(key) => break,
            // Saving may have printed a warning over the frame.
            _ => screen.forget(),
        }
    }
    Ok(())
}

impl Watch<'_> {
    /// Returns whether the log has more.
    fn refresh(&mut self, log: &mut Reader) -> Result<bool, Failure> {
        // A run that is starting or ending has no questions to give.
        let answer = live::call(self.run, &Request::Questions);
        self.board.trouble = answer.as_ref().err().map(one_line);
        match answer {
            Ok(Response::Questions {
                asking,
                questions,
                budgets,
            }) => {
                self.board.ask(asking, questions);
                self.board.budgets = budgets;
            }
            _ => self.board.ask(self.board.asking, Vec::new()),
        }
        let mut read = 0;
        for entry in log.take(EVENTS_A_FRAME) {
            self.board.count(&entry?);
            read += 1;
        }
        if !matches!(self.cursor.on(), Some(Id::Destination(_))) {
            self.board.sort();
        }
        Ok(read == EVENTS_A_FRAME)
    }

    /// Returns whether to go on.
    fn press(&mut self, key: KeyEvent) -> bool {
        let plain = !key
            .modifiers
            .intersects(KeyModifiers::CONTROL | KeyModifiers::ALT);
        match (key.code, plain) {
            (KeyCode::Char('c' | 'd'), false) | (KeyCode::Char('q'), true) => return false,
            (KeyCode::Up | KeyCode::Char('k'), true) => self.cursor.step(&self.board.ids(), -1),
            (KeyCode::Down | KeyCode::Char('j'), true) => self.cursor.step(&self.board.ids(), 1),
            (KeyCode::Char('o'), true) => self.answer(Answer::Once),
            (KeyCode::Char('r'), true) => self.answer(Answer::Run),
            (KeyCode::Char('a'), true) => self.answer(Answer::Always),
            (KeyCode::Char('n'), true) => self.answer(Answer::No),
            // Someone who is typing is not answering.
            _ => self.cursor.disturb(Instant::now()),
        }
        true
    }

    fn answer(&mut self, answer: Answer) {
        let Some(id) = self.cursor.take(Instant::now()) else {
            self.message = "That key was ignored: look at the row, and press it again.".to_owned();
            return;
        };
        let rules = self.board.rules_for(&id).to_vec();
        let outcome = self.apply(&id, &rules, answer);
        self.message = outcome.unwrap_or_else(|failure| one_line(&failure));
    }

    fn apply(&mut self, id: &Id, rules: &[Rule], answer: Answer) -> Result<String, Failure> {
        match (id, answer) {
            (&Id::Question(id), _) => {
                let decision = match answer {
                    Answer::Once => Decision::Once,
                    Answer::Run | Answer::Always => Decision::Run,
                    Answer::No => Decision::No,
                };
                live::call(self.run, &Request::Answer { id, decision })?;
            }
            (Id::Destination(key), Answer::Run | Answer::Always) if !rules.is_empty() => {
                live::add(self.run, rules.to_vec())?;
                self.board.opened(key);
            }
            _ => return Ok("That key does nothing on this row.".to_owned()),
        }
        let target = table::tail(self.board.target(id), view::NAMED);
        self.cursor.leave();
        Ok(match answer {
            // A budget is for the whole run.
            Answer::Once if rules.iter().all(|it| it.upload().is_none()) => {
                format!("Allowed once: {target}")
            }
            Answer::Once | Answer::Run => format!("Allowed for this run: {target}"),
            Answer::No => format!("Refused: {target}"),
            Answer::Always => match self.save(rules) {
                Ok(file) => format!("Allowed, and saved to {file}: {target}"),
                Err(failure) => format!("Allowed, but not saved: {}", one_line(&failure)),
            },
        })
    }

    /// Returns the file's name in the project.
    fn save(&self, rules: &[Rule]) -> Result<String, Failure> {
        let addition = |rule: &Rule| Addition::new(rule.clone().into(), None);
        let additions: Vec<_> = rules.iter().map(addition).collect();
        let config = self.run.record.config.as_ref().map(std::path::Path::new);
        let file = edit::add(&self.run.project, config, &additions)?;
        Ok(shown(file.strip_prefix(&self.run.project).unwrap_or(&file)))
    }
}

fn one_line(failure: &Failure) -> String {
    failure.to_string().replace('\n', "; ")
}
