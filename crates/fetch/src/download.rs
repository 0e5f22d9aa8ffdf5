//! One large file at a URL, such as a program.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use towline_api::RemoteUrl;

use crate::access::{Access, Client, Settings};
use crate::error::Error;
use crate::http::Request;

/// Downloads a file without any login, and follows redirects.
pub fn download(url: &RemoteUrl, max_bytes: usize, timeout: Duration) -> Result<Bytes, Error> {
    let client =
        Client { credentials: Vec::new(), uses_local_logins: false, memory: Arc::default() };
    let settings = Settings { timeout, ..Settings::default() };
    let access = Access { client: &Arc::new(client), settings: &settings };
    let answer = access.send(Request::get(url.url().clone(), max_bytes));
    let answer = answer.map_err(|error| error.context(format_args!("cannot download {url}")))?;
    match answer.status.is_success() {
        true => Ok(answer.body),
        false => Err(Error::unavailable(format!("{url} answers {}", answer.status))),
    }
}
