//! Which streams may be compressed, and how much of them.
//!
//! A compressed size shows whether two parts of a stream are alike. So a stream that is meant for secrets is never
//! compressed, and only one that holds none is compressed whole. Of the others, the link compresses the outline.

use http::Request;
use towline_api::link::StreamType;
use towline_tunnel::{Compression, CompressionOffer};

/// A path that has one of these anywhere is not compressed. That covers custom kinds too, and whatever a proxy
/// leads to.
const SENSITIVE: [&str; 6] = ["secret", "token", "credential", "proxy", "%", ".."];

/// What a hub compresses on its links.
#[derive(Debug, Clone, Copy)]
pub struct CompressionPolicy {
    /// On which lines it compresses.
    pub when: Compression,
    /// Whether the logs of pods are known to hold no secret.
    pub includes_logs: bool,
}

impl CompressionPolicy {
    pub(super) fn offer_for(self, head: &Request<()>) -> Option<CompressionOffer> {
        let path = head.uri().path();
        if StreamType::of(head.headers()) != Some(StreamType::Kubernetes)
            || SENSITIVE.iter().any(|word| path.contains(word))
        {
            return None;
        }
        let is_public = match Vec::from_iter(path.split('/').skip(1))[..] {
            ["openapi", ..] | ["api"] | ["api", _] | ["apis"] | ["apis", _] | ["apis", _, _] => {
                true
            }
            ["api", _, "namespaces", _, "pods", _, "log"] => self.includes_logs.then_some(true)?,
            ["api" | "apis", ..] => false,
            _ => return None,
        };
        Some(CompressionOffer { when: self.when, is_public })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::stream_head;

    /// Returns whether a stream is compressed whole, or `None` if it is not compressed.
    fn is_public(kind: StreamType, path: &str, includes_logs: bool) -> Option<bool> {
        let head = stream_head(kind, path.parse().unwrap(), Default::default());
        let policy = CompressionPolicy { when: Compression::Auto, includes_logs };
        Some(policy.offer_for(&head)?.is_public)
    }

    #[test]
    fn only_documents_are_compressed_whole_unless_logs_are_asked_for() {
        for (path, by_default, with_logs) in [
            ("/apis", Some(true), Some(true)),
            ("/apis/apps/v1", Some(true), Some(true)),
            ("/openapi/v3/api/v1", Some(true), Some(true)),
            ("/api/v1/pods?watch=1", Some(false), Some(false)),
            ("/apis/apps/v1/deployments", Some(false), Some(false)),
            ("/api/v1/namespaces/a/configmaps/log", Some(false), Some(false)),
            ("/api/v1/namespaces/a/pods/b/log", None, Some(true)),
        ] {
            let found = [false, true].map(|logs| is_public(StreamType::Kubernetes, path, logs));
            assert_eq!(found, [by_default, with_logs], "{path}");
            assert_eq!(is_public(StreamType::Addons, path, true), None, "{path}");
        }
    }

    #[test]
    fn no_way_to_a_secret_is_compressed() {
        for path in [
            "/api/v1/secrets",
            "/api/v1/watch/namespaces/a/secrets/b",
            "/api/v1/namespaces/a/%73ecrets",
            "/api/v1/namespaces/a/serviceaccounts/b/token",
            "/apis/authentication.k8s.io/v1/tokenreviews",
            "/apis/oauth.openshift.io/v1/oauthaccesstokens",
            "/api/v1/namespaces/a/services/b/proxy/login",
            "/openapi/../api/v1/configmaps",
            "/logs/audit.log",
        ] {
            assert_eq!(is_public(StreamType::Kubernetes, path, true), None, "{path}");
        }
    }
}
