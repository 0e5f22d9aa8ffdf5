//! Follows the stream of decisions of a CrowdSec's local API.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request};
use ipnet::IpNet;
use jiff::SignedDuration;
use serde::Deserialize;
use tokio::time::{Instant, sleep};
use towline_proxy::reputation::{Entries, List, parse_network};

use crate::endpoint_url::EndpointUrl;
use crate::metrics::Metrics;
use crate::outbound::{self, OutboundError, ResponseLimits};

const LIMITS: ResponseLimits =
    ResponseLimits { time: Duration::from_secs(60), max_bytes: 64 << 20 };
const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// CrowdSec may keep one position in the stream for each key, so that a replica misses what another has read.
/// Reading all decisions this often makes up for that.
const RESYNC_INTERVAL: Duration = Duration::from_secs(60);
const MAX_DECISIONS: usize = 500_000;
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 86_400);

/// A CrowdSec's local API.
pub struct CrowdSec {
    /// The API's URL.
    pub url: EndpointUrl,
    /// The key of a bouncer.
    pub key: HeaderValue,
}

#[derive(Debug, thiserror::Error)]
enum PollError {
    #[error(transparent)]
    Outbound(#[from] OutboundError),
    #[error("its answer is not a stream of decisions")]
    Malformed,
}

#[derive(Deserialize)]
struct Decision {
    value: String,
    #[serde(default)]
    duration: String,
}

/// CrowdSec writes `null` for an empty list, but never leaves a field out.
#[derive(Deserialize)]
struct Changes {
    #[serde(deserialize_with = "towline_kube::null_as_default")]
    new: Vec<Decision>,
    #[serde(deserialize_with = "towline_kube::null_as_default")]
    deleted: Vec<Decision>,
}

/// When the ban of each network ends.
#[derive(Default)]
struct Decisions(HashMap<IpNet, Instant>);

impl Decisions {
    fn apply(&mut self, changes: &Changes, now: Instant) {
        for network in changes.deleted.iter().filter_map(|decision| parse_network(&decision.value))
        {
            self.0.remove(&network);
        }
        for decision in &changes.new {
            let left = decision.duration.parse::<SignedDuration>().ok();
            let left = left.and_then(|left| Duration::try_from(left).ok());
            if let Some((network, left)) = parse_network(&decision.value).zip(left)
                && self.0.len() < MAX_DECISIONS
            {
                let end = self.0.entry(network).or_insert(now);
                *end = (*end).max(now + left.min(MAX_DURATION));
            }
        }
    }

    /// Forgets the bans that have ended, and returns whether there were any.
    fn expire(&mut self, now: Instant) -> bool {
        let before = self.0.len();
        self.0.retain(|_, end| *end > now);
        self.0.len() < before
    }
}

impl CrowdSec {
    async fn poll(&self, wants_all: bool) -> Result<Changes, PollError> {
        let url = self.url.join(&format!("/v1/decisions/stream?startup={wants_all}"));
        let mut request = Request::new(Bytes::new());
        request.headers_mut().insert("x-api-key", self.key.clone());
        let body = outbound::successful(outbound::send(&url, request, LIMITS).await?)?.into_body();
        let parsed = tokio::task::spawn_blocking(move || serde_json::from_slice(&body).ok()).await;
        parsed.ok().flatten().ok_or(PollError::Malformed)
    }
}

/// Keeps `list` up to date. A `list_refresh` below the usual intervals takes their place.
pub(super) async fn follow(
    crowdsec: Option<CrowdSec>,
    list: &List,
    list_refresh: Duration,
    metrics: &Metrics,
) -> Infallible {
    let Some(crowdsec) = crowdsec else { return std::future::pending().await };
    let mut decisions = Decisions::default();
    let mut next_resync = Instant::now();
    loop {
        let wants_all = Instant::now() >= next_resync;
        let polled = crowdsec.poll(wants_all).await;
        let now = Instant::now();
        let mut is_changed = decisions.expire(now);
        let was_away = metrics.is_crowdsec_away.set(polled.is_err().into()) == 1;
        match polled {
            Ok(changes) => {
                if wants_all {
                    decisions = Decisions::default();
                    next_resync = now + RESYNC_INTERVAL.min(list_refresh);
                }
                is_changed |= wants_all || !changes.new.is_empty() || !changes.deleted.is_empty();
                decisions.apply(&changes, now);
                if was_away {
                    tracing::info!("CrowdSec is back");
                }
            }
            Err(cause) => {
                next_resync = now;
                list.entries.settle();
                if !was_away {
                    let url = &crowdsec.url;
                    tracing::warn!(
                        "cannot read CrowdSec at {url}, so its known decisions hold until they end: {cause}"
                    );
                }
            }
        }
        if is_changed {
            list.entries.set(Entries::Addresses(decisions.0.keys().copied().collect()));
            metrics.crowdsec_decisions.set(decisions.0.len().try_into().unwrap_or(i64::MAX));
        }
        sleep(POLL_INTERVAL.min(list_refresh)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decision_holds_until_it_ends_or_is_deleted() {
        let start = Instant::now();
        let mut decisions = Decisions::default();
        for text in [
            r#"{"deleted": null, "new": [{"value": "192.0.2.1", "duration": "1m0.5s"}, {"value": "FR", "duration": "1h"},
                {"value": "192.0.2.0/24", "duration": "3h59m58.25s"}, {"value": "::2", "duration": "1h"}, {"value": "::3", "duration": "-1s"}]}"#,
            r#"{"deleted": [{"value": "::2", "duration": "-1s"}], "new": null}"#,
        ] {
            decisions.apply(&serde_json::from_str(text).unwrap(), start);
        }
        assert!(!decisions.expire(start + Duration::from_secs(60)));
        assert!(decisions.expire(start + Duration::from_secs(61)));
        assert_eq!(Vec::from_iter(decisions.0.keys().map(IpNet::to_string)), ["192.0.2.0/24"]);
        assert!(serde_json::from_str::<Changes>("{}").is_err());
    }
}
