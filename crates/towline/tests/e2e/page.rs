//! Tests of the fleet page in Chromium. `page.mjs` holds the steps that a person takes there.

use std::process::Command;

use anyhow::Result;
use serde_json::json;
use towline_testkit::{Hub, KubeEnv, OidcProvider, Run, command};

use crate::access::{apply, example, grant};
use crate::space::Space;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [its_cookie_counts_only_for_the_pages_own_requests],
    Root: [
        an_owner_goes_from_an_empty_hub_to_a_kubeconfig_by_keyboard,
        a_failure_is_shown_as_text_in_light_and_dark,
        a_person_logs_in_at_the_provider_and_sees_only_their_clusters,
        a_planes_steps_are_shown_as_they_are_done,
        a_viewer_finds_who_deleted_an_object_and_shares_the_view,
        each_cluster_shows_its_own_addons_as_far_as_they_are_known,
        an_administrator_approves_rolls_back_and_suspends_and_a_viewer_cannot,
    ],
    Conformance: [two_thousand_clusters_are_paged_and_filtered],
}

/// Runs the visit `name` of `page.mjs`, and returns the folder that the script worked in.
fn visit(
    hub: &Hub,
    name: &str,
    more: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<tempfile::TempDir> {
    let folder = OidcProvider::folder()?;
    std::fs::write(folder.path().join("page.mjs"), include_str!("page.mjs"))?;
    let mut node = command("node");
    node.args(["page.mjs", name, &format!("https://127.0.0.1:{}", hub.port)]).current_dir(&folder);
    node.env("HOME", folder.path())
        .env("BINARY", binary())
        .env("TOWLINE_CONFIG", hub.file("admin.yaml"));
    assert_eq!(more(node.env("TOKEN", hub.admin_token()?)).ok()?, "done\n");
    Ok(folder)
}

fn an_owner_goes_from_an_empty_hub_to_a_kubeconfig_by_keyboard(world: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let kubeconfig = world.kubeconfig()?;
    let folder = visit(&hub, "owner", |node| node.env("TOWLINE_KUBECONFIG", kubeconfig))?;
    // The agent that the script started has ended, so the test starts another.
    let mut agent = hub.agent(
        kubeconfig,
        &[("TOWLINE_JOIN", hub.cli("cluster token prod").ok()?.as_ref())],
        &[],
    )?;
    hub.wait_with("prod", &mut agent)?;
    let saved = KubeEnv::new(&std::fs::read_to_string(folder.path().join("prod.yaml"))?)?;
    assert_eq!(saved.kubectl("get namespace default -o name").ok()?, "namespace/default\n");
    assert!(!saved.token()?.contains(&hub.admin_token()?));
    Ok(())
}

fn a_failure_is_shown_as_text_in_light_and_dark(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let space = Space::new(&world.cluster()?.direct)?;
    let markup = "<img src=x onerror=alert(1)>";
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "it"}, "data": {markup: ""}});
    let spec = json!({"clusters": {}, "namespace": space.name, "source": {"files": {"a.json": map.to_string()}}});
    apply(&hub, &[json!({"apiVersion": "towline.dev/v1", "kind": "Addon", "metadata": {"name": space.name}, "spec": spec})])?.ok()?;
    hub.kube_env("one")?.kubectl("get secrets --as").arg(markup).run()?;
    visit(&hub, "failure", |node| node.env("MARKUP", markup)).map(drop)
}

fn a_person_logs_in_at_the_provider_and_sees_only_their_clusters(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let provider =
        OidcProvider::start(&[&format!("https://127.0.0.1:{}/towline/page/callback", hub.port)])?;
    hub.cli("cluster add test --label env=test").ok()?;
    hub.add("prod")?;
    let people = include_str!("../../../../examples/access/people.yaml");
    apply(&hub, &example(people, &provider.address()?)?)?.ok()?;
    visit(&hub, "person", |node| node).map(drop)
}

fn a_viewer_finds_who_deleted_an_object_and_shares_the_view(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let space = Space::new(&world.cluster()?.direct)?;
    let provider = OidcProvider::start(&[&format!("{}/towline/page/callback", hub.url())])?;
    let people =
        example(include_str!("../../../../examples/access/people.yaml"), &provider.address()?)?;
    let auditors = grant(
        "auditors",
        json!({"issuer": "sso", "claims": {"groups": "auditors"}, "groups": ["auditors"], "role": "viewer"}),
    );
    apply(&hub, &[people[0].clone(), auditors])?.ok()?;
    let create_token = |name: &str| {
        let token = hub.cli(&format!("token create {name} --group admins --cluster one")).ok()?;
        anyhow::Ok(token.trim().to_owned())
    };
    let ann = create_token("Ann")?;
    let bo = create_token("Bo")?;
    let flags = format!(
        "--server {}/clusters/one --certificate-authority {} -n {}",
        hub.url(),
        hub.file("ca.crt").display(),
        space.name
    );
    let kubectl = |token: &str, arguments: &str| {
        let home =
            KubeEnv::new(&json!({"users": [{"name": "a", "user": {"token": token}}]}).to_string())?;
        home.kubectl(&format!("{flags} --user a {arguments}")).ok()
    };
    let write_200 = |prefix: &str| {
        let http = hub.http()?.bearer(&bo);
        let path = format!("/clusters/one/api/v1/namespaces/{}/configmaps", space.name);
        let mut reply = http.get(&path)?;
        for number in 0..100 {
            let name = format!("{prefix}-prices-{number}");
            for (method, path, body) in [
                ("POST", path.clone(), json!({"metadata": {"name": name}}).to_string()),
                ("DELETE", format!("{path}/{name}"), String::new()),
            ] {
                reply.skip_rest()?;
                reply = http.send_after(reply, method, &path, &body)?;
                assert!(reply.status < 300);
            }
        }
        anyhow::Ok(())
    };
    space.kubectl("create configmap prices").ok()?;
    write_200("early")?;
    kubectl(&bo, "delete configmap prices --dry-run=server")?;
    kubectl(&ann, "delete configmap prices")?;
    write_200("late")?;
    let viewer = hub.cli("token create eyes --role viewer").ok()?;
    visit(&hub, "deletion", |node| node.env("TOKEN", viewer.trim())).map(drop)
}

fn each_cluster_shows_its_own_addons_as_far_as_they_are_known(world: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let space = Space::new(&world.cluster()?.direct)?;
    let _dev = hub.connect("dev", world.kubeconfig()?, &[])?;
    let prod = hub.connect("prod", world.kubeconfig()?, &[])?;
    let addon = |name: String, cluster: &str, keys: &[&str]| {
        let map = |key: &&str| {
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("{name}-{}", key.len())}, "data": {*key: ""}}).to_string()
        };
        let source = json!({"files": {"a.json": String::from_iter(keys.iter().map(map))}});
        let spec =
            json!({"clusters": {"names": [cluster]}, "namespace": space.name, "source": source});
        json!({"apiVersion": "towline.dev/v1", "kind": "Addon", "metadata": {"name": name}, "spec": spec})
    };
    let failing =
        addon(format!("prod-alerts-{}", space.name), "dev", &["first fault", "the second fault"]);
    apply(&hub, &[failing, addon(space.name.clone(), "prod", &["good"])])?.ok()?;
    visit(&hub, "addons", |node| node.env("AGENT", prod.process.id().to_string())).map(drop)
}

fn two_thousand_clusters_are_paged_and_filtered(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let cluster = |number: usize| json!({"name": format!("site-{number:04}"), "ttl": "1h", "labels": {"zone": format!("z{}", number % 100)}});
    let admin = hub.admin_http()?;
    for number in 1..2000 {
        assert_eq!(
            admin.send("POST", "/towline/v1/clusters", &cluster(number).to_string())?.status,
            201
        );
    }
    visit(&hub, "crowd", |node| node).map(drop)
}

fn a_planes_steps_are_shown_as_they_are_done(_: &World) -> Result<()> {
    visit(&Hub::start(binary(), &[])?, "planes", |node| node).map(drop)
}

fn its_cookie_counts_only_for_the_pages_own_requests(world: &World) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let plain = hub.http()?;
    let own = "Towline-Page: 1";
    let policy = plain.get("/towline/")?.header("content-security-policy").unwrap().to_owned();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    assert_eq!(plain.with(own).get("/towline/page/clusters")?.status, 401);

    let token = hub.cli("token create eyes --role viewer").ok()?;
    let login = json!({"token": token.trim()}).to_string();
    assert_eq!(plain.send("POST", "/towline/page/session", &login)?.status, 403);
    let set = plain
        .with(own)
        .send("POST", "/towline/page/session", &login)?
        .header("set-cookie")
        .unwrap()
        .to_owned();
    assert_says(&set, "Secure; HttpOnly; SameSite=Strict");
    assert!(!set.contains(token.trim()));
    let browser = plain.with(&format!("Cookie: {}", set.split(';').next().unwrap()));
    let page = browser.with(own);
    for (client, path, expected) in [
        (&page, "/towline/page/clusters", 200),
        (&browser, "/towline/page/clusters", 403),
        (&page.with("Sec-Fetch-Site: same-site"), "/towline/page/clusters", 403),
        (&page, "/towline/v1/clusters", 401),
        (&page, "/clusters/one/api", 401),
    ] {
        assert_eq!(client.get(path)?.status, expected, "{path}");
    }
    assert_eq!(page.send("POST", "/towline/page/kubeconfig", r#"{"cluster": "one"}"#)?.status, 403);
    hub.cli(&format!("token revoke {}", token.split('_').nth(1).unwrap())).ok()?;
    assert_eq!(page.get("/towline/page/clusters")?.status, 401);
    Ok(())
}

fn an_administrator_approves_rolls_back_and_suspends_and_a_viewer_cannot(
    world: &World,
) -> Result<()> {
    let (hub, _agent) = world.linked(&[], &[])?;
    let space = Space::new(&world.cluster()?.direct)?;
    let server = towline_testkit::GitServer::start("")?;
    let tree = server.repository("fleet")?;
    let markup = "<img src=x onerror=alert(1)>";
    let push = |message: &str, word: &str, approval: bool| {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "it"}, "data": {"key": word}});
        let spec = json!({"clusters": {}, "namespace": space.name, "source": {"files": {"a.json": map.to_string()}}, "waves": [{"clusters": {}, "approval": approval}]});
        tree.push(
            message,
            &[("a.json", &crate::gitops::object("Addon", &space.name, spec).to_string())],
        )
    };
    push("first", "one", false)?;
    let repository = crate::gitops::object(
        "Repository",
        "fleet",
        json!({"source": {"git": server.source("git/fleet.git", json!({}))?}}),
    );
    hub.cli("apply --wait -f -").run_with(&repository.to_string())?.ok()?;
    push(markup, "two", true)?;
    hub.cli("sync").ok()?;
    let viewer = hub.cli("token create eyes --role viewer").ok()?;
    visit(&hub, "steering", |node| node.env("MARKUP", markup).env("VIEWER", viewer.trim()))?;
    assert_eq!(space.kubectl("get configmap it -o jsonpath={.data.key}").ok()?, "one");
    let audit = hub.cli("audit -o json").ok()?;
    ["approved wave 1", "back from revision", "suspended repository/fleet"]
        .into_iter()
        .for_each(|text| assert_says(&audit, text));
    Ok(())
}
