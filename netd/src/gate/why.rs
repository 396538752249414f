//! Answers the sandbox's `fence why`, which connects to the gate's own port.

use std::io;
use std::time::Duration;

use fence_core::rule::MAX_RULE;
use fence_protocol::exit;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::state::State;

const TIMEOUT: Duration = Duration::from_secs(5);
const _: () = assert!(fence_protocol::process_lookup::WHY_PORT == fence_core::ruleset::GATE_PORT);

pub async fn answer(mut client: TcpStream, state: &State) -> io::Result<()> {
    let mut line = Vec::new();
    let mut reader = BufReader::new((&mut client).take(4 * MAX_RULE as u64));
    tokio::time::timeout(TIMEOUT, reader.read_until(b'\n', &mut line)).await??;
    let Some(target) = line.strip_prefix(b"why ") else {
        return Ok(());
    };
    // Without the host's addresses, which are none of the sandbox's business.
    let (code, text) = match state.explain(&String::from_utf8_lossy(target), &[]) {
        Ok(explanation) => (u8::from(!explanation.allowed), explanation.line),
        Err(cause) => (exit::USAGE, cause),
    };
    client.write_all(format!("{code}{text}\n").as_bytes()).await
}
