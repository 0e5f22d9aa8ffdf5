//! Stores the collections that outlast a request, such as `IP`, in memory.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::variable::PersistentCollection;

/// The store's size limit. Beyond it, the half of the records that changed longest ago is dropped.
const MAX_BYTES: usize = 16 << 20;
/// The length to which keys, names and values are truncated.
const MAX_TEXT_BYTES: usize = 1024;
const MAX_VARIABLES: usize = 100;
const BYTES_PER_ENTRY: usize = 200;
const MAX_TIMEOUT: Duration = Duration::from_secs(366 * 86_400);

fn truncated(text: &[u8]) -> Vec<u8> {
    text[..text.len().min(MAX_TEXT_BYTES)].to_vec()
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct RecordKey(pub(crate) PersistentCollection, Vec<u8>);

impl RecordKey {
    pub(crate) fn new(collection: PersistentCollection, key: &[u8]) -> Self {
        Self(collection, truncated(key))
    }
}

pub(crate) struct StoredValue {
    pub(crate) value: Vec<u8>,
    pub(crate) is_secret: bool,
    expires: Option<Instant>,
}

struct Record {
    variables: BTreeMap<Vec<u8>, StoredValue>,
    changed: Instant,
}

impl Record {
    fn bytes(&self, key: &RecordKey) -> usize {
        let of_variable = |(name, stored): (&Vec<u8>, &StoredValue)| {
            BYTES_PER_ENTRY + name.len() + stored.value.len()
        };
        BYTES_PER_ENTRY + key.1.len() + self.variables.iter().map(of_variable).sum::<usize>()
    }
}

pub(crate) enum VariableUpdate<'a> {
    Set { value: &'a [u8], is_secret: bool },
    Add(i64),
    Unset,
    Expire(Duration),
}

#[derive(Default)]
struct Records {
    all: HashMap<RecordKey, Record>,
    bytes: usize,
}

pub(crate) struct CollectionStore {
    records: Mutex<Records>,
    /// How long a variable lasts after its record's last change, unless it has its own expiry time.
    timeout: Duration,
}

impl CollectionStore {
    pub(crate) fn new(timeout: Duration) -> Self {
        Self { records: Mutex::default(), timeout: timeout.min(MAX_TIMEOUT) }
    }

    pub(crate) fn read(&self, key: &RecordKey, mut each: impl FnMut(&[u8], &StoredValue)) {
        if let Some(record) = self.records.lock().all.get(key) {
            let now = Instant::now();
            let end = record.changed + self.timeout;
            let live =
                record.variables.iter().filter(|(_, stored)| now < stored.expires.unwrap_or(end));
            live.for_each(|(name, stored)| each(name, stored));
        }
    }

    pub(crate) fn update(&self, key: &RecordKey, name: &[u8], update: VariableUpdate<'_>) {
        let now = Instant::now();
        let name = truncated(name);
        let Records { all, bytes } = &mut *self.records.lock();
        let old = all.remove(key).inspect(|record| *bytes -= record.bytes(key));
        let mut record = old.unwrap_or_else(|| Record { variables: BTreeMap::new(), changed: now });
        let end = record.changed + self.timeout;
        record.variables.retain(|_, stored| now < stored.expires.unwrap_or(end));
        let old = record.variables.remove(&name);
        let expires = old.as_ref().and_then(|old| old.expires);
        let new = match update {
            VariableUpdate::Set { value, is_secret } => {
                Some(StoredValue { value: truncated(value), is_secret, expires })
            }
            VariableUpdate::Add(amount) => {
                let sum = old
                    .map_or(0, |old| crate::operator::integer(&old.value))
                    .saturating_add(amount);
                Some(StoredValue { value: sum.to_string().into(), is_secret: false, expires })
            }
            VariableUpdate::Unset => None,
            VariableUpdate::Expire(after) => {
                old.map(|old| StoredValue { expires: Some(now + after.min(MAX_TIMEOUT)), ..old })
            }
        };
        record
            .variables
            .extend(new.filter(|_| record.variables.len() < MAX_VARIABLES).map(|new| (name, new)));
        record.changed = now;
        if !record.variables.is_empty() {
            *bytes += record.bytes(key);
            all.insert(key.clone(), record);
        }
        if *bytes > MAX_BYTES {
            let mut times: Vec<_> = all.values().map(|record| record.changed).collect();
            let middle = *times.select_nth_unstable(all.len() / 2).1;
            all.retain(|_, record| record.changed > middle);
            *bytes = all.iter().map(|(key, record)| record.bytes(key)).sum();
        }
    }
}
