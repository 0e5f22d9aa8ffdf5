//! The digests that S3 clients send and expect: MD5 for ETags, and five kinds of checksum.

use aws_lc_rs::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use crc_fast::CrcAlgorithm;
use md5::{Digest, Md5};

use crate::records::{Algorithm, Checksum, Part};

impl Algorithm {
    pub(crate) const ALL: [Self; 5] =
        [Self::Crc32, Self::Crc32c, Self::Crc64Nvme, Self::Sha1, Self::Sha256];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Crc32 => "CRC32",
            Self::Crc32c => "CRC32C",
            Self::Crc64Nvme => "CRC64NVME",
            Self::Sha1 => "SHA1",
            Self::Sha256 => "SHA256",
        }
    }

    /// Returns the header or trailer that carries a checksum of this kind.
    pub(crate) fn header(self) -> &'static str {
        match self {
            Self::Crc32 => "x-amz-checksum-crc32",
            Self::Crc32c => "x-amz-checksum-crc32c",
            Self::Crc64Nvme => "x-amz-checksum-crc64nvme",
            Self::Sha1 => "x-amz-checksum-sha1",
            Self::Sha256 => "x-amz-checksum-sha256",
        }
    }

    /// Returns the CRC and its width in bytes, unless the algorithm is a hash.
    pub(crate) fn crc(self) -> Option<(CrcAlgorithm, usize)> {
        match self {
            Self::Crc32 => Some((CrcAlgorithm::Crc32IsoHdlc, 4)),
            Self::Crc32c => Some((CrcAlgorithm::Crc32Iscsi, 4)),
            Self::Crc64Nvme => Some((CrcAlgorithm::Crc64Nvme, 8)),
            Self::Sha1 | Self::Sha256 => None,
        }
    }
}

impl Checksum {
    pub(crate) fn is_composite(&self) -> bool {
        self.value.contains('-')
    }
}

enum State {
    Crc(Box<crc_fast::Digest>, usize),
    Hash(Box<Context>),
}

impl State {
    fn new(algorithm: Algorithm) -> Self {
        let hash = if algorithm == Algorithm::Sha1 { &SHA1_FOR_LEGACY_USE_ONLY } else { &SHA256 };
        match algorithm.crc() {
            Some((crc, width)) => Self::Crc(Box::new(crc_fast::Digest::new(crc)), width),
            None => Self::Hash(Box::new(Context::new(hash))),
        }
    }

    fn update(&mut self, data: &[u8]) {
        match self {
            Self::Crc(digest, _) => digest.update(data),
            Self::Hash(context) => context.update(data),
        }
    }

    fn finish(self) -> String {
        match self {
            Self::Crc(digest, width) => encode_crc(digest.finalize(), width),
            Self::Hash(context) => STANDARD.encode(context.finish()),
        }
    }
}

fn encode_crc(crc: u64, width: usize) -> String {
    STANDARD.encode(&crc.to_be_bytes()[8 - width..])
}

/// Computes the digests of some data.
pub(crate) struct Hasher {
    md5: Md5,
    checksum: Option<(Algorithm, State)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Digests {
    pub(crate) md5: [u8; 16],
    pub(crate) checksum: Option<Checksum>,
}

impl Hasher {
    pub(crate) fn new(algorithm: Option<Algorithm>) -> Self {
        Self { md5: Md5::new(), checksum: algorithm.map(|kind| (kind, State::new(kind))) }
    }

    pub(crate) fn update(&mut self, data: &[u8]) {
        self.md5.update(data);
        self.checksum.iter_mut().for_each(|(_, state)| state.update(data));
    }

    pub(crate) fn finish(self) -> Digests {
        let checksum =
            |(algorithm, state): (_, State)| Checksum { algorithm, value: state.finish() };
        Digests { md5: self.md5.finalize().into(), checksum: self.checksum.map(checksum) }
    }
}

pub(crate) fn md5(data: &[u8]) -> [u8; 16] {
    Md5::digest(data).into()
}

/// Returns the ETag of an object that consists of these parts.
pub(crate) fn multipart_etag(parts: &[Part]) -> String {
    let digests = parts.iter().flat_map(|part| hex::decode(&part.etag).unwrap_or_default());
    format!("{}-{}", hex::encode(md5(&digests.collect::<Vec<_>>())), parts.len())
}

/// Returns the checksum of an object that consists of these parts, if each has a checksum of this kind. With
/// `is_full_object` it is the CRC of all bytes, and otherwise the checksum of the parts' checksums.
pub(crate) fn of_parts(
    algorithm: Algorithm,
    is_full_object: bool,
    parts: &[Part],
) -> Option<Checksum> {
    let digest = |part: &Part| {
        let checksum = part.checksum.as_ref().filter(|checksum| checksum.algorithm == algorithm)?;
        STANDARD.decode(&checksum.value).ok()
    };
    let digests: Vec<Vec<u8>> = parts.iter().map(digest).collect::<Option<_>>()?;
    let value = match algorithm.crc().filter(|_| is_full_object) {
        Some((crc, width)) => {
            let number =
                |digest: &Vec<u8>| digest.iter().fold(0, |n, byte| n << 8 | u64::from(*byte));
            let sums = digests.iter().map(number).zip(parts);
            // The CRC of no bytes is zero for all three.
            let all = sums
                .fold(0, |all, (sum, part)| crc_fast::checksum_combine(crc, all, sum, part.size));
            encode_crc(all, width)
        }
        None => {
            let mut state = State::new(algorithm);
            digests.iter().for_each(|digest| state.update(digest));
            format!("{}-{}", state.finish(), parts.len())
        }
    };
    Some(Checksum { algorithm, value })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checksum(algorithm: Algorithm, data: &[u8]) -> Option<Checksum> {
        let mut hasher = Hasher::new(Some(algorithm));
        hasher.update(data);
        hasher.finish().checksum
    }

    #[test]
    fn each_crc_has_its_published_check_value() {
        for (algorithm, expected) in [
            (Algorithm::Crc32, "cbf43926"),
            (Algorithm::Crc32c, "e3069283"),
            (Algorithm::Crc64Nvme, "ae8b14860a799888"),
        ] {
            let value = checksum(algorithm, b"123456789").unwrap().value;
            assert_eq!(hex::encode(STANDARD.decode(value).unwrap()), expected);
        }
    }

    #[test]
    fn the_crcs_of_parts_combine_to_the_crc_of_the_whole() {
        for algorithm in [Algorithm::Crc32, Algorithm::Crc32c, Algorithm::Crc64Nvme] {
            let parts = [&b"12345"[..], b"6789", b""].map(|data| Part {
                size: data.len() as u64,
                checksum: checksum(algorithm, data),
                ..Part::default()
            });
            assert_eq!(of_parts(algorithm, true, &parts), checksum(algorithm, b"123456789"));
        }
    }
}
