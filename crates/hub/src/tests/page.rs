//! The fleet page's routes, and the keys that its script reads.

use serde_json::{Value, json};

use super::fixture::{Reply, TestHub, column};

async fn ask(test: &TestHub, cookie: &str, line: &str, body: Value) -> Reply {
    let line = line.replace(' ', " /towline/page/");
    test.send(&line, &[("towline-page", "1"), ("cookie", cookie)], body).await
}

async fn log_in(test: &TestHub, token: &str) -> String {
    let reply = ask(test, "", "POST session", json!({"token": token})).await;
    reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned()
}

fn keys(view: &Value) -> String {
    let mut keys: Vec<_> = view.as_object().unwrap().keys().map(String::as_str).collect();
    keys.sort_unstable();
    keys.join(" ")
}

#[tokio::test]
async fn each_view_needs_its_role_and_the_pages_own_header() {
    let test = TestHub::start().await;
    let admin = log_in(&test, &test.admin).await;
    let plain = log_in(&test, &test.create_token(json!({})).await).await;
    for (line, expected) in [
        ("GET session", [200, 200, 200]),
        ("GET clusters", [401, 200, 200]),
        ("GET addons", [401, 403, 200]),
        ("GET planes", [401, 403, 200]),
        ("POST audit", [401, 403, 200]),
        ("PUT clusters", [404, 404, 404]),
    ] {
        for (cookie, code) in ["", &plain, &admin].into_iter().zip(expected) {
            assert_eq!(ask(&test, cookie, line, json!({})).await.code, code, "{line}");
        }
    }
    let foreign = test.send("GET /towline/page/clusters", &[("cookie", &admin)], Value::Null).await;
    assert_eq!(foreign.code, 403);
}

#[tokio::test]
async fn the_views_have_the_keys_that_the_script_reads() {
    let test = TestHub::start().await;
    test.add_cluster("a", "test").await;
    test.add_cluster("b", "prod").await;
    let cookie = log_in(&test, &test.admin).await;
    for (line, body, expected) in [
        ("GET session", Value::Null, "failure issuers url user version"),
        ("GET clusters", Value::Null, "counts now offset rows sampleSeconds step total"),
        ("GET addons", Value::Null, "addons isEmpty offset rows sources step total"),
        ("GET planes", Value::Null, "isEmpty now offset rows step total"),
        ("POST audit", json!({}), "events isOff isUnfinished older"),
    ] {
        assert_eq!(keys(&ask(&test, &cookie, line, body).await.ok()), expected);
    }
    let view =
        ask(&test, &cookie, "GET clusters?filter=env%3Dprod&state=new", Value::Null).await.ok();
    assert_eq!(column(&view["rows"], "/cluster/name"), ["b"]);
    assert_eq!(
        keys(&view["rows"][0]),
        "addons cluster kubernetes offersKubeconfig resumes roundTripMs state traffic"
    );
    assert_eq!(
        view["counts"],
        json!({"disconnected": 0, "reconnecting": 0, "connected": 0, "new": 2, "changing": 0, "hibernated": 0})
    );
}
