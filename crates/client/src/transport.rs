//! One JSON request to the hub, on a connection of its own.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_api::{HUB_SERVER_NAME, Status};
use towline_pki::Trust;
use towline_runtime::{DialError, Dialer, Failure, Loopback, TlsIo, causes};

use crate::{Client, Error};

const TIMEOUT: Duration = Duration::from_secs(30);
/// For the hub's address on its own machine, which answers at once or is on another machine.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_RESPONSE_BYTES: usize = 256 << 20;

impl Client {
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<&impl Serialize>,
    ) -> Result<T, Error> {
        let body =
            body.map(serde_json::to_vec).transpose().map_err(Failure::failed)?.unwrap_or_default();
        let request = Request::builder()
            .method(method)
            .uri(format!("/towline/v1/{path}"))
            .header(header::HOST, self.settings.url.authority())
            .header(header::AUTHORIZATION, format!("Bearer {}", self.settings.token.expose()))
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::USER_AGENT, concat!("towline/", env!("CARGO_PKG_VERSION")))
            .body(Full::<Bytes>::from(body))
            .map_err(Failure::failed)?;
        let exchange = exchange(self.connect().await?, request);
        let (status, bytes) = match tokio::time::timeout(TIMEOUT, exchange).await {
            Ok(result) => result.map_err(|error| self.unreachable(causes(&*error)))?,
            Err(_) => return Err(self.unreachable(format!("no answer within {TIMEOUT:?}"))),
        };
        if status.is_server_error() && !bytes.starts_with(b"{") {
            return Err(self.unreachable(format!("a proxy in front of it answered {status}")));
        }
        if !status.is_success() {
            return Err(Status::from_response(status, &bytes).into());
        }
        let stranger = |error| {
            Failure::access(format!(
                "{} did not answer as a towline hub: {}",
                self.settings.url,
                causes(&error)
            ))
        };
        Ok(serde_json::from_slice(&bytes).map_err(stranger)?)
    }

    async fn connect(&self) -> Result<TlsIo, Error> {
        let settings = &self.settings;
        if let Some(address) = settings.local_address {
            let only_this_hub =
                Arc::new(Trust::default().with(&settings.hub_ca).client_config(None));
            let dialer = Dialer::direct(&address.ip().to_string(), address.port());
            if let Ok(Ok(io)) = tokio::time::timeout(
                LOCAL_TIMEOUT,
                dialer.tls(only_this_hub, Some(HUB_SERVER_NAME)),
            )
            .await
            {
                return Ok(io);
            }
        }
        let trust = Trust::default()
            .with(&settings.hub_ca)
            .with(&settings.outer_ca)
            .with(&settings.given_ca);
        self.connect_at_url(trust.with_system_roots()).await
    }

    pub(crate) async fn connect_at_url(&self, trust: Trust) -> Result<TlsIo, Error> {
        let url = &self.settings.url;
        let dialer =
            Dialer::from_env(url.host(), url.port(), Loopback::Direct).map_err(Failure::from)?;
        dialer.tls(Arc::new(trust.client_config(None)), None).await.map_err(|error| match error {
            DialError::Untrusted(why) => Error::Untrusted { url: url.clone(), why },
            other => self.unreachable(other.to_string()),
        })
    }

    fn unreachable(&self, cause: String) -> Error {
        Error::Unreachable { url: self.settings.url.clone(), cause }
    }
}

async fn exchange(
    io: TlsIo,
    request: Request<Full<Bytes>>,
) -> Result<(http::StatusCode, Bytes), Box<dyn std::error::Error + Send + Sync>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(io)).await?;
    let answer = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((head.status, Limited::new(body, MAX_RESPONSE_BYTES).collect().await?.to_bytes()))
    };
    // The connection ends once the sender is dropped, and any error of its own reaches the answer.
    tokio::join!(answer, connection).0
}
