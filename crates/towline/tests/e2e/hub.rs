//! Tests of the hub and its CLI, with no cluster behind them.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use towline_testkit::{
    Http, Hub, Nginx, Output, Run, ServerCertificate, command, eventually, free_port,
};

use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        files_are_private_and_hold_no_token,
        a_redirected_credential_is_readable_by_its_owner_alone,
        a_restart_keeps_clusters_and_tokens,
        a_job_downloads_the_binary_from_the_hub,
        a_lost_ca_or_database_stops_the_start_and_is_not_replaced,
        a_misplaced_token_is_never_printed,
        an_empty_variable_is_unset_unless_that_would_allow_more,
        bad_input_gets_one_sentence_and_its_exit_code,
        a_missing_or_wrong_credential_is_401,
        only_the_administrator_learns_which_clusters_exist,
        a_kubeconfigs_token_cannot_manage_the_hub,
        headers_bodies_and_handshakes_have_limits,
        a_given_certificate_is_served_and_reloaded,
        a_config_is_read_however_it_was_saved,
        names_that_look_like_other_types_stay_names,
        completions_load_in_a_real_shell,
    ],
    Root: [
        a_kubeconfig_carries_the_load_balancers_ca,
        a_self_signed_certificate_from_openssl_works,
    ],
}

#[track_caller]
fn assert_fails(output: &Output, code: i32, sentence: &str) {
    assert_eq!((output.code, output.stdout.as_str()), (Some(code), ""), "{output:?}");
    assert_says(output.stderr.lines().next().unwrap(), sentence);
}

fn files_are_private_and_hold_no_token(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &["--log-level", "debug"])?;
    let tokens = [hub.add("one")?, hub.kube_env("one")?.token()?, hub.admin_token()?];
    let mut names = Vec::new();
    for entry in fs::read_dir(hub.file(""))? {
        let (path, name) =
            entry.map(|entry| (entry.path(), entry.file_name().into_string().unwrap()))?;
        let mode = path.metadata()?.permissions().mode() & 0o777;
        assert_eq!(mode, if name == "ca.crt" { 0o644 } else { 0o600 }, "{name}");
        let content = String::from_utf8_lossy(&fs::read(path)?).into_owned() + &hub.process.log();
        for token in tokens.iter().filter(|_| name != "admin.yaml") {
            assert!(
                !content.contains(token.split('_').nth(2).unwrap()),
                "{name} or the log holds a secret"
            );
        }
        names.push(name);
    }
    names.sort();
    assert_eq!(
        names,
        [
            "address.yaml",
            "admin.yaml",
            "ca.crt",
            "ca.key",
            "lock",
            "towline.db",
            "towline.db-shm",
            "towline.db-wal"
        ]
    );
    Ok(())
}

fn a_redirected_credential_is_readable_by_its_owner_alone(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let dir = tempfile::tempdir()?;
    for (arguments, expected) in [
        ("cluster add prod", 0o600),
        ("cluster token prod", 0o600),
        ("kubeconfig prod", 0o600),
        ("token create script --role viewer", 0o600),
        ("cluster list", 0o644),
    ] {
        let mut shell = command("sh");
        shell
            .args(["-c", &format!("umask 022; rm -f out; \"$0\" {arguments} > out")])
            .arg(binary());
        shell.env("TOWLINE_CONFIG", hub.file("admin.yaml")).current_dir(&dir).ok()?;
        assert_eq!(
            dir.path().join("out").metadata()?.permissions().mode() & 0o777,
            expected,
            "{arguments}"
        );
    }
    Ok(())
}

fn a_restart_keeps_clusters_and_tokens(_: &World) -> Result<()> {
    let mut hub = Hub::start(binary(), &[])?;
    hub.cli("cluster add one --label env=prod").ok()?;
    let before = (hub.cluster("one")?, hub.admin_token()?, hub.cli("token list -o json").ok()?);
    assert_eq!(
        (&before.0["labels"]["env"], &before.0["connected"]),
        (&"prod".into(), &false.into())
    );
    hub.restart(&[])?;
    assert_eq!(
        (hub.cluster("one")?, hub.admin_token()?, hub.cli("token list -o json").ok()?),
        before
    );

    fs::remove_file(hub.file("admin.yaml"))?;
    hub.restart(&[])?;
    assert_eq!(hub.cluster("one")?, before.0, "a lost config is made again");
    Ok(())
}

fn a_job_downloads_the_binary_from_the_hub(_: &World) -> Result<()> {
    let mut hub = Hub::start(binary(), &[])?;
    let dir = tempfile::tempdir()?;
    let script = r#"file=towline-linux-$(uname -m)
        curl -fsS --remote-name-all "$HUB/towline/download/$file" "$HUB/towline/download/$file.sha256"
        sha256sum --check --quiet "$file.sha256"; chmod +x "$file"; "./$file" --version"#;
    let mut job = command("sh");
    job.args(["-ec", script]).env("CURL_CA_BUNDLE", hub.file("ca.crt")).current_dir(&dir);
    let said = job.env("HUB", format!("https://127.0.0.1:{}", hub.port)).ok()?;
    assert_says(&said, env!("CARGO_PKG_VERSION"));
    for name in ["towline-linux-sparc", "../ca.key", ""] {
        let (code, message) = hub.http()?.get(&format!("/towline/download/{name}"))?.refusal()?;
        assert!([400, 404].contains(&code), "{name}: {message}");
    }
    hub.restart(&["--no-download"])?;
    assert_says(&job.run()?.stderr, "404");
    Ok(())
}

fn a_misplaced_token_is_never_printed(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    for token in [hub.add("one")?, hub.admin_token()?] {
        let places = ["agent", "agent --join-file", "agent --hub", "cluster wait", "token revoke"];
        let mut commands = Vec::from(places.map(|place| hub.cli(&format!("{place} {token}"))));
        commands.push(hub.cli("cluster list"));
        commands[places.len()].env("TOWLINE_CONFIG", &token);
        for output in commands.iter_mut().map(|command| command.run().unwrap()) {
            assert_eq!(output.code, Some(2));
            assert!(
                !output.stderr.contains(&token.split('_').nth(2).unwrap()[..16]),
                "{}",
                output.stderr
            );
        }
    }
    Ok(())
}

fn an_empty_variable_is_unset_unless_that_would_allow_more(_: &World) -> Result<()> {
    let agent = |variable| {
        command(binary())
            .args(["agent", "--kubeconfig", "/dev/null", "--data-dir", "/dev/null"])
            .env(variable, "")
            .run()
    };
    for variable in
        ["TOWLINE_OUTER_CA", "TOWLINE_HUB", "TOWLINE_SECRET", "TOWLINE_NO_ADMIN_BINDING"]
    {
        assert_fails(&agent(variable)?, 2, "it is empty or not a kubeconfig");
    }
    assert_fails(&agent("TOWLINE_ALLOW_GROUPS")?, 2, "unset TOWLINE_ALLOW_GROUPS");
    Ok(())
}

fn a_lost_ca_or_database_stops_the_start_and_is_not_replaced(_: &World) -> Result<()> {
    let mut hub = Hub::start(binary(), &[])?;
    fs::rename(hub.file("towline.db"), hub.file("moved"))?;
    assert_says(&hub.restart(&[]).unwrap_err().to_string(), "towline.db is missing");
    fs::rename(hub.file("moved"), hub.file("towline.db"))?;
    fs::remove_file(hub.file("ca.crt"))?;
    let key = fs::read(hub.file("ca.key"))?;
    assert_says(&hub.restart(&[]).unwrap_err().to_string(), "restore it from a backup");
    assert_eq!(fs::read(hub.file("ca.key"))?, key);
    Ok(())
}

fn bad_input_gets_one_sentence_and_its_exit_code(_: &World) -> Result<()> {
    let mut hub = Hub::start(binary(), &[])?;
    hub.add("one")?;
    let data = hub.file("").display().to_string();
    let other = hub.file("../other").display().to_string();
    for (arguments, code, sentence) in [
        ("cluster add Bad_Name", 2, "\"Bad_Name\" is not a valid cluster name"),
        ("cluster add two --label a=1 --label a=2", 2, "the label a is given twice"),
        ("cluster add two --ttl 31d", 2, "a join token lasts from 1s to 30d"),
        (
            "cluster add one",
            1,
            "cluster \"one\" exists; for a new join token, run: towline cluster token one",
        ),
        ("cluster remove two", 1, "there is no cluster \"two\""),
        ("kubeconfig two", 1, "there is no cluster \"two\""),
        (
            "cluster wait one --timeout 100ms",
            3,
            "timed out after 100ms: cluster \"one\" has had no agent since it was added",
        ),
        (
            &format!("hub --data-dir {other} --listen 127.0.0.1:{}", hub.port),
            1,
            "another program is using that port",
        ),
        (
            &format!("hub --data-dir {data} --listen 127.0.0.1:0"),
            2,
            "another towline process is using it",
        ),
        (
            &format!("hub --data-dir {other} --listen 127.0.0.1:0 --url http://hub"),
            2,
            "is not a valid hub URL",
        ),
    ] {
        assert_fails(&hub.cli(arguments).run()?, code, sentence);
    }
    hub.process.kill();
    assert_fails(&hub.cli("cluster list").run()?, 4, "cannot reach the hub at https://127.0.0.1:");
    Ok(())
}

fn a_missing_or_wrong_credential_is_401(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let join = hub.add("one")?;
    let http = hub.http()?;
    let token = hub.admin_token()?;
    let wrong_secret = format!("{}{}", &token[..21], "0".repeat(64));
    let cookie = http.with(&format!("Cookie: token={token}; Authorization=Bearer {token}"));
    for client in [
        http.clone(),
        http.bearer("nonsense"),
        http.bearer(&wrong_secret),
        http.bearer(&join),
        cookie,
    ] {
        for path in ["/clusters/one/api", "/clusters/none/api", "/api", "/towline/v1/clusters"] {
            assert_eq!(client.get(path)?.refusal()?.0, 401, "{path}");
        }
    }
    let brief = http.bearer(&hub.kube_env("one --ttl 1s")?.token()?);
    eventually("the token expires", || {
        let (code, message) = brief.get("/api")?.refusal()?;
        anyhow::ensure!(code == 401 && message.starts_with("the token expired at 20"), "{message}");
        Ok(())
    })?;
    assert_eq!(http.get("/towline/readyz")?.status, 200);
    Ok(())
}

fn only_the_administrator_learns_which_clusters_exist(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    hub.add("one")?;
    assert_eq!(hub.admin_http()?.get("/clusters/two/api")?.refusal()?.0, 403);
    let named = hub.kube_env("one --group ci")?.token()?;
    assert_eq!(hub.http()?.bearer(&named).get("/clusters/two/api")?.refusal()?.0, 400);

    let stranger = hub.http()?.bearer(named.strip_prefix("one:").unwrap());
    let before = stranger.get("/clusters/two/api")?.refusal()?;
    hub.add("two")?;
    assert_eq!(stranger.get("/clusters/two/api")?.refusal()?, before);
    assert_eq!((before.0, stranger.get("/clusters/one/api")?.status), (403, 503));
    Ok(())
}

fn a_kubeconfigs_token_cannot_manage_the_hub(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    hub.add("one")?;
    let token = hub.kube_env("")?.token()?;
    let labelling = hub
        .cli("cluster add two --label env=prod")
        .env("TOWLINE_TOKEN", &token["one:".len()..])
        .run()?;
    assert_fails(&labelling, 4, "needs the hub's administrator role");
    assert!(hub.cluster("two").is_err());
    Ok(())
}

fn headers_bodies_and_handshakes_have_limits(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let mut silent = std::net::TcpStream::connect(("127.0.0.1", hub.port))?;
    let http = hub.admin_http()?;
    let padded =
        |bytes| http.with(&format!("X-Pad: {}", "x".repeat(bytes))).get("/towline/v1/clusters");
    assert_eq!((padded(63 << 10)?.status, padded(64 << 10)?.status), (200, 431));
    let announced = http.with(&format!("Content-Length: {}", (64 << 10) + 1));
    assert_eq!(announced.send("POST", "/towline/v1/clusters", "")?.refusal()?.0, 413);
    let misspelt =
        http.send("POST", "/towline/v1/clusters", r#"{"name": "a", "ttl": "1h", "lables": {}}"#)?;
    assert_says(&misspelt.refusal()?.1, "unknown field `lables`");

    silent.set_read_timeout(Some(std::time::Duration::from_secs(100)))?;
    assert_eq!(silent.read(&mut [0])?, 0, "a connection that says nothing is closed");
    Ok(())
}

/// Asserts that kubectl trusts the hub. Only a client that completes TLS is told that there is no agent.
fn assert_kubectl_trusts(hub: &Hub) -> Result<()> {
    assert_says(
        &hub.kube_env("one")?.kubectl("get --raw /api/v1").run()?.stderr,
        "has had no agent",
    );
    Ok(())
}

fn a_given_certificate_is_served_and_reloaded(_: &World) -> Result<()> {
    let first = ServerCertificate::new("127.0.0.1")?;
    let second = ServerCertificate::new("127.0.0.1")?;
    let certificate = first.certificate();
    let key = first.key();
    let hub = Hub::start(
        binary(),
        &["--tls-cert", certificate.to_str().unwrap(), "--tls-key", key.to_str().unwrap()],
    )?;
    hub.add("one")?;
    let serves = |tls: &ServerCertificate| Http::new(hub.port, &tls.ca())?.get("/towline/readyz");
    assert!(serves(&first).is_ok() && serves(&second).is_err());
    assert_kubectl_trusts(&hub)?;

    fs::copy(second.certificate(), &certificate)?;
    hub.logs("the key does not belong to the certificate")?;
    assert!(serves(&first).is_ok(), "half a change is no change");
    fs::copy(second.key(), &key)?;
    eventually("the new certificate is served", || serves(&second))?;

    let misnamed = ServerCertificate::new("elsewhere.test")?;
    fs::copy(misnamed.key(), &key)?;
    fs::copy(misnamed.certificate(), &certificate)?;
    hub.logs("it is not for 127.0.0.1, the host of --url; still serving the earlier certificate")?;
    assert_kubectl_trusts(&hub)
}

fn a_self_signed_certificate_from_openssl_works(_: &World) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout both.pem -out both.pem -subj /CN=hub -addext subjectAltName=IP:127.0.0.1";
    command("openssl").args(request.split(' ')).current_dir(&dir).ok()?;
    let both = dir.path().join("both.pem").display().to_string();
    let hub = Hub::start(binary(), &["--tls-cert", &both, "--tls-key", &both])?;
    hub.add("one")?;
    assert_kubectl_trusts(&hub)
}

fn a_kubeconfig_carries_the_load_balancers_ca(_: &World) -> Result<()> {
    let port = free_port()?;
    let balancer = Nginx::in_front_of("127.0.0.1", free_port()?, port)?;
    let url = format!("https://127.0.0.1:{}", balancer.port);
    let ca = balancer.tls.ca();
    let mut hub = Hub::start_on(binary(), port, &["--url", &url])?;
    hub.add("one")?;
    assert_fails(
        &hub.cli("kubeconfig one").run()?,
        4,
        "name its CA with the hub's --outer-ca or in TOWLINE_CA",
    );
    let by_variable = hub.cli("kubeconfig one").env("TOWLINE_CA", &ca).ok()?;

    hub.restart(&["--url", &url, "--outer-ca", ca.to_str().unwrap()])?;
    assert_kubectl_trusts(&hub)?;
    let authority =
        |text: &str| text.lines().find(|line| line.contains("authority-data")).unwrap().to_owned();
    assert_eq!(authority(&hub.cli("kubeconfig one").ok()?), authority(&by_variable));
    Ok(())
}

fn a_config_is_read_however_it_was_saved(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    hub.add("one")?;
    let clean = fs::read_to_string(hub.file("admin.yaml"))?;
    let expected = hub.cluster("one")?;
    let windows = format!("\u{feff}---\n{clean}---\n").replace('\n', "\r\n");
    for saved in
        [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        fs::write(hub.file("admin.yaml"), saved)?;
        assert_eq!(hub.cluster("one")?, expected);
    }
    fs::write(hub.file("admin.yaml"), clean.replace("token:", "tokn:"))?;
    assert_fails(&hub.cli("cluster list").run()?, 2, "unknown field `tokn`");
    Ok(())
}

fn names_that_look_like_other_types_stay_names(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    let names = ["0x1f", "1.0", "1e3", "2026-01-01", "no", "null", "y"];
    names.iter().try_for_each(|name| hub.add(name).map(drop))?;
    assert_eq!(
        hub.kube_env("")?.kubectl("config get-contexts -o name").ok()?.lines().collect::<Vec<_>>(),
        names
    );
    Ok(())
}

fn completions_load_in_a_real_shell(_: &World) -> Result<()> {
    let script = command(binary()).args(["completions", "bash"]).ok()?;
    let typing = "COMP_WORDS=(towline cluster w); COMP_CWORD=2; _towline towline w cluster; echo \"${COMPREPLY[@]}\"";
    assert_eq!(command("bash").run_with(&format!("{script}\n{typing}"))?.ok()?, "wait\n");
    Ok(())
}
