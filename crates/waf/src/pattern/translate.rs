//! Translates PCRE's syntax, over bytes, into the syntax of the `regex` crates.
//!
//! A construct that those crates lack becomes a named group, which [`Marker::of`] reads back.

use std::fmt::Write;

use super::error::PatternError;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Marker {
    Group(usize),
    Ahead { is_negated: bool },
    Behind { is_negated: bool },
    Atomic,
    Reference { group: usize, ignores_case: bool },
}

impl Marker {
    pub(super) fn of(name: Option<&str>) -> Self {
        let mut parts = name.unwrap_or_default().split('_');
        let kind = parts.next();
        let number = parts.next().and_then(|digits| digits.parse().ok()).unwrap_or(0);
        match kind {
            Some("ahead") => Self::Ahead { is_negated: number == 1 },
            Some("behind") => Self::Behind { is_negated: number == 1 },
            Some("atomic") => Self::Atomic,
            Some("same") => Self::Reference { group: number, ignores_case: false },
            Some("alike") => Self::Reference { group: number, ignores_case: true },
            _ => Self::Group(number),
        }
    }
}

pub(super) struct Translation {
    pub(super) text: String,
    pub(super) groups: usize,
    /// The named groups, each with its number.
    pub(super) names: Vec<(String, usize)>,
    pub(super) needs_backtracking: bool,
}

enum Escape {
    Byte(u8),
    Class(&'static str),
    Other(u8),
}

#[derive(Default)]
struct Translator<'a> {
    rest: &'a [u8],
    out: String,
    groups: usize,
    markers: usize,
    names: Vec<(&'a [u8], usize)>,
    /// Where each open group begins in `out`, and whether case was ignored before it.
    open: Vec<(usize, bool)>,
    ignores_case: bool,
    /// Where the last thing that can be repeated begins in `out`.
    atom: usize,
}

pub(super) fn translate(pattern: &[u8]) -> Result<Translation, PatternError> {
    let mut translator = Translator { rest: pattern, ..Translator::default() };
    while let Some(byte) = translator.next() {
        translator.item(byte)?;
    }
    let Translator { out, groups, markers, names, .. } = translator;
    let owned = |(name, number)| (String::from_utf8_lossy(name).into_owned(), number);
    let names = names.into_iter().map(owned).collect();
    Ok(Translation { text: out, groups, names, needs_backtracking: markers > 0 })
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, start: &str) -> bool {
        self.rest.strip_prefix(start.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn run(&mut self, max: usize, test: impl Fn(u8) -> bool) -> &'a [u8] {
        let count = self.rest.iter().take(max).take_while(|byte| test(**byte)).count();
        self.rest.split_off(..count).unwrap_or_default()
    }

    fn number(&mut self, max: usize, radix: u32) -> Option<u32> {
        let digits = self.run(max, |byte| char::from(byte).is_digit(radix));
        u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
    }

    fn literal(&mut self, byte: u8) {
        let _ = write!(self.out, "\\x{byte:02x}");
    }

    fn marker(&mut self, kind: &str, number: usize) -> String {
        self.markers += 1;
        format!("(?P<{kind}_{number}_{}>", self.markers)
    }

    fn item(&mut self, byte: u8) -> Result<(), PatternError> {
        let start = self.out.len();
        match byte {
            b'*' | b'+' | b'?' => return self.repeat(&[byte]),
            b'{' if let Some(count) = self.count() => return self.repeat(&[b"{", count].concat()),
            b'(' => return self.group(),
            b')' => {
                (self.atom, self.ignores_case) =
                    self.open.pop().ok_or(PatternError::UnopenedGroup)?;
                self.out.push(')');
                return Ok(());
            }
            b'[' => self.class()?,
            b'\\' => return self.outer_escape(),
            b'.' | b'^' | b'$' | b'|' | b' ' | b'#' => self.out.push(byte.into()),
            _ => self.literal(byte),
        }
        self.atom = start;
        Ok(())
    }

    /// Consumes the text after a `{` if it is a repetition count. Returns `None` if the brace is a
    /// literal.
    fn count(&mut self) -> Option<&'a [u8]> {
        let end = self.rest.iter().position(|byte| !matches!(byte, b'0'..=b'9' | b','))?;
        let commas = self.rest[..end].iter().filter(|byte| **byte == b',').count();
        (self.rest[end] == b'}' && self.rest[0].is_ascii_digit() && commas <= 1)
            .then(|| self.rest.split_off(..=end))?
    }

    fn repeat(&mut self, how: &[u8]) -> Result<(), PatternError> {
        self.out.extend(how.iter().copied().map(char::from));
        if self.eat("?") {
            self.out.push('?');
        } else if self.eat("+") {
            let marker = self.marker("atomic", 0);
            self.out.insert_str(self.atom, &marker);
            self.out.push(')');
        }
        Ok(())
    }

    fn group(&mut self) -> Result<(), PatternError> {
        if self.eat("?#") {
            self.run(usize::MAX, |byte| byte != b')');
            return self.eat(")").then_some(()).ok_or(PatternError::UnclosedComment);
        }
        if self.eat("?P=") {
            return self.named_reference();
        }
        let before = (self.out.len(), self.ignores_case);
        let special =
            [("?=", "ahead", 0), ("?!", "ahead", 1), ("?<=", "behind", 0), ("?<!", "behind", 1)]
                .into_iter()
                .chain([("?>", "atomic", 0)])
                .find(|(start, ..)| self.eat(start));
        let is_named = special.is_none() && ["?P<", "?<", "?'"].iter().any(|start| self.eat(start));
        let opening = if let Some((_, kind, number)) = special {
            self.marker(kind, number)
        } else if is_named || !self.eat("?") {
            self.groups += 1;
            if is_named {
                let name = self.name()?;
                self.names.push((name, self.groups));
            }
            format!("(?P<group_{}>", self.groups)
        } else {
            let flags = String::from_utf8_lossy(self.run(12, |byte| b"imsxU-".contains(&byte)));
            if let Some(at) = flags.find('i') {
                self.ignores_case = !flags[..at].contains('-');
            }
            if !flags.is_empty() && self.eat(")") {
                self.out += &format!("(?{flags})");
                self.atom = self.out.len();
                return Ok(());
            }
            if !self.eat(":") {
                return Err(PatternError::UnsupportedGroup);
            }
            format!("(?{flags}:")
        };
        self.open.push(before);
        self.out += &opening;
        self.atom = self.out.len();
        Ok(())
    }

    /// Reads a group's name, and consumes the character that ends it.
    fn name(&mut self) -> Result<&'a [u8], PatternError> {
        let name = self.run(32, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let is_closed = self.next().is_some_and(|byte| b">'})".contains(&byte));
        is_closed.then_some(name).ok_or(PatternError::MalformedGroupName)
    }

    fn named_reference(&mut self) -> Result<(), PatternError> {
        let name = self.name()?;
        self.reference(self.names.iter().find(|known| known.0 == name).map_or(0, |known| known.1))
    }

    fn reference(&mut self, group: usize) -> Result<(), PatternError> {
        if !(1..=self.groups).contains(&group) {
            return Err(PatternError::UnknownGroup);
        }
        self.atom = self.out.len();
        let marker = self.marker(if self.ignores_case { "alike" } else { "same" }, group);
        self.out += &(marker + ")");
        Ok(())
    }

    /// Reads the escapes that mean the same inside and outside a class. The caller handles
    /// [`Escape::Other`].
    fn escape(&mut self) -> Result<Escape, PatternError> {
        let byte = |number: Option<u32>| {
            let byte = u8::try_from(number.unwrap_or(0)).map(Escape::Byte);
            byte.map_err(|_| PatternError::EscapeOverByte)
        };
        Ok(match self.next().ok_or(PatternError::TrailingBackslash)? {
            b'x' if self.eat("{") => match (self.number(8, 16), self.eat("}")) {
                (number @ Some(_), true) => byte(number)?,
                _ => return Err(PatternError::MalformedHexEscape),
            },
            b'x' => byte(self.number(2, 16))?,
            b'0' => byte(self.number(2, 8))?,
            b'c' => Escape::Byte(self.next().unwrap_or(0).to_ascii_uppercase() ^ 0x40),
            b'a' => Escape::Byte(7),
            b'e' => Escape::Byte(27),
            b'f' => Escape::Byte(12),
            b'n' => Escape::Byte(b'\n'),
            b'r' => Escape::Byte(b'\r'),
            b't' => Escape::Byte(b'\t'),
            b'd' => Escape::Class(r"\d"),
            b'D' => Escape::Class(r"\D"),
            b's' => Escape::Class(r"\s"),
            b'S' => Escape::Class(r"\S"),
            b'w' => Escape::Class(r"\w"),
            b'W' => Escape::Class(r"\W"),
            b'h' => Escape::Class(r"[\t\x20\xa0]"),
            b'H' => Escape::Class(r"[^\t\x20\xa0]"),
            b'v' => Escape::Class(r"[\n-\r\x85]"),
            b'V' => Escape::Class(r"[^\n-\r\x85]"),
            other if other.is_ascii_alphanumeric() => Escape::Other(other),
            other => Escape::Byte(other),
        })
    }

    fn outer_escape(&mut self) -> Result<(), PatternError> {
        let start = self.out.len();
        match self.escape()? {
            Escape::Byte(byte) => self.literal(byte),
            Escape::Class(class) => self.out += class,
            Escape::Other(letter @ (b'b' | b'B' | b'A' | b'z')) => {
                self.out.extend(['\\', letter.into()]);
            }
            Escape::Other(b'Z') => {
                let marker = self.marker("ahead", 0);
                self.out += &(marker + r"\n?\z)");
            }
            Escape::Other(b'N') => self.out += r"[^\n]",
            Escape::Other(b'R') => self.out += r"(?:\r\n|[\n-\r\x85])",
            Escape::Other(b'E') => return Ok(()),
            Escape::Other(b'Q') => {
                while let Some(byte) = if self.eat("\\E") { None } else { self.next() } {
                    self.atom = self.out.len();
                    self.literal(byte);
                }
                return Ok(());
            }
            Escape::Other(b'k') if self.next().is_some() => return self.named_reference(),
            Escape::Other(digit @ b'1'..=b'9')
                if !self.rest.first().is_some_and(u8::is_ascii_digit) =>
            {
                return self.reference(usize::from(digit - b'0'));
            }
            Escape::Other(other) => {
                let byte = self.octal(other)?;
                self.literal(byte);
            }
        }
        self.atom = start;
        Ok(())
    }

    /// Reads the rest of an escape such as `\101`, whose first digit has been read.
    fn octal(&mut self, first: u8) -> Result<u8, PatternError> {
        let more = self.run(2, |byte| matches!(byte, b'0'..=b'7'));
        let digits = String::from_utf8_lossy(&[&[first], more].concat()).into_owned();
        u8::from_str_radix(&digits, 8)
            .map_err(|_| PatternError::UnsupportedEscape { letter: char::from(first) })
    }

    /// Reads one member of a class. Returns a byte, or `None` for a nested class, which is written to the
    /// output at once.
    fn member(&mut self) -> Result<Option<u8>, PatternError> {
        match self.next().ok_or(PatternError::UnclosedClass)? {
            b'\\' => match self.escape()? {
                Escape::Byte(byte) => Ok(Some(byte)),
                Escape::Other(b'b') => Ok(Some(8)),
                Escape::Other(other) => self.octal(other).map(Some),
                Escape::Class(class) => {
                    self.out += class;
                    Ok(None)
                }
            },
            b'[' if let Some(name) = posix_name(self.rest) => {
                self.out += &format!("[:{name}:]");
                self.rest = &self.rest[name.len() + 3..];
                Ok(None)
            }
            byte => Ok(Some(byte)),
        }
    }

    fn class(&mut self) -> Result<(), PatternError> {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out += opening;
        loop {
            if let Some(low) = self.member()? {
                self.literal(low);
                if matches!(self.rest, [b'-', next, ..] if *next != b']') && self.eat("-") {
                    let high = self.member()?.ok_or(PatternError::RangeEndsInClass)?;
                    self.out.push('-');
                    self.literal(high);
                }
            }
            if self.eat("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }
}

fn posix_name(after_bracket: &[u8]) -> Option<&str> {
    let rest = after_bracket.strip_prefix(b":")?;
    let length = rest.iter().take_while(|byte| matches!(byte, b'a'..=b'z' | b'^')).count();
    rest[length..].starts_with(b":]").then(|| str::from_utf8(&rest[..length]).ok())?
}
