//! Tests which rules and which mode each host gets.

use serde_json::{Value, json};
use towline_waf::{RuleSetScope, RuleSources, SampleRequest};

use super::*;
use crate::settings::Annotations;

const NGINX: &str = "nginx.ingress.kubernetes.io";

fn firewalls(installed: Option<&str>) -> Firewalls {
    let mut firewalls = Firewalls::new(Some("ops"));
    if let Some(text) = installed {
        let mut sources = RuleSources::default();
        sources.add("installed", text, &|_| None);
        firewalls.install(RuleSet::compile(&sources, RuleSetScope::Installed).unwrap().into());
    }
    firewalls
}

fn put(firewalls: &mut Firewalls, namespace: &str, name: &str, object: Value) {
    assert!(
        firewalls.set_map(ObjectKey::new(namespace, name), serde_json::from_value(object).ok())
    );
}

fn policy_for(
    firewalls: &mut Firewalls,
    namespace: &str,
    annotations: &[(&str, &str)],
) -> (Option<WafPolicy>, Vec<Finding>) {
    let in_full = |name: &str| match name {
        _ if name.starts_with("fire") => format!("towline.dev/{name}"),
        _ if name == name.to_uppercase() => format!("bunkerweb.io/{name}"),
        _ => format!("{NGINX}/{name}"),
    };
    let read = Annotations::read(
        namespace,
        &annotations.iter().map(|(name, value)| (in_full(name), (*value).to_owned())).collect(),
    );
    let host = "shop".parse().unwrap();
    let settings = read.over(&[], &host);
    let (waf_policy, findings) = firewalls.waf_policy(
        &FirewallRequest {
            namespace: &namespace.into(),
            host: Some(&host),
            settings: &settings,
            last_good: None,
        },
        false,
    );
    (waf_policy, read.findings().cloned().chain(findings).collect())
}

/// Describes the mode and the rules that run, in order, or why the route is closed.
fn outcome(firewalls: &mut Firewalls, namespace: &str, annotations: &[(&str, &str)]) -> String {
    let (waf_policy, findings) = policy_for(firewalls, namespace, annotations);
    match (findings.iter().find(|finding| finding.closes), waf_policy) {
        (Some(finding), _) => format!("{:?}", finding.reason),
        (None, None) => "off".to_owned(),
        (None, Some(WafPolicy { firewall, mode })) => {
            let report = SampleRequest::parse("", b"GET /?a=word").unwrap().inspect(&firewall);
            format!(
                "{mode:?}{}",
                String::from_iter(report.matches.iter().map(|found| format!(" {}", found.rule)))
            )
        }
    }
}

#[test]
fn three_spellings_choose_the_mode_and_the_rules() {
    let around = "Include /etc/nginx/modsecurity/modsecurity.conf\nSecAction \"id:1,msg:\\'a, b\\'\"\n\
        Include /etc/nginx/owasp-modsecurity-crs/nginx-modsecurity.conf\nSecAction id:9\nSecRuleEngine DetectionOnly";
    let cases: [(&[(&str, &str)], _, _); 22] = [
        (&[("firewall", "detect"), ("enable-modsecurity", "true")], "Detect 5", "MissingRules"),
        (
            &[("firewall", "block"), ("USE_MODSECURITY", "no")],
            "ConflictingSettings",
            "ConflictingSettings",
        ),
        (
            &[("firewall-mode", "detect"), ("MODSECURITY_SEC_RULE_ENGINE", "DetectionOnly")],
            "Detect 5",
            "off",
        ),
        (
            &[("firewall-snippet", "SecAction id:1"), ("modsecurity-snippet", "SecAction id:2")],
            "Block 1 2 5",
            "Block 1 2",
        ),
        (
            &[("modsecurity-snippet", r#"SecRule ARGS \"^\\w+$\" \"id:1,msg:\'a b\'\""#)],
            "Block 1 5",
            "Block 1",
        ),
        (&[("firewall-snippet", "SecAction id:5")], "Block 5 5", "Block 5"),
        (&[], "Block 5", "off"),
        (&[("firewall", "off")], "off", "off"),
        (&[("firewall", "detect")], "Detect 5", "MissingRules"),
        (&[("firewall", "blok")], "InvalidSetting", "InvalidSetting"),
        (&[("firewal", "block")], "UnknownSetting", "UnknownSetting"),
        (&[("firewall-snippet", "SecAction id:1")], "Block 1 5", "Block 1"),
        (&[("firewall-snippet", "SecRuleEngine Off")], "off", "off"),
        (
            &[("firewall-snippet", "SecRuleEngine Off"), ("firewall", "block")],
            "Block 5",
            "MissingRules",
        ),
        (&[("firewall", "detect"), ("firewall-crs", "false")], "Detect", "Detect"),
        (
            &[("USE_MODSECURITY", "yes"), ("MODSECURITY_SEC_RULE_ENGINE", "DetectionOnly")],
            "Detect 5",
            "MissingRules",
        ),
        (&[("USE_MODSECURITY", "yes"), ("USE_MODSECURITY_CRS", "no")], "Block", "Block"),
        (&[("USE_MODSECURITY", "no"), ("USE_MODSECURITY_CRS", "yes")], "off", "off"),
        (
            &[("enable-modsecurity", "true"), ("enable-owasp-core-rules", "true")],
            "Block 5",
            "MissingRules",
        ),
        (&[("modsecurity-snippet", around)], "Detect 1 5 9", "MissingRules"),
        (&[("modsecurity-snippet", "Include /etc/passwd")], "BadRules", "BadRules"),
        (&[("firewall-rules", "other/rules")], "InvalidSetting", "InvalidSetting"),
    ];
    for (annotations, with_rules, without) in cases {
        let outcomes = [Some("SecAction id:5"), None]
            .map(|installed| outcome(&mut firewalls(installed), "shop", annotations));
        assert_eq!(outcomes, [with_rules, without], "{annotations:?}");
    }
}

#[test]
fn a_config_map_counts_only_in_its_own_namespace_unless_that_is_the_settings_namespace() {
    let mut all = firewalls(Some("SecAction id:5"));
    let marked = |kind: &str, ingress_host: &str, id: u32| {
        let annotations =
            json!({"bunkerweb.io/CONFIG_TYPE": kind, "bunkerweb.io/CONFIG_SITE": ingress_host});
        json!({"metadata": {"annotations": annotations}, "data": {"any": format!("SecAction id:{id}")}})
    };
    put(&mut all, "ops", "all", marked("modsec-crs", "", 1));
    put(&mut all, "a", "here", marked("modsec", "shop", 7));
    put(&mut all, "a", "elsewhere", marked("modsec", "blog", 8));
    let data = json!({"x.conf": "SecRule ARGS \"@pmFromFile words.data\" id:2", "words.data": "word", "x-after.conf": "SecAction id:9"});
    put(&mut all, "a", "named", json!({"data": data}));
    assert_eq!(outcome(&mut all, "a", &[("firewall-rules", "named")]), "Block 1 2 5 7 9");
    assert_eq!(outcome(&mut all, "b", &[]), "Block 1 5");
    assert_eq!(outcome(&mut all, "b", &[("firewall-rules", "named")]), "BadRules");
    assert!(!all.set_map(
        ObjectKey::new("a", "other"),
        serde_json::from_value(json!({"data": {"ca.crt": "a"}})).ok()
    ));
}

#[test]
fn a_rule_of_the_settings_namespace_does_not_clash_with_a_tenants() {
    let mut all = firewalls(None);
    let metadata = json!({"annotations": {"bunkerweb.io/CONFIG_TYPE": "crs-plugins-before"}});
    put(&mut all, "ops", "all", json!({"metadata": metadata, "data": {"a": "SecAction id:1"}}));
    assert_eq!(outcome(&mut all, "a", &[("firewall-snippet", "SecAction id:1")]), "Block 1 1");
    let twice = "SecAction id:1\nSecAction id:1";
    assert_eq!(outcome(&mut all, "a", &[("firewall-snippet", twice)]), "BadRules");
}

#[test]
fn what_has_no_effect_gets_a_warning_and_closes_nothing() {
    let mut all = firewalls(Some("SecAction id:5\nSecAuditEngine On\nSecRuleRemoveById 7"));
    let metadata = json!({"annotations": {"bunkerweb.io/CONFIG_TYPE": "server-http"}});
    put(&mut all, "a", "nginx", json!({"metadata": metadata, "data": {"a": "deny all;"}}));
    let mut warnings = |namespace: &str, annotations: &[(&str, &str)]| {
        let (waf_policy, findings) = policy_for(&mut all, namespace, annotations);
        assert!(waf_policy.is_some() && findings.iter().all(|finding| !finding.closes));
        Vec::from_iter(findings.into_iter().map(|finding| finding.message)).join("\n")
    };
    assert_eq!(warnings("b", &[("firewall-snippet", "SecRuleRemoveById 5")]), "");
    assert_eq!(
        warnings("b", &[("firewall-snippet", "\nSecAction id:1\nSecRuleRemoveById 6")]),
        "the snippet:2: this matches no rule"
    );
    assert!(warnings("a", &[]).starts_with("the ConfigMap a/nginx is not used"));
    let kinds = "has only modsec, modsec-crs, crs-plugins-before and crs-plugins-after";
    assert!(warnings("a", &[]).ends_with(kinds));
    assert!(warnings("b", &[("SECURITY_MODE", "detect")]).contains("towline.dev/firewall-mode"));
}

#[test]
fn the_methods_and_the_size_that_a_route_allows_are_its_firewalls_defaults() {
    let begin = |installed: &str, annotation: (&str, &str), request: &str| {
        let waf_policy = policy_for(&mut firewalls(Some(installed)), "a", &[annotation]).0.unwrap();
        SampleRequest::parse("", request.as_bytes())
            .unwrap()
            .begin(&waf_policy.firewall, waf_policy.mode)
    };
    let policy = r#"SecRule REQUEST_METHOD "!@within %{tx.allowed_methods}" id:1,deny"#;
    for (request, is_refused) in [("PUT /", false), ("DELETE /", true)] {
        let inspection = begin(policy, ("ALLOWED_METHODS", "GET|PUT|A'B"), request);
        assert_eq!(inspection.intervention().is_some(), is_refused, "{request}");
    }
    for (installed, size, limit) in [
        ("", "50m", 50 << 20),
        ("", "1m", towline_waf::DEFAULT_REQUEST_BODY_LIMIT),
        ("", "0", 128 << 20),
        ("", "9g", 128 << 20),
        ("SecRequestBodyLimit 1000", "50m", 1000),
    ] {
        let inspection = begin(installed, ("proxy-body-size", size), "POST /");
        assert_eq!(inspection.request_limit(), Some(limit), "{size}");
    }
}
