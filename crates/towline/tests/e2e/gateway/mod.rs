//! Gateway API: the official suite against an installed edge, and what that suite does not cover.

pub(crate) mod installed;
pub(crate) mod official;
