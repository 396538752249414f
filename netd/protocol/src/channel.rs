//! Typed messages, with descriptors attached, over a Unix stream socket.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Room for the largest policy.
pub const MAX_MESSAGE: usize = 64 << 20;
const MAX_DESCRIPTORS: usize = 16;
/// nix does not name it for macOS.
const NO_SIGNAL: MsgFlags = MsgFlags::from_bits_retain(libc::MSG_NOSIGNAL);

/// One end of a connection, which sends `Out` and receives `In`.
pub struct Channel<Out, In> {
    stream: UnixStream,
    messages: PhantomData<fn(Out) -> In>,
}

impl<Out: Serialize, In: DeserializeOwned> Channel<Out, In> {
    pub fn new(socket: impl Into<UnixStream>) -> Self {
        Self {
            stream: socket.into(),
            messages: PhantomData,
        }
    }

    /// A new connection: this end, and the other to give away.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((Self::new(ours), theirs.into()))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.stream.try_clone().map(Self::new)
    }

    /// For a connection that goes on with other messages.
    pub fn retype<O: Serialize, I: DeserializeOwned>(self) -> Channel<O, I> {
        Channel::new(self.stream)
    }

    /// Ends the connection, whoever else holds it.
    pub fn close(&self) {
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
    }

    /// Whether the other side has gone.
    pub fn is_closed(&self) -> bool {
        let mut watched = [PollFd::new(self.as_fd(), PollFlags::empty())];
        poll(&mut watched, 0u8) == Ok(1)
    }

    pub fn send(&self, message: &Out) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(&self, message: &Out, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
        let length = within_limit(frame.len() - 4)? as u32;
        frame[..4].copy_from_slice(&length.to_le_bytes());

        let raw: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
        let rights = [ControlMessage::ScmRights(&raw)];
        let control = if raw.is_empty() { &[][..] } else { &rights };
        let socket = self.stream.as_raw_fd();
        let data = [IoSlice::new(&frame)];
        let sent = retry(|| sendmsg::<()>(socket, &data, control, NO_SIGNAL, None))?;
        (&self.stream).write_all(&frame[sent..])
    }

    /// The next message. A closed connection is `UnexpectedEof`.
    pub fn recv(&self) -> io::Result<In> {
        self.recv_with().map(|(message, _)| message)
    }

    pub fn recv_with(&self) -> io::Result<(In, Vec<OwnedFd>)> {
        let mut header = [0; 4];
        let (read, descriptors) = retry(|| self.recv_start(&mut header))?;
        if read == 0 {
            return Err(io::Error::new(
                io::ErrorKind::UnexpectedEof,
                "the other side is gone",
            ));
        }
        (&self.stream).read_exact(&mut header[read..])?;
        let mut body = vec![0; within_limit(u32::from_le_bytes(header) as usize)?];
        (&self.stream).read_exact(&mut body)?;
        let message = postcard::from_bytes(&body).map_err(io::Error::other)?;
        Ok((message, descriptors))
    }

    /// Descriptors travel with a frame's first byte.
    fn recv_start(&self, header: &mut [u8]) -> nix::Result<(usize, Vec<OwnedFd>)> {
        let mut space = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]);
        let mut data = [IoSliceMut::new(header)];
        #[cfg(target_os = "linux")]
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        // There the cli starts no program once descriptors are passed.
        #[cfg(not(target_os = "linux"))]
        let flags = MsgFlags::empty();
        let received = recvmsg::<()>(self.stream.as_raw_fd(), &mut data, Some(&mut space), flags)?;
        let mut descriptors = Vec::new();
        for control in received.cmsgs()? {
            if let ControlMessageOwned::ScmRights(raw) = control {
                // SAFETY: the kernel has just installed these, and nothing else owns them.
                descriptors.extend(
                    raw.into_iter()
                        .map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }),
                );
            }
        }
        Ok((received.bytes, descriptors))
    }
}

impl<Out, In> AsFd for Channel<Out, In> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

fn within_limit(length: usize) -> io::Result<usize> {
    if length > MAX_MESSAGE {
        return Err(io::Error::other(
            "a message between fence's processes is too large",
        ));
    }
    Ok(length)
}

/// Repeats a system call that a signal interrupted.
pub fn retry<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_message_arrives_with_its_descriptor() {
        let (ours, theirs) = Channel::<Vec<u8>, ()>::pair().unwrap();
        let theirs = Channel::<(), Vec<u8>>::new(theirs);
        let (mut reader, writer) = io::pipe().unwrap();
        let sender =
            std::thread::spawn(move || ours.send_with(&vec![7; 1 << 20], &[writer.as_fd()]));

        let (message, mut descriptors) = theirs.recv_with().unwrap();
        sender.join().unwrap().unwrap();
        assert_eq!(message, vec![7; 1 << 20]);
        std::fs::File::from(descriptors.remove(0))
            .write_all(b"x")
            .unwrap();
        let mut through = String::new();
        reader.read_to_string(&mut through).unwrap();
        assert_eq!(through, "x");
        assert_eq!(
            theirs.recv().unwrap_err().kind(),
            io::ErrorKind::UnexpectedEof
        );
    }

    #[test]
    fn an_absurd_length_is_refused_before_it_is_allocated() {
        let (ours, theirs) = Channel::<(), ()>::pair().unwrap();
        UnixStream::from(theirs).write_all(&[0xff; 4]).unwrap();
        assert!(ours.recv().unwrap_err().to_string().contains("too large"));
    }
}
