//! `fence run`.

use fence_config::failure::Failure;
use fence_config::rules;
use fence_config::spec::{BackendSpec, ContainerSpec, ImageSource, Recipe, RunSpec};
use fence_core::ruleset::Ruleset;
use fence_runtime::backend::container;
use fence_runtime::{messages, supervisor};

use crate::args::{Print, RunArgs};
use crate::dry_run;
use crate::resolve::{self, Mode, Request};
use crate::ui::output;

pub type Args = RunArgs;

pub fn run(args: RunArgs) -> Result<u8, Failure> {
    if args.only_prints() {
        return print(args.request()?, &args.print);
    }
    let spec = resolve::resolve(args.request()?, Mode::Run)?.spec;
    start(&spec, spec.settings.detach())
}

pub fn start(spec: &RunSpec, detach: bool) -> Result<u8, Failure> {
    if !detach {
        return supervisor::run(spec)?.exit();
    }
    let id = match supervisor::run_detached(spec)? {
        Ok(id) => id,
        Err(code) => return Ok(code),
    };
    if !spec.quiet {
        messages::say(format_args!(
            "the run goes on: `fence resume {id}` returns to it, and `fence stop {id}` ends it"
        ));
    }
    output::print(format_args!("{id}\n"))
}

pub fn print(request: Request, print: &Print) -> Result<u8, Failure> {
    let resolved = resolve::resolve(request, Mode::Look)?;
    let spec = resolved.spec;
    if (print.print_policy || print.print_ruleset)
        && resolved.unlearned.is_empty()
        && !resolved.is_offline
    {
        resolve::require_rules(&spec.policy)?;
    }
    output::print(if print.print_policy {
        let budget = (spec.settings.max_upload).map(|it| format!("max_upload={it}\n"));
        let tools = (spec.settings.denies_provider_tools()).then_some("provider_tools=deny\n");
        rules::print(&spec.policy) + &budget.unwrap_or_default() + tools.unwrap_or_default()
    } else if print.print_ruleset {
        Ruleset::new(&spec.policy, true).to_string()
    } else if print.print_entrypoint {
        dry_run::entrypoint(&spec)
    } else if print.print_containerfile {
        containerfile(&spec.backend)?
    } else {
        dry_run::describe(&spec)?
    })
}

fn containerfile(backend: &BackendSpec) -> Result<String, Failure> {
    match backend {
        BackendSpec::Container(ContainerSpec {
            image: ImageSource::Built(recipe),
            ..
        }) => Ok(container::containerfile(recipe)),
        BackendSpec::Container(_) => Err(Failure::usage(
            "a named image is run as it is, so there is no Containerfile\nto build on it, use --base-image",
        )),
        BackendSpec::Native => {
            messages::say(
                "note: this sandbox is native; --backend docker or podman would build this",
            );
            Ok(container::containerfile(&Recipe::default()))
        }
    }
}
