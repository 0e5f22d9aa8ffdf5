//! Tests of when a link does without its inner TLS, against a load balancer that holds the hub's own key.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use towline_api::Principal;
use towline_pki::{CertificateSlot, Trust};
use towline_runtime::Dialer;
use towline_testkit::{Agent, FaultProxy, Hub, Reply};

use crate::outages::RESUMES;
use crate::rogue::{authority, credentials};
use crate::space::Space;
use crate::{World, binary};

suite! {
    Unprivileged: [
        a_link_keeps_its_inner_tls_unless_its_connection_ends_at_the_hub,
        a_bound_link_outlives_a_move_behind_a_load_balancer_which_cannot_read_it,
        a_bound_link_keeps_one_layer_through_another_replica,
    ],
}

const MARKER: &str = "plain-text-that-only-the-cluster-may-read";

/// Ends TLS in front of a hub, and keeps all that the hub sends. WebSocket does not mask that direction.
struct Eavesdropper {
    port: u16,
    heard: Arc<Mutex<Vec<u8>>>,
    _runtime: tokio::runtime::Runtime,
}

impl Eavesdropper {
    fn before(hub: &Hub) -> Result<Self> {
        let ca = authority(hub)?;
        let slot = CertificateSlot::new(credentials(&ca, Some(Principal::Hub))?);
        let acceptor = TlsAcceptor::from(Arc::new(towline_pki::server_config(slot, |_| None)));
        let client =
            Arc::new(Trust::default().with_hub(ca.certificate().digest()).client_config(None));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let (port, hub_port) = (listener.local_addr()?.port(), hub.port);
        let heard = Arc::<Mutex<Vec<u8>>>::default();
        let kept = heard.clone();
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (acceptor, client, kept) = (acceptor.clone(), client.clone(), kept.clone());
                tokio::spawn(async move {
                    let mut agent = acceptor.accept(socket).await?;
                    let hub = Dialer::direct("127.0.0.1", hub_port).tls(client, None).await?;
                    let (from_hub, to_hub) = tokio::io::split(hub);
                    let from_hub = tokio_util::io::InspectReader::new(from_hub, |bytes| {
                        kept.lock().unwrap().extend_from_slice(bytes)
                    });
                    let mut hub = tokio::io::join(from_hub, to_hub);
                    anyhow::Ok(tokio::io::copy_bidirectional(&mut agent, &mut hub).await?)
                });
            }
        });
        Ok(Self { port, heard, _runtime: runtime })
    }

    fn has_heard(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.heard.lock().unwrap()).contains(text)
    }
}

/// A linked cluster whose agent's path can be changed, with a watch that is open on the link.
struct Linked<'a> {
    hub: &'a Hub,
    path: FaultProxy,
    watch: Reply,
    objects: String,
    _held: (Agent, Space<'a>),
}

impl<'a> Linked<'a> {
    fn through(world: &'a World, hub: &'a Hub, port: u16) -> Result<Self> {
        let path = FaultProxy::to(&[port])?;
        let cluster = world.cluster()?;
        let agent =
            hub.connect("one", cluster.plane.admin_kubeconfig(), &["--hub", &path.url()])?;
        let space = Space::new(&cluster.direct)?;
        let objects = format!("/clusters/one/api/v1/namespaces/{}/secrets", space.name);
        let watch = hub.admin_http()?.get(&format!("{objects}?watch=1"))?;
        Ok(Self { hub, path, watch, objects, _held: (agent, space) })
    }

    /// Sends the marker to the cluster in a Secret, which is never compressed, and awaits it on the watch.
    fn carries_the_marker(&mut self, name: &str) -> Result<()> {
        let secret = json!({"metadata": {"name": name, "annotations": {"text": MARKER}}});
        let http = self.hub.admin_http()?.with("Content-Type: application/json");
        assert_eq!(http.send("POST", &self.objects, &secret.to_string())?.status, 201);
        let mut events = Vec::new();
        while !String::from_utf8_lossy(&events).contains(&format!("\"name\":\"{name}\"")) {
            events.extend(self.watch.chunk()?.unwrap());
        }
        Ok(())
    }

    fn move_to(&self, port: u16) -> Result<()> {
        let resumes = self.hub.metric(RESUMES)?;
        self.path.set_targets(&[port]);
        self.path.cut();
        self.hub.metric_reaches(RESUMES, resumes + 1)
    }
}

fn a_link_keeps_its_inner_tls_unless_its_connection_ends_at_the_hub(world: &World) -> Result<()> {
    for (setting, is_behind, layers) in [
        ("auto", false, "one layer"),
        ("auto", true, "two layers"),
        ("always", false, "two layers"),
    ] {
        let hub = Hub::start(binary(), &["--inner-tls", setting])?;
        let balancer = Eavesdropper::before(&hub)?;
        let port = if is_behind { balancer.port } else { hub.port };
        Linked::through(world, &hub, port)?.carries_the_marker("first")?;
        hub.logs(&format!("with {layers} of TLS"))?;
        assert_eq!(balancer.has_heard("101 Switching Protocols"), is_behind);
        assert!(!balancer.has_heard(MARKER));
    }
    Ok(())
}

fn a_bound_link_outlives_a_move_behind_a_load_balancer_which_cannot_read_it(
    world: &World,
) -> Result<()> {
    let hub = Hub::start(binary(), &["--inner-tls", "auto"])?;
    let balancer = Eavesdropper::before(&hub)?;
    let mut linked = Linked::through(world, &hub, hub.port)?;
    hub.logs("with one layer of TLS")?;
    for (name, port) in [("behind", balancer.port), ("again", balancer.port), ("back", hub.port)] {
        linked.move_to(port)?;
        linked.carries_the_marker(name)?;
    }
    assert!(balancer.has_heard("encrypt") && !balancer.has_heard(MARKER));
    assert_eq!(hub.metric("links_made_total")?, 1);
    hub.logs("resumed its link behind a proxy, with two layers of TLS")?;
    Ok(())
}

fn a_bound_link_keeps_one_layer_through_another_replica(world: &World) -> Result<()> {
    let url = world.postgres()?.database()?;
    let holder = Hub::replica(binary(), &url, &["--inner-tls", "auto"])?;
    let other = Hub::replica(binary(), &url, &[])?;
    let mut linked = Linked::through(world, &holder, holder.port)?;
    holder.logs("with one layer of TLS")?;
    linked.move_to(other.port)?;
    linked.carries_the_marker("passed")?;
    assert!(!holder.process.log().contains("two layers"));
    assert_eq!((holder.metric("links_made_total")?, other.metric("links_made_total")?), (1, 0));
    Ok(())
}
