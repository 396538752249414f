//! A glob that matches nothing is often meant for a file that may come. These are the other cases.

use std::path::Path;

use fence_config::spec::{WORKSPACE, Workspace};

/// Entries of one directory that are compared with a glob.
const MAX_COMPARED: usize = 4096;

/// What is probably wrong with a glob that matches nothing.
pub fn likely(glob: &str, workspace: &Workspace) -> Option<String> {
    let path = Path::new(glob.strip_prefix('!').unwrap_or(glob));
    let places = [
        &workspace.path,
        &workspace.mount_point,
        Path::new(WORKSPACE),
        Path::new("/project"),
    ];
    if let Some(rest) = places.iter().find_map(|it| path.strip_prefix(it).ok()) {
        return Some(format!(
            "a leading slash means the top of the workspace, so write `/{}`",
            rest.display()
        ));
    }
    let inside = workspace.path.join(path.strip_prefix("/").unwrap_or(path));
    let (dir, name) = (inside.parent()?, inside.file_name()?.to_str()?);
    if path.is_absolute() && path.parent()?.exists() && !dir.exists() {
        return Some("only files in the workspace can be redacted".into());
    } else if glob.ends_with('/') && dir.join(name).is_file() {
        return Some("a trailing slash matches only directories".into());
    } else if glob.contains('$') {
        return Some("variables are not expanded in it".into());
    } else if glob.contains([' ', '\t']) || glob.contains(',') && !glob.contains('{') {
        return Some(
            "spaces and commas are part of a name, so make each glob an item of the list".into(),
        );
    }
    // Only case and swapped letters count: one letter more makes `.venv` of `.env`.
    let letters = |name: &str| {
        let mut letters: Vec<_> = name.to_lowercase().chars().collect();
        letters.sort_unstable();
        letters
    };
    let is_close = |other: &String| {
        let distance = strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
        other != name && distance <= 1 && letters(other) == letters(name)
    };
    let entries = dir.read_dir().ok()?.flatten().take(MAX_COMPARED);
    let close = (entries.filter_map(|it| it.file_name().into_string().ok())).find(is_close)?;
    Some(format!("did you mean `{close}`?"))
}
