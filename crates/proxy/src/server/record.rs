//! The record of one request, which is counted and logged when its response has ended.

use std::sync::Arc;
use std::time::Instant;

use http::{HeaderValue, Method, Request, StatusCode, Uri, Version, header};

use super::connection::Connection;
use crate::access_log::{AccessLogLine, LoggedRoute};
use crate::exchange::StreamInfo;
use crate::table::Rule;

/// The status that is logged if the client leaves before the response, as in nginx.
const CLIENT_LEFT: u16 = 499;

/// The parts of a request that the access log needs. They are kept only if there is a log.
struct LoggedRequest {
    method: Method,
    uri: Uri,
    version: Version,
    host: Option<HeaderValue>,
    user_agent: Option<HeaderValue>,
}

pub(super) struct RequestRecord {
    pub(super) connection: Arc<Connection>,
    pub(super) rule: Option<Arc<Rule>>,
    pub(super) stream: StreamInfo,
    pub(super) status: Option<StatusCode>,
    /// Why the edge answered by itself, or why the response broke off.
    pub(super) cause: Option<&'static str>,
    pub(super) bytes: u64,
    began: Instant,
    logged: Option<Box<LoggedRequest>>,
}

impl RequestRecord {
    /// Starts the record. If the target was escaped, the original is added to the request's extensions.
    pub(super) fn begin<B>(connection: Arc<Connection>, request: &mut Request<B>) -> Box<Self> {
        let mut activity = connection.activity.lock();
        activity.begin();
        if let Some(raw) = activity.framing.raw_target(request.uri()) {
            request.extensions_mut().insert(raw);
        }
        drop(activity);
        let logged = connection.worker.shared.log.as_ref().map(|_| {
            let [host, user_agent] =
                [header::HOST, header::USER_AGENT].map(|name| request.headers().get(name).cloned());
            Box::new(LoggedRequest {
                method: request.method().clone(),
                uri: request.uri().clone(),
                version: request.version(),
                host,
                user_agent,
            })
        });
        let client = connection.downstream.peer;
        Box::new(Self {
            connection,
            rule: None,
            stream: StreamInfo {
                client,
                id: None,
                endpoint: None,
                permit: None,
                span: None,
                firewall: None,
            },
            status: None,
            cause: None,
            bytes: 0,
            began: Instant::now(),
            logged,
        })
    }

    pub(super) fn answer(&mut self, status: StatusCode) {
        self.status = Some(status);
        self.connection.worker.shared.metrics.time_to_answer(self.began.elapsed());
    }
}

impl Drop for RequestRecord {
    fn drop(&mut self) {
        self.connection.activity.lock().end();
        let shared = &self.connection.worker.shared;
        let route = self.rule.as_ref().map(|rule| &*rule.route);
        let StreamInfo { client, id, endpoint, firewall, .. } = &mut self.stream;
        if let Some((firewall, route)) = firewall.as_mut().zip(route) {
            firewall.finish();
            firewall.log(&shared.inspectors, &shared.metrics, &route.id, *client, id.as_ref());
        }
        let status = self.status.map_or(CLIENT_LEFT, |status| status.as_u16());
        route.map_or(&shared.metrics.unrouted, |route| &*route.stats).count(status, self.bytes);
        let Some(log) = &shared.log else { return };
        let is_logged = route.is_none_or(|route| route.is_logged);
        let Some(logged) = self.logged.as_ref().filter(|_| is_logged) else { return };
        fn text(value: &Option<HeaderValue>) -> Option<&str> {
            value.as_ref().and_then(|value| value.to_str().ok())
        }
        let line = AccessLogLine {
            time: jiff::Timestamp::now(),
            client: *client,
            method: logged.method.as_str(),
            host: logged.uri.host().or(text(&logged.host)),
            path: logged.uri.path(),
            protocol: match logged.version {
                Version::HTTP_2 => "HTTP/2",
                Version::HTTP_10 => "HTTP/1.0",
                _ => "HTTP/1.1",
            },
            tls: self.connection.downstream.is_tls,
            status,
            bytes: self.bytes,
            seconds: crate::clock::in_micros(self.began.elapsed()) as f64 / 1e6,
            route: LoggedRoute::of(route.map(|route| &route.id)),
            backend: endpoint.as_ref().map(|endpoint| endpoint.target.to_string()),
            request_id: text(id),
            user_agent: text(&logged.user_agent),
            cause: self.cause,
            firewall: firewall
                .as_ref()
                .map(|firewall| &firewall.report)
                .filter(|report| !report.is_empty()),
        };
        if !log.write(&line) {
            shared.metrics.lost_lines.inc();
        }
    }
}
