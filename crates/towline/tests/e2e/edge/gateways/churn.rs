//! Routes change under load, and clients notice nothing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{GROUP, listener, to};
use crate::World;
use crate::edge::churn::load;
use crate::edge::{EdgeFixture, HttpResponse};

suite! {
    Conformance: [a_thousand_route_changes_fail_no_request],
}

fn a_thousand_route_changes_fail_no_request(world: &World) -> Result<()> {
    let cluster = &world.gateways()?.cluster;
    EdgeFixture::for_gateways(world, |fixture| {
        let edge = fixture.edge(&[])?;
        fixture.echoes("blue", &["blue"])?;
        fixture.echoes("green", &["green"])?;
        let front = fixture.main_gateway(&edge, json!([listener("HTTP", 80)]))?;
        fixture.apply(&[fixture.route("HTTPRoute", "shop", to("green"))])?;
        front.until("http://shop/", &[], "green")?;

        let api = cluster.http()?.with("Content-Type: application/merge-patch+json");
        let path = format!("/apis/{GROUP}/v1/namespaces/{}/httproutes/shop", fixture.class);
        // Each change is to the route that carries the load, and is live before the next is made.
        let change = |number: usize| {
            let service = ["blue", "green"][number % 2];
            let mut reply =
                api.send("PATCH", &path, &json!({"spec": {"rules": [to(service)]}}).to_string())?;
            ensure!(reply.status == 200, "{}", reply.text()?);
            let asked = Instant::now();
            loop {
                let response = HttpResponse::parse(
                    &front.raw("GET / HTTP/1.1\r\nHost: shop\r\nConnection: close\r\n\r\n")?,
                )?;
                ensure!(
                    response.status == 200 && asked.elapsed() < Duration::from_secs(100),
                    "change {number}: {response:?}"
                );
                if response.by() == service {
                    return Ok(());
                }
            }
        };
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            let loads = [(); 8].map(|()| scope.spawn(|| load(&front, &is_over)));
            let changed = (0..1000).try_for_each(change);
            is_over.store(true, Ordering::Relaxed);
            changed?;
            let count = loads.into_iter().map(|load| load.join().unwrap()).sum::<Result<u32>>()?;
            ensure!(count > 1000, "only {count} requests were sent");
            eprintln!("{count} requests passed the Gateway during 1,000 changes, and none failed");
            Ok(())
        })
    })
}
