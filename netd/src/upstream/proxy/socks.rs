//! SOCKS5 (RFC 1928), with a user and a password (RFC 1929).

use std::io;
use std::net::SocketAddr;

use fence_core::proxy::{Endpoint, Proxy};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::connect::login_advice;

const VERSION: u8 = 5;
const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
const PASSWORD_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

pub async fn tunnel(stream: &mut TcpStream, proxy: &Proxy, target: &Endpoint) -> io::Result<()> {
    let not_socks = || io::Error::other("does not speak SOCKS5; check its scheme and port");
    let greeting: &[u8] = match proxy.credentials {
        Some(_) => &[VERSION, 2, NO_LOGIN, PASSWORD],
        None => &[VERSION, 1, NO_LOGIN],
    };
    let admitted = match (exchange(stream, greeting).await?, &proxy.credentials) {
        ([VERSION, NO_LOGIN], _) => true,
        ([VERSION, PASSWORD], Some(login)) => {
            let [user, password] = [&login.user, &login.password].map(|it| counted(it));
            let message = [&[PASSWORD_VERSION][..], &user, &password].concat();
            matches!(exchange(stream, &message).await?, [_, 0])
        }
        ([VERSION, _], _) => false,
        _ => return Err(not_socks()),
    };
    if !admitted {
        return Err(io::Error::other(login_advice(proxy)));
    }

    let (kind, host) = match target {
        Endpoint::Name(name, _) => (NAME, counted(name.as_str().as_bytes())),
        Endpoint::Address(SocketAddr::V4(v4)) => (IPV4, v4.ip().octets().into()),
        Endpoint::Address(SocketAddr::V6(v6)) => (IPV6, v6.ip().octets().into()),
    };
    let port = target.port().to_be_bytes();
    let request = [&[VERSION, CONNECT, 0, kind][..], &host, &port].concat();
    let bound = match exchange(stream, &request).await? {
        [VERSION, 0, _, IPV4] => 4,
        [VERSION, 0, _, IPV6] => 16,
        [VERSION, 0, _, NAME] => usize::from(stream.read_u8().await?),
        [VERSION, 2, ..] => {
            let cause = format!("forbids {target}; that is its policy, not fence's");
            return Err(io::Error::other(cause));
        }
        [VERSION, code @ 1..=255, ..] => {
            let cause = format!("could not reach {target} (SOCKS error {code})");
            return Err(io::Error::other(cause));
        }
        _ => return Err(not_socks()),
    };
    stream.read_exact(&mut vec![0; bound + 2]).await.map(drop)
}

async fn exchange<const N: usize>(stream: &mut TcpStream, message: &[u8]) -> io::Result<[u8; N]> {
    stream.write_all(message).await?;
    let mut reply = [0; N];
    stream.read_exact(&mut reply).await?;
    Ok(reply)
}

/// Names and credentials were held to 255 bytes when they were parsed.
fn counted(bytes: &[u8]) -> Vec<u8> {
    [&[bytes.len() as u8], bytes].concat()
}
