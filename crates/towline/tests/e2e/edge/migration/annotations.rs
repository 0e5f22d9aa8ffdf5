//! ingress-nginx's annotations for auth, errors, balancing and mirrors, and its ConfigMaps of ports.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{SingleNodeCluster, eventually, free_port};

use crate::World;
use crate::edge::echo::Echo;
use crate::edge::{EdgeFixture, exchange};

suite! {
    Root: [
        an_auth_server_is_asked_as_the_annotations_say,
        errors_cookies_and_redirects_are_rewritten,
        endpoints_are_chosen_by_hash_or_by_speed_and_requests_are_mirrored,
        ports_of_the_configmaps_are_relayed,
    ],
}

const NODE: &str = SingleNodeCluster::NODE_IP;

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

fn an_auth_server_is_asked_as_the_annotations_say(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let port = fixture.echoes("web", &["web"])?[0];
        let (verdict, plain) =
            (format!("http://{NODE}:{port}/verdict"), format!("http://{NODE}:{port}/"));
        fixture.secret("users", json!({"auth": "a:{PLAIN}b"}))?;
        fixture.apply(&[config_map("ask", json!({"X-Verdict": "$http_x_v"}))])?;
        let any = [
            ("n/satisfy", "any"),
            ("n/whitelist-source-range", "127.0.0.2"),
            ("n/auth-type", "basic"),
            ("n/auth-secret", "users"),
            ("n/auth-url", &verdict),
            ("n/auth-response-headers", "X-User"),
        ];
        let snippet = [
            ("n/auth-url", &*verdict),
            (
                "n/auth-snippet",
                "if ($request_uri = /open) { return 200; } if ($uri = /not) { return 200; }",
            ),
            ("n/auth-signin", "https://login.test/"),
            ("n/auth-signin-redirect-param", "back"),
            (
                "n/configuration-snippet",
                "auth_request_set $who $upstream_http_x_user; proxy_set_header X-Who $who;",
            ),
        ];
        fixture.serve(
            &[&edge],
            &[
                fixture.site("any", &any),
                fixture.site("snippet", &snippet),
                fixture
                    .site("map", &[("n/auth-url", &verdict), ("n/auth-proxy-set-headers", "ask")]),
                fixture
                    .site("cached", &[("n/auth-url", &plain), ("n/auth-cache-key", "$http_x_key")]),
            ],
        )?;
        let status = |url: &str, more: &[&str]| edge.ask(url, more).unwrap().status;
        let ways: [&[&str]; 4] =
            [&[], &["--interface", "127.0.0.2"], &["-u", "a:b"], &["-H", "x-verdict: 200"]];
        assert_eq!(ways.map(|way| status("http://any/", way)), [401, 200, 200, 200]);
        let forged =
            edge.ask("http://any/", &["--interface", "127.0.0.2", "-H", "x-user: root"])?;
        assert!(forged.seen()["headers"]["x-user"].is_null());

        assert_eq!(status("http://snippet/open", &[]), 200);
        assert_eq!(
            edge.get("http://snippet/not")?.header("location"),
            Some("https://login.test/?back=http%3A%2F%2Fsnippet%2Fnot")
        );
        let seen =
            edge.ask("http://snippet/a", &["-H", "x-verdict: 200", "-H", "x-who: forged"])?.seen();
        assert_eq!(seen["headers"]["x-who"], "http://snippet/a");
        edge.until("http://map/", &["-H", "x-v: 200"], "web")?;
        assert_eq!(status("http://map/", &["-H", "x-verdict: 200"]), 401);

        // The auth server answers with the status in `x-status`, so only a cached verdict lets that pass.
        let cached = |key: &str, more: &[&str]| {
            edge.ask("http://cached/", &[&["-H", key], more].concat()).unwrap().by()
        };
        let refusing = ["-H", "x-status: 403"];
        assert_eq!(
            [cached("x-key: a", &[]), cached("x-key: a", &refusing), cached("x-key: b", &refusing)],
            ["web", "web", "403"]
        );
        assert_eq!(cached("x-key: a", &[&refusing[..], &["-b", "session=other"]].concat()), "403");
        assert_eq!([cached("x-none: 1", &[]), cached("x-none: 1", &refusing)], ["web", "403"]);
        cached("x-key: c", &["-H", "x-say-cache-control: no-store"]);
        assert_eq!(cached("x-key: c", &refusing), "403");
        Ok(())
    })
}

fn errors_cookies_and_redirects_are_rewritten(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        fixture.echoes("pages", &["pages"])?;
        fixture.apply(&[config_map("headers", json!({"X-Price": "$5\n"}))])?;
        let mut empty = fixture.site("empty", &[("n/default-backend", "pages")]);
        empty["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"] =
            json!("missing");
        let mut moved = fixture.site("moved", &[("n/rewrite-target", "https://new.test/org/$1")]);
        moved["spec"]["rules"][0]["http"]["paths"][0] = json!({"path": "/(.*)", "pathType": "ImplementationSpecific", "backend": crate::edge::backend("web")});
        let rewriting = [
            ("n/proxy-cookie-domain", "inner outer.test"),
            ("n/proxy-cookie-path", r#"/ "/app; Secure""#),
            ("n/proxy-redirect-from", "http://inner/"),
            ("n/proxy-redirect-to", "https://$host/"),
            ("n/custom-headers", "headers"),
            ("n/upstream-vhost", "$service_name.$namespace.svc"),
            ("n/from-to-www-redirect", "true"),
            ("n/limit-rate", "64"),
        ];
        fixture.serve(
            &[&edge],
            &[
                fixture.site(
                    "errors",
                    &[
                        ("n/custom-http-errors", "404,403"),
                        ("n/default-backend", "pages"),
                        ("n/denylist-source-range", "127.0.0.2"),
                    ],
                ),
                fixture.site("plain", &[("n/custom-http-errors", "404")]),
                fixture.site("shop.test", &rewriting),
                empty,
                moved,
            ],
        )?;
        let seen = edge
            .until("http://errors/a?b", &["-H", "x-status: 404", "-H", "accept: text/x"], "pages")?
            .seen();
        let told = [
            "x-code",
            "x-format",
            "x-original-uri",
            "x-ingress-name",
            "x-service-name",
            "x-service-port",
        ];
        assert_eq!(
            told.map(|name| seen["headers"][name].clone()),
            ["404", "text/x", "/a?b", "errors", "web", "80"]
        );
        assert_eq!(seen["target"], "/");
        assert_eq!(
            edge.ask("http://errors/", &["--interface", "127.0.0.2"])?.seen()["headers"]["x-code"],
            "403"
        );
        assert_eq!(edge.ask("http://errors/", &["-H", "x-status: 500"])?.by(), "web");
        assert_eq!(edge.ask("http://plain/", &["-H", "x-status: 404"])?.by(), "404");
        let seen = edge.until("http://empty/a", &[], "pages")?.seen();
        assert_eq!((&seen["target"], &seen["headers"]["x-code"]), (&json!("/a"), &json!("503")));
        assert_eq!(
            edge.get("http://moved/a?b")?.header("location"),
            Some("https://new.test/org/a?b")
        );

        let said = [
            "-H",
            "x-say-set-cookie: a=1; domain=inner; path=/",
            "-H",
            "x-say-location: http://inner/x",
        ];
        let response = eventually("the ConfigMap is read", || {
            let response = edge.ask("http://shop.test/", &said)?;
            ensure!(response.header("x-price") == Some("$5"), "{response:?}");
            Ok(response)
        })?;
        assert_eq!(
            response.header("set-cookie"),
            Some("a=1; domain=outer.test; path=/app; Secure")
        );
        assert_eq!(response.header("location"), Some("https://shop.test/x"));
        assert_eq!(response.seen()["headers"]["host"], format!("web.{}.svc", fixture.space.name));
        let paced =
            edge.ask("http://shop.test/", &["-H", "x-do: mirror", "-d", &"x".repeat(20_000)])?;
        assert_eq!((paced.body.len(), paced.header("content-length")), (20_000, Some("20000")));
        let twin = edge.get("http://www.shop.test/a?b")?;
        assert_eq!((twin.status, twin.header("location")), (308, Some("http://shop.test/a?b")));
        fixture.serve(&[&edge], &[fixture.site("www.shop.test", &[])])?;
        assert_eq!(edge.get("http://www.shop.test/")?.by(), "web");
        Ok(())
    })
}

fn endpoints_are_chosen_by_hash_or_by_speed_and_requests_are_mirrored(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let [first, second] = [(); 2].map(|()| fixture.edge(&[]).unwrap());
        let ports = fixture.echoes("web", &["a", "b", "c", "slow"])?;
        let copies = TcpListener::bind((NODE, 0))?;
        let mirror = format!("http://{}/copy$request_uri", copies.local_addr()?);
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "virtual"}, "spec": {"ports": [{"port": 80}]}});
        let mut by_address = fixture
            .site("virtual", &[("n/service-upstream", "true"), ("connect-timeout", "200ms")]);
        by_address["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["name"] =
            json!("virtual");
        fixture.apply(&[service])?;
        fixture.serve(
            &[&first, &second],
            &[
                fixture.site("hash", &[("n/upstream-hash-by", "$arg_k")]),
                fixture.site(
                    "subset",
                    &[
                        ("n/upstream-hash-by", "$host"),
                        ("n/upstream-hash-by-subset", "true"),
                        ("n/upstream-hash-by-subset-size", "2"),
                    ],
                ),
                fixture.site("fast", &[("n/load-balance", "ewma")]),
                fixture.site(
                    "mirror",
                    &[("n/mirror-target", &mirror), ("n/mirror-host", "copy.test")],
                ),
                by_address,
            ],
        )?;
        let by = |port: u16, host: &str, target: &str| {
            let request = format!(
                "GET {target} HTTP/1.0\r\nHost: {host}\r\nx-do: {}\r\n\r\n",
                if host == "fast" { "dawdle" } else { "" }
            );
            crate::edge::HttpResponse::parse(&exchange(port, request.as_bytes()).unwrap())
                .unwrap()
                .by()
        };
        let spread =
            |port| Vec::from_iter((0..60).map(|key| by(port, "hash", &format!("/?k={key}"))));
        let before = eventually("both have all endpoints", || {
            let before = spread(first.http);
            ensure!(before == spread(second.http) && BTreeSet::from_iter(&before).len() == 4);
            Ok(before)
        })?;
        assert_eq!(BTreeSet::from_iter((0..60).map(|_| by(first.http, "subset", "/"))).len(), 2);
        let slow = (0..60).filter(|_| by(first.http, "fast", "/") == "slow").count();
        assert!(slow < 8, "in turn it would get 15, and it got {slow}");
        fixture.service("web", &[ports[0], ports[1], ports[2], ports[2]])?;
        eventually("only the keys of the removed endpoint move", || {
            let after = spread(first.http);
            ensure!(
                before
                    .iter()
                    .zip(&after)
                    .all(|(old, new)| new != "slow" && (old == new || old == "slow"))
            );
            Ok(())
        })?;

        first.ask("http://mirror/a?b", &["-d", "body"])?.seen();
        let (copy, _) = copies.accept()?;
        let mut reader = BufReader::new(copy);
        let head = Vec::from_iter(
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
        );
        let mut body = [0; 4];
        reader.read_exact(&mut body)?;
        assert!(
            head[0] == "POST /copy/a?b HTTP/1.1"
                && head.contains(&"host: copy.test".to_owned())
                && &body == b"body",
            "{head:?}"
        );

        // The Service has no endpoint. So the edge's 503 would mean that it had not used the Service's address.
        eventually("the Service's address is tried", || {
            ensure!([502, 504].contains(&first.get("http://virtual/")?.status));
            Ok(())
        })
    })
}

fn ports_of_the_configmaps_are_relayed(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let namespace = &fixture.space.name;
        let [tcp, udp] = ["tcp", "udp"].map(|name| format!("{namespace}/{name}"));
        let edge = fixture.edge(&[
            "--tcp-services-configmap",
            &tcp,
            "--udp-services-configmap",
            &udp,
            "--trusted-proxies",
            "127.0.0.1",
        ])?;
        let web = Echo::start(NODE, "web")?;
        let raw = TcpListener::bind((NODE, 0))?;
        let datagrams = UdpSocket::bind((NODE, 0))?;
        fixture.service("web", &[web.port])?;
        fixture.service("raw", &[raw.local_addr()?.port()])?;
        let [plain, proxied, dns] = [(); 3].map(|()| free_port().unwrap());
        fixture.apply(&[
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "dns"}, "spec": {"clusterIP": "None", "ports": [{"port": 53, "protocol": "UDP"}]}}),
            json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
                "metadata": {"name": "dns", "labels": {"kubernetes.io/service-name": "dns"}},
                "ports": [{"port": datagrams.local_addr()?.port(), "protocol": "UDP"}], "endpoints": [{"addresses": [NODE]}],
            }),
            config_map("tcp", json!({plain.to_string(): format!("{namespace}/web:80"), proxied.to_string(): format!("{namespace}/raw:80:PROXY:PROXY"), "1": "web"})),
            config_map("udp", json!({dns.to_string(): format!("{namespace}/dns:53")})),
        ])?;
        let get = || exchange(plain, b"GET / HTTP/1.0\r\n\r\n");
        eventually("the port is relayed", || {
            ensure!(get()?.contains(r#""name":"web""#));
            Ok(())
        })?;
        edge.until_logged(&format!(
            "the key 1 of the ConfigMap {tcp} is not served: write the target as NAMESPACE/SERVICE:PORT"
        ))?;

        let client = UdpSocket::bind("127.0.0.1:0")?;
        datagrams.set_read_timeout(Some(Duration::from_millis(200)))?;
        let mut datagram = [0; 4];
        eventually("a datagram arrives", || {
            client.send_to(b"ping", ("127.0.0.1", dns))?;
            Ok(datagrams.recv(&mut datagram)?)
        })?;
        assert_eq!(&datagram, b"ping");

        let mut stream = TcpStream::connect(("127.0.0.1", proxied))?;
        stream.write_all(b"PROXY TCP4 192.0.2.7 192.0.2.8 1 2\r\nhello\n")?;
        let lines =
            Vec::from_iter(BufReader::new(raw.accept()?.0).lines().take(2).map_while(Result::ok));
        assert!(
            lines[0].starts_with("PROXY TCP4 192.0.2.7 127.0.0.1 ") && lines[1] == "hello",
            "{lines:?}"
        );

        fixture.apply(&[config_map("tcp", json!({}))])?;
        eventually("the port is closed", || {
            ensure!(get().is_err());
            Ok(())
        })
    })
}
