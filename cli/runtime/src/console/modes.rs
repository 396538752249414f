//! What a program asks of its terminal besides drawing: how keys, pastes and the mouse are reported,
//! and questions. The emulator keeps few of these.

use std::collections::BTreeMap;

use vte::{Params, Parser, Perform};

/// DEC private modes: cursor keys, wrapping, the cursor, the mouse, focus, pastes and themes.
const PRIVATE: [u16; 13] = [
    1, 7, 25, 1000, 1002, 1003, 1004, 1005, 1006, 1007, 1015, 2004, 2031,
];
const ALTERNATE_SCREEN: [u16; 3] = [47, 1047, 1049];
/// Of kitty's keyboard protocol.
const MAX_KEYBOARD_STACK: usize = 16;
const MAX_QUERIES: usize = 16;
/// Each screen has a keyboard stack of its own.
const LEAVE_ALTERNATE: &str = "\x1b[<16u\x1b[?1049l";
/// Resetting the margins moves the cursor, so that is saved meanwhile.
const RESET: &str = "\x1b7\x1b[r\x1b8\x1b[m\x1b>\x1b[0 q\x1b[>4m\x1b[<16u\x1b[?7;25h\
    \x1b[?1;1000;1002;1003;1004;1005;1006;1015;2004;2026;2031l";

#[derive(Clone, Copy)]
pub enum Query {
    Cursor,
    Status,
    Attributes,
}

/// A later sequence for a setting replaces the earlier one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Setting {
    Margins,
    Keypad,
    CursorShape,
    OtherKeys,
    /// With those that are off first, since turning one mouse mode off turns them all off.
    Private(bool, u16),
}

#[derive(Default)]
pub struct Modes {
    parser: Box<Parser>,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    settings: BTreeMap<Setting, String>,
    keyboard: Vec<u16>,
    is_alternate: bool,
    queries: Vec<Query>,
}

impl Modes {
    /// Undoes every setting, for a terminal that may have any.
    pub fn reset() -> String {
        format!("{LEAVE_ALTERNATE}{RESET}")
    }

    /// Returns the questions in it.
    pub fn feed(&mut self, text: &str) -> Vec<Query> {
        self.parser.advance(&mut self.seen, text.as_bytes());
        std::mem::take(&mut self.seen.queries)
    }

    pub fn is_alternate(&self) -> bool {
        self.seen.is_alternate
    }

    /// A resize resets them.
    pub fn forget_margins(&mut self) {
        self.seen.settings.remove(&Setting::Margins);
    }

    /// It may move the cursor.
    pub fn replay(&self) -> String {
        let keyboard = self.seen.keyboard.iter().map(|it| format!("\x1b[>{it}u"));
        (self.seen.settings.values().cloned().chain(keyboard)).collect()
    }

    /// Undoes every setting, and leaves the cursor where it is on the primary screen.
    pub fn undo(&self) -> String {
        let leave = if self.seen.is_alternate {
            LEAVE_ALTERNATE
        } else {
            ""
        };
        format!("{leave}{RESET}")
    }
}

impl Perform for Seen {
    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: char) {
        let mut numbers = params.iter().map(|it| it[0]);
        let (first, second) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
        let mut set = |setting, text| _ = self.settings.insert(setting, text);
        match (intermediates, action, first) {
            (b"?", 'h' | 'l', _) => params.iter().for_each(|it| self.switch(it[0], action)),
            (b"", 'r', _) => set(Setting::Margins, format!("\x1b[{first};{second}r")),
            (b" ", 'q', _) => set(Setting::CursorShape, format!("\x1b[{first} q")),
            (b">", 'm', 4) => set(Setting::OtherKeys, format!("\x1b[>4;{second}m")),
            (b">", 'u', _) if self.keyboard.len() < MAX_KEYBOARD_STACK => self.keyboard.push(first),
            (b"<", 'u', _) => {
                let left = self.keyboard.len().saturating_sub(first.max(1).into());
                self.keyboard.truncate(left);
            }
            (b"=", 'u', _) if second <= 1 => {
                self.keyboard.pop();
                self.keyboard.push(first);
            }
            (b"", 'n', 5) => self.ask(Query::Status),
            (b"", 'n', 6) => self.ask(Query::Cursor),
            (b"", 'c', 0) => self.ask(Query::Attributes),
            _ => {}
        }
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        match (intermediates, byte) {
            (b"", b'=' | b'>') => {
                (self.settings).insert(Setting::Keypad, format!("\x1b{}", byte as char));
            }
            (b"", b'c') => *self = Self::default(),
            _ => {}
        }
    }
}

impl Seen {
    fn switch(&mut self, mode: u16, action: char) {
        let is_on = action == 'h';
        if ALTERNATE_SCREEN.contains(&mode) {
            self.is_alternate = is_on;
        } else if PRIVATE.contains(&mode) {
            self.settings.remove(&Setting::Private(!is_on, mode));
            (self.settings).insert(
                Setting::Private(is_on, mode),
                format!("\x1b[?{mode}{action}"),
            );
        }
    }

    fn ask(&mut self, query: Query) {
        if self.queries.len() < MAX_QUERIES {
            self.queries.push(query);
        }
    }
}
