//! The host's tools are read-only, so package managers are led to install in the sandbox's home.

use std::path::{Path, PathBuf};

use fence_config::paths::{self, Route, is_program};
use fence_config::{files, trust};
use fence_protocol::handover::HOME;

use super::tools::Tools;
use super::view::Step;
use crate::workspace::Layout;

const MAX_VERSIONS: usize = 64;
const PNPM_STORE: &str = ".local/share/pnpm/store";

/// Returns the steps that follow those of the tools.
pub fn prepare(layout: &Layout, home: Option<&Path>, tools: &mut Tools) -> Vec<(PathBuf, Step)> {
    python(layout, tools);
    npm(layout, tools);
    pnpm(layout, home, tools).unwrap_or_default()
}

/// The sandbox's own user site takes `pip install --user`, and has the host's behind it.
fn python(layout: &Layout, tools: &Tools) {
    for site in tools.user_sites.iter().filter(|it| !it.starts_with(HOME)) {
        let (Some(version), Some(text)) = (site.iter().nth_back(1), site.to_str()) else {
            continue;
        };
        let line = format!(
            "import site; site.addsitedir({})\n",
            serde_json::json!(text)
        );
        let own = Path::new(".local/lib").join(version);
        // The home is the command's, which may have put something else there.
        let _ = layout.add_to_home(&own.join("site-packages/fence-host.pth"), Some(&line));
    }
}

fn npm(layout: &Layout, tools: &mut Tools) {
    let own = layout.read(&Path::new(HOME).join(".npmrc"));
    if own.is_some_and(|text| text.lines().any(|line| line.starts_with("prefix"))) {
        return;
    }
    let mut programs = paths::search_path().into_iter().map(|it| it.join("node"));
    let Some(node) = programs.find(|it| it.is_absolute() && is_program(it)) else {
        return;
    };
    let prefix = Path::new(HOME).join(".local");
    tools.env.insert("npm_config_prefix".into(), prefix.into());
    // npm looks for the system's settings below its prefix.
    let node = node.canonicalize().unwrap_or(node);
    let settings = node.ancestors().nth(2).map(|it| it.join("etc/npmrc"));
    if let Some(path) = settings.filter(|it| it.starts_with("/usr") && it.is_file()) {
        (tools.env).insert("npm_config_globalconfig".into(), path.into());
    }
}

/// pnpm records its store's path in `node_modules`, and stops if that changes. So the sandbox has
/// a store of its own at the path of the user's.
fn pnpm(layout: &Layout, home: Option<&Path>, tools: &mut Tools) -> Option<Vec<(PathBuf, Step)>> {
    let record = layout.read(&layout.cwd.join("node_modules/.modules.yaml"));
    let store = match record {
        Some(record) => recorded_store(&record)?,
        None => {
            let lock = layout.on_host(&layout.cwd.join("pnpm-lock.yaml"))?;
            lock.exists().then_some(home?.join(PNPM_STORE))?
        }
    };
    // A sandbox may have written the record, so it counts only if it names a store of the host's.
    let route = Route::to(&store).ok()?;
    if trust::was_writable(&route) || layout.on_host(&store).is_some() {
        return None;
    }
    let mut steps = Vec::new();
    for dir in files::list(&store, MAX_VERSIONS) {
        if !(is_layout_version(&dir) && dir.join("files").is_dir()) {
            continue;
        }
        let own = Path::new(PNPM_STORE).join(dir.file_name()?);
        let scratch = Step::Scratch("mode=755".to_owned());
        steps.push((dir.clone(), Step::Try(scratch.into())));
        for part in ["files", "index"] {
            if layout.add_to_home(&own.join(part), None).is_ok() {
                let target = Path::new(HOME).join(&own).join(part);
                steps.push((dir.join(part), Step::Try(Step::Link(target).into())));
            }
        }
        // Packages that were installed with `-g` may lie here.
        let links = dir.join("links");
        if links.exists() && links.ancestors().any(|it| tools.shown.contains(it)) {
            steps.push((links.clone(), Step::Offer(links)));
        }
    }
    steps.first()?;
    for variable in ["npm_config_store_dir", "pnpm_config_store_dir"] {
        tools.env.insert(variable.into(), store.clone().into());
    }
    Some(steps)
}

/// The directory above the `vN` that the record names. It is YAML or JSON, with a key on each line.
fn recorded_store(record: &str) -> Option<PathBuf> {
    let bare = |text: &str| text.trim_matches([' ', '"', '\'', ',']).to_owned();
    let mut pairs = record.lines().filter_map(|line| line.split_once(':'));
    let path = PathBuf::from(bare(pairs.find(|(key, _)| bare(key) == "storeDir")?.1));
    let is_store = path.is_absolute() && is_layout_version(&path);
    path.parent().filter(|_| is_store).map(Path::to_owned)
}

fn is_layout_version(dir: &Path) -> bool {
    let number = (dir.file_name()).and_then(|name| name.to_str()?.strip_prefix('v'));
    number.is_some_and(|it| it.parse::<u8>().is_ok())
}
