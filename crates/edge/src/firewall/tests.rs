use serde_json::{Value, json};
use towline_waf::{Sample, Scope, Sources};

use super::*;
use crate::settings::Annotations;

const NGINX: &str = "nginx.ingress.kubernetes.io";

fn firewalls(installed: Option<&str>) -> Firewalls {
    let mut firewalls = Firewalls::new(Some("ops"));
    if let Some(text) = installed {
        let mut sources = Sources::default();
        sources.add("installed", text, &|_| None);
        firewalls.install(Rules::compile(&sources, Scope::Installed).unwrap().into());
    }
    firewalls
}

fn put(firewalls: &mut Firewalls, namespace: &str, name: &str, object: Value) {
    assert!(
        firewalls.set_map(ObjectKey::new(namespace, name), serde_json::from_value(object).ok())
    );
}

/// The mode and the rules that run, in order, or why the route is closed.
fn outcome(firewalls: &mut Firewalls, namespace: &str, annotations: &[(&str, &str)]) -> String {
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
    let settings = read.over(&[], &host).access.firewall;
    let (shield, finding) = firewalls.shield(
        &Wish { namespace: &namespace.into(), host: &host, settings: &settings, last_good: None },
        false,
    );
    match (read.findings().chain(&finding).find(|finding| finding.closes), shield) {
        (Some(finding), _) => format!("{:?}", finding.reason),
        (None, None) => "off".to_owned(),
        (None, Some(Shield { firewall, mode })) => {
            let report = Sample::parse("", b"GET /?a=word").unwrap().inspect(&firewall);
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
    let cases: [(&[(&str, &str)], _, _); 16] = [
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
    let marked = |kind: &str, site: &str, id: u32| {
        let annotations =
            json!({"bunkerweb.io/CONFIG_TYPE": kind, "bunkerweb.io/CONFIG_SITE": site});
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
