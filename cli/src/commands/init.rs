//! `fence init`.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use fence_config::failure::Failure;
use fence_config::paths::{self, AGENTFILE};
use fence_config::{edit, layers, profiles};
use fence_runtime::messages;

use crate::resolve::{self, Mode, Request};

#[derive(clap::Args)]
pub struct Args {
    /// The agent: claude-code, codex, gemini, pi, aider or ai-sandbox
    #[arg(long, value_name = "NAME", default_value = "claude-code")]
    profile: String,

    /// Keep the key outside, deny the provider's own tools, limit uploads, and work in a private copy
    #[arg(long)]
    strict: bool,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let agent = profiles::find(&args.profile)?;
    let here = paths::current_dir()?;
    // The user's defaults may ask for a container.
    let request = Request {
        no_config: true,
        quiet: true,
        ..Request::default()
    };
    let defaults = resolve::resolve(request, Mode::Look)?.spec;
    let load = if args.strict {
        profiles::load_strict
    } else {
        profiles::load
    };
    let profile = load(agent.name, defaults.backend.is_native())?;
    let own = layers::profile(agent.name, &profile.agentfile, &here);
    edit::trusting(&here, None, own, || {
        create(&here.join(AGENTFILE), &profile.agentfile).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Failure::config(
                "there is an Agentfile here already\nedit it, or move it away and run fence init again",
            ),
            _ => Failure::other(format_args!("cannot write {AGENTFILE}: {error}")),
        })
    })?;

    messages::say(format_args!("wrote {AGENTFILE}, for {}", agent.name));
    messages::say(match profile.is_native {
        true => format!("it runs the {} that this host has", agent.program),
        false => "the first run builds an image, with Docker or Podman".to_owned(),
    });
    profile.notes.iter().for_each(resolve::tell);
    if args.strict {
        messages::say(format_args!(
            "next: {}\nthen: fence diff, and fence apply",
            agent.usage
        ));
        return Ok(0);
    }
    messages::say(
        "the agent will change this directory; to see its work first, pass --copy, or set workspace.copy in the file",
    );
    messages::say(profiles::next_steps(agent));
    Ok(0)
}

/// Fails if anything is at `path`, even a link that leads nowhere. Leaves no half-written file.
pub(super) fn create(path: &Path, text: &str) -> io::Result<()> {
    File::create_new(path)?
        .write_all(text.as_bytes())
        .inspect_err(|_| drop(fs::remove_file(path)))
}
