//! Files, and what can be wrong with them.

use std::fs;
use std::path::Path;

use towline_waf::RuleSources;

use crate::{firewall, linked, load, sample, summary};

#[test]
fn what_is_wrong_or_unsupported_is_named_with_its_line() {
    for (text, cause) in [
        (
            "SecRuleEngin On",
            "the directive \"SecRuleEngin\" is not supported; did you mean SecRuleEngine?",
        ),
        ("SecRuleScript a.lua", "the directive \"SecRuleScript\" is not supported"),
        ("SecRule ARGS \"@inspectFile a\" id:1", "the operator \"@inspectFile\" is not supported"),
        (
            "SecRule ARGS \"@rbl a.example\" id:1",
            "@rbl is not supported, and a request can reach it",
        ),
        (
            "SecRule ARGS a \\\n  \"id:1,\\\n exec:/bin/true\"",
            "the action \"exec\" is not supported",
        ),
        ("SecRule ARGS a id:1,t:lowercse", "did you mean lowercase?"),
        ("SecRule ARGS a id:1,ctl:hashEngine=On", "the option \"hashEngine\" is not supported"),
        ("SecRule ENV:HOME a id:1", "the variable \"ENV\" is not supported"),
        ("SecRule XML://a a id:1", "the XPath \"//a\" is not supported"),
        ("SecAction id:1,msg:%{ENV.HOME}", "the variable \"ENV\" is not supported"),
        ("SecXmlExternalEntity On", "only Off"),
        ("SecRuleEngine Yes", "not one of On, DetectionOnly, Off"),
        ("SecRule ARGS \"(a\" id:1", "the pattern cannot be used"),
        ("SecRule ARGS \"@eq a\" id:1", "not a whole number"),
        ("SecRule ARGS \"a id:1", "never closed"),
        ("SecRule ARGS @rx a id:1", "write SecRule VARIABLES"),
        ("\"id:1,deny\"", "may lack a \\ at its end"),
        ("SecRule ARGS a deny", "has no id"),
        ("SecAction id:9", "the id 9 is taken by the rule at a.conf:1"),
        ("SecAction id:1,chain", "its file ends"),
        ("SecAction id:1,skipAfter:END", "no SecMarker \"END\" follows"),
        ("Include /etc/passwd", "cannot read files"),
        ("SecRule ARGS \"@pmFromFile /etc/passwd\" id:1", "cannot read files"),
        ("SecUnicodeMapFile ../a 20127", "cannot read files"),
    ] {
        let diagnostics =
            load(&format!("SecAction id:9\n# A comment \\\n{text}")).err().unwrap().to_string();
        assert!(
            diagnostics.starts_with("a.conf:3: ")
                && diagnostics.contains(cause)
                && !diagnostics.contains('\n'),
            "{text}: {diagnostics}"
        );
    }
}

#[test]
fn what_loads_and_does_nothing_is_noted() {
    let firewall = firewall(
        "SecAuditLog /dev/stdout\nSecRuleRemoveById 7\nSecRequestBodyLimit 1073741824\n#SecRule ARGS a \\\n id:1",
    );
    let notes = Vec::from_iter(firewall.notes().iter().map(ToString::to_string));
    let expected = [
        "a.conf:1: SecAuditLog has no effect: matches go to the edge's log",
        "a.conf:3: SecRequestBodyLimit is lowered to 134217728, the most that it can be",
        "a.conf:2: this matches no rule",
    ];
    assert_eq!(notes, expected);
}

fn write(folder: &Path, files: &[(&str, &str)], encode: fn(&str) -> Vec<u8>) {
    for (name, text) in files {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), encode(text)).unwrap();
    }
}

const FILES: [(&str, &str); 8] = [
    (
        "crs-setup.conf",
        "SecAction id:1\nInclude more/*.inc\nIncludeOptional none.conf\n\nSecAction \\\n  id:3\n",
    ),
    ("more/a.inc", "SecRule ARGS \"@pmFromFile words.data\" id:2\n"),
    ("more/words.data", "one\n"),
    ("REQUEST-900.conf", "SecAction id:4"),
    ("empty.conf", ""),
    (".hidden.conf", "nonsense"),
    ("plugins/a-after.conf", "SecRule ARGS \"@pmFromFile words.data ../more/words.data\" id:5\n"),
    ("plugins/words.data", "two\n"),
];

fn outcome(folder: &Path) -> Vec<(String, u32)> {
    let firewall = linked(&RuleSources::read(&[folder.to_owned()]))
        .unwrap_or_else(|diagnostics| panic!("{diagnostics}"));
    let reports = ["/?a=one", "/?a=two"].map(|request| sample(request).inspect(&firewall));
    reports
        .iter()
        .map(|report| {
            (summary(report), report.matches.iter().map(|found| found.location.line).sum())
        })
        .collect()
}

#[test]
fn a_folder_loads_in_order_however_its_files_are_saved_and_so_does_its_bundle() {
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| {
            format!(
                "\u{feff}{}",
                text.replace('\n', " \r\n").replace("one ", "one").replace("two ", "two")
            )
            .into()
        },
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for encode in encodings {
        let [folder, flat] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        write(folder.path(), &FILES, encode);
        let bundle = RuleSources::read(&[folder.path().to_owned()]).bundle().unwrap();
        write(
            flat.path(),
            &Vec::from_iter(bundle.iter().map(|(name, text)| (&**name, &**text))),
            |text| text.into(),
        );
        for folder in [folder, flat] {
            assert_eq!(
                outcome(folder.path()),
                [("1 2 3 4 5".to_owned(), 9), ("1 3 4 5".to_owned(), 8)]
            );
        }
    }
}

#[test]
fn a_change_to_any_file_that_counts_is_seen() {
    for changed in ["more/words.data", "more/b.inc", "none.conf", "rules/new.conf"] {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), &FILES, |text| text.into());
        let sources = RuleSources::read(&[folder.path().to_owned()]);
        assert!(!sources.has_changed());
        write(folder.path(), &[(changed, "# changed")], |text| text.into());
        assert!(sources.has_changed(), "{changed}");
    }
}

#[test]
fn files_that_are_missing_or_include_themselves_are_refused() {
    for (text, cause) in [
        ("Include b.conf", "a.conf:1: there is no file"),
        ("Include a.conf\nInclude *.conf", "a.conf:1: files include each other"),
        ("SecRule ARGS \"@pmFromFile b\" id:1", "a.conf:1: cannot read"),
        ("SecRule ARGS \"@pmFromFile https://a.example/b\" id:1", "is not fetched"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        write(folder.path(), &[("a.conf", text)], |text| text.into());
        let diagnostics =
            linked(&RuleSources::read(&[folder.path().to_owned()])).err().unwrap().to_string();
        assert!(diagnostics.contains(cause), "{diagnostics}");
    }
}

#[test]
fn problems_come_in_the_order_of_their_lines() {
    let diagnostics = load("SecNothing\nSecAction \"id:1\nSecAction nothing").err().unwrap();
    assert_eq!(
        Vec::from_iter(diagnostics.0.iter().map(|diagnostic| diagnostic.location.line)),
        [1, 2, 3]
    );
}
