//! Parses XML into all of its text, `XML:/*`, and each of its attributes, `XML://@*`.
//!
//! Only the predefined entities, such as `&lt;`, and numeric character references are decoded. A document
//! that declares an entity is rejected.

use quick_xml::errors::Error;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use quick_xml::reader::Reader;

use super::{BodyError, FieldSink, Limits};
use crate::variable::{FieldCollection, XML_ATTRIBUTES, XML_TEXT};

const UNKNOWN_ENTITY: &str = "an entity is unknown, and none is ever resolved";

/// Returns whether the encoding is supported. In other encodings, the same bytes could be different
/// markup.
fn is_like_ascii(encoding: &[u8]) -> bool {
    let encoding = encoding.to_ascii_lowercase();
    ["utf-8", "utf8", "utf-16", "us-ascii", "ascii", "latin", "iso-8859-", "windows-125"]
        .iter()
        .any(|known| encoding.starts_with(known.as_bytes()))
}

fn attributes(
    element: &BytesStart<'_>,
    at: usize,
    sink: &mut impl FieldSink,
) -> Result<(), BodyError> {
    for attribute in element.attributes().with_checks(false) {
        let attribute = attribute
            .map_err(|_| BodyError::Malformed(at, "an attribute lacks its = or its quotes"))?;
        if attribute.key.as_namespace_binding().is_none() {
            let value = String::from_utf8_lossy(&attribute.value).replace(['\t', '\r', '\n'], " ");
            let value = unescape(&value).map_err(|_| BodyError::Malformed(at, UNKNOWN_ENTITY))?;
            sink.add_field(FieldCollection::Xml, XML_ATTRIBUTES.as_bytes(), value.as_bytes())?;
        }
    }
    Ok(())
}

fn read(
    document: &[u8],
    limits: Limits,
    text: &mut Vec<u8>,
    sink: &mut impl FieldSink,
) -> Result<(), BodyError> {
    let mut reader = Reader::from_reader(document);
    let mut depth = 0_usize;
    let mut has_root = false;
    loop {
        let at = usize::try_from(reader.buffer_position()).unwrap_or(usize::MAX);
        let malformed = |cause| Err(BodyError::Malformed(at, cause));
        let event = match reader.read_event() {
            Ok(event) => event,
            Err(Error::Syntax(_)) if reader.buffer_position() >= document.len() as u64 => {
                return Err(BodyError::Unfinished);
            }
            Err(_) => return malformed("a tag or reference is not closed as it must be"),
        };
        match &event {
            Event::Start(_) | Event::Empty(_) if depth == 0 && has_root => {
                return malformed("there are two roots");
            }
            Event::Start(_) if depth >= limits.depth => return Err(BodyError::too_deep(limits)),
            Event::Start(element) | Event::Empty(element) => {
                has_root = true;
                depth += usize::from(matches!(event, Event::Start(_)));
                attributes(element, at, sink)?;
            }
            Event::End(_) => depth = depth.saturating_sub(1),
            Event::Text(part) if depth == 0 && part.trim_ascii().is_empty() => {}
            Event::Text(_) | Event::CData(_) | Event::GeneralRef(_) if depth == 0 => {
                return malformed("there is text outside the root");
            }
            Event::Text(part) => text.extend_from_slice(part),
            Event::CData(part) => text.extend_from_slice(part),
            Event::GeneralRef(name) => {
                match unescape(&format!("&{};", String::from_utf8_lossy(name))) {
                    Ok(letter) => text.extend_from_slice(letter.as_bytes()),
                    Err(_) => return malformed(UNKNOWN_ENTITY),
                }
            }
            Event::DocType(inside) if inside.contains(&b'[') => {
                return malformed(
                    "the DOCTYPE has declarations, such as entities, and none is ever resolved",
                );
            }
            Event::Decl(head)
                if head
                    .encoding()
                    .is_some_and(|name| !name.is_ok_and(|name| is_like_ascii(&name))) =>
            {
                return malformed("its encoding is not supported");
            }
            Event::DocType(_) | Event::Decl(_) | Event::Comment(_) | Event::PI(_) => {}
            Event::Eof => {
                return if depth == 0 && has_root { Ok(()) } else { Err(BodyError::Unfinished) };
            }
        }
    }
}

pub(crate) fn xml(
    document: &[u8],
    limits: Limits,
    sink: &mut impl FieldSink,
) -> Result<(), BodyError> {
    let is_wide = matches!(document, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, ..] | [_, 0, ..]);
    let narrow = is_wide.then(|| {
        towline_runtime::files::decode(document).ok_or(BodyError::Malformed(0, "it is not UTF-16"))
    });
    let narrow = narrow.transpose()?;
    let mut text = Vec::new();
    let outcome = read(narrow.as_ref().map_or(document, String::as_bytes), limits, &mut text, sink);
    // The text that came before an error is still inspected.
    outcome.and(sink.add_field(FieldCollection::Xml, XML_TEXT.as_bytes(), &text))
}
