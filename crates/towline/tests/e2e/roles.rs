//! Tests of tokens for scripts, of the hub's own roles, and of recovering a lost admin config.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Hub, KubeEnv, Run, eventually};

use crate::access::{assert_fails, holding, json_of};
use crate::identity::whoami;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        a_scripts_token_has_its_scope_and_its_end,
        every_route_needs_the_role_that_its_document_names,
        a_lost_admin_config_is_made_again_beside_a_running_hub,
        a_written_kubeconfig_keeps_the_users_other_contexts,
    ],
}

fn create(hub: &Hub, flags: &str) -> Result<String> {
    Ok(hub.cli(&format!("token create {flags}")).ok()?.trim().to_owned())
}

fn a_scripts_token_has_its_scope_and_its_end(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    hub.add("two")?;
    let token = create(&hub, "nightly --cluster one --group ci")?;
    let env = KubeEnv::new(&holding(&hub, &token, "kubeconfig").ok()?)?;
    assert_eq!(whoami(&env, "")?["groups"], json!(["towline:ci", "system:authenticated"]));
    holding(&hub, &token, "cluster wait one").ok()?;
    for (arguments, expected) in [
        ("kubeconfig two", "has no access"),
        ("cluster wait two", "has no access"),
        ("kubeconfig --group admins", "administrator"),
    ] {
        assert_fails(holding(&hub, &token, arguments).run()?, 4, expected);
    }
    let listed = json_of(&mut hub.cli("token list -o json"))?;
    assert_eq!(
        (&listed[1]["name"], &listed[1]["clusters"], &listed[1]["createdBy"]),
        (&json!("nightly"), &json!(["one"]), &listed[0]["user"])
    );

    let viewer = create(&hub, "--role viewer")?;
    assert_eq!(hub.http()?.bearer(&viewer).get("/clusters/one/api")?.refusal()?.0, 403);
    assert_eq!(hub.http()?.bearer(&viewer).get("/towline/metrics")?.status, 200);
    assert_fails(hub.cli("token create empty").run()?, 2, "--role");
    assert_fails(hub.cli("token create --cluster none").run()?, 1, "there is no cluster \"none\"");
    let brief = create(&hub, "--group ci --ttl 1s")?;
    eventually("it expires", || {
        ensure!(holding(&hub, &brief, "whoami").run()?.stderr.contains("the token expired"));
        Ok(())
    })
}

fn every_route_needs_the_role_that_its_document_names(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let document: Value =
        serde_json::from_str(&hub.http()?.get("/towline/v1/openapi.json")?.text()?)?;
    let tokens = [
        create(&hub, "--group admins")?,
        create(&hub, "--role viewer")?,
        create(&hub, "--role administrator")?,
    ];
    let callers: Vec<_> = [hub.http()?]
        .into_iter()
        .chain(tokens.iter().map(|token| hub.http().unwrap().bearer(token)))
        .collect();
    let needs = ["no credential", "no role", "the viewer role", "the administrator role"];
    let mut viewers_posts = Vec::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let description = operation["description"].as_str().unwrap();
            let filled = path.replace("{kind}", "grant").replace(['{', '}'], "");
            if description.contains("the Receiver's secret") {
                for caller in &callers {
                    assert_eq!(caller.send("POST", &filled, "")?.status, 401);
                }
                continue;
            }
            let need = needs.iter().position(|need| description.contains(need)).unwrap();
            for (rank, caller) in callers.iter().enumerate() {
                let status = caller.send(&method.to_uppercase(), &filled, "")?.status;
                let expected = (rank < need).then_some(if rank == 0 { 401 } else { 403 });
                assert_eq!(
                    Some(status).filter(|status| [401, 403, 405, 500].contains(status)),
                    expected,
                    "{method} {path} as {rank}"
                );
            }
            viewers_posts
                .extend((method != "get" && need < 3).then(|| filled.replace("/towline/v1/", "")));
        }
    }
    // The routes of planes and extensions are authorised by grants and groups, which the `plane` module tests.
    viewers_posts.retain(|path| !path.starts_with("planes") && !path.starts_with("extensions"));
    assert_eq!(
        viewers_posts,
        [
            "access-requests",
            "access-requests/id/reviews",
            "audit",
            "audit/follow",
            "clusters/name/probe",
            "environments",
            "environments/namespace/clusters/cluster",
            "explain",
            "self",
            "sessions"
        ]
    );
    Ok(())
}

fn a_lost_admin_config_is_made_again_beside_a_running_hub(world: &World) -> Result<()> {
    for mut hub in [Hub::start(binary(), &[])?, Hub::replica(binary(), &world.database()?, &[])?] {
        let lost = hub.admin_http()?;
        let script = create(&hub, "admin.yaml --role administrator")?;
        fs::remove_file(hub.file("admin.yaml"))?;
        assert_says(
            &hub.subcommand(&["admin-config"]).run()?.stderr,
            "The earlier tokens still work",
        );
        hub.add("prod")?;
        assert_eq!(lost.get("/towline/v1/hub")?.status, 200);

        fs::write(hub.file("admin.yaml"), b"\xff damaged")?;
        assert_eq!(hub.subcommand(&["admin-config", "--revoke"]).ok()?, "data/admin.yaml\n");
        assert_eq!(lost.send("POST", "/towline/v1/tokens", "{}")?.status, 401);
        assert_eq!(json_of(&mut hub.cli("token list -o json"))?.as_array().unwrap().len(), 2);
        assert_says(
            &hub.cli("audit --resource tokens --writes").ok()?,
            "by towline hub admin-config, which revoked",
        );
        holding(&hub, &script, "cluster list").ok()?;
        let current = hub.admin_token()?;
        hub.restart(&[])?;
        assert_eq!(hub.admin_token()?, current);
    }
    Ok(())
}

fn a_written_kubeconfig_keeps_the_users_other_contexts(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let env = KubeEnv::new(&fs::read_to_string(world.kubeconfig()?)?)?;
    let own = env.kubectl("config current-context").ok()?;
    env.kubectl("config set-context --current --namespace 010").ok()?;
    let write = || hub.cli("kubeconfig --write").env("KUBECONFIG", env.kubeconfig()).run();
    for _ in ["first", "again"] {
        write()?.ok()?;
        assert_eq!(env.kubectl("config get-contexts -o name").ok()?, format!("one\n{own}"));
        assert_says(&whoami(&env, "")?.to_string(), "towline:admins");
    }
    assert_says(
        &env.kubectl(&format!("get pods --context {own}")).run()?.stderr,
        "No resources found in 010 namespace",
    );

    env.kubectl("config set-context one --namespace chosen").ok()?;
    write()?.ok()?;
    assert_says(&env.kubectl("get pods").run()?.stderr, "in chosen namespace");

    env.kubectl("config set-context one --cluster mine").ok()?;
    let before = fs::read(env.kubeconfig())?;
    assert_fails(write()?, 2, "it has a context \"one\" that is not towline's");
    assert_eq!(fs::read(env.kubeconfig())?, before);
    Ok(())
}
