//! The asciicast format: a line of JSON for the header, and then one for each event.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The size that a recording starts with. The client's own size follows as an event.
const COLUMNS: u16 = 80;
const ROWS: u16 = 24;

/// What the first line says of a session.
#[derive(Debug, Clone, Serialize)]
pub struct CastHeader {
    /// When the session began, in seconds since the Unix epoch.
    pub timestamp: i64,
    /// The whole command of an exec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// Who opened the session, and where.
    pub title: String,
}

/// One of a program's two outputs.
#[derive(Debug, Clone, Copy)]
pub enum OutputStream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// One line after the header.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(from = "(f64, char, String)", into = "(f64, char, String)")]
pub struct CastEvent {
    /// The seconds since the session began.
    pub time: f64,
    /// `o` for output, `r` for a new size as `COLUMNSxROWS`, and `m` for a marker.
    pub code: char,
    /// The output, the size, or the marker's label.
    pub data: String,
}

impl From<(f64, char, String)> for CastEvent {
    fn from((time, code, data): (f64, char, String)) -> Self {
        Self { time, code, data }
    }
}

impl From<CastEvent> for (f64, char, String) {
    fn from(CastEvent { time, code, data }: CastEvent) -> Self {
        (time, code, data)
    }
}

/// Writes the lines of one recording into memory, from where they are taken as parts.
pub struct CastWriter {
    text: String,
    /// Whether a terminal has already put a carriage return before each line feed.
    has_terminal: bool,
    /// The start of a character whose other bytes are still to come, for each stream.
    partial: [Vec<u8>; 2],
}

impl CastWriter {
    /// Starts a recording with its header.
    pub fn new(header: &CastHeader, has_terminal: bool) -> Self {
        #[derive(Serialize)]
        struct FirstLine<'a> {
            version: u8,
            width: u16,
            height: u16,
            #[serde(flatten)]
            header: &'a CastHeader,
        }
        let mut writer = Self { text: String::new(), has_terminal, partial: Default::default() };
        writer.line(&FirstLine { version: 2, width: COLUMNS, height: ROWS, header });
        writer
    }

    fn line(&mut self, value: &impl Serialize) {
        let json = serde_json::to_string(value).expect("these types have only string keys");
        self.text.push_str(&towline_api::escape_controls_in_json(&json));
        self.text.push('\n');
    }

    fn event(&mut self, at: Duration, code: char, data: String) {
        self.line(&CastEvent { time: at.as_micros() as f64 / 1e6, code, data });
    }

    /// Adds output. Bytes that are not UTF-8 become U+FFFD.
    pub fn output(&mut self, at: Duration, stream: OutputStream, bytes: &[u8]) {
        let partial = &mut self.partial[stream as usize];
        partial.extend_from_slice(bytes);
        let last = partial.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_unfinished = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let whole = partial.len() - if is_unfinished { last.len() } else { 0 };
        let text = String::from_utf8_lossy(&partial[..whole]).into_owned();
        *partial = partial[whole..].to_vec();
        if !text.is_empty() {
            self.event(at, 'o', if self.has_terminal { text } else { text.replace('\n', "\r\n") });
        }
    }

    /// Adds a change of the terminal's size.
    pub fn resize(&mut self, at: Duration, columns: u16, rows: u16) {
        self.event(at, 'r', format!("{columns}x{rows}"));
    }

    /// Adds a note that is no part of the output.
    pub fn marker(&mut self, at: Duration, label: String) {
        self.event(at, 'm', label);
    }

    /// Returns the size of the lines that have not been taken.
    pub fn pending_bytes(&self) -> usize {
        self.text.len()
    }

    /// Takes the lines so far.
    pub fn take(&mut self) -> String {
        std::mem::take(&mut self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorded(has_terminal: bool, pieces: &[&[u8]]) -> (String, String) {
        let header = CastHeader { timestamp: 1, command: Some("sh".into()), title: "t".into() };
        let mut writer = CastWriter::new(&header, has_terminal);
        for piece in pieces {
            writer.output(Duration::from_millis(1500), OutputStream::Stdout, piece);
        }
        let text = writer.take();
        let events =
            text.lines().skip(1).map(|line| serde_json::from_str::<CastEvent>(line).unwrap());
        (events.map(|event| event.data).collect(), text)
    }

    #[test]
    fn the_lines_are_those_of_asciicast_2() {
        let expected = "{\"version\":2,\"width\":80,\"height\":24,\"timestamp\":1,\"command\":\"sh\",\"title\":\"t\"}\n\
            [1.5,\"o\",\"a\\r\\n\\u001b\\u009b\"]\n";
        assert_eq!(recorded(false, &["a\n\x1b\u{9b}".as_bytes()]).1, expected);
    }

    #[test]
    fn a_character_survives_being_split_and_a_bad_byte_loses_nothing_else() {
        let bytes = "añ€😀z".as_bytes();
        for size in 1..bytes.len() {
            assert_eq!(recorded(true, &Vec::from_iter(bytes.chunks(size))).0, "añ€😀z");
        }
        assert_eq!(recorded(true, &[b"a\xe2", b"b\xff", b"c"]).0, "a\u{fffd}b\u{fffd}c");
    }
}
