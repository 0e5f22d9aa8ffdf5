//! Merges the policies of a listener or a rule into settings. A guard that cannot be applied closes the rule.

use std::sync::{Arc, LazyLock};

use towline_kube::ObjectKey;
use towline_proxy::{Host, Passwords, WafPolicy};
use towline_waf::Firewall;

use super::field::Group;
use super::fields::{DIALECT, DIALECTS};
use super::{Assignment, Layer};
use crate::condition::ConditionReason::{self, Conflicted, Invalid, TargetNotFound};
use crate::finding::Finding;
use crate::firewall::FirewallRequest;
use crate::gateway::kinds::Kind;
use crate::gateway::resolver::{PolicyReport, Resolver};
use crate::ingress::References;
use crate::settings::{Product, Settings};

/// A firewall, with the names of the policies that it was built for.
pub(in crate::gateway) type KnownFirewall = (String, Arc<Firewall>);

/// What the policies are merged for.
#[derive(Clone, Copy)]
pub(in crate::gateway) struct Subject<'a> {
    pub(in crate::gateway) gateway: &'a ObjectKey,
    pub(in crate::gateway) is_http: bool,
    /// The route and its host names, or `None` for a listener.
    pub(in crate::gateway) route: Option<(&'a ObjectKey, &'a [Host])>,
    /// The firewalls that ran before. One stays in use if its rules become invalid.
    pub(in crate::gateway) earlier: &'a [KnownFirewall],
}

pub(in crate::gateway) struct Guards {
    pub(in crate::gateway) settings: Settings,
    /// The address lists and the rates that later policies add to those of `settings`.
    pub(in crate::gateway) added: Vec<Settings>,
    /// The policy of another namespace than the route's that says which origins are allowed.
    pub(in crate::gateway) origins_set_by: Option<ObjectKey>,
    /// The policy whose rules count their requests together, if a filter names one that has limits.
    pub(in crate::gateway) shared_limits: Option<ObjectKey>,
    /// How many of the policies have a guard.
    pub(in crate::gateway) count: usize,
    /// Why every request is refused.
    pub(in crate::gateway) closed: Option<String>,
    pub(in crate::gateway) passwords: Option<Arc<Passwords>>,
    pub(in crate::gateway) firewall: Option<WafPolicy>,
    pub(in crate::gateway) has_read_timeout: bool,
    pub(in crate::gateway) policy_names: String,
}

/// The settings of a route that has no policy.
static BASE: LazyLock<Settings> = LazyLock::new(|| {
    let settings = Settings { written_for: Some(Product::Towline), ..Settings::default() };
    // The edge answers its own ACME challenges before any rule, and a route's owner could use an exempt path.
    settings.with_values(&[("https-redirect", "false"), ("auth-exempt-paths", "")])
});

fn report(
    resolver: &mut Resolver<'_>,
    layer: &Layer,
    gateway: &ObjectKey,
    problem: Option<(ConditionReason, &str)>,
) {
    resolver.report(PolicyReport {
        policy: (Kind::EdgePolicy, layer.policy.key.clone()),
        gateway: gateway.clone(),
        rejected: problem.map(|(reason, text)| reason.because(text)),
        unresolved: None,
    });
}

/// Returns the last layer that has a setting whose name begins with `start`.
fn last_with<'a>(layers: &'a [Layer], start: &str) -> Option<&'a Layer> {
    layers
        .iter()
        .rfind(|layer| layer.policy.assignments.iter().any(|one| one.name.starts_with(start)))
}

/// Reports a problem in the status of the policy that has a setting.
pub(in crate::gateway) fn report_about(
    resolver: &mut Resolver<'_>,
    layers: &[Layer],
    setting: &str,
    gateway: &ObjectKey,
    text: String,
) {
    if let Some(layer) = last_with(layers, setting) {
        report(resolver, layer, gateway, Some((Invalid, &text)));
    }
}

struct Merger<'a, 'r> {
    resolver: &'a mut Resolver<'r>,
    layers: &'a [Layer],
    subject: Subject<'a>,
    taken: Vec<(&'a Layer, &'a Assignment)>,
    added: Vec<Settings>,
    closed: Option<String>,
}

impl<'a> Merger<'a, '_> {
    fn note(&mut self, layer: Option<&Layer>, reason: ConditionReason, finding: &Finding) {
        if let Some(layer) = layer {
            report(self.resolver, layer, self.subject.gateway, Some((reason, &finding.message)));
        }
        if finding.closes {
            let place = layer.map(|layer| format!("the EdgePolicy {}: ", layer.policy.key));
            self.closed.get_or_insert(place.unwrap_or_default() + &finding.message);
        }
    }

    fn refuse(
        &mut self,
        layer: Option<&Layer>,
        reason: ConditionReason,
        text: String,
        closes: bool,
    ) {
        self.note(
            layer,
            reason,
            &Finding::new(crate::finding::Reason::InvalidSetting, text).closing(closes),
        );
    }

    /// Returns why a value cannot be applied over those of earlier layers.
    fn objection(
        &self,
        layer: &Layer,
        assignment: &Assignment,
    ) -> Option<(ConditionReason, String)> {
        let Assignment { field, name, value } = assignment;
        if field.group == Group::Acme && !matches!(layer.level.0, Kind::Gateway | Kind::ListenerSet)
        {
            return Some((
                Invalid,
                "works only on a Gateway or a ListenerSet, whose listeners have the certificates"
                    .to_owned(),
            ));
        }
        // What is set for a whole Gateway is meant for those of its listeners that it can apply to.
        let is_inherited = matches!(layer.level, (Kind::Gateway | Kind::ListenerSet, false));
        if !self.subject.is_http && !is_inherited && !field.works_on_streams() {
            return Some((Invalid, "works only for HTTP and gRPC".to_owned()));
        }
        self.taken.iter().find_map(|(earlier, theirs)| {
            let other = &earlier.policy.key;
            let text = if earlier.level == layer.level && theirs.name == *name && theirs.value != *value {
                format!("has another value in the EdgePolicy {other}, which comes first")
            } else if other.namespace != layer.policy.key.namespace && theirs.field.group.is_undone_by(assignment.group()) {
                format!("could weaken spec.{} of the EdgePolicy {other}, which is another namespace's guard; remove the field", theirs.field.name())
            } else {
                return None;
            };
            Some((Conflicted, text))
        })
    }

    /// Returns whether a value applies besides an earlier one, and not in its place. That holds for a list of
    /// clients, and for a rate under another namespace's limits.
    fn adds_up(&self, layer: &Layer, Assignment { name, field, .. }: &Assignment) -> bool {
        let mut earlier = self.taken.iter().filter(|(earlier, _)| earlier.level != layer.level);
        match &**name {
            "allow-list" | "deny-list" => false,
            _ if matches!(
                field.group,
                Group::Allow | Group::Deny | Group::Block | Group::Countries
            ) =>
            {
                earlier.any(|(_, theirs)| theirs.field.group == field.group)
            }
            _ if name.starts_with("requests-per-") || name == "rate-burst" => {
                let is_foreign =
                    |other: &Layer| other.policy.key.namespace != layer.policy.key.namespace;
                self.subject.is_http
                    && earlier.any(|(other, theirs)| {
                        is_foreign(other) && theirs.field.group.is_undone_by(field.group)
                    })
            }
            _ => false,
        }
    }

    fn add(&mut self, layer: &'a Layer) {
        let policy = &*layer.policy;
        report(self.resolver, layer, self.subject.gateway, None);
        if let Some(text) = &layer.dangling {
            return self.refuse(Some(layer), TargetNotFound, text.clone(), policy.limits_access());
        }
        policy.findings.iter().for_each(|finding| self.note(Some(layer), Invalid, finding));
        let (added, others): (Vec<_>, Vec<_>) =
            policy.assignments.iter().partition(|one| self.adds_up(layer, one));
        let added = Vec::from_iter(added.iter().map(|one| (&*one.name, &*one.value)));
        self.added.extend((!added.is_empty()).then(|| Settings::default().with_values(&added)));
        for assignment in others {
            match self.objection(layer, assignment) {
                None => self.taken.push((layer, assignment)),
                Some((reason, text)) => {
                    let text = format!("spec.{} {text}", assignment.field.name());
                    self.refuse(Some(layer), reason, text, assignment.limits_access());
                }
            }
        }
    }

    fn passwords(&mut self, settings: &Settings) -> Option<Arc<Passwords>> {
        let basic = Some(&settings.access.basic).filter(|basic| basic.is_on)?;
        let text = match &basic.secret {
            None => "basic auth needs spec.basicAuthSecret".to_owned(),
            Some(secret) => {
                self.resolver.depend_on("Secret", &secret.namespace, &secret.name);
                match self.resolver.cluster.passwords(secret) {
                    Ok(passwords) => return passwords,
                    Err(cause) => format!("the Secret {secret}: {cause}"),
                }
            }
        };
        let layer = last_with(self.layers, "basic-auth");
        if let Some(layer) = layer {
            self.resolver.report(PolicyReport {
                policy: (Kind::EdgePolicy, layer.policy.key.clone()),
                gateway: self.subject.gateway.clone(),
                rejected: None,
                unresolved: Some(Invalid.because(&text)),
            });
        }
        self.refuse(layer, Invalid, text, true);
        None
    }

    fn firewall(&mut self, settings: &Settings, policy_names: &str) -> Option<WafPolicy> {
        for key in &settings.access.firewall.config_maps {
            self.resolver.depend_on("ConfigMap", &key.namespace, &key.name);
        }
        let layer = last_with(self.layers, "firewall");
        let last_good = self.subject.earlier.iter().find(|(names, _)| names == policy_names);
        let (firewall, findings) = self.resolver.cluster.waf_policy(&FirewallRequest {
            namespace: &layer.map_or(self.subject.gateway, |layer| &layer.policy.key).namespace,
            host: None,
            settings,
            last_good: last_good.map(|(_, firewall)| firewall),
        });
        findings.iter().for_each(|finding| self.note(layer, Invalid, finding));
        firewall
    }

    /// Refuses an auth URL whose host is a variable, if a client or a route's owner could then choose the server.
    fn check_auth_url(&mut self, settings: &Settings) {
        let authority =
            settings.access.external.url.as_ref().and_then(|url| url.as_str().split('/').nth(2));
        let layer = last_with(self.layers, "auth-url");
        let is_fixed = self.subject.route.is_none_or(|(route, hosts)| {
            let is_own = layer.is_some_and(|layer| layer.policy.key.namespace == route.namespace);
            is_own && !hosts.is_empty() && hosts.iter().all(Host::is_exact)
        });
        if authority.is_some_and(|authority| authority.contains('$')) && !is_fixed {
            let text = "the host in spec.authUrl can be a variable only for a route of the policy's namespace whose hostnames are all exact";
            self.refuse(layer, Invalid, text.to_owned(), true);
        }
    }

    /// Closes a stream that inherits a guard which reads requests, since the stream would pass it unchecked.
    fn check_stream(&mut self, Settings { access, .. }: &Settings) {
        let firewall = &access.firewall;
        let has_rules = !firewall.config_maps.is_empty() || !firewall.snippets.is_empty();
        let guards = [
            ("basic-auth", "a password", access.basic.is_on),
            ("auth-url", "an auth server", access.external.url.is_some()),
            ("firewall", "the firewall", firewall.is_on.unwrap_or(has_rules)),
        ];
        for (setting, guard, _) in guards.into_iter().filter(|(.., is_on)| *is_on) {
            let text = format!(
                "{guard} cannot guard a TCP, UDP or TLS route, so those routes are closed; name the HTTP listeners in targetRefs with sectionName"
            );
            self.refuse(last_with(self.layers, setting), Invalid, text, true);
        }
    }

    /// Resolves the lists of all settings. A stream has no requests to match them with, and is closed by them.
    fn resolve_lists(&mut self, settings: &mut Settings) {
        let has_lists = |layer: &&Layer| {
            use Group::*;
            let groups = [Allow, Deny, Block, Countries, Dnsbl, CrowdSec, Challenge];
            layer.policy.assignments.iter().any(|one| groups.contains(&one.field.group))
        };
        let layer = self.layers.iter().rfind(has_lists).or(self.layers.last());
        let namespace = &layer.map_or(self.subject.gateway, |layer| &layer.policy.key).namespace;
        let mut findings = Vec::new();
        for added in self.added.iter_mut().filter(|_| settings.access.lists.are_optional) {
            added.access.lists.are_optional = true;
        }
        for settings in self.added.iter_mut().chain([settings]) {
            if self.subject.is_http {
                findings.extend(self.resolver.cluster.sources.resolve(namespace, settings));
            } else if self.subject.route.is_some() && settings.screens_clients() {
                let text = "only allowFrom and denyFrom can guard a TCP, UDP or TLS route, so those routes are closed; name the HTTP listeners in targetRefs with sectionName";
                findings
                    .push(Finding::new(crate::finding::Reason::InvalidSetting, text).closing(true));
            }
        }
        findings.iter().for_each(|finding| self.note(layer, Invalid, finding));
    }

    /// Returns the last policy that sets a field of this group, among those that `is_wanted` chooses.
    fn setter(&self, group: Group, is_wanted: impl Fn(&Layer) -> bool) -> Option<ObjectKey> {
        let sets =
            |layer: &&Layer| layer.policy.assignments.iter().any(|one| one.field.group == group);
        self.layers
            .iter()
            .filter(sets)
            .rfind(|layer| is_wanted(layer))
            .map(|layer| layer.policy.key.clone())
    }
}

impl Guards {
    pub(in crate::gateway) fn new(
        resolver: &mut Resolver<'_>,
        layers: &[Layer],
        subject: Subject<'_>,
    ) -> Self {
        let mut merger = Merger {
            resolver,
            layers,
            subject,
            taken: Vec::new(),
            added: Vec::new(),
            closed: None,
        };
        layers.iter().for_each(|layer| merger.add(layer));
        let values = Vec::from_iter(merger.taken.iter().map(|(_, one)| (&*one.name, &*one.value)));
        let dialect = values.iter().rfind(|(name, _)| *name == DIALECT);
        let dialect =
            DIALECTS.iter().find(|(known, _)| dialect.is_some_and(|(_, value)| value == known));
        let base =
            dialect.map_or_else(|| BASE.clone(), |(_, product)| BASE.clone().in_dialect(*product));
        let settings = base.with_values(&values);
        let has_read_timeout = values.iter().any(|(name, _)| *name == "read-timeout");
        let policy_names =
            Vec::from_iter(layers.iter().map(|layer| layer.policy.key.to_string())).join(" ");
        let mut guards = Self {
            settings,
            added: Vec::new(),
            origins_set_by: merger.setter(Group::Origins, |layer| {
                subject
                    .route
                    .is_some_and(|(route, _)| route.namespace != layer.policy.key.namespace)
            }),
            shared_limits: merger.setter(Group::Limits, |layer| layer.level.0 == Kind::EdgePolicy),
            count: layers.iter().filter(|layer| layer.policy.limits_access()).count(),
            closed: None,
            passwords: None,
            firewall: None,
            has_read_timeout,
            policy_names,
        };
        merger.resolve_lists(&mut guards.settings);
        if subject.is_http {
            guards.passwords = merger.passwords(&guards.settings);
            guards.firewall = merger.firewall(&guards.settings, &guards.policy_names);
            merger.check_auth_url(&guards.settings);
        } else if subject.route.is_some() {
            merger.check_stream(&guards.settings);
        }
        Self { closed: merger.closed, added: merger.added, ..guards }
    }

    pub(in crate::gateway) fn known_firewall(&self) -> Option<KnownFirewall> {
        Some((self.policy_names.clone(), self.firewall.as_ref()?.firewall.clone()))
    }
}
