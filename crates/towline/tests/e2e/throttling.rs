//! Tests of the hub's limits for each address, which never count against a valid credential.

use std::io::Read;
use std::net::TcpStream;

use anyhow::{Result, ensure};
use towline_testkit::{Http, Hub, Nginx, eventually, free_port};

use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [idle_connections_make_room_for_a_caller_from_the_same_address],
    Root: [failed_logins_are_counted_for_each_client_of_a_load_balancer],
}

const PATH: &str = "/towline/v1/clusters";

fn idle_connections_make_room_for_a_caller_from_the_same_address(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &["--log-level", "debug"])?;
    let mut known = hub.admin_http()?.get(PATH)?;
    known.skip_rest()?;
    let idle = (0..600).map(|_| TcpStream::connect(("127.0.0.1", hub.port)));
    let mut idle = idle.collect::<Result<Vec<_>, _>>()?;
    hub.logs("its address has too many connections with no credential")?;
    assert_eq!(hub.admin_http()?.get_after(known, PATH)?.status, 200);
    assert_eq!(eventually("a new caller gets in", || hub.admin_http()?.get(PATH))?.status, 200);
    assert_eq!(idle[0].read(&mut [0]).unwrap_or(0), 0);
    Ok(())
}

fn failed_logins_are_counted_for_each_client_of_a_load_balancer(_: &World) -> Result<()> {
    let hub = Hub::start(binary(), &[])?;
    // All of the test's clients share one address, so each client tells nginx the address that it stands for.
    let server = format!(
        "location / {{ proxy_pass https://127.0.0.1:{}; proxy_ssl_protocols TLSv1.3; proxy_set_header X-Forwarded-For $http_client; }}",
        hub.port
    );
    let balancer = Nginx::start("127.0.0.1", free_port()?, "", "", &server)?;
    let plain = Http::new(balancer.port, &balancer.tls.ca())?;
    let ask = |client: &str, token: &str| {
        plain.with(&format!("Client: {client}")).bearer(token).get(PATH)
    };
    let direct = hub.http()?.with("X-Forwarded-For: 192.0.2.1").bearer("wrong");
    let fail_until_throttled = || {
        let mut reply = direct.get(PATH)?;
        let mut failures = 0;
        while reply.status == 401 {
            failures += 1;
            ensure!(failures < 5000, "there is no limit");
            reply.skip_rest()?;
            reply = direct.get_after(reply, PATH)?;
        }
        Ok(failures)
    };
    let failures = fail_until_throttled()?;
    assert!(failures > 300, "{failures}");
    let refusal = eventually("the client is throttled", || {
        // The allowance grows back faster than these tries would use it up.
        fail_until_throttled()?;
        let refusal = ask("192.0.2.1", "wrong")?.refusal()?;
        ensure!(refusal.0 == 429);
        Ok(refusal.1)
    })?;
    assert_says(&refusal, "too many logins have failed from this address");
    assert_eq!(ask("192.0.2.1", &hub.admin_token()?)?.status, 200);
    assert_eq!(ask("192.0.2.2", "wrong")?.status, 401);
    Ok(())
}
