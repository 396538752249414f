//! The gate's streams on loopback. Each test plays both the client and the
//! server with blocking sockets, while the gate runs on a thread of its own.

mod http;
mod relay;
mod tls;

use std::io::{ErrorKind, Read, Write};
use std::net::{self, TcpListener};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use super::*;

/// Only turns a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(20);

/// A connection: the test's end, and the gate's.
fn pair() -> (net::TcpStream, net::TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ours = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    ours.set_read_timeout(Some(TIMEOUT)).unwrap();
    ours.set_write_timeout(Some(TIMEOUT)).unwrap();
    ours.set_nodelay(true).unwrap();
    (ours, listener.accept().unwrap().0)
}

fn adopt(stream: net::TcpStream) -> TcpStream {
    stream.set_nonblocking(true).unwrap();
    stream.set_nodelay(true).unwrap();
    TcpStream::from_std(stream).unwrap()
}

fn run<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    thread::spawn(|| runtime.unwrap().block_on(work))
}

/// Lists a.test and b.test, and down.test, which never answers.
struct Listed {
    dialled: mpsc::Sender<(Name, net::TcpStream)>,
    refusals: Mutex<Vec<Refusal>>,
    traffic: Arc<Traffic>,
}

impl Route for Listed {
    async fn open(&self, name: &Name, via: Via) -> Result<TcpStream, Failure> {
        match name.as_str() {
            "a.test" | "b.test" => {
                let (ours, theirs) = pair();
                self.dialled.send((name.clone(), ours)).unwrap();
                Ok(adopt(theirs))
            }
            "down.test" => Err(Failure::Unreachable("no route".to_owned())),
            _ => Err(Failure::Refused(
                self.refuse(Some(name), via, Reason::Unlisted).await,
            )),
        }
    }

    fn traffic(&self) -> Arc<Traffic> {
        self.traffic.clone()
    }

    async fn refuse(&self, name: Option<&Name>, via: Via, reason: Reason) -> Refusal {
        let refusal = Refusal {
            via,
            name: name.cloned(),
            addr: None,
            port: Some(self.port()),
            reason,
        };
        self.refusals.lock().unwrap().push(refusal.clone());
        refusal
    }

    fn port(&self) -> u16 {
        80
    }
}

struct Gate {
    route: Arc<Listed>,
    dialled: mpsc::Receiver<(Name, net::TcpStream)>,
    task: JoinHandle<()>,
}

impl Gate {
    /// A client's connection to a checked port.
    fn connect() -> (net::TcpStream, Self) {
        Self::serve(|client, route| async move {
            drop(checked(client, &*route, &Pipes::default()).await)
        })
    }

    fn serve<F: Future<Output = ()> + Send>(
        serve: impl FnOnce(TcpStream, Arc<Listed>) -> F + Send + 'static,
    ) -> (net::TcpStream, Self) {
        let (client, theirs) = pair();
        let (sender, dialled) = mpsc::channel();
        let route = Arc::new(Listed {
            dialled: sender,
            refusals: Mutex::default(),
            traffic: Arc::default(),
        });
        let shared = route.clone();
        let task = run(async move { serve(adopt(theirs), shared).await });
        (
            client,
            Self {
                route,
                dialled,
                task,
            },
        )
    }

    /// The server's end of the next connection, which must be for `name`.
    fn accept(&self, name: &str) -> net::TcpStream {
        let (dialled, server) = self.dialled.recv_timeout(TIMEOUT).unwrap();
        assert_eq!(dialled.as_str(), name);
        server
    }

    /// Closes the client and returns what was refused. No other server was dialled.
    fn finish(self, client: net::TcpStream) -> Vec<(Via, &'static str)> {
        drop(client);
        self.task.join().unwrap();
        assert!(self.dialled.try_recv().is_err());
        let refusals = self.route.refusals.lock().unwrap();
        refusals.iter().map(|r| (r.via, r.reason.code())).collect()
    }
}

fn send(mut stream: &net::TcpStream, bytes: impl AsRef<[u8]>) {
    stream.write_all(bytes.as_ref()).unwrap();
}

#[track_caller]
fn expect(mut stream: &net::TcpStream, bytes: impl AsRef<[u8]>) {
    let mut found = vec![0; bytes.as_ref().len()];
    stream.read_exact(&mut found).unwrap();
    let shown = found[..found.len().min(200)].escape_ascii();
    assert!(found == bytes.as_ref(), "got {shown}");
}

/// Sends the bytes at one end and requires them, unchanged, at the other.
#[track_caller]
fn cross(from: &net::TcpStream, to: &net::TcpStream, bytes: impl AsRef<[u8]>) {
    let bytes = bytes.as_ref();
    thread::scope(|scope| {
        scope.spawn(|| send(from, bytes));
        expect(to, bytes);
    });
}

/// All that arrives before a clean end.
#[track_caller]
fn rest(mut stream: &net::TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

/// All that arrives before a reset.
#[track_caller]
fn rest_until_reset(mut stream: &net::TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    let error = stream.read_to_end(&mut bytes).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    bytes
}

fn half_close(stream: &net::TcpStream) {
    stream.shutdown(net::Shutdown::Write).unwrap();
}

fn cut(stream: net::TcpStream) {
    SockRef::from(&stream)
        .set_linger(Some(Duration::ZERO))
        .unwrap();
}

/// Its period is prime, so that a lost or repeated block shows.
fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(len / 251 + 1);
    bytes.truncate(len);
    bytes
}

#[test]
fn a_client_that_says_nothing_is_not_refused() {
    let (client, gate) = Gate::connect();
    assert_eq!(gate.finish(client), []);
}

#[test]
fn an_unknown_protocol_is_reset_without_waiting() {
    let (client, gate) = Gate::connect();
    send(&client, "SSH-2.0-OpenSSH_9.6\r\n");
    assert_eq!(rest_until_reset(&client), b"");
    assert_eq!(gate.finish(client), [(Via::Tcp, "protocol")]);
}

#[test]
fn a_head_that_misses_its_deadline_is_refused() {
    for (start, via) in [
        ("\x16\x03\x01", Via::Tls),
        ("GET / HTTP/1.1\r\n", Via::Http),
    ] {
        let (client, gate) = Gate::serve(move |client, route| async move {
            let (socket, pipes) = (Socket::new(client), Pipes::default());
            let reader = Reader::new(&socket, &pipes);
            match via {
                Via::Tls => drop(super::tls::serve(reader, &*route, Instant::now()).await),
                _ => super::http::serve(reader, &*route, Instant::now()).await,
            }
        });
        send(&client, start);
        assert_ne!(rest(&client), b"");
        assert_eq!(gate.finish(client), [(via, "limit")]);
    }
}
