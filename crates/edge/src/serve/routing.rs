//! Which route a request takes, and which path the backend gets.

use std::sync::Arc;

use http::request::Parts;
use http::{StatusCode, Uri};

use super::headers::ORIGINAL_URL;
use super::record::Record;
use super::reply::Reply;
use super::visit::Visit;
use super::{gate, sticky};
use crate::backend::Backend;
use crate::path::{self, Path};
use crate::table::{Entry, Route, Server, Site, Table};

/// All that is taken from the table, which a request must not keep alive.
pub(super) struct Plan {
    pub(super) route: Arc<Route>,
    pub(super) backend: Option<Arc<Backend>>,
    /// The endpoint that a sticky cookie names.
    pub(super) wanted: Option<u64>,
    /// The path and query for the backend, if a rewrite changes them.
    pub(super) rewritten: Option<String>,
    /// As it came, if its path has been resolved.
    pub(super) raw_uri: Option<Uri>,
    /// It waits for its place among the guards.
    pub(super) redirect: Result<(), Reply>,
}

pub(super) fn bad(cause: &'static str) -> Reply {
    Reply::new(StatusCode::BAD_REQUEST, cause)
}

pub(super) fn not_found() -> Reply {
    Reply::new(StatusCode::NOT_FOUND, "no Ingress has this host and path")
}

fn with_query(mut target: String, head: &Parts) -> String {
    if let Some(query) = head.uri.query() {
        target.push(if target.contains('?') { '&' } else { '?' });
        target += query;
    }
    target
}

/// Whether `other` has access rules that a request served by `own` would not meet.
fn is_guarded_otherwise(other: &Entry, own: Option<&Arc<Site>>) -> bool {
    if other.route.is_not_found() {
        return false;
    }
    let site = &other.route.site;
    let has_other_firewall =
        site.shield.is_some() && own.is_some_and(|own| own.shield != site.shield);
    let is_other_site = own.is_none_or(|own| !Arc::ptr_eq(site, own));
    has_other_firewall || other.route.is_closed || site.is_guarded() && is_other_site
}

/// An auth server behind the edge needs `X-Original-URL`. Some applications serve the path in it,
/// though, so it must not name one that is guarded on their own host.
fn may_name_original_url(table: &Table, name: &str, head: &Parts, own: &Arc<Site>) -> Option<bool> {
    let mut values = head.headers.get_all(ORIGINAL_URL).into_iter();
    let url = Uri::try_from(values.next()?.as_bytes()).ok().filter(|_| values.next().is_none())?;
    let host = url.scheme().and(url.host())?.trim_end_matches('.').to_ascii_lowercase();
    let path = Path::read(url.path()).ok()?;
    let auth_url = table.find(&host, &path.decoded).and_then(|(_, entry)| {
        entry.route.site.settings.access.external.url.as_ref()?.destination(&host)
    });
    let readings = path.other_readings.iter().map(Vec::as_slice).chain([&*path.decoded]);
    let mut routes = readings.filter_map(|path| table.find(name, path));
    Some(
        auth_url.is_some_and(|(host, path)| host == name && path == head.uri.path())
            || host != name && !routes.any(|(_, entry)| is_guarded_otherwise(entry, Some(own))),
    )
}

fn rewritten(route: &Route, path: &[u8], head: &Parts) -> Result<Option<String>, Reply> {
    let settings = &route.site.settings;
    let Some(template) = settings.rewrite.as_ref().filter(|_| route.is_rewritten) else {
        return Ok(None);
    };
    // In nginx, a closing `?` drops the client's query.
    let bare =
        template.strip_suffix('?').filter(|_| settings.is_for_nginx() && !settings.has_own_paths);
    let target = route.matcher.rewrite(bare.unwrap_or(template), path);
    // What a pattern has caught may be a dot segment where it is put.
    let new_path = Path::read(target.split('?').next().unwrap_or_default());
    if new_path.map_or(true, |path| path.resolved.is_some()) {
        return Err(bad("the path would leave the one that it is rewritten to"));
    }
    Ok(Some(if bare.is_some() { target } else { with_query(target, head) }))
}

pub(super) fn plan(
    visit: &mut Visit,
    head: &mut Parts,
    record: &mut Record,
) -> Result<Plan, Reply> {
    let (table, name) = (record.connection.worker.shared.table.load(), visit.plain_name());
    let path = Path::read_for(head.uri.path(), || table.merges_slashes(&name)).map_err(bad)?;
    gate::challenge(&table, &name, &path.decoded).map_or(Ok(()), Err)?;
    let found = table.find(&name, &path.decoded);
    let first_server = found.map(|(server, _)| server).or_else(|| table.servers_for(&name).next());
    if let Some(root) = first_server.and_then(Server::app_root).filter(|_| *path.decoded == *b"/") {
        return Err(gate::to_app_root(root));
    }
    if first_server.is_some_and(|server| server.is_folder(&path.decoded)) {
        let location = with_query(format!("{}/", path::encode(&path.decoded, false)), head);
        return Err(Reply::redirect(
            StatusCode::MOVED_PERMANENTLY,
            "its path ends in a slash",
            location,
        ));
    }
    let others = path.other_readings.iter().filter_map(|path| Some(table.find(&name, path)?.1));
    let mut others =
        others.chain(first_server.and_then(|server| server.nginx_choice(&path.decoded)));
    let own = found.map(|(_, entry)| &entry.route);
    if !own.is_some_and(|route| route.is_closed)
        && others.any(|other| is_guarded_otherwise(other, own.map(|route| &route.site)))
    {
        return Err(bad("the path can be read as that of a route with other access rules"));
    }
    let (server, entry) = found.ok_or_else(not_found)?;
    let (route, settings) = (entry.route.clone(), &entry.route.site.settings);
    visit.keeps_original_url =
        may_name_original_url(&table, &name, head, &route.site) == Some(true);
    record.site = Some(route.site.clone());
    visit.look_past_proxies(&route.site, head, record);

    let rewritten = rewritten(&route, &path.decoded, head)?;
    let redirect = gate::by_redirects(settings, server, visit, (head, &path.decoded), record);
    let resolved = path.resolved.map(|resolved| with_query(resolved, head).parse()).transpose();
    let raw_uri = resolved
        .map_err(|_| bad("the path is malformed"))?
        .map(|uri| std::mem::replace(&mut head.uri, uri));
    let (chosen, wanted) = sticky::choose(entry, &head.headers);
    Ok(Plan { backend: chosen.backend.clone(), route, wanted, rewritten, raw_uri, redirect })
}
