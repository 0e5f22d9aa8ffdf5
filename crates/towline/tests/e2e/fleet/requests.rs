//! Tests of access on request.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_kube::manifest;
use towline_testkit::{Hub, KubeEnv, OidcProvider, Run, Shell, command, eventually};

use super::{linked, provider_for, space_with_pod, visit};
use crate::access::{Ci, apply, assert_fails, grant, holding, json_of};
use crate::chat::Chat;
use crate::gitops::object;
use crate::{World, assert_says, binary};

suite! {
    Root: [
        a_developer_is_approved_is_cut_off_and_is_replayed_without_the_password,
        a_person_asks_on_the_page,
        two_others_must_approve_and_a_denial_cuts_open_streams,
        an_emergency_approves_itself_and_alerts,
    ],
    Unprivileged: [new_access_does_not_change_the_current_context],
}

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const PASSWORD: &str = "correct-h0rse!";

fn example_grants() -> Result<Vec<Value>> {
    Ok(manifest::values("example", include_str!("../../../../../examples/access/on-request.yaml"))?)
}

fn cli(home: &KubeEnv, arguments: &str) -> Command {
    let mut cli = home.command(binary());
    cli.args(arguments.split_whitespace());
    cli
}

/// Returns the home folder of someone who has run `towline login`.
fn logged_in(hub: &Hub, provider: &OidcProvider, person: &str) -> Result<KubeEnv> {
    let home = KubeEnv::new("")?;
    let login = cli(&home, &format!("login --device {}", hub.url()))
        .env("TOWLINE_CA", hub.file("ca.crt"))
        .start()?;
    let url = eventually("it shows an address", || {
        let said = login.stderr()?;
        let words = said.split_once('\n').map(|(line, _)| line.split(' '));
        Ok(words
            .and_then(|mut words| words.find(|word| word.starts_with("https://")))
            .context(said.clone())?
            .to_owned())
    })?;
    command(provider.browser(person)?).arg(url).ok()?;
    login.finish()?.ok()?;
    Ok(home)
}

fn a_developer_is_approved_is_cut_off_and_is_replayed_without_the_password(
    world: &World,
) -> Result<()> {
    let node = &world.site()?.single_node;
    let cluster = &node.cluster;
    let (mut hub, agent) = linked(node, &["--log-level", "debug"])?;
    let space = space_with_pod(cluster)?;
    space
        .kubectl("create rolebinding debuggers --clusterrole edit --group towline:debuggers")
        .ok()?;
    let (provider, issuer) = provider_for(&hub.url())?;
    apply(&hub, &[vec![issuer], example_grants()?].concat())?.ok()?;
    let ann = logged_in(&hub, &provider, "ann+developers+leads")?;
    assert_fails(
        cli(&ann, "kubeconfig one --write").run()?,
        4,
        "towline access request prod-shell --reason",
    );

    let mut request =
        cli(&ann, "access request prod-shell --for 30s --wait --reason").arg(MARKUP).start()?;
    let id = request.line()?;
    assert_fails(
        cli(&ann, &format!("access approve {id}")).run()?,
        4,
        "nobody approves their own request",
    );
    let approval = std::thread::scope(|scope| {
        let browser =
            scope.spawn(|| visit(&hub.url(), "approve", |node| node.env("MARKUP", MARKUP)));
        let outcome = request.finish();
        cli(&ann, "kubeconfig one --write").ok()?;
        let shell = Shell::start(&ann, &format!("kubectl exec -it -n {} pod -- sh", space.name));
        anyhow::Ok((browser.join().unwrap(), outcome, shell))
    })?;
    approval.0?;
    assert_says(&approval.1?.stderr, "is approved until");
    let mut shell = approval.2?;
    shell.shows("towline records the output of this session")?;
    shell.shows("# ")?;
    shell.press("stty -echo; printf 'Pass%s' word:; read word; stty echo; echo; echo it has ${#word} letters\r")?;
    shell.shows("Password:")?;
    shell.press(&format!("{PASSWORD}\r"))?;
    shell.shows("it has 14 letters")?;
    shell.press(&format!(
            "printf '%s\\n\\033]0;owned\\007\\033]52;c;b3duZWQ=\\007wrong\\r\\033[31mright\\033[m\\na\\342\\200\\256b\\n' '{MARKUP}'\r"
        ))?;
    let (code, screen) = shell.finish()?;
    assert_ne!(code, Some(0));
    assert_says(&screen, "its grant has ended");
    assert_fails(ann.kubectl("get pods").run()?, 1, "towline access request prod-shell --reason");
    assert_fails(cli(&ann, "session list").run()?, 4, "replay");

    visit(&hub.url(), "replay", |node| node.env("MARKUP", MARKUP))?;
    let cy = logged_in(&hub, &provider, "cy+auditors")?;
    let recording = &json_of(&mut cli(&cy, "session list -o json"))?[0];
    assert_eq!(
        (&recording["alias"], &recording["ending"]),
        (&json!("ann@example.com"), &json!("accessEnded"))
    );
    let id = recording["id"].as_str().unwrap();
    let transcript = cli(&cy, &format!("session play {id}")).ok()?;
    ensure!(
        transcript.contains("it has 14 letters") && !transcript.contains('\x1b'),
        "{transcript}"
    );
    let (code, played) =
        Shell::start(&cy, &format!("{} session play {id} --speed 100", binary().display()))?
            .finish()?;
    ensure!(
        code == Some(0) && played.contains("\x1b[31mright") && !played.contains("\x1b]"),
        "{played:?}"
    );
    let cast = cli(&cy, &format!("session export {id}")).ok()?;
    ensure!(cast.contains("Password:") && !cast.contains(PASSWORD), "{cast}");
    eventually("the replays are audited", || {
        holds!(hub.cli("audit --verb replay --user cy@").ok()?.contains(id))
    })?;
    assert!(!hub.cli("audit -o json").ok()?.contains(PASSWORD));

    hub.stop()?;
    for secret in [PASSWORD, "it has 14 letters"] {
        let mut grep = command("grep");
        let found = grep
            .args(["-rlF", secret])
            .args([hub.file(".."), agent.identity_file().with_file_name("..")])
            .run()?;
        assert_eq!((found.code, &*found.stdout), (Some(1), ""));
    }
    assert!(hub.file("recordings").read_dir()?.next().is_some());
    Ok(())
}

fn a_person_asks_on_the_page(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let (_provider, issuer) = provider_for(&hub.url())?;
    apply(&hub, &[vec![issuer], example_grants()?].concat())?.ok()?;
    visit(&hub.url(), "ask", |node| node)
}

/// Replaces the grant `shop` with one that needs this approval.
fn require(ci: &Ci, mut approval: Value) -> Result<()> {
    approval["reviewers"] = json!({"claims": {"project_path": "leads/*"}});
    approval["maxDuration"] = json!("2h");
    apply(
        &ci.hub,
        &[grant("shop", json!({"groups": ["shop"], "apps": ["vault"], "approval": approval}))],
    )?
    .ok()
    .map(drop)
}

fn two_others_must_approve_and_a_denial_cuts_open_streams(world: &World) -> Result<()> {
    let mut ci = Ci::start(world)?;
    require(&ci, json!({"approvals": 2}))?;
    let token = ci.token()?;
    let lead = |name: &str, email: &str| {
        ci.issuer
            .gitlab_token(&json!({"project_path": format!("leads/{name}"), "user_email": email}))
    };
    let leads = [
        lead("a", "release-bot@example.com")?,
        lead("b", "b@example.com")?,
        lead("c", "c@example.com")?,
    ];
    let (code, message) = ci.answer(&token)?;
    assert_eq!(code, 403);
    assert_says(&message, "towline access request shop --reason");
    let ask = |flags: &str| {
        holding(&ci.hub, &token, &format!("access request shop --reason outage {flags}")).run()
    };
    assert_fails(ask("--for 3h")?, 2, "is given for 1s to 2h");
    assert_fails(ask("--emergency")?, 4, "has no emergency mode");
    let id = ask("")?.ok()?;
    assert_fails(ask("")?, 1, "still waits");

    let approve = |token: &str| holding(&ci.hub, token, &format!("access approve {id}")).run();
    assert_fails(approve(&leads[0])?, 4, "nobody approves their own request");
    assert_ne!(ci.hub.cli(&format!("access approve {id}")).run()?.code, Some(0));
    assert_says(&approve(&leads[1])?.ok()?, "1 of 2 approvals");
    assert_fails(approve(&leads[1])?, 1, "needs another reviewer");
    assert_eq!(ci.answer(&token)?.0, 403);
    assert_says(&approve(&leads[2])?.ok()?, "is approved until");

    ci.hub.restart(&[])?;
    ci.hub.wait("one")?;
    let direct = &world.cluster()?.direct;
    let space = crate::space::Space::new(direct)?;
    space.kubectl("create rolebinding shop --clusterrole view --group towline:shop").ok()?;
    let path = format!("/api/v1/namespaces/{}/configmaps?watch=1", space.name);
    let mut watch = eventually("the watch opens", || {
        Some(ci.http(&token)?.get(&path)?).filter(|it| it.status == 200).context("refused")
    })?;
    assert_says(
        &holding(&ci.hub, &leads[1], &format!("access deny {id} --comment enough")).ok()?,
        "was ended by",
    );
    assert!(watch.is_cut());
    assert_eq!(ci.answer(&token)?.0, 403);
    assert_says(&holding(&ci.hub, &token, "access list --all").ok()?, "ended");
    Ok(())
}

fn an_emergency_approves_itself_and_alerts(world: &World) -> Result<()> {
    let (ci, chat) = (Ci::start(world)?, Chat::start()?);
    apply(&ci.hub, &[object("Notifier", "chat", chat.notifier()?)])?.ok()?;
    require(&ci, json!({"emergency": true, "notifier": "chat"}))?;
    let token = ci.token()?;
    holding(&ci.hub, &token, "access request shop --emergency --reason")
        .arg("the \x1b[2Jsite is down")
        .ok()?;
    assert_eq!(ci.answer(&token)?.0, 200);
    eventually("the alert arrives", || {
        let posts = json!(chat.posts()?).to_string();
        holds!(
            posts.contains("emergencyAccess") && posts.contains("with the app vault, for 1h: the"),
            "{posts}"
        )
    })?;
    let list = ci.hub.cli("access list").ok()?;
    ensure!(list.contains("the app vault") && !list.contains('\x1b'), "{list:?}");
    Ok(())
}

fn new_access_does_not_change_the_current_context(_: &World) -> Result<()> {
    let (hub, home) = (Hub::start(binary(), &[])?, KubeEnv::new("")?);
    let write = |clusters: &str| {
        hub.cli(&format!("kubeconfig --write {clusters}"))
            .env("KUBECONFIG", home.kubeconfig())
            .ok()?;
        home.kubectl("config current-context").ok()
    };
    hub.add("stage")?;
    assert_eq!(write("")?, "stage\n");
    hub.add("prod")?;
    assert_eq!([write("")?, write("prod")?], ["stage\n", "prod\n"]);
    Ok(())
}
