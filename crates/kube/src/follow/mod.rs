//! Responses that outlive their connections: a [`Watch`], and a followed [`Log`].
//!
//! Each is a [`ResumableResponse`], which does no I/O: it names its next step, and is given the outcome. A
//! [`Follower`] drives it against any [`Upstream`]. The output is what the API server would have sent on one
//! connection that never broke.

mod follower;
mod log;
mod machine;
mod query;
mod watch;
mod wire;

pub use follower::{Chunk, FirstResponse, Follower, OutageLimits, Upstream, UpstreamError};
pub use log::Log;
pub use machine::{
    BreakCause, Interrupted, NextStep, PageOutcome, ResumableResponse, UpstreamRequest,
};
pub use watch::Watch;
