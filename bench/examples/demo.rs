//! One allowed and one refused fetch, in the lab. The argument is the path of the fence binary.

use std::error::Error;
use std::net::IpAddr;
use std::{env, fs};

use fence_bench::lab::{Handshake, Lab, Stack, greet};

const LISTED: &str = "api.example.test";
const UNLISTED: &str = "tracker.example.test";

fn main() -> Result<(), Box<dyn Error>> {
    let fence = fs::canonicalize(env::args_os().nth(1).ok_or("usage: demo PATH-OF-FENCE")?)?;
    let lab = Lab::new(Stack::Ipv4Only)?;
    let address = IpAddr::from([203, 0, 113, 10]);
    lab.resolver().point("*.example.test", &[address]);
    let server = lab.https(443, Handshake::Direct, greet)?;

    let (home, workspace) = (tempfile::tempdir()?, tempfile::tempdir()?);
    fs::write(workspace.path().join("ca.pem"), lab.ca().pem())?;
    println!("In an offline lab, {address} serves both {LISTED} and {UNLISTED}.");

    let fetch = |name: &str| {
        let words = format!("run --allow {LISTED} -- curl -sS --cacert ca.pem https://{name}");
        println!("\n$ fence {words}");
        let status = lab
            .command(&fence)
            .args(words.split(' '))
            .current_dir(workspace.path())
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("HOME", home.path())
            .status()?;
        println!("({status})");
        Ok::<_, std::io::Error>(status.success())
    };
    let fetched = [fetch(LISTED)?, fetch(UNLISTED)?];

    let (queries, requests) = (lab.resolver().queries(), server.requests());
    println!("\nAll that reached the lab's internet:");
    for query in &queries {
        println!("  resolver:   {} {}", query.kind, query.name);
    }
    for request in &requests {
        println!(
            "  web server: {} https://{}{}",
            request.method,
            request.host(),
            request.target
        );
    }

    let leaked = queries.iter().any(|query| query.name == UNLISTED)
        || requests.iter().any(|request| request.host() == UNLISTED);
    if fetched != [true, false] || leaked {
        return Err("only the first fetch should have arrived".into());
    }
    Ok(())
}
