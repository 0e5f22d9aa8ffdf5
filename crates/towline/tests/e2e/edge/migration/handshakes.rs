//! Client certificates, passthrough and verified backends on Ingresses, with certificates made by OpenSSL.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Nginx, Run, SingleNodeCluster, command, free_port, scratch};

use crate::World;
use crate::edge::EdgeFixture;

suite! {
    Root: [client_certificates_guard_the_whole_host, tls_is_passed_through_or_verified, a_secret_of_another_namespace_needs_a_grant],
}

/// Makes two CAs, and certificates whose names say what they are. `old` is of version 1, and `gone` is revoked.
fn certificates(dir: &Path) -> Result<impl Fn(&str) -> String> {
    let script = r#"
        set -e
        key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        for ca in ca other; do openssl req -x509 $key -keyout $ca.key -out $ca.crt -subj /CN=$ca; done
        echo extendedKeyUsage=clientAuth > extensions
        issue() {
            openssl req $key -keyout $1.key -subj "/O=Shop, Inc/CN=$1" | openssl x509 -req -CA $2.crt -CAkey $2.key -out $1.crt $3 $4
        }
        issue old ca
        for name in good gone; do issue $name ca -extfile extensions; done
        issue stranger other -extfile extensions
        issue forged other
        touch index; printf '[ca]\ndefault_ca=d\n[d]\ndatabase=index\ndefault_md=sha256\n' > conf
        sign="openssl ca -config conf -keyfile ca.key -cert ca.crt"
        $sign -revoke gone.crt; $sign -gencrl -crldays 1 -out ca.crl
    "#;
    command("sh").args(["-c", script]).current_dir(dir).ok()?;
    let dir = dir.to_owned();
    Ok(move |name: &str| dir.join(name).display().to_string())
}

fn client_certificates_guard_the_whole_host(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let dir = scratch("clients")?;
        let file = certificates(dir.path())?;
        let read = |name| fs::read_to_string(file(name)).unwrap();
        fixture.echoes("web", &["web"])?;
        fixture.secret("cas", json!({"ca.crt": read("ca.crt"), "ca.crl": read("ca.crl")}))?;
        fixture.secret("others", json!({"ca.crt": read("other.crt")}))?;
        let secret = ("n/auth-tls-secret", &*format!("{}/cas", fixture.space.name));
        fixture.serve(
            &[&edge],
            &[
                fixture
                    .site("strict", &[secret, ("n/auth-tls-pass-certificate-to-upstream", "true")]),
                fixture.object("beside", &[], crate::edge::rules(&["strict Prefix /beside web"])),
                fixture.site(
                    "optional",
                    &[
                        secret,
                        ("n/auth-tls-verify-client", "optional"),
                        ("n/auth-tls-error-page", "https://help.test/"),
                    ],
                ),
                fixture.site("named", &[secret, ("n/auth-tls-match-cn", "CN=(old|gone)")]),
                fixture.site("other", &[("n/auth-tls-secret", "others")]),
                fixture.site("open", &[]),
            ],
        )?;
        let ask = |url: &str, name: &str, more: &[&str]| {
            let [certificate, key] = ["crt", "key"].map(|end| file(&format!("{name}.{end}")));
            let shown = ["--cert", &certificate, "--key", &key];
            edge.ask(
                url,
                &[&["-k"][..], if name.is_empty() { &[][..] } else { &shown }, more].concat(),
            )
            .unwrap()
        };
        edge.until("https://other/", &["-k"], "400")?;
        let clients = ["good", "old", "", "stranger", "forged", "gone"];
        for more in [&[][..], &["--tls-max", "1.2"]] {
            for (url, expected) in [
                ("https://strict/", [200, 200, 400, 400, 400, 400]),
                ("https://strict/beside", [200, 200, 400, 400, 400, 400]),
                ("https://optional/", [200, 200, 200, 302, 302, 302]),
                ("https://named/", [403, 200, 400, 400, 400, 400]),
            ] {
                assert_eq!(
                    clients.map(|name| ask(url, name, more).status),
                    expected,
                    "{url} {more:?}"
                );
            }
        }
        let headers = &ask("https://strict/", "good", &[]).seen()["headers"];
        assert_eq!(
            [
                &headers["ssl-client-verify"],
                &headers["ssl-client-subject-dn"],
                &headers["ssl-client-issuer-dn"]
            ],
            ["SUCCESS", r"CN=good,O=Shop\, Inc", "CN=ca"]
        );
        assert!(
            headers["ssl-client-cert"]
                .as_str()
                .unwrap()
                .starts_with("-----BEGIN%20CERTIFICATE-----%0A")
        );
        let forged = [
            "-H",
            "ssl-client-verify: SUCCESS",
            "-H",
            "ssl-client-subject-dn: CN=root",
            "-H",
            "ssl-client-cert: x",
        ];
        let headers = &ask("https://optional/", "", &forged).seen()["headers"];
        assert_eq!(
            [
                &headers["ssl-client-verify"],
                &headers["ssl-client-subject-dn"],
                &headers["ssl-client-cert"]
            ],
            [&json!("NONE"), &json!(null), &json!(null)]
        );

        // A handshake with another host, or none at all, opens nothing.
        let strict = ["-H", "host: strict"];
        assert_eq!(
            [
                ask("https://open/", "good", &strict),
                ask("https://other/", "stranger", &strict),
                ask("http://strict/", "", &[])
            ]
            .map(|it| it.status),
            [421, 400, 400]
        );
        Ok(())
    })
}

fn tls_is_passed_through_or_verified(world: &World) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let dir = scratch("backends")?;
        let file = certificates(dir.path())?;
        let read = |path: &dyn AsRef<Path>| fs::read_to_string(path).unwrap();
        let server = format!(
            r#"ssl_client_certificate {}; ssl_verify_client optional; return 200 '{{"name": "nginx", "client": "$ssl_client_verify"}}';"#,
            file("ca.crt")
        );
        let node = SingleNodeCluster::NODE_IP;
        let nginx = Nginx::start(node, free_port()?, "", "", &server)?;
        fixture.echoes("web", &["web"])?;
        fixture.service("secure", &[nginx.port])?;
        fixture.secret("right", json!({"ca.crt": read(&nginx.tls.ca()), "tls.crt": read(&file("good.crt")), "tls.key": read(&file("good.key"))}))?;
        fixture.secret("wrong", json!({"ca.crt": read(&file("other.crt"))}))?;
        let site = |name: &str, annotations: &[(&str, &str)]| {
            fixture.object(
                name,
                &[annotations, &[("n/backend-protocol", "HTTPS")]].concat(),
                crate::edge::rules(&[&format!("{name} Prefix / secure")]),
            )
        };
        let verified = |secret, name| {
            [
                ("n/proxy-ssl-secret", secret),
                ("n/proxy-ssl-verify", "on"),
                ("n/proxy-ssl-name", name),
            ]
        };
        fixture.serve(
            &[&edge],
            &[
                site(
                    "through",
                    &[("n/ssl-passthrough", "true"), ("n/denylist-source-range", "127.0.0.2")],
                ),
                site(
                    "guarded",
                    &[("n/ssl-passthrough", "true"), ("n/auth-url", "http://auth.test/")],
                ),
                site(
                    "denying",
                    &[("n/ssl-passthrough", "true"), ("n/server-snippet", "deny all;")],
                ),
                site("shared", &[("n/ssl-passthrough", "true")]),
                fixture.object(
                    "admin",
                    &[("n/whitelist-source-range", "127.0.0.2")],
                    crate::edge::rules(&["shared Prefix /admin web"]),
                ),
                site("verified", &verified("right", node)),
                site("misnamed", &verified("right", "other.test")),
                site("untrusted", &verified("wrong", node)),
                site("unverified", &[("n/proxy-ssl-secret", "right")]),
            ],
        )?;
        // Only a handshake with nginx itself can show it this certificate.
        let [certificate, key] = ["good.crt", "good.key"].map(&file);
        let shown = ["-k", "--cert", &certificate, "--key", &key];
        assert_eq!(edge.until("https://through/", &shown, "nginx")?.seen()["client"], "SUCCESS");
        assert!(edge.ask("https://through/", &["-k", "--interface", "127.0.0.2"]).is_err());
        assert_eq!(edge.get("http://through/")?.status, 308);
        assert_eq!(edge.ask("https://guarded/", &["-k"])?.status, 503);
        fixture.events("guarded", &["no guard but the address lists"])?;
        assert_eq!(edge.ask("https://denying/", &["-k"])?.status, 503);
        edge.until("https://shared/admin", &["-k"], "403")?;
        fixture.events("shared", &["is not passed through"])?;

        for host in ["verified", "unverified"] {
            assert_eq!(
                edge.until(&format!("http://{host}/"), &[], "nginx")?.seen()["client"],
                "SUCCESS"
            );
        }
        edge.until("http://misnamed/", &[], "502")?;
        edge.until("http://untrusted/", &[], "502").map(drop)
    })
}

fn a_secret_of_another_namespace_needs_a_grant(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let owner = fixture.in_new_namespace()?;
        fixture.echoes("web", &["web"])?;
        owner.secret("users", json!({"auth": "a:{PLAIN}b"}))?;
        let secret = format!("{}/users", owner.space.name);
        fixture.serve(
            &[&edge],
            &[fixture.site("shop", &[("n/auth-type", "basic"), ("n/auth-secret", &secret)])],
        )?;
        assert_eq!(edge.ask("http://shop/", &["-u", "a:b"])?.status, 503);
        fixture.events("shop", &["add a ReferenceGrant there"])?;
        let grant = |name: &str| {
            json!({
                "apiVersion": "gateway.networking.k8s.io/v1beta1", "kind": "ReferenceGrant", "metadata": {"name": "users"},
                "spec": {
                    "from": [{"group": "networking.k8s.io", "kind": "Ingress", "namespace": fixture.space.name}],
                    "to": [{"group": "", "kind": "Secret", "name": name}],
                },
            })
        };
        owner.apply(&[grant("users")])?;
        edge.until("http://shop/", &["-u", "a:b"], "web")?;
        assert_eq!(edge.get("http://shop/")?.status, 401);
        owner.apply(&[grant("others")])?;
        edge.until("http://shop/", &["-u", "a:b"], "503").map(drop)
    })
}
