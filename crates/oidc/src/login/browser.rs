//! The authorization code flow with PKCE. The provider redirects the browser to a port on this machine, or to
//! a hub.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use towline_api::{IdToken, WebUrl};
use towline_runtime::Failure;

use super::{LoginClient, OAuthError, Tokens, challenge, random_token};
use crate::UnverifiedToken;

/// Some providers, such as Dex, accept only a redirect that is registered with its port.
const DEFAULT_PORT: u16 = 18000;
/// Several connections are served at once, because browsers open connections in advance and leave them idle.
const MAX_CONNECTIONS: usize = 32;
const CONNECTION_TIME: Duration = Duration::from_secs(10);

type Parameters = HashMap<String, String>;

/// The state of one login between the redirect to the provider and the provider's answer. It holds secrets.
#[derive(Serialize, Deserialize)]
pub struct AuthorizationRequest {
    state: String,
    nonce: String,
    verifier: String,
    redirect: String,
}

impl AuthorizationRequest {
    /// Whether the query parameters `answer` carry this request's `state`.
    pub fn is_answered_by(&self, answer: &Parameters) -> bool {
        answer.get("state") == Some(&self.state)
    }
}

impl LoginClient {
    /// Logs in through a browser on this machine, and calls `show` with the URL to open. The wait has no
    /// timeout.
    pub async fn by_browser(&self, show: impl FnOnce(&WebUrl)) -> Result<IdToken, Failure> {
        let (listener, redirect) = listen(self.settings.redirect_url.as_ref()).await?;
        let (url, attempt) = self.authorization_request(redirect)?;
        show(&url);
        self.redeem_code(&attempt, receive(listener, &attempt).await).await
    }

    /// Returns the URL to open, and the state to keep. The provider answers in the query of a request to
    /// `redirect`.
    pub fn authorization_request(
        &self,
        redirect: String,
    ) -> Result<(WebUrl, AuthorizationRequest), Failure> {
        let start =
            self.endpoint("authorization_endpoint", &self.discovery.authorization_endpoint)?;
        self.endpoint("token_endpoint", &self.discovery.token_endpoint)?;
        let state = random_token();
        let nonce = random_token();
        let verifier = random_token();
        let url = start.with_query(&[
            ("response_type", "code"),
            ("client_id", &self.id),
            ("redirect_uri", &redirect),
            ("scope", &self.scope()),
            ("state", &state),
            ("nonce", &nonce),
            ("code_challenge", &challenge(&verifier)),
            ("code_challenge_method", "S256"),
        ]);
        Ok((url, AuthorizationRequest { state, nonce, verifier, redirect }))
    }

    /// Exchanges the code in `answer` for an ID token. The caller must have checked `answer` with
    /// [`AuthorizationRequest::is_answered_by`].
    pub async fn redeem_code(
        &self,
        attempt: &AuthorizationRequest,
        mut answer: Parameters,
    ) -> Result<IdToken, Failure> {
        let AuthorizationRequest { nonce, verifier, redirect, .. } = attempt;
        let finish = self.endpoint("token_endpoint", &self.discovery.token_endpoint)?;
        if answer.get("iss").is_some_and(|issuer| !self.provider.url.is(issuer)) {
            return Err(Failure::access(format!(
                "the login's answer is not from {}",
                self.provider.url
            )));
        }
        let Some(code) = answer.remove("code") else {
            let error = answer.remove("error").unwrap_or_else(|| "it sent no code".to_owned());
            return Err(OAuthError {
                error,
                error_description: answer.remove("error_description"),
            }
            .into());
        };
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", &code),
            ("redirect_uri", redirect),
            ("code_verifier", verifier),
        ];
        let token = self.post::<Tokens>(&finish, &fields).await??.id_token()?;
        // The hub verifies everything else in the token, but only this process knows the nonce.
        if UnverifiedToken::read(&token).map_err(Failure::access)?.claims.one("nonce")
            != Some(nonce)
        {
            return Err(Failure::access("the provider gave an ID token for another login"));
        }
        Ok(token)
    }
}

async fn listen(wanted: Option<&WebUrl>) -> Result<(TcpListener, String), Failure> {
    let ip = wanted
        .and_then(|url| url.host().parse().ok())
        .filter(IpAddr::is_loopback)
        .unwrap_or(Ipv4Addr::LOCALHOST.into());
    let port = wanted.map_or(DEFAULT_PORT, WebUrl::port);
    let failed = |error| {
        Failure::failed(format!(
            "cannot listen on port {port} for the login's answer: {error}; try --device"
        ))
    };
    let listener = match TcpListener::bind((ip, port)).await {
        Err(_) if wanted.is_none() => TcpListener::bind((ip, 0)).await,
        bound => bound,
    };
    let listener = listener.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    Ok((listener, wanted.map_or_else(|| format!("http://{address}/callback"), ToString::to_string)))
}

/// Returns the query parameters of the first request that answers `attempt`.
async fn receive(listener: TcpListener, attempt: &AuthorizationRequest) -> Parameters {
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                connections.extend(accepted.map(|(socket, _)| answer(socket, attempt)));
            }
            Some(found) = connections.next() => {
                if let Some(parameters) = found {
                    return parameters;
                }
            }
        }
    }
}

async fn answer(socket: TcpStream, attempt: &AuthorizationRequest) -> Option<Parameters> {
    let found = Mutex::new(None);
    let service = hyper::service::service_fn(|request: Request<Incoming>| {
        let query = request.uri().query().unwrap_or_default();
        let parameters: Parameters =
            form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let (status, text) = match attempt.is_answered_by(&parameters) {
            true => (
                StatusCode::OK,
                "towline has the provider's answer. Close this page, and see the terminal.\n",
            ),
            false => {
                (StatusCode::BAD_REQUEST, "This is not the login that towline is waiting for.\n")
            }
        };
        *found.lock() = status.is_success().then_some(parameters);
        let mut response = Response::new(text.to_owned());
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, header::HeaderValue::from_static("text/plain"));
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let connection = hyper::server::conn::http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(socket), service);
    let _ = tokio::time::timeout(CONNECTION_TIME, connection).await;
    found.into_inner()
}
