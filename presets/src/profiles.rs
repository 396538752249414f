//! The agents that have a profile. Each has an Agentfile template in `profiles/`,
//! and a script there that installs it in an image.

pub struct Agent {
    pub name: &'static str,
    pub program: &'static str,
    /// Passed if set.
    pub keys: &'static [&'static str],
    /// Its keys and presets are those of the `PROVIDERS` whose key is set.
    pub takes_any_provider: bool,
    pub always_an_image: bool,
    pub login: Option<Login>,
    /// How to start it, for `fence init` to say.
    pub usage: &'static str,
    template: &'static str,
    /// The parts of its build script.
    build: &'static [&'static str],
}

/// The agent's own sign-in, by a flow that needs no port on the host.
pub struct Login {
    /// Where the agent keeps it, under the home.
    pub folder: &'static str,
    pub command: &'static [&'static str],
    /// Needed besides the profile's own.
    pub presets: &'static [&'static str],
    pub how: &'static str,
}

/// Where each key is sent, for an Agentfile to offer it as a secret.
const KEY_HOSTS: [(&str, &str); 7] = [
    ("ANTHROPIC_API_KEY", "api.anthropic.com"),
    ("CLAUDE_CODE_OAUTH_TOKEN", "api.anthropic.com"),
    ("CODEX_API_KEY", "api.openai.com"),
    ("OPENAI_API_KEY", "api.openai.com"),
    ("GEMINI_API_KEY", "generativelanguage.googleapis.com"),
    ("MISTRAL_API_KEY", "api.mistral.ai"),
    ("OPENROUTER_API_KEY", "openrouter.ai"),
];

/// A key's variable, and the preset of the service that takes it.
pub const PROVIDERS: [(&str, &str); 5] = [
    ("ANTHROPIC_API_KEY", "anthropic"),
    ("OPENAI_API_KEY", "openai"),
    ("GEMINI_API_KEY", "google-ai"),
    ("MISTRAL_API_KEY", "mistral"),
    ("OPENROUTER_API_KEY", "openrouter"),
];

const HOST_FILES: &str = include_str!("../profiles/host-files.yaml");
const NODE: &str = include_str!("../profiles/node.build");
const INSTALL_PI: &str = "npm install -g @earendil-works/pi-coding-agent";
const USAGE: &str = "fence run for a session, or fence run -- \"PROMPT\" for one answer";
const PASTE: &str = "open the link in your browser, and paste the code here";

pub const AGENTS: &[Agent] = &[
    Agent {
        name: "claude-code",
        program: "claude",
        keys: &["ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"],
        takes_any_provider: false,
        always_an_image: false,
        login: Some(Login {
            folder: ".claude",
            command: &["claude", "auth", "login"],
            presets: &[],
            how: PASTE,
        }),
        usage: USAGE,
        template: include_str!("../profiles/claude-code.yaml"),
        build: &[include_str!("../profiles/claude-code.build")],
    },
    Agent {
        name: "codex",
        program: "codex",
        keys: &["CODEX_API_KEY", "OPENAI_API_KEY"],
        takes_any_provider: false,
        always_an_image: false,
        login: Some(Login {
            folder: ".codex",
            command: &["codex", "login", "--device-auth"],
            presets: &[],
            how: "open the link in your browser, and enter the code there",
        }),
        usage: USAGE,
        template: include_str!("../profiles/codex.yaml"),
        build: &[NODE, "npm install -g @openai/codex"],
    },
    Agent {
        name: "gemini",
        program: "gemini",
        keys: &["GEMINI_API_KEY"],
        takes_any_provider: false,
        always_an_image: false,
        login: Some(Login {
            folder: ".gemini",
            command: &["env", "NO_BROWSER=true", "gemini"],
            presets: &[],
            how: "choose to sign in with Google, open the link, paste the code here, then type /quit",
        }),
        usage: USAGE,
        template: include_str!("../profiles/gemini.yaml"),
        build: &[NODE, "npm install -g @google/gemini-cli"],
    },
    Agent {
        name: "pi",
        program: "pi",
        keys: &[],
        takes_any_provider: true,
        always_an_image: false,
        login: Some(Login {
            folder: ".pi",
            command: &["pi"],
            presets: &["anthropic", "copilot", "google-ai", "openai"],
            how: "type /login, follow the steps, then type /quit; later runs need the provider's --preset",
        }),
        usage: USAGE,
        template: include_str!("../profiles/pi.yaml"),
        build: &[NODE, INSTALL_PI],
    },
    Agent {
        name: "aider",
        program: "aider",
        keys: &[],
        takes_any_provider: true,
        always_an_image: false,
        login: None,
        usage: USAGE,
        template: include_str!("../profiles/aider.yaml"),
        build: &[include_str!("../profiles/aider.build")],
    },
    Agent {
        name: "ai-sandbox",
        program: "pi",
        keys: &[],
        takes_any_provider: false,
        always_an_image: true,
        login: None,
        usage: "fence run --env NAME --allow HOST, or list the hosts in .ai-sandbox/allow",
        template: include_str!("../profiles/ai-sandbox.yaml"),
        build: &[
            include_str!("../profiles/ai-sandbox.build"),
            NODE,
            INSTALL_PI,
        ],
    },
];

pub fn get(name: &str) -> Option<&'static Agent> {
    let name = if name == "codex-cli" { "codex" } else { name };
    AGENTS.iter().find(|agent| agent.name == name)
}

impl Agent {
    /// As TOML: what is brought of the user's own configuration of this agent, if anything is.
    pub fn host_config(&self) -> Option<&'static str> {
        match self.name {
            "claude-code" => Some(include_str!("../profiles/claude-code.host.toml")),
            "codex" => Some(include_str!("../profiles/codex.host.toml")),
            "gemini" => Some(include_str!("../profiles/gemini.host.toml")),
            _ => None,
        }
    }

    /// For an agent that is on the host, the build is left in as a comment.
    pub fn agentfile(&self, on_host: bool, keys: &[&str], presets: &[&str]) -> String {
        // A second `workspace` key would be an error.
        let footer = include_str!("../profiles/footer.yaml");
        let footer = match self.template.contains("\nworkspace:") {
            true => footer.replace("# workspace:\n#  ", "# Under `workspace` above, add:\n#  "),
            false => footer.to_owned(),
        };
        let mut secrets =
            String::from_iter(key_hosts(keys).map(|(key, host)| format!("\n  #   - {key}@{host}")));
        if secrets.is_empty() {
            secrets.push_str("\n  #   - EXAMPLE_API_KEY@api.example.com");
        }
        self.fill(
            &[self.template, &footer, HOST_FILES].concat(),
            on_host,
            keys,
        )
        .replace(" @SECRETS@", &secrets)
        .replace("@PRESETS@", &presets.join(", "))
    }

    /// For `fence init --strict`: `keys` are secrets, and only their hosts are open. It needs a key that fence knows.
    pub fn strict_agentfile(&self, on_host: bool, keys: &[&str]) -> Option<String> {
        key_hosts(keys).next()?;
        let secrets =
            String::from_iter(key_hosts(keys).map(|(key, host)| format!("\n    - {key}@{host}")));
        let mut rules = Vec::from_iter(
            key_hosts(keys).map(|(_, host)| format!("\n    - https://{host} upload=unlimited")),
        );
        rules.dedup();
        let (start, _) = self.template.split_once("\nnetwork:")?;
        // Or it would offer these tools in every request, and ask another host for its list of models.
        let start = start.replace(
            "exec codex ",
            "exec codex -c web_search=disabled -c features.image_generation=false \\\n        \
             -c features.api_key_model_discovery=false ",
        );
        let text = [
            &start,
            "\n",
            include_str!("../profiles/strict.yaml"),
            HOST_FILES,
        ]
        .concat();
        let text = self
            .fill(&text, on_host, &[])
            .replace(" @SECRETS@", &secrets);
        Some(text.replace(" @RULES@", &rules.concat()))
    }

    fn fill(&self, template: &str, on_host: bool, keys: &[&str]) -> String {
        let (why, prefix) = match on_host {
            true => (
                "The host's own agent runs. To install it in an image instead, uncomment these.",
                "# ",
            ),
            false => ("Runs as root when the image is built.", ""),
        };
        let script = self.build.iter().flat_map(|part| part.lines());
        let build: String = ["image_scope: shared", "build_script: |", "  set -eu"]
            .map(str::to_owned)
            .into_iter()
            .chain(script.map(|line| format!("  {line}")))
            .map(|line| format!("\n  {prefix}{line}"))
            .collect();
        let mut passed: String = keys
            .iter()
            .map(|key| format!("\n    - {{name: {key}, required: false}}"))
            .collect();
        if passed.is_empty() {
            passed.push_str(" []");
        }
        template
            .replace("@BUILD@", &format!("# {why}{build}"))
            .replace(" @KEYS@", &passed)
    }
}

fn key_hosts(keys: &[&str]) -> impl Iterator<Item = (&'static str, &'static str)> {
    KEY_HOSTS.into_iter().filter(|(key, _)| keys.contains(key))
}
