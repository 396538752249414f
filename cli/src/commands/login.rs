//! `fence login`.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::profiles;
use fence_config::rules::RuleList;
use fence_config::spec::Home;
use fence_runtime::{messages, supervisor};

use crate::args::{SettingFlags, selection};
use crate::resolve::{self, Mode, Request};

#[derive(clap::Args)]
pub struct Args {
    /// The agent: claude-code, codex, gemini or pi
    profile: String,
    #[command(flatten)]
    settings: SettingFlags<LoginFlags>,
}

selection!(
    LoginFlags,
    |flag| ["--allow", "--backend"].contains(&flag.name),
    |arg| arg.help_heading(None)
);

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

    let outcome = args.settings.request().and_then(|mut request| {
        let settings = &mut request.flags.settings;
        settings.profile = Some(agent.name.to_owned());
        (settings.has_workspace, settings.home) = (Some(false), Some(Home::Ephemeral));
        settings.rules.splice(
            ..0,
            login
                .presets
                .iter()
                .map(|name| RuleList::Presets.entries(name)),
        );
        let words = login.command.iter().map(Into::into).collect();
        let request = Request {
            words,
            exec: true,
            no_config: true,
            ..request
        };
        let plan = resolve::resolve(request, Mode::Run)?.spec;
        messages::say(login.how);
        supervisor::run(&plan)?.exit()
    });

    // Only an empty folder goes, which would otherwise cover each sandbox's own.
    let left_nothing = fs::remove_dir(&folder).is_ok();
    match outcome {
        Ok(0) if left_nothing => messages::say("the sign-in stored nothing"),
        Ok(0) => messages::say(format_args!(
            "every {} sandbox now shares {}; remove that folder to sign out",
            agent.name,
            shown(&folder)
        )),
        _ => {}
    }
    outcome
}
