//! Rows as text and escape sequences. The emulator's own dump is meant for itself: it leaves the
//! history out, and has sequences that common terminals lack.

use avt::{Color, Pen, Row, Screen};

const PLAIN: &str = "\x1b[m";

/// Moves what the terminal shows into its history, where a clear would lose it.
pub fn scroll_away(rows: u16) -> String {
    "\r".to_owned() + &"\n".repeat(rows.into())
}

/// Written as a program would, so that the history scrolls into the terminal's own. It leaves the
/// cursor after the last text, where a program that leaves the alternate screen will find it.
pub fn primary(screen: Screen<'_>, with_history: bool) -> String {
    let all = Vec::from_iter(screen.all_rows());
    let height = screen.visible_rows().len();
    let history = all[..all.len() - height].iter().filter(|_| with_history);
    let mut text = format!("{PLAIN}\x1b[H\x1b[J");
    for row in history {
        text += &cells(row);
        // A row that is left to wrap can be copied whole, and follows a resize.
        if !row.wraps_to_next() {
            text += "\r\n";
        }
    }
    // Until the last of those has left the screen.
    let is_mid_line =
        with_history && all.len() > height && all[all.len() - height - 1].wraps_to_next();
    text += &"\r\n".repeat(height - usize::from(!is_mid_line));
    let used = screen
        .visible_rows()
        .enumerate()
        .filter(|(_, row)| !cells(row).is_empty());
    let below = used.last().map_or(0, |(index, _)| index + 1);
    format!("{text}{}\x1b[{}H", placed(screen), below + 1)
}

pub fn alternate(screen: Screen<'_>) -> String {
    format!("\x1b[?1049h\x1b[2J{}", placed(screen))
}

fn placed(screen: Screen<'_>) -> String {
    let rows = screen.visible_rows().enumerate();
    (rows.map(|(index, row)| format!("\x1b[{}H{}", index + 1, cells(row)))).collect()
}

fn cells(row: &Row) -> String {
    let mut cells = row.cells();
    while let [rest @ .., last] = cells
        && !row.wraps_to_next()
        && last.char() == ' '
        && last.width() == 1
        && last.pen().is_default()
    {
        cells = rest;
    }
    let mut text = String::new();
    for run in cells.chunk_by(|a, b| a.pen() == b.pen()) {
        let pen = run[0].pen();
        let characters = run.iter().filter(|it| it.width() > 0).map(|it| it.char());
        match pen.is_default() {
            true => text.extend(characters),
            false => text += &format!("{}{}{PLAIN}", style(pen), String::from_iter(characters)),
        }
    }
    text
}

fn style(pen: &Pen) -> String {
    let attributes = [
        (pen.is_bold(), 1),
        (pen.is_faint(), 2),
        (pen.is_italic(), 3),
        (pen.is_underline(), 4),
        (pen.is_blink(), 5),
        (pen.is_inverse(), 7),
        (pen.is_strikethrough(), 9),
    ];
    let attributes = attributes
        .iter()
        .filter(|it| it.0)
        .map(|it| it.1.to_string());
    let colours = [(pen.foreground(), 30), (pen.background(), 40)];
    let colours = colours.into_iter().filter_map(|(colour, base)| {
        Some(match colour? {
            Color::Indexed(index @ ..8) => (base + index).to_string(),
            Color::Indexed(index @ ..16) => (base + 52 + index).to_string(),
            Color::Indexed(index) => format!("{};5;{index}", base + 8),
            Color::RGB(it) => format!("{};2;{};{};{}", base + 8, it.r, it.g, it.b),
        })
    });
    format!(
        "\x1b[{}m",
        Vec::from_iter(attributes.chain(colours)).join(";")
    )
}
