//! Keeps out clients that do not behave like a browser.
//!
//! The challenge is served in place of the page that was asked for. It has no path of its own, which
//! another route could own.

mod page;
mod token;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderValue, Response, StatusCode, header};

pub use self::token::ChallengeKey;
use self::token::{Holder, Use};
use super::rate_limit::CountsTowardsBan;
use super::{Exchange, Filter, LocalReply, ResponseContent, Step};
use crate::headers::{cookies, value_of};
use crate::reputation::{Client, List, Purpose};

const ANSWER_COOKIE: &str = "towline_answer";
/// The limit on a request's cookies of one name that are verified.
const MAX_COOKIES: usize = 4;

/// Serves only clients that have a pass, which they get by solving a puzzle.
pub struct Challenge {
    /// The leading zero bits that a puzzle asks for. With zero, it is enough to keep a cookie.
    pub bits: u32,
    /// How long a client has for a puzzle.
    pub solve_time: Duration,
    /// How long a pass lasts.
    pub lifetime: Duration,
    /// Where a client is sent with its new pass, in place of the page that it asked for.
    pub success_path: Option<String>,
    /// A client on one of these lists needs no pass.
    pub exempt: Vec<Arc<List>>,
    /// If this is set, a client needs no pass if it is known to be in another country.
    pub only_countries: Option<Arc<List>>,
}

/// Marks an exchange that the challenge has answered.
#[derive(Clone)]
struct IsChallenged;

/// Plain HTTP cannot replace a `Secure` cookie, so each scheme has its own.
fn pass_cookie(is_https: bool) -> &'static str {
    if is_https { "__Host-towline_pass" } else { "towline_pass" }
}

fn cookie_texts<'a>(exchange: &'a Exchange<'_>, name: &'a str) -> impl Iterator<Item = &'a str> {
    cookies(&exchange.request.head.headers, name).take(MAX_COOKIES).flat_map(str::from_utf8)
}

fn as_holder<T>(
    exchange: &Exchange<'_>,
    key: &ChallengeKey,
    act: impl FnOnce(Holder<'_>) -> T,
) -> T {
    let user_agent = exchange.request.head.headers.get(header::USER_AGENT);
    act(Holder {
        key,
        host: &exchange.info.normalized_name(),
        address: exchange.stream.client,
        user_agent: user_agent.map_or(&[], HeaderValue::as_bytes),
        now: jiff::Timestamp::now().as_second().unsigned_abs(),
    })
}

impl Challenge {
    fn has_pass(&self, exchange: &Exchange<'_>, key: &ChallengeKey) -> bool {
        as_holder(exchange, key, |holder| {
            cookie_texts(exchange, pass_cookie(exchange.info.is_https))
                .any(|pass| holder.verify(Use::Pass, pass, self.lifetime) >= Some(self.bits))
        })
    }

    async fn is_exempt(&self, client: Client<'_>) -> bool {
        if let Some(countries) = &self.only_countries
            && client.country().is_some()
            && client.is_on(countries, Purpose::Refuse).await == Some(false)
        {
            return true;
        }
        client.is_acme_validation() || client.is_on_any(&self.exempt, Purpose::AdmitByTarget).await
    }

    /// Gives the client its pass, and has it repeat its request.
    fn grant(&self, exchange: &Exchange<'_>, holder: Holder<'_>) -> LocalReply {
        let target = exchange.original_target();
        let (status, location) = match &self.success_path {
            Some(path) => (StatusCode::SEE_OTHER, path.clone()),
            // A browser would read the start of such a path as another host.
            None if target.starts_with("//") || target.starts_with("/\\") => {
                (StatusCode::TEMPORARY_REDIRECT, format!("/.{target}"))
            }
            None => (StatusCode::TEMPORARY_REDIRECT, target.to_owned()),
        };
        let is_https = exchange.info.is_https;
        let pass = format!(
            "{}={}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{}",
            pass_cookie(is_https),
            holder.issue(Use::Pass, self.bits),
            self.lifetime.as_secs(),
            if is_https { "; Secure" } else { "" },
        );
        LocalReply::redirect(status, "the client gets a pass as a cookie", location)
            .with(header::SET_COOKIE, value_of(pass))
            .with(header::SET_COOKIE, value_of(format!("{ANSWER_COOKIE}=; Path=/; Max-Age=0")))
    }

    fn reply(&self, exchange: &Exchange<'_>, holder: Holder<'_>) -> LocalReply {
        let metrics = &exchange.worker.shared.metrics;
        let solves = |answer| holder.verify_answer(answer, self.solve_time) >= Some(self.bits);
        if self.bits == 0 || cookie_texts(exchange, ANSWER_COOKIE).any(solves) {
            metrics.passes.inc();
            return self.grant(exchange, holder);
        }
        metrics.challenges.inc();
        let page = page::html(&holder.issue(Use::Puzzle, self.bits));
        LocalReply::with_text(StatusCode::FORBIDDEN, "the client must pass a challenge", page)
    }

    async fn challenge(&self, exchange: &mut Exchange<'_>) -> Result<(), LocalReply> {
        let exemption = self.is_exempt(Client::of(exchange));
        if exemption.await {
            return Ok(());
        }
        let worker = exchange.worker;
        let Some(key) = worker.shared.challenge_key.get().await else {
            let cause = "the edge has no key for its challenge yet";
            return Err(LocalReply::new(StatusCode::SERVICE_UNAVAILABLE, cause));
        };
        if self.has_pass(exchange, &key) {
            return Ok(());
        }
        // An open page whose pass has ended would otherwise get its visitor banned.
        exchange.state.remove::<CountsTowardsBan>();
        exchange.state.insert(IsChallenged);
        Err(as_holder(exchange, &key, |holder| self.reply(exchange, holder)))
    }
}

impl Filter for Challenge {
    fn describe(&self) -> Option<String> {
        Some("the bot challenge".to_owned())
    }

    fn on_request<'a>(&'a self, exchange: &'a mut Exchange<'_>) -> Step<'a> {
        match exchange.worker.shared.challenge_key.current() {
            Some(key) if self.has_pass(exchange, &key) => Step::Continue,
            _ => Step::Wait(Box::pin(self.challenge(exchange))),
        }
    }

    /// Sets the headers that the challenge needs, over any that the route's earlier filters have set.
    fn on_response<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
        response: &mut Response<ResponseContent>,
    ) -> Option<BoxFuture<'a, ()>> {
        exchange.state.get::<IsChallenged>()?;
        let is_page = response.status() == StatusCode::FORBIDDEN;
        // No error page may replace the puzzle.
        response.extensions_mut().insert(crate::reply::OwnContent);
        let headers = response.headers_mut();
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        if is_page {
            let html = HeaderValue::from_static("text/html; charset=utf-8");
            headers.insert(header::CONTENT_TYPE, html);
            headers.insert(header::CONTENT_SECURITY_POLICY, page::POLICY.clone());
        }
        None
    }
}
