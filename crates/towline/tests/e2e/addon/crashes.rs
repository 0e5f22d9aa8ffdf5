//! Applies that are killed, frozen, disconnected or run concurrently.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{
    Cluster, FaultProxy, KubeEnv, Run, RunningCommand, Signal, eventually, signal,
};

use super::{copy_of, map, secret, space, stream, with};
use crate::access::{assert_fails, json_of};
use crate::space::{Space, hear};
use crate::{World, assert_says};

suite! {
    Unprivileged: [
        two_applies_of_one_addon_never_interleave,
        a_run_that_froze_loses_its_lock_and_writes_no_more,
        an_apply_rides_out_cuts_and_a_restart_of_the_api_server,
        a_large_inventory_and_history_are_sharded_and_swept,
    ],
    Conformance: [a_rerun_after_a_kill_at_any_point_leaves_no_orphan_and_deletes_nothing_else],
}

/// Returns the value and the UID of each of the space's test ConfigMaps, by name.
fn maps(space: &Space<'_>) -> Result<BTreeMap<String, (Value, Value)>> {
    let all = space.get("configmaps")?["items"].as_array().cloned().unwrap_or_default();
    let own = all.iter().filter(|map| map["data"]["key"].is_string());
    Ok(own
        .map(|map| {
            (
                map["metadata"]["name"].as_str().unwrap().to_owned(),
                (map["data"]["key"].clone(), map["metadata"]["uid"].clone()),
            )
        })
        .collect())
}

fn a_rerun_after_a_kill_at_any_point_leaves_no_orphan_and_deletes_nothing_else(
    world: &World,
) -> Result<()> {
    let space = space(world)?;
    let mut random = fastrand::Rng::with_seed(6);
    let version = |random: &mut fastrand::Rng| {
        let value = random.u32(..).to_string();
        let names: BTreeSet<String> = (0..60)
            .filter(|_| random.bool())
            .map(|n| format!("m{n}"))
            .chain(["always".to_owned()])
            .collect();
        (names.iter().map(|name| map(name, &value)).collect::<Vec<_>>(), names, value)
    };
    let began = Instant::now();
    space.put(&version(&mut random).0)?;
    let whole_run = began.elapsed();
    let mut users = BTreeMap::new();
    let always = maps(&space)?["always"].1.clone();
    let mut unfinished = 0;
    for round in 0..12 {
        for _ in 0..random.usize(1..=3) {
            let verb = if random.u8(..8) == 0 && round > 8 { "delete" } else { "apply -f -" };
            let mut run =
                space.addon(verb).start_with(stream(&version(&mut random).0).as_bytes())?;
            // Kill the run after a random time, which can also hit its bookkeeping, or after a random number
            // of changes.
            match random.bool() {
                true => std::thread::sleep(whole_run.mul_f64(random.f64() * 1.2)),
                false => (0..random.usize(1..45)).for_each(|_| drop(run.line())),
            }
            unfinished += usize::from(run.interrupt()?.code.is_none());
        }
        // A user's copy carries the labels, annotations and nonce of an object that the killed run left.
        let left = maps(&space)?;
        if let Some(name) =
            random.choice(Vec::from_iter(left.keys().filter(|name| name.starts_with('m'))))
        {
            let copy = format!("user{round}");
            if space.create(&copy_of(space.get(&format!("configmap/{name}"))?, &copy)).is_ok() {
                users.extend(maps(&space)?.remove_entry(&copy));
            }
        }
        let (objects, names, value) = version(&mut random);
        space.put(&objects)?;
        let (theirs, own): (BTreeMap<_, _>, BTreeMap<_, _>) =
            maps(&space)?.into_iter().partition(|(name, _)| name.starts_with("user"));
        assert_eq!((&theirs, own.keys().cloned().collect()), (&users, names), "round {round}");
        assert!(
            own.values().all(|(now, _)| *now == value) && (round > 8 || own["always"].1 == always),
            "round {round}"
        );
    }
    assert!(
        unfinished >= 6 && users.len() >= 6,
        "{unfinished} runs were killed, and {} copies made",
        users.len()
    );
    space.addon("delete").ok()?;
    assert_eq!((maps(&space)?, space.inventory_secrets()?.trim()), (users, ""));
    Ok(())
}

fn two_applies_of_one_addon_never_interleave(world: &World) -> Result<()> {
    let space = space(world)?;
    let version = |run: usize| {
        Vec::from_iter((run..run + 30).map(|n| map(&format!("m{n}"), &run.to_string())))
    };
    let runs = (0..4)
        .map(|run| space.addon("apply -f - -o json").start_with(stream(&version(run)).as_bytes()))
        .collect::<Result<Vec<_>>>()?;
    let mut revisions = Vec::new();
    for (run, running) in runs.into_iter().enumerate() {
        revisions.push((running.finish()?.ok()?.parse::<Value>()?["revision"].as_u64(), run));
    }
    revisions.sort_unstable();
    assert_eq!(
        Vec::from_iter(revisions.iter().map(|(revision, _)| revision.unwrap())),
        [1, 2, 3, 4]
    );
    let left = maps(&space)?;
    let expected = revisions[3].1.to_string();
    assert!(left.len() == 30 && left.values().all(|(value, _)| *value == expected), "{left:?}");
    Ok(())
}

/// Starts an apply that holds the lock while it waits for an earlier Secret of the same name to be deleted.
fn start_blocked_apply(
    space: &Space<'_>,
    kube_env: &KubeEnv,
    objects: &[Value],
) -> Result<RunningCommand> {
    space.create(&with(secret("slow", "a"), "metadata finalizers", json!(["example.com/hold"])))?;
    space.kubectl("delete secret slow --wait=false").ok()?;
    let all = stream(&[objects, &[secret("slow", "a")]].concat());
    let running = Space { via: kube_env, name: space.name.clone() }
        .addon("apply -f -")
        .start_with(all.as_bytes())?;
    hear(&running, "the earlier one is still being deleted").map(|()| running)
}

fn remove_finalizer(space: &Space<'_>) -> Result<()> {
    space.patch("secret/slow", &json!({"metadata": {"finalizers": null}}))
}

fn a_run_that_froze_loses_its_lock_and_writes_no_more(world: &World) -> Result<()> {
    let space = space(world)?;
    space.put(&[map("shared", "a")])?;
    let frozen = start_blocked_apply(&space, space.via, &[map("first", "a")])?;
    let second = space.addon("apply -f -").start_with(stream(&[map("shared", "b")]).as_bytes())?;
    hear(&second, &format!("is being changed by process {}", frozen.id()))?;
    signal(frozen.id(), Signal::STOP)?;
    remove_finalizer(&space)?;
    assert_says(&second.finish()?.ok()?, "1 configured, 1 deleted");
    let inventory_secrets = space.inventory_secrets()?;
    signal(frozen.id(), Signal::CONT)?;
    assert_fails(frozen.finish()?, 1, "another has taken the addon over");
    assert!(space.has("configmap/shared")? && !space.has("secret/slow")?);
    assert_eq!(space.inventory_secrets()?, inventory_secrets);
    Ok(())
}

fn an_apply_rides_out_cuts_and_a_restart_of_the_api_server(_: &World) -> Result<()> {
    let cluster = Cluster::start()?;
    let space = Space::new(&cluster.direct)?;
    let port = cluster.port()?;
    let proxy = FaultProxy::to(&[port])?;
    let kube_env = KubeEnv::new(
        &std::fs::read_to_string(cluster.direct.kubeconfig())?
            .replace(&format!(":{port}"), &format!(":{}", proxy.port)),
    )?;
    let version = |from: usize| {
        Vec::from_iter((from..from + 150).map(|n| map(&format!("m{n}"), &from.to_string())))
    };
    let applying = start_blocked_apply(&space, &kube_env, &version(0))?;
    cluster.restart_api_server()?;
    eventually("it serves again", || remove_finalizer(&space))?;
    assert_says(&applying.finish()?.ok()?, "151 created");

    // Each cut loses the responses to some writes that the API server has already made.
    let mut applying = Space { via: &kube_env, name: space.name.clone() }
        .addon("apply -f -")
        .start_with(stream(&version(75)).as_bytes())?;
    for _ in 0..10 {
        (0..20).try_for_each(|_| applying.line().map(drop))?;
        proxy.cut();
    }
    applying.finish()?.ok()?;
    assert!(
        maps(&space)?.keys().eq(BTreeSet::from_iter((75..225).map(|n| format!("m{n}"))).iter())
    );
    assert_says(&space.put(&version(75))?, "revision 2: 150 unchanged\n");
    Ok(())
}

fn a_large_inventory_and_history_are_sharded_and_swept(world: &World) -> Result<()> {
    let space = space(world)?;
    let mut random = fastrand::Rng::with_seed(1);
    let large: Vec<_> = (0..3)
        .map(|n| {
            map(&format!("m{n}"), &String::from_iter((0..600_000).map(|_| random.alphanumeric())))
        })
        .collect();
    space.put(&large)?;
    space.put(&[map("small", "a")])?;
    assert_says(&space.addon("rollback").ok()?, "3 created, 1 deleted");
    assert_eq!(space.get("configmap/m2")?["data"], large[2]["data"]);

    let part = space.inventory_secrets()?.split_whitespace().nth(2).unwrap().to_owned();
    let system = Space { via: space.via, name: "kube-system".to_owned() };
    let copy = with(
        copy_of(system.get(&format!("secret/{part}"))?, &format!("{part}.backup")),
        "data",
        json!({}),
    );
    system.create(&copy)?;
    for n in 0..10 {
        space.put(&[map("small", &n.to_string())])?;
    }
    let history = json_of(&mut space.addon("history -o json"))?;
    assert_eq!((&history[0]["revision"], &history[9]["revision"]), (&json!(4), &json!(13)));
    // The Secrets are the head, the inventory, ten revisions and the user's copy.
    assert_eq!(space.inventory_secrets()?.lines().count(), 13);
    Ok(())
}
