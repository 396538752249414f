//! Asks the user on the terminal itself, since stdin belongs to the command.

use std::fs::File;
use std::io::{Read, Write};

use fence_core::text::printable;
use nix::sys::termios::{FlushArg, tcflush};
use nix::unistd::{getpgrp, tcgetpgrp};

const MAX_ANSWER: usize = 256;
/// Return, and what Return, Ctrl-C and Ctrl-D send while the terminal is in raw mode.
const ENDS: &[u8] = b"\n\r\x03\x04";

/// Whether the user said yes; `None` if there is nobody to ask. The question may
/// have several lines, and holds all that the user must see: stderr may be a file.
pub fn confirm(question: impl std::fmt::Display) -> Option<bool> {
    let mut terminal = File::options()
        .read(true)
        .write(true)
        .open("/dev/tty")
        .ok()?;
    // In the background a read would stop us, and whoever waits for us would hang.
    if tcgetpgrp(&terminal).ok()? != getpgrp() {
        return None;
    }
    let lines: Vec<String> = question
        .to_string()
        .lines()
        .map(|line| format!("fence: {}", printable(line)))
        .collect();
    terminal.write_all(lines.join("\r\n").as_bytes()).ok()?;
    // Keys typed before the question was shown are no answer to it.
    tcflush(&terminal, FlushArg::TCIFLUSH).ok()?;
    terminal.write_all(b" [y/N] ").ok()?;

    // A byte at a time, so that what follows the answer is left for the command.
    let (mut answer, mut byte) = (Vec::new(), [0]);
    while answer.len() < MAX_ANSWER && terminal.read_exact(&mut byte).is_ok() {
        if ENDS.contains(&byte[0]) {
            let answer = answer.trim_ascii().to_ascii_lowercase();
            return Some(b"\n\r".contains(&byte[0]) && matches!(&answer[..], b"y" | b"yes"));
        }
        answer.push(byte[0]);
    }
    let _ = tcflush(&terminal, FlushArg::TCIFLUSH);
    let _ = terminal.write_all(b"\r\n");
    Some(false)
}
