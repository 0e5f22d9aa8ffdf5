//! Recorded sessions, as asciicast files of version 2.
//!
//! A [`CastWriter`] turns a session's output into lines, and [`seal_part`] encrypts them for a store. A
//! [`CastEvent`] is one such line read back, and a [`Sanitizer`] makes its output safe to show. This crate
//! does no I/O.

mod cast;
mod part;
mod sanitizer;

pub use cast::{CastEvent, CastHeader, CastWriter, OutputStream};
pub use part::{PartError, open_part, seal_part};
pub use sanitizer::Sanitizer;
