//! Prints the changes of a fleet as they come, and says which clusters are not being followed.

use std::collections::BTreeSet;
use std::sync::Once;

use tokio::sync::oneshot;
use towline_api::v1::FleetMember;
use towline_fleet::{PrintOptions, Query, WatchNews, WatchPrinter};
use towline_kube::Client;
use towline_runtime::{Failure, Signals};

use crate::output;

pub(super) async fn run(
    hub: &Client,
    members: &[FleetMember],
    query: &Query,
    options: &PrintOptions,
    shows_events: bool,
) -> Result<(), Failure> {
    let mut signals = Signals::catch().map_err(Failure::failed)?;
    let mut printer = WatchPrinter::new(options, shows_events);
    let (end, ended) = oneshot::channel();
    let mut end = Some(end);
    let mut lost = BTreeSet::new();
    let protection = Once::new();
    let mut on_news = |news: WatchNews<'_>| {
        let text = match news {
            WatchNews::Changed(change, found) => {
                if found.resource.kind == "Secret" {
                    protection.call_once(output::protect_stdout);
                }
                printer.text(change, found).map_err(Failure::failed)
            }
            WatchNews::Listed => Ok(printer.release()),
            WatchNews::Lost(cluster, cause) => {
                lost.insert(cluster.clone());
                return output::note(format_args!(
                    "no answer from {cluster}: {cause}; trying again"
                ));
            }
            WatchNews::Regained(cluster) => {
                lost.remove(cluster);
                return output::note(format_args!("{cluster} answers again"));
            }
        };
        match text.and_then(|text| output::more(&text)) {
            Ok(true) => {}
            outcome => drop(end.take().map(|end| end.send(outcome))),
        }
    };
    tokio::select! {
        never = towline_fleet::watch(hub, members, query, &mut on_news) => match never {},
        Ok(outcome) = ended => drop(outcome?),
        _ = signals.next() => {}
    }
    output::result(&printer.release())?;
    match lost.len() {
        0 => Ok(()),
        count => Err(Failure::access(format!(
            "at the end, {count} of {} clusters were not being followed",
            members.len()
        ))),
    }
}
