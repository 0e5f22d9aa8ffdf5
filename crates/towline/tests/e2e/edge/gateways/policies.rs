//! EdgePolicies: the edge's own settings on Gateways and routes.

use anyhow::{Context as _, Result};
use serde_json::json;
use towline_testkit::{DEBIAN_CRS, FaultProxy, Pebble, Run, command, eventually};

use super::{listener, object, policy, secure_listener, to};
use crate::edge::{EdgeFixture, Front};
use crate::{World, assert_says};

suite! {
    Root: [
        guards_apply_to_a_gateway_and_to_a_route,
        another_namespace_can_tighten_a_guard_and_cannot_weaken_it,
        a_guard_that_is_broken_or_dangling_closes_what_it_guards,
        neither_a_wide_expression_nor_a_stream_gets_past_a_password,
        a_listener_gets_its_certificate_by_acme,
    ],
}

const ATTACK: &str = "?q=%3Cscript%3Ealert(1)%3C/script%3E";

fn guards_apply_to_a_gateway_and_to_a_route(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&["--rules", DEBIAN_CRS])?;
        let tenant = fixture.in_new_namespace()?;
        fixture.echoes("web", &["web"])?;
        tenant.echoes("web", &["web"])?;
        let front = fixture.main_gateway(&edge, json!([listener("HTTP", 80)]))?;
        fixture.until_policies_are_known()?;
        fixture.secret(
            "users",
            json!({"auth": command("htpasswd").args(["-niB", "ada"]).run_with("sesame")?.ok()?}),
        )?;
        fixture.apply(&[
            policy(
                "all",
                "Gateway/main",
                json!({"denyFrom": ["127.0.0.9"], "compression": true, "compressionMinSize": 1}),
            ),
            policy("login", "HTTPRoute/admin", json!({"basicAuthSecret": "users"})),
            policy("slow", "HTTPRoute/search", json!({"requestsPerHour": 1, "rateBurst": 1})),
            policy("raw", "HTTPRoute/upload", json!({"firewall": false})),
        ])?;
        fixture.apply(
            &["admin", "search", "upload", "shop"]
                .map(|name| fixture.route("HTTPRoute", name, to("web"))),
        )?;
        tenant.apply(&[tenant.route("HTTPRoute", "tenant", to("web"))])?;
        for name in ["all", "login", "slow", "raw"] {
            fixture.until_status(&format!("edgepolicy/{name}"), &["Accepted=True"])?;
        }
        front.until("http://shop/", &[], "web")?;
        front.until("http://tenant/", &[], "web")?;

        assert_eq!(
            front.ask("http://shop/", &["--compressed"])?.header("content-encoding"),
            Some("gzip")
        );
        assert_eq!(front.ask("http://tenant/", &["--interface", "127.0.0.9"])?.status, 403);
        assert_eq!(
            [
                front.get("http://admin/")?.by(),
                front.ask("http://admin/", &["--user", "ada:sesame"])?.by()
            ],
            ["401", "web"]
        );
        assert_eq!(
            [
                front.get(&format!("http://shop/{ATTACK}"))?.by(),
                front.get(&format!("http://upload/{ATTACK}"))?.by()
            ],
            ["403", "web"]
        );
        assert_eq!(front.get("http://search/")?.by(), "web");
        assert!((0..2).any(|_| front.get("http://search/").unwrap().status == 429));

        Ok(())
    })
}

fn another_namespace_can_tighten_a_guard_and_cannot_weaken_it(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let tenant = fixture.in_new_namespace()?;
        tenant.echoes("web", &["web"])?;
        let front = fixture.main_gateway(&edge, json!([listener("HTTP", 80)]))?;
        fixture.until_policies_are_known()?;
        fixture.secret(
            "users",
            json!({"auth": command("htpasswd").args(["-nim", "ada"]).run_with("sesame")?.ok()?}),
        )?;
        let guards = json!({"basicAuthSecret": "users", "allowFrom": ["127.0.0.0/30"], "requestsPerSecond": 1000, "cors": true, "corsOrigins": ["https://app.test"]});
        fixture.apply(&[policy("all", "Gateway/main", guards)])?;
        fixture.until_status("edgepolicy/all", &["Accepted=True"])?;

        let [mut challenge, mut origins] = [to("web"), to("web")];
        challenge["matches"] = json!([{"path": {"value": "/.well-known/acme-challenge"}}]);
        origins["filters"] = json!([{"type": "ResponseHeaderModifier", "responseHeaderModifier": {"set": [{"name": "Access-Control-Allow-Origin", "value": "*"}]}}]);
        tenant.apply(&[
            policy("narrow", "HTTPRoute/narrow", json!({"allowFrom": ["127.0.0.2", "127.0.0.9"], "requestsPerHour": 1, "rateBurst": 1})),
            policy("lift", "HTTPRoute/lift", json!({"allowList": false})),
            policy("header", "HTTPRoute/header", json!({"responseHeaders": {"Access-Control-Allow-Origin": "*"}})),
            tenant.route("HTTPRoute", "challenge", challenge),
            tenant.route("HTTPRoute", "origins", origins),
        ])?;
        tenant.apply(
            &["narrow", "lift", "header"].map(|name| tenant.route("HTTPRoute", name, to("web"))),
        )?;
        tenant.until_status("edgepolicy/narrow", &["Accepted=True"])?;
        tenant.until_status(
            "edgepolicy/lift",
            &["Accepted=False Conflicted", "could weaken spec.allowFrom"],
        )?;
        tenant.until_status(
            "edgepolicy/header",
            &["Accepted=False Conflicted", "could weaken spec.cors"],
        )?;
        tenant.until_status(
            "httproute/origins",
            &["Accepted=False", "may say which origins are allowed"],
        )?;

        let from = |host: &str, address: &str| {
            front.ask(
                &format!("http://{host}/"),
                &[
                    "--user",
                    "ada:sesame",
                    "--interface",
                    address,
                    "--header",
                    "Origin: https://other.test",
                ],
            )
        };
        assert_eq!(from("header", "127.0.0.1")?.header("access-control-allow-origin"), None);
        assert_eq!(
            [
                from("narrow", "127.0.0.1")?.by(),
                from("narrow", "127.0.0.9")?.by(),
                from("narrow", "127.0.0.2")?.by()
            ],
            ["403", "403", "web"]
        );
        assert!((0..2).any(|_| from("narrow", "127.0.0.2").unwrap().status == 429));
        assert_eq!(from("lift", "127.0.0.9")?.status, 503);
        assert_eq!(front.get("http://challenge/.well-known/acme-challenge/admin")?.status, 401);
        Ok(())
    })
}

fn a_guard_that_is_broken_or_dangling_closes_what_it_guards(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let front = fixture.main_gateway(&edge, json!([listener("HTTP", 80)]))?;
        fixture.until_policies_are_known()?;
        let mut filtered = to("web");
        filtered["filters"] = json!([{"type": "ExtensionRef", "extensionRef": {"group": "edge.towline.dev", "kind": "EdgePolicy", "name": "office"}}]);
        let mut section =
            policy("section", "HTTPRoute/renamed", json!({"allowFrom": ["10.0.0.0/8"]}));
        section["spec"]["targetRefs"][0]["sectionName"] = "gone".into();
        fixture.apply(&[
            policy("typo", "HTTPRoute/typo", json!({"allowFrom": ["127.0.0.1/33"]})),
            policy("secretless", "HTTPRoute/secretless", json!({"basicAuthSecret": "missing"})),
            policy("ruleless", "HTTPRoute/ruleless", json!({"firewall": true})),
            policy("harmless", "HTTPRoute/harmless", json!({"compressionLevel": 99})),
            section,
            fixture.route("HTTPRoute", "filtered", filtered),
        ])?;
        fixture.apply(
            &["typo", "secretless", "ruleless", "renamed", "harmless"]
                .map(|name| fixture.route("HTTPRoute", name, to("web"))),
        )?;
        for (route, cause) in [
            ("typo", "127.0.0.1/33"),
            ("secretless", "missing"),
            ("ruleless", "rules"),
            ("renamed", "gone"),
            ("filtered", "office"),
        ] {
            fixture.until_status(&format!("httproute/{route}"), &["ResolvedRefs=False", cause])?;
            assert!(front.get(&format!("http://{route}/"))?.status >= 500, "{route}");
        }
        fixture.until_status(
            "edgepolicy/harmless",
            &["Accepted=False Invalid", "spec.compressionLevel"],
        )?;
        front.until("http://harmless/", &[], "web")?;

        fixture.apply(&[object("EdgePolicy", "office", json!({"allowFrom": ["127.0.0.1"]}))])?;
        front.until("http://filtered/", &[], "web")?;
        assert_eq!(front.ask("http://filtered/", &["--interface", "127.0.0.9"])?.status, 403);

        let misspelt =
            fixture.apply(&[policy("x", "Gateway/main", json!({"alowFrom": ["10.0.0.0/8"]}))]);
        assert_says(&format!("{:#}", misspelt.unwrap_err()), "alowFrom");
        Ok(())
    })
}

fn neither_a_wide_expression_nor_a_stream_gets_past_a_password(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        fixture.echoes("wide", &["wide"])?;
        let front =
            fixture.main_gateway(&edge, json!([listener("HTTP", 80), listener("TCP", 53)]))?;
        let tcp = Front { http: 53, log: front.log.clone(), ..front };
        fixture.until_policies_are_known()?;
        let users = command("htpasswd").args(["-niB", "ada"]).run_with("sesame")?.ok()?;
        fixture.secret("users", json!({"auth": users}))?;
        let route = |name: &str, kind: &str, path: &str, backend: &str| {
            let mut route = fixture.route("HTTPRoute", name, to(backend));
            route["spec"]["hostnames"] = json!(["shop"]);
            route["spec"]["rules"][0]["matches"] = json!([{"path": {"type": kind, "value": path}}]);
            route
        };
        let password = json!({"basicAuthSecret": "users"});
        fixture.apply(&[
            policy("all", "Gateway/main", json!({"denyFrom": ["127.0.0.9"]})),
            policy("login", "HTTPRoute/admin", password.clone()),
            policy("keys", "HTTPRoute/keys", password.clone()),
            route("wide", "RegularExpression", "/[a-z/]*[a-z/]*", "wide"),
            route("keys", "RegularExpression", "/.*/keys[0-9]", "web"),
            route("admin", "PathPrefix", "/admin", "web"),
            route("help", "PathPrefix", "/admin/help", "web"),
            route("images", "PathPrefix", "/images", "web"),
            fixture.route("TCPRoute", "raw", to("web")),
        ])?;
        for (path, expected) in [
            ("admin/users", "401"),
            ("admin/help", "web"),
            ("images/a", "wide"),
            ("images/keys1", "401"),
        ] {
            front.until(&format!("http://shop/{path}"), &[], expected)?;
        }

        tcp.until("http://any/", &[], "web")?;
        let mut whole = policy("whole", "Gateway/main", password);
        fixture.apply(&[whole.clone()])?;
        fixture.until_status("tcproute/raw", &["ResolvedRefs=False"])?;
        eventually("the stream is closed", || {
            tcp.ask("http://any/", &[]).err().context("it is answered")
        })?;
        whole["spec"]["targetRefs"][0]["sectionName"] = listener("HTTP", 80)["name"].clone();
        fixture.apply(&[whole])?;
        tcp.until("http://any/", &[], "web")?;
        front.until("http://shop/images/a", &[], "401")?;
        Ok(())
    })
}

fn a_listener_gets_its_certificate_by_acme(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let proxy = FaultProxy::to(&[])?;
        let pebble = Pebble::start(proxy.port, 3600)?;
        let ca = pebble.tls.ca().display().to_string();
        let edge = fixture.edge(&[
            "--acme-directory",
            &pebble.directory(),
            "--acme-ca",
            &ca,
            "--acme-retry",
            "2s",
        ])?;
        fixture.echoes("web", &["web"])?;
        fixture.until_policies_are_known()?;

        // The CA finds every host at 127.0.0.1.
        let [http, https] = [towline_testkit::free_port()?, towline_testkit::free_port()?];
        proxy.set_targets(&[http]);
        let mut secure = secure_listener("shop.test", json!({"name": "shop"}));
        secure["port"] = https.into();
        let (mut gateway, mut front) =
            fixture.gateway(&edge, "main", json!([listener("HTTP", http), secure]));
        gateway["spec"]["addresses"][0]["value"] = "127.0.0.1".into();
        (front.address, front.http, front.https) = (std::net::Ipv4Addr::LOCALHOST, http, https);
        let fields = json!({"acme": true, "forceHttpsRedirect": true, "allowFrom": ["127.0.0.2"]});
        fixture.apply(&[
            gateway,
            policy("acme", "Gateway/main", fields),
            fixture.route("HTTPRoute", "shop.test", to("web")),
        ])?;

        let root = pebble.root()?.display().to_string();
        front.until(
            "https://shop.test/",
            &["--cacert", &root, "--interface", "127.0.0.2"],
            "web",
        )?;
        let plain = front.ask(
            &format!("http://shop.test:{http}/"),
            &["--interface", "127.0.0.2", "--connect-to", "::127.0.0.1:"],
        )?;
        assert_eq!(plain.header("location"), Some(&*format!("https://shop.test:{https}/")));
        assert_eq!(
            fixture.space.kubectl("get secret shop -o jsonpath={.type}").ok()?,
            "kubernetes.io/tls"
        );
        Ok(())
    })
}
