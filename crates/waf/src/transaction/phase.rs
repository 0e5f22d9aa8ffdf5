//! Runs a phase's rules, and the actions of the rules that match.

use http::{HeaderValue, StatusCode};

use super::TransactionState;
use super::evaluate::RuleCursor;
use crate::budget::BudgetExceeded;
use crate::collection_store::RecordKey;
use crate::firewall::{Firewall, PhaseStep};
use crate::phase::Phase;
use crate::report::{Intervention, InterventionCause};
use crate::rule::Rule;
use crate::syntax::{CtlAction, DisruptiveAction, EngineMode};
use crate::variable::Variable;

impl TransactionState {
    fn is_removed(&self, rule: &Rule) -> bool {
        self.removed
            .iter()
            .any(|ctl| matches!(&**ctl, CtlAction::Remove(rules) if rules.covers(rule)))
    }

    fn run_ctl_actions(&mut self, firewall: &Firewall, rule: &Rule) -> Result<(), BudgetExceeded> {
        for ctl in &rule.ctl_actions {
            match &**ctl {
                CtlAction::Mode(mode) => self.mode = *mode,
                CtlAction::BodyProcessor(processor) => self.values.set_processor(Some(*processor)),
                CtlAction::RequestBody(reads) => self.reads_request = *reads,
                CtlAction::ResponseBody(reads) => self.reads_response = *reads,
                CtlAction::RemoveTarget(_, target) if target.variable != Variable::Tx => {
                    self.removed.push(ctl.clone())
                }
                CtlAction::Remove(rules) | CtlAction::RemoveTarget(rules, _) => {
                    self.budget.read(firewall.assumed_rules.len())?;
                    self.is_folded = self.is_folded
                        && !firewall.assumed_rules.iter().any(|rule| rules.covers(rule));
                    self.removed.push(ctl.clone());
                }
                CtlAction::InitCollection(collection, key) => {
                    let mut text = Vec::new();
                    self.expand(firewall, rule, key, &mut text)?;
                    self.open_collections.retain(|key| key.0 != *collection);
                    self.open_collections.push(RecordKey::new(*collection, &text));
                }
            }
        }
        Ok(())
    }

    fn intervention_for(
        &mut self,
        firewall: &Firewall,
        step: &PhaseStep,
    ) -> Result<Option<Intervention>, BudgetExceeded> {
        let cause = InterventionCause::Rule(step.rule.id);
        let drops_connection = matches!(step.disruptive_action, DisruptiveAction::Drop);
        let mut intervention = Intervention {
            status: step.status.unwrap_or(StatusCode::FORBIDDEN),
            cause,
            location: None,
            drops_connection,
        };
        match &step.disruptive_action {
            DisruptiveAction::Deny | DisruptiveAction::Drop => {}
            DisruptiveAction::Redirect(address) => {
                let mut text = Vec::new();
                self.expand(firewall, &step.rule, address, &mut text)?;
                // If the address is not a valid header value, the request is denied without a redirect.
                intervention.location = HeaderValue::from_bytes(&text).ok();
                intervention.status = match intervention.location {
                    Some(_) => {
                        step.status.filter(StatusCode::is_redirection).unwrap_or(StatusCode::FOUND)
                    }
                    None => StatusCode::FORBIDDEN,
                };
            }
            DisruptiveAction::Pass | DisruptiveAction::Block | DisruptiveAction::Allow(_) => {
                return Ok(None);
            }
        }
        Ok(Some(intervention))
    }

    fn evaluate_rule(&mut self, firewall: &Firewall, rule: &Rule) -> Result<bool, BudgetExceeded> {
        if !self.matched.is_empty() && !rule.reads_previous_match() {
            self.matched.clear();
        }
        self.rule_score = 0;
        for (index, link) in rule.chain.iter().enumerate() {
            if !self.evaluate_link(RuleCursor { firewall, rule, link, index })? {
                self.matched.clear();
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Runs the actions of a rule that has matched. Returns false if the phase ends here.
    fn run_actions(
        &mut self,
        firewall: &Firewall,
        step: &PhaseStep,
    ) -> Result<bool, BudgetExceeded> {
        let phase = step.rule.phase;
        self.run_ctl_actions(firewall, &step.rule)?;
        let intervention =
            if phase == Phase::Logging { None } else { self.intervention_for(firewall, step)? };
        if step.logs || intervention.is_some() {
            self.record(firewall, &step.rule)?;
        }
        if let Some(intervention) = intervention {
            return Ok(!self.intervene(intervention));
        }
        // `allow` also applies in detection mode, so that the report shows what blocking would do.
        if let DisruptiveAction::Allow(end) = step.disruptive_action {
            self.allowed_to = end;
            return Ok(false);
        }
        Ok(self.mode != EngineMode::Off)
    }

    fn run_steps(
        &mut self,
        firewall: &Firewall,
        steps: &[PhaseStep],
    ) -> Result<(), BudgetExceeded> {
        let mut index = 0;
        while let Some(step) = steps.get(index) {
            if self.is_folded && step.resume != index {
                index = step.resume;
                continue;
            }
            self.budget.read(self.removed.len())?;
            if let Some(constants) = step.constants.as_ref().filter(|_| self.is_folded) {
                let texts = &mut self.values.texts;
                for constant in constants {
                    let value = texts.store(&constant.value, false)?;
                    self.tx.set(&constant.name, false, Some(value), texts)?;
                }
                index = step.next;
            } else if self.is_removed(&step.rule) || !self.evaluate_rule(firewall, &step.rule)? {
                index += 1;
            } else if self.run_actions(firewall, step)? {
                index = step.next;
            } else {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn will_run(&self, phase: Phase) -> bool {
        let is_over = self.report.is_blocked || self.allowed_to >= Some(phase);
        self.mode != EngineMode::Off && (!is_over || phase == Phase::Logging)
    }

    pub(super) fn run(&mut self, firewall: &Firewall, phase: Phase) {
        self.budget.grant(std::mem::take(&mut self.values.bytes));
        if self.will_run(phase)
            && self.run_steps(firewall, &firewall.phases[phase as usize]).is_err()
        {
            self.note(
                "the inspection was given up, as it took more work than a request of this size may"
                    .to_owned(),
            );
            if phase != Phase::Logging {
                self.intervene(Intervention {
                    status: StatusCode::FORBIDDEN,
                    cause: InterventionCause::Budget,
                    location: None,
                    drops_connection: false,
                });
            }
            self.mode = EngineMode::Off;
        }
        self.matched.clear();
    }
}
