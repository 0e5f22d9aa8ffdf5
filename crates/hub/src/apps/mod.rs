//! Private web apps: a request to an App's host is authorised here, and then proxied to its Service.

mod directory;
mod headers;
mod login;
mod pool;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use http::header::{self, HeaderValue};
use http::{Method, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use towline_api::request::Upgrade;
use towline_api::{Group, RequestId, Status};
use towline_pki::DataCipher;
use towline_tunnel::StreamError;

pub(crate) use self::directory::{AppDirectory, PublishedApp};
pub(crate) use self::login::callback_url;
use crate::audit::{AuditEntry, AuditLog};
use crate::auth::{Authenticator, Caller, Permissions, REVOKED};
use crate::certificates::Certificates;
use crate::error::internal_error;
use crate::fleet::{Fleet, too_many_open};
use crate::in_flight::InFlightGuard;
use crate::inbound::Peer;
use crate::links::{ClusterRequest, Forwarder};
use crate::mirror::Mirror;

/// How long an App may accept the token that says who the user is.
const ASSERTION_LIFETIME: Duration = Duration::from_secs(300);
const TIDY_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) type AppResponse = Response<Option<BoxStream<'static, Result<Bytes, StreamError>>>>;

pub(crate) struct AppGateway {
    pub(crate) directory: Arc<AppDirectory>,
    pub(crate) auth: Arc<Authenticator>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) audit: Arc<AuditLog>,
    pub(crate) mirror: Arc<Mirror>,
    pub(crate) forwarder: Arc<Forwarder>,
    pub(crate) certificates: Arc<Certificates>,
    pub(crate) cipher: Arc<DataCipher>,
    pub(crate) streams_per_caller: u32,
}

/// A caller who may open an App.
struct Visitor {
    caller: Arc<Caller>,
    permissions: Arc<Permissions>,
    groups: BTreeSet<Group>,
}

/// Returns the groups that the App is told of, or says how the caller could get access.
pub(crate) fn check_access(
    permissions: &Permissions,
    app: &PublishedApp,
) -> Result<BTreeSet<Group>, Status> {
    permissions.app_groups(&app.name).ok_or_else(|| {
        let how = permissions.how_to_ask(|grant| grant.gives_app(&app.name));
        let advice =
            how.unwrap_or_else(|| "it needs a Grant that names the App in apps".to_owned());
        Status::forbidden(format!(
            "{} has no access to app \"{}\"; {advice}",
            permissions.identity.user, app.name
        ))
    })
}

impl AppGateway {
    async fn admit(
        &self,
        app: &PublishedApp,
        credential: &str,
        may_recheck: bool,
        entry: &mut AuditEntry,
    ) -> Result<Visitor, Status> {
        let mut seen = may_recheck.then(|| self.mirror.generation());
        loop {
            let known = self.auth.authenticate(credential, towline_pki::digest, entry).await;
            let visitor = known.and_then(|(caller, permissions)| {
                Ok(Visitor { groups: check_access(&permissions, app)?, caller, permissions })
            });
            match visitor {
                Err(refusal) => self.mirror.recheck_refusal(refusal, seen.take()).await?,
                admitted => return admitted,
            }
        }
    }

    /// Serves one request. `may_recheck` says whether an unknown credential is worth a read of the database.
    pub(crate) async fn serve(
        &self,
        app: Arc<PublishedApp>,
        peer: &Peer,
        id: RequestId,
        request: Request<Incoming>,
        may_recheck: bool,
        entry: &mut AuditEntry,
    ) -> Result<AppResponse, Status> {
        let (method, uri, sent) = (request.method(), request.uri(), request.headers());
        if uri.path() == login::CALLBACK {
            return Ok(login::finish(&self.cipher, &app, uri, sent)?.map(|()| None));
        }
        if matches!(*method, Method::CONNECT | Method::TRACE) {
            return Err(Status::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("towline does not forward {method}"),
            ));
        }
        let presented = headers::credential(sent).map(str::to_owned);
        let is_browser = presented.is_none();
        if is_browser && headers::is_from_elsewhere(method, sent, &app.url) {
            return Err(Status::forbidden(
                "another origin may link to this app, and may not call it",
            ));
        }
        let admitted = match presented
            .or_else(|| Some(login::token(&self.cipher, &app, sent)?.expose()))
        {
            Some(credential) => self.admit(&app, &credential, may_recheck, entry).await,
            None => Err(Status::unauthorized(format!(
                "open {} in a browser to log in, or send a credential of the hub in the header Towline-Token",
                app.url
            ))),
        };
        match admitted {
            Err(status)
                if status.code == StatusCode::UNAUTHORIZED
                    && is_browser
                    && headers::is_navigation(method, sent) =>
            {
                Ok(login::begin(&self.cipher, self.certificates.url(), &app, uri, sent)?
                    .map(|()| None))
            }
            admitted => self.proxy(app, admitted?, peer, id, request, entry).await,
        }
    }

    /// Returns the signed token that tells the App who the user is.
    fn assertion(
        &self,
        app: &PublishedApp,
        Visitor { permissions, groups, .. }: &Visitor,
    ) -> String {
        let now = Timestamp::now();
        let mut claims = serde_json::json!({
            "iss": self.certificates.url(),
            "aud": app.url,
            "sub": permissions.identity.user,
            "groups": groups,
            "iat": now.as_second(),
            "exp": (now + ASSERTION_LIFETIME).as_second(),
        });
        for (name, value) in [("name", &permissions.actor.alias), ("email", &permissions.email)] {
            value.iter().for_each(|value| claims[name] = value.as_str().into());
        }
        self.certificates.assertion_key().sign(&claims.to_string())
    }

    /// Returns a future that resolves when the visitor loses access, or the App is changed or deleted.
    fn access_ended(
        &self,
        app: Arc<PublishedApp>,
        caller: Arc<Caller>,
        counted: [InFlightGuard; 2],
    ) -> BoxFuture<'static, ()> {
        let (auth, directory) = (self.auth.clone(), self.directory.clone());
        async move {
            let _counted = counted;
            auth.access_ended(&caller, |now| {
                directory.has(&app) && now.app_groups(&app.name).is_some()
            })
            .await;
        }
        .boxed()
    }

    async fn proxy(
        &self,
        app: Arc<PublishedApp>,
        visitor: Visitor,
        peer: &Peer,
        id: RequestId,
        mut request: Request<Incoming>,
        entry: &mut AuditEntry,
    ) -> Result<AppResponse, Status> {
        self.audit.check_capacity()?;
        let limit = self.streams_per_caller;
        let open = visitor
            .caller
            .streams
            .try_enter(limit)
            .ok_or_else(|| too_many_open(&visitor.permissions.identity.user, limit))?;
        let cluster = self.fleet.find(app.spec.cluster.as_str()).map_err(Status::bad_gateway)?;
        let cluster =
            ClusterRequest { forwarder: self.forwarder.clone(), cluster, id, may_wait: true };
        let upgrade = Upgrade::from_headers(request.headers())
            .map(|protocol| (protocol, hyper::upgrade::on(&mut request)));
        let (mut head, body) = request.into_parts();
        headers::scrub_request(&mut head.headers);
        peer.add_forwarded_for(&mut head.headers);
        let host = app.url.trim_start_matches("https://");
        for (name, value) in [
            ("host", host),
            ("x-forwarded-host", host),
            ("x-forwarded-proto", "https"),
            ("towline-assertion", &self.assertion(&app, &visitor)),
        ] {
            head.headers.insert(name, HeaderValue::from_str(value).map_err(internal_error)?);
        }
        upgrade.iter().for_each(|(protocol, _)| protocol.add_to(&mut head.headers));
        // hyper takes a GET or a DELETE of unknown length to have no body.
        if !http_body::Body::is_end_stream(&body)
            && !head.headers.contains_key(header::CONTENT_LENGTH)
        {
            head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        head.uri = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
        head.version = Version::HTTP_11;
        head.extensions.clear();
        let mut ended =
            self.access_ended(app.clone(), visitor.caller, [open, peer.streams.enter()]);
        let mut response = tokio::select! {
            response = app.pool.send(&app.spec, &cluster, Request::from_parts(head, body.boxed_unsync())) => response?,
            () = &mut ended => return Err(Status::forbidden(REVOKED)),
        };
        headers::scrub_response(response.headers_mut());
        *response.version_mut() = Version::HTTP_11;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let (protocol, browser) = upgrade.ok_or_else(|| {
                Status::bad_gateway("the app switched protocols without being asked")
            })?;
            protocol.add_to(response.headers_mut());
            self.splice(browser, hyper::upgrade::on(&mut response), ended, entry.split());
            return Ok(response.map(|_| None));
        }
        response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
        Ok(response.map(|body| Some(until_ended(body, ended))))
    }

    fn splice(
        &self,
        browser: OnUpgrade,
        app: OnUpgrade,
        ended: BoxFuture<'static, ()>,
        mut entry: AuditEntry,
    ) {
        let work = self.forwarder.shutdown.drain.guard();
        self.forwarder.shutdown.spawn(async move {
            let _work = work;
            let Ok((browser, app)) = tokio::try_join!(browser, app) else { return };
            let (mut browser, mut app) = (TokioIo::new(browser), TokioIo::new(app));
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut browser, &mut app) => {}
                () = ended => entry.cut(REVOKED),
            }
        });
    }

    pub(crate) async fn run_maintenance(&self) -> Infallible {
        loop {
            tokio::time::sleep(TIDY_INTERVAL).await;
            self.directory.all().iter().for_each(|app| app.pool.tidy());
        }
    }
}

/// Streams an App's response, and breaks it off when access ends.
fn until_ended(
    body: Incoming,
    ended: BoxFuture<'static, ()>,
) -> BoxStream<'static, Result<Bytes, StreamError>> {
    let next = async |state: Option<(Incoming, BoxFuture<'static, ()>)>| {
        let (mut body, mut ended) = state?;
        let frame = tokio::select! {
            biased;
            () = &mut ended => Err(REVOKED.to_owned()),
            frame = body.frame() => frame?.map_err(|error| error.to_string()),
        };
        let rest = frame.is_ok().then_some((body, ended));
        Some((
            frame.map(|frame| frame.into_data().unwrap_or_default()).map_err(StreamError::Source),
            rest,
        ))
    };
    stream::unfold(Some((body, ended)), next).boxed()
}
