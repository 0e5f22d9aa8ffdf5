//! The queue of events that wait to be stored. This module does no I/O.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use towline_api::v1::{Actor, AuditOutcome};
use towline_store::AuditBatch;

use super::batch::{Batch, EventLine};
use super::{AuditOptions, UNAUTHORIZED_DIVISOR};

const BATCH_BYTES: usize = 256 << 10;

/// The queued events of either the callers with access, or the callers with none.
#[derive(Default)]
struct Partition {
    open: Batch,
    /// The size of the open batch and of this partition's sealed batches.
    bytes: usize,
    limit: usize,
    /// When the partition began to lose events, and how many it has lost since.
    loss: Option<(Timestamp, u64)>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Backlog {
    pub(crate) queued_bytes: usize,
    /// The number of events that were lost since the hub started.
    pub(crate) lost_events: u64,
}

pub(super) struct Queue {
    /// The first partition is for callers with access, and the second for callers with none.
    partitions: [Partition; 2],
    sealed: VecDeque<Arc<AuditBatch>>,
    full_at: usize,
    lost_events: u64,
}

impl Queue {
    pub(super) fn new(options: Option<AuditOptions>) -> Self {
        let full_at = options.map_or(0, |options| options.queue_bytes);
        // When a full queue stops new requests, the open requests still need room for their events.
        let limit = if options.is_some_and(|options| options.refuses_when_full) {
            2 * full_at
        } else {
            full_at
        };
        let partitions = [limit, full_at / UNAUTHORIZED_DIVISOR]
            .map(|limit| Partition { limit, ..Partition::default() });
        Self { partitions, sealed: VecDeque::new(), full_at, lost_events: 0 }
    }

    pub(super) fn is_full(&self) -> bool {
        self.partitions[0].bytes >= self.full_at
    }

    pub(super) fn backlog(&self) -> Backlog {
        Backlog {
            queued_bytes: self.partitions.iter().map(|partition| partition.bytes).sum(),
            lost_events: self.lost_events,
        }
    }

    /// Queues an event, or counts it as lost if its partition is full. Returns whether that sealed a batch.
    pub(super) fn add(
        &mut self,
        is_unauthorized: bool,
        actor: Option<&Arc<Actor>>,
        line: &mut EventLine,
    ) -> bool {
        let partition = &mut self.partitions[usize::from(is_unauthorized)];
        if partition.bytes >= partition.limit {
            partition.loss.get_or_insert_with(|| (Timestamp::now(), 0)).1 += 1;
            self.lost_events += 1;
            return false;
        }
        partition.add(actor, line);
        let is_ready = partition.open.len() >= BATCH_BYTES;
        if is_ready {
            self.sealed.extend(partition.open.take(is_unauthorized).map(Arc::new));
        }
        is_ready
    }

    /// Seals the open batches, and returns how many batches are ready to be written. A loss is recorded as an
    /// event once its partition has room again.
    pub(super) fn seal(&mut self) -> usize {
        for (partition, is_unauthorized) in self.partitions.iter_mut().zip([false, true]) {
            if let Some((since, count)) =
                partition.loss.take_if(|_| partition.bytes < partition.limit)
            {
                let whose = if is_unauthorized { " of callers with no access" } else { "" };
                let mut line = EventLine::new(since, towline_pki::random());
                line.outcome = Some(AuditOutcome::Lost);
                line.detail = Some(format!(
                    "{count} events{whose} were lost, since the log could not be written"
                ));
                line.took_micros =
                    u64::try_from(Timestamp::now().duration_since(since).as_micros()).unwrap_or(0);
                partition.add(None, &mut line);
            }
            self.sealed.extend(partition.open.take(is_unauthorized).map(Arc::new));
        }
        self.sealed.len()
    }

    pub(super) fn oldest(&self) -> Option<Arc<AuditBatch>> {
        self.sealed.front().cloned()
    }

    pub(super) fn drop_oldest(&mut self) {
        if let Some(batch) = self.sealed.pop_front() {
            self.partitions[usize::from(batch.is_unprivileged)].bytes -= batch.events.len();
        }
    }
}

impl Partition {
    fn add(&mut self, actor: Option<&Arc<Actor>>, line: &mut EventLine) {
        let before = self.open.len();
        self.open.add(actor, line);
        self.bytes += self.open.len() - before;
    }
}

#[cfg(test)]
mod tests {
    use towline_api::Period;
    use towline_api::v1::AuditQuery;

    use super::*;

    #[test]
    fn every_event_is_stored_or_counted_and_unauthorized_callers_displace_none() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let options = AuditOptions {
                retention: Period::from_secs(1),
                stored_bytes: 0,
                queue_bytes: 20_000,
                refuses_when_full: false,
            };
            let mut queue = Queue::new(Some(options));
            let mut stored = Vec::new();
            let mut sent = [0, 0];
            let mut write = |queue: &mut Queue| {
                for _ in 0..queue.seal() {
                    stored.push(queue.oldest().unwrap());
                    queue.drop_oldest();
                }
            };
            for _ in 0..20 {
                // Callers with access never fill their partition between two writes. Callers with no access
                // do.
                for _ in 0..random.usize(..400) {
                    let is_unauthorized = random.u8(..4) > 0;
                    queue.add(
                        is_unauthorized,
                        Some(&Arc::default()).filter(|_| random.u8(..9) == 0),
                        &mut EventLine::new(Timestamp::UNIX_EPOCH, [0; 8].into()),
                    );
                    sent[usize::from(is_unauthorized)] += 1;
                    assert!(queue.backlog().queued_bytes < 22_500);
                }
                write(&mut queue);
            }
            write(&mut queue);
            let mut kept = [0, 0];
            let mut lost = [0, 0];
            for batch in stored {
                for event in
                    super::super::batch::search(&batch.events, &AuditQuery::default()).unwrap()
                {
                    match event.detail {
                        Some(loss) => {
                            lost[usize::from(batch.is_unprivileged)] +=
                                loss.split(' ').next().unwrap().parse::<u64>().unwrap()
                        }
                        None => kept[usize::from(batch.is_unprivileged)] += 1,
                    }
                }
            }
            assert_eq!((kept[0], lost[0], kept[1] + lost[1]), (sent[0], 0, sent[1]));
            assert!(
                lost[1] > 0 && queue.backlog() == Backlog { queued_bytes: 0, lost_events: lost[1] }
            );
        }
    }
}
