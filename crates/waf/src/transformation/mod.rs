//! The `t:` actions.

mod decode;
mod strip;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use aws_lc_rs::digest;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};

pub(crate) use self::decode::{PercentEncoding, percent_decode};
use self::strip::is_space;
use crate::keyword::{KeywordError, named};

/// The table from `SecUnicodeMapFile`, which maps a character to the byte that stands for it.
pub(crate) type UnicodeMap = BTreeMap<u16, u8>;

/// Defines the transformations. Each may have a test for its trigger bytes, without which it changes
/// nothing. A transformation without a test may change any text.
macro_rules! transformations {
    ($($variant:ident $($name:literal)+ $(if $test:expr)?,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Transformation { $($variant,)* }

        const NAMES: &[(&str, Transformation)] = &[$($(($name, Transformation::$variant),)+)*];
        const TRIGGERS: &[(Transformation, &[fn(u8) -> bool])] = &[$((Transformation::$variant, &[$($test)?]),)*];
    };
}

transformations! {
    Base64Decode "base64Decode",
    Base64DecodeExt "base64DecodeExt",
    Base64Encode "base64Encode",
    CmdLine "cmdLine" if |byte| byte.is_ascii_uppercase() || b"\"'\\^ ,;\t\r\n".contains(&byte),
    CompressWhitespace "compressWhitespace" if is_space,
    CssDecode "cssDecode" if |byte| byte == b'\\',
    EscapeSeqDecode "escapeSeqDecode" if |byte| byte == b'\\',
    HexDecode "hexDecode",
    HexEncode "hexEncode",
    HtmlEntityDecode "htmlEntityDecode" if |byte| byte == b'&',
    JsDecode "jsDecode" if |byte| byte == b'\\',
    Length "length",
    Lowercase "lowercase" if |byte| byte.is_ascii_uppercase(),
    Md5 "md5",
    NormalizePath "normalizePath" "normalisePath" if |byte| b"/.".contains(&byte),
    NormalizePathWin "normalizePathWin" "normalisePathWin" if |byte| b"/.\\".contains(&byte),
    RemoveComments "removeComments" if |byte| b"*-#".contains(&byte),
    RemoveCommentsChar "removeCommentsChar" if |byte| b"*-#".contains(&byte),
    RemoveNulls "removeNulls" if |byte| byte == 0,
    RemoveWhitespace "removeWhitespace" if strip::is_wide_space,
    ReplaceComments "replaceComments" if |byte| byte == b'*',
    ReplaceNulls "replaceNulls" if |byte| byte == 0,
    Sha1 "sha1",
    SqlHexDecode "sqlHexDecode" if |byte| byte == b'0',
    Trim "trim" if is_space,
    TrimLeft "trimLeft" if is_space,
    TrimRight "trimRight" if is_space,
    Uppercase "uppercase" if |byte| byte.is_ascii_lowercase(),
    UrlDecode "urlDecode" if |byte| b"%+".contains(&byte),
    UrlDecodeUni "urlDecodeUni" if |byte| b"%+".contains(&byte),
    UrlEncode "urlEncode",
    Utf8ToUnicode "utf8toUnicode" if |byte| byte >= 0xc0,
}

/// A set of transformations.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct TransformationSet(u32);

/// Bit masks of the transformations that may change any text, and of those that each byte triggers.
static BY_BYTE: LazyLock<(u32, [u32; 256])> = LazyLock::new(|| {
    let mut always = 0;
    let mut table = [0; 256];
    for (transformation, tests) in TRIGGERS {
        let bit = 1 << *transformation as u32;
        always |= if tests.is_empty() { bit } else { 0 };
        for byte in (0..=255).filter(|byte| tests.iter().any(|test| test(*byte))) {
            table[usize::from(byte)] |= bit;
        }
    }
    (always, table)
});

impl TransformationSet {
    /// Returns a set that includes every transformation that changes `text`.
    pub(crate) fn changing(text: &[u8]) -> Self {
        let (always, table) = &*BY_BYTE;
        Self(text.iter().fold(*always, |all, byte| all | table[usize::from(*byte)]))
    }

    pub(crate) fn has(self, transformation: Transformation) -> bool {
        self.0 & 1 << transformation as u32 != 0
    }

    pub(crate) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub(crate) fn set(&mut self, transformation: Transformation, is_in: bool) {
        self.0 = self.0 & !(1 << transformation as u32) | u32::from(is_in) << transformation as u32;
    }
}

impl Transformation {
    pub(crate) fn named(name: &str) -> Result<Self, KeywordError> {
        named("transformation", name, NAMES)
    }

    /// Writes the transformed text to `out`, which must be empty.
    pub(crate) fn apply(self, text: &[u8], unicode_map: &UnicodeMap, out: &mut Vec<u8>) {
        let bytes = text.iter().copied();
        match self {
            Self::Base64Decode => decode::base64(text, out),
            Self::Base64DecodeExt => decode::any_base64(text, out),
            Self::Base64Encode => out.extend(BASE64_STANDARD.encode(text).bytes()),
            Self::CmdLine => strip::command_line(text, out),
            Self::CompressWhitespace => {
                out.extend(bytes.map(|byte| if is_space(byte) { b' ' } else { byte }));
                out.dedup_by(|later, earlier| (*later, *earlier) == (b' ', b' '));
            }
            Self::CssDecode => decode::css(text, out),
            Self::EscapeSeqDecode => decode::c_escapes(text, out),
            Self::HexDecode => {
                out.extend(text.chunks_exact(2).map(|pair| decode::low_byte(pair, 16)))
            }
            Self::HexEncode => out.extend(hex::encode(text).bytes()),
            Self::HtmlEntityDecode => decode::html(text, out),
            Self::JsDecode => decode::javascript(text, out),
            Self::Length => out.extend(text.len().to_string().bytes()),
            Self::Lowercase => out.extend(bytes.map(|byte| byte.to_ascii_lowercase())),
            Self::Md5 => out.extend(Md5::digest(text)),
            Self::NormalizePath => strip::path(text, |byte| byte == b'/', out),
            Self::NormalizePathWin => strip::path(text, |byte| matches!(byte, b'/' | b'\\'), out),
            Self::RemoveComments => strip::comments(text, out),
            Self::RemoveCommentsChar => strip::comment_marks(text, out),
            Self::RemoveNulls => out.extend(bytes.filter(|byte| *byte != 0)),
            Self::RemoveWhitespace => out.extend(bytes.filter(|byte| !strip::is_wide_space(*byte))),
            Self::ReplaceComments => strip::comments_to_spaces(text, out),
            Self::ReplaceNulls => out.extend(bytes.map(|byte| if byte == 0 { b' ' } else { byte })),
            Self::Sha1 => {
                out.extend(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, text).as_ref())
            }
            Self::SqlHexDecode => decode::sql_hex(text, out),
            Self::Trim | Self::TrimLeft | Self::TrimRight => {
                out.extend(bytes.skip_while(|byte| self != Self::TrimRight && is_space(*byte)));
                while out.pop_if(|byte| self != Self::TrimLeft && is_space(*byte)).is_some() {}
            }
            Self::Uppercase => out.extend(bytes.map(|byte| byte.to_ascii_uppercase())),
            Self::UrlDecode => drop(percent_decode(text, PercentEncoding::Form, out)),
            Self::UrlDecodeUni => {
                percent_decode(text, PercentEncoding::Wide(unicode_map), out);
            }
            Self::UrlEncode => bytes.for_each(|byte| match byte {
                b' ' => out.push(b'+'),
                _ if byte == b'*' || byte.is_ascii_alphanumeric() => out.push(byte),
                _ => out.extend(format!("%{byte:02x}").bytes()),
            }),
            Self::Utf8ToUnicode => decode::utf8_to_escapes(text, out),
        }
    }
}
