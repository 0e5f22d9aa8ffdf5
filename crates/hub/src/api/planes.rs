//! The routes of planes and extensions.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use towline_api::objects::{
    self, Allowance, Extension, Kind, KubernetesVersion, Object, Provision, review,
};
use towline_api::v1::{
    self, Call, ExtensionReport, NewPlane, NewWorker, Order, Restore, Role, WatchPlane,
};
use towline_api::{ClusterName, Labels, ObjectName, Status, printable};
use towline_plane::backup::{Manifest, Shelf};
use towline_plane::{Errand, Plane, Setback, Wishes, ailment};
use towline_store::Edit;

use super::body::{in_words, parse};
use super::{Answer, Asked};
use crate::planes::{Tended, intake, workers};
use crate::{Hub, limits, stored};

fn refused(setback: Setback) -> Status {
    match setback {
        Setback::Passing(cause) => Status::bad_gateway(cause),
        Setback::Final(cause, _) => Status::conflict(cause),
    }
}

fn flawed(flaw: objects::Flaw) -> Status {
    Status::bad_request(flaw)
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

/// For `towline get extensions`.
pub(super) async fn add_health(hub: &Hub, object: &mut Value) -> Result<(), Status> {
    let Some(name) = object["metadata"]["name"]
        .as_str()
        .and_then(|name| name.parse().ok())
        .filter(|_| object["kind"] == "Extension")
    else {
        return Ok(());
    };
    let report = stored(hub.store.extension_report(&name)).await?;
    let (problem, planes) = (
        ailment(report.as_ref(), Timestamp::now()),
        report.as_ref().map_or(0, |(report, _)| report.orders.len()),
    );
    object["status"] = json!({"healthy": problem.is_none(), "problem": problem, "planes": planes, "seen": report.map(|(_, seen)| seen)});
    Ok(())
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

    fn serves_as(&self, extension: &ObjectName) -> bool {
        Extension::group(extension)
            .is_some_and(|group| self.standing.identity.groups.contains(&group))
    }

    /// Also for an extension that gives it workers.
    fn plane_for_workers(&self, name: &str) -> Result<Arc<Tended>, Status> {
        let has_ordered = |tended: &Arc<Tended>| {
            tended.plane().status.orders.iter().any(|(extension, (provision, _))| {
                *provision == Provision::Workers && self.serves_as(extension)
            })
        };
        self.hub
            .plane_named(name)
            .filter(has_ordered)
            .map_or_else(|| self.plane(name, Role::Administrator), Ok)
    }

    fn show(&self, name: &str) -> Answer {
        self.reply(
            &self
                .hub
                .planes
                .describe(&self.hub.plane_named(name).ok_or_else(|| no_such_plane(name))?.plane()),
        )
    }

    /// The object of a new plane, as this caller may have it; and how many its grant allows.
    fn new_object(
        &self,
        NewPlane { name, labels, spec }: NewPlane,
    ) -> Result<(Object, Option<u16>), Status> {
        let object = |labels: &Labels, annotations: Value, spec| {
            let metadata = json!({"name": name, "labels": Some(labels).filter(|all| !all.is_empty()), "annotations": annotations});
            Object::read(&json!({"apiVersion": objects::API_VERSION, "kind": Kind::Plane, "metadata": metadata, "spec": spec})).map_err(flawed)
        };
        if self.has_role(Role::Administrator) {
            return Ok((object(&labels, Value::Null, spec)?, None));
        }
        let (user, all) = (&self.standing.identity.user, self.standing.allowances());
        let fitting =
            all.iter().filter(|(_, allowance)| name.as_str().starts_with(&allowance.prefix));
        let Some((grant, allowance)) = fitting.max_by_key(|(_, allowance)| allowance.prefix.len())
        else {
            let prefixes: Vec<_> =
                all.iter().map(|(_, allowance)| allowance.prefix.as_str()).collect();
            return Err(Status::forbidden(match prefixes.is_empty() {
                true => format!(
                    "making a plane needs the hub's administrator role, or a grant with planes, and {user} has neither"
                ),
                false => format!(
                    "{user} may make only planes whose names start with {}",
                    prefixes.join(" or ")
                ),
            }));
        };
        let chosen = allowance.spec(&spec).and_then(|spec| {
            labels.is_empty().then_some(spec).ok_or("no choice of labels".to_owned())
        });
        let spec = chosen
            .map_err(|limit| Status::forbidden(format!("grant \"{grant}\" gives {limit}")))?;
        Ok((
            object(&allowance.labels, json!({Allowance::ANNOTATION: grant}), spec)?,
            Some(allowance.quota),
        ))
    }

    /// It must be new if `is_new`, and must exist if not.
    async fn put(
        &self,
        object: Object,
        (is_new, quota): (bool, Option<u16>),
        errand: Option<Errand>,
    ) -> Result<(), Status> {
        let (hub, name) = (&self.hub, object.name().clone());
        let spec = object.as_plane().ok_or_else(|| no_such_plane(name.as_str()))?;
        intake::check(hub, name.as_str(), spec, errand.is_some()).await.map_err(flawed)?;
        let decide = |records, planes: Vec<_>| {
            let (stored, put) = (super::objects::readable(records), vec![object]);
            if stored.iter().any(|old| old.kind() == Kind::Plane && *old.name() == name) == is_new {
                return Err(Status::conflict(format!(
                    "plane \"{name}\" has just been {}",
                    if is_new { "made" } else { "deleted" }
                )));
            }
            if let (Some(quota), Some(grant)) = (quota, put[0].maker())
                && stored.iter().filter(|old| old.maker() == Some(grant)).count() >= quota.into()
            {
                return Err(Status::forbidden(format!(
                    "grant \"{grant}\" allows {quota} planes, and has them all; delete one first"
                )));
            }
            review(&stored, &put).first().map_or(Ok(()), |cause| Err(flawed(cause.flaw())))?;
            let ask = |wishes: &mut Wishes| {
                wishes.errand =
                    errand.clone().map(|errand| (wishes.asked, errand)).or(wishes.errand.take())
            };
            let planes =
                intake::edits(hub, &put, (&stored, &planes), ask).map_err(Status::conflict)?;
            Ok(Edit { put, planes, ..Edit::default() })
        };
        let split = |records, planes| {
            decide(records, planes)
                .map_or_else(|refusal| (Edit::default(), Err(refusal)), |edit| (edit, Ok(())))
        };
        stored(hub.store.edit_objects(split)).await??;
        hub.catch_up().await
    }

    /// The plane's object, with this version.
    fn at_version(&self, name: &str, version: KubernetesVersion) -> Result<Object, Status> {
        let mut value = self
            .hub
            .access
            .policy()
            .object(Kind::Plane, name)
            .ok_or_else(|| no_such_plane(name))?
            .to_json();
        value["spec"]["version"] = json!(version);
        Object::read(&value).map_err(flawed)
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
        if let Some(errand) = &errand {
            check_is_free(plane, errand)?;
        }
        let change = |wishes: &mut Wishes| {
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

    /// The backup's own version or, once the hub has only the next one's programs, that.
    async fn version_for(
        &self,
        spec: &objects::Plane,
        made_by: KubernetesVersion,
    ) -> Result<KubernetesVersion, Status> {
        if spec.hosted.is_some() {
            return Ok(made_by);
        }
        let [same, next] =
            [0, 1].map(|step| KubernetesVersion { minor: made_by.minor + step, patch: None });
        match self.hub.planes.yard.version(spec, Some(same)).await {
            Ok(_) => Ok(same),
            Err(why) => self
                .hub
                .planes
                .yard
                .version(spec, Some(next))
                .await
                .map(|_| next)
                .map_err(|_| Status::bad_request(why)),
        }
    }

    /// It reads the whole backup before anything changes.
    async fn restore(&mut self, name: ClusterName) -> Answer {
        let (Restore { from, backup, hosted, local, replace }, hub) =
            (parse(&self.body)?, self.hub.clone());
        let (from, is_administrator) =
            (from.unwrap_or(name.clone()), self.has_role(Role::Administrator));
        let own_source = (!is_administrator)
            .then(|| self.plane(from.as_str(), Role::Administrator))
            .transpose()?;
        let existing = hub
            .plane_named(name.as_str())
            .map(|_| self.plane(name.as_str(), Role::Administrator))
            .transpose()?
            .map(|tended| tended.plane());
        let backup = match backup {
            Some(backup) => backup,
            None => {
                shelf(&hub)?
                    .list(&from)
                    .await
                    .map_err(refused)?
                    .pop()
                    .ok_or_else(|| Status::not_found(format!("plane \"{from}\" has no backup")))?
                    .id
            }
        };
        let (Manifest { id, spec: was, version, .. }, reader) =
            shelf(&hub)?.open(&from, &backup).await.map_err(refused)?;
        if own_source.is_some_and(|source| source.plane().id != id) {
            return Err(Status::forbidden(format!(
                "the backup {backup} is of an earlier plane \"{from}\", and only an administrator may restore it"
            )));
        }
        reader.check().await.map_err(refused)?;
        let errand = Errand::Restore { from: from.clone(), backup: backup.clone() };
        let (object, quota) = match &existing {
            Some(_) if !replace => {
                return Err(Status::conflict(format!(
                    "plane \"{name}\" exists, and a restore would replace all its objects; to do that, give --yes"
                )));
            }
            Some(_) if hosted.is_some() || local => {
                return Err(Status::bad_request(
                    "only a new plane can be restored to another place",
                ));
            }
            Some(plane)
                if (plane.spec.networks, plane.spec.domain()) != (was.networks, was.domain()) =>
            {
                return Err(Status::conflict(format!(
                    "plane \"{name}\" has other networks or another domain than the backup; delete it first, or restore under a new name"
                )));
            }
            Some(plane) => {
                check_is_free(plane, &errand)?;
                (
                    self.at_version(name.as_str(), self.version_for(&plane.spec, version).await?)?,
                    None,
                )
            }
            None => {
                let (networks, domain) = (was.networks, was.domain.clone());
                let spec = match is_administrator {
                    true => objects::Plane {
                        hosted: hosted.or(was.hosted.clone()).filter(|_| !local),
                        dns_name: was.dns_name.clone().filter(|_| from == name),
                        ..was
                    },
                    false => {
                        objects::Plane { hosted, networks, domain, ..objects::Plane::default() }
                    }
                };
                let place = self
                    .new_object(NewPlane {
                        name: name.clone(),
                        labels: Labels::new(),
                        spec: objects::Plane { version: None, ..spec.clone() },
                    })?
                    .0;
                let version =
                    Some(self.version_for(place.as_plane().unwrap_or(&spec), version).await?);
                self.new_object(NewPlane {
                    name: name.clone(),
                    labels: Labels::new(),
                    spec: objects::Plane { version, ..spec },
                })?
            }
        };
        self.put(object, (existing.is_none(), quota), Some(errand)).await?;
        self.did(format_args!(
            "restored the backup {backup} of plane \"{from}\" as plane \"{name}\""
        ));
        self.show(name.as_str())
    }

    async fn report(&self, name: ObjectName) -> Answer {
        let (report, hub): (ExtensionReport, _) = (parse(&self.body)?, &self.hub);
        if !self.serves_as(&name) && !self.has_role(Role::Administrator) {
            return Err(Status::forbidden(format!(
                "this needs a token from: towline token create --group extension:{name}"
            )));
        }
        super::objects::one(hub, Kind::Extension, name.as_str())?;
        stored(hub.store.set_extension_report(&name, &report, Timestamp::now())).await?;
        let orders = || {
            Vec::from_iter(
                hub.planes
                    .all()
                    .iter()
                    .filter_map(|tended| Some(tended.plane().status.orders.get(&name)?.1.clone())),
            )
        };
        let is_known = |order: &v1::ExtensionOrder| {
            report.orders.iter().any(|own| (own.id, own.revision) == (order.id, order.revision))
        };
        watch(hub, || orders().iter().find(|order| !is_known(order)).map(drop)).await;
        self.reply(&orders())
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
                self.reply(
                    &shelf(&hub)?
                        .list(&name.parse().map_err(Status::bad_request)?)
                        .await
                        .map_err(refused)?,
                )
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
fn check_is_free(plane: &Plane, errand: &Errand) -> Result<(), Status> {
    match plane.pending_errand() {
        Some(other) if other != errand && *other != Errand::Reconcile => {
            Err(Status::conflict(format!(
                "plane \"{}\" has a backup or a restore to finish first; see: towline plane show {0}",
                plane.name
            )))
        }
        _ => Ok(()),
    }
}
