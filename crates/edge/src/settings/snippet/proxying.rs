//! The directives that say where a request goes, and how long and how large it may be.

use towline_proxy::Protocol;
use towline_proxy::filter::response_rewrite::{CookieAttributes, Replacement, Search};

use super::arguments::{Read, Reader};
use super::block::{Block, Context, Pass};
use super::error::{Cause, SnippetError};
use super::syntax::Directive;

/// The name by which ingress-nginx's own configuration passes to an Ingress's backend.
const OWN_BACKEND: &str = "upstream_balancer";

const COOKIE_FLAGS: [(&str, &str, Option<&str>); 8] = [
    ("secure", "secure", Some("Secure")),
    ("httponly", "httponly", Some("HttpOnly")),
    ("samesite=strict", "samesite", Some("SameSite=Strict")),
    ("samesite=lax", "samesite", Some("SameSite=Lax")),
    ("samesite=none", "samesite", Some("SameSite=None")),
    ("nosecure", "secure", None),
    ("nohttponly", "httponly", None),
    ("nosamesite", "samesite", None),
];

fn name_backend(block: &mut Block, reader: &mut Reader, name: &str, protocol: Option<Protocol>) {
    let pass = Pass { name: name.to_ascii_lowercase(), protocol, line: reader.line };
    reader.passes.push(pass.clone());
    block.pass = Some(pass);
}

fn proxy_pass(block: &mut Block, reader: &mut Reader, directive: &Directive) -> Read<()> {
    let usage = "http://SERVICE[:PORT][/PATH], with no variable in the host";
    let url = directive.one(usage, |url| Some(url.to_owned()))?;
    let is_http2 = directive.name == "grpc_pass";
    let (scheme, rest) =
        url.split_once("://").unwrap_or((if is_http2 { "grpc" } else { "" }, &url));
    let (authority, target) = rest.split_at(rest.find(['/', '$', '?']).unwrap_or(rest.len()));
    let may_extend_host = target.starts_with('$')
        && !["$request_uri", "$uri"].iter().any(|it| target.starts_with(it));
    if !["http", "https", "grpc", "grpcs"].contains(&scheme)
        || authority.is_empty()
        || may_extend_host
    {
        return Err(directive.usage(usage));
    }
    block.proxies = true;
    block.pass_target = (!target.is_empty()).then(|| reader.template(target)).transpose()?;
    if authority != OWN_BACKEND {
        name_backend(
            block,
            reader,
            authority,
            Some(Protocol { is_http2, is_tls: scheme.ends_with('s') }),
        );
    }
    Ok(())
}

/// With `ignores_case`, a pattern that is written with a bare `~` ignores case too.
fn search(reader: &mut Reader, text: &str, ignores_case: bool) -> Read<Search> {
    Ok(match (text.strip_prefix("~*"), text.strip_prefix('~')) {
        (Some(pattern), _) => Search::Pattern(reader.pattern(pattern, true)?),
        (_, Some(pattern)) => Search::Pattern(reader.pattern(pattern, ignores_case)?),
        _ => Search::Text(reader.template(text)?),
    })
}

fn replacements(reader: &mut Reader, directive: &Directive) -> Read<Option<Replacement>> {
    match directive.words()[..] {
        // The Ingress's own backend has no address that a redirect could name.
        ["off" | "default"] => Ok(None),
        [from, to] => {
            let from = search(reader, from, directive.name == "proxy_cookie_domain")?;
            Ok(Some(Replacement { from, to: reader.template(to)? }))
        }
        _ => Err(directive.usage("FROM TO, or off")),
    }
}

/// Reads the arguments of the directive `name`, as an annotation holds them.
pub(in crate::settings) fn replacement(
    name: &str,
    arguments: &str,
) -> Result<Option<Replacement>, SnippetError> {
    let mut reader = Reader::default();
    let parsed = super::syntax::parse(&format!("{name} {arguments};"))?;
    let [directive] = &parsed[..] else {
        return Err(Cause::Syntax("it must hold no ; outside quotes").at(1));
    };
    let replacement = replacements(&mut reader, directive).map_err(|cause| cause.at(1))?;
    match reader.used.iter().find(|(name, _)| !reader.defined.contains(name)) {
        Some((name, _)) => Err(Cause::unsupported(&format!("${name}"), "").at(1)),
        None => Ok(replacement),
    }
}

fn cookie_flags(reader: &mut Reader, directive: &Directive) -> Read<Option<CookieAttributes>> {
    let usage = || directive.usage("COOKIE and flags such as secure, httponly or samesite=lax");
    let flag = |word: &&str| {
        let known = COOKIE_FLAGS.iter().find(|(flag, ..)| flag.eq_ignore_ascii_case(word));
        known.map(|(_, name, attribute)| (*name, *attribute)).ok_or_else(usage)
    };
    match &directive.words()[..] {
        ["off"] => Ok(None),
        [name, flags @ ..] if !flags.is_empty() => Ok(Some(CookieAttributes {
            name: search(reader, name, true)?,
            attributes: flags.iter().map(flag).collect::<Read<_>>()?,
        })),
        _ => Err(usage()),
    }
}

/// Reads the directive into `block`, and returns false if it is none of this file's.
pub(super) fn read(
    block: &mut Block,
    reader: &mut Reader,
    directive: &Directive,
    context: Context,
) -> Read<bool> {
    let directives = &mut block.directives;
    match (&*directive.name, &directive.words()[..]) {
        ("proxy_pass" | "grpc_pass", _) => proxy_pass(block, reader, directive)?,
        // ingress-nginx sets it again in each of its own locations.
        ("set", ["$proxy_upstream_name", _])
            if matches!(context, Context::Server | Context::BareIf | Context::Auth) => {}
        ("set", ["$proxy_upstream_name", name]) if block.pass.is_none() => {
            name_backend(block, reader, name, None)
        }
        ("proxy_redirect", _) => {
            directives.redirects.get_or_insert_default().extend(replacements(reader, directive)?)
        }
        ("proxy_cookie_domain", _) => directives
            .cookie_domains
            .get_or_insert_default()
            .extend(replacements(reader, directive)?),
        ("proxy_cookie_path", _) => {
            directives.cookie_paths.get_or_insert_default().extend(replacements(reader, directive)?)
        }
        ("proxy_cookie_flags", _) => directives
            .cookie_attributes
            .get_or_insert_default()
            .extend(cookie_flags(reader, directive)?),
        ("proxy_intercept_errors" | "grpc_intercept_errors", _) => {
            directives.intercepts_errors = Some(directive.switch()?)
        }
        ("absolute_redirect", _) => directives.has_absolute_redirects = Some(directive.switch()?),
        ("client_max_body_size", _) => directives.max_body_bytes = Some(directive.size()?),
        ("client_body_timeout", _) => directives.client_timeout = Some(directive.timeout()?),
        ("proxy_connect_timeout" | "grpc_connect_timeout", _) => {
            directives.connect_timeout = Some(directive.timeout()?)
        }
        ("proxy_read_timeout" | "grpc_read_timeout", _) => {
            directives.read_timeout = Some(directive.timeout()?)
        }
        ("proxy_send_timeout" | "grpc_send_timeout", _) => {
            directives.send_timeout = Some(directive.timeout()?)
        }
        ("proxy_next_upstream" | "grpc_next_upstream", ["off"]) => directives.tries = Some(1),
        ("proxy_next_upstream_tries" | "grpc_next_upstream_tries", _) => {
            let tries: u32 = directive.one("NUMBER", |text| text.parse().ok())?;
            directives.tries = Some(if tries == 0 { 10 } else { tries.min(10) });
        }
        ("proxy_ssl_name", _) => {
            let name = |text: &str| text.parse::<towline_proxy::Host>().ok().and(text.parse().ok());
            directives.tls_name = Some(directive.one("NAME, with no variable", name)?);
        }
        ("limit_rate", _) => directives.rate = Some(directive.size()?),
        ("limit_rate_after", _) => directives.rate_after = Some(directive.size()?),
        ("access_log", ["off"]) => directives.is_logged = Some(false),
        _ => return Ok(false),
    }
    Ok(true)
}
