//! Gateways on an edge that is run by hand. Each test has a class, and each Gateway a loopback address.

pub(crate) mod churn;
pub(crate) mod convert;
pub(crate) mod definitions;
pub(crate) mod policies;
pub(crate) mod protection;
pub(crate) mod retries;
pub(crate) mod routing;
pub(crate) mod status;
pub(crate) mod streams;

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU8, Ordering};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::gateway_api::GatewayCluster;
use towline_testkit::{Run, eventually};

use super::{Edge, EdgeFixture, Front};
use crate::World;

const GROUP: &str = "gateway.networking.k8s.io";

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let group = if kind == "EdgePolicy" { "edge.towline.dev" } else { GROUP };
    json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn listener(protocol: &str, port: u16) -> Value {
    let name = format!("{}-{port}", protocol.to_lowercase());
    json!({"name": name, "protocol": protocol, "port": port, "allowedRoutes": {"namespaces": {"from": "All"}}})
}

fn secure_listener(host: &str, secret: Value) -> Value {
    let mut listener = listener("HTTPS", 443);
    listener["hostname"] = host.into();
    listener["tls"] = json!({"certificateRefs": [secret]});
    listener
}

fn to(service: &str) -> Value {
    json!({"backendRefs": [{"name": service, "port": 80}]})
}

/// Returns a policy with these fields for one target, which is written as `KIND/NAME`.
fn policy(name: &str, target: &str, mut fields: Value) -> Value {
    let (kind, target) = target.split_once('/').unwrap();
    fields["targetRefs"] = json!([{"kind": kind, "name": target}]);
    object("EdgePolicy", name, fields)
}

/// Writes each condition in a status as a line `TYPE=STATUS REASON MESSAGE`.
fn conditions(status: &Value, generation: &Value, lines: &mut String) {
    match status {
        _ if status["observedGeneration"] == *generation => {
            let [kind, status, reason, message] = ["type", "status", "reason", "message"]
                .map(|field| status[field].as_str().unwrap());
            *lines += &format!("{kind}={status} {reason} {message}\n");
        }
        Value::Object(fields) => fields.values().for_each(|one| conditions(one, generation, lines)),
        Value::Array(items) => items.iter().for_each(|one| conditions(one, generation, lines)),
        _ => {}
    }
}

impl<'a> EdgeFixture<'a> {
    /// Runs `test` with a fixture whose IngressClass exists.
    fn with_class(
        on: &'a GatewayCluster,
        test: impl FnOnce(&Self) -> Result<()> + Send,
    ) -> Result<()> {
        Self::inside(&on.inside, &on.cluster.direct, |fixture| {
            fixture.apply(&[fixture.ingress_class()])?;
            test(fixture)
        })
    }

    /// Runs `test` on the shared cluster for Gateways, with a fixture whose GatewayClass exists too.
    pub(super) fn for_gateways(
        world: &'a World,
        test: impl FnOnce(&Self) -> Result<()> + Send,
    ) -> Result<()> {
        Self::with_class(world.gateways()?, |fixture| {
            fixture.apply(&[fixture.gateway_class()])?;
            test(fixture)
        })
    }

    fn ingress_class(&self) -> Value {
        json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "IngressClass",
            "metadata": {"name": self.class}, "spec": {"controller": towline_edge::CONTROLLER},
        })
    }

    fn gateway_class(&self) -> Value {
        object("GatewayClass", &self.class, json!({"controllerName": towline_edge::CONTROLLER}))
    }

    /// Returns a Gateway with an address of its own, and the way to its ports 80 and 443.
    fn gateway(&self, edge: &Edge, name: &str, listeners: Value) -> (Value, Front) {
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let address = Ipv4Addr::new(127, 1, 0, NEXT.fetch_add(1, Ordering::Relaxed));
        let spec = json!({"gatewayClassName": self.class, "addresses": [{"value": address}], "listeners": listeners});
        (
            object("Gateway", name, spec),
            Front { address, http: 80, https: 443, log: edge.log.clone() },
        )
    }

    /// Creates the Gateway `main`, and waits until it listens.
    fn main_gateway(&self, edge: &Edge, listeners: Value) -> Result<Front> {
        let (gateway, front) = self.gateway(edge, "main", listeners);
        self.apply(&[gateway])?;
        self.until_status("gateway/main", &["Programmed=True"]).map(|_| front)
    }

    /// Returns a route with one rule on the Gateway `main`. A route of HTTP is for the host that has its name.
    fn route(&self, kind: &str, name: &str, rule: Value) -> Value {
        let mut spec =
            json!({"parentRefs": [{"name": "main", "namespace": self.class}], "rules": [rule]});
        if kind == "HTTPRoute" {
            spec["hostnames"] = json!([name]);
        }
        object(kind, name, spec)
    }

    /// Waits until the conditions of an object's present generation contain each of `expected`.
    fn until_status(&self, object: &str, expected: &[&str]) -> Result<Value> {
        eventually(&format!("{object} has its status"), || {
            let object: Value =
                self.space.kubectl(&format!("get {object} -o json")).ok()?.parse()?;
            let mut lines = String::new();
            conditions(&object["status"], &object["metadata"]["generation"], &mut lines);
            ensure!(
                expected.iter().all(|text| lines.contains(text)),
                "expected {expected:?} in:\n{lines}"
            );
            Ok(object)
        })
    }

    fn delete(&self, object: &str) -> Result<()> {
        self.space.kubectl(&format!("delete {object}")).ok().map(drop)
    }

    /// Waits until the edge has applied EdgePolicy's CRD.
    fn until_policies_are_known(&self) -> Result<()> {
        eventually("the CRD is served", || self.space.kubectl("get edgepolicies").ok().map(drop))
    }
}
