//! Decides whether a request's client is on a list.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hickory_proto::rr::RecordType;
use http::request::Parts;
use http::{HeaderName, Method, header};

use super::address_set::private_networks;
use super::entries::{Entries, List, ListKind};
use super::patterns::Patterns;
use super::resolver::Answer;
use crate::exchange::Exchange;
use crate::path::{self, Path};
use crate::worker::SharedState;

/// No pattern is tried on a longer path or header, which bounds the work for one request.
const MAX_TEXT_BYTES: usize = 8192;
/// The limit on an address's names that are looked up to confirm them.
const MAX_CONFIRMED_NAMES: usize = 2;

/// What a match leads to. A doubtful request is on a list that refuses, and not on one that admits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Refuse,
    Admit,
    /// As `Admit`, and a pattern that names a query is also tried on the path with its query.
    AdmitByTarget,
}

/// The parts of a request that lists are compared with.
pub(crate) struct Client<'a> {
    address: IpAddr,
    head: &'a Parts,
    path: &'a [u8],
    is_rewritten: bool,
    /// Whether a script has run, which may have changed `path` from the one that the client sent.
    is_scripted: bool,
    shared: &'a SharedState,
}

/// Returns the address as DNS writes it under a zone, with its last part first.
fn reversed(address: IpAddr) -> String {
    match address {
        IpAddr::V4(ip) => std::net::Ipv4Addr::from_bits(ip.to_bits().swap_bytes()).to_string(),
        IpAddr::V6(ip) => {
            Vec::from_iter(hex::encode(ip.octets()).chars().rev().map(String::from)).join(".")
        }
    }
}

/// Returns whether a block list's answer means "listed". It reports its own errors in 127.255.255.0/24, and
/// a resolver that filters or invents answers gives 127.0.0.1 or a public address.
fn means_listed(answer: &IpAddr) -> bool {
    let IpAddr::V4(ip) = answer else { return false };
    ip.is_loopback() && !matches!(ip.octets(), [_, 255, 255, _] | [_, 0, 0, 1])
}

fn matches<'t>(
    patterns: &Patterns,
    mut texts: impl Iterator<Item = &'t [u8]>,
    purpose: Purpose,
) -> bool {
    match purpose {
        Purpose::Refuse => texts.any(|text| text.len() > MAX_TEXT_BYTES || patterns.is_match(text)),
        _ => texts.all(|text| text.len() <= MAX_TEXT_BYTES && patterns.is_match(text)),
    }
}

impl<'a> Client<'a> {
    pub(crate) fn of(exchange: &'a Exchange<'_>) -> Self {
        Self {
            address: exchange.stream.client,
            head: &exchange.request.head,
            path: exchange.path(),
            is_rewritten: exchange.rewritten_target.is_some(),
            is_scripted: exchange.script.is_some(),
            shared: &exchange.worker.shared,
        }
    }

    /// Returns whether the request is exactly what a CA sends to validate an HTTP challenge.
    pub(crate) fn is_acme_validation(&self) -> bool {
        let token = self.head.uri.path().strip_prefix("/.well-known/acme-challenge/");
        let is_token = |token: &str| {
            !token.is_empty()
                && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        token.is_some_and(is_token)
            && self.head.method == Method::GET
            && self.head.uri.query().is_none()
            && !self.is_rewritten
            && self.path == self.head.uri.path().as_bytes()
    }

    pub(crate) fn country(&self) -> Option<String> {
        let databases = self.shared.reputation.databases.load();
        databases.iter().find_map(|database| database.country(self.address))
    }

    fn asn(&self) -> Option<u32> {
        self.shared
            .reputation
            .databases
            .load()
            .iter()
            .find_map(|database| database.asn(self.address))
    }

    fn has_header(&self, name: HeaderName, patterns: &Patterns, purpose: Purpose) -> bool {
        let values = self.head.headers.get_all(&name).into_iter().map(|value| value.as_bytes());
        let missing = (!self.head.headers.contains_key(&name)).then_some(&b""[..]);
        matches(patterns, values.chain(missing), purpose)
    }

    /// Also tries the other paths that a backend could read the request's path as. The path that a script
    /// has made counts only against the client.
    fn has_path(&self, patterns: &Patterns, purpose: Purpose) -> bool {
        let read = Path::read(self.head.uri.path()).ok();
        let others = read.as_ref().map_or(&[][..], |path| &path.other_readings);
        let sent = read.as_ref().filter(|_| self.is_scripted).map(|path| &*path.decoded);
        let routed = (sent.is_none() || purpose == Purpose::Refuse).then_some(self.path);
        let reads_query = purpose == Purpose::AdmitByTarget && patterns.names_query;
        let target = path::target_of(&self.head.uri).as_bytes();
        matches(patterns, others.iter().map(Vec::as_slice).chain(sent).chain(routed), purpose)
            || reads_query && others.is_empty() && matches(patterns, [target].into_iter(), purpose)
    }

    async fn lookup(&self, name: String, kind: RecordType) -> Answer {
        self.shared.reputation.resolver.lookup(&name, kind, &self.shared.metrics.dns_failures).await
    }

    async fn is_on_dnsbl(&self, zones: &HashSet<Box<str>>) -> bool {
        let name = reversed(self.address);
        let mut answers = FuturesUnordered::new();
        for zone in zones {
            answers.push(self.lookup(format!("{name}.{zone}"), RecordType::A));
        }
        while let Some(answer) = answers.next().await {
            if answer.addresses.iter().any(means_listed) {
                return true;
            }
        }
        false
    }

    async fn has_name_under(&self, domains: &HashSet<Box<str>>, purpose: Purpose) -> bool {
        let (zone, kind) = match self.address {
            IpAddr::V4(_) => ("in-addr.arpa", RecordType::A),
            IpAddr::V6(_) => ("ip6.arpa", RecordType::AAAA),
        };
        let pointer = format!("{}.{zone}", reversed(self.address));
        let mut names = self.lookup(pointer, RecordType::PTR).await.names;
        names.retain(|name| {
            let mut suffixes =
                std::iter::successors(Some(&**name), |name| Some(name.split_once('.')?.1));
            suffixes.any(|suffix| domains.contains(suffix))
        });
        if purpose == Purpose::Refuse {
            return !names.is_empty();
        }
        // An address's owner can give it any name, so only a name that leads back to it counts.
        for name in names.into_iter().take(MAX_CONFIRMED_NAMES) {
            if self.lookup(name, kind).await.addresses.contains(&self.address) {
                return true;
            }
        }
        false
    }

    /// Returns whether a client can be compared with the list at once, with no database and no DNS.
    pub(crate) fn knows(list: &List) -> bool {
        use ListKind::*;
        matches!(list.kind, Addresses | Paths | UserAgents | Referers)
            && list.entries.current().is_some()
    }

    /// Returns whether the client is on the list, or `None` if the list has never been fetched.
    pub(crate) async fn is_on(&self, list: &List, purpose: Purpose) -> Option<bool> {
        let entries = list.entries.get().await?;
        Some(match (&*entries, list.kind) {
            (Entries::Networks(networks), _) => networks.contains(self.address),
            (Entries::Addresses(set), _) => set.contains(self.address),
            (Entries::Numbers(asns), _) => {
                self.asn().is_some_and(|asn| asns.binary_search(&asn).is_ok())
            }
            (Entries::Patterns(patterns), ListKind::Paths) => self.has_path(patterns, purpose),
            (Entries::Patterns(patterns), ListKind::Referers) => {
                self.has_header(header::REFERER, patterns, purpose)
            }
            (Entries::Patterns(patterns), _) => {
                self.has_header(header::USER_AGENT, patterns, purpose)
            }
            (Entries::Names(codes), ListKind::Countries) => {
                self.country().is_some_and(|code| codes.contains(&*code))
            }
            (Entries::Names(_), _) if private_networks().contains(self.address) => false,
            (Entries::Names(zones), ListKind::DnsblZones) => {
                Box::pin(self.is_on_dnsbl(zones)).await
            }
            (Entries::Names(domains), _) => Box::pin(self.has_name_under(domains, purpose)).await,
        })
    }

    pub(crate) async fn is_on_any(&self, lists: &[Arc<List>], purpose: Purpose) -> bool {
        for list in lists {
            if self.is_on(list, purpose).await == Some(true) {
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_reversed_by_octets_or_by_nibbles() {
        assert_eq!(reversed("192.0.2.1".parse().unwrap()), "1.2.0.192");
        let expected = format!("f.1.{}8.b.d.0.1.0.0.2", "0.".repeat(22));
        assert_eq!(reversed("2001:db8::1f".parse().unwrap()), expected);
    }
}
