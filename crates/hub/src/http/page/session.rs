//! A browser's login: a hub token or a session, in a cookie that only the hub can read.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::header::{self, HeaderValue};
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_api::v1::{NewSession, RequiredAccess, Role};
use towline_api::{Credential, HubToken, Period, Status};
use towline_pki::DataCipher;

use crate::audit::AuditEntry;
use crate::auth::Permissions;
use crate::error::internal_error;
use crate::http::api::authorise_credential;
use crate::http::codec::{ApiResponse, json_response};
use crate::hub::Hub;

pub(super) struct Cookie {
    /// The cookie's name. Its `__Host-` prefix keeps other hosts from setting the cookie.
    name: &'static str,
    same_site: &'static str,
    lifetime: Period,
}

const SESSION: Cookie =
    Cookie { name: "__Host-towline", same_site: "Strict", lifetime: Period::from_secs(12 * 3600) };
/// The cookie of a login in progress. It is `Lax`, because it must come back with the provider's redirect.
pub(super) const ATTEMPT: Cookie =
    Cookie { name: "__Host-towline-login", same_site: "Lax", lifetime: Period::from_secs(600) };

impl Cookie {
    fn header(&self, value: &str, seconds: u64) -> Result<HeaderValue, Status> {
        let Self { name, same_site, .. } = self;
        format!("{name}={value}; Max-Age={seconds}; Path=/; Secure; HttpOnly; SameSite={same_site}")
            .parse()
            .map_err(internal_error)
    }

    pub(super) fn set(&self, hub: &Hub, value: &impl Serialize) -> Result<HeaderValue, Status> {
        let plain = serde_json::to_vec(&(self.lifetime.after(Timestamp::now()), value))
            .map_err(internal_error)?;
        let locked = DataCipher::of(&hub.certificates.authority()).encrypt(self.name, plain);
        self.header(&BASE64.encode(locked), self.lifetime.duration().as_secs())
    }

    pub(super) fn clear(&self) -> Result<HeaderValue, Status> {
        self.header("", 0)
    }

    pub(super) fn read<T: DeserializeOwned>(&self, hub: &Hub, headers: &HeaderMap) -> Option<T> {
        let lines = headers.get_all(header::COOKIE).iter().filter_map(|line| line.to_str().ok());
        let value = lines
            .flat_map(|line| line.split(';'))
            .find_map(|pair| pair.trim().strip_prefix(self.name)?.strip_prefix('='))?;
        let plain = DataCipher::of(&hub.certificates.authority())
            .decrypt(self.name, &BASE64.decode(value).ok()?)
            .ok()?;
        let (until, value): (Timestamp, T) = serde_json::from_slice(&plain).ok()?;
        (Timestamp::now() < until).then_some(value)
    }
}

pub(super) struct PageUser {
    pub(super) token: HubToken,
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
            .read(hub, headers)
            .ok_or_else(|| Status::unauthorized("nobody is logged in"))?;
        let (_, permissions) = authorise_credential(hub, &token.expose(), need, entry).await?;
        Ok(Self { token, permissions })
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
    SESSION.set(hub, &token)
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
