//! The I/O of a wait: the watches, the clock, and the explanation at the end. [`state`] makes the decisions.

mod absence;
mod lookup;
mod manifest_hints;
mod objects;
mod outcome;
mod pods;
mod spec;
mod state;
mod target;
#[cfg(test)]
mod tests;
mod tracker;
mod verdict;

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::future::{BoxFuture, OptionFuture, join_all};
use futures_util::stream::{self, BoxStream, FuturesUnordered, SelectAll};
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};
use towline_kube::{
    Client, Collection, DefinitionWatch, Discovered, Error, KindName, Reflector, RetryingReader,
    WatchEvent, discover,
};
use towline_runtime::Failure;

use self::lookup::{Answer, Lookup};
pub use self::manifest_hints::{ManifestHints, WAIT_ANNOTATION};
pub use self::outcome::{WaitOutcome, WaitProgress, WaitResult};
pub use self::spec::{ScopedAbsence, WaitCriteria, WaitSpec};
use self::state::WaitState;
pub use self::target::{ObjectSelection, TargetError, WaitTarget};
use crate::explain::Explainer;
use crate::judge::ReadinessState;

const REPORT_INTERVAL: Duration = Duration::from_millis(200);
/// An outage that is shorter than this is not reported.
const OUTAGE_REPORT_DELAY: Duration = Duration::from_secs(2);
/// The time limit of a wait with a zero timeout, which checks only once.
const SINGLE_CHECK_TIMEOUT: Duration = Duration::from_secs(15);
/// The most objects whose causes are fetched.
const MAX_EXPLAINED: usize = 5;

type EventStream = BoxStream<'static, (usize, Result<Vec<WatchEvent>, Error>)>;

type KindSearch =
    BoxFuture<'static, (Result<HashMap<KindName, Discovered>, Error>, DefinitionWatch)>;

struct Waiter<'a> {
    spec: &'a WaitSpec,
    reader: RetryingReader,
    state: WaitState<'a>,
    streams: SelectAll<EventStream>,
    /// The lookups under way, each with the index of its watch.
    lookups: FuturesUnordered<BoxFuture<'static, (usize, Lookup, Answer)>>,
    /// The number of the state's collections whose watches have been started.
    started: usize,
    /// The time since which all conditions have held, and whether a list has been started to confirm that.
    stable_since: Option<(Instant, bool)>,
    /// Why `--fail-fast` cannot see pods.
    pods_unavailable: Option<String>,
}

/// Waits until `spec` is met, fails or times out. All three results are a [`WaitOutcome`].
///
/// `on_progress` is called whenever the progress may have changed, at most five times a second.
/// An error means that waiting cannot help, as when the spec is invalid or the API server refuses a watch.
pub fn wait<'a>(
    client: Arc<Client>,
    spec: &'a WaitSpec,
    on_progress: &'a mut dyn FnMut(WaitProgress),
) -> LocalBoxFuture<'a, Result<WaitOutcome, Failure>> {
    Box::pin(async move {
        spec.check()?;
        let mut waiter = Waiter {
            spec,
            reader: RetryingReader::new(client),
            state: WaitState::new(spec),
            streams: SelectAll::new(),
            lookups: FuturesUnordered::new(),
            started: 0,
            stable_since: None,
            pods_unavailable: None,
        };
        let result = waiter.run(on_progress).await?;
        // Close the watches' connections before the explainer opens its own.
        waiter.streams.clear();
        waiter.lookups.clear();
        let warning = waiter
            .warning(Duration::ZERO)
            .filter(|_| !matches!(result, WaitResult::Met | WaitResult::Failed));
        let mut reports = waiter.state.reports();
        let explainer = Explainer::new(&waiter.reader, &spec.criteria.rules);
        let unmet = reports.iter_mut().filter(|(report, _)| {
            report.met == Some(false)
                && (result != WaitResult::Failed || report.state == Some(ReadinessState::Failed))
        });
        join_all(
            unmet
                .filter_map(|(report, resource)| Some(explainer.explain((*resource)?, report)))
                .take(MAX_EXPLAINED),
        )
        .await;
        Ok(WaitOutcome {
            result,
            progress: WaitProgress {
                objects: reports.into_iter().map(|(report, _)| report).collect(),
                warning,
            },
        })
    })
}

fn event_stream(reader: &RetryingReader, index: usize, collection: &Collection) -> EventStream {
    let next = move |reflector: Option<Reflector>| async move {
        let mut reflector = reflector?;
        let events = reflector.next_events().await;
        let goes_on = events.is_ok().then_some(reflector);
        Some(((index, events), goes_on))
    };
    stream::unfold(Some(Reflector::new(reader.clone(), collection.clone())), next).boxed()
}

impl Waiter<'_> {
    fn warning(&self, min_duration: Duration) -> Option<String> {
        let lasting = self
            .reader
            .outage()
            .filter(|outage| outage.since.elapsed() >= min_duration)
            .map(|outage| outage.cause);
        let unanswered = || {
            (min_duration.is_zero() && !self.state.has_synced())
                .then(|| format!("{} has not answered", self.reader.client().server()))
        };
        lasting.or_else(unanswered).or_else(|| self.pods_unavailable.clone())
    }

    /// Looks for the kinds that are still missing. Given the `definitions` that the last search
    /// returned, it first waits until they change.
    fn find_kinds(&self, definitions: Option<DefinitionWatch>) -> OptionFuture<KindSearch> {
        let kinds = self.state.kinds_to_find();
        let is_needed = !kinds.is_empty();
        let reader = self.reader.clone();
        let search = async move {
            let definitions = match definitions {
                Some(mut definitions) => {
                    definitions.changed().await;
                    definitions
                }
                None => DefinitionWatch::all(&reader),
            };
            (discover(&reader, &kinds).await, definitions)
        };
        is_needed.then(|| search.boxed()).into()
    }

    fn list_again(&mut self) {
        self.state.mark_stale();
        self.streams = SelectAll::new();
        self.started = 0;
    }

    fn handle_events(
        &mut self,
        watch: usize,
        events: Result<Vec<WatchEvent>, Error>,
    ) -> Result<(), Failure> {
        let events = match events {
            Err(error) if self.state.is_required(watch) => return Err(error.into()),
            Err(error) => {
                self.state.abandon_watch(watch);
                self.pods_unavailable = self
                    .spec
                    .criteria
                    .fail_fast
                    .then(|| format!("--fail-fast cannot see pods: {error}"));
                return Ok(());
            }
            Ok(events) => events,
        };
        for event in events {
            self.state.apply(watch, event);
            // The stable period restarts even if the conditions are unmet for only a moment.
            if self.stable_since.is_some() && (self.state.take_missed() || !self.state.is_met()) {
                self.stable_since = None;
            }
        }
        for lookup in self.state.take_lookups(watch) {
            let reader = self.reader.clone();
            let may_wait = !self.spec.timeout.duration().is_zero();
            self.lookups.push(Box::pin(async move {
                let answer = lookup.ask(&reader, may_wait).await;
                (watch, lookup, answer)
            }));
        }
        if self.state.pin_selection(watch) {
            self.list_again();
        }
        self.state.watch_pods(watch);
        Ok(())
    }

    /// Decides whether the wait ends. If it continues, the result has the time, if any, at which the
    /// clock alone could end it.
    fn decide(&mut self) -> ControlFlow<WaitResult, Option<Instant>> {
        if self.state.has_failed() {
            return Break(WaitResult::Failed);
        }
        if !self.state.is_met() {
            self.stable_since = None;
            return if self.spec.timeout.duration().is_zero() && self.state.has_fully_synced() {
                Break(WaitResult::TimedOut)
            } else {
                Continue(None)
            };
        }
        if let Some(stable) = self.spec.stable_for {
            if self.stable_since.is_none() {
                self.state.take_missed();
            }
            let (since, is_confirming) = self.stable_since.get_or_insert((Instant::now(), false));
            if since.elapsed() < stable.duration() {
                return Continue(Some(*since + stable.duration()));
            }
            // A silent watch may be dead, so a fresh list confirms the end of the stable period.
            if !std::mem::replace(is_confirming, true) {
                self.list_again();
            }
        }
        if self.state.is_current() { Break(WaitResult::Met) } else { Continue(None) }
    }

    async fn run(
        &mut self,
        on_progress: &mut dyn FnMut(WaitProgress),
    ) -> Result<WaitResult, Failure> {
        let deadline = Instant::now()
            + Some(self.spec.timeout.duration())
                .filter(|timeout| !timeout.is_zero())
                .unwrap_or(SINGLE_CHECK_TIMEOUT);
        let mut kind_search = self.find_kinds(None);
        let mut next_report = Instant::now() + REPORT_INTERVAL;
        let mut has_changed = false;
        let mut reported_warning = None;
        loop {
            let due = match self.decide() {
                Break(result) => return Ok(result),
                Continue(due) => due,
            };
            for collection in self.state.collections().skip(self.started) {
                self.streams.push(event_stream(&self.reader, self.started, collection));
                self.started += 1;
            }
            tokio::select! {
                biased;
                () = sleep_until(deadline) => {
                    let is_unreachable = self.reader.outage().is_some_and(|outage| outage.is_unreachable);
                    return Ok(if is_unreachable { WaitResult::Unreachable } else { WaitResult::TimedOut });
                }
                () = sleep_until(next_report) => {
                    let warning = self.warning(OUTAGE_REPORT_DELAY);
                    if (has_changed && self.state.has_synced()) || warning != reported_warning {
                        has_changed = false;
                        reported_warning = warning.clone();
                        on_progress(WaitProgress { objects: self.state.reports().into_iter().map(|(report, _)| report).collect(), warning });
                    }
                    next_report = Instant::now() + REPORT_INTERVAL;
                }
                Some((found, definitions)) = &mut kind_search => {
                    self.state.resolve_kinds(&found?)?;
                    kind_search = self.find_kinds(Some(definitions));
                    has_changed = true;
                }
                Some((watch, events)) = self.streams.next() => {
                    self.handle_events(watch, events)?;
                    has_changed = true;
                }
                Some((watch, lookup, answer)) = self.lookups.next() => {
                    self.state.answer(watch, lookup, answer);
                    has_changed = true;
                }
                () = sleep_until(due.unwrap_or(deadline)) => {}
            }
        }
    }
}
