//! The objects that an Ingress's settings name: Secrets, ConfigMaps of headers, and Services.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::HeaderName;
use towline_kube::ObjectKey;
use towline_pki::{Certificate, ClientCas};
use towline_proxy::{Backend, Passwords, ServerCertificate, WafPolicy};

use crate::finding::{Finding, Reason};
use crate::firewall::FirewallRequest;
use crate::objects::Port;
use crate::secret::{ParsedSecret, PasswordsError};
use crate::settings::{REFERENCES, Settings};
use crate::sources::Sources;

/// The data of a ConfigMap that could be a list of headers.
pub(crate) type HeaderData = Arc<BTreeMap<String, String>>;

/// Resolves an Ingress's references to other objects.
pub(crate) trait References {
    fn sources(&mut self) -> &mut Sources;
    fn backend(&mut self, service: &ObjectKey, port: &Port) -> Arc<Backend>;
    fn secret(&self, key: &ObjectKey) -> Option<&ParsedSecret>;
    fn header_map(&self, key: &ObjectKey) -> Option<HeaderData>;
    fn waf_policy(&mut self, request: &FirewallRequest<'_>) -> (Option<WafPolicy>, Vec<Finding>);
    /// Whether an object that is missing is assumed to be valid, as in a check of files.
    fn is_partial(&self) -> bool;

    fn passwords(&self, secret: &ObjectKey) -> Result<Option<Arc<Passwords>>, PasswordsError> {
        match self.secret(secret) {
            Some(parsed) => parsed.passwords().map(Some),
            None if self.is_partial() => Ok(None),
            None => Err(PasswordsError::MissingSecret),
        }
    }
}

/// What an Ingress has read of other objects, by which it is known when it must be compiled again.
#[derive(Default)]
pub(crate) struct Dependencies {
    pub(crate) services: Vec<(ObjectKey, Port)>,
    pub(crate) secrets: Vec<ObjectKey>,
    pub(crate) config_maps: Vec<ObjectKey>,
    pub(crate) has_grants: bool,
}

/// Why basic auth has no users.
#[derive(Debug, thiserror::Error)]
enum BasicAuthError {
    #[error("the Secret {secret}: {cause}")]
    Secret { secret: ObjectKey, cause: PasswordsError },
    #[error("basic auth needs a Secret, or a user and a password")]
    NoUsers,
}

/// What the edge shows to a backend, and what it asks of the backend's certificate.
#[derive(Default)]
pub(super) struct BackendTrust {
    pub(super) roots: Vec<Certificate>,
    pub(super) own: Option<ServerCertificate>,
}

/// Looks up the objects of one Ingress, and notes what it reads and what is wrong.
pub(super) struct Lookup<'a> {
    pub(super) namespace: &'a Arc<str>,
    pub(super) references: &'a mut dyn References,
    /// Says whether the operator's defaults give this setting this object.
    pub(super) is_lent: &'a dyn Fn(&str, &ObjectKey) -> bool,
    /// Says whether a ReferenceGrant lets the Ingress name this object, which has this kind.
    pub(super) is_granted: &'a dyn Fn(&str, &ObjectKey) -> bool,
    pub(super) dependencies: Dependencies,
    pub(super) findings: Vec<Finding>,
}

impl Lookup<'_> {
    pub(super) fn close(&mut self, reason: Reason, text: String) {
        self.findings.push(Finding::new(reason, text).closing(true));
    }

    pub(super) fn backend(&mut self, service: ObjectKey, port: Port) -> Arc<Backend> {
        let backend = self.references.backend(&service, &port);
        let wanted = (service, port);
        if !self.dependencies.services.contains(&wanted) {
            self.dependencies.services.push(wanted);
        }
        backend
    }

    /// Returns the object that `setting` names, if the Ingress may use it.
    pub(super) fn permitted<'k>(
        &mut self,
        setting: &str,
        key: &'k Option<ObjectKey>,
    ) -> Option<&'k ObjectKey> {
        let key = key.as_ref()?;
        let (_, kind) = REFERENCES.iter().find(|(known, _)| *known == setting)?;
        if key.namespace == *self.namespace || (self.is_lent)(setting, key) {
            return Some(key);
        }
        self.dependencies.has_grants = true;
        if (self.is_granted)(kind, key) {
            return Some(key);
        }
        let text = format!(
            "the {kind} {key} is in another namespace; add a ReferenceGrant there, from the kind Ingress of networking.k8s.io in {}",
            self.namespace
        );
        let is_guard = *kind == "Secret" || setting == "auth-headers-from";
        self.findings.push(Finding::new(Reason::InvalidSetting, text).closing(is_guard));
        None
    }

    /// Reads a Secret that a guard needs. If that fails, the route is closed.
    fn secret<T>(
        &mut self,
        key: &ObjectKey,
        read: impl FnOnce(&ParsedSecret) -> Result<T, String>,
    ) -> Option<T> {
        self.dependencies.secrets.push(key.clone());
        let read = match self.references.secret(key) {
            Some(parsed) => read(parsed),
            None if self.references.is_partial() => return None,
            None => Err("it does not exist, or has no certificate".to_owned()),
        };
        read.map_err(|cause| self.close(Reason::BadSecret, format!("the Secret {key}: {cause}")))
            .ok()
    }

    fn users(&mut self, settings: &Settings) -> Result<Option<Arc<Passwords>>, BasicAuthError> {
        let basic = &settings.access.basic;
        if basic.secret.is_none() {
            basic.written_logins().next().ok_or(BasicAuthError::NoUsers)?;
            return Ok(Some(Arc::new(Passwords::plain(basic.written_logins()))));
        }
        let Some(secret) = self.permitted("basic-auth-secret", &basic.secret) else {
            return Ok(None);
        };
        self.dependencies.secrets.push(secret.clone());
        let read = self.references.passwords(secret);
        read.map_err(|cause| BasicAuthError::Secret { secret: secret.clone(), cause })
    }

    pub(super) fn passwords(&mut self, settings: &Settings) -> Option<Arc<Passwords>> {
        let users = settings.access.basic.is_on.then(|| self.users(settings))?;
        users.map_err(|cause| self.close(Reason::BadSecret, cause.to_string())).ok()?
    }

    pub(super) fn client_cas(&mut self, settings: &Settings) -> Option<Arc<ClientCas>> {
        let client = Some(&settings.access.client).filter(|client| client.is_on())?;
        if client.secret.is_none() {
            self.close(
                Reason::BadSecret,
                "client certificates need a Secret with their CAs".to_owned(),
            );
        }
        let key = self.permitted("mtls-secret", &client.secret)?;
        self.secret(key, ParsedSecret::client_cas)
    }

    pub(super) fn backend_trust(&mut self, settings: &Settings) -> Option<BackendTrust> {
        let proxying = &settings.proxying;
        if proxying.tls_secret.is_none() {
            return proxying.verifies_backend.then(BackendTrust::default);
        }
        let key = self.permitted("backend-tls-secret", &proxying.tls_secret)?;
        self.secret(key, |parsed| {
            let has_key = parsed.secret.text(|data| &data.key).is_some();
            let own = has_key
                .then(|| parsed.certificate().cloned())
                .transpose()
                .map_err(ToString::to_string)?;
            let roots = if proxying.verifies_backend { parsed.cas()? } else { Vec::new() };
            Ok(BackendTrust { roots, own })
        })
    }

    /// Returns the headers in the ConfigMap that `setting` names.
    pub(super) fn headers(
        &mut self,
        setting: &str,
        key: &Option<ObjectKey>,
    ) -> Vec<(HeaderName, String)> {
        let Some(key) = self.permitted(setting, key) else { return Vec::new() };
        self.dependencies.config_maps.push(key.clone());
        let Some(data) = self.references.header_map(key) else {
            let text = format!(
                "the ConfigMap {key} does not exist, or holds something other than headers"
            );
            let finding =
                Finding::new(Reason::InvalidSetting, text).closing(setting == "auth-headers-from");
            self.findings.extend((!self.references.is_partial()).then_some(finding));
            return Vec::new();
        };
        let header = |(name, value): (&String, &String)| {
            let name = name.parse().ok().filter(|name| !towline_http1::frames_the_message(name))?;
            Some((name, Vec::from_iter(value.trim().lines().map(str::trim)).join(" ")))
        };
        data.iter().filter_map(header).collect()
    }
}
