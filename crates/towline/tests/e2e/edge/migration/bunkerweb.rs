//! What users of BunkerWeb rely on.

use anyhow::Result;
use towline_testkit::Crs;

use crate::edge::{EdgeFixture, rules};
use crate::{World, assert_says};

suite! {
    Root: [its_guards_refuse_what_they_did, its_whitelist_passes_its_guards_and_no_others],
}

const BASIC: [(&str, &str); 3] =
    [("b/USE_AUTH_BASIC", "yes"), ("b/AUTH_BASIC_USER", "a"), ("b/AUTH_BASIC_PASSWORD", "b")];

fn its_guards_refuse_what_they_did(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        fixture.serve(
            &[&edge],
            &[
                fixture.site("shop", &[("b/USE_AUTH_BASIC", "no")]),
                fixture.object("admin", &BASIC, rules(&["shop Prefix /admin web"])),
                fixture.object("blog", &[], rules(&["shop Prefix /blog web"])),
                fixture
                    .site("listed", &[("b/USE_REAL_IP", "yes"), ("b/BLACKLIST_IP", "192.0.2.66")]),
                fixture
                    .site("cors", &[("b/USE_CORS", "yes"), ("b/REFERRER_POLICY", "no-referrer")]),
                fixture.site("lax", &[("b/USE_CORS", "yes"), ("b/CORS_DENY_REQUEST", "no")]),
            ],
        )?;
        let post = |origin| ["-d", "a", "-H", origin];
        let cases: [(&str, &[&str], u16); 7] = [
            ("shop/", &[], 401),
            ("shop/blog", &[], 401),
            ("shop/blog", &["-u", "a:b"], 200),
            ("cors/", &post("Origin: https://other.test"), 403),
            ("cors/", &post("Origin: http://cors"), 200),
            ("cors/", &post("Accept: */*"), 200),
            ("lax/", &post("Origin: https://other.test"), 200),
        ];
        for (url, more, status) in cases {
            assert_eq!(edge.ask(&format!("http://{url}"), more)?.status, status, "{url} {more:?}");
        }
        let behind = fixture.edge(&["--proxy-protocol", "--trusted-proxies", "127.0.0.1"])?;
        for (client, status) in [("192.0.2.66", " 403 "), ("192.0.2.1", " 200 ")] {
            let head =
                format!("GET / HTTP/1.0\r\nHost: listed\r\nX-Forwarded-For: {client}\r\n\r\n");
            assert_says(
                &behind.raw(&format!("PROXY TCP4 10.1.1.1 127.0.0.1 9 80\r\n{head}"))?,
                status,
            );
        }
        let response = edge.ask("http://cors/", &["-H", "x-say-referrer-policy: unsafe-url"])?;
        assert_eq!(response.header("referrer-policy"), Some("no-referrer"));
        assert_eq!(
            edge.ask("http://shop/blog/a", &["-u", "a:b"])?.seen()["headers"]["x-forwarded-prefix"],
            "/blog"
        );
        fixture.events("shop", &["USE_AUTH_BASIC is for all of shop in BunkerWeb"]).map(drop)
    })
}

fn its_whitelist_passes_its_guards_and_no_others(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let crs = Crs::new(1, false)?;
        let edge = fixture.edge(&["--rules", &crs.path().to_string_lossy()])?;
        fixture.echoes("web", &["web"])?;
        let site = |host, more: &[(&str, &str)]| {
            fixture.site(host, &[&[("b/WHITELIST_IP", "127.0.0.2")], more].concat())
        };
        fixture.serve(
            &[&edge],
            &[
                site("grey", &[("b/USE_GREYLIST", "yes"), ("b/GREYLIST_IP", "192.0.2.1")]),
                site("basic", &BASIC),
                site("firewall", &[]),
                site("own", &[("allow-from", "192.0.2.1")]),
            ],
        )?;
        for (url, statuses) in [
            ("grey/", [403, 200]),
            ("basic/", [401, 200]),
            ("firewall/?a=/etc/passwd", [403, 200]),
            ("own/", [403, 403]),
        ] {
            let status =
                |from| edge.ask(&format!("http://{url}"), &["--interface", from]).unwrap().status;
            assert_eq!(["127.0.0.1", "127.0.0.2"].map(status), statuses, "{url}");
        }
        fixture.events("own", &["Warning Stricter bunkerweb.io/WHITELIST_IP"]).map(drop)
    })
}
