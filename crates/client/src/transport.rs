//! One JSON request to the hub, on a connection of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, StatusCode, header};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towline_api::v1::{Call, RequiredAccess, StatusDetails};
use towline_api::{Credential, HUB_SERVER_NAME, Status};
use towline_oidc::UnverifiedToken;
use towline_pki::Trust;
use towline_runtime::{Backoff, DialError, Dialer, Failure, Loopback, TlsIo, causes, web};

use crate::settings::CredentialSource;
use crate::{Error, Settings, UnreachableCause};

const TIMEOUT: Duration = Duration::from_secs(30);
/// The timeout for the hub's local address. That address answers at once, unless the hub is on another
/// machine.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_RESPONSE_BYTES: usize = 256 << 20;

/// A job's token is requested again when it has only this much time left.
const EXPIRY_MARGIN: Duration = Duration::from_secs(30);

/// Returns the expiry of an ID token. Only the hub knows the expiry of a hub token.
pub(crate) fn expiry(credential: &Credential) -> Option<Timestamp> {
    match credential {
        Credential::Id(token) => UnverifiedToken::read(token).ok().map(|token| token.expires),
        Credential::Hub(_) => None,
    }
}

/// Makes calls to one hub. Each module of this crate adds the methods for its own routes.
pub struct Client {
    pub(crate) settings: Settings,
    /// The ID token of the CI job, once it has been found.
    job_token: Mutex<Option<Credential>>,
}

impl Client {
    /// Makes a client. Nothing is dialled until the first call.
    pub fn new(settings: Settings) -> Self {
        Self { settings, job_token: Mutex::default() }
    }

    /// Returns the settings that the client was made with.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(crate) async fn credential(&self) -> Result<Credential, Error> {
        let job = match &self.settings.credential_source {
            CredentialSource::Given(credential) => return Ok(credential.clone()),
            CredentialSource::Job(job) => job,
            CredentialSource::Nothing => return Err(Failure::access("nobody is logged in").into()),
        };
        let is_fresh = |found: &Credential| {
            expiry(found).is_some_and(|at| at > Timestamp::now() + EXPIRY_MARGIN)
        };
        if let Some(found) = self.job_token.lock().clone().filter(is_fresh) {
            return Ok(found);
        }
        let token = job.token(&self.settings.url, &self.issuers().await?).await?;
        Ok(self.job_token.lock().insert(Credential::Id(token)).clone())
    }

    pub(crate) async fn without_body<T: DeserializeOwned>(
        &self,
        call: Call,
        parameters: &[&str],
    ) -> Result<T, Error> {
        self.call(call, parameters, None::<&()>).await
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        call: Call,
        parameters: &[&str],
        body: Option<&impl Serialize>,
    ) -> Result<T, Error> {
        let body = body.map(serde_json::to_vec).transpose().map_err(Failure::failed)?;
        let bytes = self.send(call, parameters, body.unwrap_or_default().into()).await?;
        let not_a_hub = |error| {
            Failure::access(format!(
                "{} did not answer as a towline hub: {}",
                self.settings.url,
                causes(&error)
            ))
        };
        Ok(serde_json::from_slice(&bytes).map_err(not_a_hub)?)
    }

    /// Makes one request, and returns the body of a successful response.
    fn send<'a>(
        &'a self,
        call: Call,
        parameters: &'a [&'a str],
        body: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, Error>> {
        Box::pin(async move {
            let route = call.route();
            let mut request = Request::builder()
                .method(&route.method)
                .uri(route.path_with(parameters))
                .header(header::HOST, self.settings.url.authority())
                .header(header::CONTENT_TYPE, "application/json")
                .header(header::USER_AGENT, web::USER_AGENT);
            if route.need != RequiredAccess::Nothing {
                request = request.header(
                    header::AUTHORIZATION,
                    format!("Bearer {}", self.credential().await?.expose()),
                );
            }
            let request = request.body(body).map_err(Failure::failed)?;
            // Before it answers these, the hub reads a whole backup, fetches sources or asks clusters.
            let is_slow = matches!(
                call,
                Call::RestorePlane
                    | Call::Apply
                    | Call::Sync
                    | Call::Diff
                    | Call::CreateEnvironment
            );
            let timeout = if is_slow { TIMEOUT * 20 } else { TIMEOUT };
            let exchange = web::exchange(
                Box::new(self.connect_with_retry().await?),
                request,
                MAX_RESPONSE_BYTES,
            );
            let (status, bytes) = match tokio::time::timeout(timeout, exchange).await {
                Ok(result) => {
                    result.map_err(|cause| self.unreachable(UnreachableCause::Exchange(cause)))?
                }
                Err(_) => return Err(self.unreachable(UnreachableCause::TimedOut(timeout))),
            };
            if !status.is_success() {
                return Err(self.error_from_response(status, &bytes));
            }
            Ok(bytes)
        })
    }

    fn error_from_response(&self, code: StatusCode, body: &[u8]) -> Error {
        #[derive(Deserialize)]
        struct Invalid {
            details: StatusDetails,
        }
        let status = Status::from_response(code, body);
        match serde_json::from_slice(body) {
            Ok(Invalid { details }) => Error::Invalid(details.causes),
            _ if code.is_server_error() && !body.starts_with(b"{") => {
                self.unreachable(UnreachableCause::Gateway(code))
            }
            _ if code == StatusCode::UNAUTHORIZED && self.settings.login.is_some() => {
                Status::unauthorized("your session has ended; run: towline login").into()
            }
            _ => status.into(),
        }
    }

    /// Connects to the hub. A CI job has nobody to run it again, so a job waits for a hub that is restarting.
    async fn connect_with_retry(&self) -> Result<TlsIo, Error> {
        let is_job = matches!(
            self.settings.credential_source,
            CredentialSource::Job(_) | CredentialSource::Given(Credential::Id(_))
        );
        let started = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
        loop {
            match self.connect().await {
                Err(Error::Unreachable { .. }) if is_job && started.elapsed() < TIMEOUT => {
                    backoff.wait().await
                }
                result => return result,
            }
        }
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
        self.connect_at_url(Trust::default().with(&settings.trusted()).with_system_roots()).await
    }

    pub(crate) async fn connect_at_url(&self, trust: Trust) -> Result<TlsIo, Error> {
        let url = &self.settings.url;
        let dialer =
            Dialer::from_env(url.host(), url.port(), Loopback::Direct).map_err(Failure::from)?;
        dialer.tls(Arc::new(trust.client_config(None)), None).await.map_err(|error| match error {
            DialError::Untrusted(why) => Error::Untrusted { url: url.clone(), why },
            other => self.unreachable(UnreachableCause::Dial(other)),
        })
    }

    fn unreachable(&self, cause: UnreachableCause) -> Error {
        Error::Unreachable { url: self.settings.url.clone(), cause }
    }
}
