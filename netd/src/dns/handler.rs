//! From hickory's request to the question, and from the outcome to its response.

use fence_protocol::process_lookup::Flow;
use hickory_proto::op::{Edns, Header, HeaderCounts, Metadata, OpCode, ResponseCode};
use hickory_proto::rr::DNSClass;
use hickory_proto::rr::rdata::opt::EdnsOption;
use hickory_server::net::runtime::Time;
use hickory_server::server::{Request, RequestHandler, ResponseHandler, ResponseInfo};
use hickory_server::zone_handler::MessageResponseBuilder;

use super::query::Query;
use super::{Dns, Outcome};

const EXTENDED_ERROR: u16 = 15;
const BLOCKED: u16 = 15;
const BLOCKED_TEXT: &str = "refused by fence's policy";
const MAX_UDP_PAYLOAD: u16 = 4096;

/// The server, as one of the sandbox's sockets sees it.
pub struct Handler {
    pub dns: Dns,
    pub flow: Flow,
    /// Whether other queries were read together with this one.
    pub crowded: bool,
}

#[async_trait::async_trait]
impl RequestHandler for Handler {
    async fn handle_request<R: ResponseHandler, T: Time>(
        &self,
        request: &Request,
        mut respond: R,
    ) -> ResponseInfo {
        let outcome = match request.queries.queries() {
            _ if request.metadata.op_code != OpCode::Query => Err(ResponseCode::NotImp),
            [query] if query.query_class() == DNSClass::IN => Ok(Query {
                dns: &self.dns.0,
                asked: query.original().name(),
                kind: query.query_type(),
                flow: self.flow,
                crowded: self.crowded,
            }
            .answer()
            .await),
            [_] => Err(ResponseCode::NotImp),
            _ => Err(ResponseCode::FormErr),
        };
        let by_policy = matches!(outcome, Ok(Outcome::Blocked | Outcome::Withheld));
        let (code, records) = match outcome {
            Ok(Outcome::Records(records)) => (ResponseCode::NoError, records),
            Ok(Outcome::Withheld) => (ResponseCode::NoError, Vec::new()),
            // Never REFUSED, which ends musl's walk through the search list.
            Ok(Outcome::Blocked | Outcome::NoSuchName) => (ResponseCode::NXDomain, Vec::new()),
            Ok(Outcome::Failed) => (ResponseCode::ServFail, Vec::new()),
            Err(code) => (code, Vec::new()),
        };

        let mut metadata = Metadata::response_from_request(&request.metadata);
        metadata.recursion_available = true;
        metadata.response_code = code;
        let edns = request
            .edns
            .as_ref()
            .map(|_| edns(request.max_payload(), by_policy));
        let response = MessageResponseBuilder::new(&request.queries, edns.as_ref()).build(
            metadata,
            &records,
            [],
            [],
            [],
        );
        let unsent = Header {
            metadata,
            counts: HeaderCounts::default(),
        };
        respond
            .send_response(response)
            .await
            .unwrap_or(unsent.into())
    }
}

fn edns(asked_payload: u16, by_policy: bool) -> Edns {
    let mut edns = Edns::new();
    edns.set_max_payload(asked_payload.min(MAX_UDP_PAYLOAD));
    if by_policy {
        let error = [&BLOCKED.to_be_bytes(), BLOCKED_TEXT.as_bytes()].concat();
        edns.options_mut()
            .insert(EdnsOption::Unknown(EXTENDED_ERROR, error));
    }
    edns
}
