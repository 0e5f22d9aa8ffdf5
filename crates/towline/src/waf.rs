//! `towline waf`

use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use towline_edge::{InstalledRules, resolved_target, rules_failure};
use towline_runtime::Failure;
use towline_runtime::files::decode;
use towline_waf::{Diagnostic, EngineMode, Firewall, InterventionCause, Report, SampleRequest};

use crate::output::{self, Format};

const MAX_REQUEST_MIB: u64 = 129;

const HELP: &str = "\
Examples:
  towline waf check --rules coreruleset/
  towline waf check --rules exclusions.conf coreruleset/ request.http
  printf 'GET /search?q=1%%27+or+1=1-- HTTP/1.1\\nHost: shop.example.com\\n' | towline waf check --rules coreruleset/ -

It exits with 1 if the request would be blocked, and with 2 if the rules cannot be loaded.";

/// Check the rules of the edge's web firewall
#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub(crate) enum Command {
    Check(Args),
}

/// Validate a rule set; with a request, show which rules match it and how to let it through
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// The rules to check: SecLang files or directories, loaded in order
    #[arg(long, value_name = "PATH", num_args = 1.., value_delimiter = ',', required = true)]
    rules: Vec<PathBuf>,
    /// A file with an HTTP/1 request to run the rules on, or - for stdin [default: only validate the
    /// rules]
    #[arg(value_name = "REQUEST_FILE")]
    request: Option<PathBuf>,
    /// The client's IP address, as the rules see it [default: 192.0.2.1]
    #[arg(long, value_name = "ADDRESS")]
    client: Option<IpAddr>,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct CheckOutput<'a> {
    #[serde(rename = "problems")]
    diagnostics: &'a [Diagnostic],
    notes: &'a [Diagnostic],
    rules: usize,
    active_rules: usize,
    mode: Option<EngineMode>,
    request: Option<Report>,
    exclusion: Option<String>,
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    let max_bytes = MAX_REQUEST_MIB << 20;
    let mut bytes = Vec::new();
    let count = match path == "-" {
        true => std::io::stdin().take(max_bytes + 1).read_to_end(&mut bytes),
        false => std::fs::File::open(path)
            .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes)),
    };
    match count
        .map_err(|error| Failure::input(format!("cannot read {}: {error}", path.display())))?
        as u64
        > max_bytes
    {
        true => {
            Err(Failure::input(format!("{} is larger than {MAX_REQUEST_MIB} MiB", path.display())))
        }
        false => Ok(bytes),
    }
}

impl Args {
    /// Reads the sample request, if there is one. `--rules` takes all the paths that follow it, so its
    /// last path may be the request.
    fn take_request(&mut self) -> Result<Option<SampleRequest>, Failure> {
        let is_request = |path: &mut PathBuf| {
            // An empty request must not be mistaken for an empty rules file, because the check would then
            // succeed.
            let is_named_as_rules = path.extension().is_some_and(|end| end == "conf");
            let fits = |bytes: Vec<u8>| {
                SampleRequest::is_likely(&bytes)
                    || !is_named_as_rules && decode(&bytes).is_some_and(|it| it.trim().is_empty())
            };
            *path == *"-" || *path == *"/dev/stdin" || path.is_file() && read(path).is_ok_and(fits)
        };
        let has_more = self.rules.len() > 1;
        let Some(path) =
            self.request.take().or_else(|| self.rules.pop_if(|last| has_more && is_request(last)))
        else {
            return Ok(None);
        };
        let name = if path == *"-" { "the standard input".into() } else { path.to_string_lossy() };
        let mut sample = SampleRequest::parse(&name, &read(&path)?).map_err(Failure::input)?;
        sample.client = self.client.unwrap_or(sample.client);
        sample.resolved_target = resolved_target(&sample.target).unwrap_or_else(|cause| {
            output::warning(format_args!("the edge answers 400 before any rule runs: {cause}"));
            None
        });
        Ok(Some(sample))
    }
}

fn verdict(report: &Report) -> String {
    let Some(intervention) = &report.intervention else {
        return format!("The request passes, with score {}.", report.score);
    };
    let by = match intervention.cause {
        InterventionCause::Rule(id) => format!("by rule {id}"),
        InterventionCause::Size => "for its size".to_owned(),
        InterventionCause::Budget => "for the work that it takes".to_owned(),
    };
    let verb =
        if report.is_blocked { "is blocked" } else { "is only detected, and would be blocked" };
    format!(
        "The request {verb} {by}, with status {} and score {}.",
        intervention.status.as_u16(),
        report.score
    )
}

fn show(report: &Report, exclusion: Option<&str>) -> Result<(), Failure> {
    let mut lines = Vec::new();
    for found in &report.matches {
        lines.extend([found.to_string(), format!("  at {}", found.location)]);
        lines.extend(
            found
                .variables
                .iter()
                .map(|variable| format!("  {} = {}", variable.name, variable.value)),
        );
        lines.extend(Some(format!("  {}", found.data)).filter(|_| !found.data.is_empty()));
    }
    lines.extend(report.notes.iter().map(|note| format!("note: {note}")));
    lines.push(verdict(report));
    if let Some(exclusion) = exclusion {
        lines.extend(
            ["", "If it is harmless, this lets it through. Load it before the other rules:", ""]
                .map(str::to_owned),
        );
        lines.extend(exclusion.lines().map(str::to_owned));
    }
    output::lines(lines.into_iter())
}

fn check(
    firewall: &Arc<Firewall>,
    sample: Option<&SampleRequest>,
    format: &Format,
) -> Result<(), Failure> {
    let result = CheckOutput {
        diagnostics: &[],
        notes: firewall.notes(),
        rules: firewall.rules(),
        active_rules: firewall.active_rules(),
        mode: Some(firewall.mode()),
        request: sample.map(|sample| sample.inspect(firewall)),
        exclusion: sample.and_then(|sample| sample.exclusion(firewall)),
    };
    if format.is_json() {
        output::json(&result)?;
    } else if let Some(report) = &result.request {
        show(report, result.exclusion.as_deref())?;
    } else {
        result.notes.iter().for_each(output::warning);
        output::result(&format!(
            "The rules load: {} in all, of which {} are active.\n",
            result.rules, result.active_rules
        ))?;
    }
    match firewall.mode() {
        EngineMode::Block => {}
        EngineMode::Detect => output::warning(
            "SecRuleEngine is DetectionOnly, so the edge blocks only on hosts that ask it to",
        ),
        EngineMode::Off => output::warning(
            "SecRuleEngine is Off, so the edge runs these rules only on hosts that ask it to",
        ),
    }
    if result.request.is_some_and(|report| report.is_blocked) {
        Err(Failure::failed(""))
    } else {
        Ok(())
    }
}

pub(crate) fn run(Command::Check(mut args): Command) -> Result<(), Failure> {
    let sample = args.take_request()?;
    match InstalledRules::load(&args.rules) {
        Ok(installed) => check(&installed.firewall, sample.as_ref(), &args.format),
        Err(diagnostics) => {
            if args.format.is_json() {
                output::json(&CheckOutput {
                    diagnostics: &diagnostics.0,
                    ..CheckOutput::default()
                })?;
            }
            Err(rules_failure(&diagnostics))
        }
    }
}
