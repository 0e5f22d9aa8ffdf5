//! A read-only proxy on loopback, through which helm sees the cluster for the length of one render.
//!
//! Helm gets the proxy's URL and none of the cluster's credentials. The URL's path is a secret, so
//! no other process on the machine can use the proxy.

use std::cell::RefCell;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use towline_api::request::is_dot_segment;
use towline_api::{Nonce, Status};
use towline_kube::Resource;
use towline_runtime::Failure;

use super::discovery;
use crate::api::ApiSession;
use crate::masking::mask_secret;

const MAX_CONNECTIONS: usize = 512;
const MAX_ANSWER_BYTES: usize = 64 << 20;
const CALL_TIMEOUT: Duration = Duration::from_secs(65);

pub(super) struct ReadOnlyProxy<'a> {
    api: &'a ApiSession<'a>,
    listener: TcpListener,
    mask_key: Option<&'a [u8]>,
    /// The secret that every path must start with.
    prefix: String,
    pub(super) url: String,
    /// The resources of the chart's own CRDs, which discovery shows as served.
    pub(super) defined: RefCell<Vec<Resource>>,
}

/// Whether a path names discovery, a collection or an object. A subresource, such as `exec`, does not count.
fn is_plain_read(path: &str) -> bool {
    let steps: Vec<&str> = path.split('/').skip(1).collect();
    let rest = match &steps[..] {
        ["version" | "api" | "apis"] => return true,
        ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
        _ => return false,
    };
    let rest = match rest {
        ["namespaces", _, rest @ ..] if !rest.is_empty() => rest,
        rest => rest,
    };
    let is_odd = |step: &&str| is_dot_segment(step) || step.to_lowercase().contains("%2f");
    rest.len() <= 2 && !matches!(rest, ["watch" | "proxy", ..]) && !steps.iter().any(is_odd)
}

impl<'a> ReadOnlyProxy<'a> {
    pub(super) async fn open(
        api: &'a ApiSession<'a>,
        mask_key: Option<&'a [u8]>,
    ) -> Result<Self, Failure> {
        let cannot =
            |error| Failure::failed(format!("cannot listen on loopback for helm: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot)?;
        let secret: [Nonce; 2] = [towline_pki::random(), towline_pki::random()];
        let prefix = format!("/{}{}", secret[0], secret[1]);
        let url = format!("http://{}{prefix}", listener.local_addr().map_err(cannot)?);
        Ok(Self { api, listener, mask_key, prefix, url, defined: RefCell::default() })
    }

    /// Sends a GET with no query, and retries through an outage.
    async fn fetch(&self, path: &str, accept: &[u8]) -> Result<Response<Bytes>, Status> {
        let mut attempts = self.api.attempts();
        loop {
            let request = Request::get(path).header(header::ACCEPT, accept).body(Bytes::new());
            let request = request.map_err(Status::bad_request)?;
            match self.api.reader.client().fetch(request, CALL_TIMEOUT, MAX_ANSWER_BYTES).await {
                Ok(answer) => return Ok(answer),
                Err(error) if error.is_transient() => self
                    .api
                    .wait_to_retry(&mut attempts, &error.to_string())
                    .await
                    .map_err(Status::bad_gateway)?,
                Err(error) => return Err(Status::bad_gateway(error)),
            }
        }
    }

    fn add_crds(&self, path: &str, answer: &mut Response<Bytes>) {
        let defined = self.defined.borrow();
        let version = path.strip_prefix("/apis/");
        let added: Vec<&Resource> = defined
            .iter()
            .filter(|resource| path == "/apis" || version == Some(&resource.api_version()))
            .collect();
        let is_missing = answer.status() == StatusCode::NOT_FOUND && version.is_some();
        if added.is_empty() || !(answer.status().is_success() || is_missing) {
            return;
        }
        let mut document: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        for resource in added {
            match version {
                Some(_) => discovery::add_to_version(&mut document, resource),
                None => discovery::add_to_groups(&mut document, resource),
            }
        }
        if is_missing {
            *answer = Response::default();
            let json = header::HeaderValue::from_static("application/json");
            answer.headers_mut().insert(header::CONTENT_TYPE, json);
        }
        *answer.body_mut() = document.to_string().into();
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Bytes>, Status> {
        let path = request.uri().path().strip_prefix(&self.prefix);
        let path = path
            .filter(|path| request.method() == Method::GET && is_plain_read(path))
            .ok_or_else(|| Status::forbidden("a chart may only get and list objects"))?;
        // The answer says what it is, so no spelling of a path gets past the masking.
        let mask_key = self.mask_key.filter(|_| path.starts_with("/api/"));
        let accept = request.headers().get(header::ACCEPT).filter(|_| mask_key.is_none());
        let mut answer =
            self.fetch(path, accept.map_or(b"application/json", |value| value.as_bytes())).await?;
        let headers = std::mem::take(answer.headers_mut());
        for name in [header::CONTENT_TYPE, header::RETRY_AFTER] {
            answer
                .headers_mut()
                .extend(headers.get(&name).map(|value| (name.clone(), value.clone())));
        }
        if let Some(key) = mask_key {
            let mut object: Value =
                serde_json::from_slice(answer.body()).map_err(Status::bad_gateway)?;
            if matches!(object["kind"].as_str(), Some("Secret" | "SecretList")) {
                mask_secret(&mut object, key);
                *answer.body_mut() = object.to_string().into();
            }
        }
        self.add_crds(path, &mut answer);
        Ok(answer)
    }

    /// Serves until the future is dropped.
    pub(super) async fn serve(&self) -> Infallible {
        let service = service_fn(|request| async {
            let answer = self.answer(request).await;
            let answer = answer.unwrap_or_else(|status| status.to_response().map(Bytes::from));
            Ok::<_, Infallible>(answer.map(Full::new))
        });
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((socket, _)) => {
                        connections.push(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                },
                Some(_) = connections.next() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_discovery_and_objects_can_be_read() {
        for (path, is_allowed) in [
            ("/version", true),
            ("/apis/apps/v1", true),
            ("/api/v1/namespaces/shop", true),
            ("/api/v1/namespaces/shop/secrets/db", true),
            ("/apis/rbac.authorization.k8s.io/v1/clusterroles/system:node", true),
            ("/api/v1/namespaces/shop/pods/web/exec", false),
            ("/api/v1/nodes/a/proxy/logs", false),
            ("/api/v1/nodes/a%2Fproxy", false),
            ("/api/v1/watch/secrets", false),
            ("/api/../towline/v1", false),
            ("/clusters/other/api", false),
            ("", false),
        ] {
            assert_eq!(is_plain_read(path), is_allowed, "{path}");
        }
    }
}
