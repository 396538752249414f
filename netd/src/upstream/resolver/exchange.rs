//! One question to one server: over UDP, and again over TCP if the reply was cut short.
//!
//! Each has a new socket on a port of the kernel's choosing, and a random id. A forger must guess both.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::{Edns, Header, Message, MessageType, Query, ResponseCode};
use hickory_proto::serialize::binary::BinDecodable;
use socket2::{Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, UdpSocket};
use tokio::time::timeout;

use super::config::Server;
use super::engine::{Ticket, Tickets};
use crate::upstream::Sockets;

/// What fits any path without fragments.
pub const MAX_PAYLOAD: u16 = 1232;
/// Some servers send more than they were offered.
const MAX_DATAGRAM: usize = 4096;
const RESEND_AFTER: Duration = Duration::from_millis(333);
const MAX_RESENDS: usize = 2;

pub struct Client {
    pub(super) sockets: Arc<Sockets>,
    pub(super) tickets: Tickets,
}

impl Client {
    pub(super) fn new(sockets: Arc<Sockets>) -> Self {
        let tickets = Tickets::default();
        Self { sockets, tickets }
    }

    /// The caller bounds the wait.
    pub(super) async fn exchange(&self, server: &Server, query: Query) -> io::Result<Message> {
        let mut request = Message::query();
        request.metadata.recursion_desired = true;
        let ticket = self
            .is_engines(server.address.ip())
            .then(|| Ticket::issue(&self.tickets, &query));
        let ticket = ticket.transpose()?;
        request.queries.push(query);
        let edns = (request.edns.insert(Edns::new())).set_max_payload(MAX_PAYLOAD);
        if let Some(ticket) = &ticket {
            edns.options_mut().insert(ticket.option());
        }
        let reply = self.send(server, &request).await?;
        // A ticket cannot travel without EDNS.
        if !is_not_understood(reply.metadata.response_code) || ticket.is_some() {
            return Ok(reply);
        }
        request.edns = None;
        self.send(server, &request).await
    }

    async fn send(&self, server: &Server, request: &Message) -> io::Result<Message> {
        let bytes = request.to_vec().map_err(io::Error::other)?;
        match self.over_udp(server, request, &bytes).await? {
            Some(reply) => Ok(reply),
            None => self.over_tcp(server, request, &bytes).await,
        }
    }

    fn socket_for(&self, server: &Server, kind: Type) -> io::Result<Socket> {
        let socket = self.sockets.for_resolver(server.address, kind)?;
        if let Some(interface) = &server.interface {
            socket.bind_device(Some(interface.as_bytes()))?;
        }
        Ok(socket)
    }

    /// `None` if the reply was cut short.
    async fn over_udp(
        &self,
        server: &Server,
        request: &Message,
        bytes: &[u8],
    ) -> io::Result<Option<Message>> {
        let socket = self.socket_for(server, Type::DGRAM)?;
        // From here on the kernel drops what others send.
        socket.connect(&server.address.into())?;
        socket.send(bytes)?;
        let socket = UdpSocket::from_std(socket.into())?;
        let reply = async {
            for _ in 0..MAX_RESENDS {
                match timeout(RESEND_AFTER, receive(&socket, request)).await {
                    Ok(reply) => return reply,
                    Err(_silent) => socket.send(bytes).await?,
                };
            }
            receive(&socket, request).await
        };
        let reply = reply.await;
        // Closing takes as long as the set write, and can wait until the sandbox has its answer.
        tokio::spawn(async move { drop(socket) });
        reply
    }

    async fn over_tcp(
        &self,
        server: &Server,
        request: &Message,
        bytes: &[u8],
    ) -> io::Result<Message> {
        let socket = TcpSocket::from_std_stream(self.socket_for(server, Type::STREAM)?.into());
        let mut stream = socket.connect(server.address).await?;
        let framed = [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
        stream.write_all(&framed).await?;
        let mut reply = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut reply).await?;
        reply_to(request, &reply)
            .ok_or_else(|| io::Error::other("its reply was not to the question"))
    }
}

/// How a server from before EDNS may answer it (RFC 6891, section 7).
fn is_not_understood(code: ResponseCode) -> bool {
    matches!(code, ResponseCode::FormErr | ResponseCode::NotImp)
}

async fn receive(socket: &UdpSocket, request: &Message) -> io::Result<Option<Message>> {
    let mut buffer = vec![0; MAX_DATAGRAM];
    loop {
        let length = socket.recv(&mut buffer).await?;
        if let Some(reply) = reply_to(request, &buffer[..length]) {
            return Ok((!reply.metadata.truncation).then_some(reply));
        }
    }
}

fn reply_to(request: &Message, bytes: &[u8]) -> Option<Message> {
    let header = Header::from_bytes(bytes).ok()?.metadata;
    if header.id != request.metadata.id || header.message_type != MessageType::Response {
        None
    } else if is_not_understood(header.response_code) {
        // Such a reply often has nothing after its header, not even the question.
        Some(Message::error_msg(
            header.id,
            header.op_code,
            header.response_code,
        ))
    } else {
        (Message::from_vec(bytes).ok()).filter(|reply| reply.queries == request.queries)
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::{Name, RecordType};

    use super::*;

    const HANG: Duration = Duration::from_secs(30);

    fn question(name: &str) -> Query {
        Query::query(Name::from_ascii(name).unwrap(), RecordType::A)
    }

    #[tokio::test]
    async fn a_lost_query_is_sent_again_and_only_its_own_reply_counts() {
        let server = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let stranger = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let serve = async {
            let mut buffer = [0; 512];
            server.recv_from(&mut buffer).await.unwrap();
            let (length, client) = server.recv_from(&mut buffer).await.unwrap();
            let reply = |change: fn(&mut Message)| {
                let mut reply = Message::from_vec(&buffer[..length]).unwrap();
                reply.metadata.message_type = MessageType::Response;
                change(&mut reply);
                reply.to_vec().unwrap()
            };
            stranger.send_to(&reply(|_| {}), client).await.unwrap();
            for bytes in [
                vec![0; 3],
                reply(|it| it.metadata.id ^= 1),
                reply(|it| it.metadata.message_type = MessageType::Query),
                reply(|it| it.queries = vec![question("b.test.")]),
                reply(|it| it.metadata.response_code = ResponseCode::NXDomain),
            ] {
                server.send_to(&bytes, client).await.unwrap();
            }
        };
        let address = server.local_addr().unwrap().into();
        let client = Client::new(Arc::default());
        let ask = client.exchange(&address, question("a.test."));
        let (reply, ()) = timeout(HANG, async { tokio::join!(ask, serve) })
            .await
            .unwrap();
        assert_eq!(
            reply.unwrap().metadata.response_code,
            ResponseCode::NXDomain
        );
    }

    #[tokio::test]
    async fn a_closed_port_is_an_error() {
        // Connected elsewhere, it holds the port and takes nothing.
        let closed = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let address = closed.local_addr().unwrap();
        closed.connect(address).await.unwrap();
        let client = Client::new(Arc::default());
        let outcome = timeout(HANG, client.exchange(&address.into(), question("a.test."))).await;
        let error = outcome.unwrap().unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    }
}
