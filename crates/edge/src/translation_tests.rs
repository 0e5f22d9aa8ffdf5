//! Tests which Ingress serves which request, and with which filters.

use serde_json::{Value, json};
use towline_kube::ObjectKey;
use towline_proxy::RuleKind;
use towline_proxy::filter::direct_response::DirectResponse;

use crate::finding::Reason;
use crate::ingress::{ContestedHosts, Translation};
use crate::report;
use crate::snapshot::{Selection, Snapshot};

/// Adds an Ingress. `who` is `NAMESPACE/NAME`, a lower `age` is older, and each rule is `HOST TYPE
/// PATH`.
fn put(snapshot: &mut Snapshot, who: &str, age: u8, rules: &[&str], more: Value) {
    let (namespace, name) = who.split_once('/').unwrap();
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let rule = |rule: &&str| {
        let [host, kind, path] = Vec::from_iter(rule.split(' '))[..] else { panic!("{rule}") };
        json!({"host": host, "http": {"paths": [{"path": path, "pathType": kind, "backend": backend}]}})
    };
    let ingress = json!({
        "metadata": {"creationTimestamp": format!("2026-01-01T00:00:{age:02}Z"), "annotations": more["annotations"]},
        "spec": {"rules": Vec::from_iter(rules.iter().map(rule)), "defaultBackend": more["default"].as_bool().map(|_| &backend), "tls": more["tls"]},
    });
    snapshot.set_ingress(
        ObjectKey::new(namespace, name),
        Some(serde_json::from_value(ingress).unwrap()),
    );
}

fn empty() -> Snapshot {
    let mut snapshot = Snapshot::new(Selection {
        settings_namespace: Some("ops".parse().unwrap()),
        ..Selection::default()
    });
    snapshot.cluster.is_partial = true;
    snapshot
}

fn first(snapshot: &mut Snapshot) -> Translation {
    snapshot.table(&ContestedHosts::new(), &Translation::default())
}

/// Each case is `HOST/PATH` and the Ingress that serves it.
#[track_caller]
fn assert_routes(table: &Translation, cases: &[(&str, &str)]) {
    for (url, expected) in cases {
        let (host, path) = url.split_at(url.find('/').unwrap());
        let found = table
            .find(host, path.as_bytes())
            .map(|rule| format!("{}/{}", rule.route.id.namespace, rule.route.id.name));
        assert_eq!(found.as_deref().unwrap_or(""), *expected, "{url}");
    }
}

fn warned(snapshot: &Snapshot, table: &Translation) -> Vec<(String, Reason)> {
    report::findings(snapshot, table, jiff::Timestamp::UNIX_EPOCH)
        .into_iter()
        .map(|(key, finding)| (key.to_string(), finding.reason))
        .collect()
}

#[test]
fn the_best_path_wins_in_whatever_order_they_came() {
    let mut rules = [
        ("root", "h Prefix /"),
        ("a", "h Prefix /a/"),
        ("ab", "h Prefix /a/b"),
        ("exact", "h Exact /a"),
        ("start", "h ImplementationSpecific /s"),
        ("wild", "*.w Prefix /"),
        ("one", "x.w Exact /x"),
        ("any", " Prefix /any"),
    ];
    for seed in 0..20 {
        let mut snapshot = empty();
        fastrand::Rng::with_seed(seed).shuffle(&mut rules);
        rules.iter().zip(0..).for_each(|((name, rule), age)| {
            put(&mut snapshot, &format!("n/{name}"), age, &[rule], json!({}))
        });
        let table = first(&mut snapshot);
        assert_routes(
            &table,
            &[
                ("h/a", "n/exact"),
                ("h/a/", "n/a"),
                ("h/ab", "n/root"),
                ("h/A", "n/root"),
                ("h/a/b/c", "n/ab"),
                ("h/a/bc", "n/a"),
                ("h/sx", "n/start"),
            ],
        );
        assert_routes(
            &table,
            &[
                ("x.w/x", "n/one"),
                ("x.w/y", "n/wild"),
                ("w/", ""),
                (".w/", ""),
                ("a.b.w/", ""),
                ("z/any", "n/any"),
                ("h/any", "n/root"),
            ],
        );
        assert_eq!(warned(&snapshot, &table), []);
    }
}

#[test]
fn a_later_namespace_can_add_paths_and_take_none() {
    let mut snapshot = empty();
    put(&mut snapshot, "own/shop", 1, &["h Prefix /shop"], json!({}));
    for (name, rule) in [
        ("same", "h Prefix /shop/"),
        ("under", "h Exact /shop/login"),
        ("beside", "h Prefix /blog"),
        ("pattern", "h ImplementationSpecific /(shop|x)/long"),
    ] {
        put(
            &mut snapshot,
            &format!("late/{name}"),
            2,
            &[rule],
            json!({"annotations": {"towline.dev/regex-paths": "true"}}),
        );
    }
    let table = first(&mut snapshot);
    assert_routes(
        &table,
        &[
            ("h/shop", "own/shop"),
            ("h/shop/login", "own/shop"),
            ("h/shop/long", "own/shop"),
            ("h/x/long", "late/pattern"),
            ("h/blog", "late/beside"),
        ],
    );
    assert_eq!(
        warned(&snapshot, &table),
        ["late/same", "late/under"].map(|name| (name.to_owned(), Reason::PathTaken))
    );

    put(
        &mut snapshot,
        "own/shop",
        1,
        &["h Prefix /shop"],
        json!({"annotations": {"towline.dev/share-with": "late"}}),
    );
    assert_routes(&first(&mut snapshot), &[("h/shop", "own/shop"), ("h/shop/login", "late/under")]);
}

#[test]
fn an_older_ingress_that_is_edited_takes_no_host_now_or_after_a_restart() {
    let mut snapshot = empty();
    put(&mut snapshot, "own/shop", 9, &["h Prefix /"], json!({}));
    let before = first(&mut snapshot);
    put(&mut snapshot, "old/blog", 1, &["h Prefix /"], json!({}));
    let after = snapshot.table(&ContestedHosts::new(), &before);
    assert_routes(&after, &[("h/", "own/shop")]);
    assert_routes(
        &snapshot.table(&after.contested(), &Translation::default()),
        &[("h/", "own/shop")],
    );
    snapshot.set_ingress(ObjectKey::new("own", "shop"), None);
    assert_routes(&snapshot.table(&after.contested(), &after), &[("h/", "old/blog")]);
}

#[test]
fn a_default_backend_serves_its_own_hosts_and_then_the_rest() {
    let mut snapshot = empty();
    put(&mut snapshot, "a/ruled", 1, &["h Exact /a"], json!({"default": true}));
    put(&mut snapshot, "c/hostless", 3, &[" Prefix /any", "other Exact /"], json!({}));
    assert_routes(
        &first(&mut snapshot),
        &[("h/b", "a/ruled"), ("z/", "a/ruled"), ("z/any", "c/hostless")],
    );
    put(&mut snapshot, "b/bare", 2, &[], json!({"default": true}));
    let table = first(&mut snapshot);
    assert_routes(
        &table,
        &[("h/b", "a/ruled"), ("z/", "b/bare"), ("other/x", "b/bare"), ("z/any", "c/hostless")],
    );
    assert_eq!(warned(&snapshot, &table), []);
}

#[test]
fn only_the_owner_of_a_host_orders_its_certificate() {
    let mut snapshot = empty();
    let acme = json!({"towline.dev/acme": "true", "towline.dev/aliases": "www.h"});
    put(
        &mut snapshot,
        "own/a",
        1,
        &["h Prefix /a"],
        json!({"annotations": acme, "tls": [{"secretName": "both"}]}),
    );
    put(&mut snapshot, "late/b", 2, &["h Prefix /b"], json!({"annotations": acme}));
    let orders = first(&mut snapshot).orders;
    assert_eq!(
        Vec::from_iter(
            orders.iter().map(|(secret, order)| (secret.to_string(), order.hosts.len()))
        ),
        [("own/both".to_owned(), 2)]
    );
}

#[test]
fn a_canary_joins_only_its_own_namespace_and_drops_no_guard() {
    for (who, more, is_used) in [
        ("n/new", "tries", true),
        ("other/new", "tries", false),
        ("n/new", "methods", false),
        ("n/new", "deny-asns", false),
    ] {
        let mut snapshot = empty();
        put(&mut snapshot, "n/main", 2, &["h Prefix /"], json!({}));
        put(
            &mut snapshot,
            who,
            1,
            &["h Prefix /"],
            json!({"annotations": {"towline.dev/canary": "true", format!("towline.dev/{more}"): "1"}}),
        );
        let table = first(&mut snapshot);
        assert_routes(&table, &[("h/", "n/main")]);
        assert_eq!(
            (
                table.find("h", b"/").unwrap().backends.weighted.len() == 2,
                warned(&snapshot, &table).is_empty()
            ),
            (is_used, is_used)
        );
    }
}

#[test]
fn a_guard_that_cannot_be_kept_closes_its_own_routes_or_as_a_default_all() {
    let closed = |snapshot: &mut Snapshot| {
        ["a", "b"].map(|host| {
            first(snapshot).find(host, b"/").unwrap().filter::<DirectResponse>().is_some()
        })
    };
    let mut snapshot = empty();
    put(&mut snapshot, "n/b", 1, &["b Prefix /"], json!({}));
    for typo in
        ["towline.dev/alow-from", "bunkerweb.io/aa_GREYLIST_IP", "towline.dev/basic-auth-user"]
    {
        put(&mut snapshot, "n/a", 1, &["a Prefix /"], json!({"annotations": {typo: "::1"}}));
        assert_eq!(closed(&mut snapshot), [true, false], "{typo}");
    }
    put(&mut snapshot, "n/a", 1, &["a Prefix /"], json!({}));
    put(
        &mut snapshot,
        "ops/all",
        1,
        &["c Prefix /"],
        json!({"annotations": {"towline.dev/alow-from": "::1"}}),
    );
    assert_eq!(closed(&mut snapshot), [true, true]);
    snapshot.set_ingress(ObjectKey::new("ops", "all"), None);
    assert_eq!(closed(&mut snapshot), [false, false]);
}

#[test]
fn an_ingress_with_no_class_is_served_once_the_class_is_the_default() {
    let mut snapshot =
        Snapshot::new(Selection { class: Some("own".parse().unwrap()), ..Selection::default() });
    put(&mut snapshot, "n/a", 1, &["h Prefix /"], json!({}));
    for (name, controller, is_default, expected) in [
        ("own", crate::CONTROLLER, "false", ""),
        ("other", crate::CONTROLLER, "true", ""),
        ("own", crate::CONTROLLER, "true", "n/a"),
        ("own", "another", "true", ""),
    ] {
        let class = json!({"metadata": {"annotations": {"ingressclass.kubernetes.io/is-default-class": is_default}}, "spec": {"controller": controller}});
        snapshot.set_class(&ObjectKey::new("", name), Some(serde_json::from_value(class).unwrap()));
        assert_routes(&first(&mut snapshot), &[("h/", expected)]);
    }
}

#[test]
fn what_ingress_nginx_applies_to_a_whole_host_is_served_or_warned_of() {
    let mut snapshot = empty();
    put(
        &mut snapshot,
        "n/ui",
        1,
        &["h Prefix /ui"],
        json!({"annotations": {"towline.dev/app-root": "/ui"}}),
    );
    put(&mut snapshot, "n/api", 1, &["h ImplementationSpecific /v[0-9]"], json!({}));
    let table = first(&mut snapshot);
    assert_routes(&table, &[("h/", "n/ui"), ("h/other", "")]);
    assert_eq!(warned(&snapshot, &table), [("n/api".to_owned(), Reason::InvalidPath)]);
}

#[test]
fn defaults_of_another_class_are_warned_of() {
    let mut snapshot = empty();
    snapshot.selection.class = Some("own".parse().unwrap());
    for (class, count) in [("nginx", 1), ("own", 0)] {
        put(
            &mut snapshot,
            "ops/all",
            1,
            &["h Prefix /"],
            json!({"annotations": {"towline.dev/tries": "1", "kubernetes.io/ingress.class": class}}),
        );
        let table = first(&mut snapshot);
        assert_eq!(warned(&snapshot, &table).len(), count);
    }
}

fn nginx(pairs: &[(&str, &str)]) -> Value {
    let in_full = |(name, value): &(&str, &str)| {
        (format!("nginx.ingress.kubernetes.io/{name}"), json!(value))
    };
    json!({"annotations": serde_json::Map::from_iter(pairs.iter().map(in_full))})
}

#[test]
fn only_a_hosts_owner_makes_patterns_of_its_paths() {
    for (who, expected, warning) in
        [("own/api", "own/admin", None), ("late/api", "own/root", Some(Reason::Stricter))]
    {
        let mut snapshot = empty();
        put(&mut snapshot, "own/root", 1, &["h Prefix /"], json!({}));
        put(
            &mut snapshot,
            "own/admin",
            1,
            &["h Prefix /admin"],
            nginx(&[("whitelist-source-range", "::1")]),
        );
        put(
            &mut snapshot,
            who,
            2,
            &["h ImplementationSpecific /v[0-9]"],
            nginx(&[("use-regex", "true")]),
        );
        let table = first(&mut snapshot);
        assert_routes(&table, &[("h/Admin.php", expected)]);
        let (head, ()) = http::Request::new(()).into_parts();
        let guarded = table.routes.host("h").unwrap().rules.shadow_match(b"/Admin.php", &head);
        assert_eq!(guarded.map(|rule| &*rule.route.id.name), warning.map(|_| "admin"));
        assert_eq!(warned(&snapshot, &table).last().map(|(_, reason)| *reason), warning);
    }
}

#[test]
fn an_acme_solver_or_a_certificate_changes_nothing_of_how_a_host_is_read() {
    let mut snapshot = empty();
    put(&mut snapshot, "n/own", 1, &["h ImplementationSpecific /a"], json!({}));
    put(
        &mut snapshot,
        "n/solver",
        2,
        &["h Exact /.well-known/acme-challenge/t"],
        nginx(&[("whitelist-source-range", "::/0")]),
    );
    let mut hostless = nginx(&[("ssl-redirect", "false")]);
    hostless["tls"] = json!([{"hosts": ["h"]}]);
    put(&mut snapshot, "n/any", 3, &[" Prefix /"], hostless);
    assert_routes(&first(&mut snapshot), &[("h/ab", "n/own"), ("h/b", "n/any")]);
}

#[test]
fn a_guarded_pattern_that_cannot_be_compiled_closes_all_that_it_might_match() {
    let mut snapshot = empty();
    put(&mut snapshot, "n/root", 1, &["h Prefix /"], json!({}));
    let guard = nginx(&[("use-regex", "true"), ("whitelist-source-range", "::1")]);
    put(&mut snapshot, "n/admin", 1, &["h ImplementationSpecific /admins?/(?!open)"], guard);
    let table = first(&mut snapshot);
    let is_closed =
        |path: &str| table.find("h", path.as_bytes()).unwrap().kind == RuleKind::Placeholder;
    assert_eq!(["/Admin/x", "/admins/x", "/shop"].map(is_closed), [true, true, false]);
}

#[test]
fn an_alias_has_the_guarded_paths_of_its_hosts_other_ingresses() {
    let mut snapshot = empty();
    put(&mut snapshot, "n/root", 1, &["h Prefix /"], nginx(&[("server-alias", "www.h")]));
    put(
        &mut snapshot,
        "n/admin",
        1,
        &["h Prefix /admin"],
        nginx(&[("whitelist-source-range", "::1")]),
    );
    put(&mut snapshot, "late/thief", 2, &["h Prefix /x"], nginx(&[("server-alias", "other")]));
    assert_routes(
        &first(&mut snapshot),
        &[("www.h/admin", "n/admin"), ("other/admin", "late/thief")],
    );
}

#[test]
fn a_bunkerweb_guard_follows_its_ingress_to_all_of_the_host() {
    let mut snapshot = empty();
    let guard =
        |name: &str, value: &str| json!({"annotations": {format!("bunkerweb.io/{name}"): value}});
    put(&mut snapshot, "n/shop", 1, &["h Prefix /shop", "other Prefix /"], json!({}));
    let mut guarded = |annotations: Value| {
        put(&mut snapshot, "n/admin", 2, &["h Prefix /admin"], annotations);
        let table = first(&mut snapshot);
        [("h", "/shop"), ("other", "/")].map(|(host, path)| {
            table.find(host, path.as_bytes()).unwrap().route.protection.is_restricted
        })
    };
    assert_eq!(guarded(guard("GREYLIST_IP", "::1")), [true, false]);
    assert_eq!(guarded(json!({})), [false; 2]);
    assert_eq!(guarded(guard("GREYLIST_IP", "no address")), [true, false]);
    assert_eq!(guarded(guard("REVERSE_PROXY_AUTH_REQUEST", "http://auth/")), [false; 2]);
}

#[test]
fn a_guard_for_a_whole_host_leaves_no_path_of_it_open() {
    let greylist = json!({"annotations": {"bunkerweb.io/GREYLIST_IP": "::1"}});
    for guard in
        [nginx(&[("auth-tls-secret", "ca")]), nginx(&[("server-snippet", "deny all;")]), greylist]
    {
        let mut snapshot = empty();
        put(&mut snapshot, "n/admin", 1, &["h Prefix /admin"], guard);
        put(&mut snapshot, "n/api", 2, &["h Prefix /api"], json!({}));
        put(&mut snapshot, "late/blog", 3, &["h Prefix /blog"], json!({}));
        let table = first(&mut snapshot);
        for path in ["/api", "/blog"] {
            assert!(
                table
                    .find("h", path.as_bytes())
                    .is_none_or(|rule| rule.route.protection.is_restricted),
                "{path}"
            );
        }
        assert_eq!(warned(&snapshot, &table)[0], ("late/blog".to_owned(), Reason::PathTaken));
    }
}

#[test]
fn an_auth_server_of_bunkerweb_guards_every_path_that_starts_with_its_own() {
    let mut snapshot = empty();
    put(&mut snapshot, "n/root", 1, &["h Prefix /"], json!({}));
    let guard = json!({"annotations": {"bunkerweb.io/REVERSE_PROXY_AUTH_REQUEST": "http://auth/"}});
    put(&mut snapshot, "n/admin", 1, &["h Prefix /admin"], guard);
    assert_routes(&first(&mut snapshot), &[("h/admin.php", "n/admin"), ("h/shop", "n/root")]);
}

#[test]
fn a_rule_has_only_its_own_filters_and_nginx_redirects_before_it_looks_at_the_client() {
    use std::any::Any;

    use towline_proxy::filter::ip_access::IpAccess;
    use towline_proxy::filter::redirect::Redirect;

    let own =
        json!({"annotations": {"towline.dev/allow-from": "::1", "towline.dev/redirect": "/a"}});
    let of_nginx = nginx(&[("whitelist-source-range", "::1"), ("permanent-redirect", "/a")]);
    for (annotations, expected) in
        [(json!({}), &[][..]), (own, &["list", "redirect"]), (of_nginx, &["redirect", "list"])]
    {
        let mut snapshot = empty();
        put(&mut snapshot, "n/a", 1, &["h Prefix /"], annotations);
        let table = first(&mut snapshot);
        let names = table.find("h", b"/").unwrap().filters.iter().filter_map(|filter| {
            let filter: &dyn Any = &**filter;
            filter
                .is::<IpAccess>()
                .then_some("list")
                .or(filter.is::<Redirect>().then_some("redirect"))
        });
        assert_eq!(Vec::from_iter(names), expected);
    }
}

#[test]
fn a_route_has_no_filter_for_a_guard_that_is_off() {
    let mut snapshot = empty();
    let off = json!({
        "towline.dev/challenge-exempt-paths": "^/a", "towline.dev/deny-asns": "1", "towline.dev/deny-list": "false",
        "towline.dev/dnsbl": "false", "towline.dev/brotli-level": "1", "towline.dev/tracing-ratio": "1",
    });
    put(&mut snapshot, "n/plain", 1, &["plain Prefix /"], json!({}));
    put(&mut snapshot, "n/off", 1, &["off Prefix /"], json!({"annotations": off}));
    let table = first(&mut snapshot);
    // These find the client, redirect to HTTPS, limit the body and add the forwarding headers.
    assert_eq!(["plain", "off"].map(|host| table.find(host, b"/").unwrap().filters.len()), [4; 2]);
}
