//! WebSocket frames, as far as the gate reads and writes them.

use crate::verdict::Reason;

pub(crate) const FIN: u8 = 0x80;
const RESERVED: u8 = 0x70;
pub(crate) const CONTROL: u8 = 0x08;
pub(crate) const OPCODE: u8 = 0x0f;
const TEXT: u8 = 1;
const CLOSE: u8 = 8;
const MASKED: u8 = 0x80;
pub(crate) const MAX_CONTROL: usize = 125;
const POLICY_VIOLATION: u16 = 1008;

const UNREADABLE: Reason =
    Reason::Protocol("a WebSocket frame is malformed or compressed, so it cannot be checked");

pub(crate) struct Header {
    pub first: u8,
    pub len: u64,
    pub mask: Option<[u8; 4]>,
}

/// Puts what a client sends together into whole messages, so that each can be judged before any of it leaves.
#[derive(Default)]
pub struct Messages {
    /// What has come, and is not in `message` yet.
    unread: Vec<u8>,
    /// Of the present data frame: what is still to come, with the mask turned to fit it.
    frame: Option<Header>,
    message: Option<Message>,
}

/// A whole message, or a control frame.
pub struct Message {
    first: u8,
    mask: [u8; 4],
    payload: Vec<u8>,
}

impl Messages {
    /// How many bytes wait.
    pub fn held(&self) -> usize {
        self.unread.len() + self.message.as_ref().map_or(0, |it| it.payload.len())
    }

    /// The messages that these bytes complete.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<Message>, Reason> {
        let all = [&std::mem::take(&mut self.unread), bytes].concat();
        let (mut rest, mut whole) = (&all[..], Vec::new());
        loop {
            if let (Some(frame), Some(message)) = (&mut self.frame, &mut self.message) {
                let (payload, after) = rest.split_at(frame.len.min(rest.len() as u64) as usize);
                let (mask, start) = (frame.mask.get_or_insert_default(), message.payload.len());
                message.payload.extend_from_slice(payload);
                apply(*mask, &mut message.payload[start..]);
                mask.rotate_left(payload.len() % 4);
                (frame.len, rest) = (frame.len - payload.len() as u64, after);
                if frame.len > 0 {
                    break;
                } else if frame.first & FIN != 0 {
                    whole.extend(self.message.take());
                }
                self.frame = None;
            }
            let Some((frame, after)) = header(rest)? else {
                break;
            };
            let (first, mask) = (frame.first | FIN, frame.mask.ok_or(UNREADABLE)?);
            let message = |payload| Message {
                first,
                mask,
                payload,
            };
            if first & CONTROL != 0 {
                let Some((payload, after)) = after.split_at_checked(frame.len as usize) else {
                    break;
                };
                let mut control = message(payload.to_vec());
                apply(mask, &mut control.payload);
                whole.push(control);
                rest = after;
                continue;
            }
            match (first & OPCODE, &self.message) {
                (0, Some(_)) => {}
                (1.., None) => self.message = Some(message(Vec::new())),
                _ => return Err(UNREADABLE),
            }
            (self.frame, rest) = (Some(frame), after);
        }
        self.unread = rest.to_vec();
        Ok(whole)
    }
}

impl Message {
    /// Nothing, for a control frame.
    pub fn data(&self) -> Option<&[u8]> {
        (self.first & CONTROL == 0).then_some(&self.payload)
    }

    /// As one frame for the server: its header, and then its payload.
    pub fn into_frame(mut self) -> [Vec<u8>; 2] {
        let mut head = Vec::new();
        write_header(self.first, self.payload.len(), &mut head);
        head[1] |= MASKED;
        head.extend(self.mask);
        apply(self.mask, &mut self.payload);
        [head, self.payload]
    }
}

/// For the client: a last message, and the frame that closes the socket.
pub fn farewell(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    write(FIN | TEXT, text.as_bytes(), &mut out);
    write(FIN | CLOSE, &POLICY_VIOLATION.to_be_bytes(), &mut out);
    out
}

fn apply(mask: [u8; 4], bytes: &mut [u8]) {
    let (words, rest) = bytes.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    rest.iter_mut()
        .zip(mask)
        .for_each(|(byte, key)| *byte ^= key);
}

/// With what follows it. It is `None` until all of it has come.
pub(crate) fn header(mut bytes: &[u8]) -> Result<Option<(Header, &[u8])>, Reason> {
    let Some(&[first, second]) = bytes.split_off(..2) else {
        return Ok(None);
    };
    let short = second & !MASKED;
    if first & RESERVED != 0 || first & CONTROL != 0 && usize::from(short) > MAX_CONTROL {
        return Err(UNREADABLE);
    }
    let mut read = || {
        let number = |bytes: &[u8]| {
            bytes
                .iter()
                .fold(0, |sum, byte| sum << 8 | u64::from(*byte))
        };
        let len = match short {
            126 => number(bytes.split_off(..2)?),
            127 => number(bytes.split_off(..8)?),
            _ => short.into(),
        };
        let mask = match second & MASKED {
            0 => None,
            _ => bytes.split_off(..4)?.try_into().ok(),
        };
        Some(Header { first, len, mask })
    };
    Ok(read().map(|header| (header, bytes)))
}

pub(crate) fn write(first: u8, payload: &[u8], out: &mut Vec<u8>) {
    write_header(first, payload.len(), out);
    out.extend_from_slice(payload);
}

fn write_header(first: u8, len: usize, out: &mut Vec<u8>) {
    out.push(first);
    match len {
        ..=MAX_CONTROL => out.push(len as u8),
        0x10000.. => out.extend([127].into_iter().chain((len as u64).to_be_bytes())),
        _ => out.extend([126].into_iter().chain((len as u16).to_be_bytes())),
    }
}
