//! The checks of a request's head that `s3s` does not make.

use http::header::{AUTHORIZATION, DATE};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method};
use jiff::Timestamp;
use s3s::{S3Result, s3_error};

use crate::limits;

/// The headers, after `x-amz-`, that a request which changes something may have. A name that ends in `-` is a
/// prefix. Any other header may ask for something that would not be done.
const KNOWN_HEADERS: &[&str] = &[
    "acl",
    "api-version",
    "bucket-object-lock-enabled",
    "bypass-governance-retention",
    "cf-id",
    "checksum-algorithm",
    "checksum-crc32",
    "checksum-crc32c",
    "checksum-crc64nvme",
    "checksum-mode",
    "checksum-sha1",
    "checksum-sha256",
    "checksum-type",
    "confirm-remove-self-bucket-access",
    "content-sha256",
    "copy-source",
    "copy-source-",
    "date",
    "decoded-content-length",
    "expected-bucket-owner",
    "if-match-last-modified-time",
    "if-match-size",
    "meta-",
    "metadata-directive",
    "mp-object-size",
    "object-lock-",
    "object-ownership",
    "request-payer",
    "sdk-",
    "server-side-encryption",
    "server-side-encryption-",
    "source-expected-bucket-owner",
    "storage-class",
    "tagging",
    "tagging-directive",
    "trailer",
    "transition-default-minimum-object-size",
    "user-agent",
    "website-redirect-location",
];
/// The headers that need no signature. The first is covered in another way, and CloudFront adds the second.
const UNSIGNED_HEADERS: [&str; 2] = ["x-amz-content-sha256", "x-amz-cf-id"];
/// The parameters of a presigned URL, after `x-amz-`, that do not stand for a header. SDKs put the checksum of
/// an empty body into a URL, which S3 ignores too.
const OWN_PARAMETERS: [&str; 9] = [
    "algorithm",
    "credential",
    "date",
    "expires",
    "signedheaders",
    "signature",
    "content-sha256",
    "checksum-",
    "sdk-",
];

fn is_listed(name: &str, list: &[&str]) -> bool {
    list.iter().any(|known| name == *known || known.ends_with('-') && name.starts_with(known))
}

/// Fails if `name` is a header or a form field of S3 that asks for something unsupported.
pub(super) fn check_known(name: &str) -> S3Result {
    match name.strip_prefix("x-amz-") {
        Some(rest) if rest.starts_with("grant-") => Err(super::attributes::no_acls()),
        Some(rest) if !is_listed(rest, KNOWN_HEADERS) => {
            Err(s3_error!(NotImplemented, "{name} is not supported."))
        }
        _ => Ok(()),
    }
}

/// Fails if the request has an `x-amz-` header that `signed` does not list. The holder of a presigned PUT
/// could otherwise add `x-amz-copy-source`, and so read whatever the signer can.
fn check_signed(request: &Parts, signed: &str) -> S3Result {
    let needs_signature =
        |name: &&str| name.starts_with("x-amz-") && !UNSIGNED_HEADERS.contains(name);
    let mut names = request.headers.keys().map(HeaderName::as_str).filter(needs_signature);
    match names.find(|name| !signed.split(';').any(|one| one.eq_ignore_ascii_case(name))) {
        Some(name) => Err(s3_error!(AccessDenied, "The header {name} is not signed.")),
        None => Ok(()),
    }
}

/// Fails unless a request with a signature of version 2 is recent. It could otherwise be replayed for ever.
fn check_date(request: &Parts) -> S3Result {
    let given = request.headers.get("x-amz-date").or(request.headers.get(DATE));
    let parser = jiff::fmt::rfc2822::DateTimeParser::new().relaxed_weekday(true);
    let date = given.and_then(|date| parser.parse_timestamp(date.as_bytes()).ok());
    let date = date.filter(|date| *date >= Timestamp::UNIX_EPOCH);
    let date = date.ok_or_else(|| {
        s3_error!(AccessDenied, "The request needs a valid Date or x-amz-date header.")
    })?;
    if Timestamp::now().duration_since(date).unsigned_abs() > limits::CLOCK_SKEW {
        return Err(s3_error!(
            RequestTimeTooSkewed,
            "The request's time is too far from the server's."
        ));
    }
    Ok(())
}

fn check_authorization(request: &Parts) -> S3Result {
    for value in request.headers.get_all(AUTHORIZATION) {
        let text = String::from_utf8_lossy(value.as_bytes());
        match text.strip_prefix("AWS ") {
            Some(rest) if rest.contains(':') => check_date(request)?,
            _ if text.is_empty() => {
                return Err(s3_error!(AccessDenied, "The Authorization header is empty."));
            }
            _ => {
                let (_, rest) = text.split_once("SignedHeaders=").ok_or_else(|| {
                    s3_error!(InvalidArgument, "The Authorization header is not an S3 signature.")
                })?;
                check_signed(request, rest.split([',', ' ']).next().unwrap_or_default())?;
            }
        }
    }
    Ok(())
}

/// Checks a presigned URL, and turns the parameters that stand for headers into headers.
fn admit_presigned(request: &mut Parts) -> S3Result {
    let query = request.uri.query().unwrap_or_default().as_bytes();
    let parameters: Vec<(String, String)> = form_urlencoded::parse(query).into_owned().collect();
    if !parameters.iter().any(|(name, _)| name == "X-Amz-Signature" || name == "Signature") {
        return Ok(());
    }
    for (name, value) in &parameters {
        let is_in_range = || {
            value
                .parse()
                .is_ok_and(|seconds| (1..=limits::PRESIGNED_AGE.as_secs()).contains(&seconds))
        };
        match name.as_str() {
            "X-Amz-SignedHeaders" => check_signed(request, value)?,
            "X-Amz-Expires" if !is_in_range() => {
                return Err(s3_error!(
                    AccessDenied,
                    "A presigned URL is valid for 1 second to 7 days."
                ));
            }
            _ => {}
        }
    }
    for (name, value) in parameters {
        let name = name.to_ascii_lowercase();
        if name.strip_prefix("x-amz-").is_some_and(|rest| !is_listed(rest, &OWN_PARAMETERS)) {
            let invalid = || s3_error!(InvalidArgument, "The parameter {name} cannot be a header.");
            let header = HeaderName::try_from(&name).map_err(|_| invalid())?;
            request
                .headers
                .insert(header, HeaderValue::try_from(value.into_bytes()).map_err(|_| invalid())?);
        }
    }
    Ok(())
}

pub(super) fn admit(request: &mut Parts) -> S3Result {
    let sizes = request.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    if sizes.sum::<usize>() > limits::HEADER_BYTES {
        return Err(s3_error!(
            RequestHeaderSectionTooLarge,
            "A request's headers hold at most 32 KiB."
        ));
    }
    check_authorization(request)?;
    admit_presigned(request)?;
    if ![Method::GET, Method::HEAD].contains(&request.method) {
        request.headers.keys().try_for_each(|name| check_known(name.as_str()))?;
    }
    Ok(())
}
