//! A push on its way to three clusters, through two replicas of which each is killed in turn.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Cluster, GitServer, Hub, Run, eventually};

use super::forges::report_push;
use super::sops::{ONLY_DATA, SECRET};
use super::{Sops, WEBHOOK_SECRET, history, map, object, until_word, word};
use crate::access::apply;
use crate::chat::Chat;
use crate::space::Space;
use crate::{World, binary};

suite! {
    Conformance: [a_push_goes_in_waves_a_bad_one_is_rolled_back_and_a_revert_recovers_while_replicas_die],
}

fn a_push_goes_in_waves_a_bad_one_is_rolled_back_and_a_revert_recovers_while_replicas_die(
    world: &World,
) -> Result<()> {
    let clusters = [Cluster::start()?, Cluster::start()?, Cluster::start()?];
    let spaces = clusters
        .each_ref()
        .map(|cluster| Space { via: &cluster.direct, name: "default".to_owned() });
    let database = world.database()?;
    let mut hubs =
        [Hub::replica(binary(), &database, &[])?, Hub::replica(binary(), &database, &[])?];
    let mut agents = Vec::new();
    for (index, name) in ["a", "b", "c"].into_iter().enumerate() {
        let hub = &hubs[index % 2];
        agents.push(hub.connect(
            name,
            clusters[index].plane.admin_kubeconfig(),
            &["--hub", &hub.url()],
        )?);
    }
    let server = GitServer::start("")?;
    let tree = server.repository("acme/fleet")?;
    let sops = Sops::new(&[])?;
    let chat = Chat::start()?;
    let waves =
        json!([{"clusters": {"names": ["a"]}}, {"clusters": {"names": ["b"]}, "approval": true}]);
    let addon = object(
        "Addon",
        "web",
        json!({"source": {"path": "../web"}, "clusters": {}, "waves": waves, "onFailure": "rollback"}),
    );
    let mut commits = vec![tree.push(
        "one",
        &[
            ("fleet/web.json", &addon.to_string()),
            ("web/it.yaml", &map("one")),
            ("web/db.yaml", &sops.encrypt("a.yaml", SECRET, ONLY_DATA)?),
        ],
    )?];
    let source = json!({"git": server.source("private/acme/fleet.git", json!({"path": "fleet"}))?, "interval": "1s"});
    apply(&hubs[0], &[
        object("Credential", "git", json!({"url": server.url("private"), "username": GitServer::USER, "password": GitServer::PASSWORD})),
        object("SopsKey", "fleet", json!({"age": sops.key})),
        object("Receiver", "forge", json!({"secret": WEBHOOK_SECRET})),
        object("Notifier", "chat", chat.notifier()?),
        object("Repository", "fleet", json!({"source": source})),
    ])?.ok()?;
    let words = || spaces.iter().map(word).collect::<Result<Vec<_>>>();
    let mut events = vec!["started", "awaitsApproval"];
    chat.until(&events)?;
    assert_eq!(words()?, ["one", "", ""]);
    hubs[1].cli("approve addon web").ok()?;
    events.push("rolledOut");
    chat.until(&events)?;
    assert_eq!(words()?, ["one"; 3]);
    assert_eq!(
        spaces[2].kubectl("get secret db -o jsonpath={.data.password}").ok()?,
        "aHVudGVyMg=="
    );

    let mut last = "one".to_owned();
    for victim in [0, 1] {
        // The replica that takes the webhook dies while it checks, or soon after.
        let good = format!("good{victim}");
        commits.push(tree.push(&good, &[("web/it.yaml", &map(&good))])?);
        report_push(&hubs[victim])?;
        hubs[victim].restart(&[])?;
        events.extend(["started", "awaitsApproval"]);
        chat.until(&events)?;
        assert_eq!(words()?, [&*good, &*last, &*last]);
        // A rollout passes over a cluster that has no agent, so each must be back first.
        ["a", "b", "c"].into_iter().try_for_each(|name| hubs[victim].wait(name))?;
        hubs[victim].cli("approve addon web").ok()?;
        hubs[victim].restart(&[])?;
        events.push("rolledOut");
        chat.until(&events)?;
        spaces.iter().try_for_each(|space| until_word(space, &good))?;

        let versions = || {
            spaces[1..]
                .iter()
                .map(|space| {
                    space.kubectl("get configmap it -o jsonpath={.metadata.resourceVersion}").ok()
                })
                .collect::<Result<Vec<_>>>()
        };
        let untouched = versions()?;
        let bad = map("bad") + "---\n" + &map("bad").replace("name: it", "name: Not_Valid");
        commits.push(tree.push("bad", &[("web/it.yaml", &bad)])?);
        hubs.iter().try_for_each(report_push)?;
        eventually("the bad commit is taken", || {
            holds!(
                history(&hubs[1 - victim], "web")?
                    .iter()
                    .any(|entry| entry["origin"]["commit"] == *commits.last().unwrap())
            )
        })?;
        hubs[victim].restart(&[])?;
        commits.push(commits[commits.len() - 2].clone());
        events.extend(["started", "failed", "rolledBack", "rolledOut"]);
        chat.until(&events)?;
        until_word(&spaces[0], &good)?;

        tree.git("revert --no-edit HEAD").ok()?;
        tree.git("push --quiet origin HEAD").ok()?;
        commits.push(tree.git("rev-parse HEAD").ok()?.trim().to_owned());
        events.extend(["started", "rolledOut"]);
        chat.until(&events)?;
        assert_eq!(versions()?, untouched);
        last = good;
    }
    let entries = history(&hubs[0], "web")?;
    assert_eq!(
        Value::from_iter(entries.iter().map(|entry| entry["origin"]["commit"].clone())),
        json!(commits)
    );
    Ok(())
}
