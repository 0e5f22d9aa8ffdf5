//! Compares the manifest reader with kubectl's.

use anyhow::Result;
use serde_json::Value;
use towline_kube::manifest;
use towline_testkit::{KubeEnv, Run, command};

use crate::access::assert_fails;
use crate::{World, binary};

suite! {
    Unprivileged: [a_file_means_what_it_means_to_kubectl, so_does_every_spelling_of_a_number, too_many_values_are_refused_within_a_gibibyte],
}

const HEAD: &str = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: a}\n";

/// Asserts that towline and kubectl read `bytes` alike, or that both refuse them. Returns whether they were
/// read.
fn compare(bytes: &[u8]) -> Result<bool> {
    let env = KubeEnv::new("")?;
    let path = env.home().join("sample.yaml");
    std::fs::write(&path, bytes)?;
    let said = env.kubectl("patch --local --type merge -p {} -o json -f sample.yaml").run()?;
    let theirs = serde_json::Deserializer::from_str(&said.stdout)
        .into_iter::<Value>()
        .collect::<Result<Vec<_>, _>>()?;
    let ours = manifest::read(&[path])
        .map(|documents| documents.into_iter().map(|document| document.value).collect::<Vec<_>>());
    let numbers = |all: &[Value]| {
        all.first().and_then(|first| first["numbers"].as_object().cloned()).unwrap_or_default()
    };
    let read = numbers(ours.as_deref().unwrap_or_default());
    let differing: Vec<_> = numbers(&theirs)
        .into_iter()
        .filter(|(spelling, value)| read.get(spelling) != Some(value))
        .collect();
    assert!(differing.is_empty(), "kubectl reads {differing:?}");
    let text = String::from_utf8_lossy(bytes);
    let is_read = said.code == Some(0);
    assert_eq!(
        ours.as_ref().ok(),
        is_read.then_some(&theirs),
        "\n{text:.500}\nkubectl: {}\n{:?}",
        said.stderr,
        ours.as_ref().err()
    );
    Ok(is_read)
}

fn a_file_means_what_it_means_to_kubectl(_: &World) -> Result<()> {
    let typed = include_str!("cases/typed-values.yaml");
    let site = include_str!("cases/site.yaml");
    let object = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"a": "\ud83d\ude00\/", "on": "no"}}"#;
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{typed}").encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    let mut files = vec![utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
    let texts = [
        typed.to_owned(),
        site.to_owned(),
        format!("\u{feff}{}", site.replace('\n', "\r\n")),
        format!("---\n# only a comment\n--- # after\n{HEAD}---  \n~\n---\n{HEAD}...\n"),
        format!("{object}\n\t{object}{object}"),
        format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{object}, {object}]}}"#),
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}".to_owned(),
        "apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {name: a}\n".to_owned(),
    ];
    let specs = [
        "a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc: {z: 0, <<: [*a, *b], w: 3}\nd: {'<<': *a}\ne: <<",
        "a: !!str 010\nb: !!int '010'\nc: !!float 1\nd: !!binary aGk=\ne: !custom 5\nf: !!null ''\ng: !!bool yes\nh: ! 5",
        "1.50: a\n0x10: b\nno: c\n2026-01-02: d\n1e3: e\n? long\n: f",
        "args: [\n\"a\",\nb\n]\nmap: {\na: 1,\n}\ntext: \"one\n  two\"",
        "keep: |+\n  a\n\nstrip: >-\n  b\n  c\n\n   d\nindent: |2\n    e\nlast: |\n  f",
        "a: 'it''s'\nb: \"\\t\\x41\\u00e9\\\n  c\"\nc: a#b # c\nd: a:b\ne: -a\nf: =\ng: 2026-01-02T03:04:05Z\nh: http://a/b?c=d",
        "a:\n- - 1\n  - 2\n-\n- b:\n  c:\nd: {e, f: }\ng: [h: 1]\ni:\t1\t# tabs",
        "a: &x 1\nb: &x 2\nc: *x\n*x : d",
    ];
    files.extend(
        texts.into_iter().chain(specs.map(|spec| format!("{HEAD}{spec}"))).map(String::into_bytes),
    );
    for file in files {
        assert!(compare(&file)?);
    }
    for spec in [
        "a: .inf",
        "a: .NaN",
        "~: a",
        "[a]: b",
        "a: !!int x",
        "a: *b",
        "a: b: c",
        "a:\n\tb: c",
        "a: {<<: 1}",
        "a: \"b",
        "a: @b",
    ] {
        assert!(!compare(format!("{HEAD}{spec}\n").as_bytes())?);
    }
    Ok(())
}

fn so_does_every_spelling_of_a_number(_: &World) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(11);
    let pieces =
        ["0", "0", "1", "7", "9", "_", ".", "e", "E", "+", "-", "x", "X", "o", "b", "F", ":"];
    let made = (0..20_000).map(|_| {
        (0..random.usize(1..7)).map(|_| random.choice(pieces).unwrap()).collect::<String>()
    });
    let known = [
        "9223372036854775807",
        "9223372036854775808",
        "-9223372036854775808",
        "18446744073709551616",
        "1e21",
        "1e400",
        "1e18",
        "0.1e-7",
        "+inf",
        "-nan",
        "1_",
        "+Infinity",
    ];
    let values =
        made.chain(known.map(String::from)).filter(|text| text != "-" && !text.ends_with(':'));
    let list: String = values.map(|value| format!("  '{value}': {value}\n")).collect();
    assert!(compare(format!("{HEAD}numbers:\n{list}").as_bytes())?);
    Ok(())
}

fn too_many_values_are_refused_within_a_gibibyte(_: &World) -> Result<()> {
    let block = format!("{HEAD}items:\n{}", "- {a: 1}\n".repeat(2_000_000));
    let flow = format!("{HEAD}items: [{}]\n", "{a: 1},".repeat(2_000_000));
    let json = format!(r#"{{"kind": "Sample", "items": [{}1]}}"#, r#"{"a":1},"#.repeat(2_000_000));
    for text in [block, flow, json] {
        let mut limited = command("prlimit");
        limited.arg(format!("--data={}", 1 << 30)).arg(binary()).args(["ready", "-f", "-"]);
        assert_fails(limited.run_with(&text)?, 2, "there are too many values");
    }
    Ok(())
}
