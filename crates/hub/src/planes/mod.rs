//! The hub's side of planes: what it remembers of them, and what their flows need of it.

mod attend;
mod checkup;
pub(crate) mod intake;
mod keeper;
mod site;
pub(crate) mod workers;

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use serde_json::json;
use tokio::sync::Notify;
use towline_api::objects::Kind;
use towline_api::{ClusterId, HubUrl, Image, Period, ReplicaId, Status, v1};
use towline_pki::{Locker, Passphrase};
use towline_plane::backup::{Key, Shelf};
use towline_plane::{Checkups, Local, LocalOptions, Plane, Secrets, Stage, Wishes, Yard};
use towline_runtime::Failure;
use towline_store::PlaneRecord;

pub(crate) use self::attend::{Visit, attend};
pub(crate) use self::keeper::Keeper;
use crate::carrier::Streams;
use crate::{Hub, Options, internal, stored};

const SEALED_FOR: &str = "plane";

pub struct PlaneOptions {
    pub programs: Vec<PathBuf>,
    /// By default the hub's own, if it listens at one that is not loopback.
    pub address: Option<Ipv4Addr>,
    pub most_local: Option<u16>,
    pub image: Image,
    /// A folder, or `s3://BUCKET/PREFIX`. By default a folder in the hub's.
    pub backups: Option<String>,
    /// By default one is made in the hub's folder.
    pub backup_key: Option<Passphrase>,
    pub certificate_ttl: Period,
    pub step_timeout: Period,
}

pub(crate) struct Planes {
    pub(crate) yard: Yard,
    known: RwLock<HashMap<ClusterId, Arc<Tended>>>,
    /// Told whenever any plane has changed.
    pub(crate) changed: Notify,
}

/// One plane, on this replica.
pub(crate) struct Tended {
    stored: RwLock<Stored>,
    /// Callers' open requests, and when the last ended.
    callers: Streams,
    used: Mutex<Timestamp>,
    checkups: tokio::sync::Mutex<Checkups>,
}

#[derive(Clone)]
struct Stored {
    plane: Arc<Plane>,
    sealed: Arc<str>,
    runner: Option<ReplicaId>,
}

impl Tended {
    pub(crate) fn plane(&self) -> Arc<Plane> {
        self.stored.read().plane.clone()
    }

    pub(crate) fn secrets(&self, hub: &Hub) -> Result<Secrets, String> {
        let sealed = self.stored.read().sealed.clone();
        if sealed.is_empty() {
            return Ok(Secrets::default());
        }
        let plain = hex::decode(&*sealed).ok().and_then(|locked| {
            Locker::of(&hub.certificates.authority()).unlock(SEALED_FOR, &locked).ok()
        });
        plain
            .and_then(|plain| serde_json::from_slice(&plain).ok())
            .ok_or_else(|| "its keys in the hub's database are damaged".to_owned())
    }
}

fn seal(hub: &Hub, secrets: &Secrets) -> String {
    hex::encode(
        Locker::of(&hub.certificates.authority())
            .lock(SEALED_FOR, json!(secrets).to_string().into_bytes()),
    )
}

/// Returns false if a newer hub has written what this one cannot read.
fn change_wishes(record: &mut PlaneRecord, change: impl FnOnce(&mut Wishes)) -> bool {
    let Ok(mut wishes) = serde_json::from_value(record.wishes.clone()) else { return false };
    change(&mut wishes);
    record.wishes = json!(wishes);
    true
}

impl Planes {
    /// `listening` is where the hub does, and `outer_ca` what else agents trust at its URL.
    pub(crate) fn new(
        options: &Options,
        listening: SocketAddr,
        outer_ca: Option<String>,
    ) -> Result<Self, Failure> {
        let (own, is_shared) = (&options.planes, options.storage.database.is_some());
        let folder = std::path::absolute(&options.storage.data_dir).map_err(Failure::input)?;
        let own_address = HubUrl::from(crate::home::reachable(listening));
        let address = own.address.or(match listening.ip() {
            IpAddr::V4(ip) if !ip.is_unspecified() && !ip.is_loopback() => Some(ip),
            _ => None,
        });
        if let Some(address) = own.address {
            std::net::TcpListener::bind((address, 0)).map_err(|error| {
                Failure::input(format!("--plane-address {address} is not this machine's: {error}"))
            })?;
        }
        let local = match is_shared {
            true => Err("a hub with replicas runs no local planes; host it in a cluster, with --host or spec.hosted".to_owned()),
            false => Ok(Local::new(LocalOptions {
                dir: folder.join("planes"),
                programs: own.programs.clone(),
                address,
                most: own.most_local,
                binary: crate::open::own_binary().map_err(Failure::failed)?,
                hub: own_address.clone(),
            })),
        };
        let shelf = if is_shared && (own.backups.is_none() || own.backup_key.is_none()) {
            Err("replicas share no folder, so backups of planes need --plane-backups and a key for them".to_owned())
        } else {
            let key = own
                .backup_key
                .clone()
                .map_or_else(|| Key::InFile(folder.join("plane-backup.key")), Key::Given);
            let name = own
                .backups
                .clone()
                .unwrap_or_else(|| folder.join("plane-backups").to_string_lossy().into_owned());
            Ok(Shelf::new(&name, key, folder).map_err(|problem| {
                Failure::input(format!("cannot use --plane-backups: {problem}"))
            })?)
        };
        let (image, certificate_ttl, step_timeout) =
            (own.image.clone(), own.certificate_ttl, own.step_timeout);
        let yard =
            Yard { local, shelf, image, certificate_ttl, step_timeout, own_address, outer_ca };
        Ok(Self { yard, known: RwLock::default(), changed: Notify::new() })
    }

    pub(crate) fn get(&self, id: ClusterId) -> Option<Arc<Tended>> {
        self.known.read().get(&id).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Tended>> {
        self.known.read().values().cloned().collect()
    }

    pub(crate) fn describe(&self, plane: &Plane) -> v1::Plane {
        plane.describe(self.yard.local.as_ref().ok().and_then(|local| local.trouble(plane.id)))
    }

    /// Whether its processes are there, and its certificates young.
    fn is_sound(&self, plane: &Plane) -> bool {
        let runs = plane.spec.hosted.is_some()
            || self.yard.local.as_ref().is_ok_and(|local| local.is_running(plane.id));
        runs && plane.status.renew_at.is_none_or(|at| Timestamp::now() < at)
    }

    /// Refuses if `more` local planes may not be awake, beside all those that are but `except`.
    fn check_room(&self, except: Option<ClusterId>, more: usize) -> Result<(), String> {
        let most = self.yard.local.as_ref()?.most();
        let takes_room = |plane: &Arc<Plane>| {
            plane.spec.hosted.is_none()
                && Some(plane.id) != except
                && (!plane.wishes.asleep || plane.status.stage == Stage::Awake)
        };
        let awake = self.all().iter().map(|tended| tended.plane()).filter(takes_room).count();
        (awake + more <= most).then_some(()).ok_or_else(|| {
            format!("this machine has room for {most} local planes that are awake; hibernate or delete one, host it in a cluster, or raise the hub's --max-local-planes")
        })
    }
}

impl Hub {
    /// Takes what the store now says of the `touched` clusters, or of all. Objects and clusters come first.
    pub(crate) fn apply_planes(&self, touched: Option<&[ClusterId]>, records: Vec<PlaneRecord>) {
        let (policy, mut known) = (self.access.policy(), self.planes.known.write());
        let before = known.len();
        known.retain(|id, _| {
            touched.is_some_and(|touched| !touched.contains(id))
                || records.iter().any(|record| record.id == *id)
        });
        if records.is_empty() && known.len() == before {
            return;
        }
        for PlaneRecord { id, wishes, status, sealed, runner } in records {
            let Some(cluster) = self.fleet.by_id(id) else { continue };
            let (name, created) = (cluster.record.name.clone(), cluster.record.created);
            let spec = policy
                .object(Kind::Plane, name.as_str())
                .and_then(|object| object.as_plane().cloned());
            let (Some(spec), Ok(wishes), Ok(status)) =
                (spec, serde_json::from_value(wishes), serde_json::from_value(status))
            else {
                tracing::error!(
                    "plane \"{name}\" is left as it is, since this release cannot read it"
                );
                known.remove(&id);
                continue;
            };
            let stored = Stored {
                plane: Arc::new(Plane { name, id, created, spec, wishes, status }),
                sealed: sealed.into(),
                runner,
            };
            *cluster.plane.lock() = Some(stored.plane.state());
            let new = || {
                Arc::new(Tended {
                    stored: stored.clone().into(),
                    callers: Streams::default(),
                    used: Mutex::default(),
                    checkups: tokio::sync::Mutex::default(),
                })
            };
            *known.entry(id).or_insert_with(new).stored.write() = stored.clone();
        }
        drop(known);
        self.planes.changed.notify_waiters();
    }

    pub(crate) fn plane_named(&self, name: &str) -> Option<Arc<Tended>> {
        self.planes.get(self.fleet.by_name(name)?.record.id)
    }

    /// Changes what is asked of a plane, and returns once memory has that.
    pub(crate) async fn wish(
        &self,
        plane: &Plane,
        change: impl FnOnce(&mut Wishes) -> Result<(), Status>,
    ) -> Result<(), Status> {
        let mut outcome =
            Err(Status::not_found(format!("plane \"{}\" has just been deleted", plane.name)));
        let decide = |record: &mut PlaneRecord| {
            let before = record.wishes.clone();
            let is_read = change_wishes(record, |wishes| {
                let was_asleep = wishes.asleep;
                outcome = change(wishes);
                if was_asleep && !wishes.asleep && plane.spec.hosted.is_none() && outcome.is_ok() {
                    outcome = self.planes.check_room(Some(plane.id), 1).map_err(Status::conflict);
                }
            });
            if !is_read {
                outcome = Err(internal("a plane's record cannot be read"));
            }
            outcome.is_ok() && record.wishes != before
        };
        stored(self.store.update_plane(plane.id, self.id, decide)).await?;
        self.catch_up().await.and(outcome)
    }
}
