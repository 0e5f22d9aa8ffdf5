//! Parses `multipart/form-data`. Fields become arguments, and only the names and sizes of files are kept.
//!
//! Input that servers could split in different ways is an error or sets a flag, so that no part hides from
//! the rules.

use memchr::{memchr, memmem};

use super::{BodyError, FieldSink, Limits};
use crate::variable::{FieldCollection, MultipartFlag};

/// The longest boundary that is accepted. The standard allows 70 bytes.
const MAX_BOUNDARY_BYTES: usize = 200;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct MultipartFlags(u16);

impl MultipartFlags {
    pub(crate) fn has(self, flag: MultipartFlag) -> bool {
        if flag == MultipartFlag::Any { self.0 != 0 } else { self.0 & 1 << flag as u16 != 0 }
    }

    fn add_if(&mut self, is_so: bool, flag: MultipartFlag) {
        self.0 |= u16::from(is_so) << flag as u16;
    }
}

fn boundary<'a>(
    content_type: &'a [u8],
    multipart_flags: &mut MultipartFlags,
) -> Result<&'a [u8], BodyError> {
    let error = |cause| Err(BodyError::Malformed(0, cause));
    let lower = content_type.to_ascii_lowercase();
    let is_parameter = |at: &usize| lower[at + 8..].trim_ascii_start().starts_with(b"=");
    let mut places = memmem::find_iter(&lower, b"boundary").filter(is_parameter);
    let (Some(at), None) = (places.next(), places.next()) else {
        return error("Content-Type must give one boundary");
    };
    let before = content_type[..at].trim_ascii_end();
    if !before.ends_with(b";") && before.len() == at {
        return error("Content-Type must give one boundary");
    }
    multipart_flags.add_if(!before.ends_with(b";"), MultipartFlag::MissingSemicolon);
    let value = super::split_pair(&content_type[at..]).1;
    multipart_flags.add_if(
        content_type[at + 8] != b'=' || value.first().is_some_and(u8::is_ascii_whitespace),
        MultipartFlag::BoundaryWhitespace,
    );
    let value = value.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
    let unquoted = value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\""));
    multipart_flags.add_if(unquoted.is_some(), MultipartFlag::BoundaryQuoted);
    let is_allowed = |byte: &u8| {
        byte.is_ascii_graphic() && !b"\",\\".contains(byte) || *byte == b' ' && unquoted.is_some()
    };
    match unquoted.unwrap_or(value) {
        value
            if (1..=MAX_BOUNDARY_BYTES).contains(&value.len()) && value.iter().all(is_allowed) =>
        {
            Ok(value)
        }
        _ => error("the boundary is empty, too long, or has a character that it may not"),
    }
}

/// Returns a parameter's value, and the text that follows it.
fn parameter<'a>(
    text: &'a [u8],
    multipart_flags: &mut MultipartFlags,
) -> Option<(Vec<u8>, &'a [u8])> {
    let &[quote @ (b'"' | b'\''), ref rest @ ..] = text else {
        let (value, rest) = text
            .split_at(text.iter().position(|byte| b"; \t".contains(byte)).unwrap_or(text.len()));
        multipart_flags.add_if(value.contains(&b'"'), MultipartFlag::InvalidQuoting);
        return Some((value.to_vec(), rest));
    };
    multipart_flags.add_if(quote == b'\'', MultipartFlag::InvalidQuoting);
    let mut value = Vec::new();
    let mut rest = rest;
    loop {
        let (byte, after) = match rest {
            [b'\\', next, after @ ..] if *next == quote || *next == b'\\' => (next, after),
            [next, after @ ..] if *next == quote => return Some((value, after)),
            _ => rest.split_first()?,
        };
        value.push(*byte);
        rest = after;
    }
}

/// Parses a `Content-Disposition` into the part's name and its file name, which is empty for a field.
fn disposition(text: &[u8], multipart_flags: &mut MultipartFlags) -> Option<(Vec<u8>, Vec<u8>)> {
    let (kind, mut rest) = text.trim_ascii().split_at_checked(9)?;
    let mut found = [("name", None), ("filename", None), ("filename*", None)];
    while let Some(more) = rest.trim_ascii_start().strip_prefix(b";") {
        let (name, value) = super::split_pair(more);
        let slot = found
            .iter_mut()
            .find(|slot| slot.0.as_bytes().eq_ignore_ascii_case(name.trim_ascii()))?;
        let (value, after) = parameter(value.trim_ascii_start(), multipart_flags)?;
        rest = slot.1.replace(value).is_none().then_some(after)?;
    }
    let [name, filename, encoded] = found.map(|slot| slot.1);
    // With `filename*` alone, some servers see a file, and others a field.
    let is_valid = kind.eq_ignore_ascii_case(b"form-data")
        && rest.is_empty()
        && (encoded.is_none() || filename.is_some());
    Some((name.filter(|_| is_valid)?, filename.unwrap_or_default()))
}

struct Parser<'a, S> {
    body: &'a [u8],
    at: usize,
    multipart_flags: &'a mut MultipartFlags,
    sink: &'a mut S,
}

impl<'a, S: FieldSink> Parser<'a, S> {
    fn line(&mut self) -> Result<&'a [u8], BodyError> {
        let rest = &self.body[self.at..];
        let line = &rest[..memchr(b'\n', rest).ok_or(BodyError::Unfinished)?];
        self.at += line.len() + 1;
        self.multipart_flags.add_if(!line.ends_with(b"\r"), MultipartFlag::LfLine);
        Ok(line.strip_suffix(b"\r").unwrap_or(line))
    }

    /// Reads a part's headers, and returns the part's name and its file name.
    fn head(&mut self, max_bytes: usize) -> Result<(Vec<u8>, Vec<u8>), BodyError> {
        let start = self.at;
        let mut headers = Vec::<Vec<u8>>::new();
        let malformed = |cause| BodyError::Malformed(start, cause);
        loop {
            match (self.line()?, headers.last_mut()) {
                ([], _) => break,
                _ if self.at - start > max_bytes => {
                    return Err(BodyError::LargeFields(max_bytes));
                }
                (line, _) if line.iter().any(|byte| byte.is_ascii_control() && *byte != b'\t') => {
                    return Err(malformed("a part's header has a control character"));
                }
                (line @ [b' ' | b'\t', ..], Some(last)) => {
                    self.multipart_flags.add_if(true, MultipartFlag::HeaderFolding);
                    last.extend_from_slice(line.trim_ascii_start());
                }
                (line, _) => headers.push(line.to_vec()),
            }
        }
        let mut named = None;
        for header in &headers {
            let colon = memchr(b':', header)
                .filter(|at| *at > 0 && header[..*at].iter().all(u8::is_ascii_graphic));
            let (name, value) =
                header.split_at(colon.ok_or(malformed("a part's header lacks its name"))?);
            if name.eq_ignore_ascii_case(b"content-disposition")
                && named.replace(&value[1..]).is_some()
            {
                return Err(malformed("a part has Content-Disposition twice"));
            }
        }
        let named = named.and_then(|text| disposition(text, self.multipart_flags));
        let named =
            named.ok_or(malformed("a part's Content-Disposition is missing or malformed"))?;
        headers.iter().try_for_each(|header| {
            self.sink.add_field(FieldCollection::PartHeaders, &named.0, header)
        })?;
        Ok(named)
    }
}

pub(crate) fn multipart(
    body: &[u8],
    content_type: &[u8],
    limits: Limits,
    multipart_flags: &mut MultipartFlags,
    sink: &mut impl FieldSink,
) -> Result<(), BodyError> {
    let delimiter = [b"\n--", boundary(content_type, multipart_flags)?].concat();
    let finder = memmem::Finder::new(&delimiter);
    let first = if body.starts_with(&delimiter[1..]) {
        0
    } else {
        finder.find(body).ok_or(BodyError::Unfinished)? + 1
    };
    multipart_flags.add_if(!body[..first].trim_ascii().is_empty(), MultipartFlag::DataBefore);
    let mut parser = Parser { body, at: first + delimiter.len() - 1, multipart_flags, sink };
    let mut file_bytes = 0;
    loop {
        if let Some(after) = body[parser.at..].strip_prefix(b"--") {
            parser.multipart_flags.add_if(!after.trim_ascii().is_empty(), MultipartFlag::DataAfter);
            return Ok(());
        } else if !parser.line()?.is_empty() {
            return Err(BodyError::Malformed(
                parser.at,
                "something follows a boundary in its line",
            ));
        }
        let (name, filename) = parser.head(limits.no_files_limit)?;
        // The line end before a boundary belongs to the boundary. In an empty part, the same line end may
        // also end the headers.
        let end = finder.find(&body[parser.at - 1..]).map(|length| parser.at - 1 + length);
        let content = body.get(parser.at..end.unwrap_or(body.len())).unwrap_or_default();
        parser
            .multipart_flags
            .add_if(end.is_some_and(|end| body[end - 1] != b'\r'), MultipartFlag::LfLine);
        let content = content.strip_suffix(b"\r").unwrap_or(content);
        file_bytes += if filename.is_empty() { 0 } else { content.len() };
        match filename.is_empty() {
            true => parser.sink.add_field(
                FieldCollection::BodyArgs,
                &name,
                &content[..content.len().min(limits.no_files_limit)],
            )?,
            false => parser.sink.add_file(&name, &filename, content.len())?,
        }
        if parser.at + content.len() - file_bytes > limits.no_files_limit {
            return Err(BodyError::LargeFields(limits.no_files_limit));
        }
        parser.at = end.ok_or(BodyError::Unfinished)? + delimiter.len();
    }
}
