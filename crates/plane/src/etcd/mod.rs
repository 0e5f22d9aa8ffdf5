//! Reads and writes a plane's etcd through the JSON gateway. Every etcd release has that gateway, so the hub
//! needs no other program.

mod messages;
mod space;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use bytes::Bytes;
use http::{Request, StatusCode, header};
use rustls::pki_types::ServerName;
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio_rustls::TlsConnector;
use towline_api::{Period, printable};
use towline_pki::{Certificate, Credentials, Trust};
use towline_runtime::web;

use self::messages::{
    Compare, DeleteRangeRequest, RangeRequest, RangeResponse, RequestOp, TxnRequest,
};
pub(crate) use self::space::DiskUsage;
use crate::backup::Entry;
use crate::error::StepError;
use crate::hub::HubHandle;
use crate::keys::{CertificateSubject, Keys};

/// The time limit of a call, which is enough to defragment the largest database.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);
const PAGE_KEYS: u32 = 512;
const MAX_RESPONSE_BYTES: usize = 64 << 20;
/// An older etcd's gateway relays no response over 4 MiB, so pages grow only while they are below this size.
const SMALL_PAGE_BYTES: usize = 1 << 20;
/// A batch of writes has this many keys at most, to stay within etcd's limits for one transaction.
const BATCH_KEYS: usize = 100;
const BATCH_BYTES: usize = 512 << 10;

/// An entry that was read from etcd, with its revision.
pub(crate) struct StoredEntry {
    pub(crate) entry: Entry,
    /// The revision of the key's last change.
    modified: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("etcd has reached its quota; delete objects, or raise the plane's spec.quota")]
    Full,
    #[error("etcd did not answer: {0}")]
    Unanswered(Box<dyn std::error::Error>),
    #[error("etcd did not answer: it did not tell its size")]
    SizeUnknown,
    #[error("etcd answered {0}: {1}")]
    Refused(StatusCode, String),
}

impl From<Error> for StepError {
    fn from(error: Error) -> Self {
        if matches!(error, Error::Full) { Self::permanent(error) } else { Self::transient(error) }
    }
}

fn unanswered(cause: impl Into<Box<dyn std::error::Error>>) -> Error {
    Error::Unanswered(cause.into())
}

pub(crate) struct Etcd<'a> {
    hub: &'a dyn HubHandle,
    tls: TlsConnector,
}

/// Pages through all keys under a prefix, at one revision.
pub(crate) struct Pages<'a> {
    etcd: &'a Etcd<'a>,
    prefix: String,
    /// The key at which the next page starts, or `None` after the last page.
    from: Option<String>,
    /// The revision at which the first page was read.
    revision: Option<String>,
    limit: u32,
}

impl<'a> Etcd<'a> {
    pub(crate) fn new(hub: &'a dyn HubHandle, keys: &Keys) -> Result<Self, StepError> {
        let own = keys.etcd.issue(
            &CertificateSubject { user: "towline", ..CertificateSubject::default() },
            Period::from_secs(86_400),
        )?;
        let credentials =
            Credentials::new(&Certificate::all_from_pem(&own.certificate)?, &own.key)?;
        let config = Trust::default()
            .with(&Certificate::all_from_pem(&keys.etcd.certificate)?)
            .client_config(Some(&credentials));
        Ok(Self { hub, tls: Arc::new(config).into() })
    }

    async fn send(&self, request: http::request::Builder, body: String) -> Result<Bytes, Error> {
        let exchange = async {
            let name = ServerName::try_from("localhost").expect("a valid DNS name");
            let socket = self.hub.etcd().await.map_err(unanswered)?;
            let io = self.tls.connect(name, socket).await.map_err(unanswered)?;
            let request = request.header(header::HOST, "localhost").body(body.into());
            web::exchange(Box::new(io), request.map_err(unanswered)?, MAX_RESPONSE_BYTES)
                .await
                .map_err(unanswered)
        };
        let (status, body) =
            tokio::time::timeout(CALL_TIMEOUT, exchange).await.map_err(unanswered)??;
        if status.is_success() {
            return Ok(body);
        }
        match printable(&String::from_utf8_lossy(&body), 300) {
            // gRPC has one code for this and for a message that is too large.
            cause if cause.contains("database space exceeded") => Err(Error::Full),
            cause => Err(Error::Refused(status, cause)),
        }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &impl Serialize,
    ) -> Result<T, Error> {
        let body = serde_json::to_string(request).map_err(unanswered)?;
        let answer = self.send(Request::post(format!("/v3/{path}")), body).await?;
        serde_json::from_slice(&answer).map_err(unanswered)
    }

    /// Makes a call, and discards its response.
    async fn execute(&self, path: &str, request: &impl Serialize) -> Result<(), Error> {
        self.call::<IgnoredAny>(path, request).await.map(drop)
    }

    pub(crate) async fn has_keys(&self, prefix: &str) -> Result<bool, Error> {
        let key = BASE64.encode(format!("{prefix}/"));
        let end = BASE64.encode(format!("{prefix}0"));
        let range = RangeRequest { key, range_end: end, limit: 1, keys_only: true, revision: None };
        Ok(!self.call::<RangeResponse>("kv/range", &range).await?.kvs.is_empty())
    }

    /// Gives a key a new value, unless it has changed since it was read.
    pub(crate) async fn replace(
        &self,
        prefix: &str,
        old: &StoredEntry,
        value: &[u8],
    ) -> Result<(), Error> {
        let key = BASE64.encode(format!("{prefix}/{}", old.entry.0));
        let is_unchanged = Compare {
            key: key.clone(),
            target: "MOD",
            result: "EQUAL",
            mod_revision: old.modified.clone(),
        };
        let put = RequestOp::Put { key, value: BASE64.encode(value) };
        self.execute("kv/txn", &TxnRequest { compare: vec![is_unchanged], success: vec![put] })
            .await
    }

    pub(crate) fn pages(&self, prefix: &str) -> Pages<'_> {
        Pages {
            etcd: self,
            prefix: prefix.to_owned(),
            from: Some(format!("{prefix}/")),
            revision: None,
            limit: PAGE_KEYS,
        }
    }

    /// Deletes the keys from `from` up to, but not including, `until`.
    pub(crate) async fn delete(&self, from: &str, until: &str) -> Result<(), Error> {
        let range =
            DeleteRangeRequest { key: BASE64.encode(from), range_end: Some(BASE64.encode(until)) };
        self.execute("kv/deleterange", &range).await
    }

    pub(crate) async fn put(&self, prefix: &str, entries: &[Entry]) -> Result<(), Error> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        for (index, (key, value)) in entries.iter().enumerate() {
            batch.push(RequestOp::Put {
                key: BASE64.encode(format!("{prefix}/{key}")),
                value: BASE64.encode(value),
            });
            bytes += value.len();
            if bytes >= BATCH_BYTES || batch.len() == BATCH_KEYS || index + 1 == entries.len() {
                let success = std::mem::take(&mut batch);
                self.execute("kv/txn", &TxnRequest { compare: Vec::new(), success }).await?;
                bytes = 0;
            }
        }
        Ok(())
    }
}

impl Pages<'_> {
    /// Reads the next page. Keys with a lease, such as Events, are left out, because they would never expire
    /// once restored.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<StoredEntry>>, StepError> {
        let Some(from) = self.from.take() else { return Ok(None) };
        let key = BASE64.encode(from);
        let end = BASE64.encode(format!("{}0", self.prefix));
        let page: RangeResponse = loop {
            let range = RangeRequest {
                key: key.clone(),
                range_end: end.clone(),
                limit: self.limit,
                revision: self.revision.clone(),
                keys_only: false,
            };
            match self.etcd.call("kv/range", &range).await {
                // The page may have been too large. A single key always fits.
                Err(_) if self.limit > 1 => self.limit = self.limit.div_ceil(8),
                outcome => break outcome?,
            }
        };
        if self.revision.is_none() {
            self.revision = page.header.revision;
        }
        let mut entries = Vec::new();
        let damaged = || StepError::permanent("etcd holds a key that is no API server's");
        for pair in page.kvs {
            let bytes = |encoded: &str| BASE64.decode(encoded).map_err(|_| damaged());
            let key = String::from_utf8(bytes(&pair.key)?).map_err(|_| damaged())?;
            self.from = page.more.then(|| format!("{key}\0"));
            if pair.lease.is_none() {
                let name = key.get(self.prefix.len() + 1..).ok_or_else(damaged)?.to_owned();
                entries.push(StoredEntry {
                    entry: (name, bytes(&pair.value)?),
                    modified: pair.mod_revision,
                });
            }
        }
        if entries.iter().map(|one| one.entry.1.len()).sum::<usize>() < SMALL_PAGE_BYTES {
            self.limit = PAGE_KEYS.min(self.limit * 2);
        }
        Ok(Some(entries))
    }
}
