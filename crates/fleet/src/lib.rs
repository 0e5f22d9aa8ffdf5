//! One query of many clusters, through a hub and as the caller.
//!
//! [`list`] and [`watch`] run a [`Query`], and say which clusters did not answer. A [`Listing`] holds a list's
//! result in bounded memory, and prints it in one of kubectl's formats. The hub keeps no copy of any object, so
//! each cluster's own RBAC decides what is seen. This crate does not know the terminal.

mod item;
mod list;
mod pace;
mod print;
mod query;
mod request;
mod watch;

pub use item::{CLUSTER_ANNOTATION, Cell, Item};
pub use list::{Found, Report, Unanswered, list};
pub use print::{Format, Listing, PrintOptions, WatchPrinter};
pub use query::{Detail, Namespaces, Query, Target};
pub use watch::{Change, WatchNews, watch};
