//! What a snippet cannot do, which nginx would let it.

use anyhow::Result;
use serde_json::json;

use crate::edge::{EdgeFixture, rules};
use crate::{World, assert_says};

suite! {
    Root: [a_snippet_steps_around_no_guard_of_the_operators, a_snippet_stays_in_its_namespace_and_within_its_limits, guards_hold_beside_rewrites_and_error_pages, a_location_that_refuses_holds_on_a_host_with_patterns],
}

const SERVER: &str = "n/server-snippet";
const LOCATION: &str = "n/configuration-snippet";

fn a_snippet_steps_around_no_guard_of_the_operators(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let operator = fixture.in_new_namespace()?;
        let edge = fixture.edge(&["--settings-namespace", &operator.space.name])?;
        fixture.echoes("web", &["web"])?;
        let server =
            "allow all; location /side { allow all; auth_basic off; proxy_pass http://web; }
            location = /text { return 200 open; } error_page 401 403 =200 /side;";
        let location = "satisfy any; allow all; auth_basic off; if ($arg_a) { return 200 open; }
            rewrite ^/.well-known/acme-challenge/(.*) /$1 break; location /in { allow all; proxy_pass http://upstream_balancer; }";
        let mut site = fixture.site("shop", &[(SERVER, server), (LOCATION, location)]);
        site["spec"]["rules"] =
            rules(&["shop Prefix / web", "shop Prefix /.well-known/acme-challenge web"])["rules"]
                .clone();
        fixture.serve(&[&edge], &[site])?;
        let paths = ["/", "/side", "/text", "/?a=1", "/in", "/.well-known/acme-challenge/x"];
        let statuses = |more: &[&str]| {
            paths.map(|path| edge.ask(&format!("http://shop{path}"), more).unwrap().status)
        };
        assert_eq!(statuses(&[]), [200; 6]);

        operator
            .apply(&[operator.site("defaults", &[("n/whitelist-source-range", "127.0.0.2")])])?;
        edge.until("http://shop/", &[], "403")?;
        assert_eq!(statuses(&[]), [403; 6]);
        assert_eq!(statuses(&["--interface", "127.0.0.2"]), [200; 6]);

        operator.secret("users", json!({"auth": "a:{PLAIN}b"}))?;
        operator.apply(&[
            operator.site("defaults", &[("n/auth-type", "basic"), ("n/auth-secret", "users")])
        ])?;
        edge.until("http://shop/", &[], "401")?;
        assert_eq!(statuses(&[]), [401; 6]);
        assert_eq!(statuses(&["-u", "a:b"]), [200; 6]);
        Ok(())
    })
}

fn a_snippet_stays_in_its_namespace_and_within_its_limits(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let other = fixture.in_new_namespace()?;
        fixture.echoes("web", &["web"])?;
        other.echoes("web", &["theirs"])?;
        let foreign = format!(
            "\nlocation /x {{\n proxy_pass http://web.{}.svc.cluster.local; }}",
            other.space.name
        );
        let doubling = "set $a $request_uri$request_uri;".to_owned() + &"set $a $a$a;".repeat(40);
        let sites = [
            fixture.object("owner", &[], rules(&["shared Prefix /shop web"])),
            fixture.site("foreign", &[(SERVER, &foreign)]),
            fixture.site("files", &[(LOCATION, "gzip on;\nalias /etc/;")]),
            fixture.site("unset", &[(LOCATION, "if ($geoip2_country_code = XX) { return 403; }")]),
            fixture.site("loop", &[(LOCATION, "rewrite ^(.*) /a$1 last;")]),
            fixture.site("large", &[(LOCATION, &doubling)]),
            fixture.site("slow", &[(LOCATION, r"if ($uri ~ '^/(a+)+\1b') { return 403; }")]),
            fixture.site("text", &[(LOCATION, "add_header X-Path $uri; proxy_set_header X-Forwarded-Proto https; rewrite ^/up(.*) /inner/$1 break;")]),
            fixture.site("hidden", &[(SERVER, "location = /metrics { return 404; }")]),
        ];
        fixture.serve(&[&edge], &sites)?;
        let guest = [(
            SERVER,
            "add_header X-Guest 1; location /shop/cart { return 200 taken; } rewrite ^/blog/(.+) /$1;",
        )];
        other.serve(
            &[&edge],
            &[other.object("guest", &guest, rules(&["shared Prefix /blog web"]))],
        )?;

        let shop = edge.get("http://shared/shop/cart")?;
        assert_eq!((shop.by(), shop.header("x-guest")), ("web".to_owned(), None));
        assert_eq!(edge.get("http://shared/blog")?.header("x-guest"), Some("1"));
        assert_eq!(edge.get("http://shared/blog/shop")?.status, 404);
        for (host, expected) in [
            ("foreign", "line 3: a snippet can pass only to a Service of the namespace"),
            ("files", "configuration-snippet: line 2: alias is not supported"),
            ("unset", "line 1: $geoip2_country_code is not a variable"),
        ] {
            assert_eq!(edge.get(&format!("http://{host}/"))?.status, 503);
            fixture.events(host, &[expected])?;
        }
        let many = format!("http://slow/{}cb", "a".repeat(60));
        for (url, expected) in [
            ("http://loop/", "so it loops"),
            ("http://large/", "over 64 KiB"),
            (&many, "too much work"),
        ] {
            let response = edge.get(url)?;
            assert!(response.status == 500 && response.body.contains(expected), "{response:?}");
        }
        let response = edge.get("http://text/a%0D%0AX-Forged:%201")?;
        assert_eq!(
            (response.header("x-path"), response.header("x-forged")),
            (Some("/a%0D%0AX-Forged: 1"), None)
        );
        assert_eq!(response.seen()["headers"]["x-forwarded-proto"], "http|https");
        assert_eq!(edge.get("http://text/up../secret")?.status, 400);
        assert_eq!(
            ["//metrics", "/metrics;a", "/%6detrics"]
                .map(|path| edge.get(&format!("http://hidden{path}")).unwrap().status),
            [404, 400, 404]
        );
        Ok(())
    })
}

fn guards_hold_beside_rewrites_and_error_pages(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        fixture.echoes("errors", &["errors"])?;
        fixture.secret("users", json!({"auth": "a:{PLAIN}b"}))?;
        let ca = std::fs::read_to_string(towline_testkit::ServerCertificate::new("ca")?.ca())?;
        fixture.secret("ca", json!({"ca.crt": ca}))?;
        let rewrites = (SERVER, "rewrite ^/(?:old|api)/(.*) /$1;");
        let password = [("n/auth-type", "basic"), ("n/auth-secret", "users")];
        let pages = [("n/custom-http-errors", "401,403"), ("n/default-backend", "errors")];
        let returns = "location = /text { return 200 open; } location = /away { return 301 https://a.test/; }";
        let sites = [
            fixture.site("paths", &[rewrites, ("towline.dev/deny-paths", "^/old ^/admin")]),
            fixture.site(
                "bots",
                &[
                    rewrites,
                    pages[0],
                    pages[1],
                    ("towline.dev/challenge", "javascript"),
                    ("towline.dev/challenge-exempt-paths", "^/api/"),
                ],
            ),
            fixture.site(
                "any",
                &[
                    password[0],
                    password[1],
                    ("n/satisfy", "any"),
                    ("towline.dev/deny-from", "127.0.0.2"),
                ],
            ),
            fixture.site("pages", &[password, pages].concat()),
            fixture.site("plain", &[password[0], password[1], pages[0]]),
            fixture.site("certified", &[("n/auth-tls-secret", "ca"), (SERVER, returns)]),
        ];
        fixture.serve(&[&edge], &sites)?;
        for (url, status) in [
            ("paths/api/a", 200),
            ("paths/old/a", 403),
            ("paths/api/admin", 403),
            ("bots/api/a", 200),
            ("certified/text", 400),
            ("certified/away", 301),
        ] {
            assert_eq!(edge.get(&format!("http://{url}"))?.status, status, "{url}");
        }
        for path in ["/", "/old/api/a"] {
            let page = edge.until(&format!("http://bots{path}"), &[], "403")?;
            assert!(page.body.contains("<script"), "{}", page.body);
        }
        assert_eq!(edge.ask("http://any/", &["-u", "a:b"])?.status, 200);
        assert_eq!(
            edge.ask("http://any/", &["-u", "a:b", "--interface", "127.0.0.2"])?.status,
            403
        );
        let seen = edge.until("http://pages/", &["-u", "a:wrong"], "errors")?.seen();
        assert_eq!(seen["headers"].get("authorization"), None);
        assert_says(&edge.get("http://plain/")?.body, "could not serve this request");
        Ok(())
    })
}

fn a_location_that_refuses_holds_on_a_host_with_patterns(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let server = "location /admin { deny all; } location /gone { return 410; }
            location /own { internal; } location /text { return 204; }";
        let mut site = fixture.site("shop", &[(SERVER, server), ("n/use-regex", "true")]);
        let paths =
            ["shop ImplementationSpecific / web", "shop ImplementationSpecific /admin/open/.* web"];
        site["spec"]["rules"] = rules(&paths)["rules"].clone();
        fixture.serve(&[&edge], &[site])?;
        for (path, status) in [
            ("/", 200),
            ("/admin/users", 403),
            ("/admin/open/a", 200),
            ("/gone", 410),
            ("/own", 404),
            ("/text", 200),
        ] {
            assert_eq!(edge.get(&format!("http://shop{path}"))?.status, status, "{path}");
        }
        Ok(())
    })
}
