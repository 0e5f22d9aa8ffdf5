//! What the sample's hub holds.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::sample::{self, Sample};
use towline_testkit::{Hub, KubeEnv, Run};

use super::input;

/// These are the longest lifetimes that a hub allows.
pub(super) const FLAGS: &[&str] = &["--agent-cert-ttl=365d", "--plane-cert-ttl=3650d"];

/// Starts a hub and rotates its CA once, so that `ca.key` holds an earlier CA too.
pub(super) fn start(binary: &Path) -> Result<Hub> {
    let mut hub = Hub::start_on(binary, 8443, FLAGS)?;
    hub.subcommand(&["rotate-ca"]).ok()?;
    restart(&mut hub)?;
    Ok(hub)
}

/// Stops the hub cleanly and starts it again, so that it knows only what it has stored.
pub(super) fn restart(hub: &mut Hub) -> Result<()> {
    hub.stop()?;
    hub.restart(FLAGS)
}

/// Adds the objects, the plane `dev`, the clusters `prod` and `spare` and the tokens, and writes `credentials.json`.
pub(super) fn fill(hub: &Hub, sample: &Sample) -> Result<()> {
    hub.cli("apply --wait -f").arg(input("hub.yaml")?).ok()?;
    let plane = hub.kube_env("dev --ttl never")?;
    plane.kubectl("create -f").arg(input("cluster.yaml")?).ok()?;

    hub.add("prod --label env=prod --label region=eu")?;
    let line = |arguments: &str| anyhow::Ok(hub.cli(arguments).ok()?.trim().to_owned());
    let revoked = line("token create revoked --role administrator --ttl never")?;
    hub.cli("token revoke").args(revoked.split('_').nth(1)).ok()?;
    let root_ca = "get -n default configmap kube-root-ca.crt -o jsonpath={.data.ca\\.crt}";
    plane.kubectl("wait -n default --for create configmap/kube-root-ca.crt").ok()?;
    let credentials = json!({
        "ca": fs::read_to_string(hub.file("ca.crt"))?,
        "admin": hub.admin_token()?,
        "nightly": line("token create nightly --cluster prod --group deployers --ttl 36500d")?,
        "auditor": line("token create auditor --role viewer --ttl never")?,
        "revoked": revoked,
        "kubeconfig": plane.token()?,
        "join": line("cluster add spare --label env=spare --ttl 30d")?,
        "plane": {
            "ca": plane.kubectl(root_ca).ok()?,
            "token": plane.kubectl("create token -n shop admin --duration 876000h").ok()?.trim(),
        },
    });
    sample.write_json("credentials.json", &credentials)
}

/// Enrols the plane a second time, as the cluster `prod` with an agent of its own, which gets the Addons.
pub(super) fn roll_out_addons(hub: &Hub, plane: &KubeEnv, sample: &Sample) -> Result<()> {
    let join = hub.cli("cluster token prod").ok()?;
    let variables = [("TOWLINE_JOIN", join.trim().as_ref())];
    let mut agent = hub.agent(&plane.kubeconfig(), &variables, &[])?;
    hub.wait_with("prod", &mut agent)?;
    apply_addons(hub)?;
    make_audited_requests(hub, sample)?;
    sample::stop(&mut agent.process)?;
    fs::copy(agent.identity_file(), sample.file("identity.json"))?;
    Ok(())
}

pub(super) fn apply_addons(hub: &Hub) -> Result<()> {
    hub.cli("apply --wait --timeout 90s -f").arg(input("addons.yaml")?).ok().map(drop)
}

/// The token `nightly` makes one request that the cluster allows, and one that it denies.
pub(super) fn make_audited_requests(hub: &Hub, sample: &Sample) -> Result<()> {
    let http = hub.http()?.bearer(&format!("prod:{}", sample.credential("/nightly")?));
    ensure!(http.get("/version")?.status == 200);
    ensure!(http.send("DELETE", "/api/v1/namespaces/shop/secrets/login", "")?.status == 403);
    Ok(())
}
