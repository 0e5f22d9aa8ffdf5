//! The edge, on the shared node. Each test has a namespace, and an edge with a class of that name.

pub(crate) mod abuse;
pub(crate) mod access;
pub(crate) mod certificates;
pub(crate) mod check;
pub(crate) mod churn;
pub(crate) mod echo;
pub(crate) mod explain;
pub(crate) mod faults;
pub(crate) mod firewall;
mod front;
pub(crate) mod gateways;
pub(crate) mod http3;
pub(crate) mod input;
pub(crate) mod migration;
pub(crate) mod protection;
pub(crate) mod protocols;
pub(crate) mod settings;
pub(crate) mod specification;
pub(crate) mod traces;
pub(crate) mod wildcards;

use std::cell::{Cell, RefCell};
use std::net::Ipv4Addr;
use std::ops::Deref;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{
    KubeEnv, Netns, Process, Run, ServerCertificate, SingleNodeCluster, command, eventually,
    free_port, scratch,
};

use self::echo::Echo;
use self::front::{Front, HttpResponse, exchange};
use crate::space::Space;
use crate::{World, binary};

struct Edge {
    process: Process,
    front: Front,
    health: u16,
    _dir: tempfile::TempDir,
}

impl Deref for Edge {
    type Target = Front;

    fn deref(&self) -> &Front {
        &self.front
    }
}

impl Edge {
    fn until_logged(&self, text: &str) -> Result<()> {
        eventually(&format!("it logs {text:?}"), || {
            let log = self.process.log();
            ensure!(log.contains(text), "{log}");
            Ok(())
        })
    }

    fn probe(&self, path: &str) -> Result<String> {
        command("curl")
            .args([
                "--silent",
                "--fail-with-body",
                &format!("http://127.0.0.1:{}{path}", self.health),
            ])
            .ok()
    }
}

fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

/// Returns an Ingress spec with these rules, each written as `HOST TYPE PATH SERVICE`.
fn rules(all: &[&str]) -> Value {
    let rule = |rule: &&str| {
        let [host, kind, path, service] = Vec::from_iter(rule.split(' '))[..] else {
            panic!("{rule}")
        };
        json!({"host": host, "http": {"paths": [{"path": path, "pathType": kind, "backend": backend(service)}]}})
    };
    json!({"rules": Vec::from_iter(all.iter().map(rule))})
}

/// One test's namespace, ingress class and backends.
struct EdgeFixture<'a> {
    space: Space<'a>,
    /// The ingress class of the test's edges.
    class: String,
    echoes: RefCell<Vec<Echo>>,
    marks: Cell<u32>,
}

impl<'a> EdgeFixture<'a> {
    /// Runs `test` with a new fixture, inside the cluster's network namespace.
    fn on(
        single_node: &'a SingleNodeCluster,
        test: impl FnOnce(&Self) -> Result<()> + Send,
    ) -> Result<()> {
        Self::inside(&single_node.inside, &single_node.cluster.direct, test)
    }

    fn inside(
        netns: &Netns,
        direct: &'a KubeEnv,
        test: impl FnOnce(&Self) -> Result<()> + Send,
    ) -> Result<()> {
        netns.enter(|| {
            let space = Space::new(direct)?;
            test(&Self {
                class: space.name.clone(),
                space,
                echoes: RefCell::default(),
                marks: Cell::new(0),
            })
        })
    }

    fn shared(world: &'a World, test: impl FnOnce(&Self) -> Result<()> + Send) -> Result<()> {
        Self::on(&world.site()?.single_node, test)
    }

    /// Returns a fixture with another namespace and the same ingress class.
    fn in_new_namespace(&self) -> Result<Self> {
        Ok(Self {
            space: Space::new(self.space.via)?,
            class: self.class.clone(),
            echoes: RefCell::default(),
            marks: Cell::new(0),
        })
    }

    fn edge(&self, flags: &[&str]) -> Result<Edge> {
        self.edge_with(flags, &[])
    }

    fn edge_with(&self, flags: &[&str], variables: &[(&str, &str)]) -> Result<Edge> {
        // One test makes a ConfigMap that would close the routes of the others.
        let variables = [&[("TOWLINE_NGINX_CONFIGMAP", "none")], variables].concat();
        self.edge_at([free_port()?, free_port()?], flags, &variables)
    }

    fn edge_at(
        &self,
        [http, https]: [u16; 2],
        flags: &[&str],
        variables: &[(&str, &str)],
    ) -> Result<Edge> {
        let dir = scratch("edge")?;
        let health = free_port()?;
        let mut edge = command(binary());
        edge.args(["edge", "--class", &self.class, "-n", &self.class]).args(flags);
        for (flag, port) in [("--http", http), ("--https", https), ("--health-listen", health)] {
            edge.args([flag, &format!("127.0.0.1:{port}")]);
        }
        edge.env("KUBECONFIG", self.space.via.kubeconfig()).envs(variables.iter().copied());
        let log = dir.path().join("log");
        let mut edge = Edge {
            process: Process::start(&mut edge, &log)?,
            front: Front { address: Ipv4Addr::LOCALHOST, http, https, log },
            health,
            _dir: dir,
        };
        eventually("the edge is ready", || {
            if edge.process.exit_status().is_some() {
                Ok(String::new())
            } else {
                edge.probe("/readyz")
            }
        })?;
        edge.process.check()?;
        Ok(edge)
    }

    fn apply(&self, objects: &[Value]) -> Result<()> {
        self.space.apply(&json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())
    }

    /// Creates a Service whose endpoints are these ports of the node.
    fn service(&self, name: &str, ports: &[u16]) -> Result<()> {
        let slice = |(number, port): (usize, &u16)| {
            json!({
                "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
                "metadata": {"name": format!("{name}-{number}"), "labels": {"kubernetes.io/service-name": name}},
                "ports": [{"port": port}], "endpoints": [{"addresses": [SingleNodeCluster::NODE_IP]}],
            })
        };
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"clusterIP": "None", "ports": [{"port": 80}]}});
        self.apply(&Vec::from_iter(ports.iter().enumerate().map(slice).chain([service])))
    }

    /// Creates a Service with an echo backend for each of `names`, and returns the backends' ports.
    fn echoes(&self, service: &str, names: &[&str]) -> Result<Vec<u16>> {
        let echoes = names
            .iter()
            .map(|name| Echo::start(SingleNodeCluster::NODE_IP, name))
            .collect::<Result<Vec<_>>>()?;
        let ports = Vec::from_iter(echoes.iter().map(|echo| echo.port));
        self.echoes.borrow_mut().extend(echoes);
        self.service(service, &ports).map(|()| ports)
    }

    /// Creates a Deployment and its Service, whose port 80 is named `http`. The pods run this test binary.
    fn pods(&self, name: &str, replicas: u32) -> Result<()> {
        let program = std::env::current_exe()?;
        let mounts = [
            (program.to_string_lossy(), "/echo"),
            ("/lib".into(), "/lib"),
            ("/lib64".into(), "/lib64"),
        ];
        let volumes =
            mounts.iter().map(|(from, to)| json!({"name": to[1..], "hostPath": {"path": from}}));
        let container = json!({
            "name": "echo", "image": "busybox:local", "command": ["/echo"], "env": [{"name": echo::VARIABLE, "value": name}],
            "ports": [{"name": "web", "containerPort": 8080}], "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1},
            "volumeMounts": mounts.clone().map(|(_, to)| json!({"name": to[1..], "mountPath": to, "readOnly": true})),
        });
        let labels = json!({"app": name});
        let pod = json!({"containers": [container], "volumes": Vec::from_iter(volumes), "terminationGracePeriodSeconds": 5});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        self.apply(&[
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}),
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"selector": labels, "ports": [{"name": "http", "port": 80, "targetPort": "web"}]}}),
        ])
    }

    /// Returns an Ingress. An annotation with no prefix goes under `towline.dev/`, and `b/` and `n/` stand for
    /// the prefixes of BunkerWeb and ingress-nginx.
    fn object(&self, name: &str, annotations: &[(&str, &str)], mut spec: Value) -> Value {
        let in_full = |(key, value): &(&str, &str)| {
            let key = match key.split_once('/') {
                None => format!("towline.dev/{key}"),
                Some(("b", name)) => format!("bunkerweb.io/{name}"),
                Some(("n", name)) => format!("nginx.ingress.kubernetes.io/{name}"),
                Some(_) => (*key).to_owned(),
            };
            (key, json!(value))
        };
        spec.as_object_mut().unwrap().entry("ingressClassName").or_insert(json!(self.class));
        let annotations = serde_json::Map::from_iter(annotations.iter().map(in_full));
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name, "annotations": annotations}, "spec": spec})
    }

    /// Returns an Ingress that routes every path of the host `name` to the Service `web`.
    fn site(&self, name: &str, annotations: &[(&str, &str)]) -> Value {
        self.object(name, annotations, rules(&[&format!("{name} Prefix / web")]))
    }

    /// Applies the Ingresses, and waits until each edge has them and the endpoints of `web`.
    fn serve(&self, edges: &[&Edge], ingresses: &[Value]) -> Result<()> {
        let mark = format!("mark{}.{}", self.marks.replace(self.marks.get() + 1), self.space.name);
        self.apply(
            &[
                ingresses,
                &[self.site(&mark, &[("request-header.x-mark", &mark), ("profile", "none")])],
            ]
            .concat(),
        )?;
        edges.iter().try_for_each(|edge| {
            eventually("the edge has caught up", || {
                let response = edge.get(&format!("http://{mark}/"))?;
                ensure!(
                    response.status == 200 && response.seen()["headers"]["x-mark"] == mark,
                    "{response:?}\n{}",
                    edge.process.log()
                );
                Ok(())
            })
        })
    }

    fn secret(&self, name: &str, data: Value) -> Result<()> {
        self.apply(&[json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})])
    }

    /// Stores a new certificate for `host` in the Secret `name`. Returns its files and the path of its CA.
    fn certificate(&self, name: &str, host: &str) -> Result<(ServerCertificate, String)> {
        let files = ServerCertificate::new(host)?;
        let [certificate, key] =
            [files.certificate(), files.key()].map(|file| std::fs::read_to_string(file).unwrap());
        self.secret(name, json!({"tls.crt": certificate, "tls.key": key}))?;
        let ca = files.ca().display().to_string();
        Ok((files, ca))
    }

    /// Waits until an Ingress's Events contain each of `expected`, and returns them as `TYPE REASON MESSAGE`.
    fn events(&self, ingress: &str, expected: &[&str]) -> Result<String> {
        let query = format!(
            "get events --field-selector involvedObject.kind=Ingress,involvedObject.name={ingress} -o"
        );
        eventually(&format!("{ingress} has its Events"), || {
            let all = self
                .space
                .kubectl(&query)
                .arg(r#"jsonpath={range .items[*]}{.type} {.reason} {.message}{"\n"}{end}"#)
                .ok()?;
            ensure!(
                expected.iter().all(|text| all.contains(text)),
                "expected {expected:?} in:\n{all}"
            );
            Ok(all)
        })
    }

    fn until_address(&self, ingress: &str, expected: &str) -> Result<()> {
        eventually(&format!("{ingress} shows {expected:?}"), || {
            let shown = self
                .space
                .kubectl(&format!(
                    "get ingress {ingress} -o jsonpath={{.status.loadBalancer.ingress[*].*}}"
                ))
                .ok()?;
            ensure!(shown == expected, "it shows {shown:?}");
            Ok(())
        })
    }
}
