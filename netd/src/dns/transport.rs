//! DNS over UDP and TCP. The loops are ours because a query may be sent to any
//! address, and hickory's own would not reply from that address.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use fence_protocol::process_lookup::Flow;
use hickory_proto::op::{Message, MessageType, ResponseCode};
use hickory_proto::rr::Record;
use hickory_proto::serialize::binary::{BinDecodable, BinEncoder};
use hickory_server::net::NetError;
use hickory_server::net::runtime::TokioTime;
use hickory_server::net::xfer::Protocol;
use hickory_server::server::{Request, RequestHandler, ResponseHandler, ResponseInfo};
use hickory_server::zone_handler::MessageResponse;
use nix::sys::socket::{self, sockopt};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::tcp::OwnedWriteHalf;
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use super::Dns;
use super::datagrams::{self, MAX_BATCH, MAX_QUERY, Server};
use super::handler::Handler;
use crate::runtime::{accept_each, go_last};

/// Per address family. Further queries wait in the socket.
const MAX_UDP_IN_FLIGHT: usize = 2048;
/// A look-up asks for both families at once.
const FEW: usize = 2;
const MAX_TCP_CONNECTIONS: usize = 128;
const MAX_PIPELINED: usize = 32;
const TCP_IDLE: Duration = Duration::from_secs(30);

pub fn serve(dns: &Dns, udp: OwnedFd, tcp: OwnedFd) -> io::Result<()> {
    let udp = UdpSocket::from_std(udp.into())?;
    match udp.local_addr()? {
        SocketAddr::V4(_) => socket::setsockopt(&udp, sockopt::Ipv4PacketInfo, &true)?,
        SocketAddr::V6(_) => socket::setsockopt(&udp, sockopt::Ipv6RecvPacketInfo, &true)?,
    }
    tokio::spawn(serve_udp(dns.clone(), Arc::new(udp)));

    let (dns, mut open) = (dns.clone(), VecDeque::<JoinHandle<_>>::new());
    accept_each(tcp, move |stream| {
        open.retain(|task| !task.is_finished());
        // The oldest gives way, so idle connections cannot shut out a client that has a question.
        if open.len() == MAX_TCP_CONNECTIONS {
            open.pop_front().inspect(|oldest| oldest.abort());
        }
        open.push_back(tokio::spawn(serve_tcp(dns.clone(), stream)));
    })
}

async fn serve_udp(dns: Dns, socket: Arc<UdpSocket>) {
    let in_flight = Arc::new(Semaphore::new(MAX_UDP_IN_FLIGHT));
    let mut buffer = vec![0; MAX_QUERY * MAX_BATCH];
    // Each slot costs a little to offer, and most queries come alone.
    let mut slots = FEW;
    while let Ok(mut room) = in_flight.clone().acquire_many_owned(slots as u32).await {
        let next = || datagrams::receive(&socket, &mut buffer[..MAX_QUERY * slots]);
        let Ok(batch) = socket.async_io(Interest::READABLE, next).await else {
            continue;
        };
        slots = (batch.len() * 2).clamp(FEW, MAX_BATCH);
        let crowded = batch.len() > 1;
        for query in batch {
            let flow = Flow {
                udp: true,
                local: query.client,
                remote: SocketAddr::new(query.server.addr(), 53),
            };
            let reply = Reply::Udp(socket.clone(), query.client, query.server);
            let (dns, slot) = (dns.clone(), room.split(1));
            tokio::spawn(async move {
                handle(&Handler { dns, flow, crowded }, query.bytes, reply).await;
                drop(slot);
            });
        }
        // Or a flood would be read faster than it is answered.
        go_last().await;
    }
}

async fn serve_tcp(dns: Dns, stream: TcpStream) -> io::Result<()> {
    let flow = Flow {
        udp: false,
        local: stream.peer_addr()?,
        remote: stream.local_addr()?,
    };
    let (mut reader, writer) = stream.into_split();
    let reply = Reply::Tcp(Arc::new(Mutex::new(writer)));
    // Dropping the set ends its queries too, and so closes the socket.
    let mut in_flight = JoinSet::new();
    while let Ok(Ok(length)) = timeout(TCP_IDLE, reader.read_u16()).await
        && usize::from(length) <= MAX_QUERY
    {
        let mut query = vec![0; length.into()];
        timeout(TCP_IDLE, reader.read_exact(&mut query)).await??;
        if in_flight.len() == MAX_PIPELINED {
            in_flight.join_next().await;
        }
        let (dns, reply, crowded) = (dns.clone(), reply.clone(), false);
        in_flight.spawn(async move { handle(&Handler { dns, flow, crowded }, query, reply).await });
    }
    while in_flight.join_next().await.is_some() {}
    Ok(())
}

async fn handle(handler: &Handler, query: Vec<u8>, reply: Reply) {
    let Ok(header) = hickory_proto::op::Header::from_bytes(&query) else {
        return;
    };
    if header.metadata.message_type != MessageType::Query {
        return;
    }
    let Flow { udp, remote, .. } = handler.flow;
    let client = &handler.dns.0.state.upstream.resolver.client;
    if let Some(answer) = client.pass_on(&query, remote, udp).await {
        let _ = reply.send(&answer).await;
        return;
    }
    let protocol = if udp { Protocol::Udp } else { Protocol::Tcp };
    match Request::from_bytes(query, handler.flow.local, protocol) {
        Ok(request) => {
            _ = handler
                .handle_request::<_, TokioTime>(&request, reply)
                .await
        }
        Err(_) => {
            let error = Message::error_msg(
                header.metadata.id,
                header.metadata.op_code,
                ResponseCode::FormErr,
            );
            let _ = reply.send(&error.to_vec().unwrap_or_default()).await;
        }
    }
}

#[derive(Clone)]
enum Reply {
    Udp(Arc<UdpSocket>, SocketAddr, Server),
    Tcp(Arc<Mutex<OwnedWriteHalf>>),
}

impl Reply {
    async fn send(&self, message: &[u8]) -> io::Result<()> {
        match self {
            Self::Udp(socket, client, server) => {
                datagrams::send(socket, message, *client, server);
                Ok(())
            }
            Self::Tcp(writer) => {
                let framed = [&(message.len() as u16).to_be_bytes(), message].concat();
                timeout(TCP_IDLE, async {
                    writer.lock().await.write_all(&framed).await
                })
                .await?
            }
        }
    }
}

#[async_trait::async_trait]
impl ResponseHandler for Reply {
    async fn send_response<'a>(
        &mut self,
        response: MessageResponse<
            '_,
            'a,
            impl Iterator<Item = &'a Record> + Send + 'a,
            impl Iterator<Item = &'a Record> + Send + 'a,
            impl Iterator<Item = &'a Record> + Send + 'a,
            impl Iterator<Item = &'a Record> + Send + 'a,
        >,
    ) -> Result<ResponseInfo, NetError> {
        let mut bytes = Vec::with_capacity(512);
        let mut encoder = BinEncoder::new(&mut bytes);
        // Past this size the encoder stops, and sets TC.
        encoder.set_max_size(match self {
            Self::Udp(..) => response.edns().map_or(512, |edns| edns.max_payload()),
            Self::Tcp(_) => u16::MAX,
        });
        let info = response.destructive_emit(&mut encoder)?;
        self.send(&bytes).await?;
        Ok(info)
    }
}
