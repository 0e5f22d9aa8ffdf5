//! Reading and writing a plane's etcd, through its JSON gateway. Every release has that, so a backup needs no other program.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::{Request, header};
use rustls::pki_types::ServerName;
use serde_json::{Value, json};
use tokio_rustls::TlsConnector;
use towline_api::{Period, printable};
use towline_pki::{Certificate, Credentials, Trust};
use towline_runtime::web;

use super::Entry;
use crate::webhooks::items;
use crate::{Account, Fleet, Keys, Setback};

const CALL_TIME: Duration = Duration::from_secs(60);
const PAGE_KEYS: u32 = 512;
const PAGE_BYTES: usize = 64 << 20;
/// Within etcd's limits for one transaction.
const BATCH_KEYS: usize = 100;
const BATCH_BYTES: usize = 512 << 10;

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

    async fn call(&self, what: &str, body: Value) -> Result<Value, Setback> {
        let failed = |cause: &dyn std::fmt::Display| {
            Setback::passing(format!("etcd did not answer: {cause}"))
        };
        let exchange = async {
            let name = ServerName::try_from("localhost").expect("a valid DNS name");
            let io = self
                .tls
                .connect(name, self.fleet.etcd().await?)
                .await
                .map_err(|error| failed(&error))?;
            let request = Request::post(format!("/v3/kv/{what}"))
                .header(header::HOST, "localhost")
                .body(body.to_string().into());
            web::exchange(io, request.map_err(Setback::stop)?, PAGE_BYTES)
                .await
                .map_err(|cause| failed(&cause))
        };
        match tokio::time::timeout(CALL_TIME, exchange).await.map_err(|late| failed(&late))?? {
            (status, body) if status.is_success() => {
                serde_json::from_slice(&body).map_err(|error| failed(&error))
            }
            (status, body) => Err(Setback::passing(format!(
                "etcd answered {status}: {}",
                printable(&String::from_utf8_lossy(&body), 300)
            ))),
        }
    }

    pub(crate) fn pages(&self, prefix: &str) -> Pages<'_> {
        Pages {
            etcd: self,
            prefix: prefix.to_owned(),
            from: Some(format!("{prefix}/")),
            revision: 0.into(),
        }
    }

    /// From the one key up to the other.
    pub(crate) async fn delete(&self, from: &str, until: &str) -> Result<(), Setback> {
        self.call(
            "deleterange",
            json!({"key": BASE64.encode(from), "range_end": BASE64.encode(until)}),
        )
        .await
        .map(drop)
    }

    pub(crate) async fn put(&self, prefix: &str, entries: &[Entry]) -> Result<(), Setback> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        for (index, (key, value)) in entries.iter().enumerate() {
            batch.push(json!({"request_put": {"key": BASE64.encode(format!("{prefix}/{key}")), "value": BASE64.encode(value)}}));
            bytes += value.len();
            if bytes >= BATCH_BYTES || batch.len() == BATCH_KEYS || index + 1 == entries.len() {
                self.call("txn", json!({"success": std::mem::take(&mut batch)})).await?;
                bytes = 0;
            }
        }
        Ok(())
    }
}

impl Pages<'_> {
    /// Keys with a lease, such as Events, would never expire once restored, and are left out.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Entry>>, Setback> {
        let Some(from) = self.from.take() else { return Ok(None) };
        let (key, end) = (BASE64.encode(from), BASE64.encode(format!("{}0", self.prefix)));
        let range = |limit| json!({"key": key, "range_end": end, "limit": limit, "revision": self.revision});
        let page = match self.etcd.call("range", range(PAGE_KEYS)).await {
            // It may have been too large. This many always fit.
            Err(_) => self.etcd.call("range", range(12)).await?,
            Ok(page) => page,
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
                entries.push((
                    key.get(self.prefix.len() + 1..).ok_or_else(damaged)?.to_owned(),
                    bytes("value")?,
                ));
            }
        }
        Ok(Some(entries))
    }
}
