//! Transformations that remove what a shell, a file system or a database would ignore.

use memchr::memmem;

use super::decode::rewrite;

pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// Returns whether the byte is white space, or either byte of a no-break space in UTF-8.
pub(super) fn is_wide_space(byte: u8) -> bool {
    is_space(byte) || matches!(byte, 0xa0 | 0xc2)
}

pub(super) fn command_line(text: &[u8], out: &mut Vec<u8>) {
    for byte in text.iter().filter(|byte| !matches!(byte, b'"' | b'\'' | b'\\' | b'^')) {
        let is_gap = matches!(byte, b' ' | b',' | b';' | b'\t' | b'\r' | b'\n');
        if is_gap || matches!(byte, b'/' | b'(') {
            out.pop_if(|last| *last == b' ');
        }
        out.push(if is_gap { b' ' } else { byte.to_ascii_lowercase() });
    }
}

/// Resolves `.`, `..` and doubled slashes. A relative path keeps the `..` that lead out of it.
pub(super) fn path(text: &[u8], is_slash: impl Fn(u8) -> bool, out: &mut Vec<u8>) {
    let is_absolute = text.first().copied().is_some_and(&is_slash);
    out.extend(is_absolute.then_some(b'/'));
    // Each segment is written with a slash after it. What lies before `floor` stays.
    let mut floor = out.len();
    let mut is_outside = false;
    let mut segments = text.split(|byte| is_slash(*byte)).peekable();
    while let Some(segment) = segments.next() {
        if matches!(segment, [] | [b'.']) {
            continue;
        }
        // libmodsecurity drops any segment that ends in two dots. Here only a segment that looks like a
        // directory's name is dropped, so that no command is lost.
        let is_name =
            |byte: &u8| !byte.is_ascii() || byte.is_ascii_alphanumeric() || b".%_-".contains(byte);
        let leads_up = segment == b".."
            || segment.ends_with(b"..") && segments.peek().is_some() && segment.iter().all(is_name);
        let is_leaving =
            leads_up && !is_absolute && out.len() == floor && (is_outside || segment == b"..");
        if is_leaving || !leads_up {
            out.extend_from_slice(segment);
            out.push(b'/');
            floor = if is_leaving { out.len() } else { floor };
        } else if segment == b".." && out.len() > floor {
            out.pop();
            out.truncate(memchr::memrchr(b'/', out).map_or(0, |slash| slash + 1));
        }
        is_outside = leads_up && out.len() == floor;
    }
    if !text.last().copied().is_some_and(is_slash) && out.len() > usize::from(is_absolute) {
        out.pop();
    }
}

/// Returns the length of the comment that begins `text`, and whether the comment is closed.
fn comment(text: &[u8], start: &str, end: &str) -> Option<(usize, bool)> {
    let inside = text.strip_prefix(start.as_bytes())?;
    let found = memmem::find(inside, end.as_bytes());
    Some(found.map_or((text.len(), false), |at| (start.len() + at + end.len(), true)))
}

pub(super) fn comments_to_spaces(text: &[u8], out: &mut Vec<u8>) {
    rewrite(
        text,
        out,
        |byte| byte == b'/',
        |rest, out| comment(rest, "/*", "*/").inspect(|_| out.push(b' ')).map(|comment| comment.0),
    );
}

pub(super) fn comments(text: &[u8], out: &mut Vec<u8>) {
    rewrite(
        text,
        out,
        |byte| b"/<-#".contains(&byte),
        |rest, out| {
            if rest.starts_with(b"--") || rest.starts_with(b"#") {
                return Some(rest.len());
            }
            let (length, is_closed) =
                comment(rest, "/*", "*/").or_else(|| comment(rest, "<!--", "-->"))?;
            out.extend((!is_closed).then_some(b' '));
            Some(length)
        },
    );
}

pub(super) fn comment_marks(text: &[u8], out: &mut Vec<u8>) {
    rewrite(
        text,
        out,
        |byte| b"/*<-#".contains(&byte),
        |rest, _| {
            let marks = ["/*", "*/", "<!--", "-->", "--", "#"];
            marks.iter().find(|mark| rest.starts_with(mark.as_bytes())).map(|mark| mark.len())
        },
    );
}
