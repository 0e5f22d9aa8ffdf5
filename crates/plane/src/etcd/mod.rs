//! Reads and writes a plane's etcd through the JSON gateway. Every etcd release has that gateway, so the hub
//! needs no other program.

mod members;
mod messages;
mod space;
mod watch;

use std::cell::{Cell, RefCell};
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
use towline_runtime::web::Connection;

use self::messages::{
    Compare, DeleteRangeRequest, RangeRequest, RangeResponse, RequestOp, TxnRequest,
};
pub(crate) use self::space::DiskUsage;
pub(crate) use self::watch::{Change, Watch};
use crate::encryption::StorageKey;
use crate::entry::Entry;
use crate::error::StepError;
use crate::hub::HubHandle;
use crate::keys::{CertificateSubject, Keys};
use crate::state::PlaneStatus;

/// The time limit of a call, which is enough to defragment the largest database.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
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
    #[error("etcd has compacted its latest changes, or they are too large to read")]
    ChangesLost,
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
    /// The members that a call may go to.
    members: Vec<usize>,
    /// The position in `members` of the one that is tried first.
    preferred: Cell<usize>,
    /// A connection to that member, while no call uses it.
    idle: RefCell<Option<Connection>>,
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
    pub(crate) fn new(
        hub: &'a dyn HubHandle,
        status: &PlaneStatus,
        keys: &Keys,
    ) -> Result<Self, StepError> {
        let own = keys.etcd.issue(
            &CertificateSubject { user: "towline", ..CertificateSubject::default() },
            Period::from_secs(2 * 86_400),
        )?;
        let credentials =
            Credentials::new(&Certificate::all_from_pem(&own.certificate)?, &own.key)?;
        let config = Trust::default()
            .with(&Certificate::all_from_pem(&keys.bundle(|keys| &keys.etcd))?)
            .client_config(Some(&credentials));
        Ok(Self::of_members(hub, Arc::new(config).into(), status.voters()))
    }

    fn of_members(hub: &'a dyn HubHandle, tls: TlsConnector, members: Vec<usize>) -> Self {
        Self { hub, tls, members, preferred: Cell::new(0), idle: RefCell::default() }
    }

    /// Returns a client for each member alone.
    fn each_member(&self) -> impl Iterator<Item = Self> {
        self.members
            .iter()
            .map(|member| Self::of_members(self.hub, self.tls.clone(), vec![*member]))
    }

    async fn connect(&self) -> Result<Connection, Error> {
        let connecting = async {
            let name = ServerName::try_from("localhost").expect("a valid DNS name");
            let member = self.members[self.preferred.get()];
            let socket = self.hub.etcd(member).await.map_err(unanswered)?;
            let io = self.tls.connect(name, socket).await.map_err(unanswered)?;
            Connection::open(Box::new(io)).await.map_err(unanswered)
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connecting).await.map_err(unanswered)?
    }

    /// Makes the next call go to another member, if there is one.
    pub(crate) fn prefer_next_member(&self) {
        self.idle.take();
        self.preferred.set((self.preferred.get() + 1) % self.members.len());
    }

    /// Tries each member in turn, since any one may be down or still joining. Every call can be repeated.
    async fn send(&self, request: http::request::Builder, body: String) -> Result<Bytes, Error> {
        let request = request
            .header(header::HOST, "localhost")
            .body(Bytes::from(body))
            .map_err(unanswered)?;
        // An idle connection may have ended unnoticed, so a failure on it does not count.
        let mut tries = self.members.len() + usize::from(self.idle.borrow().is_some());
        loop {
            tries -= 1;
            match self.send_once(request.clone()).await {
                Err(Error::Unanswered(_) | Error::Refused(..)) if tries > 0 => {
                    self.prefer_next_member()
                }
                outcome => return outcome,
            }
        }
    }

    async fn send_once(&self, request: Request<Bytes>) -> Result<Bytes, Error> {
        let mut connection = match self.idle.take() {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let exchange =
            tokio::time::timeout(CALL_TIMEOUT, connection.exchange(request, MAX_RESPONSE_BYTES));
        let response = exchange.await.map_err(unanswered)?.map_err(unanswered)?;
        let status = response.status();
        let body = response.into_body();
        if status.is_success() {
            self.idle.replace(Some(connection));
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

    /// Returns the revision that includes every write which etcd has acknowledged.
    pub(crate) async fn revision(&self) -> Result<i64, Error> {
        let range = RangeRequest {
            key: BASE64.encode("/"),
            range_end: String::new(),
            limit: 1,
            keys_only: true,
            revision: None,
        };
        let revision = self.call::<RangeResponse>("kv/range", &range).await?.header.revision;
        revision.unwrap_or_default().parse().map_err(unanswered)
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
    /// Reads the keys as they were at `revision`, instead of as they are at the first page.
    pub(crate) fn at(self, revision: i64) -> Self {
        Self { revision: Some(revision.to_string()), ..self }
    }

    /// Reads the next page, with its Secrets in plain text.
    pub(crate) async fn next_decrypted(
        &mut self,
        key: &StorageKey,
    ) -> Result<Option<Vec<Entry>>, StepError> {
        let Some(page) = self.next().await? else { return Ok(None) };
        let mut entries: Vec<_> = page.into_iter().map(|stored| stored.entry).collect();
        entries.iter_mut().try_for_each(|entry| key.decrypt(entry)).map(|()| Some(entries))
    }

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
