//! One annotation as it is typed: which setting it means, or why it means none.

use std::collections::BTreeMap;

use towline_api::closest_match;

use super::bunkerweb::{BUNKERWEB, is_for_one_path};
use super::catalogue::{self, REQUEST_HEADER, SETTINGS, host_group};
use super::challenge::CAPTCHAS;
use super::configmap_keys::CONFIGMAP;
use super::dialect::{Dialect, Mapping, OFF};
use super::labelled::PATH_REDIRECTS;
use super::nginx::{NEVER_EMPTY, NGINX};
use super::numbered;
use super::setter::Impact;
use super::value::items;
use super::{Product, Settings};
use crate::finding::{Finding, Reason};

pub(super) const OWN_PREFIX: &str = "towline.dev";
const OTHERS: [&Dialect; 2] = [&BUNKERWEB, &NGINX];
/// The one annotation without a product's prefix. It comes from Google's controller.
const ALLOW_HTTP: &str = "kubernetes.io/ingress.allow-http";
/// The annotations under `towline.dev/` that are for addons, not for the edge.
const ADDON_ANNOTATIONS: [&str; 9] =
    ["addon", "nonce", "digest", "initial", "inputs", "owner", "prune", "recreate", "restart-on"];
/// An unknown name that resembles no known name is assumed to limit access if it contains one of these.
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
/// A name within this many edits of a known name counts as a typo of that name.
const MAX_TYPO_EDITS: usize = 2;

/// Returns the known prefix that `prefix` equals or resembles.
fn prefix_like(prefix: &str) -> Option<&'static str> {
    let is_near = |known: &&str| {
        prefix == *known
            || prefix.len().abs_diff(known.len()) <= MAX_TYPO_EDITS
                && strsim::osa_distance(prefix, known) <= MAX_TYPO_EDITS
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
            prefix_like(prefix).is_some()
                && !(prefix == OWN_PREFIX && ADDON_ANNOTATIONS.contains(&name))
        })
}

pub(super) fn is_among(value: &str, known: &[&str]) -> bool {
    value.is_empty() || known.iter().any(|known| known.eq_ignore_ascii_case(value))
}

fn impact_of(mapping: Mapping) -> Impact {
    match mapping {
        Mapping::To(name) | Mapping::Implying(name, _) | Mapping::Via(name, _) => {
            catalogue::find(name).map_or(Impact::Behaviour, |(_, impact)| impact)
        }
        Mapping::Only(_, impact) | Mapping::Flag(_, impact) => impact,
        Mapping::Irrelevant => Impact::Behaviour,
    }
}

fn names_under(prefix: &str) -> Vec<(&'static str, Mapping)> {
    match OTHERS.iter().find(|dialect| dialect.prefix == prefix) {
        Some(dialect) => dialect.all().collect(),
        None => SETTINGS.iter().map(|(name, ..)| (*name, Mapping::To(name))).collect(),
    }
}

/// Each of towline's names with its value and whether it is implied, or why there are none.
type Translated = Result<Vec<(String, String, bool)>, Finding>;

/// One annotation.
pub(super) struct RawAnnotation<'a> {
    pub(super) key: &'a str,
    value: &'a str,
    pub(super) prefix: &'a str,
    /// The `HOST_` before a name in BunkerWeb's spelling, or empty.
    pub(super) host_prefix: &'a str,
    name: &'a str,
    all: &'a BTreeMap<String, String>,
}

impl<'a> RawAnnotation<'a> {
    pub(super) fn new(key: &'a str, all: &'a BTreeMap<String, String>) -> Option<Self> {
        let (prefix, rest) = key.split_once('/')?;
        let is_host = |(first, name): &(&str, &str)| {
            prefix == BUNKERWEB.prefix
                && (first.contains('.')
                    || *first != first.to_uppercase() && *name == name.to_uppercase())
        };
        let (host_prefix, name) = rest
            .split_at(rest.split_once('_').filter(is_host).map_or(0, |(host, _)| host.len() + 1));
        // An error names a snippet's line, so its leading lines stay.
        let value = all.get(key)?.trim_end();
        let is_snippet =
            ["server-snippet", "configuration-snippet", "auth-snippet"].contains(&name);
        let value = if is_snippet { value } else { value.trim_start() };
        Some(Self { key, value, prefix, host_prefix, name, all })
    }

    /// Wraps a key of ingress-nginx's ConfigMap.
    pub(super) fn of_configmap(key: &'a str, all: &'a BTreeMap<String, String>) -> Option<Self> {
        let value = all.get(key)?.trim();
        Some(Self { key, value, prefix: CONFIGMAP.prefix, host_prefix: "", name: key, all })
    }

    /// Returns the product whose spelling this is, or `None` for the annotation that every controller
    /// knows.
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
            Some(Product::Nginx | Product::Towline) => {
                self.target().is_some_and(|name| host_group(name).is_some())
            }
            None => false,
        }
    }

    /// Returns the setting that the annotation mainly feeds.
    fn target(&self) -> Option<&str> {
        match self.mapping() {
            _ if self.prefix == OWN_PREFIX => Some(self.name),
            Ok(Mapping::To(name) | Mapping::Implying(name, _) | Mapping::Via(name, _)) => {
                Some(name)
            }
            _ => None,
        }
    }

    /// Returns the assignments that replace an invalid value, where dropping the value would allow more.
    pub(super) fn safe_part(&self) -> Vec<(String, String)> {
        let is_valid = |name: &str, value: &str| {
            catalogue::apply(&mut Settings::default(), name, value).is_ok()
        };
        let removal = |name: String| is_valid(&name, "").then(|| (name, String::new()));
        match self.target() {
            // The default is every origin.
            Some(name @ "cors-origins") => {
                let valid = Vec::from_iter(items(self.value).filter(|origin| {
                    *origin != "*" && !origin.starts_with('^') && is_valid(name, origin)
                }));
                vec![(name.to_owned(), valid.join(","))]
            }
            Some(name @ "challenge") if is_among(self.value, CAPTCHAS) => {
                vec![(name.to_owned(), "proof-of-work".to_owned())]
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

    /// Translates one of BunkerWeb's settings that may have a number. See [`numbered::translate`].
    fn translate_numbered(&self) -> Option<Translated> {
        let written = |name: &str| {
            let key = |host_prefix| format!("{}/{host_prefix}{name}", BUNKERWEB.prefix);
            let found =
                [self.host_prefix, ""].into_iter().find_map(|host| self.all.get(&key(host)));
            found.map_or("", |value| value.trim())
        };
        let (setting, pairs) = numbered::translate(self.name, &written)?;
        let impact = impact_of(Mapping::To(setting));
        let pairs =
            pairs.map(|all| all.into_iter().map(|(name, value)| (name, value, false)).collect());
        Some(
            pairs.map_err(|cause| {
                self.finding(Reason::InvalidSetting, impact, &format!(": {cause}"))
            }),
        )
    }

    fn dialect(&self) -> Option<&'static Dialect> {
        OTHERS.into_iter().chain([&CONFIGMAP]).find(|dialect| dialect.prefix == self.prefix)
    }

    pub(super) fn finding(&self, reason: Reason, impact: Impact, text: &str) -> Finding {
        Finding::new(reason, format!("{}{text}", self.key)).closing(impact == Impact::Access)
    }

    fn unsupported(&self, impact: Impact, more: &str) -> Finding {
        self.finding(Reason::UnsupportedSetting, impact, &format!(" is not supported{more}"))
    }

    fn mapping(&self) -> Result<Mapping, Finding> {
        let Some(dialect) = self.dialect() else { return Err(self.unknown()) };
        let numbered =
            self.name.rsplit_once('_').filter(|(_, number)| number.parse::<u16>().is_ok());
        match (
            dialect.mapping(self.name),
            numbered.and_then(|(stem, _)| Some((stem, dialect.mapping(stem)?))),
        ) {
            (Some(mapping), _)
            | (
                None,
                Some(
                    ("CUSTOM_HEADER", mapping)
                    | (_, mapping @ (Mapping::Only(..) | Mapping::Flag(..) | Mapping::Irrelevant)),
                ),
            ) => return Ok(mapping),
            (None, Some((_, mapping))) => {
                return Err(
                    self.unsupported(impact_of(mapping), ": give each path an Ingress of its own")
                );
            }
            (None, None) => {}
        }
        let family = dialect.families.iter().find(|(start, ..)| self.name.starts_with(start));
        let is_typo = dialect
            .all()
            .any(|(known, _)| strsim::osa_distance(known, self.name) <= MAX_TYPO_EDITS);
        let Some(&(_, switch, is_on_at_first, impact)) = family.filter(|_| !is_typo) else {
            return Err(self.unknown());
        };
        let given = [self.host_prefix, ""].iter().find_map(|host_prefix| {
            self.all.get(&format!("{}/{host_prefix}{switch}", self.prefix))
        });
        let is_on = given.map_or(is_on_at_first, |value| !is_among(value.trim(), OFF));
        Ok(if is_on { Mapping::Only(OFF, impact) } else { Mapping::Irrelevant })
    }

    fn unknown(&self) -> Finding {
        let prefix = prefix_like(self.prefix).unwrap_or(OWN_PREFIX);
        let plain = |name: &str| name.to_lowercase().replace('_', "-");
        let raw = plain(self.name);
        let within = |prefix: &'static str, max_edits: usize| {
            let scored = names_under(prefix)
                .into_iter()
                .map(|(name, mapping)| (strsim::osa_distance(&plain(name), &raw), name, mapping));
            let (_, name, mapping) = scored
                .filter(|(edits, ..)| *edits <= max_edits)
                .min_by_key(|(edits, ..)| *edits)?;
            Some((prefix, name, mapping))
        };
        let typo = within(prefix, MAX_TYPO_EDITS).or_else(|| {
            [OWN_PREFIX, NGINX.prefix, BUNKERWEB.prefix]
                .into_iter()
                .find_map(|prefix| within(prefix, 0))
        });
        let nearest = typo.or_else(|| {
            let names = names_under(prefix);
            // nginx's directive has this name, and the nearest annotation means something else.
            let typed =
                if self.name == "client-max-body-size" { "proxy-body-size" } else { self.name };
            let name = closest_match(typed, names.iter().map(|(name, _)| *name))?;
            names
                .iter()
                .find(|(known, _)| *known == name)
                .map(|(name, mapping)| (prefix, *name, *mapping))
        });
        let is_guard = nearest.is_some_and(|(.., mapping)| impact_of(mapping) == Impact::Access)
            || typo.is_none() && GUARD_WORDS.iter().any(|word| raw.contains(word));
        let advice = nearest
            .map(|(prefix, name, _)| {
                format!(" (did you mean {prefix}/{}{name}?)", self.host_prefix)
            })
            .unwrap_or_default();
        let impact =
            if is_guard && !is_among(self.value, OFF) { Impact::Access } else { Impact::Behaviour };
        self.finding(Reason::UnknownSetting, impact, &format!(" is not a setting{advice}"))
    }

    /// Returns whether this is a spelling that ingress-nginx ignores, beside the right one with the same
    /// value. Charts write both, to suit several controllers.
    fn repeats_another(&self) -> bool {
        let right = match (self.prefix, self.name) {
            ("ingress.kubernetes.io", name) => name,
            (prefix, "client-max-body-size") if prefix == NGINX.prefix => "proxy-body-size",
            _ => return false,
        };
        let other = self.all.get(&format!("{}/{right}", NGINX.prefix));
        other.is_some_and(|value| value.trim() == self.value)
    }

    /// Translates the annotation into towline's settings: each name, its value, and whether it is
    /// implied.
    pub(super) fn translate(&self) -> Result<Vec<(String, String, bool)>, Finding> {
        let written = |name: &str| (name.to_owned(), self.value.to_owned(), false);
        if self.key == ALLOW_HTTP {
            return Ok(vec![written("allow-http")]);
        }
        if self.prefix == OWN_PREFIX && catalogue::find(self.name).is_some() {
            return Ok(vec![written(self.name)]);
        }
        if self.repeats_another() {
            return Ok(Vec::new());
        }
        if self.prefix == BUNKERWEB.prefix
            && let Some(translated) = self.translate_numbered()
        {
            return translated;
        }
        let mapping = self.mapping()?;
        let beside = |name: &str| {
            self.all.get(&format!("{}/{name}", self.prefix)).map_or("", |value| value.trim())
        };
        match mapping {
            _ if self.dialect().is_some_and(|other| (other.ignores)(self.name, &beside)) => {
                Ok(Vec::new())
            }
            _ if self.value.is_empty()
                && self.prefix == NGINX.prefix
                && NEVER_EMPTY.contains(&self.name) =>
            {
                let text =
                    " is empty, for which ingress-nginx answers 503: list addresses, or remove it";
                Err(self.finding(Reason::InvalidSetting, Impact::Access, text))
            }
            Mapping::To(name) => Ok(vec![written(name)]),
            Mapping::Implying(name, more) => {
                let more = more.iter().filter(|_| !is_among(self.value, OFF));
                Ok(more
                    .map(|(name, value)| ((*name).to_owned(), (*value).to_owned(), true))
                    .chain([written(name)])
                    .collect())
            }
            Mapping::Via(..) if self.value.is_empty() => Ok(Vec::new()),
            Mapping::Via("challenge", _) if is_among(self.value, CAPTCHAS) => {
                let advice = " as a CAPTCHA, which needs a person or an outside service; clients get a proof of work instead, as with javascript";
                Err(self.unsupported(Impact::Behaviour, advice))
            }
            Mapping::Via(_, convert) => match convert(self.value) {
                Ok(pairs) => {
                    Ok(pairs.into_iter().map(|(name, value)| (name, value, false)).collect())
                }
                Err(cause) => Err(self.finding(
                    Reason::InvalidSetting,
                    impact_of(mapping),
                    &format!(": {cause}"),
                )),
            },
            Mapping::Only(known, impact)
                if self.name == "stream-snippet" && !is_among(self.value, known) =>
            {
                Err(self.unsupported(
                    impact,
                    ": relay the port by --tcp-services-configmap, or by a TCPRoute",
                ))
            }
            Mapping::Only(_, impact)
                if self.name == "SECURITY_MODE" && self.value.eq_ignore_ascii_case("detect") =>
            {
                let advice = ": for the firewall alone, set towline.dev/firewall-mode to detect";
                Err(self.unsupported(impact, advice))
            }
            Mapping::Only(known, impact) if !is_among(self.value, known) => Err(self.unsupported(
                impact,
                &if known == OFF { String::new() } else { format!(", except as {:?}", known[0]) },
            )),
            Mapping::Flag(flag, impact) if !is_among(self.value, OFF) => {
                Err(self.unsupported(impact, &format!(" here: start the edge with {flag}")))
            }
            Mapping::Only(..) | Mapping::Flag(..) | Mapping::Irrelevant => Ok(Vec::new()),
        }
    }

    /// Validates a value for the setting `name`, and returns it in the form in which it is stored.
    pub(super) fn checked(
        &self,
        name: &str,
        value: String,
        namespace: &str,
    ) -> Result<String, Finding> {
        let impact = match name {
            // Under the other products, no request of such a route reached its backend.
            "redirect" if self.prefix != OWN_PREFIX => Impact::Access,
            _ if name.starts_with(PATH_REDIRECTS) && self.prefix != OWN_PREFIX => Impact::Access,
            _ => catalogue::find(name).map_or(Impact::Behaviour, |(_, impact)| impact),
        };
        catalogue::check_annotation(name, value, namespace)
            .map_err(|cause| self.finding(Reason::InvalidSetting, impact, &format!(": {cause}")))
    }
}
