//! Many clients at once, and servers that are dead or slow.

use fence_bench::lab::Side;
use nix::sys::socket::{Backlog, listen};

use super::api::{Api, HOST};
use super::*;
use crate::harness::{Outcome, need_program};

variants!([native_user]:
    four_hundred_parallel_fetches_pass,
    clients_that_give_up_on_a_dead_host_free_their_slots,
    a_connection_over_the_limit_waits_and_then_gets_a_503,
    abandoned_uploads_to_a_stalled_server_free_their_slots,
    paused_http2_streams_do_not_stop_another,
    requests_over_the_limit_get_a_503,
);

/// Runs one mode of `load.js` against `HOST`, with `b.test` as a second, healthy host.
fn load(world: &World, mode: &str) -> Outcome {
    need_program("node");
    world.write("load.js", include_str!("load.js"));
    let flags = format!("--inspect {HOST} --inspect b.test");
    let origin = format!("https://{HOST}");
    let words = ["node", "--no-warnings", "load.js", mode, &origin];
    let mut command = fence(world, &flags, &[], &words);
    world.spawn(&mut command).wait().exits(0)
}

fn four_hundred_parallel_fetches_pass(world: &World) {
    let _api = Api::start(world);
    assert_eq!(load(world, "together").text(), "400x200");
}

fn clients_that_give_up_on_a_dead_host_free_their_slots(world: &World) {
    // Once its queue is full, the kernel drops further SYNs.
    let dead = world.lab.listen(Side::Internet, 8443).unwrap();
    listen(&dead, Backlog::new(0).unwrap()).unwrap();
    let outcome = load(world, "giveUp");
    assert_eq!(outcome.text(), "200");
    assert_eq!(outcome.count("reason=limit"), 0);
    assert_eq!(arrived(world), ["GET /"]);
}

fn a_connection_over_the_limit_waits_and_then_gets_a_503(world: &World) {
    let api = Api::start(world);
    let outcome = load(world, "full");
    assert_eq!(outcome.text(), "503 true 200 200");
    assert_eq!(outcome.count("kind=request reason=limit status=503"), 1);
    assert_eq!(api.requests().len(), 1);
}

fn abandoned_uploads_to_a_stalled_server_free_their_slots(world: &World) {
    let _api = Api::start(world);
    // The connections that were merely idle are still open.
    assert_eq!(load(world, "stalled").text(), "200 508");
}

fn paused_http2_streams_do_not_stop_another(world: &World) {
    let _api = Api::start(world);
    assert_eq!(load(world, "paused").text(), "true");
}

fn requests_over_the_limit_get_a_503(world: &World) {
    let api = Api::start(world);
    assert_eq!(load(world, "requests").text(), "1024x200 76x503 200");
    assert_eq!(api.requests().len(), 1024);
}
