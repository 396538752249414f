//! Takes the terminal over, and gives it back however fence ends.

use std::io::{self, Write};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::style::Stylize;
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use fence_config::failure::Failure;
use fence_protocol::exit;
use nix::sys::signal::{SigSet, Signal};

use super::view::{Line, Tone};
use crate::ui::output;

const ENDING: [Signal; 4] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
];
/// For a terminal that does not know its size, such as a serial line.
const USUAL_SIZE: (usize, usize) = (80, 24);

pub struct Screen {
    shown: Vec<Line>,
    styled: bool,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let ending = SigSet::from_iter(ENDING);
        ending.thread_block()?;
        std::thread::Builder::new().spawn(move || {
            if let Ok(signal) = ending.wait() {
                // Held to the end, so that no frame follows.
                let _stdout = io::stdout().lock();
                restore();
                std::process::exit(exit::by_signal(signal as i32).into());
            }
        })?;
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
        }));
        terminal::enable_raw_mode()?;
        let screen = Self {
            shown: Vec::new(),
            styled: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        };
        // Pasted text must not pass for keys.
        crossterm::execute!(
            io::stdout(),
            EnterAlternateScreen,
            Hide,
            EnableBracketedPaste
        )?;
        Ok(screen)
    }

    pub fn size() -> (usize, usize) {
        match terminal::window_size() {
            Ok(size) if size.columns > 0 && size.rows > 0 => {
                (size.columns.into(), size.rows.into())
            }
            _ => USUAL_SIZE,
        }
    }

    pub fn draw(&mut self, frame: Vec<Line>) -> Result<(), Failure> {
        if frame == self.shown {
            return Ok(());
        }
        let mut text = String::new();
        for (number, (tone, line)) in (0..).zip(&frame) {
            let line = match tone {
                Tone::Heading if self.styled => line.as_str().bold().to_string(),
                Tone::Waiting if self.styled => line.as_str().dark_yellow().bold().to_string(),
                Tone::Refused if self.styled => line.as_str().dark_red().to_string(),
                _ => line.clone(),
            };
            text += &format!(
                "{}{line}{}",
                MoveTo(0, number),
                Clear(ClearType::UntilNewLine)
            );
        }
        output::print(format_args!("{text}{}", Clear(ClearType::FromCursorDown)))?;
        self.shown = frame;
        Ok(())
    }

    /// The next frame is drawn, even if it is the same.
    pub fn forget(&mut self) {
        self.shown.clear();
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let _ = terminal::disable_raw_mode();
        let _ = crossterm::queue!(
            io::stdout(),
            DisableBracketedPaste,
            Show,
            LeaveAlternateScreen
        );
        let _ = io::stdout().flush();
    }
}
