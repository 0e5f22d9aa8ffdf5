use super::*;
use crate::prefilter::PrefilterBuilder;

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

fn any_pattern(random: &mut fastrand::Rng, depth: u8) -> String {
    let segment = |random: &mut fastrand::Rng| {
        let atom = match random.u8(..if depth == 0 { 6 } else { 9 }) {
            0..6 => random
                .choice(["a", "B", "<", "q<", "[<q]", "[^a]", ".", r"\w", "(?i:bq)"])
                .unwrap()
                .to_owned(),
            6 => format!("({})", any_pattern(random, depth - 1)),
            _ => {
                format!("(?:{}|{})", any_pattern(random, depth - 1), any_pattern(random, depth - 1))
            }
        };
        atom + random.choice(["", "", "", "", "?", "+", "{2}", "+?", r"\b"]).unwrap()
    };
    (0..random.u8(1..4)).map(|_| segment(random)).collect()
}

#[test]
fn the_prefilter_and_the_backtracker_agree_with_the_linear_engine() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut matched = 0;
    let mut ruled_out = 0;
    for _ in 0..400 {
        let source = any_pattern(&mut random, 2);
        let (pattern, clauses) = Pattern::with_clauses(source.as_bytes()).unwrap();
        let backtracking = Pattern::new(format!("(?!z)(?:{source})").as_bytes(), false).unwrap();
        let mut builder = PrefilterBuilder::default();
        let test = builder.add(&clauses);
        let prefilter = builder.build().unwrap();
        for _ in 0..50 {
            let text =
                Vec::from_iter((0..random.u8(..10)).map(|_| *random.choice(b"aAbBq<< ").unwrap()));
            let [linear, exact] = [&pattern, &backtracking].map(|pattern| {
                let mut groups = Groups::new();
                pattern
                    .find(&text, MatchDetail::Groups, &mut groups, &mut Budget::default())
                    .unwrap();
                groups.into_iter().next()
            });
            let is_candidate = test.is_none_or(|test| prefilter.candidates(&text).has(test));
            assert!(
                linear == exact && (is_candidate || linear.is_none()),
                "{source} in {}",
                text.escape_ascii()
            );
            (matched, ruled_out) =
                (matched + usize::from(linear.is_some()), ruled_out + usize::from(!is_candidate));
        }
    }
    assert!(matched > 2000 && ruled_out > 2000, "{matched} {ruled_out}");
}
