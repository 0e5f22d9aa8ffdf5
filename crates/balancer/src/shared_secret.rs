//! The Secret that the replicas share. It holds the key that authenticates their layer 2 claims, and the last
//! set of MetalLB's objects that was accepted. Any replica creates it, and puts back what is deleted from it.

use std::collections::BTreeMap;
use std::convert::Infallible;

use http::StatusCode;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1;
use parking_lot::Mutex;
use tokio::sync::watch;
use towline_kube::{
    Api, Client, Collection, Error, Mirror, ObjectKey, ReconcileLoop, Reconciled, Resource,
    RetryingReader, object_meta,
};

const CLAIM_KEY: &str = "claim-key";
const OBJECTS: &str = "objects.json";

type Data = BTreeMap<String, ByteString>;

pub(crate) struct SharedSecret {
    key: ObjectKey,
    /// Whether the replica has a use for the Secret.
    is_needed: bool,
    live: Mirror<Option<v1::Secret>>,
    /// The last value that each key was seen to have.
    known: Mutex<Data>,
    /// Why the Secret could not be written.
    failure: Mutex<Option<String>>,
}

impl SharedSecret {
    pub(crate) fn new(key: ObjectKey, is_needed: bool) -> Self {
        Self {
            key,
            is_needed,
            live: Mirror::new(None, 1),
            known: Mutex::default(),
            failure: Mutex::default(),
        }
    }

    fn value(&self, key: &str) -> Option<Vec<u8>> {
        self.known.lock().get(key).map(|ByteString(bytes)| bytes.clone())
    }

    pub(crate) fn claim_key(&self) -> Option<Vec<u8>> {
        self.value(CLAIM_KEY)
    }

    pub(crate) fn objects(&self) -> Option<Vec<u8>> {
        self.value(OBJECTS)
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<()> {
        self.live.subscribe()
    }

    pub(crate) fn unready_reason(&self) -> Option<String> {
        let cause = self.failure.lock().as_ref().map(|failure| format!(": {failure}"));
        let is_missing = self.is_needed && self.claim_key().is_none();
        is_missing.then(|| {
            format!("it has not read the Secret {} yet{}", self.key, cause.unwrap_or_default())
        })
    }

    pub(crate) async fn follow(&self, reader: &RetryingReader) -> Result<Infallible, Error> {
        if !self.is_needed {
            return std::future::pending().await;
        }
        let ObjectKey { namespace, name } = &self.key;
        let collection = Collection::of(Resource::of::<v1::Secret>(), Some(namespace))
            .with_field("metadata.name", name);
        let store = |live: &mut Option<v1::Secret>, _, secret: Option<v1::Secret>| {
            let data = secret.iter().flat_map(|secret| secret.data.clone().unwrap_or_default());
            self.known.lock().extend(data.filter(|(_, ByteString(bytes))| !bytes.is_empty()));
            *live = secret;
            true
        };
        let keep_whole = async {
            self.live.synced().await;
            let mut passes = ReconcileLoop::new(self.subscribe());
            loop {
                let outcome = match self.write(reader.client(), None).await {
                    Ok(()) => Reconciled::Done,
                    Err(error) if error.is_status(StatusCode::CONFLICT) => Reconciled::Requeue,
                    Err(error)
                        if error.is_status(StatusCode::FORBIDDEN) && self.claim_key().is_none() =>
                    {
                        return Err(error);
                    }
                    Err(error) => {
                        if self.failure.lock().replace(error.to_string()).is_none() {
                            tracing::warn!("cannot write the Secret {}: {error}", self.key);
                        }
                        Reconciled::Failed
                    }
                };
                passes.wait(outcome).await;
            }
        };
        tokio::select! {
            ended = self.live.follow(reader, collection, store) => ended,
            ended = keep_whole => ended,
        }
    }

    /// Makes the Secret whole, and stores `objects` in it if they are given. It fails with a conflict if
    /// the watch lags.
    pub(crate) async fn write(
        &self,
        client: &Client,
        objects: Option<Vec<u8>>,
    ) -> Result<(), Error> {
        self.live.synced().await;
        let live = self.live.lock().clone();
        let mut data = self.known.lock().clone();
        let new_key = || ByteString(towline_pki::random::<32, Vec<u8>>());
        data.entry(CLAIM_KEY.to_owned()).or_insert_with(new_key);
        data.extend(objects.map(|objects| (OBJECTS.to_owned(), ByteString(objects))));
        let ObjectKey { namespace, name } = &self.key;
        let secrets = Api::<v1::Secret>::namespaced(client, namespace);
        let written = match live {
            Some(secret) if secret.data.as_ref() == Some(&data) => return Ok(()),
            Some(secret) => secrets.replace(name, &v1::Secret { data: Some(data), ..secret }).await,
            None => {
                let mut metadata = object_meta(Some(namespace), name);
                metadata.labels =
                    Some([("app.kubernetes.io/part-of".into(), "towline".into())].into());
                secrets
                    .create(&v1::Secret { metadata, data: Some(data), ..v1::Secret::default() })
                    .await
            }
        };
        written.map(drop)
    }
}
