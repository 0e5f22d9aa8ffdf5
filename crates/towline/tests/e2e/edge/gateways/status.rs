//! The edge writes a status only when it changes, and only its own part of it.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::Run;

use super::{listener, policy, to};
use crate::World;
use crate::edge::EdgeFixture;

suite! {
    Root: [other_controllers_entries_stay, a_new_leader_writes_nothing],
}

fn other_controllers_entries_stay(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let mut second = fixture.in_new_namespace()?;
        second.class = second.space.name.clone();
        second.apply(&[second.ingress_class(), second.gateway_class()])?;
        let edge = fixture.edge(&[])?;
        let second_edge = second.edge(&[])?;
        fixture.main_gateway(&edge, json!([listener("HTTP", 80)]))?;
        second.main_gateway(&second_edge, json!([listener("HTTP", 80)]))?;
        let mut route = fixture.route("HTTPRoute", "shop", to("web"));
        let own = route["spec"]["parentRefs"][0].clone();
        let others =
            [json!({"name": "main", "namespace": second.class}), json!({"name": "foreign"})];
        route["spec"]["parentRefs"] = json!([own, others[0], others[1]]);
        fixture.apply(&[route.clone()])?;
        let until_parents = |expected: &[&str]| {
            towline_testkit::eventually("the route has its parents", || {
                let route = fixture.until_status("httproute/shop", &[])?;
                let parents = route["status"]["parents"].as_array().cloned().unwrap_or_default();
                let mut found = Vec::from_iter(
                    parents
                        .iter()
                        .map(|one| one["parentRef"]["namespace"].as_str().unwrap_or("foreign")),
                );
                let mut expected = expected.to_vec();
                found.sort_unstable();
                expected.sort_unstable();
                anyhow::ensure!(found == expected, "{found:?}");
                Ok(parents)
            })
        };
        until_parents(&[&fixture.class, &second.class])?;

        let condition = json!({"type": "Accepted", "status": "True", "reason": "Fine", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let entry = json!({"parentRef": others[1], "controllerName": "example.com/other", "conditions": [condition]});
        let patch = json!([{"op": "add", "path": "/status/parents/0", "value": entry}]);
        fixture
            .space
            .kubectl("patch httproute shop --subresource status --type json -p")
            .arg(patch.to_string())
            .ok()?;
        let foreign = until_parents(&["foreign", &fixture.class, &second.class])?.remove(0);

        route["spec"]["parentRefs"] = json!(others);
        fixture.apply(&[route])?;
        assert!(until_parents(&["foreign", &second.class])?.contains(&foreign));
        Ok(())
    })
}

fn a_new_leader_writes_nothing(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        fixture.main_gateway(&edge, json!([listener("HTTP", 80)]))?;
        fixture.until_policies_are_known()?;
        let compressed = policy("gzip", "HTTPRoute/shop", json!({"compression": true}));
        fixture.apply(&[
            fixture.route("HTTPRoute", "shop", to("web")),
            fixture.route("HTTPRoute", "lost", to("missing")),
            compressed,
        ])?;
        let objects = [
            "httproute/shop",
            "httproute/lost",
            "edgepolicy/gzip",
            &format!("gatewayclass/{}", fixture.class),
        ];
        let read = || {
            objects
                .iter()
                .map(|object| fixture.until_status(object, &["Accepted=True"]))
                .collect::<Result<Vec<Value>>>()
        };
        let before = read()?;

        drop(edge);
        fixture.delete(&format!("lease/towline-edge-{}", fixture.class))?;
        let _edge = fixture.edge(&[])?;
        // Once it has written the status of a later route, it has passed over all the others.
        fixture.apply(&[fixture.route("HTTPRoute", "z-last", to("web"))])?;
        fixture.until_status("httproute/z-last", &["Accepted=True"])?;
        assert_eq!(read()?, before);
        Ok(())
    })
}
