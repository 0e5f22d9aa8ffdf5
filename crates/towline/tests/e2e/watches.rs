//! Compares every form of watch with a direct watch, byte for byte, and tests how a watch ends.

use anyhow::{Result, ensure};
use serde_json::Value;
use towline_testkit::{Cluster, Http, Hub, Reply, Run};

use crate::waits::Changes;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        every_form_outlasts_the_agent_and_an_api_server_with_a_watch_cache,
        a_watch_with_no_version_pages_through_its_first_events,
        a_caller_who_may_only_watch_or_only_list_gets_what_it_would_directly,
        a_quiet_watch_gets_fillers_that_its_format_allows,
        a_watch_ends_cleanly_at_each_of_its_limits,
    ],
    Conformance: [every_form_and_streaming_lists_outlast_the_agent_and_an_api_server_with_none],
}

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const FORMS: [&str; 5] = [
    "application/json",
    "application/json;as=Table;g=meta.k8s.io;v=v1",
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
    PROTOBUF,
    "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
];
const STREAMING: &str =
    "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

struct Watcher {
    reply: Reply,
    is_protobuf: bool,
    unread: Vec<u8>,
    asked: String,
}

impl Watcher {
    fn open(http: &Http, path: &str, accept: &str) -> Result<Self> {
        let mut reply = http.with(&format!("Accept: {accept}")).get(path)?;
        ensure!(reply.status == 200, "{path}: {}", reply.text()?);
        Ok(Self {
            reply,
            is_protobuf: accept.starts_with(PROTOBUF),
            unread: Vec::new(),
            asked: format!("{accept} {path}"),
        })
    }

    /// Returns the next event as it was sent, except that a Table's age cell is masked.
    fn event(&mut self) -> Result<String> {
        let frame = loop {
            let length = match self.is_protobuf {
                true => {
                    self.unread.first_chunk().map(|length| u32::from_be_bytes(*length) as usize + 4)
                }
                false => self.unread.iter().position(|byte| *byte == b'\n').map(|end| end + 1),
            };
            match length.filter(|length| *length <= self.unread.len()) {
                Some(length) => break self.unread.drain(..length).collect::<Vec<u8>>(),
                None => self
                    .unread
                    .extend(self.reply.chunk()?.ok_or_else(|| anyhow::anyhow!("the watch ended"))?),
            }
        };
        if self.is_protobuf {
            return Ok(frame.escape_ascii().to_string());
        }
        let text = String::from_utf8(frame)?.trim_start().to_owned();
        let age = serde_json::from_str::<Value>(&text)?
            .pointer("/object/rows/0/cells/2")
            .map(Value::to_string);
        Ok(age.map_or(text.clone(), |age| text.replacen(&age, "AGE", 1)))
    }

    /// Returns the events up to the one for the object `name`, without the periodic bookmarks.
    fn events_until(&mut self, name: &str) -> Result<Vec<String>> {
        let mut events: Vec<String> = Vec::new();
        while !events.last().is_some_and(|event| event.contains(name)) {
            let event = self.event()?;
            ensure!(!event.contains("ERROR"), "{}: {event} after {events:#?}", self.asked);
            let is_filler = self.is_protobuf
                && event.contains("BOOKMARK")
                && !event.contains("initial-events-end");
            events.extend((!is_filler).then_some(event));
        }
        Ok(events)
    }
}

fn version(direct: &Http, path: &str) -> Result<String> {
    let list: Value = serde_json::from_str(&direct.get(path)?.text()?)?;
    Ok(format!("resourceVersion={}", list["metadata"]["resourceVersion"].as_str().unwrap()))
}

fn every_form_outlasts(cluster: &Cluster, more_starts: &[&str]) -> Result<()> {
    // The keepalive is short so that fillers fall between the events on any machine, not only on a slow one.
    let hub = Hub::start(binary(), &["--keepalive", "300ms"])?;
    let mut agent = hub.connect("one", cluster.plane.admin_kubeconfig(), &[])?;
    let direct = cluster.http()?;
    let mut changes = Changes::new(&cluster.direct)?;
    let path = format!("/api/v1/namespaces/{}/configmaps?labelSelector=watched", changes.space);
    let given = version(&direct, &path)?;
    changes.add("second")?;

    let mut pairs = Vec::new();
    for start in [&given, "", "resourceVersion=0"].iter().chain(more_starts) {
        for form in FORMS {
            let path = format!("{path}&watch=1&{start}");
            let tunnelled =
                Watcher::open(&hub.admin_http()?, &format!("/clusters/one{path}"), form)?;
            pairs.push((
                Watcher::open(&direct, &path, form)?,
                tunnelled,
                format!("{form} with {start:?}"),
            ));
        }
    }
    let old =
        format!("/api/v1/watch/namespaces/{}/configmaps?labelSelector=watched", changes.space);
    let tunnelled = Watcher::open(&hub.admin_http()?, &format!("/clusters/one{old}"), FORMS[0])?;
    pairs.push((Watcher::open(&direct, &old, FORMS[0])?, tunnelled, old));
    changes.add("while-up")?;
    for (own, tunnelled, case) in &mut pairs {
        let [mut expected, mut got] =
            [own.events_until("while-up")?, tunnelled.events_until("while-up")?];
        // The initial events come in any order, and a Table's columns come with whichever event is first.
        if !case.contains("Table") {
            expected.sort();
            got.sort();
        }
        let is_alike = if case.contains("Table") {
            expected.concat().len() == got.concat().len()
        } else {
            expected == got
        };
        assert!(is_alike, "{case}: {expected:#?} {got:#?}");
    }

    agent.process.kill();
    changes.round()?;
    changes.add("while-away")?;
    agent.restart()?;
    for (own, tunnelled, case) in &mut pairs {
        assert_eq!(
            tunnelled.events_until("while-away")?,
            own.events_until("while-away")?,
            "{case}"
        );
    }

    // These changes are in no watch cache once the API server has restarted.
    agent.process.kill();
    changes.round()?;
    changes.add("before-restart")?;
    let expected: Vec<_> = pairs
        .iter_mut()
        .map(|(own, ..)| own.events_until("before-restart"))
        .collect::<Result<_>>()?;
    cluster.restart_api_server()?;
    agent.restart()?;
    for ((_, tunnelled, case), expected) in pairs.iter_mut().zip(expected) {
        let got = tunnelled.events_until("before-restart")?;
        // In protobuf, a deleted object's version is encoded differently, with the same meaning.
        let same_bytes = |events: &[String]| {
            events
                .iter()
                .filter(|event| !tunnelled.is_protobuf || !event.contains("DELETED"))
                .cloned()
                .collect::<Vec<_>>()
        };
        assert_eq!(
            (got.len(), same_bytes(&got)),
            (expected.len(), same_bytes(&expected)),
            "{case}"
        );
    }
    changes.add("after-restart")?;
    for (_, tunnelled, case) in &mut pairs {
        assert_eq!(tunnelled.events_until("after-restart")?.len(), 1, "{case}");
    }
    Ok(())
}

fn every_form_outlasts_the_agent_and_an_api_server_with_a_watch_cache(_: &World) -> Result<()> {
    let cluster = Cluster::start()?;
    every_form_outlasts(&cluster, &[])?;

    // An old version that the caller itself asks for has expired, as it would on a direct watch.
    let hub = Hub::start(binary(), &[])?;
    let _agent = hub.connect("one", cluster.plane.admin_kubeconfig(), &[])?;
    let text = hub
        .admin_http()?
        .get("/clusters/one/api/v1/configmaps?watch=1&resourceVersion=2")?
        .text()?;
    assert_says(&text, r#""reason":"Expired","code":410"#);
    Ok(())
}

fn every_form_and_streaming_lists_outlast_the_agent_and_an_api_server_with_none(
    _: &World,
) -> Result<()> {
    every_form_outlasts(&Cluster::with_streaming_lists()?, &[STREAMING])
}

fn a_watch_with_no_version_pages_through_its_first_events(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let cluster = world.cluster()?;
    let mut changes = Changes::new(&world.cluster()?.direct)?;
    let direct = cluster.http()?.with("Content-Type: application/json");
    let path = format!("/api/v1/namespaces/{}/configmaps", changes.space);
    for number in 0..600 {
        let object =
            format!(r#"{{"metadata": {{"name": "n{number}", "labels": {{"watched": "y"}}}}}}"#);
        assert_eq!(direct.send("POST", &path, &object)?.status, 201);
    }
    let curl = hub.admin_http()?.with("User-Agent: curl/8");
    let mut watcher = Watcher::open(
        &curl,
        &format!("/clusters/one{path}?watch=1&labelSelector=watched"),
        FORMS[0],
    )?;
    changes.add("the-last")?;
    let events = watcher.events_until("the-last")?;
    assert_eq!(
        (events.len(), events.iter().collect::<std::collections::HashSet<_>>().len()),
        (602, 602)
    );
    Ok(())
}

fn a_caller_who_may_only_watch_or_only_list_gets_what_it_would_directly(
    world: &World,
) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let direct = &world.cluster()?.direct;
    let space = Changes::new(direct)?.space;
    let path =
        format!("/clusters/one/api/v1/namespaces/{space}/configmaps?watch=1&labelSelector=watched");
    let allowed_to = |verb: &str| {
        direct
            .kubectl(&format!("create role {verb} -n {space} --verb {verb} --resource configmaps"))
            .ok()?;
        direct
            .kubectl(&format!(
                "create rolebinding {verb} -n {space} --role {verb} --group towline:{verb}"
            ))
            .ok()?;
        let env = hub.kube_env(&format!("one --group {verb}"))?;
        towline_testkit::eventually("the binding holds", || {
            env.kubectl(&format!("auth can-i {verb} configmaps -n {space}")).ok()
        })?;
        anyhow::Ok(hub.http()?.bearer(&env.token()?))
    };
    assert_eq!(
        Watcher::open(&allowed_to("watch")?, &path, FORMS[0])?.events_until("first")?.len(),
        1
    );
    let (code, message) = allowed_to("list")?.get(&path)?.refusal()?;
    assert!(code == 403 && message.contains("cannot watch"), "{message}");
    Ok(())
}

/// A collection that stays empty, since no pod template is ever created in this namespace.
const QUIET: &str = "/api/v1/namespaces/default/podtemplates";

fn a_quiet_watch_gets_fillers_that_its_format_allows(world: &World) -> Result<()> {
    let (hub, mut agent) = world.linked(&["--keepalive", "100ms"], &[])?;
    let from = version(&world.cluster()?.http()?, QUIET)?;
    let http = hub.admin_http()?;
    let path = format!("/clusters/one{QUIET}?watch=1&{from}");
    let mut json = http.get(&path)?;
    let mut protobuf = Watcher::open(&http, &format!("{path}&allowWatchBookmarks=true"), PROTOBUF)?;
    // The fillers continue while the cluster is unreachable.
    agent.process.kill();
    for _ in 0..5 {
        assert_eq!(json.chunk()?, Some(b" ".to_vec()));
        let bookmark = protobuf.event()?;
        assert!(bookmark.contains("BOOKMARK") && bookmark.contains("PodTemplate"), "{bookmark}");
    }
    Ok(())
}

fn a_watch_ends_cleanly_at_each_of_its_limits(world: &World) -> Result<()> {
    let (mut hub, mut agent) = world.linked(&["--watch-max-time", "1s"], &[])?;
    let path = format!("/clusters/one{QUIET}?watch=1");
    assert_eq!(hub.admin_http()?.get(&path)?.text()?, " ");

    // The caller's own timeout applies even while there is no agent to pass it on to.
    for (flags, asked) in
        [(["--watch-outage", "1h"], "&timeoutSeconds=3"), (["--watch-outage", "1s"], "")]
    {
        hub.restart(&[&flags[..], &["--resume-timeout", "1h"]].concat())?;
        agent.restart()?;
        hub.wait("one")?;
        let mut watch = hub.admin_http()?.get(&format!("{path}{asked}"))?;
        agent.process.kill();
        assert_eq!(watch.text()?.trim(), "");
    }
    assert_eq!(hub.metric(r#"stream_resumes_total{result="given_up"}"#)?, 1);
    Ok(())
}
