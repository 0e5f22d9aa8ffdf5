//! What is noted of one request while it lasts. It sees neither body, nor credential, nor the query's values.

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
use crate::address::split_path;

const PATH_BYTES: usize = 1024;

/// It is recorded when it is dropped, so no way for a request to end can leave it out.
/// The default one records nothing.
#[derive(Default)]
pub(crate) struct Entry(Option<Box<Noted>>);

#[derive(Clone)]
struct Noted {
    audit: Arc<Audit>,
    began: Instant,
    actor: Option<Arc<Actor>>,
    is_stranger: bool,
    line: Line,
}

fn header(headers: &HeaderMap, name: &'static str, most: usize) -> Option<String> {
    headers.get(name).map(|value| printable(&String::from_utf8_lossy(value.as_bytes()), most))
}

impl Entry {
    pub(crate) fn begin<B>(
        audit: &Arc<Audit>,
        id: RequestId,
        from: IpAddr,
        request: &Request<B>,
    ) -> Self {
        if audit.options.is_none() {
            return Self(None);
        }
        let ((cluster, whole), query) = (split_path(request.uri().path()), request.uri().query());
        // The API server decodes it first, so `%73ecrets` must not hide from a search.
        let whole = &*percent_decode_str(whole).decode_utf8_lossy();
        let (action, headers) = (Action::of(whole), request.headers());
        let mut path = hide_tokens(action.as_ref().map_or(whole, |action| action.path));
        path.truncate(path.floor_char_boundary(PATH_BYTES));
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
            // Anything else would pass the parameter over, and do what was asked.
            dry_run: action.is_some_and(|action| honours_dry_run(request, &action))
                && query.is_some_and(|query| query.split('&').any(|pair| pair == "dryRun=All")),
            ..Line::new(Timestamp::now(), id)
        };
        Self(Some(Box::new(Noted {
            audit: audit.clone(),
            began: Instant::now(),
            actor: None,
            is_stranger: true,
            line,
        })))
    }

    fn note(&mut self, change: impl FnOnce(&mut Line)) {
        if let Some(noted) = &mut self.0 {
            change(&mut noted.line);
        }
    }

    pub(crate) fn is_from(&mut self, actor: &Arc<Actor>, is_stranger: bool) {
        if let Some(noted) = &mut self.0 {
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
        let mut part = Self(self.0.clone());
        part.note(|line| (line.verb, line.path, line.detail) = (verb.into(), path, None));
        part.set_detail(detail);
        part.answered(StatusCode::OK);
    }

    pub(crate) fn set_dry_run(&mut self) {
        self.note(|line| line.dry_run = true);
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
        let end = Self(self.0.clone());
        self.note(|line| line.outcome = Some(Outcome::Open));
        end
    }
}

/// A deletion with a body takes its options from there.
fn honours_dry_run<B>(request: &Request<B>, action: &Action<'_>) -> bool {
    matches!(request.method().as_str(), "POST" | "PUT" | "PATCH")
        && matches!(action.subresource, "" | "status" | "scale")
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Some(noted) = &mut self.0 else { return };
        noted.line.took_micros =
            u64::try_from(noted.began.elapsed().as_micros()).unwrap_or(u64::MAX);
        if noted.audit.queue.lock().add(noted.is_stranger, noted.actor.as_ref(), &mut noted.line) {
            noted.audit.has_batch.notify_one();
        }
    }
}
