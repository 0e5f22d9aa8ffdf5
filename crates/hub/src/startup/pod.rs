//! What a hub in a pod gets from its own cluster: its addresses, its secret, and a Secret for the
//! administrator's config.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::core::v1::Service;
use towline_api::{Domain, HubUrl, ObjectName};
use towline_kube::{
    Api, Client, ConfigSource, RetryPolicy, RetryingReader, SecretRef, ServiceAddresses,
    cluster_domain,
};
use towline_pki::Passphrase;
use towline_runtime::Failure;

use crate::storage::HubStorage;

const INTERVAL: Duration = Duration::from_secs(1);
/// The number of intervals between reads of the admin Secret, in case someone has emptied it.
const RECHECK_EVERY: u32 = 30;
/// How long start-up waits for the cluster's domain, which the hub can do without.
const DOMAIN_TIMEOUT: Duration = Duration::from_secs(20);
const MANAGER: &str = "towline-hub";

/// The objects, all in the pod's namespace, that a hub in a pod uses. The default names none.
#[derive(Default)]
pub struct PodOptions {
    /// The Service that gives the hub its default URL and the other names in its certificate.
    pub service: Option<ObjectName>,
    /// The Secret to which the hub publishes the administrator's config.
    pub admin_secret: Option<ObjectName>,
    /// The Secret that holds the replicas' shared secret. The first replica fills it in.
    pub seal_secret: Option<ObjectName>,
    /// The cluster's DNS domain. With `None`, the hub detects the domain.
    pub cluster_domain: Option<Domain>,
}

pub(crate) struct Pod {
    client: Arc<Client>,
    options: PodOptions,
}

/// Retries `call` until it finds a value, or fails with an error that is not transient.
async fn retry_until_found<T>(
    what: &str,
    call: impl AsyncFn() -> Result<Option<T>, towline_kube::Error>,
) -> Result<T, Failure> {
    let mut attempts = RetryPolicy::new(INTERVAL, INTERVAL).attempts();
    let mut logged = None;
    loop {
        let cause = match call().await {
            Ok(Some(value)) => return Ok(value),
            Ok(None) => String::new(),
            Err(error)
                if attempts.should_retry(Some(&error)) || error.is_status(StatusCode::CONFLICT) =>
            {
                format!(": {error}")
            }
            Err(error) => return Err(Failure::access(format!("cannot get {what}: {error}"))),
        };
        if logged.replace(cause.clone()) != Some(cause.clone()) {
            tracing::info!("waiting for {what}{cause}");
        }
        attempts.wait().await;
    }
}

impl Pod {
    /// Connects to the pod's cluster. Returns `None` if the options name no object.
    pub(crate) async fn open(options: PodOptions) -> Result<Option<Self>, Failure> {
        if options.service.is_none()
            && options.admin_secret.is_none()
            && options.seal_secret.is_none()
        {
            return Ok(None);
        }
        let client = Client::new(ConfigSource::Pod).await.map_err(|error| {
            Failure::input(format!(
                "--service, --admin-secret and --seal-secret are for a hub in a pod: {error}"
            ))
        })?;
        Ok(Some(Self { client: Arc::new(client), options }))
    }

    fn secret<'a>(&'a self, name: &'a Option<ObjectName>) -> Option<SecretRef<'a>> {
        name.as_ref()
            .map(|name| SecretRef::new(&self.client, self.client.namespace(), name.as_str()))
    }

    /// Returns the replicas' shared secret, if a Secret is named for it. The first replica to ask generates
    /// the secret.
    pub(crate) async fn shared_secret(&self) -> Result<Option<Passphrase>, Failure> {
        let Some(secret) = self.secret(&self.options.seal_secret) else { return Ok(None) };
        let agree = async || {
            let found = secret.read().await?;
            if let Some(text) = found.text("secret") {
                return Ok(Some(text));
            }
            let made = Passphrase::generate().expose().to_owned();
            secret.write(MANAGER, "secret", &made, Some(&found)).await?;
            tracing::warn!("made {secret}; the database is of no use without it");
            Ok(Some(made))
        };
        let text = retry_until_found(&secret.to_string(), agree).await?;
        text.parse()
            .map(Some)
            .map_err(|problem| Failure::input(format!("cannot use {secret}: {problem}")))
    }

    /// Returns the hub's URL, which is `given` or else the Service's, and all the Service's names and
    /// addresses.
    pub(crate) async fn addresses(
        &self,
        given: Option<HubUrl>,
    ) -> Result<(Option<HubUrl>, Vec<String>), Failure> {
        let Some(name) = &self.options.service else { return Ok((given, Vec::new())) };
        let namespace = self.client.namespace();
        let services =
            Api::<Service>::namespaced(&self.client, &namespace).view::<ServiceAddresses>();
        let read = async || {
            let service = services.get(name.as_str()).await?;
            let url = given.clone().or_else(|| match service.is_load_balancer() {
                true => service.load_balancer_urls().into_iter().next(),
                false => service.dns_url(None),
            });
            Ok(url.map(|url| (url, service)))
        };
        let what = format!("the address of the Service {namespace}/{name}");
        let (url, service) = retry_until_found(&what, read).await?;
        let reader = RetryingReader::new(self.client.clone());
        let finding = cluster_domain(&reader, self.options.cluster_domain.as_ref());
        let domain = tokio::time::timeout(DOMAIN_TIMEOUT, finding).await.ok().flatten();
        match &domain {
            Some(domain) => tracing::info!("the cluster's domain is {domain}"),
            None => tracing::warn!(
                "the cluster's domain is unknown, so the certificate lacks the Service's full name; give --cluster-domain"
            ),
        }
        Ok((Some(url), service.hosts(domain.as_ref().map(|domain| &domain.value))))
    }

    /// Writes `admin.yaml` to the admin Secret, and returns the text that was written.
    pub(crate) async fn publish(&self, storage: &HubStorage) -> Result<String, Failure> {
        let Some(secret) = self.secret(&self.options.admin_secret) else {
            return Ok(String::new());
        };
        let text = storage.admin_config_text()?;
        let written = secret.write(MANAGER, "config.yaml", &text, None).await;
        written.map_err(|error| Failure::access(format!("cannot write {secret}: {error}")))?;
        Ok(text)
    }

    /// Publishes `admin.yaml` again whenever it changes, as it does with a new CA or after `towline hub
    /// admin-config`.
    pub(crate) async fn publish_continuously(&self, storage: &HubStorage) -> Infallible {
        let Some(secret) = self.secret(&self.options.admin_secret) else {
            return std::future::pending().await;
        };
        let mut round = 0;
        let mut published = String::new();
        let mut reported = None;
        loop {
            tokio::time::sleep(INTERVAL).await;
            round = (round + 1) % RECHECK_EVERY;
            let is_emptied = round == 0
                && secret.read().await.is_ok_and(|found| found.text("config.yaml").is_none());
            if !is_emptied && storage.admin_config_text().is_ok_and(|text| text == published) {
                continue;
            }
            let problem = self
                .publish(storage)
                .await
                .map(|text| published = text)
                .err()
                .map(|failure| failure.message);
            if let Some(new) = problem.as_ref().filter(|_| problem != reported) {
                tracing::warn!("{new}");
            }
            reported = problem;
        }
    }
}
