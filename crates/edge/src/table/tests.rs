use serde_json::{Value, json};

use super::*;
use crate::finding::Reason;
use crate::report;
use crate::snapshot::{Selection, Snapshot};

/// `who` is `NAMESPACE/NAME`, a lower `age` is older, and each rule is `HOST TYPE PATH`.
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

fn first(snapshot: &mut Snapshot) -> Table {
    snapshot.table(&Contested::new(), &Table::default())
}

/// Each case is `HOST/PATH` and the Ingress that serves it.
#[track_caller]
fn assert_routes(table: &Table, cases: &[(&str, &str)]) {
    for (url, expected) in cases {
        let (host, path) = url.split_at(url.find('/').unwrap());
        let found = table
            .find(host, path.as_bytes())
            .map(|(_, entry)| entry.route.site.ingress.to_string());
        assert_eq!(found.as_deref().unwrap_or(""), *expected, "{url}");
    }
}

fn warned(snapshot: &Snapshot, table: &Table) -> Vec<(String, Reason)> {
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
    let after = snapshot.table(&Contested::new(), &before);
    assert_routes(&after, &[("h/", "own/shop")]);
    assert_routes(&snapshot.table(&after.contested(), &Table::default()), &[("h/", "own/shop")]);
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
    let (mut snapshot, acme) =
        (empty(), json!({"towline.dev/acme": "true", "towline.dev/aliases": "www.h"}));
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
    for (who, more, is_used) in
        [("n/new", "tries", true), ("other/new", "tries", false), ("n/new", "methods", false)]
    {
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
                table.find("h", b"/").unwrap().1.canary.is_some(),
                warned(&snapshot, &table).is_empty()
            ),
            (is_used, is_used)
        );
    }
}

#[test]
fn a_guard_that_cannot_be_kept_closes_its_own_routes_or_as_a_default_all() {
    let closed = |snapshot: &mut Snapshot| {
        ["a", "b"].map(|host| first(snapshot).find(host, b"/").unwrap().1.route.site.is_closed)
    };
    let mut snapshot = empty();
    put(&mut snapshot, "n/b", 1, &["b Prefix /"], json!({}));
    for slip in
        ["towline.dev/alow-from", "bunkerweb.io/aa_GREYLIST_IP", "towline.dev/basic-auth-user"]
    {
        put(&mut snapshot, "n/a", 1, &["a Prefix /"], json!({"annotations": {slip: "::1"}}));
        assert_eq!(closed(&mut snapshot), [true, false], "{slip}");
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
