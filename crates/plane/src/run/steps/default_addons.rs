//! Applies or deletes a plane's optional addons: its pod network, its storage, and the rights of the
//! extensions that provide its workers.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};

use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, json};
use towline_addon::{Addon, ApplyOptions, Audience};
use towline_api::Image;
use towline_api::objects::{self, Capability, DefaultAddons, Extension};
use towline_kube::{Api, PartialObject};

use crate::addons::{self, render_template, report_waits};
use crate::error::StepError;
use crate::flow::Reporter;
use crate::run::FlowRun;
use crate::state::Plane;

const FLANNEL: &str = "ghcr.io/flannel-io/flannel:v0.28.11";
const LOCAL_PATH: &str = "docker.io/rancher/local-path-provisioner:v0.0.37";
const BUSYBOX: &str = "docker.io/library/busybox:1.37.0";
const STORAGE_CLASS: &str = "towline-local";
const IS_DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

fn image<'a>(chosen: Option<&'a Image>, default: &'a str) -> &'a str {
    chosen.map_or(default, Image::as_str)
}

fn flannel(spec: &objects::Plane, api: SocketAddrV4) -> Result<Vec<Value>, StepError> {
    render_template(
        include_str!("../../flannel.yaml"),
        &[
            ("IMAGE", &image(spec.images.flannel.as_ref(), FLANNEL)),
            ("PODS", &spec.networks.pods),
            ("CNI_CONFIG", &DefaultAddons::CNI_CONFIG),
            ("NETWORK_STATE", &DefaultAddons::NETWORK_STATE),
            ("BRIDGE", &DefaultAddons::BRIDGE),
            ("OWN_NETWORK_LABEL", &DefaultAddons::OWN_NETWORK_LABEL),
            ("API_HOST", api.ip()),
            ("API_PORT", &api.port()),
        ],
    )
}

fn local_path(
    spec: &objects::Plane,
    api: SocketAddrV4,
    is_default: bool,
) -> Result<Vec<Value>, StepError> {
    render_template(
        include_str!("../../local-path.yaml"),
        &[
            ("IMAGE", &image(spec.images.local_path.as_ref(), LOCAL_PATH)),
            ("HELPER_IMAGE", &image(spec.images.busybox.as_ref(), BUSYBOX)),
            ("VOLUMES", &DefaultAddons::VOLUMES),
            ("IS_DEFAULT", &is_default),
            ("API_HOST", api.ip()),
            ("API_PORT", &api.port()),
        ],
    )
}

impl FlowRun<'_> {
    pub(super) async fn addon(&self, name: &str) -> Result<Addon, StepError> {
        Ok(Addon {
            client: self.hub.client(&self.plane().name).await?,
            name: name.parse().map_err(StepError::permanent)?,
            inventory_namespace: (towline_addon::INVENTORY_NAMESPACE.parse())
                .map_err(StepError::permanent)?,
            timeout: self.context.step_timeout,
        })
    }

    /// Applies an addon's objects, or deletes the addon if there are none.
    async fn set_addon(
        &self,
        addon: &Addon,
        objects: Option<Vec<Value>>,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        if let Some(objects) = objects {
            return addons::apply(addon, objects, reporter).await;
        }
        let options = ApplyOptions { audience: Audience::Internal, ..ApplyOptions::default() };
        addon.delete(&options, &report_waits(reporter)).await?;
        Ok(())
    }

    /// Whether the plane should have a default addon. If the spec does not say, only a new plane gets the
    /// addon, since an existing plane may have another network or storage.
    async fn is_wanted(&self, addon: &Addon, switch: Option<bool>) -> Result<bool, StepError> {
        match switch {
            Some(is_on) => Ok(is_on),
            None if self.plane().status.awaits_default_addons => Ok(true),
            None => Ok(addon.namespace(&drop).await?.is_some()),
        }
    }

    async fn set_network(
        &self,
        api: SocketAddrV4,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let spec = self.plane().spec;
        let addon = self.addon("towline-flannel").await?;
        let is_wanted = self.is_wanted(&addon, spec.addons.network).await?;
        self.set_addon(&addon, is_wanted.then(|| flannel(&spec, api)).transpose()?, reporter).await
    }

    async fn set_storage(
        &self,
        api: SocketAddrV4,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let spec = self.plane().spec;
        let addon = self.addon("towline-local-path").await?;
        if !self.is_wanted(&addon, spec.addons.storage).await? {
            return self.set_addon(&addon, None, reporter).await;
        }
        let classes = Api::<StorageClass>::all(&addon.client).view::<PartialObject>();
        let has_other_default = classes.list().await?.iter().any(|class| {
            class.metadata.name != STORAGE_CLASS
                && class.metadata.annotation(IS_DEFAULT_CLASS) == Some("true")
        });
        self.set_addon(&addon, Some(local_path(&spec, api, !has_other_default)?), reporter).await
    }

    async fn set_extension_rights(&self, reporter: Reporter<'_>) -> Result<(), StepError> {
        let Plane { spec, status, .. } = self.plane();
        // An extension that the spec no longer requires needs its rights to remove its nodes.
        let required = spec.extensions.iter().map(|required| &required.name);
        let subjects: Vec<_> = BTreeSet::from_iter(required.chain(status.orders.keys()))
            .into_iter()
            .filter(|name| {
                self.hub.extension(name).is_some_and(|found| found.provides == Capability::Workers)
            })
            .filter_map(Extension::group)
            .map(|group| json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": group}))
            .collect();
        let template = include_str!("../../worker-extensions.yaml");
        let objects = (!subjects.is_empty())
            .then(|| render_template(template, &[("SUBJECTS", &json!(subjects))]))
            .transpose()?;
        self.set_addon(&self.addon("towline-worker-extensions").await?, objects, reporter).await
    }

    pub(crate) async fn apply_default_addons(
        &self,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError> {
        let status = self.plane().status;
        let address = status.advertised().unwrap_or(Ipv4Addr::LOCALHOST);
        let api = SocketAddrV4::new(address, status.ports.map_or(0, |ports| ports.api));
        // No apply is cancelled for another's failure, since it would leave its addon locked.
        let (network, storage, rights) = tokio::join!(
            self.set_network(api, reporter),
            self.set_storage(api, reporter),
            self.set_extension_rights(reporter),
        );
        network.and(storage).and(rights)?;
        self.update(|status| status.awaits_default_addons = false);
        Ok(())
    }
}
