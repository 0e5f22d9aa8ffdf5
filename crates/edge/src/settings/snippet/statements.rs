//! The directives that decide what becomes of a request: nginx's rewrite and access modules.

use http::{Method, StatusCode};
use towline_proxy::filter::address_rules::{AddressRule, AddressRules};
use towline_proxy::script::{
    Condition, ErrorPage, ErrorSource, ErrorStatus, Flow, RewriteRule, Statement, Test,
};

use super::arguments::{Read, Reader, status};
use super::block::{Block, Step};
use super::error::{Cause, SnippetError};
use super::syntax::Directive;

fn is_url(text: &str) -> bool {
    ["http://", "https://", "$scheme"].iter().any(|start| text.starts_with(start))
}

pub(super) fn condition(reader: &mut Reader, directive: &Directive) -> Read<Condition> {
    let usage = || directive.usage("($VARIABLE), or with one of = != ~ ~* !~ !~* and a value");
    let mut words = directive.words();
    // A bracket is a word of its own only if a space or a quote is beside it.
    match words.first().and_then(|first| first.strip_prefix('(')).ok_or_else(usage)? {
        "" => drop(words.remove(0)),
        rest => words[0] = rest,
    }
    let last = words.pop().and_then(|last| last.strip_suffix(')')).ok_or_else(usage)?;
    words.extend(Some(last).filter(|last| !last.is_empty()));
    let (subject, operator, test) = match words[..] {
        [test, _] if test.trim_start_matches('!').starts_with('-') => {
            return Err(Cause::unsupported(
                "a test of a file",
                ", since a snippet can read no file",
            ));
        }
        [subject] => (subject, "", Test::IsSet),
        [subject, operator @ ("=" | "!="), value] => {
            (subject, operator, Test::Equals(reader.template(value)?))
        }
        [subject, operator @ ("~" | "~*" | "!~" | "!~*"), pattern] => {
            (subject, operator, Test::Matches(reader.pattern(pattern, operator.ends_with('*'))?))
        }
        _ => return Err(usage()),
    };
    if !subject.starts_with('$') {
        return Err(usage());
    }
    let shown = words.join(" ").into();
    Ok(Condition {
        subject: reader.template(subject)?,
        test,
        is_negated: operator.starts_with('!'),
        shown,
    })
}

fn rewrite(reader: &mut Reader, directive: &Directive) -> Read<Statement> {
    let found = Flow::Redirect(StatusCode::FOUND);
    let (pattern, target, flow) = match directive.words()[..] {
        [pattern, target, "permanent"] => {
            (pattern, target, Flow::Redirect(StatusCode::MOVED_PERMANENTLY))
        }
        [pattern, target, "redirect"] => (pattern, target, found),
        [pattern, target] | [pattern, target, "last" | "break"] if is_url(target) => {
            (pattern, target, found)
        }
        [pattern, target] => (pattern, target, Flow::Continue),
        [pattern, target, "last"] => (pattern, target, Flow::Last),
        [pattern, target, "break"] => (pattern, target, Flow::Break),
        _ => return Err(directive.usage("PATTERN REPLACEMENT [last|break|redirect|permanent]")),
    };
    let pattern = reader.pattern(pattern, false)?;
    let bare = target.strip_suffix('?');
    let mut parts = bare.unwrap_or(target).splitn(2, '?');
    let path = reader.template(parts.next().unwrap_or_default())?;
    let query = parts.next().map(|query| reader.template(query)).transpose()?;
    Ok(Statement::Rewrite(RewriteRule { pattern, path, query, keeps_query: bare.is_none(), flow }))
}

fn answer(reader: &mut Reader, directive: &Directive) -> Read<Statement> {
    let (status, text) = match directive.words()[..] {
        [url] if is_url(url) => (Some(StatusCode::FOUND), Some(url)),
        [code] => (status(code, 200), None),
        [code, text] => (status(code, 200), Some(text)),
        _ => (None, None),
    };
    let status = status.ok_or_else(|| directive.usage("STATUS [TEXT], STATUS URL or URL"))?;
    Ok(Statement::Return(status, text.map(|text| reader.template(text)).transpose()?))
}

fn address_rule(directive: &Directive) -> Read<AddressRule> {
    let clients = directive.one("ADDRESS, CIDR or all", |text| match text {
        "all" => Some(None),
        // No client comes by a Unix socket.
        "unix:" => Some(Some(Default::default())),
        _ => text.parse().ok().filter(|all: &towline_proxy::Networks| !all.is_empty()).map(Some),
    })?;
    Ok(AddressRule { clients, is_allowed: directive.name == "allow" })
}

pub(super) fn limit_except(
    directive: &Directive,
    inner: &[Directive],
) -> Result<Statement, SnippetError> {
    let methods: Result<Vec<Method>, _> =
        directive.arguments.iter().map(|it| it.to_ascii_uppercase().parse()).collect();
    let methods = methods.ok().filter(|all| !all.is_empty());
    let mut methods =
        methods.ok_or_else(|| directive.usage("METHOD... { ... }").at(directive.line))?;
    methods.extend(methods.contains(&Method::GET).then_some(Method::HEAD));
    let rule = |inner: &Directive| match &*inner.name {
        "allow" | "deny" if inner.block.is_none() => {
            address_rule(inner).map_err(|cause| cause.at(inner.line))
        }
        name => Err(Cause::unsupported(name, " in limit_except").at(inner.line)),
    };
    Ok(Statement::LimitExcept(
        methods,
        AddressRules(inner.iter().map(rule).collect::<Result<_, _>>()?),
    ))
}

fn error_page(reader: &mut Reader, directive: &Directive) -> Read<ErrorPage> {
    let usage = || directive.usage("STATUS... [=[STATUS]] PATH, @NAME or URL");
    let mut words = directive.words();
    let source = ErrorSource::Target(reader.template(words.pop().ok_or_else(usage)?)?);
    let page_status = match words.pop_if(|word| word.starts_with('=')).map(|word| &word[1..]) {
        None => ErrorStatus::Original,
        Some("") => ErrorStatus::OfPage,
        Some(code) => ErrorStatus::Fixed(status(code, 200).ok_or_else(usage)?),
    };
    let statuses: Option<Vec<_>> = words.iter().map(|code| status(code, 300)).collect();
    let statuses = statuses.filter(|all| !all.is_empty()).ok_or_else(usage)?;
    Ok(ErrorPage { statuses, status: page_status, source })
}

/// Reads the directive into `block`, and returns false if it is none of this file's.
pub(super) fn read(block: &mut Block, reader: &mut Reader, directive: &Directive) -> Read<bool> {
    let directives = &mut block.directives;
    let mut add = |statement| block.steps.push(Step::Plain(statement));
    match (&*directive.name, &directive.words()[..]) {
        ("set", [name, value]) => {
            add(Statement::Set(reader.definition(directive, name)?, reader.template(value)?))
        }
        ("auth_request_set", [name, value]) => {
            let variable = (reader.definition(directive, name)?, reader.template(value)?);
            directives.auth_variables.get_or_insert_default().push(variable);
        }
        ("set" | "auth_request_set", _) => return Err(directive.usage("$NAME VALUE")),
        ("rewrite", _) => add(rewrite(reader, directive)?),
        ("return", _) => add(answer(reader, directive)?),
        ("break", []) => add(Statement::Break),
        ("internal", []) => block.is_internal = true,
        ("allow" | "deny", _) => {
            directives.addresses.get_or_insert_default().0.push(address_rule(directive)?)
        }
        ("satisfy", [mode @ ("any" | "all")]) => directives.satisfies_any = Some(*mode == "any"),
        ("auth_basic", ["off"]) => directives.skips_basic_auth = Some(()),
        ("auth_request", ["off"]) => directives.skips_auth_server = Some(()),
        ("error_page", _) => {
            directives.error_pages.get_or_insert_default().push(error_page(reader, directive)?)
        }
        _ => return Ok(false),
    }
    Ok(true)
}
