//! Runs a long-lived process, such as the hub or the agent: its logging, its runtime and its signals.

use std::net::SocketAddr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use futures_util::future::LocalBoxFuture;
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use towline_runtime::log::{self, Format, Level};
use towline_runtime::{Failure, Signals, raise_malloc_trim_threshold, raise_open_file_limit};

use crate::executor;
use crate::flag_value::FlagError;

#[derive(clap::Args)]
pub(crate) struct Logging {
    /// The lowest level of the messages that are logged on stderr
    #[arg(long, env = "TOWLINE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    #[arg(value_parser = PossibleValuesParser::new(["error", "warn", "info", "debug"]).try_map(|name| name.parse::<Level>()))]
    log_level: Level,
    /// The format of the log: lines of text, or one JSON object on each line
    #[arg(long, env = "TOWLINE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    #[arg(value_parser = PossibleValuesParser::new(["text", "json"]).map(|name| if name == "json" { Format::Json } else { Format::Text }))]
    log_format: Format,
}

pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, FlagError> {
    let expanded = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    expanded.parse().map_err(|_| FlagError::ListenAddress)
}

pub(crate) type Shutdown = LocalBoxFuture<'static, ()>;

/// Runs `server` until it ends. The first SIGTERM or SIGINT asks it to stop, and a second signal ends it
/// at once.
pub(crate) fn run(
    logging: &Logging,
    mut runtime: Builder,
    server: impl AsyncFnOnce(Shutdown) -> Result<(), Failure>,
) -> Result<(), Failure> {
    log::init(logging.log_level, logging.log_format);
    raise_open_file_limit();
    raise_malloc_trim_threshold();
    // With larger batches, requests pass through the hub and the agent as one convoy, and each process
    // waits while the other works.
    runtime.max_io_events_per_tick(16);
    let result = executor::block_on(
        runtime,
        Box::pin(async {
            let mut signals = Signals::catch().map_err(Failure::failed)?;
            let (request_shutdown, shutdown_requested) = oneshot::channel();
            let second_signal = async {
                signals.next().await;
                let _ = request_shutdown.send(());
                signals.next().await;
            };
            tokio::select! {
                result = server(Box::pin(async { shutdown_requested.await.unwrap_or(()) })) => result,
                () = second_signal => Err(Failure::failed("a second signal cut the drain short")),
            }
        }),
    );
    match (result, logging.log_format) {
        // Whatever collects the log expects every line to be JSON.
        (Err(failure), Format::Json) => {
            tracing::error!("{}", towline_api::printable(&failure.message, 4000));
            Err(Failure::new(failure.kind, ""))
        }
        (result, _) => result,
    }
}
