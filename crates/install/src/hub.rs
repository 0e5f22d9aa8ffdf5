//! `towline install hub`

use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value};
use tokio::time::Instant;
use towline_addon::Note;
use towline_api::{HubConfig, HubUrl, Namespace};
use towline_client::{Client, Settings};
use towline_kube::{ClusterDomain, Service};
use towline_runtime::{Backoff, Failure, FailureKind, yaml};
use towline_store::PostgresUrl;

pub use crate::config::Written;

pub use crate::manifests::hub::Database;
use crate::manifests::hub::{CONFIG_KEY, admin_secret, all, database_secret};
use crate::options::HubOptions;
use crate::preflight::service_host;
use crate::rollout::start_afresh;
use crate::{Changes, Installation, Part, Recipe, Target, Tell, config};

const PART: Part = Part::Hub;
/// How long an address inside the cluster is tried from here, where it may not be routed.
const INSIDE_TIME: Duration = Duration::from_secs(6);

pub struct Wanted {
    pub changes: Changes,
    pub database: Option<Database>,
    /// The hub's data is already where the options now put it.
    pub is_data_moved: bool,
    pub adopt: bool,
}

pub struct Installed {
    pub namespace: Namespace,
    /// Where agents reach it.
    pub url: HubUrl,
    /// Where this machine does, if it does.
    pub reached_at: Option<HubUrl>,
    pub domain: Option<ClusterDomain>,
    pub config: Written,
}

impl Recipe for Wanted {
    const PART: Part = PART;

    fn objects(
        &self,
        namespace: &Namespace,
        earlier: Option<&Map<String, Value>>,
    ) -> Result<Vec<Value>, Failure> {
        Ok(all(namespace, &self.options(earlier)?, self.database.as_ref()))
    }
}

impl Wanted {
    fn options(&self, earlier: Option<&Map<String, Value>>) -> Result<HubOptions, Failure> {
        let mut options: HubOptions = self.changes.over(earlier.unwrap_or(&Map::new()))?;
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
        options.check().map(|()| options)
    }

    /// What goes into the Secret that towline makes, if the hub uses that one.
    async fn database(
        &self,
        site: &Installation,
        options: &HubOptions,
        domain: Option<&ClusterDomain>,
    ) -> Result<Option<Database>, Failure> {
        let Some(name) = &options.database_secret else { return Ok(None) };
        let found = match &self.database {
            Some(_) => site.secret(name.as_str()).await?,
            None => site.check_secret("--database-secret", name, &["url"]).await?,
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
                site.check_host("the database's URL", host, domain).await?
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

    pub async fn install(
        &self,
        target: &Target,
        config_path: &Path,
        tell: Tell<'_>,
    ) -> Result<Installed, Failure> {
        let site = target.find(PART).await?;
        let mut options = self.options(site.earlier_options(self).await?.as_ref())?;
        let before = site.workload().await?;
        site.check_pod(&options.pod, tell).await?;
        let domain = site.check_domain(options.pod.cluster_domain.as_ref(), tell).await;
        let database = self.database(&site, &options, domain.as_ref()).await?;
        if let Some(url) = options.url() {
            check_own_name(&site, &url, domain.as_ref())?;
        }
        if let Some(name) = &options.tls_secret {
            // An Ingress's may be made for it, as by cert-manager.
            match site.check_secret("--tls-secret", name, &["tls.crt", "tls.key"]).await {
                Ok(found) if options.pod.outer_ca.is_none() => {
                    options.pod.outer_ca = found.text("ca.crt").filter(|pem| !pem.trim().is_empty())
                }
                Err(failure) if options.ingress_host.is_some() => {
                    tell(Note::Warning(failure.message))
                }
                other => drop(other?),
            }
        }
        if options.database_secret.is_none() {
            check_storage(&site, &options, tell).await?;
        }
        start_afresh(&mut options.pod, before.as_ref());
        let objects = all(&site.namespace, &options, database.as_ref());
        let was = admin_config(&site).await.ok().flatten();
        let rolled_out = site.roll_out(objects, before.as_ref(), self.adopt, tell).await;
        let service = site.look("services", PART.name()).await.ok().flatten().unwrap_or_default();
        rolled_out.map_err(|mut failure| {
            if failure.message.contains("waiting for the address of the Service") {
                failure.message += "; if this cluster has no load balancers, give --ingress-host, --node-port with --url, or --disable-load-balancer";
            }
            failure
        })?;

        let mut config = admin_config(&site).await?.ok_or_else(|| {
            Failure::failed(format!(
                "the hub is ready, but has not written the Secret {}; its log has the cause",
                admin_secret()
            ))
        })?;
        let url = config.url.clone();
        was.iter()
            .flat_map(|was| upheavals(was, &config))
            .for_each(|warning| tell(Note::Warning(warning)));
        let reached = reach(&mut config, Service(&service), &site, tell).await;
        let config_written = config::write(config_path, &config)?;
        if let (Err(failure), None) = (&reached, service_host(url.host())) {
            let message = format!(
                "the hub runs and the config is in {}, but it does not answer from here: {failure}; for the cause, run: towline doctor",
                config_path.display()
            );
            return Err(Failure::new(failure.kind, message));
        }
        Ok(Installed {
            namespace: site.namespace,
            url,
            reached_at: reached.ok().map(|()| config.url),
            domain,
            config: config_written,
        })
    }
}

/// What a rerun has changed that strands agents.
fn upheavals(was: &HubConfig, now: &HubConfig) -> impl Iterator<Item = String> {
    let moved = (was.url != now.url).then(|| {
        format!("agents dial {}; unless that still leads here, give each: towline install agent --hub {}", was.url, now.url)
    });
    let replaced = (was.ca != now.ca).then(|| {
        "this is another hub than before, with another CA and other clusters; unless you have just restored one, check TOWLINE_DATA_DIR and the database".to_owned()
    });
    moved.into_iter().chain(replaced)
}

pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

/// Its Service may not exist yet.
fn check_own_name(
    site: &Installation,
    url: &HubUrl,
    own: Option<&ClusterDomain>,
) -> Result<(), Failure> {
    match (service_host(url.host()), own) {
        (Some((name, namespace, Some(domain))), Some(own))
            if name == PART.name()
                && namespace == site.namespace.as_str()
                && domain != own.value.as_str() =>
        {
            Err(Failure::input(format!(
                "--url is in the domain {domain}, but this cluster's is {own}; write it as https://{name}.{namespace}.svc"
            )))
        }
        _ => Ok(()),
    }
}

async fn check_storage(
    site: &Installation,
    options: &HubOptions,
    tell: Tell<'_>,
) -> Result<(), Failure> {
    let wanted = options.storage_class.as_ref().map(|name| name.as_str());
    if let Some(claim) = site.look("persistentvolumeclaims", PART.name()).await? {
        let own = claim["spec"]["storageClassName"].as_str();
        if wanted.is_none() || wanted == own {
            return Ok(());
        }
        return Err(Failure::input(format!(
            "the hub's volume has the storage class {}, which cannot change; {}, run: towline uninstall hub --delete-data",
            own.unwrap_or("none"),
            if claim["status"]["phase"] == "Pending" {
                "it holds nothing yet, so to start afresh"
            } else {
                "if it holds nothing that you need"
            }
        )));
    }
    let (Some(classes), Some(volumes)) = (
        site.list("/apis/storage.k8s.io/v1/storageclasses").await?,
        site.list("/api/v1/persistentvolumes").await?,
    ) else {
        return Ok(());
    };
    let is_it = |class: &Value| match wanted {
        Some(name) => class["metadata"]["name"] == name,
        None => {
            class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"]
                == "true"
        }
    };
    let fits = |volume: &Value| {
        volume["spec"]["storageClassName"].as_str().filter(|name| !name.is_empty()) == wanted
            && volume["spec"]["claimRef"]["uid"].is_null()
    };
    if classes.iter().any(is_it) || volumes.iter().any(fits) {
        return Ok(());
    }
    let names: Vec<_> =
        classes.iter().filter_map(|class| class["metadata"]["name"].as_str()).collect();
    let which =
        wanted.map_or("default storage class".to_owned(), |name| format!("storage class {name}"));
    let lack = format!("the cluster has no {which}, and no free PersistentVolume for the hub");
    // With no class at all, someone may be about to make a volume by hand.
    if names.is_empty() {
        tell(Note::Warning(format!("{lack}; it waits until you make one, or give --database")));
        return Ok(());
    }
    Err(Failure::input(format!(
        "{lack}; give --storage-class one of {}, or give --database",
        names.join(", ")
    )))
}

pub(crate) async fn admin_config(site: &Installation) -> Result<Option<HubConfig>, Failure> {
    let text = site.secret(&admin_secret()).await?.text(CONFIG_KEY);
    let unreadable =
        |problem| Failure::failed(format!("cannot read the Secret {}: {problem}", admin_secret()));
    text.map(|text| yaml::read(&text).map_err(unreadable)).transpose()
}

/// Waits until the hub answers, and leaves in `config` the address at which it did.
async fn reach(
    config: &mut HubConfig,
    service: Service<'_>,
    site: &Installation,
    tell: Tell<'_>,
) -> Result<(), Failure> {
    let is_inside = service_host(config.url.host()).is_some();
    let addresses: Vec<_> = service
        .cluster_ips()
        .into_iter()
        .filter(|_| is_inside)
        .chain([config.url.clone()])
        .collect();
    let patience = if is_inside { INSIDE_TIME } else { site.timeout.duration() };
    let (deadline, mut backoff) = (
        Instant::now() + patience,
        Backoff::new(Duration::from_millis(100), Duration::from_secs(2)),
    );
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
            match tokio::time::timeout_at(deadline, client.whoami()).await {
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
            tell(Note::Waiting(last.clone()));
        }
        backoff.wait().await;
    }
    // Only a forwarded port makes use of it.
    config.local_address = config.local_address.filter(|_| is_inside);
    Err(Failure::new(FailureKind::TimedOut, last))
}
