//! Tests the settings of lists and the challenge, and the numbered settings.

use towline_proxy::Host;

use super::challenge::ChallengeMode;
use super::tests::{read, settings};
use super::{BypassedGuards, ListRole};

#[test]
fn a_list_turns_its_feature_on_unless_the_switch_is_off() {
    let is_on = |defaults, own| settings(defaults, own).has_lists(&[ListRole::Allow]);
    assert!(is_on(&[], &[("t/allow-asns", "AS64500"), ("t/allow-from", "")]));
    assert!(!is_on(&[], &[("b/GREYLIST_ASN", "64500"), ("b/USE_GREYLIST", "no")]));
    assert!(!settings(&[("t/allow-asns", "1")], &[("t/allow-asns", "")]).restricts_access());
    assert!(settings(&[("t/allow-list", "true")], &[("t/allow-asns", "")]).access.allow.is_on);
}

#[test]
fn each_guard_restricts_access_and_no_exemption_does() {
    for guard in [
        ("b/BLACKLIST_URI_URLS", "https://lists.test/a,b"),
        ("b/BLACKLIST_COMMUNITY_LISTS", "ip:danmeuk-tor-exit"),
        ("b/WHITELIST_COUNTRY", "@EU CH"),
        ("b/USE_DNSBL", "yes"),
        ("b/USE_CROWDSEC", "yes"),
        ("b/USE_ANTIBOT", "cookie"),
        ("t/block-referers", "spam"),
    ] {
        assert!(settings(&[], &[guard]).restricts_access(), "{guard:?}");
    }
    let exemptions = [
        ("b/WHITELIST_URI", "^/a"),
        ("b/ANTIBOT_IGNORE_ASN", "1"),
        ("b/BLACKLIST_IGNORE_IP", "::1"),
    ];
    assert!(!settings(&[], &exemptions).restricts_access());
}

#[test]
fn a_bad_value_is_named_and_closes_the_route_if_it_is_a_guard() {
    for (key, value, says, closes) in [
        ("b/BLACKLIST_IP_URLS", "file:///hunter2", "starts with http://", true),
        ("b/WHITELIST_IP_URLS", "ftp://a:hunter2@b/", "starts with http://", false),
        ("b/BLACKLIST_USER_AGENT", "ok (?!bot)", "\"(?!bot)\" is no pattern", true),
        ("t/deny-paths", "(a{999}){999}", "limit of 256 KiB", true),
        ("t/deny-countries", "FR UK", "write GB", true),
        ("t/allow-countries", "@MARS", "a group such as @EU", true),
        ("t/dnsbl-zones", "a b c d e f g h i", "over 8 entries", true),
        ("t/challenge", "true", "proof-of-work or off", true),
        ("b/AUTH_BASIC_PASSWORD_2", "hunter2", "both AUTH_BASIC_USER and", true),
        ("t/cookie-flags", "* Secure;Domain=a", "an attribute such as", false),
        ("t/path-rates.login", "^/login fast", "a pattern and a rate", false),
        ("n/opentelemetry-operation-name", "$remote_user", "\"$remote_user\"", false),
    ] {
        let read = read(&[(key, value)]);
        let [finding] = &Vec::from_iter(read.findings())[..] else { panic!("{key}: {read:?}") };
        let message = &finding.message;
        assert!(message.contains(says) && !message.contains("hunter2"), "{message}");
        assert_eq!(finding.closes, closes, "{key}");
    }
}

#[test]
fn a_captcha_becomes_a_proof_of_work_with_a_warning() {
    let read = read(&[("b/USE_ANTIBOT", "turnstile")]);
    assert!(read.findings().next().unwrap().message.contains("a proof of work instead"));
    let mode = read.over(&[], &Host::default()).access.challenge.mode;
    assert_eq!(mode, Some(ChallengeMode::ProofOfWork));
}

#[test]
fn a_rate_for_one_path_leaves_the_others_as_bunkerweb_does() {
    let rates = |own| {
        let found = settings(&[], own);
        (found.limits.rates, Vec::from_iter(found.by_path.rates.values().map(|rule| rule.rates)))
    };
    let numbered =
        [("b/USE_LIMIT_REQ", "yes"), ("b/LIMIT_REQ_URL_1", "^/a"), ("b/LIMIT_REQ_RATE_1", "5r/m")];
    let unnumbered =
        [("b/USE_LIMIT_REQ", "yes"), ("b/LIMIT_REQ_URL", "^/a"), ("b/LIMIT_REQ_RATE", "5r/m")];
    assert_eq!(rates(&numbered), ([2, 0, 0, 0], vec![[0, 5, 0, 0]]));
    assert_eq!(rates(&unnumbered), ([0; 4], vec![[0, 5, 0, 0]]));
    assert_eq!(rates(&[("t/path-rates.a", "^/a 5r/m")]), ([0; 4], vec![[0, 5, 0, 0]]));
}

#[test]
fn only_a_whitelist_in_bunkerwebs_spelling_passes_other_guards() {
    let passes = |own| settings(&[], own).access.whitelist_passes;
    assert!(passes(&[("b/WHITELIST_URI", "^/a"), ("b/BLACKLIST_ASN", "1")]).lists);
    assert!(!passes(&[("b/WHITELIST_URI", "^/a"), ("t/deny-countries", "FR")]).lists);
    let mixed = [("b/WHITELIST_IP", "::1"), ("t/exempt-user-agents", "probe")];
    assert_eq!(passes(&mixed), BypassedGuards::default());
}

#[test]
fn a_setting_has_at_most_a_hundred_labels() {
    let keys = Vec::from_iter((0..101).map(|label| format!("t/cookie-flags.{label}")));
    let read = read(&Vec::from_iter(keys.iter().map(|key| (&**key, "* Secure"))));
    assert_eq!(read.over(&[], &Host::default()).cookies.rules.len(), 100);
    assert!(read.findings().next().unwrap().message.contains("at most 100"));
}
