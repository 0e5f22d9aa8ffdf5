//! Implements `towline install hub`.

use std::path::Path;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use serde_json::{Map, Value};
use tokio::time::Instant;
use towline_addon::ApplyEvent;
use towline_api::{HubConfig, HubUrl, Namespace};
use towline_client::{Client, Settings};
use towline_kube::{ClusterDomain, ServiceAddresses};
use towline_postgres::PostgresUrl;
use towline_runtime::{Backoff, Failure, FailureKind, yaml};

use crate::cluster_dns::{ServiceHost, is_loopback, service_host};
use crate::config_file;
pub use crate::config_file::ConfigOutcome;
use crate::installation::{Installation, Reporter, Target, restart_if_not_serving};
use crate::installer::Installer;
pub use crate::manifests::hub::Database;
use crate::manifests::hub::{CONFIG_KEY, admin_secret, build, database_secret};
use crate::options::{HubOptions, OptionChanges, ServiceType};
use crate::part::Part;

const PART: Part = Part::Hub;
/// How long a cluster-internal address is tried. This machine may have no route to it.
const IN_CLUSTER_TIMEOUT: Duration = Duration::from_secs(6);

/// One run of `towline install hub`.
pub struct HubInstaller {
    /// This run's changes to the stored options.
    pub changes: OptionChanges,
    /// The value of `--database`. With `None`, the hub keeps any database that an earlier run gave it.
    pub database: Option<Database>,
    /// Confirms that the hub's data has been moved, which allows a switch between a volume and a database.
    pub is_data_moved: bool,
    /// Takes over existing objects that `towline install` did not create.
    pub adopt: bool,
}

/// The result of installing a hub.
pub struct InstalledHub {
    /// The namespace in which the hub runs.
    pub namespace: Namespace,
    /// The URL at which agents reach the hub.
    pub url: HubUrl,
    /// The URL at which this machine reached the hub. `None` if the hub is reachable only inside the cluster.
    pub reached_at: Option<HubUrl>,
    /// The cluster domain, if it was given or could be detected.
    pub domain: Option<ClusterDomain>,
    /// What was done with the user's config file.
    pub config: ConfigOutcome,
}

impl Installer for HubInstaller {
    const PART: Part = PART;

    fn objects(
        &self,
        namespace: &Namespace,
        earlier: Option<&Map<String, Value>>,
    ) -> Result<Vec<Value>, Failure> {
        Ok(build(namespace, &self.options(earlier)?, self.database.as_ref()))
    }
}

impl HubInstaller {
    fn options(&self, earlier: Option<&Map<String, Value>>) -> Result<HubOptions, Failure> {
        let mut options: HubOptions = self.changes.merged_over(earlier.unwrap_or(&Map::new()))?;
        if let Some(Database { url, .. }) = &self.database {
            url.parse::<PostgresUrl>()
                .map_err(|problem| Failure::input(format!("cannot use --database: {problem}")))?;
            options.database_secret = database_secret().parse().ok();
        }
        let had_database = earlier.map(|earlier| earlier.contains_key("databaseSecret"));
        if had_database.is_some_and(|had| had != options.database_secret.is_some())
            && !self.is_data_moved
        {
            return Err(Failure::input(
                "between a volume and --database the hub would start empty, and lock every agent out; \
                 move its data with towline hub backup and restore, and then give --data-moved",
            ));
        }
        options.check()?;
        Ok(options)
    }

    /// Validates the database's URL. Returns the contents of the Secret that towline manages, if the hub uses
    /// that Secret.
    async fn database(
        &self,
        installation: &Installation,
        options: &HubOptions,
        domain: Option<&ClusterDomain>,
    ) -> Result<Option<Database>, Failure> {
        let Some(name) = &options.database_secret else { return Ok(None) };
        let found = match &self.database {
            Some(_) => installation.secret(name.as_str()).await?,
            None => installation.check_secret("--database-secret", name, &["url"]).await?,
        };
        let given = self.database.as_ref();
        let url = given
            .map(|given| given.url.trim().to_owned())
            .or(found.text("url"))
            .unwrap_or_default();
        let parsed: PostgresUrl = url.parse().map_err(|problem| {
            Failure::input(format!("cannot use the url in the Secret {name}: {problem}"))
        })?;
        match parsed.host_and_port() {
            Some((host, _)) if !is_loopback(host) => {
                installation.check_host("the database's URL", host, domain).await?
            }
            _ => {
                return Err(Failure::input(
                    "the database's URL names this machine, which a pod cannot reach by that name",
                ));
            }
        }
        let secret = given.and_then(|given| given.secret.clone()).or(found.text("secret"));
        Ok((name.as_str() == database_secret()).then_some(Database { url, secret }))
    }

    /// Installs or updates the hub, waits until it answers, and writes the administrator's config to
    /// `config_path`.
    pub fn install<'a>(
        &'a self,
        target: &'a Target,
        config_path: &'a Path,
        reporter: Reporter<'a>,
    ) -> LocalBoxFuture<'a, Result<InstalledHub, Failure>> {
        Box::pin(async move {
            let installation = target.find(PART).await?;
            let mut options = self.options(installation.earlier_options(self).await?.as_ref())?;
            let before = installation.workload().await?;
            installation.check_pod(&options.pod, reporter).await?;
            let domain =
                installation.check_domain(options.pod.cluster_domain.as_ref(), reporter).await;
            let database = self.database(&installation, &options, domain.as_ref()).await?;
            if let Some(url) = options.url() {
                check_own_name(&installation, &url, domain.as_ref())?;
            }
            if let Some(name) = &options.tls_secret {
                // With an Ingress, something like cert-manager may create the Secret later.
                match installation.check_secret("--tls-secret", name, &["tls.crt", "tls.key"]).await
                {
                    Ok(found) if options.pod.outer_ca.is_none() => {
                        options.pod.outer_ca =
                            found.text("ca.crt").filter(|pem| !pem.trim().is_empty())
                    }
                    Err(failure) if options.ingress_host.is_some() => {
                        reporter(ApplyEvent::Warning(failure.message))
                    }
                    other => drop(other?),
                }
            }
            if options.database_secret.is_none() {
                installation
                    .check_storage(options.storage_class.as_ref(), "--database", reporter)
                    .await?;
            }
            restart_if_not_serving(&mut options.pod, before.as_ref());
            let objects = build(&installation.namespace, &options, database.as_ref());
            let previous = admin_config(&installation).await.ok().flatten();
            let rolled_out =
                installation.roll_out(objects, before.as_ref(), self.adopt, reporter).await;
            let service: ServiceAddresses = installation.service().await.unwrap_or_default();
            rolled_out.map_err(|error| {
            // A hub that has no URL waits, unready, for the address of its load balancer.
            let lacks_address = options.service_type() == ServiceType::LoadBalancer
                && options.url().is_none()
                && service.load_balancer_urls().is_empty();
            let mut failure = error.failure;
            if lacks_address && error.unready_pod.is_some_and(|pod| pod.is_running()) {
                failure.message += "; if this cluster has no load balancers, give --ingress-host, --node-port with --url, or --disable-load-balancer";
            }
            failure
        })?;

            let mut config = admin_config(&installation).await?.ok_or_else(|| {
                Failure::failed(format!(
                    "the hub is ready, but has not written the Secret {}; its log has the cause",
                    admin_secret()
                ))
            })?;
            let url = config.url.clone();
            previous
                .iter()
                .flat_map(|previous| disruptive_changes(previous, &config))
                .for_each(|warning| reporter(ApplyEvent::Warning(warning)));
            let reached =
                wait_until_reachable(&mut config, &service, &installation, reporter).await;
            let config_written = config_file::write(config_path, &config)?;
            if let (Err(failure), None) = (&reached, service_host(url.host())) {
                let message = format!(
                    "the hub runs and the config is in {}, but it does not answer from here: {failure}; for the cause, run: towline doctor",
                    config_path.display()
                );
                return Err(Failure::new(failure.kind, message));
            }
            Ok(InstalledHub {
                namespace: installation.namespace,
                url,
                reached_at: reached.ok().map(|()| config.url),
                domain,
                config: config_written,
            })
        })
    }
}

/// Returns a warning for each change of URL or CA, either of which cuts the agents off.
fn disruptive_changes(previous: &HubConfig, current: &HubConfig) -> impl Iterator<Item = String> {
    let moved = (previous.url != current.url).then(|| {
        format!("agents dial {}; unless that still leads here, give each: towline install agent --hub {}", previous.url, current.url)
    });
    let replaced = (previous.ca != current.ca).then(|| {
        "this is another hub than before, with another CA and other clusters; unless you have just restored one, check TOWLINE_DATA_DIR and the database".to_owned()
    });
    moved.into_iter().chain(replaced)
}

/// Fails if `url` names the hub's own Service in the wrong cluster domain. The Service is not looked up,
/// because it may not exist yet.
fn check_own_name(
    installation: &Installation,
    url: &HubUrl,
    cluster_domain: Option<&ClusterDomain>,
) -> Result<(), Failure> {
    match (service_host(url.host()), cluster_domain) {
        (Some(ServiceHost { name, namespace, domain: Some(domain) }), Some(cluster_domain))
            if name == PART.name()
                && namespace == installation.namespace.as_str()
                && domain != cluster_domain.value.as_str() =>
        {
            Err(Failure::input(format!(
                "--url is in the domain {domain}, but this cluster's is {cluster_domain}; write it as https://{name}.{namespace}.svc"
            )))
        }
        _ => Ok(()),
    }
}

pub(crate) async fn admin_config(
    installation: &Installation,
) -> Result<Option<HubConfig>, Failure> {
    let text = installation.secret(&admin_secret()).await?.text(CONFIG_KEY);
    let unreadable =
        |problem| Failure::failed(format!("cannot read the Secret {}: {problem}", admin_secret()));
    text.map(|text| yaml::read(&text).map_err(unreadable)).transpose()
}

/// Waits until the hub answers, and leaves in `config` the address at which it did.
async fn wait_until_reachable(
    config: &mut HubConfig,
    service: &ServiceAddresses,
    installation: &Installation,
    reporter: Reporter<'_>,
) -> Result<(), Failure> {
    let is_inside = service_host(config.url.host()).is_some();
    let addresses: Vec<_> = service
        .cluster_ips()
        .into_iter()
        .filter(|_| is_inside)
        .chain([config.url.clone()])
        .collect();
    let timeout = if is_inside { IN_CLUSTER_TIMEOUT } else { installation.timeout.duration() };
    let deadline = Instant::now() + timeout;
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
    let mut last = "no answer came".to_owned();
    let given = towline_client::given_ca()?;
    if !given.is_empty() {
        config.outer_ca.get_or_insert_default().push_str(&towline_pki::Certificate::bundle(&given));
    }
    while Instant::now() < deadline {
        for url in &addresses {
            let tried = HubConfig { url: url.clone(), local_address: None, ..config.clone() };
            let client =
                Client::new(Settings::from_config(tried.clone()).map_err(Failure::failed)?);
            // Until kube-proxy has a rule for the address, a connection hangs. It must not use up all the time.
            let limit =
                if is_inside { deadline.min(Instant::now() + timeout / 2) } else { deadline };
            match tokio::time::timeout_at(limit, client.whoami()).await {
                Ok(Ok(_)) => {
                    *config = tried;
                    return Ok(());
                }
                Ok(Err(towline_client::Error::Refused(status))) if status.code == 401 => {
                    return Err(Failure::access(format!(
                        "another hub is at {url}, or the administrator's token was revoked"
                    )));
                }
                // An Ingress answers for itself until it has its route and its certificate.
                Ok(Err(error)) => last = error.to_string(),
                Err(_) => {}
            }
        }
        if !is_inside {
            reporter(ApplyEvent::Waiting(last.clone()));
        }
        backoff.wait().await;
    }
    // The local address is useful only with a port forward to a hub that has no external URL.
    config.local_address = config.local_address.filter(|_| is_inside);
    Err(Failure::new(FailureKind::TimedOut, last))
}
