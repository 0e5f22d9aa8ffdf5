//! What installed components store in a cluster: their options, the edge's Secret and the balancer's ledger.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_kube::manifest;
use towline_testkit::sample::{Edge, Sample, start_balancer};
use towline_testkit::{Run, eventually};

use super::{WokenPlane, check_contains};
use crate::access::json_of;
use crate::{assert_says, binary};

/// Checks every component, and leaves none installed.
pub(super) fn check(plane: &WokenPlane, sample: &Sample) -> Result<()> {
    check_edge(plane, sample).context("with the edge")?;
    check_balancer(plane).context("with the balancer")?;
    check_options(plane).context("with the stored options")
}

/// Each component, with values from its options that its objects must still hold.
const PARTS: [(&str, &[&str]); 4] = [
    ("hub", &["hub.example.com", "public", "gold", "7Gi", "fast", "dev.internal"]),
    ("agent", &["https://hub.example.com", "deployers", "viewers"]),
    (
        "edge",
        &["ops@example.com", "10.1.0.0/16", "30443", "192.0.2.1", "id:1001", "forbidden-word"],
    ),
    ("balancer", &["198.51.100.", "public=203.0.113.8", "example.com/metal", "eth7", "9500"]),
];
const POD_VALUES: [&str; 4] = ["towline:sample", "pull", "ssd", "debug"];

/// Returns the stored options without the rules, since gzip may compress the same files differently.
fn options_in(config_map: &Value) -> Result<Value> {
    let text = config_map["data"]["options.json"].as_str().context("it holds no options")?;
    let mut options: serde_json::Map<_, _> = text.parse()?;
    options.remove("rules");
    Ok(options.into())
}

/// A rerun of `install` must keep every option. This ends by uninstalling every component.
fn check_options(plane: &WokenPlane) -> Result<()> {
    for (part, values) in PARTS {
        let name = format!("towline-{part}-options");
        let get = format!("get configmaps -A --field-selector metadata.name={name} -o json");
        let stored = json_of(&mut plane.direct.kubectl(&get))?;

        let printed = plane.towline(&format!("install {part} --dry-run")).ok()?;
        let mut objects = manifest::values(part, &printed)?;
        let index = objects.iter().position(|object| object["metadata"]["name"] == name);
        let kept = objects.remove(index.context("no options are printed")?);
        check_contains(&options_in(&kept)?, &options_in(&stored["items"][0])?)?;
        for value in values.iter().chain(&POD_VALUES) {
            assert_says(&json!(objects).to_string(), value);
        }
    }
    // The inventories are whole too, or nothing would be deleted.
    for (part, _) in PARTS {
        plane.towline(&format!("uninstall {part}")).ok()?;
    }
    let left = plane.direct.kubectl("get deployments,daemonsets -A -o name").ok()?;
    ensure!(!left.contains("towline"), "{left}");
    Ok(())
}

/// The edge must keep its ACME account and the owners of hosts.
fn check_edge(plane: &WokenPlane, sample: &Sample) -> Result<()> {
    let edge = Edge::start(binary(), &plane.direct)?;
    // By age alone, the host would go to the Ingress in the namespace blog.
    assert_says(&edge.get("shop.test", "/", 301)?, "https://shop.example/");
    assert_eq!(edge.answer_challenge()?, sample.read_json("cluster.json")?["challenge"]);
    Ok(())
}

/// The balancer must go by its ledger.
fn check_balancer(plane: &WokenPlane) -> Result<()> {
    // Only the ledger now knows this Service's address. The first free one is 192.0.2.10.
    let clear = json!({"status": {"loadBalancer": {"ingress": null}}}).to_string();
    let patch = "patch -n shop service third --subresource status --type merge -p";
    plane.direct.kubectl(patch).arg(clear).ok()?;

    let balancer = start_balancer(binary(), &plane.direct)?;
    let addresses = eventually("both Services have an address", || {
        let get = "get -n shop service second third -o jsonpath={..ingress[*].ip}";
        let addresses = plane.direct.kubectl(get).ok()?;
        ensure!(addresses.contains(' '), "{}", balancer.log());
        Ok(addresses)
    })?;
    assert_eq!(addresses, "192.0.2.11 192.0.2.12");
    Ok(())
}
