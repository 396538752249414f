//! The load generator: one process, in a sandbox or beside a peer, that takes a job a line and
//! answers each with its samples. The same code is the client of fence and of every peer.

pub(crate) mod dns;
pub(crate) mod https;
pub(crate) mod streams;

pub use self::streams::client_config;

use std::io::{self, BufRead, Read, Write};
use std::net::{SocketAddr, SocketAddrV4, TcpStream};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use fence_protocol::Context;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::sets::{Sets, addition};
use streams::{BULK, Route, TLS_PORT};

/// The words that make the fence binary call `serve`.
pub(crate) const WORDS: [&str; 2] = ["bench", "--load"];
/// By which its memory is told from fence's.
pub(crate) const PROCESS_NAME: &str = "bench-load";
/// For any one reply.
const PATIENCE: Duration = Duration::from_secs(20);

/// Times are in nanoseconds.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Job {
    Nothing,
    /// The time of each look-up, one after another.
    LookUp {
        server: SocketAddr,
        names: Vec<String>,
    },
    /// The time from each query to the first byte of the server at its answer. A connect that the
    /// kernel refuses gives 0.
    Reach {
        server: SocketAddr,
        names: Vec<String>,
    },
    /// Answers a second.
    Flood {
        server: SocketAddr,
        names: Vec<String>,
        time: Duration,
    },
    /// Mbit/s.
    Download {
        route: Route,
        time: Duration,
    },
    /// Mbit/s.
    Upload {
        route: Route,
        time: Duration,
    },
    /// Connections a second.
    Connect {
        route: Route,
        time: Duration,
    },
    Https {
        visit: https::Visit,
        workload: https::Workload,
    },
    /// Opens connections, and keeps them until the generator ends.
    Hold {
        route: Route,
        count: u64,
    },
    /// The time of each command, from its start to its exit.
    Run {
        commands: Vec<Vec<String>>,
    },
    /// The most memory that a command, or a process that it waited for, had resident.
    Peak {
        command: Vec<String>,
    },
    /// The time of each addition to a set.
    Add {
        table: String,
        set: String,
        elements: Vec<SocketAddrV4>,
    },
}

pub(crate) type Reply = Result<Vec<u64>, String>;

pub fn serve() -> io::Result<()> {
    nix::sys::prctl::set_name(&std::ffi::CString::new(PROCESS_NAME)?)?;
    raise_descriptor_limit()?;
    let mut held = Vec::new();
    for line in io::stdin().lock().lines() {
        let job = serde_json::from_str(&line?)?;
        let reply: Reply = perform(job, &mut held).map_err(|error| error.to_string());
        writeln!(io::stdout(), "{}", serde_json::to_string(&reply)?)?;
    }
    Ok(())
}

/// Returns the limit.
pub(crate) fn raise_descriptor_limit() -> io::Result<u64> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    Ok(hard)
}

fn perform(job: Job, held: &mut Vec<TcpStream>) -> io::Result<Vec<u64>> {
    match job {
        Job::Nothing => Ok(Vec::new()),
        Job::LookUp { server, names } => {
            let client = dns::Client::new(server)?;
            let time = |name: &String| {
                let query = dns::query(name);
                timed(|| client.ask(&query).map(drop))
            };
            names.iter().map(time).collect()
        }
        Job::Reach { server, names } => {
            let client = dns::Client::new(server)?;
            let time =
                |name: &String| match timed(|| streams::greeted(client.ask(&dns::query(name))?)) {
                    Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => Ok(0),
                    other => other,
                };
            names.iter().map(time).collect()
        }
        Job::Flood {
            server,
            names,
            time,
        } => Ok(vec![dns::Client::new(server)?.flood(&names, time)?]),
        Job::Download { route, time } => Ok(vec![route.prepare(TLS_PORT)?.download(time)?]),
        Job::Upload { route, time } => Ok(vec![route.prepare(TLS_PORT)?.upload(time)?]),
        Job::Connect { route, time } => Ok(vec![route.prepare(TLS_PORT)?.connect_for(time)?]),
        Job::Https { visit, workload } => visit.perform(workload),
        Job::Hold { route, count } => {
            let dialler = route.prepare(TLS_PORT)?;
            for _ in 0..count {
                held.push(dialler.idle()?);
            }
            Ok(Vec::new())
        }
        Job::Run { commands } => commands.iter().map(|words| run(words)).collect(),
        Job::Peak { command } => peak(&command).map(|bytes| vec![bytes]),
        Job::Add {
            table,
            set,
            elements,
        } => {
            let sets = Sets::here()?;
            let time = |element| {
                let batch = addition(&table, &set, element)?;
                timed(|| sets.commit(&batch))
            };
            elements.into_iter().map(time).collect()
        }
    }
}

fn run(words: &[String]) -> io::Result<u64> {
    let (program, words) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command.args(words).stdin(Stdio::null());
    timed(|| output(&mut command).map(drop))
}

/// The kernel keeps one figure for all of a process's children, so use a new generator for each.
fn peak(words: &[String]) -> io::Result<u64> {
    use nix::sys::resource::{UsageWho, getrusage};
    run(words)?;
    Ok(getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as u64 * 1024)
}

/// What a command prints. An error is what it said.
pub(crate) fn output(command: &mut Command) -> io::Result<String> {
    let output = command.output().context(command.get_program().display());
    let Output {
        status,
        stdout,
        stderr,
    } = output.map_err(io::Error::other)?;
    let [stdout, stderr] =
        [stdout, stderr].map(|it| String::from_utf8_lossy(&it).trim().to_owned());
    match status.success() {
        true => Ok(stdout),
        false => Err(io::Error::other(format!("{stderr} ({status})"))),
    }
}

/// Reads for `time`, and returns the rate in Mbit/s.
fn download(mut stream: &TcpStream, time: Duration) -> io::Result<u64> {
    // Whole TLS records, because reads of whole pages nearly halve the kernel forwarding
    // baseline on some AMD processors, which would flatter fence.
    let mut buffer = vec![1; BULK.len()];
    let (start, mut bytes) = (Instant::now(), 0);
    while start.elapsed() < time {
        match stream.read(&mut buffer)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => bytes += length as u64,
        }
    }
    Ok(per_second(bytes * 8, start) / 1_000_000)
}

fn timed(work: impl FnOnce() -> io::Result<()>) -> io::Result<u64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_nanos() as u64)
}

fn per_second(count: u64, since: Instant) -> u64 {
    (count as f64 / since.elapsed().as_secs_f64()) as u64
}
