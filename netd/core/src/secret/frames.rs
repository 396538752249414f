//! Scrubs what a server sends on a WebSocket. A placeholder is not as long as its
//! value, so the frames are written afresh; a long one leaves in fragments, as it comes.

use std::sync::Arc;

use super::{Echoes, Scrubber};
use crate::verdict::Reason;
use crate::websocket::{CONTROL, FIN, Header, MAX_CONTROL, OPCODE, header, write};

pub struct Frames {
    echoes: Arc<Echoes>,
    scrubber: Scrubber,
    /// An unfinished header, or control frame.
    partial: Vec<u8>,
    /// Of the present data frame: the bytes to come, and whether it ends its message.
    data: Option<(u64, bool)>,
    /// For the next frame that we write.
    opcode: u8,
}

impl Frames {
    pub fn new(echoes: Arc<Echoes>) -> Self {
        Self {
            scrubber: Scrubber::new(echoes.clone()),
            echoes,
            partial: Vec::new(),
            data: None,
            opcode: 0,
        }
    }

    /// What may go on, now that these bytes have come.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Reason> {
        let all = [&std::mem::take(&mut self.partial), bytes].concat();
        let (mut rest, mut out) = (&all[..], Vec::new());
        loop {
            if let Some((left, is_last)) = self.data {
                let (payload, after) = rest.split_at(left.min(rest.len() as u64) as usize);
                let left = left - payload.len() as u64;
                self.carry(payload, is_last && left == 0, &mut out);
                self.data = (left > 0).then_some((left, is_last));
                rest = after;
            }
            let Some((Header { first, len, mask }, after)) = header(rest)? else {
                break;
            };
            if mask.is_some() {
                return Err(Reason::Protocol(
                    "the server sent a masked WebSocket frame, which cannot be checked for the secret",
                ));
            }
            if first & CONTROL == 0 {
                if first & OPCODE != 0 {
                    self.opcode = first & OPCODE;
                }
                (self.data, rest) = (Some((len, first & FIN != 0)), after);
                continue;
            }
            let Some((payload, after)) = after.split_at_checked(len as usize) else {
                break;
            };
            let payload = self.echoes.scrub(payload);
            write(first, &payload[..payload.len().min(MAX_CONTROL)], &mut out);
            rest = after;
        }
        self.partial = rest.to_vec();
        Ok(out)
    }

    fn carry(&mut self, payload: &[u8], ends_message: bool, out: &mut Vec<u8>) {
        let mut clean = self.scrubber.push(payload);
        if ends_message {
            clean.extend(self.scrubber.finish());
        }
        if ends_message || !clean.is_empty() {
            let fin = if ends_message { FIN } else { 0 };
            write(fin | std::mem::take(&mut self.opcode), &clean, out);
        }
    }
}
