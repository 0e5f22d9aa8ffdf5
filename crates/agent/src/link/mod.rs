//! Keeping a link to the hub, and making a new one whenever it ends.

mod resume;
pub(crate) mod serve;

use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use towline_api::link::{Hello, HelloReply, RequiredAction};
use towline_api::{ClusterIdentity, InstanceId, Period, Version};
use towline_runtime::{Drain, Failure};

use self::resume::HubLink;
use self::serve::LinkRole;
use crate::enrol::EnrolledAgent;
use crate::error::{HubError, ReconnectReason};
use crate::retry::LoggedBackoff;

/// A link that has lasted this long resets the backoff, so the agent reconnects at once.
const STABLE_LINK_TIME: Duration = Duration::from_secs(1);

/// Drains the links' requests once `stop` is done.
pub(crate) async fn drain_after(stop: impl Future<Output = ()>, drain: &Drain, deadline: Period) {
    stop.await;
    tracing::info!("stopping");
    if drain.run(deadline.duration()).await > 0 {
        tracing::warn!("requests were still open after {deadline}, and are cut");
    }
}

/// Runs until the agent drains, or until only a new join token would help.
pub(crate) async fn stay_linked(
    mut agent: EnrolledAgent,
    role: LinkRole,
    is_exclusive: bool,
    identities: Vec<ClusterIdentity>,
    drain: &Drain,
) -> Result<(), Failure> {
    let instance: InstanceId = towline_pki::random();
    let worker = matches!(role, LinkRole::Worker(_));
    let mut hello = Hello::Link {
        instance,
        version: Version::current(),
        is_exclusive,
        worker,
        identities,
        compression: true,
        binding: None,
    };
    let mut retry = LoggedBackoff::default();
    let mut links = JoinSet::new();
    while !drain.has_started() {
        let error = match agent.handshake(&mut hello).await {
            Ok((HelloReply::Linked { url, resumption, is_bound }, stream, endpoint)) => {
                tracing::info!("linked to {} as cluster \"{}\"", agent.hub(), agent.cluster());
                let start = Instant::now();
                let work = drain.guard();
                let (reconnect, mut reasons) = mpsc::channel(1);
                let link = HubLink { stream, endpoint, resumption, is_bound }.run(
                    role.clone(),
                    drain.clone(),
                    reconnect,
                );
                while links.try_join_next().is_some() {}
                links.spawn(async move { (link.await, drop(work)) });
                let why = tokio::select! {
                    why = reasons.recv() => why.unwrap_or(ReconnectReason::Unknown),
                    never = agent.keep_renewed(url) => match never {},
                };
                if drain.has_started() {
                    break;
                }
                if start.elapsed() >= STABLE_LINK_TIME {
                    retry = LoggedBackoff::default();
                }
                HubError::Reconnect(why)
            }
            Ok(_) => HubError::UnexpectedReply,
            Err(HubError::Refused(rejection)) if rejection.action == RequiredAction::Renew => {
                // Another pod may have just renewed the certificate.
                let renewed =
                    if agent.reload_if_renewed().await { Ok(()) } else { agent.renew().await };
                match renewed {
                    Ok(()) => HubError::Renewed(rejection),
                    Err(error) => error,
                }
            }
            Err(error) => error,
        };
        if error.needs_enrolment() && !agent.reload_if_renewed().await {
            return Err(error.into_failure());
        }
        retry.after(&error).await;
    }
    links.join_all().await;
    Ok(())
}
