//! nginx's configuration for a host, by the rules that ingress-nginx follows.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::path::PathBuf;

#[derive(Debug, Clone)]
pub(super) struct Rule {
    pub(super) path: &'static str,
    pub(super) path_type: &'static str,
    pub(super) service: &'static str,
}

#[derive(Debug, Clone)]
pub(super) struct Ingress {
    pub(super) name: String,
    /// The annotations, keyed by name without the prefix.
    pub(super) annotations: BTreeMap<&'static str, String>,
    pub(super) rules: Vec<Rule>,
}

impl Ingress {
    fn get(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(String::as_str)
    }
}

#[derive(Clone)]
struct Location<'a> {
    path: String,
    is_exact: bool,
    ingress: &'a Ingress,
    /// The Service, or `None` for the controller's default backend, which answers 404.
    service: Option<&'static str>,
}

impl Location<'_> {
    fn rewrite(&self) -> Option<&str> {
        self.ingress.get("rewrite-target").filter(|target| *target != self.path)
    }

    fn needs_patterns(&self) -> bool {
        self.rewrite().is_some() || self.ingress.get("use-regex") == Some("true")
    }
}

/// Returns a host's locations. `ingresses` must be in the controller's order.
fn locations(ingresses: &[Ingress]) -> Vec<Location<'_>> {
    let root =
        Location { path: "/".to_owned(), is_exact: false, ingress: &ingresses[0], service: None };
    let mut all = vec![root];
    for (ingress, rule) in
        ingresses.iter().flat_map(|one| one.rules.iter().map(move |rule| (one, rule)))
    {
        let path = rule.path.to_owned();
        let is_exact = rule.path_type == "Exact";
        let new = Location { path, is_exact, ingress, service: Some(rule.service) };
        // ingress-nginx looks only at the first location that has the path.
        match all.iter_mut().find(|old| old.path == new.path).filter(|old| old.is_exact == is_exact)
        {
            Some(old) if old.service.is_none() => *old = new,
            Some(_) => {}
            None => all.push(new),
        }
    }
    all.sort_by(|a, b| (b.path.len(), &b.path).cmp(&(a.path.len(), &a.path)));
    let split = |one: &Location<'_>| !one.is_exact && one.path != "/" && !one.needs_patterns();
    let mut expanded = Vec::new();
    for one in &all {
        if !split(one) {
            expanded.push(one.clone());
            continue;
        }
        expanded
            .push(Location { path: format!("{}/", one.path.trim_end_matches('/')), ..one.clone() });
        // A path that ends in a slash needs no second location, and that could hold no nested one.
        if !one.path.ends_with('/')
            && !all.iter().any(|other| other.is_exact && other.path == one.path)
        {
            expanded.push(Location { is_exact: true, ..one.clone() });
        }
    }
    expanded
}

/// The port, backends and password file that all hosts share.
pub(super) struct NginxSetup {
    pub(super) port: u16,
    pub(super) services: BTreeMap<&'static str, String>,
    pub(super) default_backend: String,
    pub(super) htpasswd: PathBuf,
}

impl NginxSetup {
    fn directives(&self, location: &Location<'_>) -> String {
        let ingress = location.ingress;
        let mut text = String::new();
        let mut add = |line: &str| writeln!(text, "{line}").unwrap();
        if ingress.get("whitelist-source-range") == Some("") {
            return "return 503;".to_owned();
        }
        ingress.get("denylist-source-range").inspect(|range| add(&format!("deny {range};")));
        ingress
            .get("whitelist-source-range")
            .inspect(|range| add(&format!("allow {range}; deny all;")));
        if let Some(origin) = ingress.get("cors-allow-origin") {
            add(&format!(
                "set $cors ''; if ($http_origin = '{origin}') {{ set $cors $request_method; }}"
            ));
            add("if ($cors = OPTIONS) { return 204; }");
        }
        if !location.path.starts_with("/.well-known/acme-challenge") {
            if ingress.get("auth-url").is_some() {
                add(&format!("auth_request /_auth-{};", ingress.name));
                add(
                    "auth_request_set $cookie $upstream_http_set_cookie; add_header Set-Cookie $cookie;",
                );
                add("auth_request_set $role $upstream_http_x_role; proxy_set_header X-Role $role;");
            }
            if ingress.get("auth-type").is_some() {
                add(&format!("auth_basic shop; auth_basic_user_file {:?};", self.htpasswd));
                add("proxy_set_header Authorization '';");
            }
        }
        for (name, value) in [
            ("Host", ingress.get("upstream-vhost").unwrap_or("$http_host")),
            ("X-Real-IP", "$remote_addr"),
            ("X-Forwarded-For", "$remote_addr"),
            ("X-Forwarded-Host", "$http_host"),
            ("X-Forwarded-Port", "80"),
            ("X-Forwarded-Proto", "$scheme"),
            ("X-Forwarded-Scheme", "$scheme"),
            ("X-Scheme", "$scheme"),
            ("X-Original-Forwarded-For", "$http_x_forwarded_for"),
            ("X-Original-Forwarded-Host", "$http_x_forwarded_host"),
            ("Proxy", "''"),
            ("Connection", "''"),
        ] {
            add(&format!("proxy_set_header {name} {value};"));
        }
        if let Some(snippet) = ingress.get("configuration-snippet") {
            let service = location.service.unwrap_or("none");
            add(&format!("set $service_name '{}';", location.service.unwrap_or_default()));
            add(&snippet.replace("upstream_balancer", service));
        }
        ingress.get("satisfy").inspect(|mode| add(&format!("satisfy {mode};")));
        ingress.get("permanent-redirect").inspect(|url| add(&format!("return 301 {url};")));
        if let Some(target) = location.rewrite() {
            add(&format!("rewrite \"(?i){}\" {target} break;", location.path));
            let prefix = ingress.get("x-forwarded-prefix");
            prefix.inspect(|prefix| add(&format!("proxy_set_header X-Forwarded-Prefix {prefix};")));
        }
        let address = location.service.map_or(&self.default_backend, |name| &self.services[name]);
        add(&format!("proxy_http_version 1.1; proxy_pass http://{address};"));
        text
    }

    /// Returns the host's `server` block, or `None` if nginx would refuse it for a duplicate location.
    pub(super) fn server(&self, host: &str, ingresses: &[Ingress]) -> Option<String> {
        let all = locations(ingresses);
        let has_patterns = all.iter().any(Location::needs_patterns);
        let distinct = HashSet::<_>::from_iter(all.iter().map(|one| (&one.path, one.is_exact)));
        let mut text = format!("server {{ listen 127.0.0.1:{}; server_name {host};\n", self.port);
        text += ingresses
            .iter()
            .find_map(|ingress| ingress.get("server-snippet"))
            .unwrap_or("absolute_redirect off;");
        for ingress in ingresses {
            if let Some(url) = ingress.get("auth-url") {
                let name = &ingress.name;
                let bare = "proxy_intercept_errors off; proxy_pass_request_body off; proxy_set_header Content-Length ''; allow all;";
                writeln!(text, "location = /_auth-{name} {{ internal; {bare} proxy_pass {url}; }}")
                    .ok()?;
            }
        }
        for one in &all {
            let head = match (has_patterns, one.is_exact) {
                (true, _) => format!("~* \"^{}\"", one.path),
                (false, true) => format!("= \"{}\"", one.path),
                (false, false) => format!("\"{}\"", one.path),
            };
            if let Some(root) = one.ingress.get("app-root") {
                writeln!(text, "if ($uri = /) {{ return 302 {root}; }}").ok()?;
            }
            writeln!(text, "location {head} {{ {} }}", self.directives(one)).ok()?;
        }
        (has_patterns || distinct.len() == all.len()).then(|| text + "}\n")
    }
}
