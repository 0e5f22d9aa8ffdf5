//! Keys, quotas, and what the service tells about its requests.

use anyhow::{Result, ensure};
use towline_testkit::{Run, S3Client, S3Reply, command, eventually, free_port};

use super::with_bucket;
use crate::access::assert_fails;
use crate::{World, assert_says};

suite! {
    Unprivileged: [
        a_key_reaches_only_its_buckets_at_its_level,
        a_rotated_key_works_for_the_overlap_and_no_longer,
        quotas_and_conditions_hold_under_concurrent_writes,
    ],
    Root: [requests_are_counted_and_logged_without_secrets],
}

fn a_key_reaches_only_its_buckets_at_its_level(_: &World) -> Result<()> {
    let (service, admin) = with_bucket("")?;
    admin.put("/other", "")?;
    ["/box/a", "/other/a"].iter().try_for_each(|path| admin.put(path, "text").map(drop))?;
    let requests = [
        "GET /box/a",
        "GET /box",
        "PUT /box/b",
        "DELETE /box/b",
        "DELETE /box?policy",
        "DELETE /box",
        "GET /other/a",
        "PUT /new",
    ];
    for (client, allowed) in [
        (admin.anonymous(), 0),
        (service.key("create none")?, 0),
        (service.key("create reader --read box")?, 2),
        (service.key("create writer --write box")?, 4),
        (service.key("create manager --manage box")?, 5),
    ] {
        for (position, request) in requests.iter().enumerate() {
            assert_eq!(
                client.ask(request)?.code(),
                if position < allowed { "ok" } else { "AccessDenied" },
                "{request} at level {allowed}"
            );
        }
        assert_eq!(
            client.send("PUT /box/stolen", &[("x-amz-copy-source", "other/a")], [])?.code(),
            "AccessDenied"
        );
        assert_eq!(
            S3Reply::elements(&client.ask("GET /")?.text(), "Name").len(),
            usize::from(allowed > 0)
        );
    }
    std::fs::write(service.path("manager.env"), service.cli("key show manager").ok()?)?;
    assert_fails(
        service.cli("key create more --admin --env-file {}/manager.env").run()?,
        4,
        "not an administrator's",
    );

    let reader = service.key("show reader")?;
    service.cli("bucket delete box --force").ok()?;
    admin.put("/box", "")?;
    assert_eq!(
        reader.ask("GET /box")?.code(),
        "AccessDenied",
        "a bucket of the same name is another bucket"
    );
    Ok(())
}

fn a_rotated_key_works_for_the_overlap_and_no_longer(_: &World) -> Result<()> {
    let (service, admin) = with_bucket("")?;
    let works = |client: &S3Client| client.ask("GET /box").unwrap().status == 200;
    let first = service.key("create app --read box")?;
    let second = service.key("rotate app")?;
    assert!(works(&first) && works(&second));
    let third = service.key("rotate app --overlap 1s")?;
    eventually("the overlap ends", || {
        ensure!(!works(&first) && !works(&second));
        Ok(())
    })?;
    assert!(works(&third));
    service.cli("key revoke app box").ok()?;
    service.cli("key rotate admin --overlap 0s").ok()?;
    assert!(!works(&third) && !works(&admin) && works(&service.client()?));
    Ok(())
}

/// Sends 24 requests at once, and returns how many succeed. All others must have the code `refusal`.
fn race(refusal: &str, request: impl Fn(usize) -> Result<S3Reply> + Sync) -> usize {
    let request = &request;
    let codes = std::thread::scope(|scope| {
        let threads = Vec::from_iter(
            (0..24).map(|number| scope.spawn(move || request(number).unwrap().code())),
        );
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });
    assert!(codes.iter().all(|code| code == "ok" || code == refusal), "{codes:?}");
    codes.iter().filter(|code| *code == "ok").count()
}

fn quotas_and_conditions_hold_under_concurrent_writes(_: &World) -> Result<()> {
    let (service, client) = with_bucket("")?;
    assert_eq!(
        race("PreconditionFailed", |_| client.send(
            "PUT /box/lock",
            &[("if-none-match", "*")],
            "mine"
        )),
        1
    );
    service.cli("bucket create few --max-objects 5").ok()?;
    assert_eq!(
        race("QuotaExceeded", |number| client.send(&format!("PUT /few/{number}"), &[], "x")),
        5
    );

    service.cli("bucket create small --max-size 10k").ok()?;
    let id =
        S3Reply::elements(&client.ask("POST /small/parts?uploads")?.text(), "UploadId").remove(0);
    let write = |number: usize| match number % 2 {
        0 => client.send(&format!("PUT /small/{number}"), &[], [0; 1000]),
        _ => client.send(
            &format!("PUT /small/parts?partNumber={number}&uploadId={id}"),
            &[],
            [0; 1000],
        ),
    };
    assert_eq!(race("QuotaExceeded", write), 10);
    assert_eq!(
        client.send("PUT /small/copy", &[("x-amz-copy-source", "box/lock")], [])?.code(),
        "QuotaExceeded"
    );

    service.cli("bucket set box --max-size 1").ok()?;
    assert_eq!(
        ["longer", "ab"].map(|body| client.send("PUT /box/lock", &[], body).unwrap().code()),
        ["QuotaExceeded", "ok"]
    );
    Ok(())
}

fn requests_are_counted_and_logged_without_secrets(_: &World) -> Result<()> {
    let health = format!("127.0.0.1:{}", free_port()?);
    let (service, client) =
        with_bucket(&format!("--access-log --log-level debug --health-listen {health}"))?;
    client.put("/box/two%0Alines?x-id=PutObject", "12345")?;
    client.anonymous().ask("GET /box/a?X-Amz-Signature=hunter2")?;
    eventually("both are counted", || {
        let metrics = command("curl").args(["-fsS", &format!("http://{health}/metrics")]).ok()?;
        for sample in [
            r#"requests_total{operation="PutObject",code="200"} 1"#,
            r#"code="400"} 1"#,
            r#"store_bytes{store="local"} 5"#,
        ] {
            ensure!(metrics.contains(sample), "{metrics}");
        }
        Ok(())
    })?;
    let log = service.log();
    assert_says(
        &log,
        r#"key="admin" method="PUT" operation="PutObject" bucket="box" object="two\nlines" status=200"#,
    );
    let master_key = std::fs::read_to_string(service.path("data/master.key"))?;
    assert!(
        ["hunter2", &client.key.unwrap().1, master_key.lines().last().unwrap()]
            .iter()
            .all(|secret| !log.contains(secret))
    );
    Ok(())
}
