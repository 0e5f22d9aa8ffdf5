//! A stub resolver for the questions that requests wait for. It has a cache, and a short time limit.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hickory_proto::op::{Message, MessageType, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, RecordType};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::{Instant, timeout};

/// The time limit for one try. A question gets two, on different servers if there are several.
const TRY_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_IN_FLIGHT: usize = 512;
/// The limit on cached questions, which is about 15 MiB.
const MAX_CACHED: usize = 50_000;
const MAX_RECORDS: usize = 16;
const MIN_TTL_SECONDS: u32 = 60;
const MAX_TTL_SECONDS: u32 = 3600;
const NEGATIVE_TTL_SECONDS: u32 = 300;
const FAILURE_TTL_SECONDS: u32 = 30;

/// The records for one question. There are none if the name does not exist or the question failed.
#[derive(Clone)]
pub(super) struct Answer {
    pub(super) addresses: Vec<IpAddr>,
    /// The names in lower case, with no final dot.
    pub(super) names: Vec<String>,
    expires: Instant,
}

impl Answer {
    fn empty(ttl_seconds: u32) -> Self {
        let expires = Instant::now() + Duration::from_secs(ttl_seconds.into());
        Self { addresses: Vec::new(), names: Vec::new(), expires }
    }

    fn of(response: &Message) -> Self {
        let ttl = response.answers.iter().map(|record| record.ttl).min();
        let ttl =
            ttl.map_or(NEGATIVE_TTL_SECONDS, |ttl| ttl.clamp(MIN_TTL_SECONDS, MAX_TTL_SECONDS));
        let mut answer = Self::empty(ttl);
        for record in response.answers.iter().take(MAX_RECORDS) {
            match &record.data {
                RData::A(address) => answer.addresses.push(address.0.into()),
                RData::AAAA(address) => answer.addresses.push(address.0.into()),
                RData::PTR(name) => {
                    answer.names.push(name.0.to_ascii().trim_end_matches('.').to_ascii_lowercase())
                }
                _ => {}
            }
        }
        answer
    }
}

/// Requests with the same question share its cell, and so one query.
type Cache = HashMap<(String, RecordType), Arc<OnceCell<Answer>>>;

/// Asks recursive DNS servers.
pub struct Resolver {
    servers: OnceLock<Vec<SocketAddr>>,
    /// Each failure moves on to the next server.
    failed_tries: AtomicUsize,
    cache: Mutex<Cache>,
    in_flight: Semaphore,
}

impl Default for Resolver {
    fn default() -> Self {
        Self {
            servers: OnceLock::new(),
            failed_tries: AtomicUsize::new(0),
            cache: Mutex::default(),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
        }
    }
}

/// Sends one DNS message over TCP, and returns the response. The caller sets the time limit.
pub async fn exchange_over_tcp(mut stream: TcpStream, message: &[u8]) -> io::Result<Vec<u8>> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await?;
    let mut response = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut response).await?;
    Ok(response)
}

async fn ask(server: SocketAddr, query: &Message) -> io::Result<Message> {
    let sent = query.to_vec().map_err(io::Error::other)?;
    // A new socket has a random port, which makes a forged response hard to place.
    let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
    socket.connect(server).await?;
    socket.send(&sent).await?;
    let is_for_query = |response: &Message| {
        response.message_type == MessageType::Response
            && response.id == query.id
            && response.queries == query.queries
    };
    let mut buffer = vec![0; 1232];
    let mut response = loop {
        let bytes = socket.recv(&mut buffer).await?;
        if let Some(response) = Message::from_vec(&buffer[..bytes]).ok().filter(is_for_query) {
            break response;
        }
    };
    if response.truncation {
        let whole = exchange_over_tcp(TcpStream::connect(server).await?, &sent).await?;
        response = Message::from_vec(&whole).map_err(io::Error::other)?;
    }
    match response.response_code {
        ResponseCode::NoError | ResponseCode::NXDomain => Ok(response),
        code => Err(io::Error::other(code.to_string())),
    }
}

impl Resolver {
    /// Names the servers to ask. Only the first call has an effect.
    pub fn set_servers(&self, servers: Vec<SocketAddr>) {
        self.servers.get_or_init(|| servers);
    }

    fn cell(&self, name: &str, kind: RecordType) -> Arc<OnceCell<Answer>> {
        let mut cache = self.cache.lock();
        if cache.len() >= MAX_CACHED {
            cache.retain(|_, _| fastrand::bool());
        }
        let cell = cache.entry((name.to_owned(), kind)).or_default();
        if cell.get().is_some_and(|answer| answer.expires <= Instant::now()) {
            *cell = Arc::default();
        }
        cell.clone()
    }

    async fn resolve(&self, name: &str, kind: RecordType) -> Option<Answer> {
        let _permit = self.in_flight.try_acquire().ok()?;
        let servers = self.servers.get().filter(|servers| !servers.is_empty())?;
        let mut query = Message::query();
        query.metadata.recursion_desired = true;
        query.add_query(Query::query(Name::from_ascii(format!("{name}.")).ok()?, kind));
        let first = self.failed_tries.load(Relaxed);
        for turn in first..first + 2 {
            match timeout(TRY_TIMEOUT, ask(servers[turn % servers.len()], &query)).await {
                Ok(Ok(response)) => return Some(Answer::of(&response)),
                _ => self.failed_tries.store(turn + 1, Relaxed),
            }
        }
        None
    }

    /// Returns the records of a name that has no final dot.
    pub(super) async fn lookup(&self, name: &str, kind: RecordType, failures: &Counter) -> Answer {
        let cell = self.cell(name, kind);
        if let Some(answer) = cell.get() {
            return answer.clone();
        }
        let resolve = || async {
            self.resolve(name, kind).await.unwrap_or_else(|| {
                failures.inc();
                Answer::empty(FAILURE_TTL_SECONDS)
            })
        };
        // If the request that asks is cancelled, another one starts over, so the wait has its own limit.
        let answer = timeout(TRY_TIMEOUT * 3, Box::pin(cell.get_or_init(resolve))).await;
        answer.cloned().unwrap_or_else(|_| Answer::empty(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_silent_server_is_asked_once_for_all_requests() {
        let silent = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let resolver = Resolver::default();
        resolver.set_servers(vec![silent.local_addr().unwrap()]);
        let failures = Counter::default();
        tokio::time::pause();
        for _ in 0..2 {
            let lookups = (0..10).map(|_| resolver.lookup("a.test", RecordType::A, &failures));
            let answers = futures_util::future::join_all(lookups).await;
            assert!(answers.iter().all(|answer| answer.addresses.is_empty()));
        }
        assert_eq!(failures.get(), 1);
    }

    #[test]
    fn the_cache_stays_within_its_limit() {
        let resolver = Resolver::default();
        (0..MAX_CACHED + 10).for_each(|name| drop(resolver.cell(&name.to_string(), RecordType::A)));
        assert!(resolver.cache.lock().len() < MAX_CACHED);
    }
}
