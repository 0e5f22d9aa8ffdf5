//! What directives, operators and actions do.

use http::{HeaderMap, StatusCode, header};
use towline_waf::EngineMode;

use crate::{assert_outcomes, firewall, post, sample, summary};

#[test]
fn each_operator_matches_one_value_and_not_another() {
    for (operator, yes, no) in [
        ("^a+$", "aa", "ab"),
        ("!@rx a", "b", "a"),
        ("@rx ^%{ARGS.other}$", "xy", "xyz"),
        ("@pm one TWO", "a-Two", "on"),
        ("@pmFromFile list.data", "a::1", "none"),
        ("@streq a b", "a+b", "A+b"),
        ("@contains b", "abc", "a"),
        ("@containsWord or", "for+or", "for+ore"),
        ("@beginsWith %{ARGS.other}", "x.z", "ax."),
        ("@endsWith .php", "a.php", "a.php5"),
        ("@within GET PUT", "PUT", "POST"),
        ("@eq 0", "text", "1"),
        ("@gt -2", "-1a", "-2"),
        ("@le 5", "5", "99999999999999999999"),
        ("@ipMatch 192.0.2.0/25,2001:db8::/32", "2001:db8::1", "192.0.2.128"),
        ("@ipMatchFromFile list.data", "10.1.255.1", "10.2.0.0"),
        ("@validateByteRange 32,97-122", "a%00", "a+b"),
        ("@validateUrlEncoding", "%254", "%2541"),
        ("@validateUtf8Encoding", "%c0%af", "%c3%a9"),
        ("@detectSQLi", "1'+or+'1'='1", "it's+one+or+two"),
        ("@detectSQLi", "1+into+outfile+'a'", "1+into+2"),
        ("@detectXSS", "a'+onneverheardof=b", "1+<+2"),
    ] {
        let [yes, no] = [yes, no].map(|value| format!("/?other=x.&v={value}"));
        assert_outcomes(&format!("SecRule ARGS:v \"{operator}\" id:1"), &[(&yes, "1"), (&no, "")]);
    }
}

#[test]
fn variables_hold_what_the_request_has() {
    let request = "POST /a%20b/c.php?q=%41+b&Q=2\nHost: shop:80\nCookie: k=v; l=w\nContent-Type: application/x-www-form-urlencoded\n\np=3";
    for (variables, expected) in [
        ("ARGS", "ARGS:q=A b,ARGS:Q=2,ARGS:p=3"),
        ("ARGS_GET_NAMES|ARGS_POST", "ARGS_GET_NAMES:q=q,ARGS_GET_NAMES:Q=Q,ARGS_POST:p=3"),
        ("ARGS|!ARGS:'/^(q|r)$/'", "ARGS:p=3"),
        (
            "&ARGS|&REQUEST_HEADERS:Accept|ARGS_COMBINED_SIZE",
            "ARGS=3,REQUEST_HEADERS=0,ARGS_COMBINED_SIZE=8",
        ),
        ("REQUEST_URI|QUERY_STRING", "REQUEST_URI=/a b/c.php?q=A+b&Q=2,QUERY_STRING=q=%41+b&Q=2"),
        ("REQUEST_FILENAME|REQUEST_BASENAME", "REQUEST_FILENAME=/a b/c.php,REQUEST_BASENAME=c.php"),
        ("REQUEST_LINE", "REQUEST_LINE=POST /a%20b/c.php?q=%41+b&Q=2 HTTP/1.1"),
        (
            "REQUEST_COOKIES_NAMES:/L/|SERVER_NAME|REMOTE_ADDR",
            "REQUEST_COOKIES_NAMES:l=l,SERVER_NAME=shop,REMOTE_ADDR=192.0.2.1",
        ),
        ("REQUEST_BODY|REQBODY_PROCESSOR", "REQUEST_BODY=p=3,REQBODY_PROCESSOR=URLENCODED"),
    ] {
        let report = sample(request)
            .inspect(&firewall(&format!("SecRule {variables} @unconditionalMatch id:1")));
        let variables = report.matches[0]
            .variables
            .iter()
            .map(|variable| format!("{}={}", variable.name, variable.value));
        assert_eq!(Vec::from_iter(variables).join(","), expected);
    }
}

#[test]
fn phases_run_in_order_and_an_intervention_leaves_only_the_logging() {
    let rules = "SecAction id:5,phase:5\nSecRule ARGS:b . id:2,deny,status:418\nSecAction id:3\nSecRule ARGS:a . id:1,phase:1,drop";
    assert_outcomes(rules, &[("/", "3 5"), ("/?b=1", "2 5 =418"), ("/?a=1&b=1", "1 5 =403")]);
    let report = sample("/?a=1&b=1").begin(&firewall(rules), EngineMode::Detect).finish();
    assert_eq!(
        (summary(&report).as_str(), report.intervention.unwrap().status),
        ("1 2 3 5", StatusCode::FORBIDDEN)
    );
}

#[test]
fn chains_skips_and_allows_decide_what_runs() {
    let rules = r#"
        SecRule ARGS:allow "@streq phase" "id:1,phase:1,nolog,allow:phase"
        SecRule ARGS:allow "@streq all" "id:2,phase:1,nolog,allow"
        SecAction "id:3,phase:1"
        SecRule ARGS:a "^(\d+)-(\d+)$" "id:4,capture,skipAfter:END,chain"
            SecRule TX:1 "@lt %{tx.2}" chain
            SecRule MATCHED_VARS "@contains -"
        SecRule ARGS:b . "id:5,skip:1"
        SecAction id:6
        SecAction id:7
        SecMarker END
        SecAction id:8"#;
    assert_outcomes(
        rules,
        &[
            ("/?a=1-2", "3 4 8"),
            ("/?a=2-1&b=1", "3 5 7 8"),
            ("/?allow=phase", "6 7 8"),
            ("/?allow=all", ""),
        ],
    );
}

#[test]
fn scores_add_up_for_each_value_and_block_means_the_default() {
    let rules = r#"
        SecDefaultAction "phase:2,deny,status:429,t:lowercase"
        SecAction "id:1,phase:1,nolog,setvar:tx.step=2,setvar:'TX.Limit=5',setvar:tx.gone,setvar:!tx.gone"
        SecRule ARGS "^bad$" "id:2,pass,setvar:tx.anomaly_score=+%{tx.step},setvar:'tx.seen_%{MATCHED_VAR_NAME}=1'"
        SecRule &TX:/^seen_args:/ "@eq 2" "id:3,pass,setvar:tx.anomaly_score=-1"
        SecRule ARGS "%41" "id:4,pass,t:none,t:urlDecode,t:urlDecode,multiMatch"
        SecRule TX:gone|TX:anomaly_score "@ge %{tx.limit}" "id:5,block""#;
    assert_outcomes(
        rules,
        &[("/?a=BAD&b=bad", "2 3"), ("/?a=bad&b=bad&c=bad", "2 5 =429"), ("/?a=%252541", "4")],
    );
}

#[test]
fn exclusions_work_from_wherever_they_stand() {
    let rule = "SecRule ARGS x \"id:10,deny,tag:attack,msg:'No x'\"";
    for (exclusion, expected) in [
        ("SecRuleRemoveById 3 9-11", ["", ""]),
        ("SecRuleRemoveByTag attack", ["", ""]),
        ("SecRuleRemoveByMsg \"No x\"", ["", ""]),
        ("SecRuleRemoveByTag other", ["10 =403"; 2]),
        ("SecRuleUpdateTargetById 10 \"!ARGS:A\"", ["", "10 =403"]),
        ("SecRuleUpdateTargetByTag attack \"!ARGS:/^b/\"", ["10 =403", ""]),
        ("SecRuleUpdateActionById 10 \"pass\"", ["10"; 2]),
        ("SecRule ARGS:a . id:1,phase:1,nolog,ctl:ruleRemoveById=5-15", ["", "10 =403"]),
        ("SecRule ARGS:a . id:1,phase:1,nolog,ctl:ruleEngine=Off", ["", "10 =403"]),
        ("SecRule ARGS:a . id:1,phase:1,nolog,ctl:ruleEngine=DetectionOnly", ["10", "10 =403"]),
        ("SecAction id:1,phase:1,nolog,ctl:ruleRemoveTargetByTag=attack;ARGS:b", ["10 =403", ""]),
        ("SecAction id:1,phase:1,nolog,ctl:ruleRemoveTargetById=10;ARGS", ["", ""]),
    ] {
        for rules in [format!("{exclusion}\n{rule}"), format!("{rule}\n{exclusion}")] {
            assert_outcomes(&rules, &[("/?a=x", expected[0]), ("/?b=x", expected[1])]);
        }
    }
}

#[test]
fn what_constants_switch_off_is_folded_away_until_a_request_removes_them() {
    let rules = r#"
        SecRule ARGS:all . "id:1,phase:1,nolog,ctl:ruleRemoveById=2"
        SecAction "id:2,phase:1,nolog,setvar:tx.level=1"
        SecRule &TX:level "@eq 0" "id:3,phase:1,nolog,setvar:tx.level=2"
        SecRule TX:level "@lt 2" "id:4,nolog,skipAfter:END"
        SecRule ARGS x "id:5,deny"
        SecMarker END"#;
    assert_eq!(firewall(rules).rules() - firewall(rules).active_rules(), 3);
    assert_outcomes(rules, &[("/?a=x", ""), ("/?all=x", "5 =403")]);
}

#[test]
fn a_collection_outlasts_its_request_until_it_expires() {
    let rules = r#"
        SecAction "id:1,phase:1,nolog,initcol:ip=%{ARGS.who}"
        SecAction "id:2,nolog,setvar:ip.count=+1,expirevar:ip.count=%{ARGS.life}"
        SecRule IP:COUNT "@gt 2" "id:3,deny""#;
    let a = "/?who=a&life=600";
    let b = "/?who=b&life=600";
    assert_outcomes(
        rules,
        &[(a, ""), (a, ""), (b, ""), (a, "3 =403"), ("/?who=a&life=0", ""), (a, "")],
    );
}

#[test]
fn bodies_are_parsed_by_their_type() {
    let parts = "--b\nContent-Disposition: form-data; name=a\n\nx\n--b\nContent-Disposition: form-data; name=b; filename=x\n\n\n--b--\n";
    assert_outcomes(
        "SecRule ARGS ^x$ id:1\nSecRule XML:/* ^x$ id:2\nSecRule XML://@* ^x$ id:3\nSecRule FILES ^x$ id:4",
        &[
            (&post("Application/JSON; charset=utf-8", r#"{"a":["\u0078"]}"#), "1"),
            (&post("application/merge-patch+json", r#""x""#), "1"),
            (&post("application/soap+xml", "<a b='x'>&#120;</a>"), "2 3"),
            (&post("multipart/form-data; boundary=\"b\"", parts), "1 4"),
            (&post("text/plain", "a=x"), ""),
        ],
    );
}

#[test]
fn a_response_is_read_only_if_that_is_asked_for_and_its_type_is_listed() {
    let rule = "SecRule RESPONSE_BODY secret id:1,phase:4,deny\n";
    assert!(!sample("/").begin(&firewall(rule), EngineMode::Block).wants_response());
    let firewall = firewall(&format!(
        "{rule}SecResponseBodyAccess On\nSecResponseBodyLimit 10\nSecRule RESPONSE_STATUS 500 id:2,phase:3"
    ));
    for (kind, body, expected) in [
        ("text/html; a=b", "a secret", "2 1 =403"),
        ("text/html", "a longer secret", "2"),
        ("image/png", "secret", "2"),
    ] {
        let mut transaction = sample("/").begin(&firewall, EngineMode::Block);
        assert!(transaction.wants_response());
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, kind.parse().unwrap())]);
        if transaction
            .process_response_headers(StatusCode::INTERNAL_SERVER_ERROR, &headers)
            .is_some()
        {
            transaction.process_response_body(body.as_bytes());
        }
        assert_eq!(summary(&transaction.finish()), expected);
    }
}
