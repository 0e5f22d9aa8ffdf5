//! Tests one link of a rule against each of its values.

use std::time::Duration;

use super::TransactionState;
use super::read::MatchedValue;
use super::secret::may_contain_secret;
use super::text_store::TextId;
use super::variables::{Field, Variables};
use crate::budget::BudgetExceeded;
use crate::collection_store::VariableUpdate;
use crate::firewall::Firewall;
use crate::operator::{Operator, OperatorCall, integer};
use crate::pattern::MatchDetail;
use crate::rule::{ChainLink, Rule};
use crate::syntax::{Assignment, CtlAction, SetVar};
use crate::target::{Key, Target};
use crate::transformation::Transformation;
use crate::variable::{FieldCollection, Variable};

const UNITS_FOR_STORING: usize = 1000;

/// The rule and the link that a transaction is evaluating.
#[derive(Clone, Copy)]
pub(super) struct RuleCursor<'a> {
    pub(super) firewall: &'a Firewall,
    pub(super) rule: &'a Rule,
    pub(super) link: &'a ChainLink,
    pub(super) index: usize,
}

impl TransactionState {
    fn is_excluded(
        &mut self,
        cursor: RuleCursor<'_>,
        variable: Variable,
        key: Option<TextId>,
    ) -> Result<bool, BudgetExceeded> {
        let removed = self.removed.iter().filter_map(|ctl| match &**ctl {
            CtlAction::RemoveTarget(rules, target)
                if cursor.index == 0 && rules.covers(cursor.rule) =>
            {
                Some(target)
            }
            _ => None,
        });
        let key = key.map_or(&[][..], |key| self.values.texts.bytes(key));
        self.budget.read(cursor.link.targets.excluded.len() + self.removed.len())?;
        for target in cursor.link.targets.excluded.iter().chain(removed) {
            if target.variable == variable && target.key.covers(key, &mut self.budget)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn apply(
        &mut self,
        cursor: RuleCursor<'_>,
        set_var: &SetVar,
        name: &mut Vec<u8>,
        value: &mut Vec<u8>,
    ) -> Result<(), BudgetExceeded> {
        let RuleCursor { firewall, rule, .. } = cursor;
        let is_name_secret = self.expand(firewall, rule, &set_var.name, name)?;
        name.make_ascii_lowercase();
        let update = match &set_var.change {
            Assignment::Unset => VariableUpdate::Unset,
            Assignment::Set(text) => {
                VariableUpdate::Set { is_secret: self.expand(firewall, rule, text, value)?, value }
            }
            Assignment::Add(text) => self
                .expand(firewall, rule, text, value)
                .map(|_| VariableUpdate::Add(integer(value)))?,
            Assignment::Subtract(text) => self
                .expand(firewall, rule, text, value)
                .map(|_| VariableUpdate::Add(integer(value).saturating_neg()))?,
            Assignment::Expire(text) => {
                self.expand(firewall, rule, text, value)?;
                VariableUpdate::Expire(Duration::from_secs(integer(value).try_into().unwrap_or(0)))
            }
        };
        if let Some(collection) = set_var.collection {
            self.budget.read(UNITS_FOR_STORING)?;
            let key = self.open_collections.iter().find(|key| key.0 == collection);
            key.into_iter()
                .zip([update])
                .for_each(|(key, update)| cursor.firewall.store.update(key, name, update));
            return Ok(());
        }
        let texts = &mut self.values.texts;
        let value = match update {
            VariableUpdate::Set { value, is_secret } => Some(texts.store(value, is_secret)?),
            VariableUpdate::Add(amount) => {
                self.rule_score =
                    self.rule_score.saturating_add(if set_var.is_score { amount } else { 0 });
                let old = self.tx.get(name, texts).map_or(0, |old| integer(texts.bytes(old.value)));
                Some(texts.store(
                    itoa::Buffer::new().format(old.saturating_add(amount)).as_bytes(),
                    false,
                )?)
            }
            VariableUpdate::Unset => None,
            VariableUpdate::Expire(_) => return Ok(()),
        };
        self.tx.set(name, is_name_secret, value, texts)
    }

    fn apply_all(&mut self, cursor: RuleCursor<'_>) -> Result<(), BudgetExceeded> {
        let [mut name, mut value] = std::mem::take(&mut self.buffers);
        cursor
            .link
            .set_vars
            .iter()
            .try_for_each(|set_var| self.apply(cursor, set_var, &mut name, &mut value))?;
        self.buffers = [name, value];
        Ok(())
    }

    fn capture(&mut self, text: TextId) -> Result<(), BudgetExceeded> {
        let texts = &mut self.values.texts;
        let buffer = &mut self.buffers[0];
        if let Some(fingerprint) = &self.captured.fingerprint {
            return self.tx.set(
                b"0",
                false,
                Some(texts.store(fingerprint.as_bytes(), false)?),
                texts,
            );
        }
        let is_secret = texts.is_secret(text) || may_contain_secret(texts.bytes(text));
        for (digit, span) in (b'0'..=b'9').zip(&self.captured.groups) {
            let Some(span) = span else { continue };
            buffer.clear();
            buffer.extend_from_slice(&texts.bytes(text)[span.clone()]);
            self.tx.set(&[digit], false, Some(texts.store(buffer, is_secret)?), texts)?;
        }
        Ok(())
    }

    /// Runs the operator on `field`, which holds the transformed value. After a match, it runs the link's
    /// captures and assignments.
    #[inline(never)]
    fn run_operator(
        &mut self,
        cursor: RuleCursor<'_>,
        call: &OperatorCall,
        variable: Variable,
        field: Field,
    ) -> Result<bool, BudgetExceeded> {
        if (!cursor.link.targets.excluded.is_empty() || !self.removed.is_empty())
            && self.is_excluded(cursor, variable, field.key)?
        {
            return Ok(false);
        }
        let mut buffer = std::mem::take(&mut self.buffers[0]);
        let argument = match call.operator.argument() {
            Some(template) if let Some(constant) = template.constant() => constant,
            Some(template) => self
                .expand(cursor.firewall, cursor.rule, template, &mut buffer)
                .map(|_| &buffer[..])?,
            None => &[],
        };
        let captures = cursor.link.captures && !call.is_negated;
        let text = self.values.texts.bytes(field.value);
        let detail = if captures { MatchDetail::Groups } else { MatchDetail::Nothing };
        let matches =
            call.operator.matches(text, argument, detail, &mut self.captured, &mut self.budget)?;
        self.buffers[0] = buffer;
        if let Operator::Lookup(name) = *call.operator {
            self.note(format!("rule {} did nothing, as {name} is not supported", cursor.rule.id));
            return Ok(false);
        } else if matches == call.is_negated {
            return Ok(false);
        }
        self.matched.push(MatchedValue { variable, field, link: cursor.index });
        if captures {
            self.capture(field.value)?;
        }
        self.apply_all(cursor).map(|()| true)
    }

    #[inline]
    fn is_ruled_out(&mut self, cursor: RuleCursor<'_>, call: &OperatorCall, text: TextId) -> bool {
        let Some((id, prefilter)) = call.id.zip(cursor.firewall.prefilter.as_ref()) else {
            return false;
        };
        !self.values.texts.candidates(text, prefilter).has(id)
    }

    #[inline(always)]
    fn evaluate_text(
        &mut self,
        cursor: RuleCursor<'_>,
        call: &OperatorCall,
        variable: Variable,
        field: Field,
    ) -> Result<bool, BudgetExceeded> {
        if self.is_ruled_out(cursor, call, field.value) {
            return Ok(false);
        }
        self.run_operator(cursor, call, variable, field)
    }

    #[inline]
    fn evaluate_value(
        &mut self,
        cursor: RuleCursor<'_>,
        call: &OperatorCall,
        variable: Variable,
        mut field: Field,
    ) -> Result<bool, BudgetExceeded> {
        let link = cursor.link;
        if link.transformations.is_empty()
            || !self.values.texts.changing(field.value).meets(link.transformation_set)
        {
            return self.evaluate_text(cursor, call, variable, field);
        }
        let mark = self.values.texts.mark_if_full();
        let unicode_map = &cursor.firewall.config.unicode_map;
        let mut matches =
            link.is_multi_match && self.evaluate_text(cursor, call, variable, field)?;
        for (transformation, step) in link.transformations.iter().zip(1..) {
            // The prefilter ignores case, so a last change of case cannot help a text that it rules out.
            if *transformation == Transformation::Lowercase
                && step == link.transformations.len()
                && self.is_ruled_out(cursor, call, field.value)
            {
                break;
            }
            let next = self.values.texts.transformed(
                field.value,
                *transformation,
                unicode_map,
                &mut self.budget,
            )?;
            if std::mem::replace(&mut field.value, next) != next && link.is_multi_match {
                matches |= self.evaluate_text(cursor, call, variable, field)?;
            }
        }
        matches |= !link.is_multi_match && self.evaluate_text(cursor, call, variable, field)?;
        if let Some(mark) = mark.filter(|_| !matches) {
            self.values.texts.truncate_derived(mark);
        }
        Ok(matches)
    }

    fn evaluate_target(
        &mut self,
        cursor: RuleCursor<'_>,
        call: &OperatorCall,
        target: &Target,
        fields: &mut Vec<Field>,
    ) -> Result<bool, BudgetExceeded> {
        self.collect_values(cursor.firewall, target, fields)?;
        if target.is_count {
            let key = fields
                .first()
                .and_then(|field| field.key)
                .filter(|_| !matches!(target.key, Key::All));
            let value = self.values.texts.add_number(fields.len());
            return self.evaluate_value(cursor, call, target.variable, Field { key, value });
        }
        let mut matches = false;
        for field in fields {
            matches |= self.evaluate_value(cursor, call, target.variable, *field)?;
        }
        Ok(matches)
    }

    /// Tests a whole collection, and skips the values that its summary rules out.
    #[inline]
    fn evaluate_collection(
        &mut self,
        cursor: RuleCursor<'_>,
        call: &OperatorCall,
        variable: Variable,
        list: FieldCollection,
    ) -> Result<bool, BudgetExceeded> {
        let is_names = matches!(variable, Variable::Names(_));
        let view = |field: &Field| if is_names { field.name_as_value() } else { *field };
        let (list, side) = (list as usize, usize::from(is_names));
        let Variables { lists, summaries, texts, .. } = &mut self.values;
        let count = lists[list].len();
        let transformations = cursor.link.transformation_set;
        let mut tests_all = true;
        if let Some((id, prefilter)) = call.id.zip(cursor.firewall.prefilter.as_ref()) {
            let summary = &mut summaries[list][side];
            summary.update(lists[list].iter().map(|field| view(field).value), texts, prefilter);
            tests_all = summary.candidates.has(id);
            if !tests_all && !summary.any_trigger.meets(transformations) {
                return Ok(false);
            }
        }

        self.budget.read(count)?;
        let mut matches = false;
        for index in 0..count {
            if tests_all || self.values.summaries[list][side].triggers[index].meets(transformations)
            {
                let field = view(&self.values.lists[list][index]);
                matches |= self.evaluate_value(cursor, call, variable, field)?;
            }
        }
        Ok(matches)
    }

    pub(super) fn evaluate_link(&mut self, cursor: RuleCursor<'_>) -> Result<bool, BudgetExceeded> {
        let Some(call) = &cursor.link.call else { return self.apply_all(cursor).map(|()| true) };
        let mut matches = false;
        for target in &cursor.link.targets.included {
            let list = match target.variable {
                Variable::Values(list) | Variable::Names(list) if !target.is_count => Some(list),
                _ => None,
            };
            matches |= match (list, &target.key) {
                (Some(list), _) if self.values.lists[list as usize].is_empty() => false,
                (Some(list), Key::All) => {
                    self.evaluate_collection(cursor, call, target.variable, list)?
                }
                _ => {
                    let mut fields = std::mem::take(&mut self.fields);
                    let matches = self.evaluate_target(cursor, call, target, &mut fields);
                    self.fields = fields;
                    matches?
                }
            };
        }
        Ok(matches)
    }
}
