//! Reads variables, for a rule's targets and for macros.

use std::time::SystemTime;

use super::State;
use super::texts::TextId;
use super::values::Field;
use crate::budget::Spent;
use crate::firewall::Firewall;
use crate::rule::Rule;
use crate::syntax::{Key, Piece, RulePart, Scalar, Target, Template, Variable};

const MAX_EXPANSION_BYTES: usize = 32 << 20;

/// A value that the present rule has matched.
#[derive(Clone, Copy)]
pub(super) struct Matched {
    pub(super) variable: Variable,
    pub(super) field: Field,
    pub(super) link: usize,
}

impl State {
    /// As `ARGS:q`.
    fn name_of(&mut self, matched: Matched) -> Result<TextId, Spent> {
        let texts = &mut self.values.texts;
        match matched.field.key {
            // It is the name of what an earlier link matched.
            Some(key) if matched.variable.is_of_a_match() => Ok(key),
            Some(key) => {
                let name = [matched.variable.name().as_bytes(), b":", texts.bytes(key)].concat();
                texts.store(&name, texts.is_secret(key))
            }
            None => texts.store(matched.variable.name().as_bytes(), false),
        }
    }

    fn scalar(&mut self, scalar: Scalar) -> TextId {
        let number = match scalar {
            Scalar::Duration => self.began.elapsed().as_millis(),
            Scalar::Time => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().into(),
            _ => return self.values.scalars[scalar as usize],
        };
        self.values.texts.add_number(number)
    }

    /// Replaces `fields` with the target's values.
    pub(super) fn gather(
        &mut self,
        firewall: &Firewall,
        target: &Target,
        fields: &mut Vec<Field>,
    ) -> Result<(), Spent> {
        fields.clear();
        let unnamed = |value| Field { key: None, value };
        match (target.variable, &target.key) {
            (Variable::Tx, Key::Name(name)) => {
                fields.extend(self.tx.get(name, &self.values.texts));
                return Ok(());
            }
            (Variable::Tx, _) => fields.extend(self.tx.all()),
            (Variable::One(scalar), _) => fields.push(unnamed(self.scalar(scalar))),
            (Variable::Multipart(oddity), _) => {
                fields.push(unnamed(
                    self.values.texts.add_number(u8::from(self.values.oddities.has(oddity))),
                ));
            }
            (Variable::Values(list), _) => fields.extend(&self.values.lists[list as usize]),
            (Variable::Names(list), _) => {
                let list = self.values.lists[list as usize].iter();
                fields.extend(
                    list.map(|field| Field { value: field.key.unwrap_or(field.value), ..*field }),
                );
            }
            (Variable::Stored(collection), _) => {
                let (texts, mut stored) = (&mut self.values.texts, Vec::new());
                if let Some(key) = self.opened.iter().find(|key| key.0 == collection) {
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
                    let (name, value) =
                        (self.name_of(self.matched[index])?, self.matched[index].field.value);
                    let is_name =
                        matches!(variable, Variable::MatchedName | Variable::AllMatchedNames);
                    fields
                        .push(Field { key: Some(name), value: if is_name { name } else { value } });
                }
            }
        }
        self.budget.read(fields.len())?;
        if !matches!(target.key, Key::All) {
            let (texts, budget, mut outcome) = (&self.values.texts, &mut self.budget, Ok(()));
            fields.retain(|field| {
                let covers =
                    field.key.map_or(Ok(true), |key| target.key.covers(texts.bytes(key), budget));
                covers.map_err(|spent| outcome = Err(spent)).unwrap_or(false)
            });
            outcome?;
        }
        Ok(())
    }

    /// Appends to `out`. `show` appends a variable's value.
    pub(super) fn expand_with(
        &mut self,
        (firewall, rule): (&Firewall, &Rule),
        template: &Template,
        out: &mut Vec<u8>,
        show: &mut dyn FnMut(&mut Self, TextId, &mut Vec<u8>),
    ) -> Result<(), Spent> {
        for piece in &template.0 {
            let before = out.len();
            match piece {
                Piece::Text(text) => out.extend_from_slice(text),
                Piece::Value(target) => {
                    let mut fields = std::mem::take(&mut self.macro_fields);
                    self.gather(firewall, target, &mut fields)?;
                    fields.first().inspect(|field| show(self, field.value, out));
                    self.macro_fields = fields;
                }
                Piece::Rule(RulePart::Id) => out.extend(rule.id.to_string().bytes()),
                Piece::Rule(RulePart::Severity) => {
                    out.extend(rule.severity.unwrap_or_default().bytes())
                }
                Piece::Rule(RulePart::Message) => out.extend(rule.message.start()),
            }
            self.budget.read(out.len() - before)?;
            if out.len() > MAX_EXPANSION_BYTES {
                return Err(Spent);
            }
        }
        Ok(())
    }

    /// Replaces `out`, and tells whether a credential went into it.
    pub(super) fn expand(
        &mut self,
        rule: (&Firewall, &Rule),
        template: &Template,
        out: &mut Vec<u8>,
    ) -> Result<bool, Spent> {
        let mut is_secret = false;
        out.clear();
        self.expand_with(rule, template, out, &mut |state, value, out| {
            is_secret |= state.values.texts.is_secret(value);
            out.extend_from_slice(state.values.texts.bytes(value));
        })?;
        Ok(is_secret)
    }
}
