//! Which streams may be compressed.
//!
//! A compressed size shows whether two parts of a stream are alike. Someone who controls one part and sees the
//! line could so guess the other. So a stream that is meant for secrets is never compressed.

use http::Request;
use towline_api::link::StreamType;

/// A path that has one of these anywhere is not compressed. That covers custom kinds too, and whatever a proxy
/// leads to.
const SENSITIVE: [&str; 5] = ["secret", "token", "credential", "proxy", "%"];

pub(super) fn is_compressible(head: &Request<()>) -> bool {
    let path = head.uri().path();
    StreamType::of(head.headers()) == Some(StreamType::Kubernetes)
        && matches!(path.split('/').nth(1), Some("api" | "apis" | "openapi" | "metrics"))
        && !SENSITIVE.iter().any(|word| path.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::stream_head;

    #[test]
    fn no_way_to_a_secret_is_compressed() {
        let judge = |kind, path: &str| {
            is_compressible(&stream_head(kind, path.parse().unwrap(), Default::default()))
        };
        for path in [
            "/apis",
            "/api/v1/pods?watch=1",
            "/api/v1/namespaces/a/pods/b/log",
            "/openapi/v3/api/v1",
        ] {
            assert!(
                judge(StreamType::Kubernetes, path) && !judge(StreamType::Addons, path),
                "{path}"
            );
        }
        for path in [
            "/api/v1/secrets",
            "/api/v1/watch/namespaces/a/secrets/b",
            "/api/v1/namespaces/a/%73ecrets",
            "/api/v1/namespaces/a/serviceaccounts/b/token",
            "/apis/authentication.k8s.io/v1/tokenreviews",
            "/apis/oauth.openshift.io/v1/oauthaccesstokens",
            "/api/v1/namespaces/a/services/b/proxy/login",
            "/logs/audit.log",
        ] {
            assert!(!judge(StreamType::Kubernetes, path), "{path}");
        }
    }
}
