//! Logging in to the page through an OpenID provider. A login attempt keeps all its state in a cookie, so any
//! replica can finish it.

use http::{HeaderMap, StatusCode};
use towline_api::v1::page::PAGE_PREFIX;
use towline_api::{Status, printable};
use towline_oidc::login::{AuthorizationRequest, LoginClient};

use super::session::{self, ATTEMPT, with_cookie};
use super::{HOME, Parameters, redirect};
use crate::audit::AuditEntry;
use crate::http::codec::{ApiResponse, json_response};
use crate::hub::Hub;
use crate::in_flight::InFlightGuard;
use crate::limits;

/// The page's address after its `#` is kept in the attempt's cookie, which must stay under 4 KiB.
const MAX_FRAGMENT_BYTES: usize = 1000;

/// Discovers an Issuer's provider. Anyone can make the hub call a provider, so the concurrent calls are
/// limited.
async fn provider(hub: &Hub, name: &str) -> Result<(LoginClient, InFlightGuard), Status> {
    let issuer = hub
        .auth
        .policy()
        .public_issuers()
        .into_iter()
        .find(|one| one.name.as_str() == name && one.login.is_some());
    let issuer = issuer.ok_or_else(|| {
        Status::not_found(format!("no Issuer \"{}\" has spec.login", printable(name, 80)))
    })?;
    let counted = hub.anonymous.page_logins.try_enter(limits::LOGINS).ok_or_else(|| {
        Status::new(StatusCode::TOO_MANY_REQUESTS, "too many are logging in at once; try again")
    })?;
    Ok((LoginClient::discover(&issuer).await.map_err(Status::bad_gateway)?, counted))
}

/// Begins a login, and responds with the URL that the browser should open.
pub(super) async fn start(hub: &Hub, query: &Parameters) -> ApiResponse {
    let name = query.get("issuer").map_or("", String::as_str);
    let (client, _counted) = provider(hub, name).await?;
    let (url, attempt) = client
        .authorization_request(format!("{}{PAGE_PREFIX}callback", hub.certificates.url()))
        .map_err(Status::bad_gateway)?;
    let is_fragment = |fragment: &&String| {
        fragment.starts_with('#')
            && fragment.len() <= MAX_FRAGMENT_BYTES
            && fragment.bytes().all(|byte| byte.is_ascii_graphic())
    };
    let fragment = query.get("place").filter(is_fragment).map_or("", String::as_str);
    with_cookie(
        json_response(StatusCode::OK, &url.as_str()),
        ATTEMPT.set(&hub.cipher, &(name, attempt, fragment))?,
    )
}

/// Handles the provider's redirect. A failure goes in the cookie for the page to show, because anyone could
/// forge a message in the URL.
pub(super) async fn finish(
    hub: &Hub,
    headers: &HeaderMap,
    answer: Parameters,
    entry: &mut AuditEntry,
) -> ApiResponse {
    let found = ATTEMPT
        .read::<(String, AuthorizationRequest, String)>(&hub.cipher, headers)
        .filter(|(_, attempt, _)| attempt.is_answered_by(&answer));
    let back = format!("{HOME}{}", found.as_ref().map_or("", |(.., fragment)| fragment));
    let steps = async {
        let (name, attempt, _) = found.ok_or_else(|| {
            Status::bad_request(format!(
                "this login was not begun here, or took too long; begin again at {}{HOME}",
                hub.certificates.url()
            ))
        })?;
        let (client, _counted) = provider(hub, &name).await?;
        let token = client.redeem_code(&attempt, answer).await.map_err(Status::unauthorized)?;
        session::cookie_for(hub, token.expose(), entry).await
    };
    match Box::pin(steps).await {
        Ok(cookie) => with_cookie(with_cookie(redirect(&back), cookie), ATTEMPT.clear()?),
        Err(refusal) => {
            entry.cut(&refusal);
            with_cookie(
                redirect(&back),
                ATTEMPT.set(&hub.cipher, &printable(&refusal.message, 500))?,
            )
        }
    }
}

/// Returns why the last login attempt failed, if it did.
pub(super) fn failure(hub: &Hub, headers: &HeaderMap) -> Option<String> {
    ATTEMPT.read(&hub.cipher, headers)
}
