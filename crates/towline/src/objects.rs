//! `towline apply`, `get`, `delete` and `schema`

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::Value;
use towline_addon::source::expand_addon;
use towline_api::objects::{Kind, Selector};
use towline_api::v1::{self, Changed, Delete, Reference, Rollout};
use towline_api::{Invalid, ObjectName, Period};
use towline_client::{Client, Error};
use towline_kube::manifest;
use towline_runtime::{Failure, yaml};

use crate::{output, plane};

const DELETION_TIME: Period = Period::from_secs(900);

/// Create or replace Issuers, Grants, Addons, Planes and Extensions: all that are given, or none
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  towline apply -f access.yaml\n  towline apply -f access/ --dry-run\n  towline apply -f addon.yaml --wait"
)]
pub(crate) struct ApplyArgs {
    /// A YAML or JSON file, a folder of them, or - for stdin; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., required = true)]
    files: Vec<PathBuf>,
    /// Check them and say what would change, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Then wait until each Addon is ready on its clusters, or its rollout has stopped, and each Plane is done
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    /// For each of them
    #[arg(long, value_name = "DURATION", default_value = "30m", requires = "wait")]
    timeout: Period,
}

/// Show Issuers, Grants, Addons, Planes or Extensions
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  towline get issuers\n  towline get grant shop-deploys -o yaml\n  towline get addon dashboard"
)]
pub(crate) struct GetArgs {
    /// issuer, grant, addon, plane or extension, or KIND/NAME
    #[arg(value_name = "KIND", value_parser = selection)]
    what: Selection,
    name: Option<ObjectName>,
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Form,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Form {
    Table,
    Json,
    Yaml,
}

/// Delete Issuers, Grants, Addons, Planes or Extensions: all that are named, or none
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  towline delete grant shop-deploys\n  towline delete -f access.yaml"
)]
pub(crate) struct DeleteArgs {
    /// issuer, grant, addon, plane or extension, or KIND/NAME
    #[arg(value_name = "KIND", value_parser = selection, required_unless_present = "files")]
    what: Option<Selection>,
    #[arg(value_name = "NAME")]
    names: Vec<ObjectName>,
    /// Those in a file, a folder, or - for stdin; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", num_args = 1.., conflicts_with = "what")]
    files: Vec<PathBuf>,
    /// Pass over those that do not exist
    #[arg(long)]
    ignore_not_found: bool,
    /// Do not ask for a plane's name
    #[arg(short, long)]
    yes: bool,
}

/// Print an object's JSON Schema, or the OpenAPI document of the hub's API; it needs no hub
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  towline schema grant > grant.json\n  towline schema openapi")]
pub(crate) struct SchemaArgs {
    #[arg(value_parser = ["issuer", "grant", "addon", "plane", "extension", "openapi"])]
    of: String,
}

#[derive(Clone)]
struct Selection(Kind, Option<ObjectName>);

fn selection(text: &str) -> Result<Selection, Invalid> {
    match text.split_once('/') {
        Some((kind, name)) => Ok(Selection(kind.parse()?, Some(name.parse()?))),
        None => match text.trim_end_matches('s') {
            other @ ("cluster" | "token") => Err(Invalid::new(format!(
                "those have commands of their own; see: towline {other} --help"
            ))),
            _ => Ok(Selection(text.parse()?, None)),
        },
    }
}

fn flaws_noted<T>(result: Result<T, Error>) -> Result<T, Failure> {
    if let Err(Error::Flawed(flaws)) = &result {
        flaws.iter().for_each(output::note);
    }
    Ok(result?)
}

fn report(Changed { changes, warnings }: &Changed, suffix: &str) -> Result<(), Failure> {
    output::result(
        &changes.iter().map(|change| format!("{change}{suffix}\n")).collect::<String>(),
    )?;
    warnings.iter().for_each(output::warning);
    Ok(())
}

pub(crate) async fn apply(
    hub: &Client,
    ApplyArgs { files, dry_run, wait, timeout }: ApplyArgs,
) -> Result<(), Failure> {
    let mut documents = manifest::read(&files)?;
    documents
        .iter_mut()
        .try_for_each(|document| expand_addon(document, &|said| output::warning(said)))?;
    let changed = flaws_noted(hub.apply(&documents, dry_run).await)?;
    report(&changed, if dry_run { " (dry run)" } else { "" })?;
    if wait {
        wait_for_planes(hub, &changed, timeout).await?;
    }
    for change in changed.changes.iter().filter(|change| wait && change.kind == Kind::Addon) {
        let name = &change.name;
        let mut shown = HashSet::new();
        let show = |rollout: &Rollout| {
            let lines: Vec<String> = rollout
                .clusters
                .iter()
                .map(|one| format!("addon/{name} on {}: {}: {}", one.name, one.state, one.message))
                .collect();
            lines.iter().filter(|line| !shown.contains(*line)).for_each(output::note);
            shown = lines.into_iter().collect();
        };
        hub.wait_for_rollout(change, timeout, show).await?;
    }
    Ok(())
}

async fn wait_for_planes(
    hub: &Client,
    Changed { changes, .. }: &Changed,
    timeout: Period,
) -> Result<(), Failure> {
    for change in changes.iter().filter(|change| change.kind == Kind::Plane) {
        match hub.plane(&change.name.as_str().parse().map_err(Failure::failed)?).await {
            Err(Error::Refused(status)) if status.code == 404 => {}
            found => drop(plane::progress::follow(hub, found?, (timeout, false)).await?),
        }
    }
    Ok(())
}

pub(crate) async fn delete(hub: &Client, args: DeleteArgs) -> Result<(), Failure> {
    let objects: Vec<Reference> = match args.what {
        Some(Selection(kind, first)) => {
            first.into_iter().chain(args.names).map(|name| Reference { kind, name }).collect()
        }
        None => flaws_noted(towline_client::references(&manifest::read(&args.files)?))?,
    };
    if objects.is_empty() {
        return Err(Failure::input("name what to delete, as in: towline delete grant NAME"));
    }
    for Reference { name, .. } in objects.iter().filter(|one| one.kind == Kind::Plane && !args.yes)
    {
        plane::confirm(name.as_str(), &format!("deletes plane \"{name}\" with all its objects"))?;
    }
    let changed = hub.delete(&Delete { objects, ignore_not_found: args.ignore_not_found }).await?;
    wait_for_planes(hub, &changed, DELETION_TIME).await?;
    report(&changed, "")
}

pub(crate) async fn get(
    hub: &Client,
    GetArgs { what: Selection(kind, joined), name, output: form }: GetArgs,
) -> Result<(), Failure> {
    let (objects, is_one) = match (joined, name) {
        (Some(_), Some(_)) => {
            return Err(Failure::input("give one name, as KIND NAME or as KIND/NAME"));
        }
        (Some(name), None) | (None, Some(name)) => (vec![hub.object(kind, &name).await?], true),
        (None, None) => (hub.objects(kind).await?, false),
    };
    match (form, kind) {
        (Form::Json, _) if is_one => output::json(&objects[0]),
        (Form::Json, _) => output::json(&objects),
        (Form::Yaml, _) => output::result(
            &objects.iter().map(yaml::write_for_kubectl).collect::<Vec<_>>().join("---\n"),
        ),
        (Form::Table, Kind::Issuer) => output::table(
            &objects,
            ["NAME", "PROFILE", "URL", "AUDIENCE", "LOGIN", "KEYS", "PROBLEM"],
            issuer_row,
        ),
        (Form::Table, Kind::Addon) if is_one => rollout_table(&objects[0]),
        (Form::Table, Kind::Addon) => output::table(
            &objects,
            ["NAME", "REVISION", "CLUSTERS", "READY", "STATE", "MESSAGE"],
            addon_row,
        ),
        (Form::Table, Kind::Plane) => {
            let planes: Vec<_> = objects
                .iter()
                .filter_map(|object| serde_json::from_value(object["status"].clone()).ok())
                .collect();
            plane::progress::table(&planes)
        }
        (Form::Table, Kind::Extension) => {
            output::table(&objects, ["NAME", "PROVIDES", "HEALTHY", "PLANES", "PROBLEM"], |one| {
                let status = &one["status"];
                [
                    &one["metadata"]["name"],
                    &one["spec"]["provides"],
                    &status["healthy"],
                    &status["planes"],
                    &status["problem"],
                ]
                .map(|value| cell(value, ","))
            })
        }
        (Form::Table, Kind::Grant) => output::table(
            &objects,
            ["NAME", "ISSUER", "CLUSTERS", "GROUPS", "NAMESPACE", "HUB ROLE", "CLAIMS"],
            grant_row,
        ),
    }
}

fn cell(value: &Value, between: &str) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            items.iter().map(|item| cell(item, between)).collect::<Vec<_>>().join(between)
        }
        Value::Object(fields) => output::commas(
            fields.iter().map(|(name, value)| format!("{name}={}", cell(value, "|"))),
        ),
        other => other.to_string(),
    }
}

fn issuer_row(issuer: &Value) -> [String; 7] {
    let (spec, status) = (&issuer["spec"], &issuer["status"]);
    let login = Value::from(if spec["login"].is_null() { "no" } else { "yes" });
    [
        &issuer["metadata"]["name"],
        &spec["profile"],
        &spec["url"],
        &spec["audience"],
        &login,
        &status["keys"],
        &status["problem"],
    ]
    .map(|value| cell(value, ","))
}

fn selector(value: &Value) -> Value {
    serde_json::from_value::<Selector>(value.clone())
        .map_or(value.clone(), |selector| selector.to_string().into())
}

fn addon_row(addon: &Value) -> [String; 6] {
    let (spec, status) = (&addon["spec"], &addon["status"]);
    let ready =
        format!("{}/{}", status["ready"], status["clusters"].as_array().map_or(0, Vec::len)).into();
    [
        &addon["metadata"]["name"],
        &spec["source"]["revision"],
        &selector(&spec["clusters"]),
        &ready,
        &status["state"],
        &status["message"],
    ]
    .map(|value| cell(value, ","))
}

fn rollout_table(addon: &Value) -> Result<(), Failure> {
    let ([name, revision, _, ready, state, message], status) =
        (addon_row(addon), addon["status"].clone());
    let Rollout { clusters, .. } = serde_json::from_value(status).map_err(Failure::failed)?;
    let why = if message.is_empty() { message } else { format!(": {message}") };
    output::lines(
        [format!("addon {name}, revision {revision}, ready on {ready}, is {state}{why}")]
            .into_iter(),
    )?;
    output::table(
        &clusters,
        ["CLUSTER", "WAVE", "AGENT", "REVISION", "STATE", "MESSAGE"],
        |one| {
            let (agent, revision) =
                (if one.connected { "connected" } else { "away" }, output::commas(one.revision));
            [
                one.name.to_string(),
                one.wave.to_string(),
                agent.to_owned(),
                revision,
                one.state.to_string(),
                one.message.clone(),
            ]
        },
    )?;
    output::lines(clusters.iter().flat_map(|one| {
        one.drifted.iter().map(|object| format!("drift on {}: {object}", one.name))
    }))
}

fn grant_row(grant: &Value) -> [String; 7] {
    let spec = &grant["spec"];
    let clusters = selector(&spec["clusters"]);
    [
        &grant["metadata"]["name"],
        &spec["issuer"],
        &clusters,
        &spec["groups"],
        &spec["namespace"],
        &spec["role"],
        &spec["claims"],
    ]
    .map(|value| cell(value, ","))
}

pub(crate) fn schema(SchemaArgs { of }: SchemaArgs) -> Result<(), Failure> {
    output::json(&of.parse().map_or_else(|_| v1::openapi(), Kind::schema))
}
