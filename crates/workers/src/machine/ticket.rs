//! A join ticket, which is everything that a machine needs to join a plane, as one word.

use std::io::{Read, Write};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use towline_api::v1::WorkerBootstrap;
use towline_runtime::Failure;

const PREFIX: &str = "tln1_";
const MAX_BYTES: u64 = 1 << 20;

/// Encodes a ticket. It holds a private key and a token, and no character that a shell would interpret.
pub fn write_ticket(bootstrap: &WorkerBootstrap) -> Result<String, Failure> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    let json = serde_json::to_vec(bootstrap).map_err(Failure::failed)?;
    let bytes =
        encoder.write_all(&json).and_then(|()| encoder.finish()).map_err(Failure::failed)?;
    Ok(format!("{PREFIX}{}", BASE64.encode(bytes)))
}

/// Decodes a ticket, even if a terminal or a mail has wrapped it. No error repeats the text.
pub fn read_ticket(text: &str) -> Result<WorkerBootstrap, Failure> {
    let word: String = text.split_whitespace().collect();
    let invalid = |problem: &str| {
        Failure::input(format!(
            "{problem}; get the whole command from: towline plane join PLANE --node NAME --command"
        ))
    };
    let encoded =
        word.strip_prefix(PREFIX).ok_or_else(|| invalid("the input is not a join ticket"))?;
    let decode = || {
        let mut json = Vec::new();
        let bytes = BASE64.decode(encoded).ok()?;
        GzDecoder::new(&bytes[..]).take(MAX_BYTES).read_to_end(&mut json).ok()?;
        serde_json::from_slice(&json).ok()
    };
    decode().ok_or_else(|| invalid("the join ticket is incomplete or damaged"))
}
