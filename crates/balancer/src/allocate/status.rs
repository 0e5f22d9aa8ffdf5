//! Writing addresses to the status of a Service.

use std::net::IpAddr;

use k8s_openapi::api::core::v1;
use serde::Serialize;

use crate::service::{ResourceVersion, Service};

/// A merge patch that sets a Service's addresses, if the Service has not changed.
#[derive(Serialize)]
pub(super) struct StatusPatch<'a> {
    metadata: Precondition<'a>,
    status: PatchedStatus,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Precondition<'a> {
    resource_version: &'a ResourceVersion,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PatchedStatus {
    load_balancer: PatchedLoadBalancer,
}

#[derive(Serialize)]
struct PatchedLoadBalancer {
    /// `None` is written as `null`, which removes the list. `k8s-openapi` would leave the field out.
    ingress: Option<Vec<v1::LoadBalancerIngress>>,
}

impl<'a> StatusPatch<'a> {
    pub(super) fn new(service: &'a Service, addresses: &[IpAddr]) -> Self {
        let entry = |address: &IpAddr| v1::LoadBalancerIngress {
            ip: Some(address.to_string()),
            ..Default::default()
        };
        let ingress = (!addresses.is_empty()).then(|| addresses.iter().map(entry).collect());
        Self {
            metadata: Precondition { resource_version: &service.metadata.resource_version },
            status: PatchedStatus { load_balancer: PatchedLoadBalancer { ingress } },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_names_the_version_and_clears_an_empty_list() {
        let service = Service::sample("web", json!({}));
        let given = [[10, 0, 0, 1].into()];
        for (addresses, ingress) in [(&given[..], json!([{"ip": "10.0.0.1"}])), (&[], json!(null))]
        {
            assert_eq!(
                json!(StatusPatch::new(&service, addresses)),
                json!({"metadata": {"resourceVersion": "1"}, "status": {"loadBalancer": {"ingress": ingress}}})
            );
        }
    }
}
