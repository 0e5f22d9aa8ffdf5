//! Lists, the bot challenge and wildcard certificates on a Gateway.

use anyhow::Result;
use serde_json::json;
use towline_testkit::Knot;

use super::{listener, policy, secure_listener, to};
use crate::World;
use crate::edge::EdgeFixture;
use crate::edge::wildcards::DnsCa;

suite! {
    Root: [a_route_adds_lists_and_cannot_exempt_itself_from_its_gateways, a_wildcard_listener_gets_its_certificate],
}

fn a_route_adds_lists_and_cannot_exempt_itself_from_its_gateways(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let tenant = fixture.in_new_namespace()?;
        tenant.echoes("web", &["web"])?;
        let edge = fixture.edge(&[])?;
        let front = fixture.main_gateway(&edge, json!([listener("HTTP", 80)]))?;
        fixture.until_policies_are_known()?;
        let guards = json!({"denyUserAgents": ["Bad Bot"], "challenge": "javascript", "challengeExemptPaths": ["^/api/v{1,2}"]});
        fixture.apply(&[policy("guards", "Gateway/main", guards)])?;
        let own = json!({"denyPaths": ["secret"], "denyIgnoreUserAgents": ["."], "cookieFlags": {"all": "* HttpOnly"}});
        tenant.apply(&[
            policy("own", "HTTPRoute/shop", own),
            policy("exempt", "HTTPRoute/blog", json!({"exemptPaths": ["."]})),
            tenant.route("HTTPRoute", "shop", to("web")),
            tenant.route("HTTPRoute", "blog", to("web")),
        ])?;
        fixture.until_status("edgepolicy/guards", &["Accepted=True"])?;
        tenant.until_status("edgepolicy/own", &["Accepted=True"])?;
        tenant
            .until_status("edgepolicy/exempt", &["spec.exemptPaths could weaken spec.challenge"])?;
        let served =
            front.until("http://shop/api/v", &["--header", "x-say-set-cookie: a=1"], "web")?;
        assert_eq!(served.header("set-cookie"), Some("a=1; HttpOnly"));
        assert_eq!(front.get("http://shop/api/v/secret")?.status, 403);
        assert_eq!(front.ask("http://shop/api/v", &["--user-agent", "Bad Bot"])?.status, 403);
        assert!(front.until("http://blog/", &[], "403")?.body.contains("data-puzzle"));
        Ok(())
    })
}

fn a_wildcard_listener_gets_its_certificate(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        let ca = DnsCa::start()?;
        let edge = ca.edge(fixture, &ca.rfc2136(), Knot::KEY)?;
        let listeners = json!([secure_listener("*.shop.test", json!({"name": "all"}))]);
        let (gateway, front) = fixture.gateway(&edge, "main", listeners);
        fixture.until_policies_are_known()?;
        let acme = policy("acme", "Gateway/main", json!({"acme": true}));
        fixture.apply(&[gateway, acme, fixture.route("HTTPRoute", "www.shop.test", to("web"))])?;
        front.until("https://www.shop.test/", &["--cacert", &ca.root], "web").map(drop)
    })
}
