//! `towline edge explain`

use anyhow::Result;
use serde_json::{Value, json};
use towline_testkit::{Run, command};

use crate::access::assert_fails;
use crate::{World, assert_says, binary};

suite! {
    Unprivileged: [a_request_is_explained_from_files],
}

const OBJECTS: &str = r#"
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  annotations:
    nginx.ingress.kubernetes.io/whitelist-source-range: 10.0.0.0/8
    nginx.ingress.kubernetes.io/auth-url: http://auth.test/check?key=hunter2
    towline.dev/block-user-agents: ^bot
    nginx.ingress.kubernetes.io/server-snippet: |
      rewrite ^/old/(.*) /new/$1?moved=1 last;
      location = /metrics { return 404; }
spec:
  tls: [{hosts: [shop.test]}]
  rules:
    - host: shop.test
      http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: towline
  listeners: [{name: http, port: 80, protocol: HTTP}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: blog}
spec:
  parentRefs: [{name: main}]
  hostnames: [blog.test]
  rules: [{backendRefs: [{name: blog, port: 8080}]}]
"#;

fn a_request_is_explained_from_files(_: &World) -> Result<()> {
    let explain = |more: &str| {
        command(binary())
            .args(["edge", "explain"])
            .args(more.split(' '))
            .args(["-f", "-"])
            .run_with(OBJECTS)
    };
    let passed = explain("https://shop.test/old/a --client 10.1.1.1")?.stdout;
    for line in [
        "route:   Ingress default/shop\n",
        "step:    snippet: rewrite to /new/a?moved=1\n",
        "step:    the lists of allowed and denied addresses\n",
        "step:    the auth server http://auth.test/check (decided when the request comes)\n",
        "result:  default/web:80 gets /new/a?moved=1 for the host shop.test, if the undecided steps let it pass\n",
    ] {
        assert_says(&passed, line);
    }
    assert_says(&explain("https://shop.test/")?.stdout, "denied addresses (answers 403)\n");
    assert_says(
        &explain("http://shop.test/a")?.stdout,
        "the edge redirects with 308 to https://shop.test/a\n",
    );
    assert_says(&explain("https://shop.test/metrics")?.stdout, "location = /metrics\n");
    assert_says(
        &explain("https://shop.test/ --client 10.1.1.1 -H user-agent:bot")?.stdout,
        "the edge answers 403: this user agent",
    );
    let outcome = |url: &str| {
        Ok::<_, anyhow::Error>(
            serde_json::from_str::<Value>(&explain(&format!("{url} -o json"))?.stdout)?["outcome"]
                .take(),
        )
    };
    assert_eq!(
        outcome("http://blog.test/a")?,
        json!({"backend": {"services": ["default/blog:8080"], "host": "blog.test", "target": "/a"}})
    );
    assert_eq!(outcome("https://none.test/")?["answer"]["status"], 404);
    assert_fails(explain("shop.test/a")?, 2, "must start with http://");
    Ok(())
}
