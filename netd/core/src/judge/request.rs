//! Judges the head of a request to an inspected host, and makes it into what the server gets.

use std::sync::Arc;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Uri, Version};

use crate::coding::Coding;
use crate::http::authority;
use crate::inspected::Inspected;
use crate::misuse::Denial;
use crate::policy::Policy;
use crate::provider;
use crate::push::RefRules;
use crate::request::{Action, Asked};
use crate::rule::RequestPattern;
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

/// How many values that were replaced are still taken out of a host's responses.
const MAX_RETIRED: usize = 256;

/// An inspected host, with its secrets.
pub struct Site {
    host: Inspected,
    secrets: Vec<Secret>,
    /// Their earlier values, the oldest first.
    retired: Vec<Secret>,
    /// Set if there are secrets.
    echoes: Option<Arc<Echoes>>,
    denies_provider_tools: bool,
}

#[non_exhaustive]
pub struct Passed {
    pub rule: RuleText,
    /// What the response is to be searched for.
    pub echoes: Option<Arc<Echoes>>,
    /// Whether a secret was swapped in.
    pub has_secret: bool,
    pub body: BodyCheck,
}

/// What a request's body has yet to pass, before any of the request is sent on.
pub enum BodyCheck {
    None,
    /// `RefRules::judge`, of its start.
    Push(RefRules, Option<Coding>),
    /// `provider::judge`, of all of it once it is decoded, or of each WebSocket message. The server is
    /// to get it decoded.
    Model(Option<Coding>),
}

pub fn asked(head: &Parts) -> Asked {
    let is_websocket = (&head.method, head.version) == (&Method::GET, Version::HTTP_11)
        && has_token(&head.headers, header::CONNECTION, "upgrade")
        && has_token(&head.headers, header::UPGRADE, "websocket");
    let action = match is_websocket {
        true => Action::WebSocket,
        false => Action::Plain,
    };
    Asked::new(head.method.as_str(), head.uri.path(), action)
        .noting_git(head.uri.query(), content_type(head))
}

fn content_type(head: &Parts) -> Option<&[u8]> {
    let mut types = head.headers.get_all(header::CONTENT_TYPE).iter();
    let only = types.next().filter(|_| types.next().is_none());
    only.map(HeaderValue::as_bytes)
}

/// Whether it is one of the two requests by which git's smart protocol pushes.
fn is_gits_push(head: &Parts, asked: &Asked) -> bool {
    match (&head.method, head.uri.query()) {
        (&Method::GET, query) => {
            query == Some("service=git-receive-pack") && asked.repository().is_some()
        }
        (&Method::POST, None) => {
            content_type(head) == Some(b"application/x-git-receive-pack-request")
        }
        _ => false,
    }
}

impl Site {
    /// It takes those of `secrets` that are bound to `host`.
    pub fn new(host: Inspected, secrets: &[Secret]) -> Self {
        let secrets = Vec::from_iter(secrets.iter().filter(|it| it.binding.host == host).cloned());
        Self {
            host,
            echoes: (!secrets.is_empty()).then(|| Arc::new(Echoes::new(&secrets))),
            secrets,
            retired: Vec::new(),
            denies_provider_tools: false,
        }
    }

    pub fn denying_provider_tools(self, denies_provider_tools: bool) -> Self {
        Self {
            denies_provider_tools,
            ..self
        }
    }

    /// The site with these values in place of its own, unless they are the same.
    pub fn renewed(&self, fresh: &[Secret]) -> Option<Self> {
        let (mut secrets, mut retired) = (self.secrets.clone(), self.retired.clone());
        let mut has_changed = false;
        for secret in &mut secrets {
            let is_new =
                |it: &&Secret| it.binding == secret.binding && it.expose() != secret.expose();
            if let Some(new) = fresh.iter().find(is_new) {
                retired.retain(|old| old.expose() != secret.expose());
                retired.push(std::mem::replace(secret, new.clone()));
                has_changed = true;
            }
        }
        retired.drain(..retired.len().saturating_sub(MAX_RETIRED));
        let echoes = self.echoes.as_ref().filter(|_| has_changed)?;
        Some(Self {
            host: self.host.clone(),
            echoes: Some(Arc::new(echoes.renewed(&[&secrets[..], &retired].concat()))),
            secrets,
            retired,
            denies_provider_tools: self.denies_provider_tools,
        })
    }

    /// If the request passes, `head` has become what the server is to get.
    pub fn judge(
        &self,
        policy: &Policy,
        head: &mut Parts,
        has_body: bool,
    ) -> Result<Passed, Denial> {
        check_host(head, self)?;
        let asked = asked(head);
        // HTTP/2 may end a request with an empty frame, and its framing is never ambiguous.
        let has_http1_body = has_body && head.version < Version::HTTP_2;
        let names_it = |it: &RequestPattern| {
            !it.to_string().contains('*') && it.covers(&asked, false) == Ok(true)
        };
        let for_model = self.denies_provider_tools && {
            let is_named = (policy.request_rules(&self.host))
                .any(|(rule, _)| !rule.is_deny() && rule.request().is_some_and(names_it));
            provider::screen(&self.host.name, &asked, &head.uri, has_body, is_named)?
        };
        let has_rules = policy.has_request_rules(&self.host) || self.denies_provider_tools;
        check_framing(head, has_http1_body && (has_rules || self.echoes.is_some()))?;
        if has_rules && head.headers.keys().any(|name| is_among(name, &OVERRIDES)) {
            return Err(Reason::Protocol("a header overrides the method or the path").into());
        }
        let (rule, refs) = policy.push(&self.host, &asked, is_gits_push(head, &asked))?;
        let coding = Coding::of(&head.headers);
        let body = match refs {
            Some(refs) => BodyCheck::Push(refs, coding.map_err(Reason::Protocol)?),
            None if for_model => BodyCheck::Model(coding.map_err(provider::refusal)?),
            None => BodyCheck::None,
        };
        if let BodyCheck::Model(_) = body {
            remove(
                &mut head.headers,
                &[
                    "content-type",
                    "content-encoding",
                    "sec-websocket-extensions",
                ],
            );
            // Under another type or charset, the server could read the same bytes as other fields.
            let json = has_body.then(|| HeaderValue::from_static("application/json"));
            head.headers
                .extend(json.map(|it| (header::CONTENT_TYPE, it)));
        }
        let path = asked.path.as_ref().ok().filter(|_| has_rules);
        set_target(head, path.map(|path| path.as_sent()))?;
        remove(&mut head.headers, &OTHER_HOSTS);
        keep_only_websocket(&mut head.headers, asked.action == Action::WebSocket);
        let injected = (self.echoes.as_ref()).map(|echoes| inject(head, self, echoes));
        let (echoes, has_secret) = injected.transpose()?.unzip();
        Ok(Passed {
            rule,
            echoes,
            has_secret: has_secret == Some(true),
            body,
        })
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

/// Also returns whether it swapped anything.
fn inject(
    head: &mut Parts,
    site: &Site,
    echoes: &Arc<Echoes>,
) -> Result<(Arc<Echoes>, bool), Reason> {
    const MAX_ENCODED: usize = 2;
    secret::check_query(&site.secrets, head.uri.query().unwrap_or_default())?;
    let (mut encoded, mut has_swapped) = (Vec::new(), false);
    for (name, value) in &mut head.headers {
        if let Some(swap) = secret::swap(&site.secrets, name.as_str(), value.as_bytes())? {
            *value = (swap.value.parse()).map_err(|_| Reason::Protocol("a header is malformed"))?;
            // Out of HPACK's table, where its length could be probed.
            value.set_sensitive(true);
            encoded.extend(swap.encoded);
            has_swapped = true;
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
        true => (echoes.clone(), has_swapped),
        false => (Arc::new(echoes.and(encoded)), true),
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
