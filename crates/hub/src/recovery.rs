//! Recreating `admin.yaml`. This works on the hub's storage, since whoever needs it has no token.

use std::path::PathBuf;

use futures_util::future::LocalBoxFuture;
use towline_api::v1::{Role, Token};
use towline_runtime::Failure;

use crate::audit::offline_token_event;
use crate::auth::{ADMIN_TOKEN_NAME, admin_token};
use crate::mirror;
use crate::storage::{OfflineStorage, Storage, database_failure};

/// The result of [`remake_admin_config`].
pub struct Recovered {
    /// The path of the new `admin.yaml`.
    pub path: PathBuf,
    /// The tokens that were made for earlier versions of `admin.yaml`.
    pub earlier: Vec<Token>,
}

/// Writes `admin.yaml` with a new token. With `revoke`, the earlier tokens stop working. The hub may be
/// running or stopped.
pub fn remake_admin_config(
    storage: &Storage,
    revoke: bool,
) -> LocalBoxFuture<'_, Result<Recovered, Failure>> {
    Box::pin(async move {
        let OfflineStorage { folder, store, secret, authority } =
            OfflineStorage::open(storage).await?;
        let address = folder.address()?;
        let failed = database_failure(store.location());
        let is_earlier = |token: &Token| {
            token.role == Some(Role::Administrator)
                && token.created_by.is_none()
                && token.name.as_ref().is_none_or(|name| name.as_str() == ADMIN_TOKEN_NAME)
        };
        let stored = store
            .changes_since(None)
            .await
            .map_err(&failed)?
            .into_iter()
            .flat_map(|delta| delta.tokens);
        let earlier: Vec<Token> = stored.map(|record| record.token).filter(is_earlier).collect();

        let (record, token) = admin_token();
        let ids: Vec<_> =
            earlier.iter().filter(|_| revoke).map(|token| token.id.to_string()).collect();
        let detail = format!(
            "an administrator's token was made by towline hub admin-config, which revoked [{}]",
            ids.join(", ")
        );
        if let Some(batch) = offline_token_event(token.id, detail) {
            store.add_audit(&batch).await.map_err(&failed)?;
        }
        store.add_token(&record).await.map_err(&failed)?;
        if let Some(secret) = secret {
            secret.share_admin_token(&store, &token).await?;
        }
        folder.write_admin_config(address, authority.certificate().to_pem(), token)?;
        for token in earlier.iter().filter(|_| revoke) {
            store.remove_token(token.id).await.map_err(&failed)?;
        }
        store.close().await;
        if revoke {
            // Wait until every running hub has read the revocations.
            tokio::time::sleep(2 * mirror::OWN_INTERVAL).await;
        }
        Ok(Recovered { path: folder.admin_config(), earlier })
    })
}
