//! Finds the image for a run, pulling or building it if the engine lacks it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bollard::query_parameters::CreateImageOptions;
use fence_config::failure::Failure;
use fence_config::spec::{ContainerSpec, ImageSource};
use fence_core::text::{printable, shell_word};
use fence_protocol::handover::HOME;
use futures_util::StreamExt;

use super::engine::{Engine, cause, status};
use super::{build, recipe};
use crate::messages;
use crate::workspace::environment::{DEFAULT_PATH, Variables};

const PROGRESS_EVERY: Duration = Duration::from_secs(3);

pub struct Image {
    pub name: String,
    /// A name may move to another image at any time, so requests use this.
    pub id: String,
    pub env: Variables,
}

/// Refuses what no engine would take, before one is looked for.
pub fn check(source: &ImageSource) -> Result<(), Failure> {
    let (flag, name) = match source {
        ImageSource::Named(name) => ("--image", &**name),
        ImageSource::Built(recipe) => {
            recipe::check(recipe)?;
            ("--base-image", recipe::base(recipe))
        }
    };
    // The name becomes part of a URL.
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.chars().all(plain) && !name.contains("..") {
        return Ok(());
    }
    Err(Failure::config(format_args!(
        "{flag} {}: not an image's name\nwrite it as NAME[:TAG]",
        printable(name)
    )))
}

pub fn provide(engine: &Engine, spec: &ContainerSpec) -> Result<Image, Failure> {
    match &spec.image {
        ImageSource::Named(name) => find_or_pull(engine, name),
        ImageSource::Built(recipe) => {
            let base = find_or_pull(engine, recipe::base(recipe))?;
            build::provide(engine, recipe, &base, spec.rebuild)
        }
    }
}

pub fn find(engine: &Engine, name: &str) -> Result<Option<Image>, Failure> {
    let found = match engine.block_on(engine.api.inspect_image(name)) {
        Ok(found) => found,
        Err(error) if status(&error) == Some(404) => return Ok(None),
        Err(error) => {
            let cause = cause(&error);
            return Err(Failure::other(format_args!("image {name}: {cause}")));
        }
    };
    let entries = found.config.and_then(|config| config.env);
    let entries = entries.iter().flatten();
    let mut env: Variables = entries
        .filter_map(|entry| entry.split_once('='))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let path = env.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
    *path = format!("{HOME}/.local/bin:{}", path.display()).into();
    Ok(Some(Image {
        name: name.to_owned(),
        id: found.id.unwrap_or_else(|| name.to_owned()),
        env,
    }))
}

fn find_or_pull(engine: &Engine, name: &str) -> Result<Image, Failure> {
    if let Some(image) = find(engine, name)? {
        return Ok(image);
    }
    let failure = |cause: String| {
        Failure::other(format_args!(
            "cannot pull {name}: {cause}\ncheck the name; if it needs a login, run: {} pull {}",
            engine.kind,
            shell_word(name)
        ))
    };
    messages::say(format_args!("pulling {name}"));
    let pulled = engine.block_on(pull(engine, name));
    pulled.map_err(|error| failure(cause(&error)))?;
    let image = find(engine, name)?.ok_or_else(|| failure("the engine did not keep it".into()))?;
    messages::say(format_args!("pulled {name}"));
    Ok(image)
}

/// The repository, and the tag or digest.
pub fn split(name: &str) -> (&str, &str) {
    let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    name.split_once('@').or(tagged).unwrap_or((name, "latest"))
}

async fn pull(engine: &Engine, name: &str) -> Result<(), bollard::errors::Error> {
    // Without a tag, Docker would pull them all.
    let (repository, tag) = split(name);
    let options = CreateImageOptions {
        from_image: Some(repository.to_owned()),
        tag: Some(tag.to_owned()),
        ..Default::default()
    };
    let mut reports = engine.api.create_image(Some(options), None, None);
    let (mut layers, mut last_said) = (BTreeMap::new(), Instant::now());
    while let Some(report) = reports.next().await.transpose()? {
        if let (Some("Downloading"), Some(bytes)) =
            (report.status.as_deref(), report.progress_detail)
        {
            let counts = [bytes.current, bytes.total].map(|it| it.unwrap_or(0) as f64 / 1e6);
            layers.insert(report.id, counts);
        }
        if last_said.elapsed() > PROGRESS_EVERY && !layers.is_empty() {
            let [done, all] = [0, 1].map(|at| layers.values().map(|it| it[at]).sum::<f64>());
            let doing = report.status.unwrap_or_default().to_lowercase();
            messages::say(format_args!("  {done:.1} of {all:.1} MB, {doing}"));
            last_said = Instant::now();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn a_port_is_not_a_tag() {
        assert_eq!(split("host:5000/a"), ("host:5000/a", "latest"));
        assert_eq!(split("host:5000/a:1"), ("host:5000/a", "1"));
        assert_eq!(split("a@sha256:00"), ("a", "sha256:00"));
    }
}
