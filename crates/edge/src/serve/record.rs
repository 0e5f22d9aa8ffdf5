//! One request, counted and logged when the last of its response has gone.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use http::{HeaderValue, Method, Request, StatusCode, Uri, Version, header};

use super::connection::Connection;
use super::inspect::{self, Case};
use crate::access_log::Line;
use crate::backend::Endpoint;
use crate::limits::Place;
use crate::table::Site;

/// As nginx logs a client that left before the answer.
const CLIENT_LEFT: u16 = 499;

/// Kept only where there is a log.
struct Asked {
    method: Method,
    uri: Uri,
    version: Version,
    host: Option<HeaderValue>,
    user_agent: Option<HeaderValue>,
}

pub(super) struct Record {
    pub(super) connection: Arc<Connection>,
    pub(super) client: IpAddr,
    pub(super) site: Option<Arc<Site>>,
    pub(super) endpoint: Option<Arc<Endpoint>>,
    pub(super) place: Option<Place>,
    pub(super) id: Option<HeaderValue>,
    pub(super) case: Option<Box<Case>>,
    pub(super) status: Option<StatusCode>,
    /// Why the edge answered by itself, or why the response broke off.
    pub(super) cause: Option<&'static str>,
    pub(super) bytes: u64,
    began: Instant,
    asked: Option<Box<Asked>>,
}

impl Record {
    /// It adds the target as the client spelt it to the request's extensions, if that was escaped.
    pub(super) fn begin<B>(connection: Arc<Connection>, request: &mut Request<B>) -> Box<Self> {
        let mut activity = connection.activity.lock();
        activity.begin();
        if let Some(raw) = activity.framing.raw_target(request.uri()) {
            request.extensions_mut().insert(raw);
        }
        drop(activity);
        let asked = connection.worker.shared.log.as_ref().map(|_| {
            let [host, user_agent] =
                [header::HOST, header::USER_AGENT].map(|name| request.headers().get(name).cloned());
            Box::new(Asked {
                method: request.method().clone(),
                uri: request.uri().clone(),
                version: request.version(),
                host,
                user_agent,
            })
        });
        let client = connection.peer;
        Box::new(Self {
            connection,
            client,
            site: None,
            endpoint: None,
            place: None,
            id: None,
            case: None,
            status: None,
            cause: None,
            bytes: 0,
            began: Instant::now(),
            asked,
        })
    }

    pub(super) fn answer(&mut self, status: StatusCode) {
        self.status = Some(status);
        self.connection.worker.shared.metrics.time_to_answer(self.began.elapsed());
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.connection.activity.lock().end();
        let mut case = self.case.take();
        if let Some(case) = &mut case {
            case.finish();
            inspect::tell(case, self);
        }
        let (shared, site) = (&self.connection.worker.shared, self.site.as_deref());
        let status = self.status.map_or(CLIENT_LEFT, |status| status.as_u16());
        site.map_or(&shared.metrics.unrouted, |site| &*site.tally).count(status, self.bytes);
        let (Some(log), Some(asked)) = (
            &shared.log,
            self.asked.as_ref().filter(|_| site.is_none_or(|site| site.settings.is_logged)),
        ) else {
            return;
        };
        fn text(value: &Option<HeaderValue>) -> Option<&str> {
            value.as_ref().and_then(|value| value.to_str().ok())
        }
        let line = Line {
            time: jiff::Timestamp::now(),
            client: self.client,
            method: asked.method.as_str(),
            host: asked.uri.host().or(text(&asked.host)),
            path: asked.uri.path(),
            protocol: match asked.version {
                Version::HTTP_2 => "HTTP/2",
                Version::HTTP_10 => "HTTP/1.0",
                _ => "HTTP/1.1",
            },
            tls: self.connection.is_tls,
            status,
            bytes: self.bytes,
            seconds: crate::clock::in_micros(self.began.elapsed()) as f64 / 1e6,
            namespace: site.map(|site| &*site.ingress.namespace),
            ingress: site.map(|site| &*site.ingress.name),
            backend: self.endpoint.as_ref().map(|endpoint| endpoint.target.to_string()),
            request_id: text(&self.id),
            user_agent: text(&asked.user_agent),
            cause: self.cause,
            firewall: case.as_mut().map(|case| case.finish()).filter(|report| !report.is_empty()),
        };
        if !log.write(&line) {
            shared.metrics.lost_lines.inc();
        }
    }
}
