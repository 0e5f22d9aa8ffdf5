//! One link's life at the agent: its streams, and a new socket whenever it is cut.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use towline_api::link::Resumption;
use towline_runtime::{Backoff, Drain};
use towline_tunnel::{KEY_LABEL, ResumeError, Resumer};

use super::serve::{LinkRole, serve};
use crate::dial::{HubEndpoint, LinkStream};
use crate::error::{HubError, RESUME_TIMEOUT, ReconnectReason};

pub(crate) struct Link {
    pub(crate) stream: LinkStream,
    pub(crate) endpoint: HubEndpoint,
    pub(crate) resumption: Resumption,
}

impl Link {
    /// Sends `reconnect` the reason when another link is needed: this one has ended, or its hub is
    /// stopping, in which case this one goes on for the requests that are on it.
    pub(crate) async fn run(
        self,
        role: LinkRole,
        drain: Drain,
        reconnect: mpsc::Sender<ReconnectReason>,
    ) {
        let Self { stream, endpoint, resumption } = self;
        let (pipe, tls) = stream.get_ref();
        let secret = tls.export_keying_material([0; 32], KEY_LABEL, None);
        let resumer = secret.map(|secret| pipe.resumer(resumption.address.link, &secret));
        let resuming = async {
            match resumer {
                Ok(resumer) => resume_after_cuts(&resumer, &endpoint, &resumption, &drain).await,
                Err(error) => ReconnectReason::Ended(error.to_string()),
            }
        };
        // Apart, so that a request's wake-up polls nothing else.
        let mut serving = tokio::task::JoinSet::new();
        serving.spawn(serve(stream, role, drain.clone(), reconnect.clone()));
        let ended = tokio::select! {
            ended = serving.join_next() => ReconnectReason::Ended(ended.and_then(Result::ok).unwrap_or_default()),
            ended = resuming => ended,
        };
        let _ = reconnect.try_send(ended);
    }
}

/// Returns why the link cannot be resumed.
async fn resume_after_cuts(
    resumer: &Resumer,
    endpoint: &HubEndpoint,
    terms: &Resumption,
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
                resumer.resume(endpoint.open(&terms.address.resume_path()).await?).await.map_err(
                    |error| match error {
                        ResumeError::Offset(_) | ResumeError::Ended => HubError::Gone,
                        other => HubError::Resume(other),
                    },
                )
            };

            let Err(error) =
                timeout(RESUME_TIMEOUT, attempt).await.unwrap_or(Err(HubError::ResumeTimeout))
            else {
                break;
            };
            if matches!(error, HubError::Gone)
                || drain.has_started()
                || cut_at.elapsed() >= terms.timeout.duration()
            {
                return ReconnectReason::NotResumed { cut: why.to_string(), source: error.into() };
            }
            if !std::mem::replace(&mut reported, true) {
                tracing::warn!("the link is cut ({why}): {error}; trying again");
            }
        }
        tracing::info!("resumed the link after {} ms ({why})", cut_at.elapsed().as_millis());
        backoff.reset();
        // A path that cuts every socket at once must not make this spin.
        tokio::time::sleep_until(cut_at + Duration::from_millis(20)).await;
    }
}
