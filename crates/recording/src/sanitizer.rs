//! Making recorded output safe for the terminal of whoever replays it.
//!
//! Some control sequences write the clipboard, set the title or make a terminal type an answer. So only those
//! that draw are kept, and each is written anew from its parsed numbers.

use vte::{Params, Parser, Perform};

/// The last characters of the sequences that move the cursor, erase, scroll or set colours.
const DRAWING: &str = "@ABCDEFGHJKLMPSTXdfmrsu";
/// The private modes for wrapping, the cursor's visibility and the alternate screen.
const MODES: [u16; 6] = [7, 25, 47, 1047, 1048, 1049];

/// An edit repeats at most this much of its line.
const MAX_LINE_CHARS: usize = 500;

/// Filters one recording's output. A sequence may be split between calls.
pub struct Sanitizer {
    parser: Parser,
    kept: Kept,
}

struct Kept {
    text: String,
    keeps_drawing: bool,
    /// Whether a carriage return has come, and it is not known yet whether a line feed follows.
    has_returned: bool,
    /// The start of the current line of a transcript, and how far backspaces have gone back in it.
    line: Vec<char>,
    backspaces: usize,
}

impl Sanitizer {
    /// Undoes whatever the kept sequences may have left in force.
    pub const RESET: &str = "\x1b7\x1b[r\x1b8\x1b[?1047l\x1b[0m\x1b(B\x1b[?7h\x1b[?25h";

    fn new(keeps_drawing: bool) -> Self {
        let kept = Kept {
            text: String::new(),
            keeps_drawing,
            has_returned: false,
            line: Vec::new(),
            backspaces: 0,
        };
        Self { parser: Parser::new(), kept }
    }

    /// Keeps text, and the sequences that draw.
    pub fn for_terminal() -> Self {
        Self::new(true)
    }

    /// Keeps only text, tabs and line ends. Nothing is erased: a line that is edited is written again.
    pub fn for_transcript() -> Self {
        Self::new(false)
    }

    /// Returns what is kept of the next output.
    pub fn filter(&mut self, output: &str) -> String {
        self.parser.advance(&mut self.kept, output.as_bytes());
        std::mem::take(&mut self.kept.text)
    }
}

impl Perform for Kept {
    fn print(&mut self, c: char) {
        if c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            return;
        }
        let kept = match std::mem::take(&mut self.has_returned) {
            true => 0,
            false => self.line.len().saturating_sub(self.backspaces),
        };
        if kept < self.line.len() {
            self.line.truncate(kept);
            self.text.push('\n');
            self.text.extend(&self.line);
        }
        self.backspaces = 0;
        if self.line.len() == MAX_LINE_CHARS {
            self.line.clear();
        }
        self.line.push(c);
        self.text.push(c);
    }

    fn execute(&mut self, byte: u8) {
        match byte {
            b'\x08' | b'\r' if self.keeps_drawing => self.text.push(byte.into()),
            b'\r' => self.has_returned = true,
            b'\x08' => self.backspaces += 1,
            b'\t' => self.text.push('\t'),
            b'\n' => {
                self.line.clear();
                self.has_returned = false;
                self.text.push('\n');
            }
            _ => {}
        }
    }

    fn csi_dispatch(&mut self, params: &Params, intermediates: &[u8], ignore: bool, action: char) {
        // Text at another row is another line of a transcript.
        self.has_returned |= !self.keeps_drawing && "ABEFHdf".contains(action);
        let prefix = match (intermediates, action) {
            _ if ignore || !self.keeps_drawing => return,
            ([], _) if DRAWING.contains(action) => "",
            ([b'?'], 'h' | 'l') if params.iter().flatten().all(|mode| MODES.contains(mode)) => "?",
            _ => return,
        };
        let one = |parts: &[u16]| Vec::from_iter(parts.iter().map(u16::to_string)).join(":");
        let numbers = Vec::from_iter(params.iter().map(one)).join(";");
        // The parser gives a 0 for no number, and a few sequences take none.
        let numbers = if numbers == "0" { "" } else { &numbers };
        self.text.push_str(&format!("\x1b[{prefix}{numbers}{action}"));
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, byte: u8) {
        let is_drawing = matches!(
            (intermediates, byte),
            ([], b'7' | b'8' | b'D' | b'E' | b'M') | ([b'('], b'0' | b'B')
        );
        if is_drawing && self.keeps_drawing {
            let bytes = [&[0x1b], intermediates, &[byte]].concat();
            self.text.extend(bytes.into_iter().map(char::from));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filtered(mut sanitizer: Sanitizer, output: &str) -> String {
        output.chars().map(|c| sanitizer.filter(&c.to_string())).collect()
    }

    #[test]
    fn a_transcript_has_a_line_as_it_was_before_and_after_an_edit() {
        let output = "$ DROX\x08\x1b[KP it\r\n1\x1b[2;1H2";
        assert_eq!(filtered(Sanitizer::for_transcript(), output), "$ DROX\n$ DROP it\n1\n2");
    }

    #[test]
    fn what_draws_is_kept() {
        let output = "\x1b[?1049h\x1b[2J\x1b[5;10H\x1b[1;38;5;200mé\x1b[m\x08\x1b[K\r\n\x1bM";
        assert_eq!(filtered(Sanitizer::for_terminal(), output), output);
    }

    #[test]
    fn what_acts_on_the_viewer_is_dropped() {
        for sequence in [
            "\x1b]52;c;cm0gLXJm\x07",
            "\x1b]0;title\x1b\\",
            "\x1b]8;;https://example.com\x07",
            "\x1bP$qm\x1b\\",
            "\x1b_Gq=1\x1b\\",
            "\x1b[6n",
            "\x1b[c",
            "\x1b[21t",
            "\x1b[5i",
            "\x1b[?1000h",
            "\x1b[?25;1004h",
            "\x1b[>1u",
            "\x1b[>4;2m",
            "\x1bZ\x1bc\x05\x07\u{9b}\u{9d}\u{202e}",
        ] {
            for sanitizer in [Sanitizer::for_terminal(), Sanitizer::for_transcript()] {
                assert_eq!(filtered(sanitizer, &format!("a{sequence}b")), "ab", "{sequence:?}");
            }
        }
    }

    #[test]
    fn a_transcript_shows_what_was_overwritten() {
        let output = "\r$ rm -rf /data\r\x1b[K$ ls\r\n\x1b[31mred\x1b[m\r\n";
        assert_eq!(filtered(Sanitizer::for_transcript(), output), "$ rm -rf /data\n$ ls\nred\n");
    }
}
