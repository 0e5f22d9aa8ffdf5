//! Each finding as a Warning on its Ingress, for as long as it holds.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::Control;
use crate::report;

/// Events are kept for an hour.
const AGAIN: Duration = Duration::from_secs(30 * 60);
/// One that could not be raised waits this long, behind the others.
const AFTER_FAILURE: Duration = Duration::from_secs(15);
/// For one Ingress. `edge check` lists all.
const MAX_EVENTS: usize = 20;
const MAX_IN_A_ROUND: usize = 50;

pub(super) async fn keep_telling(control: &Control) -> Infallible {
    let (mut rounds, mut next) = (control.rounds(), HashMap::new());
    loop {
        rounds.next().await;
        let mut due = Vec::new();
        {
            let snapshot = control.mirror.snapshot.lock();
            let all = Vec::from_iter(report::findings(
                &snapshot,
                &control.table.load(),
                Timestamp::now(),
            ));
            let (mut earlier, now) = (std::mem::take(&mut next), Instant::now());
            for (key, finding) in
                all.chunk_by(|a, b| a.0 == b.0).flat_map(|of_one| of_one.iter().take(MAX_EVENTS))
            {
                let uid =
                    snapshot.ingresses.get(key).map(|known| known.ingress.metadata.uid.clone());
                let told = (uid, key.clone(), finding.clone());
                match earlier.remove(&told) {
                    Some(at) if at > now => drop(next.insert(told, at)),
                    at => due.push((at, told)),
                }
            }
        }
        // What is new comes first.
        due.sort_by_key(|(at, _)| *at);
        for (place, (at, told)) in due.into_iter().enumerate() {
            let (_, key, finding) = &told;
            let at = match place < MAX_IN_A_ROUND {
                true if control
                    .tell(key, (true, &format!("{:?}", finding.reason)), &finding.message)
                    .await =>
                {
                    Instant::now() + AGAIN
                }
                true => Instant::now() + AFTER_FAILURE,
                false => {
                    rounds.0.mark_changed();
                    at.unwrap_or_else(Instant::now)
                }
            };
            next.insert(told, at);
        }
    }
}
