//! Runs the user's own commands, `notify` and `--secret-command`. They run outside the sandbox, so
//! no sandbox may have written them.

use std::io::{IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fence_config::locate::with_variables;
use fence_config::paths::{self, Route, shown};
use fence_config::spec::RunSpec;
use fence_config::trust;
use fence_core::secret::MAX_VALUE;
use fence_protocol::{Context, RENEWAL_TIME, StepError};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::Pid;

const TIME_TO_NOTIFY: Duration = Duration::from_secs(10);
/// A password manager may ask the user first.
const TIME_TO_UNLOCK: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(5);
const MAX_OUTPUT: usize = 2 * MAX_VALUE;

/// `base` is where a relative path starts.
pub fn notify(words: &[String], base: &Path, input: &str) -> Result<(), StepError> {
    let search_path = Vec::from_iter(std::env::split_paths(&trust::host_path()));
    let program = locate(&words[0], base, &search_path)
        .ok_or("it is not on the PATH, outside the places that a sandbox could write")?;
    if trust::was_writable(&Route::to(&program).context("finding it")?) {
        return Err(
            "a sandbox could have written it, so it was not run; keep it outside your workspaces"
                .into(),
        );
    }
    let mut command = command(&program, &search_path);
    (command.args(&words[1..]).process_group(0))
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut child = command.spawn().context("starting it")?;
    // It need not read them. From a thread, since labels may be more than a pipe holds.
    let (stdin, input) = (child.stdin.take(), input.to_owned());
    let _ = std::thread::Builder::new()
        .spawn(move || stdin.map(|mut it| it.write_all(input.as_bytes())));
    finish(child, TIME_TO_NOTIFY).map(drop)
}

/// The first value of a secret. The command has the terminal, and no thread is started.
pub fn first_secret(spec: &RunSpec, script: &str) -> Result<Vec<u8>, String> {
    let run = || {
        let mut command = secret_command(script, &spec.files.writable_paths())?;
        // Any other stdin is the sandbox's to read.
        if !std::io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        finish(command.spawn().context("starting sh")?, TIME_TO_UNLOCK)
    };
    run().map_err(|cause| cause.to_string())
}

/// A later one. What the command says is dropped, since the log is no place for it.
pub fn next_secret(script: &str, shared: &[PathBuf]) -> Result<Vec<u8>, StepError> {
    let mut command = secret_command(script, shared)?;
    (command.stdin(Stdio::null()).stderr(Stdio::null())).process_group(0);
    finish(command.spawn().context("starting sh")?, RENEWAL_TIME)
}

/// Any word of the script may name a file that it runs or reads, so each is checked.
fn secret_command(script: &str, shared: &[PathBuf]) -> Result<Command, StepError> {
    let is_writable = |path: &Path| {
        Route::to(path).ok().is_none_or(|route| {
            trust::was_writable(&route)
                || route
                    .steps()
                    .any(|it| shared.iter().any(|dir| it.starts_with(dir)))
        })
    };
    let mut search_path = Vec::from_iter(std::env::split_paths(&trust::host_path()));
    search_path.retain(|dir| !is_writable(dir));
    let pieces = script.split(|c: char| c.is_whitespace() || "\"'`;|&<>()=".contains(c));
    let words = pieces
        .map(str::to_owned)
        .chain(shlex::split(script).unwrap_or_default());
    let words = words.flat_map(|it| {
        // The shell splits a variable's value into further words.
        let value = with_variables(&it).map_or(it, |it| it.to_string_lossy().into_owned());
        Vec::from_iter(value.split_whitespace().chain([&*value]).map(str::to_owned))
    });
    let mut files = words.filter_map(|it| locate(&it, Path::new("/"), &search_path));
    if let Some(file) = files.find(|it| is_writable(it)) {
        let file = shown(&file);
        return Err(format!(
            "a sandbox could write {file}, so it was not run; keep that outside your workspaces"
        )
        .into());
    }
    let mut command = command(Path::new("/bin/sh"), &search_path);
    command.args(["-c", script]).stdout(Stdio::piped());
    Ok(command)
}

fn locate(word: &str, base: &Path, search_path: &[PathBuf]) -> Option<PathBuf> {
    match word.strip_prefix("~/").zip(paths::home()) {
        Some((rest, home)) => Some(home.join(rest)),
        None if word.contains('/') => Some(base.join(word)),
        None => (search_path.iter().map(|dir| dir.join(word))).find(|path| paths::is_program(path)),
    }
}

fn command(program: &Path, search_path: &[PathBuf]) -> Command {
    let mut command = Command::new(program);
    let search_path = std::env::join_paths(search_path).unwrap_or_default();
    command
        .env("PATH", search_path)
        .env_remove("OLDPWD")
        .current_dir("/");
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    command
}

/// Returns its output without the line's end. It may leave a daemon that keeps the pipe open.
fn finish(mut child: Child, limit: Duration) -> Result<Vec<u8>, StepError> {
    let (started, mut output, stdout) = (Instant::now(), Vec::new(), child.stdout.take());
    if let Some(stdout) = &stdout {
        fcntl(stdout, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).context("reading its output")?;
    }
    let mut stdout = stdout.map(|it| it.take(MAX_OUTPUT as u64));
    let cause = loop {
        let status = child.try_wait().context("waiting for it")?;
        // What was read before it would block is kept.
        let _ = stdout.as_mut().map(|it| it.read_to_end(&mut output));
        match status {
            Some(status) if status.success() => return Ok(output.trim_ascii_end().to_vec()),
            Some(status) => return Err(format!("it ended with {status}").into()),
            None if output.len() == MAX_OUTPUT => break "it printed too much".to_owned(),
            None if started.elapsed() >= limit => {
                break format!("it took more than {} s", limit.as_secs());
            }
            None => std::thread::sleep(POLL),
        }
    };
    // It leads a group only if it does not have the terminal.
    let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
    let _ = child.kill().and_then(|()| child.wait());
    Err(format!("{cause}, and was killed").into())
}
