//! What can be told of addons from their records alone.

use serde::Serialize;
use serde_json::Value;
use towline_api::{AddonName, Namespace, Period};
use towline_kube::{Client, Collection};
use towline_runtime::Failure;

use super::{HEAD_TYPE, Head, LABEL, Record, Revision, Shelf, explain, head_name, secrets};
use crate::api::{Api, Tell};
use crate::manifest::text;
use crate::{Addon, Key};

/// Every addon that has a head in `home`, by name.
pub(crate) async fn heads(
    api: &Api<'_>,
    home: &Namespace,
) -> Result<Vec<(AddonName, Result<Head, Failure>)>, Failure> {
    let mut found = std::collections::BTreeMap::new();
    let take = |secret: Value| {
        let name = text(&secret["metadata"]["labels"][LABEL]).parse().ok();
        found.extend(
            name.filter(|name| secret["metadata"]["name"] == head_name(name))
                .map(|name| (name, Head::read(&secret))),
        );
    };
    let collection = Collection::of(secrets(), Some(home.as_str())).with_field("type", HEAD_TYPE);
    api.list(&collection, take).await?.map_err(|refusal| explain(home, refusal.failure()))?;
    Ok(found.into_iter().collect())
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: AddonName,
    /// Whether a hub's agent keeps it.
    pub from_hub: bool,
    #[serde(flatten)]
    pub latest: Revision,
}

pub async fn list(
    client: &std::sync::Arc<Client>,
    home: &Namespace,
    timeout: Period,
    tell: Tell<'_>,
) -> Result<Vec<Summary>, Failure> {
    let mut all = Vec::new();
    for (name, head) in heads(&Api::new(client, timeout.duration(), tell), home).await? {
        match head {
            Ok(head) if head.latest().is_none() && head.inventory.is_some() => {
                tell(crate::Note::Warning(format!(
                    "the addon {name} is deleted, but has kept objects; see: towline addon delete {name} --dry-run"
                )));
            }
            Ok(head) => all.extend(head.latest().map(|latest| Summary {
                name,
                from_hub: head.ordered().is_some(),
                latest: latest.revision.clone(),
            })),
            Err(failure) => tell(crate::Note::Warning(failure.message)),
        }
    }
    Ok(all)
}

impl Addon {
    pub fn missing(&self) -> Failure {
        Failure::failed(format!(
            "there is no addon \"{}\" with an inventory in {}; see: towline addon list",
            self.name, self.home
        ))
    }

    /// For objects that name none. None for an addon that does not exist.
    pub async fn namespace(&self, tell: Tell<'_>) -> Result<Option<Namespace>, Failure> {
        let head = Shelf::new(&Api::of(self, tell), self).read_head().await?;
        Ok(head.and_then(|(head, _)| head.namespace().cloned()))
    }

    /// Those who are used to Helm may mean another addon, of the same name, in the namespace that they give.
    pub async fn check_is_in(&self, given: &Namespace, tell: Tell<'_>) -> Result<(), Failure> {
        let Record { head, inventory, .. } = Shelf::new(&Api::of(self, tell), self).read().await?;
        let holds = |key: &Key| key.namespace.as_deref() == Some(given.as_str());
        match head.namespace().filter(|own| *own != given && !inventory.keys().any(holds)) {
            Some(own) => Err(Failure::input(format!(
                "the addon \"{}\" is in {own}, and has nothing in {given}; a name is one addon in the whole cluster",
                self.name
            ))),
            None => Ok(()),
        }
    }

    /// The oldest first. None for an addon that does not exist.
    pub async fn history(&self, tell: Tell<'_>) -> Result<Vec<Revision>, Failure> {
        let head = Shelf::new(&Api::of(self, tell), self).read_head().await?;
        Ok(head
            .into_iter()
            .flat_map(|(head, _)| head.revisions)
            .map(|stored| stored.revision)
            .collect())
    }
}
