//! What a caller's watch asks for, and the requests that serve it.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Uri, header};
use percent_encoding::percent_decode_str;
use towline_api::headers::{items, retain_items};

use crate::follow::machine::UpstreamRequest;
use crate::follow::query::Query;
use crate::follow::wire::{JSON, PROTOBUF, media_type};

/// The parameters that say where a watch begins.
const START_PARAMETERS: [&str; 3] =
    ["resourceVersion", "resourceVersionMatch", "sendInitialEvents"];

#[derive(Debug)]
pub(super) struct Request {
    query: Query,
    /// The query that lists the same objects.
    list: Query,
    list_accept: Option<HeaderValue>,
    pub(super) wants_bookmarks: bool,
    pub(super) wants_protobuf: bool,
    pub(super) timeout: Option<Duration>,
}

fn takes_json(item: &str) -> bool {
    matches!(media_type(item), JSON | "application/*" | "*/*")
}

/// Narrows `Accept` to plain JSON, if the caller accepts that at all, because JSON has room for a keepalive.
fn prefer_json(request: &mut HeaderMap) {
    // `as=` asks for another kind of object, such as a Table, which must not change with the format.
    let kind = |item: &str| {
        item.split(';').find_map(|part| part.trim().strip_prefix("as=")).map(str::to_owned)
    };
    let first = items(request, &header::ACCEPT).next().map(kind);
    if first.is_some()
        && first == items(request, &header::ACCEPT).find(|item| takes_json(item)).map(kind)
    {
        retain_items(request, &header::ACCEPT, takes_json);
    }
}

fn listed(watch: &Query) -> Query {
    let others = ["watch", "allowWatchBookmarks", "timeoutSeconds", "limit", "continue"];
    // Lists, unlike watches, are indented for some user agents.
    let list = watch.without(&START_PARAMETERS).without(&others).with("pretty", false);
    // The older paths have `watch` after the version, and may end in one object's name.
    let segments: Vec<&str> = watch.path().trim_matches('/').split('/').collect();
    let Some((version, ["watch", rest @ ..])) =
        segments.split_at_checked(if segments[0] == "api" { 2 } else { 3 })
    else {
        return list;
    };
    let at = |resource: &[&str]| list.at(&format!("/{}/{}", version.join("/"), resource.join("/")));
    match rest.split_last() {
        Some((name, resource)) if resource.len() % 2 == 1 => at(resource).with(
            "fieldSelector",
            format_args!("metadata.name={}", percent_decode_str(name).decode_utf8_lossy()),
        ),
        _ => at(rest),
    }
}

impl Request {
    /// Returns `None` for a format that cannot be read, such as CBOR alone.
    pub(super) fn new(uri: &Uri, headers: &mut HeaderMap) -> Option<Self> {
        prefer_json(headers);
        let wants_protobuf = match items(headers, &header::ACCEPT).next() {
            Some(first) if media_type(first) == PROTOBUF => true,
            Some(first) if !takes_json(first) => return None,
            _ => false,
        };
        headers.remove(header::ACCEPT_ENCODING);
        let as_list = |item: &str| {
            let parts = item.split(';').map(|part| match part.trim() {
                "as=PartialObjectMetadata" => Some("as=PartialObjectMetadataList"),
                "stream=watch" => None,
                other => Some(other),
            });
            parts.flatten().collect::<Vec<_>>().join(";")
        };
        let list_accept =
            items(headers, &header::ACCEPT).map(as_list).collect::<Vec<_>>().join(",");
        let query = Query::of(uri);
        let seconds = query.get("timeoutSeconds").and_then(|text| text.parse::<u32>().ok());
        Some(Self {
            list_accept: list_accept.parse().ok().filter(|_| !list_accept.is_empty()),
            wants_bookmarks: query.flag("allowWatchBookmarks") == Some(true),
            wants_protobuf,
            timeout: seconds
                .filter(|seconds| *seconds > 0)
                .map(|seconds| Duration::from_secs(seconds.into())),
            list: listed(&query),
            query,
        })
    }

    /// Returns the version after which the caller wants events. With `None`, the watch begins with the
    /// current objects.
    pub(super) fn version(&self) -> Option<String> {
        self.query
            .get("resourceVersion")
            .filter(|given| !matches!(&**given, "" | "0"))
            .map(Into::into)
    }

    pub(super) fn initial_events(&self) -> Option<bool> {
        self.query.flag("sendInitialEvents")
    }

    pub(super) fn has_version_match(&self) -> bool {
        self.query.get("resourceVersionMatch").is_some()
    }

    /// Builds a watch from `version`, or else from where the caller asked. It requests bookmarks, which keep
    /// a quiet watch's version fresh.
    pub(super) fn watch(&self, version: Option<&str>, elapsed: Duration) -> UpstreamRequest {
        let mut query = self.query.with("allowWatchBookmarks", true);
        if let Some(version) = version {
            query = query.without(&START_PARAMETERS).with("resourceVersion", version);
        }
        if let Some(timeout) = self.timeout {
            let left = timeout.saturating_sub(elapsed).as_millis().div_ceil(1000).max(1);
            query = query.with("timeoutSeconds", left);
        }
        query.into_request()
    }

    fn list(&self, refine: impl FnOnce(Query) -> Query) -> UpstreamRequest {
        UpstreamRequest {
            accept: self.list_accept.clone(),
            ..refine(self.list.clone()).into_request()
        }
    }

    pub(super) fn page(&self, limit: u32, next: &str) -> UpstreamRequest {
        self.list(|query| match next {
            "" => query.with("limit", limit),
            next => query.with("limit", limit).with("continue", next),
        })
    }

    /// Builds a list of all objects as they were at exactly `version`.
    pub(super) fn snapshot(&self, version: u64) -> UpstreamRequest {
        self.list(|query| {
            query.with("resourceVersion", version).with("resourceVersionMatch", "Exact")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_chosen_only_where_it_means_the_same() {
        for (sent, forwarded) in [
            ("P, application/json", "application/json"),
            ("P, */*", "*/*"),
            ("P", "P"),
            (
                "P;as=Table, application/json;as=Table, application/json",
                "application/json;as=Table, application/json",
            ),
            (
                "P;as=PartialObjectMetadata, application/json",
                "P;as=PartialObjectMetadata, application/json",
            ),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(header::ACCEPT, sent.replacen('P', PROTOBUF, 1).parse().unwrap());
            headers.insert(header::ACCEPT_ENCODING, "gzip".parse().unwrap());
            Request::new(&Uri::from_static("/api/v1/pods?watch"), &mut headers).unwrap();
            assert_eq!(headers[header::ACCEPT].to_str().unwrap().replace(PROTOBUF, "P"), forwarded);
            assert_eq!(headers.len(), 1);
        }
    }

    #[test]
    fn each_path_of_a_watch_has_its_list() {
        for (watch, list) in [
            ("/api/v1/namespaces/watch/pods?watch=1", "/api/v1/namespaces/watch/pods?pretty=false"),
            ("/api/v1/watch/namespaces/a/pods", "/api/v1/namespaces/a/pods?pretty=false"),
            (
                "/api/v1/watch/namespaces/a",
                "/api/v1/namespaces?pretty=false&fieldSelector=metadata.name%3Da",
            ),
            (
                "/apis/g/v1/watch/namespaces/a/k/b",
                "/apis/g/v1/namespaces/a/k?pretty=false&fieldSelector=metadata.name%3Db",
            ),
        ] {
            assert_eq!(listed(&Query::of(&Uri::from_static(watch))).into_request().path, list);
        }
    }

    #[test]
    fn a_timeout_is_one_deadline_over_all_resumptions() {
        let uri = Uri::from_static("/api/v1/pods?watch=1&timeoutSeconds=60&resourceVersion=5");
        let request = Request::new(&uri, &mut HeaderMap::new()).unwrap();
        assert_eq!(
            request.watch(Some("9"), Duration::from_millis(45_500)).path,
            "/api/v1/pods?watch=1&allowWatchBookmarks=true&resourceVersion=9&timeoutSeconds=15"
        );
    }
}
