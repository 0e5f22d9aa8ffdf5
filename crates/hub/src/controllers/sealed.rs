//! The kinds whose specs hold secrets: Credentials, SopsKeys, Receivers, Notifiers and AuditSinks.
//!
//! The hub stores each such object twice: redacted, which is what it shows, and whole but encrypted.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Value, json};
use towline_api::objects::{
    AuditSink, AuditSinkStatus, Kind, Notifier, NotifierStatus, Object, ObjectReference, REDACTED,
    Receiver, ReceiverStatus, Registered, SopsKey, SopsKeyStatus, Spec, ValidationError,
};
use towline_api::v1::Call;
use towline_api::{HubUrl, Status};
use towline_pki::{Certificate, DataCipher};
use towline_sops::Keyring;
use towline_store::{SealedObject, Store};

use crate::database::store_call;
use crate::registry::{Admission, AdmissionError, KindHandler, ObjectCache, Purpose};

pub(crate) const SEALED_KINDS: [Kind; 5] =
    [Kind::Credential, Kind::SopsKey, Kind::Receiver, Kind::Notifier, Kind::AuditSink];

pub(crate) struct SealedObjects {
    pub(crate) objects: Arc<ObjectCache>,
    pub(crate) cipher: DataCipher,
}

/// Replaces each placeholder in `given` by what `stored` has in its place. Returns false if that is nothing.
fn restore(given: &mut Value, stored: &Value) -> bool {
    match given {
        Value::Object(fields) => fields.iter_mut().all(|(key, inner)| restore(inner, &stored[key])),
        _ if *given == REDACTED => {
            *given = stored.clone();
            stored.is_string()
        }
        _ => true,
    }
}

impl SealedObjects {
    fn open(&self, reference: &ObjectReference) -> Option<Object> {
        let objects = self.objects.snapshot();
        let sealed = BASE64.decode(&objects.state(reference).sealed.as_ref()?.text).ok()?;
        let plain = self.cipher.decrypt(&reference.to_string(), &sealed);
        let plain = plain
            .inspect_err(|problem| tracing::error!("cannot open {reference}: {problem}"))
            .ok()?;
        Object::read(&serde_json::from_slice(&plain).ok()?).ok()
    }

    /// Returns the whole spec of one object of the kind `R`.
    pub(crate) fn spec<R: Registered + Clone>(&self, name: &str) -> Option<R> {
        self.open(&ObjectReference { kind: R::KIND, name: name.parse().ok()? })?.spec_as().cloned()
    }

    /// Returns the whole specs of all objects of the kind `R`.
    pub(crate) fn specs<R: Registered + Clone>(&self) -> Vec<R> {
        self.objects
            .snapshot()
            .of_kind(R::KIND)
            .filter_map(|object| self.spec(object.name().as_str()))
            .collect()
    }

    /// Gives an object the stored secrets for which it has placeholders. That is refused if it changes where the
    /// secrets go, since an administrator may replace a secret but never read one.
    fn restore_redacted(&self, object: &mut Object) -> Result<(), ValidationError> {
        let mut given = object.to_json();
        let stored = self
            .open(&ObjectReference::to(object))
            .map(|stored| stored.to_json())
            .unwrap_or_default();
        let before = given.clone();
        let destinations = ["/spec/url", "/spec/commitStatus/url", "/spec/commitStatus/api"];
        let is_restored = restore(&mut given["spec"], &stored["spec"]);
        let is_moved = given != before
            && destinations.iter().any(|field| given.pointer(field) != stored.pointer(field));
        if !is_restored || is_moved {
            let problem = format!(
                "a secret says {REDACTED}, but the hub has none stored for this object and URL; give it again"
            );
            return Err(ValidationError::at(&["spec"], problem));
        }
        *object = Object::read(&given)?;
        Ok(())
    }
}

fn keyring(key: &SopsKey) -> Result<Keyring, ValidationError> {
    let invalid = |problem: String| ValidationError::at(&["spec", "age"], problem);
    let mut keys = Keyring::default();
    keys.add(key.age.expose()).map_err(|error| invalid(error.to_string()))?;
    if keys.recipients().is_empty() {
        Err(invalid("it holds no key; make one with: age-keygen".to_owned()))
    } else {
        Ok(keys)
    }
}

/// Checks the keys and certificates in a spec, which the crate `api` cannot read.
fn check(spec: &Spec) -> Result<(), ValidationError> {
    let ca = match spec {
        Spec::SopsKey(key) => return keyring(key).map(drop),
        Spec::Credential(login) if login.ssh_key.is_some() => {
            return towline_fetch::check_ssh_login(login)
                .map_err(|error| ValidationError::at(&["spec"], error));
        }
        Spec::Credential(login) => login.ca.as_deref(),
        Spec::Notifier(notifier) => notifier.ca.as_deref(),
        Spec::AuditSink(sink) => sink.ca.as_deref(),
        _ => None,
    };
    ca.map(Certificate::all_from_pem)
        .transpose()
        .map(drop)
        .map_err(|error| ValidationError::at(&["spec", "ca"], error))
}

/// The registry's handler for one of the [`SEALED_KINDS`].
pub(crate) struct SealedHandler {
    pub(crate) kind: Kind,
    pub(crate) sealed: Arc<SealedObjects>,
    pub(crate) store: Arc<Store>,
    pub(crate) url: HubUrl,
}

#[async_trait]
impl KindHandler for SealedHandler {
    fn kind(&self) -> Kind {
        self.kind
    }

    async fn admit(&self, object: &mut Object, _: Purpose) -> Result<Admission, AdmissionError> {
        self.sealed.restore_redacted(object)?;
        check(&object.spec)?;
        let cipher = &self.sealed.cipher;
        let encrypted = cipher.encrypt(
            &ObjectReference::to(object).to_string(),
            object.to_json().to_string().into_bytes(),
        );
        let fingerprint = cipher.fingerprint(json!(object.spec).to_string().as_bytes());
        Ok(Admission {
            sealed_object: Some(SealedObject { text: BASE64.encode(encrypted), fingerprint }),
            ..Admission::default()
        })
    }

    async fn show(&self, objects: &[&Object]) -> Result<Vec<Value>, Status> {
        let mut shown = Vec::new();
        for object in objects {
            let name = object.name();
            shown.push(match self.kind {
                Kind::SopsKey => {
                    let keys = self
                        .sealed
                        .spec(name.as_str())
                        .and_then(|key| keyring(&key).ok())
                        .unwrap_or_default();
                    object.to_json_with_status::<SopsKey>(&SopsKeyStatus {
                        recipients: keys.recipients().to_vec(),
                    })
                }
                Kind::Receiver => {
                    let url = format!(
                        "{}{}",
                        self.url,
                        Call::Webhook.route().path_with(&[name.as_str()])
                    );
                    object.to_json_with_status::<Receiver>(&ReceiverStatus { url })
                }
                Kind::Notifier => {
                    let waiting = store_call(self.store.waiting_deliveries(name)).await?;
                    let problem = self
                        .sealed
                        .objects
                        .snapshot()
                        .state(&ObjectReference::to(object))
                        .delivery_problem
                        .clone();
                    object.to_json_with_status::<Notifier>(&NotifierStatus { waiting, problem })
                }
                Kind::AuditSink => {
                    let progress = store_call(self.store.sink_progress(name)).await?;
                    let waiting = store_call(self.store.audit_place()).await? - progress.place;
                    object.to_json_with_status::<AuditSink>(&AuditSinkStatus {
                        waiting,
                        problem: progress.problem,
                    })
                }
                _ => object.to_json(),
            });
        }
        Ok(shown)
    }
}
