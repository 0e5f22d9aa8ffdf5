//! Certificates by ACME: which are due, and where they are stored. Only the leader orders them.

mod order;

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use towline_api::{Period, WebUrl};
use towline_kube::{ObjectKey, Resource};
use towline_pki::{Certificate, Key};
use towline_runtime::Backoff;

pub(crate) use self::order::thumbprint;
use crate::control::Control;
use crate::table::Order;
use crate::vault::Vault;

const AT_ONCE: usize = 4;
const ORDER_TIME: Duration = Duration::from_secs(180);
/// What Let's Encrypt allows in one certificate.
const MAX_HOSTS: usize = 100;
/// The longest wait after failures, in first waits.
const MAX_WAITS: u32 = 128;
/// For the other replicas to see a new key.
const SPREAD: Duration = Duration::from_secs(1);

pub struct AcmeOptions {
    pub directory: WebUrl,
    /// For Ingresses that ask for staging.
    pub staging_directory: WebUrl,
    /// With none, the system's roots.
    pub ca: Vec<Certificate>,
    pub email: Option<String>,
    /// After the first failure. It doubles.
    pub retry: Period,
}

impl AcmeOptions {
    fn directory_for(&self, order: &Order) -> &WebUrl {
        if order.acme.is_staging { &self.staging_directory } else { &self.directory }
    }
}

/// When two thirds of its life are over. One that is of no use is due now.
fn due(vault: Option<&Vault>, order: &Order, directory: &WebUrl) -> Timestamp {
    let issuer = vault.and_then(|vault| vault.secret.metadata.annotations.issued_by.as_ref());
    let leaf = vault.and_then(|vault| vault.identity().ok()).map(|identity| &identity.leaf);
    let is_right = |leaf: &&std::sync::Arc<Certificate>| {
        issuer.is_none_or(|issuer| *issuer == directory.to_string())
            && order.hosts.iter().all(|host| leaf.covers(host.as_str()))
    };
    leaf.filter(is_right).map_or(Timestamp::MIN, |leaf| {
        leaf.not_after() - leaf.not_after().duration_since(leaf.not_before()) / 3
    })
}

/// What has been tried for one Secret, as it was then.
struct Tries {
    about: (Order, Option<String>),
    backoff: Backoff,
    /// None while it is being ordered.
    not_before: Option<Instant>,
}

/// One order, and the Secret that it is for.
struct Job {
    secret: ObjectKey,
    order: Order,
    /// The version that may be replaced. None if there is no Secret.
    version: Option<String>,
    is_foreign: bool,
}

impl Job {
    async fn write(
        &self,
        control: &Control,
        issuer: &WebUrl,
        [chain, key]: [&str; 2],
        query: &str,
    ) -> Result<(), towline_kube::Error> {
        let (secrets, ObjectKey { namespace, name }) = (Resource::built_in("Secret"), &self.secret);
        let (method, path, mut secret) = match &self.version {
            None => (
                Method::POST,
                secrets.path(Some(namespace)),
                json!({"metadata": {"name": name}, "type": "kubernetes.io/tls"}),
            ),
            // Read again for the labels and annotations that others have added.
            Some(version) => {
                let list = towline_kube::Collection::of(secrets.clone(), Some(namespace))
                    .with_field("metadata.name", name);
                let mut secret = control.client().get(&list.path(&[])).await?["items"][0].take();
                secret["metadata"]["resourceVersion"] = json!(version);
                (Method::PUT, secrets.path_of(Some(namespace), name), secret)
            }
        };
        secret["metadata"]["annotations"]["towline.dev/issued-by"] = json!(issuer.to_string());
        secret["data"] = json!({"tls.crt": BASE64.encode(chain), "tls.key": BASE64.encode(key)});
        control
            .client()
            .call(method, &format!("{path}{query}"), HeaderMap::new(), Some(&secret))
            .await
            .map(drop)
    }

    /// When the new certificate ends.
    async fn run(&self, control: &Control, options: &AcmeOptions) -> Result<Timestamp, String> {
        let (name, directory) = (&self.secret.name, options.directory_for(&self.order));
        let foreign = || {
            format!(
                "the Secret {name} was not written by towline, which leaves it alone; delete it to have one issued"
            )
        };
        let unwritable = |error: towline_kube::Error| match error.is_status(StatusCode::CONFLICT)
            && self.version.is_none()
        {
            true => foreign(),
            false => format!("cannot write the Secret {name}: {error}"),
        };
        if self.is_foreign {
            return Err(foreign());
        }
        if self.order.hosts.len() > MAX_HOSTS {
            return Err(format!(
                "the Secret {name} is for over {MAX_HOSTS} hosts, the limit for one certificate"
            ));
        }
        // A CA limits how often it issues, so none is asked for that could not be kept.
        self.write(control, directory, ["", ""], "?dryRun=All").await.map_err(unwritable)?;
        let account = account_key(control).await?;
        let (chain, key) = order::issue(options, directory, &account, &self.order).await?;
        let end = Certificate::from_pem(&chain)
            .map_err(|error| format!("the CA's answer is wrong: {error}"))?
            .not_after();
        let mut backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(5));
        loop {
            match self.write(control, directory, [&chain, &key], "").await {
                Err(error) if error.may_pass() => backoff.wait().await,
                written => return written.map(|()| end).map_err(unwritable),
            }
        }
    }
}

/// As PEM. It is made when it is first needed.
async fn account_key(control: &Control) -> Result<String, String> {
    static MAKING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    const NAME: &str = "acme-account.key";
    let (_turn, secret) = (MAKING.lock().await, control.home_secret());
    let failed = |error| format!("cannot keep the account's key in {secret}: {error}");
    let seen = secret.read().await.map_err(failed)?;
    if let Some(key) = seen.text(NAME) {
        return Ok(key);
    }
    let key = Key::generate().map_err(|error| error.to_string())?.expose_pem();
    secret.write("towline-edge-acme", (NAME, &key), Some(&seen)).await.map_err(failed)?;
    sleep(SPREAD).await;
    Ok(key)
}

/// Those that are due, up to `room`.
fn jobs(
    control: &Control,
    options: &AcmeOptions,
    tried: &mut HashMap<ObjectKey, Tries>,
    room: usize,
) -> Vec<Job> {
    let (table, snapshot, now) =
        (control.table.load(), control.mirror.snapshot.lock(), Timestamp::now());
    tried.retain(|secret, tries| tries.not_before.is_none() || table.orders.contains_key(secret));
    let job = |(secret, order): (&ObjectKey, &Order)| {
        let vault = snapshot.cluster.secrets.get(secret);
        if due(vault, order, options.directory_for(order)) > now {
            return None;
        }
        let metadata = vault.map(|vault| &vault.secret.metadata);
        let about = (order.clone(), metadata.map(|metadata| metadata.resource_version.clone()));
        match tried.get_mut(secret) {
            Some(tries)
                if tries
                    .not_before
                    .is_none_or(|at| tries.about == about && at > Instant::now()) =>
            {
                return None;
            }
            Some(tries) if tries.about == about => tries.not_before = None,
            _ => {
                let mut backoff =
                    Backoff::new(options.retry.duration(), options.retry.duration() * MAX_WAITS);
                // Its first wait is none.
                backoff.next_wait();
                tried.insert(
                    secret.clone(),
                    Tries { about: about.clone(), backoff, not_before: None },
                );
            }
        }
        let is_foreign = metadata.is_some_and(|metadata| metadata.annotations.issued_by.is_none());
        Some(Job { secret: secret.clone(), order: about.0, version: about.1, is_foreign })
    };
    table.orders.iter().filter_map(job).take(room).collect()
}

pub(crate) async fn keep_certificates(control: &Control, options: &AcmeOptions) -> Infallible {
    let (mut rounds, mut tried, mut running) =
        (control.rounds(), HashMap::<_, Tries>::new(), FuturesUnordered::new());
    let run = async |job: Job| {
        let outcome = timeout(ORDER_TIME, job.run(control, options))
            .await
            .unwrap_or_else(|_| Err(format!("it took over {ORDER_TIME:?}")));
        let hosts = Vec::from_iter(job.order.hosts.iter().map(|host| host.as_str())).join(", ");
        let (counter, kind, message) = match outcome {
            Ok(end) => (
                &control.metrics.issued,
                (false, "CertificateIssued"),
                format!("the Secret {} has a certificate for {hosts} until {end}", job.secret.name),
            ),
            Err(cause) => (
                &control.metrics.failed_orders,
                (true, "CertificateFailed"),
                format!("cannot get a certificate for {hosts}: {cause}"),
            ),
        };
        counter.inc();
        control.tell(&job.order.ingress, kind, &message).await;
        job.secret
    };
    loop {
        tokio::select! {
            () = rounds.next() => {}
            // Also after a success, until the watch shows the new Secret.
            Some(secret) = running.next() => if let Some(tries) = tried.get_mut(&secret) {
                tries.not_before = Some(Instant::now() + tries.backoff.next_wait());
            }
        }
        running.extend(
            jobs(control, options, &mut tried, AT_ONCE - running.len()).into_iter().map(&run),
        );
    }
}
