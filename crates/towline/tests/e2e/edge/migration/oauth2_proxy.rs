//! A real oauth2-proxy guards a site, with the two Ingresses of its guide for ingress-nginx.

use anyhow::Result;
use serde_json::json;
use towline_testkit::{
    OidcProvider, Process, Run, SingleNodeCluster, command, free_port, listening, programs, scratch,
};

use crate::edge::{EdgeFixture, HttpResponse, rules};
use crate::{World, assert_says};

suite! {
    Root: [people_sign_in_at_their_provider_and_programs_by_password],
}

fn people_sign_in_at_their_provider_and_programs_by_password(world: &World) -> Result<()> {
    let program = programs::oauth2_proxy()?;
    EdgeFixture::shared(world, |fixture| {
        let dir = scratch("oauth2")?;
        let port = free_port()?;
        let provider = OidcProvider::start(&["https://localhost/oauth2/callback"])?;
        let (_files, ca) = fixture.certificate("site", "localhost")?;
        // `$host` has no port, so the edge must be where HTTPS is by default.
        let variables = [("SSL_CERT_FILE", &*ca), ("TOWLINE_NGINX_CONFIGMAP", "none")];
        let edge = fixture.edge_at([free_port()?, 443], &[], &variables)?;
        std::fs::write(
            dir.path().join("users"),
            command("htpasswd").args(["-niB", "robot"]).run_with("secret")?.ok()?.trim(),
        )?;
        std::fs::write(dir.path().join("no-secret"), "")?;
        let mut proxy = command(program);
        proxy.current_dir(dir.path()).env("OAUTH2_PROXY_COOKIE_SECRET", "0123456789abcdef").args([
            &format!("--http-address={}:{port}", SingleNodeCluster::NODE_IP),
            &format!("--oidc-issuer-url={}", provider.address()?["url"].as_str().unwrap()),
            &format!("--provider-ca-file={}", provider.ca().display()),
        ]);
        proxy.args(
            "--provider=oidc --client-id=towline-cli --client-secret-file=no-secret --code-challenge-method=S256 \
            --email-domain=* --upstream=file:///dev/null --reverse-proxy --set-xauthrequest \
            --set-authorization-header --htpasswd-file=users"
                .split(' '),
        );
        let mut proxy = Process::start(&mut proxy, &dir.path().join("log"))?;
        listening(&mut proxy, SingleNodeCluster::NODE_IP, port)?;
        fixture.service("oauth2-proxy", &[port])?;
        fixture.echoes("web", &["web"])?;
        let annotations = [
            ("n/auth-url", "https://$host/oauth2/auth"),
            ("n/auth-signin", "https://$host/oauth2/start?rd=$escaped_request_uri"),
            ("n/auth-response-headers", "Authorization, X-Auth-Request-User, X-Auth-Request-Email"),
        ];
        let mut ingresses = [
            fixture.site("localhost", &annotations),
            fixture.object("oauth2-proxy", &[], rules(&["localhost Prefix /oauth2 oauth2-proxy"])),
        ];
        ingresses.iter_mut().for_each(|one| {
            one["spec"]["tls"] = json!([{"hosts": ["localhost"], "secretName": "site"}])
        });
        fixture.serve(&[&edge], &ingresses)?;

        let ask = |more: &[&str]| {
            edge.ask("https://localhost/a?b=c&d", &[&["--cacert", &ca], more].concat())
        };
        let forged = ["-H", "X-Auth-Request-User: root"];
        assert_says(
            ask(&forged)?.header("location").unwrap(),
            "https://localhost/oauth2/start?rd=%2Fa%3Fb%3Dc%26d",
        );
        assert_eq!(ask(&["-u", "robot:wrong"])?.status, 302);
        assert_eq!(
            ask(&["-u", "robot:secret", forged[0], forged[1]])?.seen()["headers"]["x-auth-request-user"],
            "robot"
        );

        // Follows redirects as a browser does, and returns the last page and its URL.
        let browse = |url: &str, form: &[&str]| {
            let mut curl = command("curl");
            curl.current_dir(dir.path())
                .args("-sSLk -b jar -c jar -w \n%{url_effective}".split(' '));
            let all = curl.args(form).arg(url).ok()?;
            let (page, url) = all.rsplit_once('\n').unwrap();
            anyhow::Ok((page.to_owned(), url.to_owned()))
        };
        let (_, login) = browse("https://localhost/a?b=c&d", &[])?;
        let (_, consent) = browse(&login, &["-d", "prompt=login&login=ann&password=any"])?;
        let (body, end) = browse(&consent, &["-d", "prompt=consent"])?;
        assert_eq!(end, "https://localhost/a?b=c&d", "{body}\n{}", proxy.log());
        let headers = &HttpResponse { status: 200, head: Vec::new(), body }.seen()["headers"];
        assert_eq!(headers["x-auth-request-email"], "ann@example.com");
        assert_says(headers["authorization"].as_str().unwrap(), "Bearer ey");
        Ok(())
    })
}
