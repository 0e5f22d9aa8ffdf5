//! Keys and ranges that know the type of their records.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::{DatabaseError, Result, View};

/// The key of a record of the type `T`.
pub(crate) struct Key<T> {
    pub(crate) bytes: Vec<u8>,
    record: PhantomData<fn() -> T>,
}

/// The records of the type `T` whose keys are at least `from` and less than `to`.
pub(crate) struct Span<T> {
    /// How many bytes at the start of each key are left out when it is listed.
    common: usize,
    from: Vec<u8>,
    to: Vec<u8>,
    record: PhantomData<fn() -> T>,
}

impl<T> Key<T> {
    pub(super) fn new(parts: &[&[u8]]) -> Self {
        Self { bytes: parts.concat(), record: PhantomData }
    }
}

/// Returns the least key that follows every key with this prefix.
fn end_of(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
    end.last_mut().into_iter().for_each(|byte| *byte += 1);
    end
}

impl<T> Span<T> {
    /// Spans the keys that start with these parts.
    pub(super) fn new(parts: &[&[u8]]) -> Self {
        let from = parts.concat();
        Self { common: from.len(), to: end_of(&from), from, record: PhantomData }
    }

    fn full(&self, rest: &[u8]) -> Vec<u8> {
        [&self.from[..self.common], rest].concat()
    }

    /// Returns the key of a record that was listed as `rest`.
    pub(crate) fn key(&self, rest: &[u8]) -> Key<T> {
        Key::new(&[&self.full(rest)])
    }

    /// Keeps the keys whose rest starts with `prefix`.
    pub(crate) fn with_prefix(mut self, prefix: &[u8]) -> Self {
        self.from = self.full(prefix);
        self.to = end_of(&self.from);
        self
    }

    /// Leaves out the keys up to and including `rest`.
    pub(crate) fn skip_through(&mut self, rest: &[u8]) {
        let mut next = self.full(rest);
        next.push(0);
        self.skip_to(next);
    }

    /// Leaves out the keys that start with `prefix`, and all earlier keys.
    pub(crate) fn skip_prefix(&mut self, prefix: &[u8]) {
        self.skip_to(end_of(&self.full(prefix)));
    }

    fn skip_to(&mut self, from: Vec<u8>) {
        if from > self.from {
            self.from = from;
        }
    }
}

impl<T> Clone for Span<T> {
    fn clone(&self) -> Self {
        Self { from: self.from.clone(), to: self.to.clone(), ..*self }
    }
}

pub(crate) fn encode<T: Serialize>(record: &T) -> Vec<u8> {
    serde_json::to_vec(record).expect("every record is JSON")
}

pub(crate) fn decode<T: DeserializeOwned>(key: &[u8], value: &[u8]) -> Result<T> {
    serde_json::from_slice(value)
        .map_err(|problem| DatabaseError::Damaged { key: key.escape_ascii().to_string(), problem })
}

/// Reads typed records from a [`View`].
pub(crate) trait Records: View {
    fn get<T: DeserializeOwned>(&mut self, key: &Key<T>) -> Result<Option<T>> {
        self.get_bytes(&key.bytes)?.map(|value| decode(&key.bytes, &value)).transpose()
    }

    fn get_or_default<T: DeserializeOwned + Default>(&mut self, key: &Key<T>) -> Result<T> {
        Ok(self.get(key)?.unwrap_or_default())
    }

    /// Returns the first `limit` records of the span, each with the rest of its key.
    fn list<T: DeserializeOwned>(
        &mut self,
        span: &Span<T>,
        limit: usize,
    ) -> Result<Vec<(Vec<u8>, T)>> {
        if span.from >= span.to {
            return Ok(Vec::new());
        }
        let entries = self.scan_bytes(&span.from, &span.to, limit)?;
        let typed = entries
            .iter()
            .map(|(key, value)| Ok((key[span.common..].to_vec(), decode(key, value)?)));
        typed.collect()
    }

    fn first<T: DeserializeOwned>(&mut self, span: &Span<T>) -> Result<Option<T>> {
        Ok(self.list(span, 1)?.pop().map(|(_, record)| record))
    }

    /// Returns every record of a span whose size has a limit.
    fn all<T: DeserializeOwned>(&mut self, span: &Span<T>) -> Result<Vec<T>> {
        Ok(self.list(span, usize::MAX)?.into_iter().map(|(_, record)| record).collect())
    }
}

impl<V: View + ?Sized> Records for V {}
