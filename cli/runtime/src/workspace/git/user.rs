//! Passes the caller's git settings to the sandbox, each as its class allows.
//!
//! They go in at git's system level, the weakest, so what the kept home or the repository says still wins.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fence_config::failure::Failure;
use fence_config::paths::{Route, shown};
use fence_config::trust;
use fence_core::secret::Binding;
use nix::unistd::geteuid;

use super::classes::{self, Class};
use super::config::{self, Setting, line};
use super::{Plan, keys, ssh};
use crate::messages;
use crate::state::cannot_write;
use crate::sys::files::set_mode;
use crate::workspace::{ssh_agent, untrusted};

pub const VARIABLE: &str = "GIT_CONFIG_SYSTEM";

/// Of the files that settings name.
const MAX_COPIES: usize = 16;
/// git runs it only when it needs a login and has none.
const ASKPASS: &str = "#!/bin/sh
echo 'fence: git needs a login, and the credentials in your git settings stay outside the sandbox; \
pass a token with --secret or -e, or use ssh with --ssh-agent' >&2
exit 1
";

/// The settings that git has in the workspace on the host.
struct Sources {
    user: Vec<Setting>,
    /// The sandbox reads these itself, and may have written them.
    repository: Vec<Setting>,
    /// Whether the workspace is a checkout. If it is not, nothing is worth a warning.
    is_checkout: bool,
}

impl Plan<'_> {
    /// The text of the sandbox's system-wide config, which is empty if there is nothing to pass.
    pub(super) fn user_settings(
        &mut self,
        gitdir: Option<&Path>,
        hosts: &ssh::Hosts,
    ) -> Result<Vec<u8>, Failure> {
        // `includeIf "gitdir:~/work/"` is also meant for the repositories below such a workspace.
        let would_be = self.workspace().map(|it| it.join(".git"));
        let sources = Sources {
            user: config::load(&config::user_files(), gitdir.or(would_be.as_deref())),
            repository: gitdir.map_or(Vec::new(), |it| config::load(&config::files_of(it), gitdir)),
            is_checkout: self.workspace().is_some_and(|it| it.join(".git").exists()),
        };
        // An image has its own /etc/gitconfig, and the host's is where packages set up Git LFS.
        let mut filters = Vec::new();
        if sources.is_checkout && !self.spec.backend.is_native() {
            filters = config::load(&[config::SYSTEM.into()], gitdir);
            filters.retain(|it| it.section == "filter");
        }
        let mut text = self.signing_key(&sources).unwrap_or_default();
        let (can_sign, mut logs_in) = (!text.is_empty(), false);
        for setting in filters.iter().chain(&sources.user) {
            let class = classes::of(setting);
            logs_in |= class == Class::Credential;
            text.extend(match class {
                Class::Value => setting.line(),
                Class::Program => self.program(setting, &sources),
                Class::Signing if can_sign => setting.line(),
                Class::Rewrite if hosts.can_reach(setting) => setting.line(),
                // Only the last of each counts, which `files` sees to.
                Class::File => continue,
                _ => {
                    let label = keys::label(setting);
                    messages::debug(format_args!("git's {label} is not passed as it is"));
                    continue;
                }
            });
        }
        text.extend(self.files(&sources)?);
        text.extend(self.hooks_path(&sources).unwrap_or_default());
        text.extend(logins(&self.spec.network.secrets));
        if logs_in {
            let (source, target) = self.provide("git-askpass", ASKPASS.as_bytes())?;
            if !self.provided.dry {
                set_mode(&source, 0o755).map_err(cannot_write(&source))?;
            }
            text.extend(line("core", None, "askpass", bytes(&target)));
        }
        // git refuses a repository that is someone else's, in case it runs their commands. In here it may.
        let is_foreign =
            |path: &Path| (path.metadata()).is_ok_and(|it| it.uid() != geteuid().as_raw());
        if self.workspace().into_iter().chain(gitdir).any(is_foreign) {
            let safe = |place: &PathBuf| line("safe", None, "directory", bytes(place));
            text.extend(self.places.iter().flat_map(safe));
        }
        Ok(text)
    }

    fn warn(&mut self, sources: &Sources, text: String) {
        if sources.is_checkout && !self.warnings.contains(&text) {
            self.warnings.push(text);
        }
    }

    fn program(&mut self, setting: &Setting, sources: &Sources) -> Vec<u8> {
        if !classes::may_hold_secret(&setting.text()) {
            return setting.line();
        }
        let why = "is not passed to the sandbox, since it may hold a credential";
        if setting.section != "alias" {
            let label = keys::label(setting);
            let text = format!("git's {label} {why}; move the command into a script on your PATH");
            self.warn(sources, text);
            return Vec::new();
        }
        let says_so = format!("!echo 'fence: this alias {why}' >&2; false");
        let middle = setting.subsection.as_deref();
        line("alias", middle, &setting.name, says_so.as_bytes())
    }

    /// The line that names the key, if the sandbox can sign with it.
    fn signing_key(&mut self, sources: &Sources) -> Option<Vec<u8>> {
        let Sources {
            user, repository, ..
        } = sources;
        let own_key = config::last(repository, "user", "signingkey");
        let key = own_key.or(config::last(user, "user", "signingkey"));
        let format =
            config::last(repository, "gpg", "format").or(config::last(user, "gpg", "format"));
        let public = |key: &Setting| {
            let text = key.text();
            match text.strip_prefix("key::") {
                Some(literal) => ssh_agent::held(literal),
                None if text.starts_with("ssh-") => ssh_agent::held(&text),
                // The repository's path would override ours, and lead nowhere.
                None if own_key.is_some() => None,
                None => ssh_agent::held_for(&key.path(self.workspace()?)),
            }
        };
        let why = if format.is_none_or(|it| it.value != b"ssh") {
            "only an ssh key can sign there, with --ssh-agent"
        } else if !self.spec.files.ssh_agent {
            "pass --ssh-agent to sign them"
        } else if let Some(key) = key.and_then(public) {
            let value = format!("key::{key}");
            return Some(line("user", None, "signingkey", value.as_bytes()));
        } else {
            "your global user.signingKey must name a key that is in your ssh agent"
        };
        // Where the repository itself asks for signatures, git fails with its own message.
        let is_lost = |section: &&str| {
            config::last(repository, section, "gpgsign").is_none()
                && config::last(user, section, "gpgsign").is_some_and(Setting::is_true)
        };
        let can_commit = self.spec.files.workspace.iter().any(|it| it.writable);
        if let Some(section) = ["commit", "tag"].into_iter().find(is_lost)
            && can_commit
        {
            let text = format!(
                "you have {section}.gpgSign set, but {section}s made in the sandbox are not signed; {why}"
            );
            self.warn(sources, text);
        }
        None
    }

    fn files(&mut self, sources: &Sources) -> Result<Vec<u8>, Failure> {
        // A sandbox that can write a setting could name any file of the user's in it.
        let is_trusted = (config::with_included(config::user_files()).iter())
            .map(|file| Route::to(file))
            .all(|it| it.is_ok_and(|it| !self.could_change(&it) && !trust::was_writable(&it)));
        let usual = config::usual_files();
        let usual = usual.iter().map(|it| (it, true));
        let named = sources.user.iter().map(|it| (it, is_trusted));
        let (mut text, mut seen) = (Vec::new(), Vec::new());
        for (setting, is_trusted) in usual.chain(named).rev() {
            let label = keys::label(setting);
            if classes::of(setting) != Class::File || seen.contains(&label) {
                continue;
            }
            seen.push(label);
            if seen.len() > MAX_COPIES {
                break;
            }
            let path = setting.path("".as_ref());
            let place = match path.is_relative() {
                true => Some(path),
                false => self.file(setting, &path, is_trusted, sources)?,
            };
            let (section, middle) = (&setting.section, setting.subsection.as_deref());
            text.extend(
                (place.iter()).flat_map(|it| line(section, middle, &setting.name, bytes(it))),
            );
        }
        for name in ["excludesfile", "attributesfile", "hookspath"] {
            let own = config::last(&sources.repository, "core", name);
            if let Some(path) = own.map(|it| it.path("".as_ref()))
                && path.is_absolute()
                && (path.is_file() || path.is_dir())
                && self.place_of(&path).is_none()
            {
                let text = format!(
                    "the repository's core.{name} names {}, which git in the sandbox cannot see; check it, and share it with --mount",
                    shown(&path)
                );
                self.warn(sources, text);
            }
        }
        Ok(text)
    }

    /// Where the sandbox has the file, or a copy of it.
    fn file(
        &mut self,
        setting: &Setting,
        path: &Path,
        is_trusted: bool,
        sources: &Sources,
    ) -> Result<Option<PathBuf>, Failure> {
        let Some(route) = Route::to(path).ok().filter(|it| it.end.is_file()) else {
            return Ok(None);
        };
        // A copy would get round `redact`, and miss the command's changes.
        if let Some(place) = self.place_of(&route.end) {
            return Ok(Some(place));
        }
        let label = keys::label(setting);
        let contents = match is_trusted && !self.could_change(&route) {
            true => untrusted::read(&route.end).map_err(|it| format!("it cannot be read: {it}")),
            false => Err("a sandbox could have changed which file that is".to_owned()),
        };
        match contents {
            Ok(contents) => {
                let name = format!("git-{}", label.replace('/', "-"));
                Ok(Some(self.provide(&name, &contents)?.1))
            }
            Err(why) => {
                let path = shown(path);
                let text = format!("git in the sandbox does without {label}, {path}, since {why}");
                self.warn(sources, text);
                Ok(None)
            }
        }
    }

    /// Hooks are programs that may need any other file, so none is copied.
    fn hooks_path(&mut self, sources: &Sources) -> Option<Vec<u8>> {
        let setting = config::last(&sources.user, "core", "hookspath")?;
        let path = setting.path("".as_ref());
        if path.is_relative() || !path.is_dir() {
            return Some(setting.line());
        }
        let place = self.place_of(&Route::to(&path).ok()?.end);
        if place.is_none() && config::last(&sources.repository, "core", "hookspath").is_none() {
            let text = format!(
                "your git hooks in {0} do not run in the sandbox; pass --mount {0}:ro to run them",
                shown(&path)
            );
            self.warn(sources, text);
        }
        Some(line("core", None, "hookspath", bytes(&place?)))
    }

    /// Whether this sandbox, or an earlier one, could decide what is at its end.
    fn could_change(&self, route: &Route) -> bool {
        let in_workspace = |step: &Path| self.workspace().is_some_and(|it| step.starts_with(it));
        (route.steps()).any(|step| in_workspace(step) || self.can_write(step))
            || trust::planted_link(route).is_some()
    }
}

/// Has git give a host's first secret as its password there. A user in the URL still wins, and so does
/// a helper of the sandbox's own, which git would ask only after this one.
fn logins(secrets: &[Binding]) -> Vec<u8> {
    let (mut text, mut hosts) = (Vec::new(), HashSet::new());
    for binding in secrets.iter().filter(|it| hosts.insert(&it.host)) {
        let (url, placeholder) = (format!("https://{}", binding.host), binding.placeholder());
        // Bitbucket insists on its own name for a token. Others take any, or GitHub's.
        let user = match binding.host.name.as_str() {
            "bitbucket.org" => "x-token-auth",
            _ => "x-access-token",
        };
        let helper = format!(
            "!f() {{ [ \"$1\" = get ] && ! {VARIABLE}=/dev/null git config --get-urlmatch credential.helper {url} >/dev/null || return 0; \
             grep -q ^username= || echo username={user}; echo password={placeholder}; }}; f"
        );
        text.extend(line("credential", Some(&url), "helper", helper.as_bytes()));
    }
    text
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}
