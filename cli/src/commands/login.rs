//! `fence login`.

use std::fs;

use fence_config::failure::Failure;
use fence_config::paths::{self, shown};
use fence_config::profiles;
use fence_config::rules::RuleList;
use fence_config::spec::Home;
use fence_runtime::{messages, state, supervisor};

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
    // An agent leaves files there even if the sign-in is given up, and the folder covers each
    // sandbox's own. The mark outlives a fence that is killed.
    let mark = profiles::unfinished_mark(&folder);
    let is_first = profiles::login_mount(agent.name).is_none();
    let made = paths::make_private_dir(folder.parent().expect("it lies in the state"))
        .and_then(|()| {
            if is_first {
                fs::write(&mark, "")
            } else {
                Ok(())
            }
        })
        .and_then(|()| paths::make_private_dir(&folder));
    made.map_err(|error| Failure::other(format_args!("cannot make {}: {error}", shown(&folder))))?;

    let outcome = args.settings.request().and_then(|mut request| {
        let settings = &mut request.flags.settings;
        settings.profile = Some(agent.name.to_owned());
        (settings.has_workspace, settings.home) = (Some(false), Some(Home::Ephemeral));
        settings.host_config = Some(false);
        let presets = login.presets.iter().map(|it| RuleList::Presets.entries(it));
        settings.rules.splice(..0, presets);
        request.words = login.command.iter().map(Into::into).collect();
        (request.exec, request.no_config) = (true, true);
        let mut plan = resolve::resolve(request, Mode::Run)?.spec;
        let own = profiles::sign_in_mount(agent).filter(|_| is_first);
        plan.files.mounts.splice(..0, own);
        messages::say(login.how);
        supervisor::run(&plan)?.exit()
    });

    let is_given_up = is_first && !matches!(outcome, Ok(0));
    let is_gone = match is_given_up {
        true => state::remove_tree(&folder).is_ok(),
        // Only an empty folder goes.
        false => fs::remove_dir(&folder).is_ok(),
    };
    if is_first && (is_gone || !is_given_up) {
        let cannot =
            |error| Failure::other(format_args!("cannot remove {}: {error}", shown(&mark)));
        fs::remove_file(&mark).map_err(cannot)?;
    }
    match outcome {
        Ok(0) if is_gone => messages::say("the sign-in stored nothing"),
        Ok(0) => messages::say(format_args!(
            "every {} sandbox now shares {}, in place of its own settings and history\nremove that folder to sign out, and to have those back",
            agent.name,
            shown(&folder)
        )),
        _ if is_given_up => messages::say("the sign-in did not finish, so nothing of it is kept"),
        _ => {}
    }
    outcome
}
