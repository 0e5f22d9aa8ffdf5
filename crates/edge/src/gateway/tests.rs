//! Gateway API's objects, from manifests to what `edge check` says of them.

use std::collections::BTreeSet;

use towline_kube::manifest;

use super::policy::fields::{DIALECT, FIELDS};
use crate::inventory::Inventory;
use crate::settings;
use crate::snapshot::Selection;

const BASE: &str = "
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: towline}
spec: {controllerName: towline.dev/edge}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: main}
spec: {gatewayClassName: towline, listeners: [{name: http, protocol: HTTP, port: 80, hostname: '*.shop.test'}]}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {ports: [{port: 80}]}
";

/// Returns the findings for the base objects and one more, as lines of `KIND REASON MESSAGE`.
fn findings(kind: &str, spec: &str) -> String {
    let group = if kind == "EdgePolicy" { "edge.towline.dev" } else { super::GROUP };
    let text = format!(
        "{BASE}---\napiVersion: {group}/v1\nkind: {kind}\nmetadata: {{name: own}}\nspec: {{{spec}}}\n"
    );
    let documents = manifest::parse("objects.yaml", &text).unwrap();
    let inventory = Inventory::of_whole(&documents, "shop", Selection::default()).unwrap();
    let mut lines = String::new();
    for object in inventory.check(None) {
        for finding in object.findings {
            lines += &format!("{} {} {}\n", object.kind, finding.reason, finding.message);
        }
    }
    lines
}

#[track_caller]
fn assert_finds(kind: &str, spec: &str, expected: &[&str]) {
    let found = findings(kind, spec);
    assert!(expected.iter().all(|text| found.contains(text)), "{spec}:\n{found}");
}

#[test]
fn a_sound_route_has_no_finding() {
    assert_eq!(
        findings(
            "HTTPRoute",
            "parentRefs: [{name: main}], rules: [{backendRefs: [{name: web, port: 80}]}]"
        ),
        ""
    );
}

#[test]
fn a_route_that_cannot_attach_says_why() {
    for (kind, spec, expected) in [
        (
            "HTTPRoute",
            "parentRefs: [{name: main, sectionName: htpp}]",
            ["NoMatchingParent", "htpp"],
        ),
        (
            "HTTPRoute",
            "parentRefs: [{name: main}], hostnames: [blog.test]",
            ["NoMatchingListenerHostname", "*.shop.test"],
        ),
        (
            "TCPRoute",
            "parentRefs: [{name: main}], rules: [{backendRefs: [{name: web, port: 80}]}]",
            ["NotAllowedByListeners", "TCPRoute"],
        ),
    ] {
        assert_finds(kind, spec, &expected);
    }
}

#[test]
fn an_object_that_belongs_to_nothing_is_named() {
    for (kind, spec, expected) in [
        (
            "HTTPRoute",
            "parentRefs: [{name: mian}]",
            "the Gateway shop/mian, does not exist; did you mean shop/main?",
        ),
        ("HTTPRoute", "parentRefs: [{name: main, namespace: other}]", "did you mean shop/main?"),
        ("Gateway", "gatewayClassName: towlin", "its GatewayClass towlin does not exist"),
        (
            "Gateway",
            "gatewayClassName: towline, infrastructure: {annotations: {towline.dev/servicetype: ClusterIP}}",
            "there is no annotation",
        ),
        ("EdgePolicy", "compression: true", "it applies to nothing"),
    ] {
        assert_finds(kind, spec, &[expected]);
    }
}

#[test]
fn an_auth_url_takes_its_host_from_the_request_only_on_exact_hosts() {
    let policy = "---\napiVersion: edge.towline.dev/v1\nkind: EdgePolicy\nmetadata: {name: login}\n\
        spec: {targetRefs: [{kind: HTTPRoute, name: own}], authUrl: 'https://$host/oauth2/auth'";
    for (hosts, is_refused) in
        [("[a.shop.test]", false), ("[a.shop.test, '*.shop.test']", true), ("[]", true)]
    {
        let found = findings(
            "HTTPRoute",
            &format!("parentRefs: [{{name: main}}], hostnames: {hosts}}}\n{policy}"),
        );
        assert_eq!(found.contains("spec.authUrl"), is_refused, "{hosts}: {found}");
    }
}

#[test]
fn a_misspelt_kind_and_a_missing_name_are_refused() {
    for (rest, expected) in [
        (
            "kind: HttpRoute",
            "a.yaml:2: gateway.networking.k8s.io has no kind \"HttpRoute\"; did you mean HTTPRoute?",
        ),
        ("kind: Gateway", "the Gateway has no metadata.name"),
    ] {
        let documents =
            manifest::parse("a.yaml", &format!("apiVersion: {}/v1\n{rest}\n", super::GROUP))
                .unwrap();
        let message =
            Inventory::of_whole(&documents, "shop", Selection::default()).err().unwrap().message;
        assert!(message.ends_with(expected), "{message}");
    }
}

#[test]
fn a_bad_rule_is_named() {
    for (rule, expected) in [
        ("backendRefs: [{name: web, port: 81}]", ["BackendNotFound", "81"]),
        (
            "backendRefs: [{name: web, namespace: other, port: 80}]",
            ["RefNotPermitted", "ReferenceGrant"],
        ),
        ("retry: {attempts: 11}", ["rules[0]", "10"]),
        ("filters: [{type: ExternalAuth}]", ["rules[0]", "ExternalAuth"]),
        ("matchs: []", ["objects.yaml:", "matchs"]),
    ] {
        assert_finds(
            "HTTPRoute",
            &format!("parentRefs: [{{name: main}}], rules: [{{{rule}}}]"),
            &expected,
        );
    }
}

#[test]
fn a_bad_policy_is_named() {
    for (fields, expected) in [
        ("alowFrom: [10.0.0.0/8]", "did you mean allowFrom?"),
        ("allowFrom: []", "spec.allowFrom"),
        ("basicAuthSecret: other/users", "same namespace"),
        ("dialect: apache", "it must be ingress-nginx or bunkerweb"),
    ] {
        assert_finds(
            "EdgePolicy",
            &format!("targetRefs: [{{kind: Gateway, name: main}}], {fields}"),
            &[expected],
        );
    }
}

#[test]
fn a_policy_has_every_setting_that_a_route_cannot_express() {
    let fields = BTreeSet::from_iter(FIELDS.iter().map(|field| field.setting));
    let known = BTreeSet::from_iter(settings::names());
    let missing = Vec::from_iter(
        known.difference(&fields).copied().filter(|name| !name.starts_with("canary")),
    );
    // A route expresses these itself, or they name objects or need a script, which only an Ingress can have.
    let of_ingresses = "aliases auth-cache-duration auth-cache-key auth-headers-from auth-request-redirect \
        auth-snippet backend-cluster-ip backend-host-template backend-tls-name backend-tls-secret backend-tls-verify \
        basic-auth-password basic-auth-user configuration-snippet error-backend error-statuses \
        forwarded-prefix-template global-auth https-redirect keep-backend-errors mirror mirror-body mirror-host \
        mtls-depth mtls-error-page mtls-pass-certificate mtls-secret mtls-subject mtls-verify regex-paths \
        response-headers-from rewrite-template satisfy server-snippet share-with tls-passthrough www-redirect";
    assert_eq!(missing, Vec::from_iter(of_ingresses.split_whitespace()));
    assert_eq!(
        Vec::from_iter(fields.difference(&known).copied()),
        [
            "cookie-flags",
            DIALECT,
            "path-rates",
            "path-redirects",
            "request-header",
            "response-header"
        ]
    );
}
