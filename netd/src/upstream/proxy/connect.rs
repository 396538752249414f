//! HTTP CONNECT. Nothing of the proxy's own text is repeated: it may quote the request.

use std::io;

use data_encoding::BASE64;
use fence_core::http::MAX_HEAD;
use fence_core::proxy::{Endpoint, Proxy};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const MAX_HEADERS: usize = 256;
const PEEK_SIZE: usize = 1024;

pub struct Reply {
    pub status: u16,
    /// The ways to log in that a 407 offers, in lower case.
    schemes: Vec<String>,
}

pub async fn tunnel(stream: &mut TcpStream, proxy: &Proxy, target: &Endpoint) -> io::Result<Reply> {
    let login = authorization(proxy);
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n");
    stream.write_all(request.as_bytes()).await?;
    let not_http = || io::Error::other("does not speak HTTP; check its scheme and port");
    // Only the head is taken. What follows is the server's, which may speak first.
    let (mut head, mut chunk) = (Vec::new(), vec![0; PEEK_SIZE]);
    while head.len() < MAX_HEAD {
        let (taken, seen) = (head.len(), stream.peek(&mut chunk).await?);
        if seen == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        head.extend_from_slice(&chunk[..seen]);
        let parsed = Reply::parse(&head).map_err(|_| not_http())?;
        let end = parsed.as_ref().map_or(head.len(), |(_, end)| *end);
        stream.read_exact(&mut chunk[..end - taken]).await?;
        if let Some((reply, _)) = parsed {
            return Ok(reply);
        }
    }
    Err(not_http())
}

/// The header's whole line, or nothing.
pub fn authorization(proxy: &Proxy) -> String {
    let line = proxy.credentials.as_ref().map(|it| {
        let token = BASE64.encode(&[&it.user[..], &it.password].join(&b':'));
        format!("Proxy-Authorization: Basic {token}\r\n")
    });
    line.unwrap_or_default()
}

impl Reply {
    /// With the head's length, once it is whole.
    pub fn parse(bytes: &[u8]) -> Result<Option<(Self, usize)>, httparse::Error> {
        let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Response::new(&mut slots);
        let status = httparse::ParserConfig::default()
            .allow_multiple_spaces_in_response_status_delimiters(true)
            .ignore_invalid_headers_in_responses(true)
            .parse_response(&mut parsed, bytes)?;
        let (httparse::Status::Complete(length), Some(status)) = (status, parsed.code) else {
            return Ok(None);
        };
        let schemes = (parsed.headers.iter())
            .filter(|header| header.name.eq_ignore_ascii_case("proxy-authenticate"))
            .flat_map(|header| header.value.split(|&byte| byte == b','))
            .filter_map(|offer| offer.trim_ascii().split(|&byte| byte == b' ').next())
            .map(|scheme| String::from_utf8_lossy(scheme).to_lowercase())
            .collect();
        Ok(Some((Self { status, schemes }, length)))
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Whether the same request might be served without a tunnel.
    pub fn refuses_tunnels(&self) -> bool {
        // Microsoft's proxies say 502 for a port that is not TLS's.
        matches!(self.status, 400 | 403 | 405 | 501 | 502)
    }

    /// What follows "the proxy X" in a message.
    pub fn explain(&self, proxy: &Proxy, target: &Endpoint) -> String {
        let offers = |scheme: &str| self.schemes.iter().any(|offered| offered == scheme);
        let unspoken = ["NTLM", "Negotiate", "Digest"]
            .into_iter()
            .find(|scheme| offers(&scheme.to_lowercase()) && !offers("basic"));
        match (self.status, unspoken) {
            (407, Some(scheme)) => format!(
                "asks for {scheme} (407), and fence speaks only Basic; \
                 run a relay such as px or cntlm, and name that with --proxy"
            ),
            (407, None) => format!("{} (407)", login_advice(proxy)),
            (403, _) => format!(
                "forbids {target} (403); that is its policy, not fence's: \
                 ask its administrator, or put the host in NO_PROXY"
            ),
            (status @ 500.., _) => format!("could not reach {target} ({status})"),
            (status, _) => format!("refused {target} ({status})"),
        }
    }
}

pub fn login_advice(proxy: &Proxy) -> &'static str {
    match proxy.credentials {
        Some(_) => "rejected the user or the password",
        None => "wants a password; put USER:PASSWORD@ before its host",
    }
}
