//! The one line that says what was brought, and what was left.

use std::fmt::Display;

const MAX_NAMES: usize = 6;

#[derive(Default)]
pub struct Report {
    /// Each with how many of its entries were brought, if they are brought one by one.
    files: Vec<(String, usize)>,
    pub settings: Vec<String>,
    pub servers: Vec<String>,
    pub left_settings: Vec<String>,
    pub has_hidden_files: bool,
    left_files: Vec<String>,
}

impl Report {
    pub fn bring(&mut self, name: String, entries: usize) {
        match self.files.iter_mut().find(|it| it.0 == name) {
            Some((_, count)) => *count += entries,
            None => self.files.push((name, entries)),
        }
    }

    pub fn leave(&mut self, name: impl Display, why: &str) {
        self.left_files.push(format!("{name} ({why})"));
    }

    /// None if the host has nothing.
    pub fn line(&self, profile: &str) -> Option<String> {
        let files = self.files.iter().map(|(name, count)| match count {
            0 => name.clone(),
            count => format!("{name} ({count})"),
        });
        let mut brought = Vec::from_iter(list("", &files.collect::<Vec<_>>()));
        brought.extend(list("the settings ", &self.settings));
        let left = [
            list("the MCP servers ", &self.servers),
            list("the settings ", &self.left_settings),
            list("", &self.left_files),
            self.has_hidden_files.then(|| "hidden files".to_owned()),
        ];
        let mut left: Vec<_> = left.into_iter().flatten().collect();
        match (brought.is_empty(), left.is_empty()) {
            (true, true) => return None,
            (true, false) => brought.push("nothing".to_owned()),
            _ => {}
        }
        left.push("your login and history".to_owned());
        let (brought, left) = (brought.join("; "), left.join("; "));
        Some(format!(
            "from your {profile}, brought {brought}. Left {left}"
        ))
    }
}

fn list(heading: &str, names: &[String]) -> Option<String> {
    let (shown, rest) = names.split_at(names.len().min(MAX_NAMES));
    let more = match rest.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    (!names.is_empty()).then(|| format!("{heading}{}{more}", shown.join(", ")))
}
