//! Fuzzes SecLang. Any text must be loaded or rejected, and loaded rules must match the same requests with
//! and without the prefilter and folding.

use std::sync::Arc;

use towline_waf::{
    Diagnostics, Firewall, Layers, RuleSet, RuleSetScope, RuleSources, SampleRequest,
};

/// Rules that turn folding off: a request is inspected unfolded once it has removed a rule that always runs.
const UNFOLD: &str = "SecAction id:987654321,phase:1,nolog,ctl:ruleRemoveById=987654322\nSecAction id:987654322,phase:1,nolog\n";

pub(crate) fn compiled(text: &str, scope: RuleSetScope) -> Result<Arc<RuleSet>, Diagnostics> {
    let mut sources = RuleSources::default();
    sources.add("fuzz", text, &|_| Some("one\n::1\n20127\n00e9:65".to_owned()));
    RuleSet::compile(&sources, scope).map(Arc::new)
}

/// Compiles and runs the input, which is the rules, a NUL, and a request.
pub fn check(input: &[u8]) {
    let (text, request) =
        input.split_at(input.iter().position(|byte| *byte == 0).unwrap_or(input.len()));
    let text = String::from_utf8_lossy(text);
    let firewall = |scope: RuleSetScope, first: &str| {
        let installed = Some(compiled(&text, scope)?);
        let before = vec![compiled(first, RuleSetScope::Custom)?];
        Firewall::new(Layers { before, installed, ..Layers::default() }).map(Arc::new)
    };
    let optimised = match firewall(RuleSetScope::Installed, "") {
        Ok(optimised) => optimised,
        Err(diagnostics) => {
            return assert!(
                diagnostics.0.iter().all(|diagnostic| diagnostic.location.line > 0),
                "{diagnostics}"
            );
        }
    };
    let sample = SampleRequest::parse("fuzz", request.get(1..).unwrap_or_default());
    let (Ok(sample), Ok(plain)) = (sample, firewall(RuleSetScope::Custom, UNFOLD)) else { return };
    let reports = [optimised, plain].map(|firewall| sample.inspect(&firewall));
    let reads_the_clock =
        ["DURATION", "TIME_EPOCH"].iter().any(|name| text.to_uppercase().contains(name));
    let is_given_up =
        reports.iter().flat_map(|report| &report.notes).any(|note| note.contains("given up"));
    assert!(is_given_up || reads_the_clock || reports[0] == reports[1], "{reports:#?}");
}

/// Returns rule sets that use many directives, each followed by a request.
pub fn seeds() -> Vec<Vec<u8>> {
    let request = "\0POST /a/../b.php?q=%3Cb+on%3D1%27&r=12-34\nCookie: a=one\nContent-Type: application/json\n\n{\"a\":[\"x or 1\"]}";
    [
        "SecAction id:1,phase:1,setvar:tx.a=2,setvar:tx.b=+%{tx.a}\nSecRule TX:b \"@lt 3\" id:2,nolog,skipAfter:E\nSecAction id:3,deny\nSecMarker E\nSecRule &TX:/^a/|TX:c \"@eq 1\" id:4,phase:5",
        "SecRule ARGS|!ARGS:'/^x/' \"(\\d+)-(?!0)(\\d{1,3})\\b|(?i)<[a-z]+ on\" \"id:1,capture,t:urlDecodeUni,chain,msg:'a %{TX.0}'\"\n SecRule TX:1 \"@le %{tx.2}\" setvar:tx.%{tx.1}=1",
        "SecDefaultAction phase:2,deny,t:lowercase\nSecRule REQUEST_COOKIES \"@pmFromFile a\" \\\n id:1,block,tag:a\nSecRuleUpdateTargetByTag a !REQUEST_COOKIES:b\nSecRuleRemoveById 5-9",
        "SecAction id:1,phase:1,initcol:ip=a,ctl:ruleRemoveTargetById=2;ARGS:q\nSecRule ARGS @detectSQLi id:2,multiMatch,t:cmdLine,setvar:ip.a=+1,skip:1\nSecRule IP:a \"!@within 1\" id:3,allow:phase",
        "SecUnicodeMapFile a 20127\nSecRequestBodyLimit 9\nSecRule REQUEST_URI \"^(?<n>[/.])\\w++\\k<n>|(?<=\\Q.\\E)php$\" id:1,phase:1,redirect:/%{MATCHED_VAR}",
    ]
    .map(|rules| format!("{rules}{request}").into_bytes())
    .into()
}
