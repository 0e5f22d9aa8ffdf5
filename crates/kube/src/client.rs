//! Requests to one API server. None that may have changed something is ever sent twice.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use http::header::{self, HeaderMap};
use http::{Method, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use parking_lot::RwLock;
use serde_json::Value;
use tokio::time::Instant;
use towline_api::request::Upgrade;
use towline_api::{Identity, Status};
use towline_runtime::{causes, web};

use crate::access::{Access, Impersonation};
use crate::pool::Connection;
use crate::{Error, ResponseBody, Source};

const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_CALL_BYTES: usize = 4 << 20;
/// Reloading may run a credential plugin.
const RELOAD_SPACING: Duration = Duration::from_secs(1);

pub(crate) const JSON: &str = "application/json";
pub(crate) const APPLY_PATCH: &str = "application/apply-patch+yaml";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";

pub type RequestBody = UnsyncBoxBody<Bytes, std::io::Error>;

pub enum Upgrading {
    Switched(HeaderMap, TokioIo<Upgraded>),
    Declined(Response<ResponseBody>),
}

pub struct Client {
    source: Source,
    impersonation: Impersonation,
    access: RwLock<(Arc<Access>, Instant)>,
}

fn broken(error: hyper::Error) -> Error {
    Error::Broken(causes(&error))
}

impl Client {
    /// For one who impersonates callers. It reads the source, and does not contact the server.
    pub async fn new(source: Source) -> Result<Self, Error> {
        Self::load(source, Impersonation::ByRequest).await
    }

    /// Likewise, but it acts as whoever the kubeconfig's `as` names.
    pub async fn as_its_user(source: Source) -> Result<Self, Error> {
        Self::load(source, Impersonation::ByKubeconfig).await
    }

    /// Likewise, but it always acts as `identity`.
    pub async fn acting_as(source: Source, identity: &Identity) -> Result<Self, Error> {
        let mut headers = HeaderMap::new();
        identity.impersonate(&mut headers).map_err(Status::bad_request)?;
        Self::load(source, Impersonation::Always(headers)).await
    }

    pub(crate) fn is_in_its_pod(&self) -> bool {
        matches!(self.source, Source::Pod)
    }

    pub(crate) async fn certificate_names(&self) -> Result<Vec<String>, Error> {
        self.access().certificate_names().await
    }

    async fn load(source: Source, impersonation: Impersonation) -> Result<Self, Error> {
        let access =
            RwLock::new((Arc::new(Access::load(&source, &impersonation).await?), Instant::now()));
        Ok(Self { source, impersonation, access })
    }

    pub(crate) fn forget_idle(&self) {
        self.access().pool.clear();
    }

    fn access(&self) -> Arc<Access> {
        self.access.read().0.clone()
    }

    pub fn server(&self) -> String {
        self.access().origin.clone()
    }

    /// Is the same for every way to one cluster that trusts the same CAs.
    pub fn server_digest(&self) -> towline_api::Digest {
        self.access().server_digest
    }

    /// Whether its kubeconfig is one that `towline kubeconfig` wrote.
    pub async fn goes_through_a_hub(&self) -> Result<bool, Error> {
        self.access().has_hub_token().await
    }

    /// The context's namespace, or the pod's.
    pub fn namespace(&self) -> String {
        self.access().namespace.clone()
    }

    /// Sends the path and query of the request's URI to this server. Redirects are not followed.
    pub async fn send(
        &self,
        request: Request<RequestBody>,
    ) -> Result<Response<ResponseBody>, Error> {
        let (head, body) = request.into_parts();
        let spare = body.is_end_stream().then(|| head.clone());
        let again = || spare.clone().map(|head| Request::from_parts(head, RequestBody::default()));
        let is_read = matches!(head.method, Method::GET | Method::HEAD);

        let access = self.access();
        let idle = access.pool.take();
        let was_idle = idle.is_some();
        let response = match exchange(&access, idle, Request::from_parts(head, body)).await {
            // The server may have closed an idle connection just as it was taken.
            Err(error @ Error::Broken(_)) if is_read && was_idle => {
                Box::pin(exchange(&access, None, again().ok_or(error)?)).await?
            }
            result => result?,
        };
        // The rare steps are boxed, or their state would be copied with every request's.
        if response.status() != StatusCode::UNAUTHORIZED
            || !Box::pin(self.is_rejection(&access)).await?
        {
            return Ok(response);
        }
        let (access, again) = (self.access(), again().ok_or_else(|| self.rejected())?);
        let response = Box::pin(exchange(&access, None, again)).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            Err(self.rejected())
        } else {
            Ok(response)
        }
    }

    /// Asks to switch protocols, on a connection that serves nothing else before or after.
    pub async fn upgrade(
        &self,
        request: Request<()>,
        protocol: Upgrade,
    ) -> Result<Upgrading, Error> {
        let access = self.access();
        let mut request = request.map(|()| RequestBody::default());
        access.address(&mut request).await?;
        protocol.add_to(request.headers_mut());
        let mut connection = Connection::start(access.dial().await?).await.map_err(broken)?;
        let mut response = connection.sender.send_request(request).await.map_err(broken)?;
        if response.status() == StatusCode::UNAUTHORIZED && self.is_rejection(&access).await? {
            return Err(self.rejected());
        }
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(Upgrading::Declined(
                response.map(|body| ResponseBody::new(body, connection, Weak::new())),
            ));
        }
        if Upgrade::from_headers(response.headers()) != Some(protocol) {
            return Err(Status::bad_gateway(
                "the API server switched to a protocol that was not asked for",
            )
            .into());
        }
        let socket = hyper::upgrade::on(&mut response).await.map_err(broken)?;
        Ok(Upgrading::Switched(response.into_parts().0.headers, TokioIo::new(socket)))
    }

    /// One small JSON exchange with a deadline. Any status but success is an error.
    /// A PATCH is a server-side apply.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        headers: HeaderMap,
        body: Option<&Value>,
    ) -> Result<Value, Error> {
        let media = if method == Method::PATCH {
            "application/apply-patch+yaml"
        } else {
            "application/json"
        };
        self.call_with((method, media), path, headers, body).await
    }

    /// A JSON merge patch. With a `resourceVersion` in it, it is a conflict if the object has changed.
    pub async fn merge(&self, path: &str, patch: &Value) -> Result<Value, Error> {
        let how = (Method::PATCH, "application/merge-patch+json");
        self.call_with(how, path, HeaderMap::new(), Some(patch)).await
    }

    async fn call_with(
        &self,
        (method, media): (Method, &str),
        path: &str,
        headers: HeaderMap,
        body: Option<&Value>,
    ) -> Result<Value, Error> {
        let mut request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, media)
            .body(body.map(Value::to_string).unwrap_or_default().into())
            .map_err(Status::bad_request)?;
        request.headers_mut().extend(headers);
        let answer = self.fetch(request, CALL_TIMEOUT, MAX_CALL_BYTES).await?;
        if !answer.status().is_success() {
            return Err(Status::from_response(answer.status(), answer.body()).into());
        }
        // Health checks answer in plain text.
        Ok(serde_json::from_slice(answer.body()).unwrap_or(Value::Null))
    }

    /// Makes one small exchange with a deadline. Any status but success is an error.
    pub(crate) async fn call_raw(
        &self,
        method: Method,
        media_type: &str,
        path: &str,
        body: Bytes,
    ) -> Result<Bytes, Error> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, media_type)
            .body(body)
            .map_err(Status::bad_request)?;
        let answer = self.fetch(request, CALL_TIMEOUT, MAX_CALL_BYTES).await?;
        if !answer.status().is_success() {
            return Err(Status::from_response(answer.status(), answer.body()).into());
        }
        Ok(answer.into_body())
    }

    /// One whole exchange within `time`, whatever its status.
    pub async fn fetch(
        &self,
        mut request: Request<Bytes>,
        time: Duration,
        most_bytes: usize,
    ) -> Result<Response<Bytes>, Error> {
        request
            .headers_mut()
            .insert(header::USER_AGENT, header::HeaderValue::from_static(web::USER_AGENT));
        let request =
            request.map(|body| Full::new(body).map_err(|never| match never {}).boxed_unsync());
        let exchange = async {
            let (head, body) = self.send(request).await?.into_parts();
            let all = Limited::new(body, most_bytes).collect().await;
            Ok(Response::from_parts(
                head,
                all.map_err(|error| Error::Broken(error.to_string()))?.to_bytes(),
            ))
        };
        tokio::time::timeout(time, exchange).await.map_err(|_| {
            self.forget_idle();
            Error::Broken(format!("no answer within {time:?}"))
        })?
    }

    pub async fn get(&self, path: &str) -> Result<Value, Error> {
        self.call(Method::GET, path, HeaderMap::new(), None).await
    }

    /// Whether a 401 refused this client's own credentials, which are then read again. One
    /// may also come from a pod behind `proxy`, so a second request tells the two apart.
    async fn is_rejection(&self, used: &Arc<Access>) -> Result<bool, Error> {
        let mut check = Request::new(RequestBody::default());
        *check.uri_mut() = http::Uri::from_static("/api");
        if !exchange(used, None, check)
            .await
            .is_ok_and(|answer| answer.status() == StatusCode::UNAUTHORIZED)
        {
            return Ok(false);
        }
        let due = {
            let mut current = self.access.write();
            let due = Arc::ptr_eq(&current.0, used) && current.1.elapsed() >= RELOAD_SPACING;
            if due {
                current.1 = Instant::now();
            }
            due
        };
        if due {
            let fresh =
                Access::load(&self.source, &self.impersonation).await.map_err(Error::in_renewal)?;
            // Someone may have switched the current context since this client was made.
            if !fresh.has_same_server(used) {
                return Err(self
                    .source
                    .unusable(format!("it now names another server than {}", used.origin)));
            }
            self.access.write().0 = Arc::new(fresh);
        }
        Ok(true)
    }

    fn rejected(&self) -> Error {
        Error::Rejected(self.source.to_string())
    }
}

/// Sends on `idle`, or on a new connection if there is none or it closes before it is used.
async fn exchange(
    access: &Access,
    mut idle: Option<Connection>,
    mut request: Request<RequestBody>,
) -> Result<Response<ResponseBody>, Error> {
    access.address(&mut request).await?;
    let (mut response, connection) = loop {
        let was_idle = idle.is_some();
        let mut connection = match idle.take() {
            Some(connection) => connection,
            // Boxed, or the handshake's large state would be part of every request's.
            None => {
                Box::pin(async { Connection::start(access.dial().await?).await.map_err(broken) })
                    .await?
            }
        };
        match connection.sender.try_send_request(request).await {
            Ok(response) => break (response, connection),
            Err(mut error) => match error.take_message() {
                Some(unsent) if was_idle => request = unsent,
                _ => return Err(broken(error.into_error())),
            },
        }
    };
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return Err(
            Status::bad_gateway("the API server switched protocols without being asked").into()
        );
    }
    if let Some(location) =
        response.headers().get(header::LOCATION).and_then(|to| access.relative_location(to))
    {
        response.headers_mut().insert(header::LOCATION, location);
    }
    Ok(response.map(|body| ResponseBody::new(body, connection, Arc::downgrade(&access.pool))))
}
