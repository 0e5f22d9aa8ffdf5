//! Reading a list in pages. The pager does no I/O, so each caller sends requests in its own way.

use http::StatusCode;
use serde::Deserialize;

use crate::collection::Collection;
use crate::metadata::null_as_default;

/// One page of a list.
#[derive(Debug, Deserialize)]
#[serde(bound = "T: Deserialize<'de>")]
pub struct Page<T> {
    /// The list's version, and the token for the next page.
    pub metadata: PageMetadata,
    /// The page's objects.
    #[serde(default = "Vec::new", deserialize_with = "null_as_default")]
    pub items: Vec<T>,
}

/// The `metadata` of a list.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PageMetadata {
    /// The version from which a watch can continue.
    #[serde(default)]
    pub resource_version: String,
    /// The token for the next page. It is empty on the last page.
    #[serde(default, rename = "continue")]
    pub continue_token: String,
}

/// The position in a list that is read in pages.
#[derive(Debug)]
pub struct Pager {
    limit: u32,
    continue_token: String,
}

impl Pager {
    /// Starts a list with up to `limit` objects on a page.
    pub fn new(limit: u32) -> Self {
        Self { limit, continue_token: String::new() }
    }

    /// Returns whether the next page to request is the first.
    pub fn is_at_start(&self) -> bool {
        self.continue_token.is_empty()
    }

    /// Returns the path and query of the next page to request.
    pub fn path(&self, collection: &Collection) -> String {
        let limit = self.limit.to_string();
        if self.is_at_start() {
            collection.path(&[("limit", &limit)])
        } else {
            collection.path(&[("limit", &limit), ("continue", &self.continue_token)])
        }
    }

    /// Moves past a page that ended with `continue_token`, and returns whether another follows.
    pub fn advance(&mut self, continue_token: &str) -> bool {
        continue_token.clone_into(&mut self.continue_token);
        !self.is_at_start()
    }

    /// Goes back to the first page if `code` says that the token has expired, and returns whether it did.
    pub fn restart_if_expired(&mut self, code: StatusCode) -> bool {
        let has_expired = code == StatusCode::GONE && !self.is_at_start();
        if has_expired {
            self.continue_token.clear();
        }
        has_expired
    }
}
