//! Plain HTTP for a proxy that will not tunnel it: each request goes to the
//! proxy itself, with a whole URL.
//!
//! The credentials then travel in the sandbox's own requests, so nothing that
//! quotes a request may come back: no TRACE, and no error page.

use fence_core::http::{Kind, Request, bad_gateway};
use fence_core::proxy::{Endpoint, Proxy};
use fence_core::verdict::Reason;

use super::connect::{Reply, authorization};

const WITHHELD: &str = "fence: the text of this error is withheld, since a proxy's error page can quote its password\n";

#[derive(Clone)]
pub struct Forwarder {
    proxy: Proxy,
    target: Endpoint,
}

/// What to make of a response.
#[derive(Default)]
pub struct Review {
    /// To send in its place, before closing.
    pub replacement: Option<Vec<u8>>,
    /// For the user.
    pub complaint: Option<String>,
}

impl Forwarder {
    pub fn new(proxy: Proxy, target: Endpoint) -> Self {
        Self { proxy, target }
    }

    pub fn rewrite(&self, request: &mut Request) -> Result<(), Reason> {
        let mut lines = request.head.split_inclusive(|&byte| byte == b'\n');
        let words: Vec<_> = (lines.next().unwrap_or_default())
            .split(|&byte| byte == b' ')
            .collect();
        let [method, target, version] = words[..] else {
            return Err(Reason::Protocol("the HTTP request is malformed"));
        };
        if [&b"TRACE"[..], b"TRACK"].contains(&&*method.to_ascii_uppercase()) {
            return Err(Reason::Protocol(
                "TRACE would show what fence tells the proxy",
            ));
        }
        // The connection's port, which was judged, and not one that Host may claim.
        let url = format!(" http://{}", self.target);
        let url = url.strip_suffix(":80").unwrap_or(&url);
        let (slash, path) = match path_of(target) {
            path @ [b'/', ..] => ("", path),
            path => ("/", path),
        };
        let login = authorization(&self.proxy);
        let mut head = [
            method,
            url.as_bytes(),
            slash.as_bytes(),
            path,
            b" ",
            version,
            login.as_bytes(),
        ]
        .concat();
        // After a 101 nothing is judged, and the proxy might still be reading requests.
        let dropped = ["proxy-authorization:", "upgrade:"];
        head.extend(lines.filter(|line| !is_any(line, &dropped)).flatten());
        request.head = head;
        if request.kind == Kind::WebSocket {
            request.kind = Kind::Plain;
        }
        Ok(())
    }

    /// `head` is a whole response head.
    pub fn review(&self, head: &[u8], kind: Kind) -> Review {
        let Self { proxy, target } = self;
        let Ok(Some((reply, _))) = Reply::parse(head) else {
            return Review {
                replacement: Some(bad_gateway("the proxy's answer is malformed", kind)),
                complaint: None,
            };
        };
        let complaint = match reply.status {
            407 => Some(format!(
                "the proxy {proxy} {}",
                reply.explain(proxy, target)
            )),
            403 => Some(format!(
                "the proxy {proxy}, or the server behind it, forbids the request (403)"
            )),
            _ => None,
        };
        let replacement = match (reply.status, &complaint) {
            (407, Some(why)) => Some(bad_gateway(why, kind)),
            (400.., _) if proxy.credentials.is_some() => Some(without_body(head, kind)),
            _ => None,
        };
        Review {
            replacement,
            complaint,
        }
    }
}

/// What follows the authority, if the target has one.
fn path_of(target: &[u8]) -> &[u8] {
    if target.starts_with(b"/") {
        return target;
    }
    let rest = target.splitn(3, |&byte| byte == b'/').nth(2);
    let rest = rest.unwrap_or_default();
    let start = rest.iter().position(|byte| b"/?".contains(byte));
    &rest[start.unwrap_or(rest.len())..]
}

/// The status, and the headers that a client acts on.
fn without_body(head: &[u8], kind: Kind) -> Vec<u8> {
    let mut lines = head.split_inclusive(|&byte| byte == b'\n');
    let mut out = lines.next().unwrap_or_default().to_vec();
    let kept = ["www-authenticate:", "retry-after:", "content-range:"];
    out.extend(lines.filter(|line| is_any(line, &kept)).flatten());
    let body = if kind == Kind::Head { "" } else { WITHHELD };
    let length = WITHHELD.len();
    out.extend(format!("Content-Length: {length}\r\nConnection: close\r\n\r\n{body}").bytes());
    out
}

fn is_any(line: &[u8], names: &[&str]) -> bool {
    names.iter().any(|name| {
        (line.get(..name.len())).is_some_and(|start| start.eq_ignore_ascii_case(name.as_bytes()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_names_the_judged_host_and_port_and_only_our_credentials() {
        let target = Endpoint::Name(fence_core::name::Name::parse("a.test").unwrap(), 80);
        let forwarder = Forwarder::new(Proxy::parse("u:p@proxy.test").unwrap(), target);
        for (target, url) in [
            ("/x?y", "http://a.test/x?y"),
            ("//b.test/", "http://a.test//b.test/"),
            ("https://a.test:22?y", "http://a.test/?y"),
            ("*", "http://a.test/"),
        ] {
            let head = format!(
                "GET {target} HTTP/1.1\r\nHost: a.test:22\r\nproxy-authorization: x\r\n\
                 Upgrade: websocket\r\nConnection: upgrade\r\n\r\n"
            );
            let mut request = Request::parse(head.as_bytes()).unwrap();
            forwarder.rewrite(&mut request).unwrap();
            assert_eq!(request.kind, Kind::Plain);
            assert_eq!(
                String::from_utf8(request.head).unwrap(),
                format!(
                    "GET {url} HTTP/1.1\r\nProxy-Authorization: Basic dTpw\r\n\
                     Host: a.test:22\r\nConnection: upgrade\r\n\r\n"
                )
            );
        }
    }
}
