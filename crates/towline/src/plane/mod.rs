//! `towline plane`

mod command;
mod components;
mod confirm;
mod flags;
mod join;
mod moment;
mod operations;
pub(crate) mod progress;

use towline_runtime::Failure;

pub(crate) use self::command::Command;
pub(crate) use self::confirm::confirm;
use crate::executor;

pub(crate) fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Component(component) => components::run(component),
        other => executor::with_hub(async |hub| operations::run(hub, other).await),
    }
}
