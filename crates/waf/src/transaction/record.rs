//! Writes what a rule matched into the report, without credentials.

use super::TransactionState;
use super::read::MatchedValue;
use super::secret::{may_contain_secret, may_contain_value};
use super::text_store::TextId;
use crate::budget::BudgetExceeded;
use crate::firewall::Firewall;
use crate::macro_string::MacroString;
use crate::report::{Intervention, MatchedVariable, ReportDetail, RuleMatch};
use crate::rule::Rule;
use crate::syntax::EngineMode;
use crate::variable::Variable;

const MAX_MATCHES: usize = 100;
const MAX_NOTES: usize = 10;
const MAX_VARIABLES: usize = 5;
const MAX_TARGETS: usize = 200;
const MAX_VALUE_BYTES: usize = 200;
const MAX_MESSAGE_BYTES: usize = 1000;
const MAX_SCORE_DIGITS: usize = 3;
const HIDDEN: &str = "(hidden)";

fn printable(text: &[u8], max: usize) -> String {
    let mut redacted = String::new();
    for chunk in text[..text.len().min(max)].utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_control() {
                redacted.extend(letter.escape_default())
            } else {
                redacted.push(letter)
            }
        }
        redacted.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    redacted + if text.len() > max { "..." } else { "" }
}

impl TransactionState {
    fn redacted(&self, id: TextId) -> String {
        let text = self.values.texts.bytes(id);
        let is_secret = self.values.texts.is_secret(id)
            || may_contain_secret(&text[..text.len().min(MAX_VALUE_BYTES)]);
        if is_secret { HIDDEN.to_owned() } else { printable(text, MAX_VALUE_BYTES) }
    }

    /// Returns a macro's value as a message may show it.
    ///
    /// [`ReportDetail::Names`] hides every value, because no name proves that a value is harmless. Short
    /// numbers stay, since they may be scores.
    fn redacted_value(&self, id: TextId) -> String {
        let text = self.values.texts.bytes(id);
        let may_be_a_score = text.len() <= MAX_SCORE_DIGITS && text.iter().all(u8::is_ascii_digit);
        if self.detail == ReportDetail::Names && !may_be_a_score {
            HIDDEN.to_owned()
        } else {
            self.redacted(id)
        }
    }

    fn redacted_name(&self, id: TextId, variable: Variable) -> String {
        let text = self.values.texts.bytes(id);
        // The name of an earlier match starts with that of its collection.
        let prefix =
            text.iter().position(|byte| *byte == b':').filter(|_| variable.is_matched_var());
        let own = &text[prefix.map_or(0, |at| at + 1)..];
        if self.detail == ReportDetail::Names && may_contain_value(own) {
            HIDDEN.to_owned()
        } else {
            self.redacted(id)
        }
    }

    fn redacted_text(
        &mut self,
        firewall: &Firewall,
        rule: &Rule,
        template: &MacroString,
    ) -> Result<String, BudgetExceeded> {
        let mut text = Vec::new();
        self.expand_with(firewall, rule, template, &mut text, &mut |state, value, out| {
            out.extend(state.redacted_value(value).bytes())
        })?;
        Ok(printable(&text, MAX_MESSAGE_BYTES))
    }

    fn matched_variable(&self, matched: &MatchedValue) -> MatchedVariable {
        let name = match matched.field.key.map(|key| self.redacted_name(key, matched.variable)) {
            Some(key) if matched.variable.is_matched_var() => key,
            Some(key) => format!("{}:{key}", matched.variable.name()),
            None => matched.variable.name().to_owned(),
        };
        let value = match self.detail {
            ReportDetail::Names => HIDDEN.to_owned(),
            _ => self.redacted(matched.field.value),
        };
        MatchedVariable { name, value }
    }

    /// Returns the variables to report: those of the first link, or those of the last link if it chose
    /// among several.
    fn variables(&self, rule: &Rule) -> Vec<MatchedVariable> {
        let of_link = |link: usize| self.matched.iter().filter(move |matched| matched.link == link);
        let link = if of_link(0).nth(1).is_some() { rule.chain.len() - 1 } else { 0 };
        let mut variables: Vec<_> = of_link(link)
            .take(4 * MAX_VARIABLES)
            .map(|matched| self.matched_variable(matched))
            .collect();
        variables.dedup_by(|later, earlier| later.name == earlier.name);
        variables.truncate(MAX_VARIABLES);
        variables
    }

    pub(super) fn record(
        &mut self,
        firewall: &Firewall,
        rule: &Rule,
    ) -> Result<(), BudgetExceeded> {
        self.report.score = self.report.score.saturating_add(self.rule_score);
        if self.report.matches.len() == MAX_MATCHES {
            self.note(format!("only the first {MAX_MATCHES} matches are listed"));
            return Ok(());
        }
        let texts = &self.values.texts;
        let first = self.matched.iter().take_while(|it| {
            self.detail == ReportDetail::Targets && it.link == 0 && it.variable != Variable::Tx
        });
        let key = |matched: &MatchedValue| {
            matched
                .field
                .key
                .filter(|key| !texts.is_secret(*key))
                .map(|key| texts.bytes(key).to_vec())
        };
        let targets = first
            .take(MAX_TARGETS)
            .map(|matched| (matched.variable.name(), key(matched)))
            .collect();
        let found = RuleMatch {
            rule: rule.id,
            location: rule.location.clone(),
            message: self.redacted_text(firewall, rule, &rule.message)?,
            data: match self.detail {
                ReportDetail::Names => String::new(),
                _ => self.redacted_text(firewall, rule, &rule.data)?,
            },
            severity: rule.severity,
            score: self.rule_score,
            variables: self.variables(rule),
            targets,
        };
        self.report.matches.push(found);
        Ok(())
    }

    pub(super) fn note(&mut self, note: String) {
        if self.report.notes.len() < MAX_NOTES && !self.report.notes.contains(&note) {
            self.report.notes.push(note);
        }
    }

    /// Records an intervention, and returns whether it takes effect.
    pub(super) fn intervene(&mut self, intervention: Intervention) -> bool {
        self.report.is_blocked = self.mode == EngineMode::Block;
        if self.report.is_blocked || self.report.intervention.is_none() {
            self.report.intervention = Some(intervention);
        }
        self.report.is_blocked
    }
}
