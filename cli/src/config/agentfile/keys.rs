//! Every key, in one table that both the reader and the JSON Schema follow.

use super::entries::{ENV, HOME, MOUNT, PASSTHROUGH};
use super::reader::Reader;
use crate::args::{BackendChoice, NetMode};
use crate::config::values;
use crate::config::yaml::Node;
use crate::network::Publish;

pub struct Key {
    /// With a dot after its section, if it has one.
    pub path: &'static str,
    pub shape: Shape,
    pub about: &'static str,
    pub read: fn(&mut Reader<'_>, &Node),
}

#[derive(Clone, Copy)]
pub enum Shape {
    Version,
    Flag,
    Text,
    /// Text, or a bare number.
    Amount,
    OneOf(&'static [&'static str]),
    /// A list of texts, or a lone one.
    Texts,
    /// The same, where a lone one may be a number.
    Ports,
    Env,
    Passthrough,
    Mounts,
    Home,
    Labels,
}

const BACKENDS: [&str; 4] = ["auto", "native", "docker", "podman"];
const MODES: [&str; 3] = ["allow", "none", "full"];
const SCOPES: [&str; 2] = ["workspace", "shared"];

/// Sets a field to what an expression of the reader and the node gives.
macro_rules! set {
    ($($field:ident).+, |$reader:ident, $node:ident| $value:expr) => {
        |$reader, $node| {
            let value = $value;
            $reader.settings().$($field).+ = value;
        }
    };
    ($($field:ident).+, $parse:path) => {
        set!($($field).+, |reader, node| reader.parsed(node, $parse))
    };
    ($field:ident) => {
        set!($field, |reader, node| reader.flag(node))
    };
}

macro_rules! keys {
    ($($path:literal, $shape:expr, $about:literal, $read:expr;)+) => {{
        use Shape::*;
        &[$(Key { path: $path, shape: $shape, about: $about, read: $read }),+]
    }};
}

/// They are read in this order, which is what ranks the four keys that give variables.
pub const KEYS: &[Key] = keys! {
    "version", Version, "The format's version.",
        |_, _| {};
    "profile", Text, "The profile whose login the sandbox gets. It brings no other setting.",
        set!(profile, |r, node| r.profile(node));
    "backend", OneOf(&BACKENDS), "How the sandbox is made.",
        set!(backend, |r, node| r.choice(node, &BACKENDS).map(|index| {
            use BackendChoice::*;
            [Auto, Native, Docker, Podman][index]
        }));
    "name", Text, "The run's name, for inspect and stop.",
        set!(name, values::name);
    "labels", Labels, "Labels of the run and its container.",
        |r, node| r.labels(node);
    "tty", Flag, "Whether the command gets a terminal. By default, if fence has one.",
        set!(tty);

    "agent.command", Texts, "The program and its first arguments.",
        set!(command, |r, node| r.command(node));
    "agent.args", Texts, "More arguments. Those on the command line come after them.",
        set!(args, |r, node| r.words(node));
    "agent.build_script", Text, "Runs as root when the image is built, with an open network.",
        set!(build_script, |r, node| r.text(node).filter(|text| !text.trim().is_empty()).map(str::to_owned));
    "agent.image_scope", OneOf(&SCOPES), "Whether other workspaces may use the built image.",
        set!(shared_image, |r, node| r.choice(node, &SCOPES).map(|index| SCOPES[index] == "shared"));
    "agent.env_passthrough", Passthrough, "Variables of yours to pass: names or globs.",
        |r, node| r.passthrough(node);
    "env_files", Texts, "Files of NAME=VALUE lines. They beat agent.env_passthrough.",
        |r, node| r.env_files(node);
    "env", Env, "Variables to set. They beat env_files.",
        |r, node| r.env(node);
    "agent.env", Env, "Variables to set. They beat env.",
        |r, node| r.env(node);

    "workspace.path", Text, "The directory that the command works in.",
        set!(workspace, |r, node| r.workspace(node));
    "workspace.mount_point", Text, "Where the sandbox sees it.",
        set!(mount_point, |r, node| r.target(node));
    "workspace.writable", Flag, "Whether the command may change it.",
        set!(writable);
    "workspace.enabled", Flag, "Whether there is a workspace at all.",
        set!(has_workspace);
    "workspace.start_in_project", Flag, "Shows the workspace at /project too, and starts there.",
        set!(start_in_project);
    "mounts", Mounts, "Files and directories of the host's to show.",
        |r, node| r.mounts(node);
    "redact", Texts, "Globs of workspace files to hide.",
        |r, node| r.redact(node);
    "home", Home, "Whether the home is kept for this workspace, dropped, or shared under a name.",
        set!(home, |r, node| r.home(node));
    "ssh_agent", Flag, "Whether the command may use your ssh agent.",
        set!(ssh_agent);

    "network.mode", OneOf(&MODES), "What the sandbox can reach: what the rules list, nothing, or everything.",
        set!(net, |r, node| r.choice(node, &MODES).map(|index| [NetMode::Allow, NetMode::None, NetMode::Full][index]));
    "network.presets", Texts, "Presets to allow.",
        |r, node| r.rules(node, "preset:");
    "network.allow", Texts, "Rules to allow.",
        |r, node| r.rules(node, "");
    "network.deny", Texts, "Rules to refuse, whatever allows them.",
        |r, node| r.rules(node, "!");
    "network.allow_files", Texts, "Files of rules.",
        |r, node| r.allow_files(node);
    "network.deny_all_else", Flag, "Always true in effect.",
        |r, node| if r.flag(node) == Some(false) {
            r.warn(node, "what no rule lists is refused all the same; mode: full opens every host");
        };
    "network.allow_private", Flag, "Whether every listed name may resolve to a private address.",
        set!(allow_private);
    "network.gate", Flag, "Whether SNI and Host are checked.",
        set!(gate);
    "network.fail_on_deny", Flag, "Whether a refusal turns success into exit code 79.",
        set!(fail_on_deny);
    "network.ask", Flag, "Whether an unlisted destination is held while you decide.",
        set!(ask);
    "network.ask_timeout", Amount, "How long a question waits for its answer.",
        set!(ask_timeout, values::ask_timeout);
    "network.log", Text, "A file to append events to, as JSON Lines.",
        set!(log, |r, node| r.path(node));
    "network.proxy", Text, "The proxy to go out through, auto for your proxy variables, or none.",
        set!(proxy, |r, node| r.proxy(node));
    "network.dns", Texts, "Resolvers to ask in place of the host's.",
        set!(dns, |r, node| Some(r.each(node, values::resolver)));
    "network.ca_certs", Texts, "Files of certificate authorities to trust beside the usual ones.",
        |r, node| r.ca_certs(node);
    "network.inspect", Texts, "Hosts whose TLS is ended, so that rules can name their methods and paths.",
        set!(inspect, |r, node| r.each(node, fence_core::inspected::Inspected::parse));
    "network.secrets", Texts, "Variables of yours, as NAME@HOST. The sandbox gets a placeholder, and HOST the value.",
        |r, node| r.secrets(node);
    "network.publish", Ports, "Ports of the sandbox's to offer on the host, as [ADDR:][HOSTPORT:]PORT.",
        set!(publish, |r, node| r.each(node, Publish::parse));

    "container.image", Text, "The image to run.",
        set!(image, values::image);
    "container.base_image", Text, "The image to build on.",
        set!(base_image, values::image);
    "container.packages", Texts, "System packages to install in the image.",
        set!(packages, |r, node| r.items(node).iter().filter_map(|item| r.parsed(item, values::packages)).flatten().collect());
    "container.keep", Flag, "Whether the stopped container is left to be looked at.",
        set!(keep);
    "container.no_new_privileges", Flag, "Whether setuid programs are kept from gaining privileges.",
        set!(no_new_privileges);
    "container.readonly_root", Flag, "Whether the root file system is read-only.",
        set!(read_only_root);
    "container.read_only_root", Flag, "The same as readonly_root. If either is true, it is.",
        set!(read_only_root, |r, node| r.flag(node).max(r.settings().read_only_root));
    "container.seccomp_profile", Text, "default, unconfined, or the path of a JSON profile.",
        set!(seccomp, |r, node| r.seccomp(node));

    "limits.memory", Amount, "The most memory, as in 512m or 2G.",
        set!(caps.memory, values::memory);
    "limits.cpus", Amount, "The most processor time, in cores.",
        set!(caps.cpus, values::cpus);
    "limits.pids", Amount, "The most processes and threads.",
        set!(caps.pids, values::pids);
    "limits.shm_size", Amount, "The size of /dev/shm.",
        set!(caps.shm_size, values::shm_size);
    "limits.timeout", Amount, "How long the command may run, as in 90s or 1h30m.",
        set!(timeout, values::duration);
};

impl Key {
    /// Its section, which is empty at the top level, and its own name.
    pub fn parts(&self) -> (&'static str, &'static str) {
        self.path.split_once('.').unwrap_or(("", self.path))
    }
}

/// What may stand in a section. At the top level, that includes the sections.
pub fn within(section: &str) -> Vec<&'static str> {
    let names = KEYS.iter().filter_map(|key| match key.parts() {
        (own, name) if own == section => Some(name),
        (own, _) => section.is_empty().then_some(own),
    });
    let mut names: Vec<_> = names.collect();
    names.sort_unstable();
    names.dedup();
    names
}

pub fn is_known(name: &str) -> bool {
    let in_entries = [&MOUNT[..], &ENV, &PASSTHROUGH, &HOME];
    KEYS.iter()
        .any(|key| key.path.split('.').any(|part| part == name))
        || in_entries.iter().any(|names| names.contains(&name))
}
