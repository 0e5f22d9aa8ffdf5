//! Tests of the contract with extensions, in which the test plays the extensions.

use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Http, Netns, Run, SingleNodeCluster, eventually};

use super::{object, plane, reachable_hub, reaches, step};
use crate::access::apply;
use crate::{World, assert_says};

suite! {
    Root: [a_flow_waits_for_extensions_and_hands_addresses_on],
}

struct Extension {
    http: Http,
    path: String,
}

/// Runs `work` while a fake extension for each of `names` reports every order as done, with `address`.
pub(super) fn with_fake_extensions<T>(
    http: &Http,
    names: &[&str],
    address: &str,
    work: impl FnOnce() -> T,
) -> T {
    let (running, ended) = std::sync::mpsc::sync_channel::<()>(0);
    let ended = std::sync::Mutex::new(ended);
    std::thread::scope(|scope| {
        for name in names {
            let extension = Extension::new(http, name);
            let ended = &ended;
            scope.spawn(move || {
                let mut done = Vec::new();
                while ended.lock().unwrap().recv_timeout(Duration::from_millis(20)) == Err(RecvTimeoutError::Timeout) {
                    if let Ok(Value::Array(orders)) = extension.report(&json!({"orders": done})) {
                        let outcome = |order: &Value| json!({"id": order["id"], "revision": order["revision"], "state": "done", "addresses": [address]});
                        done = orders.iter().map(outcome).collect();
                    }
                }
            });
        }
        let _running = running;
        work()
    })
}

impl Extension {
    fn new(http: &Http, name: &str) -> Self {
        Self {
            http: http.with("Content-Type: application/json"),
            path: format!("/towline/v1/extensions/{name}/report"),
        }
    }

    /// Sends a report, and returns the extension's orders.
    fn report(&self, report: &Value) -> Result<Value> {
        let mut reply = self.http.send("POST", &self.path, &report.to_string())?;
        let text = reply.text()?;
        ensure!(reply.status == 200, "{}: {text}", reply.status);
        Ok(serde_json::from_str(&text)?)
    }

    fn next_order(&self, wanted: &str) -> Result<Value> {
        eventually("it has an order", || {
            let orders = self.report(&json!({}))?;
            orders.get(0).cloned().filter(|order| order["wanted"] == wanted).context("it has none")
        })
    }

    fn answer(&self, order: &Value, mut outcome: Value) -> Result<()> {
        ["id", "revision"].into_iter().for_each(|field| outcome[field] = order[field].clone());
        // The hub replies only when there is a new order, and this function does not wait for that.
        let sent = self.http.start_request(
            "POST",
            &self.path,
            &json!({"orders": [outcome]}).to_string(),
        )?;
        std::thread::spawn(move || drop(sent.reply()));
        Ok(())
    }
}

fn a_flow_waits_for_extensions_and_hands_addresses_on(_: &World) -> Result<()> {
    let inside = Netns::new()?;
    inside.shell(&format!(
        "ip address add {}/32 dev lo; ip address add 10.202.0.9/32 dev lo",
        SingleNodeCluster::NODE_IP
    ))?;
    inside.enter(|| {
        let hub = reachable_hub()?;
        let extension = |name: &str| {
            let token = hub.cli(&format!("token create --group extension:{name}")).ok()?;
            anyhow::Ok(Extension::new(&hub.http()?.bearer(token.trim()), name))
        };
        let balancer = extension("balancer")?;
let dns = extension("dns")?;
        let spec = json!({"dnsName": "api.dev.test", "extensions": [{"name": "balancer", "config": {"pool": "a"}}, {"name": "dns"}]});
        apply(&hub, &[object("Plane", "dev", spec), object("Extension", "balancer", json!({"provides": "loadBalancer"}))])?.ok()?;
        let waits_for = |expected: &str| {
            eventually(&format!("it says {expected}"), || {
                let message = step(&plane(&hub, "dev")?, "wait for extensions")?["message"].take();
                ensure!(message.as_str().is_some_and(|message| message.contains(expected)), "{message}");
                Ok(())
            })
        };
        waits_for(r#"extension "balancer" has never reported; extension "dns" is not installed"#)?;
        apply(&hub, &[object("Extension", "dns", json!({"provides": "dns"}))])?.ok()?;
        dns.report(&json!({"problem": "no zone"}))?;
        waits_for(r#"extension "dns" is not healthy: no zone"#)?;
        let impostor = Extension::new(&dns.http, "balancer");
        assert_says(&impostor.report(&json!({})).unwrap_err().to_string(), "403");

        let dns_order = std::thread::scope(|scope| {
            let dns_order = scope.spawn(|| dns.next_order("present"));
            let order = balancer.next_order("present")?;
            assert_eq!((&order["config"], &order["addresses"]), (&json!({"pool": "a"}), &json!([SingleNodeCluster::NODE_IP])));
            balancer.answer(&order, json!({"state": "done", "addresses": ["10.202.0.9"]}))?;
            dns_order.join().unwrap()
        })?;
        assert_eq!((&dns_order["addresses"], &dns_order["dnsName"]), (&json!(["10.202.0.9"]), &json!("api.dev.test")));
        dns.answer(&dns_order, json!({"state": "failed", "message": "the name is taken"}))?;
        assert_says(&reaches(&hub, "dev", "failed")?["problem"].to_string(), "the name is taken");

        hub.cli("plane backup dev").ok()?;

        // The flow does not wait for an extension that has been deleted.
        apply(&hub, &[object("Plane", "dev", json!({"extensions": [{"name": "balancer"}]}))])?.ok()?;
        hub.cli("delete extension dns").ok()?;
        let deletion = hub.cli("plane delete dev --yes").start()?;
        balancer.answer(&balancer.next_order("absent")?, json!({"state": "done"}))?;
        deletion.finish()?.ok().map(drop)
    })
}
