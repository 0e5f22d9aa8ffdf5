//! Where rules come from, and what happens when they change.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use serde_json::json;
use towline_testkit::scratch;

use crate::edge::{Edge, Stand};
use crate::{World, assert_says};

suite! {
    Root: [rules_reload_under_load_and_a_bad_set_keeps_the_last_good_one, a_route_that_lacks_its_rules_is_closed_and_says_why],
}

fn denying(id: u32, word: &str) -> String {
    format!("SecRule ARGS \"@streq {word}\" id:{id},deny")
}

/// Meanwhile, every harmless request is served, and none passes that all the sets deny.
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
    Stand::shared(world, |stand| {
        let (dir, other) = (scratch("rules")?, stand.beside()?);
        let install = |text: &str| fs::write(dir.path().join("b.conf"), text);
        let custom = |text: &str| {
            stand.apply(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "own"}, "data": {"own.conf": text}})])
        };
        fs::write(dir.path().join("a.conf"), denying(1, "always"))?;
        custom(&denying(10, "mine"))?;
        let edge = stand.edge(&["--rules", &dir.path().to_string_lossy()])?;
        for (stand, host, annotations) in
            [(stand, "shop", &[("firewall-rules", "own")][..]), (&other, "blog", &[])]
        {
            stand.echoes("web", &["web"])?;
            stand.serve(&[&edge], &[stand.site(host, annotations)])?;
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
            stand.events(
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
    Stand::shared(world, |stand| {
        let (edge, _) = (stand.edge(&[])?, stand.echoes("web", &["web"])?);
        let ingresses = [
            stand.site("bunker", &[("b/USE_MODSECURITY", "yes")]),
            stand.site(
                "nginx",
                &[("n/enable-modsecurity", "true"), ("n/enable-owasp-core-rules", "true")],
            ),
            stand.site("early", &[("firewall-rules", "late")]),
        ];
        stand.serve(&[&edge], &ingresses)?;
        for host in ["bunker", "nginx"] {
            stand.events(host, &["Warning MissingRules", "towline install edge --rules FOLDER"])?;
            assert_eq!(edge.get(&format!("http://{host}/"))?.status, 503);
        }
        stand.events("early", &["Warning BadRules the ConfigMap", "late does not exist"])?;
        assert_eq!(edge.get("http://early/")?.status, 503);
        stand.apply(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "late"}, "data": {"a.conf": denying(1, "bad")}})])?;
        edge.until("http://early/", &[], "web")?;
        assert_eq!(edge.get("http://early/?a=bad")?.status, 403);
        Ok(())
    })
}
