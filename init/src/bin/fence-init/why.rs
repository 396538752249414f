//! The `fence` command inside the sandbox, which can only ask why.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::ExitCode;

use fence_protocol::exit;
use fence_protocol::process_lookup::{INSIDE_DIR, STATUS_FILE, WHY_PORT};

const USAGE: &str = "inside the sandbox there is only `fence why [HOST[:PORT] | URL]`; the user can change the policy from outside";

pub fn main() -> ExitCode {
    let words: Vec<String> = std::env::args_os()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let answer = match &words[..] {
        [why] if why == "why" => std::fs::read_to_string(Path::new(INSIDE_DIR).join(STATUS_FILE))
            .map(|status| (0, status)),
        [why, target] if why == "why" && !target.starts_with('-') => ask(target),
        _ => Ok((exit::USAGE, format!("{USAGE}\n"))),
    };
    let (code, text) =
        answer.unwrap_or_else(|error| (exit::FAILED, format!("cannot ask why: {error}\n")));
    let _ = if code <= 1 {
        write!(io::stdout(), "{text}")
    } else {
        write!(io::stderr(), "fence: {text}")
    };
    code.into()
}

/// netd's answer is a digit, which is the exit code, and then the text.
fn ask(target: &str) -> io::Result<(u8, String)> {
    let mut netd = TcpStream::connect((Ipv4Addr::LOCALHOST, WHY_PORT))?;
    netd.write_all(format!("why {target}\n").as_bytes())?;
    let (mut code, mut text) = ([0], String::new());
    netd.read_exact(&mut code)?;
    netd.read_to_string(&mut text)?;
    Ok((code[0].wrapping_sub(b'0'), text))
}
