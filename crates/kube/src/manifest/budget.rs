//! Limits the memory that manifests take once they are parsed. Their size does not predict that: `{a: 1}`
//! takes over a hundred times its own size.

use super::error::Problem;

const LIMIT_MIB: usize = 320;

/// These three constants estimate the memory of a value, a map and a map's entry, as a node and as JSON
/// together.
pub(super) const VALUE_BYTES: usize = 160;
pub(super) const MAP_BYTES: usize = 800;
pub(super) const ENTRY_BYTES: usize = 64;

/// Counts the bytes that all files of one command have taken so far.
#[derive(Debug, Clone, Default)]
pub(super) struct Budget(usize);

/// Estimates the memory of a string, which is held twice.
pub(super) fn text_bytes(text: &str) -> usize {
    2 * text.len()
}

/// Estimates the cost of valid JSON without parsing it.
pub(super) fn json_bytes(json: &str) -> usize {
    let mut total = text_bytes(json.trim());
    let mut is_in_text = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, is_in_text) {
            (b'"', _) => is_in_text = !is_in_text,
            (b'\\', true) => _ = bytes.next(),
            (b'{', false) => total += MAP_BYTES + VALUE_BYTES,
            (b':', false) => total += ENTRY_BYTES,
            (b'[' | b',', false) => total += VALUE_BYTES,
            _ => {}
        }
    }
    total
}

impl Budget {
    /// Counts `bytes`, and fails if that passes the limit.
    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), Problem> {
        self.0 = self.0.saturating_add(bytes);
        (self.0 <= LIMIT_MIB << 20).then_some(()).ok_or(Problem::TooLarge { limit_mib: LIMIT_MIB })
    }
}
