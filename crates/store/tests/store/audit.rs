//! The audit log's batches.

use std::ops::RangeInclusive;

use towline_store::AuditBatch;

use super::*;

on_both![pages_hold_each_batch_once, pruning_takes_the_oldest_of_one_partition];

/// Stores two batches that end at each second from 10 to 14, and began 3 s earlier. Every third is unprivileged.
async fn filled(location: &Location) -> Store {
    let store = Store::open(location).await.unwrap();
    for number in (0..10).chain([4]) {
        let latest = 10 + i64::from(number / 2);
        let batch = AuditBatch {
            id: [number; 8].into(),
            earliest: at(latest - 3),
            latest: at(latest),
            is_unprivileged: number % 3 == 0,
            events: number.to_string(),
        };
        store.add_audit(&batch).await.unwrap();
    }
    store
}

async fn read(store: &Store, span: RangeInclusive<Timestamp>, bytes: i64) -> String {
    let mut found = Vec::new();
    let mut cursor = None;
    loop {
        let (page, next) = store.read_audit(span.clone(), cursor, bytes).await.unwrap();
        assert!(page.len() as i64 <= bytes);
        found.extend(page);
        if next.is_none() {
            found.sort();
            return found.concat();
        }
        cursor = next;
    }
}

const EVER: RangeInclusive<Timestamp> = Timestamp::MIN..=Timestamp::MAX;

async fn pages_hold_each_batch_once(location: &Location) {
    let store = filled(location).await;
    for bytes in [1, 3, 100] {
        assert_eq!(read(&store, EVER, bytes).await, "0123456789");
        assert_eq!(read(&store, at(11)..=at(10), bytes).await, "234567");
    }
}

async fn pruning_takes_the_oldest_of_one_partition(location: &Location) {
    let store = filled(location).await;
    assert_eq!(
        (store.audit_bytes(false).await.unwrap(), store.audit_bytes(true).await.unwrap()),
        (6, 4)
    );
    assert_eq!(store.prune_audit(false, at(0), 0).await.unwrap(), 0);
    assert_eq!(store.prune_audit(false, at(0), 3).await.unwrap(), 3);
    assert_eq!(read(&store, EVER, 100).await, "0356789");
    assert_eq!(store.prune_audit(true, at(13), -5).await.unwrap(), 2);
    assert_eq!(read(&store, EVER, 100).await, "56789");
}
