//! Tests how annotations in each spelling become settings and findings.

use std::time::Duration;

use super::bunkerweb::BUNKERWEB;
use super::catalogue::SETTINGS;
use super::configmap_keys::CONFIGMAP;
use super::dialect::Mapping;
use super::nginx::NGINX;
use super::*;
use crate::finding::Reason::{self, *};

impl Annotations {
    pub(crate) fn over(&self, defaults: &[&Self], host: &Host) -> Settings {
        let (settings, _) = Layers { defaults, ..Layers::default() }.settings(self, None, host);
        // This says who has written the settings, and not what they are.
        Settings { own_guards: OwnGuards::default(), ..settings }
    }
}

/// Reads annotations, in whose keys `t/`, `b/` and `n/` stand for the three prefixes.
pub(super) fn read(pairs: &[(&str, &str)]) -> Annotations {
    let in_full = |key: &str| match key.split_once('/').unwrap() {
        ("t", name) => format!("towline.dev/{name}"),
        ("b", name) => format!("bunkerweb.io/{name}"),
        ("n", name) => format!("nginx.ingress.kubernetes.io/{name}"),
        _ => key.to_owned(),
    };
    Annotations::read(
        "shop",
        &pairs.iter().map(|(key, value)| (in_full(key), (*value).to_owned())).collect(),
    )
}

pub(super) fn settings(defaults: &[(&str, &str)], own: &[(&str, &str)]) -> Settings {
    let defaults = read(defaults);
    let own = read(own);
    assert_eq!(Vec::from_iter(defaults.findings().chain(own.findings()).cloned()), []);
    own.over(&[&defaults], &"shop.test".parse().unwrap())
}

#[test]
fn three_spellings_give_the_same_settings() {
    let [own, bunkerweb, nginx] = [
        [
            ("t/max-body-size", "8m"),
            ("t/allow-from", "10.0.0.0/8,::1"),
            ("t/read-timeout", "2m"),
            ("t/force-https-redirect", "true"),
        ],
        [
            ("b/MAX_CLIENT_SIZE", "8M"),
            ("b/GREYLIST_IP", "10.0.0.0/8 ::1"),
            ("b/shop.test_REVERSE_PROXY_READ_TIMEOUT", "120s"),
            ("b/REDIRECT_HTTP_TO_HTTPS", "yes"),
        ],
        [
            ("n/proxy-body-size", "8192k"),
            ("n/whitelist-source-range", "10.0.0.0/8,\n ::1\n"),
            ("n/proxy-read-timeout", "120"),
            ("n/force-ssl-redirect", "True"),
        ],
    ]
    .map(|pairs| Settings { guards_its_host: false, ..settings(&[], &pairs) });
    assert_eq!(
        (own.max_body_bytes, own.upstream.read_timeout, own.access.allow.is_on),
        (Some(8 << 20), Duration::from_secs(120), true)
    );
    assert_eq!(
        [format!("{bunkerweb:?}"), format!("{nginx:?}")],
        [format!("{own:?}"), format!("{own:?}")]
    );
}

#[test]
fn what_cannot_be_kept_is_named_and_closes_the_route_if_it_limits_access() {
    let cases: &[(&str, &str, Reason, &str, bool)] = &[
        ("b/USE_BAD_BEHAVIOUR", "no", UnknownSetting, "mean bunkerweb.io/USE_BAD_BEHAVIOR?", false),
        (
            "b/SEND_ANONYMOUS_REPORTS",
            "no",
            UnknownSetting,
            "mean bunkerweb.io/SEND_ANONYMOUS_REPORT?",
            false,
        ),
        (
            "b/shop.test_EMAIL_LETS_ENCRYT",
            "a@b.c",
            UnknownSetting,
            "mean bunkerweb.io/shop.test_EMAIL_LETS_ENCRYPT?",
            false,
        ),
        ("b/GREYLIST_IPS", "::1", UnknownSetting, "GREYLIST_IP?", true),
        ("b/use_auth_basic", "yes", UnknownSetting, "USE_AUTH_BASIC?", true),
        ("b/USE_AUTH_BASICC", "no", UnknownSetting, "USE_AUTH_BASIC?", false),
        ("n/whitelist-source-ranges", "::1", UnknownSetting, "whitelist-source-range?", true),
        ("n/cors-allow-orign", "*", UnknownSetting, "cors-allow-origin?", false),
        (
            "t/whitelist-source-range",
            "::1",
            UnknownSetting,
            "mean nginx.ingress.kubernetes.io/whitelist-source-range?",
            true,
        ),
        (
            "ngnix.ingress.kubernetes.io/auth-url",
            "http://a",
            UnknownSetting,
            "mean nginx.ingress.kubernetes.io/auth-url?",
            true,
        ),
        (
            "ingress.kubernetes.io/rewrite-target",
            "/",
            UnknownSetting,
            "mean nginx.ingress.kubernetes.io/rewrite-target?",
            false,
        ),
        ("t/zzz-oauth", "x", UnknownSetting, "is not a setting;", true),
        ("towline.io/allow-from", "::1", UnknownSetting, "mean towline.dev/allow-from?", true),
        (
            "nginx.ingress.k8s.io/auth-url",
            "http://a",
            UnknownSetting,
            "kubernetes.io/auth-url?",
            true,
        ),
        ("t/hsts", "true", InvalidSetting, "max-age=", false),
        ("t/zzz", "x", UnknownSetting, "is not a setting", false),
        (
            "n/configuration-snippet",
            "\nroot /;",
            InvalidSetting,
            "line 2: root is not supported",
            true,
        ),
        ("n/stream-snippet", "server {}", UnsupportedSetting, "--tcp-services-configmap", true),
        ("n/auth-tls-verify-client", "maybe", InvalidSetting, "optional_no_ca", true),
        ("n/satisfy", "some", InvalidSetting, "all or any", true),
        ("n/mirror-target", "http://$host/", InvalidSetting, "no variable in its host", false),
        ("b/USE_ANTIBOT", "captcha", UnsupportedSetting, "is not supported", false),
        ("b/REVERSE_PROXY_AUTH_REQUEST_1", "a", UnsupportedSetting, "an Ingress of its own", true),
        ("b/USE_PROXY_PROTOCOL", "yes", UnsupportedSetting, "--proxy-protocol", false),
        ("n/whitelist-source-range", " ", InvalidSetting, "is empty", true),
        ("n/denylist-source-range", "", InvalidSetting, "is empty", true),
        ("n/auth-type", "digest", InvalidSetting, "only basic", true),
        ("t/firewall-rules", "other/rules", InvalidSetting, "same namespace", true),
        ("t/allow-from", "10.0.0.0/33", InvalidSetting, "\"10.0.0.0/33\" is neither", true),
        ("t/read-timeout", "soon", InvalidSetting, "such as 500ms", false),
        ("t/response-header.content-length", "1", InvalidSetting, "the edge sets", false),
        (
            "t/redirect",
            "https://a/$remote_addr",
            InvalidSetting,
            "$remote_addr is not known",
            false,
        ),
    ];
    for &(key, value, reason, says, closes) in cases {
        let read = read(&[(key, value)]);
        let [finding] = &Vec::from_iter(read.findings())[..] else { panic!("{key}: {read:?}") };
        assert!(finding.reason == reason && finding.message.contains(says), "{finding:?}");
        assert_eq!(read.closes(&"shop.test".parse().unwrap()), closes, "{key}");
    }
}

#[test]
fn switching_off_what_towline_lacks_is_accepted() {
    let off = [
        ("b/USE_BUNKERNET", "no"),
        ("b/USE_MTLS", "no"),
        ("b/MTLS_URL", "/a"),
        ("b/ANTIBOT_URI", "/a"),
        ("n/ssl-passthrough", "false"),
        ("n/server-snippet", ""),
    ];
    assert_eq!(
        format!("{:?}", settings(&[("t/prune", "false")], &off)),
        format!("{:?}", Settings::default())
    );
}

#[test]
fn the_more_specific_setting_wins_and_a_default_never_switches_off_an_own_list() {
    let defaults = [
        ("b/USE_GREYLIST", "no"),
        ("b/CORS_ALLOW_ORIGIN", "*"),
        ("t/tries", "5"),
        ("t/rewrite", "/a"),
        ("b/shop.test_MAX_CLIENT_SIZE", "1"),
        ("b/MAX_CLIENT_SIZE", "2"),
    ];
    let own = [
        ("n/allowlist-source-range", "::1"),
        ("b/USE_CORS", "yes"),
        ("b/AUTO_LETS_ENCRYPT", "yes"),
        ("b/shop.test_AUTO_LETS_ENCRYPT", "no"),
        ("b/other.test_USE_GZIP", "yes"),
    ];
    let found = settings(&defaults, &own);
    assert!(found.access.allow.is_on && !found.acme.is_on && !found.compression.is_on);
    assert!(matches!(found.cors.origins[..], [Origin::Any]));
    assert_eq!(
        (found.upstream.tries, found.rewrite, found.max_body_bytes),
        (Some(5), None, Some(1))
    );
    assert!(
        !settings(&[], &[("b/USE_LIMIT_REQ", "no"), ("b/LIMIT_REQ_RATE", "9r/m")]).limits.has_rates
    );
}

#[test]
fn a_profile_is_weaker_than_anything_written() {
    let profile = [("t/profile", "bunkerweb")];
    let strict = settings(&profile, &[]);
    let eased = settings(&profile, &[("t/methods", ""), ("b/LIMIT_REQ_RATE", "9r/m")]);
    assert_eq!(
        (strict.access.methods.len(), strict.limits.rates, strict.limits.has_bans),
        (3, [2, 0, 0, 0], true)
    );
    assert_eq!((eased.access.methods.len(), eased.limits.rates), (0, [0, 9, 0, 0]));
    assert!(!settings(&profile, &[("t/profile", "none")]).limits.has_rates);
}

#[test]
fn of_two_that_disagree_the_own_spelling_holds() {
    let read = read(&[
        ("n/ssl-redirect", "true"),
        ("t/https-redirect", "false"),
        ("b/AUTO_REDIRECT_HTTP_TO_HTTPS", "no"),
    ]);
    assert_eq!(
        Vec::from_iter(read.findings().map(|finding| finding.reason)),
        [ConflictingSettings]
    );
    assert!(!read.over(&[], &Host::default()).redirects.to_https);
}

#[test]
fn no_value_of_any_setting_carries_a_line_break_or_puts_a_password_in_a_warning() {
    let own = SETTINGS
        .iter()
        .map(|row| row.0)
        .chain(["request-header.a", "response-header.a"])
        .map(|name| format!("t/{name}"));
    let keys = own
        .chain(BUNKERWEB.all().map(|(name, _)| format!("b/{name}")))
        .chain(NGINX.all().map(|(name, _)| format!("n/{name}")));
    for key in keys {
        for start in ["a", "/a", "https://a/", "A: b", "A b", "1"] {
            let read = read(&[(&key, &format!("{start}\r\nSet-Cookie: hunter2"))]);
            let shown = format!("{:?}", read.over(&[], &Host::default()));
            assert!(!shown.contains(r"\n") && !shown.contains(r"\xa"), "{key}: {shown}");
            assert!(read.findings().all(|finding| !key.to_lowercase().contains("password")
                || !finding.message.contains("hunter2")));
        }
    }
}

#[test]
fn every_name_leads_to_a_setting_and_is_in_the_docs() {
    let docs = concat!(
        include_str!("../../../../docs/reference/edge-settings.md"),
        include_str!("../../../../docs/guides/migrate-ingress.md")
    );
    for (name, mapping) in BUNKERWEB.all().chain(NGINX.all()).chain(CONFIGMAP.all()) {
        assert!(docs.contains(&format!("`{name}`")), "{name}");
        if let Mapping::To(own) | Mapping::Implying(own, _) | Mapping::Via(own, _) = mapping {
            assert!(find(own).is_some(), "{own}");
        }
    }
    SETTINGS.iter().for_each(|(name, ..)| assert!(docs.contains(&format!("`{name}`")), "{name}"));
}

#[test]
fn a_canary_with_a_typo_in_its_switch_stays_a_canary() {
    for (switch, is_canary) in [
        (("n/canary", "ture"), true),
        (("n/cannary", "true"), true),
        (("n/canary", "false"), false),
    ] {
        let read = read(&[switch, ("n/canary-weight", "5")]);
        assert_eq!(read.over(&[], &Host::default()).canary.is_on, is_canary, "{switch:?}");
    }
}

#[test]
fn what_ingress_nginx_ignores_changes_nothing() {
    let found = settings(
        &[("t/auth-url", "http://auth/")],
        &[
            ("n/auth-url", ""),
            ("n/permanent-redirect", "https://a/"),
            ("n/permanent-redirect-code", "308"),
            ("n/temporal-redirect", "https://b/"),
            ("n/x-forwarded-prefix", "/a"),
            ("n/session-cookie-expires", "1"),
            ("n/session-cookie-max-age", "2"),
            ("n/canary-weight-total", "10"),
        ],
    );
    assert!(found.access.external.url.is_some() && found.headers.request.is_empty());
    assert_eq!(
        (found.redirects.target.as_ref().unwrap().as_str(), found.redirects.code.as_u16()),
        ("https://b/", 302)
    );
    assert_eq!((found.sticky.max_age, found.canary.total), (Some(Duration::from_secs(2)), 100));
}

#[test]
fn each_case_in_which_towline_is_stricter_is_reported() {
    type Pairs = &'static [(&'static str, &'static str)];
    let cases: &[(Pairs, Pairs)] = &[
        (&[("n/auth-secret", "a")], &[("n/auth-type", "basic")]),
        (&[("n/enable-modsecurity", "true")], &[("n/modsecurity-snippet", "SecRuleEngine On")]),
        (&[("n/auth-url", "https://a.b.svc/")], &[("n/auth-url", "https://a.example/")]),
        (&[("b/GREYLIST_IP", "::1")], &[("b/USE_GREYLIST", "yes")]),
        (&[("b/AUTH_BASIC_PASSWORD", "a")], &[("b/USE_AUTH_BASIC", "yes")]),
        (&[("b/WHITELIST_IP", "::1"), ("t/allow-from", "::2")], &[("b/WHITELIST_IP", "")]),
        (
            &[("b/CROSS_ORIGIN_EMBEDDER_POLICY", "require-corp")],
            &[("b/CROSS_ORIGIN_EMBEDDER_POLICY", "")],
        ),
    ];
    for (stricter, fix) in cases {
        let reasons = |pairs: &[_]| {
            let (_, findings) = Layers::default().settings(&read(pairs), None, &Host::default());
            Vec::from_iter(findings.iter().map(|finding| finding.reason))
        };
        assert_eq!(
            (reasons(stricter), reasons(&[*stricter, fix].concat())),
            (vec![Stricter], vec![]),
            "{stricter:?}"
        );
    }
}

#[test]
fn a_value_that_cannot_be_kept_allows_no_more_than_it_would_have() {
    let over = |key, value| read(&[(key, value)]).over(&[], &Host::default());
    for key in ["t/cors-origins", "n/cors-allow-origin"] {
        let origins = over(key, "https://a.test, b.test, null").cors.origins.clone();
        let admits = |origin| origins.iter().any(|known| known.admits(origin, "http", b"shop"));
        assert_eq!(
            ["https://a.test", "null", "https://evil.test"].map(admits),
            [true, true, false]
        );
    }
    for (key, value) in
        [("b/REVERSE_PROXY_HEADERS", "X-User $remote_user"), ("t/request-header.x-user", "a\nb")]
    {
        assert_eq!(over(key, value).headers.request, [("x-user".parse().unwrap(), None)]);
    }
    assert!(read(&[("n/permanent-redirect", "https://a$uri")]).closes(&Host::default()));
}
