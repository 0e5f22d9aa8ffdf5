//! Reading one kind from one cluster, page by page.

use std::io::{self, Read, Seek, Write};
use std::sync::Arc;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use tempfile::SpooledTempFile;
use towline_api::{ClusterName, Period, Status};
use towline_kube::{
    Client, Collection, Discovered, KindName, Pager, RequestBody, Resource, ResponseBody,
    RetryingReader, discover,
};
use towline_runtime::{Backoff, causes, web};

use crate::item::{Answer, Column, Item};
use crate::query::Detail;

const PAGE_SIZE: u32 = 500;
/// A longer response waits in a temporary file, so that a thousand slow clusters take little memory.
const UNSPOOLED_BYTES: usize = 64 << 10;
const MAX_PAGE_BYTES: u64 = 256 << 20;
const MAX_REFUSAL_BYTES: usize = 64 << 10;
/// A busy API server asks its clients to come back, and kubectl does so about this often.
const THROTTLED_TRIES: u32 = 10;
const OUTAGE_CHECK: Duration = Duration::from_millis(500);
const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json";

/// Why one cluster gave no whole answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AskError {
    #[error("it serves no kind {kind}{}", .suggestion.as_ref().map(|near| format!("; did you mean {near}?")).unwrap_or_default())]
    NotServed { kind: KindName, suggestion: Option<String> },
    #[error("it cannot list all of its kinds, and {0} may be among the missing ones")]
    PartlyDiscovered(KindName),
    #[error(transparent)]
    Cluster(#[from] towline_kube::Error),
    #[error("its answer broke off: {}", causes(.0))]
    Broken(#[from] io::Error),
    #[error("its answer is not a list of Kubernetes objects (line {}, column {})", .0.line(), .0.column())]
    Undecodable(#[from] serde_json::Error),
    #[error("a page of its answer is over the limit of {} MiB", MAX_PAGE_BYTES >> 20)]
    TooLarge,
    #[error("the filter fails for {name}: {cause}")]
    Filter { name: String, cause: String },
    #[error("it gave no whole answer within {0}")]
    Late(Period),
    #[error("{0}")]
    Unavailable(String),
}

impl AskError {
    pub(crate) fn is_status(&self, code: StatusCode) -> bool {
        matches!(self, Self::Cluster(error) if error.is_status(code))
    }
}

/// Reads from one cluster, through the hub.
pub(crate) struct ClusterReader<'a> {
    pub(crate) name: &'a ClusterName,
    reader: RetryingReader,
    detail: Detail,
}

/// Takes each object that is read.
pub(crate) type ItemSink<'a> = &'a mut dyn FnMut(Item) -> Result<(), AskError>;

impl<'a> ClusterReader<'a> {
    pub(crate) fn new(hub: &Client, name: &'a ClusterName, detail: Detail) -> Self {
        Self { name, reader: RetryingReader::new(Arc::new(hub.for_cluster(name))), detail }
    }

    pub(crate) async fn resolve(&self, kind: &KindName) -> Result<Resource, AskError> {
        // Discovery retries through an outage, and a query reports the outage at once.
        let outage = async {
            loop {
                tokio::time::sleep(OUTAGE_CHECK).await;
                if let Some(outage) = self.reader.outage() {
                    return AskError::Unavailable(outage.cause);
                }
            }
        };
        let mut found = tokio::select! {
            found = discover(&self.reader, std::slice::from_ref(kind)) => found?,
            error = outage => return Err(error),
        };
        match found.remove(kind) {
            Some(Discovered::Served(resource)) => Ok(resource),
            Some(Discovered::Unknown { suggestion, .. }) => {
                Err(AskError::NotServed { kind: kind.clone(), suggestion })
            }
            None => Err(AskError::PartlyDiscovered(kind.clone())),
        }
    }

    /// Sends one request, whose path must have a query. Any status but 200 is an error.
    pub(crate) async fn open(
        &self,
        path: &str,
        encoding: &str,
    ) -> Result<Response<ResponseBody>, AskError> {
        let (accept, more) = match self.detail {
            Detail::Columns => (TABLE, ""),
            Detail::ColumnsAndObject => (TABLE, "&includeObject=Object"),
            Detail::Object => ("application/json", ""),
        };
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
        let mut tries = 1;
        let response = loop {
            let request = Request::get(format!("{path}{more}"))
                .header(header::ACCEPT, accept)
                .header(header::ACCEPT_ENCODING, encoding)
                .header(header::USER_AGENT, web::USER_AGENT)
                .body(RequestBody::default())
                .map_err(io::Error::other)?;
            let response = self.reader.client().send(request).await?;
            if response.status() != StatusCode::TOO_MANY_REQUESTS || tries == THROTTLED_TRIES {
                break response;
            }
            tries += 1;
            backoff.wait().await;
        };
        if response.status() == StatusCode::OK {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_REFUSAL_BYTES).collect().await;
        let body = body.map(|all| all.to_bytes()).unwrap_or_default();
        Err(AskError::Cluster(Status::from_response(head.status, &body).into()))
    }

    async fn read(&self, path: &str) -> Result<String, AskError> {
        let (head, mut body) = self.open(path, "gzip").await?.into_parts();
        let mut spool = SpooledTempFile::new(UNSPOOLED_BYTES);
        while let Some(frame) = body.frame().await {
            spool.write_all(&frame.map_err(io::Error::other)?.into_data().unwrap_or_default())?;
            if spool.stream_position()? > MAX_PAGE_BYTES {
                return Err(AskError::TooLarge);
            }
        }
        spool.rewind()?;
        let plain: Box<dyn Read> = match head.headers.contains_key(header::CONTENT_ENCODING) {
            true => Box::new(MultiGzDecoder::new(spool)),
            false => Box::new(spool),
        };
        let text = io::read_to_string(plain.take(MAX_PAGE_BYTES + 1))?;
        if text.len() as u64 > MAX_PAGE_BYTES { Err(AskError::TooLarge) } else { Ok(text) }
    }

    /// Reads one object, if it exists.
    pub(crate) async fn get(
        &self,
        collection: &Collection,
        name: &str,
        sink: ItemSink<'_>,
    ) -> Result<(), AskError> {
        let resource = &collection.resource;
        let path = format!("{}?", resource.path_of(collection.namespace.as_deref(), name));
        let json = match self.read(&path).await {
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => return Ok(()),
            json => json?,
        };
        let mut columns = Vec::new();
        let answer = Answer::parse(&json, false, &mut columns)?;
        answer.items(self.name, resource, &columns).try_for_each(|item| sink(item?))
    }

    /// Reads a whole list, and returns its version. A page is parsed with no pause, so only one is in memory.
    pub(crate) async fn list(
        &self,
        collection: &Collection,
        columns: &mut Vec<Column>,
        sink: ItemSink<'_>,
    ) -> Result<String, AskError> {
        let mut pager = Pager::new(PAGE_SIZE);
        loop {
            let json = self.read(&pager.path(collection)).await?;
            let answer = Answer::parse(&json, true, columns)?;
            answer
                .items(self.name, &collection.resource, columns)
                .try_for_each(|item| sink(item?))?;
            if !pager.advance(&answer.metadata.continue_token) {
                return Ok(answer.metadata.resource_version);
            }
        }
    }
}
