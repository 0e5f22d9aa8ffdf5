//! Builds the addons that every plane has, kube-proxy and DNS, and lets a step apply an addon or wait.

use std::net::SocketAddrV4;
use std::sync::Arc;

use serde_json::Value;
use towline_addon::{Addon, ApplyEvent, ApplyOptions, Audience, Manifest, Release, Trigger};
use towline_api::objects::{Images, KubernetesVersion, Plane};
use towline_kube::{Client, manifest};
use towline_ready::WaitProgress;

use crate::error::StepError;
use crate::flow::Reporter;

const OFFICIAL: &str = "registry.k8s.io";
const COREDNS: &str = "coredns/coredns:v1.12.1";

pub(crate) fn official_image(images: &Images, name: &str) -> String {
    format!("{}/{name}", images.mirror.as_deref().unwrap_or(OFFICIAL))
}

/// Substitutes each `$NAME` and parses the result. The values are validated, and hold no YAML syntax.
pub(crate) fn render_template(
    template: &str,
    values: &[(&str, &dyn ToString)],
) -> Result<Vec<Value>, StepError> {
    let text = values.iter().fold(template.to_owned(), |text, (name, value)| {
        text.replace(&format!("${name}"), &value.to_string())
    });
    Ok(manifest::values("a plane's addon", &text)?)
}

/// Builds kube-proxy's objects, and the RBAC objects that let kubelets renew their own certificates.
pub(crate) fn kube_proxy(
    spec: &Plane,
    version: KubernetesVersion,
    server: &str,
) -> Result<Vec<Value>, StepError> {
    let image = official_image(&spec.images, &format!("kube-proxy:v{version}"));
    render_template(
        include_str!("kube-proxy.yaml"),
        &[("IMAGE", &image), ("SERVER", &server), ("PODS", &spec.networks.pods)],
    )
}

pub(crate) fn dns(spec: &Plane, api: SocketAddrV4) -> Result<Vec<Value>, StepError> {
    let image = spec
        .images
        .dns
        .as_ref()
        .map_or_else(|| official_image(&spec.images, COREDNS), ToString::to_string);
    render_template(
        include_str!("dns.yaml"),
        &[
            ("IMAGE", &image),
            ("DOMAIN", &spec.domain()),
            ("ADDRESS", &spec.networks.dns_address()),
            ("API_HOST", api.ip()),
            ("API_PORT", &api.port()),
        ],
    )
}

pub(crate) fn report_waits(reporter: Reporter<'_>) -> impl Fn(ApplyEvent) {
    move |event| {
        if let ApplyEvent::Waiting(cause) = event {
            reporter(cause);
        }
    }
}

pub(crate) async fn apply(
    addon: &Addon,
    objects: Vec<Value>,
    reporter: Reporter<'_>,
) -> Result<(), StepError> {
    apply_with(addon, objects, ApplyOptions::default(), reporter).await
}

pub(crate) async fn apply_with(
    addon: &Addon,
    objects: Vec<Value>,
    options: ApplyOptions,
    reporter: Reporter<'_>,
) -> Result<(), StepError> {
    let manifests = objects.into_iter().map(Manifest::from).collect();
    let release = Release::new(manifests, addon.inventory_namespace.clone(), Trigger::Apply);
    let options = ApplyOptions { audience: Audience::Internal, ..options };
    addon.apply(&release, &options, &report_waits(reporter)).await?;
    Ok(())
}

pub(crate) async fn wait(
    client: Arc<Client>,
    wait_spec: &towline_ready::WaitSpec,
    reporter: Reporter<'_>,
) -> Result<(), StepError> {
    let mut report = |progress: WaitProgress| {
        progress.first_unmet().into_iter().for_each(|object| reporter(object.summary(false)))
    };
    Ok(towline_ready::wait(client, wait_spec, &mut report).await?.into_result(wait_spec.timeout)?)
}
