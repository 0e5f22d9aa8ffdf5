//! `towline balancer check`

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use towline_api::Namespace;
use towline_balancer::metallb::{self, Kind, Object, ObjectId, Problem, Reading};
use towline_balancer::{ClassFilter, Config, node_reports, objects_in};
use towline_kube::manifest::{self, Document};
use towline_runtime::Failure;

use crate::connection::Connection;
use crate::output;

const HELP: &str = "\
Examples:
  towline balancer check                 # the objects in the cluster's namespace metallb-system
  towline balancer check -f metallb/

The objects are checked as one set. It exits with 1 if the balancer would refuse them. Only a running
balancer knows whether a Service would lose its address, so -f does not check that.";

/// Check whether the balancer takes a set of MetalLB's objects
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(super) struct Args {
    /// A file or a folder of manifests, or - for stdin; may be repeated [default: read the cluster]
    #[arg(short, long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,
    /// The namespace of the objects in the cluster
    #[arg(short, long, default_value = "metallb-system", conflicts_with = "files")]
    namespace: Namespace,
    #[command(flatten)]
    connection: Connection,
}

/// The objects to check, with the documents of those that come from files.
#[derive(Default)]
struct Input {
    objects: Vec<Object>,
    documents: BTreeMap<ObjectId, Document>,
    /// What is wrong, apart from the content of the objects.
    errors: Vec<String>,
}

impl Input {
    fn of_files(files: &[PathBuf]) -> Result<Self, Failure> {
        let mut input = Self::default();
        for document in manifest::read(files)? {
            let place = document.location(&["kind"]);
            match Object::read(&document.value) {
                Ok(Some(object)) if input.documents.contains_key(&object.id) => {
                    input.errors.push(format!("{place}: {} is given twice", object.id));
                }
                Ok(Some(object)) => {
                    input.documents.insert(object.id.clone(), document);
                    input.objects.push(object);
                }
                Ok(None) => {}
                Err(cause) => input.errors.push(format!("{place}: {cause}")),
            }
        }
        let namespaces =
            input.documents.values().filter_map(|one| one.value["metadata"]["namespace"].as_str());
        if let several @ [_, _, ..] = &Vec::from_iter(BTreeSet::from_iter(namespaces))[..] {
            input.errors.push(format!(
                "the objects are in {}, and the balancer reads one namespace",
                several.join(" and ")
            ));
        }
        Ok(input)
    }

    async fn of_cluster(connection: &Connection, namespace: &Namespace) -> Result<Self, Failure> {
        let client = connection.client().await?;
        let objects = objects_in(&client, namespace).await?;
        // A running balancer also knows which addresses are in use. The user need not be allowed to ask it.
        let reports =
            node_reports(&client, None, &ClassFilter::default()).await.unwrap_or_default();
        let current = reports.into_iter().filter(|stored| stored.stale_since.is_none());
        let errors = BTreeSet::from_iter(current.flat_map(|stored| stored.report.problems));
        Ok(Self { objects, errors: errors.into_iter().collect(), ..Self::default() })
    }

    fn describe(&self, problem: &Problem) -> String {
        let path: Vec<_> = ["spec"].into_iter().chain(problem.field.split('.')).collect();
        let place = self
            .documents
            .get(&problem.object)
            .map(|document| format!("{}: ", document.location(&path)));
        format!("{}{problem}", place.unwrap_or_default())
    }
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let input = match args.files.is_empty() {
        true => Input::of_cluster(&args.connection, &args.namespace).await?,
        false => Input::of_files(&args.files)?,
    };
    let count = input.objects.iter().filter(|object| object.id.kind != Kind::Secret).count();
    if count == 0 && input.errors.is_empty() {
        let place = if args.files.is_empty() {
            format!("the namespace {}, or their CRDs are missing", args.namespace)
        } else {
            "the files".to_owned()
        };
        return Err(Failure::input(format!("there is none of MetalLB's objects in {place}")));
    }
    let Reading { config, warnings } = metallb::read(&Config::default(), &input.objects);
    warnings.iter().for_each(|warning| output::warning(input.describe(warning)));
    let problems = config.err().unwrap_or_default();
    let errors: Vec<_> = input
        .errors
        .iter()
        .cloned()
        .chain(problems.iter().map(|one| input.describe(one)))
        .collect();
    if !errors.is_empty() {
        output::lines(errors.into_iter())?;
        return Err(Failure::failed("the balancer would refuse these objects"));
    }
    let objects =
        if count == 1 { "this object".to_owned() } else { format!("these {count} objects") };
    output::lines([format!("The balancer takes {objects}.")].into_iter())
}
