//! The same seeded requests to the edge and to nginx, for the same seeded Ingresses.

use std::collections::BTreeMap;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use towline_testkit::{Nginx, SingleNodeCluster, free_port, scratch};

use super::reference::{Ingress, NginxSetup, Rule};
use crate::World;
use crate::edge::{EdgeFixture, HttpResponse, backend, exchange};

suite! {
    Root: [a_sample_is_answered_as_nginx_answers_it],
    Conformance: [the_edge_answers_as_nginx_does_under_the_rules_of_ingress_nginx],
}

const HOSTS: usize = 150;
pub(super) const SERVICES: [&str; 3] = ["web", "api", "files"];
const PATHS: &str =
    "/ / / /a /a /a/ /a/b /A /ab /a.b /admin /admin /admin/open /.well-known/acme-challenge/t";
const PATTERNS: &str = r"/a(/|$)(.*) /v[0-9]+ /a/.*\.css /admin$ /(x|y)/(.*) /(.*) /admin|/secret";
const TARGETS: &str = "/ /a /a/ /$1 /$2 /new/$2 /new?from=$1 /$2?";
const STARTS: &str = "/ / /a /a /A /a/ /a/b /a/B /ab /a.b /aXb /admin /admin /Admin /admin/open /v1 /V22 \
    /x/ /y/a /x/secret /.well-known/acme-challenge/t //a /%61dmin /a/../admin /a//../admin /a%2Fb";
const ENDS: &str =
    "|||||/|/c|/c/d.css|.php|x|?q=1|/e?q=%2F&r|/a%20b|/%C3%A9|/50%25|//f|%2Fg|;h|%0A";
const HEADERS: &str = "X-Forwarded-For: 192.0.2.9|X-Forwarded-Host: forged|X-Forwarded-Proto: https|\
    X-Scheme: https|X-Real-IP: 192.0.2.9|X-Role: forged|X_Role: forged|X.Dot: 1|Proxy: forged|Cookie: a=b|\
    X-Original-Forwarded-For: forged|X-Say-X-Role: admin|Origin: https://app.test|Origin: https://other.test";

pub(super) fn one_of(random: &mut Rng, all: &'static str, separator: char) -> &'static str {
    random.choice(Vec::from_iter(all.split(separator))).unwrap()
}

fn ingress(random: &mut Rng, name: String, auth_url: &str, has_patterns: bool) -> Ingress {
    let target = one_of(random, TARGETS, ' ');
    // Each group of annotations has its probability in percent.
    let groups: [(u8, &[(&'static str, &str)]); 13] = [
        (if has_patterns { 35 } else { 0 }, &[("use-regex", "true")]),
        (if has_patterns { 40 } else { 0 }, &[("rewrite-target", target)]),
        (10, &[("x-forwarded-prefix", "/prefix")]),
        (20, &[("whitelist-source-range", "192.0.2.0/24")]),
        (10, &[("whitelist-source-range", "127.0.0.0/8")]),
        (3, &[("whitelist-source-range", "")]),
        (5, &[("denylist-source-range", "127.0.0.1")]),
        (20, &[("auth-type", "basic"), ("auth-secret", "users")]),
        (20, &[("auth-url", auth_url), ("auth-response-headers", "X-Role")]),
        (15, &[("enable-cors", "true"), ("cors-allow-origin", "https://app.test")]),
        (5, &[("permanent-redirect", "https://new.test$request_uri")]),
        (5, &[("app-root", "/start")]),
        (10, &[("upstream-vhost", "inner")]),
    ];
    let chosen = groups.into_iter().filter(|(chance, _)| random.u8(..100) < *chance);
    let mut annotations = BTreeMap::from([("ssl-redirect", "false".to_owned())]);
    annotations.extend(
        chosen.flat_map(|(_, pairs)| pairs).map(|(name, value)| (*name, (*value).to_owned())),
    );
    let count = random.usize(1..=2);
    let rule = |_| {
        let (path, path_type) = match has_patterns && random.u8(..3) == 0 {
            true => (one_of(random, PATTERNS, ' '), "ImplementationSpecific"),
            false => (
                one_of(random, PATHS, ' '),
                one_of(random, "Prefix Prefix ImplementationSpecific Exact", ' '),
            ),
        };
        Rule { path, path_type, service: random.choice(SERVICES).unwrap() }
    };
    Ingress { name, annotations, rules: (0..count).map(rule).collect() }
}

pub(super) fn object(fixture: &EdgeFixture<'_>, host: &str, ingress: &Ingress) -> Value {
    let path = |rule: &Rule| json!({"path": rule.path, "pathType": rule.path_type, "backend": backend(rule.service)});
    let spec = json!({"rules": [{"host": host, "http": {"paths": Vec::from_iter(ingress.rules.iter().map(path))}}]});
    let names = Vec::from_iter(ingress.annotations.keys().map(|name| format!("n/{name}")));
    let pairs =
        names.iter().zip(ingress.annotations.values()).map(|(name, value)| (&**name, &**value));
    fixture.object(&ingress.name, &Vec::from_iter(pairs), spec)
}

/// Returns a random request's target and its full text.
fn request(random: &mut Rng, host: &str) -> (String, String) {
    let start = one_of(random, STARTS, ' ');
    let end = one_of(random, ENDS, '|');
    let target = if start.ends_with('/') {
        [start, end.trim_start_matches('/')].concat()
    } else {
        [start, end].concat()
    };
    let mut headers = vec![
        one_of(
            random,
            "Authorization: Basic YTpi|Authorization: Basic YTpi|Authorization: Basic YTp4|Accept: */*",
            '|',
        ),
        one_of(
            random,
            "X-Verdict: 200|X-Verdict: 200|X-Verdict: 200|X-Verdict: 401|X-Verdict: 403|X-Verdict: 404",
            '|',
        ),
    ];
    headers.extend(HEADERS.split('|').filter(|_| random.u8(..6) == 0));
    headers.dedup_by_key(|line| line.split(':').next());
    let method = one_of(random, "GET GET GET DELETE OPTIONS", ' ');
    let headers = headers.join("\r\n");
    let text = format!(
        "{method} {target} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n{headers}\r\n\r\n"
    );
    (target, text)
}

/// Sends a request, and returns the status, the redirect's location and what the backend received.
fn outcome(port: u16, request: &str) -> Result<Value> {
    let response = HttpResponse::parse(&exchange(port, request.as_bytes())?)?;
    let location = response.header("location").or(response.header("Location"));
    let mut seen: Value = serde_json::from_str(&response.body).unwrap_or_default();
    seen["headers"].as_object_mut().map(|headers| headers.remove("x-request-id"));
    // When the auth server is skipped, only the edge still removes a header that the server would have set.
    if request.contains(" /.well-known/") {
        seen["headers"].as_object_mut().map(|headers| headers.remove("x-role"));
    }
    // The edge resolves dot segments before it forwards, whereas nginx leaves that to the backend.
    let target = seen["target"].as_str().filter(|_| !request.contains("/../"));
    Ok(
        json!({"status": response.status, "location": location, "backend": seen["name"], "target": target, "headers": seen["headers"]}),
    )
}

fn the_edge_answers_as_nginx_does_under_the_rules_of_ingress_nginx(world: &World) -> Result<()> {
    compare(world, 80)
}

fn a_sample_is_answered_as_nginx_answers_it(world: &World) -> Result<()> {
    compare(world, 12)
}

/// Starts the backends, and stores the password, that the edge and nginx share.
pub(super) fn set_up(fixture: &EdgeFixture<'_>, dir: &std::path::Path) -> Result<NginxSetup> {
    let address = |name| {
        Ok((name, format!("{}:{}", SingleNodeCluster::NODE_IP, fixture.echoes(name, &[name])?[0])))
    };
    let setup = NginxSetup {
        port: free_port()?,
        services: SERVICES.into_iter().map(address).collect::<Result<_>>()?,
        default_backend: format!("127.0.0.1:{}", free_port()?),
        htpasswd: dir.join("users"),
    };
    std::fs::write(&setup.htpasswd, "a:{PLAIN}b\n")?;
    fixture.secret("users", json!({"auth": "a:{PLAIN}b"}))?;
    Ok(setup)
}

fn compare(world: &World, requests_for_a_host: usize) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let dir = scratch("comparison")?;
        let mut random = Rng::with_seed(18);
        let setup = set_up(fixture, dir.path())?;
        let auth_url = format!("http://{}/verdict", setup.services["web"]);
        let mut hosts = BTreeMap::new();
        for host in (0..HOSTS).map(|number| format!("h{number}")) {
            let count = random.usize(1..=4);
            let has_patterns = random.bool();
            let one =
                |number| ingress(&mut random, format!("{host}-{number}"), &auth_url, has_patterns);
            // Within one second the later name counts as older, so this order does not depend on the clock.
            hosts.insert(host.clone(), Vec::from_iter((0..count).rev().map(one)));
        }
        let objects =
            hosts.iter().flat_map(|(host, all)| all.iter().map(|one| object(fixture, host, one)));
        fixture.serve(&[&edge], &Vec::from_iter(objects))?;

        let mut config = format!("server {{ listen {}; return 404; }}\n", setup.default_backend);
        hosts.retain(|host, all| setup.server(host, all).map(|server| config += &server).is_some());
        let _nginx = Nginx::start("127.0.0.1", free_port()?, "", &config, "")?;

        let mut statuses = BTreeMap::new();
        let mut stricter = 0;
        let mut differences = Vec::new();
        for (host, ingresses) in &hosts {
            for _ in 0..requests_for_a_host {
                let (target, text) = request(&mut random, host);
                let own = outcome(edge.http, &text)?;
                let theirs = outcome(setup.port, &text)?;
                *statuses.entry(theirs["status"].as_u64().unwrap()).or_insert(0) += 1;
                let is_ambiguous = ["//", "%2F", ";", "%0A"].iter().any(|odd| target.contains(odd));
                match own == theirs {
                    true => {}
                    false if is_ambiguous && own["status"] == 400 => stricter += 1,
                    false => differences.push(format!(
                        "{text:?}\n  towline: {own}\n  nginx:   {theirs}\n  {ingresses:?}"
                    )),
                }
            }
        }
        let total = hosts.len() * requests_for_a_host;
        let summary = format!(
            "of {total} requests {} differ, and {stricter} more get 400; nginx answers {statuses:?}",
            differences.len()
        );
        eprintln!("{summary}");
        differences.dedup_by_key(|text| text.lines().last().map(str::to_owned));
        assert!(
            differences.is_empty() && stricter * 20 < total,
            "{}\n{summary}",
            differences[..differences.len().min(8)].join("\n")
        );
        for status in [200, 204, 301, 302, 401, 403, 404, 500, 503] {
            assert!(statuses.get(&status) > Some(&5), "{summary}");
        }
        Ok(())
    })
}
