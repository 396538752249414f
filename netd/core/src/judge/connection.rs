//! Whether a connection or a datagram may leave, and for which address.

use std::net::{IpAddr, SocketAddr};
use std::ops::Deref;

use super::Judge;
use crate::admission::{Admission, admit};
use crate::guard::{self, Class};
use crate::name::Name;
use crate::policy::{LOCALHOST, Listed, Permit};
use crate::proxy::{Dialect, is_synthetic};
use crate::verdict::{Reason, Refusal, Via};

/// What the gate does with a connection whose destination is not refused.
#[derive(Debug)]
pub enum Admitted {
    /// Dial at once, and read nothing.
    Opaque(Dial),
    /// The stream has to name its host first.
    Checked,
    /// As `Checked`, but only because an HTTP proxy may take port 80 request by request.
    ReadForProxy,
    /// The address is this name's synthetic one, but `NO_PROXY` keeps the port from the proxy.
    Resolve(Name),
}

/// Proof that an address is a name's own, and not only what the sandbox claims.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolved(Name, SocketAddr);

/// Proof that netd may connect here.
#[derive(Clone, Debug)]
pub struct Dial {
    permit: Permit,
    is_proxied: bool,
}

impl Dial {
    pub fn is_proxied(&self) -> bool {
        self.is_proxied
    }
}

impl Deref for Dial {
    type Target = Permit;

    fn deref(&self) -> &Permit {
        &self.permit
    }
}

impl Judge<'_> {
    /// The first verdict on a TCP connection, when only its destination is known.
    pub fn admit(&self, target: SocketAddr) -> Result<Admitted, Refusal> {
        let dial = match admit(self.policy, &self.leases.tcp, target, self.own) {
            Admission::Refused(refusal) => return Err(refusal),
            // Another name's rule, or an address rule, must not carry an inspected host's streams unread.
            Admission::Opaque(permit) if !self.is_inspected(target) => self.routed(permit),
            _ => return Ok(Admitted::Checked),
        };
        let is_http_proxy = (self.proxies).is_some_and(|it| it.http.dialect == Dialect::Http);
        Ok(match dial.name() {
            Some(_) if target.port() == 80 && dial.is_proxied && is_http_proxy => {
                Admitted::ReadForProxy
            }
            Some(name) if self.leads_nowhere(name, target) => Admitted::Resolve(name.clone()),
            _ => Admitted::Opaque(dial),
        })
    }

    pub fn admit_udp(&self, target: SocketAddr) -> Result<Dial, Refusal> {
        let reason = match admit(self.policy.udp(), &self.leases.udp, target, self.own) {
            // It could be QUIC.
            Admission::Opaque(_) if self.is_inspected(target) => Reason::Uninspected,
            Admission::Opaque(permit) => return Ok(self.routed(permit)),
            Admission::Refused(refusal) => refusal.reason.for_udp(),
            Admission::Checked => Reason::NotTcp,
        };
        let holder = self.leases.last_holder(target.ip());
        Err(Refusal::at(Via::Udp, holder, target, reason))
    }

    /// The verdict on the name that a stream to `claimed` gave.
    pub fn name(&mut self, name: &Name, claimed: SocketAddr, via: Via) -> Result<Listed, Refusal> {
        let refused = |reason| Refusal::at(via, Some(name), claimed, reason);
        let listed = self
            .policy
            .open(name, claimed.port(), via)
            .map_err(refused)?;
        (self.budget.spend(self.policy, name, self.now)).map_err(refused)?;
        Ok(listed)
    }

    /// The client's own choice of address, if fence gave it out for this name.
    pub fn leased(&self, name: &Name, claimed: SocketAddr) -> Option<Resolved> {
        let is_leased = self.leases.tcp.holds(name, claimed.ip(), self.now);
        (is_leased && !self.leads_nowhere(name, claimed)).then(|| Resolved(name.clone(), claimed))
    }

    /// The addresses of fence's own look-up of the name, which led through `chain`.
    pub fn looked_up(
        &self,
        listed: &Listed,
        chain: &[Name],
        addresses: impl Iterator<Item = IpAddr>,
        port: u16,
    ) -> Result<Vec<Resolved>, Reason> {
        self.check_chain(chain)?;
        let resolved = |addr| Resolved(listed.name().clone(), (addr, port).into());
        Ok(addresses.map(resolved).collect())
    }

    /// Those of `targets` that the rules and the guard allow. If none is, why the first is not.
    pub fn dial(&self, targets: &[Resolved], via: Via) -> Result<Vec<Dial>, Refusal> {
        let (mut dials, mut refusal) = (Vec::new(), None);
        for Resolved(name, target) in targets {
            match self.policy.dial_name(name, *target, self.own) {
                Ok(permit) => dials.push(self.routed(permit)),
                Err(why) => _ = refusal.get_or_insert(Refusal::at(via, Some(name), *target, why)),
            }
        }
        refusal.filter(|_| dials.is_empty()).map_or(Ok(dials), Err)
    }

    /// A server on the host's loopback may listen in either family.
    pub fn other_loopback(&self, dial: &Dial) -> Option<Dial> {
        dial.name().filter(|name| name.is_localhost())?;
        let other = LOCALHOST.into_iter().find(|it| *it != dial.target().ip())?;
        let permit = self.policy.dial_local((other, dial.target().port()).into());
        permit.ok().map(|permit| self.routed(permit))
    }

    /// For a trace, which learns late what name an opaque connection is for. Only a deny refuses.
    pub fn relabel(&self, dial: &Dial, name: &Name) -> Result<Option<Dial>, Reason> {
        match self.policy.dial_name(name, dial.target(), self.own) {
            Ok(permit) => Ok((self.leased(name, dial.target())).map(|_| self.routed(permit))),
            Err(reason @ Reason::Denied(_)) => Err(reason),
            Err(_) => Ok(None),
        }
    }

    /// For when the server has answered: meanwhile a deny may have come, or a "once" been used up.
    pub fn confirm(&self, dial: &Dial) -> Result<(), Reason> {
        let permit = match (self.policy.revokes(dial, self.own), dial.name()) {
            (Some(denied), _) => Err(denied),
            (None, Some(name)) => self.policy.dial_name(name, dial.target(), self.own),
            (None, None) => self.policy.dial_address(dial.target(), self.own),
        };
        permit.map(drop)
    }

    /// Whether a deny now covers an open connection, or a name that its own led through.
    pub fn cuts(&self, permit: &Permit) -> bool {
        let by_chain = |name| self.leases.chains.lead_through_denied(self.policy, name);
        self.policy.revokes(permit, self.own).is_some() || permit.name().is_some_and(by_chain)
    }

    /// Why the kernel refused a packet by itself.
    pub fn explain_packet(&self, via: Via, addr: IpAddr, port: Option<u16>) -> Refusal {
        let reason = match (via, port.map(|port| SocketAddr::new(addr, port))) {
            (Via::Tcp, Some(target)) => (self.admit(target))
                .map(|_| Reason::Limit("the connection came before the name was looked up")),
            (Via::Udp, Some(target)) => (self.admit_udp(target))
                .map(|_| Reason::Limit("the datagram came before the name was looked up")),
            _ => Ok(Reason::NotTcp),
        };
        let refusal = reason.map(|reason| Refusal {
            via,
            port,
            ..Refusal::of_lookup(self.leases.last_holder(addr), Some(addr), reason)
        });
        refusal.unwrap_or_else(|judged| judged)
    }

    fn is_inspected(&self, target: SocketAddr) -> bool {
        self.policy.inspected().iter().any(|host| {
            host.port == target.port() && self.leases.tcp.holds(&host.name, target.ip(), self.now)
        })
    }

    /// A synthetic address means something only to a stream that the proxy carries.
    fn leads_nowhere(&self, name: &Name, target: SocketAddr) -> bool {
        is_synthetic(target.ip())
            && (self.proxies).is_some_and(|proxies| !proxies.carry(name, Some(target.port())))
    }

    fn routed(&self, permit: Permit) -> Dial {
        let (addr, port) = (permit.target().ip(), permit.target().port());
        let is_proxied = self.proxies.is_some_and(|proxies| {
            // The proxy's loopback and link are not the ones that the rule meant.
            let is_local = matches!(guard::classify(addr, self.own), Class::Guarded { .. });
            let name = permit.name().or_else(|| self.leases.last_holder(addr));
            let is_bypassed = name.is_some_and(|name| !proxies.carry(name, Some(port)))
                || permit.name().is_none() && proxies.bypass.has_address(addr, port);
            !(is_local || is_bypassed || permit.is_udp())
        });
        Dial { permit, is_proxied }
    }
}
