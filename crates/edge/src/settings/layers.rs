//! The settings of one host of an Ingress: its own annotations over all that it inherits.

use http::header;
use towline_kube::ObjectKey;

use super::assignments::{Assignment, last};
use super::catalogue::{self, PROFILE, SNIPPETS};
use super::host_wide::follow_oldest;
use super::setter::Impact;
use super::{
    Annotations, BypassedGuards, NginxConfigMap, OwnGuards, Product, Settings, differences,
    labelled,
};
use crate::finding::{Finding, Reason};
use towline_proxy::Host;

/// The sources that an Ingress inherits settings from, from the weakest to the strongest.
#[derive(Clone, Copy, Default)]
pub(crate) struct Layers<'a> {
    pub(crate) nginx_configmap: Option<&'a NginxConfigMap>,
    /// The Ingresses of the settings namespace.
    pub(crate) defaults: &'a [&'a Annotations],
    /// The other Ingresses of the same namespace that have settings for the whole host.
    pub(crate) neighbours: &'a [(ObjectKey, Annotations)],
    /// Whether [`Settings::values`] is filled in.
    pub(crate) keeps_values: bool,
}

/// The settings by which BunkerWeb and ingress-nginx keep clients from a whole host.
const HOST_GUARDS: [&str; 6] = [
    "allow-from",
    "allow-list",
    "deny-from",
    "basic-auth-password",
    "mtls-secret",
    "tls-passthrough",
];

fn is_inherited(assignment: &&Assignment) -> bool {
    let is_snippet = SNIPPETS.iter().any(|(name, _)| *name == assignment.name);
    assignment.impact() != Impact::Own && !is_snippet && assignment.name != "tls-passthrough"
}

fn is_from(assignment: &Assignment, product: Product) -> bool {
    assignment.product == Some(product)
}

/// Returns whether a setting holds entries of a list whose name begins with one of `lists`.
fn is_list_of(name: &str, lists: &[&str]) -> bool {
    let kinds = ["from", "asns", "rdns", "user-agents", "paths", "countries", "community-lists"];
    let parts = name.trim_end_matches("-urls").split_once('-');
    parts.is_some_and(|(list, kind)| lists.contains(&list) && kinds.contains(&kind))
}

/// Returns whether BunkerWeb keeps clients from a whole host by this setting.
fn is_host_guard(name: &str) -> bool {
    HOST_GUARDS.contains(&name)
        || is_list_of(name, &["allow", "deny"])
        || name.starts_with(labelled::LOGINS)
        || name == "challenge"
}

/// Returns the guards that BunkerWeb's whitelist skips. A guard in another spelling still applies.
fn passed_by_whitelist(all: &[&Assignment]) -> BypassedGuards {
    let names = |test: fn(&str) -> bool| {
        let written = all.iter().filter(|assignment| !assignment.is_implied);
        Vec::from_iter(written.map(|assignment| &*assignment.name).filter(|name| test(name)))
    };
    let passes = |names: &[&str]| {
        names
            .iter()
            .filter_map(|name| last(all, name))
            .all(|assignment| is_from(assignment, Product::BunkerWeb))
    };
    let whitelist = names(|name| is_list_of(name, &["exempt"]));
    if whitelist.is_empty() || !passes(&whitelist) {
        return BypassedGuards::default();
    }
    BypassedGuards {
        lists: passes(&names(|name| is_list_of(name, &["allow", "deny"]))),
        methods: passes(&["methods"]),
        basic_auth: passes(&["basic-auth-secret", "basic-auth-password"])
            && passes(&names(|name| name.starts_with(labelled::LOGINS))),
        cors: passes(&["cors-refuse-others"]),
        firewall: true,
    }
}

fn apply<'a>(settings: &mut Settings, pairs: impl Iterator<Item = (&'a str, &'a str)>) {
    // Each value was validated when it was read.
    pairs.for_each(|(name, value)| _ = catalogue::apply(settings, name, value));
}

/// Gives a rate to rate limits that are on, if none of the settings with these names has.
fn default_rate<'a>(settings: &mut Settings, names: impl Iterator<Item = &'a str>) {
    let names = Vec::from_iter(names);
    let has_own = names.iter().any(|name| name.starts_with("requests-per-"));
    if settings.limits.has_rates && !has_own && !labelled::limits_only_some_paths(&names) {
        settings.limits.rates[0] = 2;
    }
}

impl Settings {
    /// Applies what a product does unasked.
    pub(crate) fn in_dialect(mut self, product: Product) -> Self {
        self.written_for = Some(product);
        if product == Product::Nginx {
            self.sticky.same_site = None;
        }
        if product != Product::Towline {
            self.headers.passes_underscores = Some(false);
        }
        self
    }

    /// Applies valid values by towline's own names, in order, and before them any profile that they name.
    pub(crate) fn with_values(mut self, values: &[(&str, &str)]) -> Self {
        let profile = values.iter().rfind(|(name, _)| *name == PROFILE);
        let profile = profile.and_then(|(_, value)| catalogue::profile(value).ok());
        apply(&mut self, profile.into_iter().flatten().chain(values).copied());
        default_rate(&mut self, values.iter().map(|(name, _)| *name));
        self
    }
}

impl Layers<'_> {
    /// Returns the assignments that an Ingress takes from its neighbours, and adds a finding for each
    /// setting on which the Ingress disagrees with them.
    fn host_wide<'a>(
        &'a self,
        own: &mut Vec<&'a Assignment>,
        host: &'a Host,
        findings: &mut Vec<Finding>,
    ) -> Vec<&'a Assignment> {
        let mut taken = Vec::new();
        for (key, annotations) in self.neighbours {
            let theirs = annotations.for_host(host).filter(|assignment| {
                assignment.is_host_wide && is_from(assignment, Product::BunkerWeb)
            });
            let theirs = Vec::from_iter(theirs.filter(|assignment| {
                is_inherited(assignment) || assignment.name == "backend-host"
            }));
            for other in theirs.iter().filter_map(|assignment| last(&theirs, &assignment.name)) {
                let Some(mine) = last(own, &other.name).filter(|mine| {
                    mine.is_host_wide && !catalogue::agree(&mine.name, &mine.value, &other.value)
                }) else {
                    continue;
                };
                let is_overruled = mine.impact() == Impact::Access && mine.is_off();
                let holder = if is_overruled { "that Ingress's guard" } else { "this value" };
                let text = format!(
                    "{} is for all of {host} in BunkerWeb, and the Ingress {key} gives it another value; {holder} holds here",
                    mine.key
                );
                findings.push(Finding::new(Reason::ConflictingSettings, text));
                own.retain(|assignment| !is_overruled || assignment.name != other.name);
            }
            taken.extend(theirs);
        }
        // One neighbour must not switch off another neighbour's guard either.
        let guards = taken
            .iter()
            .filter(|assignment| assignment.impact() == Impact::Access && !assignment.is_off());
        let guards = Vec::from_iter(guards.filter(|assignment| !assignment.is_implied).copied());
        let is_overruled = |assignment: &Assignment| {
            assignment.is_off()
                && assignment.host.is_none()
                && guards.iter().any(|guard| guard.name == assignment.name)
        };
        taken.retain(|assignment| !is_overruled(assignment));
        taken
    }

    /// Resolves the settings for one host. `written_for` is the product that the annotations or the
    /// class point to.
    pub(crate) fn settings(
        &self,
        annotations: &Annotations,
        written_for: Option<Product>,
        host: &Host,
    ) -> (Settings, Vec<Finding>) {
        let mut own = Vec::from_iter(annotations.for_host(host));
        let mut findings = follow_oldest(&mut own, annotations, self.neighbours, host);
        let host_wide = self.host_wide(&mut own, host, &mut findings);
        let written_for = written_for
            .or(self.nginx_configmap.map(|_| Product::Nginx))
            .or((!host_wide.is_empty()).then_some(Product::BunkerWeb));
        let is_for_nginx = written_for == Some(Product::Nginx);
        // ingress-nginx's built-in defaults are only for the Ingresses that were written for it.
        let of_configmap = (self.nginx_configmap.iter().flat_map(|map| &map.defaults.assignments))
            .filter(|assignment| is_for_nginx || !assignment.is_implied);
        let defaults = self.defaults.iter().flat_map(|layer| layer.for_host(host));
        let inherited = of_configmap.chain(defaults).filter(is_inherited);
        let all = Vec::from_iter(inherited.chain(host_wide).chain(own.iter().copied()));
        let own_guards = OwnGuards::of(&own, &all[..all.len() - own.len()]);

        let mut settings = written_for.into_iter().fold(Settings::default(), Settings::in_dialect);
        let profile =
            last(&all, PROFILE).and_then(|assignment| catalogue::profile(&assignment.value).ok());
        apply(&mut settings, profile.into_iter().flatten().copied());
        for is_implied in [true, false] {
            let given = all.iter().filter(|assignment| assignment.is_implied == is_implied);
            apply(&mut settings, given.map(|assignment| (&*assignment.name, &*assignment.value)));
        }
        default_rate(&mut settings, all.iter().map(|assignment| &*assignment.name));
        if self.keeps_values {
            let (implied, written): (Vec<&Assignment>, _) =
                all.iter().partition(|one| one.is_implied);
            let values = implied.into_iter().chain(written);
            settings.values = values.map(|one| (one.name.clone(), one.value.clone())).collect();
        }
        settings.own_guards = own_guards;
        if last(&own, "auth-snippet").is_some() && last(&own, "auth-url").is_none() {
            settings.access.external.has_lent_url = true;
        }
        // The global auth server is used whole, or not at all.
        if let Some(global) = self.nginx_configmap.and_then(|map| map.global_auth.as_ref())
            && settings.access.external.url.is_none()
            && !settings.access.skips_global_auth
        {
            settings.access.external = global.clone();
            settings.own_guards.auth_server = false;
        }
        settings.has_own_paths = own.iter().any(|assignment| {
            is_from(assignment, Product::Towline)
                && ["regex-paths", "rewrite"].contains(&&*assignment.name)
        });
        settings.guards_its_host = annotations.closes_all_of(host)
            || own.iter().any(|assignment| {
                assignment.is_host_wide && !assignment.is_off() && is_host_guard(&assignment.name)
            });
        let passes = passed_by_whitelist(&all);
        // Writing the default would copy the whole group for nothing.
        if passes != BypassedGuards::default() {
            settings.access.whitelist_passes = passes;
        }
        for (name, header) in [
            ("hsts", header::STRICT_TRANSPORT_SECURITY),
            ("referrer-policy", header::REFERRER_POLICY),
            ("content-type-options", header::X_CONTENT_TYPE_OPTIONS),
        ] {
            // The other two products replace these, and towline's own settings do not.
            if last(&all, name).is_some_and(|assignment| !is_from(assignment, Product::Towline)) {
                settings.headers.enforced.push(header);
            }
        }
        findings.extend(differences::find(&own, &all, &settings, annotations.closes(host)));
        (settings, findings)
    }
}
