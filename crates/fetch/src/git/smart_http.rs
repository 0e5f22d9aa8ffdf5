//! Git's protocol over HTTP.

use bytes::Bytes;
use http::header::{self, HeaderName};
use http::{Method, StatusCode};
use towline_api::RemoteUrl;
use url::Url;

use super::protocol::{Advertisement, Command};
use crate::access::Access;
use crate::error::Error;
use crate::http::{Answer, Request, below, join};
use crate::{limits, local_logins};

/// A server's advertisement, and the URL that it takes commands at after any redirect.
#[derive(Clone)]
struct Endpoint {
    advertisement: Advertisement,
    url: Url,
}

fn send(access: &Access<'_>, source: &RemoteUrl, request: Request) -> Result<Answer, Error> {
    let request = Request { source: source.url().clone(), ..request };
    let request = request.with(HeaderName::from_static("git-protocol"), "version=2");
    let answer = access.send(request.clone())?;
    if answer.status == StatusCode::UNAUTHORIZED
        && !answer.has_logged_in
        && access.client.uses_local_logins
    {
        local_logins::ask_git(&access.client.memory, source);
        return access.send(request)?.ok();
    }
    answer.ok()
}

fn discover(access: &Access<'_>, source: &RemoteUrl) -> Result<Endpoint, Error> {
    let url = below(source.url(), "info/refs?service=git-upload-pack")?;
    let answer = send(access, source, Request::get(url, limits::LISTING_BYTES))?;
    Ok(Endpoint {
        advertisement: Advertisement::parse(&answer.body)?,
        url: join(&answer.url, "../git-upload-pack")?,
    })
}

impl Endpoint {
    fn run(
        self,
        access: &Access<'_>,
        source: &RemoteUrl,
        command: &Command<'_>,
    ) -> Result<(Advertisement, Bytes), Error> {
        let Some(body) = self.advertisement.request(command) else {
            return Ok((self.advertisement, Bytes::new()));
        };
        let request = Request {
            method: Method::POST,
            body: body.into(),
            ..Request::get(self.url, command.max_bytes())
        };
        let request = request
            .with(header::CONTENT_TYPE, "application/x-git-upload-pack-request")
            .with(header::ACCEPT, "application/x-git-upload-pack-result");
        Ok((self.advertisement, send(access, source, request)?.body))
    }
}

/// Runs one command. A server of version 2 is asked for its advertisement only once, and again after a failure.
pub(super) fn exchange(
    access: &Access<'_>,
    source: &RemoteUrl,
    command: &Command<'_>,
) -> Result<(Advertisement, Bytes), Error> {
    let memory = &access.client.memory;
    let key = format!("git {source}");
    let known = memory.get::<Option<Endpoint>>(&key).flatten();
    let endpoint = known.map_or_else(|| discover(access, source), Ok)?;
    let kept = endpoint.advertisement.is_version_2.then(|| endpoint.clone());
    let result = endpoint.run(access, source, command);
    let is_sound =
        result.as_ref().is_ok_and(|(_, body)| matches!(super::protocol::packet(body), Ok(Some(_))));
    memory.set(key, kept.filter(|_| is_sound));
    result
}
