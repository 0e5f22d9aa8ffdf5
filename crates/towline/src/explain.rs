//! `towline whoami` and `towline explain`

use std::path::PathBuf;

use towline_api::v1::{
    Caller, ExplainRequest, Explanation, GrantMatch, ReachableCluster, WITHHELD_CLAIM_ADVICE,
};
use towline_api::{Claims, ClusterName, ObjectName, ParseError};
use towline_client::Client;
use towline_runtime::{Failure, FailureKind, files};

use crate::output::{self, Format};

const HELP: &str = "\
Examples:
  # In the job, or after towline login
  towline explain prod-eu

  # With the viewer role: someone else's token, even if it has expired
  towline explain prod-eu --token-file job.jwt

  # Or the claims of a token that does not exist yet
  towline explain prod-eu --issuer gitlab --claim project_path=shop/api --claim ref_protected=false

It exits with 0 if the token is allowed, and with 4 if it is not.";

/// Show your identity at the hub, and the clusters that you can access
#[derive(clap::Args)]
#[command(after_help = "Example:\n  towline whoami -o json")]
pub(crate) struct WhoamiArgs {
    #[command(flatten)]
    format: Format,
}

/// Show which Grants match a token, and which claims keep the other Grants from matching
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// Also check whether the Grants give access to this cluster
    cluster: Option<ClusterName>,
    /// A file with an ID token to check, or - for stdin [default: your own token]
    #[arg(long, value_name = "FILE", conflicts_with = "issuer")]
    token_file: Option<PathBuf>,
    /// The Issuer that the claims in --claim come from
    #[arg(long, value_name = "NAME", requires = "claims")]
    issuer: Option<ObjectName>,
    /// A claim to check instead of a token; may be repeated, also with the same name
    #[arg(long = "claim", value_name = "NAME=VALUE", requires = "issuer", value_parser = claim)]
    claims: Vec<(String, String)>,
    #[command(flatten)]
    format: Format,
}

fn claim(text: &str) -> Result<(String, String), ParseError> {
    let (name, value) =
        text.split_once('=').ok_or_else(|| ParseError::new("write it as NAME=VALUE"))?;
    Ok((name.to_owned(), value.to_owned()))
}

pub(crate) fn print_caller(
    Caller { actor, role, expires, clusters, .. }: &Caller,
) -> Result<(), Failure> {
    let fields = [
        ("user", output::commas(&actor.user)),
        ("alias", output::commas(&actor.alias)),
        ("project", output::commas(&actor.project)),
        ("ref", output::commas(&actor.git_ref)),
        ("job", output::commas(&actor.job)),
        ("token id", output::commas(actor.token)),
        ("hub role", role.map_or("none".to_owned(), |role| role.to_string())),
        ("expires", expires.map_or("never".to_owned(), |at| format!("{at:.0}"))),
    ];
    let lines = fields
        .iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{:10}{value}", format!("{name}:")));
    output::lines(lines.chain([String::new()]))?;
    let row = |cluster: &ReachableCluster| {
        [
            cluster.name.to_string(),
            output::commas(&cluster.groups),
            output::commas(&cluster.namespace),
            output::commas(&cluster.grants),
        ]
    };
    output::table(clusters, ["CLUSTER", "GROUPS", "NAMESPACE", "GRANTS"], row)
}

pub(crate) async fn whoami(hub: &Client, WhoamiArgs { format }: WhoamiArgs) -> Result<(), Failure> {
    let me = hub.whoami().await?;
    if format.is_json() { output::json(&me) } else { print_caller(&me) }
}

fn grant_lines(
    GrantMatch { grant, mismatches, clusters, selects_cluster, groups, role, needs_approval }: &GrantMatch,
) -> Vec<String> {
    let clusters = clusters.as_deref().unwrap_or("none");
    let mut reasons: Vec<String> =
        mismatches.iter().map(|mismatch| format!("  {mismatch}")).collect();
    reasons.extend(
        (*selects_cluster == Some(false))
            .then(|| format!("  it is for other clusters ({clusters})")),
    );
    let role = role.map(|role| format!(", hub role {role}")).unwrap_or_default();
    let head = match reasons.is_empty() {
        true if *needs_approval => format!(
            "grant \"{grant}\" holds only after approval; to ask, run: towline access request {grant} --reason TEXT"
        ),
        true => format!(
            "grant \"{grant}\" matches: clusters ({clusters}), groups [{}]{role}",
            output::commas(groups)
        ),
        false => format!("grant \"{grant}\" does not match:"),
    };
    [vec![head], reasons].concat()
}

fn claim_lines(explanation: &Explanation) -> Vec<String> {
    let title = explanation.claims.iter().next().map(|_| "claims:".to_owned());
    title
        .into_iter()
        .chain(
            explanation
                .claims
                .iter()
                .map(|(name, values)| format!("  {name}: {}", values.join(", "))),
        )
        .collect()
}

fn all_grant_lines(explanation: &Explanation) -> Vec<String> {
    let mut lines: Vec<String> = explanation.grants.iter().flat_map(grant_lines).collect();
    let own = |claim: &String| match explanation.claims.all(claim) {
        [] if explanation.claims.is_withheld(claim) => {
            format!("{claim} is missing: {WITHHELD_CLAIM_ADVICE}")
        }
        [] => format!("the token has no claim {claim}"),
        values => format!("{claim} is \"{}\"", values.join(", ")),
    };
    let failing: Vec<String> = explanation.failing_elsewhere.iter().map(own).collect();
    match &explanation.issuer {
        _ if !failing.is_empty() => lines.push(format!(
            "grants that you are not shown do not match, since {}",
            failing.join(" and ")
        )),
        Some(issuer) if lines.is_empty() => {
            lines.push(format!("issuer \"{issuer}\" has no grants"))
        }
        _ => {}
    }
    lines
}

/// Prints on stderr why each Grant does not match, ahead of an error that says only that the caller is
/// refused.
pub(crate) async fn print_grant_mismatches(hub: &Client, request: ExplainRequest) {
    hub.explain(&request).await.iter().flat_map(all_grant_lines).for_each(output::note);
}

/// Prints the claims and Grants of a refused login, and returns the failure that the command ends with.
pub(crate) async fn refused_login(token_client: &Client) -> Option<Failure> {
    let explanation = token_client.explain(&ExplainRequest::default()).await.ok()?;
    claim_lines(&explanation)
        .into_iter()
        .chain(all_grant_lines(&explanation))
        .for_each(output::note);
    Some(Failure::access(format!(
        "no grant lets {} in; show the lines above to the hub's administrator",
        explanation.user?
    )))
}

pub(crate) async fn run(hub: &Client, args: Args) -> Result<(), Failure> {
    let read = |path: &PathBuf| {
        files::read_input(path, 1)?.parse().map_err(|problem| files::Error::content(path, problem))
    };
    let mut claims = Claims::default();
    args.claims
        .into_iter()
        .try_for_each(|(name, value)| claims.add(&name, value))
        .map_err(Failure::input)?;
    let request = ExplainRequest {
        token: args.token_file.as_ref().map(read).transpose()?,
        claims: args.issuer.is_some().then_some(claims),
        issuer: args.issuer,
        cluster: args.cluster,
    };
    let explanation = hub.explain(&request).await?;
    if args.format.is_json() {
        output::json(&explanation)?;
    } else {
        let user = explanation.user.iter().map(|user| format!("user: {user}"));
        let place =
            request.cluster.map(|name| format!(" at cluster \"{name}\"")).unwrap_or_default();
        let end = match (explanation.allowed, &explanation.problem) {
            (true, _) if place.is_empty() => "allowed".to_owned(),
            (true, _) => format!("allowed{place}, where its RBAC decides the rest"),
            (false, Some(problem)) => format!("refused: {problem}"),
            (false, None) => format!("refused{place}: no grant matches"),
        };
        output::lines(
            user.chain(claim_lines(&explanation)).chain(all_grant_lines(&explanation)).chain([end]),
        )?;
    }
    if explanation.allowed { Ok(()) } else { Err(Failure::new(FailureKind::Access, "")) }
}
