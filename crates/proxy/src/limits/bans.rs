//! Lists and lifts the bans that one replica enforces: its own, and those in Redis.

use std::net::IpAddr;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use serde::{Deserialize, Serialize};

use super::{LocalCounters, RedisUrl, client_network};
use crate::clock;

const REDIS_TIMEOUT: Duration = Duration::from_secs(5);
/// The limit on the bans that are read from Redis for a list.
const MAX_SHARED_BANS: usize = 20_000;

/// One client's ban from one host.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ban {
    /// The client's IPv4 address, or the first address of its IPv6 /64.
    pub address: IpAddr,
    /// The namespace and the host, as `NAMESPACE/HOST`. It is empty if an earlier release stored the ban.
    pub site: String,
    /// The seconds until the ban ends.
    pub seconds: u64,
}

/// Which bans are meant, and what is done with them.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BanQuery {
    /// Selects the bans of this client.
    pub address: Option<IpAddr>,
    /// Selects the bans from this host.
    pub host: Option<String>,
    /// Whether the selected bans are lifted.
    pub lifts: bool,
}

impl BanQuery {
    pub(super) fn selects(&self, ban: &Ban) -> bool {
        let host = ban.site.split_once('/').map(|(_, host)| host);
        self.address.is_none_or(|address| client_network(address.to_canonical()) == ban.address)
            && self.host.as_deref().is_none_or(|wanted| host == Some(wanted))
    }
}

/// Why the bans in Redis are unknown.
#[derive(Debug, thiserror::Error)]
pub enum SharedBansError {
    /// A command or the connection failed.
    #[error("cannot use Redis: {0}")]
    Redis(#[from] redis::RedisError),
    /// The scan of the keys took too long.
    #[error("Redis has not listed its bans within {REDIS_TIMEOUT:?}")]
    TimedOut,
}

/// Reads the ban that a key `towline:ADDRESS:ban:SCOPE` stands for.
fn ban_of(key: &str, site: Option<String>, millis: i64) -> Option<Ban> {
    let (address, _) = key.strip_prefix("towline:")?.split_once(":ban:")?;
    Some(Ban {
        address: address.parse().ok()?,
        site: site.filter(|site| site.contains('/')).unwrap_or_default(),
        seconds: u64::try_from(millis).ok()?.div_ceil(1000),
    })
}

async fn scan(
    mut redis: MultiplexedConnection,
    query: &BanQuery,
    found: &mut Vec<Ban>,
) -> redis::RedisResult<()> {
    let client = query.address.map(|address| client_network(address.to_canonical()).to_string());
    let pattern = format!("towline:{}:ban:*", client.as_deref().unwrap_or("*"));
    let mut cursor = 0;
    loop {
        let mut page = redis::cmd("SCAN");
        page.arg(cursor).arg("MATCH").arg(&pattern).arg("COUNT").arg(1000);
        let (next, keys): (u64, Vec<String>) = page.query_async(&mut redis).await?;
        let mut reads = redis::pipe();
        for key in &keys {
            reads.get(key).pttl(key);
        }
        let values: Vec<(Option<String>, i64)> =
            if keys.is_empty() { Vec::new() } else { reads.query_async(&mut redis).await? };
        for (key, (site, millis)) in keys.iter().zip(values) {
            let Some(ban) = ban_of(key, site, millis).filter(|ban| query.selects(ban)) else {
                continue;
            };
            if query.lifts {
                let strikes = key.replace(":ban:", ":strikes:");
                redis::cmd("DEL").arg(key).arg(strikes).exec_async(&mut redis).await?;
            }
            found.push(ban);
        }
        cursor = next;
        if cursor == 0 || found.len() >= MAX_SHARED_BANS {
            return Ok(());
        }
    }
}

/// Adds the selected bans to `found`. Those in memory are handled even if Redis fails.
pub(crate) async fn query_bans(
    memory: &LocalCounters,
    redis: Option<&RedisUrl>,
    query: &BanQuery,
    found: &mut Vec<Ban>,
) -> Result<(), SharedBansError> {
    found.extend(memory.query_bans(clock::micros(), query));
    let Some(url) = redis else { return Ok(()) };
    let shared =
        async { scan(url.0.get_multiplexed_async_connection().await?, query, found).await };
    Ok(tokio::time::timeout(REDIS_TIMEOUT, shared)
        .await
        .map_err(|_| SharedBansError::TimedOut)??)
}
