//! What users of ingress-nginx rely on, beyond what the comparison with nginx covers.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use serde_json::json;
use towline_testkit::{
    Nginx, Process, Run, SingleNodeCluster, command, free_port, listening, programs, scratch,
};

use crate::edge::{EdgeFixture, HttpResponse, exchange, rules};
use crate::{World, assert_says};

suite! {
    Root: [
        guards_and_rewrites_mean_what_they_did,
        an_auth_server_hears_the_truth_also_through_the_edge,
        two_sticky_applications_of_one_host_each_stay_put,
        old_certificates_and_ciphers_are_served,
        a_target_reaches_the_backend_as_it_was_spelt,
    ],
}

const BASIC: [(&str, &str); 2] = [("n/auth-type", "basic"), ("n/auth-secret", "users")];

fn guards_and_rewrites_mean_what_they_did(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let defaults = fixture.in_new_namespace()?;
        let edge = fixture.edge(&[])?;
        let with_default = fixture.edge(&["--settings-namespace", &defaults.space.name])?;
        let auth_url = format!(
            "http://{}:{}/verdict",
            SingleNodeCluster::NODE_IP,
            fixture.echoes("web", &["web"])?[0]
        );
        fixture.secret("users", json!({"auth": "a:{PLAIN}b"}))?;
        let guard = [("n/use-regex", "true"), ("n/whitelist-source-range", "192.0.2.0/24")];
        let solver =
            |host| format!("{host} ImplementationSpecific /.well-known/acme-challenge/t web");
        fixture.serve(
            &[&edge, &with_default],
            &[
                fixture.site("shop", &[]),
                fixture.object("admin", &guard, rules(&["shop Prefix /admin web"])),
                fixture.site("empty", &[("n/whitelist-source-range", "")]),
                fixture.site("same", &[("n/rewrite-target", "/")]),
                fixture.object("basic", &BASIC, rules(&["basic Prefix / web", &solver("basic")])),
                fixture.object("solver", &[], rules(&[&solver("same")])),
                fixture.object(
                    "moved",
                    &[("n/permanent-redirect", "https://new.test/")],
                    json!({"rules": [{"host": "moved"}]}),
                ),
            ],
        )?;
        for (url, status) in [
            ("shop/", 200),
            ("shop/Admin", 403),
            ("shop/admin.php", 403),
            ("empty/", 503),
            ("basic/", 401),
            ("basic/.well-known/acme-challenge/t", 200),
            ("basic/.well-known/acme-challenge/other", 401),
            ("moved/a", 301),
        ] {
            assert_eq!(edge.get(&format!("http://{url}"))?.status, status, "{url}");
        }
        fixture.events("empty", &["whitelist-source-range is empty"])?;
        assert_eq!(
            edge.get("http://same/static/app.js?v=1")?.seen()["target"],
            "/static/app.js?v=1"
        );
        assert_eq!(
            edge.ask("http://basic/", &["-u", "a:b"])?.seen()["headers"].get("authorization"),
            None
        );

        let mut settings = defaults.site("settings", &[("n/auth-url", &auth_url)]);
        settings["spec"]["ingressClassName"].take();
        defaults.apply(&[settings])?;
        with_default.until("http://same/", &[], "401")?;
        assert_eq!(with_default.get("http://same/.well-known/acme-challenge/t")?.by(), "web");
        Ok(())
    })
}

fn an_auth_server_hears_the_truth_also_through_the_edge(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("web", &["web"])?;
        let url = format!("http://localhost:{}/verdict", edge.http);
        let auth = [
            ("n/auth-url", &*url),
            ("n/auth-method", "POST"),
            ("n/auth-response-headers", "X-User, X-Asked, Authorization"),
        ];
        fixture.serve(
            &[&edge],
            &[
                fixture.site("localhost", &[]),
                fixture.site("shop", &[]),
                fixture.object("private", &auth, rules(&["shop Prefix /private web"])),
            ],
        )?;
        let sent = ["-u", "a:b", "-H", "x-verdict: 200", "-H", "X-Original-URI: /public"];
        let headers = &edge.ask("http://shop/private", &sent)?.seen()["headers"];
        assert_eq!(
            [&headers["x-user"], &headers["x-asked"], &headers["authorization"]],
            [&json!("http://shop/private"), &json!("/private Basic YTpi"), &json!(null)]
        );
        // Some applications would serve the path in this header.
        for url in ["/private", "http://shop/private", "http://other//private"] {
            let seen = edge.ask("http://shop/", &["-H", &format!("X-Original-URL: {url}")])?.seen();
            assert_eq!(seen["headers"].get("x-original-url"), None, "{url}");
        }
        Ok(())
    })
}

fn two_sticky_applications_of_one_host_each_stay_put(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let dir = scratch("cookies")?;
        fixture.echoes("web", &["a1", "a2", "a3"])?;
        fixture.echoes("other", &["b1", "b2", "b3"])?;
        for (host, annotation, path) in [
            ("nginx", ("n/affinity", "cookie"), "Path=/a;"),
            ("own", ("sticky", "true"), "Path=/;"),
        ] {
            let both = [format!("{host} Prefix /a web"), format!("{host} Prefix /b other")];
            fixture.serve(
                &[&edge],
                &[fixture.object(host, &[annotation], rules(&[&both[0], &both[1]]))],
            )?;
            let url = |path| format!("http://{host}{path}");
            let jar = dir.path().join(host).display().to_string();
            assert_says(edge.get(&url("/a"))?.header("set-cookie").unwrap(), path);
            let ask = |path| Ok(edge.ask(&url(path), &["-b", &jar, "-c", &jar])?.by());
            let reached =
                ["/a", "/b"].repeat(6).into_iter().map(ask).collect::<Result<BTreeSet<_>>>()?;
            assert_eq!(reached.len(), 2, "{reached:?}");
        }
        Ok(())
    })
}

fn old_certificates_and_ciphers_are_served(world: &World) -> Result<()> {
    const CIPHERS: [&str; 5] = [
        "HIGH",
        "ECDHE-RSA-AES128-SHA256",
        "AES256-SHA",
        "AES128-GCM-SHA256",
        "DHE-RSA-AES128-SHA",
    ];
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let dir = scratch("old")?;
        let openssl = |arguments: &str| {
            command("openssl").args(arguments.split(' ')).current_dir(dir.path()).ok()
        };
        openssl("req -new -newkey rsa:2048 -nodes -subj /CN=old -keyout key -out request")?;
        openssl("x509 -req -in request -signkey key -out certificate")?;
        openssl("genpkey -genparam -algorithm DH -pkeyopt group:ffdhe2048 -out group")?;
        assert_says(&openssl("x509 -in certificate -noout -text")?, "Version: 1 ");
        let [certificate, key] = ["certificate", "key"].map(|name| dir.path().join(name));
        let mut backends = Vec::new();
        let mut ingresses = Vec::new();
        for (number, cipher) in CIPHERS.iter().enumerate() {
            let name = format!("old{number}");
            let port = free_port()?;
            let host = SingleNodeCluster::NODE_IP;
            let version = if number == 0 { "-tls1_3" } else { "-tls1_2" };
            let arguments = format!(
                "s_server -www -accept {host}:{port} -cert certificate -key key -dhparam group {version} -cipher {cipher}"
            );
            let mut server = command(programs::openssl()?);
            server
                .args(arguments.split(' '))
                .env("OPENSSL_CONF", "/dev/null")
                .current_dir(dir.path());
            let mut server = Process::start(&mut server, &dir.path().join(&name))?;
            listening(&mut server, host, port)?;
            backends.push(server);
            fixture.service(&name, &[port])?;
            ingresses.push(fixture.object(
                &name,
                &[("n/backend-protocol", "HTTPS")],
                rules(&[&format!("{name} Prefix / {name}")]),
            ));
        }
        let nginx = Nginx::start(
            SingleNodeCluster::NODE_IP,
            free_port()?,
            "",
            "",
            "return 200 $ssl_cipher;",
        )?;
        fixture.service("nginx", &[nginx.port])?;
        let pem = |file| std::fs::read_to_string(file).unwrap();
        fixture.secret("old", json!({"tls.crt": pem(&certificate), "tls.key": pem(&key)}))?;
        let annotations = [("n/backend-protocol", "AUTO_HTTP"), ("n/ssl-redirect", "false")];
        let mut auto = fixture.object("auto", &annotations, rules(&["old Prefix / nginx"]));
        auto["spec"]["tls"] = json!([{"hosts": ["old"], "secretName": "old"}]);
        fixture.echoes("web", &["web"])?;
        fixture.serve(&[&edge], &[ingresses, vec![auto]].concat())?;
        for (number, cipher) in CIPHERS.iter().enumerate() {
            assert_says(
                &edge.get(&format!("http://old{number}/"))?.body,
                &format!("Cipher is {}", if number == 0 { "TLS_" } else { cipher }),
            );
        }
        assert_says(
            &edge.ask("https://old/", &["--cacert", &certificate.to_string_lossy()])?.body,
            "TLS_",
        );
        assert_says(&edge.get("http://old/")?.body, "plain HTTP request");
        Ok(())
    })
}

fn a_target_reaches_the_backend_as_it_was_spelt(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let port = free_port()?;
        let server = format!(
            "server {{ listen {}:{port}; return 200 \"[$request_uri]\"; }}",
            SingleNodeCluster::NODE_IP
        );
        let _backend = Nginx::start("127.0.0.1", free_port()?, "", &server, "")?;
        fixture.echoes("web", &["web"])?;
        fixture.service("plain", &[port])?;
        let guarded = fixture.object(
            "admin",
            &[("allow-from", "192.0.2.1")],
            rules(&["shop Prefix /a`b plain"]),
        );
        fixture.serve(
            &[&edge],
            &[fixture.object("shop", &[], rules(&["shop Prefix / plain"])), guarded],
        )?;
        let request = |target: &[u8], more: &[u8]| {
            [b"GET ", target, b" HTTP/1.1\r\nHost: shop\r\n", more, b"\r\n"].concat()
        };
        let targets: [&[u8]; 4] = [br#"/q?j={"a":1}"#, b"/caf\xe9?\xe9", b"/`a`/<b>", b"/q?%22\""];
        let pipelined = [
            targets.map(|target| request(target, b"")).concat(),
            request(b"/", b"Connection: close\r\n"),
        ];
        let answers = exchange(edge.http, &pipelined.concat())?;
        for target in targets {
            assert_says(&answers, &format!("[{}]", String::from_utf8_lossy(target)));
        }
        let refused = exchange(edge.http, &request(b"/a`b", b"Connection: close\r\n"))?;
        assert_eq!(HttpResponse::parse(&refused)?.status, 403);

        for (origin, version) in
            [("http://shop/", "--http2-prior-knowledge"), ("https://shop/", "--http2")]
        {
            let curl = |target: &[u8]| {
                let mut curl = edge.curl(origin, &[version, "--insecure"]);
                let output =
                    curl.arg("--request-target").arg(OsStr::from_bytes(target)).output()?;
                anyhow::Ok(String::from_utf8_lossy(&output.stdout).into_owned())
            };
            for target in targets {
                let answer = curl(target)?;
                assert_says(&answer, "HTTP/2 200");
                assert_says(&answer, &format!("[{}]", String::from_utf8_lossy(target)));
            }
            assert_says(&curl(b"/a`b")?, "HTTP/2 403");
        }
        Ok(())
    })
}
