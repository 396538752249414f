//! Env files and passed variables.

use crate::config::bad_input::assert_rejected;
use crate::harness::*;

variants!([native_user, docker_user]: env_file_syntax_is_read_without_expansion);
variants!([native_user]: env_file_errors_give_the_line_and_hide_the_value, a_planted_env_file_is_not_followed, later_variables_win);

const FILE: &str = "# Keys\n\nexport A=one\nB = two words # note\nC=\"a \\\"b\\\"\\n$HOME\"\nD='$(id) \\n'\\''s'\n\
                    E=\"first\n# second\"\nF=\nG=x#y=é";
const SHOW: [&str; 3] = [
    "sh",
    "-c",
    r#"printf '%s|' "$A" "$B" "$C" "$D" "$E" "${F-unset}" "$G""#,
];

fn env_file_syntax_is_read_without_expansion(world: &World) {
    for (bytes, mode) in crate::config::agentfile::as_saved(FILE)
        .into_iter()
        .zip([0o600, 0o644, 0o600])
    {
        set_mode(&world.write(".env", bytes), mode);
        let run = world.run("--net none --env-file .env", &SHOW).exits(0);
        assert_eq!(
            run.text(),
            "one|two words|a \"b\"\n$HOME|$(id) \\n's|first\n# second||x#y=é|"
        );
        assert_eq!(run.stderr.contains("other users can read"), mode == 0o644);
    }
}

fn env_file_errors_give_the_line_and_hide_the_value(world: &World) {
    world.write(
        ".env",
        "A=\"1\n2\"\nhunter2\nB='x' hunter2\nhunter2 y=1\nHOME\nC=\"hunter2\n",
    );
    let run = world
        .run("--net none --env-file .env", &["touch", "ran"])
        .exits(78);
    for line in 3..=7 {
        assert_has(&run.stderr, &format!(".env:{line}:"));
    }
    assert_lacks(&run.stderr, "hunter2");
    assert!(!world.has("ran"));
}

fn a_planted_env_file_is_not_followed(world: &World) {
    let keys = world.write(world.home.join("keys"), "KEY=private\n");
    let plant = format!("ln -s {} .env; mkfifo pipe", keys.display());
    world.run("--net none", &["sh", "-c", &plant]).exits(0);
    assert_rejected(world, "--net none --env-file .env", 78, &["symbolic link"]);
    assert_rejected(world, "--net none --env-file pipe", 78, &["FIFO"]);
    let named = world.run("--net none --env-file ~/keys", &["printenv", "KEY"]);
    assert_eq!(named.exits(0).text(), "private");
}

fn later_variables_win(world: &World) {
    world.write("project.env", "V_B=file\nV_C=file");
    world.write("flag.env", "V_E=flag-file\nV_F=flag-file\nNEEDED=given");
    world.write(
        "Agentfile",
        "agent:\n  env: {V_D: agent, V_E: agent}\n  \
         env_passthrough: [V_*, HOM?, ABSENT, {name: NEEDED, required: true}, {name: SPARE, required: false}]\n\
         env: [V_C=env, V_D=env]\nenv_files: project.env\n",
    );
    let show = [
        "sh",
        "-c",
        "echo $V_A $V_B $V_C $V_D $V_E $V_F $NEEDED $OTHER $HOME",
    ];
    let mut fence = world.fence(
        "--net none --trust --env V_F=flag --env-file flag.env",
        &show,
    );
    let run = world
        .spawn(fence.envs([("V_A", "host"), ("V_B", "host"), ("OTHER", "host")]))
        .wait()
        .exits(0);
    assert_eq!(
        run.text(),
        "host file env agent flag-file flag given /home/agent"
    );
    assert_has(&run.stderr, "ABSENT is not set");
    assert_lacks(&run.stderr, "SPARE");
    assert_rejected(
        world,
        "--net none",
        78,
        &["Agentfile:3:", "NEEDED is not set"],
    );
}
