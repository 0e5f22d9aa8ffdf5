//! A request's path, as the edge reads it and as a backend might.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, CONTROLS, PercentEncode, percent_decode, percent_encode};

const IN_PATH: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'`')
    .add(b'\\')
    .add(b'^')
    .add(b'{')
    .add(b'|')
    .add(b'}');
const IN_QUERY: &AsciiSet = &IN_PATH.add(b'&').add(b'=').add(b'+');

/// Why a request's target is answered with 400.
#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error("{}", self.as_str())]
pub enum PathError {
    /// The target has a character that a URI does not allow.
    NotEncoded,
    /// The path does not start with `/`.
    NotAbsolute,
    /// A `%` starts no escape, or stands for NUL.
    BrokenEscape,
    /// A `..` segment leads above `/`.
    AboveRoot,
    /// A backend that decodes slashes or drops `;parameters` would find a `.` or `..` segment.
    HiddenDotSegment,
}

impl PathError {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::NotEncoded => "the target has a character that must be percent-encoded",
            Self::NotAbsolute => "the path does not start with /",
            Self::BrokenEscape => "the path has a broken escape",
            Self::AboveRoot => "the path leads above /",
            Self::HiddenDotSegment => "the path hides a dot segment",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Path<'a> {
    /// The path that rules are matched with. It has no dot segment, and no escape but `%2F` and `%25`.
    pub(crate) decoded: Cow<'a, [u8]>,
    /// The path that the backend gets, if dot segments have been resolved.
    pub(crate) resolved: Option<String>,
    /// The paths that a backend could read it as, by decoding or merging slashes or dropping
    /// `;parameters`.
    pub(crate) other_readings: Vec<Vec<u8>>,
}

/// Decodes all escapes but `%2F` and `%25`. Returns `None` if a `%` starts no escape, or stands for NUL.
pub fn decode(text: &str) -> Option<Vec<u8>> {
    let mut pieces = text.split('%');
    let mut decoded = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) =
            piece.split_at_checked(2).filter(|(digits, _)| !digits.starts_with('+'))?;
        match u8::from_str_radix(digits, 16).ok().filter(|byte| *byte != 0)? {
            b'/' => decoded.extend(b"%2F"),
            b'%' => decoded.extend(b"%25"),
            byte => decoded.push(byte),
        }
        decoded.extend(rest.as_bytes());
    }
    Some(decoded)
}

/// Returns the path and query that a backend gets for `target`, or `None` if they are unchanged. An
/// error says why the proxy would answer 400.
pub fn resolved_target(target: &str) -> Result<Option<String>, PathError> {
    let target = &towline_http1::escape_target(target.as_bytes());
    if target.parse::<http::Uri>().is_err() {
        return Err(PathError::NotEncoded);
    }
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    Ok(Path::read(path)?.resolved.map(|path| path + query))
}

/// Returns whether `text` is an absolute path that can stand in a URL or a header as it is.
pub fn is_plain(text: &str) -> bool {
    let is_safe = |byte: u8| byte.is_ascii_graphic() && !b"#\\\"<>`".contains(&byte);
    text.starts_with('/') && !text.starts_with("//") && text.bytes().all(is_safe)
}

/// Percent-encodes a decoded path, for the path of a URL or for its query.
pub fn encode(decoded: &[u8], is_in_query: bool) -> PercentEncode<'_> {
    percent_encode(decoded, if is_in_query { IN_QUERY } else { IN_PATH })
}

/// Adds the query of `uri`, if it has one, to `target`.
pub(crate) fn with_query(mut target: String, uri: &http::Uri) -> String {
    if let Some(query) = uri.query() {
        target.push(if target.contains('?') { '&' } else { '?' });
        target += query;
    }
    target
}

/// Returns the path and query of `uri`.
pub(crate) fn target_of(uri: &http::Uri) -> &str {
    uri.path_and_query().map_or("/", |target| target.as_str())
}

fn without_parameters(path: &[u8]) -> Vec<u8> {
    let segments = path
        .split(|byte| *byte == b'/')
        .filter_map(|segment| segment.split(|byte| *byte == b';').next());
    Vec::from_iter(segments).join(&b'/')
}

/// Decodes the path twice, as happens behind a second proxy, and reads `\` as `/`.
fn with_every_slash(path: &[u8]) -> Vec<u8> {
    let once: Vec<u8> = percent_decode(path).collect();
    percent_decode(&once).map(|byte| if byte == b'\\' { b'/' } else { byte }).collect()
}

/// Reads the path as nginx does: `%2F` is a slash, and a run of slashes is one slash.
fn with_merged_slashes(decoded: &[u8]) -> Vec<u8> {
    let mut merged = Vec::new();
    let mut rest = decoded;
    while let [first, after @ ..] = rest {
        let (byte, after) =
            rest.strip_prefix(b"%2F").map_or((*first, after), |after| (b'/', after));
        merged.extend((byte != b'/' || merged.last() != Some(&b'/')).then_some(byte));
        rest = after;
    }
    merged
}

impl<'a> Path<'a> {
    pub(crate) fn read(raw: &'a str) -> Result<Self, PathError> {
        Self::read_for(raw, || false)
    }

    /// Parses a request's path. `merges_slashes` says whether the host reads paths as nginx does, and is
    /// called only for the few paths that it can affect.
    pub(crate) fn read_for(
        raw: &'a str,
        merges_slashes: impl FnOnce() -> bool,
    ) -> Result<Self, PathError> {
        let bytes = raw.as_bytes();
        if !raw.starts_with('/') {
            return Err(PathError::NotAbsolute);
        }
        let is_odd = |pair: &[u8]| matches!(pair, [b'/', b'/' | b'.'] | [_, b'%' | b'\\' | b';']);
        if !bytes.windows(2).any(is_odd) {
            return Ok(Self { decoded: bytes.into(), resolved: None, other_readings: Vec::new() });
        }
        let mut kept = Vec::<(&str, _)>::new();
        let mut has_dots = false;
        let mut ends_in_dots = false;
        let merges_slashes = merges_slashes();
        for segment in raw[1..].split('/') {
            let decoded = decode(segment).ok_or(PathError::BrokenEscape)?;
            ends_in_dots = matches!(&*decoded, b"." | b"..");
            has_dots |= ends_in_dots;
            match &*decoded {
                b"." => {}
                b".." => {
                    while kept.pop_if(|(raw, _)| merges_slashes && raw.is_empty()).is_some() {}
                    kept.pop().ok_or(PathError::AboveRoot)?;
                }
                _ => kept.push((segment, decoded)),
            }
        }
        kept.extend(ends_in_dots.then(|| ("", Vec::new())));
        let decoded: Vec<u8> =
            kept.iter().flat_map(|(_, decoded)| [&b"/"[..], decoded]).flatten().copied().collect();

        let slashed = with_every_slash(&decoded);
        let bare = without_parameters(&decoded);
        let mut other_readings = vec![
            without_parameters(&slashed),
            with_every_slash(&bare),
            slashed,
            bare,
            decoded.clone(),
        ];
        if other_readings
            .iter()
            .flat_map(|path| path.split(|byte| *byte == b'/'))
            .any(|segment| matches!(segment, b"." | b".."))
        {
            return Err(PathError::HiddenDotSegment);
        }
        other_readings
            .iter_mut()
            .for_each(|path| path.dedup_by(|next, last| (*next, *last) == (b'/', b'/')));
        let decoded = match merges_slashes {
            true => {
                let merged = with_merged_slashes(&decoded);
                other_readings.push(decoded);
                merged
            }
            false => decoded,
        };
        other_readings.retain(|path| *path != decoded);
        other_readings.dedup();
        let resolved = has_dots.then(|| kept.iter().flat_map(|(raw, _)| ["/", raw]).collect());
        Ok(Self { decoded: decoded.into(), resolved, other_readings })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dot_segments_are_resolved_however_they_are_spelt() {
        for (raw, decoded, sent) in [
            ("/a/b", "/a/b", None),
            ("/.well-known/%61%2fb%2525", "/.well-known/a%2Fb%2525", None),
            ("/a/../b%20c", "/b c", Some("/b%20c")),
            ("/a/%2E%2e/b/./c", "/b/c", Some("/b/c")),
            ("/a/b/..", "/a/", Some("/a/")),
            ("/a/..", "/", Some("/")),
        ] {
            let path = Path::read(raw).unwrap();
            assert_eq!(
                (&*path.decoded, path.resolved.as_deref()),
                (decoded.as_bytes(), sent),
                "{raw}"
            );
        }
    }

    #[test]
    fn what_backends_would_resolve_in_different_ways_is_refused() {
        for raw in [
            "/..",
            "/a/..%2fb",
            "/a/..;/b",
            "/a\\..\\b",
            "/a/%252e%252e/b",
            "/a/%2e%2e%5cb",
            "/%zz",
            "/%+1",
            "/%0",
            "/%00",
            "*",
        ] {
            assert!(Path::read(raw).is_err(), "{raw}");
        }
    }

    #[test]
    fn every_way_to_spell_a_path_has_it_among_its_readings() {
        for raw in [
            "//admin/x",
            "/admin%2fx",
            "/admin;a=1/x",
            "/;/admin/x",
            "/admin\\x",
            "/%2fadmin%252Fx",
            "/admin;a%2fb/x",
        ] {
            assert!(
                Path::read(raw).unwrap().other_readings.contains(&b"/admin/x".to_vec()),
                "{raw}"
            );
        }
    }
}
