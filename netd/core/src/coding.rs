//! The content codings in which a request's body can be judged.

use std::io::Read;

use flate2::bufread::GzDecoder;
use http::header::{CONTENT_ENCODING, HeaderMap};
use ruzstd::decoding::StreamingDecoder;

/// HTTP's own limit, from RFC 9659. The decoder fills its window before it gives a byte.
const MAX_WINDOW: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Coding {
    Gzip,
    Zstd,
}

/// The start of what some bytes stand for.
pub struct Decoded {
    pub bytes: Vec<u8>,
    /// If not, they were cut short, were damaged, or stand for more than the limit.
    pub is_whole: bool,
}

impl Coding {
    /// The error says what is wrong.
    pub fn of(headers: &HeaderMap) -> Result<Option<Self>, &'static str> {
        // CGI-style servers cannot tell an underscore from a hyphen.
        let is_disguised = headers.contains_key("content_encoding");
        let all = Vec::from_iter(
            headers
                .get_all(CONTENT_ENCODING)
                .iter()
                .map(|it| it.as_bytes()),
        );
        match (&all[..], is_disguised) {
            ([] | [b"identity"], false) => Ok(None),
            ([b"gzip" | b"x-gzip"], false) => Ok(Some(Self::Gzip)),
            ([b"zstd"], false) => Ok(Some(Self::Zstd)),
            _ => Err(
                "the body is compressed with something other than gzip or zstd, so it cannot be judged",
            ),
        }
    }

    /// Gives at most one byte more than `limit`.
    pub fn decode(self, coded: &[u8], limit: usize) -> Decoded {
        let mut bytes = Vec::new();
        let mut read =
            |from: &mut dyn Read| from.take(limit as u64 + 1).read_to_end(&mut bytes).is_ok();
        let has_ended = match self {
            Self::Gzip => read(&mut GzDecoder::new(coded)),
            Self::Zstd => StreamingDecoder::new_with_max_window_size(coded, MAX_WINDOW)
                .is_ok_and(|mut it| read(&mut it)),
        };
        let is_whole = has_ended && bytes.len() <= limit;
        Decoded { bytes, is_whole }
    }
}
