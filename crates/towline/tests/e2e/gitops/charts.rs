//! Charts and artifacts that the real helm and flux have published.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use towline_testkit::{GitServer, Registry, Run, command, programs};

use super::{Setup, all_output, map, word};
use crate::access::assert_fails;
use crate::{World, assert_says, binary};

suite! {
    Root: [
        a_range_picks_the_version_that_helm_picks,
        a_chart_is_followed_in_a_repository_and_in_a_registry,
        a_chart_in_git_gets_its_locked_dependencies_and_its_values_files,
        an_artifact_of_flux_is_followed,
    ],
}

fn helm(home: &Path, arguments: &str) -> std::process::Command {
    let mut helm = command("helm");
    helm.args(arguments.split_whitespace()).env("HOME", home).current_dir(home);
    helm
}

/// Packs a chart into `folder`. Its ConfigMap has the chart's name, and says its version and its value `word`.
pub(super) fn package(folder: &Path, name: &str, version: &str) -> Result<PathBuf> {
    let chart = folder.join(".charts").join(name);
    fs::create_dir_all(chart.join("templates"))?;
    fs::write(
        chart.join("Chart.yaml"),
        format!("apiVersion: v2\nname: {name}\nversion: {version}\n"),
    )?;
    fs::write(chart.join("values.yaml"), "word: ''\n")?;
    fs::write(chart.join("values-prod.yaml"), "word: ' in prod'\n")?;
    fs::write(
        chart.join("templates/it.yaml"),
        map("{{ .Chart.Version }}{{ .Values.word }}").replace("name: it", &format!("name: {name}")),
    )?;
    helm(folder, "package").arg(chart).ok()?;
    Ok(folder.join(format!("{name}-{version}.tgz")))
}

/// Adds versions of a chart to the repository under `charts/` on the server.
fn publish(server: &GitServer, name: &str, versions: &str) -> Result<()> {
    let folder = server.root().join("charts");
    versions.split(' ').try_for_each(|version| package(&folder, name, version).map(drop))?;
    helm(&folder, "repo index .").ok().map(drop)
}

fn a_range_picks_the_version_that_helm_picks(_: &World) -> Result<()> {
    let server = GitServer::start("")?;
    publish(
        &server,
        "it",
        "0.0.3 0.1.0 0.1.5 v1.2.3 1.2.10 1.4.0-beta.1 1.4.0+build.7 2.0.0-rc.1",
    )?;
    let repository = server.url("files/charts");
    for range in [
        "*",
        "1.2.3",
        "1.2",
        "v1.2.x",
        "~1.2.3",
        "~0",
        "^0.0.3",
        "^0.1",
        "^1.2",
        ">1.2",
        "<=1.2",
        "<1.4.0-z",
        ">=0.1, <1",
        "0.1 - 1.2",
        "1.x != 1.4.0",
        ">=1.0.0-0",
        ">2 || ~0.1",
        "3",
    ] {
        let mut theirs =
            helm(server.root(), &format!("template a it --repo {repository} --version"));
        let mut ours = command(binary());
        ours.args(["addon", "render", "a", "-f", "it", "--repo", &repository, "--version"]);
        let [theirs, ours] = [&mut theirs, &mut ours].map(|tool| {
            let printed =
                tool.arg(range).env("SSL_CERT_FILE", server.nginx.tls.ca()).run().unwrap().stdout;
            towline_kube::manifest::values("printed", &printed).unwrap()
        });
        assert!(
            ours == theirs && ours.is_empty() == (range == "3"),
            "{range}: {ours:?} {theirs:?}"
        );
    }
    Ok(())
}

fn a_chart_is_followed_in_a_repository_and_in_a_registry(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { server, space, hub, .. } = &setup;
    publish(server, "it", "1.0.0 2.0.0")?;
    let repository = server.url("private-files/charts/");
    setup.put("Credential", "charts", json!({"url": repository, "username": GitServer::USER, "password": GitServer::PASSWORD, "ca": server.ca()?}))?;
    assert_fails(
        setup.try_follow(json!({"chart": {"repository": repository, "name": "its"}}))?,
        2,
        "did you mean \"it\"?",
    );
    assert_eq!(setup.follow(json!({"chart": {"repository": repository, "name": "it", "version": "1.x"}, "valuesFiles": ["values-prod.yaml"]}))?, "1.0.0 in prod");
    towline_testkit::eventually("an index that is a second old is not sent again", || {
        setup.sync()?.ok()?;
        anyhow::ensure!(server.requests()?.last().unwrap().contains("index.yaml 304 0"));
        Ok(())
    })?;
    publish(server, "it", "1.1.0")?;
    setup.sync()?.ok()?;
    assert_eq!(word(space)?, "1.1.0 in prod");
    publish(server, "it", "1.2.0")?;
    fs::copy(server.root().join("charts/it-2.0.0.tgz"), server.root().join("charts/it-1.2.0.tgz"))?;
    assert_fails(setup.sync()?, 1, "does not have the digest that its index gives");

    let registry = Registry::start(true)?;
    let ca = registry.tls.ca().display().to_string();
    let login = format!(
        "registry login {} --ca-file {ca} -u {} --password-stdin",
        registry.address,
        Registry::USER
    );
    helm(server.root(), &login).run_with(Registry::PASSWORD)?.ok()?;
    let url = format!("oci://{}/charts", registry.address);
    let push = |version| {
        helm(server.root(), &format!("push --ca-file {ca}"))
            .arg(package(server.root(), "it", version)?)
            .arg(&url)
            .ok()
    };
    push("3.0.0")?;
    let chart = json!({"chart": {"repository": url, "name": "it", "ca": fs::read_to_string(&ca)?}});
    assert_fails(setup.try_follow(chart.clone())?, 2, "there is no credential for it");
    setup.put(
        "Credential",
        "registry",
        json!({"url": url, "username": Registry::USER, "password": Registry::PASSWORD}),
    )?;
    assert_eq!(setup.follow(chart)?, "3.0.0");
    push("3.1.0+build.1")?;
    setup.sync()?.ok()?;
    assert_eq!(word(space)?, "3.1.0+build.1");
    assert!(!all_output(hub)?.contains("hunter2"));

    // The command line has helm's own login.
    let mut render = command(binary());
    render.args(["addon", "render", "a", "-f", &format!("{url}/it"), "--version", "3.0.0"]);
    assert_says(&render.env("HOME", server.root()).env("SSL_CERT_FILE", ca).ok()?, "key: '3.0.0'");
    Ok(())
}

fn a_chart_in_git_gets_its_locked_dependencies_and_its_values_files(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let Setup { server, tree, space, .. } = &setup;
    let registry = Registry::start(false)?;
    let url = format!("oci://{}/charts", registry.address);
    publish(server, "listed", "1.0.0")?;
    helm(server.root(), "push --plain-http")
        .arg(package(server.root(), "pushed", "2.0.0")?)
        .arg(&url)
        .ok()?;
    let dependencies = json!([
        {"name": "listed", "version": "1.x", "repository": server.url("files/charts")},
        {"name": "pushed", "version": "2.0.0", "repository": url},
        {"name": "beside", "version": "*", "repository": "file://../beside"},
    ]);
    tree.write(&[
        ("top/Chart.yaml", &json!({"apiVersion": "v2", "name": "top", "version": "0.1.0", "dependencies": dependencies}).to_string()),
        ("top/templates/it.yaml", &map("{{ .Values.a }} {{ .Values.b }} {{ .Values.c }}")),
        ("top/values.yaml", "{a: chart, b: chart, c: chart}"),
        ("env/prod.yaml", "{b: file, c: file, listed: {word: ' from the file'}}"),
        ("beside/Chart.yaml", "{apiVersion: v2, name: beside, version: 3.0.0}"),
        ("beside/templates/it.yaml", &map("{{ .Chart.Version }}").replace("name: it", "name: beside")),
        (".gitignore", "*.tgz\n"),
    ])?;
    helm(server.root(), "dependency update --plain-http")
        .arg(tree.path.join("top"))
        .env("SSL_CERT_FILE", server.nginx.tls.ca())
        .ok()?;
    tree.push("one", &[])?;
    publish(server, "listed", "1.1.0")?;
    let source =
        json!({"git": setup.git(json!({"path": "top"}))?, "valuesFiles": ["../env/prod.yaml"]});
    setup.roll_out(&setup.addon(source, json!({"values": {"c": "addon"}})))?.ok()?;
    let words =
        || space.kubectl("get configmaps it listed pushed beside -o jsonpath={..data.key}").ok();
    assert_eq!(words()?, "chart file addon 1.0.0 from the file 2.0.0 3.0.0");

    fs::remove_file(tree.path.join("top/Chart.lock"))?;
    tree.push("unlocked", &[])?;
    setup.sync()?.ok()?;
    assert_says(&words()?, "1.1.0 from the file");
    Ok(())
}

fn an_artifact_of_flux_is_followed(world: &World) -> Result<()> {
    let setup = Setup::start(world)?;
    let registry = Registry::start(false)?;
    let url = format!("oci://{}/acme/manifests", registry.address);
    let push = |tag: &str, word: &str| {
        setup.tree.write(&[
            ("app/it.yaml", &map(word)),
            ("app/kustomization.yaml", "resources: [it.yaml]"),
        ])?;
        let mut flux = command(programs::flux()?);
        flux.args([
            "push",
            "artifact",
            &format!("{url}:{tag}"),
            "--path",
            ".",
            "--source",
            "a",
            "--revision",
            "b",
            "-o",
            "json",
        ]);
        crate::access::json_of(flux.current_dir(&setup.tree.path).env("HOME", setup.server.root()))
    };
    let first = push("latest", "one")?;
    push("1.0.0", "tagged")?;
    assert_eq!(setup.follow(json!({"oci": {"url": url, "path": "app"}}))?, "one");
    push("latest", "two")?;
    setup.sync()?.ok()?;
    assert_eq!(word(&setup.space)?, "two");
    let requests = || {
        registry
            .process
            .log()
            .lines()
            .filter(|line| line.contains("HTTP/1.1\"") && line.contains("towline/"))
            .count()
    };
    let before = requests();
    setup.sync()?.ok()?;
    assert!(before > 0 && requests() <= before + 1);
    assert_eq!(setup.follow(json!({"oci": {"url": url, "semver": "1.x"}}))?, "tagged");
    assert_eq!(setup.follow(json!({"oci": {"url": url, "digest": first["digest"]}}))?, "one");
    assert_fails(
        setup.try_follow(json!({"oci": {"url": url, "tag": "none"}}))?,
        2,
        "it has no tag \"none\"",
    );
    Ok(())
}
