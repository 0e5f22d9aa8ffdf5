//! One agent's link, from the hub's end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use http::header::HeaderValue;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{Request, Uri};
use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::CancellationToken;
use towline_api::link::{Control, STREAM_HEADER, StreamType};
use towline_api::{InstanceId, Version};
use towline_tunnel::{Opener, StreamError, message};

use crate::fleet::Cluster;
use crate::{Hub, limits};

/// A count of open streams.
#[derive(Default)]
pub(crate) struct Streams(Arc<AtomicU32>);

/// Counted until it is dropped.
pub(crate) struct OpenStream(Arc<AtomicU32>);

impl Streams {
    pub(crate) fn open(&self, limit: u32) -> Option<OpenStream> {
        let stream = OpenStream(self.0.clone());
        (self.0.fetch_add(1, Ordering::Relaxed) < limit).then_some(stream)
    }

    pub(crate) fn count(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// An agent that has shown a valid certificate and offered a link.
pub(crate) struct Offer {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) instance: InstanceId,
    pub(crate) version: Version,
    pub(crate) enrolled: Timestamp,
}

pub(crate) struct Link {
    pub(crate) opener: Opener,
    pub(crate) instance: InstanceId,
    pub(crate) version: Version,
    pub(crate) enrolled: Timestamp,
    pub(crate) streams: Streams,
    retired: AtomicBool,
    /// Cancelled when the hub or the agent is stopping, which ends watches between two events.
    pub(crate) draining: CancellationToken,
    /// Cancel it to end the link at once.
    pub(crate) closed: CancellationToken,
}

impl Link {
    pub(crate) fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Relaxed)
    }

    pub(crate) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }
}

/// The head of a stream of this type, for this path at the agent.
pub(crate) fn stream_head(
    kind: StreamType,
    path: PathAndQuery,
    headers: http::HeaderMap,
) -> Request<()> {
    let mut uri = http::uri::Parts::default();
    (uri.scheme, uri.authority, uri.path_and_query) =
        (Some(Scheme::HTTPS), Some(Authority::from_static("agent")), Some(path));
    let mut request = Request::new(());
    *request.uri_mut() = Uri::from_parts(uri).expect("it has all three parts");
    *request.headers_mut() = headers;
    request.headers_mut().insert(STREAM_HEADER, HeaderValue::from_static(kind.name()));
    request
}

/// Runs the link until it ends, and returns why it did.
pub(crate) async fn run(
    hub: &Hub,
    io: impl AsyncRead + AsyncWrite + Unpin,
    offer: Offer,
) -> String {
    let Offer { cluster, instance, version, enrolled } = offer;
    let (opener, driver) = match Opener::start(io, hub.budget.share(hub.options.link_buffer)).await
    {
        Ok(started) => started,
        Err(error) => return error.to_string(),
    };
    let link = Arc::new(Link {
        opener,
        instance,
        version,
        enrolled,
        streams: Streams::default(),
        retired: AtomicBool::new(false),
        draining: hub.drain.signal(),
        closed: CancellationToken::new(),
    });
    let reason = tokio::select! {
        biased;
        reason = driver => reason,
        () = link.closed.cancelled() => "the hub ended the link".to_owned(),
        reason = control(&cluster, &link) => reason,
    };
    cluster.detach(&link, &reason);
    reason
}

/// Puts the link to use once the agent answers. Returns only if the link should end.
async fn control(cluster: &Cluster, link: &Arc<Link>) -> String {
    let open = async {
        let head = stream_head(
            StreamType::Control,
            PathAndQuery::from_static("/"),
            http::HeaderMap::new(),
        );
        let (pending, outbox) = link.opener.open(head, true)?;
        Ok::<_, StreamError>((pending.wait().await?.into_body().into_reader(), outbox))
    };
    let Ok(Ok((mut inbox, outbox))) = tokio::time::timeout(limits::AGENT_HANDSHAKE, open).await
    else {
        return "the agent did not open its control stream".to_owned();
    };
    if !cluster.attach(link.clone()) {
        return "the cluster was removed".to_owned();
    }
    tracing::info!(
        "cluster \"{}\" is linked, to an agent of version {}",
        cluster.record.name,
        link.version
    );
    loop {
        match message::read(&mut inbox).await {
            Ok(Control::Draining) => break,
            Ok(Control::Unknown) => {}
            Err(error) => return format!("the control stream failed: {error}"),
        }
    }
    cluster.retire(link, "the agent was stopped");
    link.draining.cancel();
    // The agent closes the link once no stream is left.
    drop((inbox, outbox));
    std::future::pending().await
}
