//! Countries and ASNs from databases, block lists and reverse names from Knot, and a real CrowdSec.

use std::fs;

use anyhow::Result;
use serde_json::json;
use towline_testkit::{CrowdSec, Knot, mmdb, scratch};

use super::BEHIND_PROXY;
use crate::World;
use crate::edge::EdgeFixture;

suite! {
    Root: [
        countries_and_asns_follow_their_databases,
        dns_block_lists_and_reverse_names_decide,
        crowdsecs_decisions_reach_every_replica_and_outlast_it,
    ],
}

fn countries_and_asns_follow_their_databases(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        let folder = scratch("geoip")?;
        let publish = |name: &str, bytes: Vec<u8>| {
            fs::write(folder.path().join("new"), bytes)?;
            fs::rename(folder.path().join("new"), folder.path().join(name))
        };
        let country = |code: &str| json!({"country": {"iso_code": code}});
        publish(
            "country.mmdb",
            mmdb(&[("192.0.2.1", country("FR")), ("192.0.2.2", country("US"))])?,
        )?;
        let edge = fixture
            .edge(&[&BEHIND_PROXY[..], &["--geoip", &folder.path().to_string_lossy()]].concat())?;
        let sites = [
            fixture.site(
                "europe",
                &[("b/WHITELIST_COUNTRY", "@EU"), ("b/COUNTRY_IGNORE_URI", "^/open")],
            ),
            fixture.site("strict", &[("allow-countries", "fr")]),
            fixture.site("not-us", &[("b/BLACKLIST_COUNTRY", "US")]),
            fixture.site(
                "only-us",
                &[("b/USE_ANTIBOT", "javascript"), ("b/ANTIBOT_ONLY_COUNTRY", "US")],
            ),
            fixture.site("asn", &[("b/BLACKLIST_ASN", "64500")]),
        ];
        fixture.serve(&[&edge], &sites)?;
        edge.until_for("192.0.2.2", "http://only-us/", "403")?;
        let statuses = |url| {
            ["192.0.2.1", "192.0.2.2", "192.0.2.3", "10.0.0.1"]
                .map(|client| edge.status_for(client, url, &[]))
        };
        for (url, expected) in [
            ("http://europe/", [200, 403, 403, 200]),
            ("http://europe/open", [200; 4]),
            ("http://strict/", [200, 403, 403, 403]),
            ("http://not-us/", [200, 403, 200, 200]),
            ("http://only-us/", [200, 403, 403, 200]),
            ("http://asn/", [503; 4]),
        ] {
            assert_eq!(statuses(url), expected, "{url}");
        }
        fixture
            .events("asn", &["Warning MissingSource a list of ASNs needs a database of ASNs"])?;

        publish("country.mmdb", mmdb(&[("192.0.2.3", json!({"country_code": "US"}))])?)?;
        publish(
            "asn.mmdb",
            mmdb(&[
                ("192.0.2.1", json!({"autonomous_system_number": 64500})),
                ("192.0.2.2", json!({"asn": "AS64500"})),
            ])?,
        )?;
        edge.until_for("192.0.2.3", "http://asn/", "web")?;
        assert_eq!(
            ["http://asn/", "http://not-us/"].map(statuses),
            [[403, 403, 200, 200], [200, 200, 403, 200]]
        );
        publish("country.mmdb", b"half a download".to_vec())?;
        edge.until_logged("the last good databases of --geoip stay in use")?;
        assert_eq!(statuses("http://not-us/"), [200, 200, 403, 200]);
        Ok(())
    })
}

fn dns_block_lists_and_reverse_names_decide(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        let knot = Knot::start(&[
            "1.2.0.192.bl.test. A 127.0.0.2",
            "2.2.0.192.bl.test. A 127.255.255.254",
            "3.2.0.192.bl.test. A 127.0.0.4",
            "1.2.0.192.in-addr.arpa. PTR one.crawler.test.",
            "one.crawler.test. A 192.0.2.1",
            "2.2.0.192.in-addr.arpa. PTR one.crawler.test.",
            "3.2.0.192.in-addr.arpa. PTR mycrawler.test.",
            "mycrawler.test. A 192.0.2.3",
        ])?;
        let resolver = format!("127.0.0.1:{}", knot.port);
        let edge = fixture.edge(&[&BEHIND_PROXY[..], &["--dns-resolvers", &resolver]].concat())?;
        let sites = [
            fixture.site(
                "dnsbl",
                &[("b/DNSBL_LIST", "empty.test bl.test"), ("b/DNSBL_IGNORE_IP", "192.0.2.3")],
            ),
            fixture.site("deny", &[("b/BLACKLIST_RDNS", ".crawler.test")]),
            fixture.site("allow", &[("allow-rdns", "crawler.test")]),
        ];
        fixture.serve(&[&edge], &sites)?;
        let statuses = |url| {
            ["192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"]
                .map(|client| edge.status_for(client, url, &[]))
        };
        let urls = ["http://dnsbl/", "http://deny/", "http://allow/"];
        let expected = [[403, 200, 200, 200], [403, 403, 200, 200], [200, 403, 403, 403]];
        assert_eq!(urls.map(statuses), expected);

        drop(knot);
        assert_eq!(urls.map(statuses), expected);
        assert_eq!(urls.map(|url| edge.status_for("192.0.2.5", url, &[])), [200, 200, 403]);
        Ok(())
    })
}

fn crowdsecs_decisions_reach_every_replica_and_outlast_it(world: &World) -> Result<()> {
    CrowdSec::fetch()?;
    EdgeFixture::shared(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        let mut crowdsec = CrowdSec::start()?;
        crowdsec.decisions("add --ip 192.0.2.1")?;
        let flags =
            [&BEHIND_PROXY[..], &["--crowdsec", &crowdsec.url, "--list-refresh", "1s"]].concat();
        let start = |key| fixture.edge_with(&flags, &[("TOWLINE_CROWDSEC_KEY", key)]);
        let [one, other, refused] =
            [start(CrowdSec::KEY)?, start(CrowdSec::KEY)?, start("wrong-key")?];
        let sites = [
            fixture.site("shop", &[("crowdsec", "true"), ("exempt-from", "198.51.100.9")]),
            fixture.site("blog", &[("b/USE_CROWDSEC", "yes"), ("lists-required", "false")]),
            fixture.site("open", &[]),
        ];
        fixture.serve(&[&one, &other, &refused], &sites)?;
        refused.until_logged("the server answers 403")?;
        let urls = ["http://shop/", "http://blog/", "http://open/"];
        assert_eq!(urls.map(|url| refused.status_for("192.0.2.1", url, &[])), [503, 200, 200]);
        one.until_for("192.0.2.1", "http://shop/", "403")?;
        assert_eq!(urls.map(|url| one.status_for("192.0.2.1", url, &[])), [403, 403, 200]);

        crowdsec.decisions("add --range 198.51.100.0/24")?;
        crowdsec.decisions("delete --ip 192.0.2.1")?;
        for edge in [&one, &other] {
            edge.until_for("198.51.100.7", "http://shop/", "403")?;
            edge.until_for("192.0.2.1", "http://shop/", "web")?;
        }
        crowdsec.process.kill();
        one.until_logged("its known decisions hold until they end")?;
        assert_eq!(
            ["198.51.100.7", "198.51.100.9"].map(|client| one.status_for(
                client,
                "http://shop/",
                &[]
            )),
            [403, 200]
        );
        assert!(!one.process.log().contains(CrowdSec::KEY));
        Ok(())
    })
}
