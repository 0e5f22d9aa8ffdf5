//! Webhooks from forges, and what the hub tells forges and chats.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Gitea, Hub, Run, WorkTree, command, eventually};

use super::{Setup, WEBHOOK_SECRET, all_output, map, until_word};
use crate::World;
use crate::chat::Chat;

suite! {
    Root: [
        a_webhook_needs_its_secret_as_each_forge_proves_it,
        events_are_signed_and_wait_in_order_for_a_receiver_that_is_away,
    ],
    Conformance: [gitea_sends_its_webhook_and_shows_the_status_of_each_commit],
}

fn signature(body: &str) -> Result<String> {
    let printed = command("openssl")
        .args(["dgst", "-sha256", "-r", "-hmac", WEBHOOK_SECRET])
        .run_with(body)?
        .ok()?;
    Ok(printed[..64].to_owned())
}

/// Sends a webhook to the Receiver `forge`, and returns the status and the body of the answer.
fn post(hub: &Hub, header: &str, body: &str) -> Result<(u16, String)> {
    let mut reply = hub.http()?.with(header).send("POST", "/towline/v1/receivers/forge", body)?;
    Ok((reply.status, reply.text()?))
}

/// Reports a push to `acme/fleet` as GitLab does.
pub(super) fn report_push(hub: &Hub) -> Result<()> {
    let (status, answer) = post(
        hub,
        &format!("X-Gitlab-Token: {WEBHOOK_SECRET}"),
        r#"{"project": {"path_with_namespace": "acme/fleet"}}"#,
    )?;
    ensure!(status == 202 && answer.contains("\"kind\""), "{status} {answer}");
    Ok(())
}

fn a_webhook_needs_its_secret_as_each_forge_proves_it(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, hub, space, .. } = &setup;
    tree.push("one", &[("it.yaml", &map("one"))])?;
    setup.follow(json!({"git": setup.git(json!({}))?, "interval": "1d"}))?;
    let body = r#"{"repository": {"full_name": "Acme/Fleet"}}"#;
    let github =
        |body: &str| anyhow::Ok(format!("X-Hub-Signature-256: sha256={}", signature(body)?));
    assert_eq!(post(hub, &github(body)?, body)?.0, 401);
    setup.put("Receiver", "forge", json!({"secret": WEBHOOK_SECRET}))?;
    assert!(
        hub.cli("get receivers")
            .ok()?
            .contains(&format!("{}/towline/v1/receivers/forge", hub.url()))
    );
    for header in
        ["X-Other: a", "X-Gitlab-Token: wrong", "X-Hub-Signature-256: sha256=", &github("{}")?]
    {
        assert_eq!(post(hub, header, body)?.0, 401, "{header}");
    }
    let other = body.replace("Acme", "Not-Acme");
    assert_eq!(post(hub, &github(&other)?, &other)?, (202, r#"{"checking":[]}"#.to_owned()));

    let form = format!("payload={}", body.replace('"', "%22").replace(' ', "+"));
    for (word, header, body) in [
        ("json", github(body)?, body),
        ("form", github(&form)?, &form),
        ("gitea", format!("X-Gitea-Signature: {}", signature(body)?), body),
    ] {
        tree.push(word, &[("it.yaml", &map(word))])?;
        assert_eq!(post(hub, &header, body)?.0, 202);
        until_word(space, word)?;
    }
    tree.push("gitlab", &[("it.yaml", &map("gitlab"))])?;
    report_push(hub)?;
    until_word(space, "gitlab")
}

fn events_are_signed_and_wait_in_order_for_a_receiver_that_is_away(world: &World) -> Result<()> {
    let mut setup = Setup::start(world)?;
    let chat = Chat::start()?;
    setup.put("Notifier", "chat", chat.notifier()?)?;
    let commit = setup.tree.push("one", &[("it.yaml", &map("one"))])?;
    let addon = setup.addon(
        json!({"git": setup.git(json!({}))?}),
        json!({"waves": [{"clusters": {}, "approval": true}]}),
    );
    crate::access::apply(&setup.hub, &[addon])?.ok()?;
    chat.until(&["started", "awaitsApproval"])?;
    setup.hub.cli(&format!("approve addon {}", setup.space.name)).ok()?;
    let events = chat.until(&["started", "awaitsApproval", "rolledOut"])?;
    assert_eq!(events[2]["origin"]["commit"], commit);
    let post = &chat.posts()?[2];
    let body = post["body"].as_str().unwrap();
    assert_eq!(post["signature"], format!("sha256={}", signature(body)?));
    crate::assert_says(
        body,
        &format!("\"text\":\"addon/{} has rolled out revision ", setup.space.name),
    );

    fs::write(chat.0.root().join("away"), "")?;
    for text in ["data: [", &map("one")] {
        setup.tree.push("next", &[("it.yaml", text)])?;
        setup.sync()?;
    }
    eventually("the status says why", || {
        let shown = setup.hub.cli("get notifiers").ok()?;
        ensure!(shown.contains("it answers 503") && shown.contains(" 2 "), "{shown}");
        Ok(())
    })?;
    assert!(!all_output(&setup.hub)?.contains("hunter2"));
    setup.hub.restart(&[])?;
    fs::remove_file(chat.0.root().join("away"))?;
    chat.until(&["started", "awaitsApproval", "rolledOut", "sourceFailed", "sourceRecovered"])
        .map(drop)
}

fn gitea_sends_its_webhook_and_shows_the_status_of_each_commit(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { hub, space, server, .. } = &setup;
    let gitea = Gitea::start(&hub.file("ca.crt"))?;
    let (user, address, token) = (Gitea::USER, &gitea.address, &gitea.token);
    gitea.api(
        "POST",
        "user/repos",
        &json!({"name": "fleet", "private": true, "default_branch": "main"}),
    )?;
    let hook = json!({"url": format!("{}/towline/v1/receivers/forge", hub.url()), "content_type": "json", "secret": WEBHOOK_SECRET});
    gitea.api(
        "POST",
        &format!("repos/{user}/fleet/hooks"),
        &json!({"type": "gitea", "active": true, "events": ["push"], "config": hook}),
    )?;
    let tree = WorkTree::new(
        server.root().join("gitea"),
        &format!("http://{user}:{token}@{address}/{user}/fleet.git"),
    )?;
    let owner = format!("http://{address}/{user}");
    setup.put("Receiver", "forge", json!({"secret": WEBHOOK_SECRET}))?;
    setup.put("Credential", "forge", json!({"url": owner, "password": token}))?;
    setup.put(
        "Notifier",
        "forge",
        json!({"commitStatus": {"provider": "gitea", "url": owner, "token": token}}),
    )?;
    let until_status = |commit: &str, expected: &str| {
        eventually("the commit has its status", || {
            let found = gitea.api(
                "GET",
                &format!("repos/{user}/fleet/commits/{commit}/status"),
                &Value::Null,
            )?;
            ensure!(
                found["state"] == expected
                    && found["statuses"][0]["context"] == format!("towline/addon/{}", space.name),
                "{found}"
            );
            Ok(())
        })
    };
    let first = tree.push("one", &[("it.yaml", &map("one"))])?;
    let source = json!({"git": {"url": format!("{owner}/fleet.git")}, "interval": "1d"});
    setup.roll_out(&setup.addon(source, json!({"onFailure": "rollback"})))?.ok()?;
    until_status(&first, "success")?;
    for (text, expected) in [
        (map("two").replace("key", "not a key"), "failure"),
        ("data: [".to_owned(), "failure"),
        (map("one"), "success"),
        (map("three"), "success"),
    ] {
        until_status(&tree.push("next", &[("it.yaml", &text)])?, expected)?;
    }
    until_word(space, "three")?;

    // Its registry hands out tokens, and its chart repository has an index of its own making.
    let archive = super::charts::package(server.root(), "it", "1.0.0")?;
    let helm = |arguments: &str| {
        let mut helm = command("helm");
        helm.args(arguments.split(' ')).env("HOME", server.root());
        helm
    };
    helm(&format!("registry login {address} --plain-http -u {user} --password-stdin"))
        .run_with(token)?
        .ok()?;
    helm(&format!("push --plain-http {} oci://{address}/{user}", archive.display())).ok()?;
    gitea.api(
        "PATCH",
        &format!("admin/users/{user}"),
        &json!({"login_name": user, "visibility": "private"}),
    )?;
    let in_registry =
        json!({"chart": {"repository": format!("oci://{address}/{user}"), "name": "it"}});
    crate::access::assert_fails(setup.try_follow(in_registry.clone())?, 2, "credential");
    setup.put(
        "Credential",
        "registry",
        json!({"url": format!("oci://{address}/{user}"), "username": user, "password": token}),
    )?;
    assert_eq!(setup.follow(in_registry)?, "1.0.0");
    let charts = format!("api/packages/{user}/helm");
    gitea
        .curl(&format!("{charts}/api/charts"))?
        .args(["--request", "POST", "--upload-file"])
        .arg(super::charts::package(server.root(), "it", "2.0.0")?)
        .ok()?;
    setup.put(
        "Credential",
        "charts",
        json!({"url": format!("http://{address}/{charts}"), "username": user, "password": token}),
    )?;
    assert_eq!(
        setup.follow(
            json!({"chart": {"repository": format!("http://{address}/{charts}"), "name": "it"}})
        )?,
        "2.0.0"
    );
    Ok(())
}
