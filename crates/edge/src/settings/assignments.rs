//! An Ingress's annotations as assignments to settings, and what is wrong with them.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use towline_api::closest_match;

use super::Product;
use super::annotation::{OWN_PREFIX, RawAnnotation, is_among, is_setting};
use super::catalogue;
use super::dialect::OFF;
use super::setter::Impact;
use crate::finding::{Finding, Reason};
use towline_proxy::Host;

#[derive(Debug, Clone)]
pub(super) struct Assignment {
    /// The host that the assignment is limited to, if there is one.
    pub(super) host: Option<Host>,
    pub(super) name: String,
    pub(super) value: String,
    /// The annotation that the assignment comes from. `product` says whose spelling that annotation has.
    pub(super) key: String,
    pub(super) product: Option<Product>,
    /// Whether another setting implies this assignment, which is then weaker than any written
    /// assignment.
    pub(super) is_implied: bool,
    /// Whether the assignment also applies to the other Ingresses of its host and namespace.
    pub(super) is_host_wide: bool,
}

impl Assignment {
    pub(super) fn implied(name: &str, value: &str, product: Option<Product>) -> Self {
        let name = name.to_owned();
        let value = value.to_owned();
        let key = String::new();
        Self { host: None, name, value, key, product, is_implied: true, is_host_wide: false }
    }

    pub(super) fn impact(&self) -> Impact {
        catalogue::find(&self.name).map_or(Impact::Behaviour, |(_, impact)| impact)
    }

    pub(super) fn is_off(&self) -> bool {
        is_among(&self.value, OFF)
    }
}

/// Returns the written assignment that decides a setting.
pub(super) fn last<'a>(all: &[&'a Assignment], name: &str) -> Option<&'a Assignment> {
    all.iter().rfind(|assignment| assignment.name == name && !assignment.is_implied).copied()
}

/// An annotation that cannot be applied.
#[derive(Debug, Clone)]
struct Rejected {
    /// The host that the annotation is limited to, if there is one.
    host: Option<Host>,
    is_host_wide: bool,
    finding: Finding,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Annotations {
    pub(super) assignments: Vec<Assignment>,
    rejected: Vec<Rejected>,
    /// The product is ingress-nginx if any annotation has its spelling, or else BunkerWeb, or else
    /// towline.
    pub(crate) written_for: Option<Product>,
    /// Whether any annotation also holds for the other Ingresses of a host.
    pub(crate) has_host_wide: bool,
    /// The namespace of the object that has the annotations.
    pub(super) namespace: String,
    /// Orders Ingresses as ingress-nginx does: by age, and then with the later name first.
    pub(crate) seniority: (Option<Timestamp>, Reverse<Arc<str>>),
}

impl Annotations {
    pub(crate) fn read(namespace: &str, all: &BTreeMap<String, String>) -> Self {
        let mut raw: Vec<_> = all
            .keys()
            .filter(|key| is_setting(key))
            .filter_map(|key| RawAnnotation::new(key, all))
            .collect();
        // Of two annotations that disagree the first wins, so towline's own come first.
        raw.sort_by_key(|raw| raw.prefix != OWN_PREFIX);
        Self::of(&raw, namespace)
    }

    pub(super) fn of(raw: &[RawAnnotation<'_>], namespace: &str) -> Self {
        let is_used =
            |product: &Product| raw.iter().any(|assignment| assignment.product() == Some(*product));
        let mut read = Self {
            written_for: [Product::Nginx, Product::BunkerWeb, Product::Towline]
                .into_iter()
                .find(is_used),
            has_host_wide: raw.iter().any(RawAnnotation::is_for_the_whole_host),
            namespace: namespace.to_owned(),
            ..Self::default()
        };
        for raw in raw {
            let host =
                raw.host_prefix.strip_suffix('_').map(|host| host.parse().unwrap_or_default());
            if let Err(finding) = read.add(raw, &host, namespace) {
                if matches!(finding.reason, Reason::InvalidSetting | Reason::UnsupportedSetting) {
                    for (name, value) in raw.safe_part() {
                        read.assign(raw, &host, name, value, false);
                    }
                }
                let is_host_wide = raw.is_for_the_whole_host();
                read.rejected.push(Rejected { host, is_host_wide, finding });
            }
        }
        // A canary whose switch has a typo must not take all requests, as a main Ingress would.
        let has = |test: fn(&str) -> bool| {
            read.assignments.iter().any(|assignment| test(&assignment.name))
        };
        if !read.rejected.is_empty()
            && has(|name| name.starts_with("canary-"))
            && !has(|name| name == "canary")
        {
            read.assignments.push(Assignment::implied("canary", "true", None));
        }
        read.assignments.sort_by_cached_key(|assignment| {
            (assignment.host.is_some(), catalogue::find(&assignment.name).map(|(place, _)| place))
        });
        read
    }

    fn add(
        &mut self,
        raw: &RawAnnotation<'_>,
        host: &Option<Host>,
        namespace: &str,
    ) -> Result<(), Finding> {
        for (name, value, is_implied) in raw.translate()? {
            let value = raw.checked(&name, value, namespace)?;
            super::check_count(&name, self.assignments.iter().map(|earlier| &*earlier.name))
                .map_err(|cause| {
                    raw.finding(Reason::OverLimit, Impact::Behaviour, &format!(": {cause}"))
                })?;
            let conflicting = self.assignments.iter().find(|assignment| {
                let may_conflict =
                    !is_implied && !assignment.is_implied && assignment.host == *host;
                may_conflict
                    && assignment.name == name
                    && !catalogue::agree(&name, &assignment.value, &value)
            });
            if let (Some(conflicting), Some((_, impact))) = (conflicting, catalogue::find(&name)) {
                let text = format!(" is not used: {} gives {name} another value", conflicting.key);
                return Err(raw.finding(Reason::ConflictingSettings, impact, &text));
            }
            self.assign(raw, host, name, value, is_implied);
        }
        Ok(())
    }

    fn assign(
        &mut self,
        raw: &RawAnnotation<'_>,
        host: &Option<Host>,
        name: String,
        value: String,
        is_implied: bool,
    ) {
        let host = host.clone();
        let key = raw.key.to_owned();
        let product = raw.product();
        let is_host_wide = raw.is_for_the_whole_host();
        self.assignments.push(Assignment {
            host,
            name,
            value,
            key,
            product,
            is_implied,
            is_host_wide,
        });
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.rejected.iter().map(|assignment| &assignment.finding)
    }

    fn closing<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = &'a Rejected> {
        let is_about = move |assignment: &Rejected| {
            assignment.host.as_ref().is_none_or(|own_host| own_host == host)
        };
        self.rejected
            .iter()
            .filter(move |assignment| assignment.finding.closes && is_about(assignment))
    }

    pub(crate) fn closes(&self, host: &Host) -> bool {
        self.closing(host).next().is_some()
    }

    /// Returns whether a guard that is meant for every Ingress of `host` cannot be applied.
    pub(crate) fn closes_all_of(&self, host: &Host) -> bool {
        self.closing(host).any(|assignment| assignment.is_host_wide)
    }

    /// Returns whether these annotations give `setting` an object of their own namespace.
    pub(crate) fn lends(&self, setting: &str, object: &towline_kube::ObjectKey) -> bool {
        let names_it = |one: &Assignment| one.name == setting && one.value == object.to_string();
        *object.namespace == self.namespace && self.assignments.iter().any(names_it)
    }

    pub(crate) fn has_only(&self, setting: &str) -> bool {
        self.assignments.iter().all(|assignment| assignment.name == setting)
    }

    /// Returns whether the Ingress explicitly asks for the auth server of ingress-nginx's ConfigMap.
    pub(crate) fn asks_for_global_auth(&self) -> bool {
        self.assignments
            .iter()
            .any(|assignment| assignment.name == "global-auth" && !assignment.is_off())
    }

    pub(super) fn for_host<'a>(&'a self, host: &'a Host) -> impl Iterator<Item = &'a Assignment> {
        self.assignments.iter().filter(move |assignment| {
            assignment.host.as_ref().is_none_or(|own_host| own_host == host)
        })
    }

    /// Returns findings for settings whose host is not among `hosts`, which is treated as a typo.
    pub(crate) fn for_other_hosts(&self, hosts: &[Host]) -> Vec<Finding> {
        let stray = self.assignments.iter().filter_map(|assignment| {
            Some((assignment.host.as_ref().filter(|host| !hosts.contains(host))?, assignment))
        });
        let finding = |(host, assignment): (&Host, &Assignment)| {
            let near = closest_match(host.as_str(), hosts.iter().map(Host::as_str));
            let advice = near.map(|near| format!(" (did you mean {near}?)")).unwrap_or_default();
            Finding::new(
                Reason::UnknownSetting,
                format!(
                    "{} is for {host}, which has no rule in this Ingress{advice}",
                    assignment.key
                ),
            )
            .closing(assignment.impact() == Impact::Access && !assignment.is_off())
        };
        stray.filter(|(_, assignment)| !assignment.is_implied).map(finding).collect()
    }
}
