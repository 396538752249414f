//! netd: the sandbox's DNS server, set writer and gate. It stays in the host's
//! network namespace, serves sockets that init opened inside the sandbox, and
//! makes every outside connection itself.

mod amendments;
mod ask;
mod budget;
mod confine;
pub mod control;
mod dns;
mod events;
mod firewall;
mod gate;
mod host;
mod listen;
mod programs;
mod proxy;
mod startup;
mod state;
mod turns;
mod upstream;
pub mod wired;

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use fence_core::inspected::Inspected;
use fence_core::policy::Policy;
use fence_init::Context;
use fence_init::channel::Channel;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::mpsc;

use crate::ask::Questions;
use crate::dns::Dns;
use crate::events::Events;
use crate::firewall::RefusalLog;
use crate::gate::{Gate, Inside, Inspector};
use crate::host::HostNetwork;
use crate::programs::Programs;
use crate::protocol::{Order, Report, Setup};
use crate::proxy::Uplink;
use crate::state::{Parts, State};
use crate::upstream::Upstream;

pub use fence_protocol as protocol;

pub use crate::upstream::sandbox_resolv_conf;

pub type Cli = Channel<Report, Order>;

const TICK: Duration = Duration::from_millis(250);

/// Serves one sandbox, until the cli says that it has ended, or goes away.
pub fn serve(cli: Cli) -> bool {
    let result = run(&cli);
    if let Err(message) = &result {
        let _ = cli.send(&Report::Failed(message.clone()));
    }
    result.is_ok()
}

fn run(cli: &Cli) -> Result<(), String> {
    let (mut setup, descriptors, wired) = startup::take_setup(cli)?;
    let mut descriptors = descriptors.into_iter();
    let mut next = || {
        descriptors
            .next()
            .ok_or("netd was given too few descriptors")
    };
    let (init, control, status_dir) = (startup::Init::new(next()?), next()?, next()?);
    if let Some(wired) = wired {
        wired::begin(wired, &init).context("hiding netd")?;
    }
    let listeners = startup::take_listeners(cli, &setup.published)?;
    // Two descriptors a connection soon pass the usual soft limit.
    let (_, descriptor_limit) = getrlimit(Resource::RLIMIT_NOFILE).context("reading limits")?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, descriptor_limit, descriptor_limit);
    if setup.inspection.is_some() {
        // It holds keys: no core file, and no debugger of the same user.
        nix::sys::prctl::set_dumpable(false).context("hiding netd")?;
    }
    let landlocked = confine::confine(status_dir.as_fd())?;
    let (inspector, inspected) = start_inspecting(cli, &mut setup)?;

    let starting = "starting netd";
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context(starting)?;
    let events = cli
        .try_clone()
        .and_then(|cli| Events::start(cli, &setup, status_dir, descriptors.map(Into::into)))
        .context(starting)?;
    if !landlocked {
        events.notify(confine::NO_LANDLOCK.to_owned());
    }
    let mut orders = cli
        .try_clone()
        .and_then(|cli| listen_for_orders(cli, &events))
        .context(starting)?;
    let (programs, informer) = Programs::start(setup.tracing).context(starting)?;
    let inside = (!listeners.is_empty()).then(Inside::start);
    let (inside, opener) = inside.transpose().context(starting)?.unzip();
    let build = if setup.tracing {
        Policy::tracing
    } else {
        Policy::new
    };
    let policy = build(std::mem::take(&mut setup.rules), setup.options)
        .behind_proxy(setup.proxies.is_some())
        .inspecting(inspected);
    events.show_policy(&policy);
    let host = HostNetwork::watch(std::mem::take(&mut setup.hosts))
        .context("reading the host's addresses")?;
    let parts = Parts {
        upstream: Upstream::new(&setup.resolver),
        uplink: Uplink::new(setup.proxies.take()),
        published: setup.published.clone(),
        host,
        events,
        programs,
        questions: Questions::new(setup.ask),
    };
    let sandbox = match startup::raise_fence(&init, &policy) {
        // The sandbox failed first, and the cli knows why.
        Err(_) if init.is_closed() => return Ok(()),
        sandbox => sandbox?,
    };
    let state = Arc::new(State::new(policy, sandbox.sets, parts));
    state
        .write_local_ports()
        .context("opening the localhost ports")?;
    if setup.ask.is_some() {
        // The kernel cannot hold a connection while the user decides.
        state.pass_all_to_gate()?;
    }

    runtime.block_on(async {
        let dns = Dns::new(state.clone(), &setup.resolver, sandbox.ipv6);
        let gate = Gate::new(state.clone(), inspector, descriptor_limit);
        let refusals =
            RefusalLog::serve(sandbox.refusal_log, state.clone()).context("reading NFLOG")?;
        for sockets in sandbox.families {
            dns.serve(sockets.dns_udp, sockets.dns_tcp)
                .context("serving DNS")?;
            gate.serve(sockets.gate).context("serving the gate")?;
            gate.serve_udp(sockets.gate_udp, sockets.udp_replies)
                .context("serving UDP")?;
        }
        for ((port, listener), inside) in listeners.into_iter().zip(inside.iter().cycle()) {
            gate.publish(listener, port, inside.clone())
                .context("publishing a port")?;
        }
        control::serve(control, state.clone(), gate.clone())
            .context("serving the control socket")?;
        state.events.started();
        if let (Err(cause), false) = (
            startup::give_word(&init, informer, opener),
            init.is_closed(),
        ) {
            return Err(cause);
        }

        // If the cli has died, at any point, the network goes at once.
        // With a link it always does, since the command lives on.
        if until_the_end(&mut orders, &state, &dns).await && wired.is_none() {
            state.questions.close();
            tokio::select! {
                () = gate.drain() => {}
                _ = orders.recv() => {}
            }
        }
        refusals.read_all();
        dns.finish().await;
        state.events.summarise();
        Ok::<_, String>(())
    })?;
    // Ends what is still open, which logs its totals.
    drop(runtime);
    state.events.finish(match orders.blocking_recv() {
        Some(Order::Exit { code }) => Some(code),
        _ => None,
    });
    Ok(())
}

fn start_inspecting(
    cli: &Cli,
    setup: &mut Setup,
) -> Result<(Option<Inspector>, Vec<Inspected>), String> {
    let Some(inspection) = setup.inspection.take() else {
        return Ok((None, Vec::new()));
    };
    let making = "making the run's certificate authority";
    let (inspector, pem) = Inspector::new(&setup.run, &inspection).context(making)?;
    cli.send(&Report::Authority(pem)).context(making)?;
    Ok((Some(inspector), inspection.hosts))
}

/// Returns whether the cli is still there.
async fn until_the_end(orders: &mut mpsc::Receiver<Order>, state: &State, dns: &Dns) -> bool {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            order = orders.recv() => match order {
                Some(Order::Resolver(files)) => state.upstream.reconfigure(&files),
                order => return order.is_some(),
            },
            _ = ticks.tick() => {
                dns.settle(false);
                state.expire();
                state.events.tick();
            }
        }
    }
}

fn listen_for_orders(cli: Cli, events: &Events) -> std::io::Result<mpsc::Receiver<Order>> {
    let (sender, orders) = mpsc::channel(1);
    let filter = events.order_filter();
    std::thread::Builder::new().spawn(move || {
        let received = std::iter::from_fn(|| cli.recv_with().ok());
        let _ = (received.filter_map(filter)).try_for_each(|order| sender.blocking_send(order));
    })?;
    Ok(orders)
}
