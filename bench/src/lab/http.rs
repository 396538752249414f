//! Enough of an HTTP/1.1 server for real clients. It is lax on purpose: whatever fence lets
//! through should be served and recorded, not turned away by a second line of defence.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use super::lock;
use super::tcp::Notes;

const MAX_LINE: u64 = 128 * 1024;
const MAX_HEADERS: usize = 128;
const MAX_BODY: u64 = 64 * 1024 * 1024;
const SENT_WITH_HEAD: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub headers: Vec<(String, String)>,
    /// With any chunked coding removed.
    pub body: Vec<u8>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self
            .headers
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }

    pub fn host(&self) -> &str {
        self.header("host").unwrap_or_default()
    }

    fn says(&self, name: &str, value: &str) -> bool {
        self.header(name)
            .is_some_and(|found| found.eq_ignore_ascii_case(value))
    }
}

pub enum Response {
    Ok(Vec<u8>),
    /// With a content type, for clients that insist on one.
    Typed(&'static str, Vec<u8>),
    /// As `Typed`, for a body that is too large to copy for each request.
    Shared(&'static str, Arc<Vec<u8>>),
    /// This status line's code and reason, and no body.
    Status(&'static str),
    NotFound,
    /// Agrees to a WebSocket upgrade, and then echoes raw bytes.
    Upgrade,
}

/// The usual site: it echoes a body, upgrades at `/socket`, and otherwise says whom it is playing.
pub fn greet(request: &Request) -> Response {
    if request.target == "/socket" && request.says("upgrade", "websocket") {
        Response::Upgrade
    } else if request.body.is_empty() {
        Response::Ok(format!("hello from {}\n", request.host()).into_bytes())
    } else {
        Response::Ok(request.body.clone())
    }
}

pub(super) fn serve(
    notes: Notes,
    stream: impl Read + Write,
    site: &impl Fn(&Request) -> Response,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    while let Some(mut request) = read_head(&mut stream)? {
        if request.says("expect", "100-continue") {
            send(stream.get_mut(), b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let complete = read_body(&mut stream, &mut request);
        lock(&notes).requests.push(request.clone());
        complete?;

        let (status, kind, body) = match site(&request) {
            Response::Ok(body) => ("200 OK", None, body.into()),
            Response::Typed(kind, body) => ("200 OK", Some(kind), body.into()),
            Response::Shared(kind, body) => ("200 OK", Some(kind), body),
            Response::Status(status) => (status, None, Arc::default()),
            Response::NotFound => ("404 Not Found", None, Arc::default()),
            Response::Upgrade => return upgrade(stream),
        };
        let kind = kind.map_or(String::new(), |it| format!("Content-Type: {it}\r\n"));
        let head = format!(
            "HTTP/1.1 {status}\r\n{kind}Content-Length: {}\r\n\r\n",
            body.len()
        );
        let body = if request.method == "HEAD" {
            &[]
        } else {
            &body[..]
        };
        let (first, rest) = body.split_at(body.len().min(SENT_WITH_HEAD));
        send(stream.get_mut(), &[head.as_bytes(), first].concat())?;
        send(stream.get_mut(), rest)?;
        if request.says("connection", "close") {
            break;
        }
    }
    Ok(())
}

fn upgrade(mut stream: BufReader<impl Read + Write>) -> io::Result<()> {
    let head =
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    send(stream.get_mut(), head.as_bytes())?;
    let mut buffer = [0; 4096];
    loop {
        match stream.read(&mut buffer)? {
            0 => return Ok(()),
            length => send(stream.get_mut(), &buffer[..length])?,
        }
    }
}

fn send(stream: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes)?;
    stream.flush()
}

/// One line without its ending. The end of the stream reads as an empty line.
fn read_line(stream: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    stream.take(MAX_LINE).read_until(b'\n', &mut line)?;
    Ok(String::from_utf8_lossy(&line).trim_end().to_owned())
}

fn read_head(stream: &mut impl BufRead) -> io::Result<Option<Request>> {
    let first = read_line(stream)?;
    let mut words = first.split(' ').map(str::to_owned);
    let (Some(method), Some(target)) = (words.next(), words.next()) else {
        return Ok(None);
    };
    let headers = read_fields(stream)?;
    Ok(Some(Request {
        method,
        target,
        headers,
        body: Vec::new(),
    }))
}

fn read_fields(stream: &mut impl BufRead) -> io::Result<Vec<(String, String)>> {
    let mut fields = Vec::new();
    while fields.len() < MAX_HEADERS {
        let line = read_line(stream)?;
        if line.is_empty() {
            return Ok(fields);
        }
        let (name, value) = line.split_once(':').unwrap_or((&line, ""));
        fields.push((name.to_owned(), value.trim().to_owned()));
    }
    Err(io::ErrorKind::InvalidData.into())
}

fn read_body(stream: &mut impl BufRead, request: &mut Request) -> io::Result<()> {
    if !request.says("transfer-encoding", "chunked") {
        let length = number(request.header("content-length").unwrap_or("0"), 10)?;
        return append(stream, length, &mut request.body);
    }
    loop {
        let line = read_line(stream)?;
        match number(line.split(';').next().unwrap_or_default(), 16)? {
            0 => return read_fields(stream).map(drop),
            length => append(stream, length, &mut request.body)?,
        }
        read_line(stream)?;
    }
}

fn number(text: &str, radix: u32) -> io::Result<u64> {
    u64::from_str_radix(text, radix).map_err(|_| io::ErrorKind::InvalidData.into())
}

fn append(stream: &mut impl Read, length: u64, body: &mut Vec<u8>) -> io::Result<()> {
    if length > MAX_BODY - body.len() as u64 {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    if stream.take(length).read_to_end(body)? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}
