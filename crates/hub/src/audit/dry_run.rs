//! Detecting whether a request to a cluster is a dry run.
//!
//! A search for changes leaves dry runs out. So a request that the API server could read differently from
//! this code counts as unknown, and never as a dry run.

use http::{HeaderMap, Method, header};
use serde::Deserialize;
use towline_api::RequestInfo;
use towline_kube::protobuf::{BODY, MAGIC, Message};

const DELETE_OPTIONS_DRY_RUN: u64 = 5;
const EVICTION_DELETE_OPTIONS: u64 = 2;

/// These subresources pass a request on to a recipient that ignores the `dryRun` parameter.
const PASSED_ON: [&str; 5] = ["proxy", "exec", "attach", "portforward", "log"];

/// The kind of body that can make a request a dry run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum OptionsBody {
    DeleteOptions,
    Eviction,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeleteOptions {
    dry_run: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Eviction {
    delete_options: Option<DeleteOptions>,
}

pub(super) fn is_asked_in_query(
    method: &Method,
    info: &RequestInfo<'_>,
    query: Option<&str>,
) -> bool {
    matches!(method.as_str(), "POST" | "PUT" | "PATCH" | "DELETE")
        && !PASSED_ON.contains(&info.subresource)
        && query.is_some_and(|query| query.split('&').any(|pair| pair == "dryRun=All"))
}

impl OptionsBody {
    pub(super) fn of(method: &Method, info: &RequestInfo<'_>) -> Option<Self> {
        match (method.as_str(), info.subresource) {
            ("DELETE", "") => Some(Self::DeleteOptions),
            ("POST", "eviction") => Some(Self::Eviction),
            _ => None,
        }
    }

    /// Returns whether the body asks for a dry run, or `None` if the body cannot be read.
    pub(super) fn asks_for_dry_run(self, headers: &HeaderMap, body: &[u8]) -> Option<bool> {
        let media =
            headers.get(header::CONTENT_TYPE).map_or(Ok(""), |media| media.to_str()).ok()?;
        match (media.split(';').next()?, self) {
            ("application/vnd.kubernetes.protobuf", _) => {
                let mut options = Message::read(body.strip_prefix(MAGIC)?)?.inner(BODY)?;
                if self == Self::Eviction {
                    options = options.inner(EVICTION_DELETE_OPTIONS)?;
                }
                Some(options.all(DELETE_OPTIONS_DRY_RUN).any(|value| value == b"All"))
            }
            ("" | "application/json", Self::DeleteOptions) => {
                serde_json::from_slice(body).ok().map(is_dry_run)
            }
            ("" | "application/json", Self::Eviction) => {
                let eviction: Eviction = serde_json::from_slice(body).ok()?;
                Some(is_dry_run(eviction.delete_options.unwrap_or_default()))
            }
            _ => None,
        }
    }
}

fn is_dry_run(options: DeleteOptions) -> bool {
    options.dry_run.is_some_and(|values| values.iter().any(|value| value == "All"))
}

#[cfg(test)]
mod tests {
    use towline_kube::protobuf::message;

    use super::*;

    #[test]
    fn only_a_body_with_one_meaning_is_a_dry_run() {
        let proto = |bodies: &[&[u8]]| {
            let fields: Vec<_> = bodies.iter().map(|body| (BODY, *body)).collect();
            [MAGIC, &message(&fields)].concat()
        };
        let dry = message(&[(DELETE_OPTIONS_DRY_RUN, b"All")]);
        for (media, body, expected) in [
            ("json", br#"{"dryRun":["All"]}"#.to_vec(), Some(true)),
            ("json", br#"{"propagationPolicy":"Background"}"#.to_vec(), Some(false)),
            ("json", br#"{"DryRun":["All"]}"#.to_vec(), Some(false)),
            ("json", br#"{"dryRun":["All"],"dryRun":[]}"#.to_vec(), None),
            ("yaml", br#"{"dryRun":["All"]}"#.to_vec(), None),
            ("vnd.kubernetes.protobuf", proto(&[&dry]), Some(true)),
            ("vnd.kubernetes.protobuf", proto(&[&dry, b""]), Some(false)),
        ] {
            let media = format!("application/{media}").parse().unwrap();
            let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, media)]);
            assert_eq!(OptionsBody::DeleteOptions.asks_for_dry_run(&headers, &body), expected);
        }
    }
}
