//! What is asked of each cluster.

use towline_api::v1::FleetMember;
use towline_api::{Namespace, Period, printable};
use towline_kube::{Collection, KindName, Resource};
use towline_ready::{ObjectFilter, ObjectSelection, WaitTarget};
use towline_runtime::Failure;

/// The built-in kinds in kubectl's category `all`.
const ALL: &str = "pods,replicationcontrollers,services,daemonsets,deployments,replicasets,statefulsets,\
    horizontalpodautoscalers,cronjobs,jobs";

/// The objects of one kind, or the one with a name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// The kind, which each cluster resolves for itself.
    pub kind: KindName,
    /// The object's name, or `None` for all that the selectors choose.
    pub name: Option<String>,
}

/// Where to look for objects that have a namespace.
#[derive(Debug, Clone)]
pub enum Namespaces {
    /// In the caller's default namespace of each cluster.
    Default,
    /// In this namespace.
    One(Namespace),
    /// In every namespace.
    All,
}

/// How much of each object is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The columns that kubectl shows, and the metadata.
    Columns,
    /// Those columns, and the whole object.
    ColumnsAndObject,
    /// The whole object.
    Object,
}

/// One question for every cluster.
#[derive(Debug, Clone)]
pub struct Query {
    /// The kinds and names to ask for.
    pub targets: Vec<Target>,
    /// The namespaces to look in.
    pub namespaces: Namespaces,
    /// The label selector, which each cluster applies.
    pub labels: Option<String>,
    /// The field selector, which each cluster applies.
    pub fields: Option<String>,
    /// The filter, which is applied here.
    pub filter: Option<ObjectFilter>,
    /// How much of each object is wanted.
    pub detail: Detail,
    /// The time in which all clusters must have answered.
    pub timeout: Period,
}

impl Target {
    /// Parses `KIND[,KIND]`, `KIND NAME...` or `KIND/NAME...`.
    pub fn from_words(words: &[String]) -> Result<Vec<Self>, Failure> {
        let any = ObjectSelection::Selected { labels: None, fields: None, min_count: 0 };
        let namespace = "default".parse().ok();
        let targets = match words {
            [kinds] if !kinds.contains('/') => {
                let kinds = kinds.split(',').map(|kind| if kind == "all" { ALL } else { kind });
                WaitTarget::from_words(&[Vec::from_iter(kinds).join(",")], None, Some(&any))?
            }
            _ => WaitTarget::from_words(words, namespace.as_ref(), None)?,
        };
        let mut distinct = Vec::new();
        for WaitTarget { kind, selection, .. } in targets {
            let name = match selection {
                ObjectSelection::Named(name) => Some(name),
                ObjectSelection::Selected { .. } => None,
            };
            distinct.extend(Some(Self { kind, name }).filter(|target| !distinct.contains(target)));
        }
        Ok(distinct)
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = self.name.as_ref().map(|name| format!("/{}", printable(name, 253)));
        write!(f, "{}{}", self.kind, name.unwrap_or_default())
    }
}

impl Query {
    /// Refuses a query that contradicts itself.
    pub fn check(&self) -> Result<(), Failure> {
        let selectors = [&self.labels, &self.fields].into_iter().flatten();
        let has_names = self.targets.iter().any(|target| target.name.is_some());
        match selectors.map(|selector| selector.trim().is_empty()).max() {
            // An unset shell variable gives an empty selector, which would select everything.
            Some(true) => {
                Err(Failure::input("a selector is empty; for every object, leave it out"))
            }
            Some(false) if has_names => {
                Err(Failure::input("give names or a selector, and not both"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn wanted_detail(&self) -> Detail {
        match self.detail {
            Detail::Columns if self.filter.is_some() => Detail::ColumnsAndObject,
            other => other,
        }
    }

    /// Returns the objects to list in one cluster. A name becomes a field selector.
    pub(crate) fn collection(
        &self,
        member: &FleetMember,
        resource: &Resource,
        target: &Target,
    ) -> Collection {
        let namespace = match &self.namespaces {
            Namespaces::Default => {
                Some(member.namespace.as_ref().map_or("default", Namespace::as_str))
            }
            Namespaces::One(namespace) => Some(namespace.as_str()),
            Namespaces::All => None,
        };
        let all = Collection {
            labels: self.labels.clone(),
            fields: self.fields.clone(),
            ..Collection::of(resource.clone(), namespace)
        };
        match &target.name {
            Some(name) => all.with_field("metadata.name", name),
            None => all,
        }
    }
}
