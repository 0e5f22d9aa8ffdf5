//! The Issuers and Grants that are in force. Each change produces a new [`Policy`].

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use towline_api::objects::{Kind, ObjectReference};
use towline_api::v1::{AccessRequest, PublicIssuer, RequestState};
use towline_api::{Claims, ObjectName, Status, User, objects, printable};
use towline_oidc::KeyCache;

use crate::registry::ObjectSet;

pub(crate) struct Issuer {
    pub(crate) name: ObjectName,
    pub(crate) spec: objects::Issuer,
    pub(crate) keys: Arc<KeyCache>,
}

pub(crate) struct Grant {
    pub(crate) name: ObjectName,
    pub(crate) spec: objects::Grant,
    /// A spec that matches the Grant's reviewers, if the Grant needs approval.
    pub(super) reviewers: Option<objects::Grant>,
    /// The requests that were active when the policy was made.
    approved: Vec<AccessRequest>,
}

impl Grant {
    /// Lists the forms in which the Grant holds now for a user whose claims it matches. A Grant that needs
    /// approval holds once for each of the user's active requests, and only for the clusters of that request.
    pub(super) fn in_force_for(self: &Arc<Self>, user: &User, now: Timestamp) -> Vec<Arc<Self>> {
        if self.spec.approval.is_none() {
            return vec![self.clone()];
        }
        let narrowed = |request: &AccessRequest| {
            let mut spec = self.spec.clone();
            if !request.clusters.is_empty() {
                spec.clusters = spec.clusters.map(|all| all.narrowed_to(&request.clusters));
            }
            Arc::new(Self { name: self.name.clone(), spec, reviewers: None, approved: Vec::new() })
        };
        let is_active =
            |it: &&AccessRequest| it.by.user == *user && it.state(now) == RequestState::Active;
        self.approved.iter().filter(is_active).map(narrowed).collect()
    }
}

#[derive(Default, Clone)]
pub(crate) struct Policy {
    /// Counts the changes, so that a caller knows when to compute its permissions again.
    pub(super) version: u64,
    /// For each grant's name, this lists the clusters that were made under that grant.
    owned_clusters: HashMap<String, Vec<ObjectName>>,
    issuers: BTreeMap<ObjectName, Arc<Issuer>>,
    grants: Vec<Arc<Grant>>,
}

impl Policy {
    /// Returns the policy of `objects`, which has no version yet. An unchanged Issuer keeps its fetched keys.
    pub(super) fn next(&self, objects: &ObjectSet) -> Self {
        let issuers = objects
            .specs()
            .filter_map(|(name, spec)| Some((name.clone(), self.load_issuer(name, spec)?)));
        let now = Timestamp::now();
        let grants = objects.specs::<objects::Grant>().map(|(name, spec)| {
            let requests = objects
                .state(&ObjectReference { kind: Kind::Grant, name: name.clone() })
                .requests
                .iter();
            let approved =
                requests.filter(|it| it.state(now) == RequestState::Active).cloned().collect();
            Arc::new(Grant {
                name: name.clone(),
                spec: spec.clone(),
                reviewers: spec.reviewers(),
                approved,
            })
        });
        let mut owned_clusters: HashMap<_, Vec<_>> = HashMap::new();
        for object in objects.iter() {
            if let Some(grant) = object.creating_grant() {
                owned_clusters.entry(grant.to_owned()).or_default().push(object.name().clone());
            }
        }
        Self { version: 0, owned_clusters, issuers: issuers.collect(), grants: grants.collect() }
    }

    fn load_issuer(&self, name: &ObjectName, spec: &objects::Issuer) -> Option<Arc<Issuer>> {
        let unchanged =
            self.issuers.get(name).filter(|old| old.spec.url == spec.url && old.spec.ca == spec.ca);
        let keys = unchanged
            .map_or_else(|| KeyCache::new(&spec.url, &spec.ca), |old| Ok(old.keys.clone()))
            .inspect_err(|problem| {
                tracing::error!("issuer/{name} is left out, because of its ca: {problem}")
            })
            .ok()?;
        Some(Arc::new(Issuer { name: name.clone(), spec: spec.clone(), keys }))
    }

    /// Lists the planes that were made under this grant, for as long as it allows planes.
    pub(super) fn planes_of(&self, grant: &Grant) -> impl Iterator<Item = &ObjectName> {
        let owned = self.owned_clusters.get(grant.name.as_str());
        owned.filter(|_| grant.spec.planes.is_some()).into_iter().flatten()
    }

    pub(crate) fn public_issuers(&self) -> Vec<PublicIssuer> {
        let issuers = self.issuers().map(|issuer| {
            let spec = issuer.spec.clone();
            let ca = Some(spec.ca).filter(|ca| spec.login.is_some() && !ca.is_empty());
            PublicIssuer {
                name: issuer.name.clone(),
                url: spec.url,
                audience: spec.audience,
                profile: spec.profile,
                ca,
                login: spec.login,
            }
        });
        issuers.collect()
    }

    pub(crate) fn issuers(&self) -> impl Iterator<Item = &Arc<Issuer>> {
        self.issuers.values()
    }

    pub(crate) fn issuer(&self, name: &ObjectName) -> Option<&Arc<Issuer>> {
        self.issuers.get(name)
    }

    /// Lists an issuer's grants, in the order of their names.
    pub(super) fn grants_of(&self, issuer: &Issuer) -> impl Iterator<Item = &Arc<Grant>> {
        self.grants.iter().filter(|grant| grant.spec.issuer == issuer.name)
    }

    /// Lists the grants that a holder of these claims reviews the requests for.
    pub(super) fn reviewed_by(&self, issuer: &Issuer, claims: &Claims) -> Vec<ObjectName> {
        let is_reviewer =
            |it: &objects::Grant| it.issuer == issuer.name && it.matches(&issuer.spec, claims);
        let reviewed =
            self.grants.iter().filter(|grant| grant.reviewers.as_ref().is_some_and(is_reviewer));
        reviewed.map(|grant| grant.name.clone()).collect()
    }

    /// Returns the earliest time after `time` at which an approved request ends.
    pub(super) fn next_end(&self, time: Timestamp) -> Option<Timestamp> {
        let ends = self.grants.iter().flat_map(|grant| &grant.approved).filter_map(|it| it.ends);
        ends.filter(|end| *end > time).min()
    }

    /// Returns the Issuer that a token with these claims says it is from.
    pub(super) fn issuer_of(&self, claims: &Claims) -> Result<Arc<Issuer>, Status> {
        if let Some(issuer) = self.issuers().find(|issuer| issuer.spec.is_named_in(claims)) {
            return Ok(issuer.clone());
        }
        let url = claims.one("iss").unwrap_or_default();
        let wanted: Vec<_> = self
            .issuers()
            .filter(|issuer| issuer.spec.url.is(url))
            .map(|issuer| issuer.spec.audience.as_str())
            .collect();
        Err(Status::unauthorized(match wanted.is_empty() {
            true => format!(
                "the token's issuer \"{}\" is not an Issuer of this hub",
                printable(url, 200)
            ),
            false => format!(
                "the token's audience is \"{}\", and must be \"{}\"",
                printable(&claims.all("aud").join(", "), 200),
                wanted.join("\" or \"")
            ),
        }))
    }
}
