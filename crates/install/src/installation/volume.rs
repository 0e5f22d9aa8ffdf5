//! Checks that the cluster can give a part its volume.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use towline_addon::ApplyEvent;
use towline_api::ObjectName;
use towline_kube::{Api, PartialObject, Resource};
use towline_runtime::Failure;

use super::{Installation, Reporter};
use crate::views::{Volume, unless_forbidden};

const DEFAULT_CLASS_ANNOTATION: &str = "storageclass.kubernetes.io/is-default-class";

impl Installation {
    /// `alternative` is the flag with which the part needs no volume.
    pub(crate) async fn check_storage(
        &self,
        class: Option<&ObjectName>,
        alternative: &str,
        reporter: Reporter<'_>,
    ) -> Result<(), Failure> {
        let part = self.part;
        let wanted = class.map(ObjectName::as_str);
        let claims = self.api::<Volume>(Resource::of::<PersistentVolumeClaim>());
        if let Some(claim) = claims.get_optional(part.name()).await? {
            let own = claim.spec.storage_class_name.as_deref();
            if wanted.is_none() || wanted == own {
                return Ok(());
            }
            return Err(Failure::input(format!(
                "the {part}'s volume has the storage class {}, which cannot change; {}, run: towline uninstall {part} --delete-data",
                own.unwrap_or("none"),
                if claim.status.phase == "Pending" {
                    "it holds nothing yet, so to start afresh"
                } else {
                    "if it holds nothing that you need"
                }
            )));
        }
        let classes = Api::<StorageClass>::all(&self.client).view::<PartialObject>().list().await;
        let Some(classes) = unless_forbidden(classes)? else { return Ok(()) };
        let volumes = Api::<PersistentVolume>::all(&self.client).view::<Volume>().list().await;
        let Some(volumes) = unless_forbidden(volumes)? else { return Ok(()) };
        let is_wanted = |class: &PartialObject| match wanted {
            Some(name) => class.metadata.name == name,
            None => class.metadata.annotation(DEFAULT_CLASS_ANNOTATION) == Some("true"),
        };
        let fits = |volume: &Volume| {
            volume.spec.storage_class_name.as_deref().filter(|name| !name.is_empty()) == wanted
                && volume.spec.claim_ref.uid.is_none()
        };
        if classes.iter().any(is_wanted) || volumes.iter().any(fits) {
            return Ok(());
        }
        let names: Vec<_> = classes.iter().map(|class| class.metadata.name.as_str()).collect();
        let class = wanted
            .map_or("default storage class".to_owned(), |name| format!("storage class {name}"));
        let lack =
            format!("the cluster has no {class}, and no free PersistentVolume for the {part}");
        // If the cluster has no storage class at all, someone may be about to create a volume by hand.
        if names.is_empty() {
            reporter(ApplyEvent::Warning(format!(
                "{lack}; it waits until you make one, or give {alternative}"
            )));
            return Ok(());
        }
        Err(Failure::input(format!(
            "{lack}; give --storage-class one of {}, or give {alternative}",
            names.join(", ")
        )))
    }
}
