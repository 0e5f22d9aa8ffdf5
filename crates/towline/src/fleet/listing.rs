//! Prints one answer from the fleet, and then what it leaves out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufWriter, Write};

use towline_api::v1::FleetMember;
use towline_fleet::{Listing, PrintOptions, Query, Report, Unanswered};
use towline_kube::Client;
use towline_runtime::Failure;

use crate::output;

/// How many clusters are named in one line. Further ones follow in the next.
const NAMES_PER_LINE: usize = 10;

/// Prints a line for each cause, with the clusters that share it.
fn name_clusters(entries: &[&Unanswered], prefix: &str) {
    let mut by_cause: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for entry in entries {
        by_cause.entry(&entry.cause).or_default().insert(entry.cluster.as_str());
    }
    for (cause, clusters) in by_cause {
        for names in Vec::from_iter(clusters).chunks(NAMES_PER_LINE) {
            output::note(format_args!("{prefix}{}: {cause}", names.join(", ")));
        }
    }
}

fn name_unanswered(report: &Report) {
    let (refused, silent): (Vec<_>, Vec<_>) =
        report.unanswered.iter().partition(|it| it.code.is_some_and(|code| code < 500));
    name_clusters(&refused, "refused by ");
    name_clusters(&silent, "no answer from ");
}

/// Says what the result leaves out, and returns the failure that this amounts to. `found` holds the targets that
/// have an object.
fn judge(
    report: &Report,
    asked: usize,
    query: &Query,
    found: &BTreeSet<usize>,
    ignores_absence: bool,
) -> Result<(), Failure> {
    if let Some(cause) = &report.filter_error {
        return Err(Failure::input(cause));
    }
    if let Some(field) = &report.always_missing {
        output::warning(format_args!(
            "--filter matched nothing, since it fails for every object: {field}"
        ));
    }
    let is_in_no_cluster =
        |target: usize| report.unserved.iter().filter(|it| it.target == target).count() == asked;
    if let Some(unknown) = report.unserved.iter().find(|it| is_in_no_cluster(it.target)) {
        name_unanswered(report);
        return Err(Failure::failed(format!("in every cluster: {}", unknown.cause)));
    }
    name_clusters(&Vec::from_iter(&report.unserved), "nothing in ");
    let failed = BTreeSet::from_iter(report.unanswered.iter().map(|it| &it.cluster)).len();
    if let Some(first) = report.unanswered.first() {
        if failed == asked && report.unanswered.iter().all(|it| it.code == Some(400)) {
            return Err(Failure::input(&first.cause));
        }
        name_unanswered(report);
        return Err(Failure::access(format!(
            "the result is incomplete: {failed} of {asked} clusters refused or did not answer"
        )));
    }
    let mut absent = query
        .targets
        .iter()
        .enumerate()
        .filter(|(index, it)| it.name.is_some() && !found.contains(index));
    match absent.next() {
        _ if ignores_absence => {}
        Some((_, target)) if query.filter.is_none() => {
            return Err(Failure::failed(format!("no cluster has {target}")));
        }
        _ if found.is_empty() => output::note("No resources found."),
        _ => {}
    }
    Ok(())
}

pub(super) async fn run(
    hub: &Client,
    members: &[FleetMember],
    query: &Query,
    options: &PrintOptions,
    ignores_absence: bool,
) -> Result<(), Failure> {
    let mut listing = Listing::new(query, options);
    let report = towline_fleet::list(hub, members, query, &mut |found| listing.add(found)).await;
    let found = listing.finish(&report);
    if listing.has_secrets() {
        output::protect_stdout();
    }
    let mut stdout = BufWriter::new(std::io::stdout().lock());
    output::is_still_read(listing.print(&report, &mut stdout).and_then(|()| stdout.flush()))?;
    judge(&report, members.len(), query, &found, ignores_absence)
}
