//! Tests that patterns compile and match as they do in PCRE.

use super::*;

fn found(pattern: &str, text: &str) -> Option<Vec<Option<String>>> {
    let pattern = Pattern::new(pattern.as_bytes(), false).unwrap();
    let mut groups = Groups::new();
    let matches = pattern
        .find(text.as_bytes(), MatchDetail::Groups, &mut groups, &mut Budget::default())
        .unwrap();
    assert_eq!(pattern.is_match(text.as_bytes(), &mut Budget::default()), Ok(matches));
    let part = |span| String::from_utf8_lossy(&text.as_bytes()[span]).into_owned();
    matches.then(|| groups.into_iter().map(|span| span.map(part)).collect())
}

#[test]
fn patterns_mean_what_they_do_in_pcre() {
    for (pattern, text, expected) in [
        ("a.b", "a\nb", Some("a\nb")),
        ("^b$", "a\nb\nc", Some("b")),
        ("^$", "a\n", None),
        ("^..$", "é", Some("é")),
        (r"\xc3[\x80-\xbf]", "café", Some("é")),
        ("a{,2}}{", "a{,2}}{", Some("a{,2}}{")),
        (r"[\w-.]+[]a[]", "a-b.[", Some("a-b.[")),
        (r"[a&&b~~]+\<\/", "&~</", Some("&~</")),
        (r"\Qa.\E+", "ab a..", Some("a..")),
        (r"(?i:A)b", "aB ab", Some("ab")),
        (r"(?<!&amp);", "&amp;", None),
        (r"(?<=a|bc)d", "xd bcd", Some("d")),
        (r"a(?!b)\w", "ab ac", Some("ac")),
        (r"a++a", "aaa", None),
        (r"(?>a|ab)c", "abc", None),
        (r#"(['"])\w+\1"#, "'a\" \"b\"", Some("\"b\"")),
        (r"(?i)(a)\1", "aA", Some("aA")),
    ] {
        let whole = found(pattern, text).map(|groups| groups[0].clone().unwrap());
        assert_eq!(whole.as_deref(), expected, "{pattern} in {text:?}");
    }
    for pattern in ["(a)|(b)(c+?)", "(a)|(b)(?=c)(c+?)"] {
        assert_eq!(
            found(pattern, "xbcc").unwrap(),
            [Some("bc"), None, Some("b"), Some("c")].map(|it| it.map(String::from))
        );
    }
}

#[test]
fn what_cannot_be_compiled_is_refused_with_its_cause() {
    let deep = "(".repeat(1000) + &")".repeat(1000);
    let long = "a".repeat(70_000);
    for (pattern, cause) in [
        ("a)", "closes nothing"),
        ("[a", "not closed"),
        ("(?R)", "recursion"),
        (r"\2(a)", "no earlier group"),
        ("(?:a{1000}){1000}", "over 4 MiB"),
        (&deep, "nested"),
        (&long, "over 64 KiB"),
    ] {
        let error = Pattern::new(pattern.as_bytes(), false).err().unwrap().to_string();
        assert!(error.contains(cause), "{pattern:.20}: {error}");
    }
}

#[test]
fn only_a_pattern_that_needs_backtracking_can_spend_the_budget() {
    let text = "a".repeat(5000) + "b";
    let outcome = |pattern: &str| {
        Pattern::new(pattern.as_bytes(), false)
            .unwrap()
            .is_match(text.as_bytes(), &mut Budget::default())
    };
    assert_eq!(outcome("^(a+)+$"), Ok(false));
    assert_eq!(outcome(r"^(a+)+(?!b)\1c?(?<!a)(?<!b)"), Err(BudgetExceeded));
}
