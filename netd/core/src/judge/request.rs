//! Judges the head of a request to an inspected host, and makes it into what the server gets.

use std::sync::Arc;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Uri, Version};

use crate::http::authority;
use crate::inspected::Inspected;
use crate::policy::Policy;
use crate::request::{Action, Asked};
use crate::secret::{self, Echoes, Secret};
use crate::verdict::{Reason, RuleText};

/// A front end may route by these in place of the Host.
const OTHER_HOSTS: [&str; 6] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-server",
    "x-host",
    "x-http-host-override",
    "x-original-host",
];
/// A server may obey these in place of the method or the path.
const OVERRIDES: [&str; 5] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];
/// Each asks for a response in which an echoed secret could not be found.
const DISGUISES: [&str; 7] = [
    "range",
    "if-range",
    "a-im",
    "accept-charset",
    "connect-accept-encoding",
    "grpc-accept-encoding",
    "sec-websocket-extensions",
];

/// An inspected host, with its secrets.
pub struct Site {
    host: Inspected,
    secrets: Vec<Secret>,
    /// Set if there are secrets.
    echoes: Option<Arc<Echoes>>,
}

#[non_exhaustive]
pub struct Passed {
    pub rule: RuleText,
    /// What the response is to be searched for.
    pub echoes: Option<Arc<Echoes>>,
}

pub fn asked(head: &Parts) -> Asked {
    let is_websocket = (&head.method, head.version) == (&Method::GET, Version::HTTP_11)
        && has_token(&head.headers, header::CONNECTION, "upgrade")
        && has_token(&head.headers, header::UPGRADE, "websocket");
    let action = match is_websocket {
        true => Action::WebSocket,
        false => Action::Plain,
    };
    let mut types = head.headers.get_all(header::CONTENT_TYPE).iter();
    let content_type = types.next().filter(|_| types.next().is_none());
    Asked::new(head.method.as_str(), head.uri.path(), action)
        .noting_git(head.uri.query(), content_type.map(HeaderValue::as_bytes))
}

impl Site {
    /// It takes those of `secrets` that are bound to `host`.
    pub fn new(host: Inspected, secrets: &[Secret]) -> Self {
        let secrets = Vec::from_iter(secrets.iter().filter(|it| it.binding.host == host).cloned());
        Self {
            host,
            echoes: (!secrets.is_empty()).then(|| Arc::new(Echoes::new(&secrets))),
            secrets,
        }
    }

    /// If the request passes, `head` has become what the server is to get.
    pub fn judge(
        &self,
        policy: &Policy,
        head: &mut Parts,
        has_body: bool,
    ) -> Result<Passed, Reason> {
        check_host(head, self)?;
        let (asked, has_rules) = (asked(head), policy.has_request_rules(&self.host));
        // HTTP/2 may end a request with an empty frame, and its framing is never ambiguous.
        let has_body = has_body && head.version < Version::HTTP_2;
        check_framing(head, has_body && (has_rules || self.echoes.is_some()))?;
        if has_rules && head.headers.keys().any(|name| is_among(name, &OVERRIDES)) {
            return Err(Reason::Protocol(
                "a header overrides the method or the path",
            ));
        }
        let rule = policy.request(&self.host, &asked)?;
        let path = asked.path.as_ref().ok().filter(|_| has_rules);
        set_target(head, path.map(|path| path.as_sent()))?;
        remove(&mut head.headers, &OTHER_HOSTS);
        keep_only_websocket(&mut head.headers, asked.action == Action::WebSocket);
        let echoes = (self.echoes.as_ref()).map(|echoes| inject(head, self, echoes));
        let echoes = echoes.transpose()?;
        Ok(Passed { rule, echoes })
    }
}

fn check_host(head: &Parts, site: &Site) -> Result<(), Reason> {
    if head.method == Method::CONNECT {
        return Err(Reason::Protocol("CONNECT could tunnel to any host"));
    }
    let headers = head.headers.get_all(header::HOST);
    let in_target = head.uri.authority().map(|it| it.as_str().as_bytes());
    let hosts: Vec<_> = (headers.iter().map(HeaderValue::as_bytes).chain(in_target)).collect();
    let is_ours = |host: &&[u8]| {
        authority(host).is_ok_and(|(name, port)| {
            name == site.host.name && port.is_none_or(|port| port == site.host.port)
        })
    };
    let is_https = head.uri.scheme_str().is_none_or(|it| it == "https");
    match !hosts.is_empty() && hosts.iter().all(is_ours) && is_https {
        true => Ok(()),
        false => Err(Reason::Fronting),
    }
}

/// hyper frames the request afresh, but passes these headers on.
fn check_framing(head: &Parts, has_unjudged_body: bool) -> Result<(), Reason> {
    let mut codings = head.headers.get_all(header::TRANSFER_ENCODING).iter();
    let is_clear = codings.next().is_none_or(|first| {
        first.as_bytes().eq_ignore_ascii_case(b"chunked")
            && codings.next().is_none()
            && !head.headers.contains_key(header::CONTENT_LENGTH)
    });
    let is_disguised = |name: &HeaderName| {
        name.as_str().contains('_') && is_among(name, &["content-length", "transfer-encoding"])
    };
    let takes_none = [Method::GET, Method::HEAD, Method::OPTIONS, Method::TRACE];
    if !is_clear || head.headers.keys().any(is_disguised) {
        Err(Reason::Protocol("the request's length is ambiguous"))
    } else if has_unjudged_body && takes_none.contains(&head.method) {
        Err(Reason::Protocol(
            "a server could read this method's body as a further request",
        ))
    } else {
        Ok(())
    }
}

fn set_target(head: &mut Parts, path: Option<&str>) -> Result<(), Reason> {
    const MALFORMED: Reason = Reason::Protocol("the request target is malformed");
    let Some(path) = path.filter(|path| *path != head.uri.path()) else {
        return Ok(());
    };
    let query = head.uri.query().map(|it| format!("?{it}"));
    let target = format!("{path}{}", query.unwrap_or_default());
    let mut parts = head.uri.clone().into_parts();
    parts.path_and_query = Some(target.parse().map_err(|_| MALFORMED)?);
    head.uri = Uri::from_parts(parts).map_err(|_| MALFORMED)?;
    Ok(())
}

/// After any other upgrade, the gate could not find the requests. A proxy behind the
/// gate would drop whatever else `Connection` names.
fn keep_only_websocket(headers: &mut HeaderMap, is_websocket: bool) {
    let option = match is_websocket {
        true => Some("Upgrade"),
        false => (["close", "keep-alive"].into_iter())
            .find(|option| has_token(headers, header::CONNECTION, option)),
    };
    remove(headers, &["connection", "upgrade", "http2-settings"]);
    headers.extend(option.map(|it| (header::CONNECTION, HeaderValue::from_static(it))));
    if is_websocket {
        headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
}

fn inject(head: &mut Parts, site: &Site, echoes: &Arc<Echoes>) -> Result<Arc<Echoes>, Reason> {
    const MAX_ENCODED: usize = 2;
    secret::check_query(&site.secrets, head.uri.query().unwrap_or_default())?;
    let mut encoded = Vec::new();
    for (name, value) in &mut head.headers {
        if let Some(swap) = secret::swap(&site.secrets, name.as_str(), value.as_bytes())? {
            *value = (swap.value.parse()).map_err(|_| Reason::Protocol("a header is malformed"))?;
            // Out of HPACK's table, where its length could be probed.
            value.set_sensitive(true);
            encoded.extend(swap.encoded);
        }
    }
    if encoded.len() > MAX_ENCODED {
        return Err(Reason::Limit(
            "the request has more than two Basic credentials",
        ));
    }
    remove(&mut head.headers, &DISGUISES);
    (head.headers).insert(
        header::ACCEPT_ENCODING,
        HeaderValue::from_static("identity"),
    );
    Ok(match encoded.is_empty() {
        true => echoes.clone(),
        false => Arc::new(echoes.and(encoded)),
    })
}

pub fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    let lines = headers.get_all(name).into_iter();
    let mut tokens = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b','));
    tokens.any(|it| it.trim_ascii().eq_ignore_ascii_case(token.as_bytes()))
}

/// CGI-style servers cannot tell an underscore from a hyphen.
fn is_among(name: &HeaderName, list: &[&str]) -> bool {
    list.contains(&&*name.as_str().replace('_', "-"))
}

fn remove(headers: &mut HeaderMap, list: &[&str]) {
    let found: Vec<_> = headers
        .keys()
        .filter(|it| is_among(it, list))
        .cloned()
        .collect();
    for name in found {
        headers.remove(name);
    }
}
