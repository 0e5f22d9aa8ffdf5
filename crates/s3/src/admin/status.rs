//! Gathers the service's status, and says what is wrong.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use s3s::S3Result;

use super::{ClassInfo, PassInfo, Problem, Status, StoreInfo, StoreState};
use crate::database::View;
use crate::names::Time;
use crate::records::local::{Damage, DamageKind, Fork, Head, Pass, Replica};
use crate::records::{Blob, Bucket, Layout, Records, StoreUsage, Usage};
use crate::storage::Storage;
use crate::store::{Health, StoreError, Stores};

const DAMAGE_COUNTED: usize = 10_000;

/// The problems that other parts of this replica have, by subject.
pub(crate) type Notices = Mutex<BTreeMap<String, Problem>>;

fn problem(message: impl Into<String>, fix: impl Into<String>) -> Problem {
    Problem { message: message.into(), fix: fix.into() }
}

impl From<Pass> for PassInfo {
    fn from(pass: Pass) -> Self {
        Self {
            started: pass.started.timestamp(),
            finished: pass.finished.map(Time::timestamp),
            checked: pass.checked,
            changed: pass.repaired,
        }
    }
}

fn store_problem(info: &StoreInfo, health: &Health) -> Option<Problem> {
    let StoreInfo { name, url, .. } = info;
    let drain = format!("if it is gone for good, run: towline s3 store drain {name}");
    match health.problem() {
        _ if info.is_draining => None,
        Some(cause) => {
            let fix = match cause {
                StoreError::Unmarked => format!(
                    "mount it; if it is a new or an emptied disk, run: towline s3 store add '{name}={url}'; {drain}"
                ),
                _ => format!("bring it back; {drain}"),
            };
            Some(problem(format!("cannot use the store {name}: {cause}"), fix))
        }
        None => health.is_full().then(|| {
            problem(format!("the store {name} is full"), "delete objects, or give it more room")
        }),
    }
}

fn add_stores(
    view: &mut dyn View,
    stores: &Stores,
    layout: &Layout,
    status: &mut Status,
) -> S3Result {
    let health_of = |name| stores.get(name).map_or(Health::Unknown, |store| store.health());
    let new_stores = view.get_or_default(&Head::new_stores_key())?;
    for (name, entry) in &layout.stores {
        let health = health_of(name);
        let StoreUsage { blobs, bytes } = view.get_or_default(&StoreUsage::key(name))?;
        let (state, free_bytes) = match health {
            Health::Online { free_bytes } if health.is_full() => (StoreState::Full, free_bytes),
            Health::Online { free_bytes } => (StoreState::Online, free_bytes),
            Health::Unknown => (StoreState::Online, None),
            Health::ReadOnly(_) => (StoreState::ReadOnly, None),
            Health::Offline(_) => (StoreState::Offline, None),
        };
        let info = StoreInfo {
            name: name.clone(),
            url: entry.url.clone(),
            state,
            is_draining: entry.is_draining,
            lacks_journal: new_stores.contains(name),
            blobs,
            bytes,
            free_bytes,
        };
        status.problems.extend(store_problem(&info, &health));
        status.stores.push(info);
    }
    for (name, class) in &layout.classes {
        let required_copies = layout.required_copies(class);
        let usable = layout.members(class).map(health_of).filter(Health::is_writable).count();
        if usable < required_copies {
            status.problems.push(problem(
                format!("the class {name} takes no writes, since it needs {required_copies} stores and has {usable} that work"),
                "bring a store back, drain it, or have the class ask for fewer copies with: towline s3 class set",
            ));
        }
        status.classes.push(ClassInfo {
            name: name.clone(),
            class: class.clone(),
            copies: layout.wanted_copies(class),
            required_copies,
        });
    }
    Ok(())
}

fn read(view: &mut dyn View, stores: &Stores, id: String) -> S3Result<Status> {
    let now = Time::now();
    let layout = view.get_or_default(&Layout::key())?;
    let usages = view.all(&Usage::all())?;
    let damages = view.list(&Damage::all(), DAMAGE_COUNTED)?;
    let lost_blobs =
        damages.iter().filter(|(_, damage)| damage.kind == DamageKind::Lost).count() as u64;
    let rebalance = view
        .get(&Pass::rebalance_key())?
        .filter(|pass| pass.generation >= layout.generation)
        .unwrap_or(Pass { started: now, ..Pass::default() });
    let mut status = Status {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        id,
        time: now.timestamp(),
        replicas: view
            .all(&Replica::all())?
            .iter()
            .filter(|replica| replica.expires > now)
            .count()
            .max(1),
        buckets: view.get_or_default(&Bucket::count_key())?,
        objects: usages.iter().map(|usage| usage.objects).sum(),
        bytes: usages.iter().map(|usage| usage.bytes).sum(),
        blobs: view.get_or_default(&Blob::count_key())?,
        stores: Vec::new(),
        classes: Vec::new(),
        rebalance: rebalance.finished.is_none().then(|| rebalance.into()),
        scrub: view.get(&Pass::scrub_key())?.map(Into::into),
        damaged_blobs: damages.len() as u64,
        lost_blobs,
        lost_objects: if lost_blobs > 0 {
            view.get_or_default(&Pass::lost_objects_key())?
        } else {
            Vec::new()
        },
        is_forked: view.get(&Fork::key())?.is_some(),
        problems: Vec::new(),
    };
    add_stores(view, stores, &layout, &mut status)?;
    if lost_blobs > 0 {
        status.problems.push(problem(
            format!("{lost_blobs} blobs have no good copy left"),
            "upload the lost objects again, or delete them",
        ));
    }
    if status.is_forked {
        status.problems.push(problem(
            "another index has written to this service's journal, so no space is freed and nothing is repaired",
            "stop the other service that has this master key, copy what you need from it, and see: towline s3 keep-index --help",
        ));
    }
    Ok(status)
}

pub(crate) async fn status(storage: &Storage, notices: &Notices) -> S3Result<Status> {
    let stores = storage.stores.clone();
    let id = storage.key.service_id();
    let mut status = storage.index.read(move |view| read(view, &stores, id)).await?;
    status.problems.extend(notices.lock().values().cloned());
    Ok(status)
}
