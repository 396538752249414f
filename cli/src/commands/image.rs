//! `fence image`.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal};
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_runtime::messages;
use fence_runtime::own_image::{self, COPYRIGHT, DEFAULT_NAME, Name};

#[derive(clap::Args)]
pub struct Args {
    /// The archive to write, for `docker load`, `podman load` or `ctr image import`; - is stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,

    /// The image's name
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAME, value_parser = Name::parse)]
    tag: Name,

    /// Carry this as fence's copyright file: `make package` gives one that covers the crates too
    #[arg(long, value_name = "FILE", hide = true)]
    copyright: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<u8, Failure> {
    let to_stdout = args.output == Path::new("-");
    if to_stdout && io::stdout().is_terminal() {
        return Err(Failure::usage(
            "the image is not for a terminal\nname a file, or pipe it to `docker load`",
        ));
    }
    let root = match &args.copyright {
        Some(path) => {
            own_image::root_with(&[(COPYRIGHT, &fs::read(path).map_err(cannot("read", path))?)])
        }
        None => own_image::root(),
    }?;
    let written = match to_stdout {
        true => own_image::write_archive(&root, &args.tag, BufWriter::new(io::stdout())),
        false => File::create(&args.output)
            .and_then(|file| own_image::write_archive(&root, &args.tag, BufWriter::new(file))),
    };
    written.map_err(cannot("write", &args.output))?;
    if !to_stdout {
        messages::say(format_args!(
            "wrote {} to {}",
            args.tag,
            shown(&args.output)
        ));
    }
    Ok(0)
}

fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::other(format_args!("cannot {verb} {}: {error}", shown(path)))
}
