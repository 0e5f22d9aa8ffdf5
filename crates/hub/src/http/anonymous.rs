//! The streams that need no credential: the hub's own binary, and a slow response that tests the network
//! path.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::unfold;
use http::header::{self, HeaderValue};
use http::{Response, StatusCode};
use jiff::Timestamp;
use tokio::sync::OnceCell;
use towline_api::link::path_test::{PathTest, PathTestLine};
use towline_api::{Digest, Status, Version};
use towline_tunnel::StreamError;

use super::response::{Body, whole};
use crate::error::internal_error;
use crate::executable::own_binary;
use crate::hub::Hub;
use crate::in_flight::{InFlight, InFlightGuard};
use crate::inbound::Peer;
use crate::limits;

pub(crate) const DOWNLOADS: &str = "/towline/download/";
const CHUNK_BYTES: usize = 128 << 10;

static BINARY_DIGEST: OnceCell<Digest> = OnceCell::const_new();

/// Counts a stream against `limit`. The second guard keeps the connection from being closed as idle.
fn admit(streams: &InFlight, limit: u32, peer: &Peer) -> Result<[InFlightGuard; 2], Status> {
    let both = streams.try_enter(limit).map(|counted| [counted, peer.streams.enter()]);
    both.ok_or_else(|| {
        Status::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("{limit} of these are under way, which is the limit; try again"),
        )
    })
}

pub(crate) fn path_test(
    hub: &Arc<Hub>,
    peer: &Peer,
    query: &str,
) -> Result<Response<Body>, Status> {
    let PathTest { pause, count } = PathTest::from_query(query).map_err(Status::bad_request)?;
    let counted = admit(&hub.anonymous.path_tests, limits::PATH_TESTS, peer)?;
    let lines = unfold((hub.clone(), counted, 0), move |(hub, counted, sent)| async move {
        if sent > count {
            return None;
        }
        if sent > 0
            && tokio::time::timeout(pause.duration(), hub.shutdown.drain.started()).await.is_ok()
        {
            return None;
        }
        let keepalive = hub.relay.options.keepalive;
        let ca = hub.certificates.authority().certificate().digest();
        let line =
            PathTestLine { time: Timestamp::now(), version: Version::current(), keepalive, ca };
        Some((Ok(format!("{}\n", serde_json::json!(line)).into()), (hub, counted, sent + 1)))
    });
    // These are a watch's headers, so that a proxy treats the response as a watch.
    Response::builder()
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::CACHE_CONTROL, "no-cache, private")
        .header("x-accel-buffering", "no")
        .body(Body::Streamed(Box::pin(lines)))
        .map_err(internal_error)
}

/// Serves `towline-linux-ARCH` or `towline-linux-ARCH.sha256`. `ARCH` may be spelt as by `uname -m` or by Go.
pub(crate) async fn download(hub: &Hub, peer: &Peer, name: &str) -> Result<Response<Body>, Status> {
    if !hub.offers_download {
        return Err(Status::not_found("this hub was started with --no-download"));
    }
    let file = name.strip_suffix(".sha256").unwrap_or(name);
    let own = std::env::consts::ARCH;
    let asked = file.strip_prefix("towline-linux-").map(|asked| match asked {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        other => other,
    });
    if asked != Some(own) {
        return Err(Status::not_found(format!(
            "the hub has only its own binary: {DOWNLOADS}towline-linux-{own}"
        )));
    }
    if file != name {
        let read = || own_binary().and_then(std::fs::read).map(|all| towline_pki::digest(&all));
        let find = || async { tokio::task::spawn_blocking(read).await? };
        let digest = BINARY_DIGEST.get_or_try_init(find).await.map_err(internal_error)?;
        return Ok(Response::new(whole(format!("{digest}  {file}\n"))));
    }
    let counted = admit(&hub.anonymous.downloads, limits::DOWNLOADS, peer)?;
    let binary = Arc::new(own_binary().and_then(std::fs::File::open).map_err(internal_error)?);
    let length = binary.metadata().map_err(internal_error)?.len();
    let chunks = unfold((binary, counted, 0), move |(binary, counted, at)| async move {
        let shared = (at < length).then(|| binary.clone())?;
        let read = tokio::task::spawn_blocking(move || {
            let mut chunk =
                vec![0; CHUNK_BYTES.min((length - at).try_into().unwrap_or(usize::MAX))];
            shared.read_exact_at(&mut chunk, at).map(|()| Bytes::from(chunk))
        });
        let chunk = read.await.ok()?.map_err(|error| StreamError::Source(error.to_string()));
        Some((chunk, (binary, counted, at + CHUNK_BYTES as u64)))
    });
    Response::builder()
        .header(header::CONTENT_TYPE, "application/octet-stream")
        .header(header::CONTENT_LENGTH, HeaderValue::from(length))
        .body(Body::Streamed(Box::pin(chunks)))
        .map_err(internal_error)
}
