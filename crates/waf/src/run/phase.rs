//! Runs a phase's rules, and does what those that match ask for.

use http::{HeaderValue, StatusCode};

use super::State;
use super::link::At;
use crate::budget::Spent;
use crate::firewall::{Firewall, Step};
use crate::report::{Cause, Refusal};
use crate::rule::{Phase, Rule};
use crate::store::RecordKey;
use crate::syntax::{Control, Disruption, Mode, Variable};

impl State {
    fn is_removed(&self, rule: &Rule) -> bool {
        self.removals
            .iter()
            .any(|control| matches!(&**control, Control::Remove(rules) if rules.covers(rule)))
    }

    fn control(&mut self, firewall: &Firewall, rule: &Rule) -> Result<(), Spent> {
        for control in &rule.controls {
            match &**control {
                Control::Mode(mode) => self.mode = *mode,
                Control::Processor(processor) => self.values.choose(Some(*processor)),
                Control::RequestBody(reads) => self.reads_request = *reads,
                Control::ResponseBody(reads) => self.reads_response = *reads,
                Control::RemoveTarget(_, target) if target.variable != Variable::Tx => {
                    self.removals.push(control.clone())
                }
                Control::Remove(rules) | Control::RemoveTarget(rules, _) => {
                    self.budget.read(firewall.assumed.len())?;
                    self.is_folded =
                        self.is_folded && !firewall.assumed.iter().any(|rule| rules.covers(rule));
                    self.removals.push(control.clone());
                }
                Control::Open(collection, key) => {
                    let mut text = Vec::new();
                    self.expand((firewall, rule), key, &mut text)?;
                    self.opened.retain(|key| key.0 != *collection);
                    self.opened.push(RecordKey::new(*collection, &text));
                }
            }
        }
        Ok(())
    }

    fn refusal(&mut self, firewall: &Firewall, step: &Step) -> Result<Option<Refusal>, Spent> {
        let (by, closes) = (Cause::Rule(step.rule.id), matches!(step.disruption, Disruption::Drop));
        let mut refusal = Refusal {
            status: step.status.unwrap_or(StatusCode::FORBIDDEN),
            by,
            location: None,
            closes,
        };
        match &step.disruption {
            Disruption::Deny | Disruption::Drop => {}
            Disruption::Redirect(address) => {
                let mut text = Vec::new();
                self.expand((firewall, &step.rule), address, &mut text)?;
                // An address that no header can hold leaves a plain refusal.
                refusal.location = HeaderValue::from_bytes(&text).ok();
                refusal.status = match refusal.location {
                    Some(_) => {
                        step.status.filter(StatusCode::is_redirection).unwrap_or(StatusCode::FOUND)
                    }
                    None => StatusCode::FORBIDDEN,
                };
            }
            Disruption::Pass | Disruption::Block | Disruption::Allow(_) => return Ok(None),
        }
        Ok(Some(refusal))
    }

    fn try_rule(&mut self, firewall: &Firewall, rule: &Rule) -> Result<bool, Spent> {
        if !self.matched.is_empty() && !rule.looks_back() {
            self.matched.clear();
        }
        self.rule_score = 0;
        for (index, link) in rule.links.iter().enumerate() {
            if !self.try_link(At { firewall, rule, link, index })? {
                self.matched.clear();
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// False if the phase ends here.
    fn act(&mut self, firewall: &Firewall, step: &Step) -> Result<bool, Spent> {
        let phase = step.rule.phase;
        self.control(firewall, &step.rule)?;
        let refusal = if phase == Phase::Logging { None } else { self.refusal(firewall, step)? };
        if step.logs || refusal.is_some() {
            self.record(firewall, &step.rule)?;
        }
        if let Some(refusal) = refusal {
            return Ok(!self.refuse(refusal));
        }
        // Even if it only detects, so that it reports what blocking would do.
        if let Disruption::Allow(end) = step.disruption {
            self.allowed_to = end;
            return Ok(false);
        }
        Ok(self.mode != Mode::Off)
    }

    fn steps(&mut self, firewall: &Firewall, steps: &[Step]) -> Result<(), Spent> {
        let mut index = 0;
        while let Some(step) = steps.get(index) {
            if self.is_folded && step.resume != index {
                index = step.resume;
                continue;
            }
            self.budget.read(self.removals.len())?;
            if self.is_removed(&step.rule) || !self.try_rule(firewall, &step.rule)? {
                index += 1;
            } else if self.act(firewall, step)? {
                index = step.next;
            } else {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn will_run(&self, phase: Phase) -> bool {
        let is_over = self.report.is_blocked || self.allowed_to >= Some(phase);
        self.mode != Mode::Off && (!is_over || phase == Phase::Logging)
    }

    pub(super) fn run(&mut self, firewall: &Firewall, phase: Phase) {
        self.budget.grant(std::mem::take(&mut self.values.bytes));
        if self.will_run(phase) && self.steps(firewall, &firewall.phases[phase as usize]).is_err() {
            self.note(
                "the inspection was given up, as it took more work than a request of this size may"
                    .to_owned(),
            );
            if phase != Phase::Logging {
                self.refuse(Refusal {
                    status: StatusCode::FORBIDDEN,
                    by: Cause::Budget,
                    location: None,
                    closes: false,
                });
            }
            self.mode = Mode::Off;
        }
        self.matched.clear();
    }
}
