//! The commands `sync`, `suspend` and `resume`, which steer how the hub follows sources.

use towline_api::objects::{Kind, ObjectReference};
use towline_api::v1::{Change, Effect, SyncRequest, SyncResult};
use towline_api::{ObjectName, Period};
use towline_client::Client;
use towline_runtime::Failure;

use crate::{output, rollout};

#[derive(Clone, Copy, clap::ValueEnum)]
enum FollowerKind {
    #[value(alias = "addons")]
    Addon,
    #[value(alias = "repositories")]
    Repository,
}

impl FollowerKind {
    fn named(self, name: ObjectName) -> ObjectReference {
        let kind = match self {
            Self::Addon => Kind::Addon,
            Self::Repository => Kind::Repository,
        };
        ObjectReference { kind, name }
    }
}

/// Make the hub check Git repositories, registries and chart repositories now
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  towline sync\n  towline sync repository fleet --wait\n  towline sync addon dashboard --allow-rewrite"
)]
pub(crate) struct SyncArgs {
    /// The kind of object whose source to check [default: all sources]
    #[arg(requires = "names")]
    kind: Option<FollowerKind>,
    /// The objects' names
    #[arg(value_name = "NAME")]
    names: Vec<ObjectName>,
    /// Accept a commit that does not descend from the last one, as after a force-push
    #[arg(long, requires = "kind")]
    allow_rewrite: bool,
    /// Wait until each Addon of these sources is ready on its clusters, or its rollout has stopped
    #[arg(long)]
    wait: bool,
    /// How long --wait waits for each Addon
    #[arg(long, value_name = "DURATION", default_value = "30m", requires = "wait")]
    timeout: Period,
}

#[derive(clap::Args)]
pub(crate) struct SuspendArgs {
    /// The kind of object
    kind: FollowerKind,
    /// The objects' names
    #[arg(value_name = "NAME", required = true)]
    names: Vec<ObjectName>,
}

/// Checks sources, and prints what has changed. With a timeout, it then waits for their Addons.
pub(crate) async fn check(
    hub: &Client,
    request: &SyncRequest,
    wait: Option<Period>,
) -> Result<(), Failure> {
    let SyncResult { sources, changes } = hub.sync(request).await?;
    let accepted = sources.iter().filter_map(|source| {
        Some(format!("{} is at {}", source.object, source.status.accepted.as_ref()?))
    });
    output::lines(accepted.chain(
        changes.iter().filter(|change| change.effect != Effect::Unchanged).map(ToString::to_string),
    ))?;
    let problems = sources.iter().filter_map(|source| {
        Some(format!("{}: {}", source.object, source.status.problem.as_ref()?))
    });
    match &Vec::from_iter(problems)[..] {
        [] if sources.is_empty() => output::note("no Addon and no Repository follows a source"),
        [] => {}
        [others @ .., last] => {
            others.iter().for_each(|problem| output::note(format_args!("error: {problem}")));
            return Err(Failure::failed(last));
        }
    }
    // An Addon's check covers its whole Repository, whose other Addons were not asked for.
    let is_asked_for = |change: &&Change| {
        request.objects.is_empty()
            || request
                .objects
                .iter()
                .any(|object| object.kind == Kind::Repository || *object == change.reference())
    };
    let rollouts = changes
        .iter()
        .filter(|change| change.kind == Kind::Addon && change.effect != Effect::Deleted)
        .filter(is_asked_for);
    for (change, timeout) in rollouts.filter_map(|change| Some((change, wait?))) {
        rollout::follow(hub, change, timeout).await?;
    }
    Ok(())
}

pub(crate) async fn sync(
    hub: &Client,
    SyncArgs { kind, names, allow_rewrite, wait, timeout }: SyncArgs,
) -> Result<(), Failure> {
    let objects = names.into_iter().filter_map(|name| Some(kind?.named(name))).collect();
    check(hub, &SyncRequest { objects, allow_rewrite }, wait.then_some(timeout)).await
}

pub(crate) async fn suspend(
    hub: &Client,
    SuspendArgs { kind, names }: SuspendArgs,
    suspend: bool,
) -> Result<(), Failure> {
    for object in names.into_iter().map(|name| kind.named(name)) {
        hub.suspend(&object, suspend).await?;
        output::result(&format!(
            "{object} is {}\n",
            if suspend { "suspended" } else { "resumed" }
        ))?;
    }
    Ok(())
}
