//! Who may make a plane, and how its object and its cluster go together.

use serde_json::{Value, json};

use super::fixture::{TestHub, column, grant, object};

fn hosted(name: &str) -> Value {
    object("Plane", name, json!({"hosted": {"cluster": "big"}}))
}

async fn hub_with_host() -> TestHub {
    let test = TestHub::start().await;
    test.add_cluster("big", "prod").await;
    test
}

#[tokio::test]
async fn a_plane_is_also_a_cluster_that_only_the_hub_may_enrol_or_remove() {
    let test = hub_with_host().await;
    assert_eq!(test.apply(&[hosted("big")]).await.code, 422);
    test.apply(&[hosted("demo")]).await.ok();
    assert_eq!(column(&test.read("clusters").await, "/name"), ["big", "demo"]);
    assert_eq!(test.read("objects/plane/demo").await["status"]["name"], "demo");
    assert_eq!(
        test.as_admin("POST clusters/demo/join-tokens", json!({"ttl": "1h"})).await.code,
        409
    );
    assert_eq!(test.as_admin("DELETE clusters/demo", Value::Null).await.code, 409);
    assert_eq!(test.as_admin("DELETE clusters/big", Value::Null).await.code, 409);
}

#[tokio::test]
async fn a_deleted_plane_stays_until_its_controller_has_cleaned_up() {
    let test = hub_with_host().await;
    test.apply(&[hosted("demo")]).await.ok();
    test.delete(&["Plane/demo"]).await.ok();
    assert_eq!(test.read("objects/plane/demo").await["status"]["state"], "deleting");
    assert_eq!(test.apply(&[hosted("demo")]).await.code, 422);
    assert_eq!(test.as_admin("POST planes/demo/orders", json!({"type": "wake"})).await.code, 409);
    assert_eq!(test.reach(&test.admin, "demo").await, 503);
}

#[tokio::test]
async fn a_grant_allows_planes_within_its_prefix_and_quota_and_shows_only_those() {
    let test = hub_with_host().await;
    let plane_quota =
        json!({"prefix": "pr-", "quota": 1, "template": {"hosted": {"cluster": "big"}}});
    test.apply(&[grant("previews", "dev", json!({"planes": plane_quota})), hosted("other")])
        .await
        .ok();
    let developer = test.log_in("dev").await;
    for (name, code) in [("main", 403), ("pr-1", 202), ("pr-1", 202), ("pr-2", 403)] {
        assert_eq!(
            test.call(&developer, "POST planes", json!({"name": name})).await.code,
            code,
            "{name}"
        );
    }
    assert_eq!(column(&test.get(&developer, "planes").await.ok(), "/name"), ["pr-1"]);
    assert_eq!(column(&test.get(&developer, "self").await.ok()["clusters"], "/name"), ["pr-1"]);
    assert_eq!(test.get(&developer, "planes/other").await.code, 404);

    test.apply(&[grant("previews", "dev", json!({"role": "viewer"}))]).await.ok();
    assert_eq!(test.reach(&developer, "pr-1").await, 403);
}
