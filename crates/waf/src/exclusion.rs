//! Finds the narrowest exclusion rule that lets a request through, and verifies that rule by running it.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::Arc;

use crate::firewall::Firewall;
use crate::report::{InterventionCause, Report};
use crate::rule_id::RuleId;
use crate::rule_set::{RuleSet, RuleSetScope};
use crate::sample::SampleRequest;
use crate::source::RuleSources;
use crate::transformation::{PercentEncoding, percent_decode};

/// The first id that is tried for an exclusion. CRS leaves the ids below 100,000 to its users.
const FIRST_ID: u64 = 10_001;
const MAX_ROUNDS: usize = 30;
const MAX_REMOVALS: usize = 400;
const CAUTION: &str = "\
# Careful: the request is not inspected in full, so an attack in the rest of such a request passes too.
# It is safer to mend the client, or to raise the limit that the note names.
";

/// A rule's id, and the variable that the rule no longer inspects. Without a variable, the whole rule is
/// removed.
type Removal = (RuleId, Option<String>);

/// Returns a pattern that matches exactly `text`, written in characters that need no quoting.
fn exact_pattern(text: &[u8]) -> String {
    let escaped = |byte: &u8| match byte.is_ascii_alphanumeric() || *byte == b'_' {
        true => char::from(*byte).to_string(),
        false => format!("\\x{byte:02x}"),
    };
    format!("\\A{}\\z", text.iter().map(escaped).collect::<String>())
}

fn is_plain(text: &[u8]) -> bool {
    !text.is_empty()
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/._-[]@*~$+".contains(byte))
}

fn target((variable, key): &(&str, Option<Vec<u8>>)) -> String {
    match key {
        None => (*variable).to_owned(),
        Some(key) if *variable == "XML" || is_plain(key) && !key.starts_with(b"/") => {
            format!("{variable}:{}", String::from_utf8_lossy(key))
        }
        Some(key) => format!("{variable}:/{}/", exact_pattern(key)),
    }
}

/// Returns the removals to try next for a blocked request: the variables that scored or caused the block,
/// or if those are all `known`, the rules themselves.
fn removals(report: &Report, known: &BTreeSet<Removal>) -> Vec<Removal> {
    let cause = report.intervention.as_ref().map(|intervention| intervention.cause);
    let scored = report.matches.iter().filter(|found| found.score > 0);
    let blocking =
        report.matches.iter().filter(|found| cause == Some(InterventionCause::Rule(found.rule)));
    let all = || scored.clone().chain(blocking.clone());
    let choices: [Vec<Removal>; 3] = [
        all()
            .flat_map(|found| found.targets.iter().map(|it| (found.rule, Some(target(it)))))
            .collect(),
        scored.clone().map(|found| (found.rule, None)).collect(),
        blocking.clone().map(|found| (found.rule, None)).collect(),
    ];
    choices
        .into_iter()
        .find(|choice| choice.iter().any(|removal| !known.contains(removal)))
        .unwrap_or_default()
}

impl SampleRequest {
    fn rule(&self, id: RuleId, removals: &BTreeSet<Removal>) -> String {
        let mut path = Vec::new();
        percent_decode(
            self.served_target().split('?').next().unwrap_or_default().as_bytes(),
            PercentEncoding::Path,
            &mut path,
        );
        let [path, method] =
            [&path, self.method.as_str().as_bytes()].map(|text| match is_plain(text) {
                true => format!("@streq {}", String::from_utf8_lossy(text)),
                false => format!("@rx {}", exact_pattern(text)),
            });
        let mut rule = format!(
            "SecRule REQUEST_FILENAME \"{path}\" \"id:{id},phase:1,pass,nolog,t:none,chain\"\n    \
             SecRule REQUEST_METHOD \"{method}\" \"t:none"
        );
        for (id, target) in removals {
            let _ = match target {
                Some(target) => write!(rule, ",\\\n        ctl:ruleRemoveTargetById={id};{target}"),
                None => write!(rule, ",\\\n        ctl:ruleRemoveById={id}"),
            };
        }
        rule + "\"\n"
    }

    /// Returns a SecLang rule that lets this request through when it is loaded before the other rules.
    ///
    /// Returns `None` if the request is not blocked, or if no exclusion is found, as when the cause is not
    /// a rule.
    pub fn exclusion(&self, firewall: &Arc<Firewall>) -> Option<String> {
        let taken: BTreeSet<_> =
            firewall.layers.in_order().flat_map(RuleSet::rules).map(|rule| rule.id).collect();
        let id = (FIRST_ID..).map(RuleId).find(|id| !taken.contains(id))?;
        let try_with = |removals: &BTreeSet<Removal>| {
            let mut sources = RuleSources::default();
            let mut layers = firewall.layers.clone();
            sources.add("exclusion", &self.rule(id, removals), &|_| None);
            layers
                .before
                .insert(0, Arc::new(RuleSet::compile(&sources, RuleSetScope::Custom).ok()?));
            Some(self.inspect(&Arc::new(Firewall::new(layers).ok()?)))
        };
        let mut needed = BTreeSet::new();
        let mut report = Some(self.inspect(firewall)).filter(|it| it.is_blocked)?;
        for _ in 0..MAX_ROUNDS {
            if report.is_blocked {
                needed.extend(removals(&report, &needed));
                report = try_with(&needed).filter(|_| needed.len() <= MAX_REMOVALS)?;
            }
        }
        // Try to drop the wider removals first, so that the narrower removals are the ones that stay.
        let mut order: Vec<_> = needed.iter().cloned().collect();
        order.sort_by_key(|removal| removal.1.is_some());
        for removal in Some(order).filter(|_| !report.is_blocked)? {
            needed.remove(&removal);
            if try_with(&needed)?.is_blocked {
                needed.insert(removal);
            }
        }
        let caution = if try_with(&needed)?.notes.is_empty() { "" } else { CAUTION };
        Some(format!("{caution}{}", self.rule(id, &needed)))
    }
}
