//! Decides which tests run, in which order and beside which others, and reports their times.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use libtest_mimic::{Arguments, Failed, Trial};
use towline_testkit::{is_root, programs};

use crate::World;

/// Most tests wait on other processes, so two cores carry more than two tests.
const THREADS: usize = 5;
const SLOWEST_SHOWN: usize = 10;
const SUMMARY_BYTES: usize = 1500;

pub(crate) struct Test {
    pub(crate) name: &'static str,
    pub(crate) class: Class,
    pub(crate) run: fn(&World) -> Result<()>,
}

/// What a test needs, and when it runs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    Unprivileged,
    Root,
    /// The test needs root and no other test running, since its pods must start within a real deadline.
    Exclusive,
    /// The test needs root, and takes too long for CI. `cargo xtask conformance` runs it.
    Conformance,
    /// The test is a conformance test that needs no other test running.
    ExclusiveConformance,
}

impl Class {
    fn is_exclusive(self) -> bool {
        matches!(self, Self::Exclusive | Self::ExclusiveConformance)
    }

    fn why_ignored(self) -> Option<&'static str> {
        let has_root = is_root() || std::env::var_os("CI").is_some();
        match self {
            Self::Conformance | Self::ExclusiveConformance => Some("conformance"),
            Self::Root | Self::Exclusive if !has_root => Some("not run: needs root"),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Shared {
    world: World,
    /// An exclusive test holds this for writing, and every other test for reading.
    machine: RwLock<()>,
    times: Mutex<Vec<(Duration, &'static str)>>,
    failures: Mutex<Vec<(&'static str, String)>>,
}

impl Shared {
    fn run(&self, test: &Test, name: &'static str) -> Result<(), Failed> {
        let is_exclusive = test.class.is_exclusive();
        let _alone =
            is_exclusive.then(|| self.machine.write().unwrap_or_else(PoisonError::into_inner));
        let _together =
            (!is_exclusive).then(|| self.machine.read().unwrap_or_else(PoisonError::into_inner));
        let start = Instant::now();
        let outcome = catch_unwind(AssertUnwindSafe(|| (test.run)(&self.world)));
        self.times.lock().unwrap().push((start.elapsed(), name));
        let message = match outcome {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => format!("{error:#}"),
            Err(panic) => match panic.downcast::<String>() {
                Ok(message) => *message,
                Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"it panicked").to_string(),
            },
        };
        self.failures.lock().unwrap().push((name, message.clone()));
        Err(message.into())
    }

    /// Prints the start and the end of each failure, since a long message hides the others from whoever sees
    /// only the end of a log.
    fn print_failures(&self) {
        for (name, message) in self.failures.lock().unwrap().iter() {
            let start = message.floor_char_boundary(SUMMARY_BYTES / 2);
            let end = message.ceil_char_boundary(message.len().saturating_sub(SUMMARY_BYTES / 2));
            let gap = if end > start { " […] " } else { "" };
            eprintln!("{name} failed: {}{gap}{}\n", &message[..start], &message[end.max(start)..]);
        }
    }

    /// Prints the slowest tests, or as many as `TOWLINE_TEST_SLOWEST` says.
    fn print_slowest(&self) {
        let count = std::env::var("TOWLINE_TEST_SLOWEST")
            .map_or(SLOWEST_SHOWN, |count| count.parse().unwrap());
        let mut times = self.times.lock().unwrap();
        times.sort();
        for (time, name) in times.iter().rev().take(count) {
            eprintln!("{:6.1} s  {name}", time.as_secs_f64());
        }
    }
}

pub(crate) fn run(mut tests: Vec<&'static Test>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREADS);
    if !arguments.list {
        programs::fetch(programs::ALL).unwrap();
    }
    if let Ok(seed) = std::env::var("TOWLINE_TEST_SHUFFLE") {
        fastrand::Rng::with_seed(seed.parse().unwrap()).shuffle(&mut tests);
    }
    // Run together, exclusive tests need not each wait for the tests that are under way.
    tests.sort_by_key(|test| !test.class.is_exclusive());

    let shared = Arc::new(Shared::default());
    let trials = tests.into_iter().map(|test| {
        // The shared parts must be stopped when this function returns, whatever becomes of the trials.
        let shared = Arc::downgrade(&shared);
        let name = test.name.trim_start_matches("e2e::");
        let trial = Trial::test(name, move || shared.upgrade().unwrap().run(test, name));
        match test.class.why_ignored() {
            Some(reason) => trial.with_kind(reason).with_ignored_flag(true),
            None => trial,
        }
    });
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    shared.print_slowest();
    shared.print_failures();
    conclusion.exit_code()
}
