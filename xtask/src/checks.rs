//! The tasks `test`, `conformance`, `generate` and `lint`.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use towline_testkit::{
    Collector, CrowdSec, MachineRoom, OidcProvider, Postgres, Valkey, current_etcd, gateway_api,
    informer, is_root, programs,
};

use crate::cargo::{cargo, show, tool};
use crate::{debian, demo_check, package_check};

const SHELL_SCRIPTS: &str = ".ci/run crates/workers/src/node.sh crates/workers/src/programs.sh crates/workers/src/worker.sh testkit/src/machine.sh";
const PAGE: &str = "crates/hub/src/http/page/assets";
const PYTHON_SCRIPTS: &str = "crates/towline/tests/e2e/watch.py crates/towline/tests/e2e/waits.py";
/// These scripts are tests, and so have no type annotations.
const PYTHON_TESTS: &str =
    "crates/towline/tests/e2e/s3/boto.py crates/towline/tests/e2e/edge/http3.py";

/// The test program puts this before the name of each conformance test.
const CONFORMANCE: &str = "[conformance] ";
/// The one suite that is not in the test program. It builds the workspace again, without the tests' features.
const PACKAGES: &str = "packages";
/// The suite that runs the tunnel's tests with compression and the document cache on, and then off.
const LINK: &str = "link";

/// The tests keep about half of this in temporary files at their peak.
const NEEDED_GIB: u64 = 4;

/// On a full disk, hundreds of tests would fail slowly, and none would name the cause.
fn check_free_space() -> Result<()> {
    let folder = std::env::temp_dir();
    let disk = rustix::fs::statvfs(&folder)?;
    let free_mib = (disk.f_bavail * disk.f_frsize) >> 20;
    ensure!(
        free_mib >= NEEDED_GIB << 10,
        "the tests need {NEEDED_GIB} GiB in {}, where {free_mib} MiB are free",
        folder.display()
    );
    Ok(())
}

fn fetch_what_tests_need() -> Result<()> {
    check_free_space()?;
    programs::fetch(programs::ALL)?;
    Postgres::fetch()?;
    Valkey::fetch()?;
    programs::rclone()?;
    programs::restic()?;
    if is_root() {
        debian::install(&[debian::NODE, debian::TESTS, debian::SOURCES].concat())?;
        debian::install_npm()?;
        programs::python()?;
        programs::oauth2_proxy()?;
        programs::openssl()?;
        programs::sops()?;
        programs::age_keygen()?;
        programs::flux()?;
        gateway_api::suite()?;
        gateway_api::images()?;
        OidcProvider::folder()?;
        CrowdSec::fetch()?;
        Collector::program()?;
    }
    Ok(())
}

fn cargo_test(arguments: &str) -> Command {
    let mut command = cargo(&format!("test --locked --workspace {arguments}"));
    // Go programs then collect garbage less often, which saves up to a sixth of kubectl's CPU time.
    command.env("GOGC", "400");
    command
}

/// Runs the end-to-end test program with these arguments.
fn end_to_end(arguments: &str) -> Command {
    cargo_test(&format!("--test e2e -- {arguments}"))
}

pub(crate) fn conformance(suite: Option<&str>) -> Result<()> {
    ensure!(is_root(), "these tests need root");
    let list = end_to_end("--ignored --list").stderr(Stdio::inherit()).output()?;
    ensure!(list.status.success(), "the tests did not build");
    let list = String::from_utf8(list.stdout)?;
    let names = list.lines().filter_map(|line| line.strip_prefix(CONFORMANCE));
    let modules = names.filter_map(|name| name.split("::").next());
    let suites = BTreeSet::from_iter(modules.chain([LINK, PACKAGES]));
    ensure!(
        suite.is_none_or(|suite| suites.contains(suite)),
        "there is no such suite; the suites are {}",
        Vec::from_iter(suites).join(", ")
    );
    fetch_what_tests_need()?;
    if suite.is_none_or(|suite| suite == LINK) {
        for (compression, cache_mib, inner_tls) in
            [("always", "64", "auto"), ("never", "0", "always")]
        {
            for module in
                ["transparency", "private", "faults", "rogue", "hostile", "streams", "watches"]
            {
                let others =
                    ["wait::", "s3::", "edge::", "gitops::"].map(|other| ["--skip", other]);
                let mut tests = end_to_end(&format!("{module}::"));
                tests.args(others.as_flattened()).env("TOWLINE_LINK_COMPRESSION", compression);
                tests.env("TOWLINE_INNER_TLS", inner_tls);
                show(tests.env("TOWLINE_DOCUMENT_CACHE_MIB", cache_mib))?;
            }
        }
    }
    if !matches!(suite, Some(LINK | PACKAGES)) {
        programs::azurite()?;
        programs::gitea()?;
        programs::k9s()?;
        informer::program()?;
        if suite.is_none_or(|suite| suite == "plane") {
            MachineRoom::fetch()?;
            current_etcd::images()?;
        }
        let module = suite.map(|suite| format!("{suite}::")).unwrap_or_default();
        // These tests are heavy, and some have real deadlines.
        show(end_to_end("--ignored --test-threads 3").arg(format!("{CONFORMANCE}{module}")))?;
    }
    if suite.is_none_or(|suite| suite == PACKAGES) {
        package_check::run()?;
    }
    Ok(())
}

pub(crate) fn generate() -> Result<()> {
    show(cargo_test("--all-targets -- the_generated_one").env("TOWLINE_GENERATE", "1"))
}

pub(crate) fn test(filter: Option<&str>) -> Result<()> {
    fetch_what_tests_need()?;
    // It stops at the first program that fails, so that the failure is the last thing shown.
    show(cargo_test("--all-targets --").args(filter).env("TOWLINE_LINK_COMPRESSION", "always"))?;
    if filter.is_none_or(|filter| "demo".contains(filter)) {
        demo_check::run()?;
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
    for arguments in ["check", "format --check"] {
        let arguments =
            format!("{arguments} --no-cache --line-length 100 {PYTHON_SCRIPTS} {PYTHON_TESTS}");
        show(&mut tool(python.join("ruff"), &arguments))?;
    }
    show(&mut tool(
        python.join("mypy"),
        &format!("--strict --cache-dir /dev/null {PYTHON_SCRIPTS}"),
    ))?;
    for module in [gateway_api::DRIVER, current_etcd::MODULE, Collector::MODULE, informer::MODULE] {
        let unformatted = tool("gofmt", "-d").arg(module.folder).output()?;
        ensure!(
            unformatted.status.success() && unformatted.stdout.is_empty(),
            "run gofmt -w on {}",
            module.folder
        );
        show(&mut module.go("vet ."))?;
    }
    debian::install_npm()?;
    let scripts = OidcProvider::folder()?;
    for (from, to) in [
        (PAGE, "page"),
        ("crates/towline/tests/e2e/page.mjs", "tests/page.mjs"),
        ("crates/towline/tests/e2e/fleet/visits.mjs", "tests/visits.mjs"),
        ("crates/towline/tests/e2e/fleet/web_app.mjs", "tests/web_app.mjs"),
        ("crates/proxy/src/filter/challenge/solver.js", "solver.mjs"),
        ("crates/towline/tests/e2e/edge/protection/challenge.mjs", "tests/challenge.mjs"),
    ] {
        std::fs::create_dir_all(scripts.path().join("tests"))?;
        show(tool("cp", "-R").arg(from).arg(scripts.path().join(to)))?;
    }
    let style = "ci --colors=off --error-on-warnings --indent-style=space --line-width=100";
    let files = "browser.mjs chromium.mjs provider.mjs solver.mjs page tests";
    show(
        OidcProvider::tool(scripts.path(), "biome").args(style.split(' ').chain(files.split(' '))),
    )?;
    show(&mut OidcProvider::tool(scripts.path(), "tsc"))
}
