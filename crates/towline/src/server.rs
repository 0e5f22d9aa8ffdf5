//! What the hub and the agent do alike as processes.

use std::net::SocketAddr;
use std::pin::Pin;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use tokio::runtime::Builder;
use tokio::sync::oneshot;
use towline_runtime::log::{self, Format, Level};
use towline_runtime::{Failure, Signals, raise_open_file_limit, steady_the_allocator};

#[derive(clap::Args)]
pub(crate) struct Logging {
    /// How much to log, on stderr
    #[arg(long, env = "TOWLINE_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    #[arg(value_parser = PossibleValuesParser::new(["error", "warn", "info", "debug"]).try_map(|name| name.parse::<Level>()))]
    log_level: Level,
    /// The form of the log: lines of text, or a JSON object a line
    #[arg(long, env = "TOWLINE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    #[arg(value_parser = PossibleValuesParser::new(["text", "json"]).map(|name| if name == "json" { Format::Json } else { Format::Text }))]
    log_format: Format,
}

pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let spelt_out = match text.rsplit_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}"),
        Some(("localhost", port)) => format!("127.0.0.1:{port}"),
        _ => text.to_owned(),
    };
    spelt_out.parse().map_err(|_| "write it as 127.0.0.1:8443, [::]:8443 or :8443")
}

pub(crate) type Stop = Pin<Box<dyn Future<Output = ()>>>;

/// The first SIGTERM or SIGINT asks `server` to stop, and a second ends it at once.
pub(crate) fn run(
    logging: &Logging,
    mut runtime: Builder,
    server: impl AsyncFnOnce(Stop) -> Result<(), Failure>,
) -> Result<(), Failure> {
    log::init(logging.log_level, logging.log_format);
    raise_open_file_limit();
    steady_the_allocator();
    // In larger batches, requests pass hub and agent as one convoy, and each waits while the other works.
    runtime.max_io_events_per_tick(16);
    let ended = crate::block_on(runtime, async {
        let mut signals = Signals::catch().map_err(Failure::failed)?;
        let (ask, asked) = oneshot::channel();
        let insist = async {
            signals.next().await;
            let _ = ask.send(());
            signals.next().await;
        };
        tokio::select! {
            result = server(Box::pin(async { asked.await.unwrap_or(()) })) => result,
            () = insist => Err(Failure::failed("a second signal cut the drain short")),
        }
    });
    match (ended, logging.log_format) {
        // Whatever collects the log expects every line to be JSON.
        (Err(failure), Format::Json) => {
            tracing::error!("{}", towline_api::printable(&failure.message, 4000));
            Err(Failure::new(failure.kind, ""))
        }
        (ended, _) => ended,
    }
}
