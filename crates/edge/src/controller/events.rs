//! Records each finding as a Warning on its Ingress, for as long as it holds.

use std::convert::Infallible;

use jiff::Timestamp;
use towline_kube::{EventPacer, ObjectKey, Reconciled};

use super::Controller;
use crate::finding::Finding;
use crate::order::Owner;
use crate::report;

/// The limit on Events for one Ingress. `edge check` lists all findings.
const MAX_EVENTS: usize = 20;
const MAX_IN_A_PASS: usize = 50;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Warning {
    ingress: ObjectKey,
    /// An Ingress that is deleted and made again gets its warnings again.
    uid: Option<String>,
    finding: Finding,
}

fn warnings(controller: &Controller) -> Vec<Warning> {
    let snapshot = controller.watches.snapshot.lock();
    let all =
        Vec::from_iter(report::findings(&snapshot, &controller.table.load(), Timestamp::now()));
    let warning = |(ingress, finding): &(ObjectKey, Finding)| Warning {
        ingress: ingress.clone(),
        uid: snapshot.ingresses.get(ingress).map(|known| known.ingress.metadata.uid.clone()),
        finding: finding.clone(),
    };
    let by_ingress = all.chunk_by(|a, b| a.0 == b.0);
    by_ingress.flat_map(|findings| findings.iter().take(MAX_EVENTS)).map(warning).collect()
}

pub(super) async fn record_findings(controller: &Controller) -> Infallible {
    let mut passes = controller.leader_loop();
    let mut pacer = EventPacer::default();
    passes.wait(Reconciled::Partly).await;
    loop {
        let due = pacer.due(warnings(controller));
        let outcome = if due.len() > MAX_IN_A_PASS { Reconciled::Partly } else { Reconciled::Done };
        for warning in due.into_iter().take(MAX_IN_A_PASS) {
            let Warning { ingress, finding, .. } = &warning;
            let reason = finding.reason.to_string();
            match controller
                .record_event(&Owner::Ingress(ingress.clone()), true, &reason, &finding.message)
                .await
            {
                true => pacer.recorded(warning),
                false => pacer.failed(warning),
            }
        }
        passes.wait(outcome).await;
    }
}
