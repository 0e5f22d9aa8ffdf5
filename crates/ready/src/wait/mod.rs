//! Waiting: the watches, the clock, and the explanation at the end. [`board`] decides.

mod absence;
mod board;
mod declared;
mod lookup;
mod objects;
mod pods;
#[cfg(test)]
mod tests;
mod tracker;
mod verdict;
mod wanted;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture, join_all};
use futures_util::stream::{self, BoxStream, FuturesUnordered, SelectAll};
use futures_util::{FutureExt, StreamExt};
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until};
use towline_kube::{
    Client, Collection, Direct, Error, Found, KindName, Reflector, Sight, discover,
};
use towline_runtime::Failure;

use self::board::Board;
pub use self::declared::{Declared, WAIT_ANNOTATION};
use self::lookup::{Answer, Lookup};
pub use self::wanted::{Goal, Target, Wanted, Which};
use crate::Finding;
use crate::explain::Inquiry;

const REPORT_INTERVAL: Duration = Duration::from_millis(200);
/// A kind that is not served cannot be watched.
const KIND_INTERVAL: Duration = Duration::from_secs(1);
/// Shorter trouble is not worth a word.
const TROUBLE_SHOWN: Duration = Duration::from_secs(2);
/// For a wait with no timeout, which looks once.
const ONE_LOOK: Duration = Duration::from_secs(15);
/// Objects that are followed down to their causes.
const EXPLAINED: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum End {
    Met,
    Failed,
    TimedOut,
    /// The time ran out, and no connection was ever accepted.
    Unreachable,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Progress {
    /// The failed first, and the met last.
    pub objects: Vec<Finding>,
    /// Why those may be out of date or incomplete.
    pub trouble: Option<String>,
}

impl Progress {
    pub fn first_unmet(&self) -> Option<&Finding> {
        self.objects.iter().find(|finding| finding.met == Some(false))
    }
}

impl Outcome {
    /// A failure names the first object that is not as wanted, with its causes and events as the excerpt.
    pub fn into_result(self, timeout: towline_api::Period) -> Result<(), Failure> {
        let first = self.last.first_unmet();
        let cause = first
            .map(|finding| finding.summary(true))
            .or(self.last.trouble.clone())
            .unwrap_or_default();
        let failure = match self.end {
            End::Met => return Ok(()),
            End::Failed => Failure::failed(cause),
            End::TimedOut => Failure::new(
                towline_runtime::FailureKind::TimedOut,
                format!("timed out after {timeout}: {cause}"),
            ),
            End::Unreachable => Failure::access(cause),
        };
        Err(Failure {
            excerpt: crate::tree(first, false, jiff::Timestamp::now())
                .into_iter()
                .skip(1)
                .collect(),
            ..failure
        })
    }
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    #[serde(rename = "result")]
    pub end: End,
    #[serde(flatten)]
    pub last: Progress,
}

type Sights = BoxStream<'static, (usize, Result<Vec<Sight>, Error>)>;

struct Waiter<'a> {
    wanted: &'a Wanted,
    way: Direct,
    board: Board<'a>,
    sights: SelectAll<Sights>,
    /// The lookups under way, each with the index of its watch.
    lookups: FuturesUnordered<BoxFuture<'static, (usize, Lookup, Answer)>>,
    /// How many of the board's collections are among those.
    started: usize,
    /// Since when all has held, and whether a list has been asked to confirm that it still does.
    held: Option<(Instant, bool)>,
    /// Why `--fail-fast` cannot see pods.
    blind: Option<String>,
}

/// `report` is told how things stand whenever that may have changed, at most five times a second.
/// An error is one that no waiting would mend, such as a refusal.
pub async fn wait(
    client: Arc<Client>,
    wanted: &Wanted,
    mut report: impl FnMut(Progress),
) -> Result<Outcome, Failure> {
    wanted.check()?;
    let mut waiter = Waiter {
        wanted,
        way: Direct::new(client),
        board: Board::new(wanted),
        sights: SelectAll::new(),
        lookups: FuturesUnordered::new(),
        started: 0,
        held: None,
        blind: None,
    };
    let end = waiter.run(&mut report).await?;
    // Their connections are closed before others are opened.
    waiter.sights.clear();
    waiter.lookups.clear();
    let (trouble, mut findings) = (
        waiter.trouble(Duration::ZERO).filter(|_| !matches!(end, End::Met | End::Failed)),
        waiter.board.findings(),
    );
    let inquiry = Inquiry::new(&waiter.way, &wanted.goal.rules);
    let unmet = findings.iter_mut().filter(|(finding, _)| {
        finding.met == Some(false)
            && (end != End::Failed || finding.state == Some(crate::State::Failed))
    });
    join_all(
        unmet
            .filter_map(|(finding, resource)| Some(inquiry.deepen((*resource)?, finding)))
            .take(EXPLAINED),
    )
    .await;
    Ok(Outcome {
        end,
        last: Progress {
            objects: findings.into_iter().map(|(finding, _)| finding).collect(),
            trouble,
        },
    })
}

fn sights(way: &Direct, index: usize, collection: &Collection) -> Sights {
    let next = move |reflector: Option<Reflector>| async move {
        let mut reflector = reflector?;
        let seen = reflector.next().await;
        let goes_on = seen.is_ok().then_some(reflector);
        Some(((index, seen), goes_on))
    };
    stream::unfold(Some(Reflector::new(way.clone(), collection.clone())), next).boxed()
}

impl Waiter<'_> {
    fn trouble(&self, least: Duration) -> Option<String> {
        let lasting = self
            .way
            .trouble()
            .filter(|trouble| trouble.since.elapsed() >= least)
            .map(|trouble| trouble.cause);
        let unanswered = || {
            (least.is_zero() && !self.board.has_looked())
                .then(|| format!("{} has not answered", self.way.client().server()))
        };
        lasting.or_else(unanswered).or_else(|| self.blind.clone())
    }

    fn find_kinds(
        &self,
        after: Duration,
    ) -> OptionFuture<BoxFuture<'static, Result<HashMap<KindName, Found>, Error>>> {
        let (way, kinds) = (self.way.clone(), self.board.kinds_to_find());
        let is_needed = !kinds.is_empty();
        let finding = async move {
            if !after.is_zero() {
                sleep(after).await;
            }
            discover(&way, &kinds).await
        };
        is_needed.then(|| finding.boxed()).into()
    }

    fn list_again(&mut self) {
        self.board.doubt();
        (self.sights, self.started) = (SelectAll::new(), 0);
    }

    fn take(&mut self, watch: usize, seen: Result<Vec<Sight>, Error>) -> Result<(), Failure> {
        let seen = match seen {
            Err(error) if self.board.is_needed(watch) => return Err(error.into()),
            Err(error) => {
                self.board.give_up(watch);
                self.blind = self
                    .wanted
                    .goal
                    .fail_fast
                    .then(|| format!("--fail-fast cannot see pods: {error}"));
                return Ok(());
            }
            Ok(seen) => seen,
        };
        for sight in seen {
            self.board.take(watch, sight);
            // Even a moment in which it does not hold counts.
            if self.held.is_some() && (self.board.take_missed() || !self.board.is_met()) {
                self.held = None;
            }
        }
        for lookup in self.board.take_lookups(watch) {
            let way = self.way.clone();
            let is_patient = !self.wanted.timeout.duration().is_zero();
            self.lookups.push(Box::pin(async move {
                let answer = lookup.ask(&way, is_patient).await;
                (watch, lookup, answer)
            }));
        }
        if self.board.pin_selection(watch) {
            self.list_again();
        }
        self.board.look_closer(watch);
        Ok(())
    }

    /// When it should next be asked, if the clock alone could change its answer.
    fn decide(&mut self) -> Result<End, Option<Instant>> {
        if self.board.has_failed() {
            return Ok(End::Failed);
        }
        if !self.board.is_met() {
            self.held = None;
            return if self.wanted.timeout.duration().is_zero() && self.board.has_looked_closely() {
                Ok(End::TimedOut)
            } else {
                Err(None)
            };
        }
        if let Some(stable) = self.wanted.stable_for {
            if self.held.is_none() {
                self.board.take_missed();
            }
            let (since, is_confirming) = self.held.get_or_insert((Instant::now(), false));
            if since.elapsed() < stable.duration() {
                return Err(Some(*since + stable.duration()));
            }
            // A watch that says nothing may be dead, so the end is confirmed by a list.
            if !std::mem::replace(is_confirming, true) {
                self.list_again();
            }
        }
        if self.board.is_current() { Ok(End::Met) } else { Err(None) }
    }

    async fn run(&mut self, report: &mut impl FnMut(Progress)) -> Result<End, Failure> {
        let deadline = Instant::now()
            + Some(self.wanted.timeout.duration())
                .filter(|timeout| !timeout.is_zero())
                .unwrap_or(ONE_LOOK);
        let (mut finding, mut next_report, mut is_news) =
            (self.find_kinds(Duration::ZERO), Instant::now() + REPORT_INTERVAL, false);
        let mut told_trouble = None;
        loop {
            let due = match self.decide() {
                Ok(end) => return Ok(end),
                Err(due) => due,
            };
            for collection in self.board.collections().skip(self.started) {
                self.sights.push(sights(&self.way, self.started, collection));
                self.started += 1;
            }
            tokio::select! {
                biased;
                () = sleep_until(deadline) => {
                    return Ok(if self.way.trouble().is_some_and(|trouble| trouble.is_unreachable) { End::Unreachable } else { End::TimedOut });
                }
                () = sleep_until(next_report) => {
                    let trouble = self.trouble(TROUBLE_SHOWN);
                    if (is_news && self.board.has_looked()) || trouble != told_trouble {
                        (is_news, told_trouble) = (false, trouble.clone());
                        report(Progress { objects: self.board.findings().into_iter().map(|(finding, _)| finding).collect(), trouble });
                    }
                    next_report = Instant::now() + REPORT_INTERVAL;
                }
                Some(found) = &mut finding => {
                    self.board.place(&found?)?;
                    (finding, is_news) = (self.find_kinds(KIND_INTERVAL), true);
                }
                Some((watch, seen)) = self.sights.next() => {
                    self.take(watch, seen)?;
                    is_news = true;
                }
                Some((watch, lookup, answer)) = self.lookups.next() => {
                    self.board.answer(watch, lookup, answer);
                    is_news = true;
                }
                () = sleep_until(due.unwrap_or(deadline)) => {}
            }
        }
    }
}
