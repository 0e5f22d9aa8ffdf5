//! The Issuers and Grants that are in force. A change makes a new one.

use std::collections::BTreeMap;
use std::sync::Arc;

use towline_api::objects::{self, Object, Spec};
use towline_api::{Claims, ObjectName, Status, printable};
use towline_oidc::Keys;
use towline_store::ObjectRecord;

pub(crate) struct Issuer {
    pub(crate) name: ObjectName,
    pub(crate) spec: objects::Issuer,
    pub(crate) keys: Arc<Keys>,
}

pub(crate) struct Grant {
    pub(crate) name: ObjectName,
    pub(crate) spec: objects::Grant,
}

#[derive(Default)]
pub(crate) struct Policy {
    /// Counts the changes, so that a caller knows when to work out its standing again.
    pub(super) version: u64,
    /// By their ids in the store, and so by kind and name.
    objects: BTreeMap<String, Arc<Object>>,
    issuers: BTreeMap<ObjectName, Arc<Issuer>>,
    grants: Vec<Arc<Grant>>,
}

impl Policy {
    pub(super) fn after(&self, touched: Option<Vec<String>>, records: Vec<ObjectRecord>) -> Self {
        let mut objects = if touched.is_some() { self.objects.clone() } else { BTreeMap::new() };
        for id in touched.iter().flatten() {
            objects.remove(id);
        }
        for ObjectRecord { id, object } in records {
            match object {
                Ok(object) => objects.insert(id, Arc::new(object)),
                Err(flaw) => {
                    tracing::error!(
                        "{} is left out, since this release cannot read it: {flaw}",
                        printable(&id, 300)
                    );
                    objects.remove(&id)
                }
            };
        }
        let (mut issuers, mut grants) = (BTreeMap::new(), Vec::new());
        for object in objects.values() {
            let name = object.name().clone();
            match &object.spec {
                Spec::Grant(spec) => grants.push(Arc::new(Grant { name, spec: spec.clone() })),
                Spec::Addon(_) | Spec::Plane(_) | Spec::Extension(_) => {}
                Spec::Issuer(spec) => {
                    let kept = self
                        .issuers
                        .get(&name)
                        .filter(|old| (&old.spec.url, &old.spec.ca) == (&spec.url, &spec.ca));
                    match kept
                        .map_or_else(|| Keys::new(&spec.url, &spec.ca), |old| Ok(old.keys.clone()))
                    {
                        Ok(keys) => drop(issuers.insert(
                            name.clone(),
                            Arc::new(Issuer { name, spec: spec.clone(), keys }),
                        )),
                        Err(problem) => tracing::error!(
                            "issuer/{name} is left out, because of its ca: {problem}"
                        ),
                    }
                }
            }
        }
        Self { version: self.version + 1, objects, issuers, grants }
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values().map(Arc::as_ref)
    }

    pub(crate) fn object(&self, kind: objects::Kind, name: &str) -> Option<&Object> {
        self.objects.get(&format!("{kind}/{name}")).map(Arc::as_ref)
    }

    /// The names of the planes that were made under this grant, while it allows any.
    pub(super) fn planes_of(&self, grant: &Grant) -> impl Iterator<Item = &ObjectName> {
        let planes = self
            .objects
            .range("plane/".to_owned().."plane0".to_owned())
            .take_while(|_| grant.spec.planes.is_some());
        planes
            .filter(|(_, plane)| plane.maker() == Some(grant.name.as_str()))
            .map(|(_, plane)| plane.name())
    }

    pub(crate) fn issuers(&self) -> impl Iterator<Item = &Arc<Issuer>> {
        self.issuers.values()
    }

    pub(crate) fn issuer(&self, name: &ObjectName) -> Option<&Arc<Issuer>> {
        self.issuers.get(name)
    }

    /// By name.
    pub(super) fn grants_of(&self, issuer: &Issuer) -> impl Iterator<Item = &Arc<Grant>> {
        self.grants.iter().filter(|grant| grant.spec.issuer == issuer.name)
    }

    /// The one that a token with these claims says it is from.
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
