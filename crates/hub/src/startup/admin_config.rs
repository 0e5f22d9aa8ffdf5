//! Keeping `admin.yaml` current, and putting each new CA in force.

use std::convert::Infallible;
use std::time::Duration;

use towline_api::HubToken;
use towline_runtime::Failure;

use crate::auth::admin_token;
use crate::database::store_call;
use crate::hub::Hub;
use crate::storage::{CA_CHECK_INTERVAL, HubStorage};

/// The pause after a failure that has repeated. Unsealing a CA derives a key, which is slow by design.
const LASTING_FAILURE_PAUSE: Duration = Duration::from_secs(30);

/// Returns the token in `admin.yaml`, or the one that replicas share, if it is still valid. Otherwise creates
/// a token.
async fn current_admin_token(hub: &Hub, storage: &HubStorage) -> Result<HubToken, Failure> {
    let is_valid = |token: &HubToken| hub.auth.holder_of(token).is_ok();
    if let Some(token) = storage.folder.admin_token()?.filter(is_valid) {
        return Ok(token);
    }
    if let Some(secret) = &storage.secret
        && let Some(token) = secret.admin_token(&hub.store).await?
        && hub.mirror.sync().await.is_ok()
        && is_valid(&token)
    {
        return Ok(token);
    }
    let (record, token) = admin_token();
    store_call(hub.store.add_token(&record)).await.map_err(Failure::failed)?;
    if let Some(secret) = &storage.secret {
        secret.share_admin_token(&hub.store, &token).await?;
    }
    hub.mirror.sync().await.map_err(Failure::failed)?;
    let path = storage.folder.admin_config();
    tracing::info!(
        "made an administrator's token; use it with: export TOWLINE_CONFIG={}",
        path.display()
    );
    Ok(token)
}

/// Brings the addresses and CAs in `admin.yaml` up to date.
pub(super) async fn write_admin_config(hub: &Hub, storage: &HubStorage) -> Result<(), Failure> {
    let token = current_admin_token(hub, storage).await?;
    let id = token.id;
    let written =
        storage.folder.write_admin_config(hub.address(), hub.certificates.about().ca, token);
    // Nobody holds a token that reached no file, and each retry would add another.
    if written.is_err()
        && storage.secret.is_none()
        && storage.folder.admin_token()?.is_none_or(|kept| kept.id != id)
    {
        store_call(hub.store.remove_token(id)).await.map_err(Failure::failed)?;
    }
    written
}

/// Puts each new CA in force.
pub(super) async fn follow_ca(hub: &Hub, storage: &HubStorage) -> Infallible {
    let mut seen = None;
    let mut reported = None;
    let mut is_config_stale = false;
    loop {
        tokio::time::sleep(CA_CHECK_INTERVAL).await;
        let step = async {
            let Some(new) = storage
                .authority_if_changed(&hub.store, hub.mirror.outage().is_none(), &mut seen)
                .await?
            else {
                return Ok(());
            };
            let old = hub.certificates.authority();
            if new.trusted() == old.trusted() {
                return if is_config_stale {
                    write_admin_config(hub, storage).await
                } else {
                    Ok(())
                };
            }
            if new.first() != old.first() {
                return Err(Failure::failed("the stored CA is now another hub's"));
            }
            hub.certificates.adopt(new)?;
            is_config_stale = true;
            let new = hub.certificates.authority();
            let digest = new.certificate().digest();
            let earlier = new.trusted().len() - 1;
            tracing::info!("the CA is now {digest}, and {earlier} earlier ones are trusted");
            for link in hub.links.table.agents().iter().filter(|link| link.authority != digest) {
                // An agent that is asked for a new link is then told to renew. Requests on the old link may
                // finish.
                if earlier > 0 { &link.connection.needs_replacement } else { &link.closed }
                    .cancel();
            }
            write_admin_config(hub, storage).await
        };
        let problem = step.await.err().map(|failure| failure.message);
        if problem.is_some() {
            // The next round reads the CA again, and repeats what has failed.
            seen = None;
        } else if seen.is_some() {
            is_config_stale = false;
        }
        if let Some(new) = problem.as_ref().filter(|_| problem != reported) {
            tracing::warn!("cannot follow a change of the CA: {new}");
        } else if problem.is_some() {
            tokio::time::sleep(LASTING_FAILURE_PAUSE).await;
        }
        reported = problem;
    }
}
