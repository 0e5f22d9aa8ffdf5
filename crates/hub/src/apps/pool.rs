//! HTTP/1.1 connections to an App's Service. Each is one stream of the cluster's link.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body as _;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;
use tokio_util::sync::CancellationToken;
use towline_api::Status;
use towline_api::link::StreamType;
use towline_api::objects::{App, AppTls};
use towline_pki::{Certificate, Trust};
use towline_runtime::{Io, causes};
use towline_tunnel::as_socket;

use crate::error::{NoAnswer, internal_error};
use crate::links::ClusterRequest;

/// A connection is closed once this long has passed since its last request, and that is answered.
const IDLE_TIME: Duration = Duration::from_secs(30);
const MAX_KEPT: usize = 64;
const CONNECT_TIME: Duration = Duration::from_secs(20);

pub(super) type AppBody = UnsyncBoxBody<Bytes, hyper::Error>;

struct Connection {
    sender: SendRequest<AppBody>,
    used: Instant,
    /// A token that is cancelled when new requests should take another link.
    retired: CancellationToken,
}

/// The connections to one Service, including those whose last response is still being read.
#[derive(Default)]
pub(super) struct Pool(Mutex<Vec<Connection>>);

fn unreachable(app: &App, cause: &dyn std::fmt::Display) -> Status {
    let service = &app.service;
    Status::bad_gateway(format!(
        "the Service {}/{} did not answer: {cause}",
        service.namespace, service.name
    ))
}

async fn with_tls(
    app: &App,
    tls: &AppTls,
    socket: impl Io + 'static,
) -> Result<Box<dyn Io>, Status> {
    let trust = match &tls.ca {
        Some(pem) => {
            Trust::default().with(&Certificate::all_from_pem(pem).map_err(internal_error)?)
        }
        None => Trust::default().with_system_roots(),
    };
    let own_name = || format!("{}.{}.svc", app.service.name, app.service.namespace);
    let name =
        ServerName::try_from(tls.server_name.as_ref().map_or_else(own_name, ToString::to_string));
    let connecting = TlsConnector::from(Arc::new(trust.client_config(None)))
        .connect(name.map_err(internal_error)?, socket);
    Ok(Box::new(connecting.await.map_err(|error| unreachable(app, &causes(&error)))?))
}

impl Pool {
    /// Closes the connections that are idle for too long, or are on a link that is going away.
    pub(super) fn tidy(&self) {
        self.0.lock().retain(|it| {
            !it.sender.is_closed() && !it.retired.is_cancelled() && it.used.elapsed() < IDLE_TIME
        });
    }

    fn take(&self) -> Option<Connection> {
        self.tidy();
        let mut all = self.0.lock();
        let index = all.iter().rposition(|connection| connection.sender.is_ready())?;
        Some(all.remove(index))
    }

    async fn connect(
        self: &Arc<Self>,
        app: &App,
        cluster: &ClusterRequest,
    ) -> Result<Connection, Status> {
        let route = cluster
            .wait_for_route(Instant::now(), cluster.max_wait())
            .await
            .map_err(|error| error.status)?;
        let path = app.service.stream_path().parse().map_err(internal_error)?;
        let retired = CancellationToken::new();
        let connecting = async {
            let (receiver, sender, handle) = cluster
                .connect(route, StreamType::Service, path)
                .await
                .map_err(Status::bad_gateway)?;
            let (socket, pump) = as_socket(receiver, sender);
            let (pool, retired) = (Arc::downgrade(self), retired.clone());
            let shutdown = &cluster.forwarder.shutdown;
            shutdown.spawn(async move {
                let retire = async {
                    handle.leaving().await;
                    retired.cancel();
                    pool.upgrade().inspect(|pool| pool.tidy());
                    std::future::pending().await
                };
                tokio::select! {
                    () = pump => {}
                    () = retire => {}
                }
            });
            let socket: Box<dyn Io> = match &app.tls {
                Some(tls) => with_tls(app, tls, socket).await?,
                None => Box::new(socket),
            };
            let handshake = Builder::new().max_headers(256).handshake(TokioIo::new(socket)).await;
            let (sender, driver) = handshake.map_err(|error| unreachable(app, &causes(&error)))?;
            shutdown.spawn(driver.with_upgrades());
            Ok::<_, Status>(sender)
        };
        let sender = timeout(CONNECT_TIME, connecting)
            .await
            .map_err(|_| unreachable(app, &NoAnswer(CONNECT_TIME)))??;
        Ok(Connection { sender, used: Instant::now(), retired })
    }

    /// Sends a request. It is sent again only if a kept connection fails, and that cannot repeat a change.
    pub(super) async fn send(
        self: &Arc<Self>,
        app: &App,
        cluster: &ClusterRequest,
        mut request: Request<AppBody>,
    ) -> Result<Response<Incoming>, Status> {
        let mut kept = self.take();
        loop {
            let was_kept = kept.is_some();
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => self.connect(app, cluster).await?,
            };
            let (head, body) = request.into_parts();
            let repeat =
                (was_kept && head.method.is_safe() && body.is_end_stream()).then(|| head.clone());
            match connection.sender.try_send_request(Request::from_parts(head, body)).await {
                Ok(response) => {
                    let mut all = self.0.lock();
                    if all.len() < MAX_KEPT {
                        all.push(Connection { used: Instant::now(), ..connection });
                    }
                    return Ok(response);
                }
                Err(mut error) => {
                    let repeated =
                        || repeat.map(|head| Request::from_parts(head, AppBody::default()));
                    let again = error.take_message().filter(|_| was_kept).or_else(repeated);
                    request =
                        again.ok_or_else(|| unreachable(app, &causes(&error.into_error())))?;
                }
            }
        }
    }
}
