//! Runs a graph of idempotent steps. A step starts as soon as its dependencies are done, and is retried while
//! its errors are transient.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
use tokio::sync::Notify;
use towline_api::v1::{Phase, Step};
use towline_api::{Period, printable};
use towline_runtime::Backoff;

use crate::error::StepError;

/// How long a change of status stays unsaved, in the hope that the start of the next step saves it.
const SAVE_DELAY: Duration = Duration::from_millis(250);
const MAX_DETAILS: usize = 30;

/// Receives a description of what a step is waiting for.
pub(crate) type Reporter<'a> = &'a dyn Fn(String);

/// Each step, with its dependencies. A dependency that is not in the graph counts as done.
pub(crate) type Graph<T> = Vec<(T, Vec<T>)>;

pub(crate) trait StepRunner {
    type StepKind: Copy + PartialEq;

    fn with_step<R>(&self, step_kind: Self::StepKind, change: impl FnOnce(&mut Step) -> R) -> R;

    async fn save(&self) -> Result<(), StepError>;

    async fn attempt(
        &self,
        step_kind: Self::StepKind,
        reporter: Reporter<'_>,
    ) -> Result<(), StepError>;

    /// A step fails once it has gone on for this long with no change in [`Self::progress`].
    fn time_limit(&self, step_kind: Self::StepKind) -> Period;

    fn progress(&self) -> u64 {
        0
    }
}

/// What is stored of a step that has failed.
struct StepFailure {
    cause: String,
    details: Vec<String>,
}

async fn run_step<Runner: StepRunner>(
    runner: &Runner,
    step_kind: Runner::StepKind,
    changed: &Notify,
) -> Result<(), StepFailure> {
    let last = RefCell::new("nothing came of it".to_owned());
    let reporter = |cause: String| {
        let cause = printable(&cause, 1000);
        if *last.borrow() != cause {
            runner.with_step(step_kind, |step| step.message = Some(cause.clone()));
            *last.borrow_mut() = cause;
            changed.notify_one();
        }
    };
    let attempts = async {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
        let mut is_stored = false;
        loop {
            let once = async {
                // Saving fails if another replica has taken the flow over, and the step then never starts.
                if !is_stored {
                    runner.save().await?;
                    is_stored = true;
                }
                runner.attempt(step_kind, &reporter).await
            };
            match once.await {
                Ok(()) => return Ok(()),
                Err(StepError::Permanent(cause, details)) => {
                    return Err(StepFailure { cause, details });
                }
                Err(StepError::Transient(cause)) => reporter(cause),
            }
            backoff.wait().await;
        }
    };
    let limit = runner.time_limit(step_kind);
    let mut attempts = std::pin::pin!(attempts);
    loop {
        let before = runner.progress();
        match tokio::time::timeout(limit.duration(), &mut attempts).await {
            Ok(outcome) => return outcome,
            Err(_) if runner.progress() != before => {}
            Err(_) => {
                let cause = format!("gave up after {limit}: {}", last.borrow());
                return Err(StepFailure { cause, details: Vec::new() });
            }
        }
    }
}

/// Runs the graph, and returns whether every step is done. The first step to fail cancels the others. The
/// caller saves the final status.
pub(crate) async fn drive<Runner: StepRunner>(
    runner: &Runner,
    graph: &Graph<Runner::StepKind>,
) -> bool {
    let changed = Notify::new();
    let mut running = FuturesUnordered::new();
    let state = |step_kind| runner.with_step(step_kind, |step| step.state);
    let steps = async {
        loop {
            let is_done = |need: &Runner::StepKind| {
                graph
                    .iter()
                    .all(|(step_kind, _)| step_kind != need || state(*step_kind) == Phase::Done)
            };
            for (step_kind, _) in graph.iter().filter(|(step_kind, needs)| {
                state(*step_kind) == Phase::Pending && needs.iter().all(is_done)
            }) {
                runner.with_step(*step_kind, |step| {
                    step.state = Phase::Running;
                    step.started = Some(Timestamp::now());
                    step.finished = None;
                });
                running.push(async { (*step_kind, run_step(runner, *step_kind, &changed).await) });
            }
            let Some((step_kind, result)) = running.next().await else { return true };
            let has_failed = result.is_err();
            runner.with_step(step_kind, |step| {
                step.finished = Some(Timestamp::now());
                step.state = Phase::Done;
                step.message = None;
                if let Err(StepFailure { cause, details }) = result {
                    step.details =
                        details.iter().take(MAX_DETAILS).map(|line| printable(line, 500)).collect();
                    step.state = Phase::Failed;
                    step.message = Some(printable(&cause, 2000));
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
            let _ = runner.save().await;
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

    /// Each attempt takes a second. A step fails as often as its number says, and 9 fails permanently.
    struct FakeRunner {
        steps: RefCell<Vec<Step>>,
        failures: RefCell<Vec<u8>>,
        stored: RefCell<Vec<Step>>,
    }

    impl FakeRunner {
        fn new(failures: &[u8]) -> Self {
            let step = Step {
                name: String::new(),
                state: Phase::Pending,
                started: None,
                finished: None,
                message: None,
                details: Vec::new(),
            };
            Self {
                steps: vec![step; failures.len()].into(),
                failures: failures.to_vec().into(),
                stored: RefCell::default(),
            }
        }

        fn states(&self) -> Vec<Phase> {
            self.steps.borrow().iter().map(|step| step.state).collect()
        }
    }

    impl StepRunner for FakeRunner {
        type StepKind = usize;

        fn with_step<R>(&self, step_kind: usize, change: impl FnOnce(&mut Step) -> R) -> R {
            change(&mut self.steps.borrow_mut()[step_kind])
        }

        async fn save(&self) -> Result<(), StepError> {
            self.stored.replace(self.steps.borrow().clone());
            Ok(())
        }

        async fn attempt(&self, step_kind: usize, _: Reporter<'_>) -> Result<(), StepError> {
            assert_eq!(self.stored.borrow()[step_kind].state, Phase::Running);
            tokio::time::sleep(Duration::from_secs(1)).await;
            match &mut self.failures.borrow_mut()[step_kind] {
                0 => Ok(()),
                9 => Err(StepError::Permanent("never".to_owned(), vec!["an event".to_owned()])),
                left => {
                    *left -= 1;
                    Err(StepError::transient("not yet"))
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
    async fn steps_run_concurrently_and_a_transient_error_is_retried() {
        let runner = FakeRunner::new(&[0, 1, 0, 0]);
        let began = Instant::now();
        assert!(drive(&runner, &diamond()).await);
        assert_eq!((began.elapsed().as_secs(), runner.states()), (4, vec![Phase::Done; 4]));
    }

    #[tokio::test(start_paused = true)]
    async fn a_step_that_is_done_is_not_run_again() {
        let runner = FakeRunner::new(&[9, 9, 0, 0]);
        runner.steps.borrow_mut()[..2].iter_mut().for_each(|step| step.state = Phase::Done);
        assert!(drive(&runner, &diamond()).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_keeps_its_cause_and_nothing_follows_it() {
        for (failures, cause, details) in [(9, "never", 1), (8, "gave up after 5s: not yet", 0)] {
            let runner = FakeRunner::new(&[0, failures, 0, 0]);
            assert!(!drive(&runner, &diamond()).await);
            let failed = &runner.steps.borrow()[1];
            assert_eq!((failed.message.as_deref(), failed.details.len()), (Some(cause), details));
            assert_eq!([runner.states()[1], runner.states()[3]], [Phase::Failed, Phase::Pending]);
        }
    }
}
