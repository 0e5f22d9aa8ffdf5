//! Fuzzes the firewall's body parsers. Any bytes must be parsed or rejected with a note, and no
//! transformation or detector may panic on them.

use std::fmt::Write;
use std::sync::{Arc, LazyLock};

use towline_waf::{Firewall, Layers, RuleSetScope, SampleRequest};

use crate::rules::compiled;

const TYPES: [&str; 4] = [
    "application/json",
    "text/xml",
    "multipart/form-data; boundary=b",
    "application/x-www-form-urlencoded",
];
const TRANSFORMS: &str = "none base64Decode base64DecodeExt cmdLine cssDecode escapeSeqDecode hexDecode htmlEntityDecode jsDecode \
    normalizePathWin removeComments removeCommentsChar replaceComments sqlHexDecode urlDecodeUni utf8toUnicode";

static FIREWALL: LazyLock<Arc<Firewall>> = LazyLock::new(|| {
    let variables = "ARGS|ARGS_NAMES|XML|FILES|MULTIPART_PART_HEADERS";
    let mut text = format!(
        "SecRule {variables} @detectSQLi id:101,capture\nSecRule {variables} @detectXSS id:102,capture\n"
    );
    for (index, name) in TRANSFORMS.split_whitespace().enumerate() {
        let _ = writeln!(
            text,
            "SecRule {variables} \"(<)\" id:{},t:{name},capture,logdata:%{{TX.1}}",
            index + 1
        );
    }
    let installed = Some(compiled(&text, RuleSetScope::Installed).expect("the rules are sound"));
    Arc::new(Firewall::new(Layers { installed, ..Layers::default() }).expect("the rules are sound"))
});

/// Inspects the input as a request body. The first byte chooses the content type.
pub fn check(input: &[u8]) {
    let Some((choice, body)) = input.split_first() else { return };
    let kind = TYPES[usize::from(*choice) % TYPES.len()];
    let head = SampleRequest::parse("fuzz", format!("POST /\nContent-Type: {kind}").as_bytes())
        .expect("it is a request");
    let report = SampleRequest { body: body.to_vec().into(), ..head }.inspect(&FIREWALL);
    assert!(report.notes.is_empty() || report.is_blocked, "{report:?}");
    if kind == TYPES[0] && serde_json::from_slice::<serde_json::Value>(body).is_ok() {
        assert!(!report.notes.iter().any(|note| note.contains("malformed")), "{report:?}");
    }
}

/// Returns one body of each content type.
pub fn seeds() -> Vec<Vec<u8>> {
    [
        "\0{\"a\":[1.5e3,null,{\"\\u00e9\\ud83d\\ude42\":\"1' or '1'='1\"}],\"\":true}",
        "\x01<?xml version='1.0' encoding='utf-8'?><!DOCTYPE a><a b='&#60;'>c &amp;<![CDATA[<d onx=1>]]><!--e--></a>",
        "\x02--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n1\r\n--b\r\nContent-Disposition: form-data; name=b; filename=\"c\\\"\"\r\nA: b\r\n c\r\n\r\n\r\n--b--\r\n",
        "\x03a=%25u003c\\x3c\\3c+/*b*/0x3c&b=%26lt;..\\..%c0%af&c=PGI%2B&d=1+union+select+@a,`b`.c--",
    ]
    .map(Vec::from)
    .into()
}
