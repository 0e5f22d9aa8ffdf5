//! A browser's login: a hub token or a session, in a cookie that only the hub can read.

use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::{HeaderMap, StatusCode};
use towline_api::v1::{NewSession, RequiredAccess, Role};
use towline_api::{Credential, HubToken, Period, Status};

use crate::audit::AuditEntry;
use crate::auth::{Caller, Permissions};
use crate::http::api::authorise_credential;
use crate::http::codec::{ApiResponse, json_response};
use crate::hub::Hub;
use crate::inbound::{Cookie, Sealed};

const SESSION: Cookie = Cookie {
    value: Sealed { name: "__Host-towline", lifetime: Period::from_secs(12 * 3600) },
    same_site: "Strict",
};
/// The cookie of a login in progress. It is `Lax`, because it must come back with the provider's redirect.
pub(super) const ATTEMPT: Cookie = Cookie {
    value: Sealed { name: "__Host-towline-login", lifetime: Period::from_secs(600) },
    same_site: "Lax",
};

pub(super) struct PageUser {
    pub(super) token: HubToken,
    pub(super) caller: Arc<Caller>,
    pub(super) permissions: Arc<Permissions>,
}

impl PageUser {
    /// Returns whether this user's kubeconfigs hold a new hub token, as opposed to the user's own rights.
    pub(super) fn may_create_tokens(&self) -> bool {
        self.permissions.role == Some(Role::Administrator) && self.permissions.is_hub_token()
    }

    pub(super) async fn of(
        hub: &Hub,
        headers: &HeaderMap,
        need: RequiredAccess,
        entry: &mut AuditEntry,
    ) -> Result<Self, Status> {
        let token: HubToken = SESSION
            .read(&hub.cipher, headers)
            .ok_or_else(|| Status::unauthorized("nobody is logged in"))?;
        let (caller, permissions) = authorise_credential(hub, &token.expose(), need, entry).await?;
        Ok(Self { token, caller, permissions })
    }
}

/// Returns the login cookie for a credential. An ID token is first exchanged for a session.
pub(super) async fn cookie_for(
    hub: &Hub,
    presented: &str,
    entry: &mut AuditEntry,
) -> Result<HeaderValue, Status> {
    let credential: Credential = presented.trim().parse().map_err(Status::unauthorized)?;
    let (caller, permissions) =
        authorise_credential(hub, &credential.expose(), RequiredAccess::Credential, entry).await?;
    let token = match credential {
        Credential::Hub(token) => token,
        Credential::Id(_) => {
            hub.mirror.sync().await?;
            let wanted = NewSession { clusters: None, ttl: None, with_role: true };
            let issued = hub.tokens.exchange(&caller, &permissions, wanted).await?;
            entry.set_created(issued.token.id);
            hub.mirror.sync().await?;
            issued.token
        }
    };
    entry.set_detail("logged in to the fleet page");
    SESSION.set(&hub.cipher, &token)
}

pub(super) fn with_cookie(answer: ApiResponse, cookie: HeaderValue) -> ApiResponse {
    let mut response = answer?;
    response.headers_mut().append(header::SET_COOKIE, cookie);
    Ok(response)
}

pub(super) async fn begin(hub: &Hub, presented: &str, entry: &mut AuditEntry) -> ApiResponse {
    with_cookie(json_response(StatusCode::OK, &()), cookie_for(hub, presented, entry).await?)
}

/// Logs the user out. A session is revoked, but a hub token has other uses and stays valid.
pub(super) async fn end(hub: &Hub, user: Option<PageUser>, entry: &mut AuditEntry) -> ApiResponse {
    if let Some(PageUser { token, .. }) = user.filter(|user| !user.permissions.is_hub_token()) {
        hub.tokens.revoke(token.id).await?;
        hub.mirror.sync().await?;
    }
    entry.set_detail("logged out of the fleet page");
    with_cookie(json_response(StatusCode::OK, &()), SESSION.clear()?)
}
