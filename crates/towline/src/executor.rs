//! Starts the tokio runtime on which a command runs.

use futures_util::future::LocalBoxFuture;
use towline_client::{Client, Settings};
use towline_runtime::Failure;

/// Runs a command with a client of the hub that the environment or the config names.
pub(crate) fn with_hub(
    command: impl AsyncFnOnce(&Client) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let client = Client::new(Settings::from_env()?);
    on_one_thread(command(&client))
}

/// Runs a command on a single-threaded runtime.
pub(crate) fn on_one_thread(
    work: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    block_on(tokio::runtime::Builder::new_current_thread(), Box::pin(work))
}

/// Runs a command on the runtime that `builder` describes.
pub(crate) fn block_on(
    mut builder: tokio::runtime::Builder,
    work: LocalBoxFuture<'_, Result<(), Failure>>,
) -> Result<(), Failure> {
    let runtime = builder.enable_all().build().map_err(Failure::failed)?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}
