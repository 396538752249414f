//! Reads git's configuration files without running git.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use fence_config::paths::{self, Route};
use gix_config::file::Metadata;
use gix_config::file::init::Options;
use globset::GlobBuilder;

use super::common_dir;
use crate::workspace::untrusted;

pub const SYSTEM: &str = "/etc/gitconfig";

/// Read for one configuration, includes and all.
pub const MAX_FILES: usize = 64;

/// In one file. Each gets a copy of its section's header, so that has a limit too.
const MAX_SETTINGS: usize = 50_000;
const MAX_HEADER: usize = 1024;
/// Settings in one file that are checked for having no value, each by a search of its section.
const MAX_EMPTY: usize = 128;
/// Looked at for one `includeIf`.
const MAX_REMOTES: usize = 64;

#[derive(Debug)]
pub struct Setting {
    /// In lower case, as is the name.
    pub section: String,
    pub subsection: Option<String>,
    pub name: String,
    pub value: Vec<u8>,
    /// It has no `=`, which means true, while an empty value means false.
    pub is_bare: bool,
}

impl Setting {
    pub fn is(&self, section: &str, name: &str) -> bool {
        self.section == section && self.subsection.is_none() && self.name == name
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.value)
    }

    pub fn is_true(&self) -> bool {
        self.is_bare || !["", "0", "false", "no", "off"].contains(&&*self.text().to_lowercase())
    }

    /// As it is written in a file.
    pub fn line(&self) -> Vec<u8> {
        let value: &[u8] = if self.is_bare { b"true" } else { &self.value };
        line(&self.section, self.subsection.as_deref(), &self.name, value)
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

/// A repository's own files, the weakest first.
pub fn files_of(gitdir: &Path) -> [PathBuf; 2] {
    [
        common_dir(gitdir).join("config"),
        gitdir.join("config.worktree"),
    ]
}

/// The files that git reads if no setting names others, as settings.
pub fn usual_files() -> Vec<Setting> {
    let usual = |(name, file): (&str, &str)| {
        let path = paths::config_dir()?.with_file_name("git").join(file);
        Some(Setting {
            section: "core".into(),
            subsection: None,
            name: name.into(),
            value: path.into_os_string().into_encoded_bytes(),
            is_bare: false,
        })
    };
    let files = [("excludesfile", "ignore"), ("attributesfile", "attributes")];
    files.into_iter().filter_map(usual).collect()
}

/// The settings of `files` and of what they include for the repository at `gitdir`, the weakest first.
pub fn load(files: &[PathBuf], gitdir: Option<&Path>) -> Vec<Setting> {
    let (mut settings, mut budget) = (Vec::new(), MAX_FILES);
    let place = gitdir.map(|gitdir| Place {
        gitdir,
        branch: OnceCell::new(),
        urls: OnceCell::new(),
    });
    for file in files {
        load_into(&mut settings, file, place.as_ref(), &mut budget);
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

/// What the conditions of `includeIf` ask about.
struct Place<'a> {
    gitdir: &'a Path,
    branch: OnceCell<Option<String>>,
    urls: OnceCell<Vec<String>>,
}

fn load_into(settings: &mut Vec<Setting>, file: &Path, place: Option<&Place>, budget: &mut usize) {
    let Some(left) = budget.checked_sub(1) else {
        return;
    };
    *budget = left;
    for setting in read(file).unwrap_or_default() {
        let holds = |condition: &String| place.is_some_and(|it| applies(condition, file, it));
        match setting.included(file) {
            Some(next) if setting.subsection.iter().all(holds) => {
                load_into(settings, &next, place, budget)
            }
            _ => settings.push(setting),
        }
    }
}

fn applies(condition: &str, file: &Path, place: &Place) -> bool {
    let (kind, written) = condition.split_once(':').unwrap_or_default();
    let glob = |pattern: &str| {
        let below = if written.ends_with('/') { "/**" } else { "" };
        let pattern = format!("{}{below}", pattern.trim_end_matches('/'));
        let mut glob = GlobBuilder::new(&pattern);
        let glob = glob
            .literal_separator(true)
            .case_insensitive(kind == "gitdir/i");
        glob.build().ok().map(|it| it.compile_matcher())
    };
    let branch = || {
        let head = String::from_utf8(untrusted::read(&place.gitdir.join("HEAD")).ok()?).ok()?;
        let name = head.trim_end().strip_prefix("ref: refs/heads/")?;
        (name.len() <= MAX_HEADER).then(|| name.to_owned())
    };
    let urls = || {
        let settings = load(&files_of(place.gitdir), None).into_iter();
        let urls = settings.filter(|it| it.section == "remote" && it.name == "url");
        let urls = urls
            .filter(|it| it.value.len() <= MAX_HEADER)
            .take(MAX_REMOTES);
        urls.map(|it| it.text().into_owned()).collect()
    };
    match (kind, written.strip_prefix("remote.*.url:")) {
        ("gitdir" | "gitdir/i", _) => {
            let pattern = match written.strip_prefix("./") {
                Some(rest) => file.with_file_name(rest),
                None => expand(written.as_ref(), "**".as_ref()),
            };
            glob(&pattern.to_string_lossy()).is_some_and(|it| it.is_match(place.gitdir))
        }
        ("onbranch", _) => (glob(written).zip(place.branch.get_or_init(branch).as_ref()))
            .is_some_and(|(glob, branch)| glob.is_match(branch)),
        ("hasconfig", Some(pattern)) => glob(pattern)
            .is_some_and(|glob| (place.urls.get_or_init(urls).iter()).any(|it| glob.is_match(it))),
        _ => false,
    }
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
    let (mut settings, mut empty) = (Vec::new(), 0);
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
            empty += usize::from(value.is_empty());
            settings.push(Setting {
                is_bare: value.is_empty()
                    && empty <= MAX_EMPTY
                    && section.body().value_implicit(&name) == Some(None),
                section: first.unwrap_or(&key).to_owned(),
                subsection: middle.map(str::to_owned),
                name: name.to_lowercase(),
                value: value.into(),
            });
        }
    }
    Some(settings)
}

/// A setting as it is written in a file.
pub fn line(section: &str, subsection: Option<&str>, name: &str, value: &[u8]) -> Vec<u8> {
    let middle = subsection.map(|it| [b" ", &quote(it.as_bytes())[..]].concat());
    let (start, key) = (format!("[{section}"), format!("]\n\t{name} = "));
    let (middle, value) = (middle.unwrap_or_default(), quote(value));
    [start.as_bytes(), &middle, key.as_bytes(), &value, b"\n"].concat()
}

fn quote(value: &[u8]) -> Vec<u8> {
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
