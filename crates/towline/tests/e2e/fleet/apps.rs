//! Tests of private web apps.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_kube::manifest;
use towline_testkit::{
    FaultProxy, Hub, Output, Process, Run, SingleNodeCluster, command, eventually, free_port,
    listening, scratch,
};

use super::{connect, linked, provider_for, visit};
use crate::access::{apply, assert_fails};
use crate::space::Space;
use crate::{World, assert_says, binary};

suite! {
    Root: [
        an_app_works_in_a_browser_through_two_replicas_and_reads_nothing_else,
        the_cluster_must_allow_the_service_and_the_app_gets_no_credential,
    ],
}

/// `web_app.mjs`, on the node's address and behind the Service `web`.
struct WebApp<'a> {
    space: Space<'a>,
    _process: Process,
    _folder: tempfile::TempDir,
}

impl<'a> WebApp<'a> {
    fn start(node: &'a SingleNodeCluster, hub: &Hub) -> Result<Self> {
        let (folder, port, ip) = (scratch("app")?, free_port()?, SingleNodeCluster::NODE_IP);
        std::fs::write(folder.path().join("app.mjs"), include_str!("web_app.mjs"))?;
        let keys = hub.http()?.get("/towline/v1/keys")?.text()?;
        let mut server = command("node");
        server.args(["app.mjs", ip, &port.to_string(), &keys]).current_dir(&folder);
        let process = node.inside.enter(|| {
            let mut process = Process::start(&mut server, &folder.path().join("log"))?;
            listening(&mut process, ip, port).map(|()| process)
        })?;
        let space = Space::new(&node.cluster.direct)?;
        space.apply(&format!(
            "---\n{{apiVersion: v1, kind: Service, metadata: {{name: web}}, spec: {{ports: [{{port: 80}}]}}}}
---\n{{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {{name: web, labels: {{kubernetes.io/service-name: web}}}},
  addressType: IPv4, ports: [{{port: {port}}}], endpoints: [{{addresses: [{ip}]}}]}}"
        ))?;
        let address = space.kubectl("get service web -o jsonpath={.spec.clusterIP}").ok()?;
        eventually("the Service answers", || {
            space.via.command("curl").args(["-m", "1", &address]).ok()
        })?;
        Ok(Self { space, _process: process, _folder: folder })
    }

    fn object(&self, name: &str) -> Value {
        let service = json!({"namespace": self.space.name, "name": "web", "port": 80});
        let spec = json!({"host": format!("{name}.apps.example.test"), "cluster": "one", "service": service});
        crate::gitops::object("App", name, spec)
    }

    fn allow(&self) -> Result<()> {
        self.space
            .kubectl(
                "create role app --verb get --resource services,services/proxy --resource-name web",
            )
            .ok()?;
        self.space.kubectl("create rolebinding app --role app --group towline:apps").ok().map(drop)
    }
}

fn an_app_works_in_a_browser_through_two_replicas_and_reads_nothing_else(
    world: &World,
) -> Result<()> {
    let node = &world.site()?.single_node;
    let database = world.database()?;
    let balancer = FaultProxy::to(&[free_port()?])?;
    let url = balancer.url();
    let holder = Hub::replica(binary(), &database, &["--url", &url])?;
    let other = Hub::replica(binary(), &database, &["--url", &url])?;
    balancer.set_targets(&[holder.port]);
    let _agent = connect(node, &holder, balancer.port)?;
    let app = WebApp::start(node, &holder)?;
    app.allow()?;
    let (_provider, issuer) = provider_for(&url)?;
    let mut grant =
        manifest::values("example", include_str!("../../../../../examples/access/apps.yaml"))?
            .remove(1);
    grant["spec"]["apps"] = json!(["wiki", "shop"]);
    apply(&holder, &[issuer, grant, app.object("wiki"), app.object("shop")])?.ok()?;
    // The browser reaches only the replica that does not hold the link, and the grant ends at the other.
    balancer.set_targets(&[other.port]);
    eventually("the other replica knows the apps", || {
        holds!(other.cli("get apps").ok()?.contains("shop.apps"))
    })?;
    visit(&url, "apps", |node| {
        node.env("BINARY", binary()).env("TOWLINE_CONFIG", holder.file("admin.yaml"))
    })
}

fn curl(hub: &Hub, headers: &[&str]) -> Result<Output> {
    let host = format!("wiki.apps.example.test:{}", hub.port);
    let mut curl = command("curl");
    curl.args([
        "-sS",
        "--fail-with-body",
        "-H",
        "@-",
        "--resolve",
        &format!("{host}:127.0.0.1"),
        "--cacert",
    ]);
    curl.arg(hub.file("ca.crt"))
        .arg(format!("https://{host}/headers"))
        .run_with(&headers.join("\n"))
}

fn the_cluster_must_allow_the_service_and_the_app_gets_no_credential(world: &World) -> Result<()> {
    let node = &world.site()?.single_node;
    let (hub, _agent) = linked(node, &[])?;
    let app = WebApp::start(node, &hub)?;
    let issuer = towline_testkit::Issuer::start()?;
    let grant = crate::access::grant("wiki", json!({"apps": ["wiki"], "groups": ["readers"]}));
    apply(&hub, &[issuer.object("gitlab", "gitlab")?, grant, app.object("wiki")])?.ok()?;
    let token = issuer.gitlab_token(&json!({}))?;
    let credential = format!("Towline-Token: {token}");
    assert_fails(curl(&hub, &[])?, 22, "in a browser to log in");
    assert_fails(curl(&hub, &[&credential])?, 22, "has not allowed the Service");
    app.allow()?;
    let forged = ["Towline-Assertion: a.b.c", "Towline_Assertion: a.b.c", "X-Forwarded-User: root"];
    let own =
        ["Authorization: Basic b3du", "Cookie: __Host-towline-app=x; theme=dark", &credential];
    let seen = eventually("the app answers", || curl(&hub, &[forged, own].concat())?.ok())?;
    ensure!(!seen.contains(&token) && !seen.contains("a.b.c") && !seen.contains("root"), "{seen}");
    assert_says(&seen, r#""authorization":"Basic b3du""#);
    assert_says(&seen, r#""cookie":"theme=dark""#);
    let stranger = hub.cli("token create --group admins").ok()?;
    assert_fails(
        curl(&hub, &[&format!("Towline-Token: {}", stranger.trim())])?,
        22,
        "has no access to app",
    );
    Ok(())
}
