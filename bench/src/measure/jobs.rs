//! Real clients at real work, with fence's start and without fence.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use super::peers::SITE;
use super::rig::{program, words};
use super::starts::NATIVE;
use super::subjects::*;
use super::{Bench, Contender, Unit};
use crate::lab::{Handshake, Request, Response};
use crate::load::{Job, output};

const PORT: u16 = 8446;
/// A few percent show only in many.
const ROUNDS: u32 = 20;
const PACKAGES: usize = 50;
const FILES_EACH: usize = 4;
/// All that a client writes is in these, on the workspace's file system for both subjects.
const WRITTEN: [&str; 3] = ["out", "node_modules", "tmp"];

pub fn pip(bench: &mut Bench) -> io::Result<()> {
    let flags = "-m pip install --isolated --quiet --no-cache-dir --disable-pip-version-check --cert ca.pem \
                 --index-url ORIGIN --target out --requirement requirements.txt";
    compare(bench, "pip", "python3", flags, "out/package0/module0.py")
}

pub fn npm(bench: &mut Bench) -> io::Result<()> {
    let flags = "ci --userconfig /dev/null --cache tmp/cache --no-audit --no-fund --no-update-notifier \
                 --cafile ca.pem --registry ORIGIN";
    compare(
        bench,
        "npm",
        "npm",
        flags,
        "node_modules/package0/module0.js",
    )
}

pub fn git(bench: &mut Bench) -> io::Result<()> {
    let flags = "-c http.sslCAInfo=ca.pem -c protocol.version=0 clone --quiet ORIGIN out";
    compare(bench, "git", "git", flags, "out/package0/0")
}

/// The client must leave the file `proof` behind.
fn compare(
    bench: &mut Bench,
    kind: &str,
    client: &str,
    flags: &str,
    proof: &str,
) -> io::Result<()> {
    let (rig, origin) = (bench.rig, format!("https://{SITE}:{PORT}"));
    let caller = rig.caller(None)?;
    let (workspace, site) = (
        caller.workspace(),
        caller.workspace().with_file_name("site"),
    );
    let (count, files) = (bench.pick(PACKAGES, 1).to_string(), FILES_EACH.to_string());
    let made = program(client).and_then(|_| {
        let mut make = Command::new(program("python3")?);
        make.args([
            "-I",
            "-c",
            include_str!("packages.py"),
            kind,
            &origin,
            &count,
            &files,
        ]);
        output(alone(&mut make).current_dir(workspace.join("..")))
    });
    if let Err(why) = made {
        return bench.unmeasured(FENCE, why);
    }
    fs::write(workspace.join("ca.pem"), rig.lab.ca().pem())?;
    let site = Site(site, Mutex::default());
    let _server = (rig.lab).https(PORT, Handshake::Direct, move |it| site.serve(it))?;

    let job = format!(
        "TMPDIR=tmp GIT_CONFIG_GLOBAL=/dev/null {client} {}",
        flags.replace("ORIGIN", &origin)
    );
    let fenced = format!("run {NATIVE} --allow-private --allow {origin} -- env {job}");
    let contenders = [
        (FENCE, words("../fence", &fenced)),
        (NO_FENCE, words("env", &job)),
    ];
    let contender = |(subject, words)| {
        let (mut host, workspace, commands) = (caller.on_host()?, &workspace, vec![words]);
        let job = Job::Run { commands };
        io::Result::Ok(Contender::own(subject, move |_| {
            (WRITTEN.iter()).for_each(|it| _ = fs::remove_dir_all(workspace.join(it)));
            fs::create_dir(workspace.join("tmp"))?;
            let time = host.perform(&job)?;
            match workspace.join(proof).exists() {
                true => Ok(time),
                false => Err(io::Error::other(format!("{client} did not write {proof}"))),
            }
        }))
    };
    let contenders = contenders
        .into_iter()
        .map(contender)
        .collect::<Result<_, _>>()?;
    bench.compare(Unit::Nanoseconds, ROUNDS, contenders)
}

/// The caller's own settings for git, such as a GIT_DIR, have no part in the lab's repository.
fn alone(command: &mut Command) -> &mut Command {
    let path = std::env::var_os("PATH").unwrap_or_default();
    command.env_clear().env("PATH", path)
}

/// A directory, and the answers so far. The first round fills those, so that the server's own work
/// does not hide what fence costs.
struct Site(PathBuf, Mutex<HashMap<(String, Vec<u8>), Answer>>);
type Answer = (&'static str, Arc<Vec<u8>>);

impl Site {
    fn serve(&self, request: &Request) -> Response {
        let mut known = self.1.lock().expect("nothing here panics");
        let key = (request.target.clone(), request.body.clone());
        if !known.contains_key(&key) {
            let Ok((kind, body)) = self.answer(request) else {
                return Response::NotFound;
            };
            known.insert(key.clone(), (kind, body.into()));
        }
        let (kind, body) = known[&key].clone();
        Response::Shared(kind, body)
    }

    fn answer(&self, request: &Request) -> io::Result<(&'static str, Vec<u8>)> {
        let path = self.0.join(request.target.trim_start_matches('/'));
        Ok(match &*request.target {
            "/info/refs?service=git-upload-pack" => {
                let refs = upload_pack(&self.0, &["--advertise-refs"], b"")?;
                let body = [b"001e# service=git-upload-pack\n0000", &refs[..]].concat();
                ("application/x-git-upload-pack-advertisement", body)
            }
            "/git-upload-pack" => {
                let pack = upload_pack(&self.0, &[], &request.body)?;
                ("application/x-git-upload-pack-result", pack)
            }
            _ if path.is_dir() => ("text/html", fs::read(path.join("index.html"))?),
            _ => ("application/octet-stream", fs::read(path)?),
        })
    }
}

fn upload_pack(repository: &Path, flags: &[&str], request: &[u8]) -> io::Result<Vec<u8>> {
    let mut git = Command::new(program("git")?);
    alone(&mut git)
        .args(["upload-pack", "--stateless-rpc"])
        .args(flags)
        .arg(repository);
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut input = git.stdin.take().expect("it is piped");
    thread::scope(|scope| {
        scope.spawn(move || input.write_all(request));
        Ok(git.wait_with_output()?.stdout)
    })
}
