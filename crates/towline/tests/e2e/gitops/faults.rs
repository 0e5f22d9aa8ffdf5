//! A source that is away, slow, rewritten, too large or broken changes nothing.

use std::fs;

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Run, Signal, signal};

use super::{Setup, history, map, word};
use crate::access::{apply, assert_fails, json_of};
use crate::{World, assert_says};

suite! {
    Root: [
        a_bad_source_changes_nothing_and_the_status_says_why,
        a_force_push_is_refused_until_an_administrator_allows_it,
        a_rollback_holds_until_the_addons_files_change,
    ],
}

fn a_bad_source_changes_nothing_and_the_status_says_why(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, hub, space, server, .. } = &setup;
    let good =
        tree.push("good", &[("app/it.yaml", &map("good")), ("secret.yaml", &map("outside"))])?;
    let source = json!({"git": setup.git(json!({"path": "app"}))?, "timeout": "5s"});
    setup.follow(source.clone())?;
    let check = |expected: &str| {
        assert_fails(setup.sync()?, 1, expected);
        let status =
            json_of(&mut hub.cli(&format!("get addon {} -o json", space.name)))?["status"].take();
        assert_says(status["source"]["problem"]["message"].as_str().unwrap(), expected);
        assert_eq!([&status["state"], &status["source"]["accepted"]["commit"]], ["ready", &good]);
        assert_eq!((word(space)?.as_str(), history(hub, &space.name)?.len()), ("good", 1));
        anyhow::Ok(())
    };

    signal(server.nginx.process.id(), Signal::STOP)?;
    check("no answer within 5s")?;
    signal(server.nginx.process.id(), Signal::CONT)?;
    let hidden = server.root().join("hidden");
    fs::rename(&tree.bare, &hidden)?;
    check("404 Not Found")?;
    let said = apply(hub, &[setup.addon(source, json!({"drift": "report"}))])?;
    assert!(
        said.stdout.contains("configured") && said.stderr.contains("keeps the files that it has"),
        "{said:?}"
    );
    fs::rename(&hidden, &tree.bare)?;

    for target in ["../secret.yaml", "/etc/hostname"] {
        std::os::unix::fs::symlink(target, tree.path.join("app/link.yaml"))?;
        tree.push("link", &[("app/it.yaml", &map("linked"))])?;
        check("app/link.yaml is a link that leads out of the directory app")?;
        fs::remove_file(tree.path.join("app/link.yaml"))?;
    }
    for (text, expected) in [
        ("data: [", "it.yaml:"),
        ("", "app/it.yaml is empty"),
        ("# nothing", "the render is empty"),
    ] {
        tree.push("broken", &[("app/it.yaml", text)])?;
        check(expected)?;
    }

    // Each tree names the one before it ten times, so a few small objects stand for 10^70 files.
    let mut entry =
        format!("100644 blob {}", tree.git("hash-object -w --stdin").run_with("x")?.ok()?.trim());
    for _ in 0..70 {
        let entries: String = (0..10).map(|name| format!("{entry}\t{name}\n")).collect();
        entry = format!("040000 tree {}", tree.git("mktree").run_with(&entries)?.ok()?.trim());
    }
    let vast = tree.git(&format!("commit-tree -p HEAD -m vast {}", &entry[12..])).ok()?;
    tree.git(&format!("push --quiet origin {}:main", vast.trim())).ok()?;
    check("it has over 64 directories in each other")?;

    tree.push("mended", &[("app/it.yaml", &map("mended"))])?;
    setup.sync()?.ok()?;
    assert!(word(space)? == "mended" && !hub.cli("get addons").ok()?.contains("its source"));
    Ok(())
}

fn a_force_push_is_refused_until_an_administrator_allows_it(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, hub, space, server, .. } = &setup;
    for prefix in ["git", "v0"] {
        let base = tree.push("base", &[("it.yaml", &map("base"))])?;
        setup.follow(
            json!({"git": server.source(&format!("{prefix}/acme/fleet.git"), json!({}))?}),
        )?;
        // The last commit is reached only through a merge's second parent.
        tree.push("side", &[("it.yaml", &map("side"))])?;
        setup.sync()?.ok()?;
        tree.commit("more", &[])?;
        let side = tree.commit("and more", &[])?;
        tree.git(&format!("reset --quiet --hard {base}")).ok()?;
        tree.commit("apart", &[])?;
        tree.git(&format!("merge --quiet --no-edit {side}")).ok()?;
        tree.push("merged", &[("it.yaml", &map("merged"))])?;
        setup.sync()?.ok()?;

        tree.git(&format!("reset --quiet --hard {base}")).ok()?;
        for message in ["rewritten", "on top"] {
            tree.push(message, &[("it.yaml", &map("rewritten"))])?;
            assert_fails(setup.sync()?, 1, "it was force-pushed");
            assert_eq!(word(space)?, "merged");
        }
        hub.cli(&format!("sync addon {} --allow-rewrite --wait", space.name)).ok()?;
        assert_eq!(word(space)?, "rewritten");
    }
    Ok(())
}

fn a_rollback_holds_until_the_addons_files_change(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, hub, space, .. } = &setup;
    let source = json!({"git": setup.git(json!({"path": "app"}))?});
    let first = tree.push("one", &[("app/it.yaml", &map("one"))])?;
    setup.follow(source.clone())?;
    tree.push("two", &[("app/it.yaml", &map("two"))])?;
    setup.sync()?.ok()?;
    let revision = history(hub, &space.name)?[0]["revision"].as_str().unwrap().to_owned();
    hub.cli(&format!("rollback addon {} {revision} --wait", space.name)).ok()?;
    assert_eq!(history(hub, &space.name)?[2]["origin"]["commit"], first);

    tree.push("elsewhere", &[("README.md", "news")])?;
    setup.sync()?.ok()?;
    assert_eq!(word(space)?, "one");
    assert_eq!(setup.follow(source)?, "one");
    let shown = hub.cli(&format!("get addon {} -o yaml", space.name)).ok()?;
    assert_says(&hub.cli("apply -f -").run_with(&shown)?.ok()?, "unchanged");

    hub.cli(&format!("suspend addon {}", space.name)).ok()?;
    tree.push("three", &[("app/it.yaml", &map("three"))])?;
    assert_fails(hub.cli(&format!("sync addon {}", space.name)).run()?, 1, "is suspended");
    hub.cli(&format!("resume addon {}", space.name)).ok()?;
    super::until_word(space, "three")
}
