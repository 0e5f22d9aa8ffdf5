//! What is noted of one request while it lasts. It keeps no body and no credential, and of the
//! query only an exec's container and program.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use http::{HeaderMap, Request, StatusCode};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use towline_api::request::is_watch_at;
use towline_api::v1::{Actor, Outcome};
use towline_api::{Action, RequestId, hide_tokens, printable};

use super::Audit;
use super::batch::Line;
use super::dry_run::{self, OptionsBody};
use crate::address::split_path;
use crate::throttle::Newcomer;

const PATH_BYTES: usize = 1024;

/// It is recorded when it is dropped, so no way for a request to end can leave it out.
/// The default one records nothing.
#[derive(Default)]
pub(crate) struct Entry {
    noted: Option<Box<Noted>>,
    /// The connection's place among those that have shown no valid credential yet.
    pub(crate) newcomer: Option<Arc<Newcomer>>,
}

#[derive(Clone)]
struct Noted {
    audit: Arc<Audit>,
    began: Instant,
    actor: Option<Arc<Actor>>,
    is_stranger: bool,
    options_body: Option<OptionsBody>,
    line: Line,
}

fn header(headers: &HeaderMap, name: &'static str, most: usize) -> Option<String> {
    headers.get(name).map(|value| printable(&String::from_utf8_lossy(value.as_bytes()), most))
}

fn parameter(query: &str, wanted: &str) -> Option<String> {
    let (_, value) = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted)?;
    Some(printable(&hide_tokens(&value), 200))
}

/// Keeps the first word alone, since people often quote a whole command line by mistake.
fn program(command: String) -> String {
    command.split([' ', '=']).next().unwrap_or_default().to_owned()
}

impl Entry {
    pub(crate) fn begin<B>(
        audit: &Arc<Audit>,
        id: RequestId,
        from: IpAddr,
        request: &Request<B>,
    ) -> Self {
        if audit.options.is_none() {
            return Self::default();
        }
        let ((cluster, whole), query) = (split_path(request.uri().path()), request.uri().query());
        // The API server decodes it first, so `%73ecrets` must not hide from a search.
        let whole = &*percent_decode_str(whole).decode_utf8_lossy();
        let (action, headers) = (Action::of(whole), request.headers());
        let mut path = hide_tokens(action.as_ref().map_or(whole, |action| action.path));
        path.truncate(path.floor_char_boundary(PATH_BYTES));
        let is_in_container = action.as_ref().is_some_and(|action| {
            action.resource == "pods" && matches!(action.subresource, "exec" | "attach")
        });
        let in_container = query.filter(|_| is_in_container);
        let line = Line {
            from: Some(from.to_canonical()),
            forwarded_for: header(headers, "x-forwarded-for", 200),
            acting_as: header(headers, "impersonate-user", 512),
            cluster: cluster.map(|name| printable(name, 80)),
            verb: Action::verb(
                action.as_ref(),
                request.method(),
                is_watch_at(request.method(), whole, query),
            )
            .into(),
            path,
            dry_run: action
                .as_ref()
                .is_some_and(|action| dry_run::is_asked_in_query(request.method(), action, query))
                .then_some(true),
            container: in_container.and_then(|query| parameter(query, "container")),
            program: in_container.and_then(|query| parameter(query, "command")).map(program),
            ..Line::new(Timestamp::now(), id)
        };
        Self::of(Some(Box::new(Noted {
            options_body: action.and_then(|action| OptionsBody::of(request.method(), &action)),
            audit: audit.clone(),
            began: Instant::now(),
            actor: None,
            is_stranger: true,
            line,
        })))
    }

    fn of(noted: Option<Box<Noted>>) -> Self {
        Self { noted, newcomer: None }
    }

    fn note(&mut self, change: impl FnOnce(&mut Line)) {
        if let Some(noted) = &mut self.noted {
            change(&mut noted.line);
        }
    }

    pub(crate) fn is_from(&mut self, actor: &Arc<Actor>, is_stranger: bool) {
        if let Some(newcomer) = self.newcomer.take_if(|_| !is_stranger) {
            newcomer.admit();
        }
        if let Some(noted) = &mut self.noted {
            (noted.actor, noted.is_stranger) = (Some(actor.clone()), is_stranger);
        }
    }

    /// Unless the path has named one.
    pub(crate) fn set_cluster(&mut self, name: &str) {
        self.note(|line| _ = line.cluster.get_or_insert_with(|| printable(name, 80)));
    }

    pub(crate) fn set_verb(&mut self, verb: &'static str) {
        self.note(|line| line.verb = verb.into());
    }

    pub(crate) fn set_made(&mut self, name: impl ToString) {
        self.note(|line| line.made = Some(name.to_string()));
    }

    /// Records at once, under the same id, one of several changes that the request made.
    pub(crate) fn also(&self, verb: &'static str, path: String, detail: String) {
        let mut part = Self::of(self.noted.clone());
        part.note(|line| (line.verb, line.path, line.detail) = (verb.into(), path, None));
        part.set_detail(detail);
        part.answered(StatusCode::OK);
    }

    pub(crate) fn set_dry_run(&mut self) {
        self.note(|line| line.dry_run = Some(true));
    }

    /// Whether the request's body can make it a dry run, and should be given to [`Self::read_body`].
    pub(crate) fn needs_body(&self) -> bool {
        self.noted.as_ref().is_some_and(|noted| noted.options_body.is_some())
    }

    /// `body` is None if it was not read. A deletion that has a body takes no option from its query.
    pub(crate) fn read_body(&mut self, headers: &HeaderMap, body: Option<&[u8]>) {
        let Some(Noted { options_body: Some(kind), line, .. }) = self.noted.as_deref_mut() else {
            return;
        };
        line.dry_run = match (body, *kind) {
            (_, OptionsBody::Eviction) if line.dry_run.is_some() => line.dry_run,
            (Some([]), _) => line.dry_run.or(Some(false)),
            _ => body.and_then(|body| kind.asks_for_dry_run(headers, body)),
        };
    }

    pub(crate) fn is_of_an_exec(&self) -> bool {
        self.noted.as_ref().is_some_and(|noted| noted.line.program.is_some())
    }

    pub(crate) fn set_exit_code(&mut self, code: Option<i32>) {
        self.note(|line| line.exit_code = code);
    }

    /// The first stays: a change was made even if its answer then fails.
    pub(crate) fn set_detail(&mut self, detail: impl ToString) {
        self.note(|line| {
            _ = line.detail.get_or_insert_with(|| printable(&detail.to_string(), 4000))
        });
    }

    pub(crate) fn answered(&mut self, code: StatusCode) {
        self.note(|line| line.code = Some(code.as_u16()));
    }

    /// Its response broke off.
    pub(crate) fn cut(&mut self, why: impl ToString) {
        self.note(|line| line.outcome = Some(Outcome::Failed));
        self.set_detail(why);
    }

    /// Makes this the record of an upgrade's start, and returns that of its end.
    pub(crate) fn split(&mut self) -> Self {
        self.answered(StatusCode::SWITCHING_PROTOCOLS);
        let end = Self::of(self.noted.clone());
        self.note(|line| line.outcome = Some(Outcome::Open));
        end
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Some(noted) = &mut self.noted else { return };
        noted.line.took_micros =
            u64::try_from(noted.began.elapsed().as_micros()).unwrap_or(u64::MAX);
        if noted.audit.queue.lock().add(noted.is_stranger, noted.actor.as_ref(), &mut noted.line) {
            noted.audit.has_batch.notify_one();
        }
    }
}
