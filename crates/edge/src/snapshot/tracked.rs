//! One Ingress, with what has been read and compiled of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use towline_kube::ObjectKey;
use towline_proxy::{Host, RouteStats};
use towline_waf::Firewall;

use crate::ingress::CompiledIngress;
use crate::objects::Ingress;
use crate::settings::{Annotations, Product};

pub(super) const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";

pub(crate) struct TrackedIngress {
    pub(crate) ingress: Ingress,
    pub(crate) annotations: Annotations,
    pub(super) stats: Arc<RouteStats>,
    /// The last good firewall of each host, which stays in use if the Ingress's rules become invalid.
    pub(super) firewalls: BTreeMap<Host, Arc<Firewall>>,
    /// The compiled form, or `None` if the Ingress is not served or has changed since the last table.
    pub(crate) compiled: Option<CompiledIngress>,
}

impl TrackedIngress {
    pub(super) fn annotations(key: &ObjectKey, ingress: &Ingress) -> Annotations {
        let mut read = Annotations::read(&key.namespace, &ingress.metadata.annotations);
        let created = ingress.metadata.creation_timestamp.unwrap_or(Timestamp::MAX);
        read.seniority = (Some(created), Reverse(key.name.clone()));
        read
    }

    /// Returns the hosts for which the Ingress has host-wide settings.
    pub(super) fn hosts_with_settings(&self) -> impl Iterator<Item = Host> {
        self.ingress.hosts().filter(|_| self.annotations.has_host_wide)
    }

    pub(super) fn class(&self) -> Option<&str> {
        let Ingress { spec, metadata, .. } = &self.ingress;
        spec.ingress_class_name
            .as_ref()
            .or(metadata.annotations.get(CLASS_ANNOTATION))
            .map(|class| &**class)
    }

    /// Returns whether only the class makes the Ingress's `ImplementationSpecific` paths match as
    /// prefixes.
    pub(crate) fn widens_with_its_class(&self) -> bool {
        let mut paths = self.ingress.spec.rules.iter().flat_map(|rule| &rule.http.paths);
        self.written_for() != self.annotations.written_for
            && paths.any(|path| {
                path.path_type == "ImplementationSpecific"
                    && !path.path.is_empty()
                    && !path.path.ends_with('/')
            })
    }

    pub(super) fn written_for(&self) -> Option<Product> {
        self.annotations.written_for.or((self.class() == Some("nginx")).then_some(Product::Nginx))
    }
}
