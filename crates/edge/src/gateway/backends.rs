//! Resolves a route's backendRefs to the proxy's backends, under their BackendTLSPolicies.

use std::sync::Arc;

use towline_kube::ObjectKey;
use towline_pki::AlternativeName;
use towline_proxy::{Backend, BackendTls};

use super::gateways::ResolvedGateway;
use super::kinds::{Kind, KindKey};
use super::objects::{BackendRef, SubjectAltName, is_core, shown_kind};
use super::resolver::{PolicyReport, Resolver};
use crate::condition::ConditionReason::*;
use crate::condition::Problem;
use crate::endpoints::port_of;
use crate::ingress::References;
use crate::objects::Port;

pub(super) struct ResolvedBackend {
    pub(super) backend: Arc<Backend>,
    pub(super) tls: Option<Arc<BackendTls>>,
}

impl Resolver<'_> {
    /// Returns the name of the Service's port.
    fn port_name(&self, key: &ObjectKey, port: &Port) -> Result<String, String> {
        let Some(service) = self.cluster.services.get(key) else {
            let missing = format!("the Service {key} does not exist");
            return self.cluster.is_partial.then(String::new).ok_or(missing);
        };
        let found = port_of(service, port).map(|found| found.name.clone());
        match (service.spec.external_name.is_empty(), port.is_udp) {
            (true, true) => {
                found.ok_or_else(|| format!("the Service {key} has no UDP port {port}"))
            }
            (true, false) => {
                found.ok_or_else(|| format!("the Service {key} has no TCP port {port}"))
            }
            (false, true) => {
                Err(format!("the Service {key} is an ExternalName, which a UDPRoute cannot use"))
            }
            (false, false) if self.cluster.allow_external_names => Ok(found.unwrap_or_default()),
            (false, false) => Err(format!(
                "the Service {key} is an ExternalName, which needs an edge with --allow-external-names"
            )),
        }
    }

    /// Builds the TLS settings of a policy, and says what is wrong with it in `report`.
    fn build_tls(
        &mut self,
        gateway: &ResolvedGateway,
        report: &mut PolicyReport,
    ) -> Option<Arc<BackendTls>> {
        let policy = report.policy.clone();
        let spec = &self.objects.backend_tls.get(&policy.1)?.spec.validation;
        let (cas, problem) = self.ca_certificates(&policy, &spec.ca_certificate_refs, InvalidKind);
        report.rejected = match (&*spec.well_known, &problem) {
            (_, Some(problem)) if cas.is_empty() => {
                Some(NoValidCACertificate.because(&problem.message))
            }
            ("", _) if !spec.ca_certificate_refs.is_empty() => None,
            ("System", _) if spec.ca_certificate_refs.is_empty() => None,
            _ => Some(
                Invalid
                    .because("give either caCertificateRefs, or wellKnownCACertificates: System"),
            ),
        };
        report.unresolved = problem;
        if report.rejected.is_some() || report.unresolved.is_some() {
            return None;
        }
        let cache_key = [policy.1, gateway.key.clone()];
        if let Some(built) = self.built_tls.get(&cache_key) {
            return Some(built.clone());
        }
        let names =
            spec.subject_alt_names.iter().map(
                |SubjectAltName { kind, hostname, uri }| match &**kind {
                    "URI" => AlternativeName::Uri(uri.clone()),
                    _ => AlternativeName::Dns(hostname.clone()),
                },
            );
        let built = BackendTls::new(
            &spec.hostname,
            &cas,
            names.collect(),
            gateway.client_certificate.as_ref(),
        );
        let invalid = |_| Invalid.because(format!("{:?} is not a host name", spec.hostname));
        let built = built.map_err(|cause| report.rejected = Some(invalid(cause))).ok()?;
        Some(self.built_tls.entry(cache_key).or_insert(Arc::new(built)).clone())
    }

    /// Returns the TLS settings for a port. A policy for the port comes before one for the whole Service.
    fn backend_tls(
        &mut self,
        gateway: &ResolvedGateway,
        service: &ObjectKey,
        port_name: &str,
    ) -> Result<Option<Arc<BackendTls>>, Problem> {
        self.depend_on(Kind::BackendTlsPolicy.name(), &service.namespace, "");
        let policies = self.backend_tls.get(service).cloned().unwrap_or_default();
        let mut chosen = Ok(None);
        let mut is_for_port = false;
        for (position, (key, section)) in policies.iter().enumerate() {
            let policy = (Kind::BackendTlsPolicy, (*key).clone());
            let mut report = PolicyReport {
                policy,
                gateway: gateway.key.clone(),
                rejected: None,
                unresolved: None,
            };
            let ports = self.cluster.services.get(service).map(|service| &service.spec.ports);
            let older = policies[..position]
                .iter()
                .find(|(other, theirs)| theirs == section && other != key);
            if let Some((older, _)) = older {
                report.rejected = Some(
                    Conflicted
                        .because(format!("the older BackendTLSPolicy {older} has the same target")),
                );
            } else if let Some((name, ports)) = section.zip(ports)
                && ports.iter().all(|port| port.name != name)
            {
                report.rejected = Some(
                    TargetNotFound
                        .because(format!("the Service {service} has no port named {name}")),
                );
                report.unresolved.clone_from(&report.rejected);
            } else {
                let tls = self.build_tls(gateway, &mut report);
                if section.map_or(!is_for_port, |name| name == port_name) {
                    is_for_port = section.is_some();
                    let cause = report.rejected.as_ref().or(report.unresolved.as_ref());
                    chosen = match cause {
                        Some(cause) => Err(InvalidPolicy.because(format!(
                            "the BackendTLSPolicy {key} is invalid: {}",
                            cause.message
                        ))),
                        None => Ok(tls),
                    };
                }
            }
            self.report(report);
        }
        chosen
    }

    /// Resolves a backendRef. Without a Gateway, no BackendTLSPolicy is looked at.
    pub(super) fn backend(
        &mut self,
        route: &KindKey,
        gateway: Option<&ResolvedGateway>,
        reference: &BackendRef,
    ) -> Result<ResolvedBackend, Problem> {
        let BackendRef { group, kind, namespace, name, port, .. } = reference;
        let key = ObjectKey::new(namespace.as_deref().unwrap_or(&route.1.namespace), name);
        if !is_core(group.as_deref()) || kind.as_deref().is_some_and(|kind| kind != "Service") {
            let kind = shown_kind(group.as_deref(), kind.as_deref());
            return Err(InvalidKind.because(format!(
                "the backend {key} is a {kind}, and only a Service can be a backend"
            )));
        }
        self.check_grant(route, "Service", &key)?;
        self.depend_on("Service", &key.namespace, &key.name);
        let number = port.ok_or_else(|| {
            BackendNotFound.because(format!("the reference to the Service {key} has no port"))
        })?;
        let port = Port { number, is_udp: route.0 == Kind::UdpRoute, ..Port::default() };
        let port_name =
            self.port_name(&key, &port).map_err(|text| BackendNotFound.because(text))?;
        let tls = match gateway.filter(|_| !port.is_udp) {
            Some(gateway) => self.backend_tls(gateway, &key, &port_name)?,
            None => None,
        };
        Ok(ResolvedBackend { backend: self.cluster.backend(&key, &port), tls })
    }
}
