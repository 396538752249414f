//! The one place where a file's bytes become text, and where edited text becomes bytes again.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::file_error::FileError;

/// How many bytes tell UTF-16 that has no byte order mark from UTF-8.
const SAMPLE: usize = 4096;

/// UTF-8 or UTF-16, without its byte order mark. Bytes that are not text become U+FFFD.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, FileError> {
    let (text, encoding, _) = unmarked(bytes).decode(bytes);
    // A deny rule that `echo >>` added to UTF-16 could pass for one foreign name, and be lost.
    if encoding != UTF_8 && (bytes.len() % 2 == 1 || matches!(bytes, [.., 1..=255, b'\n'])) {
        return Err(FileError::MixedEncoding);
    }
    Ok(text)
}

/// The encoding if there is no mark. The first release read such UTF-16, so those files must open.
fn unmarked(bytes: &[u8]) -> &'static Encoding {
    // ASCII in UTF-16 has a zero in every other byte. A stray one is not enough.
    let sample = &bytes[..bytes.len().min(SAMPLE)];
    let has_zeros_from = |start| {
        let every_other = sample.iter().skip(start).step_by(2);
        every_other.filter(|&&byte| byte == 0).count() > sample.len() / 4
    };
    match (has_zeros_from(1), has_zeros_from(0)) {
        (true, _) => UTF_16LE,
        (_, true) => UTF_16BE,
        _ => UTF_8,
    }
}

/// An edit of `decode(original)`, with the encoding and the mark of `original`.
pub fn encode_like(original: &[u8], text: &str) -> Vec<u8> {
    const LOST: &str = "\u{fffd}";
    let (encoding, mark) = Encoding::for_bom(original).unwrap_or((unmarked(original), 0));
    let mut bytes = original[..mark].to_vec();
    // encoding_rs writes no UTF-16.
    if encoding == UTF_16LE {
        bytes.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
    } else if encoding == UTF_16BE {
        bytes.extend(text.encode_utf16().flat_map(u16::to_be_bytes));
    } else {
        // What was not text, such as a comment in Latin-1, goes back as it was.
        let mut lost = original.utf8_chunks().flat_map(|chunk| {
            let written = chunk.valid().matches(LOST).map(str::as_bytes);
            written.chain([chunk.invalid()])
        });
        for part in text.split(LOST) {
            bytes.extend([part.as_bytes(), lost.next().unwrap_or_default()].concat());
        }
    }
    bytes
}
