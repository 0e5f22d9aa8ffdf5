//! What the Ingress specification asks for, on real pods.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{Run, eventually};

use super::{Edge, EdgeFixture, backend, rules};
use crate::{World, assert_says};

suite! {
    Root: [paths_hosts_tls_and_default_backends, a_site_as_users_write_it_is_served_and_warned_of, classes_decide_what_is_served_and_shown],
}

fn paths(fixture: &EdgeFixture<'_>, edge: &Edge) -> Result<()> {
    let mut spec = rules(&[
        "exact Exact /shop one",
        "exact Exact /cart/ two",
        "prefix Prefix /shop one",
        "prefix Prefix /shop/cart/ two",
        "prefix ImplementationSpecific /img web",
        "mixed Prefix /shop one",
        "mixed Exact /shop two",
        "mixed Prefix / web",
        "a.example Prefix / one",
        "*.example Prefix / two",
        " Prefix /everywhere two",
        "named Prefix / one",
        "gone Prefix / nowhere",
        "resource Prefix / one",
    ]);
    spec["rules"][11]["http"]["paths"][0]["backend"]["service"]["port"] = json!({"name": "http"});
    spec["rules"][13]["http"]["paths"][0]["backend"] =
        json!({"resource": {"apiGroup": "example.com", "kind": "Bucket", "name": "a"}});
    fixture.serve(&[edge], &[fixture.object("paths", &[], spec)])?;
    edge.until("http://exact/shop", &[], "one")?;
    edge.until("http://exact/cart/", &[], "two")?;
    for (url, by) in [
        ("exact/shop?a=b", "one"),
        ("exact/shop/", "404"),
        ("exact/SHOP", "404"),
        ("exact/shopping", "404"),
        ("exact/cart", "404"),
        ("prefix/shop", "one"),
        ("prefix/shop/", "one"),
        ("prefix/shop/other", "one"),
        ("prefix/shop/cart", "two"),
        ("prefix/shop/cart/", "two"),
        ("prefix/shop/cart/1", "two"),
        ("prefix/shop/carts", "one"),
        ("prefix/shopping", "404"),
        ("prefix/Shop", "404"),
        ("prefix/", "404"),
        ("prefix/img.png", "web"),
        ("mixed/shop", "two"),
        ("mixed/shop/", "one"),
        ("mixed/else", "web"),
        ("a.example/", "one"),
        ("A.Example./", "one"),
        ("b.example/", "two"),
        ("a.b.example/", "404"),
        ("example/", "404"),
        ("unknown/everywhere/x", "two"),
        ("127.0.0.1/everywhere", "two"),
        ("named/", "one"),
        ("gone/", "503"),
        ("resource/", "503"),
    ] {
        assert_eq!(edge.get(&format!("http://{url}"))?.by(), by, "{url}");
    }
    assert_eq!(edge.ask("http://x/", &["-H", "Host: a.example:8080"])?.by(), "one");
    fixture
        .events(
            "paths",
            &[
                "Warning MissingBackend the Service nowhere does not exist",
                "/ of resource leads to no Service",
            ],
        )
        .map(drop)
}

fn tls(fixture: &EdgeFixture<'_>, edge: &Edge) -> Result<()> {
    let (_exact, exact) = fixture.certificate("exact", "safe.test")?;
    let (_wild, wild) = fixture.certificate("wild", "*.safe.test")?;
    let mut spec = rules(&[
        "safe.test Prefix / one",
        "*.safe.test Prefix / two",
        "www.safe.test Prefix / web",
    ]);
    spec["tls"] = json!([{"hosts": ["safe.test"], "secretName": "exact"}, {"hosts": ["*.safe.test"], "secretName": "wild"}]);
    fixture.serve(&[edge], &[fixture.object("tls", &[], spec)])?;
    for (host, ca, by) in [
        ("safe.test", &exact, "one"),
        ("a.safe.test", &wild, "two"),
        ("www.safe.test", &wild, "web"),
    ] {
        let seen = edge.until(&format!("https://{host}/"), &["--cacert", ca], by)?.seen();
        assert_eq!(
            [&seen["headers"]["host"], &seen["headers"]["x-forwarded-proto"]],
            [host, "https"]
        );
    }
    assert_eq!(
        edge.ask("http://safe.test/a?b", &[])?.header("location"),
        Some("https://safe.test/a?b")
    );
    assert!(edge.ask("https://named/", &["--cacert", &exact]).is_err());
    assert_eq!(edge.ask("https://named/", &["--insecure"])?.by(), "one");
    Ok(())
}

fn paths_hosts_tls_and_default_backends(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        [("one", 1), ("two", 1), ("web", 3)]
            .into_iter()
            .try_for_each(|(name, replicas)| fixture.pods(name, replicas))?;
        let edge = fixture.edge(&[])?;
        paths(fixture, &edge)?;
        tls(fixture, &edge)?;

        fixture.serve(
            &[&edge],
            &[fixture.object("rest", &[], json!({"defaultBackend": backend("web")}))],
        )?;
        for (method, url) in [
            ("GET", "any/"),
            ("POST", "any/a/b"),
            ("PUT", "exact/shop/"),
            ("DELETE", "127.0.0.1/a?b=c"),
            ("PATCH", "a.b.example/"),
        ] {
            let response = edge.ask(&format!("http://{url}"), &["-X", method, "-A", "tester"])?;
            let (host, target) = url.split_at(url.find('/').unwrap());
            let seen = response.seen();
            assert_eq!(
                [&seen["name"], &seen["method"], &seen["target"], &seen["version"]],
                ["web", method, target, "HTTP/1.1"]
            );
            assert_eq!(
                [&seen["headers"]["host"], &seen["headers"]["user-agent"]],
                [host, "tester"]
            );
            assert!(
                ["content-length", "content-type", "date"]
                    .iter()
                    .all(|name| response.header(name).is_some()),
                "{response:?}"
            );
        }
        eventually("three pods take turns", || {
            let mut counts = BTreeMap::new();
            for _ in 0..12 {
                *counts.entry(edge.get("http://any/")?.seen()["pod"].to_string()).or_insert(0) += 1;
            }
            ensure!(Vec::from_iter(counts.values()) == [&4; 3], "{counts:?}");
            Ok(())
        })?;
        fixture.until_address("rest", "127.0.0.1")?;
        fixture.space.kubectl("delete ingress rest").ok()?;
        edge.until("http://any/", &[], "404")?;
        fixture.space.kubectl("scale deployment --all --replicas 0").ok()?;
        edge.until("http://named/", &[], "503").map(drop)
    })
}

fn a_site_as_users_write_it_is_served_and_warned_of(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&["--default-class"])?;
        fixture.space.apply(include_str!("../cases/site.yaml"))?;
        assert_eq!(edge.until("http://shop.test/", &[], "200")?.body, "shop\n");
        let right = ["USE_BAD_BEHAVIOR", "SEND_ANONYMOUS_REPORT", "EMAIL_LETS_ENCRYPT"]
            .map(|name| format!("(did you mean bunkerweb.io/{name}?)"));
        let events = fixture.events("shop", &right.each_ref().map(String::as_str))?;
        assert_eq!(
            Vec::from_iter(events.lines().map(|line| line.starts_with("Warning UnknownSetting"))),
            [true; 3],
            "{events}"
        );
        fixture.space.kubectl("delete ingress,deployment --all").ok().map(drop)
    })
}

fn classes_decide_what_is_served_and_shown(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        fixture.space.kubectl("create service loadbalancer front --tcp 80").ok()?;
        let give = |address: &str| {
            let status = format!(r#"{{"status":{{"loadBalancer":{{"ingress":[{address}]}}}}}}"#);
            fixture
                .space
                .kubectl("patch service front --subresource status --type merge -p")
                .arg(status)
                .ok()
        };
        give(r#"{"hostname":"lb.example"}"#)?;
        let edge = fixture.edge(&["--publish-service", &format!("{}/front", fixture.class)])?;
        let of_class = |name: &str, class, annotations: &[(&str, &str)]| {
            let mut ingress = fixture.site(name, annotations);
            ingress["spec"]["ingressClassName"] = class;
            ingress
        };
        let legacy =
            of_class("legacy", json!(null), &[("kubernetes.io/ingress.class", &fixture.class)]);
        fixture.serve(
            &[&edge],
            &[
                fixture.site("own", &[]),
                of_class("other", json!("other"), &[]),
                of_class("none", json!(null), &[]),
                legacy,
            ],
        )?;
        let answers = || {
            ["own", "legacy", "other", "none"]
                .map(|host| edge.get(&format!("http://{host}/")).unwrap().by())
        };
        assert_eq!(answers(), ["web", "web", "404", "404"]);
        fixture.until_address("own", "lb.example")?;
        give(r#"{"ip":"192.0.2.9"}"#)?;
        fixture.until_address("own", "192.0.2.9")?;
        fixture.until_address("other", "")?;
        fixture.apply(&[of_class("own", json!("other"), &[])])?;
        edge.until("http://own/", &[], "404")?;
        fixture.until_address("own", "")?;

        // A default IngressClass would apply to every other test's new Ingresses, so a unit test covers that.
        let class = json!({"apiVersion": "networking.k8s.io/v1", "kind": "IngressClass", "metadata": {"name": fixture.class}, "spec": {"controller": "example.com/other"}});
        fixture.apply(&[class])?;
        edge.until("http://legacy/", &[], "404")?;
        assert_says(&edge.process.log(), "belongs to the controller example.com/other");
        fixture.space.kubectl("delete ingress --all").ok().map(drop)
    })
}
