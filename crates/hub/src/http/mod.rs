//! The hub's listeners, and the routes that lead from a request to the part that answers it.

mod anonymous;
mod api;
mod apps;
mod codec;
mod connect;
mod listener;
mod monitor;
mod page;
mod response;
mod router;

pub(crate) use self::listener::accept_callers;
