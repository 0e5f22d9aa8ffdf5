//! Where towline is stricter, on purpose, than the product that an annotation was written for.

use super::assignments::{Assignment, last};
use super::{Product, Settings};
use crate::finding::{Finding, Reason};

/// Returns whether the URL is HTTPS to a host for which no public CA can have issued a certificate.
fn is_private_https(url: &str) -> bool {
    let host = url.parse::<http::Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
    host.as_ref().and_then(http::Uri::host).is_some_and(|host| {
        let is_address = host.parse::<std::net::IpAddr>().is_ok();
        is_address || host.ends_with(".local") || host.ends_with(".svc") || host.contains(".svc.")
    })
}

/// Returns how towline is stricter, as text that follows the annotation's name. `has_rejected` says that
/// the feature's switch may have been written with an invalid value.
fn difference(
    assignment: &Assignment,
    all: &[&Assignment],
    settings: &Settings,
    has_rejected: bool,
) -> Option<&'static str> {
    let lacks = |name| last(all, name).is_none();
    let has_no_mode = || {
        let sets_mode = |assignment: &&Assignment| {
            assignment.value.to_ascii_lowercase().contains("secruleengine")
        };
        settings.access.firewall.mode.is_none() && !all.iter().any(sets_mode)
    };
    let access = &settings.access;
    let passes = settings.access.whitelist_passes;
    Some(match (assignment.product?, &*assignment.name) {
        (Product::Nginx, "basic-auth-secret") if lacks("basic-auth") && !has_rejected => {
            "does nothing in ingress-nginx without auth-type, and towline asks for the password"
        }
        (Product::Nginx, "firewall") if has_no_mode() => {
            "only detects in ingress-nginx, and towline blocks; choose with towline.dev/firewall-mode"
        }
        (Product::Nginx, "auth-url") if is_private_https(&assignment.value) => {
            "names a server whose certificate ingress-nginx does not check, and towline does; put its CA in the edge's SSL_CERT_FILE"
        }
        (Product::Nginx, "backend-tls-verify") if lacks("backend-tls-secret") => {
            "does nothing in ingress-nginx without proxy-ssl-secret, and towline verifies the backend by the system's CAs"
        }
        (Product::BunkerWeb, _) if assignment.key.contains("GREYLIST_") && lacks("allow-list") => {
            "does nothing in BunkerWeb without USE_GREYLIST, and towline refuses all other addresses"
        }
        (Product::BunkerWeb, _)
            if assignment.key.contains("AUTH_BASIC_PASSWORD") && lacks("basic-auth") =>
        {
            "does nothing in BunkerWeb without USE_AUTH_BASIC, and towline asks for the password"
        }
        (Product::BunkerWeb, "exempt-from")
            if !passes.lists || !passes.methods || access.basic.is_on && !passes.basic_auth =>
        {
            "passes every guard in BunkerWeb, and in towline not the lists, methods or passwords that are written in another spelling"
        }
        (Product::BunkerWeb, "response-header.cross-origin-embedder-policy") => {
            "is sent by BunkerWeb only in answer to a request with an Origin, and by towline always"
        }
        _ => return None,
    })
}

/// Returns a finding for each difference. `own` has the Ingress's assignments, and `all` adds the
/// inherited.
pub(super) fn find(
    own: &[&Assignment],
    all: &[&Assignment],
    settings: &Settings,
    has_rejected: bool,
) -> Vec<Finding> {
    let finding = |assignment: &&Assignment| {
        let text =
            format!("{} {}", assignment.key, difference(assignment, all, settings, has_rejected)?);
        Some(Finding::new(Reason::Stricter, text))
    };
    own.iter()
        .filter(|assignment| !assignment.is_implied && !assignment.is_off())
        .filter_map(finding)
        .collect()
}
