//! The messages that users meet most, word for word, so that a change to one is made on purpose.
//! `INSTA_UPDATE=always` accepts new wording.

use crate::harness::World;

variants!([native_user]: the_main_messages_read_as_in_the_snapshot);

/// Shell lines, run in order in one workspace.
const LINES: &str = "\
fence --help
fence run
fence run -- true
fence run --allow 'a test' -- true
fence run --allow a.test --memory lots -- true
fence run --alow a.test -- true
fence run --allow a.test -- no-such-program
fence run --allow a.test --timeout 1s -- sleep 100
fence run --allow a.test -- clients/fetch -s https://b.test
fence run --allow a.test -- clients/probe tcp a.test 7000
fence run --net full -- true
fence why --allow a.test https://api.a.test
fence why --allow a.test b.test
fence allow b.test --run nothing
fence stop nothing
printf 'network:\\n  alow: [a.test]\\n' >Agentfile; fence validate
printf 'ssh_agent: true\\nnetwork:\\n  allow: [a.test]\\n' >Agentfile; fence run -- true
fence validate";

fn the_main_messages_read_as_in_the_snapshot(world: &World) {
    let root = world.outside("").display().to_string();
    let mut transcript = String::new();
    for line in LINES.lines() {
        let outcome = world.on_host(&format!("PATH={root}:$PATH; exec 2>&1; {line}"));
        let code = outcome.status.code().unwrap();
        transcript += &format!("$ {line}\n{}\n[exit {code}]\n\n", outcome.text());
    }
    for run in std::fs::read_dir(world.outside("state/fence/runs")).unwrap() {
        transcript = transcript.replace(run.unwrap().file_name().to_str().unwrap(), "RUN");
    }
    insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!("messages", transcript.replace(&root, "/ROOT/"));
    });
}
