//! Collects all findings about the Ingresses that an edge serves. It does no I/O.

use std::collections::BTreeSet;

use jiff::Timestamp;
use towline_kube::ObjectKey;
use towline_proxy::filter::external_auth::ExternalAuth;

use crate::endpoints::port_of;
use crate::finding::{Finding, Reason};
use crate::ingress::{HostClaim, Translation};
use crate::objects::Port;
use crate::snapshot::Snapshot;

fn about_service(snapshot: &Snapshot, key: &ObjectKey, port: &Port) -> Option<String> {
    let name = &key.name;
    match snapshot.cluster.services.get(key) {
        None => (!snapshot.cluster.is_partial).then(|| format!("the Service {name} does not exist")),
        Some(service) if !service.spec.external_name.is_empty() => (!snapshot.selection.allow_external_names)
            .then(|| format!("the Service {name} is an ExternalName, which needs an edge with --allow-external-names")),
        Some(service) => port_of(service, port).is_none().then(|| format!("the Service {name} has no TCP port {port}")),
    }
}

fn about_certificate(snapshot: &Snapshot, claim: &HostClaim, now: Timestamp) -> Option<String> {
    let key = claim.secret.as_ref()?;
    let name = &key.name;
    let host = &claim.ingress_host.host;
    let parsed = snapshot.cluster.secrets.get(key);
    let is_ordered = !claim.ingress_host.settings.resolved.certificate_names.is_empty()
        && parsed.is_none_or(|parsed| parsed.secret.metadata.annotations.issued_by.is_some());
    let Some(parsed) = parsed else {
        return (!is_ordered && !snapshot.cluster.is_partial)
            .then(|| format!("the Secret {name} does not exist, or holds no certificate"));
    };
    let problem = match parsed.certificate() {
        Err(cause) if parsed.last_good().is_some() => {
            format!("the Secret {name} is broken: {cause}; its last good certificate stays in use")
        }
        Err(cause) => format!("the Secret {name} is broken: {cause}"),
        Ok(certificate) if certificate.leaf.not_after() < now => {
            format!(
                "the certificate in the Secret {name} expired at {}",
                certificate.leaf.not_after()
            )
        }
        Ok(certificate)
            if host.is_exact() && !is_ordered && !certificate.leaf.covers(host.as_str()) =>
        {
            format!("the certificate in the Secret {name} is not for {host}")
        }
        Ok(_) => return None,
    };
    Some(problem)
}

/// Reports an auth URL that the edge itself serves, on a route that asks that same URL.
fn about_auth_loop(table: &Translation, claim: &HostClaim) -> Option<String> {
    let url = claim.ingress_host.settings.access.external.url.as_ref()?;
    let (host, path) = url.destination(claim.ingress_host.host.as_str())?;
    let rule = table.routes.host(&host).and(table.find(&host, path.as_bytes()))?;
    (rule.filter::<ExternalAuth>()?.url == *url).then(|| {
        format!(
            "its auth URL is served by the {}, which asks that URL too, so every request gets 500; give {path} of {host} an Ingress with no auth",
            rule.route.id
        )
    })
}

pub(crate) fn findings(
    snapshot: &Snapshot,
    table: &Translation,
    now: Timestamp,
) -> BTreeSet<(ObjectKey, Finding)> {
    let mut all = BTreeSet::from_iter(table.findings.iter().cloned());
    for (key, known, compiled) in snapshot.served() {
        let services = compiled
            .dependencies
            .services
            .iter()
            .filter_map(|(service, port)| about_service(snapshot, service, port));
        let certificates =
            compiled.claims.iter().filter_map(|claim| about_certificate(snapshot, claim, now));
        let found = services.map(|text| Finding::new(Reason::MissingBackend, text));
        let found =
            found.chain(certificates.map(|text| Finding::new(Reason::BadCertificate, text)));
        let loops = compiled.claims.iter().filter_map(|claim| about_auth_loop(table, claim));
        let found = found.chain(loops.map(|text| Finding::new(Reason::AuthLoop, text)));
        let is_in_doubt = snapshot.cluster.is_partial
            && snapshot.nginx.is_unknown()
            && known.annotations.asks_for_global_auth();
        let text = "it asks for the global auth of ingress-nginx's ConfigMap, which is not among the files";
        let found = found.chain(is_in_doubt.then(|| Finding::new(Reason::NginxConfigMap, text)));
        let will_widen = snapshot.selection.takes_any_class
            && snapshot.nginx.in_use().is_none()
            && known.widens_with_its_class();
        let text = "under another class, an ImplementationSpecific path such as /shop will also match /shopping; make its pathType Prefix";
        let found = found.chain(will_widen.then(|| Finding::new(Reason::InvalidPath, text)));
        all.extend(
            found.chain(compiled.findings.iter().cloned()).map(|finding| (key.clone(), finding)),
        );
    }
    for (key, annotations) in snapshot.unserved_defaults() {
        all.extend(annotations.findings().map(|finding| (key.clone(), finding.clone())));
    }
    for key in snapshot.lost_defaults() {
        let class = snapshot.selection.class.as_ref().map_or("", |class| class.as_str());
        let text = format!(
            "it is in the settings namespace and sets no default, since its class is not {class}"
        );
        all.insert((key.clone(), Finding::new(Reason::InvalidSetting, text)));
    }
    all
}
