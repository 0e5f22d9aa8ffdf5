//! Tests each end of the link against a peer that breaks the rules.

use std::fs;
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::*;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use towline_api::link::{CONNECT_PATH, Hello, HelloReply, LinkAddress, PROTOCOL, Resumption};
use towline_api::{HUB_SERVER_NAME, Period, Principal, Version};
use towline_pki::{Authority, CertificateProfile, CertificateSlot, Credentials, Trust, Usage};
use towline_runtime::Dialer;
use towline_testkit::Hub;
use towline_tunnel::websocket::{self, WebSocket};
use towline_tunnel::{MemoryBudget, Opener, Pipe, message};

use crate::{World, assert_says};

suite! {
    Unprivileged: [
        only_an_agents_certificate_from_the_hubs_ca_gets_a_link,
        the_hub_refuses_a_protocol_that_it_does_not_know,
        an_agent_does_not_do_all_that_its_hub_says,
    ],
}

pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

pub(crate) fn authority(hub: &Hub) -> Result<Authority> {
    Ok(Authority::from_pem(
        &fs::read_to_string(hub.file("ca.crt"))?,
        &fs::read_to_string(hub.file("ca.key"))?,
    )?)
}

pub(crate) fn credentials(ca: &Authority, principal: Option<Principal>) -> Result<Credentials> {
    Ok(ca.credentials(&CertificateProfile {
        principal,
        ..CertificateProfile::new("rogue", Usage::Both, Period::from_secs(600))
    })?)
}

async fn offer_link(hub: &Hub, shown: Option<&Credentials>) -> Result<HelloReply> {
    let trust = Trust::default().with_hub(authority(hub)?.certificate().digest());
    let outer = Dialer::direct("127.0.0.1", hub.port)
        .tls(Arc::new(trust.clone().client_config(None)), None)
        .await?;
    let pipe = Pipe::new(websocket::connect(outer, "hub", CONNECT_PATH, PROTOCOL).await?);
    let mut inner = TlsConnector::from(Arc::new(trust.client_config(shown)))
        .connect(HUB_SERVER_NAME.try_into()?, pipe)
        .await?;
    let hello = Hello::Link {
        worker: false,
        compression: false,
        binding: None,
        identities: Vec::new(),
        instance: [1; 8].into(),
        version: Version::current(),
        is_exclusive: false,
    };
    message::write(&mut inner, &hello).await?;
    Ok(message::read(&mut inner).await?)
}

fn only_an_agents_certificate_from_the_hubs_ca_gets_a_link(world: &World) -> Result<()> {
    let (hub, agent) = world.linked(&[], &[])?;
    let identity: serde_json::Value = serde_json::from_slice(&fs::read(agent.identity_file())?)?;
    let real =
        towline_pki::Certificate::from_pem(identity["enrolment"]["certificate"].as_str().unwrap())?
            .principal();
    let Some(Principal::Agent(mut elsewhere)) = real else {
        panic!("no role in the agent's certificate")
    };
    assert_eq!(hub.cluster("one")?["id"], elsewhere.cluster.to_string());
    hub.add("two")?;
    elsewhere.cluster = hub.cluster("two")?["id"].as_str().unwrap().parse()?;

    let ca = authority(&hub)?;
    block_on(async {
        assert!(matches!(
            offer_link(&hub, Some(&credentials(&ca, real)?)).await?,
            HelloReply::Linked { .. }
        ));
        assert!(matches!(offer_link(&hub, None).await?, HelloReply::Refused(_)));
        for role in [None, Some(Principal::Hub), Some(Principal::Agent(elsewhere))] {
            assert!(
                matches!(
                    offer_link(&hub, Some(&credentials(&ca, role)?)).await?,
                    HelloReply::Refused(_)
                ),
                "{role:?}"
            );
        }
        assert!(
            offer_link(&hub, Some(&credentials(&Authority::generate("other")?, real)?))
                .await
                .is_err()
        );
        Ok(())
    })
}

fn the_hub_refuses_a_protocol_that_it_does_not_know(_: &World) -> Result<()> {
    let hub = Hub::start(crate::binary(), &[])?;
    let offering = |protocols: &str| {
        hub.http()?
            .websocket()
            .with(&format!("Sec-WebSocket-Protocol: {protocols}"))
            .get(CONNECT_PATH)
    };
    assert_says(&offering("link.v99.towline.dev")?.refusal()?.1, "upgrade the hub first");
    assert_eq!(offering("link.v99.towline.dev, link.v1.towline.dev")?.status, 101);
    assert_says(
        &hub.http()?.get(CONNECT_PATH)?.refusal()?.1,
        "must pass the Upgrade and Connection headers",
    );
    Ok(())
}

/// Poses as the hub, with its real key, to the next agent that dials `port`.
async fn pose_as_hub(ca: &Authority, port: u16) -> Result<Opener> {
    let slot = CertificateSlot::new(credentials(ca, Some(Principal::Hub))?);
    let tls = TlsAcceptor::from(Arc::new(towline_pki::mutual_server_config(slot, &ca.trusted())?));
    let outer = tls
        .accept(tokio::net::TcpListener::bind(("127.0.0.1", port)).await?.accept().await?.0)
        .await?;
    let (sender, mut upgrades) = tokio::sync::mpsc::channel(1);
    let service = hyper::service::service_fn(move |mut request: Request<hyper::body::Incoming>| {
        sender.try_send(hyper::upgrade::on(&mut request)).unwrap();
        let head: Response<()> = websocket::accept_response(request.headers(), PROTOCOL).unwrap();
        std::future::ready(anyhow::Ok(head.map(|()| Empty::<bytes::Bytes>::new())))
    });
    hyper::server::conn::http1::Builder::new()
        .serve_connection(TokioIo::new(outer), service)
        .with_upgrades()
        .await?;
    let mut inner =
        tls.accept(Pipe::new(WebSocket::server(TokioIo::new(upgrades.try_recv()?.await?)))).await?;
    message::read::<Hello>(&mut inner).await?;
    let address = LinkAddress { replica: towline_pki::random(), link: towline_pki::random() };
    let resumption = Resumption { address, timeout: "1s".parse()? };
    message::write(
        &mut inner,
        &HelloReply::Linked {
            url: towline_api::HubUrl::localhost(port),
            resumption,
            is_bound: false,
        },
    )
    .await?;
    let (opener, driver) =
        Opener::start(inner, MemoryBudget::new(1 << 20), Default::default()).await?;
    tokio::spawn(driver);
    Ok(opener)
}

fn an_agent_does_not_do_all_that_its_hub_says(world: &World) -> Result<()> {
    let (mut hub, mut agent) = world.linked(&[], &[])?;
    hub.process.kill();
    agent.restart()?;
    block_on(async {
        let link = pose_as_hub(&authority(&hub)?, hub.port).await?;
        let ask = async |method: &str, uri: &str, identity: Option<&str>| {
            let mut request =
                Request::builder().method(method).uri(uri).header("towline-stream", "kubernetes");
            request = request
                .header("impersonate-user", "admin")
                .header("impersonate-group", "system:masters");
            if let Some(json) = identity {
                request = request.header("towline-identity", BASE64_URL_SAFE_NO_PAD.encode(json));
            }
            let (head, body) =
                link.open(request.body(())?, false, None)?.0.wait().await?.into_parts();
            anyhow::Ok(format!(
                "{} {}",
                head.status.as_u16(),
                String::from_utf8_lossy(&body.collect().await?.to_bytes())
            ))
        };
        let secrets = "https://agent/api/v1/secrets";
        let plain = Some(r#"{"user": "towline:a"}"#);
        assert_says(&ask("GET", secrets, None).await?, "it has no identity");
        for identity in
            [r#"{"user": "admin"}"#, r#"{"user": "towline:a", "groups": ["system:masters"]}"#]
        {
            assert_says(
                &ask("GET", secrets, Some(identity)).await?,
                "it must start with \\\"towline:\\\"",
            );
        }
        assert_says(&ask("GET", secrets, plain).await?, "User \\\"towline:a\\\" cannot list");
        assert_says(&ask("TRACE", secrets, plain).await?, "405 ");
        // Nothing listens on this port, so an answer can come only from the agent's own API server.
        let elsewhere = format!("https://127.0.0.1:{}/version", towline_testkit::free_port()?);
        assert_says(&ask("GET", &elsewhere, plain).await?, "gitVersion");
        Ok(())
    })
}
