//! `towline token`

use jiff::Timestamp;
use towline_api::TokenId;
use towline_api::v1::{Role, Token};
use towline_client::Client;
use towline_runtime::Failure;

use crate::output::{self, Format};

/// List and revoke the tokens in kubeconfigs and configs
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:\n  towline token list\n  towline token revoke 3f9a1c0e5b7d2468")]
pub(crate) enum Command {
    /// List the hub's tokens, without their secrets
    #[command(after_help = "Example:\n  towline token list -o json")]
    List(Format),
    /// Revoke a token, and end its open requests
    #[command(after_help = "Example:\n  towline token revoke 3f9a1c0e5b7d2468")]
    Revoke {
        /// From `towline token list`, or the first line of a kubeconfig
        id: TokenId,
    },
}

pub(crate) async fn run(hub: &Client, command: Command) -> Result<(), Failure> {
    match command {
        Command::List(format) => format.list(
            &hub.tokens().await?,
            ["ID", "GROUPS", "CLUSTERS", "HUB ROLE", "CREATED", "EXPIRES"],
            row,
        ),
        Command::Revoke { id } => {
            if hub.revoke_token(id).await?.role.is_some() {
                output::note(
                    "That was an administrator's token. If it is the one in admin.yaml, restart the hub to get a new one there.",
                );
            }
            output::result(&format!("token {id} is revoked\n"))
        }
    }
}

fn row(token: &Token) -> [String; 6] {
    [
        token.id.to_string(),
        output::commas(&token.groups),
        token.clusters.as_ref().map_or("all".to_owned(), output::commas),
        output::commas(token.role.map(|Role::Administrator| "administrator")),
        format!("{:.0}", token.created),
        match token.expires {
            None => "never".to_owned(),
            Some(_) if token.expired(Timestamp::now()).is_some() => "expired".to_owned(),
            Some(at) => format!("{at:.0}"),
        },
    ]
}
