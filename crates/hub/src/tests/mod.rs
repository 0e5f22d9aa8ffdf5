//! Tests of a whole hub in this process, with a real SQLite store and a real listener on loopback.
//!
//! No controller's loop runs and no agent links, so each test sees only what its own requests did.

mod audit;
mod enrolment;
mod fixture;
mod page;
mod permissions;
mod planes;
mod registry;
mod rollouts;
mod tokens;
