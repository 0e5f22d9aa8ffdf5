//! Ingresses, and what `towline edge convert` makes of them, answer the same requests alike.

use std::collections::BTreeSet;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use towline_kube::manifest;
use towline_testkit::{Run, command};

use crate::edge::{EdgeFixture, Front, HttpResponse, backend, rules};
use crate::{World, binary};

suite! {
    Conformance: [converted_ingresses_answer_seeded_requests_alike],
}

const REQUESTS: usize = 600;
const HOSTS: [&str; 18] = [
    "closed.test",
    "b.secure.test",
    "bunker.test",
    "shop.test",
    "shop.test",
    "www.shop.test",
    "api.test",
    "api.test",
    "secure.test",
    "admin.test",
    "office.test",
    "a.wild.test",
    "a.b.wild.test",
    "moved.test",
    "cors.test",
    "canary.test",
    "team.test",
    "unknown.test",
];
const PATHS: [&str; 22] = [
    "/cart;x",
    "/cart%2Fx",
    "/",
    "/cart",
    "/cart/",
    "/cart/1",
    "/carton",
    "/Cart",
    "/exact",
    "/exact/",
    "/img",
    "/images/a.png",
    "/v1",
    "/v1/users?a=b&c",
    "/V1/users",
    "/v2/items/7",
    "/v2/items/x",
    "/a/../cart",
    "//cart",
    "/c%61rt",
    "/team/x",
    "/public/a",
];
const FLAGS: [&[&str]; 12] = [
    &["--http2-prior-knowledge"],
    &[],
    &[],
    &["--user", "ada:sesame"],
    &["--interface", "127.0.0.9"],
    &["--header", "Origin: https://app.test"],
    &[
        "--request",
        "OPTIONS",
        "--header",
        "Origin: https://app.test",
        "--header",
        "Access-Control-Request-Method: PUT",
    ],
    &["--header", "x-canary: always"],
    &["--cookie", "beta=always"],
    &["--data", "a body that is longer than the limit of one of the routes"],
    &["--header", "X-Forwarded-For: 192.0.2.1", "--header", "x_under: 1"],
    &["--request", "DELETE"],
];

fn ingresses(fixture: &EdgeFixture<'_>) -> Vec<Value> {
    let mut secure = fixture.object("secure", &[], rules(&["secure.test Prefix / web"]));
    secure["spec"]["tls"] = json!([{"hosts": ["secure.test"], "secretName": "secure"}, {"hosts": ["*.secure.test"], "secretName": "wild"}]);
    let shop = [
        "shop.test Prefix / web",
        "shop.test Prefix /cart cart",
        "shop.test Exact /exact cart",
        "shop.test ImplementationSpecific /im api",
    ];
    vec![
        secure,
        fixture.object(
            "covered",
            &[("basic-auth-secret", "users"), ("auth-exempt-paths", "/im")],
            rules(&["b.secure.test Prefix / web", "b.secure.test ImplementationSpecific /im api"]),
        ),
        fixture.object(
            "closed",
            &[("allow-from", "nobody")],
            rules(&["closed.test Prefix /cart web"]),
        ),
        fixture.object("open", &[], rules(&["closed.test Prefix / web"])),
        fixture.object(
            "shop",
            &[
                ("aliases", "www.shop.test"),
                ("response-header.x-shop", "1"),
                ("max-body-size", "20"),
            ],
            rules(&shop),
        ),
        fixture.object(
            "api",
            &[
                ("n/use-regex", "true"),
                ("n/rewrite-target", "/inner/$2"),
                ("n/x-forwarded-prefix", "/v"),
            ],
            rules(&[
                "api.test ImplementationSpecific /v1(/|$)(.*) api",
                "api.test ImplementationSpecific /v2/(items)/([0-9]+) cart",
            ]),
        ),
        fixture.object(
            "admin",
            &[("n/auth-type", "basic"), ("n/auth-secret", "users"), ("n/app-root", "/cart")],
            rules(&["admin.test Prefix / web"]),
        ),
        fixture.object("public", &[], rules(&["admin.test Prefix /public cart"])),
        fixture.object(
            "office",
            &[("n/whitelist-source-range", "127.0.0.9/32"), ("n/upstream-vhost", "inner")],
            rules(&["office.test Prefix / web"]),
        ),
        fixture.object(
            "wild",
            &[("methods", "GET,POST")],
            rules(&["*.wild.test Prefix /cart cart"]),
        ),
        fixture.object(
            "moved",
            &[("n/permanent-redirect", "https://shop.test/new")],
            rules(&["moved.test Prefix / web"]),
        ),
        fixture.object(
            "cors",
            &[("n/enable-cors", "true"), ("n/cors-allow-origin", "https://app.test")],
            rules(&["cors.test Prefix / api"]),
        ),
        fixture.object(
            "stable",
            &[("n/proxy-read-timeout", "5")],
            rules(&["canary.test Prefix / web"]),
        ),
        fixture.object(
            "canary",
            &[
                ("n/canary", "true"),
                ("n/canary-by-header", "x-canary"),
                ("n/canary-by-cookie", "beta"),
            ],
            rules(&["canary.test Prefix / cart"]),
        ),
        fixture.object(
            "bunker",
            &[
                ("b/USE_GZIP", "yes"),
                ("b/ALLOWED_METHODS", "GET|POST"),
                ("b/BLACKLIST_URI", "^/cart ^/v{1,2}2"),
                ("b/BLACKLIST_IGNORE_URI", "^/carton"),
                ("b/REDIRECT_FROM_1", "/im"),
                ("b/REDIRECT_TO_1", "https://img.test/"),
                ("b/USE_ANTIBOT", "no"),
                ("b/COOKIE_FLAGS", "* HttpOnly"),
                ("b/USE_BROTLI", "yes"),
            ],
            rules(&["bunker.test Prefix / web"]),
        ),
        fixture.object("fallback", &[], json!({"defaultBackend": backend("api")})),
    ]
}

/// Returns all of a response that does not depend on the time, the connection or the listener's port.
fn outcome(response: &HttpResponse) -> Value {
    let varies = |line: &&String| {
        ["date:", "content-length:", "x-request-id:"].iter().any(|name| line.starts_with(name))
    };
    let head = BTreeSet::from_iter(response.head.iter().filter(|line| !varies(line)));
    let mut seen: Value = response.body.parse().unwrap_or_default();
    if let Some(headers) = seen["headers"].as_object_mut() {
        headers.retain(|name, _| !["x-request-id", "x-forwarded-port"].contains(&name.as_str()));
        seen["port"].take();
    }
    json!({"head": head, "seen": seen})
}

fn converted_ingresses_answer_seeded_requests_alike(world: &World) -> Result<()> {
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        for name in ["web", "cart", "api"] {
            fixture.echoes(name, &[name])?;
        }
        let (_files, ca) = fixture.certificate("secure", "secure.test")?;
        let (_wild_files, wild_ca) = fixture.certificate("wild", "*.secure.test")?;
        fixture.secret(
            "users",
            json!({"auth": command("htpasswd").args(["-nim", "ada"]).run_with("sesame")?.ok()?}),
        )?;
        let team = fixture.in_new_namespace()?;
        team.echoes("web", &["team"])?;
        team.serve(&[&edge], &[team.object("team", &[], rules(&["team.test Prefix /team web"]))])?;
        fixture.serve(&[&edge], &ingresses(fixture))?;

        let class = &fixture.class;
        let arguments = format!(
            "edge convert --class {class} --gateway-class {class} --gateway {class}/main --nginx-configmap none"
        );
        let printed = fixture.space.via.command(binary()).args(arguments.split(' ')).ok()?;
        let mut objects = manifest::values("converted", &printed)?;
        let (own, front) = fixture.gateway(&edge, "main", json!([]));
        objects[0]["spec"]["addresses"] = own["spec"]["addresses"].clone();
        fixture.until_policies_are_known()?;
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        fixture.space.via.kubectl("apply -f -").run_with(&list.to_string())?.ok()?;
        for object in &objects {
            let [kind, namespace, name] =
                [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]]
                    .map(|text| text.as_str().unwrap());
            let owner = if namespace == class { fixture } else { &team };
            owner.until_status(&format!("{kind}/{name}"), &["Accepted=True"])?;
        }

        let mut random = Rng::with_seed(21);
        let mut statuses = BTreeSet::new();
        let mut differences = Vec::new();
        for _ in 0..REQUESTS {
            let host = random.choice(HOSTS).unwrap();
            let scheme =
                if host.ends_with("secure.test") && random.bool() { "https" } else { "http" };
            let url = format!("{scheme}://{host}{}", random.choice(PATHS).unwrap());
            let flags = [
                random.choice(FLAGS).unwrap(),
                &["--cacert", if host == "secure.test" { &ca } else { &wild_ca }],
            ]
            .concat();
            let ask = |front: &Front| front.ask(&url, &flags);
            let (before, after) = (ask(&edge)?, ask(&front)?);
            statuses.insert(before.status);
            let [before, after] = [before, after].map(|response| outcome(&response));
            if before != after {
                differences.push(format!("{url} {flags:?}\n  {before}\n  {after}"));
            }
        }
        assert!(
            differences.is_empty(),
            "{} differ:\n{}\n{printed}",
            differences.len(),
            differences.join("\n")
        );
        assert!(
            statuses.is_superset(&[200, 204, 301, 308, 400, 401, 403, 413, 503].into()),
            "{statuses:?}"
        );
        Ok(())
    })
}
