//! Tests of several hub replicas on one PostgreSQL database.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use towline_api::link::Delivery;
use towline_api::{HUB_SERVER_NAME, Identity, Principal, User};
use towline_pki::{Certificate, Credentials, Trust};
use towline_runtime::Dialer;
use towline_store::{Location, Store};
use towline_testkit::{
    Agent, FaultProxy, Hub, Postgres, Run, Signal, eventually, free_port, signal,
};
use towline_tunnel::websocket::WebSocket;
use towline_tunnel::{MemoryBudget, Opener, Pipe, message};

use crate::{World, assert_says, binary, rogue};

suite! {
    Unprivileged: [
        what_one_replica_makes_the_others_know_at_once,
        revocation_reaches_every_replica_and_ends_its_streams,
        known_callers_outlast_the_database_until_the_limit,
        a_database_that_falls_silent_is_dialled_again,
        a_replica_that_froze_is_fenced_out_and_comes_back,
        the_replicas_listener_takes_only_a_replica_and_only_the_current_fence,
        a_replica_needs_the_secret_and_never_shows_it,
    ],
}

const QUIET_WATCH: &str = "/clusters/one/api/v1/namespaces/default/podtemplates?watch=1";

/// Starts two replicas and an agent, which dials through the fault proxy. The first replica holds the link.
fn pair(world: &World, database: &str, flags: &[&str]) -> Result<(Hub, Hub, FaultProxy, Agent)> {
    let holder = Hub::replica(binary(), database, flags)?;
    let other = Hub::replica(binary(), database, flags)?;
    let proxy = FaultProxy::to(&[holder.port, other.port])?;
    let agent = holder.connect("one", world.kubeconfig()?, &["--hub", &proxy.url()])?;
    other.wait("one")?;
    Ok((holder, other, proxy, agent))
}

fn what_one_replica_makes_the_others_know_at_once(world: &World) -> Result<()> {
    let database = world.database()?;
    let first = Hub::replica(binary(), &database, &["--url", "https://hub.example.com"])?;
    let second = Hub::replica(binary(), &database, &[])?;
    let _astray = Hub::replica(binary(), &database, &["--replica-ip", "127.0.0.9"])?;
    second.logs("check its --replica-ip")?;
    second.logs("as https://hub.example.com")?;
    assert_eq!(
        first.admin_token()?,
        second.admin_token()?,
        "not every start makes an administrator"
    );

    let token = first.add("one")?;
    let at_second = format!("https://127.0.0.1:{}", second.port);
    let mut agent = first.agent(
        world.kubeconfig()?,
        &[("TOWLINE_JOIN", token.as_ref())],
        &["--hub", &at_second],
    )?;
    first.wait_with("one", &mut agent)?;
    let asked = r#"{"groups": [], "clusters": null, "ttl": null}"#;
    for _ in 0..10 {
        let issued: serde_json::Value = serde_json::from_str(
            &second.admin_http()?.send("POST", "/towline/v1/tokens", asked)?.text()?,
        )?;
        assert_eq!(
            first
                .http()?
                .bearer(issued["token"].as_str().unwrap())
                .get("/clusters/one/version")?
                .status,
            200
        );
    }
    assert!(
        first.metric("requests_forwarded_total")? >= 10
            && second.metric("requests_forwarded_total")? == 0
    );
    Ok(())
}

fn revocation_reaches_every_replica_and_ends_its_streams(world: &World) -> Result<()> {
    let (holder, other, _proxy, mut agent) = pair(world, &world.database()?, &[])?;
    let token = holder.kube_env("one")?.token()?;
    let http = other.http()?.bearer(&token);
    let mut watch = http.get(QUIET_WATCH)?;
    holder.cli(&format!("token revoke {}", token.split('_').nth(1).unwrap())).ok()?;
    assert!(watch.status == 200 && watch.is_cut());
    assert_eq!(http.get(QUIET_WATCH)?.status, 401);

    other.cli("cluster remove one").ok()?;
    assert_eq!(agent.exit_code()?, Some(4));
    Ok(())
}

fn known_callers_outlast_the_database_until_the_limit(world: &World) -> Result<()> {
    let mut server = Postgres::start()?;
    let database = server.database()?;
    let (holder, other, proxy, _agent) = pair(world, &database, &[])?;
    // A replica reads the other replicas' addresses once a second, or when a resume needs one.
    proxy.set_targets(&[other.port]);
    proxy.cut();
    holder.metric_reaches(r#"link_resumes_total{result="resumed"}"#, 1)?;
    let strict = Hub::replica(binary(), &database, &["--database-outage", "1s"])?;
    let mut watch = strict.admin_http()?.get(QUIET_WATCH)?;
    server.stop()?;
    // The cause in this log line depends on how far the database had got with shutting down.
    other.logs("; known callers and connected agents are served for 15m")?;

    // Even a link that is cut is resumed, through the other replica.
    proxy.cut();
    holder.metric_reaches(r#"link_resumes_total{result="resumed"}"#, 2)?;
    for hub in [&holder, &other] {
        assert_eq!(hub.admin_http()?.get("/clusters/one/version")?.status, 200);
    }
    assert_eq!(
        (other.metric("database_up")?, other.cluster("one")?["connected"].as_bool()),
        (0, Some(true))
    );
    assert_says(&other.cli("cluster add two").run()?.stderr, "has not reached its database");

    assert!(watch.is_cut());
    assert_says(
        &strict.admin_http()?.get("/clusters/one/version")?.refusal()?.1,
        "has not reached its database",
    );
    assert_eq!(strict.http()?.get("/towline/readyz")?.status, 503);

    server.restart()?;
    strict.wait("one")?;
    eventually("changes can be made again", || other.add("two"))?;
    assert_eq!(holder.metric("links_made_total")?, 1);
    Ok(())
}

fn a_database_that_falls_silent_is_dialled_again(world: &World) -> Result<()> {
    let port = world.postgres()?.port;
    let proxy = FaultProxy::to(&[port])?;
    let hub = Hub::replica(
        binary(),
        &world.database()?.replace(&format!(":{port}/"), &format!(":{}/", proxy.port)),
        &[],
    )?;
    proxy.black_hole();
    hub.logs("cannot read postgres://")?;
    proxy.heal();
    hub.logs("the database is back")?;
    eventually("changes can be made again", || hub.add("one")).map(drop)
}

fn a_replica_that_froze_is_fenced_out_and_comes_back(world: &World) -> Result<()> {
    let (holder, other, proxy, agent) = pair(world, &world.database()?, &[])?;
    let env = other.kube_env("one")?;
    proxy.set_targets(&[other.port]);
    signal(holder.process.id(), Signal::STOP)?;
    env.kubectl("get namespace default").ok()?;
    other.logs("has stopped beating, and its leases are ended")?;
    agent.logs("linked to", 2)?;

    signal(holder.process.id(), Signal::CONT)?;
    holder.logs("had given this one up")?;
    for hub in [&holder, &other] {
        assert_eq!(hub.admin_http()?.get("/clusters/one/version")?.status, 200);
        eventually("only the new link is counted", || {
            ensure!(hub.cluster("one")?["agents"] == 1);
            Ok(())
        })?;
    }
    Ok(())
}

fn the_replicas_listener_takes_only_a_replica_and_only_the_current_fence(
    world: &World,
) -> Result<()> {
    // The replica is restored from a single hub's backup, so that the test has the CA's key.
    let (own, mut agent) = world.linked(&[], &[])?;
    let ca = rogue::authority(&own)?;
    let database = world.database()?;
    let hub = crate::backup::moved(&own, Some(&database), free_port()?, &[])?;
    agent.command.args(["--hub", &format!("https://127.0.0.1:{}", hub.port)]);
    agent.restart()?;
    let lease = eventually("the link has a lease", || {
        rogue::block_on(async {
            let store = Store::open(&Location::Postgres(database.parse()?)).await?;
            store
                .changes_since(None)
                .await?
                .and_then(|mut changes| changes.leases.pop())
                .context("none yet")
        })
    })?;
    let id = lease.replica.to_string();
    let port = lease.address.port();
    let identity: serde_json::Value =
        serde_json::from_slice(&std::fs::read(agent.identity_file())?)?;
    let agents_role =
        Certificate::from_pem(identity["enrolment"]["certificate"].as_str().unwrap())?.principal();

    let greet = async |shown: Option<Credentials>, to: &str| {
        let tls =
            Trust::default().with_hub(ca.certificate().digest()).client_config(shown.as_ref());
        let mut stream =
            Dialer::direct("127.0.0.1", port).tls(Arc::new(tls), Some(HUB_SERVER_NAME)).await?;
        message::write(
            &mut stream,
            &serde_json::json!({"to": to, "purpose": {"type": "requests"}}),
        )
        .await?;
        ensure!(message::read::<bool>(&mut stream).await?);
        anyhow::Ok(stream)
    };
    let replica = Some(Principal::Replica([1; 8].into()));
    rogue::block_on(async {
        let pipe = Pipe::new(WebSocket::client(
            greet(Some(rogue::credentials(&ca, replica)?), &id).await?,
        ));
        let (hop, driver) =
            Opener::start(pipe, MemoryBudget::new(1 << 20), Default::default()).await?;
        tokio::spawn(driver);
        for (fence, expected) in
            [(lease.fence.0 - 1, (502, Some(Delivery::NotForwarded))), (lease.fence.0, (200, None))]
        {
            let request = http::Request::get("https://agent/version")
                .header("towline-stream", "kubernetes")
                .header("towline-identity", Identity::new(User::probe(), Vec::new()).to_header())
                .header("towline-lease", format!("{} {fence} read", lease.link.link));
            let answer = hop.open(request.body(())?, false, None)?.0.wait().await?;
            assert_eq!((answer.status().as_u16(), Delivery::of(answer.headers())), expected);
        }

        assert!(greet(Some(rogue::credentials(&ca, replica)?), "0000000000000000").await.is_err());
        assert!(greet(None, &id).await.is_err());
        assert!(
            greet(
                Some(rogue::credentials(&towline_pki::Authority::generate("other")?, replica)?),
                &id
            )
            .await
            .is_err()
        );
        for role in [None, Some(Principal::Hub), agents_role] {
            assert!(greet(Some(rogue::credentials(&ca, role)?), &id).await.is_err(), "{role:?}");
        }
        Ok(())
    })
}

fn a_replica_needs_the_secret_and_never_shows_it(world: &World) -> Result<()> {
    let database = world.database()?;
    let dir = tempfile::tempdir()?;
    let hub = |folder: &str, url: &str| {
        let mut hub = towline_testkit::command(binary());
        hub.args(["hub", "--listen", "127.0.0.1:0", "--log-level", "debug", "--data-dir", folder]);
        hub.env("TOWLINE_DATABASE", url).current_dir(&dir);
        hub
    };
    let start = |mut hub: std::process::Command| {
        let running = hub.start()?;
        let folder = dir.path().join(hub.get_args().nth(6).unwrap());
        eventually("it has started", || Ok(std::fs::metadata(folder.join("admin.yaml"))?))?;
        anyhow::Ok(running.interrupt()?.stderr)
    };
    let mut logs = start(hub("first", &database))?;
    let secret = std::fs::read_to_string(dir.path().join("first/secret"))?;
    assert!(!dir.path().join("first/ca.key").exists());

    let wrong_password = database.replace(Postgres::PASSWORD, &format!("{}!", Postgres::PASSWORD));
    for (hub, code, says) in [
        (&mut hub("second", &database), 2, "put that in TOWLINE_HUB_SECRET"),
        (
            hub("second", &database).env("TOWLINE_HUB_SECRET", Hub::SECRET),
            2,
            "sealed with another secret",
        ),
        (&mut hub("second", &wrong_password), 4, "password authentication failed"),
        (
            &mut hub("second", &format!("{database}?sslmod=require")),
            2,
            "\"sslmod\" is none of sslmode",
        ),
        (&mut hub("first", &world.database()?), 2, "move the hub there with towline hub backup"),
        (&mut hub("first", ""), 2, "if it is a replica's, give --database"),
    ] {
        let end = hub.run()?;
        assert!(end.code == Some(code) && end.stderr.contains(says), "{end:?}");
        logs += &end.stderr;
    }
    let mut second = hub("second", &database);
    second.args(["--secret-file", "first/secret"]);
    logs += &start(second)?;
    assert!(!logs.contains(secret.trim()) && !logs.contains(Postgres::PASSWORD), "{logs}");
    Ok(())
}
