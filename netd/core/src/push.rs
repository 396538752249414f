//! git's pushes over HTTP. A push names its refs before its pack, so the start of the body is
//! enough to judge it. The format is in git's gitprotocol-pack(5).

mod commands;
mod risks;

use self::commands::{Command, Commands};
pub use self::risks::ways_around;
use crate::coding::Coding;
use crate::inspected::Inspected;
use crate::misuse::{Denial, Kind, Misuse};
use crate::policy::Policy;
use crate::request::{Asked, GIT_PUSH, encode, is_ref_name};
use crate::rule::{RequestPattern, Rule};
use crate::text::printable;
use crate::verdict::{Reason, RuleText};

/// How much of a body is read for its refs. It leaves room for some 8,000.
pub const MAX_START: usize = 1 << 20;
pub const REPORT_TYPE: &str = "application/x-git-receive-pack-result";
const BRANCHES: &[u8] = b"refs/heads/";
/// Of a ref, in a message.
const MAX_SHOWN: usize = 200;
/// What a suggestion names before any branch is known.
const USUAL_BRANCHES: &str = "agent/*";

/// The rules that a push's refs have yet to pass.
#[derive(Clone, Debug)]
pub struct RefRules {
    /// Empty if another kind of rule allows the request, whatever its refs.
    allow: Vec<Rule>,
    deny: Vec<Rule>,
    url: String,
}

#[derive(Debug)]
pub struct Rejection {
    pub misuse: Misuse,
    /// The response from which git shows each ref as rejected, if the client asked for such a report.
    pub report: Option<Vec<u8>>,
}

impl Policy {
    /// As `request`, with regard to `GIT-PUSH` rules. `is_gits` says that the method, query and content
    /// type are those of a push by git, which is all that those rules allow.
    pub fn push(
        &self,
        host: &Inspected,
        asked: &Asked,
        is_gits: bool,
    ) -> Result<(RuleText, Option<RefRules>), Denial> {
        let ordinary = self.request(host, asked);
        let (Some(repository), Ok(_) | Err(Reason::Request(_))) =
            (asked.pushed_repository(), &ordinary)
        else {
            return Ok((ordinary?, None));
        };
        let covers = |rule: &&Rule| {
            let pattern = rule.request().filter(|it| it.method() == Some(GIT_PUSH));
            pattern.is_some_and(|it| it.covers_repository(repository, rule.is_deny()))
        };
        let rules = self
            .request_rules(host)
            .map(|(rule, _)| rule)
            .filter(covers);
        let (deny, mut allow): (Vec<_>, Vec<_>) = rules.cloned().partition(Rule::is_deny);
        let has_refs = asked.repository().is_none();
        if let Some(rule) = deny.iter().find(|it| pattern(it).refs().is_empty())
            && (is_gits || has_refs)
        {
            return Err(Reason::Denied(rule.to_string().into()).into());
        }
        let path = Vec::from_iter(repository.iter().map(|it| encode(it))).join("/");
        let url = format!("https://{host}/{path}");
        let rule = match (ordinary, allow.first()) {
            (Ok(rule), _) => {
                allow.clear();
                rule
            }
            (Err(reason), _) if !is_gits => return Err(reason.into()),
            (_, Some(rule)) => rule.to_string().into(),
            (_, None) => {
                let why = format!("no rule allows a push to /{}", shown(path.as_bytes()));
                return Err(Denial::from(Misuse {
                    suggestion: rule_for(&url, USUAL_BRANCHES.as_bytes()),
                    ..Misuse::new(Kind::Request, why)
                }));
            }
        };
        let is_judged = has_refs && !(allow.is_empty() && deny.is_empty());
        Ok((rule, is_judged.then_some(RefRules { allow, deny, url })))
    }
}

impl RefRules {
    /// `start` is the first `MAX_START` bytes of the body or more, or else all of it.
    pub fn judge(&self, coding: Option<Coding>, start: &[u8]) -> Result<(), Box<Rejection>> {
        let decoded = coding.map(|it| it.decode(start, MAX_START).bytes);
        let push = Commands::parse(decoded.as_deref().unwrap_or(start)).map_err(|why| {
            let (misuse, report) = (Misuse::new(Kind::Push, why), None);
            Box::new(Rejection { misuse, report })
        })?;
        let refuses_options = push.has("push-options") && !self.allow.is_empty();
        let verdict = |it: &Command| match refuses_options {
            // Some hosts merge a branch on the strength of one.
            true => Err(self.refusal(it.name, "GIT-PUSH allows no push options")),
            false => self.judge_ref(it.name, it.deletes),
        };
        let Some(misuse) = push.commands.iter().find_map(|it| verdict(it).err()) else {
            return Ok(());
        };
        let line = |command: &Command| match verdict(command) {
            Ok(()) => "fence: another ref of this push was refused".to_owned(),
            Err(misuse) => format!("fence: {}", misuse.why),
        };
        let report = push.report(line);
        Err(Box::new(Rejection { misuse, report }))
    }

    /// `name` is the whole of it, as in `refs/heads/main`.
    pub fn judge_ref(&self, name: &[u8], deletes: bool) -> Result<(), Misuse> {
        let (start, branch) = name.split_at(BRANCHES.len().min(name.len()));
        let denies = |rule: &&Rule| {
            start.eq_ignore_ascii_case(BRANCHES) && pattern(rule).covers_branch(branch, true)
        };
        if !is_ref_name(name) {
            Err(self.refusal(name, "that is not the name of a ref"))
        } else if let Some(rule) = self.deny.iter().find(denies) {
            Err(self.refusal(name, &format!("the rule {rule} denies it")))
        } else if self.allow.is_empty() {
            Ok(())
        } else if start != BRANCHES {
            Err(self.refusal(name, "GIT-PUSH allows only branches"))
        } else if deletes {
            Err(self.refusal(name, "GIT-PUSH allows no deleting"))
        } else if (self.allow.iter()).any(|rule| pattern(rule).covers_branch(branch, false)) {
            Ok(())
        } else {
            let allowed = self.allow.iter().flat_map(|rule| pattern(rule).refs());
            let allowed = Vec::from_iter(allowed.map(String::as_str)).join(", ");
            let why = format!("the policy allows only {}", shown(allowed.as_bytes()));
            Err(Misuse {
                suggestion: rule_for(&self.url, branch),
                ..self.refusal(name, &why)
            })
        }
    }

    fn refusal(&self, name: &[u8], why: &str) -> Misuse {
        Misuse::new(
            Kind::Push,
            format!("cannot push {}, since {why}", shown(name)),
        )
    }
}

fn pattern(rule: &Rule) -> &RequestPattern {
    rule.request().expect("only GIT-PUSH rules are kept")
}

/// The sandbox chose the branch, so it must not bring a further option along.
fn rule_for(url: &str, branch: &[u8]) -> Option<Rule> {
    let branch = str::from_utf8(branch).ok()?;
    let rule = Rule::parse(&format!("{GIT_PUSH} {url} refs={branch}")).ok();
    rule.filter(|rule| pattern(rule).refs() == [branch])
}

fn shown(text: &[u8]) -> String {
    printable(&text[..text.len().min(MAX_SHOWN)])
}
