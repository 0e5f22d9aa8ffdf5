//! Readiness and metrics: on the main port, and with no token on `--metrics-listen`.

use bytes::Bytes;
use http::Response;
use towline_api::Status;
use towline_api::v1::Route;
use towline_runtime::HealthSource;

use crate::hub::Hub;
use crate::metrics::{Portion, Readings, exposition};

/// Why a hub should get no requests.
#[derive(Debug, thiserror::Error)]
enum NotReady {
    #[error("the hub is stopping")]
    Stopping,
    #[error("the hub has been without its database for too long")]
    Stale,
}

fn check_ready(hub: &Hub) -> Result<(), NotReady> {
    if hub.shutdown.drain.has_started() {
        Err(NotReady::Stopping)
    } else if hub.mirror.is_stale() {
        Err(NotReady::Stale)
    } else {
        Ok(())
    }
}

pub(super) fn readiness(hub: &Hub) -> Result<Response<Bytes>, Status> {
    check_ready(hub).map(|()| Response::new("ok\n".into())).map_err(Status::unavailable)
}

pub(super) fn scrape(hub: &Hub) -> Response<Bytes> {
    let awake = hub.fleet.all().into_iter().filter(|cluster| !cluster.is_hibernated());
    let backlog = hub.audit.backlog();
    let readings = Readings {
        connected_clusters: Portion::of(awake, |cluster| cluster.is_connected()),
        intact_links: Portion::of(hub.links.table.agents(), |link| !link.is_cut()),
        failing_issuers: Portion::of(hub.auth.policy().issuers(), |issuer| {
            issuer.keys.status().problem.is_some()
        }),
        buffered_bytes: hub.relay.budget.total.used(),
        is_database_up: hub.mirror.outage().is_none(),
        audit_queued_bytes: backlog.queued_bytes,
        audit_lost_events: backlog.lost_events,
    };
    exposition(&hub.metrics, readings)
}

impl HealthSource for Hub {
    fn unready_reason(&self) -> Option<String> {
        check_ready(self).err().map(|cause| cause.to_string())
    }

    fn respond(&self, path: &str) -> Option<Response<Bytes>> {
        let answer = match path {
            "/metrics" | "/towline/metrics" => Ok(scrape(self)),
            "/readyz" | "/towline/readyz" => readiness(self),
            "/livez" => Ok(Response::new("ok\n".into())),
            path => Err(Route::missing(path)),
        };
        Some(answer.unwrap_or_else(|status| status.to_response().map(Bytes::from)))
    }
}
