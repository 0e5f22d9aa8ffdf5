//! Access control: passwords, an auth server, and lists of addresses.

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Run, SingleNodeCluster, command, free_port};

use super::{EdgeFixture, rules};
use crate::{World, assert_says};

suite! {
    Root: [
        passwords_in_every_form_of_htpasswd,
        an_auth_server_decides,
        lists_go_by_the_real_address,
    ],
}

fn passwords_in_every_form_of_htpasswd(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let annotations = [
            ("n/auth-type", "basic"),
            ("n/auth-secret", "users"),
            ("n/auth-realm", "The \"shop\""),
        ];
        fixture.serve(&[&edge], &[fixture.site("shop", &annotations)])?;
        assert_eq!(edge.get("http://shop/")?.status, 503);
        fixture.events("shop", &["Warning BadSecret", "does not exist"])?;

        let forms = ["m", "B", "s", "2", "5"];
        let password = "pä:ss that is longer than a block";
        let line = |form: &str| {
            command("htpasswd").args([&format!("-ni{form}"), form]).run_with(password)?.ok()
        };
        let file = forms.into_iter().map(line).collect::<Result<String>>()?;
        fixture.secret(
            "users",
            json!({"auth": format!("\u{feff}# users\n{file}").replace('\n', "\r\n")}),
        )?;
        let refused = edge.until("http://shop/", &[], "401")?;
        assert_says(refused.header("www-authenticate").unwrap(), r#"Basic realm="The \"shop\"""#);
        let status = |user: &str, password: &str| {
            edge.ask("http://shop/", &["-u", &format!("{user}:{password}")]).unwrap().status
        };
        for user in forms {
            assert_eq!(
                [password, "wrong", password, ""].map(|password| status(user, password)),
                [200, 401, 200, 401],
                "{user}"
            );
        }
        assert_eq!(status("nobody", password), 401);
        fixture.secret("users", json!({"auth": line("B")?}))?;
        edge.until("http://shop/", &["-u", &format!("m:{password}")], "401")?;
        fixture.secret("users", json!({"auth": "m:hunter2"}))?;
        edge.until("http://shop/", &[], "503")?;
        assert!(!fixture.events("shop", &["line 1 of auth has no hash"])?.contains("hunter2"));
        Ok(())
    })
}

fn an_auth_server_decides(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let port = fixture.echoes("web", &["web"])?[0];
        let url = format!("http://{}:{port}/verdict", SingleNodeCluster::NODE_IP);
        let dead = format!("http://127.0.0.1:{}/", free_port()?);
        fixture.serve(
            &[&edge],
            &[
                fixture.site(
                    "shop",
                    &[("n/auth-url", &url), ("n/auth-response-headers", "X-User, X-Role")],
                ),
                fixture.site(
                    "people",
                    &[("auth-url", &url), ("auth-sign-in", "https://login.test/start")],
                ),
                fixture.site("dead", &[("auth-url", &dead)]),
                fixture.object(
                    "wild",
                    &[("auth-url", "http://$host/verdict")],
                    rules(&["*.wild Prefix / web"]),
                ),
            ],
        )?;
        let ask = |url, verdict: u16| {
            edge.ask(
                url,
                &[
                    "-d",
                    "body",
                    "-H",
                    &format!("x-verdict: {verdict}"),
                    "-H",
                    "x-user: forged",
                    "-H",
                    "x_role: forged",
                ],
            )
        };
        let response = ask("http://shop/a?b", 204)?;
        let seen = response.seen();
        assert_eq!(
            [&seen["headers"]["x-user"], &seen["headers"]["x_role"], &seen["bytes"]],
            [&json!("http://shop/a?b"), &json!(null), &json!(4)]
        );
        assert_eq!(response.header("set-cookie"), Some("seen=1"));
        for (url, verdict, status) in [
            ("http://shop/", 401, 401),
            ("http://shop/", 403, 403),
            ("http://shop/", 404, 500),
            ("http://dead/", 200, 500),
            ("http://a.wild/", 200, 503),
        ] {
            let response = ask(url, verdict)?;
            assert!(response.status == status && !response.body.contains("secret"), "{response:?}");
        }
        assert_eq!(
            ask("http://people/a?b", 401)?.header("location"),
            Some("https://login.test/start?rd=http%3A%2F%2Fpeople%2Fa%3Fb")
        );
        Ok(())
    })
}

fn lists_go_by_the_real_address(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&["--trusted-proxies", "127.0.0.2"])?;
        let behind = fixture.edge(&["--trusted-proxies", "127.0.0.2", "--proxy-protocol"])?;
        fixture.echoes("web", &["web"])?;
        fixture.serve(
            &[&edge, &behind],
            &[
                fixture.site("open", &[]),
                fixture.site(
                    "office",
                    &[
                        ("n/whitelist-source-range", "192.0.2.0/24,127.0.0.3"),
                        ("b/BLACKLIST_IP", "192.0.2.66"),
                        ("b/ALLOWED_METHODS", "GET|HEAD"),
                    ],
                ),
                fixture.site(
                    "cloud",
                    &[
                        ("b/USE_REAL_IP", "yes"),
                        ("b/REAL_IP_FROM", "127.0.0.4"),
                        ("b/REAL_IP_HEADER", "CF-Connecting-IP"),
                    ],
                ),
                fixture.site("slip", &[("n/whitelist-source-rnage", "127.0.0.0/8")]),
            ],
        )?;
        let ask = |host: &str, from, header| {
            edge.ask(
                &format!("http://{host}/"),
                &["--interface", from, "-H", header, "-H", "X-Forwarded-Proto: https"],
            )
        };
        for (from, header, status) in [
            ("127.0.0.1", "X-Forwarded-For: 192.0.2.1", 403),
            ("127.0.0.3", "X-Forwarded-For: 192.0.2.66", 200),
            ("127.0.0.2", "X-Forwarded-For: 192.0.2.1", 200),
            ("127.0.0.2", "X-Forwarded-For: 192.0.2.1, 198.51.100.1", 403),
            ("127.0.0.2", "X-Forwarded-For: 192.0.2.66", 403),
        ] {
            assert_eq!(ask("office", from, header)?.status, status, "{from} {header}");
        }
        for (host, from, header, client, scheme) in [
            ("open", "127.0.0.1", "X-Forwarded-For: 192.0.2.1", "127.0.0.1", "http"),
            ("open", "127.0.0.2", "X-Forwarded-For: 192.0.2.1", "192.0.2.1", "https"),
            ("cloud", "127.0.0.4", "CF-Connecting-IP: 2001:db8::1", "2001:db8::1", "https"),
        ] {
            let headers = &ask(host, from, header)?.seen()["headers"];
            assert_eq!(
                [&headers["x-forwarded-for"], &headers["x-real-ip"], &headers["x-forwarded-proto"]],
                [client, client, scheme]
            );
        }
        assert_eq!(
            edge.ask("http://office/", &["--interface", "127.0.0.3", "-d", ""])?.header("allow"),
            Some("GET, HEAD")
        );
        assert_eq!(edge.get("http://slip/")?.status, 503);
        fixture.events("slip", &["whitelist-source-range?); the route stays closed"])?;

        assert_eq!(
            behind
                .ask(
                    "https://open/",
                    &["--insecure", "--interface", "127.0.0.2", "--haproxy-protocol"]
                )?
                .by(),
            "web"
        );
        assert!(
            behind.ask("http://open/", &["--interface", "127.0.0.2"]).is_err(),
            "a proxy must send the header"
        );
        let announced =
            "PROXY TCP4 192.0.2.1 127.0.0.1 9 80\r\nGET / HTTP/1.0\r\nHost: office\r\n\r\n";
        assert_says(&behind.raw(announced)?, " 400 ");
        let all = fixture.edge(&["--trusted-proxies", "127.0.0.1", "--proxy-protocol"])?;
        assert_says(&all.raw(announced)?, r#""x-real-ip":"192.0.2.1""#);
        Ok(())
    })
}
