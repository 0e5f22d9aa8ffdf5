//! Responses that outlive their connections: a [`Watch`], and a [`Log`] that is followed.
//!
//! Each is a [`ResumableResponse`] with no I/O, which says what it needs and is told what came of that. A
//! [`Follower`] drives one against any [`Upstream`]. What comes out is what the API server would
//! have sent on one connection that never broke.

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
