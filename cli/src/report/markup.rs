//! HTML in which only the program's own literals can be markup. A template crate would bring a
//! macro and its dependencies for one page.

use fence_core::text::printable;

#[derive(Default)]
pub struct Markup(String);

impl Markup {
    pub fn literal(markup: &'static str) -> Self {
        Self(markup.to_owned())
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

/// Text, whatever it holds.
impl<T: AsRef<str>> From<T> for Markup {
    fn from(text: T) -> Self {
        let mut out = String::new();
        for c in printable(text.as_ref()).chars() {
            match c {
                '&' | '<' | '>' | '"' | '\'' => out += &format!("&#{};", c as u32),
                _ => out.push(c),
            }
        }
        Self(out)
    }
}

impl FromIterator<Markup> for Markup {
    fn from_iter<I: IntoIterator<Item = Markup>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// `opening` is the element's name, and any attributes that never vary.
pub fn tag(opening: &'static str, content: impl Into<Markup>) -> Markup {
    placed(opening, &[], content)
}

/// With further attributes, each a percentage.
pub fn placed(
    opening: &'static str,
    percentages: &[(&'static str, f64)],
    content: impl Into<Markup>,
) -> Markup {
    let name = opening.split(' ').next().unwrap_or_default();
    let attribute = |(name, number): &(&str, f64)| format!(" {name}=\"{number:.2}%\"");
    let attributes: String = percentages.iter().map(attribute).collect();
    Markup(format!(
        "<{opening}{attributes}>{}</{name}>",
        content.into().0
    ))
}

pub fn join(parts: impl IntoIterator<Item = Markup>) -> Markup {
    parts.into_iter().collect()
}
