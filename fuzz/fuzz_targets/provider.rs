//! A request to a model: its JSON, its compression, and the WebSocket frames that may carry it.
#![no_main]

use std::sync::LazyLock;

use fence_core::coding::Coding;
use fence_core::policy::{Options, Policy};
use fence_core::provider::judge;
use fence_core::rule::Rule;
use fence_core::websocket::Messages;
use fence_fuzz::{assert_printable, reads, stretch, within};
use serde_json::Value;

const MOST_DECODED: usize = 64 << 10;

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    Policy::new(
        vec![Rule::parse("https://a.test").unwrap()],
        Options::default(),
    )
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (input, policy) = (&stretch(input), &*POLICY);
    match within((64 << 10) + 16 * input.len(), || {
        judge(input, policy, &|_, _| false)
    }) {
        Ok(()) => {
            nothing_leads_elsewhere(&serde_json::from_slice(input).expect("what passes is JSON"))
        }
        Err(misuse) => assert_printable(&misuse.why),
    }
    for (coding, mark) in [
        (Coding::Gzip, &b"\x1f\x8b"[..]),
        (Coding::Zstd, b"\x28\xb5\x2f\xfd"),
    ] {
        if input.starts_with(mark) {
            assert!(coding.decode(input, MOST_DECODED).bytes.len() <= MOST_DECODED + 1);
        }
    }
    if let Some(frames) = frames(input, usize::MAX) {
        assert_eq!(
            self::frames(input, 1 + input.len() / 7).as_ref(),
            Some(&frames)
        );
        // The server gets the very messages that were judged.
        assert_eq!(self::frames(&frames, usize::MAX), Some(frames));
    }
});

/// What the server would get, if the bytes came `step` at a time.
fn frames(bytes: &[u8], step: usize) -> Option<Vec<u8>> {
    let (mut messages, mut start, mut out) = (Messages::default(), 0, Vec::new());
    for end in reads(bytes.len(), step) {
        let whole = messages
            .push(&bytes[std::mem::replace(&mut start, end)..end])
            .ok()?;
        out.extend(whole.into_iter().flat_map(|it| it.into_frame().concat()));
        assert!(messages.held() <= end);
    }
    Some(out)
}

/// The places that the providers document, read from a tree.
fn nothing_leads_elsewhere(body: &Value) {
    let each = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let is_near = |url: &Value| {
        let starts = ["data:", "https://a.test"];
        url.as_str().is_none_or(|it| {
            starts
                .iter()
                .any(|start| it.to_lowercase().starts_with(start))
        })
    };
    for tool in each(&body["tools"]) {
        let kind = tool["type"].as_str().unwrap_or_default();
        assert!(
            !["web_", "code_", "file_"]
                .iter()
                .any(|it| kind.starts_with(it))
        );
        assert!(
            tool["googleSearch"].is_null()
                && tool["url_context"].is_null()
                && is_near(&tool["server_url"])
        );
    }
    assert!(
        each(&body["mcp_servers"])
            .iter()
            .all(|it| is_near(&it["url"]))
    );
    let messages = ["messages", "input", "contents"]
        .map(|key| each(&body[key]))
        .concat();
    for part in messages
        .iter()
        .flat_map(|it| [each(&it["content"]), each(&it["parts"])].concat())
    {
        let urls = [
            &part["source"]["url"],
            &part["image_url"],
            &part["image_url"]["url"],
            &part["fileData"]["fileUri"],
        ];
        assert!(urls.into_iter().all(is_near));
    }
    each(&body["requests"])
        .iter()
        .for_each(|it| nothing_leads_elsewhere(&it["params"]));
}
