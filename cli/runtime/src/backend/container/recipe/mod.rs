//! A recipe as a Containerfile, a build context and a name. The script travels as a file
//! and the packages as JSON strings, so neither can add an instruction.

pub mod uplink;

use std::io;

use fence_config::failure::Failure;
use fence_config::spec::Recipe;
use fence_core::text::printable;

use crate::sys::files::sha256;

const DEFAULT_BASE: &str = "docker.io/library/debian:stable-slim";
const DEFAULT_PACKAGES: [&str; 5] = ["ca-certificates", "curl", "git", "jq", "openssh-client"];
/// No engine takes a name under `localhost/` for one on a public registry.
pub const REPOSITORY: &str = "localhost/fence-";
pub const FILE_NAME: &str = "Containerfile";

const DIR: &str = "/.fence-build";
const ADD_USER: &str = include_str!("add-user.sh");
const INSTALL: &str = include_str!("install.sh");

/// For `--print-containerfile`: what is built, with the script as comments.
pub fn containerfile(recipe: &Recipe) -> String {
    let mut text = format!(
        "FROM {}\n{}",
        printable(base(recipe)),
        steps(recipe, is_trusting(recipe))
    );
    if let Some(script) = &recipe.script {
        text += "\n# build-script:\n";
        for line in script.lines() {
            text += &format!("#   {}\n", printable(line.replace('\t', "    ")));
        }
    }
    text
}

pub fn base(recipe: &Recipe) -> &str {
    recipe.base.as_deref().unwrap_or(DEFAULT_BASE)
}

pub fn check(recipe: &Recipe) -> Result<(), Failure> {
    let is_bad = |name: &&String| {
        name.is_empty()
            || name.starts_with('-')
            || name.contains(|c: char| c.is_whitespace() || c.is_control())
    };
    match recipe.packages.iter().find(is_bad) {
        Some(name) => Err(Failure::config(format_args!(
            "--install '{}': not a package's name\nname each by itself: --install git --install jq",
            printable(name)
        ))),
        None => Ok(()),
    }
}

fn packages(recipe: &Recipe) -> Vec<&str> {
    let usual = DEFAULT_PACKAGES.into_iter();
    let usual = usual.filter(|_| recipe.base.is_none());
    let mut all: Vec<_> = usual
        .chain(recipe.packages.iter().map(|it| &**it))
        .collect();
    all.sort_unstable();
    all.dedup();
    all
}

fn is_trusting(recipe: &Recipe) -> bool {
    !recipe.network.ca_certs.is_empty()
}

/// All that follows FROM.
fn steps(recipe: &Recipe, is_trusting: bool) -> String {
    let run = |words: &[&str]| format!("RUN {}\n", serde_json::Value::from(words));
    let [add_user, install, script, trusting] =
        ["add-user", "install", "build-script", "trusting"].map(|name| format!("{DIR}/{name}"));
    let online = |words: &[&str]| match is_trusting {
        true => run(&[&["/bin/sh", &trusting], words].concat()),
        false => run(words),
    };
    let mut text = format!("USER 0:0\nCOPY add-user install {DIR}/\n");
    text += &run(&["/bin/sh", &add_user]);
    if is_trusting {
        text += &format!("COPY trusting authorities {DIR}/\n");
    }
    let packages = packages(recipe);
    if !packages.is_empty() {
        text += &online(&[&["/bin/sh", &install], &packages[..]].concat());
    }
    if let Some(source) = &recipe.script {
        text += &format!("COPY build-script {DIR}/\n");
        let by_shell = format!("exec $(command -v bash || echo /bin/sh) -e {script}");
        text += &match source.starts_with("#!") {
            true => online(&[&script]),
            false => online(&["/bin/sh", "-c", &by_shell]),
        };
    }
    text + &run(&["rm", "-r", DIR])
}

/// `REPOSITORY:TAG`. A repository holds the images that replace one another, and the tag
/// is a hash of all that goes into one.
pub fn name(recipe: &Recipe, base_id: &str) -> String {
    let script = recipe.script.as_deref().unwrap_or_default();
    let hash = |parts: &[&str]| sha256(serde_json::Value::from(parts).to_string().as_bytes());
    let steps = steps(recipe, false);
    let family = match &recipe.scope {
        Some(workspace) => sha256(workspace.as_os_str().as_encoded_bytes()),
        None => hash(&[base(recipe), &steps, script]),
    };
    let content = hash(&[&family, base_id, &steps, script, ADD_USER, INSTALL]);
    format!("{REPOSITORY}{}:{}", &family[..12], &content[..24])
}

/// The build context, as a tar file. It holds nothing of the workspace. `head` is the
/// Containerfile's first lines.
pub fn context(recipe: &Recipe, head: &str) -> io::Result<Vec<u8>> {
    let steps = format!("{head}{}", steps(recipe, is_trusting(recipe)));
    let files = [
        (FILE_NAME, &*steps),
        ("add-user", ADD_USER),
        ("install", INSTALL),
        ("trusting", &uplink::trusting()),
        ("authorities", &recipe.network.ca_certificates()),
        ("build-script", recipe.script.as_deref().unwrap_or_default()),
    ];
    archive(files.map(|(name, text)| (name, text.as_bytes())))
}

pub fn archive<'a>(files: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, name, bytes)?;
    }
    archive.into_inner()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_input_changes_the_name_and_the_order_of_packages_does_not() {
        let plain = Recipe::default();
        let with = |change: fn(&mut Recipe)| {
            let mut recipe = plain.clone();
            change(&mut recipe);
            name(&recipe, "base")
        };
        let names = std::collections::BTreeSet::from([
            name(&plain, "base"),
            name(&plain, "newer base"),
            with(|it| it.packages = vec!["a".into(), "b".into()]),
            with(|it| it.packages = vec!["b".into(), "a".into()]),
            with(|it| it.script = Some("a".into())),
            with(|it| it.script = Some("b".into())),
            with(|it| it.scope = Some("/a".into())),
            with(|it| it.scope = Some("/b".into())),
        ]);
        assert_eq!(names.len(), 7);
    }

    #[test]
    fn no_input_becomes_an_instruction() {
        let sly = "x\"]\nEXPOSE 1\\";
        let text = containerfile(&Recipe {
            base: Some(sly.into()),
            packages: vec![sly.into()],
            script: Some(sly.into()),
            ..Recipe::default()
        });
        assert!(!text.lines().any(|line| line.starts_with("EXPOSE")));
    }
}
