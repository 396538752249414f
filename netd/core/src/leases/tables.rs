//! All that DNS has handed out in one run. TCP and UDP have a table, and kernel sets, each.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::chains::Chains;
use super::{Changes, Leases, MAX_LEASES};
use crate::name::Name;
use crate::policy::{Permit, Policy};

pub struct LeaseTables {
    pub(crate) tcp: Leases,
    pub(crate) udp: Leases,
    pub(crate) chains: Chains,
    /// What the kernel has yet to be told, for TCP and for UDP. Whoever tells it takes these.
    pub unwritten: [Changes; 2],
}

impl Default for LeaseTables {
    fn default() -> Self {
        Self {
            tcp: Leases::new(MAX_LEASES),
            udp: Leases::new(MAX_LEASES),
            chains: Chains::default(),
            unwritten: Default::default(),
        }
    }
}

impl LeaseTables {
    /// The name that `addr` was last used for.
    pub fn last_holder(&self, addr: IpAddr) -> Option<&Name> {
        self.tcp.last_holder(addr).or(self.udp.last_holder(addr))
    }

    /// Renews a connection's lease, and keeps it until `closed`.
    pub fn opened(&mut self, permit: &Permit, now: Instant) {
        if let Some(name) = permit.name() {
            (self.tcp).used(name, permit.target().ip(), now, &mut self.unwritten[0]);
        }
    }

    pub fn closed(&mut self, permit: &Permit) {
        if let Some(name) = permit.name() {
            self.tcp.released(name, permit.target().ip());
        }
    }

    /// UDP's leases last for the run.
    pub fn expire(&mut self, now: Instant) {
        self.tcp.expire(now, &mut self.unwritten[0]);
    }

    /// Brings each lease into line with a new policy.
    pub fn revise(&mut self, policy: &Policy, own: &[IpAddr], now: Instant) {
        let listed = |name: &_| {
            let listed = policy.resolvable(name).ok();
            listed.filter(|_| !self.chains.lead_through_denied(policy, name))
        };
        let tcp = |name: &_, addr| policy.lease(&listed(name)?, addr, own).ok();
        let udp = |name: &_, addr| policy.lease_udp(listed(name)?.name(), addr, own).ok();
        let [for_tcp, for_udp] = &mut self.unwritten;
        self.tcp.revise(tcp, now, for_tcp);
        self.udp.revise(udp, now, for_udp);
        // A client may have its address already, from a look-up for TCP.
        for permit in self.tcp.held().filter_map(|(name, addr)| udp(name, *addr)) {
            self.udp.grant(permit, Duration::ZERO, now, for_udp);
        }
    }
}
