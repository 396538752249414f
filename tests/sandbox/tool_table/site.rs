//! The registries that the jobs fetch from. Some clients need a type, which the lab's servers omit.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use fence_bench::lab::Server;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::harness::World;

const ORIGIN: &str = "https://a.test:8443";
const MAX_HEAD: u64 = 64 << 10;

pub fn serve(world: &World) -> Server {
    let site = world.outside("site");
    let usual = include_str!("../../config/learned_presets/packages.py");
    world.write(site.join("packages.py"), usual);
    let script = world.write(site.join("more.py"), include_str!("more_packages.py"));
    let mut python = world.command("python3");
    let made = world.spawn(python.arg(script).current_dir(&site));
    made.wait().exits(0);

    let (certificate, key) = world.lab.ca().issue("a.test").unwrap();
    #[allow(
        deprecated,
        reason = "a test server needs no post-quantum key exchange"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()],
            PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
        );
    let config = Arc::new(config.unwrap());
    let server = world.lab.tcp(8443, move |peer| {
        let session = rustls::ServerConnection::new(config.clone()).unwrap();
        answer(rustls::StreamOwned::new(session, peer.stream()), &site)
    });
    server.unwrap()
}

fn answer(stream: impl Read + Write, site: &Path) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let mut head = String::new();
        let mut limited = stream.by_ref().take(MAX_HEAD);
        while !head.ends_with("\r\n\r\n") {
            if limited.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let path = head.split(' ').nth(1).unwrap_or_default();
        let path = path.replace("/apt/moved/", "/files/");
        let (page, kind) = match path.ends_with('/') {
            true => ("index.html", "text/html"),
            false => ("", "application/octet-stream"),
        };
        let (status, mut body) = match std::fs::read(format!("{}{path}{page}", site.display())) {
            Ok(body) => ("200 OK", body),
            Err(_) => ("404 Not Found", Vec::new()),
        };
        if let Ok(text) = str::from_utf8(&body) {
            body = text.replace("@FILES@", ORIGIN).into_bytes();
        }
        let length = body.len();
        let start = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\n\r\n"
        );
        let body = if head.starts_with("HEAD") {
            &[]
        } else {
            &*body
        };
        (stream.get_mut()).write_all(&[start.as_bytes(), body].concat())?;
        stream.get_mut().flush()?;
    }
}
