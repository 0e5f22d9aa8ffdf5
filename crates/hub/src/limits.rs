//! The hub's fixed limits. `docs/reference/limits.md` lists them with the ones that flags set.

use std::time::Duration;

use towline_api::Period;

/// The time from accepting a connection until its first request's headers must have arrived.
pub(crate) const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// The idle timeout. It is longer than a typical load balancer's or Go client's, so that they close first.
pub(crate) const IDLE_CONNECTION: Duration = Duration::from_secs(120);
pub(crate) const CONNECTIONS: u32 = 50_000;
/// The most connections from one address that have shown no valid credential yet. This is less than
/// [`AGENT_HANDSHAKES`], so that one address cannot take every handshake slot.
pub(crate) const PENDING_CONNECTIONS_PER_ADDRESS: usize = 512;
/// At that limit, a connection of this age is evicted to make room for a new one.
pub(crate) const PENDING_CONNECTION_GRACE: Duration = Duration::from_secs(2);
/// The debt that one failed login adds. With [`FAILURE_DEBT`], it lets a client fail 300 times at once, and
/// then five times a second.
pub(crate) const FAILURE_COST: Duration = Duration::from_millis(200);
pub(crate) const FAILURE_DEBT: Duration = Duration::from_secs(60);
/// All clients behind one address may together fail this many times as often.
pub(crate) const CLIENTS_PER_PROXY: u32 = 50;
pub(crate) const FAILING_ORIGINS: usize = 100_000;
pub(crate) const HEADER_BYTES: u32 = 64 << 10;
pub(crate) const STREAMS_PER_CONNECTION: u32 = 250;
/// The most bytes of one HTTP/2 upload that may wait in the hub.
pub(crate) const UPLOAD_WINDOW: u32 = 256 << 10;
/// The most bytes of one response that may wait between its link's budget and the caller's socket.
pub(crate) const SEND_BUFFER_BYTES: usize = 128 << 10;

/// The largest body of a request to the hub's own API.
pub(crate) const BODY_BYTES: usize = 64 << 10;
/// How long a caller may take to send that body.
pub(crate) const BODY_TIME: Duration = Duration::from_secs(10);

/// The time from an agent's WebSocket request until its link must be up.
pub(crate) const AGENT_HANDSHAKE: Duration = Duration::from_secs(10);
/// The most agent handshakes at once.
pub(crate) const AGENT_HANDSHAKES: usize = 1024;
/// How long requests wait for a cut link before any other link takes its place.
pub(crate) const CUT_GRACE: Duration = Duration::from_secs(2);
pub(crate) const LINKS_PER_CLUSTER: usize = 8;
pub(crate) const PROBE_TIME: Duration = Duration::from_secs(12);

/// The most downloads of the hub's binary at once. Downloads need no credential.
pub(crate) const DOWNLOADS: u32 = 256;
/// The most path tests at once. Path tests need no credential.
pub(crate) const PATH_TESTS: u32 = 256;
/// The most page logins that may wait on an OIDC provider at once.
pub(crate) const LOGINS: u32 = 32;

pub(crate) const CLUSTERS: usize = 100_000;
pub(crate) const TOKENS: usize = 100_000;
pub(crate) const SESSIONS: usize = 50_000;
/// The most sessions of one user. All jobs on one branch of a project count as one user.
pub(crate) const SESSIONS_PER_USER: usize = 5000;
/// The most ID tokens that are cached as verified. Idle tokens are dropped to make room.
pub(crate) const ID_TOKENS: usize = 10_000;
pub(crate) const GROUPS_PER_TOKEN: usize = 32;
pub(crate) const OPEN_JOIN_TOKENS: i64 = 100;
pub(crate) const JOIN_TOKEN_TTL: Period = Period::from_secs(30 * 86_400);
pub(crate) const EXPIRED_TOKEN_MEMORY: Duration = Duration::from_secs(7 * 86_400);

/// The most bytes of a request's body that are kept for a retry. The API server accepts 3 MiB.
pub(crate) const KEPT_BODY_BYTES: usize = 4 << 20;
/// How long after a token's expiry its watches are still resumed, and the streams of an ID token or a session
/// stay open. The API server itself ends a watch within the hour.
pub(crate) const PAST_EXPIRY: Duration = Duration::from_secs(3600);

/// The time limit for rendering one Addon for one cluster. A rendering must end before the CLI gives up.
pub(crate) const RENDER_TIME: Duration = Duration::from_secs(20);
/// The memory limit of one rendering, in MiB.
pub(crate) const RENDER_MIB: u64 = 1024;
/// The most renderings at once.
pub(crate) const RENDERS: usize = 2;
/// How long a chart's reads from its cluster are retried through an outage.
pub(crate) const CHART_TIME: Period = Period::from_secs(60);
/// The most agents that are sent addons at once.
pub(crate) const ADDON_SENDS: usize = 32;
/// How long an agent may take to read one message of addons.
pub(crate) const ADDON_SEND_TIME: Duration = Duration::from_secs(120);

/// The most clusters that one diff asks at once.
pub(crate) const DIFFS: usize = 8;

/// The most sources that are checked at once, not counting those that webhooks ask for.
pub(crate) const SOURCE_CHECKS: usize = 32;
/// The most sources that are downloaded and loaded at once.
pub(crate) const SOURCE_LOADS: usize = 4;
/// The most diffs, syncs and webhooks that are served at once.
pub(crate) const SOURCE_REQUESTS: usize = 64;
/// The largest body of a webhook.
pub(crate) const WEBHOOK_BYTES: usize = 4 << 20;
/// How long a version that was refused is not fetched again, unless something asks for it.
pub(crate) const REFUSAL_MEMORY: Duration = Duration::from_secs(600);
/// How long the delivery of an event is tried.
pub(crate) const DELIVERY_TIME: Duration = Duration::from_secs(86_400);

/// How long a request waits for its plane to wake.
pub(crate) const WAKE_TIME: Duration = Duration::from_secs(300);
/// How long a restore request waits for the start of the backup to arrive.
pub(crate) const BACKUP_OPENING: Duration = Duration::from_secs(120);
/// How long a restore request then reads on, to find damage.
pub(crate) const BACKUP_CHECK: Duration = Duration::from_secs(10);
/// How long a plane's watcher, or an extension, waits for a change before it is answered.
pub(crate) const WATCH_TIME: Duration = Duration::from_secs(10);
/// A worker's link is checked when its plane changes, and at least this often.
pub(crate) const WORKER_CHECK: Duration = Duration::from_secs(60);

/// The time limit for one call to the database.
pub(crate) const DATABASE_TIME: Duration = Duration::from_secs(5);
/// How long a read waits for the latest changes, before it answers from memory.
pub(crate) const FRESH_READ: Duration = Duration::from_millis(500);
/// The most unread bytes on one connection between replicas, which carries the streams of many links.
pub(crate) const HOP_BUFFER_BYTES: usize = 768 << 20;
/// The most connections from other replicas that are in their handshake or carry requests. A connection that
/// has resumed a link does not count.
pub(crate) const REPLICA_CONNECTIONS: u32 = 4096;
pub(crate) const MONITOR_CONNECTIONS: usize = 64;
/// How far the stored last-seen time of a connected cluster may lag.
pub(crate) const LAST_SEEN_SLACK: Duration = Duration::from_secs(300);

/// The most searches and cluster views that the page runs at once.
pub(crate) const PAGE_QUERIES: u32 = 8;
/// How long the page waits for clusters to answer one of those.
pub(crate) const PAGE_QUERY_TIME: Period = Period::from_secs(10);

/// The most requests that are kept for one Grant. Past that, the oldest of those that are over is dropped.
pub(crate) const ACCESS_REQUESTS: usize = 500;
/// The most characters in a request's reason, or in a reviewer's comment.
pub(crate) const REASON_CHARS: usize = 500;

/// The most output that one recording holds, as asciicast text.
pub(crate) const RECORDING_BYTES: usize = 256 << 20;
/// The most output that is kept of a command that has neither input nor a terminal, such as `kubectl cp`.
pub(crate) const BULK_OUTPUT_BYTES: usize = 1 << 20;
/// How long a session goes on while its recording cannot be stored.
pub(crate) const RECORDING_OUTAGE: Duration = Duration::from_secs(30);
