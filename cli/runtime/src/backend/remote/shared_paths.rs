//! Which of the caller's files a remote engine can mount. Docker Desktop shares them with its
//! virtual machine. Another host does not, and may have something else at the same path.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::shown;
use fence_config::spec::{Home, Mount, RunSpec};
use fence_protocol::handover::HOME;

use super::spelling;
use crate::backend::container::contents::Contents;
use crate::backend::container::engine::Engine;
use crate::backend::container::image::Image;
use crate::messages;
use crate::state::Run;
use crate::workspace::{self, Layout};

/// Where the probe's container, which never runs, has the path.
const PLACE: &str = "/probed";

pub struct SharedPaths {
    /// With no links in it. What is mounted from here is copied to the netd container's volume.
    pub scratch: PathBuf,
    pub home: bool,
    /// Whether the sandbox has any directory of the caller's, the home included.
    pub any: bool,
    pub warnings: Vec<String>,
}

impl SharedPaths {
    /// Fails unless the engine sees the workspace and all that the user mounts.
    pub fn of(
        engine: &Engine,
        image: &Image,
        spec: &RunSpec,
        layout: &Layout,
        run: &Run,
    ) -> Result<Self, Failure> {
        let mut shared_paths = Self {
            scratch: run.scratch.canonicalize().map_err(Failure::other)?,
            home: false,
            any: false,
            warnings: Vec::new(),
        };
        let probe = Probe { engine, image, run };
        let mut seen: Vec<&Path> = Vec::new();
        let mut home = None;
        for mount in &layout.mounts {
            if shared_paths.is_home(mount) {
                home = Some(mount);
            } else if !(mount.source.starts_with(&shared_paths.scratch)
                || workspace::is_ssh_agent(mount)
                || seen.iter().any(|outer| mount.source.starts_with(outer)))
            {
                probe.look(mount).map_err(|it| unseen(spec, mount, it))?;
                seen.push(&mount.source);
            }
        }
        shared_paths.home = home.is_some_and(|home| {
            let found = probe.look(home);
            found.inspect_err(|cause| messages::debug(cause)).is_ok()
        });
        shared_paths.any = shared_paths.home || !seen.is_empty();
        if !shared_paths.home && spec.files.home != Home::Ephemeral {
            let line = "the engine cannot mount your saved home directory, so this run uses a temporary one";
            shared_paths.warnings.push(line.to_owned());
        }
        shared_paths.warnings.extend(spelling::check(spec, layout)?);
        Ok(shared_paths)
    }

    /// fence's own, and not a directory that the user mounts there.
    pub fn is_home(&self, mount: &Mount) -> bool {
        let state = fence_config::paths::real_state_dir();
        mount.target == Path::new(HOME) && state.is_ok_and(|it| mount.source.starts_with(it))
    }
}

struct Probe<'a> {
    engine: &'a Engine,
    image: &'a Image,
    run: &'a Run,
}

impl Probe<'_> {
    /// A directory that the sandbox may write must show a file that is made for the purpose.
    /// Anything else is not ours to write, and must have the same time of modification.
    fn look(&self, mount: &Mount) -> io::Result<()> {
        let name = format!("{}{}", workspace::PROBE, self.run.id);
        let marker = mount.source.join(&name);
        let mut contents = Contents::new(self.engine, self.image, &self.run.id);
        contents.mount(&mount.source, PLACE);
        let same = if mount.writable && File::create_new(&marker).is_ok() {
            let found = contents.modified(&format!("{PLACE}/{name}"));
            fs::remove_file(marker)?;
            found?.is_some()
        } else {
            let before = fs::metadata(&mount.source)?.mtime();
            let found = contents.modified(PLACE)?;
            // Engines round it either way.
            let ours = before - 1..=fs::metadata(&mount.source)?.mtime() + 1;
            found.is_some_and(|time| ours.contains(&time.cast_signed()))
        };
        match same {
            true => Ok(()),
            false => Err(io::Error::other("it has something else at that path")),
        }
    }
}

fn unseen(spec: &RunSpec, mount: &Mount, cause: io::Error) -> Failure {
    let workspace = spec.files.workspace.as_ref();
    let what = match workspace.is_some_and(|it| it.path == mount.source) {
        true => "the workspace ",
        false => "",
    };
    Failure::not_enforced(format_args!(
        "the remote engine cannot mount {what}{}: {cause}\n\
         share it with the engine's virtual machine, run fence on the engine's host, or run with --no-cwd and no mounts",
        shown(&mount.source)
    ))
}
