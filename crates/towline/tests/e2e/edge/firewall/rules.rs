//! Where rules come from, and what happens when they change.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use serde_json::json;
use towline_testkit::scratch;

use crate::edge::{Edge, EdgeFixture};
use crate::{World, assert_says};

suite! {
    Root: [rules_reload_under_load_and_a_bad_set_keeps_the_last_good_one, a_route_that_lacks_its_rules_is_closed_and_says_why],
}

fn denying(id: u32, word: &str) -> String {
    format!("SecRule ARGS \"@streq {word}\" id:{id},deny")
}

/// Runs `work` under load. Every harmless request must be served, and a request that every rule set denies
/// must never pass.
fn under_load(edge: &Edge, work: impl FnOnce() -> Result<()>) -> Result<()> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _stop = Stop(&is_done);
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                let all = edge.raw("GET /?a=fine HTTP/1.1\r\nHost: shop\r\n\r\nGET /?a=always HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n").unwrap();
                assert!(all.starts_with("HTTP/1.1 200") && all.contains("HTTP/1.1 403"), "{all}");
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        work()
    })
}

fn rules_reload_under_load_and_a_bad_set_keeps_the_last_good_one(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let dir = scratch("rules")?;
        let other = fixture.in_new_namespace()?;
        let install = |text: &str| fs::write(dir.path().join("b.conf"), text);
        let custom = |text: &str| {
            fixture.apply(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own"}, "data": {"own.conf": text}})])
        };
        fs::write(dir.path().join("a.conf"), denying(1, "always"))?;
        custom(&denying(10, "mine"))?;
        let edge = fixture.edge(&["--rules", &dir.path().to_string_lossy()])?;
        for (fixture, host, annotations) in
            [(fixture, "shop", &[("firewall-rules", "own")][..]), (&other, "blog", &[])]
        {
            fixture.echoes("web", &["web"])?;
            fixture.serve(&[&edge], &[fixture.site(host, annotations)])?;
        }
        let until = |host: &str, word: &str, by: &str| {
            edge.until(&format!("http://{host}/?a={word}"), &[], by).map(drop)
        };
        until("shop", "mine", "403")?;
        under_load(&edge, || {
            assert_eq!(edge.get("http://blog/?a=mine")?.by(), "web");
            install(&denying(2, "new"))?;
            until("shop", "new", "403")?;
            install("\nSecRule ARGS @nonsense id:2")?;
            edge.until_logged("b.conf:2: the operator \"@nonsense\" is not supported")?;
            assert_says(&edge.probe("/metrics")?, "towline_edge_bad_rules 1");
            assert_eq!(edge.get("http://blog/?a=new")?.status, 403);

            custom("SecRuleRemoveById 2")?;
            until("shop", "new", "web")?;
            assert_eq!(edge.get("http://blog/?a=new")?.status, 403);
            custom("SecRule ARGS \"@pmFromFile /etc/hostname\" id:10,deny")?;
            fixture.events(
                "shop",
                &[
                    "Warning BadRules ConfigMap own, own.conf:1: these rules cannot read files",
                    "the last good rules stay in use",
                ],
            )?;
            assert_eq!(edge.get("http://shop/?a=new")?.by(), "web");

            install(&denying(2, "newer"))?;
            custom(&denying(10, "ours"))?;
            until("shop", "newer", "403")?;
            until("shop", "ours", "403")?;
            assert_says(&edge.probe("/metrics")?, "towline_edge_bad_rules 0");
            Ok(())
        })
    })
}

fn a_route_that_lacks_its_rules_is_closed_and_says_why(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let ingresses = [
            fixture.site("bunker", &[("b/USE_MODSECURITY", "yes")]),
            fixture.site(
                "nginx",
                &[("n/enable-modsecurity", "true"), ("n/enable-owasp-core-rules", "true")],
            ),
            fixture.site("early", &[("firewall-rules", "late")]),
        ];
        fixture.serve(&[&edge], &ingresses)?;
        for host in ["bunker", "nginx"] {
            fixture
                .events(host, &["Warning MissingRules", "towline install edge --rules FOLDER"])?;
            assert_eq!(edge.get(&format!("http://{host}/"))?.status, 503);
        }
        fixture.events("early", &["Warning BadRules the ConfigMap", "late does not exist"])?;
        assert_eq!(edge.get("http://early/")?.status, 503);
        fixture.apply(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "late"}, "data": {"a.conf": denying(1, "bad")}})])?;
        edge.until("http://early/", &[], "web")?;
        assert_eq!(edge.get("http://early/?a=bad")?.status, 403);
        Ok(())
    })
}
