//! Where a route answers, and what a reference needs.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use towline_api::Period;
use towline_pki::{Authority, CertificateProfile, Usage};
use towline_testkit::{Run, eventually, scratch};

use super::{GROUP, listener, object, secure_listener, to};
use crate::edge::EdgeFixture;
use crate::{World, assert_says};

suite! {
    Root: [
        a_route_answers_only_on_its_gateway_and_an_ingress_on_none,
        a_reference_stops_working_when_its_grant_goes,
        a_bad_route_affects_only_itself,
        the_backend_learns_of_a_verified_client_and_of_no_other,
    ],
}

fn a_route_answers_only_on_its_gateway_and_an_ingress_on_none(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let main = fixture.main_gateway(&edge, json!([listener("HTTP", 80)]))?;
        let (gateway, other) = fixture.gateway(&edge, "other", json!([listener("HTTP", 80)]));
        let mut inner = fixture.route("HTTPRoute", "inner", to("web"));
        inner["spec"]["parentRefs"][0]["name"] = "other".into();
        let fallback = fixture.object(
            "fallback",
            &[],
            json!({"defaultBackend": crate::edge::backend("missing")}),
        );
        fixture.serve(
            &[&edge],
            &[
                gateway,
                inner,
                fixture.route("HTTPRoute", "shop", to("web")),
                fixture.site("old", &[]),
                fallback,
            ],
        )?;
        main.until("http://shop/", &[], "web")?;
        other.until("http://inner/", &[], "web")?;
        for (front, expected) in [
            (&main, ["web", "404", "404"]),
            (&other, ["404", "web", "404"]),
            (&edge.front, ["503", "503", "web"]),
        ] {
            let answers = ["shop", "inner", "old"]
                .map(|host| front.get(&format!("http://{host}/")).unwrap().by());
            assert_eq!(answers, expected, "at {}", front.address);
        }

        // The port closes with its Gateway, and the route's status names the Gateway no longer.
        fixture.delete("gateway/other")?;
        eventually("the port is closed", || {
            anyhow::ensure!(other.connect().is_err());
            anyhow::ensure!(
                fixture.until_status("httproute/inner", &[])?["status"]["parents"] == json!([])
            );
            Ok(())
        })?;
        assert_eq!(main.get("http://shop/")?.by(), "web");
        Ok(())
    })
}

fn a_reference_stops_working_when_its_grant_goes(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let theirs = fixture.in_new_namespace()?;
        theirs.echoes("web", &["web"])?;
        let (_files, ca) = theirs.certificate("shop", "shop")?;
        let secure =
            secure_listener("shop", json!({"name": "shop", "namespace": theirs.space.name}));
        let front = fixture
            .main_gateway(&edge, json!([listener("HTTP", 80), secure, listener("TCP", 9000)]))?;
        let rule =
            json!({"backendRefs": [{"name": "web", "namespace": theirs.space.name, "port": 80}]});
        fixture.apply(&[
            fixture.route("HTTPRoute", "shop", rule.clone()),
            fixture.route("TCPRoute", "raw", rule),
        ])?;
        let refused = || {
            for object in ["httproute/shop", "tcproute/raw", "gateway/main"] {
                fixture.until_status(
                    object,
                    &["ResolvedRefs=False RefNotPermitted", "ReferenceGrant"],
                )?;
            }
            assert_eq!(front.get("http://shop/")?.status, 500);
            assert!(front.curl("https://shop/", &["--cacert", &ca]).ok().is_err());
            anyhow::Ok(())
        };
        refused()?;

        let from = ["HTTPRoute", "TCPRoute", "Gateway"]
            .map(|kind| json!({"group": GROUP, "kind": kind, "namespace": fixture.class}));
        let kinds = ["Service", "Secret"].map(|kind| json!({"group": "", "kind": kind}));
        theirs.apply(&[object("ReferenceGrant", "all", json!({"from": from, "to": kinds}))])?;
        front.until("https://shop/", &["--cacert", &ca], "web")?;
        let mut open = TcpStream::connect((front.address, 9000))?;
        open.set_read_timeout(Some(Duration::from_secs(100)))?;
        open.write_all(b"GET / HTTP/1.1\r\nHost: any\r\n\r\n")?;
        let mut start = [0; 12];
        open.read_exact(&mut start)?;
        assert_eq!(&start, b"HTTP/1.1 200");

        theirs.delete("referencegrant/all")?;
        refused()?;
        // The backend keeps the connection, so only the edge can have ended it.
        open.read_to_end(&mut Vec::new())?;
        Ok(())
    })
}

fn a_bad_route_affects_only_itself(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        fixture.secret("junk", json!({"tls.crt": "junk", "tls.key": "junk"}))?;
        let front = fixture.main_gateway(
            &edge,
            json!([listener("HTTP", 80), secure_listener("shop", json!({"name": "junk"}))]),
        )?;
        let on_shop = |name: &str, kind: &str, path: &str, service: &str| {
            let mut route = fixture.route("HTTPRoute", name, to(service));
            route["spec"]["hostnames"] = json!(["shop"]);
            route["spec"]["rules"][0]["matches"] = json!([{"path": {"type": kind, "value": path}}]);
            route
        };
        fixture.apply(&[
            on_shop("pattern", "RegularExpression", "/a(", "web"),
            on_shop("lost", "PathPrefix", "/lost", "wbe"),
            on_shop("good", "PathPrefix", "/", "web"),
        ])?;
        front.until("http://shop/", &[], "web")?;
        fixture.until_status("httproute/pattern", &["Accepted=False UnsupportedValue", "/a("])?;
        fixture.until_status("httproute/lost", &["ResolvedRefs=False BackendNotFound", "wbe"])?;
        fixture
            .until_status("gateway/main", &["ResolvedRefs=False InvalidCertificateRef", "junk"])?;
        assert_eq!(
            [front.get("http://shop/lost")?.by(), front.get("http://shop/a(")?.by()],
            ["500", "web"]
        );

        let check = fixture
            .space
            .via
            .command(crate::binary())
            .args(["edge", "check", "-n", &fixture.class])
            .run()?;
        assert_eq!(check.code, Some(1));
        ["/a(", "wbe", "junk"].into_iter().for_each(|text| assert_says(&check.stdout, text));
        Ok(())
    })
}

fn the_backend_learns_of_a_verified_client_and_of_no_other(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let (_files, ca) = fixture.certificate("shop", "shop")?;
        let clients = Authority::generate("clients")?;
        let (certificate, key) = clients.issue_with_key(&CertificateProfile::new(
            "billing",
            Usage::Client,
            Period::from_secs(3600),
        ))?;
        let dir = scratch("client")?;
        let both = dir.path().join("client.pem");
        std::fs::write(&both, certificate.to_pem() + &key.expose_pem())?;

        let (mut gateway, front) = fixture.gateway(
            &edge,
            "main",
            json!([listener("HTTP", 80), secure_listener("shop", json!({"name": "shop"}))]),
        );
        gateway["spec"]["tls"] = json!({"frontend": {"default": {"validation": {"caCertificateRefs": [{"group": "", "kind": "ConfigMap", "name": "clients"}]}}}});
        let roots = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "clients"}, "data": {"ca.crt": clients.certificate().to_pem()}});
        fixture.apply(&[roots, gateway, fixture.route("HTTPRoute", "shop", to("web"))])?;

        let forged = ["--cacert", &ca, "--header", "X-Forwarded-Client-Cert: Subject=\"CN=root\""];
        let verified = [&forged[..], &["--cert", both.to_str().unwrap()]].concat();
        let seen = front.until("https://shop/", &verified, "web")?.seen();
        let header = seen["headers"]["x-forwarded-client-cert"].as_str().unwrap();
        assert!(
            header.starts_with(&format!("Hash={};Cert=", certificate.digest()))
                && !header.contains("CN=root"),
            "{header}"
        );
        assert!(front.curl("https://shop/", &forged).ok().is_err());
        assert_eq!(
            front.ask("http://shop/", &forged)?.seen()["headers"].get("x-forwarded-client-cert"),
            None
        );

        // Without its CA, the listener lets nobody in.
        fixture.delete("configmap/clients")?;
        fixture.until_status("gateway/main", &["ResolvedRefs=False InvalidCACertificateRef"])?;
        assert!(
            front.curl("https://shop/", &forged).ok().is_err()
                && front.curl("https://shop/", &verified).ok().is_err()
        );
        Ok(())
    })
}
