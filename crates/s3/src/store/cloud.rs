//! A store in S3, Azure Blob Storage or Google Cloud Storage.

use std::ops::Range;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::time::timeout;
use towline_runtime::files;

use super::{FileInfo, Result, StoreError};
use crate::limits;
use crate::names::StoreName;
use crate::store_url::{CloudPlace, Provider};

pub(super) struct Cloud {
    client: Box<dyn ObjectStore>,
    root: Path,
}

/// Returns the settings of a store's client, under `object_store`'s names. A later setting overrides an
/// earlier one.
///
/// A store that has variables of its own uses only those, so that two accounts are never mixed.
fn settings(
    name: &StoreName,
    place: &CloudPlace,
    environment: &[(String, String)],
) -> Vec<(String, String)> {
    let vendor = match place.provider {
        Provider::S3 => "AWS_",
        Provider::Azure => "AZURE_",
        Provider::Google => "GOOGLE_",
    };
    let with_prefix = |prefix: &str| -> Vec<(String, String)> {
        let variables = environment.iter().filter(|(_, value)| !value.trim().is_empty());
        let matching = variables.filter_map(|(variable, value)| {
            let setting = variable.strip_prefix(prefix).filter(|rest| rest.starts_with(vendor))?;
            Some((setting.to_lowercase(), value.trim().to_owned()))
        });
        matching.collect()
    };
    let own = format!("TOWLINE_STORE_{}_", name.as_str().to_uppercase().replace(['-', '.'], "_"));
    let mut all = Some(with_prefix(&own)).filter(|own| !own.is_empty()).unwrap_or(with_prefix(""));
    for (option, value) in &place.options {
        let setting = match (option.as_str(), place.provider) {
            ("account", _) => "account_name",
            ("endpoint", Provider::Google) => "base_url",
            ("endpoint", Provider::S3) => "aws_endpoint_url_s3",
            (other, _) => other,
        };
        all.push((setting.to_owned(), value.clone()));
    }
    all
}

fn configure<B, K: FromStr>(
    builder: B,
    settings: &[(String, String)],
    with_config: fn(B, K, String) -> B,
) -> B {
    settings.iter().fold(builder, |builder, (name, value)| match name.parse() {
        Ok(key) => with_config(builder, key, value.clone()),
        // The environment has many variables of a cloud that are meant for other programs.
        Err(_) => builder,
    })
}

fn client_options(settings: &[(String, String)]) -> Result<ClientOptions> {
    // Plain HTTP is used only with an endpoint that says so. Data is encrypted before it leaves.
    let mut options = ClientOptions::new().with_allow_http(true);
    for (_, path) in settings.iter().filter(|(name, _)| name == "aws_ca_bundle") {
        for certificate in files::read_certificates(path.as_ref())? {
            let certificate = object_store::Certificate::from_der(certificate.der())?;
            options = options.with_root_certificate(certificate);
        }
    }
    Ok(options)
}

impl Cloud {
    /// Makes the client, without sending anything. `own` is the service's folder.
    pub(super) fn new(name: &StoreName, place: &CloudPlace, own: &str) -> Result<Self> {
        let environment = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let settings = settings(name, place, &environment.collect::<Vec<_>>());
        let options = client_options(&settings)?;
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(10),
            ..RetryConfig::default()
        };
        towline_pki::install_default_provider();
        let client: Box<dyn ObjectStore> = match place.provider {
            Provider::S3 => {
                let builder = AmazonS3Builder::new().with_client_options(options).with_retry(retry);
                let builder = configure(builder, &settings, AmazonS3Builder::with_config);
                Box::new(
                    builder
                        .with_bucket_name(&place.bucket)
                        .with_disable_bulk_delete(true)
                        .build()?,
                )
            }
            Provider::Azure => {
                let builder =
                    MicrosoftAzureBuilder::new().with_client_options(options).with_retry(retry);
                let builder = configure(builder, &settings, MicrosoftAzureBuilder::with_config);
                Box::new(builder.with_container_name(&place.bucket).build()?)
            }
            Provider::Google => {
                let builder =
                    GoogleCloudStorageBuilder::new().with_client_options(options).with_retry(retry);
                let builder = configure(builder, &settings, GoogleCloudStorageBuilder::with_config);
                Box::new(builder.with_bucket_name(&place.bucket).build()?)
            }
        };
        Ok(Self { client, root: Path::from(place.prefix.as_str()).join(own) })
    }

    fn path(&self, name: &str) -> Path {
        name.split('/').fold(self.root.clone(), Path::join)
    }

    pub(super) async fn put(&self, name: &str, pieces: Vec<Bytes>) -> Result<()> {
        self.client.put(&self.path(name), pieces.into_iter().collect()).await?;
        Ok(())
    }

    pub(super) async fn read(&self, name: &str, range: Option<Range<u64>>) -> Result<Vec<u8>> {
        let path = self.path(name);
        let content = match range {
            Some(range) => self.client.get_range(&path, range).await?,
            None => self.client.get(&path).await?.bytes().await?,
        };
        Ok(content.into())
    }

    pub(super) async fn info(&self, name: &str) -> Result<FileInfo> {
        let found = self.client.head(&self.path(name)).await?;
        Ok(FileInfo { size: found.size, modified: SystemTime::from(found.last_modified).into() })
    }

    pub(super) async fn delete(&self, name: &str) -> Result<()> {
        match self.client.delete(&self.path(name)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            result => Ok(result?),
        }
    }

    pub(super) async fn list(&self, name: &str, after: &str) -> Result<Vec<String>> {
        let folder = self.path(name);
        let mut files = match after {
            "" => self.client.list(Some(&folder)),
            _ => self.client.list_with_offset(Some(&folder), &folder.clone().join(after)),
        };
        let mut names = Vec::new();
        while let Some(file) = timeout(limits::STORE_TIME, files.try_next())
            .await
            .map_err(|_| StoreError::TimedOut)??
        {
            names.extend(file.location.filename().map(str::to_owned));
        }
        Ok(names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store_url::{Place, StoreUrl};

    #[test]
    fn a_store_with_its_own_variables_gets_no_others() {
        let url: StoreUrl = "s3://bucket?region=eu".parse().unwrap();
        let Place::Cloud(place) = &url.place else { panic!() };
        let environment = [
            ("AWS_ACCESS_KEY_ID", "shared"),
            ("AWS_SESSION_TOKEN", "shared"),
            ("TOWLINE_STORE_OFF_SITE_AWS_ACCESS_KEY_ID", "own\n"),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()));
        let values = |name: &str| {
            let all = settings(&name.parse().unwrap(), place, &environment);
            Vec::from_iter(all.into_iter().map(|(_, value)| value))
        };
        assert_eq!(values("off-site"), ["own", "eu"]);
        assert_eq!(values("off"), ["shared", "shared", "eu"]);
    }
}
