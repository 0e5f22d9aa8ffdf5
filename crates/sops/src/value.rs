//! One encrypted value: `ENC[AES256_GCM,data:…,iv:…,tag:…,type:…]`.

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, Payload};
use aes_gcm::aes::Aes256;
use aes_gcm::{AesGcm, KeyInit};
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use crate::MARKER;
use crate::tree::Tree;

/// A value after its decryption.
pub(crate) struct PlainValue<'a> {
    pub(crate) bytes: Vec<u8>,
    /// The type that sops has recorded, such as `str` or `comment`.
    pub(crate) type_name: &'a str,
}

impl<'a> PlainValue<'a> {
    /// Returns `None` if the value is damaged, or was not encrypted with this key and this associated data.
    pub(crate) fn decrypt(text: &'a str, key: &[u8; 32], associated: &str) -> Option<Self> {
        let mut fields = text.strip_prefix(MARKER)?.strip_suffix(']')?.split(',');
        let mut field = |name: &str| fields.next()?.strip_prefix(name);
        let data = BASE64.decode(field("data:")?).ok()?;
        let nonce: [u8; 32] = BASE64.decode(field("iv:")?).ok()?.try_into().ok()?;
        let tag = BASE64.decode(field("tag:")?).ok()?;
        let payload = Payload { msg: &[data, tag].concat(), aad: associated.as_bytes() };
        // The nonce has 32 bytes, which aws-lc-rs does not take.
        let bytes = AesGcm::<Aes256, U32>::new(key.into()).decrypt(&nonce.into(), payload).ok()?;
        Some(Self { bytes, type_name: field("type:")? })
    }

    pub(crate) fn to_scalar(&self) -> Option<Tree> {
        let text = str::from_utf8(&self.bytes).ok()?;
        match self.type_name {
            "str" | "bytes" | "time" => Some(Tree::Text(text.to_owned())),
            "int" => text.parse().ok().map(Tree::Int),
            // sops reads every number in JSON as a float, and writes a whole one back with no fraction.
            "float" => text.parse().map(Tree::Int).or_else(|_| text.parse().map(Tree::Float)).ok(),
            "bool" => text.to_lowercase().parse().ok().map(Tree::Bool),
            _ => None,
        }
    }
}
