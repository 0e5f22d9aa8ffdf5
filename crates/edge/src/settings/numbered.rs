//! BunkerWeb's numbered settings, of which several with one number make one value.

use super::bunkerweb::rate;
use super::dialect::{Pairs, Written, pair};
use super::labelled::{COOKIE_FLAGS, LOGINS, PATH_RATES, PATH_REDIRECTS};
use super::value::{ValueError, switch};

/// The label of a setting that has no number.
const UNNUMBERED: &str = "0";

/// Translates a setting by the group that it belongs to, and returns the setting that the group feeds with
/// the result. It returns `None` for a setting that the table of names translates by itself.
pub(super) fn translate(name: &str, written: Written<'_>) -> Option<(&'static str, Pairs)> {
    let numbered = name.rsplit_once('_').filter(|(_, number)| number.parse::<u16>().is_ok());
    let (stem, label) = numbered.unwrap_or((name, UNNUMBERED));
    let suffix = &name[stem.len()..];
    let member = |stem: &str, default: &'static str| {
        Some(written(&format!("{stem}{suffix}"))).filter(|text| !text.is_empty()).unwrap_or(default)
    };
    let labelled = |setting, value: &str| (setting, pair(&format!("{setting}.{label}"), value));
    Some(match stem {
        "COOKIE_FLAGS" => labelled(COOKIE_FLAGS, member(stem, "")),
        "AUTH_BASIC_USER" | "AUTH_BASIC_PASSWORD" if numbered.is_some() => {
            match (member("AUTH_BASIC_USER", ""), member("AUTH_BASIC_PASSWORD", "")) {
                ("", "") => labelled(LOGINS, ""),
                ("", _) | (_, "") => {
                    let expected = "both AUTH_BASIC_USER and AUTH_BASIC_PASSWORD with this number";
                    (LOGINS, Err(ValueError::UnexpectedUnquoted { expected }))
                }
                (user, password) => labelled(LOGINS, &format!("{user}:{password}")),
            }
        }
        "LIMIT_REQ_URL" | "LIMIT_REQ_RATE" => {
            match (member("LIMIT_REQ_URL", "/"), member("LIMIT_REQ_RATE", "")) {
                ("/", "") => (PATH_RATES, Ok(Vec::new())),
                ("/", _) if stem == "LIMIT_REQ_URL" => (PATH_RATES, Ok(Vec::new())),
                ("/", text) => (PATH_RATES, rate(text)),
                (pattern, _) => {
                    labelled(PATH_RATES, &format!("{pattern} {}", member("LIMIT_REQ_RATE", "2r/s")))
                }
            }
        }
        "REDIRECT_FROM" | "REDIRECT_TO" | "REDIRECT_TO_STATUS_CODE" | "REDIRECT_TO_REQUEST_URI" => {
            let code = member("REDIRECT_TO_STATUS_CODE", "301");
            match (member("REDIRECT_FROM", "/"), member("REDIRECT_TO", "")) {
                ("/", _) if numbered.is_none() && stem != "REDIRECT_FROM" => return None,
                ("/", _) if numbered.is_none() => (PATH_REDIRECTS, Ok(Vec::new())),
                (_, "") => (PATH_REDIRECTS, Ok(Vec::new())),
                (from, to) => match switch(member("REDIRECT_TO_REQUEST_URI", "no")) {
                    Ok(true) => labelled(PATH_REDIRECTS, &format!("{from} {to} {code} keep-path")),
                    Ok(false) => labelled(PATH_REDIRECTS, &format!("{from} {to} {code}")),
                    Err(cause) => (PATH_REDIRECTS, Err(cause)),
                },
            }
        }
        _ => return None,
    })
}
