//! The configuration that flags give.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use towline_api::{ParseError, Period, closest_match};
use towline_runtime::{Failure, files};

use super::Config;
use super::advertisement::{
    BgpAdvertisement, InterfaceChoice, InterfaceName, Layer2Advertisement, Scope,
};
use super::community::MAX_COMMUNITIES;
use super::peer::{self, Asn, BfdProfile, MAX_PEERS, Password, Peer, PeerAsn};
use crate::pool::{Pool, PoolName, Pools};

const PEER_OPTIONS: [&str; 12] = [
    "asn",
    "bfd",
    "community",
    "graceful-restart",
    "hold-time",
    "local-pref",
    "multihop",
    "password-env",
    "password-file",
    "port",
    "router-id",
    "source",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Protocol {
    Layer2,
    Bgp,
}

/// Limits a pool to one protocol. It is written as `POOL=layer2` or `POOL=bgp`.
#[derive(Debug, Clone)]
pub struct Announcement {
    pool: PoolName,
    protocol: Protocol,
}

impl FromStr for Announcement {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (pool, protocol) = match text.split_once('=').map(|(pool, way)| (pool, way.trim())) {
            Some((pool, "layer2")) => (pool, Protocol::Layer2),
            Some((pool, "bgp")) => (pool, Protocol::Bgp),
            _ => return Err(ParseError::new("write it as POOL=layer2 or POOL=bgp")),
        };
        Ok(Self { pool: pool.trim().parse()?, protocol })
    }
}

impl std::fmt::Display for Announcement {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}={}", self.pool, if self.protocol == Protocol::Bgp { "bgp" } else { "layer2" })
    }
}

towline_api::serde_as_text!(Announcement);

/// The flags that configure a balancer, as they were given.
#[derive(Default)]
pub struct Flags {
    /// The values of `--pool`.
    pub pools: Vec<Pool>,
    /// The values of `--interface`.
    pub interfaces: Vec<InterfaceName>,
    /// The value of `--asn`.
    pub asn: Option<Asn>,
    /// The values of `--peer`. They are still text, so that an error need not repeat a password.
    pub peers: Vec<String>,
    /// The values of `--announce`.
    pub announcements: Vec<Announcement>,
}

enum PasswordSource<'a> {
    File(&'a Path),
    Variable(&'a str),
}

impl PasswordSource<'_> {
    fn read(&self) -> Result<Password, ParseError> {
        let text = match self {
            Self::File(path) => files::read_text(path).map_err(|error| error.to_string()),
            Self::Variable(name) => std::env::var(name)
                .map_err(|_| "the variable that password-env names is not set".to_owned()),
        };
        Password::new(text.map_err(ParseError::new)?.trim_end_matches(['\r', '\n']))
    }
}

/// One value of `--peer`.
struct PeerFlag<'a> {
    peer: Peer,
    advertisement: BgpAdvertisement,
    password: Option<PasswordSource<'a>>,
}

fn option_value<T: FromStr>(name: &str, text: &str, rule: &str) -> Result<T, ParseError> {
    text.parse().map_err(|_| ParseError::value(name, text, rule))
}

impl<'a> PeerFlag<'a> {
    fn read(text: &'a str, own_asn: Asn) -> Result<Self, ParseError> {
        let mut parts = text.split(',').map(str::trim);
        let address = parts.next().filter(|first| !first.contains('='));
        let address = address.ok_or_else(|| ParseError::new("start with the router's address"))?;
        let address = peer::host_address(address)?;
        let peer = Peer::new(address.to_string(), address, own_asn, PeerAsn::External);
        let peer = Peer { is_dual_stack: true, ..peer };
        let mut flag = Self { peer, advertisement: BgpAdvertisement::default(), password: None };
        let mut seen = BTreeSet::new();
        for part in parts {
            let (name, value) = match part.split_once('=') {
                Some((name, value)) => (name.trim(), Some(value.trim())),
                None => (part, None),
            };
            flag.set(name, value)?;
            if !seen.insert(name) && name != "community" {
                return Err(ParseError::new(format!("{name} is given twice")));
            }
        }
        let rule = match () {
            () if !seen.contains("asn") => {
                format!("give the router's ASN, as in {address},asn=64501")
            }
            () if seen.contains("password-env") && seen.contains("password-file") => {
                "give password-env or password-file, not both".to_owned()
            }
            () if seen.contains("local-pref") && !flag.peer.is_internal() => {
                "local-pref is only for iBGP, where the router's ASN is that of --asn".to_owned()
            }
            () if flag.advertisement.communities.len() > MAX_COMMUNITIES => {
                format!("the limit is {MAX_COMMUNITIES} communities")
            }
            () => return Ok(flag),
        };
        Err(ParseError::new(rule))
    }

    fn set(&mut self, name: &str, value: Option<&'a str>) -> Result<(), ParseError> {
        let Self { peer, advertisement, password } = self;
        let duration = |text: &str| {
            option_value(name, text, "give a number and a unit, such as 300ms or 90s")
                .map(Period::duration)
        };
        match (name, value) {
            ("asn", Some("external")) => peer.asn = PeerAsn::External,
            ("asn", Some("internal")) => peer.asn = PeerAsn::Is(peer.own_asn),
            ("asn", Some(asn)) => peer.asn = PeerAsn::Is(asn.parse()?),
            ("bfd", None) => peer.bfd = Some(BfdProfile::default()),
            ("bfd", Some(interval)) => {
                let interval = peer::bfd_interval(duration(interval)?)?;
                peer.bfd = Some(BfdProfile {
                    receive_interval: interval,
                    transmit_interval: interval,
                    ..BfdProfile::default()
                });
            }
            ("community", Some(value)) => _ = advertisement.communities.insert(value.parse()?),
            ("graceful-restart", None) => peer.restarts_gracefully = true,
            ("hold-time", Some(time)) => peer.hold_seconds = peer::hold_seconds(duration(time)?)?,
            ("local-pref", Some(value)) => {
                advertisement.local_preference =
                    Some(option_value(name, value, "give a number up to 4294967295")?);
            }
            ("multihop", None) => peer.is_multihop = true,
            ("password-env", Some(name)) => *password = Some(PasswordSource::Variable(name)),
            ("password-file", Some(path)) => *password = Some(PasswordSource::File(path.as_ref())),
            ("port", Some(port)) => {
                let port: NonZeroU16 = option_value(name, port, "give a number from 1 to 65535")?;
                peer.address.set_port(port.get());
            }
            ("router-id", Some(id)) => peer.router_id = Some(peer::router_id(id)?),
            ("source", Some(source)) => peer.set_source(source)?,
            _ => return Err(ParseError::new(misuse_of(name, value.is_some()))),
        }
        Ok(())
    }
}

/// Says what is wrong with an option of `--peer`. It repeats neither a value nor an unknown name, as either
/// may be a password.
fn misuse_of(name: &str, has_value: bool) -> String {
    match (PEER_OPTIONS.contains(&name), closest_match(name, PEER_OPTIONS)) {
        _ if name == "password" => {
            "every user of the node could read a password there; give password-file or password-env"
                .to_owned()
        }
        (true, _) if has_value => format!("{name} takes no value"),
        (true, _) => format!("{name} needs a value, as in {name}=VALUE"),
        (false, Some(suggestion)) => format!("an option is unknown; did you mean {suggestion}?"),
        (false, None) => format!("an option is unknown; choose from: {}", PEER_OPTIONS.join(", ")),
    }
}

impl Flags {
    /// Checks the flags, and reads the passwords that they name.
    pub fn config(&self) -> Result<Config, Failure> {
        self.build(|source| source.read().map(Some))
    }

    /// Checks the flags for a replica that will run elsewhere, and so reads no password.
    pub fn config_without_passwords(&self) -> Result<Config, Failure> {
        self.build(|_| Ok(None))
    }

    fn build(
        &self,
        password: impl Fn(&PasswordSource<'_>) -> Result<Option<Password>, ParseError>,
    ) -> Result<Config, Failure> {
        let pools = Pools::new(&self.pools)
            .map_err(|problem| Failure::input(format!("--pool: {problem}")))?;
        self.check_combination(&pools).map_err(Failure::input)?;
        let mut config = Config { pools, ..Config::default() };
        let interfaces = match self.interfaces.is_empty() {
            true => InterfaceChoice::BySubnet,
            false => InterfaceChoice::Named(self.interfaces.clone()),
        };
        let scope = self.scope(Protocol::Layer2);
        if scope.pools.iter().flatten().next().is_some() {
            config.layer2.push(Layer2Advertisement { scope, interfaces, preferences: Vec::new() });
        }
        let Some(asn) = self.asn else { return Ok(config) };
        for (text, position) in self.peers.iter().zip(1..) {
            let refuse = |problem: ParseError| {
                let place = if self.peers.len() > 1 {
                    format!(" number {position}")
                } else {
                    String::new()
                };
                Failure::input(format!("--peer{place}: {problem}"))
            };
            let mut flag = PeerFlag::read(text, asn).map_err(refuse)?;
            if let Some(source) = &flag.password {
                flag.peer.password = password(source).map_err(refuse)?;
            }
            if config.peers.iter().any(|earlier| earlier.duplicates(&flag.peer)) {
                return Err(refuse(ParseError::new(format!("{} is given twice", flag.peer.name))));
            }
            if config.peers.iter().any(|earlier| earlier.name == flag.peer.name) {
                flag.peer.name = format!("{}#{position}", flag.peer.name);
            }
            let peers = [flag.peer.name.clone()].into();
            let scope = self.scope(Protocol::Bgp);
            config.bgp.push(BgpAdvertisement { scope, peers, ..flag.advertisement });
            config.peers.push(Arc::new(flag.peer));
        }
        Ok(config)
    }

    fn check_combination(&self, pools: &Pools) -> Result<(), String> {
        match (self.asn, self.peers.len()) {
            (None, 1..) => return Err("--peer needs --asn, which is the nodes' own ASN".to_owned()),
            (Some(_), 0) => return Err("--asn does nothing without --peer".to_owned()),
            (_, count) if count > MAX_PEERS => {
                return Err(format!("--peer: the limit is {MAX_PEERS} peers"));
            }
            _ => {}
        }
        if self.pools.is_empty() && !self.interfaces.is_empty() {
            return Err(
                "--interface is only for the pools of --pool; an L2Advertisement names its own"
                    .to_owned(),
            );
        }
        for given @ Announcement { pool, protocol } in &self.announcements {
            if pools.named(pool.as_str()).is_none() {
                return Err(format!("--announce {given}: --pool has no pool called {pool}"));
            }
            if *protocol == Protocol::Bgp && self.peers.is_empty() {
                return Err(format!("--announce {given} needs --peer"));
            }
        }
        Ok(())
    }

    /// Returns the pools that use `protocol`. A pool that `--announce` does not name uses both.
    fn scope(&self, protocol: Protocol) -> Scope {
        let uses_it = |name: &PoolName| {
            let mut named = self.announcements.iter().filter(|one| one.pool == *name).peekable();
            named.peek().is_none() || named.any(|one| one.protocol == protocol)
        };
        let names = self.pools.iter().map(|pool| pool.name.clone()).filter(uses_it);
        Scope { pools: Some(names.collect()), ..Scope::default() }
    }
}

#[cfg(test)]
impl Flags {
    /// Returns the flags of a balancer in AS 64500.
    pub(crate) fn sample(pools: &str, peers: &[&str]) -> Self {
        Self {
            pools: pools.split_whitespace().map(|pool| pool.parse().unwrap()).collect(),
            asn: peers.first().map(|_| "64500".parse().unwrap()),
            peers: peers.iter().map(ToString::to_string).collect(),
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn every_option_of_a_peer_takes_effect() {
        let text = " 2001:db8::1, asn=internal, source=2001:db8::2,port=1179,hold-time=9s,multihop,bfd=50ms,\
                    graceful-restart,router-id=10.0.0.1,community=1:2,community=large:1:2:3,local-pref=7";
        let config = Flags::sample("192.0.2.0/28", &[text]).config().unwrap();
        let peer = &config.peers[0];
        assert_eq!(peer.address.to_string(), "[2001:db8::1]:1179");
        assert_eq!((peer.source, peer.hold_seconds), ("2001:db8::2".parse().ok(), 9));
        assert_eq!(peer.router_id, Some([10, 0, 0, 1].into()));
        assert!(peer.is_internal() && peer.is_multihop && peer.restarts_gracefully);
        assert_eq!(peer.bfd.unwrap().transmit_interval, Duration::from_millis(50));
        assert_eq!((config.bgp[0].communities.len(), config.bgp[0].local_preference), (2, Some(7)));
        assert_eq!("1.10".parse::<Asn>().unwrap().to_string(), "65546");
    }

    #[test]
    fn a_bad_peer_is_refused_with_its_cause_and_without_a_password() {
        for (text, cause) in [
            ("10.0.0.1", "give the router's ASN"),
            ("password=hunter2,10.0.0.1", "start with the router's address"),
            ("10.0.0.1:179,asn=1", "with no port"),
            ("fe80::1,asn=1", "link-local"),
            ("10.0.0.1,asn=0", "from 1 to"),
            ("10.0.0.1,asn=1,asn=2", "asn is given twice"),
            ("10.0.0.1,asn=1,password=hunter2", "give password-file or password-env"),
            ("10.0.0.1,asn=1,hunter2", "an option is unknown"),
            ("10.0.0.1,asn=1,password-env=hunter2", "is not set"),
            ("10.0.0.1,asn=1,holdtime=9s", "did you mean hold-time?"),
            ("10.0.0.1,asn=1,hold-time=2s", "from 3s"),
            ("10.0.0.1,asn=1,multihop=2", "takes no value"),
            ("10.0.0.1,asn=1,source=::2", "different families"),
            ("10.0.0.1,asn=1,bfd=1ms", "from 10 to"),
            ("10.0.0.1,asn=1,community=70000:1", "up to 65535"),
            ("10.0.0.1,asn=1,local-pref=1", "only for iBGP"),
        ] {
            let message = Flags::sample("192.0.2.0/28", &[text]).config().unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{text}: {message}");
        }
    }
}
