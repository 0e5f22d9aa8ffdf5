//! The hub's cookies. Each is encrypted, and holds its own expiry.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::HeaderMap;
use http::header::{self, HeaderValue};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towline_api::{Period, Status};
use towline_pki::DataCipher;

use crate::error::internal_error;

/// The start of the name of each of the hub's cookies. `__Host-` keeps other hosts from setting them.
pub(crate) const COOKIE_PREFIX: &str = "__Host-towline";

/// A value that a browser carries for the hub, and can neither read nor change.
pub(crate) struct Sealed {
    /// The cookie's name. A value opens only under the name that it was sealed with.
    pub(crate) name: &'static str,
    pub(crate) lifetime: Period,
}

impl Sealed {
    pub(crate) fn seal(
        &self,
        cipher: &DataCipher,
        value: &impl Serialize,
    ) -> Result<String, Status> {
        let plain = serde_json::to_vec(&(self.lifetime.after(Timestamp::now()), value));
        Ok(BASE64.encode(cipher.encrypt(self.name, plain.map_err(internal_error)?)))
    }

    pub(crate) fn open<T: DeserializeOwned>(&self, cipher: &DataCipher, text: &str) -> Option<T> {
        let plain = cipher.decrypt(self.name, &BASE64.decode(text).ok()?).ok()?;
        let (until, value): (Timestamp, T) = serde_json::from_slice(&plain).ok()?;
        (Timestamp::now() < until).then_some(value)
    }
}

pub(crate) struct Cookie {
    pub(crate) value: Sealed,
    pub(crate) same_site: &'static str,
}

/// Lists a request's cookies, each as `NAME=VALUE`. Another program's cookie may hold any bytes.
pub(crate) fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(header::COOKIE).iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';')).map(<[u8]>::trim_ascii)
}

impl Cookie {
    fn header(&self, value: &str, seconds: u64) -> Result<HeaderValue, Status> {
        let Self { value: Sealed { name, .. }, same_site } = self;
        format!("{name}={value}; Max-Age={seconds}; Path=/; Secure; HttpOnly; SameSite={same_site}")
            .parse()
            .map_err(internal_error)
    }

    pub(crate) fn set(
        &self,
        cipher: &DataCipher,
        value: &impl Serialize,
    ) -> Result<HeaderValue, Status> {
        self.header(&self.value.seal(cipher, value)?, self.value.lifetime.duration().as_secs())
    }

    pub(crate) fn clear(&self) -> Result<HeaderValue, Status> {
        self.header("", 0)
    }

    pub(crate) fn read<T: DeserializeOwned>(
        &self,
        cipher: &DataCipher,
        headers: &HeaderMap,
    ) -> Option<T> {
        let name = self.value.name.as_bytes();
        let text = cookies(headers).find_map(|pair| pair.strip_prefix(name)?.strip_prefix(b"="))?;
        self.value.open(cipher, str::from_utf8(text).ok()?)
    }
}
