//! One server that plays the package registries, and the host that has their downloads.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use fence_bench::lab::Server;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;

use crate::harness::{SHARED, World, ip};

pub const INDEX: &str = "https://index.test:8443";
pub const FILES: &str = "https://files.test:8443";
/// It serves all that the others do.
pub const OTHER: &str = "https://other.test:8443";
/// At a private address.
pub const PRIVATE: &str = "https://private.test:8443";
/// At a private address, and it answers 401 to a request without credentials.
pub const LOCKED: &str = "https://locked.test:8443";

const HOSTS: [&str; 5] = [
    "index.test",
    "files.test",
    "other.test",
    "private.test",
    "locked.test",
];
const MAX_HEAD: u64 = 64 << 10;

#[derive(Default)]
struct State {
    files: &'static str,
    heads: Vec<String>,
}

pub struct Registry {
    /// The authority's certificate, in a folder of the caller's outside the workspace.
    pub ca: PathBuf,
    state: Arc<Mutex<State>>,
    _server: Server,
}

impl Registry {
    pub fn start(world: &World) -> Self {
        for host in HOSTS {
            let is_private = PRIVATE.contains(host) || LOCKED.contains(host);
            let address = if is_private { ip("10.20.0.5") } else { SHARED };
            world.lab.resolver().point(host, &[address]);
        }
        let script = world.write(
            world.outside("site/packages.py"),
            include_str!("packages.py"),
        );
        let site = world.outside("site");
        let mut python = world.command("python3");
        world
            .spawn(python.arg(script).current_dir(&site))
            .wait()
            .exits(0);

        let (tls, pem) = tls();
        let state = Arc::new(Mutex::new(State {
            files: FILES,
            ..State::default()
        }));
        let shared = state.clone();
        let server = world.lab.tcp(8443, move |peer| {
            let session = rustls::ServerConnection::new(tls.clone()).unwrap();
            serve(
                rustls::StreamOwned::new(session, peer.stream()),
                &site,
                &shared,
            )
        });
        Self {
            ca: world.write(world.outside("etc/ca.pem"), pem),
            state,
            _server: server.unwrap(),
        }
    }

    pub fn move_downloads_to(&self, origin: &'static str) {
        self.state.lock().unwrap().files = origin;
    }

    /// The heads of the requests since the last call.
    pub fn take_requests(&self) -> String {
        std::mem::take(&mut self.state.lock().unwrap().heads).concat()
    }
}

fn tls() -> (Arc<rustls::ServerConfig>, String) {
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, "registries");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![rcgen::KeyUsagePurpose::KeyCertSign];
    let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let mut params = CertificateParams::new(HOSTS.map(String::from)).unwrap();
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate().unwrap();
    let chain = vec![params.signed_by(&key, &issuer).unwrap().into()];
    #[allow(
        deprecated,
        reason = "a test server needs no post-quantum key exchange"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()));
    (Arc::new(config.unwrap()), issuer.pem())
}

fn serve(stream: impl Read + Write, site: &Path, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        let mut limited = stream.by_ref().take(MAX_HEAD);
        while !head.ends_with("\r\n\r\n") {
            if limited.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let files = {
            let mut state = state.lock().unwrap();
            state.heads.push(head.clone());
            state.files
        };
        let (status, body) = answer(&head, site, files);
        let length = body.len();
        let start = format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n\r\n");
        stream
            .get_mut()
            .write_all(&[start.as_bytes(), &body].concat())?;
        stream.get_mut().flush()?;
    }
}

/// The status, with any further header, and the body.
fn answer(head: &str, site: &Path, files: &str) -> (String, Vec<u8>) {
    let path = head.split(' ').nth(1).unwrap_or_default();
    let head = head.to_lowercase();
    if head.contains("\nhost: locked.test") && !head.contains("\nauthorization:") {
        let status = "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"r\"";
        return (status.into(), Vec::new());
    }
    if let Some((_, file)) = path.split_once("/moved/") {
        let status = format!("302 Found\r\nLocation: {files}/files/{file}");
        return (status, Vec::new());
    }
    let (page, status) = match path.ends_with('/') {
        true => ("index.html", "200 OK\r\nContent-Type: text/html"),
        false => ("", "200 OK"),
    };
    let Ok(body) = std::fs::read(format!("{}{path}{page}", site.display())) else {
        return ("404 Not Found".into(), Vec::new());
    };
    let filled = str::from_utf8(&body).map(|text| text.replace("@FILES@", files));
    (
        status.into(),
        filled.map_or(body.clone(), String::into_bytes),
    )
}
