//! Typed requests for the objects of one resource.
//!
//! The generic methods only encode and decode. [`Endpoint`] does the rest, and is compiled once.

use std::marker::PhantomData;

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_api::Status;

use crate::client::{APPLY_PATCH, Client, JSON};
use crate::collection::Collection;
use crate::error::Error;
use crate::pager::{Page, Pager};
use crate::resource::{Resource, Scope};

const MERGE_PATCH: &str = "application/merge-patch+json";
/// Keeps a page of large objects under the size limit of one call.
const PAGE_SIZE: u32 = 50;

/// Reads the objects of one resource as `K`, and writes them.
///
/// `K` is a `k8s-openapi` type, or a view that has only the fields that the caller needs. Each
/// request is sent once; a [`RetryPolicy`](crate::RetryPolicy) repeats it.
pub struct Api<'a, K> {
    endpoint: Endpoint<'a>,
    kind: PhantomData<fn() -> K>,
}

#[derive(Clone)]
struct Endpoint<'a> {
    client: &'a Client,
    collection: Collection,
    subresource: Option<&'static str>,
    parameters: Vec<(&'static str, String)>,
}

/// The API server's answer to a write, which is decoded only on request.
pub struct Written {
    kind: String,
    body: Bytes,
}

impl Written {
    /// Decodes the object as the API server has stored it.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        decode(&self.kind, &self.body)
    }
}

impl<'a, K: k8s_openapi::Resource<Scope: Scope>> Api<'a, K> {
    /// Addresses the objects in one namespace.
    pub fn namespaced(client: &'a Client, namespace: &str) -> Self {
        Self::new(client, Resource::of::<K>(), Some(namespace))
    }

    /// Addresses a cluster-scoped resource, or a namespaced resource in all namespaces.
    pub fn all(client: &'a Client) -> Self {
        Self::new(client, Resource::of::<K>(), None)
    }
}

impl<'a, K> Api<'a, K> {
    /// Addresses `resource`, whose objects are read as `K`.
    pub fn new(client: &'a Client, resource: Resource, namespace: Option<&str>) -> Self {
        Self::of_collection(client, Collection::of(resource, namespace))
    }

    /// Addresses `collection`. Its selectors apply to [`Self::list`] and [`Self::first_page`].
    pub fn of_collection(client: &'a Client, collection: Collection) -> Self {
        let endpoint = Endpoint { client, collection, subresource: None, parameters: Vec::new() };
        Self { endpoint, kind: PhantomData }
    }

    /// Reads the same objects as `V`.
    pub fn view<V>(self) -> Api<'a, V> {
        Api { endpoint: self.endpoint, kind: PhantomData }
    }

    /// Lists only the objects that match a label selector.
    #[must_use]
    pub fn with_labels(mut self, selector: &str) -> Self {
        self.endpoint.collection.labels = Some(selector.to_owned());
        self
    }

    /// Lists only the objects in which `field` has this value.
    #[must_use]
    pub fn with_field(mut self, field: &str, value: &str) -> Self {
        self.endpoint.collection = self.endpoint.collection.with_field(field, value);
        self
    }

    /// Addresses a subresource, such as `status`, in the requests that name an object.
    #[must_use]
    pub fn subresource(mut self, name: &'static str) -> Self {
        self.endpoint.subresource = Some(name);
        self
    }

    /// Adds a query parameter, such as `fieldManager`, to every write and delete.
    #[must_use]
    pub fn with_parameter(mut self, name: &'static str, value: &str) -> Self {
        self.endpoint.parameters.push((name, value.to_owned()));
        self
    }

    /// Makes the API server validate each write without storing it.
    #[must_use]
    pub fn dry_run(self) -> Self {
        self.with_parameter("dryRun", "All")
    }

    /// Returns whether the object exists.
    pub async fn exists(&self, name: &str) -> Result<bool, Error> {
        Ok(optional(self.endpoint.get(name).await)?.is_some())
    }

    /// Creates an object. It fails with a conflict if the name is taken.
    pub fn create<T: Serialize>(
        &self,
        object: &T,
    ) -> impl Future<Output = Result<Written, Error>> + use<'_, 'a, K, T> {
        let path = self.endpoint.write_path(None, &[]);
        self.endpoint.write(Method::POST, JSON, path, serde_json::to_vec(object))
    }

    /// Posts `body` to the [subresource](Self::subresource) of an object, such as a pod's `eviction`.
    pub fn create_for<T: Serialize>(
        &self,
        name: &str,
        body: &T,
    ) -> impl Future<Output = Result<Written, Error>> + use<'_, 'a, K, T> {
        let path = self.endpoint.write_path(Some(name), &[]);
        self.endpoint.write(Method::POST, JSON, path, serde_json::to_vec(body))
    }

    /// Replaces an object. It fails with a conflict if the object's `resourceVersion` is not the current
    /// one.
    pub fn replace<T: Serialize>(
        &self,
        name: &str,
        object: &T,
    ) -> impl Future<Output = Result<Written, Error>> + use<'_, 'a, K, T> {
        let path = self.endpoint.write_path(Some(name), &[]);
        self.endpoint.write(Method::PUT, JSON, path, serde_json::to_vec(object))
    }

    /// Applies an object on the server as the field manager `manager`, and forces conflicts.
    pub fn apply<T: Serialize>(
        &self,
        name: &str,
        manager: &str,
        object: &T,
    ) -> impl Future<Output = Result<Written, Error>> + use<'_, 'a, K, T> {
        let parameters = [("fieldManager", manager), ("force", "true")];
        let path = self.endpoint.write_path(Some(name), &parameters);
        self.endpoint.write(Method::PATCH, APPLY_PATCH, path, serde_json::to_vec(object))
    }

    /// Sends a JSON merge patch. It fails with a conflict if the patch holds an outdated `resourceVersion`.
    pub fn patch<T: Serialize>(
        &self,
        name: &str,
        patch: &T,
    ) -> impl Future<Output = Result<Written, Error>> + use<'_, 'a, K, T> {
        let path = self.endpoint.write_path(Some(name), &[]);
        self.endpoint.write(Method::PATCH, MERGE_PATCH, path, serde_json::to_vec(patch))
    }

    /// Deletes an object, and returns whether it existed.
    pub async fn delete(&self, name: &str) -> Result<bool, Error> {
        let path = self.endpoint.write_path(Some(name), &[]);
        let deleted = self.endpoint.write(Method::DELETE, JSON, path, Ok(Vec::new())).await;
        Ok(optional(deleted)?.is_some())
    }
}

impl<K: DeserializeOwned> Api<'_, K> {
    /// Reads an object. It fails with the status 404 if the object does not exist.
    pub async fn get(&self, name: &str) -> Result<K, Error> {
        decode(self.endpoint.kind(), &self.endpoint.get(name).await?)
    }

    /// Reads an object, if it exists.
    pub async fn get_optional(&self, name: &str) -> Result<Option<K>, Error> {
        optional(self.get(name).await)
    }

    /// Reads all objects, page by page.
    pub async fn list(&self) -> Result<Vec<K>, Error> {
        let mut pager = Pager::new(PAGE_SIZE);
        let mut objects = Vec::new();
        loop {
            let body = self.endpoint.page(&mut pager).await?;
            let page: Page<K> = decode(self.endpoint.kind(), &body)?;
            if pager.is_at_start() {
                objects.clear();
            }
            objects.extend(page.items);
            if !pager.advance(&page.metadata.continue_token) {
                return Ok(objects);
            }
        }
    }

    /// Reads up to `limit` objects in one request.
    pub async fn first_page(&self, limit: u32) -> Result<Vec<K>, Error> {
        let body = self.endpoint.page(&mut Pager::new(limit)).await?;
        decode(self.endpoint.kind(), &body).map(|page: Page<K>| page.items)
    }
}

impl Endpoint<'_> {
    fn kind(&self) -> &str {
        &self.collection.resource.kind
    }

    fn object_path(&self, name: &str) -> String {
        let Collection { resource, namespace, .. } = &self.collection;
        let path = resource.path_of(namespace.as_deref(), name);
        match self.subresource {
            Some(subresource) => format!("{path}/{subresource}"),
            None => path,
        }
    }

    fn write_path(&self, name: Option<&str>, parameters: &[(&str, &str)]) -> String {
        let path = match name {
            Some(name) => self.object_path(name),
            None => self.collection.resource.path(self.collection.namespace.as_deref()),
        };
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(parameters)
            .extend_pairs(&self.parameters)
            .finish();
        if query.is_empty() { path } else { format!("{path}?{query}") }
    }

    async fn read(&self, path: &str) -> Result<Bytes, Error> {
        self.client.call_raw(Method::GET, JSON, path, HeaderMap::new(), Bytes::new()).await
    }

    async fn get(&self, name: &str) -> Result<Bytes, Error> {
        self.read(&self.object_path(name)).await
    }

    /// Reads the next page, or the first page again if the list has expired.
    async fn page(&self, pager: &mut Pager) -> Result<Bytes, Error> {
        loop {
            match self.read(&pager.path(&self.collection)).await {
                Err(Error::Refused(status)) if pager.restart_if_expired(status.code) => {}
                page => return page,
            }
        }
    }

    async fn write(
        &self,
        method: Method,
        media_type: &'static str,
        path: String,
        body: serde_json::Result<Vec<u8>>,
    ) -> Result<Written, Error> {
        let body = body.map_err(Status::bad_request)?;
        let body =
            self.client.call_raw(method, media_type, &path, HeaderMap::new(), body.into()).await?;
        Ok(Written { kind: self.kind().to_owned(), body })
    }
}

/// Turns a 404 into `None`.
pub fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is_status(StatusCode::NOT_FOUND) => Ok(None),
        other => other.map(Some),
    }
}

fn decode<T: DeserializeOwned>(kind: &str, body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body).map_err(|error| Error::undecodable(kind, error))
}
