//! Choosing the Services that this balancer serves, by their class.

use towline_api::{LabelKey, checked_text};

use crate::service::Service;

checked_text!(
    /// A value of `spec.loadBalancerClass`.
    ClassName,
    "class",
    "write it as a label's key, such as example.com/internal",
    |text| text.parse::<LabelKey>().is_ok()
);

/// Selects the LoadBalancer Services that a balancer serves, by `spec.loadBalancerClass`.
#[derive(Debug, Clone, Default)]
pub struct ClassFilter {
    /// The balancer's class. With `None`, the balancer serves the Services that have no class.
    pub own: Option<ClassName>,
    /// Whether the balancer also serves the Services that have no class.
    pub is_default: bool,
}

impl ClassFilter {
    pub(crate) fn serves(&self, service: &Service) -> bool {
        service.is_load_balancer()
            && match (&service.spec.load_balancer_class, &self.own) {
                (None, own) => own.is_none() || self.is_default,
                (Some(class), own) => own.as_ref().is_some_and(|own| own.as_str() == class),
            }
    }

    /// Returns the name of the Lease and of the ledger that the replicas share. Each class has its own name.
    pub fn record_name(&self) -> String {
        let suffix = self.own.as_ref().map(|class| {
            format!("-{:.8}", towline_pki::digest(class.as_str().as_bytes()).to_string())
        });
        format!("towline-balancer{}", suffix.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_service_is_served_by_its_class_or_by_the_default() {
        for (own, is_default, expected) in [
            (None, false, [true, false, false]),
            (Some("a.example/lb"), false, [false, true, false]),
            (Some("a.example/lb"), true, [true, true, false]),
        ] {
            let classes = ClassFilter { own: own.map(|name| name.parse().unwrap()), is_default };
            let served = [None, Some("a.example/lb"), Some("b.example/lb")].map(|class| {
                classes
                    .serves(&Service::sample("web", json!({"spec": {"loadBalancerClass": class}})))
            });
            assert_eq!(served, expected, "{classes:?}");
        }
    }
}
