//! Pages of objects, versions or uploads, in the byte order of their keys.
//!
//! A page costs one range scan, and one more for each common prefix, however much the bucket holds.

use s3s::S3Result;
use serde::de::DeserializeOwned;

use crate::database::View;
use crate::records::{Records, Span, object_key_in};

/// How many records are read after a common prefix, since the next record often begins another.
const SHORT_SCAN: usize = 4;

pub(crate) struct Query {
    pub(crate) prefix: String,
    /// An empty delimiter groups nothing.
    pub(crate) delimiter: String,
    /// The key or common prefix at which the previous page ended.
    pub(crate) marker: Option<String>,
    pub(crate) limit: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Item<T> {
    Record { key: String, record: T },
    CommonPrefix(String),
}

pub(crate) struct Page<T> {
    pub(crate) items: Vec<Item<T>>,
    pub(crate) is_truncated: bool,
}

impl<T> Page<T> {
    /// Returns the key or common prefix after which the next page begins, with the key's record.
    pub(crate) fn next_marker(&self) -> Option<(&str, Option<&T>)> {
        self.items.last().filter(|_| self.is_truncated).map(|last| match last {
            Item::Record { key, record } => (key.as_str(), Some(record)),
            Item::CommonPrefix(prefix) => (prefix.as_str(), None),
        })
    }
}

impl Query {
    fn common_prefix<'a>(&self, key: &'a str) -> Option<&'a str> {
        let rest = key.strip_prefix(&self.prefix).filter(|_| !self.delimiter.is_empty())?;
        Some(&key[..self.prefix.len() + rest.find(&self.delimiter)? + self.delimiter.len()])
    }

    /// Reads a page of `span`. `skip_marker` leaves out the marker's records that the previous page had.
    pub(crate) fn run<T: DeserializeOwned>(
        &self,
        view: &mut dyn View,
        span: Span<T>,
        skip_marker: impl FnOnce(&mut Span<T>, &str),
    ) -> S3Result<Page<T>> {
        let mut span = span.under(&self.prefix);
        if let Some(marker) = &self.marker {
            skip_marker(&mut span, marker);
            // A common prefix that does not sort after the marker is not listed again.
            self.common_prefix(marker)
                .into_iter()
                .for_each(|prefix| span.skip_objects_under(prefix));
        }
        let mut items = Vec::new();
        let mut scan = if self.delimiter.is_empty() { usize::MAX } else { SHORT_SCAN * 8 };
        while self.limit > 0 && items.len() <= self.limit {
            let wanted = scan.min(self.limit + 1 - items.len());
            let found = view.list(&span, wanted)?;
            let is_end = found.len() < wanted;
            for (rest, record) in found {
                let key = object_key_in(&rest);
                if let Some(prefix) = self.common_prefix(&key) {
                    if !matches!(items.last(), Some(Item::CommonPrefix(last)) if last == prefix) {
                        span.skip_objects_under(prefix);
                        items.push(Item::CommonPrefix(prefix.to_owned()));
                    }
                    scan = SHORT_SCAN;
                } else {
                    span.skip_through(&rest);
                    items.push(Item::Record { key, record });
                    scan = scan.saturating_add(2);
                }
            }
            if is_end {
                break;
            }
        }
        let is_truncated = items.len() > self.limit;
        items.truncate(self.limit);
        Ok(Page { items, is_truncated })
    }
}
