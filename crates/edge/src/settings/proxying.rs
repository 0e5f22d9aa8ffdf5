//! The settings that say how a backend is reached, and what is done to its responses.

use http::{HeaderValue, StatusCode};
use towline_kube::ObjectKey;
use towline_proxy::filter::response_rewrite::Replacement;
use towline_proxy::script::Template;
use towline_proxy::{Host, Target};

use super::access::Snippet;
use super::value::{Parsed, ValueError, header_value, script_template};

#[derive(Debug, Clone, Default)]
pub(crate) struct Proxying {
    pub(crate) server_snippet: Option<Snippet>,
    pub(crate) location_snippet: Option<Snippet>,
    /// Whether `rewrite` is a URL or has variables, so that only a script can apply it.
    pub(crate) has_scripted_rewrite: bool,
    /// The headers whose values have variables, by their names.
    pub(crate) host_template: Option<Template>,
    pub(crate) prefix_template: Option<Template>,
    pub(crate) has_relative_redirects: bool,
    pub(crate) redirects_www: bool,
    pub(crate) passes_tls_through: bool,
    pub(crate) uses_cluster_ip: bool,
    pub(crate) balances_by_latency: bool,
    pub(crate) hash_key: Option<Template>,
    pub(crate) has_hash_subsets: bool,
    pub(crate) hash_subset_size: Option<u32>,
    pub(crate) tls_secret: Option<ObjectKey>,
    pub(crate) verifies_backend: bool,
    pub(crate) mirror: Option<MirrorUrl>,
    pub(crate) mirror_host: Option<HeaderValue>,
    pub(crate) mirrors_no_body: bool,
    /// The bytes per second of each response. Zero means no limit.
    pub(crate) rate: u64,
    pub(crate) rate_after: u64,
    pub(crate) error_statuses: Vec<StatusCode>,
    pub(crate) error_backend: Option<ObjectKey>,
    pub(crate) keeps_backend_errors: bool,
    pub(crate) response_header_map: Option<ObjectKey>,
    pub(crate) redirect_from: String,
    pub(crate) redirect_to: String,
    pub(crate) cookie_domain: Option<Replacement>,
    pub(crate) cookie_path: Option<Replacement>,
}

/// Where copies of requests are sent.
#[derive(Debug, Clone)]
pub(crate) struct MirrorUrl {
    pub(crate) address: Target,
    pub(crate) is_tls: bool,
    pub(crate) host: HeaderValue,
    pub(crate) target: Option<Template>,
}

impl MirrorUrl {
    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let expected = || ValueError::UnexpectedUnquoted {
            expected: "a URL such as https://copy.example.com$request_uri, with no variable in its host",
        };
        let (scheme, rest) = text.split_once("://").ok_or_else(expected)?;
        let (authority, target) = rest.split_at(rest.find(['/', '$']).unwrap_or(rest.len()));
        let authority: http::uri::Authority = authority.parse().map_err(|_| expected())?;
        let name = authority.host().trim_matches(['[', ']']);
        let is_named = name.parse::<std::net::IpAddr>().is_ok()
            || name.parse::<Host>().is_ok_and(|it| it.is_exact());
        let has_path = target.is_empty()
            || ["/", "$request_uri", "$uri"].iter().any(|it| target.starts_with(it));
        if !["http", "https"].contains(&scheme) || !is_named || !has_path {
            return Err(expected());
        }
        let is_tls = scheme == "https";
        Ok(Self {
            address: Target::Name(
                name.into(),
                authority.port_u16().unwrap_or(if is_tls { 443 } else { 80 }),
            ),
            is_tls,
            host: header_value(authority.host())?,
            target: (!target.is_empty()).then(|| script_template(target)).transpose()?,
        })
    }
}

impl Proxying {
    /// Returns the replacement in a backend's redirects, if both of its settings are given.
    pub(crate) fn redirect_rewrite(&self) -> Option<Replacement> {
        let Self { redirect_from: from, redirect_to: to, .. } = self;
        let is_given = |text: &String| !["", "off", "default"].contains(&&**text);
        let arguments = (is_given(from) && is_given(to)).then(|| format!("{from} {to}"))?;
        super::snippet::replacement("proxy_redirect", &arguments).ok()?
    }
}
