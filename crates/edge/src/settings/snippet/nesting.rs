//! Reading directives into a block, and into the blocks inside it.

use towline_proxy::script::{LocationMatch, Template};

use super::arguments::{Read, Reader};
use super::block::{Block, Context, LocationBlock, Step};
use super::error::{Cause, SnippetError};
use super::syntax::Directive;
use super::{headers, proxying, statements, tuning};

fn location(reader: &mut Reader, directive: &Directive) -> Read<LocationMatch> {
    let words = directive.words();
    let (modifier, text) = match words[..] {
        [modifier, text] => (modifier, text),
        [text] => {
            let modifier = ["=", "~*", "~"].into_iter().find(|start| text.starts_with(start));
            text.split_at(modifier.map_or(0, str::len))
        }
        _ => ("?", ""),
    };
    Ok(match modifier {
        "" if text.starts_with('@') => LocationMatch::Named(text.into()),
        "" | "^~" => {
            LocationMatch::Prefix { text: text.as_bytes().into(), skips_patterns: modifier == "^~" }
        }
        "=" => LocationMatch::Exact(text.as_bytes().into()),
        "~" | "~*" => LocationMatch::Pattern(reader.pattern(text, modifier == "~*")?),
        _ => return Err(directive.usage("[=|~|~*|^~] PATH { ... }")),
    })
}

impl Block {
    /// Reads a directive that has a block of its own.
    fn read_nested(
        &mut self,
        reader: &mut Reader,
        directive: &Directive,
        inner: &[Directive],
        context: Context,
    ) -> Result<(), SnippetError> {
        let at = |cause: Cause| cause.at(directive.line);
        match &*directive.name {
            "location" => {
                let matches = location(reader, directive).map_err(at)?;
                let block = read(reader, inner, Context::Location)?;
                let has_fixed_target = block.pass_target.as_ref().is_some_and(Template::is_literal);
                if has_fixed_target
                    && matches!(matches, LocationMatch::Pattern(_) | LocationMatch::Named(_))
                {
                    let cause =
                        "proxy_pass can have no fixed path in a location with a pattern or a name";
                    return Err(at(Cause::Syntax(cause)));
                }
                let shown = directive.arguments.join(" ").into();
                self.locations.push(LocationBlock { matches, shown, block });
            }
            "if" => {
                let condition = statements::condition(reader, directive).map_err(at)?;
                let is_bare = matches!(context, Context::Server | Context::Auth);
                let block = read(
                    reader,
                    inner,
                    if is_bare { Context::BareIf } else { Context::IfInLocation },
                )?;
                if block.pass_target.as_ref().is_some_and(Template::is_literal) {
                    return Err(at(Cause::Syntax("proxy_pass can have no fixed path in an if")));
                }
                self.steps.push(Step::If(condition, Box::new(block)));
            }
            // nginx looks at the method before it runs any statement.
            "limit_except" => {
                self.steps.insert(0, Step::Plain(statements::limit_except(directive, inner)?))
            }
            name => return Err(at(tuning::unsupported(name))),
        }
        Ok(())
    }

    fn read_plain(
        &mut self,
        reader: &mut Reader,
        directive: &Directive,
        context: Context,
    ) -> Read<()> {
        if ["location", "if", "limit_except"].contains(&&*directive.name) {
            return Err(directive.usage("with a block in braces"));
        }
        let is_known = proxying::read(self, reader, directive, context)?
            || statements::read(self, reader, directive)?
            || headers::read(&mut self.directives, reader, directive)?;
        if is_known { Ok(()) } else { Err(tuning::unsupported(&directive.name)) }
    }
}

pub(super) fn read(
    reader: &mut Reader,
    all: &[Directive],
    context: Context,
) -> Result<Block, SnippetError> {
    let mut block = Block::default();
    for directive in
        all.iter().filter(|directive| !tuning::has_no_effect(directive, context == Context::Auth))
    {
        let Directive { line, name, .. } = directive;
        reader.line = *line;
        if let Some(place) = context.refusal(name) {
            let name = towline_api::printable(name, 40).to_string();
            return Err(Cause::Misplaced { name, place }.at(*line));
        }
        match &directive.block {
            Some(inner) => block.read_nested(reader, directive, inner, context)?,
            None => {
                block.read_plain(reader, directive, context).map_err(|cause| cause.at(*line))?
            }
        }
    }
    Ok(block)
}
