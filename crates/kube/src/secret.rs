//! Reading and writing one key of a Secret.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::{HeaderMap, Method, StatusCode};
use serde_json::{Value, json};

use crate::{Client, Error};

pub struct Secret<'a> {
    client: &'a Client,
    namespace: String,
    name: &'a str,
}

/// Empty for a Secret that does not exist.
pub struct SecretData(Value);

impl SecretData {
    pub fn exists(&self) -> bool {
        !self.0.is_null()
    }

    pub fn text(&self, key: &str) -> Option<String> {
        let bytes = BASE64.decode(self.0["data"][key].as_str()?).unwrap_or_default();
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl<'a> Secret<'a> {
    pub fn new(client: &'a Client, namespace: impl ToString, name: &'a str) -> Self {
        Self { client, namespace: namespace.to_string(), name }
    }

    fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets/{}", self.namespace, self.name)
    }

    pub async fn read(&self) -> Result<SecretData, Error> {
        match self.client.get(&self.path()).await {
            Err(error) if error.is_status(StatusCode::NOT_FOUND) => Ok(SecretData(Value::Null)),
            found => found.map(SecretData),
        }
    }

    /// With `seen`, it is a conflict if the Secret has changed since that was read.
    pub async fn write(
        &self,
        manager: &str,
        (key, text): (&str, &str),
        seen: Option<&SecretData>,
    ) -> Result<(), Error> {
        let mut secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": self.name},
            "data": {key: BASE64.encode(text)},
        });
        if let Some(version) = seen.and_then(|seen| seen.0["metadata"].get("resourceVersion")) {
            secret["metadata"]["resourceVersion"] = version.clone();
        }
        let path = format!("{}?fieldManager={manager}&force=true", self.path());
        self.client.call(Method::PATCH, &path, HeaderMap::new(), Some(&secret)).await.map(drop)
    }
}

impl fmt::Display for Secret<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Secret {}/{}", self.namespace, self.name)
    }
}
