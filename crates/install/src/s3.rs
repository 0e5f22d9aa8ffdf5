//! Implements `towline install s3`.

use futures_util::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Map, Value};
use towline_api::Namespace;
use towline_kube::{Api, PartialObject, Resource};
use towline_ready::{ObjectSelection, WaitCriteria};
use towline_runtime::Failure;

use crate::installation::{Installation, Reporter, Target, restart_if_not_serving};
use crate::installer::Installer;
use crate::manifests::s3::{build, master_key_secret};
use crate::options::{OptionChanges, S3Options};
use crate::part::Part;

/// One run of `towline install s3`.
pub struct S3Installer {
    /// This run's changes to the stored options.
    pub changes: OptionChanges,
    /// Takes over existing objects that `towline install` did not create.
    pub adopt: bool,
}

/// The result of installing an S3 service.
pub struct InstalledS3 {
    /// The namespace in which the service runs.
    pub namespace: Namespace,
    /// The StorageClass for claims, if the service serves this cluster's.
    pub storage_class: Option<String>,
    /// The Secret that holds the master key.
    pub master_key_secret: String,
}

impl Installer for S3Installer {
    const PART: Part = Part::S3;

    fn objects(
        &self,
        namespace: &Namespace,
        earlier: Option<&Map<String, Value>>,
    ) -> Result<Vec<Value>, Failure> {
        Ok(build(namespace, &self.options(earlier)?))
    }
}

impl S3Installer {
    fn options(&self, earlier: Option<&Map<String, Value>>) -> Result<S3Options, Failure> {
        let options: S3Options = self.changes.merged_over(earlier.unwrap_or(&Map::new()))?;
        options.check()?;
        let had_volume = earlier.is_some_and(|earlier| !earlier.contains_key("databaseSecret"));
        // The service makes a store on its volume only if it is first started with no other store.
        let has_had_other_store = earlier.is_some_and(|earlier| {
            ["store", "storeVolume"].iter().any(|name| earlier.contains_key(*name))
        });
        if had_volume && options.database_secret.is_some() && !has_had_other_store {
            return Err(Failure::input(
                "with --database-secret the service loses its volume; first add another store with --store, and run: towline s3 store drain local --wait",
            ));
        }
        Ok(options)
    }

    /// Installs or updates the service, and waits until it is ready.
    pub fn install<'a>(
        &'a self,
        target: &'a Target,
        reporter: Reporter<'a>,
    ) -> LocalBoxFuture<'a, Result<InstalledS3, Failure>> {
        Box::pin(async move {
            let installation = target.find(Self::PART).await?;
            let mut options = self.options(installation.earlier_options(self).await?.as_ref())?;
            let before = installation.workload().await?;
            installation.check_pod(&options.pod, reporter).await?;
            check_references(&installation, &mut options).await?;
            if options.database_secret.is_none() {
                installation
                    .check_storage(options.storage_class.as_ref(), "--database-secret", reporter)
                    .await?;
            }
            restart_if_not_serving(&mut options.pod, before.as_ref());
            installation
                .roll_out(
                    build(&installation.namespace, &options),
                    before.as_ref(),
                    self.adopt,
                    reporter,
                )
                .await?;
            let storage_class = (!options.no_claims).then(|| options.claim_class());
            if let Some(name) = &storage_class {
                wait_for_class(&installation, name, reporter).await?;
            }
            Ok(InstalledS3 {
                namespace: installation.namespace,
                storage_class,
                master_key_secret: master_key_secret(),
            })
        })
    }
}

/// Fails if a Secret or a volume that the options name is missing, since the pod would wait for it in silence.
async fn check_references(
    installation: &Installation,
    options: &mut S3Options,
) -> Result<(), Failure> {
    for (flag, name, key) in [
        ("--database-secret", &options.database_secret, "url"),
        ("--fleet-secret", &options.fleet_secret, "kubeconfig"),
    ] {
        if let Some(name) = name {
            installation.check_secret(flag, name, &[key]).await?;
        }
    }
    options.has_tls_ca = match &options.tls_secret {
        Some(name) => installation
            .check_secret("--tls-secret", name, &["tls.crt", "tls.key"])
            .await?
            .text("ca.crt")
            .is_some_and(|pem| !pem.trim().is_empty()),
        None => false,
    };
    let claims = installation.api::<PartialObject>(Resource::of::<PersistentVolumeClaim>());
    for name in options.store_volume.iter().flatten() {
        if !claims.exists(name.as_str()).await? {
            return Err(Failure::input(format!(
                "--store-volume: there is no PersistentVolumeClaim {name} in {}",
                installation.namespace
            )));
        }
    }
    Ok(())
}

/// Waits for the StorageClass, which the service creates after the CRDs. A claim can then be applied.
async fn wait_for_class(
    installation: &Installation,
    name: &str,
    reporter: Reporter<'_>,
) -> Result<(), Failure> {
    if Api::<StorageClass>::all(&installation.client).exists(name).await? {
        return Ok(());
    }
    let class = ObjectSelection::Selected {
        labels: None,
        fields: Some(format!("metadata.name={name}")),
        min_count: 1,
    };
    installation
        .wait(Resource::of::<StorageClass>(), class, WaitCriteria::default(), reporter)
        .await
        .map(drop)
}
