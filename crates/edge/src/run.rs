//! Starts the controller and the proxy, and stops them in order.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::time::sleep;
use towline_api::{Namespace, ObjectName, Period};
use towline_kube::{Client, LeaderElection, ObjectKey};
use towline_proxy::{AccessLog, Listener, PortPair, Proxy, ProxyOptions};
use towline_runtime::{Failure, HealthSource, ProbeServer, bind, bind_udp};

use crate::controller::{
    AcmeOptions, BanResponder, Controller, Exporter, Gateways, ProtectionOptions, Publish,
    TraceOptions,
};
use crate::firewall::InstalledRules;
use crate::metrics::GatewayCounts;
use crate::objects::Address;
use crate::snapshot::Selection;
use crate::watches::Watches;

/// How often the edge checks for an API server outage, and how long a failure must last to count as one.
const OUTAGE_INTERVAL: Duration = Duration::from_secs(2);

/// The options that the flags of `towline edge` set.
pub struct Options {
    /// Which Ingresses are served.
    pub selection: Selection,
    /// The namespace that holds the edge's Lease and Secret.
    pub namespace: Namespace,
    /// The address that serves plain HTTP.
    pub http: SocketAddr,
    /// The address that serves HTTPS.
    pub https: SocketAddr,
    /// Whether the address of HTTPS also serves HTTP/3, over UDP.
    pub http3: bool,
    /// The address that serves probes and metrics, if there is one.
    pub health_listen: Option<SocketAddr>,
    /// The addresses for the status of Ingresses. With `None`, the edge's own address is used.
    pub publish: Option<Publish>,
    /// The name of the edge's own Deployment and Service, to whose pods each Gateway's Service leads. With
    /// `None`, each listener is bound at its Gateway's addresses.
    pub gateway_pods: Option<ObjectName>,
    /// The TLS Secret for hosts that have no certificate.
    pub default_certificate: Option<ObjectKey>,
    /// The threads and the limits on connections.
    pub proxy: ProxyOptions,
    /// Where and how certificates are ordered.
    pub acme: AcmeOptions,
    /// Where the edge learns about clients.
    pub protection: ProtectionOptions,
    /// Where spans are sent.
    pub traces: TraceOptions,
    /// The firewall's installed rules, which are reloaded when their files change.
    pub rules: Option<InstalledRules>,
    /// The access log's file, or `-` for stdout. With `None`, there is no access log.
    pub access_log: Option<PathBuf>,
    /// How long the edge still accepts connections after it is asked to stop, while load balancers catch
    /// up.
    pub drain_delay: Period,
    /// How long open connections then get to finish, before they are cut.
    pub drain_timeout: Period,
}

/// Returns the name of the Lease and of the Secret that the replicas of one class share.
pub fn lease_and_secret_name(class: &str) -> String {
    format!("towline-edge-{class}")
}

struct Health {
    controller: Arc<Controller>,
    is_stopping: AtomicBool,
}

impl HealthSource for Health {
    fn unready_reason(&self) -> Option<String> {
        if self.is_stopping.load(Relaxed) {
            return Some("it is stopping".to_owned());
        }
        let cause = || {
            self.controller
                .watches
                .reader
                .outage()
                .map_or("it has not yet read the cluster".to_owned(), |outage| outage.cause)
        };
        (!self.controller.gateways.is_served()).then(cause)
    }

    fn metrics(&self) -> Option<String> {
        let Controller { metrics, table, watches, .. } = &*self.controller;
        let gateways = GatewayCounts::of(&watches.snapshot.lock().gateways);
        Some(metrics.text(table.load_full(), gateways))
    }
}

/// Returns the address that the edge listens on, or if that is unspecified, the address from which the
/// edge reaches the API server.
async fn own_address(listening: SocketAddr, client: &Client) -> Option<Address> {
    if !listening.ip().is_unspecified() {
        return listening.ip().to_string().parse().ok();
    }
    let server: towline_api::WebUrl = client.server().parse().ok()?;
    let server = tokio::net::lookup_host((server.host(), server.port())).await.ok()?.next()?;
    // Connecting a UDP socket sends nothing.
    let socket =
        std::net::UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(server).and_then(|()| socket.local_addr()).ok()?.ip().to_string().parse().ok()
}

/// Logs when the API server goes away and when it is back, and shows that in a metric.
async fn report_outages(controller: &Controller) -> Infallible {
    loop {
        sleep(OUTAGE_INTERVAL).await;
        let outage = controller
            .watches
            .reader
            .outage()
            .filter(|outage| outage.since.elapsed() >= OUTAGE_INTERVAL);
        match (controller.metrics.is_api_server_away.set(outage.is_some().into()), outage) {
            (0, Some(outage)) => tracing::warn!(
                "the routes stay as they are until the API server is back: {}",
                outage.cause
            ),
            (1, None) => tracing::info!("the API server is back"),
            _ => {}
        }
    }
}

/// Serves until `stop` resolves, and then drains. Requests are served on separate worker threads.
pub fn run(
    client: Client,
    options: Options,
    stop: LocalBoxFuture<'static, ()>,
) -> LocalBoxFuture<'static, Result<(), Failure>> {
    Box::pin(async move {
        let Options { selection, namespace, publish, default_certificate, acme, .. } = options;
        let (http_socket, http) = bind(options.http, "--http")?;
        let (https_socket, https) = bind(options.https, "--https")?;
        let quic_socket = options.http3.then(|| bind_udp(https)).transpose().map_err(|error| {
            Failure::failed(format!("cannot listen on {https} over UDP, for --http3: {error}"))
        })?;
        let probes = ProbeServer::bind(options.health_listen).await?;
        let publish = match publish {
            Some(publish) => publish,
            None => Publish::Addresses(own_address(http, &client).await.into_iter().collect()),
        };
        let class = selection.class.as_ref().map(ObjectName::to_string).unwrap_or_default();
        let name = lease_and_secret_name(&class);
        let may_lead = selection.only_gateway.is_none();
        let own_pods =
            options.gateway_pods.map(|name| ObjectKey::new(namespace.as_str(), name.as_str()));
        let controller = Arc::new(Controller {
            gateways: Gateways::new(own_pods),
            watches: Watches::new(Arc::new(client), selection),
            table: Default::default(),
            routes: Arc::default(),
            metrics: Default::default(),
            own_secret: ObjectKey::new(namespace.as_str(), &name),
            default_certificate,
            settled: tokio::sync::watch::Sender::new(false),
        });
        if let Some(installed) = &options.rules {
            installed.announce();
            controller.watches.snapshot.lock().set_rules(installed.rules.clone());
        }
        let log = options.access_log.as_deref().map(AccessLog::open).transpose()?;
        let proxy = Proxy::start(options.proxy, controller.metrics.proxy.clone(), log)?;
        let protection = options.protection.start(&controller, &proxy, &acme);
        let exporter = Exporter::new(&controller, &proxy, options.traces);
        let bans = BanResponder::new(&controller, &proxy, &class);
        let ports = PortPair { http: http.port(), https: https.port() };
        let http_listener =
            Listener::http(http_socket, controller.routes.clone()).with_ports(ports);
        let https_listener = Listener::https(https_socket, controller.routes.clone())?
            .with_ports(ports)
            .with_http3(options.http3);
        let http3 = quic_socket
            .map(|socket| proxy.serve_http3(socket, controller.routes.clone()))
            .transpose()?;
        let http3 = http3.unwrap_or_else(|| Box::pin(std::future::pending()));
        let election = LeaderElection::new(controller.client(), namespace.as_str(), &name);
        let health = Arc::new(Health { controller: controller.clone(), is_stopping: false.into() });

        // No connection is accepted before the first table: with half a table, a guarded path could fall to
        // an open route.
        let settled =
            async || drop(controller.settled.subscribe().wait_for(|is_settled| *is_settled).await);
        let lead = async {
            let lead = async {
                settled().await;
                if !may_lead {
                    std::future::pending::<()>().await;
                }
                election.lead(async || controller.lead(&publish, &acme).await).await
            };
            tokio::select! {
                never = lead => match never {},
                () = stop => health.is_stopping.store(true, Relaxed),
            }
            tracing::info!(
                "stopping, with {} connections open",
                controller.metrics.proxy.connections.get()
            );
            tokio::join!(election.resign(), sleep(options.drain_delay.duration()));
        };
        let accept = async {
            settled().await;
            tracing::info!(
                "serving {} Ingresses on {http} and {https}",
                controller.table.load().stats.len()
            );
            tokio::select! {
            never = proxy.serve(http_listener) => never,
            never = proxy.serve(https_listener) => never,
            never = http3 => never,
                never = controller.serve_gateways(&proxy) => never,
                never = controller.serve_stream_ports(&proxy, http.ip()) => never,
            }
        };
        let serve = pin!(async {
            tokio::select! {
                never = accept => match never {},
                () = lead => {}
            }
            match proxy.drain(options.drain_timeout.duration()).await {
                0 => tracing::info!("all connections have ended"),
                count => tracing::warn!(
                    "{count} connections were still open after {}, and are cut",
                    options.drain_timeout
                ),
            }
            tokio::join!(proxy.flush_log(), exporter.flush(), bans.leave());
            Ok(())
        });
        tokio::select! {
            ended = serve => ended,
            Err(failure) = controller.watches.follow() => Err(failure),
            never = controller.reconcile_table() => match never {},
            never = controller.reload_rules(options.rules) => match never {},
            never = probes.serve(health.clone()) => match never {},
            never = report_outages(&controller) => match never {},
            never = proxy.maintain() => match never {},
            never = protection => match never {},
            never = exporter.run() => match never {},
            never = bans.run() => match never {},
        }
    })
}
