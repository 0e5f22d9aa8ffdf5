//! HMAC-SHA256, with which webhooks are signed.

use aws_lc_rs::hmac;
use towline_api::Digest;

/// Returns the HMAC-SHA256 of `bytes`.
pub fn hmac_sha256(key: &[u8], bytes: &[u8]) -> Digest {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), bytes);
    Digest(tag.as_ref().try_into().expect("SHA-256 gives 32 bytes"))
}

/// Compares two secrets in a time that does not depend on their content.
pub fn is_same_secret(one: &[u8], other: &[u8]) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(one, other).is_ok()
}
