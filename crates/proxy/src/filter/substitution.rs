//! Replaces texts in a response's body while it streams, as nginx's `sub_filter` does.

use std::task::{Poll, ready};

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Response, header};
use http_body::Frame;

use super::{Exchange, Filter, ResponseContent};
use crate::headers::{media_type, weaken_etag};
use crate::script::Template;
use crate::upstream::{BodyTransform, PolledFrame};

/// The limit on a text that is searched for, as in nginx. A longer one is never found.
pub const MAX_SEARCHED_BYTES: usize = 255;
/// A frame for the client ends once it is this long, so that long replacements take bounded memory.
const FRAME_BYTES: usize = 64 << 10;

/// Replaces texts without regard to ASCII case. A compressed response is left as it is.
pub struct Substitution {
    /// Each text to search for, with its replacement.
    pub pairs: Vec<(Template, Template)>,
    /// Whether each text is replaced only where it first stands.
    pub is_once: bool,
    /// The media types besides HTML, or `*` for all.
    pub types: Vec<String>,
    /// Whether the response keeps its `Last-Modified`, and a weak `ETag`.
    pub keeps_validators: bool,
}

impl Filter for Substitution {
    fn describe(&self) -> Option<String> {
        Some("replaces texts in the response's body".to_owned())
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        let headers = response.headers_mut();
        let media = media_type(headers);
        let is_listed =
            media == "text/html" || self.types.iter().any(|it| *it == media || it == "*");
        let is_empty = headers.get(header::CONTENT_LENGTH).is_some_and(|length| length == "0");
        if !is_listed || is_empty || headers.contains_key(header::CONTENT_ENCODING) {
            return None;
        }
        let state = exchange.variables();
        let filled = self.pairs.iter().map(|(from, to)| (from.fill(state), to.fill(state)));
        let pairs = filled.filter(|(from, _)| (1..=MAX_SEARCHED_BYTES).contains(&from.len()));
        let mut replacer = Replacer::new(pairs.collect(), self.is_once)?;
        headers.remove(header::CONTENT_LENGTH);
        headers.remove(header::ACCEPT_RANGES);
        if self.keeps_validators {
            weaken_etag(headers);
        } else {
            headers.remove(header::LAST_MODIFIED);
            headers.remove(header::ETAG);
        }
        let content = response.body_mut();
        match &mut content.text {
            // The proxy's own texts are short, so one frame holds all of one.
            Some(text) => {
                replacer.input.extend(&**text);
                replacer.has_ended = true;
                *text = replacer.advance().into();
            }
            None => content.add_transform(Box::new(replacer)),
        }
        None
    }
}

struct Replacer {
    searcher: AhoCorasick,
    pairs: Vec<(Vec<u8>, Vec<u8>)>,
    /// Whether each pair may still be used. This is `None` if there is no limit.
    unused: Option<Vec<bool>>,
    /// What has been read, and has not yet been passed on.
    input: Vec<u8>,
    has_ended: bool,
    trailers: Option<Frame<Bytes>>,
}

impl Replacer {
    fn new(pairs: Vec<(Vec<u8>, Vec<u8>)>, is_once: bool) -> Option<Self> {
        let searcher = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .match_kind(MatchKind::LeftmostFirst)
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(pairs.iter().map(|(from, _)| from))
            .ok()?;
        let unused = is_once.then(|| vec![true; pairs.len()]);
        Some(Self { searcher, pairs, unused, input: Vec::new(), has_ended: false, trailers: None })
    }

    /// Returns where the end of the input begins that more input could complete to a searched text.
    fn undecided_start(&self) -> usize {
        let length = self.input.len();
        let may_continue = |start: &usize| {
            let end = &self.input[*start..];
            let starts = self.pairs.iter().filter(|(from, _)| from.len() > end.len());
            starts.into_iter().any(|(from, _)| from[..end.len()].eq_ignore_ascii_case(end))
        };
        let mut starts = length.saturating_sub(MAX_SEARCHED_BYTES)..length;
        starts.find(may_continue).filter(|_| !self.has_ended).unwrap_or(length)
    }

    /// Returns the next piece of output, which is empty if that needs more input.
    fn advance(&mut self) -> Vec<u8> {
        let is_done = self.unused.as_ref().is_some_and(|unused| !unused.contains(&true));
        if is_done {
            return std::mem::take(&mut self.input);
        }
        let decided = self.undecided_start();
        let mut output = Vec::new();
        let mut position = 0;
        while position < decided && output.len() < FRAME_BYTES {
            let found = self.searcher.find(Input::new(&self.input).range(position..));
            let found = found.filter(|found| found.start() < decided);
            let start = found.map_or(decided, |found| found.start());
            output.extend(&self.input[position..start]);
            position = start;
            let Some(found) = found else { break };
            let index = found.pattern().as_usize();
            if self.unused.as_mut().is_none_or(|unused| std::mem::take(&mut unused[index])) {
                output.extend(&self.pairs[index].1);
                position = found.end();
            } else {
                output.push(self.input[position]);
                position += 1;
            }
        }
        self.input.drain(..position);
        output
    }
}

impl BodyTransform for Replacer {
    fn poll_frame(&mut self, next: &mut dyn FnMut() -> PolledFrame) -> PolledFrame {
        loop {
            let waiting = self.input.len();
            let output = self.advance();
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output.into()))));
            }
            if self.input.len() < waiting {
                continue;
            }
            if self.has_ended {
                return Poll::Ready(self.trailers.take().map(Ok));
            }
            match ready!(next()?).map(Frame::into_data) {
                Some(Ok(data)) => self.input.extend(data),
                last => {
                    self.trailers = last.and_then(Result::err);
                    self.has_ended = true;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replaced(pieces: &[&[u8]], is_once: bool) -> Vec<u8> {
        let pairs = [("abab", "1"), ("bc", ""), ("C", "cc")];
        let pairs = pairs.map(|(from, to)| (from.into(), to.into()));
        let mut replacer = Replacer::new(pairs.into(), is_once).unwrap();
        let mut pieces = pieces.iter().map(|piece| Ok(Frame::data(Bytes::copy_from_slice(piece))));
        let mut output = Vec::new();
        while let Poll::Ready(Some(frame)) = replacer.poll_frame(&mut || Poll::Ready(pieces.next()))
        {
            output.extend(frame.unwrap().into_data().unwrap());
        }
        output
    }

    #[test]
    fn where_a_body_is_cut_changes_nothing() {
        assert_eq!(replaced(&[b"xABab-bc-c-abab-aba"], false), b"x1--cc-1-aba");
        assert_eq!(replaced(&[b"abab abab c c"], true), b"1 abab cc c");
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let body = Vec::from_iter((0..30).map(|_| random.choice(*b"aabbc").unwrap()));
            let pieces = Vec::from_iter(body.chunks(random.usize(1..6)));
            let is_once = random.bool();
            assert_eq!(replaced(&pieces, is_once), replaced(&[&body], is_once), "{body:?}");
        }
    }
}
