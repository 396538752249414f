//! docs/guides/mcp.md, with a real client.

use super::*;

variants!([native_user]: a_real_client_uses_a_server_that_is_wrapped_as_the_guide_says);

const GUIDE: &str = include_str!("../../../docs/guides/mcp.md");

/// A model that calls the tool, and then repeats its result.
fn model(request: &Request, each: &Value) -> Response {
    if request.host() != "api.anthropic.com" {
        return Response::Ok(b"sunny".to_vec());
    } else if !request.target.starts_with("/v1/messages") {
        return Response::NotFound;
    }
    let body: Value = serde_json::from_slice(&request.body).unwrap();
    let turns = body["messages"].as_array().unwrap().iter();
    let mut blocks = turns.filter_map(|it| it["content"].as_array()).flatten();
    match blocks.find(|it| it["type"] == "tool_result") {
        Some(result) => agents::text(request, &result["content"].to_string()),
        None => agents::tool_use(request, "mcp__weather__reach", json!({"each": each})),
    }
}

fn a_real_client_uses_a_server_that_is_wrapped_as_the_guide_says(world: &World) {
    let each = Arc::new(OnceLock::new());
    let asked = each.clone();
    let site = move |request: &Request| model(request, asked.get().unwrap());
    let world = &agents::world_with(world, "claude", "api.anthropic.com", site);
    let server = world.outside("weather");
    world.write(server.join("main.py"), include_str!("weather.py"));
    world.write(server.join("ca.pem"), world.lab.ca().pem());
    let private =
        [Path::new("notes"), &world.home.join("notes")].map(|it| world.write(it, "private"));
    each.get_or_init(|| json!(["https://a.test", "https://b.test", private[0], private[1]]));
    // The guide's flags keep all of this from the server.
    world.write("Agentfile", "network: {allow: [b.test]}");
    let defaults = "detach: true\nagent: {command: [agent]}";
    world.write(world.outside("config/fence/config.yaml"), defaults);

    let config = GUIDE.split("```").nth(1).unwrap().strip_prefix("json");
    let config = (config.unwrap().replace("api.weather.example", "a.test"))
        .replace("/opt/weather", server.to_str().unwrap());
    world.write(".mcp.json", config);
    let outcome = world.on_host(
        "export PATH=${FENCE%/*}:${FENCE%/*}/bin:$PATH WEATHER_KEY=w-secret ANTHROPIC_API_KEY=sk-ant-lab
        export NODE_EXTRA_CA_CERTS=$PWD/ca.pem CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
        claude --print weather --mcp-config .mcp.json --allowedTools mcp__weather__reach",
    );

    assert_has(
        &outcome.exits(0).text(),
        "<sunny> <failed> <failed> <failed>",
    );
    assert_eq!(world.hosts_served(), ["a.test", "api.anthropic.com"]);
    let requests = world.https.requests();
    assert!(
        requests
            .iter()
            .any(|it| it.header("x-key") == Some("w-secret"))
    );
    // It returns only once the run has ended.
    world.on_host("$FENCE wait weather");
    assert_has(&world.on_host("$FENCE log weather").text(), "b.test");
}
