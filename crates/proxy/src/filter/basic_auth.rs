//! Asks for a user and a password.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::{HeaderMap, StatusCode, header};
use tokio::sync::Semaphore;

use super::{Exchange, Filter, LocalReply, Step};
use crate::headers::value_of;
use crate::passwords::{MAX_PASSWORD_BYTES, Passwords};

/// Password hashes are slow on purpose, so they run on one thread, with a queue of this length.
const MAX_WAITING: usize = 256;
static WAITING: Semaphore = Semaphore::const_new(MAX_WAITING);
static HASHING: Semaphore = Semaphore::const_new(1);

/// Answers 401 unless the request has the password of one of the users.
pub struct BasicAuth {
    /// The users who are let in. With `None`, every request is refused.
    pub passwords: Option<Arc<Passwords>>,
    /// The realm in the `WWW-Authenticate` challenge.
    pub realm: String,
}

fn credentials(request: &HeaderMap) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = request.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded =
        BASE64.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let (user, rest) = decoded.split_at(decoded.iter().position(|byte| *byte == b':')?);
    Some((String::from_utf8(user.to_vec()).ok()?, rest[1..].to_vec()))
        .filter(|_| rest.len() <= MAX_PASSWORD_BYTES + 1)
}

async fn verify(
    passwords: Arc<Passwords>,
    user: String,
    password: Vec<u8>,
) -> Result<bool, LocalReply> {
    let busy = || {
        LocalReply::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "too many passwords are waiting to be checked",
        )
    };
    let _waiting = WAITING.try_acquire().map_err(|_| busy())?;
    let permit = HASHING.acquire().await.map_err(|_| busy())?;
    let check = move || {
        let _permit = permit;
        passwords.is_cached(&user, &password) || passwords.verify(&user, &password)
    };
    tokio::task::spawn_blocking(check).await.map_err(|_| busy())
}

impl BasicAuth {
    fn challenge(&self) -> LocalReply {
        let realm = self.realm.replace('\\', r"\\").replace('"', "\\\"");
        let challenge = value_of(format!("Basic realm=\"{realm}\", charset=\"UTF-8\""));
        LocalReply::new(StatusCode::UNAUTHORIZED, "it needs a user and a password")
            .with(header::WWW_AUTHENTICATE, challenge)
    }
}

impl Filter for BasicAuth {
    fn describe(&self) -> Option<String> {
        Some("basic auth".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        let sent = credentials(&exchange.request.head.headers);
        let Some((passwords, (user, password))) = self.passwords.as_ref().zip(sent) else {
            return Step::Respond(self.challenge());
        };
        if passwords.is_cached(&user, &password) {
            return Step::Continue;
        }
        Step::Wait(Box::pin(async move {
            let is_right = verify(passwords.clone(), user, password).await?;
            if is_right { Ok(()) } else { Err(self.challenge()) }
        }))
    }
}
