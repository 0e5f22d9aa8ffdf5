//! Tests of how people log in, with npm's `oidc-provider` and Chromium.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use towline_testkit::{
    Agent, Hub, KubeEnv, Netns, OidcProvider, Output, Run, command, eventually, free_port,
};

use crate::access::{apply, assert_fails, bare_token, example, json_of};
use crate::identity::whoami;
use crate::{World, assert_says, binary};

suite! {
    Root: [
        a_person_logs_in_by_browser_and_gets_what_their_groups_are_granted,
        a_person_logs_in_by_device_code,
        a_provider_that_wants_an_exact_redirect_can_be_given_one,
        a_login_that_fails_says_why_and_changes_nothing,
    ],
}

/// A hub with the example's grants, and a person's empty home folder.
struct Workstation {
    provider: OidcProvider,
    hub: Hub,
    objects: Vec<Value>,
    home: KubeEnv,
    _agent: Agent,
}

impl Workstation {
    fn new(world: &World) -> Result<Self> {
        let provider = OidcProvider::start(&[])?;
        let hub = Hub::start(binary(), &[])?;
        let join = hub.cli("cluster add test --label env=test").ok()?;
        let mut _agent = hub.agent(world.kubeconfig()?, &[("TOWLINE_JOIN", join.as_ref())], &[])?;
        hub.wait_with("test", &mut _agent)?;
        hub.add("prod")?;
        let objects =
            example(include_str!("../../../../examples/access/people.yaml"), &provider.address()?)?;
        apply(&hub, &objects)?.ok()?;
        Ok(Self { provider, hub, objects, home: KubeEnv::new("")?, _agent })
    }

    fn cli(&self, arguments: &str) -> Command {
        let mut cli = self.home.command(binary());
        cli.args(arguments.split_whitespace());
        cli
    }

    fn first_login(&self, flags: &str) -> Command {
        let mut login = self.cli(&format!("login https://127.0.0.1:{} {flags}", self.hub.port));
        login.env("TOWLINE_CA", self.hub.file("ca.crt"));
        login
    }

    /// Runs `login`, passes the address that it prints to `before`, and then opens that address as `person`.
    fn by_hand(
        &self,
        login: &mut Command,
        person: &str,
        before: impl FnOnce(&str) -> Result<()>,
    ) -> Result<Output> {
        let running = login.start()?;
        let url = eventually("it shows an address", || {
            let said = running.stderr()?;
            Ok(said
                .split_once('\n')
                .and_then(|(line, _)| line.split(' ').find(|word| word.starts_with("https://")))
                .context(said.clone())?
                .to_owned())
        })?;
        before(&url)?;
        command(self.provider.browser(person)?).arg(url).ok()?;
        running.finish()
    }
}

fn a_person_logs_in_by_browser_and_gets_what_their_groups_are_granted(world: &World) -> Result<()> {
    let workstation = Workstation::new(world)?;
    let shown = workstation
        .first_login("--timeout 100s")
        .env("BROWSER", workstation.provider.browser("ann+developers")?)
        .ok()?;
    assert_says(&shown, "ann@example.com");
    let me = json_of(&mut workstation.cli("whoami -o json"))?;
    assert_eq!(
        me["clusters"],
        json!([{"name": "test", "groups": ["towline:developers"], "namespace": null, "environment": false, "grants": ["developers"]}])
    );
    assert_fails(workstation.cli("cluster list").run()?, 4, "needs the hub's viewer role");
    workstation.cli("kubeconfig --write --exec").ok()?;
    assert!(!fs::read_to_string(workstation.home.kubeconfig())?.contains("tl1_"));
    assert_eq!(whoami(&workstation.home, "")?["username"], "towline:oidc:sso:ann+developers");
    let embedded = KubeEnv::new(&workstation.cli("kubeconfig").ok()?)?;
    whoami(&embedded, "")?;

    workstation.cli("logout").ok()?;
    assert_fails(workstation.cli("whoami").run()?, 4, "your session has ended; run: towline login");
    for env in [&workstation.home, &embedded] {
        assert_fails(env.kubectl("get --raw /api").run()?, 1, "You must be logged in");
    }

    // The next login needs no address and no CA, and the kubeconfig goes on working.
    workstation
        .cli("login --timeout 100s")
        .env("BROWSER", workstation.provider.browser("bo+platform")?)
        .ok()?;
    assert_eq!(
        whoami(&workstation.home, "")?["groups"],
        json!(["towline:admins", "system:authenticated"])
    );
    workstation.cli("cluster add another").ok()?;
    let session = bare_token(&KubeEnv::new(&workstation.cli("kubeconfig test").ok()?)?)?;
    assert_eq!(
        workstation.hub.http()?.bearer(&session).get("/towline/v1/clusters")?.refusal()?.0,
        403
    );
    assert_says(
        &workstation.hub.cli("audit --user bo@example.com --writes").ok()?,
        "added cluster \"another\"",
    );
    workstation.hub.cli("delete grant platform").ok()?;
    assert_fails(workstation.cli("cluster list").run()?, 4, "needs the hub's viewer role");
    Ok(())
}

/// This test runs in a network namespace, where no other login can take the port.
fn a_provider_that_wants_an_exact_redirect_can_be_given_one(_: &World) -> Result<()> {
    Netns::new()?.enter(|| {
        let provider = OidcProvider::start(&["http://127.0.0.1:18000/callback"])?;
        let hub = Hub::start(binary(), &[])?;
        let home = KubeEnv::new("")?;
        let people = include_str!("../../../../examples/access/people.yaml");
        apply(&hub, &example(people, &provider.address()?)?)?.ok()?;
        let mut login = home.command(binary());
        login.args(["login", &hub.url(), "--timeout", "60s"]).env("TOWLINE_CA", hub.file("ca.crt"));
        assert_says(
            &login.env("BROWSER", provider.browser("bo+platform")?).ok()?,
            "bo@example.com",
        );
        Ok(())
    })
}

fn a_person_logs_in_by_device_code(world: &World) -> Result<()> {
    let workstation = Workstation::new(world)?;
    let done =
        workstation
            .by_hand(&mut workstation.first_login("--device"), "ann+developers", |_| Ok(()))?;
    assert_says(&done.stderr, "enter or confirm the code");
    done.ok()?;
    assert_fails(
        workstation.cli("whoami").env("TOWLINE_URL", "https://127.0.0.1:1").run()?,
        2,
        "but your login is for",
    );
    let earlier = KubeEnv::new(&workstation.cli("kubeconfig").ok()?)?;
    workstation
        .by_hand(&mut workstation.cli("login --no-browser"), "bo+developers", |_| Ok(()))?
        .ok()?;
    assert_fails(earlier.kubectl("get --raw /api").run()?, 1, "log in again");
    workstation.cli("kubeconfig --write").ok()?;
    assert_eq!(
        whoami(&workstation.home, "")?["groups"],
        json!(["towline:developers", "system:authenticated"])
    );
    Ok(())
}

fn a_login_that_fails_says_why_and_changes_nothing(world: &World) -> Result<()> {
    let mut workstation = Workstation::new(world)?;
    let port = free_port()?;
    workstation.objects[0]["spec"]["login"] =
        json!({"redirectUrl": format!("http://localhost:{port}/elsewhere")});
    apply(&workstation.hub, &workstation.objects)?.ok()?;
    let forge = |_: &str| {
        let answer = command("curl")
            .args(["-s", &format!("http://127.0.0.1:{port}/elsewhere?code=x&state=guess")])
            .ok()?;
        assert_says(&answer, "This is not the login");
        Ok(())
    };
    let ungranted =
        workstation.by_hand(&mut workstation.first_login("--no-browser"), "cy+sales", forge)?;
    assert_says(&ungranted.stderr, "groups: sales");
    assert_fails(ungranted, 4, "no grant lets towline:oidc:sso:cy+sales in");
    assert_fails(
        workstation.by_hand(&mut workstation.first_login("--no-browser"), "cancel", |_| Ok(()))?,
        4,
        "access_denied",
    );
    assert_fails(
        workstation.first_login("--no-browser --timeout 1s").run()?,
        3,
        "nobody logged in within 1s",
    );
    assert_fails(
        workstation.first_login("--issuer other").run()?,
        2,
        "choose with --issuer one of: sso",
    );
    assert!(!workstation.home.home().join(".config").exists());
    assert_fails(
        workstation.hub.cli("login --no-browser").run()?,
        2,
        "holds a token that no login made",
    );
    Ok(())
}
