//! Tests of what the hub passes to and from a misbehaving cluster. nginx plays the cluster, since no real
//! API server would behave like this.

use anyhow::Result;
use towline_testkit::{Agent, FakeApiServer, Hub, Run, command, eventually};

use crate::{World, assert_says, binary};

suite! {
    Root: [
        a_redirect_never_leaves_its_cluster,
        only_listed_headers_come_back_and_pages_are_sandboxed,
        the_cluster_gets_the_path_as_sent_and_none_of_the_callers_secrets,
        only_a_101_makes_a_tunnel_and_its_connection_is_never_shared,
        a_401_from_behind_the_api_server_passes,
        an_api_server_that_is_down_is_named,
        an_early_answer_reaches_an_uploader_and_a_broken_upload_is_the_callers_fault,
    ],
}

pub(crate) fn linked(locations: &str, hub_flags: &[&str]) -> Result<(FakeApiServer, Hub, Agent)> {
    let api_server = FakeApiServer::start(locations)?;
    let hub = Hub::start(binary(), hub_flags)?;
    let agent = hub.connect("one", &api_server.direct.kubeconfig(), &[])?;
    Ok((api_server, hub, agent))
}

fn a_redirect_never_leaves_its_cluster(_: &World) -> Result<()> {
    let (api_server, hub, _agent) =
        linked("location = /go { add_header Location $http_x_to always; return 300; }", &[])?;
    let http = hub.admin_http()?;
    let go = |to: &str| http.with(&format!("X-To: {to}")).get("/clusters/one/go");
    for inside in
        ["/api?a=b", "api?a=b", &format!("https://127.0.0.1:{}/api?a=b", api_server.nginx.port)]
    {
        assert_eq!(go(inside)?.header("location"), Some("/clusters/one/api?a=b"));
    }
    for outside in [
        "/../two/api",
        "../../towline/v1/tokens",
        "//localhost/",
        &format!("https://127.0.0.1:{}/clusters/two", hub.port),
    ] {
        let reply = go(outside)?;
        assert_eq!(reply.header("location"), None);
        assert_says(&reply.refusal()?.1, "outside its own paths");
    }
    Ok(())
}

fn only_listed_headers_come_back_and_pages_are_sandboxed(_: &World) -> Result<()> {
    let page = "location = /page { default_type text/html; add_header Set-Cookie a=b; add_header Audit-Id 7;
        add_header Access-Control-Allow-Origin *; add_header Content-Security-Policy 'sandbox allow-scripts';
        return 200 '<script></script>'; }";
    let (_api_server, hub, _agent) = linked(page, &[])?;
    let reply = hub.admin_http()?.get("/clusters/one/page")?;
    let mut headers: Vec<_> = reply
        .headers
        .iter()
        .filter(|(name, _)| name != "date" && name != "towline-request-id")
        .map(|(name, value)| format!("{name}: {value}"))
        .collect();
    headers.sort();
    let expected = [
        "audit-id: 7",
        "content-length: 17",
        "content-security-policy: sandbox",
        "content-type: text/html",
        "x-content-type-options: nosniff",
    ];
    assert_eq!(headers, expected);
    Ok(())
}

fn the_cluster_gets_the_path_as_sent_and_none_of_the_callers_secrets(_: &World) -> Result<()> {
    let echo = "location / { return 200 '$request_uri|$http_authorization|$http_cookie|$http_sec_websocket_protocol|$http_x_forwarded_for'; }";
    let (_api_server, hub, agent) = linked(echo, &[])?;
    let http = hub.admin_http()?.with("Cookie: a=b").with("X-Forwarded-For: 192.0.2.1");
    let http =
        http.with("Sec-WebSocket-Protocol: base64url.bearer.authorization.k8s.io.c2VjcmV0, v5");
    let path = "/a//b/../%2F%c3%a9;x?q=a+b%20c&&q";
    let seen = http.get(&format!("/clusters/one{path}"))?.text()?;
    assert_eq!(seen, format!("{path}|Bearer {}||v5|192.0.2.1, 127.0.0.1", FakeApiServer::TOKEN));
    assert!(!(agent.process.log() + &hub.process.log()).contains(FakeApiServer::TOKEN));
    Ok(())
}

fn only_a_101_makes_a_tunnel_and_its_connection_is_never_shared(_: &World) -> Result<()> {
    let locations = "location = /who { return 200 '$connection $http_impersonate_user'; } location = /switch { return 101; }";
    let (_api_server, hub, _agent) = linked(locations, &[])?;
    let http = hub.admin_http()?;
    let pooled = http.get("/clusters/one/who")?.text()?;
    let mut declined = http.websocket().get("/clusters/one/who")?;
    let own = declined.text()?;
    assert_eq!(declined.status, 200);
    assert_ne!(own, pooled);

    // If the caller were joined to the upstream connection, the cluster would answer this request itself.
    assert_eq!(hub.http()?.get_after(declined, "/who")?.refusal()?.0, 401);
    assert_eq!(http.get("/clusters/one/who")?.text()?, pooled);
    assert_says(&http.get("/clusters/one/switch")?.refusal()?.1, "without being asked");
    Ok(())
}

fn a_401_from_behind_the_api_server_passes(_: &World) -> Result<()> {
    let (_api_server, hub, _agent) = linked("location = /pod { return 401 'log in'; }", &[])?;
    let mut reply = hub.admin_http()?.get("/clusters/one/pod")?;
    assert_eq!((reply.status, reply.text()?.as_str()), (401, "log in"));
    Ok(())
}

fn an_api_server_that_is_down_is_named(_: &World) -> Result<()> {
    let (mut api_server, hub, _agent) = linked("", &["--request-wait", "1s"])?;
    api_server.nginx.process.kill();
    let (code, message) = hub.admin_http()?.get("/clusters/one/small")?.refusal()?;
    assert_eq!(code, 502);
    assert_says(
        &message,
        &format!("cannot reach the API server at https://127.0.0.1:{}", api_server.nginx.port),
    );
    let waited = hub.cli("cluster wait one --timeout 0").run()?;
    assert_eq!(waited.code, Some(3));
    assert_says(&waited.stderr, "has an agent, but a request through it failed");
    Ok(())
}

fn an_early_answer_reaches_an_uploader_and_a_broken_upload_is_the_callers_fault(
    _: &World,
) -> Result<()> {
    let sink = "location = /sink { client_max_body_size 0; proxy_pass https://127.0.0.1:$server_port/small; }";
    let (api_server, hub, _agent) = linked(sink, &[])?;
    let file = api_server.nginx.root().join("upload");
    std::fs::write(&file, vec![b'x'; 4 << 20])?;
    let status = |token: &str, path: &str, flags: &str| {
        let mut curl = command("curl");
        curl.args("-s -o /dev/null -w %{http_code} -H Expect: -H @-".split(' '))
            .args(flags.split(' '));
        curl.arg("--cacert").arg(hub.file("ca.crt")).arg("-T").arg(&file);
        curl.arg(format!("{}/clusters/one{path}", hub.url()));
        anyhow::Ok(curl.run_with(&format!("Authorization: Bearer {token}"))?.stdout)
    };
    let token = hub.admin_token()?;
    for version in ["--http1.1", "--http2"].repeat(5) {
        assert_eq!(status(&token, "/small", version)?, "413", "{version}");
        assert_eq!(status("wrong", "/small", version)?, "401", "{version}");
    }

    status(&token, "/sink", "--http1.1 --limit-rate 100k --max-time 1")?;
    let event = eventually("the upload is audited", || {
        let events = hub.cli("audit -o json").ok()?;
        anyhow::ensure!(events.contains("/sink"));
        Ok(events)
    })?;
    assert!(!event.contains("did not answer"), "{event}");
    Ok(())
}
