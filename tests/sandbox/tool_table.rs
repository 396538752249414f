//! Runs each job of docs/reference/tools.md outside and inside, and checks the table's row.

mod site;

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::harness::*;

const PAGE: &str = include_str!("../../docs/reference/tools.md");
const HEADING: &str = "| Tool | The job | It prints | Inside | Under `--inspect` |";
/// The flags for each of the last two columns.
const WAYS: [&str; 2] = ["--allow https://a.test:8443", "--inspect a.test:8443"];
/// Directories of the user's that their shell has on the PATH.
const IN_HOME: [&str; 5] = [
    ".local/share/mise/shims",
    ".local/share/pnpm",
    ".local/bin",
    ".cargo/bin",
    "go/bin",
];

macro_rules! tools {
    ($($tool:ident),+) => {
        const TOOLS: &[&str] = &[$(stringify!($tool)),+];
        $(#[test]
        #[ignore = "make test-tools"]
        fn $tool() {
            own_variant().run(|world| check(world, stringify!($tool)));
        })+
    };
}
tools!(
    pip, uv, npm, pnpm, cargo, go, maven, gradle, mise, conda, gh, wget, apt, java, playwright
);

#[test]
fn each_row_of_the_table_has_a_job() {
    let names = Vec::from_iter(rows().map(|row| row[0].to_lowercase()));
    assert_eq!(names, TOOLS);
}

#[test]
#[ignore = "make test-tools"]
fn a_jvm_sees_the_memory_limit() {
    Variant::native_root().run(|world| {
        let source = "class Heap { public static void main(String[] words) {
            System.out.println(Runtime.getRuntime().maxMemory() >> 20);
            var kept = new java.util.ArrayList<byte[]>();
            try { while (true) kept.add(new byte[1 << 20]); }
            catch (OutOfMemoryError error) { kept.clear(); System.out.println(\"caught\"); }
        } }";
        world.write("Heap.java", source);
        let run = world.run("--net none --memory 256m", &["java", "Heap.java"]);
        let text = run.exits(0).text();
        let (mebibytes, end) = text.split_once('\n').unwrap();
        assert!(mebibytes.parse::<u32>().unwrap() < 256, "{text}");
        assert_eq!(end, "caught");
    });
}

/// The programs are in the home of whoever runs the tests, which may be closed to others.
fn own_variant() -> Variant {
    match nix::unistd::geteuid().is_root() {
        true => Variant::native_root(),
        false => Variant::native_user(),
    }
}

fn rows() -> impl Iterator<Item = Vec<&'static str>> {
    let table = PAGE.lines().skip_while(|line| *line != HEADING).skip(2);
    let table = table.take_while(|line| !line.is_empty());
    table.map(|line| line.split('|').skip(1).map(str::trim).collect())
}

fn check(world: &World, tool: &str) {
    let row = rows().find(|row| row[0].to_lowercase() == tool).unwrap();
    let server = site::serve(world);
    let outside = run(world, tool, "outside", None).exits(0).text();
    let lines = Vec::from_iter(outside.lines().map(|line| format!("`{line}`")));
    assert_eq!(lines.join(", "), row[2]);
    let needs_network = !server.visits().is_empty();

    for (index, flags) in WAYS.into_iter().enumerate() {
        if index > 0 && !needs_network {
            assert_eq!(row[3 + index], "no network");
            continue;
        }
        let inside = run(world, tool, &format!("inside-{index}"), Some(flags)).exits(0);
        assert_eq!(inside.text(), outside, "with {flags}: {}", inside.stderr);
        assert_eq!(row[3 + index], "same");
        let is_inspected = inside.count("kind=request") > 0;
        assert_eq!(is_inspected, index > 0, "{}", inside.log);
    }
}

/// In a new home and project. With `flags`, the job runs in a sandbox.
fn run(world: &World, tool: &str, name: &str, flags: Option<&str>) -> Outcome {
    let (home, ca) = (world.outside(name), world.workspace.join("ca.pem"));
    let project = home.join("project");
    world.write(project.join("jobs.sh"), include_str!("tool_table/jobs.sh"));
    let tools = std::env::var("FENCE_TOOLS").expect("`make test-tools` names the programs");
    let own = IN_HOME.map(|dir| format!("{}/{dir}:", home.display()));
    let path = format!("{}{tools}:{PATH}", own.concat());
    let start = |command: &mut Command| {
        command.env("HOME", &home).env("PATH", &path);
        command.env("PNPM_HOME", home.join(".local/share/pnpm"));
        command.env_remove("XDG_CONFIG_HOME");
        world.spawn(command.current_dir(&project)).wait()
    };
    let outside = |words: &[&str]| start(trusting(world.command("sh").args(words), &ca, &home));
    outside(&["jobs.sh", "before", tool]).exits(0);
    let Some(flags) = flags else {
        return outside(&["jobs.sh", tool]);
    };
    fs::copy(&ca, project.join("ca.pem")).unwrap();
    let flags = format!("--ca-cert ca.pem {flags}");
    start(&mut world.fence(&flags, &["sh", "jobs.sh", tool]))
}

fn trusting<'a>(command: &'a mut Command, ca: &Path, home: &Path) -> &'a mut Command {
    let variables = "CA SSL_CERT_FILE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO";
    // Java takes the home from the user's account, and not from the variable.
    let java = format!(
        "-Duser.home={0} -Djavax.net.ssl.trustStore={0}/cacerts",
        home.display()
    );
    command.envs(variables.split(' ').map(|name| (name, ca)));
    command.env("JAVA_TOOL_OPTIONS", java)
}
