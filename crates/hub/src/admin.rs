//! The hub's own API, for its administrator.

use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::{HeaderMap, Method, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_api::v1::{NewCluster, NewJoinToken, NewToken, Probe, Role};
use towline_api::{Status, printable};

use crate::address::Bearer;
use crate::callers::Caller;
use crate::{Hub, enrol, internal, limits, probe, stored};

pub(crate) const PREFIX: &str = "/towline/v1/";

pub(crate) fn no_route(path: &str) -> Status {
    Status::not_found(format!("the hub has no route {}", printable(path, 100)))
}

pub(crate) async fn administrator(hub: &Hub, headers: &HeaderMap) -> Result<Arc<Caller>, Status> {
    let bearer = Bearer::of(headers)?;
    let caller = match hub.callers.authenticate(bearer.credential()) {
        Err(status) if hub.may_be_behind(&status) => {
            hub.catch_up().await?;
            hub.callers.authenticate(bearer.credential())?
        }
        caller => caller?,
    };
    if caller.token.role != Some(Role::Administrator) {
        return Err(Status::forbidden(
            "this token is for clusters; the hub's own API needs the one in admin.yaml",
        ));
    }
    Ok(caller)
}

pub(crate) async fn serve(
    hub: &Arc<Hub>,
    request: Request<Incoming>,
) -> Result<Response<Vec<u8>>, Status> {
    let caller = administrator(hub, request.headers()).await?;
    let (head, body) = request.into_parts();
    let body = read(body).await?;
    // A task of its own, so that a caller who hangs up cannot stop a change half way.
    let shared = hub.clone();
    let work = hub.drain.guard();
    let task = hub.spawn(async move {
        let _work = work;
        // Reads are answered from memory while the database is away.
        let is_change = head.method != Method::GET && !head.uri.path().ends_with("/probe");
        if is_change {
            shared.catch_up().await?;
        } else {
            let _ = tokio::time::timeout(limits::FRESH_READ, shared.catch_up()).await;
        }
        let response = dispatch(&shared, &caller, &head.method, head.uri.path(), &body).await?;
        if is_change {
            shared.catch_up().await?;
        }
        Ok(response)
    });
    task.await.map_err(internal)?.unwrap_or_else(|| Err(Status::unavailable("the hub stopped")))
}

async fn dispatch(
    hub: &Arc<Hub>,
    caller: &Caller,
    method: &Method,
    path: &str,
    body: &[u8],
) -> Result<Response<Vec<u8>>, Status> {
    let find = |name: &str| hub.fleet.by_name(name).ok_or_else(|| caller.no_such_cluster(name));
    let segments: Vec<&str> = path.trim_start_matches(PREFIX).split('/').collect();
    let by = &caller.token.user;
    match (method.as_str(), &segments[..]) {
        ("GET", ["hub"]) => json(StatusCode::OK, &hub.certificates.about()),
        ("GET", ["clusters"]) => json(StatusCode::OK, &hub.fleet.list()),
        ("POST", ["clusters"]) => {
            let NewCluster { name, labels, ttl } = parse(body)?;
            enrol::check_join_ttl(ttl)?;
            let cluster = hub.fleet.add(&hub.store, name.clone(), labels).await?;
            tracing::info!("{by} added cluster \"{name}\"");
            json(StatusCode::CREATED, &enrol::issue_join_token(hub, cluster, ttl).await?)
        }
        ("GET", ["clusters", name]) => json(StatusCode::OK, &find(name)?.describe()),
        ("DELETE", ["clusters", name]) => {
            let cluster = find(name)?;
            stored(hub.store.remove_cluster(cluster.record.id)).await?;
            hub.catch_up().await?;
            tracing::info!("{by} removed cluster \"{name}\"");
            json(StatusCode::OK, &cluster.describe())
        }
        ("POST", ["clusters", name, "join-tokens"]) => {
            let NewJoinToken { ttl } = parse(body)?;
            let issued = enrol::issue_join_token(hub, find(name)?.record.id, ttl).await?;
            tracing::info!("{by} made a join token for cluster \"{name}\"");
            json(StatusCode::CREATED, &issued)
        }
        ("POST", ["clusters", name, "probe"]) => {
            let (Probe { wait }, cluster) = (parse(body)?, find(name)?);
            if wait > Probe::MAX_WAIT {
                return Err(Status::bad_request(format!(
                    "a probe waits at most {}",
                    Probe::MAX_WAIT
                )));
            }
            probe::probe(hub, &cluster, wait).await?;
            json(StatusCode::OK, &cluster.describe())
        }
        ("GET", ["tokens"]) => json(StatusCode::OK, &hub.callers.list()),
        ("POST", ["tokens"]) => {
            let wanted: NewToken = parse(body)?;
            wanted.clusters.iter().flatten().try_for_each(|name| find(name.as_str()).map(drop))?;
            let issued = hub.callers.issue(&hub.store, wanted, None).await?;
            tracing::info!("{by} made token {}", issued.token.id);
            json(StatusCode::CREATED, &issued)
        }
        ("DELETE", ["tokens", id]) => {
            let revoked =
                hub.callers.revoke(&hub.store, id.parse().map_err(Status::bad_request)?).await?;
            tracing::info!("{by} revoked token {}", revoked.id);
            json(StatusCode::OK, &revoked)
        }
        (
            _,
            ["hub" | "clusters" | "tokens"]
            | ["clusters" | "tokens", _]
            | ["clusters", _, "join-tokens" | "probe"],
        ) => Err(Status::new(
            StatusCode::METHOD_NOT_ALLOWED,
            format!("this route does not take {method}"),
        )),
        _ => Err(no_route(path)),
    }
}

async fn read(body: Incoming) -> Result<bytes::Bytes, Status> {
    let too_large = || {
        Status::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the request's body is over the limit of {} bytes", limits::BODY_BYTES),
        )
    };
    if body.size_hint().lower() > limits::BODY_BYTES as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(limits::BODY_TIME, Limited::new(body, limits::BODY_BYTES).collect())
        .await
    {
        Ok(Ok(all)) => Ok(all.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => {
            Err(Status::bad_request(format!("cannot read the request's body: {error}")))
        }
        Err(_) => Err(Status::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the request's body took over {:?}", limits::BODY_TIME),
        )),
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Status> {
    serde_json::from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)).map_err(
        |error| {
            Status::bad_request(format!(
                "the request's body is not valid: {}",
                printable(&error.to_string(), 500)
            ))
        },
    )
}

fn json(status: StatusCode, value: &impl Serialize) -> Result<Response<Vec<u8>>, Status> {
    let mut response = Response::new(serde_json::to_vec(value).map_err(internal)?);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}
