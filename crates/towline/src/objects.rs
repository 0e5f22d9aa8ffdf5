//! The commands `apply`, `get`, `delete` and `schema`, which work on every kind of object.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use towline_addon::source::{Host, Loader};
use towline_api::objects::Kind;
use towline_api::v1::{self, ChangeSet, DeleteRequest, ObjectReference};
use towline_api::{ObjectName, ParseError, Period};
use towline_client::{Client, Error};
use towline_kube::manifest;
use towline_runtime::{Failure, yaml};

use crate::{output, plane, rollout, sync};

const DELETION_TIMEOUT: Period = Period::from_secs(900);

fn kind_help() -> String {
    format!("The kind of object: {}; or KIND/NAME", Kind::list_all(Kind::name, "or"))
}

#[derive(clap::Args)]
#[command(
    about = "Create or replace objects on the hub, such as Addons and Grants; either all of them change, or none do",
    after_help = "Examples:\n  towline apply -f access.yaml\n  towline apply -f access/ --dry-run\n  towline apply -f addon.yaml --wait"
)]
pub(crate) struct ApplyArgs {
    /// A YAML or JSON file, a directory of such files, or - for stdin; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    /// Also read the directories in a directory, except for those that are Addons' sources
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Validate the objects and show what would change, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// After applying, wait until each Addon is ready on its clusters or its rollout has stopped, and
    /// until each Plane's changes are done
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    /// How long --wait waits for each Addon or Plane
    #[arg(long, value_name = "DURATION", default_value = "30m", requires = "wait")]
    timeout: Period,
}

#[derive(clap::Args)]
#[command(
    about = "Show the hub's objects of one kind",
    after_help = "Examples:\n  towline get issuers\n  towline get grant shop-deploys -o yaml\n  towline get addon dashboard"
)]
pub(crate) struct GetArgs {
    #[arg(value_name = "KIND", help = kind_help(), value_parser = selection)]
    what: Selection,
    /// The object's name [default: all objects of the kind]
    name: Option<ObjectName>,
    /// The output format
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: OutputFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OutputFormat {
    Table,
    Json,
    Yaml,
}

#[derive(clap::Args)]
#[command(
    about = "Delete objects from the hub; either all of them are deleted, or none are",
    after_help = "Examples:\n  towline delete grant shop-deploys\n  towline delete -f access.yaml"
)]
pub(crate) struct DeleteArgs {
    #[arg(value_name = "KIND", help = kind_help(), value_parser = selection, required_unless_present = "files")]
    what: Option<Selection>,
    /// The names of the objects to delete
    #[arg(value_name = "NAME")]
    names: Vec<ObjectName>,
    /// Delete the objects in this file, in this directory, or on stdin for -; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., conflicts_with = "what")]
    files: Vec<PathBuf>,
    /// Skip objects that do not exist
    #[arg(long)]
    ignore_not_found: bool,
    /// Delete a Plane without asking you to type its name
    #[arg(short, long)]
    yes: bool,
}

/// Print the JSON Schema of a kind of object, or the OpenAPI document of the hub's API; no hub is needed
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  towline schema grant > grant.json\n  towline schema openapi")]
pub(crate) struct SchemaArgs {
    /// The kind of object, or openapi for the hub's API
    #[arg(value_parser = PossibleValuesParser::new(Kind::ALL.map(Kind::name).into_iter().chain(["openapi"])))]
    of: String,
}

#[derive(Clone)]
struct Selection {
    kind: Kind,
    name: Option<ObjectName>,
}

fn selection(text: &str) -> Result<Selection, ParseError> {
    match text.split_once('/') {
        Some((kind, name)) => Ok(Selection { kind: kind.parse()?, name: Some(name.parse()?) }),
        None => match text.trim_end_matches('s') {
            other @ ("cluster" | "token") => Err(ParseError::new(format!(
                "those have commands of their own; see: towline {other} --help"
            ))),
            _ => Ok(Selection { kind: text.parse()?, name: None }),
        },
    }
}

pub(crate) fn note_manifest_errors<T>(result: Result<T, Error>) -> Result<T, Failure> {
    if let Err(Error::InvalidManifests(errors)) = &result {
        errors.iter().for_each(output::note);
    }
    Ok(result?)
}

fn report(ChangeSet { changes, warnings }: &ChangeSet, suffix: &str) -> Result<(), Failure> {
    output::result(
        &changes.iter().map(|change| format!("{change}{suffix}\n")).collect::<String>(),
    )?;
    warnings.iter().for_each(output::warning);
    Ok(())
}

pub(crate) async fn apply(
    hub: &Client,
    ApplyArgs { files, recursive, dry_run, wait, timeout }: ApplyArgs,
) -> Result<(), Failure> {
    let loader = Loader::local(Host::Upload, |warning| output::warning(warning))?;
    let documents = loader.read_objects(&files, recursive)?;
    let changed = note_manifest_errors(hub.apply(&documents, dry_run).await)?;
    report(&changed, if dry_run { " (dry run)" } else { "" })?;
    if wait {
        wait_for_planes(hub, &changed, timeout).await?;
    }
    for change in changed.changes.iter().filter(|change| wait && change.kind == Kind::Addon) {
        rollout::follow(hub, change, timeout).await?;
    }
    let is_active = |change: &&v1::Change| {
        let mut all = documents.iter().map(|document| &document.value);
        all.any(|value| {
            value["kind"] == "Repository"
                && value["metadata"]["name"] == change.name.as_str()
                && value["spec"]["suspend"] != true
        })
    };
    let repositories = changed
        .changes
        .iter()
        .filter(|change| wait && change.kind == Kind::Repository)
        .filter(is_active);
    let objects = Vec::from_iter(repositories.map(v1::Change::reference));
    if !objects.is_empty() {
        sync::check(hub, &v1::SyncRequest { objects, allow_rewrite: false }, Some(timeout)).await?;
    }
    Ok(())
}

async fn wait_for_planes(
    hub: &Client,
    ChangeSet { changes, .. }: &ChangeSet,
    timeout: Period,
) -> Result<(), Failure> {
    for change in changes.iter().filter(|change| change.kind == Kind::Plane) {
        match hub.plane(&change.name.as_str().parse().map_err(Failure::failed)?).await {
            Err(Error::Refused(status)) if status.code == 404 => {}
            found => drop(
                plane::progress::follow(hub, found?, timeout, towline_client::PlaneGoal::Settled)
                    .await?,
            ),
        }
    }
    Ok(())
}

pub(crate) async fn delete(hub: &Client, args: DeleteArgs) -> Result<(), Failure> {
    let objects: Vec<ObjectReference> = match args.what {
        Some(Selection { kind, name: first }) => {
            first.into_iter().chain(args.names).map(|name| ObjectReference { kind, name }).collect()
        }
        None => note_manifest_errors(towline_client::references(&manifest::read(&args.files)?))?,
    };
    if objects.is_empty() {
        return Err(Failure::input("name what to delete, as in: towline delete grant NAME"));
    }
    for ObjectReference { name, .. } in
        objects.iter().filter(|entry| entry.kind == Kind::Plane && !args.yes)
    {
        plane::confirm(name.as_str(), &format!("deletes plane \"{name}\" with all its objects"))?;
    }
    let changed =
        hub.delete(&DeleteRequest { objects, ignore_not_found: args.ignore_not_found }).await?;
    wait_for_planes(hub, &changed, DELETION_TIMEOUT).await?;
    report(&changed, "")
}

pub(crate) async fn get(
    hub: &Client,
    GetArgs { what: Selection { kind, name: joined }, name, output: format }: GetArgs,
) -> Result<(), Failure> {
    let (objects, is_one) = match (joined, name) {
        (Some(_), Some(_)) => {
            return Err(Failure::input("give one name, as KIND NAME or as KIND/NAME"));
        }
        (Some(name), None) | (None, Some(name)) => (vec![hub.object(kind, &name).await?], true),
        (None, None) => (hub.objects(kind).await?, false),
    };
    match format {
        OutputFormat::Json if is_one => output::json(&objects[0]),
        OutputFormat::Json => output::json(&objects),
        OutputFormat::Yaml => output::result(
            &objects.iter().map(yaml::write_for_kubectl).collect::<Vec<_>>().join("---\n"),
        ),
        OutputFormat::Table if is_one => {
            output::result(&kind.describe(&objects[0]).map_err(Failure::failed)?)
        }
        OutputFormat::Table => output::result(&kind.table(&objects).to_string()),
    }
}

pub(crate) fn schema(SchemaArgs { of }: SchemaArgs) -> Result<(), Failure> {
    output::json(&of.parse().map_or_else(|_| v1::openapi(), Kind::schema))
}
