//! Small helpers for tasks on netd's one thread.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

/// For an error that is only ever shown.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Out of descriptors, `accept` fails at once and would spin.
pub const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);
/// Enough for a socket to be polled and read, and for the task that this starts to read its own.
const ROUNDS: usize = 8;

/// Goes behind the tasks that are ready now. Unlike `yield_now`, it makes no system call.
pub async fn go_last() {
    let mut waited = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

/// Lets the other tasks take up what is already in their sockets. A timer would take a millisecond.
pub async fn catch_up() {
    for _ in 0..ROUNDS {
        tokio::task::yield_now().await;
    }
}

/// A task that panicked must not take the others with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn accept_each(
    listener: OwnedFd,
    mut handle: impl FnMut(TcpStream) + Send + 'static,
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener.into())?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => handle(stream),
                Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
            }
        }
    });
    Ok(())
}
