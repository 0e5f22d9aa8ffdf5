//! URLs that are filled in from a request, for redirects and auth servers.

use http::{Method, Uri};

/// Why a text is not a valid [`UrlTemplate`].
#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    /// The text has a variable that is not supported.
    #[error("${name} is not known; there are ${}", UrlTemplate::VARIABLES.join(", $"))]
    UnknownVariable {
        /// The variable's name, without the `$`.
        name: String,
    },
    /// The text is neither an HTTP or HTTPS URL nor a path.
    #[error("write a URL that starts with http:// or https://, on one line")]
    NotAUrl,
}

/// A URL in which a few of nginx's variables may stand.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UrlTemplate(String);

impl UrlTemplate {
    const VARIABLES: [&str; 9] = [
        "scheme",
        "pass_access_scheme",
        "host",
        "http_host",
        "best_http_host",
        "server_name",
        "request_uri",
        "escaped_request_uri",
        "request_method",
    ];

    /// Accepts an HTTP or HTTPS URL, or a path.
    pub fn parse(text: &str) -> Result<Self, TemplateError> {
        let unknown = text
            .split('$')
            .skip(1)
            .map(Self::split)
            .find(|(name, _)| !Self::VARIABLES.contains(name));
        if let Some((name, _)) = unknown {
            return Err(TemplateError::UnknownVariable { name: name.to_owned() });
        }
        let template = Self(text.to_owned());
        let sample = template.fill(&Method::GET, "https", "example.com", "/").parse::<Uri>().ok();
        match sample.as_ref().map(Uri::scheme_str) {
            Some(Some("http" | "https")) => Ok(template),
            Some(None) if crate::path::is_plain(text) => Ok(template),
            _ => Err(TemplateError::NotAUrl),
        }
    }

    /// Splits the text after a `$` into a variable's name and what follows the name.
    fn split(text: &str) -> (&str, &str) {
        text.split_at(
            text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()),
        )
    }

    /// Returns the template as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the URL's host and path, for a request to `own_host`. Returns `None` if the URL names a
    /// port other than 80 or 443, or is only a path.
    pub fn destination(&self, own_host: &str) -> Option<(String, String)> {
        let url: Uri = self.fill(&Method::GET, "https", own_host, "").parse().ok()?;
        let host =
            url.host().filter(|_| url.port_u16().is_none_or(|port| [80, 443].contains(&port)))?;
        Some((host.to_ascii_lowercase(), url.path().to_owned()))
    }

    pub(crate) fn fill(&self, method: &Method, scheme: &str, host: &str, target: &str) -> String {
        let mut pieces = self.0.split('$');
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for (name, rest) in pieces.map(Self::split) {
            match name {
                "scheme" | "pass_access_scheme" => filled += scheme,
                "request_method" => {
                    filled.extend(form_urlencoded::byte_serialize(method.as_str().as_bytes()))
                }
                "request_uri" => filled += target,
                "escaped_request_uri" => {
                    filled.extend(form_urlencoded::byte_serialize(target.as_bytes()))
                }
                _ => filled += host,
            }
            filled += rest;
        }
        filled
    }
}
