//! Certificates: from a real Pebble, and from Secrets that break.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use serde_json::json;
use towline_testkit::{FaultProxy, Pebble, Run, ServerCertificate, Signal, eventually, signal};

use super::EdgeFixture;
use crate::{World, assert_says};

suite! {
    Root: [a_certificate_is_issued_and_renewed_through_any_replica, a_broken_certificate_keeps_the_last_good_one],
}

fn a_certificate_is_issued_and_renewed_through_any_replica(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        // The CA reaches only the replica that does not lead.
        let proxy = FaultProxy::to(&[])?;
        let pebble = Pebble::start(proxy.port, 18)?;
        let directory = pebble.directory();
        let ca = pebble.tls.ca().display().to_string();
        let root = pebble.root()?.display().to_string();
        let flags = ["--acme-directory", &directory, "--acme-ca", &ca, "--acme-retry", "2s"];
        let leader = fixture.edge(&flags)?;
        leader.until_logged("this replica leads")?;
        let other = fixture.edge(&flags)?;
        fixture.echoes("web", &["web"])?;
        fixture.secret("theirs", json!({"password": "kept"}))?;

        let with_secret = |host: &str, secret: &str| {
            let mut ingress = fixture.site(
                host,
                &[
                    ("acme", "true"),
                    ("force-https-redirect", "true"),
                    ("aliases", &format!("www.{host}")),
                    ("allow-from", "127.0.0.2"),
                ],
            );
            ingress["spec"]["tls"] = json!([{"secretName": secret}]);
            ingress
        };
        let unnamed = fixture.site(
            "blog.test",
            &[("b/AUTO_LETS_ENCRYPT", "yes"), ("b/EMAIL_LETS_ENCRYPT", "ops@example.com")],
        );
        fixture.serve(
            &[&leader, &other],
            &[with_secret("shop.test", "shop"), with_secret("other.test", "theirs"), unnamed],
        )?;
        fixture.events(
            "shop.test",
            &["Warning CertificateFailed cannot get a certificate for shop.test, www.shop.test"],
        )?;
        proxy.set_targets(&[other.http]);

        let trusting = ["--cacert", &root, "--interface", "127.0.0.2"];
        for (edge, host) in
            [(&leader, "shop.test"), (&other, "www.shop.test"), (&other, "blog.test")]
        {
            edge.until(&format!("https://{host}/"), &trusting, "web")?;
        }
        assert_eq!(other.get("http://blog.test/")?.status, 308);
        assert_eq!(
            fixture
                .space
                .kubectl("get secret shop blog.test-acme -o jsonpath={.items[*].type}")
                .ok()?,
            "kubernetes.io/tls kubernetes.io/tls"
        );
        fixture.events("shop.test", &["Normal CertificateIssued"])?;

        fixture.space.kubectl("label secret shop team=shop").ok()?;
        let mut shown = BTreeSet::new();
        eventually("another certificate is served", || {
            let all = other
                .curl("https://shop.test/", &[&trusting[..], &["--write-out", "%{certs}"]].concat())
                .ok()?;
            shown.extend(
                all.lines().find(|line| line.starts_with("Serial Number")).map(str::to_owned),
            );
            ensure!(shown.len() == 2, "{shown:?}");
            Ok(())
        })?;
        assert_eq!(
            fixture.space.kubectl("get secret shop -o jsonpath={.metadata.labels.team}").ok()?,
            "shop"
        );
        assert!(!other.process.log().contains("has a certificate"));
        fixture.events("other.test", &["the Secret theirs was not written by towline"])?;
        assert_eq!(
            fixture.space.kubectl("get secret theirs -o jsonpath={.data}").ok()?,
            r#"{"password":"a2VwdA=="}"#
        );

        // The other replica takes over with the same ACME account.
        signal(leader.process.id(), Signal::TERM)?;
        other.until_logged("has a certificate")
    })
}

fn a_broken_certificate_keeps_the_last_good_one(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let (_files, default) = fixture.certificate("default", "shop.test")?;
        fixture.echoes("web", &["web"])?;
        let edge =
            fixture.edge(&["--default-certificate", &format!("{}/default", fixture.class)])?;
        let mut ingress = fixture.site("shop.test", &[]);
        ingress["spec"]["tls"] = json!([{"hosts": ["shop.test"], "secretName": "shop"}]);
        fixture.serve(&[&edge], &[ingress])?;
        fixture.events("shop.test", &["Warning BadCertificate the Secret shop does not exist"])?;
        assert_eq!(edge.ask("https://shop.test/", &["--cacert", &default])?.by(), "web");

        let (_files, first) = fixture.certificate("shop", "shop.test")?;
        edge.until("https://shop.test/", &["--cacert", &first], "web")?;
        let stranger = std::fs::read_to_string(ServerCertificate::new("shop.test")?.certificate())?;
        for (certificate, cause) in [
            (&*stranger, "the key does not belong to the certificate"),
            ("junk", "it holds no PEM certificate"),
        ] {
            fixture.secret("shop", json!({"tls.crt": certificate}))?;
            fixture.events(
                "shop.test",
                &[&format!("{cause}; its last good certificate stays in use")],
            )?;
            assert_eq!(edge.ask("https://shop.test/", &["--cacert", &first])?.by(), "web");
        }
        let (_files, second) = fixture.certificate("shop", "shop.test")?;
        edge.until("https://shop.test/", &["--cacert", &second], "web")?;
        assert_says(
            &edge.probe("/metrics")?,
            "towline_edge_certificate_expiry_seconds{host=\"shop.test\"}",
        );
        Ok(())
    })
}
