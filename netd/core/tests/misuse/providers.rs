//! `--provider-tools deny`, and the compression and frames that a body may come in.

use std::io::Write;

use fence_core::coding::Coding;
use fence_core::inspected::Inspected;
use fence_core::judge::{BodyCheck, Site};
use fence_core::policy::{Options, Policy};
use fence_core::provider::judge;
use fence_core::rule::Rule;
use fence_core::websocket::Messages;

fn policy(host: &str) -> Policy {
    let rules = ["https://a.test", "https://limited.test"].map(|it| Rule::parse(it).unwrap());
    Policy::new(rules.into(), Options::default()).inspecting(vec![Inspected::parse(host).unwrap()])
}

fn verdict(json: &str) -> Result<(), String> {
    let has_budget = |name: &fence_core::name::Name, _| name.as_str() == "limited.test";
    judge(json.as_bytes(), &policy("m.test"), &has_budget).map_err(|it| it.why)
}

#[test]
fn what_the_client_runs_passes_with_any_url_in_its_text_and_data() {
    for json in [
        r#"{"tools":[{"name":"WebFetch","input_schema":{"properties":{"url":{"type":["string"]}}}},{"type":"bash_20250124","name":"bash"}]}"#,
        r#"{"messages":[{"content":[{"type":"text","text":"https://b.test"},{"type":"tool_use","input":{"url":"https://b.test","tools":["x"]}}]}]}"#,
        r#"{"messages":[{"content":[{"type":"image","source":{"type":"url","url":"https://a.test/x.png"}}]}],"container":null}"#,
        r#"{"mcp_servers":[{"type":"url","url":"https://a.test/mcp"}],"tools":[{"type":"mcp_toolset","mcp_server_name":"a"}]}"#,
        r#"{"tools":[{"type":"function","function":{"parameters":{"url":"x"}}},{"type":"mcp","server_url":"https://a.test"}]}"#,
        r#"{"tools":[{"type":"tool_search","execution":"client"},{"type":"shell","environment":{"type":"local"}}]}"#,
        r#"{"input":[{"content":[{"type":"input_image","image_url":"data:image/png;base64,AAAA"}]}]}"#,
        r#"{"prompt":["a",[1,2]]}"#,
        r#"{"tools":[{"functionDeclarations":[{"name":"f"}]}],"contents":[{"parts":[{"functionResponse":{"response":{"url":"https://b.test"}}}]}]}"#,
    ] {
        assert_eq!(verdict(json), Ok(()), "{json}");
    }
}

#[test]
fn what_makes_the_provider_reach_out_is_refused_and_named() {
    #[rustfmt::skip]
    let cases = [
        (r#"{"tools":[{"type":"web_fetch_20250910","name":"web_fetch"}]}"#, "web_fetch_20250910"),
        (r#"{"tools":[{"type":"code_execution_20250825"}]}"#, "code_execution"),
        (r#"{"tools":[{"type":"invented_20990101"}]}"#, "invented"),
        (r#"{"tools":[{"\u0074ype":"web_search"}]}"#, "web_search"),
        (r#"{"tools":[{"type":"namespace","tools":[{"type":"web_search"}]}]}"#, "web_search"),
        (r#"{"tools":[{"type":"tool_search"}]}"#, "tool_search"),
        (r#"{"tools":[{"type":"shell","environment":{"type":"container_auto"}}]}"#, "container"),
        (r#"{"tools":[{"type":"mcp","connector_id":"x"}]}"#, "connector_id"),
        (r#"{"tools":[{"type":"mcp","server_url":"https://b.test"}]}"#, "b.test:443"),
        (r#"{"mcp_servers":[{"type":"url","url":"https://b.test"}]}"#, "b.test:443"),
        (r#"{"requests":[{"params":{"tools":[{"type":"web_search_20250305"}]}}]}"#, "web_search"),
        (r#"{"type":"response.create","tools":[{"type":"code_interpreter"}]}"#, "code_interpreter"),
        (r#"{"input_file_id":"file-1","endpoint":"/v1/responses"}"#, "input_file_id"),
        (r#"{"prompt":{"id":"pmpt_1"}}"#, "prompt"),
        (r#"{"web_search_options":{}}"#, "web_search_options"),
        (r#"{"model":"gpt-4o-search-preview"}"#, "searches the web"),
        (r#"{"tools":[{"url_context":{}}]}"#, "url_context"),
        (r#"{"tools":[{"googleMaps":{}}]}"#, "googleMaps"),
        (r#"{"contents":[{"parts":[{"fileData":{"fileUri":"gs://bucket/x"}}]}]}"#, "not http"),
        (r#"{"messages":[{"content":[{"type":"tool_result","content":[{"source":{"url":"https://b.test/?x"}}]}]}]}"#, "b.test:443"),
        (r#"{"messages":[{"content":[{"image_url":{"url":"http://a.test/"}}]}]}"#, "a.test:80"),
        (r#"{"input":[{"content":[{"file_url":"https://a.test@b.test/"}]}]}"#, "not a plain name"),
        (r#"{"input":[{"content":[{"file_url":"https://b.test\\.a.test/"}]}]}"#, "not a plain name"),
        (r#"{"input":[{"content":[{"file_url":"https://limited.test/"}]}]}"#, "upload budget"),
        (r#"{"tools":[],"tools":[]}"#, "repeats a key"),
        (r#"{"mcpServers":[],"MCP_servers":[]}"#, "repeats a key"),
        (r#"{"metadata":{"a":1,"a":2}}"#, "repeats a key"),
        (r#"{"toolſ":[]}"#, "not a short ASCII word"),
        (r#"{}{"tools":[]}"#, "not one JSON object"),
        ("[]", "not one JSON object"),
    ];
    for (json, named) in cases {
        let why = verdict(json).expect_err(json);
        assert!(why.contains(named), "{json}: {why}");
    }
    assert!(verdict(&r#"{"a":"#.repeat(100_000)).is_err());
}

#[test]
fn a_providers_host_takes_no_write_that_is_not_judged() {
    let is_judged = |host: &str, request: &str, coding: &str| {
        let (method, target) = request.split_once(' ').unwrap();
        let request = http::Request::builder().method(method).uri(target);
        let request = request
            .header("host", host)
            .header("content-encoding", coding);
        let (mut head, ()) = request.body(()).unwrap().into_parts();
        let site = Site::new(Inspected::parse(host).unwrap(), &[]).denying_provider_tools(true);
        let passed = site
            .judge(&policy(host), &mut head, method == "POST")
            .ok()?;
        Some(matches!(passed.body, BodyCheck::Model(_)))
    };
    for (request, at_provider, elsewhere) in [
        ("POST /v1/messages?beta=true", Some(true), Some(true)),
        ("POST /V1/Messages/", Some(true), Some(true)),
        ("POST /v1/%6dessages/batches", Some(true), Some(true)),
        ("POST /openai/v1/chat/completions", Some(true), Some(true)),
        (
            "POST /v1beta/models/m:streamGenerateContent?alt=sse",
            Some(true),
            Some(true),
        ),
        ("POST /v1/invented", None, Some(false)),
        ("POST /v1%2F%256dessages;x", None, Some(true)),
        ("POST /api/v4/projects/acme%2Fapp/issues", None, Some(false)),
        ("POST /v1/files", Some(false), Some(false)),
        ("GET /v1/models", Some(false), Some(false)),
        (
            "GET /v1beta/models/m:generateContent?%24httpMethod=POST",
            None,
            None,
        ),
    ] {
        let found =
            ["api.anthropic.com", "m.test"].map(|host| is_judged(host, request, "identity"));
        assert_eq!(found, [at_provider, elsewhere], "{request}");
    }
    for (coding, wanted) in [
        ("gzip", Some(true)),
        ("zstd", Some(true)),
        ("br", None),
        ("gzip, gzip", None),
    ] {
        assert_eq!(
            is_judged("m.test", "POST /v1/messages", coding),
            wanted,
            "{coding}"
        );
    }
}

#[test]
fn only_a_rule_for_its_exact_path_lets_an_unknown_write_pass() {
    let host = Inspected::parse("api.openai.com").unwrap();
    for (paths, passes) in [
        (&["v1/*"][..], false),
        (&["**"], false),
        (&["**", "v1/new"], true),
    ] {
        let rule = |path| Rule::parse(&format!("POST https://{host}/{path}")).unwrap();
        let policy = Policy::new(paths.iter().map(rule).collect(), Options::default());
        let request = http::Request::post("/v1/new").header("host", "api.openai.com");
        let (mut head, ()) = request.body(()).unwrap().into_parts();
        let site = Site::new(host.clone(), &[]).denying_provider_tools(true);
        let verdict = site.judge(&policy.inspecting(vec![host.clone()]), &mut head, true);
        assert_eq!(verdict.is_ok(), passes, "{paths:?}");
    }
}

#[test]
fn a_zstd_window_is_at_most_eight_mebibytes() {
    // The window's size, and then one raw block of one byte.
    let frame = |exponent: u8| {
        [
            0x28,
            0xb5,
            0x2f,
            0xfd,
            0,
            (exponent - 10) << 3,
            9,
            0,
            0,
            b'x',
        ]
    };
    assert_eq!(
        [23, 24].map(|it| Coding::Zstd.decode(&frame(it), 10).is_whole),
        [true, false]
    );
}

#[test]
fn decoding_stops_at_its_limit_and_tells_a_whole_body_from_a_part() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(&[b' '; 100_000]).unwrap();
    let zstd = ruzstd::encoding::compress_to_vec(
        &[b' '; 100_000][..],
        ruzstd::encoding::CompressionLevel::Fastest,
    );
    for (coding, coded) in [(Coding::Gzip, gzip.finish().unwrap()), (Coding::Zstd, zstd)] {
        let decode = |coded, limit| {
            let decoded = coding.decode(coded, limit);
            (decoded.bytes.len(), decoded.is_whole)
        };
        assert_eq!(decode(&coded, 100_000), (100_000, true));
        assert_eq!(decode(&coded, 999), (1000, false));
        assert!(!decode(&coded[..coded.len() / 2], 100_000).1);
    }
}

#[test]
fn a_websocket_message_is_whole_however_it_is_cut() {
    // "he" and "llo" under two masks, with a ping between them.
    let frames = b"\x01\x82\x01\x02\x03\x04\x69\x67\x89\x80\0\0\0\0\x80\xfe\0\x03\x10\x20\x30\x40\x7c\x4c\x5f";
    for step in 1..=frames.len() {
        let mut messages = Messages::default();
        let whole = frames
            .chunks(step)
            .flat_map(|it| messages.push(it).unwrap());
        let data = Vec::from_iter(whole.map(|it| it.data().map(<[u8]>::to_vec)));
        assert_eq!(data, [None, Some(b"hello".to_vec())]);
    }
    // Compressed, unmasked, and the rest of no message.
    for bad in [&b"\xc1\x80\0\0\0\0"[..], b"\x81\0", b"\x80\x80\0\0\0\0"] {
        assert!(Messages::default().push(bad).is_err());
    }
}
