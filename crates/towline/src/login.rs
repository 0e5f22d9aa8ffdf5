//! `towline login` and `towline logout`

use std::process::{Command, Stdio};

use jiff::Timestamp;
use towline_api::v1::Token;
use towline_api::{HubUrl, ObjectName, Period, WebUrl};
use towline_client::{Client, Error, Login};
use towline_oidc::login;
use towline_runtime::{Failure, FailureKind, env_var};

use crate::{explain, kubeconfig, output};

const HELP: &str = "\
Examples:
  towline login https://hub.example.com

  # Over SSH, with a browser on any other machine
  towline login https://hub.example.com --device

  # For a hub with a certificate from its own CA
  TOWLINE_CA=ca.crt towline login https://hub.example.com:8443

Environment:
  TOWLINE_CONFIG   where the session is kept [default: ~/.config/towline/config.yaml]
  BROWSER          the program that opens the provider's page [default: xdg-open]";

/// Log in to a hub through your organisation's OpenID Connect provider
#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Args {
    /// The hub's URL [default: TOWLINE_URL, or the URL of the last login]
    url: Option<HubUrl>,
    /// The Issuer to log in through, if the hub offers several
    #[arg(long, value_name = "NAME")]
    issuer: Option<ObjectName>,
    /// Show a code to enter in a browser on any machine, instead of opening a browser here
    #[arg(long)]
    device: bool,
    /// Print the URL to open on this machine, instead of starting a browser
    #[arg(long, conflicts_with = "device")]
    no_browser: bool,
    /// End the session after this long, if that is sooner than the Issuer's limit
    #[arg(long, value_name = "DURATION")]
    ttl: Option<Period>,
    /// How long to wait for you to log in
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    timeout: Period,
}

fn open_browser(url: &WebUrl) {
    let program = env_var("BROWSER").unwrap_or_else(|| "xdg-open".to_owned());
    // The browser outlives this process.
    if let Err(error) = Command::new(&program)
        .arg(url.as_str())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
    {
        output::note(format_args!(
            "Cannot start {program}: {error}. With no browser on this machine, use --device."
        ));
    }
}

pub(crate) async fn run(args: Args) -> Result<(), Failure> {
    let login = Login::begin(args.url, args.issuer).await?;
    let provider = login::LoginClient::discover(&login.issuer).await?;
    let token = async {
        if args.device {
            return provider
                .by_device(|url, code| {
                    output::note(format_args!(
                        "To log in, open {url} and enter or confirm the code {code}"
                    ))
                })
                .await;
        }
        let show = |url: &WebUrl| {
            output::note(format_args!("To log in, open {url}"));
            if !args.no_browser {
                open_browser(url);
            }
        };
        provider.by_browser(show).await
    };
    let timed_out = |_| {
        Failure::new(FailureKind::TimedOut, format!("nobody logged in within {}", args.timeout))
    };
    let token_client = login.client_with_token(
        tokio::time::timeout(args.timeout.duration(), token).await.map_err(timed_out)??,
    );
    let hub = match login.finish(&token_client, args.ttl).await {
        Err(Error::Refused(status)) if status.code == 403 => {
            // The token is not stored, so this is the only chance to show its claims.
            return Err(explain::refused_login(&token_client)
                .await
                .unwrap_or_else(|| Failure::access(status)));
        }
        other => other?,
    };
    explain::print_caller(&hub.whoami().await?)?;
    output::note(format_args!(
        "The session is in {}. For kubectl, run once: towline kubeconfig --write --exec",
        login.config.display()
    ));
    Ok(())
}

/// Warns about the tokens that an administrator created, because they outlive the administrator's login.
async fn warn_of_remaining_tokens(hub: &Client) -> Option<()> {
    let me = hub.whoami().await.ok().filter(|me| me.role.is_some() && me.issuer.is_some())?;
    let remains = |token: &&Token| {
        token.issuer.is_none()
            && token.created_by == me.actor.user
            && token.expired(Timestamp::now()).is_none()
    };
    let ids = output::commas(hub.tokens().await.ok()?.iter().filter(remains).map(|token| token.id));
    (!ids.is_empty()).then(|| {
        output::warning(format_args!(
            "these tokens that you made go on working, until towline token revoke: {ids}"
        ))
    })
}

pub(crate) async fn logout(hub: &Client) -> Result<(), Failure> {
    let sessions = hub.sessions(&kubeconfig::default_path().unwrap_or_default())?;
    if sessions.is_empty() {
        return output::result("this job's kubeconfig holds no session\n");
    }
    for token_client in sessions {
        warn_of_remaining_tokens(&token_client).await;
        match token_client.logout().await {
            Err(Error::Refused(status)) if status.code == 401 => {
                output::result("the session had already ended\n")?
            }
            ended => output::result(&format!("session {} is ended\n", ended?.id))?,
        }
    }
    Ok(())
}
