//! The programs that fence is compared with. Each listens on the lab host's loopback, which saves
//! it the link that a sandbox would need, and keeps no log.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use super::rig::{Generator, Rig, program};
use super::servers::UPSTREAM;
use crate::load::https::{KEY, Visit, Workload};
use crate::load::streams::{Route, TLS_PORT, Via};
use crate::load::{Job, dns};

/// The one name that fence and the proxies let through, and one at the same address that they do not.
pub const SITE: &str = "1x1.site.test";
const OTHER_SITE: &str = "1x1.other.test";
const START_WITHIN: Duration = Duration::from_secs(60);
const STOP_WITHIN: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

/// A running peer, and the generator that is its client.
pub struct Peer {
    client: Generator,
    process: Child,
    said: PathBuf,
}

/// Large buffers help a stream and slow down a short connection, so each work has its own settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    Bulk,
    Connections,
}

pub fn local(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// `set` is a table and a set, to which it adds each address that it answers.
pub fn dnsmasq(rig: &Rig, server: SocketAddr, set: Option<(&str, &str)>) -> io::Result<Peer> {
    let mut command = rig.lab.admin_command(program("dnsmasq")?);
    command
        .args("--keep-in-foreground --conf-file=/dev/null --pid-file= --log-facility=-".split(' '));
    command
        .args("--no-resolv --no-hosts --no-poll --bind-interfaces --cache-size=10000".split(' '));
    command.arg(format!("--server=/test/{}", UPSTREAM.ip()));
    command.arg(format!("--listen-address={}", server.ip()));
    command.arg(format!("--port={}", server.port()));
    command.args(set.map(|(table, set)| format!("--nftset=/test/4#inet#{table}#{set}")));
    let names = vec![SITE.to_owned()];
    Peer::start(rig, command, &Job::LookUp { server, names })
}

pub fn haproxy(rig: &Rig, work: Work) -> io::Result<(Peer, Via)> {
    let (address, site) = (local(8441), dns::address(1));
    let splice = if work == Work::Bulk {
        "option splice-response"
    } else {
        ""
    };
    let settings = format!(
        "global
           maxconn 256
           maxpipes 8
           tune.pipesize 1048576
         listen gate
           mode tcp
           bind {address}
           timeout connect 30s
           timeout client 30s
           timeout server 30s
           option tcp-smart-connect
           {splice}
           tcp-request inspect-delay 30s
           tcp-request content accept if {{ req.ssl_sni -i {SITE} }}
           tcp-request content reject
           server site {site}:{TLS_PORT}\n"
    );
    let mut command = rig.lab.command(program("haproxy")?);
    command.args(["-db", "-f"]).arg(write(rig, &settings)?);
    proxy(rig, command, Via::SniProxy(address))
}

pub fn nginx(rig: &Rig, work: Work) -> io::Result<(Peer, Via)> {
    let (address, site, nginx) = (local(8442), dns::address(1), program("nginx")?);
    let built = Command::new(&nginx).arg("-V").output()?.stderr;
    let module = (String::from_utf8_lossy(&built).split_whitespace())
        .find_map(|word| word.strip_prefix("--modules-path="))
        .map(|directory| Path::new(directory).join("ngx_stream_module.so"))
        .filter(|module| module.exists())
        .map_or(String::new(), |module| format!("load_module {module:?};"));
    let buffer = if work == Work::Bulk { "512k" } else { "16k" };
    let settings = format!(
        "{module}
         daemon off;
         pid nginx.pid;
         error_log stderr crit;
         worker_processes auto;
         events {{ worker_connections 512; }}
         stream {{
           upstream site {{ server {site}:{TLS_PORT}; }}
           map $ssl_preread_server_name $target {{ {SITE} site; }}
           server {{
             listen {address} reuseport;
             ssl_preread on;
             proxy_buffer_size {buffer};
             proxy_pass $target;
           }}
         }}\n"
    );
    let mut command = rig.lab.command(nginx);
    command
        .args(["-e", "stderr", "-c"])
        .arg(write(rig, &settings)?);
    command.arg("-p").arg(rig.new_directory()?);
    proxy(rig, command, Via::SniProxy(address))
}

/// It judges the name in the CONNECT, and does not read the hello.
pub fn squid(rig: &Rig, _: Work) -> io::Result<(Peer, Via)> {
    let address = local(8443);
    let settings = format!(
        "http_port {address}
         acl site dstdomain -n {SITE}
         http_access allow site
         http_access deny all
         cache deny all
         cache_mem 0
         read_ahead_gap 1 MB
         client_db off
         access_log none
         cache_log /dev/null
         pid_filename none
         pinger_enable off
         max_filedescriptors 1024
         visible_hostname bench.test
         shutdown_lifetime 0 seconds\n"
    );
    let mut command = rig.lab.command(program("squid")?);
    // The service's name keeps its shared memory apart from any other squid's.
    command.args(["-N", "-d1", "-n", &format!("fence{}", std::process::id())]);
    command.arg("-f").arg(write(rig, &settings)?);
    proxy(rig, command, Via::ConnectProxy(address))
}

/// It sets the header, and streams bodies unread. `ca` is the server's.
pub fn mitmproxy(rig: &Rig, ca: &Path) -> io::Result<(Peer, Visit)> {
    let (address, own) = (local(8445), rig.new_directory()?);
    let mut command = rig.lab.command(program("mitmdump")?);
    command.arg("--quiet");
    for setting in [
        format!("confdir={}", own.display()),
        format!("listen_host={}", address.ip()),
        format!("listen_port={}", address.port()),
        format!("ssl_verify_upstream_trusted_ca={}", ca.display()),
        format!("modify_headers=|~q ~d {SITE}|Authorization|Bearer {KEY}"),
        "stream_large_bodies=1".to_owned(),
    ] {
        command.args(["--set", &setting]);
    }
    let visit = Visit {
        route: Route::new(SITE, Via::ConnectProxy(address)),
        roots: Some(own.join("mitmproxy-ca-cert.pem")),
        key: Some("placeholder".to_owned()),
    };
    let trial = Job::Https {
        visit: visit.clone(),
        workload: Workload::Fresh(1),
    };
    Ok((Peer::start(rig, command, &trial)?, visit))
}

fn write(rig: &Rig, settings: &str) -> io::Result<PathBuf> {
    let path = rig.new_directory()?.join("settings");
    fs::write(&path, settings)?;
    Ok(path)
}

fn proxy(rig: &Rig, command: Command, via: Via) -> io::Result<(Peer, Via)> {
    let mut peer = Peer::start(rig, command, &one_visit(SITE, via))?;
    // One that let any name through would be doing less work than the others.
    match peer.perform(&one_visit(OTHER_SITE, via)) {
        Ok(_) => Err(io::Error::other("it let an unlisted name through")),
        Err(_) => Ok((peer, via)),
    }
}

fn one_visit(name: &str, via: Via) -> Job {
    let route = Route::new(name, via);
    Job::Connect {
        route,
        time: Duration::ZERO,
    }
}

impl Peer {
    pub fn perform(&mut self, job: &Job) -> io::Result<Vec<u64>> {
        self.client.perform(job)
    }

    /// Returns once `trial` works.
    fn start(rig: &Rig, mut command: Command, trial: &Job) -> io::Result<Self> {
        let said = rig.new_directory()?.join("stderr");
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command.stderr(File::create(&said)?).process_group(0);
        let mut peer = Self {
            client: rig.on_host()?,
            process: command.spawn()?,
            said,
        };
        let start = Instant::now();
        while let Err(error) = peer.client.perform(trial) {
            if peer.process.try_wait()?.is_some() || start.elapsed() > START_WITHIN {
                let said = fs::read(&peer.said)?;
                let said = String::from_utf8_lossy(&said);
                let cause = said.lines().last().map_or(error.to_string(), str::to_owned);
                return Err(io::Error::other(format!("it did not start: {cause}")));
            }
            thread::sleep(POLL);
        }
        Ok(peer)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let (pid, start) = (Pid::from_raw(self.process.id() as i32), Instant::now());
        if let Ok(None) = self.process.try_wait() {
            let _ = kill(pid, Signal::SIGTERM);
        }
        while let Ok(None) = self.process.try_wait() {
            if start.elapsed() > STOP_WITHIN {
                let _ = killpg(pid, Signal::SIGKILL);
            }
            thread::sleep(POLL);
        }
    }
}
