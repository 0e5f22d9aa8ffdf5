//! HTTP/3, with aioquic as the client.

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Run, command, programs};

use super::EdgeFixture;
use crate::World;

suite! {
    Root: [a_real_client_is_served_and_guarded_over_http3],
}

fn a_real_client_is_served_and_guarded_over_http3(world: &World) -> Result<()> {
    // The cluster's network namespace has no route out, so the client is fetched first.
    let python = programs::python()?.join("python");
    EdgeFixture::shared(world, |fixture| {
        let edge = fixture.edge(&["--http3"])?;
        fixture.echoes("web", &["web"])?;
        let (_files, ca) = fixture.certificate("tls", "shop.test")?;
        fixture.secret("cas", json!({"ca.crt": std::fs::read_to_string(&ca)?}))?;
        let mut shop = fixture.site("shop.test", &[("max-body-size", "1m")]);
        shop["spec"]["tls"] = json!([{"hosts": ["shop.test"], "secretName": "tls"}]);
        let guarded = [
            fixture.site("denied", &[("deny-from", "127.0.0.1")]),
            fixture.site("mutual", &[("mtls-secret", "cas")]),
        ];
        fixture.serve(&[&edge], &[&[shop], &guarded[..]].concat())?;
        let over_tcp = edge.until("https://shop.test/", &["--cacert", &ca], "web")?;
        assert_eq!(over_tcp.header("alt-svc"), Some(r#"h3=":443"; ma=86400"#));
        assert_eq!(edge.ask("https://mutual/", &["-k"])?.header("alt-svc"), None);

        let ask = |host: &str, requests: Value| {
            let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/edge/http3.py");
            command(&python)
                .args([script, &edge.https.to_string(), host, &ca, &requests.to_string()])
                .ok()
        };
        let requests = json!([
            {"path": "/a?b", "headers": [["cookie", "a=1"], ["cookie", "b=2"]]},
            {"path": "/", "method": "POST", "bytes": 300_000, "headers": [["x-do", "mirror"]]},
            {"path": "/", "method": "HEAD"},
            {"path": "/", "host": "denied"},
            {"path": "/", "host": "mutual"},
            {"path": "/", "method": "POST", "bytes": 10, "headers": [["content-length", "2000000"]]},
            {"path": "/", "method": "POST", "bytes": 10, "headers": [["content-length", "4"]]},
            {"path": "/", "method": "POST", "bytes": 10, "headers": [["content-length", "40"]]},
            {"path": "/", "method": "POST", "bytes": 10, "headers": [["transfer-encoding", "chunked"]]},
        ]);
        let responses: Vec<Value> = serde_json::from_str(&ask("shop.test", requests)?)?;
        let statuses =
            responses.iter().map(|one| one["headers"][":status"].as_str().unwrap_or("reset"));
        assert_eq!(
            Vec::from_iter(statuses),
            ["200", "200", "200", "403", "421", "413", "400", "400", "reset"]
        );
        let seen: Value = serde_json::from_str(responses[0]["body"].as_str().unwrap())?;
        let headers = &seen["headers"];
        assert_eq!(
            [&seen["target"], &headers["host"], &headers["cookie"], &headers["x-forwarded-proto"]],
            ["/a?b", "shop.test", "a=1; b=2", "https"]
        );
        assert!(headers["transfer-encoding"].is_null(), "{headers}");
        assert_eq!(
            [1, 2].map(|number| responses[number]["body"].as_str().unwrap().len()),
            [300_000, 0]
        );
        assert!(ask("mutual", json!([])).is_err());
        Ok(())
    })
}
