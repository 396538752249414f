//! A container's stdin and stdout, as one socket.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use bollard::container::{AttachContainerResults, LogOutput};
use bollard::query_parameters::AttachContainerOptions;
use fence_protocol::{Context, StepError};
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::backend::container::engine::{Engine, cause};
use crate::sys::signals::spawn_with_signals_blocked;

const MAX_COMPLAINT: usize = 4096;
/// Missed in a row. They are counted, not timed, since fence may be stopped for any time.
const MAX_MISSED_PULSES: u32 = 24;

/// The start of the container's stderr.
#[derive(Clone, Default)]
pub struct Complaints(Arc<Mutex<Vec<u8>>>);

impl Complaints {
    pub fn text(&self) -> String {
        let bytes = self.0.lock().map(|it| it.clone()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn add(&self, more: &[u8]) {
        if let Ok(mut bytes) = self.0.lock() {
            bytes.extend(more);
            bytes.truncate(MAX_COMPLAINT);
        }
    }
}

impl Engine {
    /// The socket ends with the engine's stream, or once the container, which is to write
    /// something at each `pulse`, has long been silent.
    pub fn attach(
        &self,
        name: &str,
        pulse: Duration,
    ) -> Result<(UnixStream, Complaints), StepError> {
        let (ours, theirs) = UnixStream::pair().context("attaching")?;
        let (sender, attached) = mpsc::channel();
        let (api, name, complaints) = (self.api.clone(), name.to_owned(), Complaints::default());
        let collected = complaints.clone();
        let options = AttachContainerOptions {
            // For Podman, which would look for its keys in the stream.
            detach_keys: Some(String::new()),
            stream: true,
            stdin: true,
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        // The engine's own runtime turns only during a request.
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().context("attaching")?;
        let work = async move {
            match api.attach_container(&name, Some(options)).await {
                Ok(streams) => {
                    let _ = sender.send(Ok(()));
                    let _ = carry(streams, ours, &collected, pulse).await;
                }
                Err(error) => _ = sender.send(Err(cause(&error))),
            }
        };
        spawn_with_signals_blocked(move || runtime.block_on(work)).context("attaching")?;
        attached.recv().context("attaching")??;
        Ok((theirs, complaints))
    }
}

async fn carry(
    mut streams: AttachContainerResults,
    socket: UnixStream,
    complaints: &Complaints,
    pulse: Duration,
) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    let (mut from, mut to) = tokio::net::UnixStream::from_std(socket)?.into_split();
    let outward = async {
        let mut missed = 0;
        while missed < MAX_MISSED_PULSES {
            match timeout(pulse, streams.output.next()).await {
                Err(_) => missed += 1,
                Ok(Some(Ok(LogOutput::StdOut { message }))) => {
                    missed = 0;
                    to.write_all(&message).await?;
                }
                Ok(Some(Ok(other))) => complaints.add(other.as_ref()),
                Ok(_) => break,
            }
        }
        Ok(())
    };
    tokio::select! {
        ended = outward => ended,
        ended = tokio::io::copy(&mut from, &mut streams.input) => ended.map(drop),
    }
}
