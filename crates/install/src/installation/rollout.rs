//! Applies a part's objects and waits for its pods. A change that fails is rolled back.

use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;
use towline_addon::{
    Action, ApplyEvent, ApplyOptions, Audience, Change, Manifest, ObjectId, Release, Trigger,
};
use towline_kube::Api;
use towline_runtime::Failure;

use super::readiness::RolloutError;
use super::{Installation, Reporter};
use crate::manifests;
use crate::options::PodOptions;
use crate::part::Part;
use crate::views::{Workload, unless_forbidden};

/// Forces new pods if none is ready. Failed pods back off ever longer, and a rerun should not wait for them.
pub(crate) fn restart_if_not_serving(pod: &mut PodOptions, workload: Option<&Workload>) {
    if workload.is_some_and(|workload| !workload.is_serving()) {
        pod.restarted_at = Some(format!("{:.0}", Timestamp::now()));
    }
}

impl Installation {
    /// Creates the namespace. It is not part of the addon, because it holds the inventory, and perhaps the
    /// user's own objects.
    async fn create_namespace(&self, reporter: Reporter<'_>) -> Result<(), Failure> {
        let api = Api::<Namespace>::all(&self.client);
        if unless_forbidden(api.exists(self.namespace.as_str()).await)? != Some(false) {
            return Ok(());
        }
        let namespace = manifests::namespace(self.part, &self.namespace);
        match api.create(&namespace).await {
            Err(error) if !error.is_status(StatusCode::CONFLICT) => return Err(error.into()),
            _ => reporter(ApplyEvent::Change(Change {
                object: ObjectId { namespace: None, ..Manifest::from(namespace).key("") },
                action: Action::Created,
                reason: None,
            })),
        }
        Ok(())
    }

    /// Applies the objects and waits for the pods. `before` is the part's workload before this run, if it had
    /// one.
    pub(crate) async fn roll_out(
        &self,
        mut objects: Vec<Value>,
        before: Option<&Workload>,
        adopt: bool,
        reporter: Reporter<'_>,
    ) -> Result<(), RolloutError> {
        self.check_adoption(before, &objects).await?;
        towline_kube::openshift::remove_fixed_ids(&self.client, &mut objects)
            .await
            .map_err(Failure::from)?;
        self.create_namespace(reporter).await?;
        let addon = self.addon();
        let apply_options =
            ApplyOptions { adopt, audience: Audience::InstallCommand, ..ApplyOptions::default() };
        let is_new_image = before.and_then(Workload::image)
            != Workload::among(&objects).as_ref().and_then(Workload::image);
        let manifests = objects.into_iter().map(Manifest::from).collect();
        let release = Release::new(manifests, self.namespace.clone(), Trigger::Apply);
        let earlier = addon
            .history(reporter)
            .await?
            .pop()
            .map(|revision| revision.number)
            .filter(|_| before.is_some_and(Workload::is_serving));
        let (is_changed, result) = match addon.apply(&release, &apply_options, reporter).await {
            Ok(applied) => (Some(applied.revision) != earlier, self.until_ready(reporter).await),
            Err(failure) => (
                addon
                    .history(reporter)
                    .await
                    .is_ok_and(|all| all.last().map(|last| last.number) != earlier),
                Err(failure.into()),
            ),
        };
        let Err(mut error) = result else { return Ok(()) };
        let has_no_image = error.unready_pod.as_ref().is_some_and(|pod| pod.has_unusable_image());
        let mut hints = Vec::new();
        if has_no_image {
            hints.push("check --image and --image-pull-secret".to_owned());
        }
        match earlier.filter(|_| is_changed) {
            // A newer hub that has started may have changed its database's format.
            Some(_) if self.part == Part::Hub && is_new_image && !has_no_image => {
                hints.push(
                    "the change is not undone, since the new image may have upgraded the database"
                        .to_owned(),
                );
            }
            Some(number) => {
                let undo = async {
                    addon
                        .apply(
                            &addon.rollback_release(Some(number), reporter).await?,
                            &apply_options,
                            reporter,
                        )
                        .await?;
                    self.until_ready(reporter).await
                };
                hints.push(match undo.await {
                    Ok(()) => {
                        format!("the change is undone, and the {} serves as before", self.part)
                    }
                    Err(second) => format!("undoing the change failed too: {}", second.failure),
                });
            }
            None if before.is_none() => {
                hints.push("a rerun keeps these options, unless --unset drops one".to_owned())
            }
            None if earlier.is_none() => {
                hints.push("nothing is undone, since no earlier revision was serving".to_owned())
            }
            None => {}
        }
        for hint in hints {
            error.failure.message += &format!("; {hint}");
        }
        Err(error)
    }
}
