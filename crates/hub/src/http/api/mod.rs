//! The hub's own API, by the routes in [`towline_api::v1`].

mod access;
mod clusters;
mod objects;
mod planes;
mod rollouts;
mod sources;

use std::sync::Arc;

use http::{HeaderMap, Method, Request, Response};
use hyper::body::Incoming;
use serde::Serialize;
use towline_api::v1::{self, ApplyRequest, Call, NewToken, RequiredAccess, Route};
use towline_api::{Status, printable};

pub(super) use self::access::replay;
use super::codec::{self, ApiResponse, json_response, parse, summarize};
use crate::audit::{self, AuditEntry};
use crate::auth::{Caller, Permissions, explain, fleet_members, whoami};
use crate::error::internal_error;
use crate::hub::Hub;
use crate::inbound::Bearer;
use crate::limits;

/// An API request whose caller has the role that its route needs.
struct ApiRequest {
    hub: Arc<Hub>,
    route: &'static Route,
    parameters: Vec<String>,
    body: bytes::Bytes,
    caller: Arc<Caller>,
    permissions: Arc<Permissions>,
    entry: AuditEntry,
}

pub(crate) async fn authorise(
    hub: &Hub,
    headers: &HeaderMap,
    need: RequiredAccess,
    entry: &mut AuditEntry,
) -> Result<(Arc<Caller>, Arc<Permissions>), Status> {
    authorise_credential(hub, Bearer::of(headers)?.credential(), need, entry).await
}

pub(crate) async fn authorise_credential(
    hub: &Hub,
    credential: &str,
    need: RequiredAccess,
    entry: &mut AuditEntry,
) -> Result<(Arc<Caller>, Arc<Permissions>), Status> {
    let mut seen = Some(hub.mirror.generation());
    loop {
        let known = hub.auth.authenticate(credential, towline_pki::digest, entry).await;
        let refusal = match known.and_then(|known| known.1.check_role(need).map(|()| known)) {
            Err(refusal) => refusal,
            allowed => return allowed,
        };
        hub.mirror.recheck_refusal(refusal, seen.take()).await?;
    }
}

pub(crate) async fn serve_api(
    hub: &Arc<Hub>,
    request: Request<Incoming>,
    entry: &mut AuditEntry,
) -> ApiResponse {
    let (head, body) = request.into_parts();
    let found = Route::find(&head.method, head.uri.path());
    let need = found.as_ref().map_or(RequiredAccess::Credential, |(route, _)| route.need);
    match (&found, need) {
        (Ok((route, parameters)), RequiredAccess::Nothing) => {
            return public(hub, route, parameters).await;
        }
        (Ok((_, parameters)), RequiredAccess::ReceiverSecret) => {
            entry.set_verb("create");
            return Box::pin(sources::webhook(hub, parameters[0], &head, body, entry)).await;
        }
        _ => {}
    }
    found.iter().for_each(|(route, _)| entry.set_verb(verb(route)));
    let (caller, permissions) = authorise(hub, &head.headers, need, entry).await?;
    let (route, parameters) = found?;
    let limit =
        if matches!(route.call, Call::Apply | Call::Diff | Call::Delete | Call::ReportExtension) {
            ApplyRequest::MAX_BYTES
        } else {
            limits::BODY_BYTES
        };
    let body = codec::read(body, limit).await?;
    let parameters = parameters.into_iter().map(str::to_owned).collect();
    let mut request = ApiRequest {
        hub: hub.clone(),
        route,
        parameters,
        body,
        caller,
        permissions,
        entry: std::mem::take(entry),
    };
    // The work has its own task, so that a caller who hangs up cannot interrupt a change or its audit event.
    let work = hub.shutdown.drain.guard();
    let task = hub.shutdown.spawn(async move {
        let _work = work;
        let answer = request.run_synced().await;
        request.entry.answered(answer.as_ref().map_or_else(|status| status.code, Response::status));
        (answer, request.entry)
    });
    let answer;
    (answer, *entry) = task
        .await
        .map_err(internal_error)?
        .ok_or_else(|| Status::unavailable("the hub stopped"))?;
    answer
}

fn verb(route: &Route) -> &'static str {
    match route.call {
        Call::Apply => "apply",
        Call::Relabel | Call::OrderPlane => "patch",
        Call::RollBackAddon | Call::Suspend => "update",
        Call::Diff => "diff",
        // An extension reports every few seconds, which would bury the changes that people make.
        Call::ReportExtension | Call::FollowAudit => "watch",
        Call::Replay => "replay",
        _ if !route.is_change() => "get",
        _ if route.call == Call::Delete || route.method == Method::DELETE => "delete",
        _ => "create",
    }
}

async fn public(hub: &Hub, route: &Route, parameters: &[&str]) -> ApiResponse {
    match (route.call, parameters) {
        (Call::Schema, [file]) => json_response(
            route.success,
            &objects::kind(file.strip_suffix(".json").unwrap_or(file))?.schema(),
        ),
        (Call::Keys, _) => {
            let keys = serde_json::value::RawValue::from_string(
                hub.certificates.assertion_key().key_set(),
            );
            json_response(route.success, &keys.map_err(internal_error)?)
        }
        (Call::Issuers, _) => {
            hub.mirror.try_sync().await;
            json_response(route.success, &hub.auth.policy().public_issuers())
        }
        _ => json_response(route.success, &v1::openapi()),
    }
}

impl ApiRequest {
    fn reply(&self, value: &impl Serialize) -> ApiResponse {
        json_response(self.route.success, value)
    }

    fn record_change(&mut self, change: impl std::fmt::Display) {
        let change = printable(&change.to_string(), 4000);
        tracing::info!("{} {change}", self.permissions.identity.user);
        self.entry.set_detail(change);
    }

    async fn run_synced(&mut self) -> ApiResponse {
        if !self.route.is_change() {
            // Reads are answered from memory while the database is unreachable.
            self.hub.mirror.try_sync().await;
            return self.dispatch().await;
        }
        self.hub.mirror.sync().await?;
        // The caller may have lost its role since the request was authorised, or just before.
        self.permissions = self.hub.auth.current_permissions(&self.caller)?;
        self.permissions.check_role(self.route.need)?;
        let response = self.dispatch().await?;
        self.hub.mirror.sync().await.map(|()| response)
    }

    async fn dispatch(&mut self) -> ApiResponse {
        let hub = &self.hub.clone();
        let caller = &self.caller.clone();
        let permissions = &self.permissions.clone();
        let name = &self.parameters.first().cloned().unwrap_or_default();
        match self.route.call {
            Call::OpenApi | Call::Schema | Call::Issuers | Call::Keys | Call::Webhook => {
                unreachable!("they need no credential")
            }
            Call::Hub => self.reply(&hub.certificates.about()),
            Call::Whoami => self.reply(&whoami(&hub.fleet, caller, permissions)),
            Call::Explain => self.reply(
                &explain(&hub.auth, &hub.fleet, caller, permissions, parse(&self.body)?).await?,
            ),
            Call::Exchange => {
                let issued = hub.tokens.exchange(caller, permissions, parse(&self.body)?).await?;
                self.entry.set_created(issued.token.id);
                self.record_change(format_args!("began session {}", issued.token.id));
                self.reply(&issued)
            }
            Call::Logout => {
                let session = caller.token().filter(|token| token.issuer.is_some());
                let id = session.ok_or_else(|| Status::bad_request("this is not a session; a hub token is ended with: towline token revoke"))?.id;
                let ended = hub.tokens.revoke(id).await?;
                self.record_change(format_args!("ended session {id}"));
                self.reply(&ended)
            }
            Call::Clusters => self.reply(&hub.fleet.list()),
            Call::AddCluster => self.add_cluster().await,
            Call::Cluster => self.reply(&hub.fleet.find(name)?.describe()),
            Call::RemoveCluster => self.remove_cluster(name).await,
            Call::Relabel => self.relabel_cluster(name).await,
            Call::JoinToken => self.create_join_token(name).await,
            Call::Probe => self.probe_cluster(name).await,
            Call::Tokens => self.reply(&hub.auth.tokens(&hub.fleet)),
            Call::CreateToken => {
                let wanted: NewToken = parse(&self.body)?;
                let issued = hub.tokens.create_token(permissions, wanted.clone()).await?;
                self.entry.set_created(issued.token.id);
                self.record_change(format_args!(
                    "made token {}: {}",
                    issued.token.id,
                    summarize(&wanted)
                ));
                self.reply(&issued)
            }
            Call::RevokeToken => {
                let revoked = hub.tokens.revoke(name.parse().map_err(Status::bad_request)?).await?;
                self.record_change(format_args!("revoked token {}", revoked.id));
                self.reply(&revoked)
            }
            Call::Objects => self.reply(&hub.registry.list(objects::kind(name)?).await?),
            Call::Object => {
                self.reply(&hub.registry.get(objects::kind(name)?, &self.parameters[1]).await?)
            }
            Call::Planes
            | Call::CreatePlane
            | Call::Plane
            | Call::WatchPlane
            | Call::OrderPlane
            | Call::PlaneBackups
            | Call::PlaneHistory
            | Call::RestorePlane
            | Call::AddWorker
            | Call::RemoveWorker
            | Call::ReportExtension => Box::pin(self.dispatch_plane_call(name)).await,
            Call::AddonHistory => self.reply(&hub.addons.history(name)?),
            Call::RollBackAddon => Box::pin(rollouts::roll_back(self, name)).await,
            Call::ApproveWave => Box::pin(rollouts::approve(self, name)).await,
            Call::Diff => Box::pin(sources::diff(self)).await,
            Call::Sync => Box::pin(sources::sync(self)).await,
            Call::Suspend => Box::pin(sources::suspend(self)).await,
            Call::Apply => Box::pin(objects::apply(self)).await,
            Call::Delete => objects::delete(self).await,
            Call::FollowAudit => {
                let tail =
                    audit::follow(&hub.store, &hub.shutdown.drain, parse(&self.body)?).await?;
                // A follower asks again every few seconds, and has read nothing in a quiet time.
                if tail.events.is_empty() {
                    self.entry.omit();
                }
                self.reply(&tail)
            }
            Call::Fleet => self.reply(&fleet_members(&hub.fleet, permissions)),
            Call::AccessRequests => self.reply(&hub.requests.overview(permissions)),
            Call::RequestAccess => Box::pin(self.request_access()).await,
            Call::ReviewAccess => Box::pin(self.review_access(name)).await,
            Call::Recordings => Box::pin(self.search_recordings()).await,
            Call::Replay => Box::pin(self.replay(name)).await,
            Call::Environments => self.reply(&hub.environments.list(permissions).await?),
            Call::CreateEnvironment => Box::pin(self.create_environment()).await,
            Call::DeleteEnvironment => Box::pin(self.delete_environment(name)).await,
            Call::Audit => self.reply(&hub.audit.search(&hub.store, parse(&self.body)?).await?),
        }
    }
}
