//! The settings and the directives that hold in one block, and how an inner block inherits them.

use http::header;
use towline_proxy::filter::template_headers::{EditMode, HeaderEdit};
use towline_proxy::script::Template;

use crate::settings::snippet::Directives;
use crate::settings::{AddressList, Settings};

/// The headers that ingress-nginx sets in each of its locations. A snippet's value for one of them is sent
/// after that value, and not in its place.
const SET_BY_INGRESS_NGINX: [&str; 10] = [
    "x-request-id",
    "x-real-ip",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-forwarded-proto",
    "x-forwarded-scheme",
    "x-scheme",
    "x-original-forwarded-for",
    "x-original-forwarded-host",
];

#[derive(Clone)]
pub(super) struct Scope {
    pub(super) settings: Settings,
    pub(super) directives: Directives,
}

fn set<T: Clone>(place: &mut T, value: &Option<T>) {
    if let Some(value) = value {
        place.clone_from(value);
    }
}

/// Writes the directives that mean the same as settings into `settings`.
fn apply(directives: &Directives, settings: &mut Settings) {
    let upstream = &mut settings.upstream;
    set(&mut upstream.connect_timeout, &directives.connect_timeout);
    set(&mut upstream.read_timeout, &directives.read_timeout);
    set(&mut upstream.send_timeout, &directives.send_timeout);
    upstream.tries = directives.tries.or(upstream.tries);
    upstream.tls_name = directives.tls_name.clone().or(upstream.tls_name.take());
    if directives.request_edits.iter().flatten().any(|edit| edit.name() == Some(&header::HOST)) {
        // The name that the backend gets by SNI stays what it was.
        let host = upstream.host.take();
        upstream.tls_name = upstream.tls_name.take().or(host);
    }
    settings.max_body_bytes = directives.max_body_bytes.or(settings.max_body_bytes);
    set(&mut settings.client_timeout, &directives.client_timeout);
    set(&mut settings.is_logged, &directives.is_logged);
    let proxying = &mut settings.proxying;
    set(&mut proxying.rate, &directives.rate);
    set(&mut proxying.rate_after, &directives.rate_after);
    set(
        &mut proxying.has_relative_redirects,
        &directives.has_absolute_redirects.map(|is_on| !is_on),
    );
    let compression = &mut settings.compression;
    set(&mut compression.is_on, &directives.compresses);
    set(&mut compression.types, &directives.compression_types);
    set(&mut compression.level, &directives.compression_level);
    set(&mut compression.min_bytes, &directives.compression_min_bytes);

    // A snippet switches off only what its own Ingress has switched on.
    let own = settings.own_guards;
    let access = &mut settings.access;
    access.basic.is_on &= directives.skips_basic_auth.is_none() || !own.basic_auth;
    access.external.url.take_if(|_| directives.skips_auth_server.is_some() && own.auth_server);
    let are_all_own = own.lists && own.basic_auth && own.auth_server;
    set(
        &mut access.satisfies_any,
        &directives.satisfies_any.filter(|is_any| !is_any || are_all_own),
    );
}

impl Scope {
    fn new(mut settings: Settings, directives: Directives) -> Self {
        if !directives.is_empty() {
            apply(&directives, &mut settings);
        }
        Self { settings, directives }
    }

    /// Returns the scope of a server snippet. `linked` has what the settings' own objects stand for.
    pub(super) fn of_server(settings: Settings, server: &Directives, linked: &Directives) -> Self {
        Self::new(settings, linked.inside(server))
    }

    /// Returns the scope of an Ingress's paths.
    ///
    /// ingress-nginx writes directives of its own into each location, and those hide the server snippet's.
    pub(super) fn of_paths(
        settings: Settings,
        server: &Directives,
        own: &Directives,
        linked: &Directives,
    ) -> Self {
        let access = &settings.access;
        let usual = Settings::default().upstream;
        let upstream = &settings.upstream;
        let has_own_lists = settings.own_guards.lists && (access.allow.is_on || access.deny.is_on);
        let server = Directives {
            addresses: server.addresses.clone().filter(|_| !has_own_lists),
            added_headers: server.added_headers.clone().filter(|_| access.external.url.is_none()),
            error_pages: server.error_pages.clone().filter(|_| {
                access.external.sign_in.is_none() && settings.proxying.error_statuses.is_empty()
            }),
            satisfies_any: server.satisfies_any.filter(|_| !access.satisfies_any),
            max_body_bytes: server.max_body_bytes.filter(|_| settings.max_body_bytes.is_none()),
            connect_timeout: server
                .connect_timeout
                .filter(|_| upstream.connect_timeout == usual.connect_timeout),
            read_timeout: server
                .read_timeout
                .filter(|_| upstream.read_timeout == usual.read_timeout),
            send_timeout: server
                .send_timeout
                .filter(|_| upstream.send_timeout == usual.send_timeout),
            tries: None,
            request_edits: None,
            redirects: None,
            cookie_domains: None,
            cookie_paths: None,
            ..server.clone()
        };
        let of_setting =
            |name, template: &Option<Template>| Some(HeaderEdit::replace(name, template.clone()?));
        let proxying = &settings.proxying;
        let prefix = http::HeaderName::from_static("x-forwarded-prefix");
        let mut edits = Vec::from_iter(of_setting(header::HOST, &proxying.host_template));
        edits.extend(of_setting(prefix, &proxying.prefix_template));
        edits.extend(own.request_edits.iter().flatten().map(|edit| {
            let is_set =
                edit.name().is_some_and(|name| SET_BY_INGRESS_NGINX.contains(&name.as_str()));
            HeaderEdit { mode: if is_set { EditMode::Append } else { edit.mode }, ..edit.clone() }
        }));
        let own =
            Directives { request_edits: Some(edits).filter(|all| !all.is_empty()), ..own.clone() };
        Self::new(settings, linked.inside(&own.inside(&server)))
    }

    /// Returns the scope of a block inside this one. A `location` inherits less than an `if` does.
    pub(super) fn inner(&self, directives: &Directives, is_location: bool) -> Self {
        let mut settings = self.settings.clone();
        if directives.addresses.is_some()
            && settings.own_guards.lists
            && !settings.has_extended_lists()
        {
            settings.access.allow = AddressList::default();
            settings.access.deny = AddressList::default();
        }
        // ingress-nginx does these by statements, which no location inherits.
        if is_location && settings.is_for_nginx() {
            settings.rewrite = None;
            settings.redirects.target = None;
            settings.cors.is_on &= settings.cors.refuses_other_origins;
        }
        let mut merged = directives.inside(&self.directives);
        // The password is kept from the backend even where it is not asked for.
        let basic = &settings.access.basic;
        if directives.skips_basic_auth.is_some() && basic.is_on && basic.hides_credentials {
            let removal = HeaderEdit::replace(header::AUTHORIZATION, Template::default());
            merged.request_edits.get_or_insert_default().insert(0, removal);
        }
        Self::new(settings, merged)
    }

    /// Gives the backend this `Host` header, unless a directive gives it another.
    pub(super) fn default_host(&mut self, host: &str) {
        let edit = HeaderEdit::replace(header::HOST, Template::literal(host));
        self.directives.request_edits.get_or_insert_default().insert(0, edit);
        self.settings.upstream.host = None;
    }
}
