//! Decodes HPACK's Huffman code (RFC 7541, appendix B).

use std::sync::LazyLock;

/// The length in bits of each byte's code. The code is canonical, so the lengths determine it.
const CODE_BITS: [u8; 256] = [
    13, 23, 28, 28, 28, 28, 28, 28, 28, 24, 30, 28, 28, 30, 28, 28, 28, 28, 28, 28, 28, 28, 30, 28,
    28, 28, 28, 28, 28, 28, 28, 28, 6, 10, 10, 12, 13, 6, 8, 11, 10, 10, 8, 11, 8, 6, 6, 6, 5, 5,
    5, 6, 6, 6, 6, 6, 6, 6, 7, 8, 15, 6, 12, 10, 13, 6, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7, 7,
    7, 7, 7, 7, 7, 7, 7, 7, 8, 7, 8, 13, 19, 13, 14, 6, 15, 5, 6, 5, 6, 5, 6, 6, 6, 5, 7, 7, 6, 6,
    6, 5, 6, 7, 6, 5, 5, 6, 7, 7, 7, 7, 7, 15, 11, 14, 13, 28, 20, 22, 20, 20, 22, 22, 22, 23, 22,
    23, 23, 23, 23, 23, 24, 23, 24, 24, 22, 23, 24, 23, 23, 23, 23, 21, 22, 23, 22, 23, 23, 24, 22,
    21, 20, 22, 22, 23, 23, 21, 23, 22, 22, 24, 21, 22, 23, 23, 21, 21, 22, 21, 23, 22, 23, 23, 20,
    22, 22, 22, 23, 22, 22, 23, 26, 26, 20, 19, 22, 23, 22, 25, 26, 26, 26, 27, 27, 26, 24, 25, 19,
    21, 26, 27, 27, 26, 27, 24, 21, 21, 26, 26, 28, 27, 27, 27, 20, 24, 20, 21, 22, 21, 21, 23, 22,
    22, 25, 25, 24, 24, 26, 23, 26, 27, 26, 26, 27, 27, 27, 27, 27, 28, 27, 27, 27, 27, 27, 26,
];
const MAX_CODE_BITS: usize = 30;

/// The bytes whose codes have each length, in the order of their codes.
static BYTES_BY_CODE_BITS: LazyLock<[Vec<u8>; MAX_CODE_BITS + 1]> = LazyLock::new(|| {
    std::array::from_fn(|bits| {
        (0..=u8::MAX).filter(|byte| usize::from(CODE_BITS[usize::from(*byte)]) == bits).collect()
    })
});

/// Returns `None` if the text holds the end-of-string code or is padded wrongly.
pub(super) fn decode(encoded: &[u8]) -> Option<Vec<u8>> {
    let table = &*BYTES_BY_CODE_BITS;
    let mut decoded = Vec::with_capacity(encoded.len() * 8 / 5);
    let mut bits = 0;
    // This is how far the bits that have been read lie past the first code of their length.
    let mut offset = 0;
    for byte in encoded {
        for shift in (0..8).rev() {
            bits += 1;
            offset = offset << 1 | usize::from(byte >> shift & 1);
            let candidates = table.get(bits)?;
            match candidates.get(offset) {
                Some(found) => {
                    decoded.push(*found);
                    bits = 0;
                    offset = 0;
                }
                None => offset -= candidates.len(),
            }
        }
    }
    let is_padding =
        bits < 8 && encoded.last().is_none_or(|last| last.trailing_ones() as usize >= bits);
    is_padding.then_some(decoded)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_is_fewer_than_eight_ones() {
        // The code of `a` is 00011.
        assert_eq!(decode(&[0b0001_1111]).unwrap(), b"a");
        for wrong in [&[0b0001_1110][..], &[0b0001_1111, 0xff], &[0xff; 4]] {
            assert_eq!(decode(wrong), None);
        }
    }
}
