//! `cargo xtask`: the demo, the tests, the packages and the benchmarks, each fetching what it needs.

mod bench;
mod cargo;
mod checks;
mod debian;
mod demo;
mod demo_check;
mod fuzz;
mod package;
mod package_check;
mod samples;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Start a control plane, a hub and an agent, and run kubectl through them
    Demo(demo::Args),
    /// Run every test but the conformance suites
    Test {
        /// Run only the tests whose names hold this
        filter: Option<String>,
    },
    /// Run the comparisons with outside programs and the longest fault runs, of which CI runs a sample
    Conformance {
        /// Run only this suite, such as edge or plane [default: all]
        suite: Option<String>,
    },
    /// Write the files that are generated from the code: the schemas and the manual's reference
    Generate,
    /// Run rustfmt, clippy, shellcheck, gofmt, go vet, ruff, mypy, biome and tsc
    Lint,
    /// Write an OCI image of a static binary, with no Docker
    Image {
        /// [default: towline:VERSION]
        #[arg(long, value_name = "NAME:TAG")]
        name: Option<String>,
        #[command(flatten)]
        args: package::Args,
    },
    /// Write the release archive: a static binary, completions, docs, the chart and systemd units
    Dist(package::Args),
    /// Measure towline beside other ways to a cluster
    Bench(bench::Args),
    /// Run the parsers of outside input under libFuzzer
    Fuzz(fuzz::Args),
    /// Write a sample of every stored format with a release's binary, for later releases to open
    Samples(samples::Args),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo(args) => demo::run(args),
        Task::Test { filter } => checks::test(filter.as_deref()),
        Task::Conformance { suite } => checks::conformance(suite.as_deref()),
        Task::Generate => checks::generate(),
        Task::Lint => checks::lint(),
        Task::Image { name, args } => package::image(&args, name.as_deref()).map(drop),
        Task::Dist(args) => package::dist(&args).map(drop),
        Task::Bench(args) => bench::run(&args),
        Task::Fuzz(args) => fuzz::run(&args),
        Task::Samples(args) => samples::run(&args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
