//! nginx's syntax: directives, their arguments and their blocks.

use std::iter::Peekable;
use std::str::Chars;

use super::error::{Cause, SnippetError};

const MAX_DEPTH: usize = 8;
const MAX_DIRECTIVES: usize = 1000;

#[derive(Debug)]
pub(super) struct Directive {
    pub(super) line: usize,
    pub(super) name: String,
    pub(super) arguments: Vec<String>,
    /// The directives between its braces, or `None` if it ends in a semicolon.
    pub(super) block: Option<Vec<Directive>>,
}

enum Token {
    Word(String),
    Semicolon,
    Open,
    Close,
    End,
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    line: usize,
    count: usize,
}

fn is_space(sign: char) -> bool {
    matches!(sign, ' ' | '\t' | '\r' | '\n')
}

impl Parser<'_> {
    fn next_if(&mut self, test: impl FnOnce(char) -> bool) -> Option<char> {
        let sign = self.rest.next_if(|sign| test(*sign))?;
        self.line += usize::from(sign == '\n');
        Some(sign)
    }

    /// Reads what follows a backslash. Other escapes than nginx's own are kept, for patterns.
    fn escape(&mut self, word: &mut String) {
        match self.next_if(|_| true) {
            Some(sign @ ('"' | '\'' | '\\')) => word.push(sign),
            Some('t') => word.push('\t'),
            Some('r') => word.push('\r'),
            Some('n') => word.push('\n'),
            other => word.extend(['\\'].into_iter().chain(other)),
        }
    }

    fn quoted(&mut self, quote: char) -> Result<String, SnippetError> {
        let unclosed = Cause::Syntax("a quote is not closed").at(self.line);
        let mut word = String::new();
        loop {
            match self.next_if(|_| true) {
                None => return Err(unclosed),
                Some('\\') => self.escape(&mut word),
                Some('\r') if self.rest.peek() == Some(&'\n') => {}
                Some(sign) if sign == quote => break,
                Some(sign) => word.push(sign),
            }
        }
        match self.rest.peek() {
            Some(sign) if !is_space(*sign) && !";{)".contains(*sign) => {
                Err(Cause::Syntax("a closing quote must be followed by a space or a ;")
                    .at(self.line))
            }
            _ => Ok(word),
        }
    }

    fn bare(&mut self) -> String {
        let mut word = String::new();
        // The brace of `${name}` opens no block.
        while let Some(sign) = self
            .next_if(|sign| !is_space(sign) && sign != ';' && (sign != '{' || word.ends_with('$')))
        {
            if sign == '\\' { self.escape(&mut word) } else { word.push(sign) }
        }
        word
    }

    /// Returns the next token, with the line on which it starts.
    fn token(&mut self) -> Result<(Token, usize), SnippetError> {
        loop {
            while self.next_if(is_space).is_some() {}
            let line = self.line;
            let token = match self.next_if(|sign| "#;{}\"'".contains(sign)) {
                Some('#') => {
                    while self.next_if(|sign| sign != '\n').is_some() {}
                    continue;
                }
                Some(';') => Token::Semicolon,
                Some('{') => Token::Open,
                Some('}') => Token::Close,
                Some(quote) => Token::Word(self.quoted(quote)?),
                None if self.rest.peek().is_none() => Token::End,
                None => Token::Word(self.bare()),
            };
            return Ok((token, line));
        }
    }

    fn directive(
        &mut self,
        name: String,
        line: usize,
        depth: usize,
    ) -> Result<Directive, SnippetError> {
        self.count += 1;
        if self.count > MAX_DIRECTIVES {
            return Err(Cause::OverLimit("a snippet may have 1,000 directives").at(line));
        }
        // Such a block holds Lua, which does not have nginx's syntax.
        if name.contains("_by_lua") {
            return Err(Cause::unsupported(&name, ", since a snippet can run no code").at(line));
        }
        let mut arguments = Vec::new();
        let block = loop {
            match self.token()?.0 {
                Token::Word(word) => arguments.push(word),
                Token::Semicolon => break None,
                Token::Open if depth == MAX_DEPTH => {
                    return Err(Cause::OverLimit("blocks may be nested 8 deep").at(line));
                }
                Token::Open => break Some(self.block(Some(line), depth + 1)?),
                Token::Close | Token::End => {
                    return Err(Cause::Syntax("the directive lacks its closing semicolon").at(line));
                }
            }
        };
        Ok(Directive { line, name, arguments, block })
    }

    /// Reads directives up to the brace that closes the block of the line `opened`, or else to the end.
    fn block(
        &mut self,
        opened: Option<usize>,
        depth: usize,
    ) -> Result<Vec<Directive>, SnippetError> {
        let mut all = Vec::new();
        loop {
            let (cause, line) = match (self.token()?, opened) {
                ((Token::Word(name), line), _) => {
                    all.push(self.directive(name, line, depth)?);
                    continue;
                }
                ((Token::Close, _), Some(_)) | ((Token::End, _), None) => return Ok(all),
                ((Token::End, _), Some(line)) => ("the block is not closed", line),
                ((Token::Close, line), None) => ("a } closes nothing", line),
                ((Token::Semicolon | Token::Open, line), _) => {
                    ("a directive's name is missing", line)
                }
            };
            return Err(Cause::Syntax(cause).at(line));
        }
    }
}

pub(super) fn parse(text: &str) -> Result<Vec<Directive>, SnippetError> {
    let rest = text.trim_start_matches('\u{feff}').chars().peekable();
    Parser { rest, line: 1, count: 0 }.block(None, 0)
}
