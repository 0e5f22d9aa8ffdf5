//! Git sources, against Git's own HTTP backend and OpenSSH.

use std::fs;

use anyhow::Result;
use serde_json::json;
use towline_testkit::{GitServer, Run, Sshd, WorkTree, command, eventually};

use super::{Setup, all_output, history, map, object, until_word, word};
use crate::access::{apply, assert_fails};
use crate::{World, assert_says, binary};

suite! {
    Root: [
        each_kind_of_reference_is_followed_by_both_versions_of_the_protocol,
        an_idle_source_costs_one_small_request_however_many_follow_it,
        ssh_needs_a_known_host_and_takes_each_kind_of_key,
        a_password_goes_only_to_its_own_server,
        a_kustomization_gets_its_submodules_and_remote_bases_and_nothing_else,
        only_a_commit_that_a_listed_key_has_signed_is_taken,
    ],
}

fn each_kind_of_reference_is_followed_by_both_versions_of_the_protocol(
    world: &World,
) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, hub, space, server, .. } = &setup;
    let first =
        tree.commit("first", &[("app/it.yaml", &map("first")), ("other.yaml", "not: a manifest")])?;
    for (tag, flags) in
        [("v1.2.0", "-a -m annotated"), ("v1.10.0", "-a -m annotated"), ("v2.0.0-rc.1", "")]
    {
        tree.commit(tag, &[("app/it.yaml", &map(tag))])?;
        tree.git(&format!("tag {tag} {flags}")).ok()?;
    }
    let head = tree.push("Say main", &[("app/it.yaml", &map("main"))])?;
    tree.git("switch --quiet -c team/next").ok()?;
    tree.push("next", &[("app/it.yaml", &map("next"))])?;
    for prefix in ["git", "v0"] {
        for (mut reference, expected) in [
            (json!({"branch": "team/next"}), "next"),
            (json!({"tag": "v1.2.0"}), "v1.2.0"),
            (json!({"semver": ">=1"}), "v1.10.0"),
            (json!({"commit": first}), "first"),
            (json!({}), "main"),
        ] {
            reference["path"] = json!("./app/");
            assert_eq!(
                setup.follow(
                    json!({"git": server.source(&format!("{prefix}/acme/fleet.git"), reference)?})
                )?,
                expected
            );
        }
    }
    let origin = &history(hub, &space.name)?.pop().unwrap()["origin"];
    assert_eq!(
        [&origin["commit"], &origin["reference"], &origin["author"], &origin["subject"]],
        [&head, "main", WorkTree::AUTHOR, "Say main"]
    );
    for (wrong, expected) in [
        (json!({"branch": "mian"}), "it has no branch \"mian\"; did you mean \"main\"?"),
        (json!({"semver": "3.x"}), "it has no tag in the range 3.x"),
        (json!({"path": "apps"}), "the source has no apps"),
        (json!({"branch": "main", "tag": "v1"}), "keep one"),
        (json!({}), "other.yaml:1"),
    ] {
        assert_fails(setup.try_follow(json!({"git": setup.git(wrong)?}))?, 2, expected);
    }

    let mut render = command(binary());
    render.args(["addon", "render", "a", "-f", &server.url("git/acme/fleet.git//app?ref=v1.2.0")]);
    assert_says(&render.env("SSL_CERT_FILE", server.nginx.tls.ca()).ok()?, "key: 'v1.2.0'");
    Ok(())
}

fn an_idle_source_costs_one_small_request_however_many_follow_it(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, hub, space, server, .. } = &setup;
    let noise = Vec::from_iter(
        (0..2000).map(|number| towline_pki::digest(format!("{number}").as_bytes()).to_string()),
    )
    .concat();
    tree.push("one", &[("a/it.yaml", &map("one")), ("b/it.yaml", &map("b")), ("noise", &noise)])?;
    let source = |path: &str| {
        anyhow::Ok(json!({"git": setup.git(json!({"path": path}))?, "interval": "1s"}))
    };
    let second =
        object("Addon", "second", json!({"source": source("b")?, "clusters": {"names": ["none"]}}));
    apply(hub, &[setup.addon(source("a")?, json!({})), second])?.ok()?;
    let bytes = |line: &String| line.split(' ').nth(3).unwrap().parse::<usize>().unwrap();
    let downloads =
        || anyhow::Ok(server.requests()?.iter().filter(|line| bytes(line) > 10_000).count());
    until_word(space, "one")?;
    assert_eq!(downloads()?, 1);

    tree.push("two", &[("a/it.yaml", &map("two"))])?;
    until_word(space, "two")?;
    let before = server.requests()?.len();
    eventually("three more checks are made", || holds!(server.requests()?.len() >= before + 3))?;
    assert_eq!(downloads()?, 2);
    let idle = &server.requests()?[before..];
    assert!(idle.iter().all(|line| line.starts_with("POST") && bytes(line) < 200), "{idle:?}");
    assert_eq!([history(hub, &space.name)?.len(), history(hub, "second")?.len()], [2, 1]);
    Ok(())
}

fn ssh_needs_a_known_host_and_takes_each_kind_of_key(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    setup.tree.push("one", &[("it.yaml", &map("one"))])?;
    let servers = [Sshd::start("AcceptEnv GIT_PROTOCOL")?, Sshd::start("")?];
    let at = |sshd: &Sshd| format!("ssh://root@127.0.0.1:{}", sshd.port);
    let source =
        |sshd: &Sshd| json!({"git": {"url": format!("{}{}", at(sshd), setup.tree.bare.display())}});
    let text = |sshd: &Sshd, name: &str| fs::read_to_string(sshd.file(name)).unwrap();
    let login = |sshd: &Sshd, key: String, host_key: String| {
        let known = format!("[127.0.0.1]:{} {host_key}", sshd.port);
        setup.put("Credential", "ssh", json!({"url": at(sshd), "sshKey": key, "knownHosts": known}))
    };
    let [sshd, other] = &servers;
    assert_fails(setup.try_follow(source(sshd))?, 2, "SSH needs a Credential");
    login(sshd, text(sshd, "ed25519"), text(other, "ed25519.pub"))?;
    assert_fails(
        setup.try_follow(source(sshd))?,
        2,
        "its host key is not in the credential's knownHosts",
    );
    login(sshd, text(other, "ed25519"), text(sshd, "ed25519.pub"))?;
    assert_fails(setup.try_follow(source(sshd))?, 2, "it refuses the credential's sshKey");
    for (kind, sshd) in Sshd::KINDS.into_iter().zip(servers.iter().cycle()) {
        login(sshd, text(sshd, kind).replace('\n', "\r\n"), text(sshd, &format!("{kind}.pub")))?;
        setup.tree.commit("between", &[])?;
        setup.tree.push(kind, &[("it.yaml", &map(kind))])?;
        assert_eq!(setup.follow(source(sshd))?, kind);
    }
    let missing = json!({"git": {"url": format!("{}/no/such'repository", at(sshd))}});
    assert_fails(setup.try_follow(missing)?, 2, "does not appear to be a git repository");
    assert!(!all_output(&setup.hub)?.contains("PRIVATE KEY"));

    let mut render = command(binary());
    render.args(["addon", "render", "a", "-f", source(sshd)["git"]["url"].as_str().unwrap()]);
    assert_says(
        &render.env("GIT_SSH_COMMAND", format!("ssh {}", sshd.options())).ok()?,
        "key: 'rsa'",
    );
    Ok(())
}

fn a_password_goes_only_to_its_own_server(world: &World) -> Result<()> {
    let other = GitServer::start("")?;
    other.repository("lib")?.push("lib", &[("it.yaml", &map("elsewhere"))])?;
    let redirect = format!(
        "location ~ ^/private/moved.git/(.*) {{ return 302 {}/$1?$args; }}",
        other.url("git/lib.git")
    );
    let setup = Setup::with_locations(world, &redirect)?;
    let Setup { tree, hub, server, .. } = &setup;
    tree.push("one", &[("it.yaml", &map("one"))])?;
    let source = |path: &str| {
        anyhow::Ok(json!({"git": {"url": server.url(path), "ca": server.ca()? + &other.ca()?}}))
    };
    let login = |path: &str, password: &str| {
        object(
            "Credential",
            "git",
            json!({"url": server.url(path), "username": GitServer::USER, "password": password}),
        )
    };
    assert_fails(
        setup.try_follow(source("private/acme/fleet.git")?)?,
        2,
        "there is no credential for it",
    );
    apply(hub, &[login("private/acme/fleet-other", GitServer::PASSWORD)])?.ok()?;
    assert_fails(
        setup.try_follow(source("private/acme/fleet.git")?)?,
        2,
        "there is no credential for it",
    );
    apply(hub, &[login("private", "hunter2-wrong")])?.ok()?;
    assert_fails(
        setup.try_follow(source("private/acme/fleet.git")?)?,
        2,
        "the login for it is refused",
    );

    // Only the secret differs, and the Addon beside it needs it at once.
    let both = [
        login("private", GitServer::PASSWORD),
        setup.addon(source("private/acme/fleet.git")?, json!({})),
    ];
    assert_says(&apply(hub, &both)?.ok()?, "credential/git configured");
    assert_says(&apply(hub, &[login("private", "(hidden)")])?.ok()?, "credential/git unchanged");
    assert_fails(apply(hub, &[login("git", "(hidden)")])?, 2, "give it again");

    assert_eq!(setup.follow(source("private/moved.git")?)?, "elsewhere");
    let has_login = |server: &GitServer| {
        server.requests().unwrap().iter().any(|line| line.ends_with(GitServer::USER))
    };
    assert!(has_login(server) && !has_login(&other));
    let stored = fs::read_dir(hub.file(""))?
        .flatten()
        .flat_map(|entry| fs::read(entry.path()).unwrap_or_default());
    assert!(
        !(all_output(hub)? + &String::from_utf8_lossy(&Vec::from_iter(stored))).contains("hunter2")
    );
    Ok(())
}

fn a_kustomization_gets_its_submodules_and_remote_bases_and_nothing_else(
    world: &World,
) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { tree, server, space, .. } = &setup;
    let named = |name: &str| map(name).replace("name: it", &format!("name: {name}"));
    let library = server.repository("acme/library")?;
    let pinned = library.push(
        "one",
        &[("base/kustomization.yaml", "resources: [it.yaml]"), ("base/it.yaml", &map("pinned"))],
    )?;
    library.push("two", &[("base/it.yaml", &named("remote"))])?;
    fs::write(server.root().join("file.yaml"), named("file"))?;
    let modules = "[submodule \"lib\"]\n path = lib\n url = ../library.git\n[submodule \"gone\"]\n path = gone\n url = ../gone.git\n";
    for path in ["lib", "gone"] {
        fs::create_dir(tree.path.join(path))?;
        tree.git(&format!("update-index --add --cacheinfo 160000,{pinned},{path}")).ok()?;
    }
    let resources = [
        "../lib/base",
        "../common/above.yaml",
        &server.url("git/acme/library.git//base?ref=main"),
        &server.url("files/file.yaml"),
    ];
    let kustomization =
        json!({"resources": resources, "labels": [{"pairs": {"from": "git"}}]}).to_string();
    tree.push(
        "one",
        &[
            (".gitmodules", modules),
            ("app/kustomization.yaml", &kustomization),
            ("common/above.yaml", &named("above")),
        ],
    )?;
    assert_eq!(setup.follow(json!({"git": setup.git(json!({"path": "app"}))?}))?, "pinned");
    assert_eq!(
        space.kubectl("get configmaps -l from=git -o jsonpath={..metadata.name}").ok()?,
        "above file it remote"
    );

    let outside = server.root().join("users").display().to_string();
    let plugin = json!({"apiVersion": "builtin", "kind": "ConfigMapGenerator", "metadata": {"name": "it"}, "files": [outside]});
    for (kustomization, expected) in [
        (
            json!({"configMapGenerator": [{"name": "it", "files": [outside]}]}),
            "leads out of the source",
        ),
        (
            json!({"CONFIGMAPGENERATOR": [{"name": "it", "Files": [format!("key=../../../../../..{outside}")]}]}),
            "leads out of the source",
        ),
        (json!({"generators": [format!("{plugin}\n")]}), "security"),
        (json!({"resources": ["../gone"]}), "cannot fetch the submodule gone"),
        (
            json!({"resources": ["missing.yaml"]}),
            "app/kustomization.yaml: the source has no app/missing.yaml",
        ),
    ] {
        tree.push("bad", &[("app/kustomization.yaml", &kustomization.to_string())])?;
        assert_fails(setup.sync()?, 1, expected);
    }
    assert_eq!(word(space)?, "pinned");
    Ok(())
}

fn only_a_commit_that_a_listed_key_has_signed_is_taken(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let tree = &setup.tree;
    let keys = ["listed", "other"].map(|name| setup.server.root().join(name));
    for key in &keys {
        command("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(key).ok()?;
    }
    tree.git("config gpg.format ssh").ok()?;
    let push = |word: &str, signer: Option<usize>| {
        tree.git(&format!("config commit.gpgsign {}", signer.is_some())).ok()?;
        tree.git("config user.signingkey").arg(&keys[signer.unwrap_or(0)]).ok()?;
        tree.push(word, &[("it.yaml", &map(word))])
    };
    push("signed", Some(0))?;
    let listed = fs::read_to_string(keys[0].with_extension("pub"))?;
    assert_eq!(setup.follow(json!({"git": setup.git(json!({"signedBy": [listed]}))?}))?, "signed");
    for (signer, expected) in
        [(None, "the commit is not signed"), (Some(1), "no key in signedBy has signed")]
    {
        push("forged", signer)?;
        assert_fails(setup.sync()?, 1, expected);
    }
    assert_eq!(word(&setup.space)?, "signed");
    Ok(())
}
