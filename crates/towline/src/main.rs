//! The `towline` binary. It parses flags, calls the other crates, and prints their results.

mod access;
mod addon;
mod agent;
mod audit;
mod balancer;
mod cluster;
mod connection;
mod diff;
mod doctor;
mod edge;
mod environment;
mod executor;
mod explain;
mod extension;
mod flag_value;
mod fleet;
mod forward;
mod hub;
mod install;
mod kubeconfig;
mod login;
mod node;
mod objects;
mod output;
mod plane;
mod ready;
mod rolebinding;
mod rollout;
mod s3;
mod server;
mod session;
mod status;
mod storage;
mod sync;
mod token;
mod uninstall;
mod upgrade;
mod waf;
mod wait;
mod worker;

use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};
use towline_api::redact_tokens;
use towline_runtime::{Failure, FailureKind};

use self::executor::{on_one_thread, with_hub};

const HELP: &str = "\
Examples:
  towline install hub --image IMAGE                   # in a cluster
  towline install agent --name prod --image IMAGE     # in each cluster

  towline hub --data-dir hub --url https://hub.example.com:8443
  export TOWLINE_CONFIG=hub/admin.yaml
  towline cluster add prod                            # prints a join token
  TOWLINE_JOIN=TOKEN towline agent --data-dir agent   # beside the cluster
  towline kubeconfig prod > prod.yaml
  kubectl --kubeconfig prod.yaml get pods
  towline fleet get pods -A                           # every cluster at once
  towline wait --kubeconfig prod.yaml deployment/web
  towline addon apply --kubeconfig prod.yaml web -f k8s/ --wait
  towline plane create dev                            # a cluster that the hub runs
  towline edge check                                  # before an ingress controller is replaced
  towline s3 serve --data-dir s3                      # buckets on any disk or cloud

Environment, for commands that talk to a hub:
  TOWLINE_CONFIG       the config file [default: ~/.config/towline/config.yaml]
  TOWLINE_URL          the hub's URL, in place of the config's; all that a GitLab or GitHub job needs
  TOWLINE_TOKEN        a hub token or an ID token, in place of the config's
  TOWLINE_TOKEN_FILE   a file that holds one
  TOWLINE_CA           another CA to trust: a PEM file, or PEM text

Exit codes: 0 done, 1 failed, 2 bad usage or input, 3 timed out, 4 unreachable or not allowed";

/// Reach Kubernetes clusters that sit behind firewalls
#[derive(Parser)]
#[command(name = "towline", version, after_help = HELP, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(subcommand)]
    Install(Box<install::Command>),
    Uninstall(uninstall::Args),
    Upgrade(upgrade::Args),
    Status(status::Args),
    Doctor(doctor::Args),
    Hub(Box<hub::Command>),
    Agent(agent::Args),
    Balancer(balancer::Command),
    #[command(subcommand)]
    Cluster(cluster::Command),
    Kubeconfig(kubeconfig::Args),
    #[command(subcommand)]
    Fleet(Box<fleet::Command>),
    Forward(forward::Args),
    #[command(subcommand)]
    Access(access::Command),
    #[command(subcommand)]
    Session(session::Command),
    #[command(subcommand)]
    Environment(environment::Command),
    Wait(Box<wait::Args>),
    Ready(ready::Args),
    #[command(subcommand)]
    Addon(Box<addon::Command>),
    #[command(subcommand)]
    Plane(Box<plane::Command>),
    Edge(Box<edge::Command>),
    #[command(subcommand)]
    Waf(waf::Command),
    #[command(subcommand)]
    S3(Box<s3::Command>),
    #[command(subcommand)]
    Node(Box<node::Command>),
    Worker(worker::Args),
    #[command(subcommand)]
    Extension(extension::Command),
    Login(login::Args),
    /// End your login's session or, in a CI job, the session in the job's kubeconfig
    #[command(after_help = "Example:\n  towline logout")]
    Logout,
    Whoami(explain::WhoamiArgs),
    Explain(explain::Args),
    Apply(objects::ApplyArgs),
    Diff(diff::Args),
    Get(objects::GetArgs),
    Delete(objects::DeleteArgs),
    #[command(subcommand)]
    History(rollout::HistoryCommand),
    #[command(subcommand)]
    Rollback(rollout::RollbackCommand),
    #[command(subcommand)]
    Approve(rollout::ApproveCommand),
    Sync(sync::SyncArgs),
    /// Stop an Addon's agents from changing anything, or a Repository from taking commits
    #[command(
        after_help = "Examples:\n  towline suspend addon dashboard\n  towline suspend repository fleet"
    )]
    Suspend(sync::SuspendArgs),
    /// Let a suspended Addon or Repository go on
    #[command(after_help = "Example:\n  towline resume addon dashboard")]
    Resume(sync::SuspendArgs),
    Rolebinding(rolebinding::Args),
    #[command(subcommand)]
    Token(token::Command),
    Audit(Box<audit::Args>),
    Credential(kubeconfig::CredentialArgs),
    Schema(objects::SchemaArgs),
    /// Print a completion script for a shell
    #[command(
        after_help = "Examples:\n  source <(towline completions bash)\n  towline completions fish > ~/.config/fish/completions/towline.fish"
    )]
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
}

/// Treats an empty environment variable as unset, because deployment templates leave variables empty.
///
/// An empty list of allowed groups stays an error, because an unset list would allow every group.
fn ignore_if_empty(flag: Arg) -> Arg {
    let is_empty = flag.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    if is_empty && flag.get_id() != "allow_groups" { flag.env(None) } else { flag }
}

fn parse() -> Result<Cli, clap::Error> {
    fn lenient(command: clap::Command) -> clap::Command {
        command.mut_args(ignore_if_empty).mut_subcommands(lenient)
    }
    Cli::from_arg_matches(&lenient(Cli::command()).try_get_matches()?)
}

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    towline_libc::look_up_names_without_modules();
    let cli = match parse() {
        Ok(cli) => cli,
        Err(error)
            if error.kind() == ErrorKind::ArgumentConflict
                && error.get(ContextKind::InvalidSubcommand).is_some() =>
        {
            output::note(
                "error: flags go after the subcommand, as in `towline hub backup --data-dir DIR FILE` and `towline edge check -f FILE`",
            );
            return ExitCode::from(FailureKind::Input as u8);
        }
        Err(error) if redact_tokens(&error.to_string()) == error.to_string() => error.exit(),
        Err(error) => {
            output::note(error.to_string().lines().next().unwrap_or_default());
            output::note("No argument takes a token: it goes in TOWLINE_JOIN or TOWLINE_TOKEN.");
            return ExitCode::from(FailureKind::Input as u8);
        }
    };
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            // A failure without a message has already been reported.
            if !failure.message.is_empty() {
                output::note(format_args!("error: {failure}"));
            }
            failure.excerpt.iter().for_each(|line| output::note(format_args!("  {line}")));
            ExitCode::from(failure.kind as u8)
        }
    }
}

fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Hub(command) => hub::run(*command),
        Command::Agent(args) => agent::run(args),
        Command::Balancer(args) => balancer::run(args),
        Command::Cluster(command) => with_hub(async |hub| cluster::run(hub, command).await),
        Command::Kubeconfig(args) => with_hub(async |hub| kubeconfig::run(hub, args).await),
        Command::Fleet(command) => fleet::run(*command),
        Command::Forward(args) => on_one_thread(forward::run(args)),
        Command::Access(command) => with_hub(async |hub| access::run(hub, command).await),
        Command::Session(command) => with_hub(async |hub| session::run(hub, command).await),
        Command::Environment(command) => with_hub(async |hub| environment::run(hub, command).await),
        Command::Token(command) => with_hub(async |hub| token::run(hub, command).await),
        Command::Install(command) => on_one_thread(install::run(*command)),
        Command::Uninstall(args) => on_one_thread(uninstall::run(args)),
        Command::Upgrade(args) => with_hub(async |hub| upgrade::run(hub, args).await),
        Command::Status(args) => on_one_thread(status::run(args)),
        Command::Doctor(args) => on_one_thread(doctor::run(args)),
        Command::Wait(args) => on_one_thread(wait::run(*args)),
        Command::Ready(args) => ready::run(args),
        Command::Addon(command) => addon::run(*command),
        Command::Plane(command) => plane::run(*command),
        Command::Edge(command) => edge::run(*command),
        Command::Waf(command) => waf::run(command),
        Command::S3(command) => s3::run(*command),
        Command::Node(command) => node::run(*command),
        Command::Worker(args) => worker::run(args),
        Command::Extension(command) => extension::run(command),
        Command::Login(args) => on_one_thread(login::run(args)),
        Command::Logout => with_hub(async |hub| login::logout(hub).await),
        Command::Whoami(args) => with_hub(async |hub| explain::whoami(hub, args).await),
        Command::Explain(args) => with_hub(async |hub| explain::run(hub, args).await),
        Command::Apply(args) => with_hub(async |hub| objects::apply(hub, args).await),
        Command::Diff(args) => with_hub(async |hub| diff::run(hub, args).await),
        Command::Sync(args) => with_hub(async |hub| sync::sync(hub, args).await),
        Command::Suspend(args) => with_hub(async |hub| sync::suspend(hub, args, true).await),
        Command::Resume(args) => with_hub(async |hub| sync::suspend(hub, args, false).await),
        Command::Get(args) => with_hub(async |hub| objects::get(hub, args).await),
        Command::Delete(args) => with_hub(async |hub| objects::delete(hub, args).await),
        Command::History(command) => with_hub(async |hub| rollout::history(hub, command).await),
        Command::Rollback(command) => with_hub(async |hub| rollout::roll_back(hub, command).await),
        Command::Approve(command) => with_hub(async |hub| rollout::approve(hub, command).await),
        Command::Rolebinding(args) => with_hub(async |hub| rolebinding::run(hub, args).await),
        Command::Audit(args) => with_hub(async |hub| audit::run(hub, *args).await),
        Command::Credential(args) => on_one_thread(kubeconfig::credential(args)),
        Command::Schema(args) => objects::schema(args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "towline", &mut script);
            output::result(&String::from_utf8_lossy(&script))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_shows_an_example() {
        fn check(command: &clap::Command) {
            assert!(
                command.get_after_help().is_some_and(|help| help.to_string().contains("Example")),
                "{command}"
            );
            command.get_subcommands().for_each(check);
        }
        Cli::command().debug_assert();
        check(&Cli::command());
    }

    #[test]
    fn every_visible_command_and_argument_has_help() {
        fn check(command: &clap::Command) {
            assert!(command.get_about().is_some(), "{command}");
            for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
                assert!(argument.get_help().is_some(), "{command}: {}", argument.get_id());
            }
            command.get_subcommands().filter(|command| !command.is_hide_set()).for_each(check);
        }
        check(&Cli::command());
    }

    #[test]
    fn every_flag_of_a_server_has_a_variable_of_its_name() {
        for server in ["hub", "agent", "edge", "balancer", "worker", "s3 serve"] {
            let root = Cli::command();
            let command =
                server.split(' ').fold(&root, |up, name| up.find_subcommand(name).unwrap());
            for flag in command.get_arguments() {
                let expected = format!(
                    "TOWLINE_{}",
                    flag.get_long().unwrap().to_uppercase().replace('-', "_")
                );
                assert_eq!(flag.get_env(), Some(expected.as_ref()));
            }
        }
    }
}
