//! `cargo xtask test`, `cargo xtask conformance` and `cargo xtask lint`.

use anyhow::{Result, ensure};
use towline_testkit::{Postgres, Provider, Valkey, is_root, programs};

use crate::cargo::{cargo, show, tool};
use crate::{debian, demo_check, package_check};

const SHELL_SCRIPTS: &str = ".ci/run crates/workers/src/node.sh crates/workers/src/worker.sh";
const PAGE: &str = "crates/hub/src/page/assets";
const PYTHON_SCRIPTS: &str = "crates/towline/tests/e2e/watch.py crates/towline/tests/e2e/waits.py";

/// The end-to-end modules that take too long for CI.
const SLOW: [&str; 3] = ["plane::crashes::", "plane::slow_store::", "edge::firewall::comparison::"];

fn fetch_what_tests_need() -> Result<()> {
    programs::fetch(programs::ALL)?;
    Postgres::fetch()?;
    Valkey::fetch()?;
    if is_root() {
        debian::install(&[debian::NODE, debian::TESTS].concat())?;
        debian::install_npm()?;
        programs::python()?;
        programs::oauth2_proxy()?;
        Provider::folder()?;
    }
    Ok(())
}

pub(crate) fn conformance() -> Result<()> {
    ensure!(is_root(), "these tests need root");
    fetch_what_tests_need()?;
    SLOW.iter()
        .try_for_each(|slow| show(cargo("test --locked --workspace --test e2e --").arg(slow)))
}

pub(crate) fn test(filter: Option<&str>) -> Result<()> {
    fetch_what_tests_need()?;
    let skipped = SLOW.iter().filter(|_| filter.is_none()).flat_map(|slow| ["--skip", slow]);
    // It stops at the first program that fails, so that the failure is the last thing shown.
    show(cargo("test --locked --workspace --").args(filter).args(skipped))?;
    if filter.is_none_or(|filter| "demo".contains(filter)) {
        demo_check::run()?;
    }
    if is_root() && filter.is_none_or(|filter| "packages".contains(filter)) {
        package_check::run()?;
    }
    if !is_root() {
        eprintln!(
            "The tests marked \"not run: needs root\" need a real node or Debian's programs. Run this as root for them."
        );
    }
    Ok(())
}

pub(crate) fn lint() -> Result<()> {
    debian::install(debian::LINTS)?;
    let python = programs::python()?;
    show(&mut cargo("fmt --all --check"))?;
    show(&mut cargo("clippy --locked --workspace --all-targets -- -D warnings"))?;
    show(&mut tool("shellcheck", SHELL_SCRIPTS))?;
    for (program, arguments) in [
        ("ruff", "check --no-cache --line-length 100"),
        ("ruff", "format --no-cache --line-length 100 --check"),
        ("mypy", "--strict --cache-dir /dev/null"),
    ] {
        show(tool(python.join(program), arguments).args(PYTHON_SCRIPTS.split(' ')))?;
    }
    debian::install_npm()?;
    let scripts = Provider::folder()?;
    for (from, to) in [(PAGE, "page"), ("crates/towline/tests/e2e/page.mjs", "tests/page.mjs")] {
        std::fs::create_dir_all(scripts.path().join("tests"))?;
        show(tool("cp", "-R").arg(from).arg(scripts.path().join(to)))?;
    }
    let style = "ci --colors=off --error-on-warnings --indent-style=space --line-width=100";
    let files = "browser.mjs chromium.mjs provider.mjs page tests";
    show(Provider::tool(scripts.path(), "biome").args(style.split(' ').chain(files.split(' '))))?;
    show(&mut Provider::tool(scripts.path(), "tsc"))
}
