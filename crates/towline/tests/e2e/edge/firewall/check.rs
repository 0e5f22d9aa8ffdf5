//! `towline waf check`

use std::fs;

use anyhow::Result;
use serde_json::Value;
use towline_testkit::{DEBIAN_CRS, Run, command, scratch};

use super::INJECTION;
use crate::{World, assert_says, binary};

suite! {
    Root: [debians_rules_load_and_a_printed_exclusion_works],
    Unprivileged: [bad_rules_stop_the_check_the_edge_and_its_installation],
}

fn debians_rules_load_and_a_printed_exclusion_works(_: &World) -> Result<()> {
    let dir = scratch("check")?;
    let check = |words: &str| {
        command(binary())
            .current_dir(dir.path())
            .args(format!("waf check {words}").split(' '))
            .run()
    };
    assert_says(
        &check(&format!("--rules /etc/nginx/modsecurity.conf {DEBIAN_CRS}"))?.ok()?,
        "The rules load",
    );
    assert_says(&check("--rules /usr/share/modsecurity-crs")?.stderr, "crs-setup.conf");

    let words = ["install", "edge", "--image", "a", "--dry-run", "--rules", DEBIAN_CRS];
    assert_says(&command(binary()).args(words).run()?.stderr, "--server-side");

    fs::write(dir.path().join("request"), "GET /a/..%2Fb")?;
    assert_says(&check(&format!("--rules {DEBIAN_CRS} request"))?.stderr, "the edge answers 400");
    fs::write(dir.path().join("request"), "\n")?;
    let empty = check(&format!("--rules {DEBIAN_CRS} request"))?;
    assert_eq!(empty.code, Some(2));
    assert_says(&empty.stderr, "request:1: a request begins with");

    fs::write(
        dir.path().join("request"),
        format!("GET /a/./search{INJECTION} HTTP/1.1\r\nHost: shop\r\nUser-Agent: a\r\n\r\n"),
    )?;
    let blocked = check(&format!("--rules {DEBIAN_CRS} request"))?;
    assert_eq!(blocked.code, Some(1));
    assert_says(&blocked.stdout, "rule 942100 (+5) on ARGS:q");
    let exclusion = &blocked.stdout[blocked.stdout.find("SecRule").unwrap()..];
    assert_says(exclusion, "\"@streq /a/search\"");
    fs::write(dir.path().join("exclusion.conf"), exclusion)?;
    let passed: Value = serde_json::from_str(
        &check(&format!("-o json --rules exclusion.conf {DEBIAN_CRS} request"))?.ok()?,
    )?;
    assert_eq!(passed["request"].to_string(), r#"{"isBlocked":false,"matches":[],"score":0}"#);
    Ok(())
}

fn bad_rules_stop_the_check_the_edge_and_its_installation(_: &World) -> Result<()> {
    let dir = scratch("check")?;
    fs::write(
        dir.path().join("a.conf"),
        "SecRuleEngine On\nSecRule ARGS a id:1,exec:b\nSecRemoteRules a b\n",
    )?;
    for words in ["waf check", "edge", "edge check", "install edge --dry-run"] {
        let output = command(binary())
            .current_dir(dir.path())
            .args(words.split(' '))
            .args(["--rules", "a.conf"])
            .run()?;
        assert_eq!(output.code, Some(2), "{words}");
        assert_says(&output.stderr, "a.conf:2: the action \"exec\" is not supported");
        assert_says(&output.stderr, "a.conf:3: the directive \"SecRemoteRules\" is not supported");
    }
    Ok(())
}
