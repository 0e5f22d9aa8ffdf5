//! The hub's own API, by the routes in [`towline_api::v1`].

pub(crate) mod body;
mod objects;
mod planes;
mod warnings;

use std::sync::Arc;

use http::{HeaderMap, Method, Request, Response};
use hyper::body::Incoming;
use serde::Serialize;
use towline_api::v1::{
    self, Apply, Call, Need, NewCluster, NewJoinToken, NewToken, Probe, Relabel, Route,
};
use towline_api::{Status, printable};

use self::body::{in_words, json, parse};
pub(crate) use self::objects::public_issuers;
use crate::access::{self, Caller, Standing};
use crate::address::Bearer;
use crate::audit::Entry;
use crate::{Hub, enrol, fleet, internal, limits, probe, stored};

pub(crate) type Answer = Result<Response<Vec<u8>>, Status>;

/// A request that has what its route needs.
struct Asked {
    hub: Arc<Hub>,
    route: &'static Route,
    parameters: Vec<String>,
    body: bytes::Bytes,
    caller: Arc<Caller>,
    standing: Arc<Standing>,
    entry: Entry,
}

fn check_role(standing: &Standing, need: Need) -> Result<(), Status> {
    match need {
        Need::Role(role) if standing.role < Some(role) => {
            let has =
                standing.role.map_or("none".to_owned(), |role| format!("only that of {role}"));
            let user = &standing.identity.user;
            Err(Status::forbidden(format!(
                "this needs the hub's {role} role, and {user} has {has}; the token in admin.yaml has every right"
            )))
        }
        _ => Ok(()),
    }
}

pub(crate) async fn authorise(
    hub: &Hub,
    headers: &HeaderMap,
    need: Need,
    entry: &mut Entry,
) -> Result<(Arc<Caller>, Arc<Standing>), Status> {
    admit(hub, Bearer::of(headers)?.credential(), need, entry).await
}

pub(crate) async fn admit(
    hub: &Hub,
    credential: &str,
    need: Need,
    entry: &mut Entry,
) -> Result<(Arc<Caller>, Arc<Standing>), Status> {
    let mut seen = Some(hub.mirror.generation());
    loop {
        let known = hub.access.authenticate(credential, towline_pki::digest, entry).await;
        let refusal = match known.and_then(|known| check_role(&known.1, need).map(|()| known)) {
            Err(refusal) => refusal,
            allowed => return allowed,
        };
        hub.confirm(refusal, seen.take()).await?;
    }
}

pub(crate) async fn serve(hub: &Arc<Hub>, request: Request<Incoming>, entry: &mut Entry) -> Answer {
    let (head, body) = request.into_parts();
    let found = Route::find(&head.method, head.uri.path());
    let need = found.as_ref().map_or(Need::Credential, |(route, _)| route.need);
    if let (Ok((route, parameters)), Need::Nothing) = (&found, need) {
        return public(hub, route, parameters).await;
    }
    found.iter().for_each(|(route, _)| entry.set_verb(verb(route)));
    let (caller, standing) = authorise(hub, &head.headers, need, entry).await?;
    let (route, parameters) = found?;
    let most = if matches!(route.call, Call::Apply | Call::Delete | Call::ReportExtension) {
        Apply::MAX_BYTES
    } else {
        limits::BODY_BYTES
    };
    let body = body::read(body, most).await?;
    let parameters = parameters.into_iter().map(str::to_owned).collect();
    let mut asked = Asked {
        hub: hub.clone(),
        route,
        parameters,
        body,
        caller,
        standing,
        entry: std::mem::take(entry),
    };
    // A task of its own, so that a caller who hangs up cannot stop a change half way, or its record.
    let work = hub.drain.guard();
    let task = hub.spawn(async move {
        let _work = work;
        let answer = asked.in_step_with_store().await;
        asked.entry.answered(answer.as_ref().map_or_else(|status| status.code, Response::status));
        (answer, asked.entry)
    });
    let answer;
    (answer, *entry) =
        task.await.map_err(internal)?.ok_or_else(|| Status::unavailable("the hub stopped"))?;
    answer
}

fn verb(route: &Route) -> &'static str {
    match route.call {
        Call::Apply => "apply",
        Call::Relabel | Call::OrderPlane => "patch",
        // It comes every few seconds, and would bury the changes that people make.
        Call::ReportExtension => "watch",
        _ if !route.is_change() => "get",
        _ if route.call == Call::Delete || route.method == Method::DELETE => "delete",
        _ => "create",
    }
}

fn not_a_plane(hub: &Hub, name: &str) -> Result<Arc<crate::cluster::Cluster>, Status> {
    match hub.access.policy().object(towline_api::objects::Kind::Plane, name) {
        Some(_) => Err(Status::conflict(format!(
            "cluster \"{name}\" is a plane, whose agent is the hub's own; see: towline plane --help"
        ))),
        None => hub.fleet.find(name),
    }
}

fn hosts_no_plane(hub: &Hub, name: &str) -> Result<(), Status> {
    let is_there = |plane: &Arc<towline_plane::Plane>| {
        plane.spec.hosted.as_ref().is_some_and(|hosted| hosted.cluster.as_str() == name)
    };
    match hub.planes.all().iter().map(|tended| tended.plane()).find(is_there) {
        Some(plane) => Err(Status::conflict(format!(
            "cluster \"{name}\" hosts plane \"{0}\"; first run: towline plane delete {0}",
            plane.name
        ))),
        None => Ok(()),
    }
}

async fn public(hub: &Hub, route: &Route, parameters: &[&str]) -> Answer {
    match (route.call, parameters) {
        (Call::Schema, [file]) => json(
            route.success,
            &objects::kind(file.strip_suffix(".json").unwrap_or(file))?.schema(),
        ),
        (Call::Issuers, _) => {
            let _ = tokio::time::timeout(limits::FRESH_READ, hub.catch_up()).await;
            json(route.success, &public_issuers(hub))
        }
        _ => json(route.success, &v1::openapi()),
    }
}

impl Asked {
    fn reply(&self, value: &impl Serialize) -> Answer {
        json(self.route.success, value)
    }

    fn did(&mut self, deed: impl std::fmt::Display) {
        let deed = printable(&deed.to_string(), 4000);
        tracing::info!("{} {deed}", self.standing.identity.user);
        self.entry.set_detail(deed);
    }

    async fn in_step_with_store(&mut self) -> Answer {
        if !self.route.is_change() {
            // Reads are answered from memory while the database is away.
            let _ = tokio::time::timeout(limits::FRESH_READ, self.hub.catch_up()).await;
            return self.dispatch().await;
        }
        self.hub.catch_up().await?;
        // Its right may have gone since it was asked, or just before.
        self.standing = self.hub.access.standing_now(&self.caller)?;
        check_role(&self.standing, self.route.need)?;
        let response = self.dispatch().await?;
        self.hub.catch_up().await.map(|()| response)
    }

    async fn dispatch(&mut self) -> Answer {
        let (hub, caller, standing) =
            (&self.hub.clone(), &self.caller.clone(), &self.standing.clone());
        let name = &self.parameters.first().cloned().unwrap_or_default();
        match self.route.call {
            Call::OpenApi | Call::Schema | Call::Issuers => unreachable!("they need no credential"),
            Call::Hub => self.reply(&hub.certificates.about()),
            Call::Whoami => self.reply(&access::whoami(hub, caller, standing)),
            Call::Explain => {
                self.reply(&access::explain(hub, caller, standing, parse(&self.body)?).await?)
            }
            Call::Exchange => {
                let issued = access::exchange(hub, caller, standing, parse(&self.body)?).await?;
                self.entry.set_made(issued.token.id);
                self.did(format_args!("began session {}", issued.token.id));
                self.reply(&issued)
            }
            Call::Logout => {
                let session = caller.token().filter(|token| token.issuer.is_some());
                let id = session.ok_or_else(|| Status::bad_request("this is not a session; a hub token is ended with: towline token revoke"))?.id;
                let ended = access::revoke(hub, id).await?;
                self.did(format_args!("ended session {id}"));
                self.reply(&ended)
            }
            Call::Clusters => self.reply(&hub.fleet.list()),
            Call::AddCluster => {
                let NewCluster { name, labels, ttl } = parse(&self.body)?;
                enrol::check_join_ttl(ttl)?;
                if hub.plane_named(name.as_str()).is_some() {
                    return Err(Status::conflict(format!(
                        "there is a plane \"{name}\", which is the cluster of that name; choose another name"
                    )));
                }
                let cluster = hub.fleet.add(&hub.store, name.clone(), labels).await?;
                self.entry.set_made(&name);
                self.did(format_args!("added cluster \"{name}\""));
                self.reply(&enrol::issue_join_token(hub, cluster, ttl, None).await?)
            }
            Call::Cluster => self.reply(&hub.fleet.find(name)?.describe()),
            Call::RemoveCluster => {
                let cluster = not_a_plane(hub, name)?;
                hosts_no_plane(hub, name)?;
                stored(hub.store.remove_cluster(cluster.record.id)).await?;
                self.did(format_args!("removed cluster \"{name}\""));
                hub.catch_up().await?;
                self.reply(&cluster.describe())
            }
            Call::Relabel => {
                let (wanted, cluster): (Relabel, _) = (parse(&self.body)?, hub.fleet.find(name)?);
                let set = wanted.set.iter().map(|(key, value)| format!("{key}={value}"));
                let changes: Vec<_> =
                    set.chain(wanted.remove.iter().map(|key| format!("{key}-"))).collect();
                fleet::relabel(&hub.store, &cluster, wanted).await?;
                self.did(format_args!("labelled cluster \"{name}\": {}", changes.join(" ")));
                hub.catch_up().await?;
                self.reply(&cluster.describe())
            }
            Call::JoinToken => {
                let NewJoinToken { ttl, rebuilt } = parse(&self.body)?;
                let id = not_a_plane(hub, name)?.record.id;
                enrol::check_join_ttl(ttl)?;
                if rebuilt {
                    stored(hub.store.mark_rebuilt(id, fleet::now())).await?;
                    self.did(format_args!(
                        "declared cluster \"{name}\" rebuilt, and revoked its agents"
                    ));
                }
                let issued = enrol::issue_join_token(hub, id, ttl, None).await?;
                self.did(format_args!("made a join token for cluster \"{name}\""));
                self.reply(&issued)
            }
            Call::Probe => {
                let Probe { wait } = parse(&self.body)?;
                let cluster = match standing.role {
                    Some(_) => hub.fleet.find(name)?,
                    None => hub.access.seat(caller, name, hub.fleet.by_name(name))?.0,
                };
                if wait > Probe::MAX_WAIT {
                    return Err(Status::bad_request(format!(
                        "a probe waits at most {}",
                        Probe::MAX_WAIT
                    )));
                }
                probe::probe(hub, &cluster, wait).await?;
                self.reply(&cluster.describe())
            }
            Call::Tokens => self.reply(&hub.access.tokens(&hub.fleet)),
            Call::CreateToken => {
                let wanted: NewToken = parse(&self.body)?;
                let issued = access::create_token(hub, standing, wanted.clone()).await?;
                self.entry.set_made(issued.token.id);
                self.did(format_args!("made token {}: {}", issued.token.id, in_words(&wanted)));
                self.reply(&issued)
            }
            Call::RevokeToken => {
                let revoked =
                    access::revoke(hub, name.parse().map_err(Status::bad_request)?).await?;
                self.did(format_args!("revoked token {}", revoked.id));
                self.reply(&revoked)
            }
            Call::Objects => {
                let mut all = objects::list(hub, objects::kind(name)?);
                for object in &mut all {
                    planes::add_health(hub, object).await?;
                }
                self.reply(&all)
            }
            Call::Object => {
                let mut object = objects::one(hub, objects::kind(name)?, &self.parameters[1])?;
                planes::add_health(hub, &mut object).await?;
                self.reply(&object)
            }
            Call::Planes
            | Call::CreatePlane
            | Call::Plane
            | Call::WatchPlane
            | Call::OrderPlane
            | Call::PlaneBackups
            | Call::RestorePlane
            | Call::AddWorker
            | Call::RemoveWorker
            | Call::ReportExtension => Box::pin(self.of_planes(name)).await,
            Call::Apply => objects::apply(self).await,
            Call::Delete => objects::delete(self).await,
            Call::Audit => self.reply(&hub.audit.search(&hub.store, parse(&self.body)?).await?),
        }
    }
}
