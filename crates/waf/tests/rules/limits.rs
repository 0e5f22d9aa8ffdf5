//! Requests that are too large, too deep, malformed or too much work.

use towline_waf::{EngineMode, InterventionCause};

use crate::{firewall, post, sample, summary};

const JSON: &str = "application/json";

#[test]
fn what_cannot_be_inspected_is_refused_and_if_that_is_switched_off_still_noted() {
    let limits = "SecRequestBodyLimit 200\nSecRequestBodyNoFilesLimit 100\nSecRequestBodyJsonDepthLimit 3\nSecArgumentsLimit 5\nSecRule ARGS ^x id:1\n";
    let lenient =
        format!("{limits}SecRequestBodyLimitAction ProcessPartial\nSecRuleRemoveById 200002");
    let field = format!("--b\nContent-Disposition: form-data; name=a\n\n{}\n--b--", "x".repeat(90));
    for (request, strictly, leniently, note) in [
        (
            post(JSON, &format!("[\"{}\"]", "x".repeat(100))),
            "=413",
            "1",
            "over 100 bytes (SecRequestBodyNoFilesLimit)",
        ),
        (post("image/png", &"x".repeat(201)), "=413", "", "over 200 bytes (SecRequestBodyLimit)"),
        (
            post("multipart/form-data; boundary=b", &field),
            "=413",
            "1",
            "over 100 bytes without its files",
        ),
        (post(JSON, "[\"x\",[[[1]]]]"), "200002 =400", "1", "nested over 3 deep"),
        (post(JSON, "[\"x\"}"), "200002 =400", "1", "the JSON body is malformed at byte 4"),
        (post("text/xml", "<a>&b;</a>"), "200002 =400", "", "none is ever resolved"),
        (
            "/?a=x&b&c&d&e&f".to_owned(),
            "200002 =400",
            "1",
            "the query is parsed only in part: there are over 5 arguments",
        ),
    ] {
        for (rules, expected) in [(limits, strictly), (&lenient, leniently)] {
            let report = sample(&request).inspect(&firewall(rules));
            assert!(
                summary(&report) == expected && report.notes[0].contains(note),
                "{request}: {report:?}"
            );
        }
        let report = sample(&request).begin(&firewall(limits), EngineMode::Detect).finish();
        assert!(
            !report.is_blocked && report.intervention.is_some() && report.notes[0].contains(note),
            "{report:?}"
        );
    }
}

#[test]
fn names_cannot_be_far_longer_than_their_body() {
    let body = format!("{{\"{}\":[{}1]}}", "a".repeat(500_000), "1,".repeat(1000));
    let report = sample(&post(JSON, &body)).inspect(&firewall(""));
    assert!(report.is_blocked && report.notes[0].contains("names take over 8 MiB"), "{report:?}");
}

#[test]
fn rules_that_would_run_away_are_stopped_and_the_request_is_refused() {
    let many = "a=1&".repeat(2000);
    let dots = format!("/?a={}(", "1.".repeat(30_000));
    for (rule, request) in [
        (r#"SecRule ARGS "^(a+)+\1(?<!a)" id:1"#, format!("/?a={}", "a".repeat(100))),
        ("SecRule ARGS . id:1,setvar:tx.a=a%{tx.a}%{tx.a}", format!("/?{many}")),
        (&format!("SecRule ARGS . id:1{}", ",t:hexEncode".repeat(60)), "/?a=1".to_owned()),
        ("SecRule ARGS @detectSQLi id:1", dots),
    ] {
        let report = sample(&request).inspect(&firewall(rule));
        assert_eq!(
            (report.is_blocked, report.intervention.map(|it| it.cause)),
            (true, Some(InterventionCause::Budget)),
            "{rule}"
        );
        assert!(report.notes[0].contains("given up"));
    }
}

#[test]
fn rules_share_what_they_transform_and_skip_values_without_their_literals() {
    let work = |count: usize| {
        let rules = (1..=count)
            .map(|id| format!("SecRule ARGS \"<tag{id}\\b\" id:{id},t:urlDecodeUni,t:lowercase\n"));
        let request = format!("/?a={}", "Text%2520".repeat(1000));
        sample(&request).begin(&firewall(&String::from_iter(rules)), EngineMode::Block).work()
    };
    assert!(work(100) < 2 * work(1), "{} {}", work(100), work(1));
}
