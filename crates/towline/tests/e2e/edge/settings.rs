//! Each setting that routes or shapes a request does what the docs say, in one of its spellings.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::json;
use towline_testkit::Run;

use super::{EdgeFixture, rules};
use crate::World;

suite! {
    Root: [
        redirects_rewrites_and_headers,
        cors_sizes_and_compression,
        sticky_cookies_and_canaries,
        defaults_come_from_one_namespace_and_no_other_takes_a_path,
    ],
}

fn redirects_rewrites_and_headers(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let with_tls = |name: &str, annotations| {
            let mut ingress = fixture.site(name, annotations);
            ingress["spec"]["tls"] = json!([{"hosts": [name]}]);
            ingress
        };
        let rewrite = [
            ("n/rewrite-target", "/v1/$2"),
            ("n/upstream-vhost", "inner"),
            ("n/x-forwarded-prefix", "/api"),
        ];
        let headers = [
            ("hsts", "max-age=9"),
            ("b/X_FRAME_OPTIONS", "DENY"),
            ("b/CUSTOM_HEADER_1", "X-Own: a: b"),
            ("b/REMOVE_HEADERS", "X-Powered-By"),
            ("request-header.x-team", "shop"),
            ("response-header.x-two", "a\r\nSet-Cookie: b"),
        ];
        fixture.serve(
            &[&edge],
            &[
                with_tls("auto", &[]),
                with_tls("both", &[("n/ssl-redirect", "false")]),
                fixture.site("forced", &[("b/REDIRECT_HTTP_TO_HTTPS", "yes")]),
                fixture.site("only", &[("b/LISTEN_HTTP", "no")]),
                fixture.site("moved", &[("n/temporal-redirect", "https://new.test$request_uri")]),
                fixture.site(
                    "kept",
                    &[("b/REDIRECT_TO", "https://new.test/"), ("b/REDIRECT_TO_REQUEST_URI", "yes")],
                ),
                fixture.site("root", &[("n/app-root", "/start"), ("n/server-alias", "alias")]),
                fixture.object(
                    "rewrite",
                    &rewrite,
                    rules(&[
                        "rewrite ImplementationSpecific /api(/|$)(.*) web",
                        "rewrite ImplementationSpecific /(?=x) web",
                    ]),
                ),
                fixture.site("headers", &headers),
            ],
        )?;
        for (url, status, location) in [
            ("auto/a?b", 308, Some("https://auto/a?b")),
            ("auto/.well-known/acme-challenge/x", 200, None),
            ("both/", 200, None),
            ("forced/", 308, Some("https://forced/")),
            ("only/", 404, None),
            ("moved/a?b", 302, Some("https://new.test/a?b")),
            ("kept/a?b", 301, Some("https://new.test/a?b")),
            ("alias/", 302, Some("/start")),
            ("alias/start", 200, None),
            ("rewrite/apix", 404, None),
        ] {
            let response = edge.get(&format!("http://{url}"))?;
            assert_eq!((response.status, response.header("location")), (status, location), "{url}");
        }
        let direct = edge.ask("http://auto/", &["-H", &format!("Host: auto:{}", edge.http)])?;
        assert_eq!(direct.header("location"), Some(&*format!("https://auto:{}/", edge.https)));
        assert_eq!(edge.ask("https://only/", &["--insecure"])?.status, 200);

        let seen = edge.get("http://rewrite/API/a%20b%2Fc%3Fd%0D%0A?e=f")?.seen();
        assert_eq!(
            [&seen["target"], &seen["headers"]["host"], &seen["headers"]["x-forwarded-prefix"]],
            ["/v1/a%20b/c%3Fd%0D?e=f", "inner", "/api"]
        );
        fixture
            .events("rewrite", &["Warning InvalidPath the path /(?=x) of rewrite is not served"])?;

        let response = edge.ask(
            "https://headers/",
            &["--insecure", "-H", "x-say-x-powered-by: php", "-H", "x-team: other"],
        )?;
        let names = [
            "strict-transport-security",
            "x-frame-options",
            "x-own",
            "x-powered-by",
            "x-two",
            "set-cookie",
        ];
        assert_eq!(
            names.map(|name| response.header(name)),
            [Some("max-age=9"), Some("DENY"), Some("a: b"), None, None, None]
        );
        assert_eq!(response.seen()["headers"]["x-team"], "shop");
        let response = edge.ask("http://headers/", &["-H", "x-say-x-frame-options: SAMEORIGIN"])?;
        assert_eq!(
            [response.header(names[0]), response.header(names[1])],
            [None, Some("SAMEORIGIN")]
        );
        fixture.events("headers", &["Warning InvalidSetting towline.dev/response-header.x-two: a header's value is one line"]).map(drop)
    })
}

fn cors_sizes_and_compression(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let cors = [
            ("cors", "true"),
            ("cors-origins", "https://app.test, https://*.app.test"),
            ("b/AUTH_BASIC_USER", "a"),
            ("b/AUTH_BASIC_PASSWORD", "b"),
        ];
        let packed = [("b/USE_GZIP", "yes"), ("b/GZIP_MIN_LENGTH", "600")];
        fixture.serve(
            &[&edge],
            &[
                fixture.site("cors", &cors),
                fixture.site("small", &[("n/proxy-body-size", "1k")]),
                fixture.site("packed", &packed),
            ],
        )?;

        for (origin, is_allowed) in [
            ("https://app.test", true),
            ("https://a.app.test", true),
            ("https://app.test.evil", false),
            ("https://evil/.app.test", false),
            ("http://app.test", false),
        ] {
            let from = format!("Origin: {origin}");
            let before = edge.ask(
                "http://cors/",
                &[
                    "-X",
                    "OPTIONS",
                    "-H",
                    &from,
                    "-H",
                    "Access-Control-Request-Method: PUT",
                    "-H",
                    "Access-Control-Request-Headers: x-a",
                ],
            )?;
            assert_eq!(
                (before.status, before.header("access-control-allow-headers")),
                (204, is_allowed.then_some("x-a"))
            );
            let response = edge.ask(
                "http://cors/",
                &["-u", "a:b", "-H", &from, "-H", "x-say-access-control-allow-origin: *"],
            )?;
            assert_eq!((response.status, response.header("vary")), (200, Some("Origin")));
            assert_eq!(
                [&before, &response].map(|response| response.header("access-control-allow-origin")),
                [is_allowed.then_some(origin); 2]
            );
        }
        for how in [&[][..], &["-H", "Transfer-Encoding: chunked"], &["--http2-prior-knowledge"]] {
            let status = |bytes| {
                edge.ask("http://small/", &[how, &["-d", &"a".repeat(bytes)]].concat())
                    .map(|response| response.status)
            };
            assert_eq!((status(1024)?, status(1025)?), (200, 413), "{how:?}");
        }

        let long = format!("http://packed/{}", "a".repeat(600));
        let response = edge.ask(&long, &["--compressed", "-H", "x-say-etag: \"1\""])?;
        assert_eq!(
            (response.header("content-encoding"), response.header("etag"), &*response.by()),
            (Some("gzip"), Some("W/\"1\""), "web")
        );
        for (url, more) in [
            ("http://packed/", &["--compressed"][..]),
            (&long, &[]),
            (&long, &["-H", "Accept-Encoding: gzip;q=0"]),
            (&long, &["--compressed", "-H", "x-say-cache-control: no-transform"]),
        ] {
            assert_eq!(edge.ask(url, more)?.header("content-encoding"), None, "{more:?}");
        }
        Ok(())
    })
}

fn sticky_cookies_and_canaries(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let other = fixture.edge(&[])?;
        fixture.echoes("new", &["new"])?;
        fixture.echoes("web", &["a", "b", "c"])?;
        let canary = |weight| {
            let annotations = [
                ("n/canary", "true"),
                ("n/canary-weight", weight),
                ("n/canary-by-header", "x-new"),
                ("n/canary-by-cookie", "new"),
            ];
            fixture.object("canary", &annotations, rules(&["shop Prefix / new"]))
        };
        let shop = fixture.site(
            "shop",
            &[
                ("n/affinity", "cookie"),
                ("n/session-cookie-name", "route"),
                ("n/session-cookie-max-age", "60"),
            ],
        );
        fixture.serve(&[&edge, &other], &[shop, canary("50")])?;
        let mut reached = BTreeSet::new();
        // With a weight of 50%, the chance that 100 requests all go the same way is negligible.
        for _ in 0..100 {
            let first = edge.get("http://shop/")?;
            let (cookie, flags) = first.header("set-cookie").unwrap().split_once("; ").unwrap();
            assert_eq!(flags, "Path=/; Max-Age=60; HttpOnly");
            if reached.insert(first.by()) {
                for replica in [&edge, &other, &other, &edge] {
                    let again = replica.ask("http://shop/", &["-b", &format!("x=1; {cookie}")])?;
                    assert_eq!((again.by(), again.header("set-cookie")), (first.by(), None));
                }
            }
            if reached.len() == 4 {
                break;
            }
        }
        assert_eq!(Vec::from_iter(reached), ["a", "b", "c", "new"]);
        assert!(edge.ask("http://shop/", &["-b", "route=0123"])?.header("set-cookie").is_some());

        for (weight, by_itself) in [("0", false), ("100", true)] {
            fixture.serve(&[&edge], &[canary(weight)])?;
            let asks: [&[&str]; 4] = [
                &[],
                &["-H", "x-new: always"],
                &["-H", "x-new: never", "-b", "new=always"],
                &["-b", "new=always"],
            ];
            assert_eq!(
                asks.map(|more| edge.ask("http://shop/", more).unwrap().by() == "new"),
                [by_itself, true, false, true]
            );
        }
        Ok(())
    })
}

fn defaults_come_from_one_namespace_and_no_other_takes_a_path(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let team = fixture.in_new_namespace()?;
        let late = fixture.in_new_namespace()?;
        let flags = ["--settings-namespace", &fixture.class];
        let edge = fixture.edge(&flags)?;
        team.echoes("web", &["team"])?;
        late.echoes("web", &["late"])?;
        // This Ingress is the older of the two, and is later edited to name the other's host.
        late.serve(&[&edge], &[late.site("blog", &[("b/X_FRAME_OPTIONS", "DENY")])])?;
        fixture.apply(&[fixture.site(
            "settings",
            &[("b/REFERRER_POLICY", "origin"), ("b/shop_X_FRAME_OPTIONS", "SAMEORIGIN")],
        )])?;
        team.serve(
            &[&edge],
            &[team.site("shop", &[]), team.site("own", &[("referrer-policy", "no-referrer")])],
        )?;
        for (host, referrer, frames) in [
            ("shop", "origin", Some("SAMEORIGIN")),
            ("own", "no-referrer", None),
            ("blog", "origin", Some("DENY")),
        ] {
            let response = edge.get(&format!("http://{host}/"))?;
            assert_eq!(
                (response.header("referrer-policy"), response.header("x-frame-options")),
                (Some(referrer), frames),
                "{host}"
            );
        }

        late.serve(
            &[&edge],
            &[late.object("blog", &[], rules(&["shop Prefix / web", "shop Exact /login web"]))],
        )?;
        late.events(
            "blog",
            &["Warning PathTaken / of shop is not served", "/login of shop is not served"],
        )?;
        fixture
            .space
            .kubectl(&format!(
                "wait --timeout 100s --for create secret/towline-edge-{}",
                fixture.class
            ))
            .ok()?;
        for edge in [&edge, &fixture.edge(&flags)?] {
            assert_eq!(
                [edge.get("http://shop/")?.by(), edge.get("http://shop/login")?.by()],
                ["team", "team"]
            );
        }
        team.space.kubectl("delete ingress shop").ok()?;
        edge.until("http://shop/", &[], "late").map(drop)
    })
}
