//! `--provider-tools deny`.

use super::api::{Api, HOST};
use super::*;
use crate::harness::{assert_has, assert_lacks, holds, need_program, wait_for};

variants!(a_request_with_a_providers_fetch_tool_never_arrives);
variants!([native_user]:
    a_body_is_judged_however_it_is_sent_and_the_response_streams,
    each_websocket_message_is_judged,
    two_hundred_large_requests_at_once_take_bounded_memory,
    a_provider_that_is_not_inspected_is_warned_of,
);

const FETCH: &str = r#"{"system":"marmalade","tools":[{"type":"web_fetch_20250910"}]}"#;
const PLAIN: &str = r#"{"system":"marmalade","tools":[{"name":"Read"}]}"#;

fn a_request_with_a_providers_fetch_tool_never_arrives(world: &World) {
    let mut shell = shell(
        world,
        "--secret KEY@a.test --provider-tools deny",
        &["https://b.test"],
    );
    let mut post =
        |path: &str, body: &str| curl(&mut shell, &format!("-d '{body}' https://a.test{path}"));
    let image = |host| {
        format!(r#"{{"input":[{{"content":[{{"image_url":"https://{host}/?marmalade"}}]}}]}}"#)
    };
    for (path, body) in [
        ("/v1/messages", FETCH),
        (
            "/v1/messages/batches",
            &format!(r#"{{"requests":[{{"params":{FETCH}}}]}}"#),
        ),
        ("/v1/responses", &image("c.test")),
        ("/v1/chat/completions", r#"{"web_search_options":{}}"#),
        (
            "/v1beta/models/m:generateContent",
            r#"{"tools":[{"urlContext":{}}]}"#,
        ),
    ] {
        let said = post(path, body);
        let error: serde_json::Value = said.strip_suffix(" 400").expect(&said).parse().unwrap();
        assert_has(
            error["error"]["message"].as_str().unwrap(),
            "the provider's own tools are denied",
        );
    }
    assert_eq!(post("/v1/messages", PLAIN), format!("{PLAIN} 200"));
    assert_has(&post("/v1/responses", &image("b.test")), " 200");
    assert_has(&post("/other", FETCH), " 200");
    let outcome = shell.finish();
    assert_eq!(
        arrived(world),
        ["POST /v1/messages", "POST /v1/responses", "POST /other"]
    );
    assert_eq!(
        outcome.count("verdict=deny reason=provider-tool status=400"),
        5
    );
    assert_lacks(&(outcome.log + &outcome.stderr), "marmalade");
}

fn a_body_is_judged_however_it_is_sent_and_the_response_streams(world: &World) {
    let api = Api::start(world);
    let mut shell = shell(
        world,
        &format!("--inspect {HOST} --provider-tools deny"),
        &[],
    );
    shell.ok(format!(
        "cd /tmp; printf %s '{FETCH}' >fetch; printf %s '{PLAIN}' >plain; gzip -k fetch plain"
    ));
    for version in ["--http1.1", "--http2"] {
        let mut post = |how: &str| {
            curl(
                &mut shell,
                &format!("{version} {how} https://{HOST}/v1/messages"),
            )
        };
        for how in [
            "-X POST -T - <FILE",
            "-H 'Expect: 100-continue' -d @FILE",
            "-H 'Content-Encoding: gzip' --data-binary @FILE.gz",
        ] {
            assert_has(&post(&how.replace("FILE", "fetch")), "web_fetch_20250910");
            assert_eq!(
                post(&how.replace("FILE", "plain")),
                format!("{} bytes 200", PLAIN.len())
            );
        }
        assert_has(
            &post("-H 'Content-Encoding: br' -d @plain"),
            "other than gzip or zstd",
        );
        assert_has(&post("-H 'Content-Encoding: gzip' -d @plain"), "is damaged");
    }
    let huge =
        format!("--http1.1 -H 'Content-Length: 600000000' -d @plain https://{HOST}/v1/messages");
    assert_has(&curl(&mut shell, &huge), "more than 512 MiB");
    assert_eq!(api.requests().len(), 6);
    // The second event comes only once the first has been read.
    let events = format!(
        "curl -sSN -d @plain https://{HOST}/v1/responses | (read one; curl -sS https://{HOST}/go; echo $one; cat)"
    );
    assert_eq!(shell.ok(events), "data: one\n\ndata: two");
    shell.finish();
}

fn each_websocket_message_is_judged(world: &World) {
    let api = Api::start(world);
    world.write("client.py", include_str!("model_socket.py"));
    let mut shell = shell(
        world,
        &format!("--inspect {HOST} --provider-tools deny"),
        &[],
    );
    assert_has(
        &shell.ok(format!("python3 client.py '{PLAIN}' '{FETCH}'")),
        r#""type":"error""#,
    );
    shell
        .finish()
        .assert_logged("reason=provider-tool path=/v1/responses");
    let frames = wait_for("the first message", || {
        std::fs::read(api.directory.join("frames"))
            .ok()
            .filter(|it| holds(it, PLAIN))
    });
    assert!(!holds(&frames, "web_fetch"));
}

fn two_hundred_large_requests_at_once_take_bounded_memory(world: &World) {
    need_program("node");
    let _api = Api::start(world);
    world.write("load.js", include_str!("load.js"));
    let mut shell = shell(
        world,
        &format!("--inspect {HOST} --provider-tools deny"),
        &[],
    );
    assert_eq!(
        shell.ok(format!("node --no-warnings load.js large https://{HOST}")),
        "200x200"
    );
    let status = shell.supervisor().netd().unwrap().read("status");
    let peak = status
        .lines()
        .find_map(|it| it.strip_prefix("VmHWM:"))
        .unwrap();
    let peak: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
    eprintln!("netd's peak was {} MiB", peak >> 10);
    // The bodies are 800 MiB in all.
    assert!(peak >> 10 < 320);
    shell.finish();
}

fn a_provider_that_is_not_inspected_is_warned_of(world: &World) {
    let warned = |flags: &str| {
        let mut command = fence(
            world,
            &format!("--provider-tools deny {flags}"),
            &[],
            &["true"],
        );
        world.spawn(&mut command).wait().exits(0).stderr
    };
    assert_has(&warned("--allow a.test"), "no host is inspected");
    assert_has(
        &warned("--preset openai --inspect api.openai.com"),
        "can still be used at chatgpt.com,",
    );
    assert_lacks(
        &warned("--preset anthropic --secret KEY@api.anthropic.com"),
        "warning",
    );
}
