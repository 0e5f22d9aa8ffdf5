//! Lists in settings, and lists that a real nginx serves.

use std::fs;

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Nginx, free_port};

use super::BEHIND_PROXY;
use crate::World;
use crate::edge::EdgeFixture;

suite! {
    Root: [black_grey_and_white_lists_combine_as_in_bunkerweb, a_fetched_list_stays_fresh_and_keeps_its_last_good_copy],
}

fn black_grey_and_white_lists_combine_as_in_bunkerweb(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        let data =
            json!({"block-user-agents": "~*evil bot, Exact/1", "block-referers": "~spam\\.test"});
        fixture.apply(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "blocks"}, "data": data})])?;
        let configmap = format!("{}/blocks", fixture.class);
        let edge =
            fixture.edge(&[&BEHIND_PROXY[..], &["--nginx-configmap", &configmap]].concat())?;
        let black = [
            ("b/BLACKLIST_IP", "192.0.2.0/28"),
            ("b/BLACKLIST_IGNORE_IP", "192.0.2.2"),
            ("b/BLACKLIST_USER_AGENT", "^Bad x{2,3}y"),
            ("b/BLACKLIST_URI", r"^/admin \.env$"),
            ("b/BLACKLIST_IGNORE_URI", "^/admin/help$"),
            ("b/WHITELIST_USER_AGENT", "^Friend$"),
        ];
        let grey = [
            ("b/USE_GREYLIST", "yes"),
            ("b/GREYLIST_IP", "192.0.2.1"),
            ("b/GREYLIST_URI", r"^/public/ \.css$"),
        ];
        fixture.serve(&[&edge], &[fixture.site("black", &black), fixture.site("grey", &grey)])?;
        let anyone = "198.51.100.1";
        for (client, url, header, expected) in [
            (anyone, "http://black/", "A: b", 200),
            ("192.0.2.1", "http://black/", "A: b", 403),
            ("192.0.2.2", "http://black/", "A: b", 200),
            ("192.0.2.2", "http://black/admin", "A: b", 403),
            (anyone, "http://black/", "User-Agent: axxy", 403),
            (anyone, "http://black/a/%2eenv", "A: b", 403),
            (anyone, "http://black/a/.env;x", "A: b", 403),
            (anyone, "http://black/admin/help", "A: b", 200),
            ("192.0.2.1", "http://black/admin", "User-Agent: Friend", 200),
            ("192.0.2.1", "http://grey/", "A: b", 200),
            (anyone, "http://grey/public/a", "A: b", 200),
            (anyone, "http://grey/secret;.css", "A: b", 403),
            (anyone, "http://grey/", "A: b", 403),
            (anyone, "http://black/", "User-Agent: an EVIL Bot", 403),
            (anyone, "http://black/", "User-Agent: exact/1", 403),
            (anyone, "http://black/", "User-Agent: Exact/12", 200),
            ("192.0.2.1", "http://grey/", "Referer: https://spam.test/", 403),
        ] {
            assert_eq!(
                edge.status_for(client, url, &["--header", header]),
                expected,
                "{client} {url} {header}"
            );
        }
        Ok(())
    })
}

fn a_fetched_list_stays_fresh_and_keeps_its_last_good_copy(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        // The credentials are ann and hunter2.
        let server = r#"if ($http_authorization != "Basic YW5uOmh1bnRlcjI=") { return 401; } location = /moved { return 302 /addresses; }"#;
        let mut nginx = Nginx::start("127.0.0.1", free_port()?, "", "", server)?;
        let publish = |name: &str, text: &str| {
            fs::write(nginx.root().join("new"), text)?;
            fs::rename(nginx.root().join("new"), nginx.root().join(name))
        };
        let many = String::from_iter(
            (0..50_000).map(|number| format!("10.{}.{}.1\n", number / 250, number % 250)),
        );
        publish(
            "addresses",
            &format!("\u{feff}# Saved on Windows\r\n192.0.2.1 ; first\r\n{many}"),
        )?;
        publish("agents", "Bad\\ Bot\n")?;
        let url = |name: &str| format!("https://ann:hunter2@127.0.0.1:{}/{name}", nginx.port);
        let ca = nginx.tls.ca().display().to_string();
        let edge = fixture.edge_with(
            &[&BEHIND_PROXY[..], &["--list-refresh", "1s"]].concat(),
            &[("SSL_CERT_FILE", &ca)],
        )?;
        let sites = [
            fixture.site(
                "black",
                &[
                    ("b/BLACKLIST_IP_URLS", &url("moved")),
                    ("b/BLACKLIST_USER_AGENT_URLS", &url("agents")),
                ],
            ),
            fixture.site("grey", &[("allow-from-urls", &url("moved"))]),
            fixture.site("required", &[("b/BLACKLIST_IP_URLS", &url("late"))]),
            fixture
                .site("optional", &[("deny-from-urls", &url("late")), ("lists-required", "false")]),
        ];
        fixture.serve(&[&edge], &sites)?;
        edge.until_for("192.0.2.1", "http://black/", "403")?;
        edge.until("http://black/", &["--user-agent", "a Bad Bot/1"], "403")?;
        let statuses = |url| {
            ["192.0.2.1", "10.199.249.1", "192.0.2.2"]
                .map(|client| edge.status_for(client, url, &[]))
        };
        assert_eq!(
            ["http://black/", "http://grey/"].map(statuses),
            [[403, 403, 200], [200, 200, 403]]
        );

        fixture.events(
            "required",
            &["Warning BadList", "the server answers 404 Not Found; requests get 503"],
        )?;
        assert_eq!(
            [edge.get("http://required/")?.status, edge.get("http://optional/")?.status],
            [503, 200]
        );
        publish("late", "")?;
        publish("addresses", "192.0.2.2\n")?;
        edge.until("http://required/", &[], "web")?;
        edge.until_for("192.0.2.2", "http://black/", "403")?;
        assert_eq!(statuses("http://black/"), [200, 200, 403]);

        publish("addresses", "internal-secret\n")?;
        let events = fixture
            .events("black", &["not entries of such a list; its last good copy stays in use"])?;
        nginx.process.kill();
        edge.until_logged("Connection refused")?;
        assert_eq!(statuses("http://black/"), [200, 200, 403]);
        assert!(!edge.probe("/metrics")?.contains("towline_edge_failing_lists 0"));
        for said in [events, edge.process.log()] {
            assert!(!said.contains("hunter2") && !said.contains("internal-secret"), "{said}");
        }
        Ok(())
    })
}
