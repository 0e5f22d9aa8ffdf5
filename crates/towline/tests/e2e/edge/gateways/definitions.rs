//! The CRDs come, change their version and go, while the edge runs.

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::gateway_api::{GatewayCluster, definitions, install};
use towline_testkit::{Run, eventually};

use super::{GROUP, listener, to};
use crate::World;
use crate::edge::{EdgeFixture, Front};

suite! {
    Root: [the_definitions_may_come_change_and_go],
}

fn the_definitions_may_come_change_and_go(_: &World) -> Result<()> {
    // In this release a TCPRoute is v1alpha2 only, and there is no ListenerSet.
    let old = definitions("experimental", Some("v1.4.1"))?;
    let new = definitions("experimental", None)?;
    EdgeFixture::with_class(&GatewayCluster::start()?, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        fixture.serve(&[&edge], &[fixture.site("old", &[])])?;

        install(fixture.space.via, &old)?;
        fixture.apply(&[fixture.gateway_class()])?;
        let front =
            fixture.main_gateway(&edge, json!([listener("HTTP", 80), listener("TCP", 9000)]))?;
        let tcp = Front { http: 9000, log: front.log.clone(), ..front };
        let mut raw = fixture.route("TCPRoute", "raw", to("web"));
        raw["apiVersion"] = format!("{GROUP}/v1alpha2").into();
        fixture.apply(&[fixture.route("HTTPRoute", "shop", to("web")), raw])?;
        front.until("http://shop/", &[], "web")?;
        tcp.until("http://any/", &[], "web")?;
        fixture.until_status("tcproute/raw", &["Accepted=True"])?;

        install(fixture.space.via, &new)?;
        let unserve = r#"[{"op": "replace", "path": "/spec/versions/1/served", "value": false}]"#;
        fixture
            .space
            .kubectl(&format!("patch crd tcproutes.{GROUP} --type json -p"))
            .arg(unserve)
            .ok()?;
        assert_eq!([front.get("http://shop/")?.by(), tcp.get("http://any/")?.by()], ["web", "web"]);
        fixture.echoes("next", &["next"])?;
        // kubectl remembers the versions that a server had.
        fixture.space.kubectl("api-resources").ok()?;
        fixture.apply(&[fixture.route("TCPRoute", "raw", to("next"))])?;
        tcp.until("http://any/", &[], "next")?;
        fixture.until_status("tcproute/raw", &["Accepted=True"])?;

        fixture.delete(&format!("crd/tcproutes.{GROUP}"))?;
        eventually("the route is gone", || {
            ensure!(tcp.get("http://any/").is_err());
            Ok(())
        })?;
        assert_eq!(front.get("http://shop/")?.by(), "web");
        fixture.delete(&format!("crd/gateways.{GROUP}"))?;
        eventually("the port is closed", || {
            ensure!(front.connect().is_err());
            Ok(())
        })?;
        assert_eq!(
            (edge.get("http://old/")?.by(), edge.probe("/readyz")?),
            ("web".to_owned(), "ok\n".to_owned())
        );

        install(fixture.space.via, &new)?;
        fixture
            .main_gateway(&edge, json!([listener("HTTP", 80)]))?
            .until("http://shop/", &[], "web")
            .map(drop)
    })
}
