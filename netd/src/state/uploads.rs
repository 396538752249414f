//! Has each connection pay for what it sends, and deals with a budget that is spent.

use std::sync::{Arc, Mutex};

use fence_core::judge::Dial;
use fence_core::name::Name;
use fence_core::uploads::{Budget, Payer};
use fence_core::verdict::{Refusal, Via};
use fence_protocol::process_lookup::Flow;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::State;
use crate::events::Event;
use crate::runtime::lock;

/// One connection's access to the budgets that cover it.
pub struct Allowance {
    pub state: Arc<State>,
    pub dial: Dial,
    pub via: Via,
    pub flow: Flow,
    /// It may have exited by the time that its last bytes pass.
    pub program: Option<String>,
    /// Ends the connection.
    pub cut: Arc<Notify>,
    pub payer: Mutex<Payer>,
}

impl Allowance {
    /// How many bytes may be sent, if at least `least` may. That holds until the next await.
    pub fn room(&self, least: usize) -> Result<usize, Box<Budget>> {
        let (tables, payer) = (lock(&self.state.tables), &mut *lock(&self.payer));
        let room = (tables.uploads).allowance(payer, &self.dial, &tables.leases, least as u64)?;
        Ok(room.try_into().unwrap_or(usize::MAX))
    }

    pub fn spend(&self, bytes: usize) {
        let mut tables = lock(&self.state.tables);
        tables.uploads.spend(&lock(&self.payer), bytes as u64);
    }

    /// Gives whether the budget was raised. If not, the connection has been cut.
    /// It is a task, so that a client cannot keep the refusal out of the log by leaving.
    pub fn appeal(&self, spent: Box<Budget>) -> JoinHandle<bool> {
        let (state, cut, flow) = (self.state.clone(), self.cut.clone(), self.flow);
        let at = (spent.misuse()).at(self.via, self.dial.name(), self.dial.target());
        let event = Event {
            program: self.program.clone(),
            ..Event::refusal(&at)
        };
        tokio::spawn(async move {
            let is_raised = state.appeal(&at, &spent, event, flow).await;
            if !is_raised {
                cut.notify_one();
            }
            is_raised
        })
    }
}

impl State {
    pub fn budgets(&self) -> Vec<Budget> {
        lock(&self.tables).uploads.report()
    }

    pub fn has_budget(&self, name: &Name, port: u16) -> bool {
        lock(&self.tables).uploads.covers(name, port)
    }

    /// For a name that is about to be looked up. If its budget has no room, that is reported
    /// with the refusal and the event that `refused` gives.
    pub async fn pay_for_name(
        &self,
        name: &Name,
        flow: Flow,
        refused: impl Fn(&Budget) -> (Refusal, Event),
    ) -> Result<(), Refusal> {
        loop {
            let paid = {
                let tables = &mut *lock(&self.tables);
                tables.uploads.spend_name(&tables.policy, name)
            };
            let Err(spent) = paid else {
                return Ok(());
            };
            let (at, event) = refused(&spent);
            if !Box::pin(self.appeal(&at, &spent, event, flow)).await {
                return Err(at);
            }
        }
    }

    /// Under `--ask`, waits for the user. Reports the refusal, unless the budget has been raised.
    async fn appeal(&self, at: &Refusal, spent: &Budget, event: Event, flow: Flow) -> bool {
        let is_raised = || lock(&self.tables).uploads.is_raised(spent);
        if self.questions.is_asking() {
            let program = self.processes.name_refused(flow).await;
            if !is_raised() {
                self.ask(at, Some(spent), program, flow).await;
            }
        }
        if is_raised() {
            return true;
        }
        self.refuse_misuse(at, &spent.misuse(), event, flow).await;
        false
    }
}
