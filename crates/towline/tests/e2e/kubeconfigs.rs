//! Tests that towline accepts the kubeconfigs that kubectl accepts.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{
    FaultProxy, Hub, KubeEnv, OidcProvider, Process, Run, command, eventually, free_port, listening,
};

use crate::access::{apply, example, json_of};
use crate::space::{Space, hear};
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [a_credential_plugin_that_fails_for_a_while_ends_no_wait],
    Root: [
        a_socks5_proxy_is_used,
        a_client_certificate_may_be_of_version_1,
        an_oidc_users_token_is_renewed_and_saved,
    ],
}

fn kubeconfig(cluster: &Value, user: &Value) -> Result<KubeEnv> {
    let context = json!({"name": "a", "context": {"cluster": "a", "user": "a"}});
    KubeEnv::new(&json!({"current-context": "a", "contexts": [context], "clusters": [{"name": "a", "cluster": cluster}], "users": [{"name": "a", "user": user}]}).to_string())
}

/// Returns the cluster and the user of the shared control plane's own kubeconfig.
fn direct(world: &World) -> Result<(Value, Value)> {
    let mut config = json_of(&mut world.cluster()?.direct.kubectl("config view --raw -o json"))?;
    Ok((config["clusters"][0]["cluster"].take(), config["users"][0]["user"].take()))
}

fn assert_both_reach(env: &KubeEnv) -> Result<()> {
    env.command(binary()).args(["wait", "namespace/default", "--timeout", "60s"]).ok()?;
    env.kubectl("get namespace default").ok().map(drop)
}

fn a_socks5_proxy_is_used(world: &World) -> Result<()> {
    let (mut cluster, user) = direct(world)?;
    let port = free_port()?;
    let dir = tempfile::tempdir()?;
    let mut microsocks = command("microsocks");
    microsocks.args(["-i", "127.0.0.1", "-p", &port.to_string(), "-u", "ann", "-P", "a/b"]);
    let mut proxy = Process::start(&mut microsocks, &dir.path().join("log"))?;
    listening(&mut proxy, "127.0.0.1", port)?;
    cluster["proxy-url"] = format!("socks5://ann:a%2Fb@127.0.0.1:{port}").into();
    let env = kubeconfig(&cluster, &user)?;
    assert_both_reach(&env)?;
    proxy.kill();
    let said = env.command(binary()).args(["wait", "namespace/default", "--timeout", "0"]).run()?;
    assert_says(&said.stderr, "Connection refused");
    Ok(())
}

fn a_client_certificate_may_be_of_version_1(world: &World) -> Result<()> {
    let cluster = world.cluster()?;
    let env = kubeconfig(
        &direct(world)?.0,
        &json!({"client-certificate": "own.crt", "client-key": "own.key"}),
    )?;
    let authority = cluster.plane.ca_file();
    let openssl = |arguments: &str| env.command("openssl").args(arguments.split(' ')).ok();
    openssl(
        "req -new -newkey rsa:2048 -nodes -keyout own.key -subj /O=system:masters/CN=ann -out own.csr",
    )?;
    let signer = format!(
        "-CA {} -CAkey {}",
        authority.display(),
        authority.with_file_name("signer.key").display()
    );
    openssl(&format!("x509 -req -in own.csr {signer} -set_serial 1 -out own.crt"))?;
    assert_says(&openssl("x509 -in own.crt -noout -text")?, "Version: 1 ");
    assert_both_reach(&env)
}

fn a_credential_plugin_that_fails_for_a_while_ends_no_wait(world: &World) -> Result<()> {
    let cluster = world.cluster()?;
    let space = Space::new(&cluster.direct)?;
    let token = cluster.admin_token()?;
    // The plugin's token is always expired, so the plugin runs for each request. It fails while the file `fail`
    // exists.
    let status = json!({"token": token, "expirationTimestamp": "2000-01-01T00:00:00Z"});
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
    let script = "if test -e fail; then echo >> fail; exit 1; fi; cat credential";
    let plugin = json!({"apiVersion": credential["apiVersion"], "command": "sh", "args": ["-c", script], "interactiveMode": "Never"});
    let mut server = direct(world)?.0;
    let proxy = FaultProxy::to(&[cluster.port()?])?;
    server["server"] = proxy.url().into();
    let env = kubeconfig(&server, &json!({"exec": plugin}))?;
    fs::write(env.home().join("credential"), credential.to_string())?;

    let waiting =
        env.command(binary()).args(["wait", "configmap/late", "-n", &space.name]).start()?;
    hear(&waiting, "configmap/late")?;
    fs::write(env.home().join("fail"), "")?;
    eventually("the plugin has failed four times", || {
        proxy.cut();
        ensure!(fs::read(env.home().join("fail"))?.len() >= 4);
        Ok(())
    })?;
    fs::remove_file(env.home().join("fail"))?;
    space.kubectl("create configmap late").ok()?;
    waiting.finish()?.ok().map(drop)
}

/// The hub accepts the provider's ID tokens, so it stands in for an API server with `--oidc-issuer-url`.
fn an_oidc_users_token_is_renewed_and_saved(world: &World) -> Result<()> {
    let provider = OidcProvider::start(&[])?;
    let hub = Hub::start(binary(), &[])?;
    let _agent = hub.connect("one", world.kubeconfig()?, &[])?;
    let address = provider.address()?;
    apply(&hub, &example(include_str!("../../../../examples/access/people.yaml"), &address)?)?
        .ok()?;
    let spent = provider.refresh_token("bo+platform")?;
    let settings = json!({"idp-issuer-url": address["url"], "idp-certificate-authority": provider.ca(), "client-id": "towline-cli", "refresh-token": spent});
    let cluster = json!({"server": format!("{}/clusters/one", hub.url()), "certificate-authority": hub.file("ca.crt")});
    let env =
        kubeconfig(&cluster, &json!({"auth-provider": {"name": "oidc", "config": settings}}))?;
    assert_both_reach(&env)?;
    let saved = fs::read_to_string(env.kubeconfig())?;
    assert!(saved.contains("id-token") && !saved.contains(&spent), "{saved}");
    Ok(())
}
