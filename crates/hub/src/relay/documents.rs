//! Keeping the clusters' discovery and OpenAPI documents, so that they cross a link only when they have changed.
//!
//! Every request still goes to the cluster, as its caller, with the ETag of the kept document. The document is
//! used only if the cluster answers 304. So the cluster's RBAC holds, and a change is seen at once.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::response::Parts;
use http::{Method, Request, StatusCode};
use parking_lot::Mutex;
use towline_api::headers::items;
use towline_api::{ClusterId, Digest};
use towline_tunnel::Reservation;

/// One document may take this share of the cache, and one cluster's documents the second.
const DOCUMENT_SHARE: usize = 4;
const CLUSTER_SHARE: usize = 2;
/// What an entry is charged beside its body and its headers' values.
const ENTRY_BYTES: usize = 1024;
/// The headers that describe a document, and not one response.
const KEPT_HEADERS: [HeaderName; 7] = [
    header::CACHE_CONTROL,
    header::CONTENT_ENCODING,
    header::CONTENT_TYPE,
    header::ETAG,
    header::EXPIRES,
    header::LAST_MODIFIED,
    header::VARY,
];

/// A cluster, and the digest of everything in a request that chooses a document.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key(ClusterId, Digest);

struct Document {
    headers: HeaderMap,
    body: Bytes,
    digest: Digest,
}

impl Document {
    /// A caller that has this very document, or whose only conditions are of other kinds, gets the cluster's own answer.
    fn can_answer(&self, request: &HeaderMap) -> bool {
        let tag = self.headers[header::ETAG].as_bytes();
        match request.contains_key(header::IF_NONE_MATCH) {
            true => items(request, &header::IF_NONE_MATCH)
                .all(|own| own != "*" && !own.as_bytes().ends_with(tag)),
            false => !request.keys().any(|name| name.as_str().starts_with("if-")),
        }
    }

    fn overhead(&self) -> usize {
        ENTRY_BYTES + self.headers.values().map(HeaderValue::len).sum::<usize>()
    }
}

#[derive(Default)]
struct Entries {
    /// Each document, with the `clock` of its last use.
    documents: HashMap<Key, (Arc<Document>, u64)>,
    /// Each distinct body, with the number of documents that have it. Clusters of one version share most of
    /// theirs. The hub computes the digests, so no cluster can give another a document.
    bodies: HashMap<Digest, (Bytes, usize)>,
    bytes: usize,
    clock: u64,
}

impl Entries {
    fn remove(&mut self, key: Key) {
        let Some((document, _)) = self.documents.remove(&key) else { return };
        self.bytes -= document.overhead();
        if let Some((_, users)) = self.bodies.get_mut(&document.digest) {
            *users -= 1;
            if *users == 0 {
                self.bodies.remove(&document.digest);
                self.bytes -= document.body.len();
            }
        }
    }

    fn insert(&mut self, key: Key, mut document: Document, limit: usize) {
        self.remove(key);
        let (body, users) = self.bodies.entry(document.digest).or_insert_with(|| {
            self.bytes += document.body.len();
            (document.body.clone(), 0)
        });
        (document.body, *users) = (body.clone(), *users + 1);
        self.bytes += document.overhead();
        self.clock += 1;
        self.documents.insert(key, (Arc::new(document), self.clock));
        if self.bytes > limit {
            self.evict(key.0, limit);
        }
    }

    /// Drops the least recently used documents, and first those by which the `growing` cluster is over its share.
    /// It frees an eighth more than it must, so that it seldom runs.
    fn evict(&mut self, growing: ClusterId, limit: usize) {
        let mut all = Vec::from_iter(
            self.documents
                .iter()
                .map(|(key, (it, used))| (*used, *key, it.body.len() + it.overhead())),
        );
        all.sort_by_key(|(used, ..)| *used);
        let own = all.iter().filter(|(_, key, _)| key.0 == growing);
        let mut own_bytes: usize = own.clone().map(|(.., bytes)| bytes).sum();
        let excess = own.take_while(|(.., bytes)| {
            let is_over = own_bytes > limit / CLUSTER_SHARE;
            own_bytes -= bytes;
            is_over
        });
        for (_, key, _) in excess.chain(&all) {
            if self.bytes <= limit - limit / 8 {
                break;
            }
            self.remove(*key);
        }
    }
}

pub(crate) struct DocumentCache {
    limit: usize,
    entries: Mutex<Entries>,
}

impl DocumentCache {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, entries: Mutex::default() }
    }

    /// If the request is for a document, this adds the ETag of the kept one.
    pub(super) fn prepare(
        self: &Arc<Self>,
        cluster: ClusterId,
        head: &mut Request<()>,
    ) -> Option<Box<DocumentRequest>> {
        let target = head.uri().path_and_query()?;
        // The discovery of one group has no ETag, and an extension's server could vary it by caller.
        let is_document = matches!(target.path(), "/api" | "/apis")
            || target.path().starts_with("/openapi/")
                && !target.path().contains("..")
                && !target.path().contains('%');
        if !is_document
            || self.limit == 0
            || head.method() != Method::GET
            || head.headers().contains_key(header::RANGE)
        {
            return None;
        }
        // kubectl adds its timeout, which chooses nothing.
        let query = target
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty() && !pair.starts_with("timeout="));
        let [accept, encodings] = [header::ACCEPT, header::ACCEPT_ENCODING]
            .map(|name| Vec::from_iter(head.headers().get_all(name)));
        let chosen_by = format!("{:?}", (target.path(), Vec::from_iter(query), accept, encodings));
        let key = Key(cluster, towline_pki::digest(chosen_by.as_bytes()));
        let entries = &mut *self.entries.lock();
        entries.clock += 1;
        let kept = entries.documents.get_mut(&key);
        let kept = kept.filter(|(document, _)| document.can_answer(head.headers())).map(
            |(document, used)| {
                *used = entries.clock;
                head.headers_mut()
                    .insert(header::IF_NONE_MATCH, document.headers[header::ETAG].clone());
                document.clone()
            },
        );
        Some(Box::new(DocumentRequest { cache: self.clone(), key, kept }))
    }
}

/// A request for a document, on its way to the cluster.
pub(super) struct DocumentRequest {
    cache: Arc<DocumentCache>,
    key: Key,
    kept: Option<Arc<Document>>,
}

impl DocumentRequest {
    /// If the cluster has confirmed the kept document, this makes `head` that of a 200, and returns the body.
    pub(super) fn confirmed(&self, head: &mut Parts) -> Option<Bytes> {
        let kept = self.kept.as_ref().filter(|_| head.status == StatusCode::NOT_MODIFIED)?;
        head.status = StatusCode::OK;
        let fresh = std::mem::replace(&mut head.headers, kept.headers.clone());
        head.headers.extend(fresh);
        head.headers.remove(header::CONTENT_ENCODING);
        head.headers.extend(
            kept.headers
                .get(header::CONTENT_ENCODING)
                .map(|it| (header::CONTENT_ENCODING, it.clone())),
        );
        head.headers.insert(header::CONTENT_LENGTH, kept.body.len().into());
        Some(kept.body.clone())
    }

    /// Starts to copy a response that is worth keeping. The copy counts against `reservation` until it is whole.
    pub(super) fn copy(self, head: &Parts, reservation: Reservation) -> Option<Box<DocumentCopy>> {
        if head.status != StatusCode::OK || !head.headers.contains_key(header::ETAG) {
            return None;
        }
        let kept = head.headers.iter().filter(|(name, _)| KEPT_HEADERS.contains(name));
        // A received value is a slice of its connection's buffer, and would keep all of that alive.
        let headers = kept
            .map(|(name, value)| {
                Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
            })
            .collect::<Option<_>>()?;
        Some(Box::new(DocumentCopy {
            cache: self.cache,
            key: self.key,
            headers,
            body: Vec::new(),
            reservation,
        }))
    }
}

/// A document as it passes to its caller.
pub(super) struct DocumentCopy {
    cache: Arc<DocumentCache>,
    key: Key,
    headers: HeaderMap,
    body: Vec<u8>,
    reservation: Reservation,
}

impl DocumentCopy {
    /// Returns false if the document is too large to keep.
    pub(super) fn add(&mut self, bytes: &[u8]) -> bool {
        self.body.extend_from_slice(bytes);
        self.body.len() <= self.cache.limit / DOCUMENT_SHARE
            && self.reservation.resize(self.body.len())
    }

    pub(super) fn finish(self) {
        let digest = towline_pki::digest(&self.body);
        let document =
            Document { headers: self.headers, body: self.body.into_boxed_slice().into(), digest };
        self.cache.entries.lock().insert(self.key, document, self.cache.limit);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 1 << 20;

    fn put(entries: &mut Entries, cluster: u8, name: u8, content: u8) -> Key {
        let key = Key([cluster; 8].into(), towline_pki::digest(&[name]));
        let body = vec![content; 100_000];
        entries.insert(
            key,
            Document {
                headers: HeaderMap::new(),
                digest: towline_pki::digest(&body),
                body: body.into(),
            },
            LIMIT,
        );
        assert!(entries.bytes <= LIMIT);
        key
    }

    #[test]
    fn clusters_share_equal_bodies_and_one_cannot_push_out_the_others() {
        let mut entries = Entries::default();
        let others = Vec::from_iter((0..50).map(|cluster| put(&mut entries, cluster, 0, 0)));
        assert_eq!(entries.bytes, 100_000 + 50 * ENTRY_BYTES);
        let flood = Vec::from_iter((1..100).map(|number| put(&mut entries, 99, number, number)));
        assert!(others.iter().all(|key| entries.documents.contains_key(key)));
        others.into_iter().chain(flood).for_each(|key| entries.remove(key));
        assert_eq!((entries.bytes, entries.bodies.len()), (0, 0));
    }
}
