//! Amounts of bytes, as people write them.

const UNITS: [&str; 5] = ["", "K", "M", "G", "T"];

/// Units are powers of 1,024 however they are spelled, as for Docker. What is too large saturates.
pub fn parse(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_uppercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &text[number.len()..];
    let power = UNITS.iter().position(|known| {
        let rest = unit.strip_prefix(known);
        matches!(rest, Some("" | "B")) || !known.is_empty() && matches!(rest, Some("I" | "IB"))
    })?;
    let number = number.trim_end();
    let is_plain = number.chars().all(|c| c.is_ascii_digit() || c == '.');
    let number: f64 = number.parse().ok().filter(|_| is_plain)?;
    Some((number * 1024_f64.powi(power as i32)) as u64)
}

/// Exact, so that two sizes never look alike.
pub fn show(bytes: u64) -> String {
    let power = (bytes.trailing_zeros() as usize % 64 / 10).min(UNITS.len() - 1);
    format!("{}{}", bytes >> (10 * power), UNITS[power])
}
