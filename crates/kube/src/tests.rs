//! The typed API, retries, pacing and watches, against a scripted server on loopback.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use towline_api::Status;
use towline_runtime::DialError;

use crate::*;

const SECOND: Duration = Duration::from_secs(1);

enum Reply {
    Json(u16, Value),
    /// A watch that sends the event once the receiver is true, and stays open.
    Watch(watch::Receiver<bool>, Value),
}

struct Server {
    client: Arc<Client>,
    /// Each request as `METHOD URI`, with its body.
    requests: Arc<Mutex<Vec<(String, Value)>>>,
    _task: AbortOnDropHandle<()>,
}

type Script = dyn Fn(&str) -> Reply + Send + Sync;

fn respond(reply: Reply) -> Response<RequestBody> {
    let line = |value: Value| Ok(Frame::data(Bytes::from(format!("{value}\n"))));
    let (code, frames) = match reply {
        Reply::Json(code, value) => (code, stream::iter([line(value)]).boxed()),
        Reply::Watch(mut gate, event) => {
            let first = stream::once(async move {
                let _ = gate.wait_for(|is_open| *is_open).await;
                line(event)
            });
            (200, first.chain(stream::pending()).boxed())
        }
    };
    let response =
        Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    response.body(StreamBody::new(frames).boxed_unsync()).unwrap()
}

impl Server {
    async fn start(script: impl Fn(&str) -> Reply + Send + Sync + 'static) -> Self {
        let (listener, address) = towline_runtime::bind(([127, 0, 0, 1], 0).into(), "").unwrap();
        let script: Arc<Script> = Arc::new(script);
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let log = requests.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let script = script.clone();
            let log = log.clone();
            async move {
                let line = format!("{} {}", request.method(), request.uri());
                let body = request.into_body().collect().await.unwrap().to_bytes();
                let reply = script(&line);
                log.lock().push((line, serde_json::from_slice(&body).unwrap_or_default()));
                Ok::<_, Infallible>(respond(reply))
            }
        });
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                let server = hyper::server::conn::http1::Builder::new();
                connections.spawn(server.serve_connection(TokioIo::new(socket), service.clone()));
            }
        });
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": format!("http://{address}")}}],
        });
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        let client = Arc::new(Client::new(ConfigSource::file(file.path())).await.unwrap());
        Self { client, requests, _task: AbortOnDropHandle::new(task) }
    }

    fn lines(&self) -> Vec<String> {
        self.requests.lock().iter().map(|(line, _)| line.clone()).collect()
    }

    fn body(&self, index: usize) -> Value {
        self.requests.lock()[index].1.clone()
    }
}

fn refusal(code: u16) -> Reply {
    Reply::Json(code, json!({"message": "no"}))
}

fn page(names: &[&str], continue_token: &str) -> Reply {
    let items: Value = names.iter().map(|name| json!({"metadata": {"name": name}})).collect();
    let metadata = json!({"resourceVersion": "1", "continue": continue_token});
    Reply::Json(200, json!({"metadata": metadata, "items": items}))
}

#[tokio::test]
async fn each_verb_has_its_method_and_path() {
    let server = Server::start(|line| match line.ends_with("/gone") {
        true => refusal(404),
        false => Reply::Json(200, json!({"metadata": {"name": "a"}})),
    })
    .await;
    let api = || Api::<ConfigMap>::namespaced(&server.client, "shop").view::<PartialObject>();
    let object = ConfigMap { metadata: object_meta(None, "a"), ..ConfigMap::default() };
    assert_eq!(api().get("a").await.unwrap().metadata.name, "a");
    assert_eq!(api().get_optional("gone").await.unwrap(), None);
    api().dry_run().create(&object).await.unwrap();
    api().replace("a", &object).await.unwrap();
    api().apply("a", "me", &object).await.unwrap();
    api().subresource("status").patch("a", &object).await.unwrap();
    assert!(api().delete("a").await.unwrap());
    assert!(!api().delete("gone").await.unwrap());
    let expected = [
        "GET */a",
        "GET */gone",
        "POST *?dryRun=All",
        "PUT */a",
        "PATCH */a?fieldManager=me&force=true",
        "PATCH */a/status",
        "DELETE */a",
        "DELETE */gone",
    ];
    assert_eq!(
        server.lines(),
        expected.map(|line| line.replace('*', "/api/v1/namespaces/shop/configmaps"))
    );
}

#[tokio::test]
async fn a_list_that_expires_starts_again_and_repeats_nothing() {
    let replies = [page(&["a"], "x"), refusal(410), page(&["a"], "y"), page(&["b"], "")];
    let replies = Mutex::new(replies.into_iter());
    let server = Server::start(move |_| replies.lock().next().unwrap()).await;
    let pods = Api::<Pod>::all(&server.client).view::<PartialObject>().list().await.unwrap();
    assert_eq!(Vec::from_iter(pods.iter().map(|pod| &pod.metadata.name)), ["a", "b"]);
    let expected = ["", "&continue=x", "", "&continue=y"];
    assert_eq!(server.lines(), expected.map(|end| format!("GET /api/v1/pods?limit=50{end}")));
}

#[tokio::test]
async fn a_secret_is_written_with_its_version_and_never_quoted() {
    let server = Server::start(|line| {
        let data = if line.ends_with("/bad") { json!("hunter2") } else { json!({"k": "dg=="}) };
        Reply::Json(200, json!({"metadata": {"resourceVersion": "7"}, "data": data}))
    })
    .await;
    let secret = SecretRef::new(&server.client, "shop", "good");
    let seen = secret.read().await.unwrap();
    assert_eq!(seen.text("k").as_deref(), Some("v"));
    secret.write("me", "k", "v", Some(&seen)).await.unwrap();
    let metadata = json!({"name": "good", "resourceVersion": "7"});
    assert_eq!(
        server.body(1),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"k": "dg=="}})
    );
    let error = SecretRef::new(&server.client, "shop", "bad").read().await.err().unwrap();
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
}

#[tokio::test]
async fn a_repeated_event_only_updates_its_time() {
    let server =
        Server::start(|line| refusal(if line.starts_with("POST") { 409 } else { 200 })).await;
    let event = Event {
        resource: &Resource::of::<Pod>(),
        namespace: Some("shop"),
        name: "web",
        uid: "u",
        is_warning: true,
        reason: "Why",
        message: "words",
    };
    EventRecorder::new(&server.client, "me").record(&event).await.unwrap();
    let created = server.body(0);
    let name = created["metadata"]["name"].as_str().unwrap();
    assert_eq!(
        created["involvedObject"],
        json!({"apiVersion": "v1", "kind": "Pod", "namespace": "shop", "name": "web", "uid": "u"})
    );
    assert_eq!(server.lines()[1], format!("PATCH /api/v1/namespaces/shop/events/{name}"));
    assert_eq!(server.body(1), json!({"lastTimestamp": created["lastTimestamp"]}));
}

#[tokio::test]
async fn a_missing_lease_is_created_with_a_time_in_microseconds() {
    let server =
        Server::start(|line| refusal(if line.starts_with("GET") { 404 } else { 201 })).await;
    let election = LeaderElection::new(&server.client, "shop", "lock");
    let leading = tokio::sync::Notify::new();
    let work = async || {
        leading.notify_one();
        std::future::pending().await
    };
    tokio::select! {
        never = election.lead(work) => match never {},
        led = timeout(30 * SECOND, leading.notified()) => led.unwrap(),
    }
    assert_eq!(server.lines()[1], "POST /apis/coordination.k8s.io/v1/namespaces/shop/leases");
    let spec = &server.body(1)["spec"];
    assert_eq!(spec["leaseDurationSeconds"], 15);
    assert_eq!(spec["renewTime"].as_str().unwrap().len(), "2030-01-01T00:00:00.000000Z".len());
}

/// Returns how often a missing kind was asked for in the seven seconds before it was defined.
async fn requests_for_a_missing_kind(may_watch_definitions: bool) -> usize {
    let (define, is_defined) = watch::channel(false);
    let server = Server::start(move |line| match line {
        "GET /api" => Reply::Json(200, json!({"versions": ["v1"]})),
        _ if line.contains("/widgets?") && *is_defined.borrow() => page(&["a"], ""),
        _ if line.contains("/widgets?") => refusal(404),
        _ if !may_watch_definitions => refusal(403),
        _ if line.contains("watch=true") => {
            let object = json!({"metadata": {"resourceVersion": "2"}});
            Reply::Watch(is_defined.clone(), json!({"type": "ADDED", "object": object}))
        }
        _ => page(&[], ""),
    })
    .await;
    let reader = RetryingReader::new(server.client.clone());
    let widgets = Collection::of(Resource::new("example.com/v1", "Widget", "widgets", true), None);
    let mut reflector = Reflector::new(reader.clone(), widgets);
    let mut found = std::pin::pin!(async {
        while !matches!(reflector.next_events().await.unwrap()[1], WatchEvent::Applied(_)) {}
    });
    timeout(7 * SECOND, &mut found).await.unwrap_err();
    let count = server.lines().iter().filter(|line| line.contains("/widgets?")).count();
    assert!(reader.outage().is_none());
    define.send_replace(true);
    // Without an event, the next check would be over five seconds away.
    timeout(4 * SECOND, found).await.unwrap();
    count
}

/// Advances the paused clock in small steps, about ten times faster than real time.
///
/// Left alone, a paused clock jumps to the next timer while a response is still on its socket.
async fn run_clock_fast() -> Infallible {
    // The clock does not advance by itself while a blocking task runs. This task ends with `_running`.
    let (_running, stopped) = std::sync::mpsc::sync_channel::<()>(0);
    tokio::task::spawn_blocking(move || stopped.recv());
    loop {
        // The pause lets the kernel deliver on loopback, and `advance` lets the runtime poll its sockets.
        std::thread::sleep(Duration::from_micros(100));
        tokio::time::advance(Duration::from_millis(2)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_kind_is_watched_for_or_else_polled() {
    let both = async {
        tokio::join!(requests_for_a_missing_kind(true), requests_for_a_missing_kind(false))
    };
    let (watching, polling) = tokio::select! {
        biased;
        never = run_clock_fast() => match never {},
        counts = both => counts,
    };
    assert!(watching < polling, "{watching} requests with a watch, and {polling} without");
}

fn refused(code: u16, message: &str) -> Error {
    Status::new(StatusCode::from_u16(code).unwrap(), message).into()
}

fn unreachable() -> Error {
    let source = DialError::Connect(io::ErrorKind::ConnectionRefused.into());
    Error::Unreachable { server: "https://server".to_owned(), source }
}

#[test]
fn a_policy_for_outages_takes_other_server_errors_as_final() {
    for (code, message, by_default, for_outages) in [
        (429, "", true, true),
        (503, "", true, true),
        (500, "etcdserver: leader changed", true, true),
        (500, "etcdserver: request is too large", true, false),
        (500, "failed calling webhook", true, false),
        (403, "", false, false),
        (409, "", false, false),
    ] {
        let policy = || RetryPolicy::new(SECOND, SECOND);
        let error = refused(code, message);
        assert_eq!(policy().attempts().should_retry(Some(&error)), by_default, "{code} {message}");
        assert_eq!(policy().outages_only().attempts().should_retry(Some(&error)), for_outages);
    }
}

#[tokio::test(start_paused = true)]
async fn a_denial_is_retried_only_shortly_after_an_outage() {
    let policy = RetryPolicy::new(SECOND, SECOND);
    assert!(policy.attempts().should_retry(Some(&unreachable())));
    let began = Instant::now();
    policy.clone().run(|| async { Err::<(), _>(refused(403, "")) }).await.unwrap_err();
    assert_eq!(began.elapsed().as_secs(), 15);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_has_answered_is_waited_for_until_the_deadline() {
    for (has_answered, seconds) in [(false, 5..=5), (true, 59..=60)] {
        let began = Instant::now();
        let policy = RetryPolicy::new(SECOND, SECOND / 2)
            .until(began + 60 * SECOND)
            .first_contact_within(5 * SECOND);
        if has_answered {
            policy.run(|| async { Ok(()) }).await.unwrap();
        }
        policy.run(|| async { Err::<(), _>(unreachable()) }).await.unwrap_err();
        assert!(seconds.contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_warning_is_due_when_new_after_a_failure_and_every_half_hour() {
    let mut pacer = EventPacer::default();
    assert_eq!(pacer.due([1, 2, 3]), [1, 2, 3]);
    pacer.recorded(1);
    pacer.failed(2);
    assert_eq!(pacer.due([1, 2, 3]), [3]);
    tokio::time::advance(15 * SECOND).await;
    assert_eq!(pacer.due([1, 2, 3]), [3, 2]);
    tokio::time::advance(1800 * SECOND).await;
    assert_eq!(pacer.due([1]), [1]);
    pacer.recorded(1);
    assert!(pacer.due([]).is_empty());
    assert_eq!(pacer.due([1]), [1]);
}

#[tokio::test(start_paused = true)]
async fn many_changes_lead_to_one_pass_and_do_not_shorten_a_backoff() {
    let mirror = Mirror::new((), 0);
    let mut passes = ReconcileLoop::new(mirror.subscribe()).resync_every(60 * SECOND);
    let mut wait = async |changes: usize, outcome| {
        (0..changes).for_each(|_| mirror.notify());
        let began = Instant::now();
        passes.wait(outcome).await;
        began.elapsed()
    };
    assert_eq!(wait(3, Reconciled::Done).await, Duration::ZERO);
    assert_eq!(wait(0, Reconciled::Done).await, 60 * SECOND);
    assert_eq!(wait(0, Reconciled::Partly).await, Duration::ZERO);
    assert_eq!(wait(0, Reconciled::Failed).await, Duration::ZERO);
    assert!(wait(1, Reconciled::Failed).await >= SECOND / 10);
    assert_eq!(wait(1, Reconciled::Requeue).await, Duration::ZERO);
}

#[tokio::test]
async fn a_mirror_is_synced_once_every_collection_is_listed() {
    let server = Server::start(|_| page(&["a"], "")).await;
    let reader = RetryingReader::new(server.client.clone());
    let mirror = Mirror::new(std::collections::BTreeSet::new(), 2);
    let follow = |resource: Resource| {
        let kind = resource.kind.clone();
        mirror.follow(
            &reader,
            Collection::of(resource, None),
            move |all, key, _: Option<PartialObject>| all.insert(format!("{kind} {key}")),
        )
    };
    assert!(!mirror.is_synced());
    tokio::select! {
        ended = follow(Resource::of::<Pod>()) => panic!("{ended:?}"),
        ended = follow(Resource::of::<ConfigMap>()) => panic!("{ended:?}"),
        synced = timeout(30 * SECOND, mirror.synced()) => synced.unwrap(),
    }
    assert_eq!(Vec::from_iter(mirror.lock().clone()), ["ConfigMap a", "Pod a"]);
}
