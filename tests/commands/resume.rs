//! `fence resume`, in a real terminal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fence_bench::lab::{Request, Response};
use nix::sys::signal::Signal;
use serde_json::json;

use super::detach::{UNTIL_GO, detach};
use crate::harness::tmux::Tmux;
use crate::harness::*;
use crate::network::leaks::Frozen;

variants!([native_user, docker_user, podman_user]: a_screen_is_redrawn_for_each_client_in_turn);
variants!([native_user]:
    a_stalled_client_never_blocks_the_run,
    a_client_is_told_of_warnings_and_of_output_that_it_missed,
    a_run_without_a_terminal_is_followed_and_old_escapes_are_not_replayed,
    claude_code_is_resumed_at_another_size_with_nothing_lost,
    codex_is_resumed_at_another_size_with_nothing_lost,
);

const RESUME: &str = "$FENCE resume; echo \"<exit $?>\"";
const MODES: &str = "#{alternate_on} #{mouse_standard_flag} #{keypad_cursor_flag} #{cursor_flag}";

/// It draws only once, so all that a later client sees is fence's doing.
const FULL_SCREEN: &str = r#"
seq 100
stty raw -echo; printf '\033[6n'; head -c 7 >answer; stty -raw echo
printf '\033[?1049h\033[?1000h\033[?1h\033[?25l\033[5;11H\033[1;31mdrawn once\033[m\033[8H'
touch drawn
while read -r line; do eval "$line"; done"#;

pub fn a_screen_is_redrawn_for_each_client_in_turn(world: &World) {
    world.write("program", FULL_SCREEN);
    let first = Tmux::open(world, 80, 24);
    first.enter("$RUN --detach --net none -- sh program");
    wait_until("the drawing", || world.has("drawn"));
    assert_eq!(world.on_host("cat answer").text(), "\x1b[24;1R");
    drop(first);

    let resume = |columns, rows| {
        let terminal = Tmux::open(world, columns, rows);
        terminal.enter(RESUME);
        let screen = terminal.wait_for("drawn once");
        assert_eq!(screen.lines().nth(4), Some("          drawn once"));
        wait_until("the modes", || terminal.state(MODES) == "1 1 1 0");
        terminal.enter("echo \"<$(stty size)>\"");
        terminal.wait_for(&format!("<{rows} {columns}>"));
        terminal
    };
    let second = resume(100, 30);
    second.resize(90, 28);
    second.enter("until [ \"$(stty size)\" = '28 90' ]; do sleep 0.05; done; kill -TSTP $$; echo \"<re\"sized");
    second.wait_for("<resized");
    second.press("C-\\");
    second.wait_for("<exit 0>");
    assert_eq!(second.state(MODES), "0 0 0 1");
    assert_has(
        &second.history(),
        &(1..=100).map(|it| format!("\n{it}")).collect::<String>(),
    );

    // A hangup, and then one client after another.
    drop(resume(60, 40));
    let third = resume(70, 41);
    let fourth = resume(71, 42);
    assert_has(&third.wait_for("<exit 0>"), "resumed in another terminal");
    fourth.enter("exit 6");
    fourth.wait_for("<exit 6>");
    assert_eq!(fourth.state(MODES), "0 0 0 1");
    world.on_host("$FENCE resume").exits(6);
}

fn a_stalled_client_never_blocks_the_run(world: &World) {
    let script = format!("echo up; {UNTIL_GO}; seq 400000; echo the end; touch done; read -r _");
    detach(world, "--net none --tty", &script);
    assert_has(
        &world.on_host("$FENCE resume").exits(2).stderr,
        "needs a terminal",
    );
    let terminal = Tmux::open(world, 80, 24);
    // Without job control, or the shell would take the terminal from the stopped client.
    terminal.enter(&format!("set +m; {RESUME}"));
    terminal.wait_for("up\n");
    let stalled = Frozen::new(terminal.job());
    world.write("go", "");
    wait_until("all the output", || world.has("done"));
    drop(stalled);
    terminal.wait_for("399999\n400000\nthe end");
    assert_eq!(world.on_host("$FENCE output | wc -l").text(), "400002");
    terminal.press("Enter");
    terminal.wait_for("<exit 0>");
}

fn a_client_is_told_of_warnings_and_of_output_that_it_missed(world: &World) {
    detach(
        world,
        "--net none --tty",
        &format!("echo true >.envrc; echo up; {UNTIL_GO}; seq 120000"),
    );
    let terminal = Tmux::open(world, 200, 24);
    terminal.enter(&format!("set +m; {RESUME}"));
    terminal.wait_for("up\n");
    wait_until("the warning", || {
        world.on_host("$FENCE output").text().contains(".envrc")
    });
    terminal.press("C-\\");
    assert_has(&terminal.wait_for("<exit 0>"), ".envrc");

    terminal.enter(RESUME);
    wait_until("the screen", || terminal.screen().starts_with("up\n"));
    let stalled = Frozen::new(terminal.job());
    world.write("go", "");
    wait_until("the run to end", || world.detached().is_empty());
    drop(stalled);
    terminal.wait_for("before this terminal had all of its output");
}

fn a_run_without_a_terminal_is_followed_and_old_escapes_are_not_replayed(world: &World) {
    let script = format!(r"printf '\033[?1049h\033]2;title\007\033[6ntext\n'; {UNTIL_GO}; exit 8");
    detach(world, "--net none", &script);
    let terminal = Tmux::open(world, 100, 24);
    terminal.enter(RESUME);
    assert_has(&terminal.wait_for("\ntext\n"), "it has no terminal");
    assert_lacks(&terminal.state("#{alternate_on} #{pane_title}"), "title");
    assert_eq!(terminal.state(MODES), "0 0 0 1");
    world.write("go", "");
    assert_lacks(&terminal.wait_for("<exit 8>"), "^[");
}

fn claude_code_is_resumed_at_another_size_with_nothing_lost(world: &World) {
    let settings = json!({
        "hasCompletedOnboarding": true, "customApiKeyResponses": {"approved": ["sk-ant-lab"]},
        "projects": {"/workspace": {"hasTrustDialogAccepted": true}},
    });
    let start = format!(
        "echo '{settings}' >~/.claude.json; cd -P /workspace
        export ANTHROPIC_API_KEY=sk-ant-lab CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
        sed -i \"s|/workspace|$PWD|\" ~/.claude.json; exec claude"
    );
    come_back_to(
        world,
        "claude",
        "api.anthropic.com",
        &start,
        "❯",
        |request, text| {
            let delta = json!({"type": "text_delta", "text": text});
            agents::message(
                request,
                json!({"type": "text", "text": ""}),
                delta,
                "end_turn",
            )
        },
    );
}

fn codex_is_resumed_at_another_size_with_nothing_lost(world: &World) {
    let start = r#"mkdir -p ~/.codex; cd -P /workspace; cat >~/.codex/config.toml <<END
model_provider = "lab"
check_for_update_on_startup = false
sandbox_mode = "danger-full-access"
model_providers.lab = { name = "lab", base_url = "https://api.openai.com/v1" }
projects."$PWD".trust_level = "trusted"
END
exec codex --no-daemon"#;
    come_back_to(
        world,
        "codex",
        "api.openai.com",
        start,
        "? for shortcuts",
        agents::response,
    );
}

/// The second answer comes while no client is there.
fn come_back_to(
    world: &World,
    agent: &str,
    host: &str,
    start: &str,
    when_ready: &str,
    reply: fn(&Request, &str) -> Response,
) {
    let [is_asked, client_is_gone]: [Arc<AtomicBool>; 2] = Default::default();
    let (asked, gone) = (is_asked.clone(), client_is_gone.clone());
    let world = &agents::world_with(world, agent, host, move |request| {
        // Agents also ask for a title, in a form that a schema gives.
        if holds(&request.body, "json_schema") {
            Response::NotFound
        } else if holds(&request.body, "second question") {
            asked.store(true, Ordering::SeqCst);
            wait_until("the client to go", || gone.load(Ordering::SeqCst));
            reply(request, "Answer two.")
        } else if holds(&request.body, "first question") {
            reply(request, "Answer one.")
        } else {
            Response::NotFound
        }
    });
    world.write("start", start);
    let ask = |terminal: &Tmux, question: &str| {
        terminal.press(question);
        terminal.wait_for(question);
        // Or the agent takes Return for a part of a paste.
        std::thread::sleep(std::time::Duration::from_millis(300));
        terminal.press("Enter");
    };

    let first = Tmux::open(world, 120, 40);
    first.enter(&format!(
        "PATH=${{FENCE%/*}}/bin:$PATH $RUN --detach --allow {host} --ca-cert ca.pem -- sh start"
    ));
    // It draws its first screen with nobody there to answer its questions.
    wait_until("the agent's first screen", || {
        world.on_host("$FENCE output").text().contains("workspace")
    });
    first.enter(RESUME);
    first.wait_for(when_ready);
    ask(&first, "first question");
    first.wait_for("Answer one.");
    ask(&first, "second question");
    wait_until("the request", || is_asked.load(Ordering::SeqCst));
    first.press("half typed");
    first.wait_for("half typed");
    first.job().signal(Signal::SIGKILL);
    drop(first);
    client_is_gone.store(true, Ordering::SeqCst);
    wait_until("the answer", || {
        world.on_host("$FENCE output").text().contains("two.")
    });

    let second = Tmux::open(world, 70, 45);
    second.enter(RESUME);
    second.wait_for("half typed");
    second.press(" and more");
    let screen = second.wait_for("half typed and more");
    eprintln!("{screen}");
    // A status line below the prompt may repeat the first question.
    let above = screen.split(" and more").next().unwrap();
    let said = [
        "first question",
        "Answer one.",
        "second question",
        "Answer two.",
        "half typed",
    ];
    let places = said.map(|text| Vec::from_iter(above.match_indices(text).map(|it| it.0)));
    assert!(
        places.iter().all(|it| it.len() == 1) && places.is_sorted(),
        "{screen}"
    );
    // The rule around a prompt is as wide as the terminal, and would wrap at the old width.
    let rules = screen.lines().filter(|line| line.starts_with("────"));
    assert!(
        rules.into_iter().all(|rule| rule.chars().count() == 70),
        "{screen}"
    );

    second.press("C-u");
    ask(&second, "/exit");
    second.wait_for("<exit 0>");
    assert_eq!(world.hosts_served(), [host]);
}
