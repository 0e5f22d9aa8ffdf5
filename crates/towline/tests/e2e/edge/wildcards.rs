//! Wildcard certificates from a real Pebble, which finds its challenges in a real Knot.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Knot, Pebble, Run, Signal, free_port, signal};

use super::{Edge, EdgeFixture, rules};
use crate::World;

suite! {
    Root: [a_wildcard_is_issued_by_rfc_2136_to_a_granted_namespace, a_wildcard_is_issued_through_a_webhook],
}

/// A CA, and the DNS server that it asks.
pub(super) struct DnsCa {
    pub(super) knot: Knot,
    pebble: Pebble,
    pub(super) root: String,
}

impl DnsCa {
    pub(super) fn start() -> Result<Self> {
        let knot = Knot::start(&["_acme-challenge.shop.test. TXT \"theirs\""])?;
        let pebble = Pebble::with_dns(knot.port, free_port()?, 86_400)?;
        let root = pebble.root()?.display().to_string();
        Ok(Self { knot, pebble, root })
    }

    pub(super) fn rfc2136(&self) -> String {
        format!("rfc2136://127.0.0.1:{}", self.knot.port)
    }

    /// Starts an edge that lets the fixture's namespace validate `shop.test` and `blog.test`.
    pub(super) fn edge(
        &self,
        fixture: &EdgeFixture<'_>,
        provider: &str,
        key: &str,
    ) -> Result<Edge> {
        let zones = format!("shop.test={0},blog.test={0},bank.test=bank", fixture.class);
        let ca = self.pebble.tls.ca().display().to_string();
        let flags = [
            "--acme-directory",
            &self.pebble.directory(),
            "--acme-ca",
            &ca,
            "--acme-retry",
            "1s",
            "--acme-dns-provider",
            provider,
            "--acme-dns-zones",
            &zones,
            "--acme-dns-wait",
            "0s",
        ];
        fixture.edge_with(&flags, &[("TOWLINE_ACME_DNS_KEY", key)])
    }
}

fn wildcard(fixture: &EdgeFixture<'_>, name: &str) -> Value {
    fixture.object(name, &[("acme", "true")], rules(&[&format!("*.{name}.test Prefix / web")]))
}

fn a_wildcard_is_issued_by_rfc_2136_to_a_granted_namespace(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        let ca = DnsCa::start()?;
        let refused = ca.edge(fixture, &ca.rfc2136(), "hmac-sha256:edge:d3Jvbmc=")?;
        let bunkerweb = [
            ("b/AUTO_LETS_ENCRYPT", "yes"),
            ("b/LETS_ENCRYPT_CHALLENGE", "dns"),
            ("b/USE_LETS_ENCRYPT_WILDCARD", "yes"),
        ];
        let sites = [
            wildcard(fixture, "shop"),
            wildcard(fixture, "bank"),
            fixture.site("www.blog.test", &bunkerweb),
            fixture.site("blog.test", &bunkerweb),
        ];
        fixture.serve(&[&refused], &sites)?;
        fixture.events("shop", &["Warning CertificateFailed", "check the TSIG key"])?;
        fixture.events("bank", &["no certificate is ordered for *.bank.test"])?;
        signal(refused.process.id(), Signal::TERM)?;

        let edge = ca.edge(fixture, &ca.rfc2136(), Knot::KEY)?;
        for host in ["any.shop.test", "www.blog.test", "blog.test"] {
            edge.until(&format!("https://{host}/"), &["--cacert", &ca.root], "web")?;
        }
        fixture.events("shop", &["Normal CertificateIssued"])?;
        fixture.events("blog.test", &["has a certificate for *.blog.test, blog.test"])?;
        let secrets = fixture
            .space
            .kubectl("get secrets --field-selector type=kubernetes.io/tls -o name")
            .ok()?;
        assert_eq!(secrets, "secret/blog.test-wildcard-acme\nsecret/shop.test-wildcard-acme\n");
        let records = ["shop", "blog"]
            .map(|name| ca.knot.lookup(&format!("_acme-challenge.{name}.test"), "TXT").unwrap());
        assert_eq!(records, ["\"theirs\"\n", ""]);
        assert!(!edge.process.log().contains(&Knot::KEY["hmac-sha256:edge:".len()..]));
        Ok(())
    })
}

/// Answers one call as an operator's webhook would, by running `knsupdate`.
fn serve_webhook(mut stream: TcpStream, dns_port: u16) -> Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    let head = Vec::from_iter(
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
    );
    ensure!(head.iter().any(|line| line == "authorization: Bearer token"), "{head:?}");
    let length =
        head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap_or_default();
    let body: Value = serde_json::from_reader(reader.take(length.parse()?))?;
    let (name, value) = (body["fqdn"].as_str().unwrap_or_default(), &body["value"]);
    let change = match &*head[0] {
        "POST /dns/present HTTP/1.1" => format!("add {name} 60 TXT {value}"),
        "POST /dns/cleanup HTTP/1.1" => format!("del {name} TXT {value}"),
        other => anyhow::bail!("{other}"),
    };
    Knot::updater(dns_port)
        .run_with(&format!("server 127.0.0.1\nzone test.\n{change}\nsend\n"))?
        .ok()?;
    Ok(stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?)
}

fn a_wildcard_is_issued_through_a_webhook(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        let ca = DnsCa::start()?;
        let webhook = TcpListener::bind("127.0.0.1:0")?;
        let edge = ca.edge(fixture, &format!("http://{}/dns", webhook.local_addr()?), "token")?;
        let dns_port = ca.knot.port;
        std::thread::spawn(move || {
            for stream in webhook.incoming().flatten() {
                serve_webhook(stream, dns_port).unwrap();
            }
        });
        let mut ingress = wildcard(fixture, "shop");
        ingress["spec"]["tls"] = json!([{"hosts": ["*.shop.test"], "secretName": "all"}]);
        fixture.serve(&[&edge], &[ingress])?;
        fixture.events("shop", &["the Secret all has a certificate for *.shop.test"])?;
        edge.until("https://any.shop.test/", &["--cacert", &ca.root], "web")?;
        assert_eq!(ca.knot.lookup("_acme-challenge.shop.test", "TXT")?, "\"theirs\"\n");
        Ok(())
    })
}
