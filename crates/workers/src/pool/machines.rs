//! Carries out the phases of a loan that take work on the machine: joining, upgrading and wiping.

use std::time::Duration;

use towline_api::NodeName;
use towline_api::objects::KubernetesVersion;
use towline_runtime::{Backoff, Failure, FailureKind};

use super::inventory::Machine;
use super::ledger::{Loan, Phase};
use super::session::{Session, SessionError};
use super::views::JOINING_TAINT;
use super::{Fault, Pool};
use crate::machine::write_ticket;

/// Why a machine's phase has not ended.
#[derive(Debug, thiserror::Error)]
enum StepError {
    #[error(transparent)]
    Machine(#[from] SessionError),
    #[error(transparent)]
    Hub(#[from] towline_client::Error),
    #[error(transparent)]
    Other(#[from] Failure),
}

async fn upgrade(
    machine: &Machine,
    version: KubernetesVersion,
    is_download_only: bool,
) -> Result<(), SessionError> {
    let mut arguments = vec!["upgrade".to_owned(), format!("--version={version}")];
    arguments.extend(is_download_only.then(|| "--download-only".to_owned()));
    Session::open(machine).await?.node(&arguments, "").await
}

/// Uninstalls the loan's node. A node of any other plane is left alone.
async fn wipe(machine: &Machine, loan: &Loan) -> Result<(), SessionError> {
    let mut arguments = vec!["uninstall".to_owned(), format!("--plane-id={}", loan.plane_id)];
    arguments.extend((loan.phase == Phase::Erasing).then(|| "--delete-volumes".to_owned()));
    let session = Session::open(machine).await?;
    session.node(&arguments, "").await?;
    session.remove_binary().await
}

impl Pool<'_> {
    async fn join(&self, name: &NodeName, machine: &Machine, loan: &Loan) -> Result<(), StepError> {
        let session = Session::open(machine).await?;
        let bootstrap = self.hub.add_worker(&loan.plane, name).await?;
        if bootstrap.plane_id != loan.plane_id {
            return Err(Failure::failed("its plane was deleted meanwhile").into());
        }
        let mut arguments = vec!["install".to_owned(), format!("--startup-taint={JOINING_TAINT}")];
        arguments.extend(machine.install_flags.iter().cloned());
        Ok(session.node(&arguments, &write_ticket(&bootstrap)?).await?)
    }

    /// Wipes a machine and removes its Node. Returns the next phase, or `None` once the machine is free.
    async fn take_back(
        &self,
        name: &NodeName,
        machine: &Machine,
        loan: &Loan,
    ) -> Result<Option<Phase>, StepError> {
        let wiped = wipe(machine, loan).await;
        if !self.orders.borrow().iter().any(|order| order.id == loan.plane_id) {
            return Ok(wiped.map(|()| None)?);
        }
        // `node uninstall` has found data that the plane's PersistentVolumes did not show.
        let refusal = FailureKind::Input as u32;
        if loan.phase == Phase::Returning
            && matches!(wiped, Err(SessionError::Exited { code, .. }) if code == refusal)
        {
            self.with_data.borrow_mut().insert(name.clone());
            return Ok(Some(Phase::Active));
        }
        // The Node is removed even if the machine does not answer, so that its pods start elsewhere.
        match self.hub.remove_worker(&loan.plane, name).await {
            Err(towline_client::Error::Refused(status)) if status.code == 404 => {}
            removed => removed?,
        }
        Ok(wiped.map(|()| None)?)
    }

    /// Does the work of the loan's phase. Returns the next phase, or `None` once the machine is free.
    async fn step(
        &self,
        name: &NodeName,
        machine: &Machine,
        loan: &Loan,
    ) -> Result<Option<Phase>, StepError> {
        Ok(Some(match loan.phase {
            Phase::Reserved => Session::open(machine).await.map(|_| Phase::Joining)?,
            Phase::Joining => self.join(name, machine, loan).await.map(|()| Phase::Active)?,
            Phase::Downloading(version) => {
                upgrade(machine, version, true).await.map(|()| Phase::Draining(version))?
            }
            Phase::Restarting(version) => {
                upgrade(machine, version, false).await.map(|()| Phase::Verifying(version))?
            }
            Phase::Returning | Phase::Erasing => return self.take_back(name, machine, loan).await,
            // The plane's own state ends the other phases.
            waiting => waiting,
        }))
    }

    /// Serves one machine for as long as the pool runs. It fails only if the ledger cannot be written.
    pub(super) async fn tend(&self, name: &NodeName, machine: &Machine) -> Result<(), Failure> {
        let mut changes = self.ledger.subscribe();
        let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));
        loop {
            let before = self.ledger.loan(name);
            let mut is_retry = false;
            if let Some(loan) = &before {
                let next = match self.step(name, machine, loan).await {
                    Ok(next) => {
                        // The reason for which a join has failed outlasts the wipe that follows it.
                        self.faults.borrow_mut().retain(|other, fault| {
                            other != name || fault.is_in_joining() && loan.phase.is_wiping()
                        });
                        backoff.reset();
                        next
                    }
                    Err(error) => self.after_failure(name, loan, &error),
                };
                is_retry = next == Some(loan.phase) && self.faults.borrow().contains_key(name);
                self.ledger.advance(name, loan, next)?;
            }
            tokio::select! {
                _ = changes.wait_for(|loans| loans.get(name) != before.as_ref()) => {}
                () = backoff.wait(), if is_retry => {}
            }
        }
    }

    /// Records a failure, and returns the phase that follows it.
    fn after_failure(&self, name: &NodeName, loan: &Loan, error: &StepError) -> Option<Phase> {
        tracing::warn!("machine {name} {}, but: {error}", loan.phase.activity());
        if matches!(error, StepError::Hub(error) if error.is_transient()) && !loan.phase.is_wiping()
        {
            // The hub's outage is not held against the machine's ability to join.
            self.faults.borrow_mut().insert(name.clone(), Fault::new(Phase::Active, error));
            return Some(loan.phase);
        }
        self.faults.borrow_mut().insert(name.clone(), Fault::new(loan.phase, error));
        match loan.phase {
            Phase::Reserved => None,
            Phase::Joining => Some(Phase::Returning),
            repeated => Some(repeated),
        }
    }
}
