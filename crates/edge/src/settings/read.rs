//! An Ingress's annotations as assignments to settings, and what is wrong with them.

use std::collections::BTreeMap;

use towline_api::closest;

use super::Settings;
use super::catalogue::{self, PROFILE, Stake};
use super::spelling::OFF;
use super::typed::{OWN_PREFIX, Typed, is_among, is_setting};
use crate::finding::{Finding, Reason};
use crate::host::Host;

#[derive(Debug, Clone)]
struct Assignment {
    /// The one host that it is for.
    host: Option<Host>,
    name: String,
    value: String,
    /// The annotation that it comes from.
    key: String,
    /// Brought along by another, and weaker than any that is written.
    is_implied: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Annotations {
    assignments: Vec<Assignment>,
    /// Each with the one host that it is about.
    findings: Vec<(Option<Host>, Finding)>,
}

impl Annotations {
    pub(crate) fn read(namespace: &str, all: &BTreeMap<String, String>) -> Self {
        let mut read = Self::default();
        let mut typed: Vec<_> = all
            .keys()
            .filter(|key| is_setting(key))
            .filter_map(|key| Typed::new(key, all))
            .collect();
        // Of two that disagree, the first holds.
        typed.sort_by_key(|typed| typed.prefix != OWN_PREFIX);
        for typed in &typed {
            let host = typed.lead.strip_suffix('_').map(|host| host.parse().unwrap_or_default());
            if let Err(finding) = read.add(typed, &host, namespace) {
                read.findings.push((host, finding));
            }
        }
        // A canary whose switch has a slip in it must not take all requests, as a main Ingress would.
        let has = |test: fn(&str) -> bool| read.assignments.iter().any(|one| test(&one.name));
        if !read.findings.is_empty()
            && has(|name| name.starts_with("canary-"))
            && !has(|name| name == "canary")
        {
            read.assignments.push(Assignment {
                host: None,
                name: "canary".to_owned(),
                value: "true".to_owned(),
                key: String::new(),
                is_implied: true,
            });
        }
        read.assignments.sort_by_cached_key(|one| {
            (one.host.is_some(), catalogue::find(&one.name).map(|(place, _)| place))
        });
        read
    }

    fn add(
        &mut self,
        typed: &Typed<'_>,
        host: &Option<Host>,
        namespace: &str,
    ) -> Result<(), Finding> {
        for (name, value, is_implied) in typed.translate()? {
            let value = typed.checked(&name, value, namespace)?;
            let rival = self.assignments.iter().find(|one| {
                let is_rival = !is_implied && !one.is_implied && one.host == *host;
                is_rival && one.name == name && !catalogue::agree(&name, &one.value, &value)
            });
            if let (Some(rival), Some((_, stake))) = (rival, catalogue::find(&name)) {
                let text = format!(" is not used: {} gives {name} another value", rival.key);
                return Err(typed.finding(Reason::ConflictingSettings, stake, &text));
            }
            let (host, key) = (host.clone(), typed.key.to_owned());
            self.assignments.push(Assignment { host, name, value, key, is_implied });
        }
        Ok(())
    }

    pub(crate) fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().map(|(_, finding)| finding)
    }

    pub(crate) fn closes(&self, host: &Host) -> bool {
        self.findings
            .iter()
            .any(|(its, finding)| finding.closes && its.as_ref().is_none_or(|its| its == host))
    }

    /// Findings on settings for a host that is none of `hosts`, which is a slip too.
    pub(crate) fn for_other_hosts(&self, hosts: &[Host]) -> Vec<Finding> {
        let stray = self
            .assignments
            .iter()
            .filter_map(|one| Some((one.host.as_ref().filter(|host| !hosts.contains(host))?, one)));
        let finding = |(host, one): (&Host, &Assignment)| {
            let near = closest(host.as_str(), hosts.iter().map(Host::as_str));
            let advice = near.map(|near| format!(" (did you mean {near}?)")).unwrap_or_default();
            let is_guard =
                catalogue::find(&one.name).is_some_and(|(_, stake)| stake == Stake::Access);
            Finding::new(
                Reason::UnknownSetting,
                format!(
                    "{} is set for {host}, which has no rule in this Ingress{advice}",
                    one.name
                ),
            )
            .closing(is_guard && !is_among(&one.value, OFF))
        };
        stray.filter(|(_, one)| !one.is_implied).map(finding).collect()
    }

    /// The settings for `host`, where these annotations have the last word over `defaults`.
    pub(crate) fn over(&self, defaults: &[&Self], host: &Host) -> Settings {
        let can_be_default = |one: &&Assignment| {
            catalogue::find(&one.name).is_some_and(|(_, stake)| stake != Stake::Own)
        };
        let inherited = defaults.iter().flat_map(|layer| &layer.assignments).filter(can_be_default);
        let all: Vec<_> = inherited
            .chain(&self.assignments)
            .filter(|one| one.host.as_ref().is_none_or(|its| its == host))
            .collect();
        let profile = all
            .iter()
            .rfind(|one| one.name == PROFILE)
            .and_then(|one| catalogue::profile(&one.value).ok());
        let given = |is_implied| {
            all.iter()
                .filter(move |one| one.is_implied == is_implied)
                .map(|one| (&*one.name, &*one.value))
        };
        let mut settings = Settings::default();
        for (name, value) in
            profile.into_iter().flatten().copied().chain(given(true)).chain(given(false))
        {
            // Each was checked when it was read.
            let _ = catalogue::apply(&mut settings, name, value);
        }
        if settings.limits.has_rates && !all.iter().any(|one| one.name.starts_with("requests-per-"))
        {
            settings.limits.rates[0] = 2;
        }
        settings
    }
}
