//! The agent's part in addons: its stream to the hub, and the thread that keeps them.
//!
//! They have a thread of their own, so that reading ten thousand objects delays no request.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use tokio::sync::{mpsc, watch};
use towline_addon::{Charge, INVENTORY_NAMESPACE, Reports, gather_facts};
use towline_api::addon::{Facts, MAX_ORDERS_BYTES, MAX_TIDINGS_BYTES, Order, Tidings};
use towline_api::{Domain, Fingerprint, Group, Identity, Period, Status, User};
use towline_kube::{Client, Source};
use towline_runtime::{Drain, Failure};
use towline_tunnel::{Inbox, Responder, StreamError, message};

use crate::Retry;

const FACTS_INTERVAL: Duration = Duration::from_secs(60);
const FACTS_TIME: Period = Period::from_secs(60);
/// Between two messages to the hub.
const SPACING: Duration = Duration::from_millis(50);

/// Its thread ends when it is dropped.
pub(crate) struct Addons {
    orders: mpsc::Sender<Vec<Order>>,
    reports: watch::Receiver<Reports>,
    /// They are gathered only while this has receivers.
    facts: watch::Sender<Option<Facts>>,
    asked: Arc<tokio::sync::Notify>,
}

async fn keep_facts(
    client: &Arc<Client>,
    domain: Option<Domain>,
    facts: watch::Sender<Option<Facts>>,
    asked: &tokio::sync::Notify,
) {
    let (mut retry, mut told) = (Retry::default(), None);
    loop {
        while facts.receiver_count() == 0 {
            facts.send_replace(None);
            asked.notified().await;
        }
        let now = match gather_facts(client, domain.as_ref(), FACTS_TIME, &drop).await {
            Ok(gathered) => {
                if told.replace(gathered.domain.clone()) != Some(gathered.domain.clone()) {
                    let known = gathered.domain.map_or(
                        "unknown; if an addon needs it, give --cluster-domain".to_owned(),
                        |found| found.to_string(),
                    );
                    tracing::info!("the cluster's domain is {known}");
                }
                gathered.facts
            }
            // An apply is then refused too, and tells the hub why.
            Err(failure) if failure.message.contains("forbidden") => Facts::default(),
            Err(failure) => {
                retry.after(&format!("cannot read the cluster's facts: {failure}")).await;
                continue;
            }
        };
        facts.send_if_modified(|known| known.replace(now.clone()) != Some(now));
        tokio::time::sleep(FACTS_INTERVAL).await;
    }
}

impl Addons {
    /// `id` stands for the hub and this cluster's name there.
    pub(crate) fn start(
        source: Source,
        id: Fingerprint,
        domain: Option<Domain>,
    ) -> Result<Self, Failure> {
        let ((orders, ordered), (reporter, reports)) = (mpsc::channel(1), watch::channel(None));
        let addons =
            Self { orders, reports, facts: watch::Sender::new(None), asked: Arc::default() };
        let (facts, asked) = (addons.facts.clone(), addons.asked.clone());
        let home = INVENTORY_NAMESPACE.parse().map_err(Failure::failed)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(Failure::failed)?;
        let work = async move || {
            let (identity, mut retry) =
                (Identity::new(User::addons(), vec![Group::addons()]), Retry::default());
            let client = loop {
                match Client::acting_as(source.clone(), &identity).await {
                    Ok(client) => break Arc::new(client),
                    Err(error) => retry.after(&error).await,
                }
            };
            let charge = Charge { client: client.clone(), home, id, reports: reporter };
            tokio::select! {
                () = charge.keep(ordered) => {}
                () = keep_facts(&client, domain, facts, &asked) => {}
            }
        };
        let thread = std::thread::Builder::new().name("addons".to_owned()).stack_size(8 << 20);
        thread.spawn(move || runtime.block_on(work())).map_err(Failure::failed)?;
        Ok(addons)
    }

    /// Lasts until the hub ends it, or the agent stops.
    pub(crate) async fn serve(
        addons: Option<&Self>,
        request: Request<Inbox>,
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
        let (mut outbox, mut inbox) =
            (responder.respond(Response::new(()))?, request.into_body().into_reader());
        let (mut facts, mut reports) = (addons.facts.subscribe(), addons.reports.clone());
        addons.asked.notify_one();
        let listen = async {
            // An empty list makes it look for addons that another agent has applied.
            let mut orders = Vec::new();
            while addons.orders.send(orders).await.is_ok() {
                orders = message::read_up_to(&mut inbox, MAX_ORDERS_BYTES).await?;
            }
            std::io::Result::Ok(())
        };
        let tell = async {
            loop {
                let known =
                    facts.borrow_and_update().clone().zip(reports.borrow_and_update().clone());
                if let Some((facts, reports)) = known {
                    let tidings = Tidings { facts, reports: reports.into_values().collect() };
                    outbox
                        .send(message::encode_up_to(&tidings, MAX_TIDINGS_BYTES)?, false)
                        .await
                        .map_err(std::io::Error::other)?;
                    tokio::time::sleep(SPACING).await;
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
            ended = tell => ended,
            () = drain.started() => Ok(()),
        };
        ended.map_err(|error| StreamError::Source(error.to_string()))
    }
}
