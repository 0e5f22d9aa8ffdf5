//! Runs one link: serves its streams, and resumes it on a new socket whenever it is cut.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use towline_api::link::Resumption;
use towline_runtime::{Backoff, Drain};
use towline_tunnel::tls::{self, SecurePipe};
use towline_tunnel::{ResumeError, Resumer};

use super::serve::{LinkRole, serve};
use crate::dial::{HubEndpoint, InnerTls};
use crate::error::{HubError, RESUME_TIMEOUT, ReconnectReason};

pub(crate) struct HubLink {
    pub(crate) stream: InnerTls,
    pub(crate) endpoint: HubEndpoint,
    pub(crate) resumption: Resumption,
    pub(crate) is_bound: bool,
}

impl HubLink {
    /// Runs the link, and sends the reason on `reconnect` when a new link is needed. That happens when this
    /// link ends or its hub is stopping. In the second case this link goes on serving its open requests.
    pub(crate) async fn run(
        self,
        role: LinkRole,
        drain: Drain,
        reconnect: mpsc::Sender<ReconnectReason>,
    ) {
        let Self { stream, endpoint, resumption, is_bound } = self;
        let securing = SecurePipe::after_greeting(stream.into(), resumption.address.link, is_bound);
        let (stream, resumer) = match Box::pin(securing).await {
            Ok(secured) => secured,
            Err(error) => return drop(reconnect.try_send(ReconnectReason::NotSecured(error))),
        };
        let resuming = resume_after_cuts(&resumer, &endpoint, &resumption, &drain);
        // Streams are served in a task of their own, so that a request's wake-up polls nothing else.
        let mut serving = tokio::task::JoinSet::new();
        serving.spawn(serve(stream, role, drain.clone(), reconnect.clone()));
        let ended = tokio::select! {
            ended = serving.join_next() => {
                ended.and_then(Result::ok).unwrap_or(ReconnectReason::Unknown)
            }
            ended = resuming => ended,
        };
        let _ = reconnect.try_send(ended);
    }
}

/// Resumes the link after each cut. Returns the reason once the link cannot be resumed.
async fn resume_after_cuts(
    resumer: &Resumer,
    endpoint: &HubEndpoint,
    resumption: &Resumption,
    drain: &Drain,
) -> ReconnectReason {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
    loop {
        let why = resumer.disconnected().await;
        let cut_at = Instant::now();
        let mut reported = false;
        loop {
            backoff.wait().await;
            let attempt = async {
                let socket = endpoint.open(&resumption.address.resume_path()).await?;
                tls::resume(resumer, socket, &endpoint.inner).await.map_err(|error| match error {
                    ResumeError::Offset(_) | ResumeError::Ended => HubError::Gone,
                    other => HubError::Resume(other),
                })
            };

            let Err(error) =
                timeout(RESUME_TIMEOUT, attempt).await.unwrap_or(Err(HubError::ResumeTimeout))
            else {
                break;
            };
            if matches!(error, HubError::Gone)
                || drain.has_started()
                || cut_at.elapsed() >= resumption.timeout.duration()
            {
                return ReconnectReason::NotResumed { cut: why, source: error.into() };
            }
            if !std::mem::replace(&mut reported, true) {
                tracing::warn!("the link is cut ({why}): {error}; trying again");
            }
        }
        tracing::info!("resumed the link after {} ms ({why})", cut_at.elapsed().as_millis());
        backoff.reset();
        // The pause keeps this loop from spinning on a network that cuts every socket at once.
        tokio::time::sleep_until(cut_at + Duration::from_millis(20)).await;
    }
}
