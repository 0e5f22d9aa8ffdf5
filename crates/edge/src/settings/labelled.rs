//! The settings of which a route may have several. A dot and any label follow their name.

use std::collections::BTreeMap;

use http::StatusCode;
use towline_proxy::UrlTemplate;
use towline_proxy::filter::cookie_flags::CookieRule;
use towline_proxy::reputation::ListKind;

use super::client_lists::InlineList;
use super::setter::Impact;
use super::value::{
    Parsed, ValueError, expected, header_value, number, optional, path, status, template, token,
};
use super::{Limits, Settings};

pub(super) const COOKIE_FLAGS: &str = "cookie-flags";
pub(super) const PATH_RATES: &str = "path-rates";
pub(super) const PATH_REDIRECTS: &str = "path-redirects";
pub(super) const LOGINS: &str = "basic-auth-logins";
const MAX_LABELS: usize = 100;

/// The values of one setting, by their labels. Shorter labels come first, so numbers are in order.
pub(crate) type Labelled<T> = BTreeMap<(usize, String), T>;

#[derive(Debug, Clone)]
pub(crate) struct PathRate {
    pub(crate) paths: InlineList,
    /// The number of requests for each of [`Limits::WINDOWS`].
    pub(crate) rates: [u32; Limits::WINDOWS.len()],
}

#[derive(Debug, Clone)]
pub(crate) struct PathRedirect {
    /// The start of the decoded path.
    pub(crate) prefix: Vec<u8>,
    pub(crate) target: UrlTemplate,
    pub(crate) code: StatusCode,
    pub(crate) keeps_path: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct PathRules {
    pub(crate) rates: Labelled<PathRate>,
    pub(crate) redirects: Labelled<PathRedirect>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Cookies {
    pub(crate) rules: Labelled<CookieRule>,
    pub(crate) adds_secure: bool,
}

fn cookie_attribute(text: &str) -> Parsed<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic() && byte != b';');
    let lower = text.to_ascii_lowercase();
    let is_known = match lower.split_once('=') {
        None => ["httponly", "secure", "samesite", "partitioned"].contains(&&*lower),
        Some(("samesite", value)) => ["lax", "strict", "none"].contains(&value),
        Some((name, _)) => ["expires", "max-age", "domain", "path"].contains(&name),
    };
    match is_plain && is_known {
        true => Ok(text.to_owned()),
        false => Err(expected("an attribute such as HttpOnly, Secure or SameSite=Lax", text)),
    }
}

fn cookie_rule(text: &str) -> Parsed<CookieRule> {
    let mut words = text.split_whitespace();
    let cookie = words.next().filter(|name| *name != "*").map(token).transpose()?;
    let attributes: Vec<_> = words.map(cookie_attribute).collect::<Parsed<_>>()?;
    if attributes.is_empty() {
        return Err(expected("a cookie's name or *, and then its attributes", text));
    }
    Ok(CookieRule { cookie, attributes })
}

fn path_rate(text: &str) -> Parsed<PathRate> {
    let malformed = || expected("a pattern and a rate, as in ^/login 5r/m", text);
    let (pattern, rate) = text.rsplit_once(char::is_whitespace).ok_or_else(malformed)?;
    let (count, unit) = rate.split_once("r/").ok_or_else(malformed)?;
    let window = ["s", "m", "h", "d"].iter().position(|known| *known == unit);
    let mut rates = [0; _];
    rates[window.ok_or_else(malformed)?] = number(count, 0..=1_000_000)?;
    let paths = InlineList::parse(ListKind::Paths, pattern)?.ok_or_else(malformed)?;
    Ok(PathRate { paths, rates })
}

fn path_redirect(text: &str) -> Parsed<PathRedirect> {
    let malformed = || expected("it as PATH URL [STATUS] [keep-path]", text);
    let mut words = Vec::from_iter(text.split_whitespace());
    let keeps_path = words.pop_if(|word| *word == "keep-path").is_some();
    let (from, to, code) = match words[..] {
        [from, to] => (from, to, StatusCode::MOVED_PERMANENTLY),
        [from, to, code] => (from, to, status(code, 300..=308)?),
        _ => return Err(malformed()),
    };
    let prefix = towline_proxy::path::decode(&path(from)?).ok_or_else(malformed)?;
    Ok(PathRedirect { prefix, target: template(to)?, code, keeps_path })
}

fn login(text: &str) -> Parsed<(String, String)> {
    header_value(text)?;
    let parts =
        text.split_once(':').filter(|(user, password)| !user.is_empty() && !password.is_empty());
    let (user, password) =
        parts.ok_or(ValueError::UnexpectedUnquoted { expected: "it as USER:PASSWORD" })?;
    Ok((user.to_owned(), password.to_owned()))
}

/// Sets the value of one label, or with `None` removes it. It returns whether the label has a value.
fn put<T>(all: &mut Labelled<T>, label: &str, value: Option<T>) -> bool {
    let key = (label.len(), label.to_owned());
    all.remove(&key);
    let Some(value) = value else { return false };
    all.insert(key, value);
    true
}

/// Returns the impact of a labelled setting, or `None` if the name is of another kind.
pub(super) fn impact(name: &str) -> Option<Impact> {
    match name.split('.').next()? {
        COOKIE_FLAGS | PATH_RATES => Some(Impact::Behaviour),
        PATH_REDIRECTS => Some(Impact::Own),
        LOGINS => Some(Impact::Access),
        _ => None,
    }
}

/// Refuses one more label of a setting, if the names of an object's `earlier` settings have too many.
pub(crate) fn check_count<'a>(name: &str, earlier: impl Iterator<Item = &'a str>) -> Parsed<()> {
    let Some((setting, _)) = name.split_once('.').filter(|_| impact(name).is_some()) else {
        return Ok(());
    };
    let others = earlier.filter(|other| other.starts_with(setting) && *other != name);
    match std::collections::HashSet::<_>::from_iter(others).len() < MAX_LABELS {
        true => Ok(()),
        false => Err(ValueError::TooMany { limit: MAX_LABELS, things: "values of this setting" }),
    }
}

/// Applies a setting for which [`impact`] has an answer.
pub(super) fn apply(settings: &mut Settings, name: &str, text: &str) -> Parsed<()> {
    let (setting, label) = name.split_once('.').unwrap_or((name, ""));
    match setting {
        COOKIE_FLAGS => _ = put(&mut settings.cookies.rules, label, optional(text, cookie_rule)?),
        PATH_REDIRECTS => {
            put(&mut settings.by_path.redirects, label, optional(text, path_redirect)?);
        }
        PATH_RATES => {
            let is_set = put(&mut settings.by_path.rates, label, optional(text, path_rate)?);
            settings.limits.has_rates |= is_set;
        }
        _ => {
            let basic = &mut settings.access.basic;
            basic.is_on |= put(&mut basic.logins, label, optional(text, login)?);
        }
    }
    Ok(())
}

/// Returns whether the settings with these names limit only some paths, and so leave the others unlimited.
pub(super) fn limits_only_some_paths(names: &[&str]) -> bool {
    // BunkerWeb's setting without a number takes the place of its default rate.
    names.contains(&"path-rates.0")
        || names.iter().any(|name| name.starts_with(PATH_RATES))
            && !names.iter().any(|name| ["rate-limits", "profile"].contains(name))
}
