//! Company proxies: how one is written, and which destinations go through it.

mod bypass;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::Ipv4Net;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

pub use self::bypass::Bypass;
use crate::name::Name;
use crate::verdict::Via;

/// The addresses that fence makes up for names which the proxy resolves. The range is
/// set aside for benchmarks, so no site has it.
pub const SYNTHETIC: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 19, 0, 0), 16);
/// SOCKS5 has one byte for each length.
const MAX_SOCKS_CREDENTIAL: usize = 255;
const MAX_URL: usize = 8192;

/// The former names.
#[doc(hidden)]
pub use self::{SYNTHETIC as STAND_INS, is_synthetic as is_stand_in};

pub fn is_synthetic(addr: IpAddr) -> bool {
    matches!(addr.to_canonical(), IpAddr::V4(addr) if SYNTHETIC.contains(&addr))
}

/// `Display` leaves the credentials out, and there is no `Debug`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proxy {
    pub dialect: Dialect,
    pub at: Endpoint,
    pub credentials: Option<Credentials>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dialect {
    Http,
    Socks5,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Endpoint {
    Name(Name, u16),
    Address(SocketAddr),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

/// The proxy for each kind of stream. They are mostly one and the same.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proxies {
    pub http: Proxy,
    pub tls: Proxy,
    pub other: Proxy,
    pub bypass: Bypass,
}

impl Proxy {
    /// An error is the cause, a semicolon and the fix. It repeats nothing of the text.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const PAC: &str = "it is a PAC file, a script that fence does not run; \
                           name the proxy that the script chooses, as in http://proxy.example.com:3128";
        const MALFORMED: &str = "it is not a proxy's address; write http://HOST:PORT or \
                                 socks5://HOST:PORT, with any USER:PASSWORD@ before the host";
        let text = text.trim();
        if text.len() > MAX_URL {
            return Err(MALFORMED);
        }
        let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
        // At the last one, since people leave `@` and `/` unescaped in passwords.
        let (login, rest) = rest
            .rsplit_once('@')
            .map_or((None, rest), |(login, rest)| (Some(login), rest));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let scheme = scheme.to_ascii_lowercase();
        let path = path.to_ascii_lowercase();
        if scheme.starts_with("pac") || [".pac", "wpad.dat"].iter().any(|it| path.contains(it)) {
            return Err(PAC);
        }
        let dialect = match &*scheme {
            "http" => Dialect::Http,
            "socks" | "socks5" | "socks5h" => Dialect::Socks5,
            "https" => {
                return Err("fence does not speak TLS to a proxy; \
                            write http://, which most proxies take for https sites too");
            }
            "socks4" | "socks4a" => return Err("fence does not speak SOCKS4; write socks5://"),
            "ntlm" => {
                return Err("fence does not speak NTLM; \
                            run a relay that does, such as px or cntlm, and name that");
            }
            _ => return Err(MALFORMED),
        };
        let credentials = login.map(|login| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            Credentials {
                user: percent_decode_str(user).collect(),
                password: percent_decode_str(password).collect(),
            }
        });
        let too_long =
            |it: &Credentials| it.user.len().max(it.password.len()) > MAX_SOCKS_CREDENTIAL;
        if dialect == Dialect::Socks5 && credentials.as_ref().is_some_and(too_long) {
            return Err("SOCKS5 takes a user and a password of 255 bytes each; use shorter ones");
        }
        let usual_port = if dialect == Dialect::Http { 80 } else { 1080 };
        let at = Endpoint::parse(authority, usual_port).filter(|_| path.is_empty());
        Ok(Self {
            dialect,
            at: at.ok_or(MALFORMED)?,
            credentials,
        })
    }

    /// With the credentials.
    pub fn secret_url(&self) -> String {
        use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
        let login = self.credentials.as_ref().map(|it| {
            let [user, password] =
                [&it.user, &it.password].map(|part| percent_encode(part, NON_ALPHANUMERIC));
            format!("{user}:{password}@")
        });
        // With the `h`, clients leave names to the proxy.
        let scheme = match self.dialect {
            Dialect::Http => "http",
            Dialect::Socks5 => "socks5h",
        };
        format!("{scheme}://{}{}", login.unwrap_or_default(), self.at)
    }
}

impl Endpoint {
    fn parse(text: &str, usual_port: u16) -> Option<Self> {
        let (host, port) = split_port(text)?;
        let port = port.unwrap_or(usual_port);
        Some(match host.parse::<IpAddr>() {
            Ok(addr) => Self::Address((addr, port).into()),
            Err(_) => Self::Name(Name::parse(host).ok()?, port),
        })
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::Name(_, port) => *port,
            Self::Address(address) => address.port(),
        }
    }

    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name, _) => name.is_localhost(),
            Self::Address(address) => address.ip().to_canonical().is_loopback(),
        }
    }
}

/// The host, without brackets, and its port if it has one.
fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    let (host, port) = match text.strip_prefix('[') {
        Some(inner) => match inner.split_once(']')? {
            (host, "") => (host, None),
            (host, after) => (host, Some(after.strip_prefix(':')?)),
        },
        None => match text.split_once(':') {
            Some((host, port)) if !port.contains(':') => (host, Some(port)),
            _ => (text, None),
        },
    };
    let port = port.map(str::parse::<std::num::NonZeroU16>).transpose();
    Some((host, port.ok()?.map(Into::into)))
}

impl Proxies {
    /// Without a port: whether any port of the name goes through a proxy.
    pub fn carry(&self, name: &Name, port: Option<u16>) -> bool {
        !self.bypass.has_name(name, port)
    }

    pub fn for_stream(&self, via: Via, port: u16) -> &Proxy {
        match (via, port) {
            (Via::Http, _) | (Via::Tcp, 80) => &self.http,
            (Via::Tls, _) | (Via::Tcp, 443) => &self.tls,
            _ => &self.other,
        }
    }

    /// Each distinct one.
    pub fn all(&self) -> Vec<&Proxy> {
        let mut all = Vec::new();
        for proxy in [&self.tls, &self.http, &self.other] {
            if !all.contains(&proxy) {
                all.push(proxy);
            }
        }
        all
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dialect {
            Dialect::Http => write!(f, "http://{}", self.at),
            Dialect::Socks5 => write!(f, "socks5://{}", self.at),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name, port) => write!(f, "{name}:{port}"),
            Self::Address(address) => address.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_are_read_and_shown_without_credentials() {
        for (text, shown) in [
            ("Proxy.test:3128", "http://proxy.test:3128"),
            (" HTTP://me:pw@proxy.test/\r", "http://proxy.test:80"),
            ("socks5h://[2001:db8::1]", "socks5://[2001:db8::1]:1080"),
            ("me:a@b/c@192.0.2.1:8080", "http://192.0.2.1:8080"),
        ] {
            assert_eq!(Proxy::parse(text).unwrap().to_string(), shown);
        }
        let proxy = Proxy::parse("http://CORP%5Cme:p%40ss:w@rd@proxy.test:1").unwrap();
        assert!(Proxy::parse(&proxy.secret_url()).unwrap() == proxy);
        let Credentials { user, password } = proxy.credentials.unwrap();
        assert_eq!((&*user, &*password), (&b"CORP\\me"[..], &b"p@ss:w@rd"[..]));
    }

    #[test]
    fn what_cannot_be_used_is_named() {
        for (text, word) in [
            ("http://wpad.test/wpad.dat", "PAC"),
            ("https://a.test/Proxy.PAC?x", "PAC"),
            ("ntlm://a.test:1", "NTLM"),
            ("socks4://a.test", "SOCKS4"),
            ("https://a.test", "TLS"),
            ("a.test:0", "not a proxy"),
            ("me:password", "not a proxy"),
            ("a.test\r\nX: y", "not a proxy"),
            ("", "not a proxy"),
        ] {
            assert!(Proxy::parse(text).err().unwrap().contains(word), "{text}");
        }
    }
}
