//! The Helm chart, compared with `towline install --dry-run`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde_json::{Value, json};
use towline_kube::manifest;
use towline_testkit::{Hub, KubeEnv, Run, ServerCertificate};

use crate::space::Space;
use crate::{World, binary};

suite! {
    Unprivileged: [the_chart_gives_the_objects_that_install_does],
}

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/chart");

/// Indexes objects by kind and name. Leaves out what only one side has: the namespace, install's stored
/// options, and the checksum annotation with which Helm restarts pods.
fn by_name(text: &str) -> Result<BTreeMap<String, Value>> {
    let mut all = BTreeMap::new();
    for mut object in manifest::values("objects", text)? {
        if let Some(metadata) =
            object.pointer_mut("/spec/template/metadata").and_then(Value::as_object_mut)
            && let Some(Value::Object(annotations)) = metadata.get_mut("annotations")
            && annotations.remove("checksum/values").is_some()
            && annotations.is_empty()
        {
            metadata.remove("annotations");
        }
        if object["kind"] != "Namespace"
            && object["metadata"]["labels"]["towline.dev/options-of"].is_null()
        {
            all.insert(format!("{} {}", object["kind"], object["metadata"]["name"]), object);
        }
    }
    Ok(all)
}

/// Returns an `install --dry-run` command with the flags that correspond to these chart values.
fn install(kube_env: &KubeEnv, values: &Value) -> Result<std::process::Command> {
    let mut cli = kube_env.command(binary());
    cli.args(["install", values["part"].as_str().unwrap(), "--dry-run"]);
    for (name, value) in values.as_object().unwrap() {
        let dashed: String = name
            .chars()
            .flat_map(|c| [c.is_uppercase().then_some('-'), Some(c.to_ascii_lowercase())])
            .flatten()
            .collect();
        let flag = format!("--{}", dashed.replace("annotations", "annotation"));
        let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
        match (name.as_str(), value) {
            ("part", _) => &mut cli,
            ("joinToken", _) => cli.env("TOWLINE_JOIN", text(value)),
            ("outerCa", _) => {
                std::fs::write(kube_env.home().join("ca.crt"), text(value))?;
                cli.args([&flag, "ca.crt"])
            }
            ("rules", Value::Object(files)) => {
                let folder = kube_env.home().join("rules");
                std::fs::create_dir_all(&folder)?;
                for (name, rules) in files {
                    std::fs::write(folder.join(name.trim_start_matches("0000-")), text(rules))?;
                }
                cli.args([&flag, "rules"])
            }
            ("nodePorts", ports) => cli.arg(format!("{flag}={},{}", ports[0], ports[1])),
            (_, Value::Bool(_)) => cli.arg(flag),
            (_, Value::Array(all)) => {
                cli.args(all.iter().map(|one| format!("{flag}={}", text(one))))
            }
            (_, Value::Object(all)) => {
                cli.args(all.iter().map(|(key, one)| format!("{flag}={key}={}", text(one))))
            }
            _ => cli.arg(format!("{flag}={}", text(value))),
        };
    }
    Ok(cli)
}

fn the_chart_gives_the_objects_that_install_does(world: &World) -> Result<()> {
    let kube_env = KubeEnv::new("")?;
    let hub = Hub::start(binary(), &[])?;
    let ca = std::fs::read_to_string(ServerCertificate::new("hub.test")?.ca())?;
    let every_pods = json!({
        "image": "registry.test:5000/towline:1", "imagePullSecret": "pull",
        "env": {"NO_PROXY": "on: $(HOME) \"é\"", "TOWLINE_LOG_LEVEL": "debug"}, "envSecret": "123", "nodeSelector": {"pool": "true"},
    });
    let url = "https://hub.test:8443/";
    let mut used = BTreeSet::new();
    let space = Space::new(&world.cluster()?.direct)?;
    space
        .kubectl(&format!(
            "label namespace {} pod-security.kubernetes.io/warn=restricted",
            space.name
        ))
        .ok()?;
    for own in [
        json!({"part": "hub"}),
        json!({"part": "hub", "clusterDomain": "corp.example", "outerCa": ca}),
        json!({"part": "hub", "url": url, "tlsSecret": "tls", "dbVolumeSize": "20Gi", "storageClass": "fast", "serviceAnnotations": {"a.test/b": "60"}}),
        json!({"part": "hub", "ingressHost": "hub.test"}),
        json!({"part": "hub", "ingressHost": "hub.test", "ingressClass": "edge", "tlsSecret": "tls", "ingressAnnotations": {"nginx.ingress.kubernetes.io/proxy-read-timeout": "9"}}),
        json!({"part": "hub", "url": url, "nodePort": 30443, "databaseSecret": "db"}),
        json!({"part": "hub", "disableLoadBalancer": true, "replicas": 3, "database": "postgres://db.test/hub"}),
        json!({"part": "agent"}),
        json!({"part": "agent", "joinToken": hub.add("one")?, "hub": url, "replicas": 2, "noAdminBinding": true}),
        json!({"part": "agent", "allowGroups": ["deployers", "towline:addons"], "clusterDomain": "corp.example", "outerCa": ca}),
        json!({"part": "edge"}),
        json!({
            "part": "edge", "class": "inner", "defaultClass": true, "settingsNamespace": "ops", "nginxConfigmap": "none", "defaultCertificate": "ops/all",
            "acmeDirectory": "https://ca.test/dir", "acmeEmail": "ops@example.com", "redisSecret": "redis", "loadBalancerClass": "a.test/b", "replicas": 9,
            "serviceAnnotations": {"a.test/b": "60"}, "accessLog": true, "rules": {"0000-own.conf": "SecRule ARGS \"@rx {{ x }}\" \"id:1,deny\"\n"},
        }),
        json!({"part": "edge", "replicas": 1, "nodePorts": [30080, 30444], "publishAddress": ["192.0.2.1", "edge.test"], "proxyProtocol": true, "http3": true, "tcp": {"22": "git/ssh:22"}, "udp": {"53": "dns/resolver:dns"}, "trustedProxies": ["10.0.0.7", "fd00::/8"]}),
        json!({
            "part": "edge", "geoipClaim": "geoip", "listRefresh": "10m", "dnsResolvers": ["10.0.0.53", "10.0.0.54:5353"], "crowdsecSecret": "crowdsec",
            "acmeDnsSecret": "dns", "acmeDnsZones": ["a.test=shop", "b.test=*"], "acmeDnsWait": "30s",
            "otlpEndpoint": "grpc://collector:4317", "otlpSecret": "otlp", "otlpServiceName": "edge",
        }),
        json!({"part": "balancer", "pool": ["lan=192.0.2.10-192.0.2.20"]}),
        json!({"part": "balancer", "pool": ["a=192.0.2.10-192.0.2.20", "b=192.0.2.30-192.0.2.40"], "class": "a.test/b", "defaultClass": true, "interface": ["eth0", "eth1"], "healthPort": 9000,
            "asn": 4_200_000_000_u32, "peer": ["10.0.0.1,asn=1,bfd", "10.0.0.2,asn=2"], "announce": ["a=bgp", "b=layer2"], "ignoreExcludeLabel": true}),
        json!({"part": "balancer", "metallbNamespace": space.name}),
    ] {
        for (namespace, more) in [("towline", &json!({})), (&space.name, &every_pods)] {
            let mut values = own.clone();
            values.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            used.extend(values.as_object().unwrap().keys().cloned());
            let mut helm = kube_env.command("helm");
            helm.args([
                "template",
                "--kube-version",
                "1.30.0",
                "-n",
                namespace,
                "-f",
                "-",
                "any",
                CHART,
            ]);
            let charts = helm.run_with(&values.to_string())?.ok()?;
            let theirs = by_name(&charts)?;
            let ours = by_name(&install(&kube_env, &values)?.args(["-n", namespace]).ok()?)?;
            assert_eq!(Vec::from_iter(theirs.keys()), Vec::from_iter(ours.keys()), "{values}");
            for (name, object) in &ours {
                assert_eq!(&theirs[name], object, "{values}");
            }
            if namespace == space.name {
                // The balancer needs the host's network, of which a restricted namespace warns.
                let is_restricted = values["part"] != "balancer";
                space
                    .kubectl(&format!(
                        "apply --dry-run=server --warnings-as-errors={is_restricted} -f -"
                    ))
                    .run_with(&charts)?
                    .ok()?;
            }
        }
    }
    let known =
        manifest::values("values", include_str!("../../../../../deploy/chart/values.yaml"))?;
    let untried =
        Vec::from_iter(known[0].as_object().unwrap().keys().filter(|name| !used.contains(*name)));
    assert_eq!(untried, ["restartedAt"]);
    let about = manifest::values("chart", include_str!("../../../../../deploy/chart/Chart.yaml"))?;
    assert_eq!([&about[0]["version"], &about[0]["appVersion"]], [env!("CARGO_PKG_VERSION"); 2]);
    Ok(())
}
