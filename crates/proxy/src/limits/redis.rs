//! The counters in Redis or Valkey, which use the server's clock. Each check is one round trip.

use std::net::IpAddr;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, Script, ScriptInvocation};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::{BanPolicy, LimitScope, Rate, Refused};
use crate::metrics::Metrics;

const CALL_TIMEOUT: Duration = Duration::from_secs(1);
/// After a failure, no request waits for Redis for this long.
const RECONNECT_DELAY: Duration = Duration::from_secs(5);

/// The script that admits a request. Its keys are the ban and each rate, and its arguments are each
/// rate's cost and debt limit. It returns the ban's remaining time in ms, and the wait in µs.
static ADMIT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local ban = redis.call('PTTL', KEYS[1])
        if ban > 0 then return {ban, 0} end
        local time = redis.call('TIME')
        local now, debts, wait = time[1] * 1000000 + time[2], {}, 0
        for i = 2, #KEYS do
          debts[i] = math.max((tonumber(redis.call('GET', KEYS[i])) or 0) - now, 0) + ARGV[2 * i - 3]
          wait = math.max(wait, debts[i] - ARGV[2 * i - 2])
        end
        if wait > 0 then return {0, wait} end
        for i = 2, #KEYS do
          redis.call('SET', KEYS[i], string.format('%.0f', now + debts[i]), 'PX', math.ceil(debts[i] / 1000))
        end
        return {0, 0}",
    )
});

/// The script that counts a bad response. Its keys are the strikes and the ban, and its arguments are
/// the threshold, the window in ms, the ban's length in ms and the site's name.
static STRIKE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local count = redis.call('INCR', KEYS[1])
        if count == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
        if count < tonumber(ARGV[1]) then return 0 end
        redis.call('DEL', KEYS[1])
        redis.call('SET', KEYS[2], ARGV[4], 'PX', ARGV[3])
        return 1",
    )
});

/// The URL of a Redis or Valkey server. It may hold a password, so it has no `Display` or `Debug`.
#[derive(Clone)]
pub struct RedisUrl(pub(super) redis::Client);

impl RedisUrl {
    /// Returns whether the URL contains a password.
    pub fn has_password(&self) -> bool {
        self.0.get_connection_info().redis_settings().password().is_some()
    }
}

/// The text is not a Redis URL. The error does not quote it, since it may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("write it as redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS")]
pub struct InvalidRedisUrl;

impl FromStr for RedisUrl {
    type Err = InvalidRedisUrl;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = text
            .strip_prefix("valkey")
            .map_or_else(|| text.to_owned(), |rest| format!("redis{rest}"));
        redis::Client::open(url).map(Self).map_err(|_| InvalidRedisUrl)
    }
}

enum State {
    Open(MultiplexedConnection),
    ClosedUntil(Instant),
}

pub(super) struct RedisSession {
    url: RedisUrl,
    state: Mutex<State>,
    metrics: Arc<Metrics>,
}

fn key(client: IpAddr, kind: &str, scope: LimitScope) -> String {
    match scope {
        LimitScope::Connections => format!("towline:{client}:{kind}:connections"),
        LimitScope::Named(name) => format!("towline:{client}:{kind}:{name}"),
    }
}

impl RedisSession {
    pub(super) fn new(url: RedisUrl, metrics: Arc<Metrics>) -> Self {
        Self { url, state: Mutex::new(State::ClosedUntil(Instant::now())), metrics }
    }

    fn check_outcome<T>(
        &self,
        outcome: Result<redis::RedisResult<T>, tokio::time::error::Elapsed>,
        state: &mut State,
    ) -> Option<T> {
        let cause = match outcome {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {CALL_TIMEOUT:?}"),
        };
        let earlier =
            std::mem::replace(state, State::ClosedUntil(Instant::now() + RECONNECT_DELAY));
        if !matches!(earlier, State::ClosedUntil(until) if until > Instant::now()) {
            self.metrics.redis_failures.inc();
            tracing::warn!(
                "cannot use Redis, so this replica counts by itself for {RECONNECT_DELAY:?}: {cause}"
            );
        }
        None
    }

    async fn connection(&self) -> Option<MultiplexedConnection> {
        let state = &mut *self.state.lock().await;
        match state {
            State::Open(connection) => Some(connection.clone()),
            State::ClosedUntil(until) if Instant::now() < *until => None,
            State::ClosedUntil(_) => {
                let settings = redis::AsyncConnectionConfig::new().set_response_timeout(None);
                let opening = self.url.0.get_multiplexed_async_connection_with_config(&settings);
                self.check_outcome(timeout(CALL_TIMEOUT, opening).await, state)
                    .inspect(|opened| *state = State::Open(opened.clone()))
            }
        }
    }

    async fn call<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Option<T> {
        let mut connection = self.connection().await?;
        let outcome = timeout(CALL_TIMEOUT, script.invoke_async(&mut connection)).await;
        self.check_outcome(outcome, &mut *self.state.lock().await)
    }

    /// Counts a request, unless it is refused. Returns `None` while Redis is unreachable.
    pub(super) async fn admit(
        &self,
        client: IpAddr,
        bans: Option<LimitScope>,
        scope: LimitScope,
        rates: &[Rate],
    ) -> Option<Result<(), Refused>> {
        let mut script = ADMIT.key(key(client, "ban", bans.unwrap_or(LimitScope::Connections)));
        for rate in rates {
            script
                .key(key(client, &format!("rate{}", rate.window.as_secs()), scope))
                .arg(rate.cost_and_debt_limit());
        }
        Some(match self.call(&script).await? {
            (0, 0) => Ok(()),
            (0, micros) => Err(Refused::TooFast(Duration::from_micros(micros))),
            (millis, _) => Err(Refused::Banned(Duration::from_millis(millis))),
        })
    }

    pub(super) async fn strike(
        &self,
        client: IpAddr,
        scope: LimitScope,
        bans: &BanPolicy,
        site: &str,
    ) -> Option<bool> {
        let mut script = STRIKE.key(key(client, "strikes", scope));
        script.key(key(client, "ban", scope)).arg((
            bans.threshold,
            bans.window.as_millis(),
            bans.time.as_millis(),
            site,
        ));
        self.call(&script).await
    }
}
