//! Requests for Grants that need approval.
//!
//! A Grant's requests are part of its stored state. So they reach every replica as the Grant does, go with it
//! when it is deleted, and are stored in one transaction with the event for its Notifier.

mod decide;

use std::sync::Arc;

use jiff::Timestamp;
use towline_api::objects::{ApprovalPolicy, Event, EventType, Grant, Kind, ObjectReference};
use towline_api::v1::{
    AccessOverview, AccessRequest, AccessRequestStatus, NewAccessRequest, NewReview, Person,
    RequestState, RequestableGrant, Role,
};
use towline_api::{AccessRequestId, ClusterName, ObjectName, Status};
use towline_store::{ObjectEdit, Store};

use self::decide::{Decider, check_review};
use super::permissions::Permissions;
use crate::database::now_millis;
use crate::fleet::Fleet;
use crate::registry::{ObjectCache, transact};

pub(crate) struct AccessRequests {
    pub(crate) store: Arc<Store>,
    pub(crate) objects: Arc<ObjectCache>,
    pub(crate) fleet: Arc<Fleet>,
}

/// A request after a change, with a sentence about that change.
pub(crate) struct ChangedRequest {
    pub(crate) status: AccessRequestStatus,
    /// What the caller has done, as a phrase that follows "has".
    pub(crate) change: String,
}

fn reference(grant: &ObjectName) -> ObjectReference {
    ObjectReference { kind: Kind::Grant, name: grant.clone() }
}

fn decider(permissions: &Permissions, grant: &ObjectName) -> Decider {
    Decider {
        person: Person {
            user: permissions.identity.user.clone(),
            alias: permissions.actor.alias.clone(),
            email: permissions.email.clone(),
        },
        is_reviewer: permissions.may_manage && permissions.reviewed.contains(grant),
        is_administrator: permissions.role == Some(Role::Administrator),
    }
}

fn may_see(permissions: &Permissions, request: &AccessRequest) -> bool {
    permissions.role.is_some()
        || request.by.user == permissions.identity.user
        || decider(permissions, &request.grant).is_reviewer
}

fn status(
    grant: &Grant,
    policy: &ApprovalPolicy,
    request: AccessRequest,
    permissions: &Permissions,
) -> AccessRequestStatus {
    let now = Timestamp::now();
    let decider = decider(permissions, &request.grant);
    AccessRequestStatus {
        state: request.state(now),
        required_approvals: policy.required_approvals(),
        groups: grant.groups().collect(),
        other_rights: grant.other_rights(),
        selector: grant.clusters.as_ref().map(ToString::to_string),
        may_approve: check_review(&request, &decider, true, now).is_ok(),
        may_deny: check_review(&request, &decider, false, now).is_ok(),
        request,
    }
}

/// Says what a request is for, as a phrase that follows a verb such as "approved".
fn describe(
    AccessRequest { id, grant, by, duration, clusters, reason, .. }: &AccessRequest,
    spec: &Grant,
) -> String {
    let names = Vec::from_iter(clusters.iter().map(ClusterName::as_str)).join(", ");
    let place = if names.is_empty() { names } else { format!(" in {names}") };
    let rights =
        String::from_iter(spec.other_rights().iter().map(|right| format!(", with {right}")));
    format!("request {id} of {by} for grant \"{grant}\"{place}{rights}, for {duration}: {reason}")
}

fn notify(
    edit: &mut ObjectEdit,
    policy: &ApprovalPolicy,
    event_type: EventType,
    request: &AccessRequest,
    message: String,
) {
    let event = Event {
        id: towline_pki::random(),
        time: Timestamp::now(),
        event_type,
        object: reference(&request.grant),
        revision: None,
        origin: None,
        request: Some(Box::new(request.clone())),
        message,
    };
    edit.deliveries.extend(policy.notifier.clone().map(|notifier| (notifier, event)));
}

impl AccessRequests {
    pub(crate) fn overview(&self, permissions: &Permissions) -> AccessOverview {
        let objects = self.objects.snapshot();
        let mut requests = Vec::new();
        for (name, grant) in objects.specs::<Grant>() {
            let Some(policy) = &grant.approval else { continue };
            let seen = objects
                .state(&reference(name))
                .requests
                .iter()
                .filter(|it| may_see(permissions, it));
            requests
                .extend(seen.map(|request| status(grant, policy, request.clone(), permissions)));
        }
        requests.sort_by_key(|status| std::cmp::Reverse(status.request.created));
        let grants = permissions.requestable.iter().filter_map(|grant| {
            let policy = grant.spec.approval.as_ref()?;
            Some(RequestableGrant {
                name: grant.name.clone(),
                selector: grant.spec.clusters.as_ref().map(ToString::to_string),
                groups: grant.spec.groups().collect(),
                other_rights: grant.spec.other_rights(),
                max_duration: policy.max_duration,
                emergency: policy.emergency,
            })
        });
        AccessOverview { grants: grants.collect(), requests }
    }

    pub(crate) async fn request(
        &self,
        permissions: &Permissions,
        wanted: NewAccessRequest,
    ) -> Result<ChangedRequest, Status> {
        if !permissions.may_manage {
            return Err(Status::forbidden(
                "this token is a kubeconfig's, and cannot ask for access; run: towline login",
            ));
        }
        let name = wanted.grant.clone();
        let not_offered = || {
            let user = &permissions.identity.user;
            Status::forbidden(format!(
                "{user} cannot ask for a grant named \"{name}\"; see: towline access list"
            ))
        };
        let offered = permissions
            .requestable
            .iter()
            .find(|grant| grant.name == name)
            .ok_or_else(not_offered)?;
        let is_selected = |name: &&ClusterName| {
            self.fleet
                .by_name(name.as_str())
                .is_some_and(|it| it.is_selected_by(offered.spec.clusters.as_ref()))
        };
        if let Some(cluster) = wanted.clusters.iter().find(|name| !is_selected(name)) {
            return Err(Status::bad_request(format!(
                "grant \"{name}\" is not for a cluster named \"{cluster}\""
            )));
        }
        let changed = transact(&self.store, |stored| {
            let grant = stored.get(Kind::Grant, &name).and_then(|object| object.spec_as::<Grant>());
            let (grant, policy) =
                grant.and_then(|it| Some((it, it.approval.as_ref()?))).ok_or_else(not_offered)?;
            let mut edit = ObjectEdit::default();
            let requests = &mut stored.edit_state(&mut edit, &reference(&name)).requests;
            let request = decide::open(
                policy,
                requests,
                decider(permissions, &name).person,
                wanted,
                now_millis(),
            )?;
            let (event_type, verb) = match request.emergency {
                true => {
                    (EventType::EmergencyAccess, "taken EMERGENCY access, with no approval, by")
                }
                false => (EventType::AccessRequested, "made"),
            };
            let change = format!("{verb} {}", describe(&request, grant));
            notify(&mut edit, policy, event_type, &request, format!("{} has {change}", request.by));
            Ok::<_, Status>((
                edit,
                ChangedRequest { status: status(grant, policy, request, permissions), change },
            ))
        });
        let changed = changed.await??;
        if changed.status.request.emergency {
            tracing::warn!("{} has {}", permissions.identity.user, changed.change);
        }
        Ok(changed)
    }

    pub(crate) async fn review(
        &self,
        permissions: &Permissions,
        id: AccessRequestId,
        wanted: NewReview,
    ) -> Result<ChangedRequest, Status> {
        let missing = || {
            Status::not_found(format!(
                "there is no request {id} that you may see; see: towline access list"
            ))
        };
        transact(&self.store, |stored| {
            let found = stored.states.iter().find_map(|(object, state)| {
                let index =
                    state.requests.iter().position(|it| it.id == id && may_see(permissions, it))?;
                let grant = stored.get(Kind::Grant, &object.name)?.spec_as::<Grant>()?;
                Some((object, index, grant, grant.approval.as_ref()?))
            });
            let (object, index, grant, policy) = found.ok_or_else(missing)?;
            let mut edit = ObjectEdit::default();
            let request = &mut stored.edit_state(&mut edit, object).requests[index];
            let decider = decider(permissions, &object.name);
            let person = decider.person.to_string();
            let now = now_millis();
            let verb = match (wanted.approve, request.state(now)) {
                (true, _) => "approved",
                (false, RequestState::Active) => "ended",
                (false, _) if request.by.user == decider.person.user => "withdrawn",
                (false, _) => "denied",
            };
            let event_type = decide::review(policy, request, decider, wanted, now)?;
            let request = request.clone();
            let change = format!("{verb} {}", describe(&request, grant));
            if let Some(event_type) = event_type {
                notify(&mut edit, policy, event_type, &request, format!("{person} has {change}"));
            }
            Ok((
                edit,
                ChangedRequest { status: status(grant, policy, request, permissions), change },
            ))
        })
        .await?
    }
}
