//! Reports, and the exclusions that are made from them.

use towline_waf::SampleRequest;

use crate::{firewall, post, sample};

const SCORING: &str = r#"
    SecRule ARGS|ARGS_NAMES bad "id:1,setvar:tx.anomaly_score=+5"
    SecRule ARGS odd "id:2,setvar:tx.anomaly_score=+2"
    SecRule &ARGS "@gt 3" "id:3,setvar:tx.anomaly_score=+5"
    SecRule TX:anomaly_score "@ge 5" "id:4,deny""#;

#[test]
fn no_credential_reaches_a_report_by_any_way() {
    let firewall = firewall(
        r#"SecRule ARGS|ARGS_NAMES|REQUEST_HEADERS|REQUEST_COOKIES|REQUEST_COOKIES_NAMES|REQUEST_URI|REQUEST_LINE|QUERY_STRING|REQUEST_BODY|XML \
            "(hun)(ter2)" "id:1,capture,t:lowercase,setvar:tx.copy=%{tx.1}%{tx.2},setvar:tx.%{tx.0}=1,msg:'%{MATCHED_VAR} %{MATCHED_VAR_NAME}',logdata:%{TX.0}"
        SecRule TX:copy|TX:/^hunter/ . "id:2,logdata:%{tx.copy}""#,
    );
    for request in [
        "/?Password=hunter2".to_owned(),
        "/?a%5Bapi_key%5D=HUNTER2".to_owned(),
        "/?code=hunter2".to_owned(),
        "/?next=/a%3Ftoken%3Dhunter2".to_owned(),
        "/?next=/a%3Fto%3D/b%253Ftoken%253Dhunter2".to_owned(),
        "GET /\nAuthorization: Bearer hunter2".to_owned(),
        "GET /\nCookie: a=hunter2".to_owned(),
        "GET /\nCookie: hunter2".to_owned(),
        "GET /\nReferer: https://a.example/?access_token=hunter2".to_owned(),
        post("application/json", r#"{"user":{"secret":["hunter2"]}}"#),
        post("application/json", r#"{"pass" "hunter2"}"#),
        post("application/x-www-form-urlencoded", r#"{"password":"hunter2"}"#),
        post("text/xml", "<password>hunter2</password>"),
        post("text/plain", "hunter2"),
    ] {
        let report = sample(&request).inspect(&firewall);
        let text = serde_json::to_string(&report).unwrap();
        assert!(
            !report.matches.is_empty() && !text.to_lowercase().contains("hunter2"),
            "{request}: {text}"
        );
    }
    let report = sample("/?q=hunter2%0a%ff").inspect(&firewall);
    assert_eq!(report.matches[0].variables[0].value, r"hunter2\n\xff");
}

#[test]
fn an_exclusion_lets_through_that_request_and_no_wider_one() {
    let with = |request: &str| {
        let exclusion = sample(request).exclusion(&firewall(SCORING)).unwrap();
        let relaxed = firewall(&format!("{exclusion}{SCORING}"));
        assert!(!sample(request).inspect(&relaxed).is_blocked, "{exclusion}");
        (
            Vec::from_iter(
                exclusion
                    .split("ctl:")
                    .skip(1)
                    .map(|it| it.trim_end_matches([',', '\\', '\n', ' ', '"']).to_owned()),
            ),
            relaxed,
        )
    };
    let (removals, relaxed) = with("/a?q=bad&r=odd");
    assert_eq!(removals, ["ruleRemoveTargetById=1;ARGS:q"]);
    for other in ["/b?q=bad", "/a/?q=bad", "/a?r=bad", "PUT /a?q=bad"] {
        assert!(sample(other).inspect(&relaxed).is_blocked, "{other}");
    }
    assert_eq!(with("/a?a&b&c&d").0, ["ruleRemoveTargetById=3;ARGS"]);
    assert_eq!(
        with(&post("application/json", "{")).0,
        ["ruleRemoveTargetById=200002;REQBODY_ERROR"]
    );
    // What a request holds stays text in the rule.
    let (removals, relaxed) = with("/%22%20%25%7Ba%7D%0A?'%22,ctl:ruleEngine%3DOff%0A=bad");
    assert!(
        removals.len() == 1 && sample("/%22%20%25%7Ba%7D%0A?q=bad").inspect(&relaxed).is_blocked,
        "{removals:?}"
    );
    assert_eq!(sample("/?q=odd").exclusion(&firewall(SCORING)), None);
}

#[test]
fn an_exclusion_that_leaves_a_body_uninspected_says_so() {
    let is_careful = |request: &str| {
        sample(request).exclusion(&firewall(SCORING)).unwrap().starts_with("# Careful")
    };
    assert!(is_careful(&post("application/json", "{")));
    assert!(!is_careful(&post("application/json", r#"["bad"]"#)));
}

#[test]
fn a_compressed_body_does_not_pass_in_silence() {
    for (coding, notes) in [("gzip", 1), ("identity\nContent-Encoding: br", 1), ("Identity", 0)] {
        let request = post(&format!("text/plain\nContent-Encoding: {coding}"), "a");
        assert_eq!(sample(&request).inspect(&firewall(SCORING)).notes.len(), notes, "{coding}");
    }
}

#[test]
fn a_request_is_the_same_however_its_file_is_saved() {
    let text = "POST /a HTTP/1.1\nHost: shop\nContent-Length: 99\n\n{\n}\n";
    let wide = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes));
    for file in [
        format!("\u{feff}\n\n{}", text.replace('\n', "\r\n")).as_bytes(),
        &wide,
        b"POST https://shop/a\n\n{\n}",
    ] {
        assert_eq!(SampleRequest::parse("a", file).unwrap(), sample(text));
    }
    for (file, start) in [
        ("", "a:1: a request begins"),
        ("GET /a b c", "a:1: a request begins"),
        ("GET /\nHost: a\nq=1", "a:3: this is no header"),
        ("POST /\nTransfer-Encoding: chunked\n\n1\na\n0\n", "a:2: leave Transfer-Encoding out"),
    ] {
        assert!(
            SampleRequest::parse("a", file.as_bytes()).unwrap_err().to_string().starts_with(start),
            "{file}"
        );
    }
}
