//! Reading manifests, and finding places in them.

use super::*;

fn only(text: &str) -> Document {
    let [document] = parse("f", text).unwrap().try_into().unwrap();
    document
}

#[test]
fn a_field_is_found_at_its_line() {
    let yaml =
        "# top\n---\n---\nkind: List\nitems:\n- kind: A\n  spec:\n    list:\n    - a\n    - b\n";
    let json = "\n\n\n{\"kind\": \"List\",\n\t\"items\":\n[{\"kind\": \"A\",\n\"spec\":\n{\"list\":\n[\"a\",\n\"b\"]}}]}";
    for document in [only(yaml), only(json)] {
        let lines = [&["kind"][..], &["spec", "absent"], &["spec", "list"], &["spec", "list", "1"]]
            .map(|path| document.location(path).line);
        assert_eq!(lines, [6, 7, 8, 10]);
    }
}

#[test]
fn what_may_surprise_its_author_can_be_asked_for() {
    let document = only(
        "kind: A\nbase: &base {a: 1}\nover: {<<: *base, a: true, b: '010'}\nspec:\n  id: 010\n  id: [no]\n",
    );
    assert_eq!(
        document.repeated_key().map(|(location, key)| format!("{location} {key}")).unwrap(),
        "f:6 id"
    );
    assert_eq!(document.coerced_scalar(&["over"]), None);
    let (location, spelling, value) = document.coerced_scalar(&["spec"]).unwrap();
    assert_eq!((location.line, spelling, value), (5, "010", &8.into()));
}

#[test]
fn a_word_that_yaml_takes_for_a_tag_is_found() {
    for (text, is_dropped) in
        [("!has(a) && b", true), ("! a", true), ("'!a'", false), ("!!str 1", false)]
    {
        assert_eq!(
            only(&format!("kind: A\nrule: {text}\n")).check_tags().is_err(),
            is_dropped,
            "{text}"
        );
    }
}

#[test]
fn what_towline_writes_for_kubectl_reads_back() {
    let texts = [
        "no",
        "y",
        "On",
        "010",
        "1_000",
        "0x1F",
        "1e3",
        "~",
        "",
        "<<",
        "a: b",
        "- a",
        " a ",
        "a\nb\n",
        "---",
        "*",
        "é\t'\"",
        "2026-01-02",
    ];
    let value: Value = texts
        .into_iter()
        .map(|text| (text, serde_json::json!([text, {text: 1.5}, null, true])))
        .collect();
    let written = towline_runtime::yaml::write_for_kubectl(&value);
    assert_eq!(values("f", &written).unwrap(), [value], "{written}");
}

#[test]
fn all_files_of_a_command_share_one_limit() {
    let anchored =
        format!("kind: A\na: &a [{}]\nb: [{}]\n", "{a: 1},".repeat(1000), "*a,".repeat(150));
    let json = format!("{{\"kind\": \"A\", \"a\": [{}{{}}]}}", "{},".repeat(200_000));
    for second in [&anchored, &json] {
        let mut reader = Reader::default();
        reader.parse("first", &anchored).unwrap();
        let message = reader.parse("second", second).unwrap_err().message;
        assert!(message.starts_with("second:") && message.contains("too many values"), "{message}");
    }
}

#[test]
fn an_error_names_its_line() {
    let bomb: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let tower: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    for (text, expected) in [
        ("kind: A\n---\nkind: B\n  x: 1\n", "f:4: it is not valid YAML"),
        ("kind: A\n---\n\nname: b\n", "f:4: the object has no kind"),
        ("kind: A\na: &x 1\n---\nkind: B\nb: *x\n", "f:5: "),
        ("kind: A\na: &x [*x]\n", "f:2: an alias"),
        ("kind: A\n...\nkind: B\n", "f:3: put --- on a line of its own"),
        ("kind: A\nname: {{ .Values.name }}\n", "f:2: a key must be"),
        ("{\"kind\": \"A\"}\n{\"kind\": }", "f:2: it is not valid JSON"),
        ("just words", "f:1: this is not an object"),
        (&format!("a0: &a0 x\n{bomb}"), "too many values"),
        (&format!("a0: &a0 x\n{tower}"), "nested"),
        (&format!("a: {}", "[".repeat(100_000)), "f:1: "),
    ] {
        let message = parse("f", text).unwrap_err().message;
        assert!(message.contains(expected), "{message}");
    }
}
