//! Every setting, declared once: its type, its key and flag, how layers merge it, and its trust class.
//! CONTRIBUTING.md walks through adding one.
//!
//! A line that a trust class writes is stored, so rewording one costs every project a question.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use fence_core::inspected::Inspected;
use fence_core::policy::Net;
use fence_core::rule::Upload;
use fence_core::secret::Binding;

use super::agentfile::Shape::{self, Amount, Text, Texts, Version};
use super::declare::Section::{Files, Network, Sandbox};
use super::declare::*;
use super::grants::{self, each, graded_by, harmless, hash, leads_to, limit, opens, restricts};
use super::{Variable, flags};
use crate::locate::Requested;
use crate::problem::Place;
use crate::rules::{RuleList, Source, Sources};
use crate::trust::Reach::{Beyond, HandsOver, Within};
use crate::values::{self, BackendChoice, CaCert, Home, Notify, ProxyChoice, Publish, Seccomp};

const MODES: [(&str, Net, &str); 3] = [
    ("allow", Net::Allow, "What the rules name"),
    ("none", Net::None, "Nothing"),
    ("full", Net::Full, "Everything but the host itself"),
];

const PROVIDER_TOOLS: [(&str, bool, &str); 2] = [
    ("allow", false, "Requests to a model are passed on unread"),
    (
        "deny",
        true,
        "At an inspected host, they may not make the provider reach another host",
    ),
];

fn rules(list: RuleList) -> Written<Sources> {
    custom(Texts, move |r, node| r.rules(node, list)).or_flag(Takes::Text, move |flag| {
        let texts = flag.values.iter().map(|it| it.to_string_lossy());
        texts.map(|it| list.entries(&it)).collect()
    })
}

fn allow_files() -> Written<Sources> {
    custom(Texts, |r, node| r.allow_files(node)).or_flag(Takes::Path, |flag| {
        Vec::from_iter(flag.values.iter().map(|it| Source::named(it.as_ref())))
    })
}

settings! {
    /// It is checked before any other key is read, and not kept.
    version: Option<u32> => custom(Version, |_, _| None).key("version", "The format's version.");
        merge: later_wins, trust: harmless();
    profile: Option<String> =>
        custom(Text, |r, node| r.profile(node))
            .key("profile", "The profile whose login the sandbox gets. It brings no other setting."),
        one(Text, values::name)
            .flag(Sandbox, "--profile NAME", "Run a well-known agent, such as claude-code, codex or pi");
        merge: later_wins, trust: each(HandsOver, |name| format!("use the login of the profile {name}"));
    backend: Option<BackendChoice> = BackendChoice::Auto => choice(&BackendChoice::ALL)
        .key("backend", "How the sandbox is made.")
        .flag(Sandbox, "--backend BACKEND", "How the sandbox is made [default: auto]");
        merge: later_wins, trust: graded_by(grants::backend);
    name: Option<String> => one(Text, values::name)
        .key("name", "The run's name, for inspect and stop.")
        .flag(Sandbox, "--name NAME", "Name the run, for commands such as inspect and stop");
        merge: later_wins, trust: harmless();
    labels: BTreeMap<String, String> => custom(Shape::Labels, |r, node| r.labels(node))
        .or_flag(checked(values::label), |flag| flag.parsed(values::label).into_iter().collect())
        .key("labels", "Labels of the run and its container.")
        .flag(Sandbox, "--label KEY=VALUE...", "Label the run and its container");
        merge: adds_up, trust: graded_by(grants::labels);
    /// Without it, each stream that is a terminal gets one.
    tty: Option<bool> =>
        boolean()
            .key("tty", "Whether the command gets a terminal. By default, if fence has one.")
            .switch(Sandbox, "--tty", Some(true), "Give the command a terminal, even if fence has none")
            .with(|flag| flag.overrides = Some("--no-tty")),
        boolean().switch(Sandbox, "--no-tty", Some(false), "Give the command no terminal");
        merge: later_wins, trust: harmless();
    detach: Option<bool> = false =>
        boolean()
            .key("detach", "Whether `fence run` returns once the command has started, and leaves it running.")
            .switch(Sandbox, "--detach", Some(true), "Print the run's id and return, leaving the command running; `fence resume` goes back to it")
            .with(|flag| flag.overrides = Some("--no-detach")),
        boolean().switch(Sandbox, "--no-detach", Some(false), "Stay with the command, whatever the files say");
        merge: later_wins, trust: opens(true, Beyond, "go on running in the background (detach)", "stay in the foreground");
    /// A project's file cannot have it, so there is nothing to trust.
    notify: Option<Notify> = Notify::Auto => custom(Texts, |r, node| r.notify(node))
        .or_flag(checked(Notify::parse), |flag| flag.parsed(Notify::parse).pop())
        .key("notify", "Only in your own config.yaml: a command to run for each notification, auto, or none.")
        .flag(Sandbox, "--notify COMMAND", "Run this for each notification, with the facts as JSON on its stdin, or `none` [default: auto]");
        merge: later_wins, trust: harmless();

    command: Option<Vec<String>> => custom(Texts, |r, node| r.command(node))
        .key("agent.command", "The program and its first arguments.");
        merge: later_wins, trust: graded_by(grants::command);
    args: Option<Vec<String>> => custom(Texts, |r, node| r.words(node))
        .key("agent.args", "More arguments. Those on the command line come after them.");
        merge: later_wins, trust: graded_by(grants::command);
    host_config: Option<bool> = false => boolean()
        .key("agent.host_config", "Whether the profile's agent gets your own instructions, skills and harmless settings.")
        .switch(Files, "--no-host-config", Some(false), "Give the agent none of your own instructions, skills or settings");
        // Or a profile would undo the user's defaults.
        merge: |earlier, later| *earlier = earlier.iter().copied().chain(later).min(),
        trust: graded_by(grants::host_config);
    /// A later one wins, so the order of these keys and flags is their rank.
    env: Vec<Variable> =>
        custom(Shape::Passthrough, |r, node| r.passthrough(node))
            .key("agent.env_passthrough", "Variables of yours to pass: names or globs."),
        custom(Texts, |r, node| r.env_files(node))
            .or_flag(Takes::Path, |flag| flag.each(flags::env_file))
            .key("env_files", "Files of NAME=VALUE lines. They beat agent.env_passthrough.")
            .flag(Files, "--env-file FILE...", "Set variables from a file of NAME=VALUE lines"),
        custom(Shape::Env, |r, node| r.env(node))
            .or_flag(Takes::Bytes, |flag| flag.each(flags::variable))
            .key("env", "Variables to set. They beat env_files.")
            .flag(Files, "--env NAME[=VALUE]...", "Pass a variable, or set it"),
        custom(Shape::Env, |r, node| r.env(node)).key("agent.env", "Variables to set. They beat env.");
        merge: adds_up, trust: graded_by(grants::variables);

    /// It has no links in it.
    workspace: Option<PathBuf> => custom(Text, |r, node| r.workspace(node))
        .or_flag(Takes::Path, |flag| flag.each(flags::workspace).pop())
        .key("workspace.path", "The directory that the command works in.")
        .flag(Files, "--workspace DIR", "The directory that the command may change [default: the current one]")
        .with(|flag| flag.short = Some('w'));
        merge: later_wins, trust: graded_by(grants::workspace);
    mount_point: Option<PathBuf> = values::WORKSPACE.into() => custom(Text, |r, node| r.target(node))
        .key("workspace.mount_point", "Where the sandbox sees it.");
        merge: later_wins, trust: graded_by(grants::mount_point);
    writable: Option<bool> = true => boolean()
        .key("workspace.writable", "Whether the command may change it.")
        .switch(Files, "--read-only", Some(false), "Make the workspace read-only");
        merge: later_wins, trust: restricts(false, "read-only workspace", "write to the workspace");
    has_workspace: Option<bool> = true => boolean()
        .key("workspace.enabled", "Whether there is a workspace at all.")
        .switch(Files, "--no-cwd", Some(false), "Give the sandbox no workspace")
        .with(|flag| flag.conflicts_with = Some("--workspace"));
        merge: later_wins, trust: restricts(false, "no workspace", "have a workspace");
    copy: Option<bool> = false => boolean()
        .key("workspace.copy", "Whether the command works in a private copy, whose changes you apply afterwards.")
        .switch(Files, "--copy", Some(true), "Work in a private copy of the workspace; `fence apply` brings the changes back")
        .with(|flag| (flag.overrides, flag.conflicts_with) = (Some("--no-copy"), Some("--no-cwd"))),
        boolean().switch(Files, "--no-copy", Some(false), "Work in the workspace itself, whatever the files say");
        merge: later_wins, trust: restricts(true, "work in a private copy", "write to the workspace itself");
    reuse_copy: Option<String> => one(Text, values::name)
        .flag(Files, "--reuse-copy RUN", "Go on in the private copy that an ended run left")
        .with(|flag| flag.conflicts_with = Some("--no-copy"));
        merge: later_wins, trust: harmless();
    start_in_project: Option<bool> = false => boolean()
        .key("workspace.start_in_project", "Shows the workspace at /project too, and starts there.");
        merge: later_wins, trust: harmless();
    /// Shows the workspace at /project too. A project's `.ai-sandbox/allow` sets it.
    at_project: Option<bool> = false => boolean();
        merge: later_wins, trust: harmless();
    mounts: Vec<Requested> => custom(Shape::Mounts, |r, node| r.mounts(node))
        .or_flag(Takes::Bytes, |flag| flag.each(flags::mount))
        .key("mounts", "Files and directories of the host's to show.")
        .flag(Files, "--mount SRC[:DST][:ro]...", "Show a file or directory of the host's, writable unless :ro follows");
        merge: adds_up, trust: graded_by(grants::mounts);
    redact: Vec<String> =>
        custom(Texts, |r, node| r.redact(node)).key("redact", "Globs of workspace files to hide.");
        merge: adds_up, trust: graded_by(grants::redact);
    home: Option<Home> = Home::Kept => custom(Shape::Home, |r, node| r.home(node))
        .key("home", "Whether the home is kept for this workspace, dropped, or shared under a name.")
        .switch(Files, "--ephemeral-home", Some(Home::Ephemeral), "Start with an empty home, and drop it afterwards");
        merge: later_wins, trust: graded_by(grants::home);
    ssh_agent: Option<bool> = false => boolean()
        .key("ssh_agent", "Whether the command may use your ssh agent.")
        .switch(Files, "--ssh-agent", Some(true), "Let the command use your ssh agent");
        merge: later_wins, trust: opens(true, HandsOver, "use your ssh agent", "no ssh agent");

    net: Option<Net> = Net::Allow => choice(&MODES)
        .key("network.mode", "What the sandbox can reach: what the rules list, nothing, or everything.")
        .flag(Network, "--net MODE", "What the sandbox can reach [default: allow]");
        merge: later_wins, trust: graded_by(grants::net);
    /// In the order that `--print-policy` shows: a flag's file comes first, and a key's last.
    rules: Sources =>
        allow_files().flag(Network, "--allow-file FILE...", "Read rules from a file"),
        rules(RuleList::Presets)
            .key("network.presets", "Presets to allow.")
            .flag(Network, "--preset NAME...", "Allow a preset's hosts, such as github or anthropic"),
        rules(RuleList::Allow)
            .key("network.allow", "Rules to allow.")
            .flag(Network, "--allow RULE...", "Allow a host: example.com, https://api.example.com, ssh://git.example.com, 10.20.0.5:5432"),
        rules(RuleList::Deny)
            .key("network.deny", "Rules to refuse, whatever allows them.")
            .flag(Network, "--deny RULE...", "Refuse a host, whatever allows it"),
        allow_files().key("network.allow_files", "Files of rules.");
        merge: adds_up, trust: graded_by(grants::rules);
    /// Other tools' Agentfiles have this key. It is not kept.
    deny_all_else: Option<bool> => custom(Shape::Flag, |r, node| r.deny_all_else(node))
        .key("network.deny_all_else", "Always true in effect.");
        merge: later_wins, trust: harmless();
    max_upload: Option<Upload> = Upload::Unlimited => one(Amount, values::upload)
        .key("network.max_upload", "How much a run may send under each rule that has no upload= of its own, as in 5M.")
        .flag(Network, "--max-upload SIZE", "Limit what is sent under each rule that has no upload= of its own, as in 5M [default: unlimited]");
        merge: later_wins, trust: limit("max_upload", |user| user.max_upload, |size| size.to_string());
    allow_private: Option<bool> = false => boolean()
        .key("network.allow_private", "Whether every listed name may resolve to a private address.")
        .switch(Network, "--allow-private", Some(true), "Let every listed name resolve to a private address");
        merge: later_wins,
        trust: opens(true, Beyond, "let listed names lead to private addresses", "keep private addresses shut");
    gate: Option<bool> = true => boolean()
        .key("network.gate", "Whether SNI and Host are checked.")
        .switch(Network, "--no-gate", Some(false), "Check no SNI or Host: a listed name's address is open to every site that it serves");
        merge: later_wins, trust: opens(false, Beyond, "check no names (no gate)", "check names");
    fail_on_deny: Option<bool> = false => boolean()
        .key("network.fail_on_deny", "Whether a refusal turns success into exit code 79.")
        .switch(Network, "--fail-on-deny", Some(true), "Exit 79 if the command succeeded but something unlisted was refused");
        merge: later_wins, trust: restricts(true, "fail on a refusal", "succeed despite a refusal");
    ask: Option<bool> = false => boolean()
        .key("network.ask", "Whether an unlisted destination is held while you decide.")
        .switch(Network, "--ask", Some(true), "Hold an unlisted destination while you decide, in `fence watch`");
        merge: later_wins, trust: harmless();
    /// The default is under a minute, after which many clients give up.
    ask_timeout: Option<Duration> = Duration::from_secs(50) => one(Amount, values::ask_timeout)
        .key("network.ask_timeout", "How long a question waits for its answer.")
        .flag(Network, "--ask-timeout TIME", "How long a question waits for its answer [default: 50s]");
        merge: later_wins, trust: harmless();
    log: Option<PathBuf> => custom(Text, |r, node| r.path(node))
        .or_flag(Takes::Path, |flag| flag.values.last().map(PathBuf::from))
        .key("network.log", "A file to append events to, as JSON Lines.")
        .flag(Network, "--log FILE", "Append every look-up and connection to a file, as JSON Lines");
        merge: later_wins, trust: each(Beyond, |log: &PathBuf| format!("write the log to {}", leads_to(log)));
    proxy: Option<ProxyChoice> => custom(Text, |r, node| r.proxy(node))
        .or_flag(Takes::Text, |flag| flag.parsed(ProxyChoice::parse).pop())
        .key("network.proxy", "The proxy to go out through, auto for your proxy variables, or none.")
        .flag(Network, "--proxy URL", "Go out through http://HOST:PORT or socks5://HOST:PORT, or `none` [default: your proxy variables]");
        merge: later_wins, trust: graded_by(grants::proxy);
    dns: Option<Vec<IpAddr>> => many(Texts, values::resolver, Some)
        .key("network.dns", "Resolvers to ask in place of the host's.")
        .flag(Network, "--dns ADDR...", "Ask this resolver in place of the host's")
        .with(|flag| flag.delimiter = Some(','));
        merge: later_wins, trust: graded_by(grants::dns);
    ca_certs: Vec<CaCert> => custom(Texts, |r, node| r.ca_certs(node))
        .or_flag(Takes::Path, |flag| flag.each(flags::ca_cert))
        .key("network.ca_certs", "Files of CA certificates to trust beside the usual ones.")
        .flag(Network, "--ca-cert FILE...", "Trust this CA certificate too, in the sandbox and in image builds");
        merge: adds_up, trust: each(Beyond, |cert: &CaCert| {
            format!("trust the authorities in {} ({})", leads_to(&cert.path), hash([cert.pem.as_bytes()]))
        });
    inspect: Vec<Inspected> => many(Texts, values::inspected, Vec::from)
        .key("network.inspect", "Hosts whose TLS is ended, so that rules can name their methods and paths.")
        .flag(Network, "--inspect HOST...", "End this host's TLS, so that rules can name its methods and paths")
        .with(|flag| flag.takes = Takes::Text);
        merge: adds_up, trust: graded_by(grants::inspection);
    secrets: Vec<(Binding, Place)> => custom(Texts, |r, node| r.secrets(node))
        .or_flag(Takes::Text, |flag| flag.parsed(values::secret).into_iter().map(|it| (it, flag.place.clone())).collect())
        .key("network.secrets", "Variables of yours, as NAME@HOST. The sandbox gets a placeholder, and HOST the value.")
        .flag(Network, "--secret NAME@HOST...", "Give the sandbox a placeholder for this variable, and swap the value in on the way to HOST");
        merge: |earlier, later| replaces(earlier, later, |it| it.0.clone()), trust: graded_by(grants::inspection);
    /// By the variable's name. A project's file cannot have them, so there is nothing to trust.
    secret_commands: BTreeMap<String, String> => custom(Shape::Labels, |r, node| r.secret_commands(node))
        .or_flag(Takes::Text, |flag| flag.parsed(values::secret_command).into_iter().collect())
        .key("network.secret_commands", "Only in your own config.yaml: for a secret's variable, the command that prints its value.")
        .flag(Network, "--secret-command NAME=COMMAND...", "Take the value of a --secret from this command, which runs again when the host answers 401");
        merge: adds_up, trust: harmless();
    secret_refresh: Option<Duration> = Duration::from_secs(15 * 60) =>
        custom(Amount, |r, node| r.users_own(node).and_then(|()| r.parsed(node, values::secret_refresh)))
        .or_flag(checked(values::secret_refresh), |flag| flag.parsed(values::secret_refresh).pop())
        .key("network.secret_refresh", "Only in your own config.yaml: how often those commands run again.")
        .flag(Network, "--secret-refresh TIME", "How often each --secret-command runs again [default: 15m]");
        merge: later_wins, trust: harmless();
    denies_provider_tools: Option<bool> = false => choice(&PROVIDER_TOOLS)
        .key("network.provider_tools", "Whether a request to a model may have the provider fetch, search or run code.")
        .flag(Network, "--provider-tools WHETHER", "Whether a request to a model may have the provider fetch, search or run code [default: allow]");
        merge: later_wins, trust: restricts(true, "deny the provider's own tools", "use the provider's own tools");
    publish: Vec<Publish> => many(Shape::Ports, Publish::parse, Vec::from)
        .key("network.publish", "Ports of the sandbox's to offer on the host, as [ADDR:][HOSTPORT:]PORT.")
        .flag(Network, "--publish [ADDR:][HOSTPORT:]PORT...", "Lead a port of the host's loopback, or of ADDR, to one in the sandbox");
        merge: |earlier, later| replaces(earlier, later, Publish::claim),
        trust: each(Beyond, |publish| format!("publish {publish}"));

    // An image's own files run as root in a build, and it decides where mounts lead.
    image: Option<String> => one(Text, values::image)
        .key("container.image", "The image to run.")
        .flag(Sandbox, "--image IMAGE", "Run in a container of this image");
        merge: later_wins, trust: each(Beyond, |image| format!("run the image {image}"));
    base_image: Option<String> => one(Text, values::image)
        .key("container.base_image", "The image to build on.")
        .flag(Sandbox, "--base-image IMAGE", "Build the image on this one [default: Debian, with git, curl and jq]")
        .with(|flag| flag.conflicts_with = Some("--image"));
        merge: later_wins, trust: each(Beyond, |image| format!("build on the image {image}"));
    packages: Vec<String> => many(Texts, values::packages, |lists| lists.concat())
        .key("container.packages", "System packages to install in the image.")
        .flag(Sandbox, "--install PKG...", "Install a system package in the image");
        merge: adds_up, trust: each(Within, |package| format!("install {package}"));
    build_script: Option<String> =>
        custom(Text, |r, node| r.text(node).filter(|text| !text.trim().is_empty()).map(str::to_owned))
        .key("agent.build_script", "Runs as root when the image is built, with an open network.");
        merge: later_wins,
        // A build is not fenced, so it reaches the private network too.
        trust: each(Beyond, |script: &String| {
            format!("run a build script, with an open network ({})", hash([script.as_bytes()]))
        });
    shared_image: Option<bool> = false => choice(&[("workspace", false, ""), ("shared", true, "")])
        .key("agent.image_scope", "Whether other workspaces may use the built image.");
        merge: later_wins, trust: harmless();
    rebuild: Option<bool> = false =>
        boolean().switch(Sandbox, "--rebuild", Some(true), "Build the image even if it is there");
        merge: later_wins, trust: harmless();
    keep: Option<bool> = false =>
        boolean().key("container.keep", "Whether the stopped container is left to be looked at.");
        merge: later_wins, trust: graded_by(grants::keep);
    no_new_privileges: Option<bool> = true => boolean()
        .key("container.no_new_privileges", "Whether setuid programs are kept from gaining privileges.");
        merge: later_wins,
        trust: opens(false, Beyond, "let programs gain privileges (no_new_privileges off)", "no new privileges");
    read_only_root: Option<bool> = false =>
        boolean().key("container.readonly_root", "Whether the root file system is read-only."),
        custom(Shape::Flag, |r, node| r.flag(node).max(r.settings().read_only_root))
            .key("container.read_only_root", "The same as readonly_root. If either is true, it is.");
        merge: later_wins, trust: restricts(true, "read-only root", "write to the root");
    nested: Option<bool> = false => boolean()
        .key("container.nested", "Whether the command may make namespaces and mounts of its own.")
        .switch(Sandbox, "--nested", Some(true), "Let the command make sandboxes of its own, as bubblewrap, Chromium and Podman do");
        merge: later_wins, trust: opens(true, Beyond, "make namespaces of its own (nested)", "no nested namespaces");
    devices: Vec<String> => many(Texts, values::device, Vec::from)
        .key("container.devices", "GPUs, KVM or FUSE to show, as paths or globs below /dev.")
        .flag(Sandbox, "--device PATH...", "Show a GPU, KVM or FUSE, as in /dev/kvm or '/dev/nvidia*'");
        merge: adds_up, trust: each(Beyond, |device| format!("use the device {device}"));
    seccomp: Option<Seccomp> = Seccomp::Default => custom(Text, |r, node| r.seccomp(node))
        .key("container.seccomp_profile", "default, unconfined, or the path of a JSON profile.");
        merge: later_wins, trust: graded_by(grants::seccomp);

    memory: Option<u64> => one(Amount, values::memory)
        .key("limits.memory", "The most memory, as in 512m or 2G.")
        .flag(Sandbox, "--memory SIZE", "Limit memory, as in 512m or 2G [default: three quarters of the host's]");
        merge: later_wins, trust: limit("memory", |user| Some(values::effective(&user.limits()).memory), values::show_size);
    cpus: Option<f64> => one(Amount, values::cpus)
        .key("limits.cpus", "The most processor time, in cores.")
        .flag(Sandbox, "--cpus N", "Limit processor time, in cores [default: all]");
        merge: later_wins,
        trust: limit("cpus", |user| Some(values::effective(&user.limits()).cpus), |cpus| cpus.to_string());
    pids: Option<u64> => one(Amount, values::pids)
        .key("limits.pids", "The most processes and threads.")
        .flag(Sandbox, "--pids N", "Limit processes and threads [default: 4096]");
        merge: later_wins,
        trust: limit("pids", |user| Some(values::effective(&user.limits()).pids), |pids| pids.to_string());
    shm_size: Option<u64> = values::DEFAULT_SHM_SIZE => one(Amount, values::shm_size)
        .key("limits.shm_size", "The size of /dev/shm.")
        .flag(Sandbox, "--shm-size SIZE", "The size of /dev/shm [default: 1G]");
        merge: later_wins, trust: limit("shm_size", |user| Some(user.shm_size()), values::show_size);
    timeout: Option<Duration> => one(Amount, values::duration)
        .key("limits.timeout", "How long the command may run, as in 90s or 1h30m.")
        .flag(Sandbox, "--timeout TIME", "End the command after this long, as in 90s or 1h30m, and exit 124");
        merge: later_wins,
        trust: limit("timeout", |user| user.timeout, |time| humantime::format_duration(time).to_string());
}
