//! Takes a host's secrets out of its responses, as they stream.
//!
//! A value may be cut between two reads, so the end of a read has to wait for the next.
//! If only an end that starts a value waited, the sandbox could have the host serve
//! guesses, and learn the value a letter at a time from what is late. So every end
//! that looks like a token waits. Only when the host pauses is the value consulted,
//! and after `MAX_HINTS` such ends have been kept back, not even then.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use aho_corasick::packed::{Config, Searcher};
use data_encoding::BASE64_NOPAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Secret;

const MAX_HINTS: usize = 8;
/// A shorter run of Base64 turns up by chance.
const MIN_ENCODED: usize = 8;
/// What waits is rounded up to this, so that it does not give the value's length away.
const HOLD_STEP: usize = 64;
/// A shorter read is cheaper to copy than to send in two parts.
const MIN_IN_PLACE: usize = 4096;
/// How much of a form is searched for. With four bytes the search takes half as long again.
const START: usize = 3;
const TOKEN_MARKS: &[u8] = b"-_.+/=~%\\";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// The forms in which one host may repeat its secrets.
pub struct Echoes {
    /// Each form, the longest first, and what takes its place.
    pairs: Vec<(String, String)>,
    /// Finds where any form may start. Without vector instructions, or for very many, there is none.
    starts: Option<Searcher>,
    /// For each byte, the pairs whose form starts with it.
    by_first: Vec<Vec<usize>>,
    in_token: [bool; 256],
    most_held: usize,
    hints: Arc<Mutex<HashSet<Vec<u8>>>>,
}

/// One stream's state.
pub struct Scrubber {
    echoes: Arc<Echoes>,
    held: Vec<u8>,
}

impl Echoes {
    pub fn new(secrets: &[Secret]) -> Self {
        Self::with_hints(secrets, Arc::default())
    }

    /// For other values of the same host's, with no more hints to give than are left.
    pub fn renewed(&self, secrets: &[Secret]) -> Self {
        Self::with_hints(secrets, self.hints.clone())
    }

    fn with_hints(secrets: &[Secret], hints: Arc<Mutex<HashSet<Vec<u8>>>>) -> Self {
        let pairs = secrets.iter().flat_map(|secret| {
            let forms = forms(secret.expose()).into_iter();
            forms.map(|form| (form, secret.binding.placeholder()))
        });
        Self::of(pairs.collect(), hints)
    }

    /// With forms that one request has made.
    pub fn and(&self, more: Vec<(String, String)>) -> Self {
        Self::of([more, self.pairs.clone()].concat(), self.hints.clone())
    }

    fn of(mut pairs: Vec<(String, String)>, hints: Arc<Mutex<HashSet<Vec<u8>>>>) -> Self {
        pairs.sort_by_key(|(form, _)| Reverse(form.len()));
        let forms = || pairs.iter().map(|(form, _)| form);
        let mut in_token: [bool; 256] =
            std::array::from_fn(|it| (it as u8).is_ascii_alphanumeric());
        for byte in forms().flat_map(|it| it.as_bytes()).chain(TOKEN_MARKS) {
            in_token[usize::from(*byte)] = true;
        }
        let longest = forms().map(String::len).max().unwrap_or(0);
        let starts: HashSet<_> = forms()
            .map(|form| &form.as_bytes()[..START.min(form.len())])
            .collect();
        let mut by_first = vec![Vec::new(); 256];
        for (index, form) in forms().enumerate() {
            by_first[usize::from(form.as_bytes()[0])].push(index);
        }
        let mut searcher = Config::new().heuristic_pattern_limits(false).builder();
        Self {
            starts: searcher.extend(starts).build(),
            by_first,
            in_token,
            most_held: longest.next_multiple_of(HOLD_STEP),
            hints,
            pairs,
        }
    }

    /// For text that is complete.
    pub fn scrub<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        self.scrub_before(text, text.len()).0
    }

    /// How much of the end of `text` has to wait.
    fn token_at_end(&self, text: &[u8]) -> usize {
        let end = text.iter().rev().take(self.most_held);
        end.take_while(|byte| self.in_token[usize::from(**byte)])
            .count()
    }

    /// Replaces the forms that start before `cut`. Returns the result, and how much of `text` it stands for.
    fn scrub_before<'a>(&self, text: &'a [u8], cut: usize) -> (Cow<'a, [u8]>, usize) {
        let candidates = |at: usize| &self.by_first[usize::from(text[at])];
        let next = |from: usize| match &self.starts {
            Some(starts) => Some(starts.find_in(text, (from..text.len()).into())?.start()),
            None => (from..text.len()).find(|&at| !candidates(at).is_empty()),
        };
        let (mut out, mut done, mut from) = (Vec::new(), 0, 0);
        while let Some(at) = next(from).filter(|&at| at < cut) {
            let mut pairs = candidates(at).iter().map(|&it| &self.pairs[it]);
            let found = pairs.find(|(form, _)| text[at..].starts_with(form.as_bytes()));
            from = at + found.map_or(1, |(form, _)| form.len());
            if let Some((_, replacement)) = found {
                out.extend_from_slice(&text[done..at]);
                out.extend_from_slice(replacement.as_bytes());
                done = from;
            }
        }
        if done == 0 {
            return (text[..cut].into(), cut);
        }
        let end = cut.max(done);
        out.extend_from_slice(&text[done..end]);
        (out.into(), end)
    }
}

impl Scrubber {
    pub fn new(echoes: Arc<Echoes>) -> Self {
        let held = Vec::new();
        Self { echoes, held }
    }

    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// What may go on, now that these bytes have come.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        self.release(self.echoes.token_at_end(&self.held))
    }

    /// As `push`, without a copy of a long read that is clean: the range of `bytes` goes on last.
    pub fn push_in_place(&mut self, bytes: &[u8]) -> (Vec<u8>, Range<usize>) {
        let (echoes, held) = (&self.echoes, self.held.len());
        if bytes.len() < MIN_IN_PLACE.max(2 * echoes.most_held) {
            return (self.push(bytes), 0..0);
        }
        // Enough to complete any form that starts in what was held.
        self.held.extend_from_slice(&bytes[..echoes.most_held]);
        let (seam, used) = echoes.scrub_before(&self.held, held);
        let (mut out, start) = (seam.into_owned(), used - held);
        let rest = &bytes[start..];
        let (clean, used) = echoes.scrub_before(rest, rest.len() - echoes.token_at_end(rest));
        self.held = rest[used..].to_vec();
        match clean {
            Cow::Borrowed(_) => (out, start..start + used),
            Cow::Owned(changed) => {
                out.extend(changed);
                (out, 0..0)
            }
        }
    }

    /// What may go on, since the host has gone quiet.
    pub fn pause(&mut self) -> Vec<u8> {
        let echoes = self.echoes.clone();
        let mut hints = echoes.hints.lock().unwrap_or_else(PoisonError::into_inner);
        if hints.len() >= MAX_HINTS {
            return Vec::new();
        }
        let starts_one = |end: &&[u8]| {
            let mut forms = echoes.pairs.iter().map(|(form, _)| form.as_bytes());
            forms.any(|form| form.len() > end.len() && form.starts_with(end))
        };
        let mut ends = (0..self.held.len()).map(|at| &self.held[at..]);
        let kept = ends.find(starts_one).map(<[u8]>::to_vec);
        let len = kept.as_ref().map_or(0, Vec::len);
        hints.extend(kept);
        self.release(len)
    }

    /// The rest, at the end of a body or a message. After a cut, the rest must be dropped instead.
    pub fn finish(&mut self) -> Vec<u8> {
        self.release(0)
    }

    fn release(&mut self, keep: usize) -> Vec<u8> {
        let (out, used) = (self.echoes).scrub_before(&self.held, self.held.len() - keep);
        let changed = match out {
            Cow::Owned(changed) => Some(changed),
            Cow::Borrowed(_) => None,
        };
        let rest = self.held.split_off(used);
        let unchanged = std::mem::replace(&mut self.held, rest);
        changed.unwrap_or(unchanged)
    }
}

fn forms(value: &str) -> Vec<String> {
    let in_json = value.replace('\\', r"\\").replace('"', "\\\"");
    let mut forms = vec![
        value.to_owned(),
        utf8_percent_encode(value, RESERVED).to_string(),
        in_json.replace('/', r"\/"),
        in_json,
    ];
    // Inside longer Base64, the value starts at one of three offsets in a group.
    for offset in 0..3 {
        let padded = [&[0; 2][..offset], value.as_bytes()].concat();
        let text = BASE64_NOPAD.encode(&padded);
        let own = text.get((offset * 8).div_ceil(6)..padded.len() * 8 / 6);
        if let Some(own) = own.filter(|own| own.len() >= MIN_ENCODED) {
            forms.extend([own.to_owned(), own.replace('+', "-").replace('/', "_")]);
        }
    }
    forms.sort();
    forms.dedup();
    forms
}
