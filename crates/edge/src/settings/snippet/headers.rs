//! The directives that edit headers and bodies.

use http::{HeaderName, header};
use towline_http1::frames_the_message;
use towline_proxy::filter::script_headers::{Expiry, ResponseEdit, SUCCESSFUL};
use towline_proxy::filter::substitution::MAX_SEARCHED_BYTES;
use towline_proxy::filter::template_headers::{EditMode, HeaderEdit, HeaderSelector};

use super::arguments::{Read, Reader, time};
use super::directives::Directives;
use super::error::Cause;
use super::syntax::Directive;

const MAX_SUBSTITUTIONS: usize = 64;

/// Parses a header's name. It is `None` for a header that frames the message, which the edge sets itself.
fn name(directive: &Directive, text: &str) -> Read<Option<HeaderName>> {
    let name = text.trim().parse().map_err(|_| directive.usage("with a valid name of a header"))?;
    Ok(Some(name).filter(|name| !frames_the_message(name)))
}

fn proxy_set_header(
    reader: &mut Reader,
    directive: &Directive,
    edits: &mut Vec<HeaderEdit>,
) -> Read<()> {
    let [text, value] = directive.words()[..] else { return Err(directive.usage("NAME VALUE")) };
    let is_host = text.eq_ignore_ascii_case("host");
    let Some(name) = name(directive, text)?.or(is_host.then_some(header::HOST)) else {
        return Ok(());
    };
    let is_repeated = !is_host && edits.iter().any(|earlier| earlier.name() == Some(&name));
    let mode = if is_repeated { EditMode::Append } else { EditMode::Replace };
    edits.push(HeaderEdit { mode, ..HeaderEdit::replace(name, reader.header_template(value)?) });
    Ok(())
}

fn add_header(reader: &mut Reader, directive: &Directive) -> Read<Option<ResponseEdit>> {
    let (text, value, statuses) = match directive.words()[..] {
        [text, value] => (text, value, SUCCESSFUL.to_vec()),
        [text, value, "always"] => (text, value, Vec::new()),
        _ => return Err(directive.usage("NAME VALUE [always]")),
    };
    // A name that is written with its colon reaches a client as the bare name.
    let Some(name) = name(directive, text.trim_end_matches(':'))? else { return Ok(None) };
    let is_single = [header::ETAG, header::LAST_MODIFIED].contains(&name);
    let mode = if is_single { EditMode::Replace } else { EditMode::Append };
    let edit = HeaderEdit { mode, ..HeaderEdit::replace(name, reader.header_template(value)?) };
    Ok(Some(ResponseEdit { edit, statuses, types: Vec::new() }))
}

/// Reads a directive of the headers-more module.
fn more_headers(reader: &mut Reader, directive: &Directive) -> Read<Vec<ResponseEdit>> {
    let is_input = directive.name.contains("_input_");
    let usage = || {
        directive.usage(if is_input {
            "[-r] 'NAME: VALUE'..."
        } else {
            "[-s STATUSES] [-t TYPES] [-a] 'NAME: VALUE'..."
        })
    };
    let mut statuses = Vec::new();
    let mut types = Vec::new();
    let mut mode = EditMode::Replace;
    let mut headers = Vec::new();
    let mut words = directive.words().into_iter();
    while let Some(word) = words.next() {
        let mut list = || words.next().map(str::split_whitespace).ok_or_else(usage);
        match word {
            "-s" if !is_input => {
                let listed: Result<Vec<u16>, _> = list()?.map(str::parse).collect();
                statuses.extend(listed.map_err(|_| usage())?);
            }
            "-t" if !is_input => types.extend(list()?.map(str::to_ascii_lowercase)),
            "-a" if !is_input => mode = EditMode::Append,
            "-r" if is_input => mode = EditMode::ReplaceIfPresent,
            _ if word.starts_with('-') => return Err(usage()),
            _ => headers.push(word.split_once(':').unwrap_or((word, ""))),
        }
    }
    let mut edits = Vec::new();
    for (text, value) in Some(headers).filter(|all| !all.is_empty()).ok_or_else(usage)? {
        let value = if directive.name.contains("_clear_") { "" } else { value };
        let selector = match text.strip_suffix('*').filter(|_| value.trim().is_empty()) {
            Some(start) => Some(HeaderSelector::Prefix(start.to_ascii_lowercase())),
            None => name(directive, text)?.map(HeaderSelector::Name),
        };
        let Some(selector) = selector else { continue };
        let edit = HeaderEdit { selector, value: reader.header_template(value)?, mode };
        edits.push(ResponseEdit { edit, statuses: statuses.clone(), types: types.clone() });
    }
    Ok(edits)
}

fn expires(directive: &Directive) -> Read<Option<Expiry>> {
    let seconds = |text: &str| {
        let length = time(text.strip_prefix(['-', '+']).unwrap_or(text))?.as_secs().cast_signed();
        Some(if text.starts_with('-') { -length } else { length })
    };
    let expiry = match directive.words()[..] {
        ["off"] => return Ok(None),
        ["epoch"] => Some(Expiry::Epoch),
        ["max"] => Some(Expiry::Max),
        [text] => seconds(text).map(Expiry::FromNow),
        ["modified", text] => seconds(text).map(Expiry::FromModification),
        _ => None,
    };
    expiry.map(Some).ok_or_else(|| directive.usage("[modified] TIME, epoch, max or off"))
}

fn sub_filter(reader: &mut Reader, directive: &Directive, directives: &mut Directives) -> Read<()> {
    let pairs = directives.substitutions.get_or_insert_default();
    match directive.words()[..] {
        _ if pairs.len() == MAX_SUBSTITUTIONS => {
            Err(Cause::OverLimit("a block may have 64 sub_filter directives"))
        }
        [from, to] if (1..=MAX_SEARCHED_BYTES).contains(&from.len()) => {
            pairs.push((reader.template(from)?, reader.template(to)?));
            Ok(())
        }
        _ => Err(directive.usage("TEXT REPLACEMENT, with a text of 1 to 255 bytes")),
    }
}

/// Reads the directive into `directives`, and returns false if it is none of this file's.
pub(super) fn read(
    directives: &mut Directives,
    reader: &mut Reader,
    directive: &Directive,
) -> Read<bool> {
    let value = |text: &str| text.parse::<http::HeaderValue>().ok();
    match &*directive.name {
        "proxy_set_header" | "grpc_set_header" => {
            proxy_set_header(reader, directive, directives.request_edits.get_or_insert_default())?;
        }
        "proxy_hide_header" | "grpc_hide_header" => {
            let text = directive.one("NAME", |text| Some(text.to_owned()))?;
            directives.hidden_headers.get_or_insert_default().extend(name(directive, &text)?);
        }
        "add_header" => {
            directives.added_headers.get_or_insert_default().extend(add_header(reader, directive)?)
        }
        "more_set_headers" | "more_clear_headers" => {
            directives.response_edits.extend(more_headers(reader, directive)?)
        }
        "more_set_input_headers" | "more_clear_input_headers" => {
            directives
                .input_edits
                .extend(more_headers(reader, directive)?.into_iter().map(|it| it.edit));
        }
        "expires" => directives.expiry = Some(expires(directive)?),
        "charset" => {
            let charset =
                directive.one("NAME or off", |text| value(text).map(|_| text.to_owned()))?;
            directives.charset = Some(Some(charset).filter(|charset| charset != "off"));
        }
        "default_type" => directives.default_type = Some(directive.one("TYPE", value)?),
        "sub_filter" => sub_filter(reader, directive, directives)?,
        "sub_filter_once" => directives.substitutes_once = Some(directive.switch()?),
        "sub_filter_last_modified" => {
            directives.substitution_keeps_validators = Some(directive.switch()?)
        }
        "sub_filter_types" => {
            directives.substitution_types.get_or_insert_default().extend(directive.media_types())
        }
        "gzip" => directives.compresses = Some(directive.switch()?),
        "gzip_types" => {
            directives.compression_types.get_or_insert_default().extend(directive.media_types())
        }
        "gzip_min_length" => directives.compression_min_bytes = Some(directive.size()?),
        "gzip_comp_level" => {
            let level = |text: &str| text.parse().ok().filter(|level| (1..=9).contains(level));
            directives.compression_level = Some(directive.one("LEVEL, from 1 to 9", level)?);
        }
        _ => return Ok(false),
    }
    Ok(true)
}
