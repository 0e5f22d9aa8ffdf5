//! A namespace's own rules, from a ConfigMap or an annotation. They read no file.

use std::sync::{Arc, OnceLock};

use towline_kube::ObjectKey;
use towline_waf::{Diagnostics, RuleSet, RuleSetScope, RuleSources};

use crate::objects::ConfigMap;
use crate::settings::Snippet;
use towline_proxy::Host;

/// The paths at which ingress-nginx has CRS, and the ModSecurity settings that towline has built in.
const NGINX_CRS: &str = "/etc/nginx/owasp-modsecurity-crs/nginx-modsecurity.conf";
const NGINX_SETTINGS: &str = "/etc/nginx/modsecurity/modsecurity.conf";
/// BunkerWeb's types of ConfigMaps that hold rules, and whether those run after the installed ones.
pub(super) const KINDS: [(&str, bool); 4] = [
    ("modsec", true),
    ("modsec-crs", false),
    ("crs-plugins-before", false),
    ("crs-plugins-after", true),
];

/// The rules that run before the installed rules, and the rules that run after them.
pub(super) type Parts = Result<[Arc<RuleSet>; 2], Diagnostics>;

fn compile([before, after]: &[RuleSources; 2]) -> Parts {
    Ok([
        RuleSet::compile(before, RuleSetScope::Custom)?.into(),
        RuleSet::compile(after, RuleSetScope::Custom)?.into(),
    ])
}

pub(super) struct RuleConfigMap {
    pub(super) object: ConfigMap,
    parts: OnceLock<Parts>,
}

impl RuleConfigMap {
    /// Returns `None` if the ConfigMap neither holds rules nor is BunkerWeb's, and so need not be kept.
    pub(super) fn new(object: ConfigMap) -> Option<Self> {
        let map = Self { object, parts: OnceLock::new() };
        (!map.kind().is_empty() || map.object.keys().iter().any(|key| key.ends_with(".conf")))
            .then_some(map)
    }

    /// Returns BunkerWeb's `CONFIG_TYPE` annotation, which may be empty.
    pub(super) fn kind(&self) -> &str {
        self.object.metadata.annotations.kind.trim()
    }

    /// Returns whether `CONFIG_TYPE` marks the ConfigMap as rules. Those apply without an Ingress naming
    /// them.
    pub(super) fn is_marked(&self) -> bool {
        KINDS.iter().any(|(kind, _)| *kind == self.kind())
    }

    /// Returns whether BunkerWeb would use the ConfigMap for `host`, as rules or as anything else.
    pub(super) fn is_meant_for(&self, host: &Host) -> bool {
        let mut sites = self
            .object
            .metadata
            .annotations
            .site
            .split([' ', ','])
            .filter(|site| !site.is_empty())
            .peekable();
        !self.kind().is_empty()
            && (sites.peek().is_none()
                || sites.any(|site| site.eq_ignore_ascii_case(host.as_str())))
    }

    pub(super) fn parts(&self, key: &ObjectKey) -> Parts {
        let compiled = self.parts.get_or_init(|| {
            let object = &self.object;
            let mut sources = <[RuleSources; 2]>::default();
            let is_rules = |name: &&str| {
                name.ends_with(".conf") || self.is_marked() && !name.ends_with(".data")
            };
            let mut names = Vec::from_iter(object.keys().into_iter().filter(is_rules));
            names.sort_by_key(|name| name.to_ascii_lowercase());
            for name in names {
                let is_after = KINDS.contains(&(self.kind(), true)) || name.ends_with("after.conf");
                let place = format!("ConfigMap {}, {name}", key.name);
                // A value that is not text becomes an unknown directive, so that it is refused.
                let text = object.text(name).unwrap_or_else(|| char::REPLACEMENT_CHARACTER.into());
                sources[usize::from(is_after)].add(&place, &text, &|name| object.text(name));
            }
            compile(&sources)
        });
        compiled.clone()
    }
}

fn includes(line: &str, path: &str) -> bool {
    matches!(line.split_whitespace().collect::<Vec<_>>()[..],
        [word, named] if word.eq_ignore_ascii_case("Include") && named.trim_matches('"') == path)
}

impl Snippet {
    pub(super) fn asks_for_crs(&self) -> bool {
        self.0.lines().any(|line| includes(line, NGINX_CRS))
    }

    pub(super) fn parts(&self) -> Parts {
        // Both texts get every line break, so that the lines keep their numbers.
        let mut texts = [String::new(), String::new()];
        let mut is_after = false;
        for line in self.0.lines() {
            is_after |= includes(line, NGINX_CRS);
            if !includes(line, NGINX_CRS) && !includes(line, NGINX_SETTINGS) {
                texts[usize::from(is_after)] += line;
            }
            texts.iter_mut().for_each(|text| text.push('\n'));
        }
        compile(&texts.map(|text| {
            let mut sources = RuleSources::default();
            sources.add("the snippet", &text, &|_| None);
            sources
        }))
    }
}
