//! The audit record of one request while the request lasts. The record holds no body and no credential. From
//! the query it keeps only an exec's container and program.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use http::{HeaderMap, Method, Request, StatusCode};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use towline_api::objects::{App, ServicePort};
use towline_api::request::is_watch_at;
use towline_api::v1::{Actor, AuditOutcome};
use towline_api::{ObjectName, RequestId, RequestInfo, printable, redact_tokens};

use super::AuditLog;
use super::batch::EventLine;
use super::dry_run::{self, OptionsBody};
use crate::inbound::{PendingConnection, split_path};

const PATH_BYTES: usize = 1024;

/// One request's audit event. The event is recorded on drop, so it is kept however the request ends. The
/// default entry records nothing.
#[derive(Default)]
pub(crate) struct AuditEntry {
    event: Option<Box<PendingEvent>>,
    /// The request's connection, if that connection has shown no valid credential yet.
    pub(crate) pending: Option<Arc<PendingConnection>>,
}

#[derive(Clone)]
struct PendingEvent {
    audit: Arc<AuditLog>,
    began: Instant,
    actor: Option<Arc<Actor>>,
    is_unauthorized: bool,
    options_body: Option<OptionsBody>,
    line: EventLine,
}

fn header(headers: &HeaderMap, name: &'static str, limit: usize) -> Option<String> {
    headers.get(name).map(|value| printable(&String::from_utf8_lossy(value.as_bytes()), limit))
}

fn parameter(query: &str, wanted: &str) -> Option<String> {
    let (_, value) = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted)?;
    Some(printable(&redact_tokens(&value), 200))
}

/// Keeps only the command's first word, since people often quote a whole command line by mistake.
pub(crate) fn program(command: &str) -> String {
    printable(command.split([' ', '=']).next().unwrap_or_default(), 200)
}

impl AuditEntry {
    pub(crate) fn begin<B>(
        audit: &Arc<AuditLog>,
        id: RequestId,
        from: IpAddr,
        request: &Request<B>,
    ) -> Self {
        if audit.options.is_none() {
            return Self::default();
        }
        let (cluster, whole) = split_path(request.uri().path());
        let query = request.uri().query();
        // The API server decodes the path first, so `%73ecrets` must not hide from a search.
        let whole = &*percent_decode_str(whole).decode_utf8_lossy();
        let info = RequestInfo::from_path(whole);
        let headers = request.headers();
        let mut path = redact_tokens(info.as_ref().map_or(whole, |info| info.path));
        path.truncate(path.floor_char_boundary(PATH_BYTES));
        let is_in_container = info.as_ref().is_some_and(|info| {
            info.resource == "pods" && matches!(info.subresource, "exec" | "attach")
        });
        let in_container = query.filter(|_| is_in_container);
        let line = EventLine {
            from: Some(from.to_canonical()),
            forwarded_for: header(headers, "x-forwarded-for", 200),
            acting_as: header(headers, "impersonate-user", 512),
            cluster: cluster.map(|name| printable(name, 80)),
            verb: RequestInfo::verb(
                info.as_ref(),
                request.method(),
                is_watch_at(request.method(), whole, query),
            )
            .into(),
            path,
            dry_run: info
                .as_ref()
                .is_some_and(|info| dry_run::is_asked_in_query(request.method(), info, query))
                .then_some(true),
            container: in_container.and_then(|query| parameter(query, "container")),
            program: in_container
                .and_then(|query| parameter(query, "command"))
                .as_deref()
                .map(program),
            ..EventLine::new(Timestamp::now(), id)
        };
        Self::of(Some(Box::new(PendingEvent {
            options_body: info.and_then(|info| OptionsBody::of(request.method(), &info)),
            audit: audit.clone(),
            began: Instant::now(),
            actor: None,
            is_unauthorized: true,
            line,
        })))
    }

    /// Records a change that the hub has made by itself.
    pub(crate) fn record_own_change(
        audit: &Arc<AuditLog>,
        verb: &'static str,
        path: String,
        detail: impl ToString,
    ) {
        let event = audit.options.as_ref().map(|_| PendingEvent {
            audit: audit.clone(),
            began: Instant::now(),
            actor: None,
            is_unauthorized: false,
            options_body: None,
            line: EventLine {
                verb: verb.into(),
                path,
                ..EventLine::new(Timestamp::now(), towline_pki::random())
            },
        });
        let mut entry = Self::of(event.map(Box::new));
        entry.set_detail(detail);
        entry.answered(StatusCode::OK);
    }

    fn of(event: Option<Box<PendingEvent>>) -> Self {
        Self { event, pending: None }
    }

    fn update(&mut self, change: impl FnOnce(&mut EventLine)) {
        if let Some(event) = &mut self.event {
            change(&mut event.line);
        }
    }

    pub(crate) fn set_actor(&mut self, actor: &Arc<Actor>, is_unauthorized: bool) {
        if let Some(pending) = self.pending.take_if(|_| !is_unauthorized) {
            pending.admit();
        }
        if let Some(event) = &mut self.event {
            event.actor = Some(actor.clone());
            event.is_unauthorized = is_unauthorized;
        }
    }

    /// Sets the cluster, unless the path has already named one.
    pub(crate) fn set_cluster(&mut self, name: &str) {
        self.update(|line| _ = line.cluster.get_or_insert_with(|| printable(name, 80)));
    }

    pub(crate) fn set_verb(&mut self, verb: &'static str) {
        self.update(|line| line.verb = verb.into());
    }

    pub(crate) fn set_path(&mut self, path: String) {
        self.update(|line| line.path = path);
    }

    pub(crate) fn set_created(&mut self, name: impl ToString) {
        self.update(|line| line.created = Some(name.to_string()));
    }

    /// Records one of several changes that the request made, at once and under the same request id.
    pub(crate) fn record_change(&self, verb: &'static str, path: String, detail: String) {
        let mut part = Self::of(self.event.clone());
        part.update(|line| {
            line.verb = verb.into();
            line.path = path;
            line.detail = None;
        });
        part.set_detail(detail);
        part.answered(StatusCode::OK);
    }

    /// Leaves the request out of the log.
    pub(crate) fn omit(&mut self) {
        self.event = None;
    }

    pub(crate) fn set_dry_run(&mut self) {
        self.update(|line| line.dry_run = Some(true));
    }

    /// Whether the request's body can make it a dry run, and should be given to [`Self::read_body`].
    pub(crate) fn needs_body(&self) -> bool {
        self.event.as_ref().is_some_and(|event| event.options_body.is_some())
    }

    /// Notes whether the body asks for a dry run. `body` is `None` if it was not read. A deletion that has a
    /// body takes no option from its query.
    pub(crate) fn read_body(&mut self, headers: &HeaderMap, body: Option<&[u8]>) {
        let Some(PendingEvent { options_body: Some(kind), line, .. }) = self.event.as_deref_mut()
        else {
            return;
        };
        line.dry_run = match (body, *kind) {
            (_, OptionsBody::Eviction) if line.dry_run.is_some() => line.dry_run,
            (Some([]), _) => line.dry_run.or(Some(false)),
            _ => body.and_then(|body| kind.asks_for_dry_run(headers, body)),
        };
    }

    /// Makes this the event of a request to an App. The App's own path goes in the detail.
    pub(crate) fn set_app(&mut self, name: &ObjectName, app: &App, method: &Method, path: &str) {
        let ServicePort { namespace, name: service, .. } = &app.service;
        let whole = format!("/api/v1/namespaces/{namespace}/services/{service}/proxy");
        let verb = RequestInfo::verb(RequestInfo::from_path(&whole).as_ref(), method, false);
        self.update(|line| {
            *line = EventLine {
                from: line.from,
                forwarded_for: line.forwarded_for.take(),
                cluster: Some(app.cluster.to_string()),
                verb: verb.into(),
                path: whole,
                detail: Some(format!("app {name}: {}", printable(path, 300))),
                ..EventLine::new(Timestamp::now(), line.id)
            }
        });
    }

    /// Adds a phrase to the detail.
    pub(crate) fn add_detail(&mut self, phrase: impl ToString) {
        let phrase = printable(&phrase.to_string(), 1000);
        self.update(|line| {
            line.detail = Some(
                line.detail.take().map_or(phrase.clone(), |earlier| format!("{earlier}; {phrase}")),
            );
        });
    }

    pub(crate) fn set_exit_code(&mut self, code: Option<i32>) {
        self.update(|line| line.exit_code = code);
    }

    /// Sets the detail unless the event has one: a change was made even if its response then fails.
    pub(crate) fn set_detail(&mut self, detail: impl ToString) {
        self.update(|line| {
            _ = line.detail.get_or_insert_with(|| printable(&detail.to_string(), 4000))
        });
    }

    pub(crate) fn answered(&mut self, code: StatusCode) {
        self.update(|line| line.code = Some(code.as_u16()));
    }

    /// Marks the request as failed, because its response broke off.
    pub(crate) fn cut(&mut self, why: impl ToString) {
        self.update(|line| line.outcome = Some(AuditOutcome::Failed));
        self.set_detail(why);
    }

    /// Turns this entry into the event for an upgrade's start, and returns the entry for the upgrade's end.
    pub(crate) fn split(&mut self) -> Self {
        self.answered(StatusCode::SWITCHING_PROTOCOLS);
        let end = Self::of(self.event.clone());
        self.update(|line| line.outcome = Some(AuditOutcome::Open));
        end
    }
}

impl Drop for AuditEntry {
    fn drop(&mut self) {
        let Some(event) = &mut self.event else { return };
        event.line.took_micros =
            u64::try_from(event.began.elapsed().as_micros()).unwrap_or(u64::MAX);
        if event.audit.queue.lock().add(
            event.is_unauthorized,
            event.actor.as_ref(),
            &mut event.line,
        ) {
            event.audit.has_batch.notify_one();
        }
    }
}
