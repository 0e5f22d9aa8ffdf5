//! Reads ingress-nginx's snippets into typed blocks. Nothing here is ever given to an nginx.
//!
//! A directive that is not known is an error, since leaving it out could remove a guard.

mod arguments;
mod block;
mod directives;
mod error;
mod headers;
mod nesting;
mod proxying;
mod statements;
mod syntax;
#[cfg(test)]
mod tests;
mod tuning;

use std::collections::BTreeSet;

use self::arguments::Reader;
pub(super) use self::arguments::{size, time};
pub(crate) use self::block::{Block, LocationBlock, Pass, Step};
pub(crate) use self::directives::Directives;
pub use self::error::SnippetError;
pub(super) use self::proxying::replacement;

/// The limit on a snippet's text.
const MAX_BYTES: usize = 64 << 10;

/// Where ingress-nginx would put a snippet.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnippetPlace {
    /// In the host's `server` block, as `server-snippet`.
    Server,
    /// In the `location` block of each path, as `configuration-snippet`.
    Location,
    /// In the block that asks the auth server, as `auth-snippet`.
    Auth,
}

/// A snippet that has been read.
#[derive(Default)]
pub(crate) struct ParsedSnippet {
    pub(crate) block: Block,
    /// The variables that the snippet sets.
    pub(crate) defined: BTreeSet<String>,
    /// The variables that it reads and that the proxy does not have, each with its line.
    pub(crate) used: Vec<(String, usize)>,
    /// Every backend that it names.
    pub(crate) passes: Vec<Pass>,
}

pub(crate) fn parse(text: &str, place: SnippetPlace) -> Result<ParsedSnippet, SnippetError> {
    if text.len() > MAX_BYTES {
        return Err(error::Cause::OverLimit("a snippet may have 64 KiB").at(1));
    }
    let mut reader = Reader::default();
    let block = nesting::read(&mut reader, &syntax::parse(text)?, place.into())?;
    Ok(ParsedSnippet { block, defined: reader.defined, used: reader.used, passes: reader.passes })
}

/// Checks that the edge can translate a snippet, as far as that follows from its text alone.
pub fn check_snippet(text: &str, place: SnippetPlace) -> Result<(), SnippetError> {
    parse(text, place).map(drop)
}
