//! A whole run: look-ups, rules added live, and after each step every connection that could follow.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use fence_core::budget::NameBudget;
use fence_core::judge::{Admitted, Judge, RecordKind};
use fence_core::leases::LeaseTables;
use fence_core::name::Name;
use fence_core::policy::{Mode, Net};
use fence_core::proxy::{Bypass, Proxies, Proxy};
use fence_core::rule::Rule;
use fence_core::runtime_rules::{AddError, RuntimeRules};
use fence_core::verdict::Via;
use fence_core::why::explain;
use proptest::prelude::*;
use proptest::sample::select;

use crate::reference::*;

type Text = &'static str;

#[derive(Clone, Debug)]
enum Step {
    /// The resolver answers with this address, perhaps by way of a CNAME.
    LookUp(Text, Option<Text>, Address),
    Add(Plain),
}

/// What the model remembers.
#[derive(Default)]
struct Memory {
    tcp: BTreeSet<(Text, IpAddr)>,
    udp: BTreeSet<(Text, IpAddr)>,
    /// The target that each name last led through, and every name that led to each target.
    targets: BTreeMap<Text, Text>,
    origins: BTreeSet<(Text, Text)>,
}

fn name(text: &str) -> Name {
    Name::parse(text).unwrap()
}

fn ip(address: Address) -> IpAddr {
    address.0.parse::<IpAddr>().unwrap().to_canonical()
}

impl Model {
    fn is_resolvable(&self, name: &str) -> bool {
        let lists = |model: &Self| {
            PORTS
                .iter()
                .any(|&port| model.name_port(name, port).is_ok())
        };
        lists(self) || lists(&self.udp())
    }

    fn shuts(&self, name: &str) -> bool {
        PORTS.iter().all(|&port| self.denies(name, port))
    }

    fn leases(&self, name: &str, address: Address) -> bool {
        (PORTS.iter()).any(|&port| self.dial_name(name, address, port).is_ok())
    }

    fn opens(&self, leases: &BTreeSet<(Text, IpAddr)>, address: Address, port: u16) -> bool {
        let by_lease = |&(name, addr): &(Text, IpAddr)| {
            addr == ip(address) && self.dial_name(name, address, port) == Ok(Mode::Opaque)
        };
        leases.iter().any(by_lease) || self.dial_address(address, port).is_ok()
    }
}

fn look_up(
    model: &Model,
    memory: &mut Memory,
    judge: &mut Judge,
    step: (Text, Option<Text>, Address),
) {
    let (host, target, address) = step;
    let is_listed = model.is_resolvable(host);
    let mut origins = Vec::from_iter(is_listed.then_some(host));
    let verdict = judge.query(&name(host), RecordKind::Address);
    // Which denies hide a name's other ports is the policy's business, and only ever refuses.
    if !is_listed && PORTS.iter().any(|&port| model.denies(host, port)) && verdict.is_err() {
        return;
    } else if !is_listed {
        let known = memory.origins.iter().filter(|it| it.0 == host);
        origins.extend(known.map(|it| it.1).filter(|it| model.is_resolvable(it)));
    }
    assert_eq!(verdict.is_ok(), !origins.is_empty());
    let Ok(lookup) = verdict else { return };
    assert!(lookup.is_forwarded());
    let is_forwarded =
        |judge: &mut Judge, kind| judge.query(&name(host), kind).unwrap().is_forwarded();
    assert_eq!(is_forwarded(judge, RecordKind::Txt), is_listed);
    assert!(!is_forwarded(judge, RecordKind::Other));

    let (chain, addresses) = (
        Vec::from_iter(target.map(name)),
        [address.0.parse().unwrap()],
    );
    let given = judge.answer(&lookup, &chain, &addresses, judge.now, |_| true);
    assert_eq!(given.is_err(), target.is_some_and(|it| model.shuts(it)));
    let Ok(given) = given else { return };
    let mut is_given = false;
    for (model, leases) in [(model, &mut memory.tcp), (&model.udp(), &mut memory.udp)] {
        for &origin in origins.iter().filter(|it| model.leases(it, address)) {
            leases.insert((origin, ip(address)));
            is_given = true;
        }
    }
    assert_eq!(
        Vec::from_iter(given.addresses),
        Vec::from_iter(is_given.then(|| ip(address)))
    );
    assert!(is_given || !given.withheld.is_empty());
    if is_given {
        if is_listed {
            memory.targets.remove(host);
            memory.targets.extend(target.map(|target| (host, target)));
        }
        memory
            .origins
            .extend(origins.iter().filter_map(|&it| Some((target?, it))));
    }
}

/// After a change of rules, each lease stands or falls by the new ones.
fn revise(model: &Model, memory: &mut Memory) {
    let stands = |model: &Model, &(name, addr): &(Text, IpAddr), whole: &Model| {
        let address = *ADDRESSES.iter().find(|it| ip(**it) == addr).unwrap();
        model.leases(name, address) && !memory.targets.get(name).is_some_and(|it| whole.shuts(it))
    };
    memory.tcp.retain(|lease| stands(model, lease, model));
    memory.udp.extend(&memory.tcp);
    memory
        .udp
        .retain(|lease| stands(&model.udp(), lease, model));
}

fn connect(
    model: &Model,
    memory: &Memory,
    judge: &mut Judge,
    host: Text,
    address: Address,
    port: u16,
) {
    let target = SocketAddr::new(ip(address), port);
    let is_inspected = (model.inspected)
        .is_some_and(|(name, own)| own == port && memory.tcp.contains(&(name, target.ip())));
    // The sandbox's loopback is its own, and no rule here is for `localhost`.
    let leaves = !target.ip().is_loopback();
    let expected = match model.opens(&memory.tcp, address, port) {
        _ if !leaves => None,
        true if is_inspected => Some(Mode::Checked),
        true => Some(Mode::Opaque),
        false if model.dial_address(address, port) == Err("denied") => None,
        false => model.is_checked(port).then_some(Mode::Checked),
    };
    let admitted = judge.admit(target).ok().map(|admitted| match admitted {
        Admitted::Checked => Mode::Checked,
        _ => Mode::Opaque,
    });
    assert_eq!(admitted, expected, "TCP to {target}");
    let expected = leaves && model.udp().opens(&memory.udp, address, port) && !is_inspected;
    assert_eq!(judge.admit_udp(target).is_ok(), expected, "UDP to {target}");

    for (via, scheme) in [(Via::Tls, "https"), (Via::Http, "http")] {
        let is_around = via != Via::Tls && model.inspected == Some((host, port));
        let expected = model.name_port(host, port).is_ok() && !is_around;
        assert_eq!(judge.name(&name(host), target, via).is_ok(), expected);
        let why = explain(judge.policy, &format!("{scheme}://{host}:{port}"), &own());
        assert_eq!(why.unwrap().allowed, expected);
    }
    let leased = judge.leased(&name(host), target);
    assert_eq!(leased.is_some(), memory.tcp.contains(&(host, target.ip())));
    // With no lease, the gate looks the name up itself.
    let Ok(listed) = judge.name(&name(host), target, Via::Tls) else {
        return;
    };
    let own_answer = judge.looked_up(&listed, &[], [target.ip()].into_iter(), port);
    for targets in [leased.map(|it| vec![it]), own_answer.ok()]
        .into_iter()
        .flatten()
    {
        let dials = judge.dial(&targets, Via::Tls);
        let verdict = dials.as_ref().map(|it| it[0].mode());
        assert_eq!(
            verdict.map_err(|it| it.reason.code()),
            model.dial_name(host, address, port)
        );
        for dial in dials.iter().flatten() {
            assert_eq!((dial.target(), judge.confirm(dial)), (target, Ok(())));
            let is_cut = memory.targets.get(host).is_some_and(|it| model.shuts(it));
            assert_eq!(judge.cuts(dial), is_cut);
            let is_direct = matches!(address.1, Kind::Guarded(_)) || host == BYPASSED;
            assert_eq!(dial.is_proxied(), judge.proxies.is_some() && !is_direct);
        }
    }
}

const BYPASSED: &str = "b.test";

fn proxies() -> Proxies {
    let proxy = Proxy::parse("proxy.test").unwrap();
    Proxies {
        http: proxy.clone(),
        tls: proxy.clone(),
        other: proxy,
        bypass: Bypass::parse(BYPASSED).0,
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let target = prop::option::weighted(0.3, select(NAMES));
    let look_up = (select(NAMES), target, select(ADDRESSES));
    let step = prop_oneof![
        2 => look_up.prop_map(|(name, target, address)| Step::LookUp(name, target, address)),
        1 => rules().prop_map(Step::Add),
    ];
    prop::collection::vec(step, 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, ..config() })]

    #[test]
    fn a_run_agrees_with_the_model(
        mut model in models(), steps in steps(), claimed in select(NAMES), is_proxied: bool,
    ) {
        let (mut policy, original) = (model.policy(None), model.rules.len());
        let (mut added, mut memory) = (RuntimeRules::new(&policy), Memory::default());
        let (mut leases, mut budget) = (LeaseTables::default(), NameBudget::default());
        let (now, own, proxies) = (Instant::now(), own(), is_proxied.then(proxies));
        let mut visited = Vec::new();
        for step in steps {
            if let Step::Add(plain) = &step {
                let parse = |plain: &Plain| Rule::parse(&plain.text()).unwrap();
                let rule = parse(plain);
                match added.add(&policy, std::slice::from_ref(&rule)) {
                    Err(AddError::Offline) => prop_assert_eq!(model.options.net, Net::None),
                    Err(_) => prop_assert!(!plain.deny && plain.has_name(model.inspected.unwrap().0)),
                    Ok(openings) => {
                        prop_assert_ne!(model.options.net, Net::None);
                        prop_assert_eq!(openings.all_tcp, !plain.deny && NETS.contains(&plain.host));
                        let mut later = model.rules.split_off(original);
                        later.retain(|old| parse(old) != rule.clone().into_deny());
                        model.rules.extend(later.into_iter().chain([plain.clone()]));
                        policy = added.apply_to(&policy);
                        leases.revise(&policy, &own, now);
                        revise(&model, &mut memory);
                    }
                }
            }
            let (policy, proxies) = (&policy, proxies.as_ref());
            let mut judge = Judge { policy, leases: &mut leases, budget: &mut budget, proxies, own: &own, now };
            if let Step::LookUp(host, target, address) = step {
                look_up(&model, &mut memory, &mut judge, (host, target, address));
                visited.extend([(host, address), (claimed, address)]);
            }
            for &(host, address) in &visited {
                for port in [22, 80, 443, 444, 8443] {
                    connect(&model, &memory, &mut judge, host, address, port);
                }
            }
        }
    }
}

#[test]
fn allow_once_ends_with_its_connection_or_after_five_minutes() {
    let (start, host) = (Instant::now(), name("a.test"));
    let policy = fence_core::policy::Policy::new(Vec::new(), Default::default());
    let target = "203.0.113.7:443".parse().unwrap();
    let permit = |rules: &RuntimeRules| rules.apply_to(&policy).dial_name(&host, target, &[]);
    let mut rules = RuntimeRules::new(&policy);
    for is_used in [true, false] {
        rules.add_once(vec![Rule::parse("https://a.test").unwrap()], start);
        assert!(!rules.expire(start + Duration::from_secs(299)));
        let given = permit(&rules).unwrap();
        assert!(match is_used {
            true => rules.spend(&given),
            false => rules.expire(start + Duration::from_secs(300)),
        });
        assert!(permit(&rules).is_err());
    }
}
