//! Reads variables, for a rule's targets and for macros.

use std::time::SystemTime;

use super::TransactionState;
use super::text_store::TextId;
use super::variables::Field;
use crate::budget::BudgetExceeded;
use crate::firewall::Firewall;
use crate::macro_string::{MacroString, RulePart, Segment};
use crate::rule::Rule;
use crate::target::{Key, Target};
use crate::variable::{Scalar, Variable};

const MAX_EXPANSION_BYTES: usize = 32 << 20;

/// A value that the current rule has matched.
#[derive(Clone, Copy)]
pub(super) struct MatchedValue {
    pub(super) variable: Variable,
    pub(super) field: Field,
    pub(super) link: usize,
}

impl TransactionState {
    /// Returns the full name of a matched value, such as `ARGS:q`.
    fn name_of(&mut self, matched: MatchedValue) -> Result<TextId, BudgetExceeded> {
        let texts = &mut self.values.texts;
        match matched.field.key {
            // The key is already the full name of the value that an earlier link matched.
            Some(key) if matched.variable.is_matched_var() => Ok(key),
            Some(key) => {
                let name = [matched.variable.name().as_bytes(), b":", texts.bytes(key)].concat();
                texts.store(&name, texts.is_secret(key))
            }
            None => texts.store(matched.variable.name().as_bytes(), false),
        }
    }

    fn scalar(&mut self, scalar: Scalar) -> TextId {
        let number = match scalar {
            Scalar::Duration => self.started.elapsed().as_millis(),
            Scalar::Time => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().into(),
            _ => return self.values.scalars[scalar as usize],
        };
        self.values.texts.add_number(number)
    }

    /// Replaces `fields` with the target's values.
    pub(super) fn collect_values(
        &mut self,
        firewall: &Firewall,
        target: &Target,
        fields: &mut Vec<Field>,
    ) -> Result<(), BudgetExceeded> {
        fields.clear();
        let unnamed = |value| Field { key: None, value };
        match (target.variable, &target.key) {
            (Variable::Tx, Key::Name(name)) => {
                fields.extend(self.tx.get(name, &self.values.texts));
                return Ok(());
            }
            (Variable::Values(list), Key::Name(name)) => {
                let (all, texts) = (&self.values.lists[list as usize], &self.values.texts);
                let is_named = |key| texts.bytes(key).eq_ignore_ascii_case(name);
                fields.extend(all.iter().filter(|field| field.key.is_none_or(is_named)));
                return self.budget.read(all.len());
            }
            (Variable::Tx, _) => fields.extend(self.tx.all()),
            (Variable::Single(scalar), _) => fields.push(unnamed(self.scalar(scalar))),
            (Variable::Multipart(flag), _) => {
                fields.push(unnamed(
                    self.values.texts.add_number(u8::from(self.values.multipart_flags.has(flag))),
                ));
            }
            (Variable::Values(list), _) => fields.extend(&self.values.lists[list as usize]),
            (Variable::Names(list), _) => {
                fields.extend(self.values.lists[list as usize].iter().map(|it| it.name_as_value()));
            }
            (Variable::Persistent(collection), _) => {
                let texts = &mut self.values.texts;
                let mut stored = Vec::new();
                if let Some(key) = self.open_collections.iter().find(|key| key.0 == collection) {
                    firewall.store.read(key, |name, it| {
                        stored
                            .push((texts.store(name, false), texts.store(&it.value, it.is_secret)))
                    });
                }
                for (key, value) in stored {
                    fields.push(Field { key: Some(key?), value: value? });
                }
            }
            (variable, _) => {
                let is_all = matches!(variable, Variable::AllMatched | Variable::AllMatchedNames);
                for index in if is_all { 0 } else { self.matched.len().saturating_sub(1) }
                    ..self.matched.len()
                {
                    let name = self.name_of(self.matched[index])?;
                    let value = self.matched[index].field.value;
                    let is_name =
                        matches!(variable, Variable::MatchedName | Variable::AllMatchedNames);
                    fields
                        .push(Field { key: Some(name), value: if is_name { name } else { value } });
                }
            }
        }
        self.budget.read(fields.len())?;
        if !matches!(target.key, Key::All) {
            let texts = &self.values.texts;
            let budget = &mut self.budget;
            let mut outcome = Ok(());
            fields.retain(|field| {
                let covers =
                    field.key.map_or(Ok(true), |key| target.key.covers(texts.bytes(key), budget));
                covers.map_err(|spent| outcome = Err(spent)).unwrap_or(false)
            });
            outcome?;
        }
        Ok(())
    }

    /// Expands `template`, and appends the result to `out`. `show` appends each variable's value.
    pub(super) fn expand_with(
        &mut self,
        firewall: &Firewall,
        rule: &Rule,
        template: &MacroString,
        out: &mut Vec<u8>,
        show: &mut dyn FnMut(&mut Self, TextId, &mut Vec<u8>),
    ) -> Result<(), BudgetExceeded> {
        for segment in &template.0 {
            let before = out.len();
            match segment {
                Segment::Text(text) => out.extend_from_slice(text),
                Segment::Value(target) => {
                    let mut fields = std::mem::take(&mut self.macro_fields);
                    self.collect_values(firewall, target, &mut fields)?;
                    fields.first().inspect(|field| show(self, field.value, out));
                    self.macro_fields = fields;
                }
                Segment::Rule(RulePart::Id) => out.extend(rule.id.to_string().bytes()),
                Segment::Rule(RulePart::Severity) => {
                    out.extend(rule.severity.unwrap_or_default().bytes())
                }
                Segment::Rule(RulePart::Message) => out.extend(rule.message.start()),
            }
            self.budget.read(out.len() - before)?;
            if out.len() > MAX_EXPANSION_BYTES {
                return Err(BudgetExceeded);
            }
        }
        Ok(())
    }

    /// Replaces `out` with the expansion of `template`, and returns whether a credential went into it.
    pub(super) fn expand(
        &mut self,
        firewall: &Firewall,
        rule: &Rule,
        template: &MacroString,
        out: &mut Vec<u8>,
    ) -> Result<bool, BudgetExceeded> {
        let mut is_secret = false;
        out.clear();
        self.expand_with(firewall, rule, template, out, &mut |state, value, out| {
            is_secret |= state.values.texts.is_secret(value);
            out.extend_from_slice(state.values.texts.bytes(value));
        })?;
        Ok(is_secret)
    }
}
