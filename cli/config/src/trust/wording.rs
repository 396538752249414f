//! A command or a script as a person should read it, where trust stores only its hash.

use fence_core::text::{printable, shell_word};

use super::Grants;

/// How its grant starts. Records hold these words, so they do not change.
const BUILD_SCRIPT: &str = "run a build script, with an open network";
/// In characters. A longer command could scroll the rest of a question off the screen.
const MAX_IN_A_QUESTION: usize = 1000;
const MAX_LINES: usize = 20;

/// The words as a shell would be given them. A script among them keeps its lines.
pub fn command_in_full<T: AsRef<str>>(words: impl IntoIterator<Item = T>) -> String {
    let words = Vec::from_iter(words.into_iter().map(|word| shell_word(word.as_ref())));
    Vec::from_iter(words.join(" ").split('\n').map(printable)).join("\n")
}

impl Grants {
    pub(crate) fn show_build_script(&mut self, script: &str) {
        if let Some(grant) = self
            .granted
            .iter()
            .find(|it| it.text.starts_with(BUILD_SCRIPT))
        {
            let lines = Vec::from_iter(script.lines().map(printable)).join("\n");
            (self.in_full).insert(grant.text.clone(), format!("{BUILD_SCRIPT}:\n{lines}"));
        }
    }
}

/// Later lines are set off, so that none can pass for a grant.
pub(super) fn in_a_question(text: &str) -> String {
    let start: String = text.chars().take(MAX_IN_A_QUESTION).collect();
    let lines = Vec::from_iter(start.split('\n').take(MAX_LINES));
    let rest = match lines.join("\n") == text {
        true => "",
        false => "\n      (it goes on; read the rest in the file)",
    };
    lines.join("\n      | ") + rest
}
