//! Finds the rules that match a name, with one look-up for each of its labels.

use std::collections::{BTreeSet, HashMap};

use super::Mode;
use super::portmap::PortMap;
use crate::name::Name;
use crate::rule::Host;
use crate::verdict::RuleText;

/// The rules that match the same names.
#[derive(Debug, Default)]
pub(super) struct Group {
    pub deny: PortMap,
    pub opaque: PortMap,
    pub checked: PortMap,
    /// If there are any, the name has no other port.
    pub inspected: PortMap,
}

#[derive(Debug, Default)]
pub(super) struct NameIndex {
    exact: HashMap<Name, Group>,
    below: HashMap<Name, Group>,
    globs: HashMap<Name, Globs>,
    /// What matches every name: `--net full`.
    pub any: Group,
}

/// The starred labels under one parent. A label is tried once for each shape,
/// not for each rule, and a label's length bounds the number of shapes.
#[derive(Debug, Default)]
struct Globs {
    /// How many bytes stand before and after the star.
    shapes: BTreeSet<(usize, usize)>,
    by_label: HashMap<Box<str>, Group>,
}

/// The groups that match one name, most specific first.
pub(super) struct NameMatch<'a> {
    groups: Vec<&'a Group>,
    /// How many of them, at the front, spell the name out.
    spelled: usize,
}

impl NameIndex {
    /// Applies `add` to each group that a rule for `host` belongs in.
    pub fn add(&mut self, host: &Host, add: impl Fn(&mut Group)) {
        if let Host::Exact(name) | Host::Tree(name) = host {
            add(self.exact.entry(name.clone()).or_default());
        }
        if let Host::Below(name) | Host::Tree(name) = host {
            add(self.below.entry(name.clone()).or_default());
        }
        if let Host::Glob { label, parent } = host
            && let Some((head, tail)) = label.split_once('*')
        {
            let globs = self.globs.entry(parent.clone()).or_default();
            globs.shapes.insert((head.len(), tail.len()));
            add(globs.by_label.entry(label.clone()).or_default());
        }
    }

    pub fn seal(&mut self) {
        let globs = self
            .globs
            .values_mut()
            .flat_map(|globs| globs.by_label.values_mut());
        for group in globs
            .chain(self.exact.values_mut())
            .chain(self.below.values_mut())
        {
            group.deny.seal();
            group.opaque.seal();
            group.checked.seal();
            group.inspected.seal();
        }
    }

    pub fn find(&self, name: &Name) -> NameMatch<'_> {
        let text = name.as_str();
        let mut groups = Vec::from_iter(self.exact.get(text));
        let spelled = groups.len();
        if let Some((label, parent)) = text.split_once('.')
            && let Some(globs) = self.globs.get(parent)
        {
            groups.extend(globs.find(label));
        }
        let parents = text.match_indices('.').map(|(dot, _)| &text[dot + 1..]);
        groups.extend(parents.filter_map(|parent| self.below.get(parent)));
        groups.push(&self.any);
        NameMatch { groups, spelled }
    }
}

impl Group {
    fn allows(&self) -> bool {
        !self.opaque.is_empty() || !self.checked.is_empty()
    }
}

impl Globs {
    fn find(&self, label: &str) -> impl Iterator<Item = &Group> {
        let fitting = self
            .shapes
            .iter()
            .filter(|(head, tail)| head + tail <= label.len());
        fitting.filter_map(|&(head, tail)| {
            let starred = format!("{}*{}", &label[..head], &label[label.len() - tail..]);
            self.by_label.get(starred.as_str())
        })
    }
}

impl<'a> NameMatch<'a> {
    pub fn deny(&self, port: u16) -> Option<&'a RuleText> {
        self.groups.iter().find_map(|group| group.deny.get(port))
    }

    pub fn allow(&self, port: u16) -> Option<(Mode, &'a RuleText)> {
        best(&self.groups, port)
    }

    /// As `allow`, among the rules whose own name this is.
    pub fn allow_spelled(&self, port: u16) -> Option<(Mode, &'a RuleText)> {
        best(&self.groups[..self.spelled], port)
    }

    pub fn is_inspected(&self) -> bool {
        !self.groups[0].inspected.is_empty()
    }

    pub fn allows_any(&self) -> bool {
        self.groups.iter().any(|group| group.allows())
    }

    pub fn is_spelled(&self) -> bool {
        self.is_inspected() || self.groups[..self.spelled].iter().any(|it| it.allows())
    }

    pub fn maps(&self) -> impl Iterator<Item = &'a PortMap> {
        self.groups
            .iter()
            .flat_map(|group| [&group.deny, &group.opaque, &group.checked, &group.inspected])
    }
}

fn best<'a>(groups: &[&'a Group], port: u16) -> Option<(Mode, &'a RuleText)> {
    if let Some(own) = groups.first().filter(|own| !own.inspected.is_empty()) {
        return Some((Mode::Checked, own.inspected.get(port)?));
    }
    let opaque = |group: &&'a Group| Some((Mode::Opaque, group.opaque.get(port)?));
    let checked = |group: &&'a Group| Some((Mode::Checked, group.checked.get(port)?));
    groups
        .iter()
        .find_map(opaque)
        .or_else(|| groups.iter().find_map(checked))
}
