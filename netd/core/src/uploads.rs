//! Upload budgets: how many bytes a run may send under each rule.
//!
//! A destination pays into the account of every rule that covers it, so the smallest budget binds.
//! The default applies only where none of those rules has a budget written.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::leases::LeaseTables;
use crate::misuse::{Kind, Misuse};
use crate::name::Name;
use crate::policy::{Mode, Permit, Policy};
use crate::rule::{Host, Rule, Scheme, Upload};
use crate::verdict::{Reason, Refusal, Via};

/// A suggested budget is this many times what was used, and at least `MIN_SUGGESTED`.
const HEADROOM: u64 = 10;
const MIN_SUGGESTED: u64 = 1 << 20;
/// Of the budgets whose use is reported.
const MAX_REPORTED: usize = 100;
const NO_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

#[derive(Default)]
pub struct Budgets {
    default: Option<u64>,
    /// None is ever removed, so a connection goes on paying after its rule was used up by a "once".
    accounts: Vec<Account>,
    by_scope: HashMap<Rule, usize>,
    /// By the name that a rule is for, or below which it covers others.
    by_name: HashMap<Name, Vec<usize>>,
    by_address: Vec<usize>,
    /// It is 0 until there is an account.
    revision: u64,
}

struct Account {
    scope: Rule,
    written: Option<Upload>,
    used: u64,
}

/// The accounts that one connection pays into. It follows changes to the rules by itself.
#[derive(Default)]
pub struct Payer {
    revision: u64,
    accounts: Vec<usize>,
}

/// It crosses the control socket and is stored, so fields may only be added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    /// Without its option.
    pub rule: Rule,
    pub limit: u64,
    pub used: u64,
}

impl Budget {
    /// The refusal, for when it has no room.
    pub fn misuse(&self) -> Misuse {
        let (rule, limit) = (&self.rule, Upload::Bytes(self.limit));
        let why = format!("the upload budget of {limit} for {rule} is spent");
        Misuse {
            suggestion: Some(self.raised()),
            ..Misuse::new(Kind::Upload, why)
        }
    }

    /// The rule that gives it ample room.
    pub fn raised(&self) -> Rule {
        let upload = suggest(self.limit.max(self.used));
        self.rule.clone().with_upload(Some(upload))
    }
}

/// A round budget with ample room for that many bytes.
pub fn suggest(bytes: u64) -> Upload {
    let rounded = (bytes.saturating_mul(HEADROOM).max(1)).div_ceil(MIN_SUGGESTED);
    match rounded {
        ..=0x4000_0000 => Upload::Bytes(rounded * MIN_SUGGESTED),
        _ => Upload::Unlimited,
    }
}

/// A rule's text up to the size of its budget, since one may be raised by other than what was suggested.
pub fn without_size(rule: &str) -> &str {
    rule.split_inclusive(" upload=").next().unwrap_or(rule)
}

/// Whether `other` has a smaller budget than `rule`, for the host that `rule` names.
pub fn binds_tighter(other: &Rule, rule: &Rule) -> bool {
    let covers_host = match rule.host() {
        Host::Exact(name) | Host::Tree(name) => other.host().covers(name),
        Host::Net(net) => has_address(other, net.addr()),
        host => host == other.host(),
    };
    let port = rule.ports().map_or(443, |it| it.first);
    covers_host
        && has_port(other, port, rule.scheme() == Scheme::Udp)
        && other.upload().is_some_and(|it| Some(it) < rule.upload())
}

impl Budgets {
    /// `default` is for every rule without a budget of its own. A trace has no budgets.
    pub fn new(policy: &Policy, default: Option<u64>) -> Self {
        let mut budgets = Self {
            default,
            ..Self::default()
        };
        budgets.revise(policy);
        budgets
    }

    /// Takes the policy's budgets, and keeps what has been used.
    pub fn revise(&mut self, policy: &Policy) {
        if policy.is_tracing() {
            return;
        }
        self.accounts.iter_mut().for_each(|it| it.written = None);
        // Inspection opens a host as this rule would.
        let inspected = policy.inspected().iter();
        let inspected =
            Vec::from_iter(inspected.flat_map(|it| Rule::parse(&format!("https://{it}"))));
        for rule in policy.rules().iter().chain(&inspected) {
            if !rule.is_deny() && (self.default.is_some() || rule.upload().is_some()) {
                let account = self.account(rule.upload_scope());
                account.written = account.written.into_iter().chain(rule.upload()).min();
            }
        }
        self.revision += u64::from(!self.accounts.is_empty());
    }

    /// How many bytes may be sent now. The error is a budget with less than `least` left.
    pub fn allowance(
        &self,
        payer: &mut Payer,
        permit: &Permit,
        leases: &LeaseTables,
        least: u64,
    ) -> Result<u64, Box<Budget>> {
        if payer.revision != self.revision {
            let (target, is_udp) = (permit.target(), permit.is_udp());
            let leases = if is_udp { &leases.udp } else { &leases.tcp };
            // On an opaque port, the stream could be for any name that has the address.
            let holders = (leases.holders(target.ip())).filter(|_| permit.mode() == Mode::Opaque);
            payer.accounts =
                self.of_stream(permit.name().into_iter().chain(holders), target, is_udp);
            payer.revision = self.revision;
        }
        self.left(&payer.accounts, least)
    }

    /// For bytes that `allowance` has just allowed.
    pub fn spend(&mut self, payer: &Payer, bytes: u64) {
        (payer.accounts.iter()).for_each(|&it| self.accounts[it].used += bytes);
    }

    /// Pays for a name that the sandbox chose, whose bytes reach a name server or a proxy.
    pub fn spend_name(&mut self, policy: &Policy, name: &Name) -> Result<(), Box<Budget>> {
        if self.revision == 0 || policy.spells_out(name) {
            return Ok(());
        }
        let accounts = self.binding(self.covering(name).collect());
        let (revision, bytes) = (self.revision, name.as_str().len() as u64);
        self.left(&accounts, bytes)?;
        self.spend(&Payer { revision, accounts }, bytes);
        Ok(())
    }

    /// For `fence why`.
    pub fn check(&self, at: &Refusal) -> Result<(), Reason> {
        let target = (at.addr.unwrap_or(NO_ADDRESS), at.port.unwrap_or(443));
        let accounts = self.of_stream(at.name.iter(), target.into(), at.via == Via::Udp);
        let left = self.left(&accounts, 1);
        left.map(drop).map_err(|spent| spent.misuse().reason())
    }

    /// Whether any budget binds what is sent to this name and TCP port.
    pub fn covers(&self, name: &Name, port: u16) -> bool {
        let target = (NO_ADDRESS, port).into();
        !self.of_stream([name].into_iter(), target, false).is_empty()
    }

    /// Whether the limit is now above what it was.
    pub fn is_raised(&self, earlier: &Budget) -> bool {
        let now = (self.by_scope.get(&earlier.rule)).and_then(|&it| self.limit(it));
        now.is_none_or(|limit| limit > earlier.limit)
    }

    /// Those that are written or in use, the fullest first.
    pub fn report(&self) -> Vec<Budget> {
        let is_shown =
            |&it: &usize| self.accounts[it].used > 0 || self.accounts[it].written.is_some();
        let limited = (0..self.accounts.len()).filter(is_shown);
        let mut all = Vec::from_iter(limited.filter_map(|it| Some((it, self.limit(it)?))));
        let share =
            |&(it, limit): &(usize, u64)| self.accounts[it].used as f64 / limit.max(1) as f64;
        all.sort_by(|a, b| share(b).total_cmp(&share(a)));
        let shown = all.into_iter().take(MAX_REPORTED);
        shown.map(|(it, limit)| self.budget(it, limit)).collect()
    }

    fn account(&mut self, scope: Rule) -> &mut Account {
        let index = *self.by_scope.entry(scope.clone()).or_insert_with(|| {
            let list = match scope.host() {
                Host::Exact(name) | Host::Tree(name) | Host::Below(name) => Some(name.clone()),
                Host::Glob { parent, .. } => Some(parent.clone()),
                Host::Localhost => Some(Name::localhost()),
                Host::Net(_) => None,
            };
            let list = list.map_or(&mut self.by_address, |it| {
                self.by_name.entry(it).or_default()
            });
            list.push(self.accounts.len());
            let (written, used) = (None, 0);
            self.accounts.push(Account {
                scope,
                written,
                used,
            });
            self.accounts.len() - 1
        });
        &mut self.accounts[index]
    }

    /// The accounts for this name, on any port.
    fn covering(&self, name: &Name) -> impl Iterator<Item = usize> {
        let text = name.as_str();
        let parents = text.match_indices('.').map(|(dot, _)| &text[dot + 1..]);
        let near = [text]
            .into_iter()
            .chain(parents)
            .filter_map(|it| self.by_name.get(it));
        near.flatten().copied().filter(|&it| {
            let host = self.accounts[it].scope.host();
            host.covers(name) || *host == Host::Localhost && name.is_localhost()
        })
    }

    fn of_stream<'a>(
        &self,
        names: impl Iterator<Item = &'a Name>,
        target: SocketAddr,
        is_udp: bool,
    ) -> Vec<usize> {
        let has_port = |&it: &usize| has_port(&self.accounts[it].scope, target.port(), is_udp);
        let has_address = |&it: &usize| has_address(&self.accounts[it].scope, target.ip());
        let addresses = self.by_address.iter().copied().filter(has_address);
        let addresses = Vec::from_iter(addresses.filter(has_port));
        let mut named = (names.map(|name| Vec::from_iter(self.covering(name).filter(has_port))))
            .filter(|accounts| !accounts.is_empty())
            .peekable();
        if named.peek().is_none() {
            return self.binding(addresses);
        }
        let mut all =
            Vec::from_iter(named.flat_map(|it| self.binding([it, addresses.clone()].concat())));
        all.sort_unstable();
        all.dedup();
        all
    }

    /// Those that bind, of the accounts that cover one destination.
    fn binding(&self, mut accounts: Vec<usize>) -> Vec<usize> {
        let is_written = |&it: &usize| self.accounts[it].written.is_some();
        if accounts.iter().any(is_written) {
            accounts.retain(is_written);
        }
        accounts.retain(|&it| self.limit(it).is_some());
        accounts
    }

    fn limit(&self, account: usize) -> Option<u64> {
        (self.accounts[account].written).map_or(self.default, Upload::bytes)
    }

    fn left(&self, accounts: &[usize], least: u64) -> Result<u64, Box<Budget>> {
        accounts.iter().try_fold(u64::MAX, |most, &it| {
            let limit = self.limit(it).unwrap_or(u64::MAX);
            match limit.saturating_sub(self.accounts[it].used) {
                left if left < least => Err(Box::new(self.budget(it, limit))),
                left => Ok(most.min(left)),
            }
        })
    }

    fn budget(&self, account: usize, limit: u64) -> Budget {
        let Account { scope, used, .. } = &self.accounts[account];
        let (rule, used) = (scope.clone(), *used);
        Budget { rule, limit, used }
    }
}

fn has_port(rule: &Rule, port: u16, is_udp: bool) -> bool {
    (rule.scheme() == Scheme::Udp) == is_udp
        && match (rule.ports(), rule.host()) {
            (Some(ports), _) => ports.contains(port),
            (None, Host::Net(_)) => true,
            (None, Host::Localhost) => false,
            (None, _) => [80, 443].contains(&port),
        }
}

fn has_address(rule: &Rule, addr: IpAddr) -> bool {
    matches!(rule.host(), Host::Net(net) if net.contains(&addr))
}
