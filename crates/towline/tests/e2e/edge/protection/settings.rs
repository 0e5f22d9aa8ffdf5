//! BunkerWeb's numbered settings, cookie flags, brotli, and flags that the edge refuses.

use anyhow::Result;
use towline_testkit::{Run, command};

use crate::edge::EdgeFixture;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [a_bad_source_stops_the_edge_without_showing_its_secret],
    Root: [numbered_settings_cookie_flags_and_brotli_apply],
}

fn numbered_settings_cookie_flags_and_brotli_apply(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        fixture.echoes("web", &["web"])?;
        let edge = fixture.edge(&[])?;
        let users = [
            ("b/USE_AUTH_BASIC", "yes"),
            ("b/AUTH_BASIC_USER", "ann"),
            ("b/AUTH_BASIC_PASSWORD", "one"),
            ("b/AUTH_BASIC_USER_1", "bob"),
            ("b/AUTH_BASIC_PASSWORD_1", "t:wo"),
        ];
        let paths = [
            ("b/LIMIT_REQ_RATE", "2r/d"),
            ("b/LIMIT_REQ_URL_1", "^/login"),
            ("b/LIMIT_REQ_RATE_1", "1r/d"),
            ("b/LIMIT_REQ_URL_2", "^/(api|old)"),
            ("b/LIMIT_REQ_RATE_2", "100r/d"),
            ("b/REDIRECT_FROM", "/old"),
            ("b/REDIRECT_TO", "https://new.test/"),
            ("b/REDIRECT_FROM_1", "/old/docs"),
            ("b/REDIRECT_TO_1", "https://docs.test"),
            ("b/REDIRECT_TO_REQUEST_URI_1", "yes"),
            ("b/REDIRECT_TO_STATUS_CODE_1", "308"),
        ];
        let responses = [
            ("b/COOKIE_FLAGS", "* HttpOnly SameSite=Lax"),
            ("b/COOKIE_FLAGS_1", "csrf SameSite=Strict"),
            ("b/COOKIE_AUTO_SECURE_FLAG", "yes"),
            ("b/USE_BROTLI", "yes"),
            ("b/USE_GZIP", "yes"),
        ];
        fixture.serve(
            &[&edge],
            &[
                fixture.site("users", &users),
                fixture.site("paths", &paths),
                fixture.site("shop", &responses),
            ],
        )?;

        let logins = ["ann:one", "bob:t:wo", "bob:one"];
        assert_eq!(
            logins.map(|login| edge.ask("http://users/", &["--user", login]).unwrap().status),
            [200, 200, 401]
        );

        let thrice =
            |path| [(); 3].map(|()| edge.get(&format!("http://paths{path}")).unwrap().status);
        assert_eq!(
            ["/login", "/", "/api"].map(thrice),
            [[200, 429, 429], [200, 200, 429], [200; 3]]
        );
        for (path, status, location) in [
            ("/old/a", 301, "https://new.test/"),
            ("/old/docs/a?b", 308, "https://docs.test/old/docs/a?b"),
        ] {
            let moved = edge.get(&format!("http://paths{path}"))?;
            assert_eq!((moved.status, moved.header("location")), (status, Some(location)));
        }

        for (url, cookie, expected) in [
            ("http://shop/", "id=1", "id=1; HttpOnly; SameSite=Lax"),
            ("https://shop/", "csrf=1", "csrf=1; SameSite=Strict; Secure"),
        ] {
            let response =
                edge.ask(url, &["--insecure", "--header", &format!("x-say-set-cookie: {cookie}")])?;
            assert_eq!(response.header("set-cookie"), Some(expected));
        }

        let text = String::from_iter((0..12_000).map(|number| format!("{number} ")));
        for (accepted, coding) in [("gzip, br", "br"), ("gzip, br;q=0", "gzip")] {
            let accept = format!("Accept-Encoding: {accepted}");
            let flags = [
                "--compressed",
                "--header",
                &accept,
                "--header",
                "x-do: mirror",
                "--data-binary",
                &text,
            ];
            let response = edge.ask("http://shop/", &flags)?;
            assert_eq!(
                (response.header("content-encoding"), response.body == text),
                (Some(coding), true)
            );
        }
        let flags = [
            "--compressed",
            "--no-buffer",
            "--header",
            "Accept-Encoding: br",
            "--header",
            "x-do: stream",
        ];
        let mut stream = edge.curl("http://shop/", &flags).start()?;
        while stream.line()?.trim() != "first" {}
        edge.ask("http://shop/", &["--header", "x-do: release"])?;
        assert_eq!(stream.line()?.trim(), "last");
        Ok(())
    })
}

fn a_bad_source_stops_the_edge_without_showing_its_secret(world: &World) -> Result<()> {
    let zones = ("TOWLINE_ACME_DNS_ZONES", "a.test=*");
    for (variables, says) in [
        (&[("TOWLINE_CROWDSEC", "http://127.0.0.1:1")][..], "needs a key in TOWLINE_CROWDSEC_KEY"),
        (&[("TOWLINE_CROWDSEC", "ftp://a:hunter2@127.0.0.1")], "--crowdsec: write a URL"),
        (&[("TOWLINE_ACME_DNS_PROVIDER", "http://a:hunter2@127.0.0.1"), zones], "with no password"),
        (
            &[
                ("TOWLINE_ACME_DNS_PROVIDER", "rfc2136://127.0.0.1"),
                ("TOWLINE_ACME_DNS_KEY", "hunter2"),
                zones,
            ],
            "ALGORITHM:NAME:BASE64",
        ),
        (&[("TOWLINE_ACME_DNS_PROVIDER", "rfc2136://127.0.0.1")], "--acme-dns-zones"),
        (&[("TOWLINE_OTLP_HEADERS", "hunter2")], "NAME=VALUE"),
        (
            &[("TOWLINE_GEOIP", "Cargo.toml")],
            "Cargo.toml: it is not a database in MaxMind's format",
        ),
    ] {
        let mut edge = command(binary());
        edge.args(["edge", "--http", "127.0.0.1:0", "--https", "127.0.0.1:0"]);
        let ended =
            edge.env("KUBECONFIG", world.kubeconfig()?).envs(variables.iter().copied()).run()?;
        assert_says(&ended.stderr, says);
        assert!(ended.code == Some(2) && !ended.stderr.contains("hunter2"), "{}", ended.stderr);
    }
    Ok(())
}
