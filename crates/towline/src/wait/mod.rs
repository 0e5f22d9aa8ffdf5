//! `towline wait`

mod progress;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use towline_api::{Namespace, Period};
use towline_kube::manifest;
use towline_ready::{
    ExpressionError, ObjectSelection, ReadinessRules, ScopedAbsence, WAIT_ANNOTATION,
    WaitCondition, WaitCriteria, WaitFor, WaitOutcome, WaitResult, WaitSpec, WaitTarget,
};
use towline_runtime::{Failure, FailureKind};

pub(crate) use self::progress::{check_outcome, wait_with_progress};
use crate::connection::{self, Connection};
use crate::output::{self, Format};

const HELP: &str = "\
It needs no hub. Progress goes to stderr, and only the addresses of load balancers go to stdout.

Examples:
  towline wait deployment/web job/migrate --timeout 10m --fail-fast
  towline wait -f k8s/
  towline wait pods -l app=web --min-count 3 --stable-for 30s
  ADDRESS=$(towline wait service/ingress)
  towline wait job/migrate --any --for condition=Complete --for condition=Failed
  towline wait --for no-running-pods

Conditions:
  ready                             the default; see towline ready
  create, delete                    it exists; it is gone
  condition=TYPE[=STATUS]           as for kubectl
  jsonpath={PATH}[=VALUE]           as for kubectl
  cel=EXPRESSION                    over self, metadata, spec, status and data
  no-nodes, no-running-pods         in the whole cluster, or as selected by -n and -l
  no-pod-endpoints=CIDR[,CIDR]      no Endpoints or EndpointSlice has an address there

Exit codes: 0 done, 1 failed for good, 2 bad input, 3 timed out, 4 unreachable or not allowed";

/// How long after the timeout the process is ended, which leaves time to explain the failure. Only a
/// credential plugin that hangs makes a wait take that long.
const WATCHDOG_DELAY: Duration = Duration::from_secs(20);

/// Wait until objects are ready, or explain why they are not
#[derive(clap::Args)]
#[command(after_help = HELP, group = clap::ArgGroup::new("selection").multiple(true))]
pub(crate) struct Args {
    /// The objects to wait for: KIND/NAME..., KIND NAME..., or KIND[,KIND] with -l, --field-selector or
    /// --all
    #[arg(value_name = "OBJECT")]
    objects: Vec<String>,
    /// Wait for the objects in this file, in this directory, or on stdin for -; may be repeated
    #[arg(short, long = "filename", value_name = "PATH", conflicts_with_all = ["selection", "all_namespaces"])]
    files: Vec<PathBuf>,
    /// Wait for the objects that match this label selector
    #[arg(short = 'l', long, group = "selection")]
    selector: Option<String>,
    /// Wait for the objects that match this field selector
    #[arg(long, value_name = "SELECTOR", group = "selection", requires = "objects")]
    field_selector: Option<String>,
    /// Wait for every object of the kind
    #[arg(long, group = "selection", requires = "objects")]
    all: bool,
    /// The least number of objects that a selector or --all must match [default: 1]
    #[arg(long, value_name = "N", requires_all = ["selection", "objects"])]
    min_count: Option<usize>,
    /// The condition to wait for, as listed below; may be repeated, and all conditions must hold [default:
    /// ready]
    #[arg(long = "for", value_name = "CONDITION")]
    until: Vec<String>,
    /// For each object, require only one of the --for conditions
    #[arg(long)]
    any: bool,
    /// Fail as soon as this condition holds for any object; may be repeated
    #[arg(long, value_name = "CONDITION")]
    fail_on: Vec<String>,
    /// Also fail as soon as a pod is in a crash loop or cannot pull its image
    #[arg(long)]
    fail_fast: bool,
    /// Keep waiting after a failure that is normally final, in case someone fixes it
    #[arg(long, conflicts_with = "fail_fast")]
    keep_waiting: bool,
    /// Require all conditions to hold for this long without interruption
    #[arg(long, value_name = "DURATION")]
    stable_for: Option<Period>,
    /// How long to wait; 0 checks once
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Period,
    /// A file or a directory of ReadinessRules, which define when a kind of object is ready; may be
    /// repeated
    #[arg(long, value_name = "PATH")]
    rules: Vec<PathBuf>,
    /// The namespace of the objects [default: the context's namespace]
    #[arg(short, long)]
    namespace: Option<Namespace>,
    /// With a selector or --all, look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    format: Format,
}

fn parse_all<T: std::str::FromStr<Err = ExpressionError>>(
    flag: &str,
    texts: &[String],
) -> Result<Vec<T>, Failure> {
    texts
        .iter()
        .map(|text| {
            text.parse()
                .map_err(|error: ExpressionError| error.into_failure(format_args!("in {flag}")))
        })
        .collect()
}

impl Args {
    /// Builds the wait's spec without its targets, which may need the context's namespace.
    fn spec(&self) -> Result<WaitSpec, Failure> {
        let mut conditions = Vec::new();
        let mut absences = Vec::new();
        for until in parse_all("--for", &self.until)? {
            match until {
                WaitFor::Object(condition) => conditions.push(condition),
                WaitFor::Absence(absence) => absences.push(ScopedAbsence {
                    absence,
                    namespace: self.namespace.clone(),
                    labels: self.selector.clone().filter(|_| self.objects.is_empty()),
                }),
            }
        }
        // An unset shell variable gives an empty selector, which would select everything.
        if [&self.selector, &self.field_selector]
            .into_iter()
            .flatten()
            .any(|selector| selector.trim().is_empty())
        {
            return Err(Failure::input(
                "the selector is empty; for every object, leave it out and give --all with a kind",
            ));
        }
        let fail_on: Vec<WaitCondition> = parse_all("--fail-on", &self.fail_on)?;
        let criteria = WaitCriteria {
            conditions,
            any: self.any,
            fail_on,
            fail_fast: self.fail_fast,
            keep_waiting: self.keep_waiting,
            rules: ReadinessRules::read(&self.rules)?,
        };
        Ok(WaitSpec {
            targets: Vec::new(),
            criteria,
            absences,
            stable_for: self.stable_for,
            timeout: self.timeout,
        })
    }

    fn targets(
        &self,
        documents: &[manifest::Document],
        namespace: &Namespace,
    ) -> Result<Vec<WaitTarget>, Failure> {
        let is_selected = self.all || self.selector.is_some() || self.field_selector.is_some();
        let selection = ObjectSelection::Selected {
            labels: self.selector.clone(),
            fields: self.field_selector.clone(),
            min_count: self.min_count.unwrap_or(1),
        };
        let mut targets = WaitTarget::from_words(
            &self.objects,
            Some(namespace).filter(|_| !self.all_namespaces),
            Some(&selection).filter(|_| is_selected),
        )?;
        for document in documents {
            let target = WaitTarget::from_document(document, namespace)?;
            if let Some(given) =
                self.namespace.as_ref().filter(|given| target.namespace.as_ref() != Some(given))
            {
                let location = document.location(&["metadata", "namespace"]);
                return Err(Failure::input(format!(
                    "{location}: the object names another namespace than -n {given}"
                )));
            }
            targets.push(target);
        }
        Ok(targets)
    }
}

pub(crate) async fn run(args: Args) -> Result<(), Failure> {
    let mut spec = args.spec()?;
    let mut documents = Vec::new();
    let mut reader = manifest::Reader::default();
    for path in &args.files {
        // An empty input is an error, because the command that feeds the pipe may have failed.
        let more = reader.read(path)?;
        if more.is_empty() {
            return Err(Failure::input(format!("there is no object in -f {}", path.display())));
        }
        documents.extend(more);
    }
    // Invalid input is reported before any problem with the kubeconfig.
    spec.targets = args.targets(
        &documents,
        &args.namespace.clone().map_or_else(|| "default".parse(), Ok).map_err(Failure::input)?,
    )?;
    spec.check()?;
    let timeout = args.timeout;
    std::thread::spawn(move || {
        std::thread::sleep(timeout.duration() + WATCHDOG_DELAY);
        output::note(format_args!(
            "error: timed out after {timeout}, with a credential plugin that does not return"
        ));
        std::process::exit(FailureKind::TimedOut as i32);
    });
    let client = args.connection.client().await?;
    let of_context = || connection::namespace_of(&client);
    spec.targets =
        args.targets(&documents, &args.namespace.clone().map_or_else(of_context, Ok)?)?;
    drop(documents);
    if spec.criteria.is_readiness() {
        spec.targets.retain(|target| !target.hints.as_ref().is_some_and(|it| it.is_excluded));
    }
    if spec.targets.is_empty() && spec.absences.is_empty() {
        output::note(format_args!("every object is left out by its annotation {WAIT_ANNOTATION}"));
        let outcome = WaitOutcome { result: WaitResult::Met, progress: Default::default() };
        return if args.format.is_json() { output::json(&outcome) } else { Ok(()) };
    }

    let with_namespaces = args.all_namespaces
        || spec.targets.iter().any(|target| target.namespace != spec.targets[0].namespace);
    let outcome = wait_with_progress(Arc::new(client), &spec, with_namespaces).await?;
    if args.format.is_json() {
        output::json(&outcome)?;
    } else if outcome.result == WaitResult::Met {
        output::lines(outcome.progress.objects.iter().flat_map(|report| report.addresses.clone()))?;
    }
    check_outcome(&outcome, &spec, with_namespaces)
}
