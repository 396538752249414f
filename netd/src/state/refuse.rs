//! What happens around a refusal: the user may be asked first, and then the
//! program, the user and the log are told.

use std::net::IpAddr;
use std::sync::Arc;

use fence_core::misuse::Misuse;
use fence_core::name::Name;
use fence_core::rule::{Host, Rule};
use fence_core::runtime_rules::is_undecided;
use fence_core::uploads::Budget;
use fence_core::verdict::{Reason, Refusal};
use fence_protocol::process_lookup::{Flow, Process, Subject};

use super::State;
use crate::events::{Advice, Event, program_name, usual_port};
use crate::firewall::Refused;

impl State {
    /// Under `--ask`, waits for the user. Returns whether the policy is worth asking again.
    pub async fn hold(&self, refusal: &Refusal, flow: Flow) -> bool {
        if !self.questions.is_asking() || !matches!(refusal.reason, Reason::Unlisted | Reason::Port)
        {
            return false;
        }
        let before = self.policy();
        let program = self.processes.name_refused(flow).await;
        if !Arc::ptr_eq(&before, &self.policy()) {
            return true;
        }
        if !self.ask(refusal, None, program, flow).await {
            return false;
        }
        // A change that left this question open must not start its wait again.
        let now = self.policy();
        !Arc::ptr_eq(&before, &now) && !is_undecided(&now, refusal, &self.upstream.host.addresses())
    }

    /// Waits for the user's answer, and returns whether there was a question to wait for.
    /// It is about the budget that is `spent`, or else about the destination.
    pub(super) async fn ask(
        &self,
        refusal: &Refusal,
        spent: Option<&Budget>,
        program: Option<String>,
        flow: Flow,
    ) -> bool {
        let Some(wait) = self.questions.ask(refusal, spent, program.clone()) else {
            return false;
        };
        if wait.is_new {
            let misuse = spent.map(Budget::misuse);
            self.events.asked(refusal, misuse.as_ref(), program);
        }
        let line = format!("waiting for the user to allow or refuse {}", wait.target);
        self.processes.tell(Subject::Socket(flow), Some(line)).await;
        wait.over().await;
        true
    }

    /// As `refuse`. `event` is that of the refusal `at`.
    pub async fn refuse_misuse(&self, at: &Refusal, misuse: &Misuse, event: Event, flow: Flow) {
        let line = Some(misuse.for_program(at));
        let finding = self.processes.tell(Subject::Socket(flow), line).await;
        let mut event = event.misuse(misuse);
        event.program = program_name(finding.process.as_ref()).or(event.program);
        self.events.misused(at, misuse, event, finding.shown);
    }

    /// Ends once the program has its line, so the caller lets it fail only then.
    pub async fn refuse(&self, refusal: &Refusal, event: Event, flow: Flow) {
        let advise = |program| Advice::new(refusal, Some(program)).for_program();
        let finding = match Advice::needs_program(refusal) {
            true => self.processes.tell_by_name(flow, advise).await,
            false => {
                self.processes
                    .tell(Subject::Socket(flow), line(refusal))
                    .await
            }
        };
        let program = program_name(finding.process.as_ref());
        (self.events).refused(refusal, Event { program, ..event }, finding.shown);
    }

    pub fn refused_by_kernel(&self, refused: Refused) {
        match refused {
            Refused::Packet(it) => self.refused_already(
                &self.judge(|judge| judge.explain_packet(it.via, it.addr, it.port)),
            ),
            Refused::Unseen(count) => self.events.refused_unseen(count),
        }
    }

    /// For when the socket is gone. The best guess is whoever looked the name up.
    pub fn refused_already(&self, refusal: &Refusal) {
        let asker = (refusal.name.as_ref()).and_then(|name| self.processes.last_asker(name));
        let event = Event {
            program: program_name(asker.as_ref()),
            ..Event::refusal(refusal)
        };
        self.events.refused(refusal, event, false);
        if let Some(asker) = asker {
            tokio::spawn(self.processes.tell(Subject::Known(asker), line(refusal)));
        }
    }

    /// A client such as ssh exits as soon as the kernel refuses it, before it can be told. So one
    /// that is given an address with only web ports open is told with the answer.
    pub async fn foretell(&self, asker: &Process, name: &Name, addr: IpAddr) {
        let Some(port) = std::str::from_utf8(&asker.name).ok().and_then(usual_port) else {
            return;
        };
        let opens_more = |rule: &Rule| match rule.host() {
            _ if rule.is_deny() => false,
            Host::Net(net) => net.contains(&addr),
            host => host.covers(name) && rule.ports().is_some() && !rule.scheme().is_web(),
        };
        let policy = self.policy();
        if policy.options().gate
            && !self.questions.is_asking()
            && let Err(refusal) = self.judge(|judge| judge.admit((addr, port).into()))
            && !policy.rules().iter().any(opens_more)
        {
            let asker = Subject::Known(asker.clone());
            self.processes.tell(asker, line(&refusal)).await;
        }
    }
}

/// The user wrote a deny rule, so nobody need be told.
fn line(refusal: &Refusal) -> Option<String> {
    (!matches!(refusal.reason, Reason::Denied(_))).then(|| refusal.for_program())
}
