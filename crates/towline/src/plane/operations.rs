//! Sends the subcommands of `towline plane` to the hub, and waits for their flows.

use jiff::Timestamp;
use towline_api::objects::Hosted;
use towline_api::v1::{FlowKind, NewPlane, Phase, PlaneAction, PlaneStatus, RestoreRequest};
use towline_api::{BackupId, ClusterName};
use towline_client::{Client, Error, PlaneGoal};
use towline_runtime::Failure;

use super::command::{Command, OperationArgs};
use super::confirm::confirm;
use super::join::{join, print_command};
use super::moment::Moment;
use super::progress;
use crate::output;

impl OperationArgs {
    /// Waits for the flow that the hub has accepted, and then prints the plane's state.
    async fn follow(
        &self,
        hub: &Client,
        accepted: PlaneStatus,
        kind: FlowKind,
    ) -> Result<(), Failure> {
        let name = &self.name;
        let generation = accepted.generation;
        if self.no_wait {
            return output::lines([format!("plane \"{name}\" is {}", accepted.state)].into_iter());
        }
        let goal = if kind == FlowKind::Backup { PlaneGoal::BackedUp } else { PlaneGoal::Settled };
        let line = match progress::follow(hub, accepted, self.timeout, goal).await? {
            None if kind == FlowKind::Delete => format!("plane \"{name}\" is deleted"),
            None => return Err(Failure::failed(format!("plane \"{name}\" was deleted meanwhile"))),
            Some(plane) => {
                let is_done = plane.flows.iter().any(|flow| {
                    (flow.kind, flow.state) == (kind, Phase::Done) && flow.generation >= generation
                });
                match (kind, plane.state.as_str()) {
                    (FlowKind::Backup, _) if is_done => output::commas(plane.last_backup),
                    (FlowKind::Upgrade, "hibernated") if !is_done => {
                        format!("plane \"{name}\" is hibernated, and is upgraded when it wakes")
                    }
                    (FlowKind::Hibernate, state @ "hibernated") => {
                        format!("plane \"{name}\" is {state}")
                    }
                    (FlowKind::Hibernate, _) if !is_done => {
                        return Err(Failure::failed(format!(
                            "plane \"{name}\" was woken meanwhile"
                        )));
                    }
                    (_, "failed") => {
                        return Err(Failure::failed(format!(
                            "plane \"{name}\": {}",
                            plane.problem.unwrap_or_default()
                        )));
                    }
                    (_, state) => format!("plane \"{name}\" is {state}"),
                }
            }
        };
        output::lines([line].into_iter())
    }

    async fn start(
        &self,
        hub: &Client,
        action: PlaneAction,
        kind: FlowKind,
    ) -> Result<(), Failure> {
        self.follow(hub, hub.start_plane_action(&self.name, action).await?, kind).await
    }
}

async fn second_of(
    hub: &Client,
    plane: &ClusterName,
    moment: Moment,
) -> Result<Timestamp, Failure> {
    let second = match moment {
        Moment::At(time) => time,
        Moment::Ago(period) => {
            Timestamp::now().saturating_sub(period.duration()).map_err(Failure::input)?
        }
        Moment::Latest => {
            let last = hub.plane_history(plane).await?.pop().map(|window| window.until);
            last.ok_or_else(|| {
                Failure::failed(format!(
                    "plane \"{plane}\" has no recorded changes; see: towline plane backups {plane}"
                ))
            })?
        }
    };
    output::note(format_args!("The second to restore is {second:.0}."));
    Ok(second)
}

/// Says which backup is the latest, and whether later changes were recorded. The restore reports any error.
async fn note_latest_backup(hub: &Client, plane: &ClusterName) {
    let backups = hub.plane_backups(plane).await.unwrap_or_default();
    let Some(latest) = backups.into_iter().rfind(|backup| !backup.is_before_restore) else {
        return;
    };
    output::note(format_args!("The latest backup is {}.", latest.id));
    let recorded = hub.plane_history(plane).await.unwrap_or_default().pop();
    if let Some(window) = recorded.filter(|window| BackupId::at(window.until) > latest.id) {
        output::note(format_args!(
            "Later changes were recorded until {}. To restore those too, give: --at latest",
            window.until
        ));
    }
}

async fn restore(
    hub: &Client,
    operation: OperationArgs,
    request: RestoreRequest,
) -> Result<(), Failure> {
    let replace = match hub.plane(&operation.name).await {
        Err(Error::Refused(status)) if status.code == 404 => false,
        Err(error) => return Err(error.into()),
        Ok(_) if request.replace => true,
        Ok(_) => confirm(
            operation.name.as_str(),
            &format!("replaces every object of plane \"{}\"", operation.name),
        )
        .map(|()| true)?,
    };
    let name = &operation.name;
    let accepted = hub.restore_plane(name, &RestoreRequest { replace, ..request }).await?;
    operation.follow(hub, accepted, FlowKind::Restore).await?;
    if replace
        && !operation.no_wait
        && let Ok(backups) = hub.plane_backups(name).await
        && let Some(before) = backups.last().filter(|backup| backup.is_before_restore)
    {
        output::note(format!("To undo this: towline plane restore {name} --backup {}", before.id));
    }
    Ok(())
}

pub(super) async fn run(hub: &Client, command: Command) -> Result<(), Failure> {
    match command {
        Command::Create { operation, spec } => {
            let (labels, spec) = spec.read()?;
            operation
                .follow(
                    hub,
                    hub.create_plane(&NewPlane { name: operation.name.clone(), labels, spec })
                        .await?,
                    FlowKind::Create,
                )
                .await
        }
        Command::List(format) => progress::list(&hub.planes().await?, &format),
        Command::Show { name, format } => progress::show(&hub.plane(&name).await?, &format),
        Command::Hibernate { operation, force } => {
            operation.start(hub, PlaneAction::Hibernate { force }, FlowKind::Hibernate).await
        }
        Command::Wake(operation) => operation.start(hub, PlaneAction::Wake, FlowKind::Wake).await,
        Command::Reconcile(operation) => {
            operation.start(hub, PlaneAction::Reconcile, FlowKind::Reconcile).await
        }
        Command::Upgrade { operation, version } => {
            operation.start(hub, PlaneAction::Upgrade { version }, FlowKind::Upgrade).await
        }
        Command::Backup(operation) => {
            operation.start(hub, PlaneAction::Backup, FlowKind::Backup).await
        }
        Command::Rotate { operation, finish } => {
            operation.start(hub, PlaneAction::Rotate { finish }, FlowKind::Rotate).await?;
            if !finish && !operation.no_wait {
                output::note(format_args!(
                    "The old keys are still accepted. Replace any token or certificate that you made from them, and then run: towline plane rotate {} --finish",
                    operation.name
                ));
            }
            Ok(())
        }
        Command::History { name, format } => {
            format.list(&hub.plane_history(&name).await?, ["FROM", "UNTIL", "KIB"], |window| {
                [
                    window.from.to_string(),
                    window.until.to_string(),
                    window.bytes.div_ceil(1024).to_string(),
                ]
            })
        }
        Command::Delete { operation, force, yes } => {
            if !yes {
                hub.plane(&operation.name).await?;
                confirm(
                    operation.name.as_str(),
                    &format!("deletes plane \"{}\" with all its objects", operation.name),
                )?;
            }
            operation.start(hub, PlaneAction::Delete { force }, FlowKind::Delete).await
        }
        Command::Backups { name, format } => {
            format.list(&hub.plane_backups(&name).await?, ["ID", "KIB", "NOTE"], |backup| {
                let note = if backup.is_before_restore { "from before a restore" } else { "" };
                [backup.id.to_string(), backup.bytes.div_ceil(1024).to_string(), note.to_owned()]
            })
        }
        Command::Restore { operation, from, backup, at, host, local, yes } => {
            let hosted: Option<Hosted> = host.read();
            let source = from.as_ref().unwrap_or(&operation.name);
            let at = match at {
                Some(moment) => Some(second_of(hub, source, moment).await?),
                None => None,
            };
            if at.is_none() && backup.is_none() {
                note_latest_backup(hub, source).await;
            }
            restore(
                hub,
                operation,
                RestoreRequest { from, backup, at, hosted, local, replace: yes },
            )
            .await
        }
        Command::Join { name, node, command: true, .. } => print_command(hub, &name, &node).await,
        Command::Join { name, node, dir, json, .. } => {
            join(hub, &name, &node, (!json).then(|| dir.unwrap_or(node.as_str().into()))).await
        }
        Command::Leave { name, node } => {
            hub.remove_worker(&name, &node).await?;
            output::lines([format!("node {node} has left plane \"{name}\"; stop its kubelet, whose own certificate still holds, as with: towline node uninstall")].into_iter())
        }
        Command::Component(_) => unreachable!("it needs no hub"),
    }
}
