//! The agent's addon service: its stream to the hub, and the thread that reconciles addons.
//!
//! Addons have a thread of their own, so that reading ten thousand objects delays no request.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use tokio::sync::{mpsc, watch};
use towline_addon::{Controller, INVENTORY_NAMESPACE, Reports, gather_facts};
use towline_api::link::addon::{
    ClusterFacts, DesiredAddon, MAX_DESIRED_STATE_BYTES, MAX_STATUS_REPORT_BYTES, StatusReport,
};
use towline_api::{Domain, Fingerprint, Group, Identity, Period, Status, User};
use towline_kube::{Client, ConfigSource};
use towline_runtime::{Drain, Failure};
use towline_tunnel::{Responder, StreamError, StreamReceiver, message};

use crate::retry::LoggedBackoff;

const FACTS_INTERVAL: Duration = Duration::from_secs(60);
const FACTS_TIMEOUT: Period = Period::from_secs(60);
/// The shortest time between two status reports to the hub.
const REPORT_INTERVAL: Duration = Duration::from_millis(50);

/// A handle to the addon thread. The thread ends when the handle is dropped.
pub(crate) struct AddonService {
    desired: mpsc::Sender<Vec<DesiredAddon>>,
    reports: watch::Receiver<Reports>,
    /// The cluster's facts, which are gathered only while this channel has receivers.
    facts: watch::Sender<Option<ClusterFacts>>,
    subscribed: Arc<tokio::sync::Notify>,
}

async fn refresh_facts(
    client: &Arc<Client>,
    domain: Option<Domain>,
    facts: watch::Sender<Option<ClusterFacts>>,
    subscribed: &tokio::sync::Notify,
) {
    let mut retry = LoggedBackoff::default();
    let mut logged_domain = None;
    loop {
        while facts.receiver_count() == 0 {
            facts.send_replace(None);
            subscribed.notified().await;
        }
        let current = match gather_facts(client, domain.as_ref(), FACTS_TIMEOUT, &drop).await {
            Ok(gathered) => {
                if logged_domain.replace(gathered.domain.clone()) != Some(gathered.domain.clone()) {
                    let domain_text = gathered.domain.map_or(
                        "unknown; if an addon needs it, give --cluster-domain".to_owned(),
                        |found| found.to_string(),
                    );
                    tracing::info!("the cluster's domain is {domain_text}");
                }
                gathered.facts
            }
            // An apply is then forbidden too, and its status tells the hub why.
            Err(failure) if failure.is_forbidden() => ClusterFacts::default(),
            Err(failure) => {
                retry.after(&format!("cannot read the cluster's facts: {failure}")).await;
                continue;
            }
        };
        facts.send_if_modified(|known| known.replace(current.clone()) != Some(current));
        tokio::time::sleep(FACTS_INTERVAL).await;
    }
}

impl AddonService {
    /// Starts the addon thread. `id` identifies the hub and this cluster's name at that hub.
    pub(crate) fn start(
        source: ConfigSource,
        id: Fingerprint,
        domain: Option<Domain>,
    ) -> Result<Self, Failure> {
        let (desired, desired_receiver) = mpsc::channel(1);
        let (reporter, reports) = watch::channel(None);
        let addons =
            Self { desired, reports, facts: watch::Sender::new(None), subscribed: Arc::default() };
        let facts = addons.facts.clone();
        let subscribed = addons.subscribed.clone();
        let inventory_namespace = INVENTORY_NAMESPACE.parse().map_err(Failure::failed)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(Failure::failed)?;
        let work = async move || {
            let identity = Identity::new(User::addons(), vec![Group::addons()]);
            let mut retry = LoggedBackoff::default();
            let client = loop {
                match Client::acting_as(source.clone(), &identity).await {
                    Ok(client) => break Arc::new(client),
                    Err(error) => retry.after(&error).await,
                }
            };
            let controller = Controller {
                client: client.clone(),
                inventory_namespace,
                hub_id: id,
                reports: reporter,
            };
            tokio::select! {
                () = controller.run(desired_receiver) => {}
                () = refresh_facts(&client, domain, facts, &subscribed) => {}
            }
        };
        let thread = std::thread::Builder::new().name("addons".to_owned()).stack_size(8 << 20);
        thread.spawn(move || runtime.block_on(work())).map_err(Failure::failed)?;
        Ok(addons)
    }

    /// Serves the hub's addon stream until the hub ends it or the agent stops.
    pub(crate) async fn serve(
        addons: Option<&Self>,
        request: Request<StreamReceiver>,
        responder: Responder,
        drain: Drain,
    ) -> Result<(), StreamError> {
        let Some(addons) = addons else {
            let status = Status::forbidden(format!(
                "its agent takes no addons, since its --allow-groups lacks {}",
                Group::addons()
            ));
            return responder.reply(status.to_response().map(Full::<Bytes>::from)).await;
        };
        let mut sender = responder.respond(Response::new(()))?;
        let mut receiver = request.into_body().into_reader();
        let mut facts = addons.facts.subscribe();
        let mut reports = addons.reports.clone();
        addons.subscribed.notify_one();
        let listen = async {
            // An empty list makes the controller look for addons that another agent has applied.
            let mut desired = Vec::new();
            while addons.desired.send(desired).await.is_ok() {
                desired = message::read_up_to(&mut receiver, MAX_DESIRED_STATE_BYTES).await?;
            }
            std::io::Result::Ok(())
        };
        let send = async {
            loop {
                let known =
                    facts.borrow_and_update().clone().zip(reports.borrow_and_update().clone());
                if let Some((facts, reports)) = known {
                    let report = StatusReport { facts, addons: reports.into_values().collect() };
                    sender
                        .send(message::encode_up_to(&report, MAX_STATUS_REPORT_BYTES)?, false)
                        .await
                        .map_err(std::io::Error::other)?;
                    tokio::time::sleep(REPORT_INTERVAL).await;
                }
                tokio::select! {
                    changed = facts.changed() => changed,
                    changed = reports.changed() => changed,
                }
                .map_err(std::io::Error::other)?;
            }
        };
        let ended = tokio::select! {
            ended = listen => ended,
            ended = send => ended,
            () = drain.started() => Ok(()),
        };
        ended.map_err(|error| StreamError::Source(error.to_string()))
    }
}
