//! The registry's handlers for Issuers and Grants.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use serde_json::Value;
use towline_api::Status;
use towline_api::objects::{Grant, Issuer, IssuerStatus, Kind, Object, ValidationError};
use towline_oidc::{KeyCache, KeyCacheStatus};

use super::Authenticator;
use crate::registry::{Admission, AdmissionError, KindHandler, Purpose};

/// How long an apply waits to learn whether an issuer's keys can be fetched.
const KEYS_WAIT: Duration = Duration::from_secs(12);

pub(crate) struct IssuerHandler(pub(crate) Arc<Authenticator>);

#[async_trait]
impl KindHandler for IssuerHandler {
    fn kind(&self) -> Kind {
        Kind::Issuer
    }

    async fn admit(&self, object: &mut Object, _: Purpose) -> Result<Admission, AdmissionError> {
        if let Some(issuer) = object.spec_as::<Issuer>() {
            KeyCache::new(&issuer.url, &issuer.ca).map_err(|problem| {
                ValidationError::at(
                    &["spec", "ca"],
                    format!("{problem}; put the PEM text itself here"),
                )
            })?;
        }
        Ok(Admission::default())
    }

    async fn verify(&self, applied: &[&Object]) -> Vec<String> {
        let policy = self.0.policy();
        let issuers: Vec<_> =
            applied.iter().filter_map(|object| policy.issuer(object.name())).collect();
        let fetches = join_all(issuers.iter().map(|issuer| issuer.keys.refresh_if_unhealthy()));
        let _ = tokio::time::timeout(KEYS_WAIT, fetches).await;
        let keyless = issuers.iter().filter_map(|issuer| match issuer.keys.status() {
            KeyCacheStatus { problem: Some(problem), .. } => {
                Some(format!("issuer \"{}\": {problem}", issuer.name))
            }
            KeyCacheStatus { keys: 0, .. } => Some(format!(
                "issuer \"{}\": no key for signatures has come from {}",
                issuer.name, issuer.spec.url
            )),
            KeyCacheStatus { .. } => None,
        });
        keyless.collect()
    }

    async fn show(&self, objects: &[&Object]) -> Result<Vec<Value>, Status> {
        let policy = self.0.policy();
        let shown = objects.iter().map(|object| match policy.issuer(object.name()) {
            Some(issuer) => {
                let KeyCacheStatus { keys, problem } = issuer.keys.status();
                let problem = problem.as_ref().map(ToString::to_string);
                object.to_json_with_status::<Issuer>(&IssuerStatus { keys, problem })
            }
            None => object.to_json(),
        });
        Ok(shown.collect())
    }
}

pub(crate) struct GrantHandler(pub(crate) Arc<Authenticator>);

impl KindHandler for GrantHandler {
    fn kind(&self) -> Kind {
        Kind::Grant
    }

    fn warnings(&self, object: &Object, applied: &[Object]) -> Vec<String> {
        let Some(grant) = object.spec_as::<Grant>() else { return Vec::new() };
        let policy = self.0.policy();
        let applied_issuer = applied
            .iter()
            .filter(|one| *one.name() == grant.issuer)
            .find_map(Object::spec_as::<Issuer>);
        let issuer = applied_issuer.or_else(|| Some(&policy.issuer(&grant.issuer)?.spec));
        issuer.map(|issuer| grant.warnings(issuer)).unwrap_or_default()
    }
}
