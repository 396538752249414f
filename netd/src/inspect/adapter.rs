//! A stream, with the adjustments that inspection needs.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::gate::stream::{Appeal, Traffic};

pub struct Adapter<T> {
    stream: T,
    unread: Bytes,
    traffic: Option<Arc<Traffic>>,
    /// Writing waits for this.
    appeal: Option<Appeal>,
    /// Met after some bytes were read, and due at the next read.
    fault: Option<io::Error>,
}

impl<T> Adapter<T> {
    /// An end without TLS's `close_notify` reads as an ordinary one, as it does to most clients.
    pub fn new(stream: T) -> Self {
        Self {
            stream,
            unread: Bytes::new(),
            traffic: None,
            appeal: None,
            fault: None,
        }
    }

    /// These have been read from the stream already, and come first.
    pub fn after(self, unread: Vec<u8>) -> Self {
        let unread = unread.into();
        Self { unread, ..self }
    }

    pub fn counted(self, traffic: Arc<Traffic>) -> Self {
        let traffic = Some(traffic);
        Self { traffic, ..self }
    }

    pub fn get_ref(&self) -> &T {
        &self.stream
    }

    /// How many bytes the upload budgets let through.
    fn poll_room(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        loop {
            if let Some(appeal) = &mut self.appeal {
                let is_raised = ready!(Pin::new(appeal).poll(context));
                self.appeal = None;
                if !is_raised? {
                    return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
                }
            }
            match (self.traffic.as_ref()).map_or(Ok(usize::MAX), |it| it.room(1)) {
                Ok(room) => return Poll::Ready(Ok(room)),
                Err(appeal) => self.appeal = Some(appeal),
            }
        }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Adapter<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let len @ 1.. = self.unread.len().min(buffer.remaining()) {
            buffer.put_slice(&self.unread.split_to(len));
            return Poll::Ready(Ok(()));
        }
        if let Some(fault) = self.fault.take() {
            return Poll::Ready(Err(fault));
        }
        let start = buffer.filled().len();
        // TLS gives a record at a time, and each read becomes a write on the other side.
        let read = loop {
            let before = buffer.filled().len();
            match Pin::new(&mut self.stream).poll_read(context, buffer) {
                Poll::Ready(Ok(())) if buffer.filled().len() > before && buffer.remaining() > 0 => {
                }
                Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    break Poll::Ready(Ok(()));
                }
                read => break read,
            }
        };
        let len = buffer.filled().len() - start;
        (self.traffic.iter()).for_each(|it| it.add_received(len));
        match read {
            _ if len == 0 => return read,
            Poll::Ready(Err(error)) => self.fault = Some(error),
            _ => {}
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Adapter<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let room = ready!(self.poll_room(context))?;
        let stream = Pin::new(&mut self.stream);
        let len = ready!(match slices.iter().find(|it| !it.is_empty()) {
            Some(first) if slices.iter().map(|it| it.len()).sum::<usize>() > room => {
                stream.poll_write(context, &first[..room.min(first.len())])
            }
            _ => stream.poll_write_vectored(context, slices),
        })?;
        (self.traffic.iter()).for_each(|it| _ = it.add_sent(len));
        Poll::Ready(Ok(len))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
