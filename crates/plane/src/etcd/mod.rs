//! Reading and writing a plane's etcd, through its JSON gateway. Every release has that, so the hub needs no other program.

mod space;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use bytes::Bytes;
use http::{Request, StatusCode, header};
use rustls::pki_types::ServerName;
use serde_json::{Value, json};
use tokio_rustls::TlsConnector;
use towline_api::{Period, printable};
use towline_pki::{Certificate, Credentials, Trust};
use towline_runtime::web;

pub(crate) use self::space::Space;
use crate::backup::Entry;
use crate::webhooks::items;
use crate::{Account, Fleet, Keys, Setback};

/// A defragmentation of the largest database ends within this.
const CALL_TIME: Duration = Duration::from_secs(300);
const PAGE_KEYS: u32 = 512;
const ANSWER_BYTES: usize = 64 << 20;
/// The gateway of an older etcd passes on no answer over 4 MiB, so pages grow only while they are small.
const SMALL_PAGE_BYTES: usize = 1 << 20;
/// Within etcd's limits for one transaction.
const BATCH_KEYS: usize = 100;
const BATCH_BYTES: usize = 512 << 10;

/// A key as etcd has it.
pub(crate) struct Stored {
    pub(crate) entry: Entry,
    /// The revision of its last change.
    modified: Value,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("etcd has reached its quota; delete objects, or raise the plane's spec.quota")]
    Full,
    #[error("etcd did not answer: {0}")]
    Unanswered(String),
    #[error("etcd answered {0}: {1}")]
    Refused(StatusCode, String),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        if matches!(error, Error::Full) { Self::stop(error) } else { Self::passing(error) }
    }
}

fn unanswered(cause: impl ToString) -> Error {
    Error::Unanswered(cause.to_string())
}

pub(crate) struct Etcd<'a> {
    fleet: &'a dyn Fleet,
    tls: TlsConnector,
}

/// All keys under a prefix, as of one moment.
pub(crate) struct Pages<'a> {
    etcd: &'a Etcd<'a>,
    prefix: String,
    /// None after the last.
    from: Option<String>,
    revision: Value,
    limit: u32,
}

impl<'a> Etcd<'a> {
    pub(crate) fn new(fleet: &'a dyn Fleet, keys: &Keys) -> Result<Self, Setback> {
        let own = keys
            .etcd
            .issue(&Account { user: "towline", ..Account::default() }, Period::from_secs(86_400))?;
        let credentials =
            Credentials::new(&Certificate::all_from_pem(&own.certificate)?, &own.key)?;
        let config = Trust::default()
            .with(&Certificate::all_from_pem(&keys.etcd.certificate)?)
            .client_config(Some(&credentials));
        Ok(Self { fleet, tls: Arc::new(config).into() })
    }

    async fn send(&self, request: http::request::Builder, body: String) -> Result<Bytes, Error> {
        let exchange = async {
            let name = ServerName::try_from("localhost").expect("a valid DNS name");
            let socket = self.fleet.etcd().await.map_err(unanswered)?;
            let io = self.tls.connect(name, socket).await.map_err(unanswered)?;
            let request = request.header(header::HOST, "localhost").body(body.into());
            web::exchange(io, request.map_err(unanswered)?, ANSWER_BYTES).await.map_err(unanswered)
        };
        let (status, body) =
            tokio::time::timeout(CALL_TIME, exchange).await.map_err(unanswered)??;
        if status.is_success() {
            return Ok(body);
        }
        match printable(&String::from_utf8_lossy(&body), 300) {
            // gRPC has one code for this and for a message that is too large.
            cause if cause.contains("database space exceeded") => Err(Error::Full),
            cause => Err(Error::Refused(status, cause)),
        }
    }

    async fn call(&self, path: &str, body: Value) -> Result<Value, Error> {
        let answer = self.send(Request::post(format!("/v3/{path}")), body.to_string()).await?;
        serde_json::from_slice(&answer).map_err(unanswered)
    }

    pub(crate) async fn has_keys(&self, prefix: &str) -> Result<bool, Error> {
        let (key, end) = (BASE64.encode(format!("{prefix}/")), BASE64.encode(format!("{prefix}0")));
        let range = json!({"key": key, "range_end": end, "limit": 1, "keys_only": true});
        Ok(self.call("kv/range", range).await?["kvs"].is_array())
    }

    /// Gives a key a new value, unless it has changed since it was read.
    pub(crate) async fn replace(
        &self,
        prefix: &str,
        old: &Stored,
        value: &[u8],
    ) -> Result<(), Error> {
        let key = BASE64.encode(format!("{prefix}/{}", old.entry.0));
        let is_unchanged =
            json!({"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": old.modified});
        let put = json!({"request_put": {"key": key, "value": BASE64.encode(value)}});
        self.call("kv/txn", json!({"compare": [is_unchanged], "success": [put]})).await.map(drop)
    }

    pub(crate) fn pages(&self, prefix: &str) -> Pages<'_> {
        Pages {
            etcd: self,
            prefix: prefix.to_owned(),
            from: Some(format!("{prefix}/")),
            revision: 0.into(),
            limit: PAGE_KEYS,
        }
    }

    /// From the one key up to the other.
    pub(crate) async fn delete(&self, from: &str, until: &str) -> Result<(), Error> {
        self.call(
            "kv/deleterange",
            json!({"key": BASE64.encode(from), "range_end": BASE64.encode(until)}),
        )
        .await
        .map(drop)
    }

    pub(crate) async fn put(&self, prefix: &str, entries: &[Entry]) -> Result<(), Error> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for (index, (key, value)) in entries.iter().enumerate() {
            batch.push(json!({"request_put": {"key": BASE64.encode(format!("{prefix}/{key}")), "value": BASE64.encode(value)}}));
            bytes += value.len();
            if bytes >= BATCH_BYTES || batch.len() == BATCH_KEYS || index + 1 == entries.len() {
                self.call("kv/txn", json!({"success": std::mem::take(&mut batch)})).await?;
                bytes = 0;
            }
        }
        Ok(())
    }
}

impl Pages<'_> {
    /// Keys with a lease, such as Events, would never expire once restored, and are left out.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Stored>>, Setback> {
        let Some(from) = self.from.take() else { return Ok(None) };
        let (key, end) = (BASE64.encode(from), BASE64.encode(format!("{}0", self.prefix)));
        let page = loop {
            let range = json!({"key": key, "range_end": end, "limit": self.limit, "revision": self.revision});
            match self.etcd.call("kv/range", range).await {
                // It may have been too large. One key always fits.
                Err(_) if self.limit > 1 => self.limit = self.limit.div_ceil(8),
                outcome => break outcome?,
            }
        };
        if self.revision == 0 {
            self.revision = page["header"]["revision"].clone();
        }
        let (mut entries, damaged) =
            (Vec::new(), || Setback::stop("etcd holds a key that is no API server's"));
        for pair in items(&page["kvs"]) {
            let bytes = |field: &str| {
                BASE64.decode(pair[field].as_str().unwrap_or_default()).map_err(|_| damaged())
            };
            let key = String::from_utf8(bytes("key")?).map_err(|_| damaged())?;
            self.from = (page["more"] == true).then(|| format!("{key}\0"));
            if pair["lease"].is_null() {
                let name = key.get(self.prefix.len() + 1..).ok_or_else(damaged)?.to_owned();
                entries.push(Stored {
                    entry: (name, bytes("value")?),
                    modified: pair["mod_revision"].clone(),
                });
            }
        }
        if entries.iter().map(|one| one.entry.1.len()).sum::<usize>() < SMALL_PAGE_BYTES {
            self.limit = PAGE_KEYS.min(self.limit * 2);
        }
        Ok(Some(entries))
    }
}
