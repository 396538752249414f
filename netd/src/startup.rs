//! netd's side of the hand-over.

use std::os::fd::{AsFd, OwnedFd};

use fence_core::policy::Policy;
use fence_core::ruleset::{Ruleset, TABLE};
use fence_protocol::Context;
use fence_protocol::channel::Channel;
use fence_protocol::handover::{FromNetd, ToNetd};
use fence_protocol::{Attached, Request, Setup, StepError};

use crate::events::Cli;
use crate::firewall::{Load, SetError, SetWriter, writable_sets};

pub type Init = Channel<FromNetd, ToNetd>;

pub struct Sandbox {
    pub ipv6: bool,
    pub sets: SetWriter,
    pub refusal_log: OwnedFd,
    pub families: Vec<Sockets>,
}

pub struct Sockets {
    pub dns_udp: OwnedFd,
    pub dns_tcp: OwnedFd,
    pub gate: OwnedFd,
    pub gate_udp: OwnedFd,
    pub udp_replies: OwnedFd,
}

/// The setup, its descriptors, and whether the namespace has a link.
type Start = (Box<Setup>, Vec<OwnedFd>, Option<Attached>);

const OUT_OF_ORDER: &str = "netd got a start-up message out of order";

pub fn take_setup(cli: &Cli) -> Result<Start, StepError> {
    let mut attached = None;
    loop {
        match cli.recv_with().context("waiting for the policy")? {
            (Request::Attached(mode), _) => attached = Some(mode),
            (Request::Setup(setup), descriptors) => return Ok((setup, descriptors, attached)),
            _ => return Err("netd was given no policy".into()),
        }
    }
}

/// Takes the sandbox's sockets, and has the ruleset loaded.
pub fn load_firewall(
    init: &Init,
    policy: &Policy,
    is_attached: bool,
) -> Result<Sandbox, StepError> {
    let (ToNetd::Sockets { ipv6 }, descriptors) =
        init.recv_with().context("waiting for the sandbox")?
    else {
        return Err(OUT_OF_ORDER.into());
    };
    let mut descriptors = descriptors.into_iter();
    let mut next = || descriptors.next().ok_or(OUT_OF_ORDER);
    let (nftables, refusal_log) = (next()?, next()?);
    let mut families = Vec::new();
    for _ in 0..=usize::from(ipv6) {
        families.push(Sockets {
            dns_udp: next()?,
            dns_tcp: next()?,
            gate: next()?,
            gate_udp: next()?,
            udp_replies: next()?,
        });
    }

    // init loads it on every backend, since it always has the right to.
    let load = match is_attached {
        false => Load::new(&Ruleset::new(policy, ipv6)),
        true => Load::after(Vec::new(), &Ruleset::attached(policy, ipv6)),
    };
    let (ToNetd::Loaded(loaded), _) = ask(init, &FromNetd::Load(load.batches()))? else {
        return Err(OUT_OF_ORDER.into());
    };
    loaded.map_err(|rejected| load.explain(rejected))?;

    let mut sets = SetWriter::Direct(nftables);
    let is_forbidden = |SetError(error)| error.kind() == std::io::ErrorKind::PermissionDenied;
    // Where the ruleset is the enforcement, netd keeps no socket that could change it.
    if is_attached || sets.probe().is_err_and(is_forbidden) {
        let request = FromNetd::Relay {
            table: TABLE.to_owned(),
            sets: writable_sets(),
        };
        let (_, mut relay) = ask(init, &request)?;
        sets = SetWriter::Relayed(Channel::new(relay.pop().ok_or(OUT_OF_ORDER)?));
        sets.probe().context("trying the set relay")?;
    }
    Ok(Sandbox {
        ipv6,
        sets,
        refusal_log,
        families,
    })
}

/// The command starts on this message, and ends when the connection does.
pub fn send_ready(init: &Init, lookups: OwnedFd, opener: OwnedFd) -> Result<(), StepError> {
    init.send_with(&FromNetd::Ready, &[lookups.as_fd(), opener.as_fd()])
        .context("releasing the sandbox")
}

fn ask(init: &Init, request: &FromNetd) -> Result<(ToNetd, Vec<OwnedFd>), StepError> {
    init.send(request)
        .and_then(|()| init.recv_with())
        .context("talking to the sandbox")
}
