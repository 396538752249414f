//! `fence run`.

use fence_core::ruleset::Ruleset;

use crate::args::{Print, RunArgs};
use crate::backend::{Backend, ContainerSpec, ImageSource, Recipe, container};
use crate::failure::Failure;
use crate::resolve::{self, Mode, Request};
use crate::{config, dry_run, output, supervisor};

pub type Args = RunArgs;

pub fn run(args: RunArgs) -> Result<u8, Failure> {
    run_or_print(args.request()?, &args.print)
}

pub fn run_or_print(request: Request, print: &Print) -> Result<u8, Failure> {
    if *print == Print::default() {
        return supervisor::run(&resolve::resolve(request, Mode::Run)?.spec)?.exit();
    }
    let Print {
        print_policy,
        print_ruleset,
        print_entrypoint,
        print_containerfile,
        ..
    } = *print;
    let resolved = resolve::resolve(request, Mode::Look)?;
    let plan = resolved.spec;
    if (print_policy || print_ruleset) && resolved.unlearned.is_empty() {
        resolve::require_rules(&plan.policy)?;
    }
    output::print(if print_policy {
        config::rules::print(&plan.policy)
    } else if print_ruleset {
        Ruleset::new(&plan.policy, true).to_string()
    } else if print_entrypoint {
        dry_run::entrypoint(&plan)
    } else if print_containerfile {
        containerfile(&plan.backend)?
    } else {
        dry_run::describe(&plan)?
    })
}

fn containerfile(backend: &Backend) -> Result<String, Failure> {
    match backend {
        Backend::Container(ContainerSpec {
            image: ImageSource::Built(recipe),
            ..
        }) => Ok(container::containerfile(recipe)),
        Backend::Container(_) => Err(Failure::usage(
            "a named image is run as it is, so there is no Containerfile\nto build on it, use --base-image",
        )),
        Backend::Native => {
            output::say(
                "note: this sandbox is native; --backend docker or podman would build this",
            );
            Ok(container::containerfile(&Recipe::default()))
        }
    }
}
