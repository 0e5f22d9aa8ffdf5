//! The fields of an EdgePolicy. Each is a setting of the catalogue, under its name in camel case.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::field::{Field, FieldType, Group, field};
use super::protection_fields::PROTECTION_FIELDS;
use crate::settings::{self, Impact, Product};

/// The one field that is no setting. An Ingress takes its dialect from its annotations and its class.
pub(crate) const DIALECT: &str = "dialect";
const NGINX: &str = "ingress-nginx";
const BUNKERWEB: &str = "bunkerweb";
pub(crate) const DIALECTS: [(&str, Product); 2] =
    [(NGINX, Product::Nginx), (BUNKERWEB, Product::BunkerWeb)];

pub(crate) static FIELDS: LazyLock<Vec<Field>> =
    LazyLock::new(|| [GENERAL_FIELDS, PROTECTION_FIELDS].concat());

#[rustfmt::skip]
const GENERAL_FIELDS: &[Field] = {
    use FieldType::*;
    use Group::*;
    &[
        field("allow-from", NonEmptyList, Allow, "The only addresses and CIDRs that are served."),
        field("allow-list", Switch, Allow, "If false, allowFrom is ignored."),
        field("deny-from", List, Deny, "The addresses and CIDRs that are refused, even if they are allowed."),
        field("deny-list", Switch, Deny, "If false, denyFrom is ignored."),
        field("methods", List, Methods, "The only methods that are served."),
        field("basic-auth-secret", Text, BasicAuth, "A Secret whose key auth is an htpasswd file."),
        field("basic-auth-realm", Text, Other, "The realm of the password prompt."),
        field("basic-auth-hide-header", Switch, BasicAuth, "Keeps the Authorization header from the backend."),
        field("basic-auth", Switch, BasicAuth, "If false, no password is asked for."),
        field("auth-url", Text, AuthServer, "A server that is asked about each request."),
        field("auth-method", Text, AuthServer, "The method of the request to the auth server."),
        field("auth-sign-in", Text, AuthServer, "Where a browser is sent if the auth server answers 401."),
        field("auth-sign-in-parameter", Text, AuthServer, "The query parameter in which the sign-in page gets the original URL."),
        field("auth-response-headers", List, AuthServer, "The headers that the backend gets from the auth server's response."),
        field("auth-exempt-paths", List, AuthExemption, "A match whose path starts with one of these needs no password and no auth server. By default there are none."),
        field("firewall", Switch, Firewall, "Turns the firewall on or off. By default it is on if the edge has rules."),
        field("firewall-mode", Choice(&["block", "detect", "off"]), Firewall, "Whether the firewall blocks what it finds."),
        field("firewall-crs", Switch, Firewall, "Whether the edge's installed rules run."),
        field("firewall-rules", List, Firewall, "ConfigMaps that hold further rules."),
        field("firewall-snippet", Text, Firewall, "Further rules, in SecLang."),
        field("requests-per-second", Integer, Limits, "The rate limit of each client on each route."),
        field("requests-per-minute", Integer, Limits, "The rate limit of each client on each route."),
        field("requests-per-hour", Integer, Limits, "The rate limit of each client on each route."),
        field("requests-per-day", Integer, Limits, "The rate limit of each client on each route."),
        field("rate-burst", Integer, Limits, "The allowed burst, as a multiple of the rate limit."),
        field("rate-limits", Switch, Limits, "Turns the rate limits on or off."),
        field("concurrent-requests", Integer, Limits, "How many requests each client may have open."),
        field("concurrent-requests-http2", Integer, Limits, "How many requests each client may have open over HTTP/2."),
        field("concurrency-limit", Switch, Limits, "Turns the limits on open requests on or off."),
        field("bans", Switch, Limits, "Bans a client that causes too many error responses."),
        field("ban-statuses", IntegerList, Limits, "The statuses that count toward a ban."),
        field("ban-threshold", Integer, Limits, "How many such responses cause a ban."),
        field("ban-window", Quantity, Limits, "The time within which those responses are counted."),
        field("ban-time", Quantity, Limits, "How long a ban lasts."),
        field("exempt-from", List, Limits, "The addresses and CIDRs that are exempt from limits and bans."),
        field("exempt-list", Switch, Limits, "If false, exemptFrom is ignored."),
        field("trusted-proxies", List, ClientAddress, "The proxies that may report the client's address."),
        field("trust-private-proxies", Switch, ClientAddress, "Also trusts private IPv4 addresses, unless trustedProxies is set."),
        field("trust-forwarded-host", Switch, ClientAddress, "Uses a trusted proxy's X-Forwarded-Host and X-Forwarded-Port."),
        field("real-address-header", Text, ClientAddress, "The header that carries the client's address."),
        field("real-address", Switch, ClientAddress, "If false, no header is trusted for the client's address."),
        field("acme", Switch, Acme, "Orders and renews the certificate of each listener that has a hostname. A wildcard needs the DNS challenge."),
        field("acme-email", Text, Acme, "The contact address of the ACME account."),
        field("acme-staging", Switch, Acme, "Orders from the CA's staging directory."),
        field("compression", Switch, Other, "Compresses responses with gzip."),
        field("compression-min-size", Quantity, Other, "The smallest response that is compressed."),
        field("compression-level", Integer, Other, "The level of compression, from 1 to 9."),
        field("compression-types", List, Other, "The media types that are compressed."),
        field("allow-http", Switch, Https, "If false, plain HTTP requests get 404."),
        field("force-https-redirect", Switch, Https, "Redirects plain HTTP requests to HTTPS, with 308."),
        field("https-exempt-paths", List, Https, "A request whose path starts with one of these may use plain HTTP."),
        field("redirect", Text, Other, "Redirects every request to this URL."),
        field("redirect-code", Integer, Other, "The status of that redirect."),
        field("redirect-keeps-path", Switch, Other, "Appends the request's path and query to that URL."),
        field("app-root", Text, Other, "Redirects / to this path."),
        field("rewrite", Text, Other, "The path that the backend gets. $1 to $9 are the groups of the match's regular expression."),
        field("backend-protocol", Choice(&["http", "https", "h2c", "h2", "grpc", "grpcs", "auto_http"]), Other, "The protocol of the backends. Only a BackendTLSPolicy has their certificates verified."),
        field("backend-host", Text, Other, "The Host header that the backend gets."),
        field("connect-timeout", Quantity, Other, "The time limit for connecting to one endpoint."),
        field("read-timeout", Quantity, Other, "How long the backend may send nothing."),
        field("send-timeout", Quantity, Other, "How long the backend may read nothing."),
        field("client-timeout", Quantity, Other, "How long the client may pause in its request's body."),
        field("tries", Integer, Other, "How many endpoints are tried."),
        field("max-body-size", Quantity, Other, "The limit on a request's body. Zero means no limit."),
        field("sticky", Switch, Other, "Keeps a client on one endpoint, by a cookie."),
        field("sticky-cookie", Text, Other, "The name of that cookie."),
        field("sticky-path", Text, Other, "The Path of that cookie."),
        field("sticky-max-age", Quantity, Other, "The Max-Age of that cookie."),
        field("sticky-same-site", Text, Other, "The SameSite of that cookie."),
        field("sticky-secure", Switch, Other, "Makes that cookie Secure over plain HTTP too."),
        field("sticky-domain", Text, Other, "The Domain of that cookie."),
        field("sticky-spare-old-browsers", Switch, Other, "Leaves SameSite=None out for browsers that misread it."),
        field("load-balance", Choice(&["round_robin", "ewma"]), Other, "Whether endpoints are chosen in turn, or by their response times."),
        field("hash-by", Text, Other, "A text with variables. Requests for which it is equal go to the same endpoint."),
        field("hash-subsets", Switch, Other, "Spreads the requests of one hash over several endpoints."),
        field("hash-subset-size", Integer, Other, "How many endpoints those are."),
        field("response-rate", Quantity, Other, "The bytes per second at which each response is sent."),
        field("response-rate-after", Quantity, Other, "How much of a response is sent at full speed first."),
        field("redirect-rewrite-from", Text, Other, "The start of a backend's redirects that is replaced."),
        field("redirect-rewrite-to", Text, Other, "What replaces that start."),
        field("relative-redirects", Switch, Other, "Leaves the scheme and the host out of a redirect that is rewritten to a path."),
        field("cookie-domain-rewrite", Text, Other, "The Domain of a backend's cookies, and what replaces it."),
        field("cookie-path-rewrite", Text, Other, "The start of the Path of a backend's cookies, and what replaces it."),
        field("cors", Switch, Origins, "Turns CORS on or off."),
        field("cors-origins", List, Origins, "The origins that are allowed."),
        field("cors-methods", Text, Other, "The value of Access-Control-Allow-Methods."),
        field("cors-headers", Text, Other, "The value of Access-Control-Allow-Headers."),
        field("cors-expose-headers", Text, Other, "The value of Access-Control-Expose-Headers."),
        field("cors-credentials", Switch, Origins, "Lets an allowed origin send credentials."),
        field("cors-max-age", Quantity, Other, "How long a browser may cache a preflight."),
        field("cors-all-options", Switch, Origins, "Treats every OPTIONS from an allowed origin as a preflight."),
        field("cors-refuse-others", Switch, Origins, "Answers 403 to an origin that is not allowed."),
        field("hsts", Text, Other, "The value of Strict-Transport-Security."),
        field("content-security-policy", Text, Other, "The value of Content-Security-Policy."),
        field("referrer-policy", Text, Other, "The value of Referrer-Policy."),
        field("permissions-policy", Text, Other, "The value of Permissions-Policy."),
        field("frame-options", Text, Other, "The value of X-Frame-Options."),
        field("content-type-options", Text, Other, "The value of X-Content-Type-Options."),
        field("request-header", Headers, Other, "Headers that the backend gets. An empty value removes a header."),
        field("response-header", Headers, Other, "Headers that the client gets. An empty value removes a header."),
        field("underscore-headers", Switch, Other, "If false, a header whose name has an underscore is removed."),
        field("access-log", Switch, Other, "Whether the route appears in the access log."),
        field(DIALECT, Choice(&[NGINX, BUNKERWEB]), Other, "Treats requests as that product does, in its headers, its reading of paths and its order of redirects."),
        field("profile", Choice(&["none", "bunkerweb"]), Profile, "The value bunkerweb applies BunkerWeb's strict defaults."),
    ]
};

impl Field {
    pub(crate) fn name(&self) -> String {
        let mut words = self.setting.split('-');
        let mut name = words.next().unwrap_or_default().to_owned();
        words.for_each(|word| name += &(word[..1].to_ascii_uppercase() + &word[1..]));
        if self.kind == FieldType::Headers && !name.ends_with('s') { name + "s" } else { name }
    }

    pub(super) fn impact(&self) -> Impact {
        settings::find(self.setting).map_or(Impact::Behaviour, |(_, impact)| impact)
    }

    /// Returns whether the field has an effect on TCP, UDP and TLS routes.
    pub(super) fn works_on_streams(&self) -> bool {
        matches!(self.group, Group::Allow | Group::Deny | Group::Acme)
            || ["connect-timeout", "access-log"].contains(&self.setting)
    }

    /// Returns the names and values of the settings that a value of the field stands for.
    pub(super) fn settings(&self, value: &Value) -> Result<Vec<(String, String)>, String> {
        use FieldType::*;
        let integer = |value: &Value| value.as_u64().map(|number| number.to_string());
        let text = |value: &Value| value.as_str().map(|text| text.trim().to_owned());
        let joined = |item: &dyn Fn(&Value) -> Option<String>| {
            let items: Option<Vec<_>> = value.as_array()?.iter().map(item).collect();
            items.map(|items| items.join(","))
        };
        let (read, expected) = match self.kind {
            Switch => (value.as_bool().map(|is_on| is_on.to_string()), "true or false"),
            Integer => (integer(value), "a whole number"),
            Text | Choice(_) => (text(value), "a string"),
            Quantity => (integer(value).or(text(value)), "a whole number, or a string with a unit"),
            List => (joined(&text), "a list of strings"),
            NonEmptyList => (
                joined(&text).filter(|all| settings::items(all).next().is_some()),
                "a list of strings that is not empty",
            ),
            IntegerList => (joined(&integer), "a list of whole numbers"),
            Words => {
                let word = |item: &Value| Some(settings::as_word(item.as_str()?));
                let words: Option<Vec<_>> =
                    value.as_array().and_then(|all| all.iter().map(word).collect());
                (words.map(|words| words.join(" ")), "a list of strings")
            }
            Headers => {
                let header = |(name, value): (&String, &Value)| {
                    Some((format!("{}.{}", self.setting, name.to_ascii_lowercase()), text(value)?))
                };
                let all: Option<_> =
                    value.as_object().and_then(|map| map.iter().map(header).collect());
                return all.ok_or_else(|| "it must be a map of strings".to_owned());
            }
        };
        Ok(vec![(self.setting.to_owned(), read.ok_or_else(|| format!("it must be {expected}"))?)])
    }

    /// Returns the value of the field for a valid value of its setting.
    pub(crate) fn value(&self, text: &str) -> Value {
        use FieldType::*;
        let integer = |text: &str| text.parse::<u64>().map_or_else(|_| json!(text), Value::from);
        match self.kind {
            Switch => settings::switch(text).ok().into(),
            Integer | Quantity => integer(text),
            Text | Headers => text.into(),
            Choice(choices)
                if choices.contains(&"off") && settings::switch(text).is_ok_and(|is_on| !is_on) =>
            {
                "off".into()
            }
            Choice(_) => text.to_ascii_lowercase().into(),
            // A pattern of origins is one item, whatever signs it has.
            List if text.starts_with('^') => json!([text]),
            List | NonEmptyList => settings::items(text).collect(),
            IntegerList => {
                // An ASN may have the prefix AS.
                settings::items(text)
                    .map(|item| integer(item.trim_start_matches(char::is_alphabetic)))
                    .collect()
            }
            Words => text.split_whitespace().collect(),
        }
    }
}
