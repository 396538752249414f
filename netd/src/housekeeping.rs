//! The work that follows traffic by a moment: folded events, held refusals, totals and expiry.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::dns::Dns;
use crate::gate::Gate;
use crate::state::State;

const TICK: Duration = Duration::from_millis(250);

/// Ticks for as long as something happens or is due, so that an idle run wakes no processor.
pub async fn run(state: &State, dns: &Dns, gate: &Gate) -> Infallible {
    let events = &state.events;
    loop {
        sleep(TICK).await;
        gate.count_bytes();
        let totals_due_in = events.save_totals_if_due(|| gate.totals());
        let is_waiting = dns.settle(false) | events.tick();
        let rest = state.expire().min(totals_due_in.unwrap_or(Duration::MAX));
        if !is_waiting {
            let _ = timeout(rest.saturating_sub(TICK), events.activity.notified()).await;
        }
    }
}
