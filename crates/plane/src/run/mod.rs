//! Runs one flow of one plane, from its stored progress to its end.

mod graph;
mod steps;

use std::cell::{Cell, RefCell};

use futures_util::future::LocalBoxFuture;
use jiff::Timestamp;
use rustix::process::{Signal, getpid, kill_process};
use towline_api::Period;
use towline_api::v1::{Flow, FlowKind, Phase, Step};
use towline_ready::Absence;

use self::graph::graph;
pub use self::steps::extension_problem;
use crate::config::Component;
use crate::context::PlaneContext;
use crate::decide::component_spec;
use crate::error::StepError;
use crate::flow::{self, Graph, Reporter, StepRunner};
use crate::hub::HubHandle;
use crate::state::{Health, Operation, Plane, PlanePhase, PlaneSecrets, PlaneStatus};
use crate::step::StepKind;

const KEPT_FLOWS: usize = 5;
const EXTENSION_TIMEOUT: Period = Period::from_secs(60);
/// Extra time for a step, so that the step's own wait times out first and reports what it saw.
const STEP_SLACK: std::time::Duration = std::time::Duration::from_secs(15);

/// One flow of one plane, while this replica runs it.
pub struct FlowRun<'a> {
    pub(crate) hub: &'a dyn HubHandle,
    pub(crate) context: &'a PlaneContext,
    pub(crate) kind: FlowKind,
    /// The plane. Its spec and desired state stay as they were when the flow started.
    pub(crate) plane: RefCell<Plane>,
    pub(crate) secrets: RefCell<PlaneSecrets>,
    graph: Graph<StepKind>,
    /// The most bytes that any attempt of the current backup or restore step has transferred.
    pub(crate) bytes_transferred: Cell<u64>,
    saving: tokio::sync::Mutex<()>,
}

/// What the hub stores once a flow has ended.
pub struct FlowResult {
    /// How the flow ended: done, failed or cancelled.
    pub state: Phase,
    /// The plane's final status.
    pub status: PlaneStatus,
    /// The plane's secrets, with any keys and certificates that the flow made.
    pub secrets: PlaneSecrets,
}

fn close(flow: &mut Flow, state: Phase) {
    flow.state = state;
    flow.finished = Some(Timestamp::now());
    for step in flow.steps.iter_mut().filter(|step| step.state == Phase::Running) {
        step.state = Phase::Cancelled;
        step.finished = flow.finished;
    }
}

impl<'a> FlowRun<'a> {
    /// Prepares a flow. If the plane has an unfinished flow of this kind, that flow is resumed.
    pub fn new(
        hub: &'a dyn HubHandle,
        context: &'a PlaneContext,
        kind: FlowKind,
        mut plane: Plane,
        secrets: PlaneSecrets,
    ) -> Self {
        plane.status.is_encrypted |= plane.status.phase == PlanePhase::New;
        // The default settings need no trial.
        if plane.spec.kubernetes == Default::default() {
            plane.status.settings = Default::default();
        }
        plane.status.awaits_default_addons |= kind == FlowKind::Create;
        plane.status.awaits_settings |=
            plane.status.phase != PlanePhase::Running && plane.needs_trial(FlowKind::Wake);
        let graph = graph(kind, &plane);
        let has_lost_processes = plane.spec.hosted.is_none() && !plane.status.is_stopping();
        let status = &mut plane.status;
        let earlier = status.flows.pop_if(|flow| flow.state == Phase::Running && flow.kind == kind);
        status
            .flows
            .iter_mut()
            .filter(|flow| flow.state == Phase::Running)
            .for_each(|flow| close(flow, Phase::Cancelled));
        let step = |(step_kind, _): &(StepKind, _)| {
            let done = earlier
                .iter()
                .flat_map(|flow| &flow.steps)
                .find(|step| step_kind.matches(step) && step.state == Phase::Done);
            let fresh = Step {
                name: step_kind.key().to_owned(),
                state: Phase::Pending,
                started: None,
                finished: None,
                message: None,
                details: Vec::new(),
            };
            done.filter(|_| !(has_lost_processes && step_kind.is_lost_with_processes()))
                .cloned()
                .unwrap_or(fresh)
        };
        let started = earlier.as_ref().map_or_else(Timestamp::now, |flow| flow.started);
        let steps = graph.iter().map(step).collect();
        status.flows.push(Flow {
            kind,
            generation: plane.desired.generation,
            state: Phase::Running,
            started,
            finished: None,
            steps,
        });
        status.flows.drain(..status.flows.len().saturating_sub(KEPT_FLOWS));
        if status.phase == PlanePhase::Hibernated && kind != FlowKind::Delete {
            status.phase = PlanePhase::Running;
        }
        status.is_quota_doubled &= kind == FlowKind::Restore;
        status.is_reconciled &= kind == FlowKind::Backup;
        status.is_backed_up &= matches!(kind, FlowKind::Backup | FlowKind::Hibernate);
        Self {
            hub,
            context,
            kind,
            plane: plane.into(),
            secrets: secrets.into(),
            graph,
            bytes_transferred: Cell::default(),
            saving: tokio::sync::Mutex::default(),
        }
    }

    /// Returns a copy of the plane, which can be held while other steps change the original.
    pub(crate) fn plane(&self) -> Plane {
        self.plane.borrow().clone()
    }

    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut PlaneStatus) -> R) -> R {
        change(&mut self.plane.borrow_mut().status)
    }

    /// A hook for tests, in builds with debug assertions. It kills the process once at each named point of each
    /// kind of flow. A step's point comes after its work is done, and before that is saved.
    pub(crate) fn crash_point(&self, name: &str) {
        let folder = cfg!(debug_assertions).then(|| std::env::var_os("TOWLINE_TEST_CRASHES"));
        let Some(folder) = folder.flatten() else { return };
        let file =
            std::path::Path::new(&folder).join(format!("{} {name}", self.kind.plane_state()));
        if std::fs::File::create_new(file).is_ok() {
            let _ = kill_process(getpid(), Signal::KILL);
        }
    }

    /// Runs the flow to its end, or cancels it when `superseded` completes.
    pub fn finish(self, superseded: LocalBoxFuture<'a, ()>) -> LocalBoxFuture<'a, FlowResult> {
        Box::pin(async move {
            let state = tokio::select! {
                is_done = self.drive() => if is_done { Phase::Done } else { Phase::Failed },
                () = superseded => Phase::Cancelled,
            };
            let plane = self.plane.into_inner();
            let kind = self.kind;
            let operation =
                plane.desired.operation.as_ref().filter(|(_, operation)| match operation {
                    Operation::Backup => kind == FlowKind::Backup,
                    Operation::Restore { .. } => kind == FlowKind::Restore,
                    Operation::Rotate { .. } => kind == FlowKind::Rotate,
                    Operation::Reconcile => !matches!(kind, FlowKind::Backup | FlowKind::Restore),
                });
            let mut status = plane.status;
            status.last_operation =
                operation.map_or(status.last_operation, |(requested_at, _)| *requested_at);
            status.flows.last_mut().into_iter().for_each(|flow| close(flow, state));
            match (state, kind) {
                (Phase::Done, FlowKind::Hibernate) => {
                    status.phase = PlanePhase::Hibernated;
                    status.health = Health::default();
                }
                (
                    Phase::Done,
                    FlowKind::Create | FlowKind::Reconcile | FlowKind::Wake | FlowKind::Upgrade,
                ) => {
                    status.is_reconciled = true;
                    if self.graph.iter().any(|(step_kind, _)| *step_kind == StepKind::KubeProxy) {
                        status.applied = Some(component_spec(&plane.spec));
                    }
                }
                // The settings are not coming, so the plane serves with those that it has.
                (Phase::Failed, _) => status.awaits_settings = false,
                _ => {}
            }
            FlowResult { state, status, secrets: self.secrets.into_inner() }
        })
    }

    /// Runs the graph. Steps whose effect was lost with a local plane's processes are repeated before any
    /// later step, even if the steps in between are done.
    async fn drive(&self) -> bool {
        let is_pending = |step_kind| self.with_step(step_kind, |step| step.state == Phase::Pending);
        let mut graph = self.graph.clone();
        for index in 0..graph.len() {
            if let Some((before, _)) = graph[..index].iter().rfind(|(step_kind, _)| {
                step_kind.is_lost_with_processes() && is_pending(*step_kind)
            }) {
                let before = *before;
                graph[index].1.push(before);
            }
        }
        flow::drive(self, &graph).await
    }
}

impl StepRunner for FlowRun<'_> {
    type StepKind = StepKind;

    fn with_step<R>(&self, step_kind: StepKind, change: impl FnOnce(&mut Step) -> R) -> R {
        self.update(|status| {
            let mut steps = status.flows.last_mut().into_iter().flat_map(|flow| &mut flow.steps);
            change(
                steps
                    .find(|step| step_kind.matches(step))
                    .expect("its flow was made from the same graph"),
            )
        })
    }

    async fn save(&self) -> Result<(), StepError> {
        let _guard = self.saving.lock().await;
        self.update(|status| status.revision += 1);
        let status = self.plane().status;
        let secrets = self.secrets.borrow().clone();
        self.hub.save(&status, &secrets).await
    }

    async fn attempt(&self, step_kind: StepKind, reporter: Reporter<'_>) -> Result<(), StepError> {
        match step_kind {
            StepKind::Extensions => self.check_extensions().await,
            StepKind::Provide(capability) => self.order(capability, true, reporter).await,
            StepKind::Deprovision(capability) => self.order(capability, false, reporter).await,
            StepKind::Prepare => self.prepare(reporter).await,
            StepKind::Address => self.find_addresses(reporter).await,
            StepKind::Certificates => self.issue_certificates().await,
            StepKind::Start(component) => self.start(component, reporter).await,
            StepKind::Tunnel => self.wait_for_tunnel().await,
            StepKind::Encrypt => self.encrypt_secrets(reporter).await,
            StepKind::KubeProxy => self.apply_kube_proxy(reporter).await,
            StepKind::Dns => self.apply_dns(reporter).await,
            StepKind::DefaultAddons => self.apply_default_addons(reporter).await,
            StepKind::EnsureRunning => self.ensure_running(reporter).await,
            StepKind::Restart => match self.stop(Component::Controllers, reporter).await {
                Ok(()) => self.ensure_running(reporter).await,
                failed => failed,
            },
            StepKind::Stop(component) => self.stop(component, reporter).await,
            StepKind::Erase => self.erase(reporter).await,
            StepKind::Uncordon => self.uncordon().await,
            StepKind::Webhooks => self.check_webhooks().await,
            StepKind::Drain => self.drain(reporter).await,
            StepKind::DeleteNodes => self.delete_nodes().await,
            StepKind::NoNodes => self.wait_for_none(Absence::Nodes, reporter).await,
            StepKind::NoRunningPods => self.wait_for_none(Absence::RunningPods, reporter).await,
            StepKind::NoPodEndpoints => {
                let pods = self.plane().spec.networks.pods;
                self.wait_for_none(Absence::PodEndpoints(vec![pods.0.into()]), reporter).await
            }
            StepKind::Snapshot => self.write_backup().await,
            StepKind::Retention => self.delete_old_backups().await,
            StepKind::BackUpBeforeRestore => self.back_up_before_restore().await,
            StepKind::Load => self.load_backup(reporter).await,
            StepKind::Switch => self.switch().await,
            StepKind::DeleteOldPrefixes => self.delete_old_prefixes(reporter).await,
            StepKind::Trial => self.try_settings(reporter).await,
            StepKind::Members => self.complete_etcd(reporter).await,
            StepKind::Endpoints => self.publish_endpoints().await,
            StepKind::GenerateKeys => self.generate_keys(),
            StepKind::TrustKeys => self.roll_out_keys(reporter).await,
            StepKind::UseKeys => self.use_new_keys(reporter).await,
            StepKind::Reencrypt => self.reencrypt_secrets().await,
            StepKind::NodeCertificates => self.check_node_certificates().await,
            StepKind::DropKeys => self.drop_old_keys(reporter).await,
            StepKind::RenewCredentials => self.renew_stored_credentials().await,
        }?;
        self.bytes_transferred.set(0);
        self.crash_point(step_kind.key());
        Ok(())
    }

    fn progress(&self) -> u64 {
        self.bytes_transferred.get()
    }

    fn time_limit(&self, step_kind: StepKind) -> Period {
        match step_kind {
            StepKind::Extensions => self.context.step_timeout.min(EXTENSION_TIMEOUT),
            _ => (self.context.step_timeout.duration() + STEP_SLACK).into(),
        }
    }
}
