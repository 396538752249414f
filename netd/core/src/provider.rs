//! `--provider-tools deny`: a request to a model's API may not make the provider reach another host.
//!
//! This file says which requests are judged, and `body` judges them. The paths and fields follow the
//! providers' Python SDKs: anthropic 2.25, openai 3.76 and google-genai 3.12.

mod body;

use http::Uri;
use percent_encoding::percent_decode_str;

pub use self::body::judge;
use crate::misuse::{Kind, Misuse};
use crate::name::Name;
use crate::policy::Policy;
use crate::request::{Action, Asked};
use crate::text::printable;
use crate::verdict::Via;

/// Of a body or a WebSocket message, decoded. OpenAI takes 512 MB, and the others take less.
pub const MAX_BODY: usize = 512 << 20;

/// Here any request that writes is refused unless it is known. Other hosts are judged only at `JUDGED`.
pub const HOSTS: [&str; 7] = [
    "api.anthropic.com",
    "api.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "api.mistral.ai",
    "openrouter.ai",
];

/// How the paths end whose bodies are judged. A star is any one segment.
#[rustfmt::skip]
const JUDGED: [&str; 22] = [
    "/v1/messages", "/messages/count_tokens", "/messages/batches",
    "/responses", "/responses/compact", "/responses/input_tokens", "/chat/completions",
    "/v1/completions", "/v1/embeddings", "/v1/batches", "/v1/realtime", "/v1/conversations",
    "/v1/conversations/*/items",
    "generatecontent", "generatecontentconstrained", ":counttokens", ":embedcontent",
    ":batchembedcontents", "/cachedcontents", ":loadcodeassist", ":rawpredict", ":streamrawpredict",
];
/// These only store a file, stop some work or take a usage report.
const UNJUDGED: [&str; 4] = [
    "/files",
    "/cancel",
    "/event_logging/batch",
    "/event_logging/*/batch",
];
const READS: [&str; 4] = ["GET", "HEAD", "OPTIONS", "DELETE"];
/// Of a path, in a message.
const MAX_SHOWN: usize = 200;

pub fn is_host(name: &Name) -> bool {
    HOSTS.contains(&name.as_str())
}

/// Whether the request's body, or its socket's messages, have to be judged. `is_named` says that a
/// rule allows this very path.
pub(crate) fn screen(
    name: &Name,
    asked: &Asked,
    target: &Uri,
    has_body: bool,
    is_named: bool,
) -> Result<bool, Misuse> {
    let carries = has_body || asked.action == Action::WebSocket;
    let Ok(path) = &asked.path else {
        return match is_host(name) {
            true => Err(refusal("its path is ambiguous")),
            false => Ok(carries && may_be_judged(target.path())),
        };
    };
    let ends_in = |ending: &&str| {
        let mut segments = path.segments().iter().rev().map(|it| it.to_lowercase());
        match ending.strip_prefix('/') {
            Some(whole) => (whole.rsplit('/'))
                .all(|part| segments.next().is_some_and(|it| part == "*" || it == part)),
            None => segments.next().is_some_and(|it| it.ends_with(ending)),
        }
    };
    // Google's servers take the method from a parameter, and then the request's fields too.
    if decoded(target.query().unwrap_or_default()).contains("$httpmethod") {
        Err(refusal("its query overrides the method"))
    } else if UNJUDGED.iter().any(ends_in) {
        Ok(false)
    } else if JUDGED.iter().any(ends_in) {
        Ok(carries)
    } else if !is_host(name) || is_named || !carries && READS.contains(&&*asked.method) {
        Ok(false)
    } else {
        let request = format!("{} {}", asked.method, path.as_sent());
        let shown = printable(&request.as_bytes()[..request.len().min(MAX_SHOWN)]);
        Err(refusal(format!(
            "fence cannot tell what {shown} makes the provider do; only a request rule for that exact path lets it pass"
        )))
    }
}

/// Whether some server could read an ambiguous path as one of `JUDGED`. Other APIs have `%2F` in theirs.
fn may_be_judged(path: &str) -> bool {
    let mut letters = decoded(&decoded(path));
    letters.retain(|c| c.is_ascii_alphabetic());
    let mut last_words = JUDGED
        .iter()
        .filter_map(|it| it.rsplit(['/', ':', '_']).next());
    last_words.any(|it| letters.contains(it))
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().to_lowercase()
}

/// Whether the provider may fetch this for the sandbox. It is bound by neither request rules nor
/// budgets, so it may reach only what has neither. The error is what to call the URL.
fn check_url(
    url: &str,
    policy: &Policy,
    has_budget: &dyn Fn(&Name, u16) -> bool,
) -> Result<(), String> {
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let (via, port) = match scheme {
        "data" => return Ok(()),
        "https" => (Via::Tls, 443),
        "http" => (Via::Http, 80),
        _ => return Err("a URL that is not http, https or data".to_owned()),
    };
    // Whatever parsers could disagree on, such as a user or a backslash, makes this no name.
    let authority = rest
        .strip_prefix("//")
        .and_then(|it| it.split(['/', '?']).next());
    let target = authority.filter(|it| {
        it.bytes()
            .all(|it| it.is_ascii_alphanumeric() || b".-:".contains(&it))
    });
    let target = target.and_then(|it| crate::http::authority(it.as_bytes()).ok());
    let (name, written) = target.ok_or("a URL whose host is not a plain name")?;
    let port = written.unwrap_or(port);
    let is_limited =
        (policy.inspected().iter()).any(|it| it.name == name && policy.has_request_rules(it));
    if name.is_localhost() || policy.open(&name, port, via).is_err() {
        Err(format!("a URL at {name}:{port}, which no rule allows"))
    } else if is_limited || has_budget(&name, port) {
        Err(format!(
            "a URL at {name}:{port}, which has request rules or an upload budget"
        ))
    } else {
        Ok(())
    }
}

pub fn refusal(what: impl std::fmt::Display) -> Misuse {
    let why = format!("the provider's own tools are denied, and {what}");
    Misuse::new(Kind::ProviderTool, why)
}

/// An error in a shape that all three providers' clients read, in a response or on a WebSocket.
pub fn api_error(message: &str) -> String {
    let error = serde_json::json!({
        "type": "invalid_request_error",
        "status": "INVALID_ARGUMENT",
        "message": format!("fence: {message}"),
    });
    serde_json::json!({"type": "error", "status": 400, "error": error}).to_string()
}
