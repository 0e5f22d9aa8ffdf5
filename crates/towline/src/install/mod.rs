//! `towline install`

mod agent;
mod balancer;
mod edge;
mod edge_integrations;
mod env;
mod flags;
mod hub;
mod report;
mod s3;
mod target;

use towline_runtime::Failure;

pub(crate) use self::report::print_change;
pub(crate) use self::target::TargetArgs;

/// Install or upgrade a hub, an agent, an edge, a balancer or an S3 service in a cluster
#[derive(clap::Subcommand)]
#[command(
    after_help = "Examples:\n  towline install hub --image IMAGE\n  towline install agent --name prod --image IMAGE\n  towline install edge --image IMAGE\n  towline install balancer --pool 192.168.1.240/28 --image IMAGE\n  towline install s3 --image IMAGE"
)]
pub(crate) enum Command {
    /// Install a hub, wait for its address, and write your config for it
    #[command(after_help = hub::HELP)]
    Hub(hub::Args),
    /// Install an agent, register its cluster, and wait until a request passes through the tunnel
    #[command(after_help = agent::HELP)]
    Agent(agent::Args),
    Edge(Box<edge::Args>),
    Balancer(balancer::Args),
    S3(s3::Args),
}

pub(crate) async fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Hub(args) => hub::install(args).await,
        Command::Agent(args) => agent::install(args).await,
        Command::Edge(args) => edge::install(*args).await,
        Command::Balancer(args) => balancer::install(args).await,
        Command::S3(args) => s3::install(args).await,
    }
}
