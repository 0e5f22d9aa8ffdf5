//! Writing one object, whatever happens to it meanwhile.

use http::StatusCode;
use serde_json::Value;
use towline_api::AddonName;
use towline_runtime::Failure;

use super::mend::is_version_clash;
use super::recreate::{INTERIM_MANAGER, is_immutable, may_recreate, strategy_patch};
use super::run::Run;
use crate::api::{Reply, Verb};
use crate::inventory::{Claim, Entry, claim};
use crate::marks::{self, Live, MANAGER, Owner};
use crate::plan::{not_its_own, refusal};
use crate::survey::look;
use crate::want::Want;
use crate::{Action, Change};

/// Tries in a row, before an object that keeps changing steps aside.
const TRIES: usize = 4;
/// No object has this version. So an apply that names it creates, and never touches one that exists.
const ONLY_IF_ABSENT: &str = "1";
const PASSING: [&str; 5] = [
    "failed calling webhook",
    "conversion webhook",
    "error looking up service account",
    "status unknown for quota",
    "create not allowed while custom resource definition is terminating",
];

pub(super) struct Task<'a> {
    pub(super) want: &'a Want,
    change: Change,
    /// None when it must be looked for again.
    seen: Option<Option<Live>>,
    /// Whether what is there must go first, because it is a hook's earlier run.
    is_spent: bool,
    /// Whether its fields have been taken from whoever deployed it before. None while that goes by whose it is.
    is_taken: Option<bool>,
}

pub(super) enum Outcome {
    Done(Change),
    Later(String),
}

/// An apply refuses an unknown field whatever `fieldValidation` says. Any other value only makes the server parse
/// the body again for repeated keys, which takes a tenth of its time.
pub(crate) fn apply_path(want: &Want, manager: &str, is_dry: bool) -> String {
    format!(
        "{}?fieldManager={manager}&force=true&fieldValidation=Ignore{}",
        want.path(),
        if is_dry { "&dryRun=All" } else { "" }
    )
}

/// Its manifest with its marks. With no `live`, it can only create; else it can only change that very object.
pub(crate) fn marked(
    want: &Want,
    (me, addon): (&Owner, &AddonName),
    entry: &Entry,
    live: Option<&Live>,
) -> Value {
    let mut object = want.manifest.value.clone();
    let metadata = &mut object["metadata"];
    metadata["labels"][marks::LABEL] = addon.as_str().into();
    metadata["annotations"][marks::OWNER] = me.mark(&want.key).into();
    metadata["annotations"][marks::DIGEST] = want.digest.to_string().into();
    match live {
        None => metadata["resourceVersion"] = ONLY_IF_ABSENT.into(),
        Some(live) => metadata["uid"] = live.uid.0.clone().into(),
    }
    // One that is on record keeps its nonce, or an apply that changes nothing else would be a write.
    let known = live.filter(|live| entry.uid.as_ref() == Some(&live.uid));
    if let Some(nonce) = known.map_or(entry.intent, |live| live.nonce) {
        metadata["annotations"][marks::NONCE] = nonce.to_string().into();
    }
    object
}

/// Leaves to others the fields that are theirs once the object exists.
pub(crate) fn yield_fields(want: &Want, object: &mut Value, current: &Value) {
    for path in marks::initial_fields(object) {
        let pointer = |steps: &[String]| {
            String::from_iter(
                steps.iter().map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1"))),
            )
        };
        let Some((last, parent)) = path.split_last() else { continue };
        let Some(fields) = object.pointer_mut(&pointer(parent)).and_then(Value::as_object_mut)
        else {
            continue;
        };
        match current.pointer(&pointer(&path)) {
            Some(value) => fields.insert(last.clone(), value.clone()),
            None => fields.remove(last),
        };
    }
    // While nobody else owns `replicas`, leaving it out would reset it to 1.
    if want.is_autoscaled && Live::of(current).owns_replicas {
        object["spec"]["replicas"] = current["spec"]["replicas"].clone();
    } else if let Some(spec) =
        object.get_mut("spec").and_then(Value::as_object_mut).filter(|_| want.is_autoscaled)
    {
        spec.remove("replicas");
    }
    object["metadata"]["resourceVersion"] = current["metadata"]["resourceVersion"].clone();
}

impl<'a> Run<'a> {
    pub(super) fn task(&self, want: &'a Want, change: &Change) -> Task<'a> {
        // A hook may have run once already.
        let seen = want.hook.is_none().then(|| self.prospect.sightings[&want.key].live().cloned());
        Task { want, change: change.clone(), seen, is_spent: want.runs(), is_taken: None }
    }

    async fn send(
        &self,
        task: &mut Task<'_>,
        live: Option<&Live>,
        is_ours: bool,
    ) -> Result<Reply, Failure> {
        let want = task.want;
        let mut object = marked(
            want,
            (&self.prospect.me, &self.addon.name),
            &self.prospect.plan.inventory[&want.key],
            live,
        );
        if let Some(live) = live {
            if !task.is_taken.unwrap_or(is_ours) {
                if want.had_duplicates
                    && let Some(adopted) = self.adopt_as_it_is(want, live, &object).await?
                {
                    return Ok(adopted);
                }
                task.is_taken = Some(self.take_fields(want, live, &object).await?);
            }
            if want.yields()
                && let Some(current) = self.api.get(&want.path()).await?
            {
                yield_fields(want, &mut object, &current);
            }
        }
        self.api
            .metadata()
            .call(Verb::Apply, &apply_path(want, MANAGER, false), Some(&object))
            .await
    }

    pub(super) async fn put(&self, task: &mut Task<'_>) -> Result<Outcome, Failure> {
        let (want, me) = (task.want, &self.prospect.me);
        for _ in 0..TRIES {
            let live = match task.seen.take() {
                Some(seen) => seen,
                None => look(self.api, &want.resource, &want.key).await?.live().cloned(),
            };
            let mut is_ours = false;
            if let Some(live) = &live {
                if live.is_deleting {
                    return Ok(Outcome::Later("the earlier one is still being deleted".to_owned()));
                }
                let is_planned = self.prospect.sightings[&want.key]
                    .live()
                    .is_some_and(|seen| (&seen.uid, &seen.owner) == (&live.uid, &live.owner));
                match claim(me, &want.key, self.prospect.plan.inventory.get(&want.key), live) {
                    Claim::Ours => is_ours = true,
                    Claim::Unmarked => {}
                    _ if is_planned => {}
                    _ if want.is_shared => {
                        self.inventory.borrow_mut().remove(&want.key);
                        return Ok(Outcome::Done(not_its_own(&want.key)));
                    }
                    // A controller has made it just now, as it makes a new namespace's default account.
                    _ if self.rules.adopt => task.change = Action::Adopted.of(&want.key),
                    other => {
                        return Err(Failure::failed(
                            refusal(&want.key, other).reason.unwrap_or_default(),
                        ));
                    }
                }
            }
            if let Some(live) = live.as_ref().filter(|_| task.is_spent && is_ours) {
                self.make_way(want, live).await?;
                continue;
            }
            task.is_spent &= live.is_some();
            if let Some(live) = live.as_ref().filter(|_| task.change.action == Action::Mended) {
                self.restore_list_keys(want, live).await?;
            }
            let reply = self.send(task, live.as_ref(), is_ours).await?;
            let message = if reply.is_ok() { String::new() } else { reply.message() };
            if let (Some(live), Some(mut patch)) = (&live, strategy_patch(want, &reply)) {
                patch["metadata"]["uid"] = live.uid.0.clone().into();
                self.api
                    .metadata()
                    .call(
                        Verb::Merge,
                        &format!("{}?fieldManager={INTERIM_MANAGER}", want.path()),
                        Some(&patch),
                    )
                    .await?
                    .ok()?;
                (task.is_taken, task.seen) = (Some(false), Some(Some(live.clone())));
                continue;
            }
            match (&live, reply.code) {
                // A hook that was adopted has yet to run.
                _ if reply.is_ok() && task.is_spent => {}
                _ if reply.is_ok() => {
                    let written = Live::of(&reply.body);
                    let mut inventory = self.inventory.borrow_mut();
                    let entry = inventory.get_mut(&want.key).expect("its intent is stored");
                    entry.resource = want.resource.clone();
                    entry.settle(want.digest, &written);
                    let is_same = live.is_some_and(|live| live.version == written.version)
                        && task.change.action != Action::Created;
                    return Ok(Outcome::Done(if is_same {
                        Action::Unchanged.of(&want.key)
                    } else {
                        task.change.clone()
                    }));
                }
                (_, StatusCode::CONFLICT) => {}
                // It was deleted and made again meanwhile.
                (Some(_), _) if reply.causes().any(|(field, _)| field == "metadata.uid") => {}
                (Some(live), _) if is_immutable(&reply) => {
                    if !may_recreate(want, self.rules.recreate) {
                        return Err(Failure::failed(format!(
                            "{message}; to delete it and create it again, give --recreate"
                        )));
                    }
                    self.make_way(want, live).await?;
                    task.change = Action::Recreated.of(&want.key).because(message);
                }
                (Some(live), StatusCode::UNPROCESSABLE_ENTITY)
                    if self.restore_list_keys(want, live).await? => {}
                (Some(live), _)
                    if is_version_clash(&reply) && self.move_managers(want, live).await? => {}
                (Some(Live { editor: Some(editor), .. }), StatusCode::UNPROCESSABLE_ENTITY) => {
                    return Err(Failure::failed(format!(
                        "{message}; if an edit by {editor} is in the way, undo it with kubectl edit"
                    )));
                }
                (_, StatusCode::NOT_FOUND) if !reply.is_absence() => {
                    return Ok(Outcome::Later(format!(
                        "{} is not served yet",
                        want.resource.api_version()
                    )));
                }
                _ if PASSING.iter().any(|phrase| message.contains(phrase)) => {
                    return Ok(Outcome::Later(message));
                }
                _ => return Err(reply.failure()),
            }
        }
        Ok(Outcome::Later("it keeps changing".to_owned()))
    }
}
