//! Reads git's configuration files without running git.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fence_config::paths::{self, Route};
use gix_config::file::Metadata;
use gix_config::file::init::Options;
use globset::GlobBuilder;

use crate::workspace::untrusted;

/// Read for one configuration, includes and all.
pub const MAX_FILES: usize = 64;

/// In one file. Each gets a copy of its section's header, so that has a limit too.
const MAX_SETTINGS: usize = 50_000;
const MAX_HEADER: usize = 1024;

#[derive(Debug)]
pub struct Setting {
    /// In lower case, as is the name.
    pub section: String,
    pub subsection: Option<String>,
    pub name: String,
    pub value: Vec<u8>,
}

impl Setting {
    pub fn is(&self, section: &str, name: &str) -> bool {
        self.section == section && self.subsection.is_none() && self.name == name
    }

    /// The value as a path, which is relative to `base`.
    pub fn path(&self, base: &Path) -> PathBuf {
        expand(Path::new(OsStr::from_bytes(&self.value)), base)
    }

    /// The file that this includes, on whatever condition.
    pub fn included(&self, from: &Path) -> Option<PathBuf> {
        let includes = ["include", "includeif"].contains(&&*self.section) && self.name == "path";
        includes.then(|| self.path(from.parent().unwrap_or(from)))
    }
}

pub fn expand(path: &Path, base: &Path) -> PathBuf {
    match (path.strip_prefix("~"), paths::home()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => base.join(path),
    }
}

/// The caller's own files, the weakest first.
pub fn user_files() -> Vec<PathBuf> {
    if let Some(file) = std::env::var_os("GIT_CONFIG_GLOBAL") {
        return vec![file.into()];
    }
    let xdg = paths::config_dir().map(|dir| dir.with_file_name("git").join("config"));
    xdg.into_iter()
        .chain(paths::home().map(|home| home.join(".gitconfig")))
        .collect()
}

/// The settings of `files` and of what they include for the repository at `gitdir`, the weakest first.
pub fn load(files: &[PathBuf], gitdir: Option<&Path>) -> Vec<Setting> {
    let (mut settings, mut budget) = (Vec::new(), MAX_FILES);
    for file in files {
        load_into(&mut settings, file, gitdir, &mut budget);
    }
    settings
}

/// `files`, and all that they include on whatever condition.
pub fn with_included(mut files: Vec<PathBuf>) -> Vec<PathBuf> {
    for index in 0..MAX_FILES {
        let Some(file) = files.get(index).cloned() else {
            break;
        };
        files.extend(
            read(&file)
                .iter()
                .flatten()
                .filter_map(|it| it.included(&file)),
        );
    }
    files
}

fn load_into(settings: &mut Vec<Setting>, file: &Path, gitdir: Option<&Path>, budget: &mut usize) {
    let Some(left) = budget.checked_sub(1) else {
        return;
    };
    *budget = left;
    for setting in read(file).unwrap_or_default() {
        let holds = |condition: &String| gitdir.is_some_and(|it| applies(condition, file, it));
        match setting.included(file) {
            Some(next) if setting.subsection.iter().all(holds) => {
                load_into(settings, &next, gitdir, budget)
            }
            _ => settings.push(setting),
        }
    }
}

/// Of `includeIf`'s conditions, only those on the directory are understood.
fn applies(condition: &str, file: &Path, gitdir: &Path) -> bool {
    let Some((kind @ ("gitdir" | "gitdir/i"), written)) = condition.split_once(':') else {
        return false;
    };
    let mut pattern = match written.strip_prefix("./") {
        Some(rest) => file.with_file_name(rest),
        None => expand(written.as_ref(), "**".as_ref()),
    };
    if written.ends_with('/') {
        pattern.push("**");
    }
    GlobBuilder::new(&pattern.to_string_lossy())
        .literal_separator(true)
        .case_insensitive(kind == "gitdir/i")
        .build()
        .is_ok_and(|glob| glob.compile_matcher().is_match(gitdir))
}

pub fn last<'a>(settings: &'a [Setting], section: &str, name: &str) -> Option<&'a Setting> {
    settings.iter().rfind(|setting| setting.is(section, name))
}

/// None unless it is a regular file that git could parse.
pub fn read(file: &Path) -> Option<Vec<Setting>> {
    parse(&untrusted::read(&Route::to(file).ok()?.end).ok()?)
}

/// Includes are not left to gix-config, which would open a FIFO that a sandbox had planted.
fn parse(text: &[u8]) -> Option<Vec<Setting>> {
    let file =
        gix_config::File::from_bytes_no_includes(text, Metadata::api(), Options::default()).ok()?;
    let mut settings = Vec::new();
    for section in file.sections() {
        let header = section.header();
        let mut key = header.name().to_string().to_lowercase();
        match header.subsection_name() {
            Some(middle) if header.is_legacy() => key += &format!(".{middle}").to_lowercase(),
            Some(middle) => key += &format!(".{middle}"),
            None => {}
        }
        let (first, middle) = key.split_once('.').unzip();
        for (name, value) in section.body() {
            // git would end the key at a NUL, and so read another key than we do.
            if key.contains('\0') || key.len() > MAX_HEADER || settings.len() == MAX_SETTINGS {
                return None;
            }
            settings.push(Setting {
                section: first.unwrap_or(&key).to_owned(),
                subsection: middle.map(str::to_owned),
                name: name.to_lowercase(),
                value: value.into(),
            });
        }
    }
    Some(settings)
}

/// A value as it is written in a file.
pub fn quote(value: &[u8]) -> Vec<u8> {
    let escaped = value.iter().flat_map(|&byte| match byte {
        b'\n' => b"\\n".to_vec(),
        b'\\' | b'"' => vec![b'\\', byte],
        _ => vec![byte],
    });
    [b'"'].into_iter().chain(escaped).chain([b'"']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_files_read_as_git_reads_them() {
        let text = "\u{feff}# a\r\n[Core] Pager = less  -R ; b\r\n\tbare\n[a.B]x=\"1 #\"\\\n 2\n\
                    [filter \"L\\\"fs\"][user]name = \" a\\\\\\n\" # c \\\n[alias \"\"]\nz=";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut git = std::process::Command::new("git");
        let listed = git.args(["config", "-lz", "-f"]).arg(file.path()).output();
        let ours = parse(text.as_bytes()).unwrap().into_iter().map(|it| {
            let key = [Some(it.section), it.subsection, Some(it.name)];
            let key: Vec<_> = key.into_iter().flatten().collect();
            format!(
                "{}\n{}\0",
                key.join("."),
                String::from_utf8(it.value).unwrap()
            )
        });
        let ours = ours.collect::<String>().replace("bare\n", "bare");
        assert_eq!(ours, String::from_utf8(listed.unwrap().stdout).unwrap());
        assert!(parse(b"[core").is_none());
    }
}
