//! Replacing the hub's CA. It is done in the hub's storage, where every hub that runs finds it.

use std::convert::Infallible;
use std::time::Duration;

use towline_api::{ClusterName, Digest};
use towline_pki::Authority;
use towline_runtime::Failure;
use towline_store::Setting;

use crate::Hub;
use crate::home::{Home, Storage, Visit};
use crate::sealed::unusable;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Each adds two certificates to the hub's chain, and verifiers follow only so many.
const MAX_EARLIER: usize = 4;
pub(crate) const CA_NAME: &str = "towline hub";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Look,
    /// Make a new CA. The earlier ones stay trusted.
    Rotate,
    /// Stop trusting the earlier ones: with `force`, even if that locks agents out.
    Finish {
        force: bool,
    },
}

/// How things stand after a [`Step`].
#[derive(serde::Serialize)]
pub struct Standing {
    pub digest: Digest,
    /// PEM.
    pub certificate: String,
    /// How many earlier CAs are still trusted.
    pub earlier: usize,
    /// The clusters whose agents have yet to link with a certificate from this CA.
    pub behind: Vec<ClusterName>,
}

async fn behind(visit: &Visit, authority: &Authority) -> Result<Vec<ClusterName>, Failure> {
    if authority.trusted().len() == 1 {
        return Ok(Vec::new());
    }
    let found = visit.store.clusters_not_under(authority.certificate().digest()).await;
    found.map_err(unusable(visit.store.location()))
}

/// The hub may be running or not.
pub async fn take(storage: &Storage, step: Step) -> Result<Standing, Failure> {
    let visit = Visit::to(storage).await?;
    let (old, failed) = (&visit.authority, unusable(visit.store.location()));
    if step != Step::Look && !visit.store.is_current().await.map_err(&failed)? {
        return Err(Failure::input(
            "an older towline keeps this hub, and could not read a new CA; upgrade the hub first",
        ));
    }
    let mut left = behind(&visit, old).await?;
    let new = match step {
        Step::Rotate if old.trusted().len() > MAX_EARLIER => {
            return Err(Failure::failed(format!(
                "{MAX_EARLIER} earlier CAs are still trusted, which is the limit; run this with --finish first"
            )));
        }
        Step::Rotate => Some(old.successor(CA_NAME)?),
        Step::Finish { force: false } if !left.is_empty() => {
            let names: Vec<_> = left.iter().take(10).map(ClusterName::as_str).collect();
            return Err(Failure::failed(format!(
                "the agents of {} clusters have not linked since the rotation, and would be locked out: {}; \
                 wait for them, or give --force and enrol them again",
                left.len(),
                names.join(", ")
            )));
        }
        Step::Finish { .. } if old.trusted().len() > 1 => Some(old.without_earlier()?),
        Step::Finish { .. } | Step::Look => None,
    };
    if let Some(new) = &new {
        visit.replace_authority(new).await?;
        // Until every hub that runs has read of it.
        tokio::time::sleep(2 * CHECK_INTERVAL).await;
        if step == Step::Rotate {
            left = behind(&visit, new).await?;
        }
    }
    visit.store.close().await;
    let now = new.as_ref().unwrap_or(old);
    let (digest, certificate) = (now.certificate().digest(), now.certificate().to_pem());
    Ok(Standing { digest, certificate, earlier: now.trusted().len() - 1, behind: left })
}

impl Visit {
    async fn replace_authority(&self, new: &Authority) -> Result<(), Failure> {
        let raced = || Failure::failed("another command has just changed the CA; run this again");
        let Some(secret) = &self.secret else {
            let _alone = self.folder.hold_authority()?;
            if self.folder.read_authority()?.trusted() != self.authority.trusted() {
                return Err(raced());
            }
            return self.folder.write_authority(new);
        };
        let (location, failed) = (self.store.location(), unusable(self.store.location()));
        let sealed =
            self.store.setting(Setting::Authority).await.map_err(&failed)?.ok_or_else(raced)?;
        let is_replaced = secret.unseal_authority(&sealed, location)?.trusted()
            == self.authority.trusted()
            && self
                .store
                .replace(Setting::Authority, &sealed, &secret.seal_authority(new)?)
                .await
                .map_err(&failed)?;
        if is_replaced { Ok(()) } else { Err(raced()) }
    }
}

/// Puts each new CA in force.
pub(crate) async fn follow(hub: &Hub, home: &Home) -> Infallible {
    let (mut seen, mut reported) = (None, None);
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let step = async {
            let Some(new) = home.authority_if_changed(hub, &mut seen).await? else { return Ok(()) };
            let old = hub.certificates.authority();
            if new.trusted() == old.trusted() {
                return Ok(());
            }
            if new.first() != old.first() {
                return Err(Failure::failed("the stored CA is now another hub's"));
            }
            hub.certificates.adopt(new)?;
            let new = hub.certificates.authority();
            let (digest, earlier) = (new.certificate().digest(), new.trusted().len() - 1);
            tracing::info!("the CA is now {digest}, and {earlier} earlier ones are trusted");
            for link in hub.links.lock().values().filter(|link| link.authority != digest) {
                // Asked for a new link, its agent is told to renew. What is on this one may finish.
                if earlier > 0 { &link.carrier.worn_out } else { &link.closed }.cancel();
            }
            home.write_admin_config(hub).await
        };
        let problem = step.await.err().map(|failure| failure.message);
        if let Some(new) = problem.as_ref().filter(|_| problem != reported) {
            tracing::warn!("cannot follow a change of the CA: {new}");
        }
        reported = problem;
    }
}
