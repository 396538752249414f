//! The real clients, each set to a registry as its user would set it.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::registry::Registry;
use crate::harness::{Outcome, PATH, World, need_program};

/// Every password and token.
pub const SECRET: &str = "s3cr3t";

#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    Pip,
    Cargo,
    Npm,
    Apt,
}

impl Client {
    pub fn preset(self) -> &'static str {
        ["pypi", "cargo", "npm", "apt"][self as usize]
    }

    /// What its probe fetches.
    pub fn probed(self) -> &'static str {
        ["six", "cfg-if", "is-number", "base-files"][self as usize]
    }

    /// Fetches the package `wanted`, with no cache and no word of a registry.
    pub fn script(self) -> &'static str {
        match self {
            Self::Pip => {
                "pip3 install -q --no-cache-dir --disable-pip-version-check --no-input \
                 --retries 0 --target /tmp/t wanted && test -f /tmp/t/wanted.py"
            }
            Self::Cargo => {
                "cargo init -q --vcs none ~/p && cd ~/p && echo 'wanted = \"1\"' >>Cargo.toml && \
                 CARGO_NET_RETRY=0 cargo fetch && ls ~/.cargo/registry/cache/*/wanted-1.0.0.crate"
            }
            Self::Npm => {
                "cd && npm install --no-audit --no-update-notifier --fetch-retries 0 wanted && \
                 test -f node_modules/wanted/package.json"
            }
            Self::Apt => {
                "cd && mkdir -p l/partial c/archives/partial && : >s && \
                 set -- -o Dir::State::Lists=$PWD/l -o Dir::State::Status=$PWD/s \
                 -o Dir::Cache=$PWD/c -o Acquire::Retries=0 && \
                 apt-get \"$@\" update && apt-get \"$@\" download wanted && test -f wanted_1_all.deb"
            }
        }
    }
}

/// A user with one client, and the registries.
pub struct User<'a> {
    pub world: &'a World,
    pub registry: Registry,
    pub client: Client,
}

impl<'a> User<'a> {
    pub fn new(world: &'a World, client: Client) -> Self {
        match client {
            Client::Pip => need_program("pip3"),
            Client::Cargo => install_cargo(world),
            Client::Npm => need_program("npm"),
            Client::Apt => need_program("apt-get"),
        }
        Self {
            world,
            registry: Registry::start(world),
            client,
        }
    }

    /// Returns the file. With `signed_in`, it has credentials, in the client's usual way.
    pub fn configure(&self, origin: &str, signed_in: bool) -> PathBuf {
        let (world, ca) = (self.world, self.registry.ca.display());
        let secret = |text: String| if signed_in { text } else { String::new() };
        let host = origin.trim_start_matches("https://");
        let url = format!("https://{}{host}", secret(format!("me:{SECRET}@")));
        let (file, text) = match self.client {
            Client::Pip => (
                ".config/pip/pip.conf",
                format!("[global]\nindex-url = {url}/pip/\ncert = {ca}\n"),
            ),
            Client::Cargo => (
                ".cargo/config.toml",
                format!(
                    "http.cainfo = '{ca}'\nsource.crates-io.replace-with = 'corp'\n\
                     [registries.corp]\nindex = 'sparse+{origin}/cargo/'\n{}",
                    secret(format!("token = '{SECRET}'\n"))
                ),
            ),
            Client::Npm => (
                ".npmrc",
                format!(
                    "registry={origin}/npm/\ncafile={ca}\n{}",
                    secret(format!("//{host}/npm/:_authToken={SECRET}\n"))
                ),
            ),
            Client::Apt => {
                let line = format!("deb [trusted=yes] {url}/apt ./\n");
                let list = world.write(world.outside("etc/sources.list"), line);
                let text = format!(
                    "Dir::Etc::SourceList \"{}\";\nDir::Etc::SourceParts \"/dev/null\";\n\
                     Acquire::https::CaInfo \"{ca}\";\n",
                    list.display()
                );
                return world.write(world.outside("etc/apt.conf"), text);
            }
        };
        world.write(world.home.join(file), text)
    }

    /// `fence`, with `words` split at spaces. Its own files are under the home, beside the clients'.
    pub fn command(&self, words: &str) -> Command {
        let world = self.world;
        let mut command = world.command(world.binary());
        command.env_remove("XDG_CONFIG_HOME");
        command.env("APT_CONFIG", world.outside("etc/apt.conf"));
        let tools = world.outside("tools/bin");
        command.env("PATH", format!("{}:{PATH}", tools.display()));
        command.args(words.split_whitespace());
        command
    }

    pub fn fence(&self, words: &str) -> Outcome {
        self.world.spawn(&mut self.command(words)).wait()
    }

    /// `words` are the verb and its flags.
    pub fn sandboxed(&self, words: &str) -> Command {
        let mut command = self.command(words);
        let log = self.world.outside("events");
        let _ = std::fs::remove_file(&log);
        command
            .arg("--log")
            .arg(log)
            .args(["--ephemeral-home", "--exec", "--", "sh", "-c"]);
        command
    }

    pub fn sh(&self, words: &str, script: &str) -> Outcome {
        self.world.spawn(self.sandboxed(words).arg(script)).wait()
    }

    pub fn fetch(&self, words: &str) -> Outcome {
        self.sh(words, self.client.script())
    }

    pub fn presets_dir(&self) -> PathBuf {
        self.world.home.join(".config/fence/presets")
    }

    pub fn pins(&self) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.presets_dir()).into_iter().flatten();
        let paths = entries.map(|entry| entry.unwrap().path());
        paths.filter(|path| path.is_file()).collect()
    }

    /// The rules of the only pin.
    #[track_caller]
    pub fn pinned(&self) -> Vec<String> {
        let pins = self.pins();
        assert_eq!(pins.len(), 1, "{pins:?}");
        rules_in(&pins[0])
    }
}

pub fn rules_in(file: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(file).unwrap();
    assert!(text.starts_with("# fence-allow: 1\n"), "{text}");
    let words = fence_core::allowfile::split(&text).unwrap();
    words.into_iter().map(|word| word.text).collect()
}

/// The toolchain that built the tests may be in a home that the caller cannot enter.
fn install_cargo(world: &World) {
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap();
    if toolchain == Path::new("/usr") {
        return;
    }
    let script = "mkdir -p \"$0/bin\" \"$0/lib\" && \
                  for file in bin/cargo bin/rustc lib/*.so*; do \
                  ln \"$file\" \"$0/$file\" 2>/dev/null || cp \"$file\" \"$0/$file\" || exit; done";
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(world.outside("tools"));
    assert!(shell.current_dir(toolchain).status().unwrap().success());
}
