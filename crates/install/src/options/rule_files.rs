//! Stores the firewall's rules among an edge's options, so that later runs keep them.

use std::collections::BTreeMap;
use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use towline_runtime::Failure;

/// The size limit of a ConfigMap.
const MAX_BYTES: usize = 1 << 20;
const MAX_UNPACKED_BYTES: u64 = 8 << 20;

/// The contents of rule files, by file name. They are stored as JSON, compressed with gzip and encoded in
/// base64.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RuleFiles(pub(crate) BTreeMap<String, String>);

impl RuleFiles {
    /// Wraps the files. Fails if they are empty, or too large for a ConfigMap.
    pub fn new(files: BTreeMap<String, String>) -> Result<Self, Failure> {
        let bytes: usize = files.iter().map(|(name, text)| name.len() + text.len()).sum();
        match bytes {
            0 => Err(Failure::input("--rules: the files hold no rule")),
            1..=MAX_BYTES => Ok(Self(files)),
            _ => Err(Failure::input(format!(
                "--rules: they take {} KiB without comments, and a ConfigMap holds {}; \
                 put them in the image, and name them with --env TOWLINE_RULES=PATH",
                bytes >> 10,
                MAX_BYTES >> 10
            ))),
        }
    }
}

impl Serialize for RuleFiles {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let text = serde_json::json!(self.0).to_string();
        let mut packed = Vec::new();
        GzEncoder::new(text.as_bytes(), Compression::default())
            .read_to_end(&mut packed)
            .map_err(serde::ser::Error::custom)?;
        to.serialize_str(&BASE64.encode(packed))
    }
}

impl<'de> Deserialize<'de> for RuleFiles {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        use serde::de::Error;
        let packed = BASE64.decode(String::deserialize(from)?).map_err(D::Error::custom)?;
        let text = std::io::BufReader::new(GzDecoder::new(&packed[..]).take(MAX_UNPACKED_BYTES));
        serde_json::from_reader(text).map(Self).map_err(D::Error::custom)
    }
}
