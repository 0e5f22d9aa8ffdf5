//! One stored part of a recording: whole lines, compressed with deflate and then encrypted.
//!
//! A part decrypts only as that number of that recording, so parts cannot be swapped or reordered.

use std::io::Read;

use flate2::Compression;
use flate2::read::{DeflateDecoder, DeflateEncoder};
use towline_api::RequestId;
use towline_pki::{DataCipher, DecryptError};

/// Why a part cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum PartError {
    /// The part does not decrypt.
    #[error(transparent)]
    Decrypt(#[from] DecryptError),
    /// The part decrypts, and is not compressed text.
    #[error("it is damaged")]
    Damaged(#[from] std::io::Error),
}

fn purpose(id: RequestId, number: u32) -> String {
    format!("recording {id} part {number}")
}

/// Compresses and encrypts one part.
pub fn seal_part(cipher: &DataCipher, id: RequestId, number: u32, text: &str) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut encoder = DeflateEncoder::new(text.as_bytes(), Compression::fast());
    encoder.read_to_end(&mut packed).expect("it reads from memory");
    cipher.encrypt(&purpose(id, number), packed)
}

/// Reverses [`seal_part`].
pub fn open_part(
    cipher: &DataCipher,
    id: RequestId,
    number: u32,
    sealed: &[u8],
) -> Result<String, PartError> {
    let packed = cipher.decrypt(&purpose(id, number), sealed)?;
    Ok(std::io::read_to_string(DeflateDecoder::new(&packed[..]))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_opens_only_in_its_own_place() {
        let cipher = DataCipher::from_seed(&[1; 32]);
        let [id, other] = [[1; 8], [2; 8]].map(RequestId::from);
        let sealed = seal_part(&cipher, id, 3, "lines");
        assert_eq!(open_part(&cipher, id, 3, &sealed).unwrap(), "lines");
        assert!(open_part(&cipher, id, 4, &sealed).is_err());
        assert!(open_part(&cipher, other, 3, &sealed).is_err());
    }
}
