//! The fleet page: its files, which are public, and its data, which needs a login.
//!
//! The page's cookie is accepted only under [`PAGE_PREFIX`], and only from the page's own script.

mod actions;
mod kubeconfig;
mod login;
mod queries;
mod session;
mod views;

use std::collections::HashMap;
use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use serde::Serialize;
use towline_api::Status;
use towline_api::v1::page::{KubeconfigRequest, PAGE_PREFIX, PageCall, PageRoute, TokenLogin};
use towline_api::v1::{RequiredAccess, Route};

use self::kubeconfig::issue_kubeconfig;
use self::session::PageUser;
use super::api::replay;
use super::codec::{self, ApiResponse, json_response};
use crate::audit::AuditEntry;
use crate::error::internal_error;
use crate::hub::Hub;
use crate::limits;

pub(crate) const HOME: &str = towline_api::v1::page::PAGE_HOME;
/// The header that marks a request from the page's script. No other site can send it, since the hub allows no
/// CORS.
const PAGE_HEADER: &str = "towline-page";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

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
    ("assets/cluster.js", SCRIPT, include_str!("assets/cluster.js")),
    ("assets/search.js", SCRIPT, include_str!("assets/search.js")),
    ("assets/apps.js", SCRIPT, include_str!("assets/apps.js")),
    ("assets/access.js", SCRIPT, include_str!("assets/access.js")),
    ("assets/sessions.js", SCRIPT, include_str!("assets/sessions.js")),
    ("assets/player.js", SCRIPT, include_str!("assets/player.js")),
    ("assets/terminal.js", SCRIPT, include_str!("assets/terminal.js")),
    ("assets/audit.js", SCRIPT, include_str!("assets/audit.js")),
];

type Parameters = HashMap<String, String>;

/// Returns whether a request is a user's action, as opposed to the page refreshing itself.
pub(crate) fn is_audited(method: &Method, path: &str) -> bool {
    path.strip_prefix(PAGE_PREFIX).is_some_and(|call| {
        call == PageCall::FinishLogin.route().path
            || method != Method::GET
                && ![PageCall::Audit, PageCall::Recordings, PageCall::StartLogin]
                    .iter()
                    .any(|unaudited| unaudited.route().path == call)
    })
}

pub(crate) fn redirect(to: &str) -> ApiResponse {
    Response::builder()
        .status(StatusCode::SEE_OTHER)
        .header(header::LOCATION, to)
        .body(Vec::new())
        .map_err(internal_error)
}

/// Returns whether a person has opened the hub's bare URL in a browser.
pub(crate) fn is_browser_at_root<B>(request: &Request<B>) -> bool {
    let headers = request.headers();
    request.uri().path() == "/"
        && !headers.contains_key(header::AUTHORIZATION)
        && headers.get("sec-fetch-dest").is_some_and(|destination| destination == "document")
}

fn check_origin(headers: &HeaderMap) -> Result<(), Status> {
    let is_own = headers.contains_key(PAGE_HEADER)
        && headers.get("sec-fetch-site").is_none_or(|site| site == "same-origin");
    is_own.then_some(()).ok_or_else(|| {
        Status::forbidden("only the fleet page itself may ask for this; scripts use /towline/v1/")
    })
}

pub(crate) async fn serve(
    hub: &Arc<Hub>,
    request: Request<Incoming>,
    entry: &mut AuditEntry,
) -> ApiResponse {
    let path = request.uri().path().to_owned();
    let mut response = match FILES.iter().find(|(name, ..)| path.strip_prefix(HOME) == Some(name)) {
        Some((_, media, text)) if matches!(*request.method(), Method::GET | Method::HEAD) => {
            Response::builder()
                .header(header::CONTENT_TYPE, *media)
                .body(text.as_bytes().to_vec())
                .map_err(internal_error)?
        }
        _ => match path.strip_prefix(PAGE_PREFIX) {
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

fn ok(view: &impl Serialize) -> ApiResponse {
    json_response(StatusCode::OK, view)
}

async fn answer(
    hub: &Arc<Hub>,
    call: &str,
    request: Request<Incoming>,
    entry: &mut AuditEntry,
) -> ApiResponse {
    let (head, incoming) = request.into_parts();
    let query: Parameters = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
        .into_owned()
        .collect();
    let headers = &head.headers;
    let route = PageRoute::find(&head.method, call);
    // The provider redirects the browser here, so the attempt's cookie takes the place of the origin check.
    if route.is_some_and(|route| route.call == PageCall::FinishLogin) {
        return login::finish(hub, headers, query, entry).await;
    }
    check_origin(headers)?;
    let sent = codec::read(incoming, limits::BODY_BYTES).await?;
    let route = route.ok_or_else(|| Route::missing(head.uri.path()))?;
    let mut user = async |need| PageUser::of(hub, headers, need, entry).await;
    match route.call {
        PageCall::FinishLogin => unreachable!("it was answered above"),
        PageCall::StartLogin => login::start(hub, &query).await,
        PageCall::Session => {
            let known = match user(RequiredAccess::Credential).await {
                Err(refusal) if refusal.code == StatusCode::UNAUTHORIZED => None,
                other => Some(other?),
            };
            let failure = login::failure(hub, headers);
            let answer = ok(&views::session(hub, known.as_ref(), failure.clone()));
            if failure.is_some() {
                session::with_cookie(answer, session::ATTEMPT.clear()?)
            } else {
                answer
            }
        }
        PageCall::LogIn => {
            session::begin(hub, &codec::parse::<TokenLogin>(&sent)?.token, entry).await
        }
        PageCall::LogOut => {
            let known = user(RequiredAccess::Credential).await.ok();
            session::end(hub, known, entry).await
        }
        PageCall::Clusters => ok(&views::clusters(hub, &user(route.need).await?, &query).await),
        PageCall::Cluster => ok(&queries::cluster(hub, &user(route.need).await?, query).await?),
        PageCall::Search => ok(&queries::search(hub, &user(route.need).await?, query).await?),
        PageCall::Apps => ok(&views::apps(hub, &user(route.need).await?)),
        PageCall::OpenApp => {
            let known = user(route.need).await?;
            ok(&actions::open_app(hub, known, codec::parse(&sent)?, entry).await?)
        }
        PageCall::Access => ok(&hub.requests.overview(&user(route.need).await?.permissions)),
        PageCall::ActOnAccess => {
            let known = user(route.need).await?;
            ok(&actions::act_on_access(hub, &known, codec::parse(&sent)?, entry).await?)
        }
        PageCall::Recordings => {
            let permissions = user(route.need).await?.permissions;
            ok(&hub
                .recordings
                .search(&codec::parse(&sent)?, |it| permissions.may_replay(it))
                .await?)
        }
        PageCall::Replay => {
            let known = user(route.need).await?;
            ok(&replay(
                hub,
                &known.permissions,
                query.get("id").map_or("", String::as_str),
                &sent,
                entry,
            )
            .await?)
        }
        PageCall::Addons => user(route.need).await.and_then(|_| ok(&views::addons(hub, &query))),
        PageCall::Act => {
            let known = user(route.need).await?;
            ok(&actions::act(hub, &known, codec::parse(&sent)?, entry).await?)
        }
        PageCall::Planes => user(route.need).await.and_then(|_| ok(&views::planes(hub, &query))),
        PageCall::Audit => {
            user(route.need).await?;
            ok(&views::audit(hub, codec::parse(&sent)?).await?)
        }
        PageCall::Kubeconfig => {
            let known = user(route.need).await?;
            let KubeconfigRequest { cluster } = codec::parse(&sent)?;
            entry.set_cluster(cluster.as_str());
            ok(&issue_kubeconfig(hub, known, cluster).await?)
        }
    }
}
