//! Sends signed requests to a service, each on a connection of its own.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http::header::HOST;
use http::{Method, Request, StatusCode};
use s3s::xml::Deserializer;
use serde::de::DeserializeOwned;
use towline_pki::{Trust, sigv4};
use towline_runtime::web::{self, WebError};
use towline_runtime::{DialError, Dialer, Failure, FailureKind, Io, Loopback, files};

use super::{Call, Environment, QUERY};
use crate::endpoint::Endpoint;
use crate::names::BucketName;

const CALL_TIME: Duration = Duration::from_secs(120);
const ANSWER_BYTES: usize = 256 << 20;

/// A client of one service.
pub struct Client {
    environment: Environment,
    dialer: Dialer,
    tls: Arc<rustls::ClientConfig>,
}

/// Why a request to a service failed.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// No connection could be made.
    #[error("cannot reach the S3 service at {0}: {1}")]
    Unreachable(Endpoint, DialError),
    /// The connection broke.
    #[error("the S3 service at {0} gave no whole answer: {1}")]
    Broken(Endpoint, WebError),
    /// The service took too long.
    #[error("the S3 service at {0} did not answer in time")]
    TimedOut(Endpoint),
    /// The answer is not one that towline gives.
    #[error("{0} answered {1}, and is not a towline S3 service")]
    Foreign(Endpoint, StatusCode),
    /// The service answered with an error.
    #[error("{message}")]
    Refused {
        /// The status code of the answer.
        status: StatusCode,
        /// The service's message, as a phrase.
        message: String,
    },
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        let kind = match &error {
            ClientError::TimedOut(_) => FailureKind::TimedOut,
            ClientError::Refused { status: StatusCode::BAD_REQUEST, .. } => FailureKind::Input,
            ClientError::Refused { status, .. } if *status != StatusCode::FORBIDDEN => {
                FailureKind::Failed
            }
            _ => FailureKind::Access,
        };
        Self::new(kind, error)
    }
}

/// Returns the message of an S3 error as a phrase, which starts in lower case and has no final stop.
fn refusal(xml: &[u8]) -> Option<String> {
    // The type of `s3s` has no field for the request's id, which comes last.
    let (start, _) = str::from_utf8(xml).ok()?.split_once("<RequestId>")?;
    let xml = format!("{start}</Error>");
    let error: s3s::dto::Error =
        Deserializer::new(xml.as_bytes()).named_element("Error", Deserializer::content).ok()?;
    let Some(message) = error.message else { return error.code };
    let (first, rest) = message.trim_end_matches('.').split_at_checked(1)?;
    Some(first.to_lowercase() + rest)
}

impl Client {
    /// Makes a client. Nothing is dialled until the first request.
    pub fn new(environment: Environment) -> Result<Self, Failure> {
        let Endpoint { host, port, is_https } = &environment.endpoint;
        let trust = match environment.ca_bundle.as_ref().filter(|_| *is_https) {
            Some(path) => Trust::default().with(&files::read_certificates(path)?),
            None => Trust::default().with_system_roots(),
        };
        let dialer = Dialer::from_env(host, *port, Loopback::Direct)?;
        Ok(Self { environment, dialer, tls: Arc::new(trust.client_config(None)) })
    }

    /// Returns what the client was made with.
    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    /// Writes an object into a bucket, and returns what a read of that object gives.
    pub async fn round_trip(
        &self,
        bucket: &BucketName,
        content: &[u8],
    ) -> Result<Bytes, ClientError> {
        let target = format!("/{bucket}/probe");
        self.send(Method::PUT, &target, content.to_vec()).await?;
        self.send(Method::GET, &target, Vec::new()).await
    }

    /// Sends a request, and returns the body of a successful answer.
    fn send<'a>(
        &'a self,
        method: Method,
        target: &'a str,
        body: Vec<u8>,
    ) -> LocalBoxFuture<'a, Result<Bytes, ClientError>> {
        let Environment { endpoint, access_key_id, secret_access_key, .. } = &self.environment;
        let exchange = async move {
            let request =
                Request::builder().method(method).uri(target).header(HOST, endpoint.authority());
            let request = request.body(Bytes::from(body));
            let (mut head, body) =
                request.expect("targets and hosts are checked text").into_parts();
            sigv4::sign(&mut head, access_key_id, secret_access_key, &sigv4::payload_hash(&body));
            let io: Result<Box<dyn Io>, _> = match endpoint.is_https {
                true => self.dialer.tls(self.tls.clone(), None).await.map(|io| Box::new(io) as _),
                false => self.dialer.plain().await,
            };
            let io = io.map_err(|cause| ClientError::Unreachable(endpoint.clone(), cause))?;
            let answer = web::exchange(io, Request::from_parts(head, body), ANSWER_BYTES).await;
            match answer.map_err(|cause| ClientError::Broken(endpoint.clone(), cause))? {
                (status, body) if status.is_success() => Ok(body),
                (status, body) => Err(refusal(&body).map_or_else(
                    || ClientError::Foreign(endpoint.clone(), status),
                    |message| ClientError::Refused { status, message },
                )),
            }
        };
        Box::pin(async move {
            tokio::time::timeout(CALL_TIME, exchange)
                .await
                .unwrap_or(Err(ClientError::TimedOut(endpoint.clone())))
        })
    }

    /// Makes a call of the admin API, and reads the answer that the call's documentation names.
    pub async fn ask<T: DeserializeOwned>(&self, call: &Call) -> Result<T, ClientError> {
        let answer = self
            .send(Method::POST, &format!("/?{QUERY}"), serde_json::json!(call).to_string().into())
            .await?;
        serde_json::from_slice(&answer)
            .map_err(|_| ClientError::Foreign(self.environment.endpoint.clone(), StatusCode::OK))
    }

    /// Makes a call that changes something, and repeats it until the service says that it is finished.
    pub async fn change(&self, call: &Call) -> Result<(), ClientError> {
        while !self.ask::<bool>(call).await? {}
        Ok(())
    }
}
