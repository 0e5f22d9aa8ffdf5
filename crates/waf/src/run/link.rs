//! Tests one link of a rule against each of its values.

use std::time::Duration;

use super::State;
use super::read::Matched;
use super::secret::may_hold_a_secret;
use super::texts::TextId;
use super::values::Field;
use crate::budget::Spent;
use crate::firewall::Firewall;
use crate::operator::{Operator, Test, integer};
use crate::pattern::Detail;
use crate::rule::{Link, Rule};
use crate::store::Update;
use crate::syntax::{Change, Control, Effect, Key, Target, Variable};

const UNITS_FOR_STORING: usize = 1000;

/// Where in the rules an inspection is.
#[derive(Clone, Copy)]
pub(super) struct At<'a> {
    pub(super) firewall: &'a Firewall,
    pub(super) rule: &'a Rule,
    pub(super) link: &'a Link,
    pub(super) index: usize,
}

impl State {
    fn is_excluded(
        &mut self,
        at: At<'_>,
        variable: Variable,
        key: Option<TextId>,
    ) -> Result<bool, Spent> {
        let removed = self.removals.iter().filter_map(|control| match &**control {
            Control::RemoveTarget(rules, target) if at.index == 0 && rules.covers(at.rule) => {
                Some(target)
            }
            _ => None,
        });
        let key = key.map_or(&[][..], |key| self.values.texts.bytes(key));
        self.budget.read(at.link.targets.excluded.len() + self.removals.len())?;
        for target in at.link.targets.excluded.iter().chain(removed) {
            if target.variable == variable && target.key.covers(key, &mut self.budget)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn apply(
        &mut self,
        at: At<'_>,
        effect: &Effect,
        name: &mut Vec<u8>,
        value: &mut Vec<u8>,
    ) -> Result<(), Spent> {
        let rule = (at.firewall, at.rule);
        let is_name_secret = self.expand(rule, &effect.name, name)?;
        name.make_ascii_lowercase();
        let update = match &effect.change {
            Change::Unset => Update::Unset,
            Change::Set(text) => Update::Set { is_secret: self.expand(rule, text, value)?, value },
            Change::Add(text) => {
                self.expand(rule, text, value).map(|_| Update::Add(integer(value)))?
            }
            Change::Subtract(text) => self
                .expand(rule, text, value)
                .map(|_| Update::Add(integer(value).saturating_neg()))?,
            Change::Expire(text) => {
                self.expand(rule, text, value)?;
                Update::Expire(Duration::from_secs(integer(value).try_into().unwrap_or(0)))
            }
        };
        if let Some(collection) = effect.collection {
            self.budget.read(UNITS_FOR_STORING)?;
            let key = self.opened.iter().find(|key| key.0 == collection);
            key.into_iter()
                .zip([update])
                .for_each(|(key, update)| at.firewall.store.update(key, name, update));
            return Ok(());
        }
        let texts = &mut self.values.texts;
        let value = match update {
            Update::Set { value, is_secret } => Some(texts.store(value, is_secret)?),
            Update::Add(amount) => {
                self.rule_score =
                    self.rule_score.saturating_add(if effect.is_score { amount } else { 0 });
                let old = self.tx.get(name, texts).map_or(0, |old| integer(texts.bytes(old.value)));
                Some(texts.store(
                    itoa::Buffer::new().format(old.saturating_add(amount)).as_bytes(),
                    false,
                )?)
            }
            Update::Unset => None,
            Update::Expire(_) => return Ok(()),
        };
        self.tx.set(name, is_name_secret, value, texts)
    }

    fn apply_all(&mut self, at: At<'_>) -> Result<(), Spent> {
        let [mut name, mut value] = std::mem::take(&mut self.buffers);
        at.link
            .effects
            .iter()
            .try_for_each(|effect| self.apply(at, effect, &mut name, &mut value))?;
        self.buffers = [name, value];
        Ok(())
    }

    fn capture(&mut self, text: TextId) -> Result<(), Spent> {
        let (texts, buffer) = (&mut self.values.texts, &mut self.buffers[0]);
        if let Some(fingerprint) = &self.captured.fingerprint {
            return self.tx.set(
                b"0",
                false,
                Some(texts.store(fingerprint.as_bytes(), false)?),
                texts,
            );
        }
        let is_secret = texts.is_secret(text) || may_hold_a_secret(texts.bytes(text));
        for (digit, span) in (b'0'..=b'9').zip(&self.captured.groups) {
            let Some(span) = span else { continue };
            buffer.clear();
            buffer.extend_from_slice(&texts.bytes(text)[span.clone()]);
            self.tx.set(&[digit], false, Some(texts.store(buffer, is_secret)?), texts)?;
        }
        Ok(())
    }

    /// `field` holds the value as it is transformed.
    #[inline(never)]
    fn operate(
        &mut self,
        at: At<'_>,
        test: &Test,
        variable: Variable,
        field: Field,
    ) -> Result<bool, Spent> {
        if (!at.link.targets.excluded.is_empty() || !self.removals.is_empty())
            && self.is_excluded(at, variable, field.key)?
        {
            return Ok(false);
        }
        let mut buffer = std::mem::take(&mut self.buffers[0]);
        let argument = match test.operator.argument() {
            Some(template) if let Some(constant) = template.constant() => constant,
            Some(template) => {
                self.expand((at.firewall, at.rule), template, &mut buffer).map(|_| &buffer[..])?
            }
            None => &[],
        };
        let captures = at.link.captures && !test.is_negated;
        let (text, detail) = (
            self.values.texts.bytes(field.value),
            if captures { Detail::Groups } else { Detail::Nothing },
        );
        let matches =
            test.operator.matches(text, argument, detail, &mut self.captured, &mut self.budget)?;
        self.buffers[0] = buffer;
        if let Operator::Lookup(name) = *test.operator {
            self.note(format!("rule {} did nothing, as {name} is not supported", at.rule.id));
            return Ok(false);
        } else if matches == test.is_negated {
            return Ok(false);
        }
        self.matched.push(Matched { variable, field, link: at.index });
        if captures {
            self.capture(field.value)?;
        }
        self.apply_all(at).map(|()| true)
    }

    #[inline]
    fn try_text(
        &mut self,
        at: At<'_>,
        test: &Test,
        variable: Variable,
        field: Field,
    ) -> Result<bool, Spent> {
        if let (Some(id), Some(prefilter)) = (test.id, &at.firewall.prefilter)
            && !self.values.texts.may_match(field.value, id, prefilter)
        {
            return Ok(false);
        }
        self.operate(at, test, variable, field)
    }

    #[inline]
    fn try_value(
        &mut self,
        at: At<'_>,
        test: &Test,
        variable: Variable,
        mut field: Field,
    ) -> Result<bool, Spent> {
        let link = at.link;
        if link.transforms.is_empty()
            || !self.values.texts.changing(field.value).meets(link.transform_set)
        {
            return self.try_text(at, test, variable, field);
        }
        let (mark, best_fit) = (self.values.texts.mark_if_full(), &at.firewall.config.best_fit);
        let mut matches = link.tests_each_step && self.try_text(at, test, variable, field)?;
        for transform in &link.transforms {
            let next = self.values.texts.transformed(
                field.value,
                *transform,
                best_fit,
                &mut self.budget,
            )?;
            if std::mem::replace(&mut field.value, next) != next && link.tests_each_step {
                matches |= self.try_text(at, test, variable, field)?;
            }
        }
        matches |= !link.tests_each_step && self.try_text(at, test, variable, field)?;
        if let Some(mark) = mark.filter(|_| !matches) {
            self.values.texts.take_back(mark);
        }
        Ok(matches)
    }

    fn try_target(
        &mut self,
        at: At<'_>,
        test: &Test,
        target: &Target,
        fields: &mut Vec<Field>,
    ) -> Result<bool, Spent> {
        self.gather(at.firewall, target, fields)?;
        if target.is_count {
            let key = fields
                .first()
                .and_then(|field| field.key)
                .filter(|_| !matches!(target.key, Key::All));
            let value = self.values.texts.add_number(fields.len());
            return self.try_value(at, test, target.variable, Field { key, value });
        }
        let mut matches = false;
        for field in fields {
            matches |= self.try_value(at, test, target.variable, *field)?;
        }
        Ok(matches)
    }

    pub(super) fn try_link(&mut self, at: At<'_>) -> Result<bool, Spent> {
        let Some(test) = &at.link.test else { return self.apply_all(at).map(|()| true) };
        let (mut fields, mut matches) = (std::mem::take(&mut self.fields), false);
        for target in &at.link.targets.wanted {
            if !matches!(target.variable, Variable::Values(list) | Variable::Names(list)
                if !target.is_count && self.values.lists[list as usize].is_empty())
            {
                matches |= self.try_target(at, test, target, &mut fields)?;
            }
        }
        self.fields = fields;
        Ok(matches)
    }
}
