//! The same seeded snippets and requests, for the edge and for nginx with the headers-more module.

use std::collections::BTreeMap;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use towline_testkit::{Nginx, scratch};

use super::comparison::{SERVICES, object, one_of, set_up};
use super::reference::{Ingress, Rule};
use crate::World;
use crate::edge::{EdgeFixture, HttpResponse, exchange};

suite! {
    Root: [a_sample_of_snippets_does_what_it_does_in_nginx],
    Conformance: [snippets_do_what_they_do_in_nginx],
}

/// The pieces that may stand in either kind of snippet. A snippet has at most one piece of each row, since
/// nginx refuses some directives twice.
const ANYWHERE: &[&[&str]] = &[
    &[
        "rewrite ^/old/(.*)$ /a/$1;",
        "rewrite ^/old/(.*)$ /a/$1 last;",
        "rewrite ^/old/(.*)$ /admin/$1?from=$1 break;",
        "rewrite ^/old/(?<rest>.*) /b?p=$rest? last;",
        "rewrite ^/old/(.*) https://new.test/$1;",
        "rewrite ^/old/(.*) /moved/$1?was=$1 permanent;",
        "rewrite ^/old $scheme://$host$request_uri? redirect;",
        "rewrite ^/old/(.*) /old/x$1 last;",
        "rewrite ^/(?!a/|admin)(.*)\\.php$ /a/$1; rewrite ^/a/(c.*) /b/$1;",
    ],
    &[
        "if ($request_method = DELETE) { return 405; }",
        "if ($request_method !~ ^(GET|HEAD)$) { return 444; }",
        "if ($http_x_role ~* '^ADM(.*)') { return 200 'role $1 at $uri$is_args$args'; }",
        "if ($arg_q) { return 302 /q/$arg_q; }",
        "if ( $cookie_a != \"b\" ){ set $args $args&guest=1; }",
        "set $flag 0; if ($uri ~ ^/admin) { set $flag 1; } if ($http_x_role = '') { set $flag ${flag}1; }\nif ($flag = 11) { return 403 'no role'; }",
        "if ($request_uri ~ '\\.css') { break; }",
        "if ($args ~ (^|&)r) { return https://other.test$uri; }",
    ],
    &[
        "deny 127.0.0.0/8;",
        "allow 127.0.0.1; deny all;",
        "allow 10.0.0.0/8; deny all;",
        "deny 10.0.0.1;",
        "satisfy any; allow 127.0.0.1; deny all;",
    ],
    &[
        "add_header X-Added one; add_header X-Added $request_method;",
        "add_header X-Always $status always; add_header Cache-Control no-store;",
        "add_header X-Seen $upstream_http_x_inner always;",
    ],
    &[
        "more_set_headers 'X-More: $host' 'X-Inner: replaced';",
        "more_set_headers -s '403 404' 'X-Failed: yes'; more_clear_headers 'X-Inn*';",
        "more_set_headers -t application/json 'Cache-Control: private';",
    ],
    &["proxy_hide_header X-Inner;"],
    &["expires 1h;", "expires -1;", "expires max;", "expires epoch;"],
    &[
        "proxy_set_header X-Snippet $arg_q-$cookie_a; proxy_set_header X-Role '';",
        "proxy_set_header X-Snippet one; proxy_set_header X-Snippet $remote_user;",
    ],
    &["more_set_input_headers 'X-Input: $request_method';", "more_clear_input_headers X-Role;"],
    &[
        "sub_filter_types application/json; sub_filter '\"get\"' '\"got $scheme\"';",
        "sub_filter_types *; sub_filter_once off; sub_filter adm 'ADM'; sub_filter role ROLE;",
    ],
    &[
        "error_page 403 404 /a/error?of=1;",
        "error_page 403 =200 /b;",
        "error_page 405 403 = https://sorry.test/$arg_q;",
        "proxy_intercept_errors on; error_page 404 = /a/gone;",
    ],
    &[
        "server_tokens off; proxy_buffering off; chunked_transfer_encoding on;",
        "default_type text/plain; charset utf-8;",
    ],
];
const FOR_SERVER: &[&[&str]] = &[
    &[
        "location = /metrics { return 404; }",
        "location ^~ /metrics { deny all; proxy_pass http://files; }",
        "location ~* ^/METRICS { allow all; return 204; }",
    ],
    &[
        "location ^~ /files/ { proxy_pass http://files/store/; }",
        "location /files/ { add_header X-Files 1; proxy_pass http://files; }",
        "location /files { proxy_set_header Host inner; proxy_pass http://api/v2; location ~ \\.php$ { return 204; } }",
    ],
    &[
        "location ~ \\.(css|php)$ { expires 2d; more_set_headers 'X-Type: $1'; proxy_pass http://files; }",
        "location ~ ^/a/(b) { rewrite ^ /files/$1 last; }",
    ],
    &[
        "location = /b { internal; return 200 'inside $args'; }",
        "location = /b { if ($arg_q = 1) { add_header X-If 1; proxy_pass http://api; } return 201 made; }",
    ],
    &[
        "location = /robots.txt { return 200 'User-agent: *'; }",
        "location /nothing { access_log off; }",
    ],
    &[
        "error_page 418 = @other; if ($uri ~ ^/c) { return 418; } location @other { proxy_pass http://api; }",
    ],
];
const FOR_LOCATION: &[&[&str]] = &[
    &["limit_except GET { deny all; }"],
    &[
        "if ($request_method = OPTIONS) { add_header X-Allow all; add_header Content-Length 0; return 204; }",
        "if ($uri ~* \\.css$) { expires 5m; more_set_headers 'X-Css: $service_name'; }",
    ],
    &[
        "location ~* \\.php$ { deny all; proxy_pass http://upstream_balancer; }",
        "location ~ /open { allow all; auth_basic off; auth_request off; proxy_pass http://upstream_balancer; }",
    ],
    &[
        "proxy_cookie_path / /shop/; proxy_cookie_domain inner.test $host;",
        "proxy_cookie_flags ~ secure samesite=strict nohttponly;",
    ],
    &[
        "proxy_redirect http://inner.test/ https://outer.test/;",
        "proxy_redirect ~^http://[^/]+/(.*) /r/$1;",
    ],
];

const STARTS: &str = "/ /a /a/ /a/b /a/c /a/open /b /admin /admin/x /old/ /old/b /old/a%20b /old/a+b%3F /old/%25 /metrics \
    /Metrics/x /files /files/ /files/a%2Bb /robots.txt /nothing /c";
const ENDS: &str = "||||/d.css|.php|?q=1|?q=0&r=2|/%C3%A9?Q=%26";
const HEADERS: &str = "X-Role: admin|Cookie: x=y; a=b|X-Say-X-Inner: 1|X-Say-Cache-Control: public|X-Status: 404|\
    X-Say-Set-Cookie: id=1; Domain=.inner.test; Path=/app; HttpOnly|X-Say-Location: http://inner.test/next?a=b";

/// The edge applies the `more_` directives for input only in the final location, and nginx in each on the way.
/// So a host has either those, or the pieces that lead from one location to another.
fn snippet(random: &mut Rng, own: &[&[&'static str]], host: usize) -> String {
    let left_out: &[&str] =
        if host.is_multiple_of(4) { &["error_page", "rewrite"] } else { &["_input_"] };
    let rows = ANYWHERE.iter().map(|row| (row, 20)).chain(own.iter().map(|row| (row, 35)));
    let mut pieces = Vec::new();
    for (row, percent) in rows {
        pieces.extend((random.u8(..100) < percent).then(|| row[random.usize(..row.len())]));
    }
    // Under `satisfy any` a password would overrule `limit_except` in nginx, and never does in the edge.
    let left_out =
        [left_out, &[if host.is_multiple_of(3) { "limit_except" } else { "satisfy" }]].concat();
    pieces.retain(|piece| !left_out.iter().any(|word| piece.contains(word)));
    random.shuffle(&mut pieces);
    pieces.join("\n") + "\n# The end.\n"
}

fn ingress(
    random: &mut Rng,
    host: usize,
    number: u8,
    auth_url: &str,
    paths: &'static str,
) -> Ingress {
    let path = one_of(random, paths, ' ');
    let groups: [(u8, &[(&'static str, &str)]); 6] = [
        (100, &[("ssl-redirect", "false")]),
        (15, &[("whitelist-source-range", one_of(random, "192.0.2.0/24 127.0.0.0/8", ' '))]),
        (15, &[("auth-type", "basic"), ("auth-secret", "users")]),
        (15, &[("auth-url", auth_url), ("auth-response-headers", "X-Role")]),
        (if path.contains('(') { 100 } else { 0 }, &[("rewrite-target", "/inner/$2")]),
        (75, &[("configuration-snippet", &snippet(random, FOR_LOCATION, host))]),
    ];
    let chosen = groups.into_iter().filter(|(chance, _)| random.u8(..100) < *chance);
    let annotations = chosen
        .flat_map(|(_, pairs)| pairs)
        .map(|(name, value)| (*name, (*value).to_owned()))
        .collect();
    let rule = Rule {
        path,
        path_type: "ImplementationSpecific",
        service: random.choice(SERVICES).unwrap(),
    };
    Ingress { name: format!("h{host}-{number}"), annotations, rules: vec![rule] }
}

fn request(random: &mut Rng, host: &str) -> String {
    let target =
        [one_of(random, STARTS, ' '), one_of(random, ENDS, '|')].concat().replace("//", "/");
    let mut headers = vec![
        one_of(random, "Authorization: Basic YTpi|Authorization: Basic YTpi|Accept: */*", '|'),
        one_of(
            random,
            "X-Verdict: 200|X-Verdict: 200|X-Verdict: 200|X-Verdict: 403|X-Verdict: 404",
            '|',
        ),
    ];
    headers.extend(HEADERS.split('|').filter(|_| random.u8(..4) == 0));
    let method = one_of(random, "GET GET GET GET DELETE OPTIONS", ' ');
    // Over HTTP/1.0 neither server sends a body in chunks.
    format!("{method} {target} HTTP/1.0\r\nHost: {host}\r\n{}\r\n\r\n", headers.join("\r\n"))
}

/// Returns the status, the headers, and either the returned text or what the backend has received.
fn outcome(port: u16, request: &str) -> Result<Value> {
    let text = exchange(port, request.as_bytes())?;
    if text.is_empty() {
        return Ok(json!({"status": 444}));
    }
    let response = HttpResponse::parse(&text)?;
    let status = response.status;
    let is_own_page =
        response.body.starts_with("<html>") || response.body.starts_with(&format!("{status} "));
    let mut headers = BTreeMap::<String, Vec<String>>::new();
    for (name, value) in response.head[1..].iter().filter_map(|line| line.split_once(": ")) {
        let name = name.to_ascii_lowercase();
        // A date differs by the second in which it was written, unless it is fixed.
        let value = if name == "expires" && value.contains(" 202") { "soon" } else { value };
        let is_of_page = (is_own_page || response.body.is_empty()) && name == "content-type";
        if !is_of_page
            && !["date", "server", "connection", "content-length", "www-authenticate"]
                .contains(&&*name)
        {
            headers.entry(name).or_default().push(value.to_owned());
        }
    }
    // The edge also passes on an auth server's cookie, which this nginx has not been told to do.
    headers
        .entry("set-cookie".to_owned())
        .or_default()
        .retain(|cookie| !cookie.starts_with("seen="));
    // The edge encodes what nginx copies from a named group into the query as it is.
    let mut seen: Value =
        serde_json::from_str(&response.body.replace("=é", "=%C3%A9").replace("/é", "/%C3%A9"))
            .unwrap_or_default();
    // Outside an Ingress's own paths, only the edge tells the backend of the client.
    let is_compared = |name: &String| {
        !["x-forwarded-", "x-real-", "x-scheme", "x-request-id", "connection"]
            .iter()
            .any(|it| name.starts_with(it))
    };
    if let Some(all) = seen["headers"].as_object_mut() {
        all.retain(|name, _| is_compared(name));
    }
    let text = (!is_own_page && seen["name"].is_null()).then_some(&response.body);
    let seen = [&seen["name"], &seen["method"], &seen["target"], &seen["headers"]];
    Ok(json!({"status": status, "headers": headers, "text": text, "seen": seen}))
}

fn snippets_do_what_they_do_in_nginx(world: &World) -> Result<()> {
    compare(world, 500, 30)
}

fn a_sample_of_snippets_does_what_it_does_in_nginx(world: &World) -> Result<()> {
    compare(world, 100, 20)
}

fn compare(world: &World, host_count: usize, requests_for_a_host: usize) -> Result<()> {
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&[])?;
        let dir = scratch("snippets")?;
        let mut random = Rng::with_seed(24);
        let setup = set_up(fixture, dir.path())?;
        let auth_url = format!("http://{}/verdict?quiet", setup.services["web"]);
        let mut hosts = BTreeMap::new();
        for host in 0..host_count {
            let mut all = vec![ingress(&mut random, host, 1, &auth_url, "/")];
            if random.bool() {
                all.push(ingress(&mut random, host, 0, &auth_url, "/a/ /a/ /admin/ /a(/|$)(.*)"));
            }
            let holder = random.usize(..all.len());
            all[holder]
                .annotations
                .insert("server-snippet", snippet(&mut random, FOR_SERVER, host));
            hosts.insert(format!("h{host}"), all);
        }
        let objects =
            hosts.iter().flat_map(|(host, all)| all.iter().map(|one| object(fixture, host, one)));
        fixture.serve(&[&edge], &Vec::from_iter(objects))?;

        let mut config = "default_type text/html; types { text/plain txt; text/css css; } port_in_redirect off; root /nonexistent;\n".to_owned();
        for (name, address) in &setup.services {
            config += &format!("upstream {name} {{ server {address}; }}\n");
        }
        config.extend(hosts.iter().map(|(host, all)| setup.server(host, all).unwrap()));
        let _nginx = Nginx::with_headers_more(&config)?;

        let mut statuses = BTreeMap::new();
        let mut differences = Vec::new();
        for (host, ingresses) in &hosts {
            for _ in 0..requests_for_a_host {
                let text = request(&mut random, host);
                let own = outcome(edge.http, &text)?;
                let theirs = outcome(setup.port, &text)?;
                *statuses.entry(theirs["status"].as_u64().unwrap()).or_insert(0) += 1;
                // nginx puts a decoded space from a named group into the request line, which its backend refuses.
                let is_broken = theirs["status"] == 400 && text.contains("%20");
                if own != theirs && !is_broken {
                    let mut fields = ["status", "headers", "text", "seen"].into_iter();
                    let field = fields.find(|field| own[field] != theirs[field]).unwrap();
                    let (own, theirs) = (&own[field], &theirs[field]);
                    differences.push(format!(
                        "{text:?}\n  towline: {own}\n  nginx:   {theirs}\n  {ingresses:?}"
                    ));
                }
            }
        }
        let total = hosts.len() * requests_for_a_host;
        let summary =
            format!("of {total} requests {} differ; nginx answers {statuses:?}", differences.len());
        eprintln!("{summary}");
        differences.dedup_by_key(|text| text.lines().last().map(str::to_owned));
        assert!(
            differences.is_empty(),
            "{}\n{summary}",
            differences[..differences.len().min(12)].join("\n")
        );
        for status in [200, 204, 301, 302, 401, 403, 404, 405, 444, 500] {
            assert!(statuses.contains_key(&status), "{summary}");
        }
        Ok(())
    })
}
