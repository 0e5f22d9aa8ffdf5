//! A browser's login: a hub token or a session, in a cookie that only the hub can read.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::header::{self, HeaderValue};
use http::{HeaderMap, StatusCode};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_api::v1::{Need, NewSession};
use towline_api::{Credential, HubToken, Period, Status};
use towline_pki::Locker;

use crate::access::{self, Standing};
use crate::api::{self, Answer, body};
use crate::audit::Entry;
use crate::{Hub, internal};

pub(super) struct Cookie {
    /// With this prefix, no other host can set it.
    name: &'static str,
    same_site: &'static str,
    lifetime: Period,
}

const SESSION: Cookie =
    Cookie { name: "__Host-towline", same_site: "Strict", lifetime: Period::from_secs(12 * 3600) };
/// It must come back with the provider's redirect.
pub(super) const ATTEMPT: Cookie =
    Cookie { name: "__Host-towline-login", same_site: "Lax", lifetime: Period::from_secs(600) };

impl Cookie {
    fn header(&self, value: &str, seconds: u64) -> Result<HeaderValue, Status> {
        let Self { name, same_site, .. } = self;
        format!("{name}={value}; Max-Age={seconds}; Path=/; Secure; HttpOnly; SameSite={same_site}")
            .parse()
            .map_err(internal)
    }

    pub(super) fn set(&self, hub: &Hub, value: &impl Serialize) -> Result<HeaderValue, Status> {
        let plain = serde_json::to_vec(&(self.lifetime.after(Timestamp::now()), value))
            .map_err(internal)?;
        let locked = Locker::of(&hub.certificates.authority()).lock(self.name, plain);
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
        let plain = Locker::of(&hub.certificates.authority())
            .unlock(self.name, &BASE64.decode(value).ok()?)
            .ok()?;
        let (until, value): (Timestamp, T) = serde_json::from_slice(&plain).ok()?;
        (Timestamp::now() < until).then_some(value)
    }
}

pub(super) struct Visitor {
    pub(super) token: HubToken,
    pub(super) standing: Arc<Standing>,
}

impl Visitor {
    pub(super) async fn of(
        hub: &Hub,
        headers: &HeaderMap,
        need: Need,
        entry: &mut Entry,
    ) -> Result<Self, Status> {
        let token: HubToken = SESSION
            .read(hub, headers)
            .ok_or_else(|| Status::unauthorized("nobody is logged in"))?;
        let (_, standing) = api::admit(hub, &token.expose(), need, entry).await?;
        Ok(Self { token, standing })
    }
}

/// The cookie for whoever holds `shown`. An ID token is exchanged for a session.
pub(super) async fn cookie_for(
    hub: &Hub,
    shown: &str,
    entry: &mut Entry,
) -> Result<HeaderValue, Status> {
    let credential: Credential = shown.trim().parse().map_err(Status::unauthorized)?;
    let (caller, standing) = api::admit(hub, &credential.expose(), Need::Credential, entry).await?;
    let token = match credential {
        Credential::Hub(token) => token,
        Credential::Id(_) => {
            hub.catch_up().await?;
            let wanted = NewSession { clusters: None, ttl: None, with_role: true };
            let issued = access::exchange(hub, &caller, &standing, wanted).await?;
            entry.set_made(issued.token.id);
            hub.catch_up().await?;
            issued.token
        }
    };
    entry.set_detail("logged in to the fleet page");
    SESSION.set(hub, &token)
}

pub(super) fn with_cookie(answer: Answer, cookie: HeaderValue) -> Answer {
    let mut response = answer?;
    response.headers_mut().append(header::SET_COOKIE, cookie);
    Ok(response)
}

pub(super) async fn begin(hub: &Hub, shown: &str, entry: &mut Entry) -> Answer {
    with_cookie(body::json(StatusCode::OK, &()), cookie_for(hub, shown, entry).await?)
}

/// A session ends with it. A hub token has other uses, and stays.
pub(super) async fn end(hub: &Hub, visitor: Option<Visitor>, entry: &mut Entry) -> Answer {
    if let Some(Visitor { token, .. }) =
        visitor.filter(|visitor| !visitor.standing.is_of_a_hub_token())
    {
        access::revoke(hub, token.id).await?;
        hub.catch_up().await?;
    }
    entry.set_detail("logged out of the fleet page");
    with_cookie(body::json(StatusCode::OK, &()), SESSION.clear()?)
}
