//! Both ends of the bench's DNS, written byte by byte so that they cost next to nothing.
//!
//! A name's first label says what its addresses are: `7x3` has three, from the range's seventh.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use super::{PATIENCE, per_second};

const HEADER: usize = 12;
pub const MAX_MESSAGE: usize = 512;
/// As many as always fit in `MAX_MESSAGE`.
pub const MAX_ADDRESSES: u32 = 25;
const NXDOMAIN: u8 = 3;
const TYPE_A: [u8; 2] = [0, 1];
/// An A record of the question's name, for an hour, up to its four bytes of data.
const RECORD: [u8; 12] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0x0e, 0x10, 0, 4];
/// How many queries a flood keeps in flight.
pub const WINDOW: usize = 32;

pub fn name(first: u32, count: u32, zone: &str) -> String {
    format!("{first}x{count}.{zone}")
}

/// In the lab's widest IPv4 range.
pub fn address(number: u32) -> Ipv4Addr {
    Ipv4Addr::new(10, 20, (number >> 8) as u8, number as u8)
}

pub fn query(name: &str) -> Vec<u8> {
    let mut query = vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.') {
        query.push(label.len() as u8);
        query.extend(label.as_bytes());
    }
    query.extend([0, 0, 1, 0, 1]);
    query
}

/// A name of another form does not exist. Silence would have a real client wait, and skew its time.
pub fn answer(query: &[u8]) -> Option<Vec<u8>> {
    let name = query.get(HEADER..)?;
    let label = str::from_utf8(name.get(1..=usize::from(*name.first()?))?).ok()?;
    let numbers = (label.split_once(['x', 'X']))
        .and_then(|(first, count)| first.parse::<u16>().ok().zip(count.parse::<u32>().ok()));
    let ((first, count), code) = numbers.map_or(((0, 0), NXDOMAIN), |it| (it, 0));
    let end = HEADER + name.iter().position(|&byte| byte == 0)? + 1;
    let mut reply = query.get(..end + 4)?.to_vec();
    let count = if reply[end..end + 2] == TYPE_A {
        count.min(MAX_ADDRESSES)
    } else {
        0
    };
    reply[2..HEADER].copy_from_slice(&[0x81, 0x80 | code, 0, 1, 0, count as u8, 0, 0, 0, 0]);
    for offset in 0..count {
        reply.extend(RECORD);
        reply.extend(address(u32::from(first) + offset).octets());
    }
    Some(reply)
}

pub struct Client(UdpSocket);

impl Client {
    pub fn new(server: SocketAddr) -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.connect(server)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(socket))
    }

    /// The answer's last address.
    pub fn ask(&self, query: &[u8]) -> io::Result<Ipv4Addr> {
        let mut reply = [0; MAX_MESSAGE];
        self.0.send(query).map_err(unanswered)?;
        let length = self.0.recv(&mut reply).map_err(unanswered)?;
        last_address(query, &reply[..length])
    }

    /// Answers a second.
    pub fn flood(&self, names: &[String], time: Duration) -> io::Result<u64> {
        let mut queries: Vec<_> = names.iter().map(|name| query(name)).collect();
        for (id, query) in queries.iter_mut().enumerate() {
            query[1] = id as u8;
            self.ask(query)?;
        }
        let (start, mut reply) = (Instant::now(), [0; MAX_MESSAGE]);
        let (mut sent, mut answered) = (0, 0);
        loop {
            while sent - answered < WINDOW && start.elapsed() < time {
                self.0.send(&queries[sent % queries.len()])?;
                sent += 1;
            }
            if answered == sent {
                return Ok(per_second(answered as u64, start));
            }
            let length = self.0.recv(&mut reply).map_err(unanswered)?;
            let query = queries.get(usize::from(reply[1]));
            last_address(query.ok_or(io::ErrorKind::InvalidData)?, &reply[..length])?;
            answered += 1;
        }
    }
}

fn last_address(query: &[u8], reply: &[u8]) -> io::Result<Ipv4Addr> {
    let answers = reply.get(HEADER..query.len()) == query.get(HEADER..)
        && reply[3] & 0xf == 0
        && reply[7] > 0;
    let address = reply.last_chunk::<4>().filter(|_| answers);
    (address.map(|&octets| octets.into()))
        .ok_or_else(|| io::Error::other("an answer had no address"))
}

/// Of another kind than a refused connect, which counts as a lost race.
fn unanswered(error: io::Error) -> io::Error {
    io::Error::other(format!("a query got no answer: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_of_another_form_is_answered_too() {
        let code_and_count = |name| answer(&query(name)).map(|it| (it[3] & 15, it[7]));
        assert_eq!(code_and_count("7x3.site.test"), Some((0, 3)));
        assert_eq!(code_and_count("laptop"), Some((NXDOMAIN, 0)));
    }
}
