//! `towline s3`

mod bucket;
mod class;
mod doctor;
mod keep_index;
mod key;
mod serve;
mod status;
mod store;

use std::path::PathBuf;
use std::time::Duration;

use towline_api::Period;
use towline_runtime::{Failure, FailureKind, env_var};
use towline_s3::Client;
use towline_s3::admin::{Call, Environment, Status};

pub(crate) use self::serve::{ServeArgs, store_specs};
use crate::executor::on_one_thread;
use crate::output;

const HELP: &str = "\
Examples:
  towline s3 serve --data-dir s3 &
  set -a; . s3/admin.env; set +a
  towline s3 bucket create photos --max-size 100Gi
  towline s3 key create app --write photos > app.env
  aws s3 sync ~/Pictures s3://photos

Commands other than serve and rebuild call a running service with an administrator's key. They find both in
--env-file, in --data-dir, or in AWS_ENDPOINT_URL, AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_CA_BUNDLE.";

const POLL_INTERVAL: Duration = Duration::from_millis(300);

/// Run and manage an S3 service over folders and clouds
#[derive(clap::Subcommand)]
#[command(after_help = HELP)]
pub(crate) enum Command {
    Serve(Box<ServeArgs>),
    Rebuild(Box<serve::RebuildArgs>),
    Status(status::Args),
    Doctor(doctor::Args),
    Bucket(bucket::Args),
    Key(key::Args),
    Store(store::Args),
    Class(class::Args),
    Scrub(status::ScrubArgs),
    KeepIndex(keep_index::Args),
}

/// The flags that say which service to call.
#[derive(clap::Args)]
pub(crate) struct Service {
    /// The service's data directory, whose admin.env is used [default: the AWS_* variables]
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
    /// A copy of admin.env, or a file like it with another administrator's key
    #[arg(long, value_name = "FILE", global = true)]
    env_file: Option<PathBuf>,
}

impl Service {
    fn client(&self) -> Result<Client, Failure> {
        Client::new(match (&self.env_file, &self.data_dir) {
            (Some(file), _) => Environment::from_file(file)?,
            (None, Some(data_dir)) => Environment::of_data_dir(data_dir)?,
            (None, None)
                if env_var("AWS_ENDPOINT_URL").or(env_var("AWS_ENDPOINT_URL_S3")).is_none() =>
            {
                return Err(Failure::input(
                    "name the service with --data-dir or --env-file, or set the variables of its admin.env",
                ));
            }
            (None, None) => Environment::from_variables()?,
        })
    }
}

/// The flags of a command whose work goes on in the service.
#[derive(clap::Args)]
struct Waiting {
    /// Wait until the service has finished, and show its progress
    #[arg(long)]
    wait: bool,
    /// How long --wait waits
    #[arg(long, value_name = "DURATION", default_value = "24h")]
    timeout: Period,
}

impl Waiting {
    /// With `--wait`, asks for the status until `progress` has nothing more to say, and returns that status.
    async fn until_done(
        &self,
        client: &Client,
        progress: impl Fn(&Status) -> Result<Option<String>, Failure>,
    ) -> Result<Option<Status>, Failure> {
        if !self.wait {
            return Ok(None);
        }
        let mut shown = String::new();
        let follow = async {
            loop {
                let status = client.ask(&Call::Status).await?;
                let Some(line) = progress(&status)? else { return Ok(Some(status)) };
                if status.is_forked {
                    status::check_problems(&status)?;
                }
                if line != shown {
                    output::note(&line);
                    shown = line;
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        let timed_out = || {
            Failure::new(
                FailureKind::TimedOut,
                format!(
                    "not done within {}; it goes on, and `towline s3 status` shows it",
                    self.timeout
                ),
            )
        };
        tokio::time::timeout(self.timeout.duration(), follow)
            .await
            .unwrap_or_else(|_| Err(timed_out()))
    }
}

fn say(line: impl ToString) -> Result<(), Failure> {
    output::lines([line.to_string()].into_iter())
}

pub(crate) fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Serve(args) => serve::serve(*args),
        Command::Rebuild(args) => serve::rebuild(*args),
        Command::Status(args) => on_one_thread(status::run(args)),
        Command::Doctor(args) => on_one_thread(doctor::run(args)),
        Command::Bucket(args) => on_one_thread(bucket::run(args)),
        Command::Key(args) => on_one_thread(key::run(args)),
        Command::Store(args) => on_one_thread(store::run(args)),
        Command::Class(args) => on_one_thread(class::run(args)),
        Command::Scrub(args) => on_one_thread(status::scrub(args)),
        Command::KeepIndex(args) => on_one_thread(keep_index::run(args)),
    }
}
