//! `notify`: how fence calls the user back.

use crate::problem::Problem;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notify {
    /// On the desktop, or else on the terminal.
    Auto,
    None,
    /// A program and its arguments. It is never empty.
    Command(Vec<String>),
}

impl Notify {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let words = shlex::split(text);
        Self::of_words(words.ok_or_else(|| Problem::new("a quote is never closed", "close it"))?)
    }

    pub fn of_words(words: Vec<String>) -> Result<Self, Problem> {
        match Vec::from_iter(words.iter().map(String::as_str))[..] {
            [] | ["", ..] => Err(Problem::new(
                "it names no program",
                "name one, or write auto or none",
            )),
            ["auto" | "true"] => Ok(Self::Auto),
            ["none" | "false" | "off"] => Ok(Self::None),
            _ => Ok(Self::Command(words)),
        }
    }
}
