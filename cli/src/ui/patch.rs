//! Prints a patch: exactly to a pipe or a file, and to a terminal as text that it cannot act on.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, IsTerminal, Read, Write};

use crossterm::style::Stylize;
use fence_config::failure::Failure;
use fence_core::text::printable;

/// A longer line is taken in pieces.
const MAX_PIECE: u64 = 64 << 10;

pub fn print(mut patch: File) -> Result<(), Failure> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    let written = match io::stdout().is_terminal() {
        true => write_as_text(BufReader::new(patch), &mut stdout),
        false => io::copy(&mut patch, &mut stdout).map(drop),
    };
    super::output::unless_closed(written.and_then(|()| stdout.flush()))
}

fn write_as_text(mut patch: impl BufRead, out: &mut impl Write) -> io::Result<()> {
    let is_plain = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty())
        || std::env::var_os("TERM").is_none_or(|it| it == "dumb");
    let (mut piece, mut first) = (Vec::new(), None);
    while (&mut patch).take(MAX_PIECE).read_until(b'\n', &mut piece)? > 0 {
        let (mark, is_end) = (
            *first.get_or_insert(piece[0]),
            piece.pop_if(|it| *it == b'\n').is_some(),
        );
        let text = Vec::from_iter(piece.split(|byte| *byte == b'\t').map(printable)).join("\t");
        match mark {
            b'+' if !is_plain => write!(out, "{}", text.dark_green()),
            b'-' if !is_plain => write!(out, "{}", text.dark_red()),
            b'@' if !is_plain => write!(out, "{}", text.dark_cyan()),
            _ => write!(out, "{text}"),
        }?;
        if is_end {
            first = None;
            writeln!(out)?;
        }
        piece.clear();
    }
    Ok(())
}
