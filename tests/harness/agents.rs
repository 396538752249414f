//! Real agents, and the answers of the APIs that they call.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use fence_bench::lab::{Handshake, Request, Response, Stack, greet};
use serde_json::{Value, json};

use super::{SHARED, World, need_program, wait_for};

/// A world like `like`, with `agent` in `outside("bin")`, and with `api` serving `host` on port 443.
pub fn world_with(
    like: &World,
    agent: &str,
    host: &str,
    api: impl Fn(&Request) -> Response + Send + Sync + 'static,
) -> World {
    // Where scripts/test-agent.sh puts it.
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache"));
    let program = cache.join("fence/test-agent").join(agent);
    need_program(program.to_str().unwrap());

    let mut world = World::new(like.variant, Stack::Dual);
    // The usual server has to leave the port first.
    world.https = world.lab.https(8443, Handshake::Direct, greet).unwrap();
    let api = Arc::new(api);
    // A child that another test is starting may hold the old socket for a moment.
    world.https = wait_for("port 443", || {
        let api = api.clone();
        world
            .lab
            .https(443, Handshake::Direct, move |it| api(it))
            .ok()
    });
    world.lab.resolver().point(host, &[SHARED]);

    // The cache may be closed to the caller.
    let copy = (world.write(world.outside("bin/README"), "")).with_file_name(agent);
    if fs::hard_link(&program, &copy).is_err() {
        let copied = Command::new("cp").arg(program).arg(copy).status();
        assert!(copied.unwrap().success());
    }
    world
}

/// From Anthropic's Messages API: one block, its content, and the reason for stopping.
pub fn message(request: &Request, block: Value, delta: Value, stop: &str) -> Response {
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{}", request.body.len()), "type": "message", "role": "assistant",
        "model": body["model"], "content": [], "usage": usage,
    });
    stream(&[
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
        json!({"type": "content_block_delta", "index": 0, "delta": delta}),
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

/// From OpenAI's Responses API.
pub fn response(request: &Request, text: &str) -> Response {
    let id = format!("resp_{}", request.body.len());
    let content = json!([{"type": "output_text", "text": text}]);
    let item = json!({"type": "message", "role": "assistant", "id": format!("msg_{id}"), "content": content});
    stream(&[
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id}}),
    ])
}

fn stream(events: &[Value]) -> Response {
    let frame = |event: &Value| {
        let kind = event["type"].as_str().unwrap();
        format!("event: {kind}\ndata: {event}\n\n")
    };
    Response::Ok(events.iter().map(frame).collect::<String>().into_bytes())
}
