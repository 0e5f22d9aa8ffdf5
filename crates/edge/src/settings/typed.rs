//! One annotation as it is typed: which setting it means, or why it means none.

use std::collections::BTreeMap;

use towline_api::closest;

use super::bunkerweb::{BUNKERWEB, is_for_one_path};
use super::catalogue::{self, BASIC_AUTH_SECRET, FIREWALL_RULES, REQUEST_HEADER, SETTINGS, Stake};
use super::nginx::{HOST_WIDE, NEVER_EMPTY, NGINX};
use super::nginx_configmap::CONFIGMAP;
use super::spelling::{Meaning, OFF, Spelling};
use super::value::items;
use super::{Product, Settings};
use crate::finding::{Finding, Reason};

pub(super) const OWN_PREFIX: &str = "towline.dev";
const OTHERS: [&Spelling; 2] = [&BUNKERWEB, &NGINX];
/// Google's controller began this one.
const ALLOW_HTTP: &str = "kubernetes.io/ingress.allow-http";
/// These speak to addons, not to the edge.
const ADDON_MARKS: [&str; 9] =
    ["addon", "nonce", "digest", "initial", "inputs", "owner", "prune", "recreate", "restart-on"];
/// A name that is nowhere near a known one is taken to limit access if it has one of these.
const GUARD_WORDS: [&str; 12] = [
    "firewall",
    "waf",
    "modsec",
    "owasp",
    "auth",
    "allowlist",
    "whitelist",
    "greylist",
    "denylist",
    "source-range",
    "mtls",
    "snippet",
];
/// A name this few edits from a known one is a slip for it.
const SLIP: usize = 2;

/// The right prefix for one that is right or nearly so.
fn prefix_like(prefix: &str) -> Option<&'static str> {
    let is_near = |known: &&str| {
        prefix == *known
            || prefix.len().abs_diff(known.len()) <= SLIP
                && strsim::osa_distance(prefix, known) <= SLIP
    };
    let near = [OWN_PREFIX, BUNKERWEB.prefix, NGINX.prefix].into_iter().find(is_near);
    let labels = Vec::from_iter(prefix.split('.'));
    near.or(match labels[..] {
        ["towline"] | ["towline", _] => Some(OWN_PREFIX),
        ["bunkerweb"] | ["bunkerweb", _] => Some(BUNKERWEB.prefix),
        ["ingress", "kubernetes", "io"] => Some(NGINX.prefix),
        _ => (prefix.contains("nginx")
            && labels.iter().any(|label| ["kubernetes", "k8s"].contains(label)))
        .then_some(NGINX.prefix),
    })
}

pub(crate) fn is_setting(key: &str) -> bool {
    key == ALLOW_HTTP
        || key.split_once('/').is_some_and(|(prefix, name)| {
            prefix_like(prefix).is_some() && !(prefix == OWN_PREFIX && ADDON_MARKS.contains(&name))
        })
}

pub(super) fn is_among(value: &str, known: &[&str]) -> bool {
    value.is_empty() || known.iter().any(|known| known.eq_ignore_ascii_case(value))
}

fn stake_of(meaning: Meaning) -> Stake {
    match meaning {
        Meaning::To(name) | Meaning::Implying(name, _) | Meaning::Via(name, _) => {
            catalogue::find(name).map_or(Stake::Behaviour, |(_, stake)| stake)
        }
        Meaning::Only(_, stake) | Meaning::Flag(_, stake) => stake,
        Meaning::Moot => Stake::Behaviour,
    }
}

fn names_under(prefix: &str) -> Vec<(&'static str, Meaning)> {
    match OTHERS.iter().find(|spelling| spelling.prefix == prefix) {
        Some(spelling) => spelling.all().collect(),
        None => SETTINGS.iter().map(|(name, ..)| (*name, Meaning::To(name))).collect(),
    }
}

/// One annotation.
pub(super) struct Typed<'a> {
    pub(super) key: &'a str,
    value: &'a str,
    pub(super) prefix: &'a str,
    /// BunkerWeb's `HOST_`, or empty.
    pub(super) lead: &'a str,
    name: &'a str,
    all: &'a BTreeMap<String, String>,
}

impl<'a> Typed<'a> {
    pub(super) fn new(key: &'a str, all: &'a BTreeMap<String, String>) -> Option<Self> {
        let (prefix, rest) = key.split_once('/')?;
        let is_host = |(first, name): &(&str, &str)| {
            prefix == BUNKERWEB.prefix
                && (first.contains('.')
                    || *first != first.to_uppercase() && *name == name.to_uppercase())
        };
        let (lead, name) = rest
            .split_at(rest.split_once('_').filter(is_host).map_or(0, |(host, _)| host.len() + 1));
        Some(Self { key, value: all.get(key)?.trim(), prefix, lead, name, all })
    }

    /// A key of ingress-nginx's ConfigMap.
    pub(super) fn of_configmap(key: &'a str, all: &'a BTreeMap<String, String>) -> Option<Self> {
        let value = all.get(key)?.trim();
        Some(Self { key, value, prefix: CONFIGMAP.prefix, lead: "", name: key, all })
    }

    /// None for the one annotation that every controller knows.
    pub(super) fn product(&self) -> Option<Product> {
        Some(match prefix_like(self.prefix) {
            _ if self.key == ALLOW_HTTP => return None,
            Some(OWN_PREFIX) => Product::Towline,
            Some(prefix) if prefix == BUNKERWEB.prefix => Product::BunkerWeb,
            _ => Product::Nginx,
        })
    }

    pub(super) fn is_for_the_whole_host(&self) -> bool {
        match self.product() {
            Some(Product::BunkerWeb) => !is_for_one_path(self.name),
            Some(Product::Nginx) => HOST_WIDE.contains(&self.name),
            Some(Product::Towline) | None => false,
        }
    }

    /// The setting that it mainly feeds.
    fn target(&self) -> Option<&str> {
        match self.meaning() {
            _ if self.prefix == OWN_PREFIX => Some(self.name),
            Ok(Meaning::To(name) | Meaning::Implying(name, _) | Meaning::Via(name, _)) => {
                Some(name)
            }
            _ => None,
        }
    }

    /// What stands in for a value that cannot be kept, where leaving it out would allow more.
    pub(super) fn safe_part(&self) -> Vec<(String, String)> {
        let is_sound = |name: &str, value: &str| {
            catalogue::apply(&mut Settings::default(), name, value).is_ok()
        };
        let removal = |name: String| is_sound(&name, "").then(|| (name, String::new()));
        match self.target() {
            // The default is every origin.
            Some(name @ "cors-origins") => {
                let sound = Vec::from_iter(items(self.value).filter(|origin| {
                    *origin != "*" && !origin.starts_with('^') && is_sound(name, origin)
                }));
                vec![(name.to_owned(), sound.join(","))]
            }
            // A client's own header must not reach the backend in place of the one that was to be set.
            Some(REQUEST_HEADER) => (self.value.split(';'))
                .filter_map(|item| item.split_whitespace().next())
                .filter_map(|name| {
                    removal(format!("{REQUEST_HEADER}{}", name.to_ascii_lowercase()))
                })
                .collect(),
            Some(name) if name.starts_with(REQUEST_HEADER) => {
                Vec::from_iter(removal(name.to_owned()))
            }
            _ => Vec::new(),
        }
    }

    fn spelling(&self) -> Option<&'static Spelling> {
        OTHERS.into_iter().chain([&CONFIGMAP]).find(|spelling| spelling.prefix == self.prefix)
    }

    pub(super) fn finding(&self, reason: Reason, stake: Stake, text: &str) -> Finding {
        Finding::new(reason, format!("{}{text}", self.key)).closing(stake == Stake::Access)
    }

    fn unsupported(&self, stake: Stake, more: &str) -> Finding {
        self.finding(Reason::UnsupportedSetting, stake, &format!(" is not supported{more}"))
    }

    fn meaning(&self) -> Result<Meaning, Finding> {
        let Some(spelling) = self.spelling() else { return Err(self.unknown()) };
        let numbered =
            self.name.rsplit_once('_').filter(|(_, number)| number.parse::<u16>().is_ok());
        match (
            spelling.meaning(self.name),
            numbered.and_then(|(stem, _)| Some((stem, spelling.meaning(stem)?))),
        ) {
            (Some(meaning), _)
            | (
                None,
                Some(
                    ("CUSTOM_HEADER", meaning) | (_, meaning @ (Meaning::Only(..) | Meaning::Moot)),
                ),
            ) => return Ok(meaning),
            (None, Some((_, meaning))) => {
                return Err(
                    self.unsupported(stake_of(meaning), ": give each path an Ingress of its own")
                );
            }
            (None, None) => {}
        }
        let family = spelling.families.iter().find(|(start, ..)| self.name.starts_with(start));
        let is_slip =
            spelling.all().any(|(known, _)| strsim::osa_distance(known, self.name) <= SLIP);
        let Some(&(_, switch, is_on_at_first, stake)) = family.filter(|_| !is_slip) else {
            return Err(self.unknown());
        };
        let given = [self.lead, ""]
            .iter()
            .find_map(|lead| self.all.get(&format!("{}/{lead}{switch}", self.prefix)));
        let is_on = given.map_or(is_on_at_first, |value| !is_among(value.trim(), OFF));
        Ok(if is_on { Meaning::Only(OFF, stake) } else { Meaning::Moot })
    }

    fn unknown(&self) -> Finding {
        let prefix = prefix_like(self.prefix).unwrap_or(OWN_PREFIX);
        let plain = |name: &str| name.to_lowercase().replace('_', "-");
        let typed = plain(self.name);
        let within = |prefix: &'static str, most: usize| {
            let scored = names_under(prefix)
                .into_iter()
                .map(|(name, meaning)| (strsim::osa_distance(&plain(name), &typed), name, meaning));
            let (_, name, meaning) =
                scored.filter(|(edits, ..)| *edits <= most).min_by_key(|(edits, ..)| *edits)?;
            Some((prefix, name, meaning))
        };
        let slip = within(prefix, SLIP).or_else(|| {
            [OWN_PREFIX, NGINX.prefix, BUNKERWEB.prefix]
                .into_iter()
                .find_map(|prefix| within(prefix, 0))
        });
        let nearest = slip.or_else(|| {
            let names = names_under(prefix);
            let name = closest(self.name, names.iter().map(|(name, _)| *name))?;
            names
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(name, meaning)| (prefix, *name, *meaning))
        });
        let is_guard = nearest.is_some_and(|(.., meaning)| stake_of(meaning) == Stake::Access)
            || slip.is_none() && GUARD_WORDS.iter().any(|word| typed.contains(word));
        let advice = nearest
            .map(|(prefix, name, _)| format!(" (did you mean {prefix}/{}{name}?)", self.lead))
            .unwrap_or_default();
        let stake =
            if is_guard && !is_among(self.value, OFF) { Stake::Access } else { Stake::Behaviour };
        self.finding(Reason::UnknownSetting, stake, &format!(" is not a setting{advice}"))
    }

    /// towline's names, each with its value and whether it is implied.
    pub(super) fn translate(&self) -> Result<Vec<(String, String, bool)>, Finding> {
        let written = |name: &str| (name.to_owned(), self.value.to_owned(), false);
        if self.key == ALLOW_HTTP {
            return Ok(vec![written("allow-http")]);
        }
        if self.prefix == OWN_PREFIX && catalogue::find(self.name).is_some() {
            return Ok(vec![written(self.name)]);
        }
        let meaning = self.meaning()?;
        let beside = |name: &str| {
            self.all.get(&format!("{}/{name}", self.prefix)).map_or("", |value| value.trim())
        };
        match meaning {
            _ if self.spelling().is_some_and(|its| (its.ignores)(self.name, &beside)) => {
                Ok(Vec::new())
            }
            _ if self.value.is_empty()
                && self.prefix == NGINX.prefix
                && NEVER_EMPTY.contains(&self.name) =>
            {
                let text =
                    " is empty, for which ingress-nginx answers 503: list addresses, or remove it";
                Err(self.finding(Reason::InvalidSetting, Stake::Access, text))
            }
            Meaning::To(name) => Ok(vec![written(name)]),
            Meaning::Implying(name, more) => {
                let more = more.iter().filter(|_| !is_among(self.value, OFF));
                Ok(more
                    .map(|(name, value)| ((*name).to_owned(), (*value).to_owned(), true))
                    .chain([written(name)])
                    .collect())
            }
            Meaning::Via(..) if self.value.is_empty() => Ok(Vec::new()),
            Meaning::Via(_, convert) => match convert(self.value) {
                Ok(pairs) => {
                    Ok(pairs.into_iter().map(|(name, value)| (name, value, false)).collect())
                }
                Err(cause) => Err(self.finding(
                    Reason::InvalidSetting,
                    stake_of(meaning),
                    &format!(": {cause}"),
                )),
            },
            Meaning::Only(known, _)
                if self.name == "LIMIT_REQ_URL" && !is_among(self.value, known) =>
            {
                let advice = ", so the rate holds for every path: give that path an Ingress of its own, with towline.dev/requests-per-minute";
                Err(self.unsupported(Stake::Behaviour, advice))
            }
            Meaning::Only(known, stake)
                if self.name.ends_with("-snippet") && !is_among(self.value, known) =>
            {
                let advice = ": towline cannot tell what it does, so remove it, and set headers by towline.dev/request-header.NAME or response-header.NAME";
                Err(self.unsupported(stake, advice))
            }
            Meaning::Only(_, stake)
                if self.name == "SECURITY_MODE" && self.value.eq_ignore_ascii_case("detect") =>
            {
                let advice = ": for the firewall alone, set towline.dev/firewall-mode to detect";
                Err(self.unsupported(stake, advice))
            }
            Meaning::Only(known, stake) if !is_among(self.value, known) => Err(self.unsupported(
                stake,
                &if known == OFF { String::new() } else { format!(", except as {:?}", known[0]) },
            )),
            Meaning::Flag(flag, stake) if !is_among(self.value, OFF) => {
                Err(self.unsupported(stake, &format!(" here: start the edge with {flag}")))
            }
            Meaning::Only(..) | Meaning::Flag(..) | Meaning::Moot => Ok(Vec::new()),
        }
    }

    /// The value as it is stored, if the setting takes it.
    pub(super) fn checked(
        &self,
        name: &str,
        value: String,
        namespace: &str,
    ) -> Result<String, Finding> {
        let stake = match name {
            // Under the other products, no request of such a route reached its backend.
            "redirect" if self.prefix != OWN_PREFIX => Stake::Access,
            _ => catalogue::find(name).map_or(Stake::Behaviour, |(_, stake)| stake),
        };
        let invalid =
            |cause: &str| self.finding(Reason::InvalidSetting, stake, &format!(": {cause}"));
        let in_namespace = |kind: &str, name: &str| match name.split_once('/') {
            None => Ok(format!("{namespace}/{name}")),
            Some((its, _)) if its == namespace => Ok(name.to_owned()),
            Some(_) => Err(invalid(&format!("the {kind} must be in the Ingress's own namespace"))),
        };
        let value = match name {
            BASIC_AUTH_SECRET => in_namespace("Secret", &value)?,
            FIREWALL_RULES => {
                let names = items(&value).map(|name| in_namespace("ConfigMap", name));
                names.collect::<Result<Vec<_>, _>>()?.join(",")
            }
            _ => value,
        };
        catalogue::apply(&mut Settings::default(), name, &value)
            .map_err(|cause| invalid(&cause))?;
        Ok(value)
    }
}
