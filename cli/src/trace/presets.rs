//! The fixed presets, as this user's runs would expand them.

use fence_config::layers::load_rules;
use fence_config::rules::RuleList;
use fence_core::name::Name;
use fence_core::policy::Policy;
use fence_core::rule::{Host, Rule};

const TELEMETRY: &str = "telemetry";
/// A preset stands in for no fewer lines than this.
const MIN_REPLACED: usize = 2;

pub struct Presets(Vec<(&'static str, Policy)>);

impl Presets {
    /// One that the user has replaced with a broken file is left out.
    pub fn load() -> Self {
        let load = |name: &'static str| {
            let loaded = load_rules(vec![RuleList::Presets.entries(name)]);
            Some((name, loaded.ok()?.policy))
        };
        let fixed = fence_presets::names().filter(|name| !fence_presets::REGISTRIES.contains(name));
        Self(fixed.filter_map(load).collect())
    }

    pub fn is_telemetry(&self, name: &Name) -> bool {
        let lists =
            |(preset, policy): &(_, Policy)| *preset == TELEMETRY && policy.listed(name).is_ok();
        self.0.iter().any(lists)
    }

    /// The preset that stands in for the most of `needed`, and its rules. One fits if it
    /// names only exact hosts, and at least two of its rules, and half of them, are needed.
    pub fn best_fit(&self, needed: impl Fn(&Rule) -> bool) -> Option<(&'static str, &[Rule])> {
        let fits = self.0.iter().filter_map(|(name, policy)| {
            let rules = policy.rules();
            let exact = |rule: &Rule| !rule.is_deny() && matches!(rule.host(), Host::Exact(_));
            let used = rules.iter().filter(|rule| needed(rule)).count();
            let fits = used >= MIN_REPLACED && 2 * used >= rules.len();
            (fits && rules.iter().all(exact)).then_some((used, *name, rules))
        });
        let best = fits.max_by_key(|(used, _, rules)| (*used, std::cmp::Reverse(rules.len())));
        best.map(|(_, name, rules)| (name, rules))
    }
}
