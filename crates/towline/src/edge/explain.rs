//! `towline edge explain`

use std::net::IpAddr;
use std::path::PathBuf;

use http::{HeaderName, HeaderValue, Method, Request, Uri};
use towline_edge::{ExplainOptions, ExplainedStep, Explanation, InstalledRules, Networks, Outcome};
use towline_runtime::Failure;

use super::source::Source;
use crate::output::{self, Format};

const HELP: &str = "\
Examples:
  towline edge explain https://shop.example.com/admin --client 198.51.100.7
  towline edge explain https://shop.example.com/api -X OPTIONS -H 'Origin: https://app.example.com' -f k8s/

No request is sent. A step that needs a running edge, such as an auth server, is named and not run.";

/// Show which route, guards and rewrites a request would meet
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// The request's URL, which starts with http:// or https://
    url: String,
    /// The request's method
    #[arg(short = 'X', long, default_value = "GET")]
    method: Method,
    /// A header of the request; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// The address that the request comes from
    #[arg(long, value_name = "ADDRESS", default_value = "203.0.113.1")]
    client: IpAddr,
    /// The networks of proxies that the edge trusts to report the client's address [default: none]
    #[arg(long, value_name = "CIDR,...")]
    trusted_proxies: Option<Networks>,
    /// The firewall's rules, as you pass them to the edge: SecLang files or directories, loaded in order
    #[arg(long, value_name = "PATH", num_args = 1.., value_delimiter = ',')]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    format: Format,
}

impl Args {
    fn head(&self) -> Result<http::request::Parts, Failure> {
        let url = self.url.split('#').next().unwrap_or_default().parse::<Uri>().ok();
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let (mut head, ()) = Request::new(()).into_parts();
        head.uri = url.ok_or_else(|| {
            Failure::input("the URL must start with http:// or https://, and be percent-encoded")
        })?;
        head.method = self.method.clone();
        for (line, number) in self.headers.iter().zip(1..) {
            let header = line.split_once(':').and_then(|(name, value)| {
                Some((name.parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
            });
            // The header is not quoted, since it may be a credential.
            let (name, value) = header
                .ok_or_else(|| Failure::input(format!("write header {number} as NAME: VALUE")))?;
            if name == http::header::HOST {
                return Err(Failure::input("write the host in the URL, and not in a header"));
            }
            head.headers.append(name, value);
        }
        Ok(head)
    }
}

fn lines(Explanation { route, findings, steps, outcome }: &Explanation) -> Vec<String> {
    let mut lines = Vec::from_iter(route.iter().map(|route| format!("route:   {route}")));
    lines.extend(findings.iter().map(|finding| format!("warning: {}", finding.message)));
    let mut is_reached = true;
    let mut is_certain = true;
    for ExplainedStep { step, answers, undecided } in steps {
        let verdict = match answers {
            Some(status) if is_reached => format!(" (answers {status})"),
            _ if !is_reached => " (not reached)".to_owned(),
            _ if *undecided => " (decided when the request comes)".to_owned(),
            _ => String::new(),
        };
        lines.push(format!("step:    {step}{verdict}"));
        is_certain &= !undecided || !is_reached;
        is_reached &= answers.is_none();
    }
    let result = match outcome {
        Outcome::Answer { status, location: Some(location), .. } => {
            format!("the edge redirects with {status} to {location}")
        }
        Outcome::Answer { status, cause, .. } => format!("the edge answers {status}: {cause}"),
        Outcome::Backend { services, host, target } => {
            format!("{} gets {target} for the host {host}", services.join(" or "))
        }
        Outcome::Passthrough { services } if services.is_empty() => {
            "the edge closes the connection".to_owned()
        }
        Outcome::Passthrough { services } => {
            format!("{} gets the TLS connection", services.join(" or "))
        }
    };
    let doubt = match outcome {
        _ if is_certain => "",
        Outcome::Answer { .. } => ", unless an undecided step answers first",
        _ => ", if the undecided steps let it pass",
    };
    lines.push(format!("result:  {result}{doubt}"));
    lines
}

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let options = ExplainOptions {
        head: args.head()?,
        client: args.client.to_canonical(),
        trusted_proxies: args.trusted_proxies.clone().unwrap_or_default(),
        rules: InstalledRules::load_if_given(&args.rules)?,
    };
    let explanation = args.source.read().await?.explain(options);
    if args.format.is_json() {
        output::json(&explanation)
    } else {
        output::lines(lines(&explanation).into_iter())
    }
}
