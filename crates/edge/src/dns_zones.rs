//! Which namespace may have the operator's DNS provider prove its control of which names.

use std::str::FromStr;

use towline_api::Namespace;
use towline_proxy::Host;

/// One item of `--acme-dns-zones`.
#[derive(Debug, Clone)]
pub struct ZoneGrant {
    zone: Host,
    /// With `None`, the grant is for all namespaces.
    namespace: Option<Namespace>,
}

/// The text is not a valid [`ZoneGrant`].
#[derive(Debug, thiserror::Error)]
#[error("write DOMAIN=NAMESPACE, or DOMAIN=* for all namespaces, not {0:?}")]
pub struct InvalidZoneGrant(String);

impl FromStr for ZoneGrant {
    type Err = InvalidZoneGrant;

    fn from_str(text: &str) -> Result<Self, InvalidZoneGrant> {
        let parse = || {
            let (zone, namespace) = text.trim().split_once('=')?;
            let zone = zone.trim_end_matches('.').parse().ok().filter(Host::is_exact)?;
            let namespace = if namespace == "*" { None } else { Some(namespace.parse().ok()?) };
            Some(Self { zone, namespace })
        };
        parse().ok_or_else(|| InvalidZoneGrant(text.to_owned()))
    }
}

/// Returns the name at which a host is validated, which for a wildcard is its parent.
pub(crate) fn base_of(host: &str) -> &str {
    host.strip_prefix("*.").unwrap_or(host)
}

/// Returns whether a grant lets `namespace` validate `host`.
pub(crate) fn is_granted(grants: &[ZoneGrant], namespace: &str, host: &str) -> bool {
    grants.iter().any(|grant| {
        let below = base_of(host).strip_suffix(grant.zone.as_str());
        below.is_some_and(|labels| labels.is_empty() || labels.ends_with('.'))
            && grant.namespace.as_ref().is_none_or(|own| own.as_str() == namespace)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_covers_its_domain_and_the_names_under_it_for_its_namespace() {
        let grants = ["shop.test=shop", "apps.test.=*"].map(|text| text.parse().unwrap());
        for (namespace, host, expected) in [
            ("shop", "*.shop.test", true),
            ("shop", "a.b.shop.test", true),
            ("blog", "*.apps.test", true),
            ("blog", "*.shop.test", false),
            ("shop", "myshop.test", false),
            ("shop", "*.test", false),
        ] {
            assert_eq!(is_granted(&grants, namespace, host), expected, "{namespace} {host}");
        }
        assert!("shop.test".parse::<ZoneGrant>().is_err());
    }
}
