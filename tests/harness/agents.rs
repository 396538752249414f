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
    let program = fetched(agent);
    let world = serving(like, host, api);
    // The cache may be closed to the caller.
    let copy = (world.write(world.outside("bin/README"), "")).with_file_name(agent);
    if fs::hard_link(&program, &copy).is_err() {
        let copied = Command::new("cp").arg(program).arg(copy).status();
        assert!(copied.unwrap().success());
    }
    world
}

/// Where scripts/test-agent.sh has put an agent.
pub fn fetched(agent: &str) -> PathBuf {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache"));
    let program = cache.join("fence/test-agent").join(agent);
    need_program(program.to_str().unwrap());
    program
}

/// A world like `like`, with `api` serving `host` on port 443.
pub fn serving(
    like: &World,
    host: &str,
    api: impl Fn(&Request) -> Response + Send + Sync + 'static,
) -> World {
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
    world
}

/// Claude's last turn.
pub fn text(request: &Request, text: &str) -> Response {
    let delta = json!({"type": "text_delta", "text": text});
    message(
        request,
        json!({"type": "text", "text": ""}),
        delta,
        "end_turn",
    )
}

/// Claude's call of a tool.
pub fn tool_use(request: &Request, name: &str, input: Value) -> Response {
    let block =
        json!({"type": "tool_use", "id": format!("toolu_{name}"), "name": name, "input": {}});
    let delta = json!({"type": "input_json_delta", "partial_json": input.to_string()});
    message(request, block, delta, "tool_use")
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
    one_item(&id, item)
}

/// From the same, a call of a tool.
pub fn function_call(request: &Request, name: &str, arguments: Value) -> Response {
    let item = json!({"type": "function_call", "call_id": "call_1", "name": name, "arguments": arguments.to_string()});
    one_item(&format!("resp_{}", request.body.len()), item)
}

fn one_item(id: &str, item: Value) -> Response {
    stream(&[
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": id}}),
    ])
}

/// From OpenAI's Chat Completions API.
pub fn completion(request: &Request, text: &str) -> Response {
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    if body["stream"] != true {
        let message = json!({"role": "assistant", "content": text});
        let whole = json!({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]});
        return Response::Typed("application/json", whole.to_string().into_bytes());
    }
    let chunk = |delta: Value, end: Value| {
        let choices = json!([{"index": 0, "delta": delta, "finish_reason": end}]);
        json!({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "gpt-4o", "choices": choices})
    };
    let first = chunk(json!({"role": "assistant", "content": text}), Value::Null);
    let last = chunk(json!({}), json!("stop"));
    events(format!("data: {first}\n\ndata: {last}\n\ndata: [DONE]\n\n"))
}

fn events(text: String) -> Response {
    Response::Typed("text/event-stream", text.into_bytes())
}

fn stream(all: &[Value]) -> Response {
    let frame = |event: &Value| {
        let kind = event["type"].as_str().unwrap();
        format!("event: {kind}\ndata: {event}\n\n")
    };
    events(all.iter().map(frame).collect())
}
