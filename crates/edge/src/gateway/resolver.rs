//! Follows references to other objects, under their grants, and records what it has read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use towline_kube::ObjectKey;
use towline_pki::Certificate;
use towline_proxy::{BackendTls, ServerCertificate};

use super::kinds::{GROUP, Kind, KindKey};
use super::objects::{AllowedNamespaces, FromNamespaces, Reference};
use super::policy::Policy;
use super::store::Referrer;
use super::store::{Dependency, GatewayObjects, by_precedence};
use crate::cluster::Cluster;
use crate::condition::ConditionReason::{self, RefNotPermitted};
use crate::condition::Problem;

/// What one Gateway makes of one policy.
#[derive(Clone, PartialEq)]
pub(super) struct PolicyReport {
    pub(super) policy: KindKey,
    pub(super) gateway: ObjectKey,
    pub(super) rejected: Option<Problem>,
    pub(super) unresolved: Option<Problem>,
}

/// What was read and found while one thing was translated.
#[derive(Default)]
pub(super) struct Trace {
    pub(super) dependencies: Vec<Dependency>,
    pub(super) reports: Vec<PolicyReport>,
}

/// A policy with the section of its target that it names.
pub(super) type Targeting<'a, P> = Vec<(P, Option<&'a str>)>;

pub(super) struct Resolver<'a> {
    pub(super) objects: &'a GatewayObjects,
    pub(super) cluster: &'a mut Cluster,
    /// The EdgePolicies by target, and the BackendTLSPolicies by Service, each with the oldest first.
    policies: HashMap<KindKey, Targeting<'a, &'a Arc<Policy>>>,
    pub(super) backend_tls: HashMap<ObjectKey, Targeting<'a, &'a ObjectKey>>,
    /// The TLS settings that this pass has built, by policy and Gateway.
    pub(super) built_tls: HashMap<[ObjectKey; 2], Arc<BackendTls>>,
    trace: Trace,
}

impl<'a> Resolver<'a> {
    pub(super) fn new(objects: &'a GatewayObjects, cluster: &'a mut Cluster) -> Self {
        let mut policies: HashMap<_, Targeting<'a, &'a Arc<Policy>>> = HashMap::new();
        for policy in objects.policies.values() {
            for (target, section) in policy.targets() {
                policies.entry(target).or_default().push((policy, section));
            }
        }
        for all in policies.values_mut() {
            all.sort_by(|(a, _), (b, _)| by_precedence((a.created, &a.key), (b.created, &b.key)));
        }
        let mut oldest_first = Vec::from_iter(&objects.backend_tls);
        oldest_first
            .sort_by(|a, b| by_precedence((a.1.head.created(), a.0), (b.1.head.created(), b.0)));
        let mut backend_tls: HashMap<_, Vec<_>> = HashMap::new();
        for (key, policy) in oldest_first {
            let targets = policy.spec.target_refs.iter();
            for target in targets.filter(|target| target.core_kind("") == Some("Service")) {
                let service = ObjectKey::new(&key.namespace, &target.name);
                backend_tls.entry(service).or_default().push((key, target.section_name.as_deref()));
            }
        }
        Self {
            objects,
            cluster,
            policies,
            backend_tls,
            built_tls: HashMap::new(),
            trace: Trace::default(),
        }
    }

    /// Returns what has been read and found since the last call.
    pub(super) fn take_trace(&mut self) -> Trace {
        let mut trace = std::mem::take(&mut self.trace);
        trace.dependencies.sort_unstable();
        trace.dependencies.dedup();
        trace
    }

    pub(super) fn depend_on(&mut self, kind: &str, namespace: &str, name: &str) {
        self.trace.dependencies.push(Dependency::on(kind, namespace, name));
    }

    pub(super) fn report(&mut self, report: PolicyReport) {
        if !self.trace.reports.contains(&report) {
            self.trace.reports.push(report);
        }
    }

    pub(super) fn policies_of(&mut self, target: &KindKey) -> Targeting<'a, &'a Arc<Policy>> {
        self.depend_on(target.0.name(), &target.1.namespace, &target.1.name);
        self.policies.get(target).cloned().unwrap_or_default()
    }

    /// Returns whether an object in `owner` admits those of `namespace`. `default` applies if it does not say.
    pub(super) fn admits(
        &mut self,
        allowed: &AllowedNamespaces,
        default: FromNamespaces,
        owner: &str,
        namespace: &str,
    ) -> bool {
        match allowed.from.unwrap_or(default) {
            FromNamespaces::All => true,
            FromNamespaces::None => false,
            FromNamespaces::Same => owner == namespace,
            FromNamespaces::Selector => {
                self.depend_on("Namespace", "", namespace);
                let matches = |labels: &BTreeMap<String, String>| {
                    allowed.selector.as_ref().is_some_and(|selector| selector.matches(labels))
                };
                self.objects.namespaces.get(namespace).map_or(self.cluster.is_partial, matches)
            }
        }
    }

    /// Fails unless `from` may refer to `to`, which is an object of the core group.
    pub(super) fn check_grant(
        &mut self,
        from: &KindKey,
        kind: &str,
        to: &ObjectKey,
    ) -> Result<(), Problem> {
        let (from_kind, ObjectKey { namespace, .. }) = from;
        if to.namespace == *namespace {
            return Ok(());
        }
        self.depend_on(Kind::ReferenceGrant.name(), &to.namespace, "");
        let from = Referrer { group: GROUP, kind: from_kind.name(), namespace };
        if self.objects.is_granted(from, kind, to, self.cluster.is_partial) {
            return Ok(());
        }
        Err(RefNotPermitted.because(format!(
            "the {kind} {to} is in another namespace; add a ReferenceGrant there, from the kind {from_kind} in {namespace}"
        )))
    }

    /// Returns the certificate in a Secret, or its last good one beside the problem. A Secret that a check of
    /// files lacks gives neither.
    pub(super) fn certificate(
        &mut self,
        from: &KindKey,
        reference: &Reference,
        reason: ConditionReason,
    ) -> (Option<ServerCertificate>, Option<Problem>) {
        let key = reference.key(&from.1.namespace);
        if reference.core_kind("Secret") != Some("Secret") {
            let text = format!(
                "{key} is a {}, and a certificate must be in a Secret",
                reference.shown_kind()
            );
            return (None, Some(reason.because(text)));
        }
        if let Err(problem) = self.check_grant(from, "Secret", &key) {
            return (None, Some(problem));
        }
        self.depend_on("Secret", &key.namespace, &key.name);
        let Some(secret) = self.cluster.secrets.get(&key) else {
            let text = format!("the Secret {key} does not exist, or holds no certificate");
            return (None, (!self.cluster.is_partial).then(|| reason.because(text)));
        };
        let usable = secret.last_good().cloned();
        let more = if usable.is_some() { "; its last good certificate stays in use" } else { "" };
        let broken = |cause| reason.because(format!("the Secret {key} is broken: {cause}{more}"));
        (usable, secret.certificate().err().map(broken))
    }

    fn ca_bundle(
        &mut self,
        from: &KindKey,
        reference: &Reference,
        wrong_kind: ConditionReason,
    ) -> Result<Vec<Certificate>, Problem> {
        let key = reference.key(&from.1.namespace);
        let Some(kind @ ("ConfigMap" | "Secret")) = reference.core_kind("") else {
            let kind = reference.shown_kind();
            return Err(wrong_kind.because(format!(
                "{key} is a {kind}, and a CA must be in a ConfigMap or a Secret"
            )));
        };
        self.check_grant(from, kind, &key)?;
        self.depend_on(kind, &key.namespace, &key.name);
        let text = match kind {
            "Secret" => {
                self.cluster.secrets.get(&key).and_then(|one| one.secret.text(|data| &data.ca))
            }
            _ => self.objects.ca_bundles.get(&key).cloned(),
        };
        let invalid = |cause: String| ConditionReason::InvalidCACertificateRef.because(cause);
        match text {
            None if self.cluster.is_partial => Ok(Vec::new()),
            None => Err(invalid(format!("the {kind} {key} does not exist, or has no key ca.crt"))),
            Some(text) => Certificate::all_from_pem(&text)
                .map_err(|cause| invalid(format!("ca.crt in the {kind} {key} is broken: {cause}"))),
        }
    }

    /// Returns the CAs of the references that resolve, and the first problem among the others.
    pub(super) fn ca_certificates(
        &mut self,
        from: &KindKey,
        references: &[Reference],
        wrong_kind: ConditionReason,
    ) -> (Vec<Certificate>, Option<Problem>) {
        let mut cas = Vec::new();
        let mut first = None;
        for reference in references {
            match self.ca_bundle(from, reference, wrong_kind) {
                Ok(more) => cas.extend(more),
                Err(problem) => first = first.or(Some(problem)),
            }
        }
        (cas, first)
    }
}
