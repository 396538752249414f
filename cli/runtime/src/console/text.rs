//! Stored output, made fit for today's terminal. Replayed as it is, it would switch screens, ask
//! questions whose answers land at the shell's prompt, and write to the clipboard.

use vte::{Params, Parser, Perform};

/// Keeps the text and its colours. A jump of the cursor becomes a space or a new line.
#[derive(Default)]
pub struct PlainText {
    parser: Box<Parser>,
    kept: Kept,
}

#[derive(Default)]
struct Kept {
    text: String,
    is_mid_line: bool,
}

impl PlainText {
    pub const END: &str = "\x1b[m";

    pub fn feed(&mut self, bytes: &[u8]) -> String {
        self.parser.advance(&mut self.kept, bytes);
        std::mem::take(&mut self.kept.text)
    }
}

impl Perform for Kept {
    fn print(&mut self, character: char) {
        if !character.is_control() {
            self.text.push(character);
            self.is_mid_line = true;
        }
    }

    fn execute(&mut self, byte: u8) {
        if b"\n\r\t\x08".contains(&byte) {
            self.text.push(byte.into());
            self.is_mid_line &= byte != b'\n';
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], _: bool, action: char) {
        match (intermediates, action) {
            (b"", 'm') => {
                let parts = |it: &[u16]| Vec::from_iter(it.iter().map(u16::to_string)).join(":");
                let params = Vec::from_iter(params.iter().map(parts)).join(";");
                self.text += &format!("\x1b[{params}m");
            }
            (b"", 'C' | 'G') if self.is_mid_line => self.text.push(' '),
            (b"", 'A' | 'B' | 'E' | 'F' | 'H' | 'd' | 'f') if self.is_mid_line => {
                self.execute(b'\n')
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_and_colours_are_left() {
        let output = "\x1b[?1049h\x1b]52;c;eA==\x07\x1b[6n\x1b[1;31ma\x1b[2Cb\x1b[5;1H\u{9b}c\x1bP+q\x1b\\\r\n";
        let mut plain = PlainText::default();
        let kept: String = output.bytes().map(|byte| plain.feed(&[byte])).collect();
        assert_eq!(kept, "\x1b[1;31ma b\nc\r\n");
    }
}
