//! Which objects of a resource a list or a watch asks for.

use http::HeaderValue;

use crate::resource::Resource;

/// The objects of one resource that a namespace and selectors choose.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Collection {
    /// The resource whose objects are selected.
    pub resource: Resource,
    /// The namespace. It is `None` for all namespaces, and for a cluster-scoped resource.
    pub namespace: Option<String>,
    /// The label selector, if any.
    pub labels: Option<String>,
    /// The field selector, if any.
    pub fields: Option<String>,
    /// Whether a [`Reflector`](crate::Reflector) asks for only the metadata of each object.
    pub only_metadata: bool,
}

impl Collection {
    /// Selects all objects of `resource` in `namespace`. The namespace is ignored for a cluster-scoped
    /// resource.
    pub fn of(resource: Resource, namespace: Option<&str>) -> Self {
        let namespace = namespace.filter(|_| resource.is_namespaced).map(str::to_owned);
        Self { resource, namespace, labels: None, fields: None, only_metadata: false }
    }

    /// Selects only the objects in which `field` has this value.
    #[must_use]
    pub fn with_field(mut self, field: &str, value: &str) -> Self {
        let term = format!(
            "{field}={}",
            value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
        );
        self.fields = Some(self.fields.map_or(term.clone(), |earlier| format!("{earlier},{term}")));
        self
    }

    /// Returns the collection's path, with the selectors and the parameters `more` as its query.
    pub fn path(&self, more: &[(&str, &str)]) -> String {
        let selectors = [("labelSelector", &self.labels), ("fieldSelector", &self.fields)];
        let selectors =
            selectors.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(selectors)
            .extend_pairs(more)
            .finish();
        format!("{}?{query}", self.resource.path(self.namespace.as_deref()))
    }

    /// Returns the `Accept` header that asks for metadata as objects of `kind`, or `None` if whole objects
    /// are wanted.
    pub(crate) fn accept(&self, kind: &str) -> Option<HeaderValue> {
        let partial = format!("application/json;as={kind};g=meta.k8s.io;v=v1,application/json");
        partial.parse().ok().filter(|_| self.only_metadata)
    }
}
