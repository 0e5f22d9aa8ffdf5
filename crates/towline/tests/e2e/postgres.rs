//! Tests of the hub's connection to PostgreSQL: compared with psql, through PgBouncer, and with a standby.

use anyhow::{Result, ensure};
use towline_testkit::{
    FaultProxy, Hub, PgBouncer, Postgres, Run, ServerCertificate, eventually, free_port, scratch,
};

use crate::access::assert_fails;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [
        tls_is_checked_as_psql_checks_it,
        writes_return_once_the_address_leads_to_a_primary,
        among_several_hosts_the_primary_is_found,
    ],
    Root: [replicas_work_through_a_stock_pgbouncer],
}

/// Returns `url` with the server's address replaced by one loopback address for each of `ports`.
fn at_ports(url: &str, server: &Postgres, ports: &[u16]) -> String {
    let hosts = Vec::from_iter(ports.iter().map(|port| format!("127.0.0.1:{port}")));
    url.replace(&format!("127.0.0.1:{}", server.port), &hosts.join(","))
}

fn tls_is_checked_as_psql_checks_it(world: &World) -> Result<()> {
    let server = world.postgres()?;
    let stranger = ServerCertificate::new("127.0.0.1")?;
    let database = server.database()?;
    let mut refusals = 0;
    let roots = [None, Some(server.tls.ca()), Some(stranger.ca())];
    // The server's certificate is valid for the address, and not for the name.
    for host in ["127.0.0.1", "localhost"] {
        for mode in ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"] {
            for root in &roots {
                let root = root.as_ref().map(|path| format!("&sslrootcert={}", path.display()));
                let url = format!(
                    "{}?hostaddr=127.0.0.1&sslmode={mode}{}",
                    database.replace("127.0.0.1", host),
                    root.unwrap_or_default()
                );
                let dir = scratch("hub")?;
                let by_psql = Postgres::psql(&url)?.env("HOME", dir.path()).run_with("SELECT 1")?;
                let by_hub = Hub::start_in(binary(), dir, free_port()?, Some(&url), &[]).map(drop);
                assert_eq!(
                    by_hub.is_ok(),
                    by_psql.code == Some(0),
                    "{url}\n{by_psql:?}\n{by_hub:?}"
                );
                if let Err(refusal) = by_hub {
                    assert_says(&refusal.to_string(), "cannot use postgres://");
                    refusals += 1;
                }
            }
        }
    }
    assert_eq!(refusals, 11);
    Ok(())
}

fn replicas_work_through_a_stock_pgbouncer(world: &World) -> Result<()> {
    let server = world.postgres()?;
    for mode in ["session", "transaction"] {
        let bouncer = PgBouncer::in_front_of(server, mode)?;
        let url = at_ports(&server.database()?, server, &[bouncer.port]);
        let hubs = [Hub::replica(binary(), &url, &[])?, Hub::replica(binary(), &url, &[])?];
        let _agent = hubs[0].connect("one", world.kubeconfig()?, &["--hub", &hubs[0].url()])?;
        let adding = (0..20).map(|number| {
            let body = format!(r#"{{"name": "site-{number}", "ttl": "1h"}}"#);
            hubs[number % 2].admin_http()?.start_request("POST", "/towline/v1/clusters", &body)
        });
        for sent in adding.collect::<Result<Vec<_>>>()? {
            assert_eq!(sent.reply()?.status, 201);
        }
        assert_eq!(hubs[1].admin_http()?.get("/clusters/one/api")?.status, 200);
        assert_says(&hubs[1].cli("audit --writes").ok()?, "site-19");
        assert!(
            hubs.iter().all(|hub| !hub.process.log().contains("cannot")),
            "{}",
            hubs[0].process.log()
        );
    }
    Ok(())
}

fn writes_return_once_the_address_leads_to_a_primary(_: &World) -> Result<()> {
    let primary = Postgres::start()?;
    let proxy = FaultProxy::to(&[primary.port])?;
    let url = at_ports(&primary.database()?, &primary, &[proxy.port]);
    let hub = Hub::replica(binary(), &url, &["--database-outage", "5s"])?;
    let standby = primary.standby()?;
    let readiness_becomes = |expected: u16| {
        eventually("the readiness follows", || {
            ensure!(hub.http()?.get("/towline/readyz")?.status == expected);
            Ok(())
        })
    };

    proxy.set_targets(&[standby.port]);
    proxy.cut();
    readiness_becomes(503)?;
    assert_fails(hub.cli("cluster add early").run()?, 4, "database");
    // No connection is cut this time, as when a DNS name moves to another address.
    proxy.set_targets(&[primary.port]);
    readiness_becomes(200)?;
    hub.add("late").map(drop)
}

fn among_several_hosts_the_primary_is_found(_: &World) -> Result<()> {
    let mut primary = Postgres::start()?;
    let database = primary.database()?;
    let standby = primary.standby()?;
    let hub =
        Hub::replica(binary(), &at_ports(&database, &primary, &[standby.port, primary.port]), &[])?;
    hub.add("early")?;
    eventually("the standby has caught up", || {
        let mut psql = Postgres::psql(&at_ports(&database, &primary, &[standby.port]))?;
        ensure!(psql.run_with("SELECT name FROM clusters")?.ok()?.contains("early"));
        Ok(())
    })?;
    primary.stop()?;
    standby.promote()?;
    eventually("writes go to the new primary", || hub.add("late"))?;
    hub.cluster("early").map(drop)
}
