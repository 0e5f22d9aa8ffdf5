//! Rewrites the redirects and the cookies of a backend that does not know its public address.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::{HeaderValue, Response, header};
use towline_waf::Pcre;

use super::{Exchange, Filter, ResponseContent};
use crate::script::{ScriptState, Template};

/// What a [`Replacement`] looks for.
#[derive(Clone)]
pub enum Search {
    /// A text, which only the start of a URL or a path must equal.
    Text(Template),
    /// A pattern. If it matches, the whole value is replaced.
    Pattern(Arc<Pcre>),
}

/// Replaces a part of a URL, or a cookie's domain or path.
#[derive(Clone)]
pub struct Replacement {
    /// What is looked for.
    pub from: Search,
    /// What replaces it.
    pub to: Template,
}

impl std::fmt::Debug for Replacement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Replacement")
    }
}

/// Sets or removes attributes of the cookies with some names.
#[derive(Clone)]
pub struct CookieAttributes {
    /// The cookies' name, or a pattern of names.
    pub name: Search,
    /// Each attribute's name, with the whole attribute or with `None` to remove it.
    pub attributes: Vec<(&'static str, Option<&'static str>)>,
}

/// Applies the first entry of each list that matches.
#[derive(Clone, Default)]
pub struct ResponseRewrite {
    /// The replacements in `Location` and `Refresh`.
    pub redirects: Vec<Replacement>,
    /// The replacements of cookies' domains.
    pub cookie_domains: Vec<Replacement>,
    /// The replacements in cookies' paths.
    pub cookie_paths: Vec<Replacement>,
    /// The changes to cookies' attributes.
    pub cookie_attributes: Vec<CookieAttributes>,
    /// Whether a redirect that is rewritten to a path names no scheme and no host.
    pub has_relative_redirects: bool,
}

/// With `is_domain`, a text must equal the whole value, apart from case and a leading dot.
fn replace(
    all: &[Replacement],
    value: &[u8],
    is_domain: bool,
    state: &mut ScriptState,
) -> Option<Vec<u8>> {
    all.iter().find_map(|Replacement { from, to }| {
        let (before, after): (&[u8], &[u8]) = match from {
            Search::Pattern(pattern) => {
                state.matches(pattern, value).then_some((&[][..], &[][..]))?
            }
            Search::Text(text) if is_domain => {
                let text = text.fill(state);
                let name = value.strip_prefix(b".").unwrap_or(value);
                let is_same = name.eq_ignore_ascii_case(text.strip_prefix(b".").unwrap_or(&text));
                is_same.then_some((&value[..value.len() - name.len()], &[][..]))?
            }
            Search::Text(text) => (&[], value.strip_prefix(&*text.fill(state))?),
        };
        let to = to.fill(state);
        let to = to
            .strip_prefix(b".")
            .filter(|_| is_domain && matches!(from, Search::Text(_)))
            .unwrap_or(&to);
        Some([before, to, after].concat())
    })
}

fn split_pair(pair: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = pair.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

impl ResponseRewrite {
    /// Returns whether the filter would change nothing.
    pub fn is_empty(&self) -> bool {
        self.redirects.is_empty()
            && self.cookie_domains.is_empty()
            && self.cookie_paths.is_empty()
            && self.cookie_attributes.is_empty()
    }

    fn cookie(&self, cookie: &[u8], state: &mut ScriptState) -> Option<HeaderValue> {
        let parts = cookie.split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
        let mut parts = Vec::from_iter(parts.filter(|part| !part.is_empty()).map(<[u8]>::to_vec));
        let before = parts.clone();
        for part in parts.iter_mut().skip(1) {
            let (name, value) = split_pair(part);
            let new = match &*name.to_ascii_lowercase() {
                b"domain" => replace(&self.cookie_domains, value, true, state),
                b"path" => replace(&self.cookie_paths, value, false, state),
                _ => None,
            };
            if let Some(new) = new {
                *part = [name, b"=", &new].concat();
            }
        }
        let (name, _) = split_pair(before.first()?);
        let chosen = self.cookie_attributes.iter().find(|one| match &one.name {
            Search::Text(text) => text.fill(state).eq_ignore_ascii_case(name),
            Search::Pattern(pattern) => state.matches(pattern, name),
        });
        for (name, attribute) in chosen.into_iter().flat_map(|one| &one.attributes) {
            let has_name =
                |part: &Vec<u8>| split_pair(part).0.eq_ignore_ascii_case(name.as_bytes());
            let position = parts.iter().skip(1).position(has_name).map(|position| position + 1);
            match (position, attribute) {
                (Some(position), Some(attribute)) => parts[position] = attribute.bytes().collect(),
                (Some(position), None) => drop(parts.remove(position)),
                (None, _) => parts.extend(attribute.map(Vec::from)),
            }
        }
        HeaderValue::from_bytes(&parts.join(&b"; "[..])).ok().filter(|_| parts != before)
    }

    fn refresh(&self, value: &[u8], state: &mut ScriptState) -> Option<HeaderValue> {
        let start = value.windows(4).position(|word| word.eq_ignore_ascii_case(b"url="))? + 4;
        let url = replace(&self.redirects, &value[start..], false, state)?;
        HeaderValue::from_bytes(&[&value[..start], &url].concat()).ok()
    }
}

impl Filter for ResponseRewrite {
    fn describe(&self) -> Option<String> {
        Some("rewrites the backend's redirects or cookies".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> super::Step<'a> {
        // The request's headers are gone by the time of the response.
        exchange.variables();
        super::Step::Continue
    }

    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        if !exchange.has_backend_answered {
            return None;
        }
        let state = exchange.variables();
        for (name, value) in response.headers_mut() {
            let new = match *name {
                header::SET_COOKIE => self.cookie(value.as_bytes(), state),
                header::REFRESH => self.refresh(value.as_bytes(), state),
                header::LOCATION => replace(&self.redirects, value.as_bytes(), false, state)
                    .map(|url| state.location(&url, self.has_relative_redirects)),
                _ => None,
            };
            if let Some(new) = new {
                *value = new;
            }
        }
        None
    }
}
