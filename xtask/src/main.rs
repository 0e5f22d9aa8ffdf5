//! `cargo xtask`: the demo, the tests and the benchmarks, each fetching what it needs.

mod bench;
mod cargo;
mod checks;
mod debian;
mod demo;
mod demo_check;
mod fuzz;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start a control plane, a hub and an agent, and run kubectl through them
    Demo(demo::Args),
    /// Run every test
    Test {
        /// Run only the tests whose names hold this
        filter: Option<String>,
    },
    /// Run rustfmt, clippy, shellcheck, ruff, mypy, biome and tsc
    Lint,
    /// Measure towline beside other ways to a cluster
    Bench(bench::Args),
    /// Run the parsers of frames, events and log lines under libFuzzer
    Fuzz(fuzz::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo(args) => demo::run(args),
        Task::Test { filter } => checks::test(filter.as_deref()),
        Task::Lint => checks::lint(),
        Task::Bench(args) => bench::run(&args),
        Task::Fuzz(args) => fuzz::run(&args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
