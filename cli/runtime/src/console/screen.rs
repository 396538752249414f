//! What a terminal would show by now.

use avt::ansi::{Function, ParserState};
use avt::{Parser, ScreenKind, Terminal};
use fence_protocol::supervisor::Size;
use unicode_width::UnicodeWidthChar;

use super::draw;
use super::modes::{Modes, Query};

/// Rows that have scrolled off the top, and that a new client still gets.
const MAX_HISTORY: usize = 2000;
/// Rows or columns. A terminal can claim 65,535 of each.
const MAX_SIDE: u16 = 1000;
const MAX_UNFINISHED: usize = 1024;

pub struct Screen {
    decoder: encoding_rs::Decoder,
    parser: Parser,
    terminal: Terminal,
    modes: Modes,
    /// The start of an escape sequence whose end has yet to come.
    unfinished: String,
}

impl Screen {
    pub fn new(size: Size) -> Self {
        let terminal = Terminal::with_scrollback(1, 1, Some(MAX_HISTORY));
        let mut screen = Self {
            decoder: encoding_rs::UTF_8.new_decoder_without_bom_handling(),
            parser: Parser::new(),
            terminal: terminal.expect("the size is not zero"),
            modes: Modes::default(),
            unfinished: String::new(),
        };
        screen.resize(size);
        screen
    }

    pub fn size(&self) -> Size {
        let (columns, rows) = self.terminal.size();
        let (rows, columns) = (rows as u16, columns as u16);
        Size { rows, columns }
    }

    pub fn resize(&mut self, size: Size) {
        if size != self.size() {
            let side = |length: u16| length.min(MAX_SIDE).into();
            self.terminal.resize(side(size.columns), side(size.rows));
            self.modes.forget_margins();
        }
    }

    /// Returns the bytes as whole characters, and what a terminal would answer to them.
    pub fn feed(&mut self, bytes: &[u8]) -> (String, String) {
        let room = self.decoder.max_utf8_buffer_length(bytes.len());
        let mut text = String::with_capacity(room.expect("a chunk is small"));
        let _ = self.decoder.decode_to_string(bytes, &mut text, false);
        // One by one, since the history is cut down only between calls.
        for mut function in self.parser.feed(&text) {
            // The emulator would give a combining mark a cell, and so shift the rest of the row.
            if let Function::Print(printed) = &mut function
                && !printed.is_ascii()
            {
                printed
                    .to_mut()
                    .retain(|it| it.width().is_some_and(|width| width > 0));
            }
            // Or a few bytes would cost as much as a thousand rows.
            if let Function::Rep(count) = &mut function {
                *count = (self.terminal.size().0 as u16).min(*count);
            }
            self.terminal.execute(function);
        }
        self.note_unfinished(&text);
        let queries = self.modes.feed(&text).into_iter();
        let answers = queries.map(|query| self.answer(query)).collect();
        (text, answers)
    }

    /// What makes a terminal of this size show the same. One that is not new has the history already.
    pub fn draw(&self, is_new: bool) -> String {
        let mut text = match is_new {
            true => draw::scroll_away(self.size().rows),
            false => Modes::reset(),
        };
        text += &draw::primary(self.terminal.primary_screen(), is_new);
        if self.terminal.active_screen_kind() == ScreenKind::Alternate {
            text += &draw::alternate(self.terminal.screen());
        }
        let (row, column) = self.cursor();
        format!(
            "{text}{}\x1b[{row};{column}H{}",
            self.modes.replay(),
            self.unfinished
        )
    }

    /// Counted from 1.
    fn cursor(&self) -> (usize, usize) {
        let cursor = self.terminal.cursor();
        (cursor.row + 1, self.terminal.size().0.min(cursor.col + 1))
    }

    /// A program waits for its answer, so the cursor is still where it asked.
    fn answer(&self, query: Query) -> String {
        let (row, column) = self.cursor();
        match query {
            Query::Cursor => format!("\x1b[{row};{column}R"),
            Query::Status => "\x1b[0n".to_owned(),
            // A VT220 with colours.
            Query::Attributes => "\x1b[?62;22c".to_owned(),
        }
    }

    fn note_unfinished(&mut self, text: &str) {
        let start = text.rfind('\x1b');
        if start.is_some() || self.parser.state == ParserState::Ground {
            self.unfinished.clear();
        }
        let rest = &text[start.unwrap_or(0)..];
        if self.parser.state != ParserState::Ground
            && self.unfinished.len() + rest.len() <= MAX_UNFINISHED
        {
            // A control in the middle of a sequence has acted already.
            let is_part = |it: &char| *it == '\x1b' || !it.is_control();
            self.unfinished.extend(rest.chars().filter(is_part));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn rows(screen: avt::Screen<'_>) -> Vec<Vec<avt::Cell>> {
        screen
            .visible_rows()
            .map(|row| row.cells().to_vec())
            .collect()
    }

    const PIECES: [&str; 30] = [
        "word ",
        "a long run of text that wraps",
        "界",
        "e\u{301}",
        "\r\n",
        "\n",
        "\t",
        "\x08",
        "\x1b[31;1m",
        "\x1b[48;2;1;2;3m",
        "\x1b[7;3;4m",
        "\x1b[m",
        "\x1b[H",
        "\x1b[3;4H",
        "\x1b[K",
        "\x1b[2J",
        "\x1b[2;4r",
        "\x1b[r",
        "\x1b[L",
        "\x1b[2P",
        "\x1b[3@",
        "\x1bM",
        "\x1b[?1049h",
        "\x1b[?1049l",
        "\x1b[?7l",
        "\x1b[?25l",
        "\x1b[999b",
        "\x1b]0;title",
        "\x1b[3",
        "\x1bc",
    ];

    fn sizes() -> impl Strategy<Value = Size> {
        (1..12_u16, 1..30_u16).prop_map(|(rows, columns)| Size { rows, columns })
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 1000, failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_redraw_gives_a_new_terminal_the_same_screen(
            steps in prop::collection::vec((sizes(), prop::collection::vec(prop::sample::select(&PIECES[..]), 0..30)), 1..4),
        ) {
            let mut screen = Screen::new(steps[0].0);
            for (size, pieces) in &steps {
                screen.resize(*size);
                screen.feed(pieces.concat().as_bytes());
            }
            let mut copy = Screen::new(screen.size());
            copy.feed(screen.draw(true).as_bytes());
            prop_assert_eq!(rows(copy.terminal.screen()), rows(screen.terminal.screen()));
            prop_assert_eq!(copy.cursor(), screen.cursor());
            prop_assert_eq!(copy.modes.replay(), screen.modes.replay());
            prop_assert_eq!(copy.unfinished, screen.unfinished);
        }
    }

    #[test]
    fn the_history_is_bounded_and_a_new_client_gets_it() {
        let mut screen = Screen::new(Size {
            rows: 5,
            columns: 20,
        });
        for line in 0..3 * MAX_HISTORY {
            screen.feed(format!("line {line}\r\n").as_bytes());
        }
        let lines = Vec::from_iter(screen.draw(true).split("line ").skip(1).map(str::to_owned));
        assert_eq!(lines.len(), MAX_HISTORY + 4);
        assert!(lines[0].starts_with(&(2 * MAX_HISTORY - 4).to_string()));
    }

    #[test]
    fn questions_are_answered_and_split_characters_are_joined() {
        let mut screen = Screen::new(Size {
            rows: 5,
            columns: 20,
        });
        let bytes = "\r\nü\x1b[6n\x1b[?u\x1b[c".as_bytes();
        assert_eq!(screen.feed(&bytes[..3]), ("\r\n".to_owned(), String::new()));
        let (text, answers) = screen.feed(&bytes[3..]);
        assert!(text.starts_with('ü'));
        assert_eq!(answers, "\x1b[2;2R\x1b[?62;22c");
    }
}
