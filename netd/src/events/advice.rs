//! What to advise for a refusal. A look-up names no port, and a registry has several hosts, so the
//! narrowest rule alone would often lead to a second refusal. No verdict depends on this.

use fence_core::name::Name;
use fence_core::text::shell_word;
use fence_core::verdict::{Reason, Refusal, Via};
use fence_protocol::Refused;

const SSH_PORT: u16 = 22;

/// Clients that never speak to a web port, with the port that they use by default.
const USUAL_PORTS: [(u16, &[&str]); 4] = [
    (SSH_PORT, &["ssh", "ssh-keyscan", "dbclient"]),
    (3306, &["mysql", "mysqldump", "mariadb", "mariadb-dump"]),
    (5432, &["psql", "pg_dump", "pg_restore", "pg_isready"]),
    (6379, &["redis-cli", "valkey-cli"]),
];

/// A preset, and the clients whose registry it learns.
const PACKAGE_CLIENTS: [(&str, &[&str]); 5] = [
    ("cargo", &["cargo"]),
    ("conda", &["conda", "mamba", "micromamba"]),
    ("go", &["go"]),
    ("npm", &["npm", "pnpm", "yarn", "bun"]),
    ("pypi", &["pip", "pip3", "uv"]),
];

pub struct Advice<'a> {
    refusal: &'a Refusal,
    /// As the summary lists it.
    pub row: Refused,
}

impl<'a> Advice<'a> {
    /// Whether the advice may differ from one program to another.
    pub fn needs_program(refusal: &Refusal) -> bool {
        unlisted_name(refusal).is_some()
    }

    pub fn new(refusal: &'a Refusal, program: Option<String>) -> Self {
        let mut row = Refused::once(refusal, program);
        if let Some(name) = unlisted_name(refusal).filter(|_| row.suggestion.is_some()) {
            let program = row.program.as_deref().unwrap_or_default();
            match usual_port(program).filter(|_| refusal.via == Via::Dns) {
                Some(SSH_PORT) => row.suggestion = Some(format!("ssh://{name}")),
                Some(port) => row.suggestion = Some(format!("tcp://{name}:{port}")),
                None => row.preset = preset(program).map(str::to_owned),
            }
        }
        Self { refusal, row }
    }

    pub fn for_user(&self) -> String {
        self.reworded(self.refusal.to_string())
    }

    pub fn for_program(&self) -> String {
        self.reworded(self.refusal.for_program())
    }

    /// Puts this advice in place of the refusal's own.
    fn reworded(&self, line: String) -> String {
        let (Some(own), Some(rule), Some(flags)) = (
            self.refusal.suggestion(),
            &self.row.suggestion,
            self.row.flags(),
        ) else {
            return line;
        };
        let (own, rule) = (shell_word(&own), shell_word(rule));
        let command = match &self.row.preset {
            Some(preset) => format!("fence allow preset:{preset}, or else fence allow {rule}"),
            None => format!("fence allow {rule}"),
        };
        line.replace(&format!("--allow {own}"), &flags)
            .replace(&format!("fence allow {own}"), &command)
    }
}

fn unlisted_name(refusal: &Refusal) -> Option<&Name> {
    let name = refusal.name.as_ref().filter(|it| !it.is_localhost());
    name.filter(|_| refusal.reason == Reason::Unlisted)
}

pub fn usual_port(program: &str) -> Option<u16> {
    let found = USUAL_PORTS.iter().find(|(_, all)| all.contains(&program));
    found.map(|(port, _)| *port)
}

fn preset(program: &str) -> Option<&'static str> {
    // npm calls itself `npm install`, and pip may be `pip3.12`.
    let program = program.split([' ', '.']).next().unwrap_or_default();
    let found = PACKAGE_CLIENTS.iter().find(|it| it.1.contains(&program));
    found.map(|(preset, _)| *preset)
}
