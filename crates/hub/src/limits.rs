//! The hub's fixed limits. `docs/reference/limits.md` lists them with the ones that flags set.

use std::time::Duration;

use towline_api::Period;

/// From accepting a connection until its first request's headers are in.
pub(crate) const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Longer than the usual load balancer's and Go client's, so that they close first.
pub(crate) const IDLE_CONNECTION: Duration = Duration::from_secs(120);
pub(crate) const CONNECTIONS: u32 = 50_000;
/// Connections from one address that have shown no valid credential yet. It is under
/// [`AGENT_HANDSHAKES`], so that one address cannot take all of those.
pub(crate) const PENDING_CONNECTIONS_PER_ADDRESS: usize = 512;
/// At that limit, a connection that is this old makes room for a new one.
pub(crate) const PENDING_CONNECTION_GRACE: Duration = Duration::from_secs(2);
/// A client may fail to log in 300 times at once, and then five times a second.
pub(crate) const FAILURE_COST: Duration = Duration::from_millis(200);
pub(crate) const FAILURE_DEBT: Duration = Duration::from_secs(60);
/// All clients behind one address may together fail this many times as often.
pub(crate) const CLIENTS_PER_PROXY: u32 = 50;
pub(crate) const FAILING_ORIGINS: usize = 100_000;
pub(crate) const HEADER_BYTES: u32 = 64 << 10;
pub(crate) const STREAMS_PER_CONNECTION: u32 = 250;
/// What one HTTP/2 upload may have waiting in the hub.
pub(crate) const UPLOAD_WINDOW: u32 = 256 << 10;
/// What one response may have waiting between its link's budget and the caller's socket.
pub(crate) const SEND_BUFFER_BYTES: usize = 128 << 10;

/// The body of a request to the hub's own API, and the time to send it.
pub(crate) const BODY_BYTES: usize = 64 << 10;
pub(crate) const BODY_TIME: Duration = Duration::from_secs(10);

/// From an agent's WebSocket until its link is up, and how many may be that far at once.
pub(crate) const AGENT_HANDSHAKE: Duration = Duration::from_secs(10);
pub(crate) const AGENT_HANDSHAKES: usize = 1024;
/// How long requests wait for a cut link before any other link is taken in its place.
pub(crate) const CUT_GRACE: Duration = Duration::from_secs(2);
pub(crate) const LINKS_PER_CLUSTER: usize = 8;
pub(crate) const PROBE_TIME: Duration = Duration::from_secs(12);

/// What needs no credential, at once.
pub(crate) const DOWNLOADS: u32 = 256;
pub(crate) const PATH_TESTS: u32 = 256;
pub(crate) const LOGINS: u32 = 32;

pub(crate) const CLUSTERS: usize = 100_000;
pub(crate) const TOKENS: usize = 100_000;
pub(crate) const SESSIONS: usize = 50_000;
/// All jobs on one branch of a project are one user.
pub(crate) const SESSIONS_PER_USER: usize = 5000;
/// Those that are remembered as checked. Idle ones make room.
pub(crate) const ID_TOKENS: usize = 10_000;
pub(crate) const GROUPS_PER_TOKEN: usize = 32;
pub(crate) const OPEN_JOIN_TOKENS: i64 = 100;
pub(crate) const JOIN_TOKEN_TTL: Period = Period::from_secs(30 * 86_400);
pub(crate) const EXPIRED_TOKEN_MEMORY: Duration = Duration::from_secs(7 * 86_400);

/// The part of a request's body that is kept for sending again. The API server takes 3 MiB.
pub(crate) const KEPT_BODY_BYTES: usize = 4 << 20;
/// How long a token's watches are resumed once it has expired, and an ID token's or a session's
/// streams stay open. The API server itself ends a watch within the hour.
pub(crate) const PAST_EXPIRY: Duration = Duration::from_secs(3600);

/// For rendering one Addon for one cluster, which must end before the CLI gives up, and how many are rendered at once.
pub(crate) const RENDER_TIME: Duration = Duration::from_secs(20);
pub(crate) const RENDER_MIB: u64 = 1024;
pub(crate) const RENDERS: usize = 2;
/// How long the reads of one chart's rendering are tried again through an outage.
pub(crate) const CHART_TIME: Period = Period::from_secs(60);
/// Agents that are sent addons at once, and how long one may take to read them.
pub(crate) const ORDERS: usize = 32;
pub(crate) const ORDER_TIME: Duration = Duration::from_secs(120);

/// How long a request waits for its plane to wake.
pub(crate) const WAKE_TIME: Duration = Duration::from_secs(300);
/// How long a request for a restore waits for the start of the backup, and then reads on to find damage.
pub(crate) const BACKUP_OPENING: Duration = Duration::from_secs(120);
pub(crate) const BACKUP_CHECK: Duration = Duration::from_secs(10);
/// How long the answer to a plane's watcher, or to an extension, waits for news.
pub(crate) const WATCH_TIME: Duration = Duration::from_secs(10);
/// A worker's link is checked when its plane changes, and at least this often.
pub(crate) const WORKER_CHECK: Duration = Duration::from_secs(60);

/// For one call to the database.
pub(crate) const DATABASE_TIME: Duration = Duration::from_secs(5);
/// How long a read waits for the latest changes, before it goes by what is in memory.
pub(crate) const FRESH_READ: Duration = Duration::from_millis(500);
/// Unread bytes on one connection between replicas, which carries many links' streams.
pub(crate) const HOP_BUFFER_BYTES: usize = 768 << 20;
/// Those that are being greeted or carry requests. A resumed link's no longer counts.
pub(crate) const REPLICA_CONNECTIONS: u32 = 4096;
pub(crate) const MONITOR_CONNECTIONS: usize = 64;
/// How far the stored time of a connected cluster's last sighting may lag.
pub(crate) const LAST_SEEN_SLACK: Duration = Duration::from_secs(300);
