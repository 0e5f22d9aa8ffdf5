//! The published Apps, by their hosts.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use http::{Request, header};
use parking_lot::RwLock;
use serde_json::Value;
use towline_api::objects::{App, AppStatus, Kind, Object, ValidationError};
use towline_api::{ObjectName, Status};
use towline_pki::Certificate;

use super::pool::Pool;
use crate::certificates::Certificates;
use crate::registry::{Admission, AdmissionError, KindHandler, ObjectSet, Purpose};

/// One App, with its connections. A change of its spec makes a new one.
pub(crate) struct PublishedApp {
    pub(crate) name: ObjectName,
    pub(crate) spec: App,
    /// The App's origin, as a browser writes it.
    pub(crate) url: String,
    pub(super) pool: Arc<Pool>,
}

pub(crate) struct AppDirectory {
    certificates: Arc<Certificates>,
    by_host: RwLock<HashMap<String, Arc<PublishedApp>>>,
}

impl AppDirectory {
    pub(crate) fn new(certificates: Arc<Certificates>) -> Self {
        Self { certificates, by_host: RwLock::default() }
    }

    fn url_of(&self, app: &App) -> String {
        match self.certificates.url().port() {
            443 => format!("https://{}", app.host),
            port => format!("https://{}:{port}", app.host),
        }
    }

    /// Publishes the Apps among `objects`, and no others.
    pub(crate) fn update(&self, objects: &ObjectSet) {
        let mut by_host = self.by_host.write();
        // The hub's URL may have been moved to a host that an App already had.
        let apps = objects
            .specs::<App>()
            .filter(|(_, app)| !self.certificates.is_own_host(app.host.as_str()));
        let published = apps.map(|(name, spec)| {
            let unchanged = by_host
                .remove(spec.host.as_str())
                .filter(|it| it.name == *name && it.spec == *spec);
            let new = || PublishedApp {
                name: name.clone(),
                spec: spec.clone(),
                url: self.url_of(spec),
                pool: Arc::default(),
            };
            (spec.host.to_string(), unchanged.unwrap_or_else(|| Arc::new(new())))
        });
        *by_host = published.collect();
        self.certificates.set_app_hosts(by_host.keys().cloned());
    }

    /// Returns the App whose host a request names.
    pub(crate) fn for_request<B>(&self, request: &Request<B>) -> Option<Arc<PublishedApp>> {
        let by_host = Some(self.by_host.read()).filter(|all| !all.is_empty())?;
        let from_header = || request.headers().get(header::HOST)?.to_str().ok()?.split(':').next();
        by_host
            .get(
                &request
                    .uri()
                    .host()
                    .or_else(from_header)?
                    .trim_end_matches('.')
                    .to_ascii_lowercase(),
            )
            .cloned()
    }

    /// Lists the Apps, by name.
    pub(crate) fn all(&self) -> Vec<Arc<PublishedApp>> {
        let mut all = Vec::from_iter(self.by_host.read().values().cloned());
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    /// Returns whether the App is still published as it was.
    pub(super) fn has(&self, app: &Arc<PublishedApp>) -> bool {
        self.by_host.read().get(app.spec.host.as_str()).is_some_and(|own| Arc::ptr_eq(own, app))
    }
}

#[async_trait]
impl KindHandler for AppDirectory {
    fn kind(&self) -> Kind {
        Kind::App
    }

    async fn admit(&self, object: &mut Object, _: Purpose) -> Result<Admission, AdmissionError> {
        let Some(app) = object.spec_as::<App>() else { return Ok(Admission::default()) };
        if self.certificates.is_own_host(app.host.as_str()) {
            return Err(ValidationError::at(
                &["spec", "host"],
                "that is the hub's own host; an App needs another",
            )
            .into());
        }
        if let Some(pem) = app.tls.as_ref().and_then(|tls| tls.ca.as_ref()) {
            Certificate::all_from_pem(pem)
                .map_err(|problem| ValidationError::at(&["spec", "tls", "ca"], problem))?;
        }
        Ok(Admission::default())
    }

    async fn show(&self, objects: &[&Object]) -> Result<Vec<Value>, Status> {
        let shown = objects.iter().filter_map(|object| {
            Some(
                object
                    .to_json_with_status::<App>(&AppStatus { url: self.url_of(object.spec_as()?) }),
            )
        });
        Ok(shown.collect())
    }
}
