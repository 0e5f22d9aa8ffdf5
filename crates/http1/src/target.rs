//! Request targets with bytes that nginx passes on and hyper refuses.
//!
//! Such bytes are percent-encoded before hyper sees them, and the backend gets them as they came.

use std::collections::VecDeque;

use http::Uri;
use percent_encoding::percent_encode_byte;

use crate::MAX_HEAD_BYTES;

/// How many targets, and how many bytes of them, are kept for requests that hyper has not yet parsed.
/// A backend gets any further target percent-encoded.
const MAX_WAITING: usize = 128;
const MAX_WAITING_BYTES: usize = 256 << 10;

pub(crate) fn needs_escape(byte: u8) -> bool {
    matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x80..)
}

/// Percent-encodes the bytes of a target, or of a part of a target, that hyper would refuse.
pub fn escape_target(raw: &[u8]) -> String {
    let mut escaped = String::with_capacity(raw.len());
    for &byte in raw {
        match needs_escape(byte) {
            true => escaped.push_str(percent_encode_byte(byte)),
            false => escaped.push(byte.into()),
        }
    }
    escaped
}

/// A path and query as the client sent them. It travels in the request's extensions.
#[derive(Debug, Clone)]
pub struct RawTarget(Vec<u8>);

impl RawTarget {
    /// Returns the bytes as they were sent, which need not be UTF-8.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Writes `uri`, with the client's own spelling of those parts that the proxy has not changed.
    pub(crate) fn write(&self, uri: &Uri, out: &mut Vec<u8>) {
        let mut parts = self.0.splitn(2, |byte| *byte == b'?');
        let path = parts.next().unwrap_or_default();
        let query = parts.next().unwrap_or_default();
        let is_same = escape_target(path) == uri.path();
        out.extend_from_slice(if is_same { path } else { uri.path().as_bytes() });
        let Some(sent) = uri.query() else { return };
        out.push(b'?');
        match sent.strip_suffix(&escape_target(query)) {
            Some(added) => out.extend(added.bytes().chain(query.iter().copied())),
            None => out.extend_from_slice(sent.as_bytes()),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Field {
    #[default]
    Method,
    Target,
    Rest,
}

/// Reads the request lines of one connection.
#[derive(Default)]
pub(crate) struct RequestLines {
    field: Field,
    /// The bytes of the current target that have arrived so far.
    target: Vec<u8>,
}

impl RequestLines {
    /// Takes a piece of a request line, and returns what hyper must get in its place, if that differs.
    pub(crate) fn escape(&mut self, piece: &[u8], targets: &mut RawTargets) -> Option<Vec<u8>> {
        let is_plain = !piece.iter().any(|byte| needs_escape(*byte));
        if is_plain && self.field == Field::Method && piece.ends_with(b"\n") {
            return None;
        }
        let mut escaped = Vec::with_capacity(piece.len());
        for &byte in piece {
            match self.field == Field::Target && needs_escape(byte) {
                true => escaped.extend_from_slice(percent_encode_byte(byte).as_bytes()),
                false => escaped.push(byte),
            }
            self.step(byte, targets);
        }
        (escaped.len() > piece.len()).then_some(escaped)
    }

    fn step(&mut self, byte: u8, targets: &mut RawTargets) {
        self.field = match (self.field, byte) {
            (_, b'\n') => {
                self.target = Vec::new();
                Field::Method
            }
            (Field::Method, b'A'..=b'Z' | b'-' | b'_') => Field::Method,
            (Field::Method, b' ') => Field::Target,
            (Field::Target, b' ') => {
                let target = std::mem::take(&mut self.target);
                if target.iter().any(|byte| needs_escape(*byte)) {
                    targets.push(target);
                }
                Field::Rest
            }
            (Field::Target, _) if self.target.len() < MAX_HEAD_BYTES as usize => {
                self.target.push(byte);
                Field::Target
            }
            _ => Field::Rest,
        };
    }
}

/// The targets that have been escaped on one connection, in the order of their requests.
#[derive(Default)]
pub(crate) struct RawTargets {
    waiting: VecDeque<RawTarget>,
}

impl RawTargets {
    pub(crate) fn push(&mut self, target: Vec<u8>) {
        self.waiting.push_back(RawTarget(target));
        // The oldest go first, since a request that hyper has refused never takes its target.
        while self.waiting.len() > MAX_WAITING
            || self.waiting.iter().map(|raw| raw.0.len()).sum::<usize>() > MAX_WAITING_BYTES
        {
            self.waiting.pop_front();
        }
    }

    pub(crate) fn take(&mut self, uri: &Uri) -> Option<RawTarget> {
        let target = uri.path_and_query()?.as_str();
        let index = self.waiting.iter().position(|raw| escape_target(&raw.0) == target)?;
        self.waiting.drain(..=index).next_back()
    }
}
