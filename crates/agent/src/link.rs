//! One link's life at the agent: its streams, and a new socket whenever it is cut.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use towline_api::link::Resumption;
use towline_runtime::{Backoff, Drain};
use towline_tunnel::{KEY_LABEL, ResumeError, Resumer};

use crate::dial::{LinkStream, Setback, Way};
use crate::serve::{Duty, serve};

/// For one try, which may run into the same black hole as the socket before it.
const RESUME_ATTEMPT: Duration = Duration::from_secs(5);

pub(crate) struct Link {
    pub(crate) stream: LinkStream,
    pub(crate) way: Way,
    /// None from a hub that resumes no links.
    pub(crate) resumption: Option<Resumption>,
}

impl Link {
    /// Sends `outworn` the reason when another link is needed: this one has ended, or its hub is
    /// stopping, in which case this one goes on for the requests that are on it.
    pub(crate) async fn run(self, duty: Duty, drain: Drain, outworn: mpsc::Sender<String>) {
        let Self { stream, way, resumption } = self;
        let (pipe, tls) = stream.get_ref();
        let resumer = resumption.zip(tls.export_keying_material([0; 32], KEY_LABEL, None).ok());
        let resumer =
            resumer.map(|(terms, secret)| (pipe.resumer(terms.address.link, &secret), terms));
        if resumer.is_none() {
            pipe.never_resume();
        }
        let mend = async {
            match &resumer {
                Some((resumer, terms)) => keep_whole(resumer, &way, terms, &drain).await,
                None => std::future::pending().await,
            }
        };
        // Apart, so that a request's wake-up polls nothing else.
        let mut serving = tokio::task::JoinSet::new();
        serving.spawn(serve(stream, duty, drain.clone(), outworn.clone()));
        let ended = tokio::select! {
            ended = serving.join_next() => ended.and_then(Result::ok).unwrap_or_default(),
            ended = mend => ended,
        };
        let _ = outworn.try_send(format!("the link ended: {ended}"));
    }
}

/// Returns why the link cannot be resumed.
async fn keep_whole(resumer: &Resumer, way: &Way, terms: &Resumption, drain: &Drain) -> String {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
    loop {
        let (why, cut_at) = (resumer.cut().await, Instant::now());
        let mut reported = false;
        loop {
            backoff.wait().await;
            let attempt = async {
                resumer.claim(way.open(&terms.address.resume_path()).await?).await.map_err(
                    |error| match error {
                        ResumeError::Offset(_) | ResumeError::Ended => Setback::Gone,
                        other => Setback::Passing(other.to_string()),
                    },
                )
            };
            let late = || Setback::Passing(format!("no answer within {RESUME_ATTEMPT:?}"));
            let Err(setback) =
                timeout(RESUME_ATTEMPT, attempt).await.unwrap_or_else(|_| Err(late()))
            else {
                break;
            };
            if matches!(setback, Setback::Gone)
                || drain.has_started()
                || cut_at.elapsed() >= terms.timeout.duration()
            {
                return format!("{why}, and it could not be resumed: {setback}");
            }
            if !std::mem::replace(&mut reported, true) {
                tracing::warn!("the link is cut ({why}): {setback}; trying again");
            }
        }
        tracing::info!("resumed the link after {} ms ({why})", cut_at.elapsed().as_millis());
        backoff.reset();
        // A path that cuts every socket at once must not make this spin.
        tokio::time::sleep_until(cut_at + Duration::from_millis(20)).await;
    }
}
