//! Gets one certificate, and stores it in its Secret.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use tokio::time::sleep;
use towline_api::WebUrl;
use towline_kube::{Api, ObjectKey, RetryPolicy, object_meta};
use towline_pki::{Certificate, Key};

use super::challenges::{Challenges, OrderError};
use super::{AcmeOptions, order};
use crate::controller::Controller;
use crate::order::Order;

/// The time limit for one job, besides the wait for DNS records.
pub(super) const ORDER_TIMEOUT: Duration = Duration::from_secs(180);
/// The number of hosts that Let's Encrypt allows in one certificate.
const MAX_HOSTS: usize = 100;
/// The time that the other replicas get to see a new account key.
const KEY_PROPAGATION: Duration = Duration::from_secs(1);

/// Why no certificate was obtained.
#[derive(Debug, thiserror::Error)]
pub(super) enum JobError {
    #[error("the Secret {} was not written by towline, which leaves it alone; delete it to have one issued", .0.name)]
    ForeignSecret(ObjectKey),
    #[error("cannot write the Secret {}: {cause}", .secret.name)]
    WriteSecret { secret: ObjectKey, cause: towline_kube::Error },
    #[error("the Secret {} is for over {MAX_HOSTS} hosts, the limit for one certificate", .0.name)]
    TooManyHosts(ObjectKey),
    #[error("cannot keep the account's key in {secret}: {cause}")]
    StoreAccountKey { secret: String, cause: towline_kube::Error },
    #[error(transparent)]
    GenerateAccountKey(towline_pki::Error),
    #[error(transparent)]
    Order(Box<OrderError>),
    #[error("the CA's answer is wrong: {0}")]
    BadChain(towline_pki::Error),
    #[error("it took over {ORDER_TIMEOUT:?}")]
    TimedOut,
}

/// One order, and the Secret that it is for.
pub(super) struct Job {
    pub(super) secret: ObjectKey,
    pub(super) order: Order,
    /// The `resourceVersion` of the Secret that may be replaced, or `None` if there is no Secret.
    pub(super) version: Option<String>,
    /// Whether the Secret exists and was not written by the edge.
    pub(super) is_foreign: bool,
}

impl Job {
    /// Stores `issued` in the Secret. With `None`, a dry run tests whether the Secret can be written.
    async fn write(
        &self,
        controller: &Controller,
        issuer: &WebUrl,
        issued: Option<&order::Issued>,
    ) -> Result<(), towline_kube::Error> {
        let ObjectKey { namespace, name } = &self.secret;
        let secrets = || Api::<Secret>::namespaced(controller.client(), namespace);
        let mut existing = None;
        if self.version.is_some() {
            // The Secret is read again, to keep the labels and annotations that others have added.
            existing = secrets().with_field("metadata.name", name).list().await?.pop();
        }
        let mut secret = existing.unwrap_or_else(|| Secret {
            metadata: object_meta(None, name),
            type_: Some("kubernetes.io/tls".to_owned()),
            ..Secret::default()
        });
        secret.metadata.resource_version.clone_from(&self.version);
        let annotations = secret.metadata.annotations.get_or_insert_default();
        annotations.insert("towline.dev/issued-by".to_owned(), issuer.to_string());
        let data = [
            ("tls.crt", issued.map(|issued| &issued.chain)),
            ("tls.key", issued.map(|issued| &issued.key)),
        ];
        let entry = |(key, pem): (&str, Option<&String>)| {
            (key.to_owned(), ByteString(pem.cloned().unwrap_or_default().into_bytes()))
        };
        secret.data = Some(data.map(entry).into());
        let secrets = if issued.is_some() { secrets() } else { secrets().dry_run() };
        match self.version {
            Some(_) => secrets.replace(name, &secret).await.map(drop),
            None => secrets.create(&secret).await.map(drop),
        }
    }

    /// Orders and stores the certificate, and returns its expiry time.
    pub(super) async fn run(
        &self,
        controller: &Controller,
        options: &AcmeOptions,
        challenges: &mut Challenges<'_>,
    ) -> Result<Timestamp, JobError> {
        let directory = options.directory_for(&self.order);
        let unwritable = |cause: towline_kube::Error| {
            let secret = self.secret.clone();
            match cause.is_status(StatusCode::CONFLICT) && self.version.is_none() {
                true => JobError::ForeignSecret(secret),
                false => JobError::WriteSecret { secret, cause },
            }
        };
        if self.is_foreign {
            return Err(JobError::ForeignSecret(self.secret.clone()));
        }
        if self.order.hosts.len() > MAX_HOSTS {
            return Err(JobError::TooManyHosts(self.secret.clone()));
        }
        // A CA limits how often it issues, so no certificate is ordered that could not be stored.
        self.write(controller, directory, None).await.map_err(unwritable)?;
        let account = account_key(controller).await?;
        let issued = order::issue(options, directory, &account, &self.order, challenges)
            .await
            .map_err(|error| JobError::Order(Box::new(error)))?;
        let end = Certificate::from_pem(&issued.chain).map_err(JobError::BadChain)?.not_after();
        let retry = RetryPolicy::new(Duration::from_millis(500), Duration::from_secs(5));
        retry.run(|| self.write(controller, directory, Some(&issued))).await.map_err(unwritable)?;
        Ok(end)
    }
}

/// Returns the account's key as PEM. The key is made when it is first needed.
async fn account_key(controller: &Controller) -> Result<String, JobError> {
    static MAKING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    const NAME: &str = "acme-account.key";
    let _making = MAKING.lock().await;
    let secret = controller.own_secret_api();
    let failed = |cause| JobError::StoreAccountKey { secret: secret.to_string(), cause };
    loop {
        let seen = secret.read().await.map_err(failed)?;
        if let Some(key) = seen.text(NAME) {
            return Ok(key);
        }
        let key = Key::generate().map_err(JobError::GenerateAccountKey)?.expose_pem();
        let written = secret.write("towline-edge-acme", NAME, &key, Some(&seen)).await;
        // A conflict is retried after the wait too, since the owners of hosts are in the same Secret.
        sleep(KEY_PROPAGATION).await;
        written.or_else(|error| {
            if error.is_status(StatusCode::CONFLICT) { Ok(()) } else { Err(failed(error)) }
        })?;
    }
}
