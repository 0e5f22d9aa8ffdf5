//! Reads the snippets of one Ingress on one host, and resolves the variables and the backends that they name.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use towline_kube::ObjectKey;
use towline_proxy::Backend;
use towline_proxy::filter::script_headers::ResponseEdit;
use towline_proxy::filter::template_headers::HeaderEdit;
use towline_proxy::script::Template;

use super::references::Lookup;
use crate::finding::{Finding, Reason};
use crate::objects::Port;
use crate::settings::snippet::{self, Block, Directives, ParsedSnippet, Pass, SnippetPlace};
use crate::settings::{Settings, Snippet};

/// The variables that ingress-nginx sets in each of its locations.
pub(super) const CONSTANTS: [&str; 7] = [
    "namespace",
    "ingress_name",
    "service_name",
    "service_port",
    "location_path",
    "proxy_upstream_name",
    "proxy_host",
];

/// The snippets that one Ingress has had parsed, which its hosts share.
pub(super) type SnippetCache = Vec<(Snippet, SnippetPlace, Rc<ParsedSnippet>)>;

/// The snippets of one Ingress on one host.
#[derive(Default)]
pub(super) struct Snippets {
    pub(super) server: Option<Block>,
    pub(super) location: Block,
    /// Whether the rules need a script, for a snippet or for a setting that has variables.
    pub(super) is_scripted: bool,
    /// The [`CONSTANTS`] that anything reads.
    pub(super) constants: Vec<&'static str>,
    pub(super) backends: HashMap<Pass, Arc<Backend>>,
}

/// Returns the Service that `proxy_pass` or `$proxy_upstream_name` names, if it is in `namespace`.
fn service_of(pass: &Pass, namespace: &str) -> Option<(String, Port)> {
    let port = |text: &str| match text.parse() {
        Ok(number) => Port { number, ..Port::default() },
        Err(_) => Port { name: text.to_owned(), ..Port::default() },
    };
    let (name, port) = match pass.protocol {
        None => {
            let name =
                pass.name.replace("${namespace}", namespace).replace("$namespace", namespace);
            let (name, number) =
                name.strip_prefix(namespace)?.strip_prefix('-')?.rsplit_once('-')?;
            (name.to_owned(), port(number))
        }
        Some(protocol) => {
            let usual = if protocol.is_tls { "443" } else { "80" };
            let (host, number) = pass.name.split_once(':').unwrap_or((&pass.name, usual));
            match Vec::from_iter(host.split('.'))[..] {
                [name] if name != "localhost" => (name.to_owned(), port(number)),
                [name, own] | [name, own, "svc", ..] if own == namespace => {
                    (name.to_owned(), port(number))
                }
                _ => return None,
            }
        }
    };
    name.parse::<towline_api::ObjectName>().is_ok().then_some((name, port))
}

/// Returns the templates in settings, each with its setting's name.
fn templates(settings: &Settings) -> Vec<(&'static str, Template)> {
    let Settings { proxying, access, .. } = settings;
    let rewrite = settings.rewrite.as_ref().filter(|_| proxying.has_scripted_rewrite);
    let all = [
        ("rewrite-target", rewrite.and_then(|text| Template::parse(text).ok())),
        ("upstream-vhost", proxying.host_template.clone()),
        ("x-forwarded-prefix", proxying.prefix_template.clone()),
        ("upstream-hash-by", proxying.hash_key.clone()),
        ("mirror-target", proxying.mirror.as_ref().and_then(|url| url.target.clone())),
        ("auth-request-redirect", access.external.request_redirect.clone()),
        ("auth-cache-key", access.external.cache_key.clone()),
    ];
    all.into_iter().filter_map(|(name, template)| Some((name, template?))).collect()
}

struct Linker<'a, 'l> {
    lookup: &'a mut Lookup<'l>,
    cache: &'a mut SnippetCache,
    defined: BTreeSet<String>,
    /// Each variable that is read, with the place that a finding names.
    used: Vec<(String, String)>,
    backends: HashMap<Pass, Arc<Backend>>,
}

impl Linker<'_, '_> {
    fn read(&mut self, name: &str, text: &Option<Snippet>, place: SnippetPlace) -> Option<Block> {
        let text = text.as_ref()?;
        let cached = self.cache.iter().find(|(known, own, _)| known == text && *own == place);
        let parsed = match cached {
            Some((.., parsed)) => parsed.clone(),
            None => {
                // The snippet was validated when it was read.
                let parsed = Rc::new(snippet::parse(&text.0, place).ok()?);
                self.cache.push((text.clone(), place, parsed.clone()));
                parsed
            }
        };
        self.defined.extend(parsed.defined.iter().cloned());
        let place = |line| format!("{name}: line {line}");
        self.used
            .extend(parsed.used.iter().map(|(variable, line)| (variable.clone(), place(*line))));
        for pass in &parsed.passes {
            let namespace = self.lookup.namespace;
            let Some((service, port)) = service_of(pass, namespace) else {
                let text = format!(
                    "{}: a snippet can pass only to a Service of the namespace {namespace}; for any other host, make an ExternalName Service",
                    place(pass.line)
                );
                self.lookup.close(Reason::InvalidSetting, text);
                continue;
            };
            self.backends.insert(
                pass.clone(),
                self.lookup.backend(ObjectKey::new(namespace, &service), port),
            );
        }
        Some(parsed.block.clone())
    }

    fn note(&mut self, setting: &str, template: &Template) {
        self.used
            .extend(template.own_variables().map(|name| (name.to_owned(), setting.to_owned())));
    }

    /// Returns the directives that the settings' Secrets, ConfigMaps and auth snippet stand for.
    fn of_settings(&mut self, settings: &Settings) -> Directives {
        let external = &settings.access.external;
        let mut directives =
            Directives { client_cas: self.lookup.client_cas(settings), ..Directives::NONE };
        for (name, value) in
            self.lookup.headers("response-headers-from", &settings.proxying.response_header_map)
        {
            let edit = HeaderEdit::replace(name, Template::literal(&value));
            directives.response_edits.push(ResponseEdit {
                edit,
                statuses: Vec::new(),
                types: Vec::new(),
            });
        }
        if external.url.is_none() {
            return directives;
        }
        let redirect = http::HeaderName::from_static("x-auth-request-redirect");
        let mut edits = Vec::from_iter(
            external.request_redirect.clone().map(|it| HeaderEdit::replace(redirect, it)),
        );
        for (name, value) in self.lookup.headers("auth-headers-from", &external.header_map) {
            let template = Template::parse(&value).unwrap_or_else(|_| Template::literal(&value));
            self.note("auth-proxy-set-headers", &template);
            edits.push(HeaderEdit::replace(name, template));
        }
        if let Some(block) = self.read("auth-snippet", &external.snippet, SnippetPlace::Auth) {
            edits.extend(block.directives.request_edits.iter().flatten().cloned());
            directives.auth_statements = Some(block.statements());
        }
        let has_statements = directives.auth_statements.as_ref().is_some_and(|all| !all.is_empty());
        if (has_statements || external.snippet.is_some() && !edits.is_empty())
            && external.has_lent_url
        {
            let text = "auth-snippet cannot change what the auth server of the defaults is asked; give the Ingress its own auth-url";
            self.lookup.close(Reason::InvalidSetting, text.to_owned());
        }
        Directives { auth_edits: Some(edits).filter(|all| !all.is_empty()), ..directives }
    }
}

/// Reads the snippets. Also returns the directives that `settings` stand for, and those that the settings
/// outside the Ingress's paths do.
pub(super) fn link(
    lookup: &mut Lookup<'_>,
    cache: &mut SnippetCache,
    settings: &Settings,
    outside_paths: Option<&Settings>,
) -> (Snippets, Directives, Directives) {
    let proxying = &settings.proxying;
    let mut linker = Linker {
        lookup,
        cache,
        defined: BTreeSet::new(),
        used: Vec::new(),
        backends: HashMap::new(),
    };
    let server = linker.read("server-snippet", &proxying.server_snippet, SnippetPlace::Server);
    let location =
        linker.read("configuration-snippet", &proxying.location_snippet, SnippetPlace::Location);
    let linked = linker.of_settings(settings);
    let linked_outside =
        outside_paths.map(|outside| linker.of_settings(outside)).unwrap_or_default();
    let templates = templates(settings);
    templates.iter().for_each(|(name, template)| linker.note(name, template));

    let Linker { lookup, defined, used, backends, .. } = linker;
    let is_unknown = |name: &String| !defined.contains(name) && !CONSTANTS.contains(&&**name);
    for (name, place) in used.iter().filter(|(name, _)| is_unknown(name)) {
        let text =
            format!("{place}: ${name} is not a variable that the edge has, and no snippet sets it");
        let is_guard =
            !["upstream-hash-by", "mirror-target", "x-forwarded-prefix"].contains(&&**place);
        lookup.findings.push(Finding::new(Reason::InvalidSetting, text).closing(is_guard));
    }
    let has_error_pages = !proxying.error_statuses.is_empty();
    let constants = CONSTANTS.into_iter().filter(|constant| {
        has_error_pages
            || proxying.error_backend.is_some()
            || used.iter().any(|(name, _)| name == constant)
    });
    let constants = Vec::from_iter(constants);
    let has_snippet = server.is_some() || location.is_some();
    let is_scripted = has_snippet
        || !constants.is_empty()
        || proxying.has_scripted_rewrite
        || proxying.prefix_template.is_some();
    (
        Snippets {
            server,
            location: location.unwrap_or_default(),
            is_scripted,
            constants,
            backends,
        },
        linked,
        linked_outside,
    )
}
