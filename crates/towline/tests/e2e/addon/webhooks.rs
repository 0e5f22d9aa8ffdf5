//! Custom resources behind a real admission webhook, which starts late.

use std::sync::Arc;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use towline_api::Period;
use towline_pki::{Authority, CertificateProfile, CertificateSlot, Usage};
use towline_testkit::{PrivateCluster, Run, eventually, free_port};

use super::pruning::assert_no_drift;
use super::{space, stream};
use crate::World;
use crate::space::{Space, hear};

suite! {
    Unprivileged: [a_custom_resource_waits_for_a_webhook_that_fails_closed],
    Root: [a_custom_resource_waits_for_its_own_webhook_that_fails_open],
}

/// Serves a webhook that sets every object's `spec.size` to 2, until the returned runtime is dropped.
pub(crate) fn serve(
    ca: &Authority,
    host: &str,
    listener: std::net::TcpListener,
) -> Result<Runtime> {
    let profile = CertificateProfile {
        hosts: vec![host.to_owned()],
        ..CertificateProfile::new("webhook", Usage::Server, Period::from_secs(3600))
    };
    let slot = CertificateSlot::new(ca.credentials(&profile)?);
    let tls = TlsAcceptor::from(Arc::new(
        towline_pki::mutual_server_config(slot, &ca.trusted()).map(|mut config| {
            config.alpn_protocols.clear();
            config
        })?,
    ));
    let mutate = async |request: http::Request<hyper::body::Incoming>| {
        let mut review: Value =
            serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
        let patch = BASE64.encode(r#"[{"op": "add", "path": "/spec/size", "value": 2}]"#);
        review["response"] = json!({"uid": review["request"].take()["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        anyhow::Ok(http::Response::new(Full::<bytes::Bytes>::from(review.to_string())))
    };
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    listener.set_nonblocking(true)?;
    runtime.spawn(async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        while let Ok((socket, _)) = listener.accept().await {
            let accepting = tls.accept(socket);
            tokio::spawn(async move {
                let io = TokioIo::new(accepting.await?);
                anyhow::Ok(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(io, hyper::service::service_fn(mutate))
                        .await?,
                )
            });
        }
    });
    Ok(runtime)
}

fn configuration(space: &Space<'_>, ca: &Authority, policy: &str, mut client: Value) -> Value {
    client["caBundle"] = BASE64.encode(ca.certificate().to_pem()).into();
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": space.name},
        "webhooks": [{"name": format!("a.{}", space.group()), "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": policy, "clientConfig": client,
            "rules": [{"apiGroups": [space.group()], "apiVersions": ["*"], "resources": ["gadgets"], "operations": ["CREATE", "UPDATE"]}]}]})
}

fn assert_mutated_for_good(space: &Space<'_>, text: &str) -> Result<()> {
    let gadgets = format!("gadgets.{}", space.group());
    assert_eq!(
        eventually("kubectl knows the kind", || space.get(&format!("{gadgets}/a")))?["spec"]["size"],
        2
    );
    assert_no_drift(space, text, &gadgets)
}

fn a_custom_resource_waits_for_a_webhook_that_fails_closed(world: &World) -> Result<()> {
    let space = space(world)?;
    let ca = Authority::generate("webhook")?;
    let port = free_port()?;
    space.create(&space.definition(&[("v1", true)]))?;
    space.create(&configuration(
        &space,
        &ca,
        "Fail",
        json!({"url": format!("https://127.0.0.1:{port}/")}),
    ))?;
    let text = stream(&[space.gadget("v1", "a")]);
    eventually("the webhook is asked", || {
        holds!(
            space
                .kubectl("create --dry-run=server -f -")
                .run_with(&text)?
                .stderr
                .contains("failed calling webhook")
        )
    })?;
    let applying = space.addon("apply -f -").start_with(text.as_bytes())?;
    hear(&applying, "failed calling webhook")?;
    let _webhook = serve(&ca, "127.0.0.1", std::net::TcpListener::bind(("127.0.0.1", port))?)?;
    applying.finish()?.ok()?;
    assert_mutated_for_good(&space, &text)
}

fn a_custom_resource_waits_for_its_own_webhook_that_fails_open(world: &World) -> Result<()> {
    let private_cluster = world.site()?;
    let ca = Authority::generate("webhook")?;
    let space = Space::new(&private_cluster.single_node.cluster.direct)?;
    let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "hook"}, "spec": {"ports": [{"port": 443}]}});
    let webhook = configuration(
        &space,
        &ca,
        "Ignore",
        json!({"service": {"namespace": space.name, "name": "hook"}}),
    );
    let text =
        stream(&[space.gadget("v1", "a"), webhook, service, space.definition(&[("v1", true)])]);
    let applying = space.addon("apply -f -").start_with(text.as_bytes())?;
    hear(&applying, "has no ready endpoint")?;

    let listener = private_cluster
        .single_node
        .inside
        .enter(|| Ok(std::net::TcpListener::bind((PrivateCluster::INSIDE_IP, 0))?))?;
    let subsets = json!([{"addresses": [{"ip": PrivateCluster::INSIDE_IP}], "ports": [{"port": listener.local_addr()?.port()}]}]);
    let _webhook = serve(&ca, &format!("hook.{}.svc", space.name), listener)?;
    space.create(&json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "hook"}, "subsets": subsets}))?;
    applying.finish()?.ok()?;
    assert_mutated_for_good(&space, &text)
}
