//! Carrying a browser's login from the hub's page to an App's host.
//!
//! The App's host gives the browser a secret in a cookie, and sends it to the page with the secret's digest. The
//! page sends it back with a code, which works for a minute and only beside that cookie. So nobody else can use
//! the code, and nobody can log a browser in as someone else.

use http::header::{self, HeaderValue};
use http::{HeaderMap, Response, StatusCode, Uri};
use serde::{Deserialize, Serialize};
use towline_api::v1::page::{OpenApp, PAGE_HOME};
use towline_api::{Digest, HubToken, HubUrl, ObjectName, Period, Status};
use towline_pki::{DataCipher, digest};

use super::directory::PublishedApp;
use crate::error::internal_error;
use crate::inbound::{Cookie, Sealed};

/// The one path of an App's host that the hub answers itself.
pub(super) const CALLBACK: &str = "/.towline/callback";
/// The page keeps its address through a login at a provider only up to 1,000 bytes.
const MAX_FRAGMENT_BYTES: usize = 1000;

/// The cookies are `Lax`, so that a link from elsewhere opens the App with no detour.
const SESSION: Cookie = Cookie {
    value: Sealed { name: "__Host-towline-app", lifetime: Period::from_secs(12 * 3600) },
    same_site: "Lax",
};
const ATTEMPT: Cookie = Cookie {
    value: Sealed { name: "__Host-towline-app-login", lifetime: Period::from_secs(900) },
    same_site: "Lax",
};
const CODE: Sealed = Sealed { name: "app code", lifetime: Period::from_secs(60) };

/// A login that is good for one App, at one host.
#[derive(Serialize, Deserialize)]
struct Login {
    app: ObjectName,
    url: String,
    token: HubToken,
}

#[derive(Serialize, Deserialize)]
struct Code {
    login: Login,
    state: Digest,
    to: String,
}

impl Login {
    fn is_for(&self, app: &PublishedApp) -> bool {
        self.app == app.name && self.url == app.url
    }
}

fn redirect(to: &str, cookie: HeaderValue) -> Result<Response<()>, Status> {
    Response::builder()
        .status(StatusCode::SEE_OTHER)
        .header(header::LOCATION, to)
        .header(header::SET_COOKIE, cookie)
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::REFERRER_POLICY, "no-referrer")
        .body(())
        .map_err(Status::bad_request)
}

/// Returns the token of the browser's login to this App.
pub(super) fn token(
    cipher: &DataCipher,
    app: &PublishedApp,
    headers: &HeaderMap,
) -> Option<HubToken> {
    SESSION
        .read::<Login>(cipher, headers)
        .filter(|login| login.is_for(app))
        .map(|login| login.token)
}

/// Sends a browser that is not logged in to the hub's page.
pub(super) fn begin(
    cipher: &DataCipher,
    hub: &HubUrl,
    app: &PublishedApp,
    uri: &Uri,
    headers: &HeaderMap,
) -> Result<Response<()>, Status> {
    // Several tabs may begin at once, and share the cookie.
    let secret = ATTEMPT.read(cipher, headers).unwrap_or_else(|| Digest(towline_pki::random()));
    // A redirect with no fragment keeps that of the address that the browser has asked for.
    let query = |to: &str| {
        let pairs =
            [("open", app.name.as_str()), ("state", &digest(&secret.0).to_string()), ("to", to)];
        format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    };
    let places = [uri.path_and_query().map_or("/", |whole| whole.as_str()), uri.path(), "/"];
    let fitting = places
        .into_iter()
        .map(query)
        .find(|query| query.len() + "#apps".len() <= MAX_FRAGMENT_BYTES);
    let fitting = fitting.ok_or_else(|| internal_error("an App's name does not fit in a URL"))?;
    redirect(&format!("{hub}{PAGE_HOME}{fitting}"), ATTEMPT.set(cipher, &secret)?)
}

/// Returns the URL to which the page sends the browser back.
pub(crate) fn callback_url(
    cipher: &DataCipher,
    app: &PublishedApp,
    token: HubToken,
    wanted: OpenApp,
) -> Result<String, Status> {
    let is_path = wanted.to.starts_with('/') && wanted.to.len() <= MAX_FRAGMENT_BYTES;
    let to = if is_path { wanted.to } else { "/".to_owned() };
    let code = Code {
        login: Login { app: app.name.clone(), url: app.url.clone(), token },
        state: wanted.state,
        to,
    };
    Ok(format!("{}{CALLBACK}?{}", app.url, CODE.seal(cipher, &code)?))
}

/// Turns the page's code into the App's cookie.
pub(super) fn finish(
    cipher: &DataCipher,
    app: &PublishedApp,
    uri: &Uri,
    headers: &HeaderMap,
) -> Result<Response<()>, Status> {
    let state = ATTEMPT.read::<Digest>(cipher, headers).map(|secret| digest(&secret.0));
    let code = CODE.open::<Code>(cipher, uri.query().unwrap_or_default());
    let code = code.filter(|code| code.login.is_for(app) && Some(code.state) == state).ok_or_else(
        || {
            Status::forbidden(format!(
                "this login was not begun in this browser, or took too long; open {} again",
                app.url
            ))
        },
    )?;
    redirect(&format!("{}{}", app.url, code.to), SESSION.set(cipher, &code.login)?)
}
