//! `fence login`.

use fence_config::failure::Failure;
use fence_config::paths::{self, shown};
use fence_config::profiles;
use fence_config::rules::RuleList;
use fence_config::spec::Home;
use fence_runtime::{messages, supervisor};

use crate::args::{SettingFlags, selection};
use crate::resolve::{self, Mode};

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
            profiles::how_to_get_a_key(agent)
        )));
    };
    let folder = profiles::login_folder(agent).ok_or_else(|| {
        Failure::config("there is nowhere to keep the login\nset HOME or XDG_STATE_HOME")
    })?;
    let made = paths::make_private_dir(&folder);
    made.map_err(|error| Failure::other(format_args!("cannot make {}: {error}", shown(&folder))))?;

    let outcome = args.settings.request().and_then(|mut request| {
        let settings = &mut request.flags.settings;
        settings.profile = Some(agent.name.to_owned());
        (settings.has_workspace, settings.home) = (Some(false), Some(Home::Ephemeral));
        let presets = login.presets.iter().map(|it| RuleList::Presets.entries(it));
        settings.rules.splice(..0, presets);
        request.words = login.command.iter().map(Into::into).collect();
        (request.exec, request.no_config) = (true, true);
        let plan = resolve::resolve(request, Mode::Run)?.spec;
        messages::say(login.how);
        supervisor::run(&plan)?.exit()
    });

    // Only an empty folder goes, which would otherwise cover each sandbox's own.
    let left_nothing = std::fs::remove_dir(&folder).is_ok();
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
