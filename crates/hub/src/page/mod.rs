//! The fleet page: its files, which are public, and its data, which is behind a login.
//!
//! Its cookie counts only under [`DATA`], and only from the page's own script.

mod login;
mod session;
mod views;

use std::collections::HashMap;
use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use serde::Deserialize;
use towline_api::v1::{Need, Role, Route};
use towline_api::{ClusterName, HubToken, Period, Status};
use towline_client::{Client, Settings, WantedKubeconfig};
use towline_runtime::yaml;

use self::session::Visitor;
use crate::api::{Answer, body};
use crate::audit::Entry;
use crate::{Hub, internal, limits};

pub(crate) const HOME: &str = "/towline/";
const DATA: &str = "/towline/page/";
/// No other site can send it, since the hub grants no CORS.
const OWN_HEADER: &str = "towline-page";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
/// Of a token that the page makes for a kubeconfig.
const KUBECONFIG_TTL: Period = Period::from_secs(86_400);

const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    ("", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("assets/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("assets/main.js", SCRIPT, include_str!("assets/main.js")),
    ("assets/hub.js", SCRIPT, include_str!("assets/hub.js")),
    ("assets/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("assets/format.js", SCRIPT, include_str!("assets/format.js")),
    ("assets/clusters.js", SCRIPT, include_str!("assets/clusters.js")),
    ("assets/addons.js", SCRIPT, include_str!("assets/addons.js")),
    ("assets/planes.js", SCRIPT, include_str!("assets/planes.js")),
    ("assets/audit.js", SCRIPT, include_str!("assets/audit.js")),
];

type Parameters = HashMap<String, String>;

/// Whether a request is a caller's doing, and not the page keeping itself current.
pub(crate) fn is_audited(method: &Method, path: &str) -> bool {
    path.strip_prefix(DATA).is_some_and(|call| {
        call == "callback" || method != Method::GET && !["audit", "login"].contains(&call)
    })
}

pub(crate) fn redirect(to: &str) -> Answer {
    Response::builder()
        .status(StatusCode::SEE_OTHER)
        .header(header::LOCATION, to)
        .body(Vec::new())
        .map_err(internal)
}

/// Whether a person has typed the hub's bare URL.
pub(crate) fn is_looked_for<B>(request: &Request<B>) -> bool {
    let headers = request.headers();
    request.uri().path() == "/"
        && !headers.contains_key(header::AUTHORIZATION)
        && headers.get("sec-fetch-dest").is_some_and(|wanted| wanted == "document")
}

fn check_origin(headers: &HeaderMap) -> Result<(), Status> {
    let is_own = headers.contains_key(OWN_HEADER)
        && headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin");
    is_own.then_some(()).ok_or_else(|| {
        Status::forbidden("only the fleet page itself may ask for this; scripts use /towline/v1/")
    })
}

pub(crate) async fn serve(hub: &Arc<Hub>, request: Request<Incoming>, entry: &mut Entry) -> Answer {
    let path = request.uri().path().to_owned();
    let mut response = match FILES.iter().find(|(name, ..)| path.strip_prefix(HOME) == Some(name)) {
        Some((_, media, text)) if matches!(*request.method(), Method::GET | Method::HEAD) => {
            Response::builder()
                .header(header::CONTENT_TYPE, *media)
                .body(text.as_bytes().to_vec())
                .map_err(internal)?
        }
        _ => match path.strip_prefix(DATA) {
            Some(call) => answer(hub, call, request, entry).await?,
            None if path == "/" || path == "/towline" => redirect(HOME)?,
            None => return Err(Route::missing(&path)),
        },
    };
    for (name, value) in [
        ("content-security-policy", POLICY),
        ("cache-control", "no-store"),
        ("referrer-policy", "no-referrer"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    Ok(response)
}

async fn answer(
    hub: &Arc<Hub>,
    call: &str,
    request: Request<Incoming>,
    entry: &mut Entry,
) -> Answer {
    let (head, incoming) = request.into_parts();
    let query: Parameters = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
        .into_owned()
        .collect();
    let (method, headers) = (head.method.as_str(), &head.headers);
    // The provider sends the browser here. Its cookie of that attempt is the proof.
    if (method, call) == ("GET", "callback") {
        return login::finish(hub, headers, query, entry).await;
    }
    check_origin(headers)?;
    let sent = body::read(incoming, limits::BODY_BYTES).await?;
    let visitor = async |need, entry: &mut Entry| Visitor::of(hub, headers, need, entry).await;
    let viewer = Need::Role(Role::Viewer);
    match (method, call) {
        ("GET", "session") => {
            let known = match visitor(Need::Credential, entry).await {
                Err(refusal) if refusal.code == StatusCode::UNAUTHORIZED => None,
                other => Some(other?),
            };
            let failure = login::failure(hub, headers);
            let answer =
                body::json(StatusCode::OK, &views::session(hub, known.as_ref(), failure.clone()));
            if failure.is_some() {
                session::with_cookie(answer, session::ATTEMPT.clear()?)
            } else {
                answer
            }
        }
        ("POST", "session") => {
            session::begin(hub, &body::parse::<Shown>(&sent)?.token, entry).await
        }
        ("DELETE", "session") => {
            session::end(hub, visitor(Need::Credential, entry).await.ok(), entry).await
        }
        ("POST", "login") => login::start(hub, &query).await,
        ("GET", "clusters") => body::json(
            StatusCode::OK,
            &views::clusters(hub, &visitor(Need::Credential, entry).await?, &query).await,
        ),
        ("GET", "addons") => {
            visitor(viewer, entry).await?;
            body::json(StatusCode::OK, &views::addons(hub, &query))
        }
        ("GET", "planes") => {
            visitor(viewer, entry).await?;
            body::json(StatusCode::OK, &views::planes(hub, &query))
        }
        ("POST", "audit") => {
            visitor(viewer, entry).await?;
            body::json(StatusCode::OK, &views::audit(hub, body::parse(&sent)?).await?)
        }
        ("POST", "kubeconfig") => {
            let Visitor { token, standing } = visitor(Need::Credential, entry).await?;
            let For { cluster } = body::parse(&sent)?;
            entry.set_cluster(cluster.as_str());
            let is_made =
                standing.role == Some(Role::Administrator) && standing.is_of_a_hub_token();
            kubeconfig(hub, token, cluster, is_made).await
        }
        _ => Err(Route::missing(head.uri.path())),
    }
}

#[derive(Deserialize)]
struct Shown {
    token: String,
}

#[derive(Deserialize)]
struct For {
    cluster: ClusterName,
}

/// It asks the hub's own API as the visitor, so that it is just what `towline kubeconfig` gives.
async fn kubeconfig(hub: &Hub, token: HubToken, cluster: ClusterName, is_made: bool) -> Answer {
    let client = Client::new(
        Settings::from_config(hub.address().config(hub.certificates.about().ca, token))
            .map_err(internal)?,
    );
    let ttl = is_made.then_some(Some(KUBECONFIG_TTL));
    let wanted =
        WantedKubeconfig { clusters: vec![cluster], groups: Vec::new(), ttl, plugin: None };
    let issued = Box::pin(client.kubeconfig(wanted)).await.map_err(|error| match error {
        towline_client::Error::Refused(status) => status,
        towline_client::Error::NotGranted { .. } => Status::forbidden(error),
        other => Status::bad_gateway(other),
    })?;
    let expires = issued.embedded.and_then(|embedded| embedded.expires);
    let text = yaml::write_for_kubectl(&issued.kubeconfig);
    body::json(
        StatusCode::OK,
        &serde_json::json!({"text": text, "expires": expires, "warnings": issued.warnings}),
    )
}
