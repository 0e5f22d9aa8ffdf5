//! Asking every cluster once, and reporting on those that did not answer.

use std::cell::{Cell, RefCell};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::StatusCode;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};
use towline_api::v1::FleetMember;
use towline_api::{ClusterName, printable};
use towline_kube::{Client, Resource};
use towline_ready::FilterResult;

use crate::item::Item;
use crate::pace::Pacer;
use crate::query::{Query, Target};
use crate::request::{AskError, ClusterReader};

/// An object that a query has found. The rest of its cluster's answer may still fail.
pub struct Found<'a> {
    /// The cluster that has the object.
    pub cluster: &'a ClusterName,
    /// The position of the object's target in the query.
    pub target: usize,
    /// The object's kind in that cluster.
    pub resource: &'a Resource,
    /// The object.
    pub item: Item,
}

/// One target for which one cluster gave no whole answer.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Unanswered {
    /// The cluster's name.
    pub cluster: ClusterName,
    /// The position of the target in the query.
    #[serde(skip)]
    pub target: usize,
    /// Why there is no answer, in printable text.
    pub cause: String,
    /// The status code with which the cluster or the hub refused, if one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<u16>,
}

/// What a query's result leaves out.
#[derive(Debug, Default)]
pub struct Report {
    /// The clusters that failed, refused, slept or were too slow, by name.
    pub unanswered: Vec<Unanswered>,
    /// The clusters that do not serve a kind, and so have no such object, by name.
    pub unserved: Vec<Unanswered>,
    /// If the filter read a missing field in every object, this says which.
    pub always_missing: Option<String>,
    /// If the filter failed for an object in any other way, this says how.
    pub filter_error: Option<String>,
}

/// Applies a query's filter, and notices one that never finds its fields.
#[derive(Default)]
pub(crate) struct Filtering {
    has_decided: Cell<bool>,
    missing: Cell<Option<String>>,
}

impl Filtering {
    pub(crate) fn keeps(&self, query: &Query, item: &Item) -> Result<bool, AskError> {
        match query.filter.as_ref().map_or(FilterResult::Decided(true), |it| it.test(&item.object))
        {
            FilterResult::Decided(keeps) => {
                self.has_decided.set(true);
                Ok(keeps)
            }
            FilterResult::MissingField(which) => {
                self.missing.set(Some(which));
                Ok(false)
            }
            FilterResult::Failed(cause) => {
                Err(AskError::Filter { name: item.metadata("name").to_owned(), cause })
            }
        }
    }
}

async fn ask(
    reader: &ClusterReader<'_>,
    member: &FleetMember,
    query: &Query,
    target: &Target,
    mut on_item: impl FnMut(&Resource, Item) -> Result<(), AskError>,
) -> Result<(), AskError> {
    let resource = reader.resolve(&target.kind).await?;
    let collection = query.collection(member, &resource, target);
    let sink = &mut |item| on_item(&resource, item);
    // A role may allow `get` and not `list`, so one object is read by its path where it has one.
    match target.name.as_ref().filter(|_| collection.namespace.is_some() || !resource.is_namespaced)
    {
        Some(name) => reader.get(&collection, name, sink).await,
        None => reader.list(&collection, &mut Vec::new(), sink).await.map(drop),
    }
}

/// Asks all `members` at once. `hub` is a client for the hub itself, with the caller's credential.
pub async fn list(
    hub: &Client,
    members: &[FleetMember],
    query: &Query,
    on_found: &mut dyn FnMut(Found<'_>),
) -> Report {
    let deadline = Instant::now() + query.timeout.duration();
    let on_found = &RefCell::new(on_found);
    let pacer = &Pacer::new();
    let filtering = &Filtering::default();
    let one = async |member: &FleetMember, index: usize| {
        if let Some(cause) = &member.unavailable {
            return Err(AskError::Unavailable(cause.clone()));
        }
        let cluster = &member.name;
        let reader = ClusterReader::new(hub, cluster, query.wanted_detail());
        let on_item = |resource: &Resource, item| {
            if filtering.keeps(query, &item)? {
                on_found.borrow_mut()(Found { cluster, target: index, resource, item });
            }
            Ok(())
        };
        let asking =
            pacer.run(async || ask(&reader, member, query, &query.targets[index], on_item).await);
        timeout_at(deadline, asking).await.unwrap_or_else(|_| Err(AskError::Late(query.timeout)))
    };
    let one = &one;
    let pairs = members
        .iter()
        .flat_map(|member| (0..query.targets.len()).map(move |index| (member, index)));
    let mut outcomes: FuturesUnordered<_> = pairs
        .map(|(member, index)| async move { (member, index, one(member, index).await) })
        .collect();
    let mut report = Report::default();
    while let Some((member, target, outcome)) = outcomes.next().await {
        let Err(error) = outcome else { continue };
        let code = match &error {
            AskError::Cluster(towline_kube::Error::Refused(status)) => Some(status.code),
            _ => None,
        };
        let cause = printable(&error.to_string(), 1000);
        if let AskError::Filter { .. } = error {
            report.filter_error = Some(cause.clone());
        }
        let entry = Unanswered {
            cluster: member.name.clone(),
            target,
            cause,
            code: code.as_ref().map(StatusCode::as_u16),
        };
        match error {
            AskError::NotServed { .. } => report.unserved.push(entry),
            _ => report.unanswered.push(entry),
        }
    }
    report.unanswered.sort();
    report.unserved.sort();
    report.always_missing = filtering.missing.take().filter(|_| !filtering.has_decided.get());
    report
}
