//! Which of a rule's backends gets a request.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};

use crate::backend::Backend;
use crate::filter::Filter;
use crate::filter::session_affinity::endpoints_in;
use crate::headers::cookies;
use crate::matcher::ValueMatch;
use crate::upstream::BackendTls;

/// How a request asks for a canary, or for the rule's first backend instead.
#[derive(Debug, Clone, Default)]
pub struct CanarySelector {
    /// A header whose value is `always` or `never`, unless `header_value` is set.
    pub header: Option<HeaderName>,
    /// The values of `header` that ask for the canary.
    pub header_value: Option<ValueMatch>,
    /// A cookie whose value is `always` or `never`. The header takes precedence over it.
    pub cookie: Option<String>,
    /// Whether an affinity cookie takes precedence over the header and the cookie.
    pub yields_to_affinity: bool,
}

impl CanarySelector {
    fn is_asked_for(&self, request: &HeaderMap) -> Option<bool> {
        let word = |value: &[u8]| match value {
            b"always" => Some(true),
            b"never" => Some(false),
            _ => None,
        };
        let header = self.header.as_ref().and_then(|name| request.get(name));
        let by_header = header.and_then(|value| match &self.header_value {
            Some(wanted) => wanted.matches(value.as_bytes()).then_some(true),
            None => word(value.as_bytes()),
        });
        by_header.or_else(|| word(cookies(request, self.cookie.as_ref()?).next()?))
    }
}

/// What applies to only one of a rule's backends.
#[derive(Clone, Default)]
pub struct BackendOptions {
    /// The filters that run after the rule's own.
    pub filters: Box<[Arc<dyn Filter>]>,
    /// If set, the backend is spoken to over TLS, and its certificate is verified.
    pub tls: Option<Arc<BackendTls>>,
    /// Whether this is the rule's last backend, which gets the requests while the first has no endpoint.
    pub is_fallback: bool,
}

/// One of a rule's backends, with its share of the requests.
#[derive(Clone)]
pub struct WeightedBackend {
    /// The backend. With `None`, this share of the requests is answered with 503.
    pub backend: Option<Arc<Backend>>,
    /// This backend's share, relative to the sum of all weights.
    pub weight: u32,
    /// If set, this is a canary: a request can ask for it, and it gets no request while it has no
    /// endpoint.
    pub canary: Option<Box<CanarySelector>>,
    /// The backend's own filters and TLS settings, if it has any.
    pub options: Option<Box<BackendOptions>>,
}

impl WeightedBackend {
    /// Creates a backend that is no canary, and has no options.
    pub fn new(backend: Option<Arc<Backend>>, weight: u32) -> Self {
        Self { backend, weight, canary: None, options: None }
    }

    pub(crate) fn tls(&self) -> Option<&Arc<BackendTls>> {
        self.options.as_ref()?.tls.as_ref()
    }

    fn has(&self, endpoint: u64) -> bool {
        self.backend.as_deref().is_some_and(|backend| backend.has(endpoint))
    }

    fn is_empty(&self) -> bool {
        self.backend.as_deref().is_none_or(Backend::is_empty)
    }

    fn is_fallback(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.is_fallback)
    }

    fn is_eligible(&self) -> bool {
        self.canary.is_none() || !self.is_empty()
    }
}

/// The backends of one rule.
#[derive(Clone, Default)]
pub struct Backends {
    /// The backends with their weights. The first also gets the requests that no weight assigns.
    pub weighted: Box<[WeightedBackend]>,
    /// The cookie that names the endpoints which a client has been to.
    pub affinity_cookie: Option<Arc<str>>,
}

impl Backends {
    pub(crate) fn select(&self, request: &HeaderMap) -> Option<&WeightedBackend> {
        match &*self.weighted {
            [] => None,
            [only] => Some(only),
            [first, .., last] if last.is_fallback() && first.is_empty() => Some(last),
            [first, ..] => self.by_request(request).or_else(|| self.by_weight()).or(Some(first)),
        }
    }

    /// Returns the endpoint of `backend` that the request's affinity cookie names.
    pub(crate) fn preferred_endpoint(&self, backend: &Backend, request: &HeaderMap) -> Option<u64> {
        endpoints_in(request, self.affinity_cookie.as_ref()?).find(|id| backend.has(*id))
    }

    fn eligible(&self) -> impl Iterator<Item = &WeightedBackend> {
        self.weighted.iter().filter(|backend| backend.is_eligible())
    }

    fn by_request(&self, request: &HeaderMap) -> Option<&WeightedBackend> {
        let by_affinity = self.affinity_cookie.as_ref().and_then(|cookie| {
            endpoints_in(request, cookie)
                .find_map(|id| self.weighted.iter().rfind(|backend| backend.has(id)))
        });
        let by_selector = self.eligible().find_map(|backend| {
            let canary = backend.canary.as_ref()?;
            if canary.yields_to_affinity && by_affinity.is_some() {
                return None;
            }
            if canary.is_asked_for(request)? { Some(backend) } else { self.weighted.first() }
        });
        by_selector.or(by_affinity)
    }

    pub(crate) fn by_weight(&self) -> Option<&WeightedBackend> {
        let total: u64 = self.eligible().map(|backend| u64::from(backend.weight)).sum();
        self.at(fastrand::u64(..total.max(1)))
    }

    /// Returns the backend whose weight covers `point`, with all weights laid end to end.
    fn at(&self, point: u64) -> Option<&WeightedBackend> {
        let mut end = 0;
        self.eligible().find(|backend| {
            end += u64::from(backend.weight);
            point < end
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Target;

    fn weighted(port: u16, weight: u32) -> WeightedBackend {
        let backend = Backend::of(Target::Address(([127, 0, 0, 1], port).into()));
        WeightedBackend::new(Some(Arc::new(backend)), weight)
    }

    fn selected(backends: &Backends, headers: &[(&str, &str)]) -> usize {
        let parse = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        let chosen = backends.select(&headers.iter().map(parse).collect()).unwrap();
        backends.weighted.iter().position(|one| std::ptr::eq(one, chosen)).unwrap()
    }

    #[test]
    fn each_backend_gets_exactly_its_weight() {
        let weighted = [weighted(1, 3), weighted(2, 0), weighted(3, 1)].into();
        let backends = Backends { weighted, affinity_cookie: None };
        let weights = [0, 1, 2, 3, 4].map(|point| backends.at(point).map(|backend| backend.weight));
        assert_eq!(weights, [Some(3), Some(3), Some(3), Some(1), None]);
        fastrand::seed(1);
        let mut counts = [0; 3];
        (0..4000).for_each(|_| counts[selected(&backends, &[])] += 1);
        assert!(matches!(counts, [2850..3150, 0, _]), "{counts:?}");
    }

    #[test]
    fn a_canary_is_asked_for_by_a_header_and_gets_nothing_without_endpoints() {
        for yields_to_affinity in [false, true] {
            let header = Some(HeaderName::from_static("canary"));
            let selector = CanarySelector { header, yields_to_affinity, ..Default::default() };
            let canary = WeightedBackend { canary: Some(Box::new(selector)), ..weighted(2, 1) };
            let backend = canary.backend.clone().unwrap();
            let cookie = format!("sticky={:x}", backend.pick(None, &[]).unwrap().endpoint.id);
            let weighted = [weighted(1, 0), canary].into();
            let backends = Backends { weighted, affinity_cookie: Some("sticky".into()) };
            assert_eq!(selected(&backends, &[]), 1);
            assert_eq!(selected(&backends, &[("canary", "never")]), 0);
            let both = [("canary", "never"), ("cookie", &cookie)];
            assert_eq!(selected(&backends, &both), usize::from(yields_to_affinity));
            backend.set_endpoints(Vec::new(), None);
            assert_eq!(selected(&backends, &[("canary", "always")]), 0);
        }
    }
}
