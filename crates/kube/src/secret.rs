//! Reading and writing one key of a Secret.

use std::collections::BTreeMap;
use std::fmt;

use futures_util::future::BoxFuture;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1;
use serde::Deserialize;

use crate::api::Api;
use crate::client::Client;
use crate::error::Error;
use crate::metadata::{Metadata, null_as_default, object_meta};

/// Names one Secret, which need not exist.
pub struct SecretRef<'a> {
    client: &'a Client,
    namespace: String,
    name: &'a str,
}

/// A Secret as it was read. It has no keys if the Secret does not exist.
pub struct SecretData(Option<SecretView>);

#[derive(Deserialize)]
struct SecretView {
    metadata: Metadata,
    #[serde(default, deserialize_with = "null_as_default")]
    data: BTreeMap<String, Option<ByteString>>,
}

impl SecretData {
    /// Returns whether the Secret exists.
    pub fn exists(&self) -> bool {
        self.0.is_some()
    }

    /// Returns the value of `key`, as text.
    pub fn text(&self, key: &str) -> Option<String> {
        let ByteString(bytes) = self.0.as_ref()?.data.get(key)?.as_ref()?;
        Some(String::from_utf8_lossy(bytes).into_owned())
    }
}

impl<'a> SecretRef<'a> {
    /// Names the Secret, and sends no request.
    pub fn new(client: &'a Client, namespace: impl ToString, name: &'a str) -> Self {
        Self { client, namespace: namespace.to_string(), name }
    }

    fn api(&self) -> Api<'a, SecretView> {
        Api::<v1::Secret>::namespaced(self.client, &self.namespace).view()
    }

    /// Reads all keys.
    pub fn read(&self) -> BoxFuture<'_, Result<SecretData, Error>> {
        Box::pin(async move { self.api().get_optional(self.name).await.map(SecretData) })
    }

    /// Sets `key` to `text` as the field manager `manager`, and creates the Secret if need be.
    ///
    /// With `seen`, it fails with a conflict if the Secret has changed since `seen` was read.
    pub fn write<'r>(
        &'r self,
        manager: &'r str,
        key: &'r str,
        text: &'r str,
        seen: Option<&'r SecretData>,
    ) -> BoxFuture<'r, Result<(), Error>> {
        Box::pin(async move {
            let mut metadata = object_meta(None, self.name);
            metadata.resource_version =
                seen.and_then(|seen| Some(seen.0.as_ref()?.metadata.resource_version.clone()));
            let data = BTreeMap::from([(key.to_owned(), ByteString(text.into()))]);
            let secret = v1::Secret { metadata, data: Some(data), ..v1::Secret::default() };
            self.api().apply(self.name, manager, &secret).await.map(drop)
        })
    }
}

impl fmt::Display for SecretRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Secret {}/{}", self.namespace, self.name)
    }
}
