//! `fence login`.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;

use crate::failure::Failure;
use crate::output::{self, shown};
use crate::resolve::{self, Mode};
use crate::{profiles, supervisor};

#[derive(clap::Args)]
pub struct Args {
    /// The agent: claude-code, codex, gemini or pi
    profile: String,
    /// Allow a further host during the sign-in
    #[arg(long, value_name = "RULE")]
    allow: Vec<String>,
    /// Where to run the sign-in, as for `fence run`
    #[arg(long, value_parser = ["auto", "native", "docker", "podman"])]
    backend: Option<String>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let agent = profiles::find(&args.profile)?;
    let Some(login) = &agent.login else {
        return Err(Failure::usage(format_args!(
            "the profile {} has no sign-in\n{}",
            agent.name,
            agent.how_to_get_a_key()
        )));
    };
    let folder = agent.login_folder().ok_or_else(|| {
        Failure::config("there is nowhere to keep the login\nset HOME or XDG_STATE_HOME")
    })?;
    let made = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder);
    made.map_err(|error| Failure::other(format_args!("cannot make {}: {error}", shown(&folder))))?;

    let mut words = vec!["--no-config", "--no-cwd", "--ephemeral-home", "--exec"];
    words.extend(["--profile", agent.name]);
    words.extend(login.presets.iter().flat_map(|name| ["--preset", name]));
    words.extend(args.allow.iter().flat_map(|rule| ["--allow", rule]));
    words.extend(args.backend.iter().flat_map(|name| ["--backend", name]));
    words.push("--");
    words.extend(login.command);
    let outcome = resolve::plan_from(&words, Mode::Run).and_then(|plan| {
        output::say(login.how);
        supervisor::run(&plan)?.exit()
    });

    // Only an empty folder goes, which would otherwise cover each sandbox's own.
    let left_nothing = fs::remove_dir(&folder).is_ok();
    match outcome {
        Ok(0) if left_nothing => output::say("the sign-in stored nothing"),
        Ok(0) => output::say(format_args!(
            "every {} sandbox now shares {}; remove that folder to sign out",
            agent.name,
            shown(&folder)
        )),
        _ => {}
    }
    outcome
}
