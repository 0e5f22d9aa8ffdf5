//! Finding the pod and the port that a connection to a Service or a workload should go to.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU16;
use std::str::FromStr;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use towline_api::{Namespace, ObjectName, ParseError, printable};
use towline_kube::{
    Api, Client, Discovered, KindName, LabelSelector, Metadata, Resource, RetryingReader, discover,
    null_as_default,
};

use super::error::ForwardError;

/// A port of a Service or of a pod.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RemotePort {
    /// The port with this number.
    Number(NonZeroU16),
    /// The port with this name.
    Name(String),
}

impl FromStr for RemotePort {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let is_name =
            text.contains(|c: char| c.is_ascii_lowercase()) && text.parse::<Namespace>().is_ok();
        let rule = "give a number from 1 to 65535, or a port's name";
        match text.parse() {
            Ok(number) => Ok(Self::Number(number)),
            Err(_) if is_name => Ok(Self::Name(text.to_owned())),
            Err(_) => Err(ParseError::value("port", text, rule)),
        }
    }
}

impl fmt::Display for RemotePort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => f.write_str(name),
        }
    }
}

/// A view of a Service, a workload or a pod.
#[derive(Default, Deserialize)]
#[serde(default)]
struct View {
    metadata: Metadata,
    spec: Spec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<PodSelector>,
    #[serde(deserialize_with = "null_as_default")]
    ports: Vec<Port>,
    #[serde(deserialize_with = "null_as_default")]
    containers: Vec<Container>,
    #[serde(deserialize_with = "null_as_default")]
    init_containers: Vec<Container>,
    template: Option<Box<View>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum PodSelector {
    Labels(BTreeMap<String, String>),
    Expressions(LabelSelector),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    #[serde(deserialize_with = "null_as_default")]
    ports: Vec<Port>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    name: Option<String>,
    #[serde(alias = "containerPort")]
    port: NonZeroU16,
    protocol: Option<String>,
    target_port: Option<IntOrString>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    #[serde(deserialize_with = "null_as_default")]
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl View {
    fn is_serving(&self) -> bool {
        let is_ready = |it: &Condition| it.r#type == "Ready" && it.status == "True";
        self.metadata.deletion_timestamp.is_none() && self.status.conditions.iter().any(is_ready)
    }

    /// Lists the TCP ports of a Service, of a pod, or of a workload's pods.
    fn ports(&self) -> Vec<&Port> {
        let spec = self.spec.template.as_ref().map_or(&self.spec, |template| &template.spec);
        let containers = spec.containers.iter().chain(&spec.init_containers);
        let all = spec.ports.iter().chain(containers.flat_map(|container| &container.ports));
        all.filter(|port| port.protocol.as_deref().is_none_or(|name| name == "TCP")).collect()
    }

    fn port(&self, wanted: &RemotePort) -> Option<&Port> {
        self.ports().into_iter().find(|port| match wanted {
            RemotePort::Number(number) => port.port == *number,
            RemotePort::Name(name) => port.name.as_ref() == Some(name),
        })
    }

    /// Returns a container port's number. A pod need not declare a port that is given by number.
    fn number_of(&self, wanted: &RemotePort) -> Option<NonZeroU16> {
        match wanted {
            RemotePort::Number(number) => Some(*number),
            RemotePort::Name(_) => self.port(wanted).map(|port| port.port),
        }
    }
}

/// One port of one pod.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Destination {
    pub(super) pod: String,
    pub(super) port: NonZeroU16,
}

/// The object whose pods take the connections.
#[derive(Debug, Clone)]
pub struct ForwardTarget {
    /// The object's kind: a pod, a Service, or any kind that has `spec.selector`.
    pub resource: Resource,
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl fmt::Display for ForwardTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.resource.kind.to_lowercase(), printable(&self.name, 253))
    }
}

impl ForwardTarget {
    /// Parses `KIND/NAME`, or a pod's name, and looks up the kind in the cluster.
    pub async fn resolve(
        client: &Arc<Client>,
        text: &str,
        namespace: &Namespace,
    ) -> Result<Self, ForwardError> {
        let (kind, name) = text.split_once('/').unwrap_or(("pod", text));
        if kind.is_empty() || name.parse::<ObjectName>().is_err() {
            return Err(ForwardError::InvalidTarget(format!(
                "write \"{}\" as KIND/NAME, such as service/web",
                printable(text, 300)
            )));
        }
        let kinds = [KindName::Typed(kind.to_owned())];
        let reader = RetryingReader::new(client.clone());
        match discover(&reader, &kinds).await?.remove(&kinds[0]) {
            Some(Discovered::Served(resource)) => {
                Ok(Self { resource, namespace: namespace.to_string(), name: name.to_owned() })
            }
            _ => Err(ForwardError::InvalidTarget(format!(
                "the cluster has no kind \"{}\"",
                printable(kind, 300)
            ))),
        }
    }

    fn is(&self, kind: &'static str) -> bool {
        self.resource == Resource::built_in(kind)
    }

    async fn read(&self, client: &Client) -> Result<View, ForwardError> {
        Ok(Api::new(client, self.resource.clone(), Some(&self.namespace)).get(&self.name).await?)
    }

    fn missing_port(&self, object: &View, wanted: &RemotePort) -> ForwardError {
        let ports = object.ports().into_iter().map(|port| match &port.name {
            Some(name) => format!("{} ({})", port.port, printable(name, 63)),
            None => port.port.to_string(),
        });
        let known = Some(Vec::from_iter(ports).join(", ")).filter(|list| !list.is_empty());
        let known = known.as_deref().unwrap_or("none");
        ForwardError::InvalidTarget(format!("{self} has no TCP port {wanted}; it has {known}"))
    }

    fn selector(&self, object: &View) -> Result<String, ForwardError> {
        let selector = object.spec.selector.as_ref().map(|selector| match selector {
            PodSelector::Expressions(selector) => selector.to_string(),
            PodSelector::Labels(labels) => {
                Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(",")
            }
        });
        selector.filter(|text| !text.is_empty()).ok_or_else(|| {
            ForwardError::InvalidTarget(format!("{self} selects no pods; name a pod or a workload"))
        })
    }

    /// Checks that the target exists and has the port, and returns the port's number there.
    pub(super) async fn check(
        &self,
        client: &Client,
        wanted: &RemotePort,
    ) -> Result<NonZeroU16, ForwardError> {
        let object = self.read(client).await?;
        if !self.is("Pod") {
            self.selector(&object)?;
        }
        let number = match self.is("Service") {
            true => object.port(wanted).map(|port| port.port),
            false => object.number_of(wanted),
        };
        number.ok_or_else(|| self.missing_port(&object, wanted))
    }

    /// Returns a ready pod's port. The pod of `current` is kept for as long as it is ready.
    pub(super) async fn find(
        &self,
        client: &Client,
        wanted: &RemotePort,
        current: Option<&Destination>,
    ) -> Result<Destination, ForwardError> {
        let object = self.read(client).await?;
        let in_pod = match self.is("Service") {
            false => wanted.clone(),
            true => {
                let port = object.port(wanted).ok_or_else(|| self.missing_port(&object, wanted))?;
                let target = port.target_port.as_ref().and_then(|target| match target {
                    IntOrString::Int(number) => number.to_string().parse().ok(),
                    IntOrString::String(name) => name.parse().ok(),
                });
                target.unwrap_or(RemotePort::Number(port.port))
            }
        };
        let pods = if self.is("Pod") {
            // A pod that is named is often being debugged, so it need not be ready.
            Vec::from_iter(Some(object).filter(|pod| pod.status.phase == "Running"))
        } else {
            let api = Api::<View>::new(client, Resource::built_in("Pod"), Some(&self.namespace));
            let api =
                api.with_labels(&self.selector(&object)?).with_field("status.phase", "Running");
            api.list().await?.into_iter().filter(View::is_serving).collect()
        };
        let usable = pods.into_iter().filter_map(|pod| {
            Some(Destination { port: pod.number_of(&in_pod)?, pod: pod.metadata.name })
        });
        let chosen = usable.min_by_key(|destination| Some(destination) != current);
        chosen.ok_or_else(|| ForwardError::NoReadyPod(self.to_string()))
    }
}
