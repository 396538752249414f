//! An image's name, as every engine reads it.

const MAX_REPOSITORY: usize = 237;
const MAX_TAG: usize = 128;

#[derive(Clone)]
pub struct Name {
    repository: String,
    pub tag: String,
}

impl Name {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (repository, tag) = match text.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => (repository, tag),
            _ => (text, "latest"),
        };
        let is_tag = (1..=MAX_TAG).contains(&tag.len())
            && !tag.starts_with(['.', '-'])
            && (tag.chars()).all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        let (registry, path) = split_registry(repository);
        let is_repository = repository.len() <= MAX_REPOSITORY
            && registry.is_none_or(is_registry)
            && path.split('/').all(is_component);
        match is_tag && is_repository {
            true => Ok(Self {
                repository: repository.to_owned(),
                tag: tag.to_owned(),
            }),
            false => Err("write [REGISTRY/]NAME[:TAG], with the name in lower case".to_owned()),
        }
    }

    /// With the registry spelled out, which is how a kubelet asks containerd for it.
    pub fn in_full(&self) -> String {
        let (registry, path) = split_registry(&self.repository);
        let registry = registry.unwrap_or("docker.io");
        let is_official = registry == "docker.io" && !path.contains('/');
        let library = if is_official { "library/" } else { "" };
        format!("{registry}/{library}{path}:{}", self.tag)
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}:{}", self.repository, self.tag)
    }
}

fn split_registry(repository: &str) -> (Option<&str>, &str) {
    match repository.split_once('/') {
        Some((first, path)) if first.contains(['.', ':']) || first == "localhost" => {
            (Some(first), path)
        }
        _ => (None, repository),
    }
}

fn is_registry(text: &str) -> bool {
    let (host, port) = text.split_once(':').unwrap_or((text, "443"));
    port.parse::<u16>().is_ok() && !host.contains('_') && is_component(&host.to_ascii_lowercase())
}

/// Runs of letters and digits, parted by a dot, one or two underscores, or dashes.
fn is_component(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |it: &str| [".", "_", "__"].contains(&it) || it.chars().all(|c| c == '-');
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.split(is_plain).all(is_separator)
}

#[cfg(test)]
mod tests {
    use super::Name;

    #[test]
    fn names_are_completed_as_engines_do_and_bad_ones_refused() {
        for (short, full) in [
            ("fence:1", "docker.io/library/fence:1"),
            ("team/my-fence", "docker.io/team/my-fence:latest"),
            ("localhost/fence:V_1", "localhost/fence:V_1"),
            ("r.test:5000/a/b", "r.test:5000/a/b:latest"),
        ] {
            assert_eq!(Name::parse(short).unwrap().in_full(), full);
        }
        for bad in [
            "",
            "Fence",
            "a:",
            "a:-1",
            "a//b",
            "a..b",
            "a b",
            "a@sha256:00",
            "r:x/a",
        ] {
            assert!(Name::parse(bad).is_err(), "{bad}");
        }
    }
}
