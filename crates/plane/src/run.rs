//! One flow of one plane, from where it stands to its end.

use std::cell::{Cell, RefCell};

use jiff::Timestamp;
use towline_api::Period;
use towline_api::v1::{Flow, FlowKind, Progress, Step};

use crate::decide::for_parts;
use crate::flow::{self, Graph, Tell, Work};
use crate::graphs::{Task, graph};
use crate::{Errand, Fleet, Health, Part, Plane, Secrets, Setback, Stage, Status, Yard};

const KEPT_FLOWS: usize = 5;
const EXTENSION_PATIENCE: Period = Period::from_secs(60);
/// So that a step's own wait ends first, and tells what it saw.
const STEP_SLACK: std::time::Duration = std::time::Duration::from_secs(15);

pub struct Run<'a> {
    pub(crate) fleet: &'a dyn Fleet,
    pub(crate) yard: &'a Yard,
    pub(crate) kind: FlowKind,
    /// Its spec and wishes stay as they were when this began.
    pub(crate) plane: RefCell<Plane>,
    pub(crate) secrets: RefCell<Secrets>,
    graph: Graph<Task>,
    /// The most bytes that any try of a backup or a restore has moved in this flow.
    pub(crate) moved: Cell<u64>,
    saving: tokio::sync::Mutex<()>,
}

/// What is to be stored once a flow is over.
pub struct Ending {
    pub state: Progress,
    pub status: Status,
    pub secrets: Secrets,
}

fn close(flow: &mut Flow, state: Progress) {
    (flow.state, flow.ended) = (state, Some(Timestamp::now()));
    for step in flow.steps.iter_mut().filter(|step| step.state == Progress::Running) {
        (step.state, step.ended) = (Progress::Cancelled, flow.ended);
    }
}

impl<'a> Run<'a> {
    /// It goes on with the plane's unfinished flow, if that is of this kind.
    pub fn new(
        fleet: &'a dyn Fleet,
        yard: &'a Yard,
        kind: FlowKind,
        mut plane: Plane,
        secrets: Secrets,
    ) -> Self {
        plane.status.is_encrypted |= plane.status.stage == Stage::New;
        let graph = graph(kind, &plane);
        let has_lost_processes = plane.spec.hosted.is_none() && !plane.status.is_stopping();
        let status = &mut plane.status;
        let earlier =
            status.flows.pop_if(|flow| flow.state == Progress::Running && flow.kind == kind);
        status
            .flows
            .iter_mut()
            .filter(|flow| flow.state == Progress::Running)
            .for_each(|flow| close(flow, Progress::Cancelled));
        let step = |(task, _): &(Task, _)| {
            let done = earlier
                .iter()
                .flat_map(|flow| &flow.steps)
                .find(|step| step.name == task.name() && step.state == Progress::Done);
            let fresh = Step {
                name: task.name().to_owned(),
                state: Progress::Pending,
                began: None,
                ended: None,
                message: None,
                details: Vec::new(),
            };
            done.filter(|_| !(has_lost_processes && task.is_fleeting())).cloned().unwrap_or(fresh)
        };
        let (began, steps) = (
            earlier.as_ref().map_or_else(Timestamp::now, |flow| flow.began),
            graph.iter().map(step).collect(),
        );
        status.flows.push(Flow {
            kind,
            asked: plane.wishes.asked,
            state: Progress::Running,
            began,
            ended: None,
            steps,
        });
        status.flows.drain(..status.flows.len().saturating_sub(KEPT_FLOWS));
        if status.stage == Stage::Asleep && kind != FlowKind::Delete {
            status.stage = Stage::Awake;
        }
        status.has_extra_room &= kind == FlowKind::Restore;
        status.is_whole &= kind == FlowKind::Backup;
        status.is_backed_up &= matches!(kind, FlowKind::Backup | FlowKind::Hibernate);
        Self {
            fleet,
            yard,
            kind,
            plane: plane.into(),
            secrets: secrets.into(),
            graph,
            moved: Cell::default(),
            saving: tokio::sync::Mutex::default(),
        }
    }

    /// A copy, which may be held while other steps change it.
    pub(crate) fn plane(&self) -> Plane {
        self.plane.borrow().clone()
    }

    pub(crate) fn update<R>(&self, change: impl FnOnce(&mut Status) -> R) -> R {
        change(&mut self.plane.borrow_mut().status)
    }

    /// Runs it to its end, or until it is `superseded`.
    pub async fn finish(self, superseded: impl Future<Output = ()>) -> Ending {
        let state = tokio::select! {
            is_done = self.drive() => if is_done { Progress::Done } else { Progress::Failed },
            () = superseded => Progress::Cancelled,
        };
        let (plane, kind) = (self.plane.into_inner(), self.kind);
        let errand = plane.wishes.errand.as_ref().filter(|(_, errand)| match errand {
            Errand::Backup => kind == FlowKind::Backup,
            Errand::Restore { .. } => kind == FlowKind::Restore,
            Errand::Reconcile => !matches!(kind, FlowKind::Backup | FlowKind::Restore),
        });
        let mut status = plane.status;
        status.last_errand = errand.map_or(status.last_errand, |(asked, _)| *asked);
        status.flows.last_mut().into_iter().for_each(|flow| close(flow, state));
        match (state, kind) {
            (Progress::Done, FlowKind::Hibernate) => {
                status.stage = Stage::Asleep;
                status.health = Health::default();
            }
            (
                Progress::Done,
                FlowKind::Create | FlowKind::Reconcile | FlowKind::Wake | FlowKind::Upgrade,
            ) => {
                status.is_whole = true;
                if self.graph.iter().any(|(task, _)| *task == Task::KubeProxy) {
                    status.applied = Some(for_parts(&plane.spec));
                }
            }
            _ => {}
        }
        Ending { state, status, secrets: self.secrets.into_inner() }
    }

    /// What is lost with a local plane's processes is done first, whatever else of the flow was done before.
    async fn drive(&self) -> bool {
        let is_pending = |task| self.with_step(task, |step| step.state == Progress::Pending);
        let mut graph = self.graph.clone();
        for index in 0..graph.len() {
            if let Some((before, _)) =
                graph[..index].iter().rfind(|(task, _)| task.is_fleeting() && is_pending(*task))
            {
                let before = *before;
                graph[index].1.push(before);
            }
        }
        flow::drive(self, &graph).await
    }
}

/// For tests, in a build with assertions: ends the process once for each step, when its work is done and not yet stored.
#[cfg(debug_assertions)]
fn crash_point(flow: &Flow, task: Task) {
    let Some(folder) = std::env::var_os("TOWLINE_TEST_CRASHES") else { return };
    if std::fs::File::create_new(std::path::Path::new(&folder).join(format!(
        "{} {}",
        flow.kind.doing(),
        task.name()
    )))
    .is_ok()
    {
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
}

impl Work for Run<'_> {
    type Task = Task;

    fn with_step<R>(&self, task: Task, change: impl FnOnce(&mut Step) -> R) -> R {
        self.update(|status| {
            let mut steps = status.flows.last_mut().into_iter().flat_map(|flow| &mut flow.steps);
            change(
                steps
                    .find(|step| step.name == task.name())
                    .expect("its flow was made from the same graph"),
            )
        })
    }

    async fn save(&self) -> Result<(), Setback> {
        let _turn = self.saving.lock().await;
        self.update(|status| status.revision += 1);
        let (status, secrets) = (self.plane().status, self.secrets.borrow().clone());
        self.fleet.save(&status, &secrets).await
    }

    async fn attempt(&self, task: Task, tell: Tell<'_>) -> Result<(), Setback> {
        match task {
            Task::Extensions => self.check_extensions().await,
            Task::Provide(provision) => self.order(provision, true, tell).await,
            Task::Release(provision) => self.order(provision, false, tell).await,
            Task::Prepare => self.prepare(tell).await,
            Task::Address => self.find_addresses(tell).await,
            Task::Certificates => self.issue_certificates().await,
            Task::Start(part) => self.start(part, tell).await,
            Task::Tunnel => self.wait_for_tunnel().await,
            Task::Encrypt => self.encrypt_secrets(tell).await,
            Task::KubeProxy => self.apply_kube_proxy(tell).await,
            Task::Dns => self.apply_dns(tell).await,
            Task::Revive => self.revive(tell).await,
            Task::Restart => match self.stop(Part::Controllers, tell).await {
                Ok(()) => self.revive(tell).await,
                failed => failed,
            },
            Task::Stop(part) => self.stop(part, tell).await,
            Task::Erase => self.erase(tell).await,
            Task::Uncordon => self.uncordon().await,
            Task::Webhooks => self.check_webhooks().await,
            Task::Drain => self.drain(tell).await,
            Task::DeleteNodes => self.delete_nodes().await,
            Task::NoNodes | Task::NoRunningPods | Task::NoPodEndpoints => {
                self.wait_for_none(task, tell).await
            }
            Task::Snapshot => self.write_backup().await,
            Task::Retention => self.delete_old_backups().await,
            Task::KeepPresent => self.keep_present_objects().await,
            Task::Load => self.load_backup(tell).await,
            Task::Switch => self.switch().await,
            Task::Sweep => self.sweep(tell).await,
        }?;
        self.moved.set(0);
        #[cfg(debug_assertions)]
        self.plane.borrow().status.running().into_iter().for_each(|flow| crash_point(flow, task));
        Ok(())
    }

    fn progress(&self) -> u64 {
        self.moved.get()
    }

    fn time_limit(&self, task: Task) -> Period {
        match task {
            Task::Extensions => self.yard.step_timeout.min(EXTENSION_PATIENCE),
            _ => (self.yard.step_timeout.duration() + STEP_SLACK).into(),
        }
    }
}
