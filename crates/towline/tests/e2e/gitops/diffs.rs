//! `towline diff`

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Cluster, Issuer, Output, Run};

use super::sops::{ONLY_DATA, SECRET};
use super::{Setup, Sops, map, object, word};
use crate::access::{apply, assert_fails, grant, holding};
use crate::space::Space;
use crate::{World, assert_says};

suite! {
    Root: [
        clusters_with_the_same_diff_are_grouped_and_nothing_changes,
        a_job_under_a_grant_sees_a_diff_and_no_secret,
        an_adoption_shows_no_secret_and_no_false_change,
        the_hub_compares_a_commit_for_a_job_that_has_no_key,
    ],
    Conformance: [each_cluster_is_compared_with_its_own_objects],
}

fn diff(setup: &Setup<'_>, addon: &Value, flags: &str) -> Result<Output> {
    setup.hub.cli(&format!("diff -f - {flags}")).run_with(&addon.to_string())
}

fn clusters_with_the_same_diff_are_grouped_and_nothing_changes(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { hub, space, .. } = &setup;
    let version = |word: &str, more: &str, clusters: Value| {
        let mut addon = setup
            .addon(json!({"files": {"it.yaml": format!("{}---\n{more}", map(word))}}), json!({}));
        addon["spec"]["clusters"] = clusters;
        addon
    };
    let only_one = || json!({"names": ["one"]});
    let old = version("old", &map("extra").replace("name: it", "name: extra"), only_one());
    assert_fails(diff(&setup, &old, "")?, 1, "created");
    setup.roll_out(&old)?.ok()?;
    assert_eq!(diff(&setup, &old, "")?.ok()?, "");

    let _others =
        ["two", "three"].map(|name| hub.connect(name, world.kubeconfig().unwrap(), &[]).unwrap());
    let mut new = version("new", "", json!({}));
    new["spec"]["overrides"] = json!([{"clusters": {"names": ["two"]}, "patches": [{"kind": "ConfigMap", "metadata": {"name": "it"}, "data": {"key": "```"}}]}]);
    let output = diff(&setup, &new, "")?;
    for expected in [
        "on one, three: 2 objects",
        "-  key: old\n+  key: new",
        &format!("# configmap/extra in {} deleted", space.name),
        "on two: 2 objects",
    ] {
        assert_fails(output.clone(), 1, expected);
    }
    assert_fails(
        diff(&setup, &new, "-o markdown")?,
        1,
        "<details><summary>On two: 2 objects</summary>\n\n````diff\n",
    );
    hub.add("away")?;
    assert_fails(diff(&setup, &new, "")?, 4, "on away: not compared");
    let invalid = version("new", &map("a").replace("name: it", "name: Not_Valid"), only_one());
    assert_fails(diff(&setup, &invalid, "")?, 2, "and it would fail");
    assert!(word(space)? == "old" && super::history(hub, &space.name)?.len() == 1);
    Ok(())
}

fn a_job_under_a_grant_sees_a_diff_and_no_secret(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { hub, space, tree, .. } = &setup;
    let issuer = Issuer::start()?;
    let sops = Sops::new(&[])?;
    apply(
        hub,
        &[
            issuer.object("gitlab", "gitlab")?,
            grant("shop", json!({})),
            object("SopsKey", "fleet", json!({"age": sops.key})),
        ],
    )?
    .ok()?;
    space.kubectl("create secret generic site --from-literal token=hunter3").ok()?;
    let template = |setting: &str, more: &str| {
        let found = r#"{{ $found := (lookup "v1" "Secret" .Release.Namespace "site").data.token | b64dec }}"#;
        let data = format!(
            "{{key: {setting}, file: \"a={setting}\\nb={{{{ upper .Values.word }}}}\", found: '{{{{ upper $found }}}}', site: '{{{{ upper .Values.site }}}}'{more}}}"
        );
        format!("{found}\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: it}}\ndata: {data}\n")
    };
    let from =
        json!([{"kind": "Secret", "name": "site", "valuesKey": "token", "targetPath": "site"}]);
    let addon = setup.addon(
        json!({"path": "../chart", "valuesFiles": ["secrets.yaml"]}),
        json!({"valuesFrom": from}),
    );
    let mut plain = setup.addon(json!({"path": "../plain"}), json!({"whenUnselected": "delete"}));
    plain["metadata"]["name"] = json!(format!("{}-plain", space.name));
    tree.push(
        "one",
        &[
            ("fleet/chart.json", &addon.to_string()),
            ("fleet/plain.json", &plain.to_string()),
            ("chart/Chart.yaml", "{apiVersion: v2, name: it, version: 1.0.0}"),
            ("chart/secrets.yaml", &sops.encrypt("a.yaml", "word: hunter4", "")?),
            ("chart/templates/it.yaml", &template("old", "")),
            ("plain/db.yaml", &sops.encrypt("a.yaml", SECRET, ONLY_DATA)?),
            ("plain/kustomization.yaml", "resources: [db.yaml]"),
        ],
    )?;
    setup.roll_out(&setup.repository(json!({}))?)?.ok()?;
    assert_says(&space.kubectl("get configmap it -o yaml").ok()?, "found: HUNTER3");

    let token = issuer.gitlab_token(&json!({}))?;
    let job = |arguments: &str| holding(hub, &token, arguments).current_dir(&tree.path).run();
    let preview = || {
        let output = job("diff --repository fleet -f fleet")?;
        let all = format!("{output:?}").to_lowercase();
        assert!(!all.contains("hunter") && !all.contains("ahvudgvy"), "{all}");
        anyhow::Ok(output)
    };
    assert_fails(preview()?, 4, "a Grant with allow: [diff]");
    apply(hub, &[grant("shop", json!({"allow": ["diff"]}))])?.ok()?;
    assert_eq!(preview()?.ok()?, "");
    for refused in ["sync", "apply -f fleet", "suspend repository fleet"] {
        assert_fails(job(refused)?, 4, "administrator role");
    }

    tree.write(&[("chart/templates/it.yaml", &template("new", ""))])?;
    let changed = Vec::from_iter(
        preview()?
            .stdout
            .lines()
            .filter(|line| line.starts_with(['+', '-']) && !line.contains("revision"))
            .map(|line| line.replace(' ', "")),
    );
    assert_eq!(changed, ["-a=old", "+a=new", "-key:old", "+key:new"]);

    // The author of a merge request tries to bring the secrets into view.
    let copy = json!({"source": {"kind": "Secret", "fieldPath": "stringData.password"}, "targets": [{"select": {"kind": "Secret"}, "fieldPaths": ["metadata.annotations.copy"], "options": {"create": true}}]});
    let patch = json!({"kind": "Secret", "metadata": {"name": "db"}, "jsonPatch": [{"op": "add", "path": "/metadata/labels", "value": {}}, {"op": "copy", "from": "/stringData/password", "path": "/metadata/labels/copy"}]});
    plain["spec"]["patches"] = json!([patch]);
    tree.write(&[("fleet/plain.json", &plain.to_string())])?;
    for more in [
        ", all: '{{ toJson .Values | upper }} {{ $found | title }}'",
        ", a: {{ fail (upper $found) }}",
    ] {
        tree.write(&[("chart/templates/it.yaml", &template("old", more))])?;
        assert_says(
            &preview()?.stdout,
            if more.contains("fail") { "it would fail" } else { "+  all: " },
        );
    }
    tree.write(&[
        ("chart/templates/it.yaml", &template("old", "")),
        (
            "plain/kustomization.yaml",
            &json!({"resources": ["db.yaml"], "replacements": [copy]}).to_string(),
        ),
    ])?;
    assert_ne!(preview()?.code, Some(0));

    std::fs::remove_file(tree.path.join("fleet/plain.json"))?;
    assert_fails(preview()?, 1, "ARE DELETED from all its clusters");
    assert_eq!(word(space)?, "old");

    apply(hub, &[grant("shop", json!({"allow": ["sync"]}))])?.ok()?;
    tree.git("checkout --quiet .").ok()?;
    tree.push("two", &[("chart/templates/it.yaml", &template("new", ""))])?;
    assert_fails(job("sync repository fleet --allow-rewrite")?, 4, "administrator role");
    assert_says(&job("sync repository fleet")?.ok()?, "configured");
    super::until_word(space, "new")
}

fn an_adoption_shows_no_secret_and_no_false_change(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let space = &setup.space;
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: it}\nstringData: {key: '{{ values.word }}'}\n";
    let files =
        json!({"files": {"it.yaml.j2": map("is {{ values.word }}"), "secret.yaml.j2": secret}});
    let version = |word: &str| {
        setup.addon(files.clone(), json!({"adopt": true, "secretValues": {"word": word}}))
    };
    space.kubectl("create configmap it --from-literal").arg("key=is hunter2").ok()?;
    space.kubectl("create secret generic it --from-literal key=hunter2").ok()?;
    let changed_lines = |addon: &Value| {
        let output = diff(&setup, addon, "")?;
        assert!(output.code == Some(1) && !format!("{output:?}").contains("hunter"), "{output:?}");
        let in_clusters = output.stdout.split_once("on one:").unwrap().1.lines();
        anyhow::Ok(Vec::from_iter(in_clusters.filter(|line| line.starts_with('-'))).join("\n"))
    };
    assert_eq!(changed_lines(&version("hunter2"))?, "");
    setup.roll_out(&version("hunter2"))?.ok()?;

    let mut other = version("another");
    other["metadata"]["name"] = json!(format!("{}-other", space.name));
    assert_eq!(changed_lines(&other)?, "-  key: (hidden)\n-  key: (hidden, before)");
    Ok(())
}

fn the_hub_compares_a_commit_for_a_job_that_has_no_key(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { hub, tree, space, .. } = &setup;
    let sops = Sops::new(&[])?;
    setup.put("SopsKey", "fleet", json!({"age": sops.key}))?;
    let kustomization =
        "{resources: [it.yaml, db.yaml], secretGenerator: [{name: login, envs: [login.env]}]}";
    let whole = sops.encrypt("a.yaml", SECRET, "")?;
    let first = tree.push(
        "one",
        &[
            ("fleet/web.json", &setup.addon(json!({"path": "../web"}), json!({})).to_string()),
            ("web/kustomization.yaml", kustomization),
            ("web/it.yaml", &map("one")),
            ("web/db.yaml", &whole),
            ("web/login.env", &sops.encrypt("a.env", "PASSWORD=hunter3\n", "")?),
        ],
    )?;
    setup.roll_out(&setup.repository(json!({}))?)?.ok()?;
    let second = tree.push("two", &[("web/it.yaml", &map("two"))])?;
    setup.sync()?.ok()?;
    let at = |commit: &str| {
        let output = hub.cli(&format!("diff --repository fleet --commit {commit}")).run()?;
        assert!(!format!("{output:?}").contains("hunter"), "{output:?}");
        anyhow::Ok(output)
    };
    assert_fails(hub.cli(&format!("diff --repository feet --commit {second}")).run()?, 4, "feet");
    assert_eq!(at(&second)?.ok()?, "");
    assert_fails(at(&first)?, 1, "on one: 1 object\n# configmap/it");
    let local = hub.cli("diff --repository fleet -f fleet").current_dir(&tree.path).run()?;
    assert_fails(local, 2, "as towline diff --commit does");

    hub.cli(&format!("rollback addon {}", space.name)).ok()?;
    assert_eq!(at(&second)?.ok()?, "");
    let edited = tree.push("three", &[("web/db.yaml", &format!("extra: true\n{whole}"))])?;
    assert_fails(at(&edited)?, 2, "its MAC does not match");
    let misspelt =
        setup.addon(json!({"files": {"a.yaml": map("a")}}), json!({"dependsOn": ["absent"]}));
    let invalid = tree.push("four", &[("fleet/web.json", &misspelt.to_string())])?;
    assert_fails(at(&invalid)?, 2, "fleet/web.json:1: spec.dependsOn");
    Ok(())
}

fn each_cluster_is_compared_with_its_own_objects(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let other = Cluster::start()?;
    let _agent = setup.hub.connect("two", other.plane.admin_kubeconfig(), &[])?;
    let theirs = Space { via: &other.direct, name: setup.space.name.clone() };
    theirs.kubectl(&format!("create namespace {}", theirs.name)).ok()?;
    let version = |word: &str| {
        setup.addon(json!({"files": {"it.yaml": map(word)}}), json!({"drift": "report"}))
    };
    setup.roll_out(&version("old"))?.ok()?;
    assert_fails(diff(&setup, &version("new"), "")?, 1, "on one, two: 1 object");
    theirs.kubectl("patch configmap it -p").arg(r#"{"data": {"key": "edited"}}"#).ok()?;
    let output = diff(&setup, &version("new"), "")?;
    let (ours, theirs) = output.stdout.split_once("on two: 1 object").unwrap();
    assert!(ours.contains("-  key: old") && theirs.contains("-  key: edited"), "{output:?}");
    Ok(())
}
