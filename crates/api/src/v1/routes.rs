//! Every route of the hub's own API. The hub, the client and the OpenAPI document all follow this table.

use http::{Method, StatusCode};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use super::{AccessOverview, AccessRequestStatus, NewAccessRequest, NewReview};
use super::{
    ApplyRequest, AuditPage, AuditQuery, Caller, ChangeSet, Cluster, DeleteRequest, ExplainRequest,
    Explanation, HubInfo, IssuedJoinToken, IssuedToken, NewCluster, NewJoinToken, NewSession,
    NewToken, ProbeRequest, PublicIssuer, RelabelRequest, Role, Token,
};
use super::{Approval, ApprovalRequest, History, RollbackRequest};
use super::{AuditTail, Environment, FleetMember, FollowAudit, NewEnvironment};
use super::{DiffRequest, DiffResult, SuspendRequest, SyncRequest, SyncResult, WebhookReceipt};
use super::{
    ExtensionOrder, ExtensionReport, NewPlane, NewWorker, PlaneAction, PlaneBackup, PlaneStatus,
    RestoreRequest, RestoreWindow, WatchPlane, WorkerBootstrap,
};
use super::{RecordingList, RecordingQuery, ReplayPage, ReplayRequest};
use crate::objects::GrantedAction;
use crate::objects::Object;
use crate::{Status, printable};

/// The path under which all routes of the hub's API are.
pub const PREFIX: &str = "/towline/v1/";

/// What a caller must have to use a route.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequiredAccess {
    /// The route is open to anyone.
    Nothing,
    /// The request must prove a Receiver's secret, which the route's handler checks.
    ReceiverSecret,
    /// Any valid credential will do. The route's handler may check more.
    Credential,
    /// The caller must have at least this role.
    Role(Role),
    /// The caller must be an administrator, or have a Grant that allows this.
    Action(GrantedAction),
}

const VIEWER: RequiredAccess = RequiredAccess::Role(Role::Viewer);
const REPLAY: RequiredAccess = RequiredAccess::Action(GrantedAction::Replay);
const ADMINISTRATOR: RequiredAccess = RequiredAccess::Role(Role::Administrator);

pub(super) type Describe = fn(&mut SchemaGenerator) -> Schema;

/// A route of the hub's API.
#[derive(Debug)]
pub struct Route {
    /// Which route this is.
    pub call: Call,
    /// The route's one method.
    pub method: Method,
    /// The path under [`PREFIX`]. A segment in braces is a parameter.
    pub path: &'static str,
    /// What the caller must have.
    pub need: RequiredAccess,
    /// The status code of a successful response.
    pub success: StatusCode,
    pub(super) summary: &'static str,
    pub(super) request: Option<Describe>,
    pub(super) response: Describe,
}

fn schema<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    generator.subschema_for::<T>()
}

macro_rules! routes {
    ($($call:ident: $method:ident $path:literal $(($request:ty))? -> $success:ident $response:ty, $need:expr, $summary:literal;)*) => {
        /// Names each route of the hub's API.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Call {
            $(#[doc = $summary] $call,)*
        }

        pub(super) static ROUTES: &[Route] = &[$(Route {
            call: Call::$call,
            method: Method::$method,
            path: $path,
            need: $need,
            success: StatusCode::$success,
            summary: $summary,
            request: routes!(@request $($request)?),
            response: schema::<$response>,
        },)*];
    };
    (@request) => { None };
    (@request $request:ty) => { Some(schema::<$request>) };
}

routes! {
    OpenApi: GET "openapi.json" -> OK Value, RequiredAccess::Nothing, "This document";
    Schema: GET "schemas/{kind}" -> OK Value, RequiredAccess::Nothing, "The JSON Schema of a kind, such as grant.json";
    Issuers: GET "issuers" -> OK Vec<PublicIssuer>, RequiredAccess::Nothing, "Where to get an ID token";
    Keys: GET "keys" -> OK Value, RequiredAccess::Nothing, "The JSON Web Key Set with which Apps verify who a user is";
    Hub: GET "hub" -> OK HubInfo, RequiredAccess::Credential, "The hub's URL, version and CAs";
    Whoami: GET "self" -> OK Caller, RequiredAccess::Credential, "Who the caller is, and what it reaches";
    Logout: DELETE "self" -> OK Token, RequiredAccess::Credential, "End the caller's own session";
    Explain: POST "explain" (ExplainRequest) -> OK Explanation, RequiredAccess::Credential, "Which grants match, and which claims fail";
    Exchange: POST "sessions" (NewSession) -> CREATED IssuedToken, RequiredAccess::Credential, "Exchange an ID token for a session, or a session for a narrower one";
    Clusters: GET "clusters" -> OK Vec<Cluster>, VIEWER, "List the clusters";
    AddCluster: POST "clusters" (NewCluster) -> CREATED IssuedJoinToken, ADMINISTRATOR, "Add a cluster";
    Cluster: GET "clusters/{name}" -> OK Cluster, VIEWER, "One cluster";
    RemoveCluster: DELETE "clusters/{name}" -> OK Cluster, ADMINISTRATOR, "Remove a cluster";
    Relabel: POST "clusters/{name}/labels" (RelabelRequest) -> OK Cluster, ADMINISTRATOR, "Set and remove a cluster's labels";
    JoinToken: POST "clusters/{name}/join-tokens" (NewJoinToken) -> CREATED IssuedJoinToken, ADMINISTRATOR, "Make a join token";
    Probe: POST "clusters/{name}/probe" (ProbeRequest) -> OK Cluster, RequiredAccess::Credential, "Pass a request through a cluster that the caller reaches or may view";
    Tokens: GET "tokens" -> OK Vec<Token>, VIEWER, "List hub tokens and live sessions";
    CreateToken: POST "tokens" (NewToken) -> CREATED IssuedToken, ADMINISTRATOR, "Make a hub token";
    RevokeToken: DELETE "tokens/{id}" -> OK Token, ADMINISTRATOR, "Revoke a hub token or a session";
    Objects: GET "objects/{kind}" -> OK Vec<Object>, VIEWER, "List the objects of a kind";
    Object: GET "objects/{kind}/{name}" -> OK Object, VIEWER, "One object";
    Apply: POST "apply" (ApplyRequest) -> OK ChangeSet, ADMINISTRATOR, "Create or replace objects: all, or none";
    Delete: POST "delete" (DeleteRequest) -> OK ChangeSet, ADMINISTRATOR, "Delete objects: all, or none";
    Diff: POST "diff" (DiffRequest) -> OK DiffResult, RequiredAccess::Action(GrantedAction::Diff), "Show what an apply would change on each cluster";
    Sync: POST "sync" (SyncRequest) -> OK SyncResult, RequiredAccess::Action(GrantedAction::Sync), "Check sources now";
    Webhook: POST "receivers/{name}" (Value) -> ACCEPTED WebhookReceipt, RequiredAccess::ReceiverSecret, "Report a push, with the Receiver's secret as GitHub, GitLab or Gitea proves it";
    Suspend: POST "objects/{kind}/{name}/suspension" (SuspendRequest) -> OK ChangeSet, ADMINISTRATOR, "Suspend or resume an Addon or a Repository";
    AddonHistory: GET "addons/{name}/history" -> OK History, VIEWER, "List an Addon's revisions, oldest first";
    RollBackAddon: POST "addons/{name}/rollback" (RollbackRequest) -> OK ChangeSet, ADMINISTRATOR, "Return an Addon to an earlier revision, on all its clusters at once";
    ApproveWave: POST "addons/{name}/approvals" (ApprovalRequest) -> CREATED Approval, ADMINISTRATOR, "Approve the wave of an Addon that waits for it";
    Audit: POST "audit" (AuditQuery) -> OK AuditPage, VIEWER, "Search the audit log";
    FollowAudit: POST "audit/follow" (FollowAudit) -> OK AuditTail, VIEWER, "Wait for new events of the audit log";
    Fleet: GET "fleet" -> OK Vec<FleetMember>, RequiredAccess::Credential, "List the clusters that the caller reaches, and whether each can answer";
    AccessRequests: GET "access-requests" -> OK AccessOverview, RequiredAccess::Credential, "List what the caller may ask for, and the requests that it may see";
    RequestAccess: POST "access-requests" (NewAccessRequest) -> CREATED AccessRequestStatus, RequiredAccess::Credential, "Ask for a Grant that needs approval";
    ReviewAccess: POST "access-requests/{id}/reviews" (NewReview) -> OK AccessRequestStatus, RequiredAccess::Credential, "Approve or deny a request, or end its access";
    Recordings: POST "recordings" (RecordingQuery) -> OK RecordingList, REPLAY, "Search the recorded sessions";
    Replay: POST "recordings/{id}/replay" (ReplayRequest) -> OK ReplayPage, REPLAY, "Read a stretch of a recorded session";
    Environments: GET "environments" -> OK Vec<Environment>, RequiredAccess::Credential, "List the namespaces of CI environments: all for a viewer, and otherwise the caller's own";
    CreateEnvironment: POST "environments" (NewEnvironment) -> OK Environment, RequiredAccess::Credential, "Make or renew the namespace of the caller's CI environment";
    DeleteEnvironment: DELETE "environments/{namespace}/clusters/{cluster}" -> ACCEPTED Environment, RequiredAccess::Credential, "Begin to remove a namespace, as an administrator or as one of its jobs";
    Planes: GET "planes" -> OK Vec<PlaneStatus>, RequiredAccess::Credential, "List the planes: all for a viewer, and otherwise those of the caller's grants";
    CreatePlane: POST "planes" (NewPlane) -> ACCEPTED PlaneStatus, RequiredAccess::Credential, "Begin to create a plane, as an administrator or under a grant";
    Plane: GET "planes/{name}" -> OK PlaneStatus, RequiredAccess::Credential, "One plane";
    WatchPlane: POST "planes/{name}/watch" (WatchPlane) -> OK PlaneStatus, RequiredAccess::Credential, "One plane, once it has changed";
    OrderPlane: POST "planes/{name}/orders" (PlaneAction) -> ACCEPTED PlaneStatus, RequiredAccess::Credential, "Begin to hibernate, wake, reconcile, upgrade, back up, rotate or delete a plane";
    PlaneBackups: GET "planes/{name}/backups" -> OK Vec<PlaneBackup>, RequiredAccess::Credential, "List a plane's backups, which outlast it";
    PlaneHistory: GET "planes/{name}/history" -> OK Vec<RestoreWindow>, RequiredAccess::Credential, "List the periods in which a plane can be restored to any second";
    RestorePlane: POST "planes/{name}/restore" (RestoreRequest) -> ACCEPTED PlaneStatus, RequiredAccess::Credential, "Check a backup, and begin to restore it";
    AddWorker: POST "planes/{name}/workers" (NewWorker) -> CREATED WorkerBootstrap, RequiredAccess::Credential, "Get what a node needs to join a plane";
    RemoveWorker: DELETE "planes/{name}/workers/{node}" -> OK PlaneStatus, RequiredAccess::Credential, "Revoke a worker, and delete its Node";
    ReportExtension: POST "extensions/{name}/report" (ExtensionReport) -> OK Vec<ExtensionOrder>, RequiredAccess::Credential, "Report an extension's health and progress, and get its orders";
}

impl Call {
    /// Returns this call's entry in the table.
    pub fn route(self) -> &'static Route {
        &ROUTES[self as usize]
    }
}

impl Route {
    /// Finds the route for a request, with the values of its path parameters. The error is a 404 or a 405.
    pub fn find<'a>(
        method: &Method,
        path: &'a str,
    ) -> Result<(&'static Self, Vec<&'a str>), Status> {
        let rest = path.strip_prefix(PREFIX).unwrap_or_default();
        let mut fitting =
            ROUTES.iter().filter_map(|route| Some((route, route.parameters(rest)?))).peekable();
        if fitting.peek().is_none() {
            return Err(Self::missing(path));
        }
        fitting.find(|(route, _)| route.method == method).ok_or_else(|| {
            Status::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("this route does not take {}", printable(method.as_str(), 20)),
            )
        })
    }

    /// Returns the 404 status for a path that has no route.
    pub fn missing(path: &str) -> Status {
        Status::not_found(format!("the hub has no route {}", printable(path, 100)))
    }

    fn parameters<'a>(&self, path: &'a str) -> Option<Vec<&'a str>> {
        let pairs = || self.path.split('/').zip(path.split('/'));
        let fits = self.path.split('/').count() == path.split('/').count()
            && pairs().all(|(own, given)| own == given || own.starts_with('{'));
        fits.then(|| {
            pairs().filter(|(own, _)| own.starts_with('{')).map(|(_, given)| given).collect()
        })
    }

    /// Returns the full path, with `parameters` in place of the segments in braces.
    pub fn path_with(&self, parameters: &[&str]) -> String {
        let mut parameters = parameters.iter().copied();
        let segments = self.path.split('/').map(|own| {
            if own.starts_with('{') { parameters.next().unwrap_or_default() } else { own }
        });
        format!("{PREFIX}{}", segments.collect::<Vec<_>>().join("/"))
    }

    /// Whether the route writes to the hub's database.
    pub fn is_change(&self) -> bool {
        self.method != Method::GET
            && !matches!(
                self.call,
                Call::Probe
                    | Call::Explain
                    | Call::Diff
                    | Call::Audit
                    | Call::FollowAudit
                    | Call::Recordings
                    | Call::Replay
                    | Call::WatchPlane
            )
    }
}

/// The path of the fleet page.
pub const PAGE_HOME: &str = "/towline/";
/// The routes of the fleet page are under this path. They take its cookie, and no bearer token.
pub const PAGE_PREFIX: &str = "/towline/page/";

/// A route of the fleet page.
#[derive(Debug)]
pub struct PageRoute {
    /// Which route this is.
    pub call: PageCall,
    /// The route's one method.
    pub method: Method,
    /// The path under [`PAGE_PREFIX`].
    pub path: &'static str,
    /// What the cookie's user must have.
    pub need: RequiredAccess,
}

macro_rules! page_routes {
    ($($(#[$doc:meta])* $call:ident: $method:ident $path:literal, $need:expr;)*) => {
        /// Names each route of the fleet page.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum PageCall {
            $($(#[$doc])* $call,)*
        }

        static PAGE_ROUTES: &[PageRoute] = &[$(
            PageRoute { call: PageCall::$call, method: Method::$method, path: $path, need: $need },
        )*];
    };
}

page_routes! {
    /// Gives a [`SessionView`](super::page::SessionView).
    Session: GET "session", RequiredAccess::Nothing;
    /// Takes a [`TokenLogin`](super::page::TokenLogin), and sets the cookie.
    LogIn: POST "session", RequiredAccess::Nothing;
    /// Clears the cookie, and ends its session.
    LogOut: DELETE "session", RequiredAccess::Nothing;
    /// Gives the URL at which the browser logs in to an Issuer.
    StartLogin: POST "login", RequiredAccess::Nothing;
    /// Takes the Issuer's redirect, and sets the cookie.
    FinishLogin: GET "callback", RequiredAccess::Nothing;
    /// Gives a [`ClustersView`](super::page::ClustersView).
    Clusters: GET "clusters", RequiredAccess::Credential;
    /// Gives a [`ClusterView`](super::page::ClusterView).
    Cluster: GET "cluster", RequiredAccess::Credential;
    /// Gives a [`SearchView`](super::page::SearchView).
    Search: GET "search", RequiredAccess::Credential;
    /// Gives a list of [`AppRow`](super::page::AppRow).
    Apps: GET "apps", RequiredAccess::Credential;
    /// Takes an [`OpenApp`](super::page::OpenApp), and gives the URL that logs the browser in to the App.
    OpenApp: POST "apps", RequiredAccess::Credential;
    /// Gives an [`AccessOverview`].
    Access: GET "access", RequiredAccess::Credential;
    /// Takes an [`AccessAction`](super::page::AccessAction), and gives a sentence that says what it did.
    ActOnAccess: POST "access", RequiredAccess::Credential;
    /// Takes a [`RecordingQuery`], and gives a [`RecordingList`].
    Recordings: POST "recordings", REPLAY;
    /// Takes a [`ReplayRequest`] for the recording `id` in the query, and gives a [`ReplayPage`].
    Replay: POST "replay", REPLAY;
    /// Gives an [`AddonsView`](super::page::AddonsView).
    Addons: GET "addons", VIEWER;
    /// Takes a [`PageAction`](super::page::PageAction), and gives a sentence that says what it did.
    Act: POST "actions", ADMINISTRATOR;
    /// Gives a [`PlanesView`](super::page::PlanesView).
    Planes: GET "planes", VIEWER;
    /// Takes an [`AuditQuery`], and gives an [`AuditView`](super::page::AuditView).
    Audit: POST "audit", VIEWER;
    /// Takes a [`KubeconfigRequest`](super::page::KubeconfigRequest), and gives a
    /// [`KubeconfigView`](super::page::KubeconfigView).
    Kubeconfig: POST "kubeconfig", RequiredAccess::Credential;
}

impl PageCall {
    /// Returns this call's entry in the table.
    pub fn route(self) -> &'static PageRoute {
        &PAGE_ROUTES[self as usize]
    }
}

impl PageRoute {
    /// Finds the route for a `path` that is given without [`PAGE_PREFIX`].
    pub fn find(method: &Method, path: &str) -> Option<&'static Self> {
        PAGE_ROUTES.iter().find(|route| route.method == method && route.path == path)
    }
}
