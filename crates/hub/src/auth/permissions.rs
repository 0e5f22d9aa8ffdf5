//! What a caller may do, in the hub and at each cluster.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use http::HeaderValue;
use tokio_util::sync::CancellationToken;
use towline_api::objects::{self, GrantedAction, PlaneQuota, Selector};
use towline_api::v1::{Actor, ReachableCluster, Recording, RequiredAccess, Role};
use towline_api::{ClusterId, Group, Identity, ObjectName, Status, User};

use super::environment::EnvironmentIdentity;
use super::policy::Grant;
use crate::fleet::Cluster;

/// The message with which a stream ends when its caller loses access.
pub(crate) const REVOKED: &str = "the token was revoked, or its grant has ended";

/// A caller's identity and rights, under one version of the policy.
pub(crate) struct Permissions {
    /// The identity, which includes a hub token's groups. The groups that grants give depend on the cluster.
    pub(crate) identity: Identity,
    pub(crate) actor: Arc<Actor>,
    pub(crate) role: Option<Role>,
    /// The grants that hold for the caller now. This is `None` for a hub token, which needs no grant.
    pub(super) grants: Option<Vec<Arc<Grant>>>,
    /// The email address of a person, or of whoever has started a CI job.
    pub(crate) email: Option<String>,
    /// The grants whose claims match, and that hold only after approval.
    pub(super) requestable: Vec<Arc<Grant>>,
    /// The names of the grants whose requests the caller reviews.
    pub(super) reviewed: Vec<ObjectName>,
    /// The caller's CI environment under each grant that gives it one.
    pub(super) environments: HashMap<ObjectName, EnvironmentIdentity>,
    /// The clusters to which the credential is limited. `None` means that it names no clusters.
    pub(super) scope: Option<Vec<ClusterId>>,
    /// The planes that were created under the matching grants, each with its grant's name.
    pub(super) planes: HashMap<String, ObjectName>,
    /// Whether the caller may manage planes. A kubeconfig's session may not, since it only reaches clusters.
    pub(super) may_manage: bool,
}

impl Permissions {
    pub(crate) fn check_role(&self, need: RequiredAccess) -> Result<(), Status> {
        match need {
            RequiredAccess::Role(role) if self.role < Some(role) => {
                let has =
                    self.role.map_or("none".to_owned(), |role| format!("only that of {role}"));
                let user = &self.identity.user;
                Err(Status::forbidden(format!(
                    "this needs the hub's {role} role, and {user} has {has}; the token in admin.yaml has every right"
                )))
            }
            RequiredAccess::Action(action) => self.check_action(action),
            _ => Ok(()),
        }
    }

    /// Returns the grants that allow an action. A kubeconfig's session has none, since it only reaches clusters.
    fn allowing(&self, action: GrantedAction) -> impl Iterator<Item = &Arc<Grant>> {
        self.grants
            .iter()
            .flatten()
            .filter(move |grant| self.may_manage && grant.spec.allow.contains(&action))
    }

    fn check_action(&self, action: GrantedAction) -> Result<(), Status> {
        if self.role == Some(Role::Administrator) || self.allowing(action).next().is_some() {
            return Ok(());
        }
        let word = format!("{action:?}").to_lowercase();
        Err(Status::forbidden(format!(
            "this needs the hub's administrator role, or a Grant with allow: [{word}], and {} has neither",
            self.identity.user
        )))
    }

    pub(crate) fn may_diff(&self, cluster: &Cluster) -> bool {
        let selects = |grant: &Arc<Grant>| cluster.is_selected_by(grant.spec.clusters.as_ref());
        self.role == Some(Role::Administrator)
            || self.has_in_scope(Some(cluster)) && self.allowing(GrantedAction::Diff).any(selects)
    }

    pub(crate) fn may_replay(&self, recording: &Recording) -> bool {
        let selects =
            |selector: &Selector| selector.selects(&recording.cluster, &recording.cluster_labels);
        // A session that names its clusters has no right over others, and a removed cluster has no id to check.
        self.role == Some(Role::Administrator)
            || self.scope.is_none()
                && self
                    .allowing(GrantedAction::Replay)
                    .any(|it| it.spec.clusters.as_ref().is_some_and(selects))
    }

    /// Returns the groups that the App is told of, or `None` if the caller may not open it.
    pub(crate) fn app_groups(&self, app: &ObjectName) -> Option<BTreeSet<Group>> {
        let giving =
            self.grants.iter().flatten().filter(|it| self.may_manage && it.spec.gives_app(app));
        let is_allowed = self.role == Some(Role::Administrator) || giving.clone().next().is_some();
        let groups = giving.flat_map(|grant| grant.spec.groups());
        is_allowed.then(|| groups.chain(self.identity.groups.iter().cloned()).collect())
    }

    /// Returns whether the caller may ask for a grant, or reviews the requests for one.
    pub(crate) fn takes_part_in_requests(&self) -> bool {
        !self.requestable.is_empty() || !self.reviewed.is_empty()
    }

    /// Returns a phrase that says how to ask for a grant that `fits`, if the caller could and does not hold it.
    pub(crate) fn how_to_ask(&self, fits: impl Fn(&objects::Grant) -> bool) -> Option<String> {
        let held = || self.grants.iter().flatten().filter(|grant| fits(&grant.spec));
        let missing = self
            .requestable
            .iter()
            .filter(|grant| fits(&grant.spec) && held().all(|it| it.name != grant.name));
        let names = Vec::from_iter(missing.map(|grant| grant.name.as_str()).take(5)).join("|");
        (!names.is_empty()).then(|| {
            format!("to ask for access, run: towline access request {names} --reason TEXT")
        })
    }

    fn selecting<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Arc<Grant>> {
        self.grants
            .iter()
            .flatten()
            .filter(|grant| cluster.is_selected_by(grant.spec.clusters.as_ref()))
    }

    /// Lists the names of the caller's grants that demand recording in the cluster.
    pub(super) fn recording_grants<'a>(
        &'a self,
        cluster: &'a Cluster,
    ) -> impl Iterator<Item = &'a ObjectName> {
        self.selecting(cluster)
            .filter(|grant| grant.spec.require_recording)
            .map(|grant| &grant.name)
    }

    /// Returns the first grant that gives the caller a CI environment in the cluster, and that environment.
    pub(crate) fn environment<'a>(
        &'a self,
        cluster: &'a Cluster,
    ) -> Option<(&'a Arc<Grant>, &'a EnvironmentIdentity)> {
        self.selecting(cluster).find_map(|grant| Some((grant, self.environments.get(&grant.name)?)))
    }

    pub(super) fn is_unauthorized(&self) -> bool {
        self.grants.as_ref().is_some_and(Vec::is_empty) && !self.takes_part_in_requests()
    }

    pub(super) fn has_in_scope(&self, cluster: Option<&Cluster>) -> bool {
        let id = cluster.map(|cluster| &cluster.record.id);
        self.scope.as_ref().is_none_or(|scope| id.is_some_and(|id| scope.contains(id)))
    }

    pub(crate) fn is_hub_token(&self) -> bool {
        self.grants.is_none()
    }

    /// Returns whether the caller is the hub itself. No other user can have these names.
    pub(crate) fn is_system_user(&self) -> bool {
        [User::planes, User::addons, User::environments]
            .iter()
            .any(|own| self.identity.user == own())
    }

    pub(crate) fn manages(&self, plane: &str) -> bool {
        self.may_manage && self.planes.contains_key(plane)
    }

    /// Returns the plane quotas of the caller's grants, each with its grant's name.
    pub(crate) fn plane_quotas(&self) -> Vec<(&ObjectName, &PlaneQuota)> {
        let grants = self.grants.iter().flatten().filter(|_| self.may_manage);
        grants.filter_map(|grant| Some((&grant.name, grant.spec.planes.as_deref()?))).collect()
    }

    pub(crate) fn reach(&self, cluster: &Cluster) -> Option<ReachableCluster> {
        let selecting = Vec::from_iter(self.selecting(cluster));
        let environment = self.environment(cluster).map(|(_, environment)| environment);
        let creating_grant = self.planes.get(cluster.record.name.as_str());
        if !self.has_in_scope(Some(cluster))
            || (self.grants.is_some() && selecting.is_empty() && creating_grant.is_none())
        {
            return None;
        }
        let mut groups = self.identity.groups.clone();
        for group in selecting
            .iter()
            .flat_map(|grant| grant.spec.groups())
            .chain(creating_grant.map(|_| Group::admins()))
            .chain(environment.map(|it| it.group.clone()))
        {
            if !groups.contains(&group) {
                groups.push(group);
            }
        }
        Some(ReachableCluster {
            name: cluster.record.name.clone(),
            groups,
            namespace: environment
                .map(|it| it.namespace.clone())
                .or_else(|| selecting.iter().find_map(|grant| grant.spec.namespace.clone())),
            is_environment: environment.is_some(),
            grants: selecting
                .chunk_by(|one, next| one.name == next.name)
                .map(|same| &same[0].name)
                .filter(|name| Some(*name) != creating_grant)
                .chain(creating_grant)
                .cloned()
                .collect(),
        })
    }
}

/// One caller's access to one cluster.
pub(crate) struct ClusterAccess {
    /// The identity header, which is encoded once and sent with every request.
    pub(crate) identity: HeaderValue,
    pub(crate) permissions: Arc<Permissions>,
    pub(crate) reach: ReachableCluster,
    /// A token that is cancelled when the credential is revoked, or when its grants give less than they did.
    pub(crate) ended: CancellationToken,
    /// Whether one of the grants demands that sessions are recorded.
    pub(crate) requires_recording: bool,
    pub(super) cluster: Arc<Cluster>,
}

impl ClusterAccess {
    /// Returns whether a grant that this access comes from has begun to demand recording.
    pub(super) fn evades_recording(&self, now: &Permissions) -> bool {
        !self.requires_recording
            && now.recording_grants(&self.cluster).any(|name| self.reach.grants.contains(name))
    }

    /// Returns a phrase that says how to ask for more rights in the cluster, if the caller could.
    pub(crate) fn how_to_ask(&self) -> Option<String> {
        self.permissions.how_to_ask(|grant| self.cluster.is_selected_by(grant.clusters.as_ref()))
    }

    /// Returns a warning to add to a cluster's 403, which names neither the cluster nor the groups. Returns
    /// `None` if the access comes from no grant.
    pub(crate) fn forbidden_warning(&self) -> Option<String> {
        let ReachableCluster { name, groups, grants, .. } = &self.reach;
        let groups = groups.iter().map(|group| group.as_str()).collect::<Vec<_>>().join(", ");
        let grants = grants.iter().map(ObjectName::as_str).collect::<Vec<_>>().join(", ");
        let user = &self.permissions.identity.user;
        let advice = self.how_to_ask().map(|how| format!("; {how}")).unwrap_or_default();
        (!grants.is_empty()).then(|| format!("cluster \"{name}\" refused {user}, who is there in the groups [{groups}] by the grants [{grants}]{advice}"))
    }
}
