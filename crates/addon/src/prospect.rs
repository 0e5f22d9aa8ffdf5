//! What an apply would do, worked out with no write. Apply, diff and status all start here.

use std::collections::HashMap;

use towline_api::{Fingerprint, Namespace, Nonce};
use towline_runtime::Failure;

use crate::api::Api;
use crate::marks::Owner;
use crate::plan::{Plan, Planner, Sightings};
use crate::prepare::{Inputs, Prepared, prepare};
use crate::shelf::{Record, RevisionState};
use crate::survey::survey;
use crate::want::Want;
use crate::{Addon, Manifest, Rules};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Apply,
    Rollback(u32),
    /// For this revision of an Addon.
    Hub(Fingerprint),
    /// Its manifests are the hooks to run.
    Delete,
}

/// What an addon should be.
pub struct Release {
    pub manifests: Vec<Manifest>,
    /// For those that name none.
    pub namespace: Namespace,
    pub occasion: Occasion,
}

pub(crate) struct Prospect {
    pub(crate) me: Owner,
    pub(crate) record: Record,
    pub(crate) wants: Vec<Want>,
    pub(crate) inputs: Inputs,
    pub(crate) sightings: Sightings,
    pub(crate) plan: Plan,
    pub(crate) nonce: Nonce,
    /// Of the release.
    pub(crate) digest: Fingerprint,
    /// Helm's name for what happens. None if the release is the latest revision, and was applied whole.
    pub(crate) event: Option<&'static str>,
}

impl Occasion {
    pub(crate) fn origin(self) -> String {
        match self {
            Self::Apply => "apply".to_owned(),
            Self::Rollback(number) => format!("rollback to {number}"),
            Self::Hub(revision) => format!("hub revision {revision}"),
            Self::Delete => "delete".to_owned(),
        }
    }

    /// Why an object is deleted.
    pub(crate) fn reason(self) -> &'static str {
        if self == Self::Delete { "its addon is deleted" } else { "it is no longer in the addon" }
    }
}

impl Release {
    /// The order of its objects does not count.
    fn digest(&self) -> Fingerprint {
        let mut each: Vec<_> = self
            .manifests
            .iter()
            .map(|manifest| towline_pki::fingerprint(manifest.value.to_string().as_bytes()))
            .collect();
        each.sort();
        towline_pki::fingerprint(format!("{} {each:?}", self.namespace).as_bytes())
    }
}

impl Prospect {
    pub(crate) async fn of(
        api: &Api<'_>,
        addon: &Addon,
        mut record: Record,
        release: &Release,
        rules: &Rules,
    ) -> Result<Self, Failure> {
        let Prepared { wants, inputs } =
            prepare(api, addon, release, record.head.salt, rules).await?;
        // A version that was served before is tried first, since the new one may come with this very apply.
        let recorded = record.inventory.iter().map(|(key, entry)| (key, &entry.resource));
        let targets: HashMap<_, _> =
            wants.iter().map(|want| (&want.key, &want.resource)).chain(recorded).collect();
        let (sightings, moved) = survey(api, &Vec::from_iter(targets)).await?;
        for entry in record.inventory.values_mut() {
            moved
                .get(&entry.resource)
                .into_iter()
                .for_each(|served| entry.resource = served.clone());
        }
        let digest = release.digest();
        let is_applied = record.head.latest().is_some_and(|latest| {
            latest.digest == digest && latest.revision.state == RevisionState::Applied
        });
        let event = match release.occasion {
            Occasion::Delete => Some("delete"),
            _ if is_applied => None,
            _ if !record.head.is_installed => Some("install"),
            Occasion::Rollback(_) => Some("rollback"),
            _ => Some("upgrade"),
        };
        let (me, nonce) = (Owner::new(&addon.home, &addon.name), towline_pki::random());
        let planner = Planner {
            me: &me,
            rules,
            sightings: &sightings,
            nonce,
            event: event.filter(|_| !rules.no_hooks),
        };
        let plan = planner.plan(&wants, &record.inventory);
        Ok(Self { me, record, wants, inputs, sightings, plan, nonce, digest, event })
    }
}
