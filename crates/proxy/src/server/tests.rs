//! Serves route tables through loopback sockets.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::{HeaderName, HeaderValue, Method, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Listener, Proxy};
use crate::backend::{Backend, Target};
use crate::filter::Filter;
use crate::filter::direct_response::DirectResponse;
use crate::filter::header_modifier::ResponseHeaders;
use crate::filter::methods::AllowedMethods;
use crate::matcher::{HeaderMatch, PathMatch, QueryMatch, RequestMatch, ValueMatch};
use crate::route::{Route, RouteId};
use crate::table::{Backends, HostRules, RouteTable, Rule, RuleKind, VirtualHost, WeightedBackend};
use crate::worker::ProxyOptions;

/// Starts a backend that answers with its name and the head of the request.
async fn backend(name: &'static str, weight: u32) -> WeightedBackend {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let backend = Arc::new(Backend::of(Target::Address(socket.local_addr().unwrap())));
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = socket.accept().await {
            let mut answer = format!("HTTP/1.0 200 OK\r\nx-backend: {name}\r\n\r\n").into_bytes();
            answer.push(stream.read_u8().await.unwrap());
            while !answer.ends_with(b"\r\n\r\n") {
                answer.push(stream.read_u8().await.unwrap());
            }
            stream.write_all(&answer).await.unwrap();
        }
    });
    WeightedBackend::new(Some(backend), weight)
}

fn any_path() -> RequestMatch {
    PathMatch::Prefix(Arc::default()).into()
}

fn rule(matches: RequestMatch, backends: Vec<WeightedBackend>) -> Rule {
    let route = Route {
        id: RouteId { kind: "Test", namespace: "a".into(), name: "b".into(), gateway: None },
        host: Default::default(),
        upstream: Default::default(),
        protection: Default::default(),
        stats: Arc::default(),
        is_logged: true,
    };
    let backends = Backends { weighted: backends.into(), affinity_cookie: None };
    Rule {
        route: Arc::new(route),
        matches,
        filters: Arc::default(),
        backends,
        kind: RuleKind::Regular,
        script: None,
    }
}

/// Starts a proxy with one listener, on which `rules` serve the host `shop.test`.
async fn serve(rules: Vec<Rule>) -> SocketAddr {
    let rules =
        HostRules { rules: rules.into_iter().map(Arc::new).collect(), ..Default::default() };
    let mut table = RouteTable::default();
    table.insert(
        "shop.test".parse().unwrap(),
        VirtualHost { rules: Arc::new(rules), ..Default::default() },
    );
    let options = ProxyOptions {
        threads: NonZeroU16::MIN,
        max_connections: 1000,
        connections_per_address: None,
        connection_rate: None,
        trusted_proxies: Default::default(),
        proxy_protocol: false,
        redis: None,
        logs_matched_values: false,
    };
    let proxy = Proxy::start(options, Arc::default(), None).unwrap();
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    let listener = Listener::http(socket, Arc::new(ArcSwap::from_pointee(table)));
    tokio::spawn(async move { proxy.serve(listener).await });
    address
}

async fn send(proxy: SocketAddr, line: &str, headers: &str) -> String {
    let mut stream = TcpStream::connect(proxy).await.unwrap();
    let request =
        format!("{line} HTTP/1.1\r\nhost: shop.test\r\nconnection: close\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

fn backend_of(response: &str) -> &str {
    response.lines().find_map(|line| line.strip_prefix("x-backend: ")).unwrap_or(response)
}

#[tokio::test]
async fn the_first_rule_whose_method_headers_and_query_match_serves_a_request() {
    let two = || ValueMatch::Exact(b"2".as_slice().into());
    let headers = [HeaderMatch { name: HeaderName::from_static("version"), value: two() }].into();
    let query = [QueryMatch { name: "version".to_owned(), value: two() }].into();
    let proxy = serve(vec![
        rule(
            RequestMatch { method: Some(Method::DELETE), ..any_path() },
            vec![backend("method", 1).await],
        ),
        rule(RequestMatch { headers, ..any_path() }, vec![backend("header", 1).await]),
        rule(RequestMatch { query, ..any_path() }, vec![backend("query", 1).await]),
        rule(any_path(), vec![backend("rest", 1).await]),
    ])
    .await;
    for (line, headers, expected) in [
        ("DELETE /?version=2", "version: 2\r\n", "method"),
        ("GET /?version=2", "Version: 2\r\n", "header"),
        ("GET /?version=2", "version: 1\r\n", "query"),
        ("GET /?version=1", "", "rest"),
    ] {
        assert_eq!(backend_of(&send(proxy, line, headers).await), expected, "{line} {headers}");
    }
}

#[tokio::test]
async fn backends_share_requests_and_one_of_no_weight_gets_none() {
    let backends = vec![backend("idle", 0).await, backend("a", 1).await, backend("b", 1).await];
    let proxy = serve(vec![rule(any_path(), backends)]).await;
    let mut seen = std::collections::BTreeSet::new();
    for _ in 0..60 {
        seen.insert(backend_of(&send(proxy, "GET /", "").await).to_owned());
    }
    assert_eq!(Vec::from_iter(seen), ["a", "b"]);
}

#[tokio::test]
async fn request_steps_stop_at_the_first_reply_and_every_response_step_runs() {
    let mark = (HeaderName::from_static("x-mark"), Some(HeaderValue::from_static("1")));
    let filters: [Arc<dyn Filter>; 3] = [
        Arc::new(AllowedMethods(vec![Method::GET])),
        Arc::new(DirectResponse { status: StatusCode::GONE, cause: "it is gone" }),
        Arc::new(ResponseHeaders(vec![mark])),
    ];
    let proxy = serve(vec![Rule { filters: filters.into(), ..rule(any_path(), Vec::new()) }]).await;
    for (line, status) in [("DELETE /", "HTTP/1.1 405"), ("GET /", "HTTP/1.1 410")] {
        let response = send(proxy, line, "").await;
        assert!(response.starts_with(status) && response.contains("x-mark: 1"), "{response}");
    }
}

#[tokio::test]
async fn a_rule_with_no_filters_still_drops_what_a_client_must_not_say() {
    let proxy = serve(vec![rule(any_path(), vec![backend("a", 1).await])]).await;
    let response = send(proxy, "GET /", "x-forwarded-for: 192.0.2.1\r\nx-own: 1\r\n").await;
    assert!(response.contains("x-own: 1") && !response.contains("192.0.2.1"), "{response}");
}
