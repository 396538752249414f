//! Lays results out for a terminal of 80 columns. Whatever they hold stays text.

use fence_core::text::{printable, shell_word};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub const WIDTH: usize = 80;
const GAP: &str = "  ";

/// Each column has a heading, and a width past which its cells are cut. The last takes what is left.
pub fn columns<const N: usize>(headings: [(&str, usize); N], rows: &[[String; N]]) -> String {
    let mut all = vec![headings.map(|(heading, _)| heading.to_owned())];
    all.extend(rows.iter().map(|row| row.each_ref().map(printable)));
    let mut lines = vec![String::new(); all.len()];
    let mut left = WIDTH;
    for (column, (_, most)) in headings.into_iter().enumerate() {
        let widest = all.iter().map(|row| row[column].width()).max();
        let width = widest.unwrap_or(0).min(most).min(left);
        for (line, row) in lines.iter_mut().zip(&all) {
            *line += &(padded(&cut(&row[column], width), width) + GAP);
        }
        left = left.saturating_sub(width + GAP.len());
    }
    let lines = lines.iter().map(|line| format!("{}\n", line.trim_end()));
    lines.collect()
}

pub fn padded(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

/// The words as a shell would be given them.
pub fn command_line(words: &[String]) -> String {
    Vec::from_iter(words.iter().map(|word| printable(shell_word(word)))).join(" ")
}

/// As `cut`, but keeps the end, since that says whose name it is.
pub fn tail(text: &str, width: usize) -> String {
    let reversed: String = printable(text).chars().rev().collect();
    cut(&reversed, width).chars().rev().collect()
}

/// Keeps the start, and ends with `…` if it does not all fit.
pub fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// `text` after `label`, folded at spaces, with later lines under the first. No word is cut.
pub fn hanging(label: &str, text: &str) -> String {
    let indent = " ".repeat(label.width());
    let mut out = String::new();
    let mut line = label.to_owned();
    for paragraph in text.split('\n').map(printable) {
        for (index, word) in paragraph.split(' ').enumerate() {
            if index > 0 && line.width() + 1 + word.width() > WIDTH {
                out += &format!("{}\n", line.trim_end());
                line = indent.clone();
            } else if index > 0 {
                line.push(' ');
            }
            line += word;
        }
        out += &format!("{}\n", line.trim_end());
        line = indent.clone();
    }
    out
}

/// JSON escapes only the ASCII controls, and a terminal acts on others too.
pub fn json(value: &serde_json::Value) -> String {
    let mut out = String::new();
    for c in format!("{value:#}\n").chars() {
        if c == '\n' || !printable(c.to_string()).starts_with('\\') || c == '\\' {
            out.push(c);
        } else {
            let units = c.encode_utf16(&mut [0; 2]).to_vec();
            out.extend(units.iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_and_hostile_cells_fit_and_stay_text() {
        let row = ["日本語".repeat(9), "\x1b[2J\n".repeat(40)];
        let table = columns([("A", 9), ("B", WIDTH)], &[row]);
        assert_eq!(table.lines().count(), 2);
        assert!(table.lines().all(|line| line.width() <= WIDTH));
        assert!(table.contains("日本語日…  \\x1b[2J\\x0a"), "{table}");
    }

    #[test]
    fn json_keeps_its_meaning_and_loses_its_controls() {
        let value = serde_json::json!(["\u{9b}\u{202e}\x7f\x1b\\ü\u{e0001}"]);
        let text = json(&value);
        assert!(text.replace('ü', "").is_ascii() && !text.contains('\x7f'));
        assert_eq!(text.parse::<serde_json::Value>().unwrap(), value);
    }
}
