//! Which objects of a resource a list or a watch asks for.

use http::HeaderValue;

use crate::resource::Resource;

/// The objects of one resource that a namespace and selectors choose.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Collection {
    pub resource: Resource,
    /// None for all, and for a kind that has none.
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
    pub only_metadata: bool,
}

impl Collection {
    pub fn of(resource: Resource, namespace: Option<&str>) -> Self {
        let namespace = namespace.filter(|_| resource.is_namespaced).map(str::to_owned);
        Self { resource, namespace, labels: None, fields: None, only_metadata: false }
    }

    /// Only those in which `field` has this value.
    #[must_use]
    pub fn with_field(mut self, field: &str, value: &str) -> Self {
        let term = format!(
            "{field}={}",
            value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=")
        );
        self.fields = Some(self.fields.map_or(term.clone(), |earlier| format!("{earlier},{term}")));
        self
    }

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

    /// The `Accept` header that asks for only the metadata, as objects of `kind`, if that is wanted.
    pub(crate) fn accept(&self, kind: &str) -> Option<HeaderValue> {
        let partial = format!("application/json;as={kind};g=meta.k8s.io;v=v1,application/json");
        partial.parse().ok().filter(|_| self.only_metadata)
    }
}
