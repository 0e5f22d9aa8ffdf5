//! The routes of planes and extensions.

mod extensions;
mod object;
mod restore;

use std::sync::Arc;

use jiff::Timestamp;
use towline_api::objects::{self, Kind};
use towline_api::v1::{Call, NewWorker, Order, Role, WatchPlane};
use towline_api::{Status, printable};
use towline_plane::backup::Shelf;
use towline_plane::{Errand, Plane, Setback, Wishes};

pub(super) use self::extensions::add_health;
use super::body::{in_words, parse};
use super::{Answer, Asked};
use crate::planes::{Tended, workers};
use crate::{Hub, limits};

fn refused(setback: Setback) -> Status {
    match setback {
        Setback::Passing(cause) => Status::bad_gateway(cause),
        Setback::Final(cause, _) => Status::conflict(cause),
    }
}

fn no_such_plane(name: &str) -> Status {
    Status::not_found(format!(
        "there is no plane \"{}\"; see: towline plane list",
        printable(name, 80)
    ))
}

fn shelf(hub: &Hub) -> Result<&Shelf, Status> {
    hub.planes.yard.shelf.as_ref().map_err(Status::conflict)
}

/// Ends with the first that `look` gives, or with None after a while.
async fn watch<T>(hub: &Hub, look: impl Fn() -> Option<T>) -> Option<T> {
    let looking = async {
        loop {
            let changed = hub.planes.changed.notified();
            match look() {
                Some(found) => return found,
                None => changed.await,
            }
        }
    };
    tokio::select! {
        biased;
        found = looking => Some(found),
        () = hub.drain.started() => None,
        () = tokio::time::sleep(limits::WATCH_TIME) => None,
    }
}

impl Asked {
    fn has_role(&self, role: Role) -> bool {
        self.standing.role >= Some(role)
    }

    /// To whoever may not know of it, it does not exist.
    fn plane(&self, name: &str, needs: Role) -> Result<Arc<Tended>, Status> {
        let is_own = self.standing.manages(name);
        let found = self
            .hub
            .plane_named(name)
            .filter(|_| is_own || self.has_role(Role::Viewer))
            .ok_or_else(|| no_such_plane(name))?;
        if is_own || self.has_role(needs) {
            return Ok(found);
        }
        Err(Status::forbidden(format!(
            "this needs the hub's {needs} role, or the grant under which the plane was made"
        )))
    }

    fn show(&self, name: &str) -> Answer {
        self.reply(
            &self
                .hub
                .planes
                .describe(&self.hub.plane_named(name).ok_or_else(|| no_such_plane(name))?.plane()),
        )
    }

    /// The same request again, as from a job that is retried, wakes the plane and is no error.
    async fn create(&mut self) -> Answer {
        let (object, quota) = self.new_object(parse(&self.body)?)?;
        let name = object.name().to_string();
        match self.hub.plane_named(&name).map(|tended| tended.plane()) {
            None => self.put(object.clone(), (true, quota), None).await?,
            Some(plane) if self.hub.access.policy().object(Kind::Plane, &name) == Some(&object) => {
                self.give(&plane, Order::Wake).await?
            }
            Some(_) => {
                return Err(Status::conflict(format!(
                    "there is another plane \"{name}\"; choose another name, or change that one with towline apply"
                )));
            }
        }
        self.entry.set_made(&name);
        self.did(format_args!(
            "created plane \"{name}\" ({})",
            Some(in_words(&object.spec))
                .filter(|words| !words.is_empty())
                .unwrap_or("all defaults".to_owned())
        ));
        self.show(&name)
    }

    async fn give(&self, plane: &Plane, order: Order) -> Result<(), Status> {
        let name = &plane.name;
        let errand = match order {
            Order::Upgrade { version } => {
                return self
                    .put(self.at_version(name.as_str(), version)?, (false, None), None)
                    .await;
            }
            Order::Backup => shelf(&self.hub).map(|_| Some(Errand::Backup))?,
            Order::Reconcile if plane.wishes.asleep => {
                return Err(Status::conflict(format!(
                    "plane \"{name}\" is hibernated; run: towline plane wake {name}"
                )));
            }
            Order::Reconcile => Some(Errand::Reconcile),
            _ => None,
        };
        if plane.status.is_unrestored() && !matches!(order, Order::Delete { .. }) {
            return Err(Status::conflict(format!(
                "plane \"{name}\" has no objects, since its restore failed; restore it again, or delete it"
            )));
        }
        let change = |wishes: &mut Wishes| {
            errand.iter().try_for_each(|errand| check_is_free(plane, wishes, errand))?;
            if wishes.deleted && !matches!(order, Order::Delete { .. }) {
                return Err(Status::conflict(format!("plane \"{name}\" is being deleted")));
            }
            wishes.ask(|wishes| match order {
                Order::Hibernate { force } => (wishes.asleep, wishes.force) = (true, force),
                Order::Wake => (wishes.asleep, wishes.used) = (false, Timestamp::now()),
                Order::Delete { force } => (wishes.deleted, wishes.force) = (true, force),
                _ => wishes.errand = errand.map(|errand| (wishes.asked, errand)),
            });
            Ok(())
        };
        self.hub.wish(plane, change).await
    }

    pub(super) async fn of_planes(&mut self, name: &str) -> Answer {
        let hub = self.hub.clone();
        match self.route.call {
            Call::Planes => {
                let all = hub.planes.all().into_iter().map(|tended| tended.plane());
                let mut shown: Vec<_> = all
                    .filter(|plane| self.plane(plane.name.as_str(), Role::Viewer).is_ok())
                    .map(|plane| hub.planes.describe(&plane))
                    .collect();
                shown.sort_by(|a, b| a.name.cmp(&b.name));
                self.reply(&shown)
            }
            Call::CreatePlane => self.create().await,
            Call::WatchPlane => {
                let (WatchPlane { revision }, id) =
                    (parse(&self.body)?, self.plane(name, Role::Viewer)?.plane().id);
                watch(&hub, || {
                    hub.planes
                        .get(id)
                        .is_none_or(|now| now.plane().revision() > revision)
                        .then_some(())
                })
                .await;
                self.reply(
                    &hub.planes
                        .describe(&hub.planes.get(id).ok_or_else(|| no_such_plane(name))?.plane()),
                )
            }
            Call::OrderPlane => {
                let (order, plane) =
                    (parse(&self.body)?, self.plane(name, Role::Administrator)?.plane());
                self.give(&plane, order).await?;
                self.did(format_args!("gave plane \"{name}\" an order: {}", in_words(&order)));
                let now = hub.planes.get(plane.id).map_or(plane, |tended| tended.plane());
                self.reply(&hub.planes.describe(&now))
            }
            Call::PlaneBackups => {
                if !self.has_role(Role::Viewer) {
                    self.plane(name, Role::Viewer)?;
                }
                let plane = name.parse().map_err(Status::bad_request)?;
                let backups = shelf(&hub)?.list(&plane).await.map_err(refused)?;
                // A deleted plane's backups stay.
                if backups.is_empty() {
                    self.plane(name, Role::Viewer)?;
                }
                self.reply(&backups)
            }
            Call::RestorePlane => {
                self.restore(objects::Plane::check_name(name).map_err(Status::bad_request)?).await
            }
            Call::AddWorker => {
                let (NewWorker { node }, tended) =
                    (parse(&self.body)?, self.plane_for_workers(name)?);
                let joining = workers::admit(&hub, &tended, node).await?;
                self.did(format_args!("let node {} join plane \"{name}\"", joining.node));
                self.reply(&joining)
            }
            Call::RemoveWorker => {
                let (node, plane) = (
                    self.parameters[1].parse().map_err(Status::bad_request)?,
                    self.plane_for_workers(name)?.plane(),
                );
                workers::dismiss(&hub, plane, &node).await?;
                self.did(format_args!("removed node {node} from plane \"{name}\""));
                self.show(name)
            }
            Call::ReportExtension => self.report(name.parse().map_err(Status::bad_request)?).await,
            _ => self.plane(name, Role::Viewer).and_then(|_| self.show(name)),
        }
    }
}

/// One errand waits at a time. A second backup or reconciliation is the same as the first.
/// `wishes` must be those of the transaction that stores the errand.
fn check_is_free(plane: &Plane, wishes: &Wishes, errand: &Errand) -> Result<(), Status> {
    match wishes.errand_after(plane.status.last_errand) {
        Some(other) if other != errand && *other != Errand::Reconcile => {
            Err(Status::conflict(format!(
                "plane \"{}\" has a backup or a restore to finish first; see: towline plane show {0}",
                plane.name
            )))
        }
        _ => Ok(()),
    }
}
