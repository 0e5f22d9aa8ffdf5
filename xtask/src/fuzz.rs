//! `cargo xtask fuzz`: libFuzzer on each target, with the stable compiler.

use std::fs;

use anyhow::Result;
use towline_fuzz::TARGETS;
use towline_testkit::programs;

use crate::cargo::{cargo, show};

/// The compiler flags for the coverage instrumentation that guides libFuzzer.
const COVERAGE: &str = "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The targets to run [default: all]
    #[arg(value_parser = TARGETS.map(|target| target.name))]
    targets: Vec<String>,
    /// How long each target runs
    #[arg(long, default_value_t = 60)]
    seconds: u32,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let chosen: Vec<_> = TARGETS
        .iter()
        .filter(|target| {
            args.targets.is_empty() || args.targets.iter().any(|name| name == target.name)
        })
        .collect();
    let home = programs::cache().join("fuzz");
    for target in chosen {
        let corpus = home.join(target.name);
        fs::create_dir_all(&corpus)?;
        for (number, seed) in (target.seeds)().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed)?;
        }
        // With a target named, build scripts are not instrumented.
        let mut fuzzer = cargo(
            "run --locked --package towline-fuzz --features libfuzzer --target host-tuple --example",
        );
        fuzzer
            .arg(target.name)
            .env("RUSTFLAGS", COVERAGE)
            .env("CARGO_TARGET_DIR", home.join("target"));
        // The build is optimised, but keeps the checks of a debug build.
        fuzzer.env("CARGO_PROFILE_DEV_OPT_LEVEL", "2");
        fuzzer.args([
            "--",
            "-max_len=4096",
            "-timeout=10",
            "-verbosity=0",
            "-print_funcs=0",
            "-print_final_stats=1",
        ]);
        fuzzer
            .arg(format!("-max_total_time={}", args.seconds))
            .arg(format!("-artifact_prefix={}/", home.display()));
        show(fuzzer.arg(corpus))?;
    }
    Ok(())
}
