//! Webhooks from forges. A webhook only says when to look: nothing in its body is ever applied.

use http::HeaderMap;
use serde_json::Value;
use towline_api::objects::{Object, ObjectReference, Receiver};
use towline_api::v1::WebhookReceipt;
use towline_api::{RemoteUrl, Status};
use towline_pki::{hmac_sha256, is_same_secret};

use super::SourceController;
use super::check::by_source;

/// The headers in which GitHub, Gitea and other senders put the HMAC of the body.
const SIGNATURE_HEADERS: [&str; 3] = ["x-hub-signature-256", "x-gitea-signature", "x-signature"];
/// The header in which GitLab sends the secret itself.
const TOKEN_HEADER: &str = "x-gitlab-token";
/// Where GitHub and Gitea, and where GitLab, name the repository.
const NAME_FIELDS: [&str; 2] = ["/repository/full_name", "/project/path_with_namespace"];

fn is_authentic(receiver: &Receiver, headers: &HeaderMap, body: &[u8]) -> bool {
    let secret = receiver.secret.expose().as_bytes();
    let expected = hmac_sha256(secret, body).to_string();
    let mut signatures = SIGNATURE_HEADERS
        .iter()
        .filter_map(|name| headers.get(*name))
        .map(|value| value.as_bytes());
    signatures.any(|given| {
        is_same_secret(given.strip_prefix(b"sha256=").unwrap_or(given), expected.as_bytes())
    }) || headers.get(TOKEN_HEADER).is_some_and(|given| is_same_secret(given.as_bytes(), secret))
}

/// Returns the repository that a body names, as in `acme/fleet`. GitHub may send the JSON as a form's field.
fn pushed_repository(body: &[u8]) -> Option<String> {
    let field =
        body.starts_with(b"payload=").then(|| form_urlencoded::parse(body).next()).flatten();
    let payload: Value =
        serde_json::from_slice(field.as_ref().map_or(body, |(_, json)| json.as_bytes())).ok()?;
    NAME_FIELDS.iter().find_map(|field| payload.pointer(field)?.as_str()).map(str::to_lowercase)
}

impl SourceController {
    /// Returns a Receiver, before its request's body is read.
    pub(crate) async fn receiver(&self, name: &str) -> Result<Receiver, Status> {
        if self.parts.sealed.spec::<Receiver>(name).is_none() {
            self.parts.mirror.try_sync().await;
        }
        // A stranger learns nothing about which Receivers there are.
        self.parts.sealed.spec(name).ok_or_else(not_authentic)
    }

    /// Starts a check of the sources that a webhook concerns, and does not wait for it.
    pub(crate) fn receive(
        &self,
        receiver: &Receiver,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<WebhookReceipt, Status> {
        if !is_authentic(receiver, headers, body) {
            return Err(not_authentic());
        }
        // The hub may reach a forge by another host than the forge knows, and one check too many does no harm.
        let pushed = pushed_repository(body);
        let is_wanted = |url: &RemoteUrl| match &pushed {
            _ if !receiver.sources.is_empty() => {
                receiver.sources.iter().any(|source| source.covers_by_any_scheme(url))
            }
            Some(name) => {
                format!("/{}", url.repository().to_lowercase()).ends_with(&format!("/{name}"))
            }
            None => true,
        };
        let objects = self.parts.registry.snapshot();
        let follows =
            |object: &&Object| object.subscription().is_some_and(|it| is_wanted(it.location.url()));
        let groups = by_source(objects.iter().filter(follows));
        let checking =
            groups.values().flatten().map(|object| ObjectReference::to(object)).collect();
        self.requested.lock().extend(groups.into_keys());
        self.has_request.notify_one();
        Ok(WebhookReceipt { checking })
    }
}

fn not_authentic() -> Status {
    Status::unauthorized(
        "there is no Receiver of this name whose secret the request proves; see: towline get receivers",
    )
}
