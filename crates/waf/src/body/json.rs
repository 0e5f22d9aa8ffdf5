//! Parses JSON into arguments: `{"a": [{"b": 1}]}` gives `json.a.array_0.b`.
//!
//! serde_json is not used, because it would round numbers, and reject the lone surrogates that browsers
//! send.

use super::{BodyError, FieldSink, Limits};
use crate::variable::FieldCollection;

struct OpenContainer {
    /// The length of the container's own name.
    name_bytes: usize,
    /// For an array, the number of values so far. It is `None` for an object.
    count: Option<usize>,
}

struct Reader<'a> {
    text: &'a [u8],
    at: usize,
}

impl Reader<'_> {
    fn error(&self, cause: &'static str) -> BodyError {
        if self.at >= self.text.len() {
            BodyError::Unfinished
        } else {
            BodyError::Malformed(self.at, cause)
        }
    }

    fn peek(&mut self) -> Option<u8> {
        self.skip(|byte| b" \t\r\n".contains(&byte));
        self.text.get(self.at).copied()
    }

    fn skip(&mut self, is_skipped: impl Fn(u8) -> bool) -> usize {
        let count = self.text[self.at..].iter().take_while(|byte| is_skipped(**byte)).count();
        self.at += count;
        count
    }

    /// Consumes the next byte if it is one of `bytes`.
    fn take(&mut self, bytes: &[u8]) -> bool {
        let is_there = self.text.get(self.at).is_some_and(|byte| bytes.contains(byte));
        self.at += usize::from(is_there);
        is_there
    }

    fn take_punctuation(&mut self, byte: u8) -> bool {
        self.peek();
        self.take(&[byte])
    }

    fn utf16_unit(&mut self) -> Result<u32, BodyError> {
        (0..4).try_fold(0, |sum, _| {
            let digit = self.text.get(self.at).and_then(|byte| char::from(*byte).to_digit(16));
            let digit = digit.ok_or_else(|| self.error("\\u needs four hex digits"))?;
            self.at += 1;
            Ok(sum << 4 | digit)
        })
    }

    fn unicode_escape(&mut self) -> Result<char, BodyError> {
        let first = self.utf16_unit()?;
        let after = self.at;
        if (0xd800..0xdc00).contains(&first) && self.take(b"\\") && self.take(b"u") {
            let second = self.utf16_unit()?;
            if (0xdc00..0xe000).contains(&second) {
                return Ok(char::from_u32(0x10000 + ((first & 0x3ff) << 10 | second & 0x3ff))
                    .unwrap_or('?'));
            }
        }
        self.at = after;
        Ok(char::from_u32(first).unwrap_or('?'))
    }

    /// Appends the string whose opening quote has been taken.
    fn string(&mut self, out: &mut Vec<u8>) -> Result<(), BodyError> {
        loop {
            let start = self.at;
            self.skip(|byte| byte >= b' ' && byte != b'"' && byte != b'\\');
            let plain = &self.text[start..self.at];
            out.extend_from_slice(plain);
            if !plain.is_ascii() && str::from_utf8(plain).is_err() {
                return Err(self.error("a string is not UTF-8"));
            } else if self.take(b"\"") {
                return Ok(());
            } else if !self.take(b"\\") {
                return Err(self.error("a string holds a control character"));
            } else if self.take(b"u") {
                out.extend_from_slice(self.unicode_escape()?.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                let known =
                    self.text.get(self.at).and_then(|byte| memchr::memchr(*byte, b"\"\\/bfnrt"));
                out.push(
                    b"\"\\/\x08\x0c\n\r\t"
                        [known.ok_or_else(|| self.error("an escape is unknown"))?],
                );
                self.at += 1;
            }
        }
    }

    fn is_number(&mut self) -> bool {
        let digits = |reader: &mut Self| reader.skip(|byte| byte.is_ascii_digit()) > 0;
        self.take(b"-");
        (self.take(b"0") || digits(self))
            && (!self.take(b".") || digits(self))
            && (!self.take(b"eE") || (self.take(b"+-"), digits(self)).1)
    }

    /// Appends a scalar's text. `null` gives nothing, and a number stays as it is written.
    fn scalar(&mut self, out: &mut Vec<u8>) -> Result<(), BodyError> {
        let start = self.at;
        if self.take(b"\"") {
            return self.string(out);
        }
        let is_word = self.skip(|byte| byte.is_ascii_lowercase()) > 0;
        match &self.text[start..self.at] {
            b"null" => return Ok(()),
            b"true" | b"false" => {}
            _ if !is_word && self.is_number() => {}
            _ => return Err(self.error("a value is expected")),
        }
        out.extend_from_slice(&self.text[start..self.at]);
        Ok(())
    }

    /// Reads up to the next value in `open`, and sets `name` to that value's name.
    fn member(&mut self, open: &mut OpenContainer, name: &mut Vec<u8>) -> Result<(), BodyError> {
        name.truncate(open.name_bytes);
        name.push(b'.');
        if let Some(count) = &mut open.count {
            name.extend_from_slice(b"array_");
            name.extend_from_slice(itoa::Buffer::new().format(*count).as_bytes());
            *count += 1;
            return Ok(());
        } else if !self.take_punctuation(b'"') {
            return Err(self.error("a name in quotes is expected"));
        }
        self.string(name)?;
        if name.len() == open.name_bytes + 1 {
            name.extend_from_slice(b"empty-key");
        }
        if self.take_punctuation(b':') { Ok(()) } else { Err(self.error("a colon is expected")) }
    }
}

pub(crate) fn json(
    text: &[u8],
    limits: Limits,
    sink: &mut impl FieldSink,
) -> Result<(), BodyError> {
    let mut reader =
        Reader { text, at: if text.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 } };
    let mut stack = Vec::<OpenContainer>::new();
    let mut name = b"json".to_vec();
    let mut value = Vec::new();
    loop {
        let mut is_first = matches!(reader.peek(), Some(b'{' | b'['));
        if !is_first {
            value.clear();
            let read = reader.scalar(&mut value);
            // A truncated body may end inside a long string, whose start must still be inspected.
            if read.is_ok() || !value.is_empty() {
                sink.add_field(FieldCollection::BodyArgs, &name, &value)?;
            }
            read?;
        } else if stack.len() >= limits.depth {
            return Err(BodyError::too_deep(limits));
        } else {
            stack.push(OpenContainer {
                name_bytes: name.len(),
                count: (text[reader.at] == b'[').then_some(0),
            });
            reader.at += 1;
        }
        while stack
            .pop_if(|open| reader.take_punctuation(if open.count.is_some() { b']' } else { b'}' }))
            .is_some()
        {
            is_first = false;
        }
        match stack.last_mut() {
            None if reader.peek().is_none() => return Ok(()),
            None => return Err(reader.error("something follows the value")),
            Some(open) if is_first || reader.take_punctuation(b',') => {
                reader.member(open, &mut name)?
            }
            Some(_) => return Err(reader.error("a comma or a closing bracket is expected")),
        }
    }
}
