//! `towline token`

use jiff::Timestamp;
use towline_api::v1::{NewToken, Role, Token};
use towline_api::{ClusterName, Group, Period, TokenId, TokenName};
use towline_client::{Client, DEFAULT_TOKEN_TTL, Lifetime};
use towline_runtime::Failure;

use crate::flag_value::FlagError;
use crate::output::{self, Format};

const CREATE_HELP: &str = "\
Examples:
  # For a script that deploys to one cluster, as the group towline:deployers
  towline token create nightly --cluster prod-eu --group deployers --ttl 30d

  # For Prometheus, which reaches no cluster
  towline token create metrics --role viewer --ttl never";

/// Create, list and revoke hub tokens, for scripts, kubeconfigs and configs
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  towline token create nightly --group deployers\n  towline token list\n  towline token revoke 3f9a1c0e5b7d2468"
)]
pub(crate) enum Command {
    /// Create a hub token, and print it; it is shown only once
    #[command(after_help = CREATE_HELP)]
    Create(CreateArgs),
    /// List the hub's tokens and active sessions, without their secrets
    #[command(after_help = "Example:\n  towline token list -o json")]
    List(Format),
    /// Revoke a token or a session, and end its open requests
    #[command(after_help = "Example:\n  towline token revoke 3f9a1c0e5b7d2468")]
    Revoke {
        /// The token's id, from `towline token list` or from the first line of a kubeconfig
        id: TokenId,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("scope").required(true).multiple(true))]
pub(crate) struct CreateArgs {
    /// A name that says what the token is for, shown in the token list and in the audit log
    name: Option<TokenName>,
    /// A cluster that the token can access; may be repeated [default: all clusters with --group, and
    /// otherwise none]
    #[arg(long = "cluster", value_name = "CLUSTER", value_delimiter = ',', group = "scope")]
    clusters: Vec<ClusterName>,
    /// A group for the token, which clusters see as towline:GROUP; may be repeated
    #[arg(long = "group", value_name = "GROUP", value_delimiter = ',', value_parser = Group::from_short, group = "scope")]
    groups: Vec<Group>,
    /// The token's role on the hub itself: viewer or administrator [default: no role]
    #[arg(long, value_parser = role, group = "scope")]
    role: Option<Role>,
    /// How long the token is valid, or "never" [default: 90d]
    #[arg(long, value_name = "DURATION", value_parser = ttl)]
    ttl: Option<Ttl>,
}

#[derive(Clone)]
pub(crate) struct Ttl(pub(crate) Lifetime);

pub(crate) fn ttl(text: &str) -> Result<Ttl, FlagError> {
    match (text != "never").then(|| text.parse::<Period>()).transpose()? {
        Some(ttl) if ttl < Period::from_secs(1) => Err(FlagError::TtlTooShort),
        ttl => Ok(Ttl(ttl)),
    }
}

fn role(text: &str) -> Result<Role, FlagError> {
    serde_json::from_value(text.into()).map_err(|_| FlagError::UnknownRole)
}

pub(crate) async fn run(hub: &Client, command: Command) -> Result<(), Failure> {
    match command {
        Command::Create(CreateArgs { name, clusters, groups, role, ttl }) => {
            let clusters = Some(clusters).filter(|named| !named.is_empty() || groups.is_empty());
            let ttl = ttl.map_or(Some(DEFAULT_TOKEN_TTL), |Ttl(ttl)| ttl);
            let issued = hub.issue_token(&NewToken { name, groups, clusters, role, ttl }).await?;
            let expiry = issued
                .expires
                .map_or("never expires".to_owned(), |at| format!("expires at {at:.0}"));
            output::note(format_args!(
                "Token {} {expiry}. It is shown only now; give it to towline in TOWLINE_TOKEN.",
                issued.token.id
            ));
            output::secret(&format!("{}\n", issued.token.expose()))
        }
        Command::List(format) => format.list(
            &hub.tokens().await?,
            ["ID", "NAME", "GROUPS", "CLUSTERS", "HUB ROLE", "CREATED", "EXPIRES", "MADE BY"],
            row,
        ),
        Command::Revoke { id } => {
            let revoked = hub.revoke_token(id).await?;
            if revoked.role.is_some() && revoked.created_by.is_none() {
                output::note(
                    "That token was made for admin.yaml. For a new one there, run on the hub's machine: towline hub admin-config",
                );
            }
            output::result(&format!("token {id} is revoked\n"))
        }
    }
}

fn row(token: &Token) -> [String; 8] {
    let is_session = token.issuer.is_some();
    [
        token.id.to_string(),
        output::commas(&token.name),
        if is_session { "as granted".to_owned() } else { output::commas(&token.groups) },
        token
            .clusters
            .as_ref()
            .map_or(if is_session { "as granted" } else { "all" }.to_owned(), output::commas),
        output::commas(token.role),
        format!("{:.0}", token.created),
        match token.expires {
            None => "never".to_owned(),
            Some(_) if token.expired(Timestamp::now()).is_some() => "expired".to_owned(),
            Some(at) => format!("{at:.0}"),
        },
        output::commas(&token.created_by),
    ]
}
