//! The form of a control message, an event and the saved totals.

use serde::Serialize;

/// One line of JSON, with its newline.
pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("a message is plain data");
    line.push(b'\n');
    line
}
