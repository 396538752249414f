//! Puts a new budget in the place of the one that a file has. To add it would not do, since the smaller binds.

use fence_core::rule::{Entry, Term};

use super::EditError;

const OPTION: &str = "upload=";

/// `read` gives a text's entries. Each change is a proposal, which stands if it alters just one of them, as wanted.
pub fn replace(
    text: &mut String,
    new: &Term,
    read: impl Fn(&str) -> Result<Vec<Term>, EditError>,
) -> Result<(), EditError> {
    let Some(upload) = new.budget() else {
        return Ok(());
    };
    // To parse the file again for each of its budgets would take too long.
    let word = match &new.entry {
        Entry::Rule(rule) => rule.host().to_string(),
        Entry::Preset { name, .. } => name.clone(),
    };
    let mut present = read(text)?;
    // From the end, so that a change moves none of the others.
    for start in Vec::from_iter(text.rmatch_indices(OPTION).map(|(at, _)| at + OPTION.len())) {
        let line = text[..start]
            .rsplit(['\n', '\r'])
            .next()
            .unwrap_or_default();
        if !line.to_lowercase().contains(&word) {
            continue;
        }
        let rest =
            text[start..].trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '.');
        let proposal = format!("{}{upload}{rest}", &text[..start]);
        let Some(now) = read(&proposal).ok().filter(|it| it.len() == present.len()) else {
            continue;
        };
        if let [(old, changed)] =
            Vec::from_iter(present.iter().zip(&now).filter(|(a, b)| a != b))[..]
            && scope(old) == scope(new)
            && *changed == old.clone().with_budget(Some(upload))
        {
            (*text, present) = (proposal, now);
        }
    }
    Ok(())
}

fn scope(term: &Term) -> Entry {
    match &term.entry {
        Entry::Rule(rule) => Entry::Rule(rule.upload_scope()),
        preset => preset.clone(),
    }
}
