//! Finds the rule for a request, and answers what is decided before any rule.

use std::borrow::Cow;
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::request::Parts;
use http::{StatusCode, Uri};

use crate::exchange::Downstream;
use crate::headers::ORIGINAL_URL;
use crate::path::{self, Path, with_query};
use crate::reply::LocalReply;
use crate::request::RequestInfo;
use crate::route::Route;
use crate::table::{
    ListenerRoutes, PortProtocol, PortTable, RouteTable, Rule, RuleKind, StreamRule,
};

const CHALLENGES: &[u8] = b"/.well-known/acme-challenge/";

/// The table in which a listener's requests find their rules.
#[derive(Clone)]
pub(super) enum Routes {
    Hosts(Arc<ArcSwap<RouteTable>>),
    Port(Arc<ArcSwap<PortTable>>),
}

/// The result of routing. It does not refer to the table, which a request must not keep alive.
pub(super) struct Routed {
    pub(super) rule: Arc<Rule>,
    pub(super) host_has_tls: bool,
    /// The decoded path, if that may differ from the path in the URI.
    pub(super) decoded_path: Option<Vec<u8>>,
    /// The URI as it came, if its path has been resolved.
    pub(super) original_uri: Option<Box<Uri>>,
}

pub(super) fn bad(cause: &'static str) -> LocalReply {
    LocalReply::new(StatusCode::BAD_REQUEST, cause)
}

pub(super) fn not_found() -> LocalReply {
    LocalReply::new(StatusCode::NOT_FOUND, "no Ingress has this host and path")
}

fn no_route() -> LocalReply {
    LocalReply::new(StatusCode::NOT_FOUND, "no route matches this request")
}

/// Answers an ACME challenge. The answer follows from the token and the account's key alone, so every
/// replica knows it.
fn challenge<'a>(
    path: &[u8],
    thumbprint: impl FnOnce() -> Option<&'a String>,
) -> Option<LocalReply> {
    let token = str::from_utf8(path.strip_prefix(CHALLENGES)?).ok()?;
    let is_token = (1..=256).contains(&token.len())
        && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let thumbprint = thumbprint().filter(|_| is_token)?;
    Some(LocalReply::with_text(
        StatusCode::OK,
        "an ACME challenge",
        format!("{token}.{thumbprint}"),
    ))
}

/// Decides whether the client's `X-Original-URL` may reach the backend. An auth server behind the proxy
/// needs that header. Some applications serve the path in it, though, so it must not name a protected
/// path of their own host.
fn may_name_original_url(
    table: &RouteTable,
    name: &str,
    head: &Parts,
    own: &Arc<Route>,
) -> Option<bool> {
    let mut values = head.headers.get_all(ORIGINAL_URL).into_iter();
    let url = Uri::try_from(values.next()?.as_bytes()).ok().filter(|_| values.next().is_none())?;
    let host = url.scheme().and(url.host())?.trim_end_matches('.').to_ascii_lowercase();
    let path = Path::read(url.path()).ok()?;
    let auth_url = table
        .find(&host, &path.decoded, head)
        .and_then(|(_, rule)| rule.route.protection.auth_url.as_ref()?.destination(&host));
    let readings = path.other_readings.iter().map(Vec::as_slice).chain([&*path.decoded]);
    let mut rules = readings.filter_map(|path| table.find(name, path, head));
    Some(
        auth_url.is_some_and(|(host, path)| host == name && path == head.uri.path())
            || host != name && !rules.any(|(_, rule)| rule.is_protected_from(Some(own))),
    )
}

/// Returns the route table of the one listener that a request's host belongs to.
fn listener_routes<'a>(
    table: &'a PortTable,
    downstream: &Downstream,
    name: &str,
) -> Result<&'a RouteTable, LocalReply> {
    let misdirected = |cause| LocalReply::new(StatusCode::MISDIRECTED_REQUEST, cause);
    let changed = || {
        LocalReply::closing(
            StatusCode::MISDIRECTED_REQUEST,
            "the listener has changed since this connection was made",
        )
    };
    let listener = table.listener(name).ok_or_else(no_route)?;
    if downstream.is_tls != (table.protocol == PortProtocol::Tls) {
        return Err(changed());
    }
    if let Some(connection) = downstream.port.as_ref().filter(|_| downstream.is_tls) {
        let greeted = table.listener(&connection.server_name);
        if !greeted.is_some_and(|greeted| std::ptr::eq(greeted, listener)) {
            return Err(misdirected("this host needs a TLS connection of its own"));
        }
        if listener.tls.as_ref().map(|tls| &tls.validation) != Some(&connection.validation) {
            return Err(changed());
        }
    }
    match &listener.routes {
        ListenerRoutes::Http(routes) => Ok(routes),
        ListenerRoutes::Stream(_) => Err(changed()),
    }
}

impl Routes {
    /// Returns the rule that relays connections with this server name.
    pub(super) fn stream_rule(&self, name: &str) -> Option<Arc<StreamRule>> {
        match self {
            Self::Hosts(table) => table.load().hosts_for(name).next()?.passthrough.clone(),
            Self::Port(table) => table.load().stream_rule(name).cloned(),
        }
    }

    /// Returns the table in which a script finds other rules. A port has no scripts.
    pub(super) fn table_for_scripts(&self) -> Arc<RouteTable> {
        match self {
            Self::Hosts(table) => table.load_full(),
            Self::Port(_) => Arc::default(),
        }
    }

    /// Finds the request's rule, and resolves the dot segments in its URI.
    pub(super) fn route(
        &self,
        downstream: &Downstream,
        info: &mut RequestInfo,
        head: &mut Parts,
    ) -> Result<Routed, LocalReply> {
        let table = match self {
            Self::Hosts(table) => return route(&table.load(), info, head),
            Self::Port(table) => table.load(),
        };
        let name = info.normalized_name();
        let thumbprint =
            || table.acme_thumbprint.as_ref().filter(|_| table.challenges.contains(&*name));
        challenge(head.uri.path().as_bytes(), thumbprint).map_or(Ok(()), Err)?;
        route(listener_routes(&table, downstream, &name)?, info, head)
    }
}

fn route(
    table: &RouteTable,
    info: &mut RequestInfo,
    head: &mut Parts,
) -> Result<Routed, LocalReply> {
    let name = info.normalized_name();
    let merges_slashes =
        || table.hosts_for(&name).next().is_some_and(|host| host.rules.merges_slashes);
    let path =
        Path::read_for(head.uri.path(), merges_slashes).map_err(|error| bad(error.as_str()))?;
    let answers = |_: &&String| table.host(&name).is_some_and(|host| host.answers_challenges);
    challenge(&path.decoded, || table.acme_thumbprint.as_ref().filter(answers))
        .map_or(Ok(()), Err)?;
    let not_found = if table.is_listeners { no_route } else { not_found };
    let found = table.find(&name, &path.decoded, head);
    let host = found.map(|(host, _)| host).or_else(|| table.hosts_for(&name).next());
    let rules = &host.ok_or_else(not_found)?.rules;
    // A host's script comes before these redirects, and then makes them itself.
    let is_scripted = || {
        found
            .and_then(|(_, rule)| rule.script.as_ref())
            .is_some_and(|script| script.server.is_some())
    };
    if let Some(root) =
        rules.root_redirect.as_ref().filter(|_| *path.decoded == *b"/" && !is_scripted())
    {
        return Err(root.reply());
    }
    if rules.slash_redirects.iter().any(|folder| **folder == *path.decoded) && !is_scripted() {
        let location = with_query(format!("{}/", path::encode(&path.decoded, false)), &head.uri);
        return Err(LocalReply::redirect(
            StatusCode::MOVED_PERMANENTLY,
            "its path ends in a slash",
            location,
        ));
    }
    let own = found.map(|(_, rule)| rule);
    let may_be_ambiguous = !path.other_readings.is_empty() || !rules.shadow_rules.is_empty();
    if may_be_ambiguous && own.is_none_or(|rule| rule.kind != RuleKind::Placeholder) {
        let others =
            path.other_readings.iter().filter_map(|path| Some(table.find(&name, path, head)?.1));
        let mut others = others.chain(rules.shadow_match(&path.decoded, head));
        if others.any(|other| other.is_protected_from(own.map(|rule| &rule.route))) {
            return Err(bad("the path can be read as that of a route with other access rules"));
        }
    }
    let (host, rule) = found.ok_or_else(not_found)?;
    info.keeps_original_url = info.sent.original_url
        && may_name_original_url(table, &name, head, &rule.route) == Some(true);
    let decoded_path = match path.decoded {
        Cow::Borrowed(_) => None,
        Cow::Owned(decoded) => Some(decoded),
    };
    let mut original_uri = None;
    if let Some(resolved) = path.resolved {
        let uri =
            with_query(resolved, &head.uri).parse().map_err(|_| bad("the path is malformed"))?;
        original_uri = Some(Box::new(std::mem::replace(&mut head.uri, uri)));
    }
    Ok(Routed { rule: rule.clone(), host_has_tls: host.has_tls, decoded_path, original_uri })
}
