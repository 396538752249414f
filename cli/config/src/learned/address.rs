//! A registry's address, without its credentials.

use fence_core::rule::Rule;
use url::{Host, Url};

pub struct Address {
    /// Nothing where the path may hold a secret.
    pub url: Option<String>,
    pub rule: Rule,
}

/// What cargo puts before a URL.
const SPARSE: &str = "sparse+";

/// `text` may name variables as `${NAME}`, which `expanded` has filled in.
pub fn parse(text: &str, expanded: &str) -> Option<Address> {
    let bare = expanded.strip_prefix(SPARSE).unwrap_or(expanded);
    let prefix = &expanded[..expanded.len() - bare.len()];
    let mut url = Url::parse(bare).ok()?;
    // A password with a bare `/`, `?` or `#` in it would be taken for a port and a path.
    let after_host = &url[url::Position::BeforePath..];
    if !matches!(url.scheme(), "http" | "https") || after_host.replace("/@", "/").contains('@') {
        return None;
    }
    url.set_username("").and(url.set_password(None)).ok()?;
    url.set_query(None);
    url.set_fragment(None);
    // conda's tokens are written /t/TOKEN/channel.
    let mut parts: Vec<_> = url.path().split('/').collect();
    if let Some(at) = parts.windows(2).position(|two| two[0] == "t") {
        parts.drain(at..at + 2);
    }
    url.set_path(&parts.join("/"));

    let port = url.port_or_known_default()?;
    let rule = match url.host()? {
        Host::Domain("localhost") => format!("localhost:{port}"),
        Host::Ipv4(address) if address.is_loopback() => format!("localhost:{port}"),
        Host::Ipv6(address) if address.is_loopback() => format!("localhost:{port}"),
        Host::Domain(name) if name.contains('*') => return None,
        Host::Domain(_) => url.origin().ascii_serialization(),
        address => format!("{address}:{port}"),
    };
    let path_has_variable = text
        .splitn(4, '/')
        .nth(3)
        .is_some_and(|it| it.contains('$'));
    Some(Address {
        url: (!path_has_variable).then(|| format!("{prefix}{url}")),
        rule: Rule::parse(&rule).ok()?,
    })
}

/// A client's words, with each URL in them cut down to its origin.
pub fn scrub(line: &str) -> String {
    let words = line.split(' ').map(|word| match word.split_once("://") {
        Some((scheme, rest)) => {
            let rest = rest.rsplit_once('@').map_or(rest, |(_, host)| host);
            let host = rest.split(['/', '?', '#']).next().unwrap_or_default();
            format!("{scheme}://{host}")
        }
        None => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_loses_its_credentials_and_gives_an_exact_rule() {
        for (text, url, rule) in [
            (
                "https://u:p%40@m.test/s/?key=k#k",
                "https://m.test/s/",
                "https://m.test",
            ),
            (
                "sparse+http://k@m.test:81/i/",
                "sparse+http://m.test:81/i/",
                "http://m.test:81",
            ),
            (
                "https://m.test/t/k/main",
                "https://m.test/main",
                "https://m.test",
            ),
            (
                "http://127.0.0.1:4873/@a",
                "http://127.0.0.1:4873/@a",
                "localhost:4873",
            ),
            ("http://10.20.0.5/", "http://10.20.0.5/", "10.20.0.5:80"),
        ] {
            let address = parse(text, text).unwrap();
            assert_eq!(address.url.as_deref(), Some(url));
            assert_eq!(address.rule, Rule::parse(rule).unwrap());
        }
        for text in [
            "https://u:12/34@m.test/",
            "file:///srv",
            "https://*.m.test",
            "main",
        ] {
            assert!(parse(text, text).is_none(), "{text}");
        }
        let address = parse("https://m.test/${KEY}/", "https://m.test/k/").unwrap();
        assert_eq!(address.url, None);
        assert_eq!(
            scrub("at 'https://u:p/q@m.test/k/x' now"),
            "at 'https://m.test now"
        );
    }
}
