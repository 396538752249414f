//! The verdicts that rules alone give.

use std::net::SocketAddr;

use fence_core::name::Name;
use fence_core::policy::{Mode, Net, Policy};
use fence_core::verdict::{Reason, Refusal, Via};
use proptest::prelude::*;
use proptest::sample::select;

use crate::reference::*;

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_verdict_agrees_with_the_model(
        model in models(), host in select(NAMES), address in select(ADDRESSES),
    ) {
        let policy = model.policy(None);
        let (name, addr) = (Name::parse(host).unwrap(), address.0.parse().unwrap());
        let listed = policy.listed(&name);
        prop_assert_eq!(listed.is_ok(), PORTS.iter().any(|&p| model.name_port(host, p).is_ok()));
        prop_assert_eq!(policy.denied(&name).is_some(), PORTS.iter().all(|&p| model.denies(host, p)));

        let lease = listed.and_then(|listed| policy.lease(&listed, addr, &own()));
        let grants = lease.as_ref().map_or(&[][..], |lease| lease.grants());
        prop_assert_eq!(lease.is_ok(), !grants.is_empty());
        prop_assert!(grants.is_sorted_by(|a, b| a.ports.last < b.ports.first));

        for port in PORTS {
            let target = SocketAddr::new(addr, port);
            let verdict = policy.name_port(&name, port).err().map(|r| r.code());
            prop_assert_eq!(verdict, model.name_port(host, port).err());
            let verdict = policy.dial_address(target, &own()).map(|p| p.mode());
            prop_assert_eq!(verdict.map_err(|r| r.code()), model.dial_address(address, port));

            let expected = model.dial_name(host, address, port);
            let verdict = policy.dial_name(&name, target, &own()).map(|p| p.mode());
            prop_assert_eq!(verdict.map_err(|r| r.code()), expected);
            let grant = grants.iter().find(|grant| grant.ports.contains(port));
            prop_assert_eq!(grant.map(|grant| grant.mode), expected.ok());
            prop_assert!(expected != Ok(Mode::Checked) || policy.checked_ports().contains(&port));
        }
    }

    #[test]
    fn the_suggested_rule_lifts_the_refusal(
        mut model in models(),
        host in prop::option::weighted(0.8, select(NAMES)),
        address in select(ADDRESSES),
        port in select(&PORTS[..]),
        via in select(&[Via::Dns, Via::Tls, Via::Http, Via::Tcp][..]),
    ) {
        (model.options.net, model.inspected) = (Net::Allow, None);
        let name = host.map(|host| Name::parse(host).unwrap());
        let target = SocketAddr::new(address.0.parse().unwrap(), port);
        let refused = |policy: Policy| match (&name, via) {
            (None, _) => policy.dial_address(target, &own()).err(),
            (Some(name), Via::Dns) => policy.listed(name).and_then(|l| policy.lease(&l, target.ip(), &own())).err(),
            (Some(name), _) => policy.dial_name(name, target, &own()).err(),
        };
        let Some(reason) = refused(model.policy(None)) else { return Ok(()) };
        let port = (via != Via::Dns).then_some(port);
        let refusal = Refusal { via, name: name.clone(), addr: Some(target.ip()), port, reason };
        let suggestion = refusal.suggestion();
        prop_assert_eq!(suggestion.is_none(), matches!(refusal.reason, Reason::Denied(_)));

        // No rule lifts a deny, and a name must be listed before its address is judged.
        let has_denies = model.rules.iter().any(|rule| rule.deny);
        match refused(model.policy(suggestion)) {
            None => {}
            Some(Reason::Denied(_)) => prop_assert!(has_denies),
            Some(Reason::Guarded) => {
                prop_assert!(name.is_some() && matches!(refusal.reason, Reason::Unlisted | Reason::Port));
            }
            // Unless a deny shuts the ports that were opened.
            Some(still) => prop_assert!(has_denies && via == Via::Dns, "{still:?}"),
        }
    }
}
