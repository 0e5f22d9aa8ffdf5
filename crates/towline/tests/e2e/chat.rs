//! A receiver of the hub's webhooks.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use towline_testkit::{Nginx, eventually, free_port};

use crate::gitops::WEBHOOK_SECRET;

/// A server that logs each request to `/hook`, with its body.
pub(crate) struct Chat(pub(crate) Nginx);

impl Chat {
    pub(crate) fn start() -> Result<Self> {
        let port = free_port()?;
        let http = r#"log_format posts escape=json '{"status": $status, "signature": "$http_x_signature", "body": "$request_body"}';"#;
        // nginx reads a body only to pass it on.
        let server = format!(
            "location /hook {{ access_log $root/posts posts; proxy_pass https://127.0.0.1:{port}/answer; proxy_ssl_protocols TLSv1.3; }}
            location /answer {{ if (-e $root/away) {{ return 503; }} return 200; }}"
        );
        Nginx::start("127.0.0.1", port, "", http, &server).map(Self)
    }

    pub(crate) fn notifier(&self) -> Result<Value> {
        let webhook = json!({"url": format!("https://127.0.0.1:{}/hook/hunter2", self.0.port), "secret": WEBHOOK_SECRET});
        Ok(json!({"webhook": webhook, "ca": fs::read_to_string(self.0.tls.ca())?}))
    }

    pub(crate) fn posts(&self) -> Result<Vec<Value>> {
        let all = fs::read_to_string(self.0.root().join("posts"))?
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<Vec<Value>, _>>()?;
        Ok(all.into_iter().filter(|post| post["status"] == 200).collect())
    }

    /// Waits until the events that were taken have these types. One that came twice, with its id, counts once.
    pub(crate) fn until(&self, expected: &[&str]) -> Result<Vec<Value>> {
        eventually("the events have come", || {
            let bodies = self
                .posts()?
                .into_iter()
                .map(|post| serde_json::from_str::<Value>(post["body"].as_str().unwrap()).unwrap());
            let mut events = Vec::from_iter(bodies.map(|mut body| body["event"].take()));
            events.dedup();
            let types = Vec::from_iter(events.iter().map(|event| event["type"].as_str().unwrap()));
            ensure!(types == expected, "{types:?}");
            Ok(events)
        })
    }
}
