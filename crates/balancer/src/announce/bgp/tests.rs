//! Sessions with a router that is played by bytes. The codec reads back what the session writes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use netgauze_bgp_pkt::BgpMessage;
use netgauze_bgp_pkt::path_attribute::{MpReach, MpUnreach, PathAttributeValue};
use netgauze_bgp_pkt::wire::deserializer::BgpParsingContext;
use netgauze_parse_utils::reader::SliceReader;
use netgauze_parse_utils::traits::ParseFromWithOneInput;

use super::message::{HEADER, MARKER, MAX_MESSAGE};
use super::{Session, socket};
use crate::announce::plan::{Attributes, Routes};
use crate::config::{Community, Flags, MAX_COMMUNITIES};

const BOTH_FAMILIES_AND_AS_64501: &[u8] =
    &[1, 4, 0, 1, 0, 1, 1, 4, 0, 2, 0, 1, 65, 4, 0, 0, 0xfb, 0xf5];

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    let length = u16::try_from(HEADER + body.len()).unwrap().to_be_bytes();
    [&MARKER[..], &length, &[kind], body].concat()
}

/// Returns the OPEN of a router in AS 64501, with a hold time of 9 s.
fn open(capabilities: &[u8]) -> Vec<u8> {
    let length = u8::try_from(capabilities.len()).unwrap();
    message(1, &[&[4, 0xfb, 0xf5, 0, 9, 10, 0, 0, 1, length + 2, 2, length], capabilities].concat())
}

/// Takes the session's whole output, as messages.
fn drain(session: &mut Session) -> Vec<Vec<u8>> {
    let mut messages = Vec::new();
    while let Some(header) = session.output().first_chunk::<HEADER>() {
        let length = usize::from(u16::from_be_bytes([header[16], header[17]]));
        assert!(length <= MAX_MESSAGE);
        messages.push(session.output()[..length].to_vec());
        session.sent(length);
    }
    messages
}

fn begun(peer: &str, now: Instant) -> Session {
    let mut session = Session::sample(&Flags::sample("", &[peer]).config().unwrap(), now);
    drain(&mut session);
    session
}

fn established(now: Instant) -> Session {
    let mut session = begun("10.0.0.1,asn=64501", now);
    session.receive(&[open(BOTH_FAMILIES_AND_AS_64501), message(4, &[])].concat(), now).unwrap();
    assert!(session.is_established());
    session
}

/// Applies the session's UPDATEs to a router's table, and returns how many prefixes they named.
fn learn(table: &mut BTreeSet<IpNet>, session: &mut Session) -> usize {
    let mut count = 0;
    for bytes in drain(session) {
        let parsed =
            BgpMessage::parse(&mut SliceReader::new(&bytes), &mut BgpParsingContext::default());
        let BgpMessage::Update(update) = parsed.unwrap() else { continue };
        let mut added: Vec<IpNet> =
            update.nlri().iter().map(|one| one.network().address().into()).collect();
        let mut gone: Vec<IpNet> =
            update.withdraw_routes().iter().map(|one| one.network().address().into()).collect();
        for attribute in update.path_attributes() {
            match attribute.value() {
                PathAttributeValue::MpReach(MpReach::Ipv6Unicast { nlri, .. }) => {
                    added.extend(nlri.iter().map(|one| IpNet::from(one.network().address())));
                }
                PathAttributeValue::MpUnreach(MpUnreach::Ipv6Unicast { nlri }) => {
                    gone.extend(nlri.iter().map(|one| IpNet::from(one.network().address())));
                }
                _ => {}
            }
        }
        count += added.len() + gone.len();
        gone.iter()
            .for_each(|prefix| assert!(table.remove(prefix), "{prefix} was never advertised"));
        table.extend(added);
    }
    count
}

fn routes(numbers: impl Iterator<Item = u16>, attributes: &Attributes) -> Arc<Routes> {
    let both = |n: u16| [format!("10.1.{}.{}/32", n >> 8, n & 255), format!("2001:db8::{n:x}/128")];
    let attributes = Arc::new(attributes.clone());
    Arc::new(
        numbers.flat_map(both).map(|text| (text.parse().unwrap(), attributes.clone())).collect(),
    )
}

#[test]
fn the_router_ends_with_the_last_routes_however_slowly_it_reads() {
    let communities = (0..).take(MAX_COMMUNITIES).map(|n| Community::Large([n; 3])).collect();
    let kinds = [Attributes::default(), Attributes { communities, local_preference: None }];
    let mut random = fastrand::Rng::with_seed(0);
    let mut session = established(Instant::now());
    let mut table = BTreeSet::new();
    for _ in 0..20 {
        let attributes = &kinds[random.usize(..2)];
        let routes = routes((0..2000).filter(|_| random.bool()), attributes);
        session.set_routes(routes.clone());
        assert!(session.output().len() < 100_000);
        if random.bool() {
            learn(&mut table, &mut session);
            assert!(table.iter().eq(routes.keys()));
        }
    }
}

#[test]
fn only_changes_are_sent_until_the_router_asks_for_a_family_again() {
    let now = Instant::now();
    let mut session = established(now);
    let mut table = BTreeSet::new();
    session.set_routes(routes(0..10, &Attributes::default()));
    assert_eq!(learn(&mut table, &mut session), 20);
    session.set_routes(routes(1..11, &Attributes::default()));
    assert_eq!(learn(&mut table, &mut session), 4);
    session.receive(&message(5, &[0, 2, 0, 1]).repeat(100), now).unwrap();
    assert_eq!(learn(&mut table, &mut session), 10);
}

#[test]
fn a_malformed_message_is_answered_with_its_notification() {
    let edited = |offset: usize, byte| {
        let mut bytes = open(BOTH_FAMILIES_AND_AS_64501);
        bytes[offset] = byte;
        bytes
    };
    let before_open = [
        (b"SSH-2.0-OpenSSH_9.2p1\r\n".to_vec(), [1, 1]),
        (edited(16, 17), [1, 2]),
        (edited(18, 9), [1, 3]),
        (edited(19, 3), [2, 1]),
        (edited(48, 1), [2, 2]),
        (edited(23, 2), [2, 6]),
        (edited(28, 200), [2, 0]),
        (edited(29, 1), [2, 4]),
        (edited(32, 200), [2, 0]),
        (open(&[1, 4, 0, 25, 0, 70]), [2, 7]),
        (message(4, &[]), [5, 1]),
    ];
    let later = [
        (message(4, &[0]), [1, 2]),
        (message(2, &[0, 9, 0, 0]), [3, 1]),
        (message(2, &[0, 0, 0, 3, 0x40, 1, 9]), [3, 1]),
        (message(2, &[0, 0, 0, 0, 33, 1, 2, 3, 4, 5]), [3, 10]),
        (message(5, &[0]), [7, 1]),
        (open(&[]), [5, 3]),
    ];
    let now = Instant::now();
    let before_open = before_open.map(|case| (begun("10.0.0.1,asn=64501", now), case));
    for (mut session, (bytes, code)) in
        before_open.into_iter().chain(later.map(|case| (established(now), case)))
    {
        let error = bytes.iter().find_map(|byte| session.receive(&[*byte], now).err());
        let last = drain(&mut session).pop().unwrap();
        assert_eq!(last[18..21], [3, code[0], code[1]], "{error:?}");
    }
}

#[test]
fn garbage_within_an_attribute_or_a_capability_ends_nothing() {
    let now = Instant::now();
    let mut session = begun("10.0.0.1,asn=external", now);
    let extended_open =
        message(1, &[4, 0xfb, 0xf5, 0, 9, 10, 0, 0, 1, 255, 255, 0, 6, 2, 0, 3, 64, 1, 7]);
    let update = message(2, &[0, 0, 0, 4, 0xc0, 8, 1, 7, 8, 10]);
    session.receive(&[extended_open, message(4, &[]), update].concat(), now).unwrap();
    assert!(session.is_established());
}

#[test]
fn keepalives_go_at_a_third_of_the_shorter_hold_time_and_silence_ends_the_session() {
    let start = Instant::now();
    let mut session = established(start);
    drain(&mut session);
    for seconds in [3, 6] {
        let due = session.deadline().unwrap();
        session.tick(due).unwrap();
        assert_eq!(
            (due - start, drain(&mut session)),
            (Duration::from_secs(seconds), vec![message(4, &[])])
        );
    }
    session.tick(start + Duration::from_secs(9)).unwrap_err();
    assert_eq!(drain(&mut session), [message(3, &[4, 0])]);
}

#[test]
fn a_router_without_long_asns_gets_the_real_one_in_as4_path() {
    let now = Instant::now();
    let flags =
        Flags { asn: "4200000000".parse().ok(), ..Flags::sample("", &["10.0.0.1,asn=64501"]) };
    let mut session = Session::sample(&flags.config().unwrap(), now);
    session.receive(&[open(&[]), message(4, &[])].concat(), now).unwrap();
    session.set_routes(routes(0..1, &Attributes::default()));
    let sent = drain(&mut session).concat();
    for attribute in
        [&[0x40, 2, 4, 2, 1, 0x5b, 0xa0][..], &[0xc0, 17, 6, 2, 1, 0xfa, 0x56, 0xea, 0]]
    {
        assert!(sent.windows(attribute.len()).any(|bytes| bytes == attribute), "{attribute:?}");
    }
}

#[test]
fn the_other_family_goes_by_an_address_of_the_same_interface() {
    let config = Flags::sample("", &["10.0.0.1,asn=1"]).config().unwrap();
    for (local, siblings, expected) in [
        ("10.0.0.2", vec!["10.0.0.3", "fd00::2"], "[(V4, 10.0.0.2), (V6, fd00::2)]"),
        ("10.0.0.2", vec![], "[(V4, 10.0.0.2)]"),
        ("fd00::2", vec![], "[(V4, fd00::2), (V6, fd00::2)]"),
    ] {
        let siblings: Vec<_> = siblings.iter().map(|text| text.parse().unwrap()).collect();
        let identity = socket::identity(
            &config.peers[0],
            &"n".parse().unwrap(),
            local.parse().unwrap(),
            &siblings,
        );
        assert_eq!(format!("{:?}", identity.next_hops), expected);
    }
}
