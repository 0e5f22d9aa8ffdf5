//! Tests of the alert rules and the dashboard's queries, in a real Prometheus that scrapes a real hub.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_kube::manifest;
use towline_testkit::{Process, command, eventually, free_port};

use crate::World;
use crate::access::json_of;

suite! {
    Root: [every_panel_has_data_and_only_the_right_alert_fires],
}

const ALERTS: &str = include_str!("../../../../deploy/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../../deploy/monitoring/dashboard.json");

fn every_panel_has_data_and_only_the_right_alert_fires(world: &World) -> Result<()> {
    let [metrics, own] = [free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}"));
    let (mut hub, mut agent) = world.linked(&["--metrics-listen", &metrics], &[])?;
    let dir = tempfile::tempdir()?;
    let config = json!({
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"}, "rule_files": ["alerts.yaml"],
        "scrape_configs": [{"job_name": "hub", "static_configs": [{"targets": [metrics]}]}],
    });
    std::fs::write(dir.path().join("prometheus.yml"), config.to_string())?;
    std::fs::write(dir.path().join("alerts.yaml"), ALERTS)?;
    let mut prometheus = command("prometheus");
    prometheus.arg(format!("--web.listen-address={own}")).current_dir(&dir);
    let _prometheus = Process::start(&mut prometheus, &dir.path().join("log"))?;
    let query = |text: &str| {
        let mut curl = command("curl");
        curl.args(["-fsS", &format!("http://{own}/api/v1/query"), "--data-urlencode"]);
        let mut found = json_of(curl.arg(format!("query={text}")))?;
        Ok::<Vec<Value>, anyhow::Error>(serde_json::from_value(found["data"]["result"].take())?)
    };

    let dashboard: Value = serde_json::from_str(DASHBOARD)?;
    let rules = manifest::values("alerts", ALERTS)?;
    let panels = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let plotted = panels.map(|target| {
        target["expr"].as_str().unwrap().replace("$job", "hub").replace("$__rate_interval", "1m")
    });
    // A rule that misspells a series would never fire.
    let watched = rules[0]["groups"][0]["rules"].as_array().unwrap().iter().flat_map(|rule| {
        rule["expr"]
            .as_str()
            .unwrap()
            .split(['(', ')', '[', ' '])
            .filter(|word| word.starts_with("towline_"))
            .map(str::to_owned)
    });
    for text in plotted.chain(watched) {
        eventually(&format!("{text} has data"), || {
            ensure!(!query(&text)?.is_empty());
            Ok(())
        })?;
    }

    let raised = |expected: &[&str]| {
        eventually(&format!("the alerts are {expected:?}"), || {
            let found = Vec::from_iter(
                query("ALERTS")?.iter().map(|alert| alert["metric"]["alertname"].clone()),
            );
            ensure!(found == expected, "they are {found:?}");
            Ok(())
        })
    };
    raised(&[])?;
    agent.terminate()?;
    agent.exit_code()?;
    raised(&["TowlineClustersDisconnected"])?;
    hub.process.kill();
    raised(&["TowlineHubDown"])
}
