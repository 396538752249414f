//! The values that settings have, and how each is read from text.

mod ca_cert;
mod notify;
mod proxy;
mod publish;
mod sandbox;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use fence_core::inspected::Inspected;
use fence_core::rule::Upload;
use fence_core::secret::Binding;
pub use fence_core::size::show as show_size;

pub use self::ca_cert::{CaCert, TRUST_VARIABLES, certificates_in};
pub use self::notify::Notify;
pub use self::proxy::{ProxyChoice, is_proxy_variable};
pub use self::publish::Publish;
pub use self::sandbox::*;
use crate::problem::Problem;

const MAX_NAME: usize = 63;
const MAX_IMAGE: usize = 512;
const MAX_LABEL: usize = 1024;
/// Docker's own floor.
const MIN_MEMORY: u64 = 6 << 20;
const MIN_SHM: u64 = 4 << 10;
const MAX_SIZE: u64 = 1 << 50;
/// The kernel's smallest quota is a hundredth of its usual period.
const MIN_CPUS: f64 = 0.01;
const MAX_CPUS: f64 = 65536.0;
/// The kernel's own limit.
const MAX_PIDS: u64 = 1 << 22;
const MAX_DURATION: Duration = Duration::from_secs(366 * 24 * 3600);

pub fn memory(text: &str) -> Result<u64, Problem> {
    size(text, MIN_MEMORY)
}

pub fn shm_size(text: &str) -> Result<u64, Problem> {
    size(text, MIN_SHM)
}

fn size(text: &str, least: u64) -> Result<u64, Problem> {
    const FIX: &str = "write a number and a unit, as in 512m, 2G or 1.5GiB";
    match or(fence_core::size::parse(text), "it is not a size", FIX)? {
        bytes if bytes > MAX_SIZE => Err(Problem::new("it is more than any host has", FIX)),
        bytes if bytes < least => Err(Problem::new(
            format!("it is less than {}", show_size(least)),
            FIX,
        )),
        bytes => Ok(bytes),
    }
}

pub fn upload(text: &str) -> Result<Upload, Problem> {
    Upload::parse(text).map_err(Problem::whole)
}

fn decimal(text: &str) -> Option<f64> {
    let plain = text.chars().all(|c| c.is_ascii_digit() || c == '.');
    text.parse().ok().filter(|_| plain)
}

/// The value, or a problem.
fn or<T>(value: Option<T>, cause: &str, fix: &str) -> Result<T, Problem> {
    value.ok_or_else(|| Problem::new(cause, fix))
}

pub fn cpus(text: &str) -> Result<f64, Problem> {
    let cpus = decimal(text.trim()).filter(|cpus| (MIN_CPUS..=MAX_CPUS).contains(cpus));
    let fix = format!("write {MIN_CPUS} or more, as in 2 or 0.5");
    or(cpus, "it is not a number of cores", &fix)
}

pub fn pids(text: &str) -> Result<u64, Problem> {
    let pids = text.trim().parse().ok();
    let pids = pids.filter(|pids| (1..=MAX_PIDS).contains(pids));
    let fix = format!("write one from 1 to {MAX_PIDS}");
    or(pids, "it is not a number of processes", &fix)
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, Problem> {
    let time = match decimal(text.trim()) {
        Some(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // humantime would read 5M as five months.
        None => humantime::parse_duration(&text.trim().to_ascii_lowercase()).ok(),
    };
    let time = time.filter(|time| !time.is_zero() && *time <= MAX_DURATION);
    let fix = "write one such as 90s, 10m or 1h30m";
    or(time, "it is not a time between zero and a year", fix)
}

/// Resolvers give up on a look-up soon after two minutes.
pub fn ask_timeout(text: &str) -> Result<Duration, Problem> {
    let wait = Some(duration(text)?).filter(|wait| *wait <= Duration::from_secs(120));
    or(
        wait,
        "a question can wait at most 2m",
        "write a shorter time",
    )
}

/// `--secret $KEY@HOST` puts a value where the name belongs, and a name is shown and recorded.
pub fn secret(text: &str) -> Result<Binding, Problem> {
    let binding = Binding::parse(text).map_err(Problem::whole)?;
    let is_value = std::env::vars_os().any(|(_, value)| value == *binding.variable);
    let is_name = !is_value || std::env::var_os(&binding.variable).is_some();
    let cause = "a variable's value stands where its name belongs";
    or(is_name.then_some(binding), cause, "drop the $")
}

pub fn is_variable(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && (text.chars()).all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

/// `NAME=COMMAND`. No message repeats the command, which may hold a value.
pub fn secret_command(text: &str) -> Result<(String, String), Problem> {
    let parts = text
        .split_once('=')
        .map(|(name, command)| (name.trim(), command.trim()));
    let parts = parts.filter(|(name, command)| is_variable(name) && !command.is_empty());
    let fix = "write NAME=COMMAND, as in 'GITHUB_TOKEN=gh auth token'";
    let (name, command) = or(parts, "it is not a variable's name and a command", fix)?;
    Ok((name.to_owned(), command.to_owned()))
}

pub fn secret_refresh(text: &str) -> Result<Duration, Problem> {
    let time = Some(duration(text)?).filter(|time| *time >= Duration::from_secs(1));
    or(time, "it is less than a second", "write a longer time")
}

pub fn inspected(text: &str) -> Result<Inspected, Problem> {
    Inspected::parse(text).map_err(Problem::whole)
}

pub fn resolver(text: &str) -> Result<IpAddr, Problem> {
    let text = text.trim();
    let with_port = text.parse::<SocketAddr>().ok().filter(|it| it.port() == 53);
    let addr = text.parse().ok().or(with_port.map(|it| it.ip()));
    let fix = "write one such as 10.0.0.53";
    or(addr, "it is not a resolver's address on port 53", fix)
}

/// The text, if it starts with a letter or a digit, and has nothing else but `also`.
fn word(text: &str, also: &str, most: usize) -> Option<String> {
    let fits = |c: char| c.is_ascii_alphanumeric() || also.contains(c);
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
    (text.len() <= most && starts_well && text.chars().all(fits)).then(|| text.to_owned())
}

/// Of a run, a shared home or a profile. It is safe as a file's name.
pub fn name(text: &str) -> Result<String, Problem> {
    let fix = format!(
        "use up to {MAX_NAME} letters, digits, dots, dashes and underscores, and start with a letter or digit"
    );
    or(word(text, "._-", MAX_NAME), "it is not a name", &fix)
}

/// A path, whose last part may be a glob.
pub fn device(text: &str) -> Result<String, Problem> {
    let is_plain = text.starts_with("/dev/") && !text.split('/').any(|part| part == "..");
    (is_plain.then(|| text.to_owned())).ok_or_else(|| {
        Problem::new(
            "it is not a path below /dev",
            "write it as in /dev/kvm or /dev/dri/renderD*",
        )
    })
}

pub fn image(text: &str) -> Result<String, Problem> {
    let fix = "write one such as ubuntu:24.04";
    let name = word(text, "._-/:@", MAX_IMAGE);
    or(name, "it is not an image's name", fix)
}

/// Parted by commas or spaces. None can pass for an option, or mean anything to a shell.
pub fn packages(text: &str) -> Result<Vec<String>, Problem> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace());
    let words = words.filter(|word| !word.is_empty());
    let all: Option<Vec<_>> = words.map(|it| word(it, "._+-:=~/@", MAX_IMAGE)).collect();
    let all = all.filter(|all| !all.is_empty());
    let fix = "write one such as ripgrep, or use a build script";
    or(all, "it is not a package's name", fix)
}

pub fn label(text: &str) -> Result<(String, String), Problem> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    let fix = "write KEY=VALUE, with letters, digits and . _ - / in the key";
    let key = or(word(key, "._-/", MAX_LABEL), "it is not a label", fix)?;
    // `clean` and `ps` go by these.
    if key == "fence" || key.starts_with("fence.") {
        let cause = "labels under fence. are fence's own";
        return Err(Problem::new(cause, "choose another key"));
    }
    let is_short = value.len() <= MAX_LABEL && !value.contains(char::is_control);
    let label = is_short.then(|| (key, value.to_owned()));
    let fix = format!("keep it within {MAX_LABEL} bytes");
    or(label, "the label's value is not one short line", &fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_in_every_spelling() {
        for text in ["1536m", "1536MB", "1.5GiB", "1.5 g", "1536Mi", "1610612736"] {
            assert_eq!(
                memory(text).map(show_size).as_deref(),
                Ok("1536M"),
                "{text}"
            );
        }
        for text in [
            "", "512", "g", "-1g", "1,5g", "1e9", "2 gigs", "9999999t", "9999999i", "inf",
        ] {
            assert!(memory(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_are_seconds_unless_they_say() {
        for text in ["5400", "90m", "90M", "1h30m", "1h 30min", "1.5h"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        for text in [
            "",
            "0",
            "0s",
            "-5",
            "soon",
            "2years",
            "99999999999999999999999",
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
