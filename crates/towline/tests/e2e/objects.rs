//! Tests of `towline apply`, `get`, `delete` and `schema`.

use std::fs;

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Hub, Run, command, free_port, programs};

use crate::access::{apply, assert_fails, grant, json_of};
use crate::manual::{check_generated, kinds};
use crate::{World, assert_says, binary, repository};

suite! {
    Unprivileged: [
        a_file_is_applied_whole_or_not_at_all,
        a_flaw_gets_its_file_its_line_and_a_suggestion,
        the_published_schemas_are_the_generated_ones,
    ],
    Root: [the_schemas_and_examples_pass_other_peoples_checkers],
}

/// Returns the GitLab example, with its issuer moved to a closed port on loopback.
fn example() -> Result<String> {
    Ok(fs::read_to_string(repository("examples/access/gitlab.yaml"))?
        .replace("gitlab.example.com", &format!("127.0.0.1:{}", free_port()?)))
}

fn a_file_is_applied_whole_or_not_at_all(_: &World) -> Result<()> {
    let mut hub = Hub::start(binary(), &[])?;
    let example = example()?;
    let run = |hub: &Hub, arguments: &str, text: &str| {
        hub.cli(&format!("{arguments} -f -")).run_with(text)
    };
    let broad =
        format!("{example}---\n{}", grant("broad", json!({"claims": {"ref_protected": "true"}})));
    assert_fails(
        run(&hub, "apply", &broad)?,
        2,
        "stdin:20: spec.claims: it would admit anyone who can get a token from",
    );
    assert_eq!(
        run(&hub, "apply --dry-run", &example)?.ok()?,
        "issuer/gitlab created (dry run)\ngrant/shop-deploys created (dry run)\n"
    );
    assert_eq!(hub.cli("get issuers -o json").ok()?, "[]\n");

    assert_says(
        &run(&hub, "apply", &example)?.stderr,
        "warning: grant \"shop-deploys\": it selects no cluster yet (env=prod)",
    );
    assert_says(
        &run(&hub, "apply --dry-run", &example.replace("{env: prod}", "{}"))?.stderr,
        "it selects EVERY cluster",
    );
    hub.restart(&[])?;
    let changed = example.replace("namespace: shop", "namespace: 'no'");
    assert_eq!(
        run(&hub, "apply", &changed)?.ok()?,
        "issuer/gitlab unchanged\ngrant/shop-deploys configured\n"
    );
    for listing in ["get grants -o yaml", "get grants -o json", "get Grant shop-deploys -o json"] {
        assert_eq!(
            run(&hub, "apply", &hub.cli(listing).ok()?)?.ok()?,
            "grant/shop-deploys unchanged\n"
        );
    }
    assert_says(&hub.cli("get grants").ok()?, "shop-deploys   gitlab   env=prod   deployers   no ");

    apply(&hub, &[grant("other", json!({}))])?.ok()?;
    assert_fails(
        hub.cli("delete grant other shop-deploy").run()?,
        1,
        "there is no grant \"shop-deploy\"; did you mean \"shop-deploys\"?",
    );
    assert_fails(run(&hub, "delete", &example)?, 1, "is used by grant \"other\"");
    assert_eq!(json_of(&mut hub.cli("get grants -o json"))?.as_array().unwrap().len(), 2);
    assert_eq!(
        hub.cli("delete grant/other absent --ignore-not-found").ok()?,
        "grant/other deleted\n"
    );
    assert_eq!(
        run(&hub, "delete", &example)?.ok()?,
        "issuer/gitlab deleted\ngrant/shop-deploys deleted\n"
    );
    Ok(())
}

fn a_flaw_gets_its_file_its_line_and_a_suggestion(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let example = example()?;
    let folder = tempfile::tempdir()?;
    let utf16 = |text: String| {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    };
    for (from, to, expected) in [
        (
            "  audience:",
            "  audiance:",
            "a.yaml:6: spec.audiance: there is no such field; did you mean \"audience\"?",
        ),
        (
            "matchLabels",
            "matchlabels",
            "a.yaml:16: spec.clusters.matchlabels: there is no such field; did you mean \"matchLabels\"?",
        ),
        (
            "issuer: gitlab",
            "issuer: gitlba",
            "a.yaml:14: spec.issuer: there is no issuer \"gitlba\"; did you mean \"gitlab\"?",
        ),
        (
            "kind: Grant",
            "kind: Grants",
            "a.yaml:11: kind: \"Grants\" is not known; did you mean \"Grant\"?",
        ),
        ("[deployers]", "[admins]", "a.yaml:17: spec.groups: towline:admins is cluster-admin"),
        ("  profile: gitlab", "  ca: ca.crt", "a.yaml:7: spec.ca: it holds no PEM certificate"),
        (
            "env: prod",
            "env: no",
            "a.yaml:16: spec.clusters.matchLabels.env: it is read as false, and must be text; put it in quotes",
        ),
        (
            "ref_protected: \"true\"",
            "project_id: 010",
            "a.yaml:15: YAML reads 010 as 8; put it in quotes",
        ),
        (
            "  namespace: shop",
            "  claims: {project_id: 1}",
            "a.yaml:18: the key \"claims\" is given twice",
        ),
        ("\"shop/*\"", "*/api", "a.yaml:15: it is not valid YAML"),
        ("towline.dev/v1", "v1", "a.yaml:1: apiVersion: it must be towline.dev/v1"),
    ] {
        let text = example.replace(from, to);
        for saved in [text.clone().into_bytes(), utf16(text)] {
            fs::write(folder.path().join("a.yaml"), saved)?;
            assert_fails(hub.cli("apply -f .").current_dir(&folder).run()?, 2, expected);
        }
    }
    assert_fails(hub.cli("apply -f -").run_with("# nothing\n---\n")?, 2, "there is no object");
    assert_eq!(hub.cli("get issuers -o json").ok()?, "[]\n");
    Ok(())
}

fn the_published_schemas_are_the_generated_ones(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    for name in kinds()?.iter().map(String::as_str).chain(["openapi"]) {
        let route = if name == "openapi" { "" } else { "schemas/" };
        let generated = command(binary()).args(["schema", name]).ok()?;
        check_generated(&format!("schemas/{name}.json"), &generated)?;
        let served = hub.http()?.get(&format!("/towline/v1/{route}{name}.json"))?.text()?;
        assert_eq!(served.parse::<serde_json::Value>()?, generated.parse::<serde_json::Value>()?);
    }
    Ok(())
}

fn the_schemas_and_examples_pass_other_peoples_checkers(_: &World) -> Result<()> {
    let python = programs::python()?;
    let check = |arguments: &str, input: &str| {
        command(python.join("check-jsonschema"))
            .args(arguments.split(' '))
            .current_dir(repository(""))
            .run_with(input)
    };
    command(python.join("openapi-spec-validator")).arg(repository("schemas/openapi.json")).ok()?;
    check("--builtin-schema vendor.gitlab-ci examples/.gitlab-ci.yml", "")?.ok()?;
    check("--builtin-schema vendor.github-workflows examples/github-workflow.yml", "")?.ok()?;
    for document in towline_kube::manifest::read(&[repository("examples/access")])? {
        let mut object = document.value.clone();
        let kind = document.value["kind"].as_str().unwrap().to_lowercase();
        let arguments = format!("--schemafile schemas/{kind}.json -");
        check(&arguments, &object.to_string())?.ok()?;
        object["spec"]["misspelt"] = true.into();
        assert_fails(check(&arguments, &object.to_string())?, 1, "misspelt");
    }
    Ok(())
}
