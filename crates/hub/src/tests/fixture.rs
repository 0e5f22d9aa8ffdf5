//! A hub in a temporary folder, and a client for it.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use towline_api::objects::API_VERSION;
use towline_api::v1::PREFIX;
use towline_api::{HUB_SERVER_NAME, Period};
use towline_pki::Trust;
use towline_runtime::Dialer;
use towline_store::Session;

use crate::audit::AuditOptions;
use crate::auth::admin_token;
use crate::controllers::planes::PlaneOptions;
use crate::http::accept_callers;
use crate::hub::Hub;
use crate::recordings::{RecordedSessions, RecordingOptions};
use crate::startup::{Environment, Options, PodOptions, build_hub};
use crate::storage::{HubStorage, Storage};

/// The URL of the Issuer `sso`. Nothing is ever fetched from it.
const ISSUER_URL: &str = "https://127.0.0.1/sso";

pub(super) struct TestHub {
    pub(super) hub: Arc<Hub>,
    /// A token with the administrator role.
    pub(super) admin: String,
    _folder: TempDir,
}

#[derive(Debug)]
pub(super) struct Reply {
    pub(super) code: u16,
    pub(super) headers: HeaderMap,
    pub(super) body: Value,
}

impl Reply {
    /// Returns the body of a success.
    #[track_caller]
    pub(super) fn ok(self) -> Value {
        assert!((200..300).contains(&self.code), "{self:?}");
        self.body
    }

    #[track_caller]
    pub(super) fn token(self) -> String {
        self.ok()["token"].as_str().unwrap().to_owned()
    }
}

pub(super) fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Returns a Grant for the group `team` of the Issuer `sso`, with these further fields in its spec.
pub(super) fn grant(name: &str, team: &str, mut spec: Value) -> Value {
    spec["issuer"] = json!("sso");
    spec["claims"] = json!({"groups": team});
    object("Grant", name, spec)
}

/// Returns the text at `pointer` in each item of a list.
pub(super) fn column<'a>(list: &'a Value, pointer: &str) -> Vec<&'a str> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item.pointer(pointer).unwrap().as_str().unwrap()).collect()
}

fn options(folder: &TempDir) -> Options {
    let minute = Period::from_secs(60);
    Options {
        storage: Storage { data_dir: folder.path().join("hub"), database: None, secret: None },
        pod: PodOptions::default(),
        planes: PlaneOptions {
            programs: Vec::new(),
            address: None,
            max_local: Some(1),
            image: "registry.example/towline:test".parse().unwrap(),
            backups: None,
            backup_key: None,
            certificate_ttl: minute,
            step_timeout: minute,
        },
        listen: ([127, 0, 0, 1], 0).into(),
        offers_download: false,
        url: None,
        tls_files: None,
        outer_ca: None,
        metrics_listen: None,
        replica_listen: None,
        replica_ip: None,
        agent_certificate_ttl: minute,
        drain_timeout: minute,
        keepalive: minute,
        watch_max_time: None,
        request_wait: Period::from_secs(0),
        resume_timeout: minute,
        watch_outage: minute,
        database_outage: minute,
        streams_per_caller: 10,
        link_buffer: 1 << 20,
        link_compression: None,
        binds_links: true,
        document_cache: 0,
        hub_buffer: 1 << 20,
        recordings: RecordingOptions {
            sessions: RecordedSessions::Interactive,
            location: None,
            retention: minute,
            stored_bytes: 1 << 20,
        },
        audit: Some(AuditOptions {
            retention: minute,
            stored_bytes: 1 << 20,
            queue_bytes: 1 << 20,
            refuses_when_full: false,
        }),
    }
}

impl TestHub {
    /// Starts a hub that has the Issuer `sso`.
    pub(super) async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    pub(super) async fn start_with(configure: impl FnOnce(&mut Options)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut options = options(&folder);
        configure(&mut options);
        let listener = TcpListener::bind(options.listen).await.unwrap();
        let listening = listener.local_addr().unwrap();
        let (_, store, authority) = HubStorage::open(&options.storage).await.unwrap();
        let environment = Environment {
            store,
            authority,
            url: listening.into(),
            aliases: Vec::new(),
            listening,
            replica_address: None,
        };
        let hub = build_hub(&options, environment).unwrap();
        let (record, admin) = admin_token();
        hub.store.add_token(&record).await.unwrap();
        // The API's route would also try to fetch the Issuer's keys.
        let issuer = object("Issuer", "sso", json!({"url": ISSUER_URL, "audience": "towline"}));
        hub.sources.apply(vec![issuer], false, "admin").await.unwrap();
        hub.mirror.sync().await.unwrap();
        hub.shutdown.spawn(accept_callers(hub.clone(), listener));
        Self { hub, admin: admin.expose(), _folder: folder }
    }

    /// Sends one request. `line` is a method and a path, which is under the API unless it starts with a slash.
    pub(super) async fn send(&self, line: &str, headers: &[(&str, &str)], body: Value) -> Reply {
        let (method, path) = line.split_once(' ').unwrap();
        let prefix = if path.starts_with('/') { "" } else { PREFIX };
        let start = Request::builder().method(method).uri(format!("{prefix}{path}"));
        let request =
            headers.iter().fold(start, |request, (name, value)| request.header(*name, *value));
        let text = if body.is_null() { String::new() } else { body.to_string() };

        let pin = self.hub.certificates.authority().certificate().digest();
        let tls = Arc::new(Trust::default().with_hub(pin).client_config(None));
        let dialer = Dialer::direct("127.0.0.1", self.hub.listening.port());
        let socket = dialer.tls(tls, Some(HUB_SERVER_NAME)).await.unwrap();
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        let response = sender.send_request(request.body(Full::new(Bytes::from(text))).unwrap());
        let (head, body) = response.await.unwrap().into_parts();
        let bytes = body.collect().await.unwrap().to_bytes();
        Reply {
            code: head.status.as_u16(),
            headers: head.headers,
            body: serde_json::from_slice(&bytes).unwrap_or_default(),
        }
    }

    pub(super) async fn call(&self, token: &str, line: &str, body: Value) -> Reply {
        self.send(line, &[("authorization", &format!("Bearer {token}"))], body).await
    }

    pub(super) async fn as_admin(&self, line: &str, body: Value) -> Reply {
        self.call(&self.admin, line, body).await
    }

    pub(super) async fn get(&self, token: &str, path: &str) -> Reply {
        self.call(token, &format!("GET {path}"), Value::Null).await
    }

    /// Reads a path as the administrator.
    pub(super) async fn read(&self, path: &str) -> Value {
        self.get(&self.admin, path).await.ok()
    }

    pub(super) async fn apply(&self, objects: &[Value]) -> Reply {
        self.as_admin("POST apply", json!({"objects": objects})).await
    }

    /// Deletes objects, each of which is given as `Kind/name`.
    pub(super) async fn delete(&self, names: &[&str]) -> Reply {
        let pairs = names.iter().map(|name| name.split_once('/').unwrap());
        let objects: Vec<_> =
            pairs.map(|(kind, name)| json!({"kind": kind, "name": name})).collect();
        self.as_admin("POST delete", json!({"objects": objects})).await
    }

    /// Adds a cluster with the label `env`, and returns its join token.
    pub(super) async fn add_cluster(&self, name: &str, env: &str) -> String {
        let cluster = json!({"name": name, "labels": {"env": env}, "ttl": "1h"});
        self.as_admin("POST clusters", cluster).await.token()
    }

    pub(super) async fn create_token(&self, wanted: Value) -> String {
        self.as_admin("POST tokens", wanted).await.token()
    }

    /// Stores the session that a login to `sso` leaves, for a member of `team`. Returns its token.
    pub(super) async fn log_in(&self, team: &str) -> String {
        let claims =
            json!({"iss": [ISSUER_URL], "aud": ["towline"], "sub": [team], "groups": [team]});
        let (mut record, token) = admin_token();
        record.token.role = None;
        record.token.groups.clear();
        record.token.issuer = Some("sso".parse().unwrap());
        record.token.expires = Some(Period::from_secs(3600).after(record.token.created));
        let claims = serde_json::from_value(claims).unwrap();
        record.session = Some(Session { claims, with_role: true, parent: None });
        assert!(self.hub.store.add_token(&record).await.unwrap());
        self.hub.mirror.sync().await.unwrap();
        token.expose()
    }

    /// Returns the code of a request to a cluster. No agent is linked, so 503 means that it was allowed.
    pub(super) async fn reach(&self, token: &str, cluster: &str) -> u16 {
        self.get(token, &format!("/clusters/{cluster}/version")).await.code
    }
}
