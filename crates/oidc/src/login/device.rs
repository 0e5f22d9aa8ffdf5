//! The device flow of RFC 8628.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::{Instant, sleep};
use towline_api::IdToken;
use towline_runtime::{Failure, FailureKind};

use super::{LoginClient, Tokens, challenge, random_token};

const DEFAULT_INTERVAL: u16 = 5;
/// How many polls in a row may get no answer before the login fails.
const MAX_MISSES: u32 = 3;

#[derive(Deserialize)]
struct DeviceAuthorization {
    device_code: String,
    user_code: String,
    #[serde(alias = "verification_url")]
    verification_uri: String,
    verification_uri_complete: Option<String>,
    expires_in: u32,
    interval: Option<u16>,
}

impl LoginClient {
    /// Logs in with a code that the user enters on any device. `show` is called with the URL to open and the
    /// code.
    pub async fn by_device(&self, show: impl FnOnce(&str, &str)) -> Result<IdToken, Failure> {
        let start = self.endpoint(
            "device_authorization_endpoint",
            &self.discovery.device_authorization_endpoint,
        )?;
        let finish = self.endpoint("token_endpoint", &self.discovery.token_endpoint)?;
        // Keycloak requires PKCE in this flow too, if the client is set up for PKCE. Other providers ignore
        // the fields.
        let scope = self.scope();
        let verifier = random_token();
        let fields = [
            ("scope", &*scope),
            ("code_challenge", &challenge(&verifier)),
            ("code_challenge_method", "S256"),
        ];
        let authorization: DeviceAuthorization = self.post(&start, &fields).await??;
        show(
            authorization
                .verification_uri_complete
                .as_ref()
                .unwrap_or(&authorization.verification_uri),
            &authorization.user_code,
        );

        let deadline = Instant::now() + Duration::from_secs(authorization.expires_in.into());
        let mut interval = authorization.interval.unwrap_or(DEFAULT_INTERVAL).max(1);
        let mut misses = 0;
        let fields = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:device_code"),
            ("device_code", &authorization.device_code),
            ("code_verifier", &verifier),
        ];
        while Instant::now() < deadline {
            sleep(Duration::from_secs(interval.into())).await;
            let answer = self.post::<Tokens>(&finish, &fields).await;
            misses = if answer.is_err() { misses + 1 } else { 0 };
            match answer {
                Err(failure) if misses == MAX_MISSES => return Err(failure),
                Err(_) => {}
                Ok(Ok(tokens)) => return tokens.id_token(),
                Ok(Err(refusal)) => match refusal.error.as_str() {
                    "authorization_pending" => {}
                    "slow_down" => interval = interval.saturating_add(DEFAULT_INTERVAL),
                    "expired_token" => break,
                    _ => return Err(refusal.into()),
                },
            }
        }
        Err(Failure::new(FailureKind::TimedOut, "the code expired before it was entered"))
    }
}
