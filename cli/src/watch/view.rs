//! Lays the board out as lines. Words say everything; colour only repeats it.

use std::time::Instant;

use fence_core::rule::Rule;
use fence_core::text::printable;
use fence_core::uploads::Budget;
use fence_protocol::control::{Question, QuestionState};
use fence_runtime::messages;

use super::board::{Board, Id, Key, Outcome, Tally, is_waiting};
use super::cursor::Cursor;
use crate::ui::table::{cut, padded, tail};

/// The width of a destination in a message.
pub const NAMED: usize = 44;
/// In less, a name would be too short to judge.
const MIN_SIZE: (usize, usize) = (60, 14);
const MAX_QUESTION_ROWS: usize = 8;
const MAX_BUDGET_ROWS: usize = 3;
/// The selected row's details, the keys and the message.
const FOOTER: usize = 5;
const STATE: usize = 11;
const PROGRAM: usize = 12;
const FIGURES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Heading,
    Waiting,
    Refused,
}

pub type Line = (Tone, String);

pub struct View {
    run: String,
    /// The first question and the first destination on the screen.
    tops: [usize; 2],
    size: (usize, usize),
}

impl View {
    pub fn new(run: String) -> Self {
        Self {
            run,
            tops: [0; 2],
            size: (0, 0),
        }
    }

    pub fn frame(
        &mut self,
        board: &Board,
        cursor: &mut Cursor,
        message: &str,
        size: (usize, usize),
        now: Instant,
    ) -> Vec<Line> {
        let ids = board.ids();
        let waiting = board.questions.iter().filter(|it| is_waiting(it));
        cursor.keep_among(
            &ids,
            waiting.clone().next().map(|it| Id::Question(it.id)),
            now,
        );
        if std::mem::replace(&mut self.size, size) != size {
            cursor.disturb(now);
        }
        if size.0 < MIN_SIZE.0 || size.1 < MIN_SIZE.1 {
            cursor.drew(std::iter::empty(), now);
            let text = format!("Too small: needs {}x{}. q quits.", MIN_SIZE.0, MIN_SIZE.1);
            return vec![(Tone::Plain, head(&text, size.0))];
        }
        // Text in the last column would leave some terminals' cursors on the next line.
        let (width, body) = (size.0 - 1, size.1 - FOOTER);
        let (questions, destinations) = ids.split_at(board.questions.len());
        let mut pane = Pane {
            lines: vec![(Tone::Heading, format!("fence watch: run {}", self.run))],
            rows: Vec::new(),
            on: cursor.on(),
        };
        let room = ((size.1 - MIN_SIZE.1) / 2).min(MAX_BUDGET_ROWS);
        (pane.lines).extend(board.budgets.iter().take(room).map(|it| budget(it, width)));
        if board.asking {
            let title = format!("QUESTIONS: {} waiting", waiting.count());
            pane.lines.push((Tone::Heading, title));
            // A fixed height, so that a new question moves nothing below it.
            let height = (body / 3).min(MAX_QUESTION_ROWS);
            pane.fill(questions, &mut self.tops[0], height, |index| {
                question(&board.questions[index], width - 2)
            });
        }
        let figures = format!("{:>6} {:>9}", "TIMES", "BYTES");
        let title = row("", "DESTINATION", "PROGRAM", &figures, width - 2);
        pane.lines
            .push((Tone::Heading, format!("TRAFFIC{}", &title[5..])));
        let height = body - pane.lines.len() - 1;
        pane.fill(destinations, &mut self.tops[1], height, |index| {
            let key = &board.order[index];
            destination(key, &board.tallies[key], width - 2)
        });

        let mut lines = pane.lines;
        cursor.drew(pane.rows.into_iter(), now);
        let message = board.trouble.as_deref().unwrap_or(message);
        lines.extend(footer(board, cursor, width, now).map(|text| (Tone::Plain, text)));
        lines.push((Tone::Plain, message.to_owned()));
        let fit = |(tone, text): Line| (tone, head(&text, width));
        lines.into_iter().map(fit).collect()
    }
}

struct Pane<'a> {
    lines: Vec<Line>,
    rows: Vec<(Id, usize)>,
    on: Option<&'a Id>,
}

impl Pane<'_> {
    /// `height` lines of rows, scrolled no further than the cursor needs, and one for the rest.
    fn fill(&mut self, ids: &[Id], top: &mut usize, height: usize, line: impl Fn(usize) -> Line) {
        let selected = ids.iter().position(|id| Some(id) == self.on);
        *top = selected.map_or(0, |at| (*top).clamp((at + 1).saturating_sub(height), at));
        let end = self.lines.len() + height;
        for (index, id) in ids.iter().enumerate().skip(*top).take(height) {
            let (tone, text) = line(index);
            let mark = if selected == Some(index) { '>' } else { ' ' };
            self.rows.push((id.clone(), self.lines.len()));
            self.lines.push((tone, format!("{mark} {text}")));
        }
        self.lines.resize(end, (Tone::Plain, String::new()));
        let rest = match (*top, ids.len().saturating_sub(*top + height)) {
            (0, 0) => String::new(),
            (0, below) => format!("  ({below} more below)"),
            (above, below) => format!("  ({above} more above, {below} below)"),
        };
        self.lines.push((Tone::Plain, rest));
    }
}

fn budget(budget: &Budget, width: usize) -> Line {
    let (used, limit) = (messages::bytes(budget.used), messages::bytes(budget.limit));
    let start = format!("UPLOADED {used} of {limit} to ");
    let rule = tail(&budget.rule.to_string(), width - start.len());
    let tone = if budget.used < budget.limit {
        Tone::Plain
    } else {
        Tone::Refused
    };
    (tone, start + &rule)
}

fn question(question: &Question, width: usize) -> Line {
    let (tone, state) = match question.state {
        QuestionState::Waiting { seconds_left } => {
            (Tone::Waiting, format!("waits {seconds_left}s"))
        }
        QuestionState::Missed => (Tone::Plain, "missed".to_owned()),
        QuestionState::Declined => (Tone::Plain, "declined".to_owned()),
    };
    let program = question.program.as_deref().unwrap_or_default();
    (tone, row(&state, &question.target, program, "", width))
}

fn destination(key: &Key, tally: &Tally, width: usize) -> Line {
    let (tone, state) = match key.outcome {
        Outcome::Refused(_) if tally.opened => (Tone::Plain, "now open"),
        Outcome::Refused(_) => (Tone::Refused, "refused"),
        Outcome::Failed => (Tone::Plain, "failed"),
        Outcome::Allowed => (Tone::Plain, "allowed"),
    };
    let bytes = (tally.bytes > 0).then(|| messages::bytes(tally.bytes));
    let figures = format!("{:>6} {:>9}", tally.count, bytes.unwrap_or_default());
    (
        tone,
        row(state, &key.target, &tally.program, &figures, width),
    )
}

fn row(state: &str, target: &str, program: &str, figures: &str, width: usize) -> String {
    let room = width - STATE - PROGRAM - FIGURES - 3;
    let target = padded(&tail(target, room), room);
    let program = padded(&head(program, PROGRAM), PROGRAM);
    format!("{state:<STATE$}{target} {program} {figures}")
}

fn footer(board: &Board, cursor: &Cursor, width: usize, now: Instant) -> [String; FOOTER - 1] {
    const ALWAYS: &str = "up/down select   q quit";
    let Some(id) = cursor.on() else {
        return ["", "", "", ALWAYS].map(str::to_owned);
    };
    let rules = board.rules_for(id);
    let detail = match (id, rules) {
        (Id::Destination(key), []) => board.tallies[key].note.clone(),
        _ => {
            let each = |rule: &Rule| tail(&rule.to_string(), (width - 12) / rules.len() - 2);
            format!(
                "A yes adds {}",
                rules.iter().map(each).collect::<Vec<_>>().join(", ")
            )
        }
    };
    let keys = match id {
        _ if rules.is_empty() || !cursor.is_ready(now) => "",
        Id::Question(_) => "o once   r this run   a always   n no",
        Id::Destination(_) => "r allow for this run   a always",
    };
    let keys = match width >= 66 || keys.is_empty() {
        true => format!("{keys:<41}{ALWAYS}"),
        false => format!("{keys}   q quit"),
    };
    let keys = if keys.len() > width { ALWAYS } else { &keys };
    let target = tail(board.target(id), width);
    ["-".repeat(width), target, detail, keys.to_owned()]
}

fn head(text: &str, width: usize) -> String {
    cut(&printable(text.trim_end()), width)
}

#[cfg(test)]
mod tests {
    use unicode_width::UnicodeWidthStr;

    use super::*;

    #[test]
    fn at_any_size_the_frame_fits_stays_text_and_shows_whose_name_it_is() {
        let target = format!("github.com.{}evil.test", "padding.".repeat(20));
        let question = |id| Question {
            id,
            target: target.clone(),
            program: Some("\x1b[2J日本語日本語".to_owned()),
            rules: vec![Rule::parse(&format!("https://{target}")).unwrap()],
            state: QuestionState::Waiting { seconds_left: 9 },
        };
        let mut board = Board::default();
        board.ask(true, (0..30).map(question).collect());
        let (rule, limit, used) = (question(0).rules.remove(0), 1 << 40, 1023);
        board.budgets = vec![Budget { rule, limit, used }; 5];
        let now = Instant::now();
        let (mut view, mut cursor) = (View::new("run".to_owned()), Cursor::new(now));
        for size in [1, 59, 60, 80, 200]
            .into_iter()
            .flat_map(|x| [1, 13, 14, 16, 18, 20, 24].map(|y| (x, y)))
        {
            cursor.step(&board.ids(), 1);
            let frame = view.frame(&board, &mut cursor, "\x07", size, now);
            assert!(frame.len() <= size.1);
            for (_, line) in &frame {
                assert!(
                    line.width() <= size.0 && !line.contains(char::is_control),
                    "{line}"
                );
            }
            let selected = frame.iter().find(|(_, line)| line.starts_with('>'));
            assert_eq!(
                selected.is_some_and(|(_, line)| line.contains(".evil.test")),
                size.0 >= 60 && size.1 >= 14
            );
        }
    }
}
