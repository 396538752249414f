//! The messages to and from init, through a real socket.
#![no_main]

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use fence_fuzz::within;
use fence_protocol::channel::{Channel, MAX_MESSAGE};
use fence_protocol::handover::{FromInit, FromNetd, SetEdit, ToInit, ToNetd};
use fence_protocol::process_lookup::{Finding, ProcessLookup};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A socket holds this much with nobody reading.
const MAX_INPUT: usize = 32 << 10;
/// serde reserves up to 1 MiB for a list on the word of its length, and lists nest.
const RESERVED: usize = 4 << 20;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((kind, bytes)) = input.split_first().filter(|_| input.len() <= MAX_INPUT) else {
        return;
    };
    match kind % 7 {
        0 => check::<ToInit>(bytes),
        1 => check::<FromInit>(bytes),
        2 => check::<ToNetd>(bytes),
        3 => check::<FromNetd>(bytes),
        4 => check::<Vec<SetEdit>>(bytes),
        5 => check::<ProcessLookup>(bytes),
        _ => check::<Finding>(bytes),
    }
});

fn check<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    let room = RESERVED + 128 * bytes.len();
    // As a stream, whose first bytes may claim any length.
    within(MAX_MESSAGE + room, || receive::<T>(bytes));

    let frame = [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    let twice = frame.repeat(2);
    let messages = within(room, || receive::<T>(&twice));
    let Ok(expected) = postcard::from_bytes::<T>(bytes) else {
        return assert!(messages.is_empty());
    };
    let canonical = sent(&expected);
    assert_eq!(messages.len(), 2, "a frame took bytes of the next");
    assert!(messages.iter().all(|message| sent(message) == canonical));
    assert_eq!(sent(&receive::<T>(&canonical)[0]), canonical);

    let cut = bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>() % frame.len();
    assert!(
        receive::<T>(&frame[..cut]).is_empty(),
        "half a frame was taken"
    );
}

/// The messages in a stream, up to its first error.
fn receive<T: DeserializeOwned>(stream: &[u8]) -> Vec<T> {
    let (channel, theirs) = Channel::<(), T>::pair().unwrap();
    UnixStream::from(theirs).write_all(stream).unwrap();
    std::iter::from_fn(|| channel.recv().ok()).collect()
}

fn sent<T: Serialize>(message: &T) -> Vec<u8> {
    let (channel, theirs) = Channel::<&T, ()>::pair().unwrap();
    channel.send(&message).unwrap();
    drop(channel);
    let mut frame = Vec::new();
    UnixStream::from(theirs).read_to_end(&mut frame).unwrap();
    frame
}
