//! The client for one API server. A request that may have changed something is never sent twice.

mod config;
mod oidc;
mod pool;
mod source;
mod upload;

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{self, HeaderMap};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, Full, Limited};
use parking_lot::RwLock;
use serde_json::Value;
use tokio::time::Instant;
use towline_api::headers::NO_WAIT;
use towline_api::request::Upgrade;
use towline_api::{ClusterName, Identity, Status};
use towline_runtime::{Io, web};

use self::config::{Impersonation, LoadedConfig};
pub use self::pool::ResponseBody;
use self::pool::{Connection, Unanswered};
pub use self::source::ConfigSource;
pub use self::upload::RequestBody;
use self::upload::Upload;
use crate::error::{ConfigProblem, ConnectionError, Error};

const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_CALL_BYTES: usize = 4 << 20;
/// The shortest time between two reloads of the configuration, since a reload may run a credential plugin.
const MIN_RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) const JSON: &str = "application/json";
pub(crate) const APPLY_PATCH: &str = "application/apply-patch+yaml";

/// The API server's answer to a request to switch protocols.
pub enum UpgradeResponse {
    /// The server switched protocols. These are the headers of its 101, and the upgraded connection.
    Switched(HeaderMap, Box<dyn Io>),
    /// The server answered with an ordinary response, such as a refusal.
    Declined(Response<ResponseBody>),
}

/// An HTTP client for one API server. It pools connections, and reloads its credentials when they are
/// rejected.
pub struct Client {
    source: ConfigSource,
    impersonation: Impersonation,
    current: RwLock<Current>,
    /// The cluster that requests are for, if the server is a hub and the configuration names no cluster.
    through_hub: Option<ClusterName>,
}

/// The configuration in use, which is loaded again when its credentials are rejected.
struct Current {
    config: Arc<LoadedConfig>,
    loaded_at: Instant,
}

impl Client {
    /// Creates a client whose requests may carry impersonation headers, so a kubeconfig with `as` is an
    /// error. It reads the source, and does not contact the server.
    pub async fn new(source: ConfigSource) -> Result<Self, Error> {
        Self::load(source, Impersonation::ByRequest).await
    }

    /// Creates a client as [`Self::new`] does, but the client impersonates whoever the kubeconfig's `as`
    /// names.
    pub async fn as_kubeconfig_user(source: ConfigSource) -> Result<Self, Error> {
        Self::load(source, Impersonation::ByKubeconfig).await
    }

    /// Creates a client as [`Self::new`] does, but the client always impersonates `identity`.
    pub async fn acting_as(source: ConfigSource, identity: &Identity) -> Result<Self, Error> {
        let mut headers = HeaderMap::new();
        identity.impersonate(&mut headers).map_err(Status::bad_request)?;
        Self::load(source, Impersonation::Always(headers)).await
    }

    /// Returns a client for one cluster of the hub that this client calls. The two share their connections. The
    /// hub neither wakes the cluster for this client, nor holds its requests through an outage.
    #[must_use]
    pub fn for_cluster(&self, cluster: &ClusterName) -> Self {
        Self {
            source: self.source.clone(),
            impersonation: self.impersonation.clone(),
            current: RwLock::new(Current { config: self.config(), loaded_at: Instant::now() }),
            through_hub: Some(cluster.clone()),
        }
    }

    fn address<B>(&self, request: &mut Request<B>) -> Result<(), Status> {
        let Some(cluster) = &self.through_hub else { return Ok(()) };
        let uri = format!("/clusters/{cluster}{}", request.uri());
        *request.uri_mut() = uri.parse().map_err(Status::bad_request)?;
        request.headers_mut().insert(NO_WAIT, header::HeaderValue::from_static("true"));
        Ok(())
    }

    pub(crate) fn is_in_cluster(&self) -> bool {
        matches!(self.source, ConfigSource::Pod)
    }

    pub(crate) async fn certificate_names(&self) -> Result<Vec<String>, Error> {
        self.config().certificate_names().await
    }

    fn load(
        source: ConfigSource,
        impersonation: Impersonation,
    ) -> BoxFuture<'static, Result<Self, Error>> {
        Box::pin(async move {
            let config = Arc::new(LoadedConfig::load(&source, &impersonation).await?);
            let current = RwLock::new(Current { config, loaded_at: Instant::now() });
            Ok(Self { source, impersonation, current, through_hub: None })
        })
    }

    pub(crate) fn close_idle_connections(&self) {
        self.config().pool.clear();
    }

    fn config(&self) -> Arc<LoadedConfig> {
        self.current.read().config.clone()
    }

    /// Returns the server's origin, as `https://HOST:PORT`.
    pub fn server(&self) -> String {
        self.config().origin.clone()
    }

    /// Returns a digest that is the same for all clients of one cluster that trust the same CAs.
    pub fn server_digest(&self) -> towline_api::Digest {
        self.config().server_digest
    }

    /// Returns whether the credentials are a hub token, as in a kubeconfig that `towline kubeconfig` wrote.
    pub async fn goes_through_a_hub(&self) -> Result<bool, Error> {
        self.config().has_hub_token().await
    }

    /// Returns the namespace of the kubeconfig's context, or of the pod.
    pub fn namespace(&self) -> String {
        self.config().namespace.clone()
    }

    /// Sends the path and query of the request's URI to this server. Redirects are not followed.
    pub async fn send(
        &self,
        mut request: Request<RequestBody>,
    ) -> Result<Response<ResponseBody>, Error> {
        self.address(&mut request)?;
        let (mut head, body) = request.into_parts();
        let body = Upload::new(body, &head.headers);
        let can_repeat = body.is_end_stream();
        let is_read = matches!(head.method, Method::GET | Method::HEAD);
        let uri = head.uri.clone();
        let config = self.config();
        config.prepare(&mut head).await?;

        let idle = config.pool.take();
        let was_idle = idle.is_some();
        let response = match exchange(&config, idle, &head, body).await {
            // The server may have closed an idle connection just as it was taken.
            Err(Error::Broken(_)) if is_read && was_idle && can_repeat => {
                Box::pin(exchange(&config, None, &head, Upload::default())).await?
            }
            result => result?,
        };
        // The rare steps are boxed, or their state would enlarge the future of every request.
        if response.status() != StatusCode::UNAUTHORIZED
            || !Box::pin(self.is_rejection(&config)).await?
        {
            return Ok(response);
        }
        if !can_repeat {
            return Err(self.rejected());
        }
        config.withdraw(&mut head, uri);
        let config = self.config();
        config.prepare(&mut head).await?;
        let response = Box::pin(exchange(&config, None, &head, Upload::default())).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            Err(self.rejected())
        } else {
            Ok(response)
        }
    }

    /// Asks the server to switch protocols, on a new connection that is never pooled.
    pub fn upgrade(
        &self,
        mut request: Request<()>,
        protocol: Upgrade,
    ) -> BoxFuture<'_, Result<UpgradeResponse, Error>> {
        Box::pin(async move {
            let config = self.config();
            self.address(&mut request)?;
            let mut head = request.into_parts().0;
            config.prepare(&mut head).await?;
            protocol.add_to(&mut head.headers);
            let mut connection = Connection::new(config.dial().await?);
            let response = connection.send(&head, Upload::default()).await;
            let response = response.map_err(|failure| Error::broken(failure.cause))?;
            if response.status() == StatusCode::UNAUTHORIZED && self.is_rejection(&config).await? {
                return Err(self.rejected());
            }
            if response.status() != StatusCode::SWITCHING_PROTOCOLS {
                return Ok(UpgradeResponse::Declined(
                    response.map(|()| ResponseBody::new(connection, Weak::new())),
                ));
            }
            if Upgrade::from_headers(response.headers()) != Some(protocol) {
                return Err(Status::bad_gateway(
                    "the API server switched to a protocol that was not asked for",
                )
                .into());
            }
            Ok(UpgradeResponse::Switched(
                response.into_parts().0.headers,
                connection.into_upgraded(),
            ))
        })
    }

    /// Makes one JSON request, within 15 seconds and 4 MiB. Any status but success is an error. A PATCH is a
    /// server-side apply.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        headers: HeaderMap,
        body: Option<&Value>,
    ) -> Result<Value, Error> {
        let media_type = if method == Method::PATCH { APPLY_PATCH } else { JSON };
        let body = body.map(Value::to_string).unwrap_or_default();
        let answer = self.call_raw(method, media_type, path, headers, body.into()).await?;
        // Health checks answer in plain text.
        Ok(serde_json::from_slice(&answer).unwrap_or(Value::Null))
    }

    /// Makes one small exchange with a deadline. Any status but success is an error.
    pub(crate) fn call_raw<'a>(
        &'a self,
        method: Method,
        media_type: &'a str,
        path: &'a str,
        headers: HeaderMap,
        body: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, Error>> {
        Box::pin(async move {
            let mut request = Request::builder()
                .method(method)
                .uri(path)
                .header(header::CONTENT_TYPE, media_type)
                .body(body)
                .map_err(Status::bad_request)?;
            request.headers_mut().extend(headers);
            let answer = self.fetch(request, CALL_TIMEOUT, MAX_CALL_BYTES).await?;
            if !answer.status().is_success() {
                return Err(Status::from_response(answer.status(), answer.body()).into());
            }
            Ok(answer.into_body())
        })
    }

    /// Sends `request` and reads up to `max_bytes` of response, all within `time`. A response of any status
    /// is returned.
    pub fn fetch(
        &self,
        mut request: Request<Bytes>,
        time: Duration,
        max_bytes: usize,
    ) -> BoxFuture<'_, Result<Response<Bytes>, Error>> {
        Box::pin(async move {
            request
                .headers_mut()
                .insert(header::USER_AGENT, header::HeaderValue::from_static(web::USER_AGENT));
            let request =
                request.map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync());
            let exchange = async {
                let (head, body) = self.send(request).await?.into_parts();
                let all = Limited::new(body, max_bytes).collect().await;
                Ok(Response::from_parts(
                    head,
                    all.map_err(|error| Error::Broken(ConnectionError::Body(error)))?.to_bytes(),
                ))
            };
            tokio::time::timeout(time, exchange).await.map_err(|_| {
                self.close_idle_connections();
                Error::Broken(ConnectionError::TimedOut(time))
            })?
        })
    }

    /// Reads `path` as [`Self::call`] does. A response that is not JSON gives `Value::Null`.
    pub async fn get(&self, path: &str) -> Result<Value, Error> {
        self.call(Method::GET, path, HeaderMap::new(), None).await
    }

    /// Returns whether a 401 rejected this client's own credentials, and reloads them if so. A 401 may also
    /// come from a pod behind `proxy`, so a second request tells the two cases apart.
    async fn is_rejection(&self, used: &Arc<LoadedConfig>) -> Result<bool, Error> {
        let mut check = Request::new(()).into_parts().0;
        check.uri = http::Uri::from_static("/api");
        if used.prepare(&mut check).await.is_err()
            || !exchange(used, None, &check, Upload::default())
                .await
                .is_ok_and(|answer| answer.status() == StatusCode::UNAUTHORIZED)
        {
            return Ok(false);
        }
        let due = {
            let mut current = self.current.write();
            let due = Arc::ptr_eq(&current.config, used)
                && current.loaded_at.elapsed() >= MIN_RELOAD_INTERVAL;
            if due {
                current.loaded_at = Instant::now();
            }
            due
        };
        if due {
            let fresh = LoadedConfig::load(&self.source, &self.impersonation)
                .await
                .map_err(Error::in_renewal)?;
            // Someone may have switched the current context since this client was made.
            if !fresh.has_same_server(used) {
                return Err(self
                    .source
                    .unusable(ConfigProblem::ServerChanged(used.origin.clone())));
            }
            self.current.write().config = Arc::new(fresh);
        }
        Ok(true)
    }

    fn rejected(&self) -> Error {
        Error::Rejected(self.source.to_string())
    }
}

/// Sends a prepared request on `idle`. It opens a new connection if there is no idle one, or if that closes before it
/// is used.
async fn exchange(
    config: &LoadedConfig,
    mut idle: Option<Connection>,
    head: &Parts,
    mut body: Upload,
) -> Result<Response<ResponseBody>, Error> {
    let (mut response, connection) = loop {
        let was_idle = idle.is_some();
        let mut connection = match idle.take() {
            Some(connection) => connection,
            // This is boxed, or the handshake's large state would enlarge the future of every request.
            None => Connection::new(Box::pin(config.dial()).await?),
        };
        match connection.send(head, body).await {
            Ok(response) => break (response, connection),
            Err(Unanswered { unsent: Some(unsent), .. }) if was_idle => body = unsent,
            Err(failure) => return Err(Error::broken(failure.cause)),
        }
    };
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return Err(
            Status::bad_gateway("the API server switched protocols without being asked").into()
        );
    }
    if let Some(location) =
        response.headers().get(header::LOCATION).and_then(|to| config.relative_location(to))
    {
        response.headers_mut().insert(header::LOCATION, location);
    }
    Ok(response.map(|()| ResponseBody::new(connection, Arc::downgrade(&config.pool))))
}
