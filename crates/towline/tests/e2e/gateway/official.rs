//! The official conformance suite, on a real node, against an installed edge and balancer.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;
use towline_kube::manifest;
use towline_testkit::{Run, SingleNodeCluster, eventually, gateway_api};

use crate::{World, binary, repository};

suite! {
    Exclusive: [the_core_tests_of_the_http_profile_pass],
    ExclusiveConformance: [every_test_of_all_five_profiles_passes],
}

const PROFILES: &str = "GATEWAY-HTTP,GATEWAY-GRPC,GATEWAY-TLS,GATEWAY-TCP,GATEWAY-UDP";
const REPORT: &str = "conformance/gateway/report.yaml";

/// Starts a cluster with the edge and the balancer. The CRDs come last, while the edge runs.
pub(super) fn installed(
    images: &[std::path::PathBuf],
    edge_flags: &str,
) -> Result<SingleNodeCluster> {
    let definitions = gateway_api::definitions("experimental", None)?;
    let single_node = SingleNodeCluster::with_images(binary(), "cluster.local", images)?;
    let direct = &single_node.cluster.direct;
    let network = SingleNodeCluster::BALANCERS;
    let pools = format!("--pool {network}.10-{network}.199 --pool static={network}.200/29");
    for part in [format!("balancer {pools}"), format!("edge {edge_flags}")] {
        let arguments = format!("install {part} --image towline:local");
        direct.command(binary()).args(arguments.split_whitespace()).ok()?;
    }
    gateway_api::install(direct, &definitions)?;
    eventually("the edge has made its class", || {
        direct.kubectl("wait gatewayclass/towline --for condition=Accepted --timeout 5s").ok()
    })?;
    Ok(single_node)
}

/// Runs the suite, and returns its report. Its whole output stays in Cargo's folder for temporary files.
fn run(name: &str, flags: &str) -> Result<String> {
    let suite = gateway_api::suite()?;
    let single_node = installed(&gateway_api::images()?, "")?;
    let direct = &single_node.cluster.direct;
    let [log, report] = ["log", "yaml"]
        .map(|ending| Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.{ending}")));
    let flags = format!(
        "-test.v -test.parallel 8 --gateway-class towline --cleanup-base-resources=false {flags} \
         --usable-address {}.201 --unusable-address 192.0.2.1 \
         --organization towline --project towline --url https://towline.dev --contact https://towline.dev --version v{}",
        SingleNodeCluster::BALANCERS,
        env!("CARGO_PKG_VERSION"),
    );
    let output = File::create(&log)?;
    let mut command = direct.command(suite);
    command.args(flags.split_whitespace()).arg("--report-output").arg(&report);
    let has_passed = command.stdout(output.try_clone()?).stderr(output).status()?.success();

    let edges =
        direct.kubectl("logs -n towline --tail -1 -l app.kubernetes.io/name=towline-edge").ok()?;
    let output = fs::read_to_string(&log)?;
    let failures =
        Vec::from_iter(output.lines().filter(|line| line.contains("--- FAIL"))).join("\n");
    ensure!(
        has_passed,
        "the suite failed; its output is in {}:\n{failures}\n{edges}",
        log.display()
    );
    ensure!(!edges.contains("forbidden"), "the edge lacks a permission:\n{edges}");
    Ok(fs::read_to_string(report)?)
}

/// Returns each profile's name, with the numbers of its core and extended tests that have passed.
fn passed(report: &str) -> Result<Vec<(String, [u64; 2])>> {
    let report = manifest::values("the report", report)?.remove(0);
    let count = |part: &Value| {
        let statistics = &part["statistics"];
        assert!(
            part.is_null() || statistics["Failed"] == 0 && statistics["Skipped"] == 0,
            "{part}"
        );
        statistics["Passed"].as_u64().unwrap_or(0)
    };
    let profiles = report["profiles"].as_array().unwrap().iter();
    let mut all = Vec::from_iter(profiles.map(|one| {
        (one["name"].as_str().unwrap().to_owned(), [count(&one["core"]), count(&one["extended"])])
    }));
    all.sort();
    Ok(all)
}

fn committed() -> Result<Vec<(String, [u64; 2])>> {
    passed(&fs::read_to_string(repository(REPORT))?)
}

fn the_core_tests_of_the_http_profile_pass(_: &World) -> Result<()> {
    let flags =
        "--conformance-profiles GATEWAY-HTTP --supported-features Gateway,HTTPRoute,ReferenceGrant";
    let [(name, [core, _])] = &passed(&run("gateway-core", flags)?)?[..] else {
        panic!("one profile was asked for")
    };
    assert!(
        committed()?.iter().any(|(profile, [all, _])| (profile, all) == (name, core)),
        "{core} tests ran"
    );
    Ok(())
}

/// The suite takes the features from the GatewayClass. `TOWLINE_GENERATE` replaces the committed report.
fn every_test_of_all_five_profiles_passes(_: &World) -> Result<()> {
    let report = run("gateway-all", &format!("--conformance-profiles {PROFILES}"))?;
    assert!(!report.contains("unsupportedFeatures"), "{report}");
    if std::env::var_os("TOWLINE_GENERATE").is_some() {
        fs::write(repository(REPORT), &report)?;
    }
    assert_eq!(passed(&report)?, committed()?);
    Ok(())
}
