//! The kind App: one Service of one cluster, published under a host name behind the hub's login.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::objects::{Metadata, Resource, Review, Table, ValidationError, cell};
use crate::{ClusterName, Domain, Namespace, ObjectName};

/// Publishes a web application in a cluster to the callers whose Grants name the App.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct App {
    /// The host name at which browsers open the App. It must lead to the hub, and cannot be the hub's own.
    pub host: Domain,
    /// The cluster that runs the Service.
    pub cluster: ClusterName,
    /// The Service, which the cluster must allow the group `towline:apps` to reach.
    pub service: ServicePort,
    /// Makes the hub speak HTTPS to the Service. By default it speaks plain HTTP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<AppTls>,
}

/// One port of a Service.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServicePort {
    /// The Service's namespace.
    pub namespace: Namespace,
    /// The Service's name.
    pub name: ObjectName,
    /// The number of one of the Service's TCP ports.
    pub port: NonZeroU16,
}

/// How the hub verifies a Service that speaks HTTPS.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AppTls {
    /// The Service's CA or its self-signed certificate, in PEM. The default is the system's CAs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca: Option<String>,
    /// The name that the Service's certificate must have. The default is `NAME.NAMESPACE.svc`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_name: Option<Domain>,
}

/// Where an App is published.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppStatus {
    /// The URL to open.
    pub url: String,
}

impl ServicePort {
    /// Returns the path of the stream that connects to this port.
    pub fn stream_path(&self) -> String {
        format!("/{}/{}/{}", self.namespace, self.name, self.port)
    }

    /// Reads the result of [`Self::stream_path`].
    pub fn from_stream_path(path: &str) -> Option<Self> {
        let ["", namespace, name, port] = path.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let namespace = namespace.parse().ok()?;
        Some(Self { namespace, name: name.parse().ok()?, port: port.parse().ok()? })
    }
}

impl Resource for App {
    type Status = AppStatus;

    const NAME: &str = "app";
    const PLURAL: &str = "apps";

    fn validate_json(object: &Value) -> Result<(), ValidationError> {
        let spec = &object["spec"];
        if spec["host"].as_str().is_some_and(|host| host.contains([':', '/'])) {
            let problem = "give only the name; an App has the scheme and the port of the hub's URL";
            return Err(ValidationError::at(&["spec", "host"], problem));
        }
        let port = &spec["service"]["port"];
        if !port.is_null() && port.as_u64().is_none_or(|port| !(1..=65_535).contains(&port)) {
            let problem = "it must be the port's number, from 1 to 65535";
            return Err(ValidationError::at(&["spec", "service", "port"], problem));
        }
        Ok(())
    }

    fn validate(&self, _: &Metadata) -> Result<(), ValidationError> {
        let host = self.host.as_str();
        if host.contains('.') && host.parse::<std::net::IpAddr>().is_err() {
            return Ok(());
        }
        let problem = "it must be a DNS name with a dot, such as grafana.apps.example.com";
        Err(ValidationError::at(&["spec", "host"], problem))
    }

    fn review(&self, name: &ObjectName, review: &Review<'_>) -> Vec<ValidationError> {
        let twin =
            review.all::<Self>().find(|(other, app)| *other != name && app.host == self.host);
        let problem = twin.map(|(other, _)| format!("app \"{other}\" has the same host"));
        Vec::from_iter(problem.map(|problem| ValidationError::at(&["spec", "host"], problem)))
    }

    fn table(objects: &[Value]) -> Table {
        let row = |app: &Value| {
            let [namespace, name, port] = ["namespace", "name", "port"]
                .map(|field| cell(app, &format!("/spec/service/{field}")));
            [
                cell(app, "/metadata/name"),
                cell(app, "/status/url"),
                cell(app, "/spec/cluster"),
                format!("{namespace}/{name}:{port}"),
            ]
        };
        Table::new(["NAME", "URL", "CLUSTER", "SERVICE"], objects.iter().map(row))
    }
}
