//! netd's life: confine itself, take the sandbox's sockets, serve them, and sum up.

use std::os::fd::AsFd;
use std::sync::Arc;

use fence_core::policy::Policy;
use fence_protocol::Context;
use fence_protocol::{Report, Request, Setup, StepError};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::mpsc;

use crate::dns::Dns;
use crate::events::{Cli, Events, Processes, Received};
use crate::firewall::RefusalLog;
use crate::gate::{Gate, Inside, Inspect};
use crate::inspect::Inspector;
use crate::state::State;
use crate::upstream::{Sockets, Upstream};
use crate::{confine, control, housekeeping, startup};

const STARTING: &str = "starting netd";

type Requests = mpsc::Receiver<Received>;

/// Serves one sandbox, until the cli says that it has ended, or goes away.
pub fn serve(cli: Cli) -> bool {
    let result = run(&cli);
    if let Err(message) = &result {
        let _ = cli.send(&Report::Failed(message.to_string()));
    }
    result.is_ok()
}

fn run(cli: &Cli) -> Result<(), StepError> {
    let (mut setup, descriptors, attached) = startup::take_setup(cli)?;
    let mut descriptors = descriptors.into_iter();
    let mut next = || {
        descriptors
            .next()
            .ok_or("netd was given too few descriptors")
    };
    let (init, control, status_dir) = (startup::Init::new(next()?), next()?, next()?);
    let sockets = match attached {
        Some(mode) => Sockets::attached(mode, init.as_fd().try_clone_to_owned().context(STARTING)?),
        None => Sockets::default(),
    };
    // Two descriptors a connection soon pass the usual soft limit.
    let (_, descriptor_limit) = getrlimit(Resource::RLIMIT_NOFILE).context("reading limits")?;
    let _ = setrlimit(Resource::RLIMIT_NOFILE, descriptor_limit, descriptor_limit);
    // An inspector holds keys. In a pod that shares its processes, a root agent has netd's uid and
    // no fewer capabilities. So: no core file, and no debugger of the same user.
    if setup.inspection.is_some() || attached.is_some() {
        nix::sys::prctl::set_dumpable(false).context("hiding netd")?;
    }
    let landlocked = confine::confine(status_dir.as_fd())?;
    let inspector = start_inspecting(cli, &setup)?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context(STARTING)?;
    let on_stdout = attached.is_some_and(|mode| mode.events_on_stdout);
    let copy_of_cli = || cli.try_clone().context(STARTING);
    let logs = descriptors.map(Into::into);
    let events =
        Events::start(copy_of_cli()?, &setup, on_stdout, status_dir, logs).context(STARTING)?;
    if !landlocked {
        events.notify(confine::NO_LANDLOCK.to_owned());
    }
    let mut requests =
        listen_for_requests(copy_of_cli()?, &events, inspector.clone()).context(STARTING)?;
    let processes = runtime.block_on(async { Processes::start(setup.tracing, &events) });
    let (processes, lookups) = processes.context(STARTING)?;
    let (inside, opener) = Inside::open().context(STARTING)?;
    let build = if setup.tracing {
        Policy::tracing
    } else {
        Policy::new
    };
    let policy = build(std::mem::take(&mut setup.rules), setup.options)
        .behind_proxy(setup.proxies.is_some())
        .inspecting(setup.inspection.take().map_or(Vec::new(), |it| it.hosts));
    events.show_policy(&policy);
    let upstream = Upstream::new(&setup, sockets).context("reading the host's addresses")?;
    let sandbox = match startup::load_firewall(&init, &policy, attached.is_some()) {
        // The sandbox failed first, and the cli knows why.
        Err(_) if init.is_closed() => return Ok(()),
        sandbox => sandbox?,
    };
    let state = State::new(&setup, policy, sandbox.sets, upstream, events, processes);
    let state = Arc::new(state.context(STARTING)?);

    runtime.block_on(async {
        let dns = Dns::new(state.clone(), &setup.resolver, sandbox.ipv6);
        let inspector = inspector.map(|it| it as Arc<dyn Inspect>);
        let gate = Gate::new(state.clone(), inspector, inside, descriptor_limit);
        let shared = state.clone();
        let refusals =
            RefusalLog::serve(sandbox.refusal_log, move |it| shared.refused_by_kernel(it));
        let refusals = refusals.context("reading NFLOG")?;
        for sockets in sandbox.families {
            dns.serve(sockets.dns_udp, sockets.dns_tcp)
                .context("serving DNS")?;
            gate.serve(sockets.gate).context("serving the gate")?;
            gate.serve_udp(sockets.gate_udp, sockets.udp_replies)
                .context("serving UDP")?;
        }
        control::serve(control, state.clone(), gate.clone())
            .context("serving the control socket")?;
        state.events.started();
        let ready = startup::send_ready(&init, lookups, opener);
        if ready.is_err() && !init.is_closed() {
            return ready;
        }

        // If the cli has died, at any point, the network goes at once.
        // With a link it always does, since the command lives on.
        if until_the_end(&mut requests, &state, &dns, &gate).await? && attached.is_none() {
            state.questions.close();
            tokio::select! {
                () = gate.drain() => {}
                _ = requests.recv() => {}
            }
        }
        // With a link the command might never stop sending.
        while refusals.read_some() && attached.is_none() {}
        dns.finish().await;
        // A UDP flow that is dropped with the runtime logs no end.
        gate.count_bytes();
        state.events.summarise();
        Ok(())
    })?;
    // Ends what is still open, which logs its totals.
    drop(runtime);
    let code = match requests.blocking_recv() {
        Some((Request::Exit { code }, _)) => Some(code),
        _ => None,
    };
    state.events.finish(code, state.budgets());
    Ok(())
}

fn start_inspecting(cli: &Cli, setup: &Setup) -> Result<Option<Arc<Inspector>>, StepError> {
    let Some(inspection) = &setup.inspection else {
        return Ok(None);
    };
    let making = "making the run's CA certificate";
    let (inspector, pem) = Inspector::new(&setup.run, inspection).context(making)?;
    cli.send(&Report::CaCertificate(pem)).context(making)?;
    Ok(Some(Arc::new(inspector)))
}

/// Returns whether the cli is still there.
async fn until_the_end(
    requests: &mut Requests,
    state: &State,
    dns: &Dns,
    gate: &Gate,
) -> Result<bool, StepError> {
    let mut housekeeping = std::pin::pin!(housekeeping::run(state, dns, gate));
    loop {
        tokio::select! {
            request = requests.recv() => match request {
                Some((Request::Resolver(files), _)) => state.upstream.resolver.reconfigure(&files),
                Some((Request::Listener { port }, Some(listener))) => {
                    state.publish(port).context("publishing a port")?;
                    gate.publish(listener, port).context("publishing a port")?;
                }
                Some((Request::Listener { port }, None)) => state.events.notify(format!(
                    "port {port} is not published, since netd has too many files open"
                )),
                request => return Ok(request.is_some()),
            },
            never = &mut housekeeping => match never {},
        }
    }
}

/// What may come at any time, even after `Finish`, is carried out here.
fn listen_for_requests(
    cli: Cli,
    events: &Events,
    inspector: Option<Arc<Inspector>>,
) -> std::io::Result<Requests> {
    let (sender, requests) = mpsc::channel(1);
    let filter = events.request_filter();
    std::thread::Builder::new().spawn(move || {
        let received = std::iter::from_fn(|| cli.recv_with().ok());
        let _ = (received.filter_map(filter)).try_for_each(|request| match (request, &inspector) {
            ((Request::Renewed(host, secrets), _), Some(inspector)) => {
                inspector.renewed(&host, &secrets);
                Ok(())
            }
            (request, _) => sender.blocking_send(request),
        });
    })?;
    Ok(requests)
}
