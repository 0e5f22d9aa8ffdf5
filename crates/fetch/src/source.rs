//! What Git, registries, chart repositories and single files have in common.

use std::fmt;

use towline_api::RemoteUrl;
use towline_api::objects::Origin;

use crate::access::Access;
use crate::checkout::Checkout;
use crate::error::Error;

/// One kind of source.
pub(crate) trait Source: fmt::Debug + Send + Sync {
    fn url(&self) -> &RemoteUrl;

    /// Asks which version the source has now. While it is unchanged, this takes one small request.
    fn resolve(&self, access: &Access<'_>) -> Result<Origin, Error>;

    /// Downloads a version that [`Self::resolve`] has returned.
    fn download(&self, access: &Access<'_>, version: Origin) -> Result<Checkout, Error>;

    /// Returns whether `newer` continues the history of `older`. Only Git has a history to rewrite.
    fn continues(&self, _: &Access<'_>, _newer: &Checkout, _older: &Origin) -> Result<bool, Error> {
        Ok(true)
    }
}
