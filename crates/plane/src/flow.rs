//! Running a graph of repeatable steps: each as soon as those that it needs are done, and again while its errors may pass.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio::sync::Notify;
use towline_api::v1::{Progress, Step};
use towline_api::{Period, printable};
use towline_runtime::{Backoff, Failure, FailureKind};

/// How long a change may wait for the next step's beginning to store it.
const SAVE_DELAY: Duration = Duration::from_millis(250);
const MAX_DETAILS: usize = 30;

/// "Not yet", or "never".
#[derive(Debug, PartialEq, Eq)]
pub enum Setback {
    Passing(String),
    /// With the last Warning events, or the end of a log.
    Final(String, Vec<String>),
}

impl Setback {
    pub fn passing(cause: impl ToString) -> Self {
        Self::Passing(cause.to_string())
    }

    pub fn stop(cause: impl ToString) -> Self {
        Self::Final(cause.to_string(), Vec::new())
    }
}

impl std::fmt::Display for Setback {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Passing(cause) | Self::Final(cause, _)) = self;
        f.write_str(cause)
    }
}

impl From<Failure> for Setback {
    fn from(Failure { kind, message, excerpt }: Failure) -> Self {
        match kind {
            FailureKind::Access => Self::Passing(message),
            _ => Self::Final(message, excerpt),
        }
    }
}

impl From<towline_kube::Error> for Setback {
    fn from(error: towline_kube::Error) -> Self {
        if error.may_pass() { Self::passing(error) } else { Self::stop(error) }
    }
}

impl From<towline_pki::Error> for Setback {
    fn from(error: towline_pki::Error) -> Self {
        Self::stop(error)
    }
}

/// Told what a step waits for.
pub(crate) type Tell<'a> = &'a dyn Fn(String);

/// Each step, with those that it needs. One that is not in the graph counts as done.
pub(crate) type Graph<T> = Vec<(T, Vec<T>)>;

pub(crate) trait Work {
    type Task: Copy + PartialEq;

    fn with_step<R>(&self, task: Self::Task, change: impl FnOnce(&mut Step) -> R) -> R;

    async fn save(&self) -> Result<(), Setback>;

    async fn attempt(&self, task: Self::Task, tell: Tell<'_>) -> Result<(), Setback>;

    /// A step fails once it has gone on for this long with no change in [`Self::progress`].
    fn time_limit(&self, task: Self::Task) -> Period;

    fn progress(&self) -> u64 {
        0
    }
}

async fn persist<W: Work>(
    work: &W,
    task: W::Task,
    changed: &Notify,
) -> Result<(), (String, Vec<String>)> {
    let last = RefCell::new("nothing came of it".to_owned());
    let tell = |cause: String| {
        let cause = printable(&cause, 1000);
        if *last.borrow() != cause {
            work.with_step(task, |step| step.message = Some(cause.clone()));
            *last.borrow_mut() = cause;
            changed.notify_one();
        }
    };
    let tries = async {
        let (mut backoff, mut is_stored) =
            (Backoff::new(Duration::from_millis(50), Duration::from_secs(2)), false);
        loop {
            let once = async {
                // No step begins unless this replica is still the one to run it.
                if !is_stored {
                    work.save().await?;
                    is_stored = true;
                }
                work.attempt(task, &tell).await
            };
            match once.await {
                Ok(()) => return Ok(()),
                Err(Setback::Final(cause, details)) => return Err((cause, details)),
                Err(Setback::Passing(cause)) => tell(cause),
            }
            backoff.wait().await;
        }
    };
    let limit = work.time_limit(task);
    let mut tries = std::pin::pin!(tries);
    loop {
        let before = work.progress();
        match tokio::time::timeout(limit.duration(), &mut tries).await {
            Ok(outcome) => return outcome,
            Err(_) if work.progress() != before => {}
            Err(_) => {
                return Err((format!("gave up after {limit}: {}", last.borrow()), Vec::new()));
            }
        }
    }
}

/// Returns whether every step is done. The first to fail ends the others. The caller stores the last changes.
pub(crate) async fn drive<W: Work>(work: &W, graph: &Graph<W::Task>) -> bool {
    let (changed, mut running) = (Notify::new(), FuturesUnordered::new());
    let state = |task| work.with_step(task, |step| step.state);
    let steps = async {
        loop {
            let is_done = |need: &W::Task| {
                graph.iter().all(|(task, _)| task != need || state(*task) == Progress::Done)
            };
            for (task, _) in graph.iter().filter(|(task, needs)| {
                state(*task) == Progress::Pending && needs.iter().all(is_done)
            }) {
                work.with_step(*task, |step| {
                    (step.state, step.began, step.ended) =
                        (Progress::Running, Some(Timestamp::now()), None)
                });
                running.push(async { (*task, persist(work, *task, &changed).await) });
            }
            let Some((task, result)) = running.next().await else { return true };
            let has_failed = result.is_err();
            work.with_step(task, |step| {
                step.ended = Some(Timestamp::now());
                (step.state, step.message) = (Progress::Done, None);
                if let Err((cause, details)) = result {
                    step.details =
                        details.iter().take(MAX_DETAILS).map(|line| printable(line, 500)).collect();
                    (step.state, step.message) = (Progress::Failed, Some(printable(&cause, 2000)));
                }
            });
            if has_failed {
                return false;
            }
            changed.notify_one();
        }
    };
    let saving = async {
        loop {
            changed.notified().await;
            tokio::time::sleep(SAVE_DELAY).await;
            let _ = work.save().await;
        }
    };
    tokio::select! {
        is_done = steps => is_done,
        never = saving => never,
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    /// Each task takes a second, and then fails as often as its number says; 9 fails for good.
    struct Toy {
        steps: RefCell<Vec<Step>>,
        failures: RefCell<Vec<u8>>,
        stored: RefCell<Vec<Step>>,
    }

    impl Toy {
        fn new(failures: &[u8]) -> Self {
            let step = Step {
                name: String::new(),
                state: Progress::Pending,
                began: None,
                ended: None,
                message: None,
                details: Vec::new(),
            };
            Self {
                steps: vec![step; failures.len()].into(),
                failures: failures.to_vec().into(),
                stored: RefCell::default(),
            }
        }

        fn states(&self) -> Vec<Progress> {
            self.steps.borrow().iter().map(|step| step.state).collect()
        }
    }

    impl Work for Toy {
        type Task = usize;

        fn with_step<R>(&self, task: usize, change: impl FnOnce(&mut Step) -> R) -> R {
            change(&mut self.steps.borrow_mut()[task])
        }

        async fn save(&self) -> Result<(), Setback> {
            self.stored.replace(self.steps.borrow().clone());
            Ok(())
        }

        async fn attempt(&self, task: usize, _: Tell<'_>) -> Result<(), Setback> {
            assert_eq!(self.stored.borrow()[task].state, Progress::Running);
            tokio::time::sleep(Duration::from_secs(1)).await;
            match &mut self.failures.borrow_mut()[task] {
                0 => Ok(()),
                9 => Err(Setback::Final("never".to_owned(), vec!["an event".to_owned()])),
                left => {
                    *left -= 1;
                    Err(Setback::passing("not yet"))
                }
            }
        }

        fn time_limit(&self, _: usize) -> Period {
            Period::from_secs(5)
        }
    }

    fn diamond() -> Graph<usize> {
        vec![(0, vec![7]), (1, vec![0]), (2, vec![0]), (3, vec![1, 2])]
    }

    #[tokio::test(start_paused = true)]
    async fn steps_run_side_by_side_and_a_passing_error_is_tried_again() {
        let (toy, began) = (Toy::new(&[0, 1, 0, 0]), Instant::now());
        assert!(drive(&toy, &diamond()).await);
        assert_eq!((began.elapsed().as_secs(), toy.states()), (4, vec![Progress::Done; 4]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_step_that_is_done_is_not_run_again() {
        let toy = Toy::new(&[9, 9, 0, 0]);
        toy.steps.borrow_mut()[..2].iter_mut().for_each(|step| step.state = Progress::Done);
        assert!(drive(&toy, &diamond()).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_keeps_its_cause_and_nothing_follows_it() {
        for (failures, cause, details) in [(9, "never", 1), (8, "gave up after 5s: not yet", 0)] {
            let toy = Toy::new(&[0, failures, 0, 0]);
            assert!(!drive(&toy, &diamond()).await);
            let failed = &toy.steps.borrow()[1];
            assert_eq!((failed.message.as_deref(), failed.details.len()), (Some(cause), details));
            assert_eq!([toy.states()[1], toy.states()[3]], [Progress::Failed, Progress::Pending]);
        }
    }
}
