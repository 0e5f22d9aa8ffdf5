//! A single file at a URL, which a kustomization or the command line names.

use towline_api::RemoteUrl;
use towline_api::objects::Origin;

use crate::access::Access;
use crate::checkout::{Checkout, Writer};
use crate::error::Error;
use crate::http::Request;
use crate::limits;
use crate::source::Source;

#[derive(Debug)]
pub(crate) struct SingleFile(pub(crate) RemoteUrl);

impl Source for SingleFile {
    fn url(&self) -> &RemoteUrl {
        &self.0
    }

    fn resolve(&self, _: &Access<'_>) -> Result<Origin, Error> {
        Ok(Origin::at(self.0.clone()))
    }

    fn download(&self, access: &Access<'_>, version: Origin) -> Result<Checkout, Error> {
        let answer =
            access.send(Request::get(self.0.url().clone(), limits::DOWNLOAD_BYTES))?.ok()?;
        let repository = self.0.repository();
        let name = repository.rsplit('/').next().unwrap_or_default();
        Writer::single_file(name, &answer.body, version, access)
    }
}
