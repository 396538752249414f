//! Three real agents at once, each in its own copy of one repository.

use std::collections::BTreeSet;
use std::sync::Mutex;

use fence_bench::lab::{Request, Response};
use serde_json::{Value, json};

use super::*;

variants!([native_user]: three_agents_work_at_once_and_two_are_applied);

/// Each agent's name, and the command that its model has it run.
const TASKS: [(&str, &str); 3] = [
    (
        "title",
        "sed -i '1s/$/, retitled/' README.md && git commit -qam Retitle",
    ),
    (
        "ending",
        "echo The end. >>README.md && git mv docs/guides docs/howto && git commit -qam Move",
    ),
    ("vandal", "rm -rf .git docs README.md"),
];

/// It answers nobody until all three have asked.
fn model(request: &Request, asking: &Mutex<BTreeSet<&str>>) -> Response {
    if !request.target.starts_with("/v1/messages") {
        return Response::NotFound;
    }
    let task = TASKS
        .iter()
        .find(|(name, _)| holds(&request.body, format!("do-task-{name}")));
    let (name, command) = task.unwrap();
    asking.lock().unwrap().insert(name);
    wait_until("all three agents", || {
        asking.lock().unwrap().len() == TASKS.len()
    });

    let body: Value = serde_json::from_slice(&request.body).unwrap();
    let mut turns = body["messages"].as_array().unwrap().iter();
    let (block, delta, stop) = match turns.any(|turn| turn["role"] == "assistant") {
        false => (
            json!({"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}),
            json!({"type": "input_json_delta", "partial_json": json!({"command": command}).to_string()}),
            "tool_use",
        ),
        true => (
            json!({"type": "text", "text": ""}),
            json!({"type": "text_delta", "text": "Done."}),
            "end_turn",
        ),
    };
    crate::harness::agents::message(request, block, delta, stop)
}

fn three_agents_work_at_once_and_two_are_applied(world: &World) {
    let asking = Mutex::default();
    let site = move |request: &Request| model(request, &asking);
    let world = &crate::harness::agents::world_with(world, "claude", "api.anthropic.com", site);
    // fence's own sources.
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    world.write("README.md", fs::read(top.join("README.md")).unwrap());
    for dir in ["docs", "netd"] {
        for (path, (mode, bytes)) in listing(&top.join(dir)) {
            if mode & libc::S_IFMT == libc::S_IFREG {
                world.write(Path::new(dir).join(path), bytes);
            }
        }
    }
    let path = format!(
        "export PATH={}:$PATH ANTHROPIC_API_KEY=sk-ant-lab",
        world.outside("bin").display()
    );
    // As the file itself offers.
    ok(
        world,
        &format!(
            "{path}; fence init; sed -i 's/^# workspace:/workspace:/; s/^#   copy:/  copy:/' Agentfile; fence trust"
        ),
    );
    repository(world);
    let before = listing(&world.workspace);

    for (name, _) in TASKS {
        let flags = format!("--detach --name {name} --env NODE_EXTRA_CA_CERTS=/workspace/ca.pem");
        ok(
            world,
            &format!("{path}; fence run {flags} -- do-task-{name}"),
        );
    }
    for (name, _) in TASKS {
        let waited = host(world, &format!("fence wait {name}")).exits(0);
        assert_has(&waited.stderr, &format!("`fence apply {name}`"));
        assert_has(
            &ok(world, &format!("fence output {name}")),
            "the private copy has ",
        );
    }
    assert_same(&listing(&world.workspace), &before);
    assert_has(
        &ok(world, "fence diff vandal --stat"),
        "delete mode 100644 README.md",
    );

    ok(
        world,
        "fence apply title; fence apply ending; fence discard vandal",
    );
    assert_eq!(
        ok(world, "sed -n '1p;$p' README.md"),
        "# fence, retitled\nThe end."
    );
    assert!(world.has("docs/howto/git.md") && !world.has("docs/guides"));
    let subjects = "for it in title ending; do git log -1 --format=%s fence/$it; done";
    assert_eq!(ok(world, subjects), "Retitle\nMove");
    assert_eq!(copies(world).len(), 2);
}
