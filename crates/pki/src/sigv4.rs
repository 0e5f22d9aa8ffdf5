//! AWS Signature Version 4, for requests to S3.

use aws_lc_rs::{digest, hmac};
use http::header::AUTHORIZATION;
use http::request::Parts;
use jiff::Timestamp;

/// The name of the algorithm, with which an `Authorization` header starts.
pub const ALGORITHM: &str = "AWS4-HMAC-SHA256";

/// Returns the SHA-256 digest of a body, as `x-amz-content-sha256` gives it.
pub fn payload_hash(body: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, body))
}

/// Signs `text` with the key that `secret` gives for a scope such as `20260101/us-east-1/s3/aws4_request`.
pub fn signature(secret: &str, scope: &str, text: &str) -> String {
    let step = |key: Vec<u8>, part: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
    };
    hex::encode(scope.split('/').chain([text]).fold(format!("AWS4{secret}").into_bytes(), step))
}

/// Signs a request with all its headers, which must include `Host`. Its path and query must already be
/// escaped as the signature's canonical form has them.
///
/// An access key id that cannot be in a header leaves the request unsigned.
pub fn sign(request: &mut Parts, access_key_id: &str, secret: &str, payload_hash: &str) {
    let time = Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
    for (name, value) in [("x-amz-date", time.as_str()), ("x-amz-content-sha256", payload_hash)] {
        if let Ok(value) = value.parse() {
            request.headers.insert(name, value);
        }
    }
    let mut headers = Vec::from_iter(
        request.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())),
    );
    headers.sort_unstable();
    let names = Vec::from_iter(headers.iter().map(|(name, _)| *name)).join(";");
    let lines: String = headers
        .iter()
        .map(|(name, value)| format!("{name}:{}\n", String::from_utf8_lossy(value)))
        .collect();
    let pairs = request.uri.query().into_iter().flat_map(|query| query.split('&'));
    let mut pairs = Vec::from_iter(pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))));
    pairs.sort_unstable();
    let query =
        Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}={value}"))).join("&");

    let canonical =
        [request.method.as_str(), request.uri.path(), &query, &lines, &names, payload_hash]
            .join("\n");
    let scope = format!("{}/us-east-1/s3/aws4_request", &time[..8]);
    let text = [ALGORITHM, &time, &scope, &self::payload_hash(canonical.as_bytes())].join("\n");
    let signature = signature(secret, &scope, &text);
    let authorization = format!(
        "{ALGORITHM} Credential={access_key_id}/{scope}, SignedHeaders={names}, Signature={signature}"
    );
    request.headers.extend(authorization.parse().map(|value| (AUTHORIZATION, value)));
}
