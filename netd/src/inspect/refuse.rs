//! The answer to a request that is refused, in the form that its client can show.

use fence_core::misuse::{Denial, Kind as Misused, Misuse};
use fence_core::provider;
use fence_core::push::{REPORT_TYPE, Rejection};
use fence_core::verdict::{Reason, Refusal, Via};
use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};

use super::exchange::Exchanges;
use super::reply::{self, Body};
use crate::events::{Event, Kind};

pub const OVERLOADED: Reason =
    Reason::Limit("too many inspected connections or requests are under way; try again shortly");

pub enum Refused {
    Denial(Denial),
    Push(Box<Rejection>),
}

impl<T: Into<Denial>> From<T> for Refused {
    fn from(denial: T) -> Self {
        Self::Denial(denial.into())
    }
}

impl Exchanges {
    /// `request` is the event that would have logged it.
    pub async fn refuse(&self, refused: Refused, request: Event) -> Response<Body> {
        let (denial, report) = match refused {
            Refused::Denial(denial) => (denial, None),
            Refused::Push(rejection) => (rejection.misuse.into(), rejection.report),
        };
        let (refusal, misuse) = self.locate(denial);
        let response = match (&misuse, report) {
            (_, Some(report)) => reply::typed(StatusCode::OK, REPORT_TYPE, report),
            // Agents take a 403 for a failed login, and hide its text.
            (Some(misuse), _) if misuse.kind == Misused::ProviderTool => {
                let error = provider::api_error(&misuse.for_program(&refusal));
                reply::typed(StatusCode::BAD_REQUEST, "application/json", error)
            }
            (Some(misuse), _) => reply::own(StatusCode::FORBIDDEN, misuse.for_program(&refusal)),
            _ if refusal.reason == OVERLOADED => try_again(&refusal.for_program()),
            _ => reply::own(StatusCode::FORBIDDEN, refusal.for_program()),
        };
        let status = Some(response.status().as_u16());
        self.report(refusal, misuse, Event { status, ..request })
            .await;
        response
    }

    pub fn locate(&self, denial: Denial) -> (Refusal, Option<Box<Misuse>>) {
        let (reason, misuse) = match denial {
            Denial::Reason(reason) => (reason, None),
            Denial::Misuse(misuse) => (misuse.reason(), Some(misuse)),
        };
        let name = Some(&self.site.host.name);
        (
            Refusal::at(Via::Tls, name, self.flow.remote, reason),
            misuse,
        )
    }

    pub async fn report(&self, refusal: Refusal, misuse: Option<Box<Misuse>>, request: Event) {
        let event = Event {
            kind: Kind::Request,
            protocol: request.protocol,
            method: request.method,
            path: request.path,
            action: request.action,
            status: request.status,
            program: request.program,
            ..Event::refusal(&refusal)
        };
        let (state, flow) = (self.state.clone(), self.flow);
        // In a task of its own, so that a client cannot keep it out of the log by leaving.
        let reporting = tokio::spawn(async move {
            match misuse {
                Some(misuse) => state.refuse_misuse(&refusal, &misuse, event, flow).await,
                None => state.refuse(&refusal, event, flow).await,
            }
        });
        let _ = reporting.await;
    }
}

pub fn try_again(why: &str) -> Response<Body> {
    let mut response = reply::own(StatusCode::SERVICE_UNAVAILABLE, why);
    (response.headers_mut()).insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    reply::close_after(&mut response);
    response
}
