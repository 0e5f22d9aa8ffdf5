//! Fuzzes the balancer's Ethernet frames. A parsed claim must survive being written again, and the answer
//! to an ARP or NDP request must name the requested address.

use std::net::IpAddr;

use towline_balancer::packet::{
    Claim, ClaimKind, EtherType, Frame, Mac, Message, answer, parse_frame, probe,
};

const OWN: Mac = Mac([2, 0, 0, 0, 0, 1]);

fn message(frame: &[u8]) -> Option<Message> {
    match parse_frame(frame)? {
        (_, EtherType::Arp, packet) => Message::from_arp(packet),
        (_, EtherType::Ipv6, packet) => Message::from_ipv6(packet),
        (_, EtherType::Claims, _) => None,
    }
}

/// Parses the input as an Ethernet frame.
pub fn check(input: &[u8]) {
    let Some((sender, _, payload)) = parse_frame(input) else { return };
    if let Some((claim, seal)) = Claim::read(payload) {
        assert_eq!([&claim.to_bytes(), seal].concat(), payload);
    }
    if let Some(Message::WhoHas { address, asker }) = message(input) {
        // No pool holds a multicast address, and no packet may come from one.
        let expected =
            (address.is_ipv4() || !address.is_multicast()).then_some(Message::Has(address));
        assert_eq!(message(&answer(OWN, address, sender, asker).0), expected);
    }
}

/// Returns claims, requests and answers, for IPv4 and IPv6.
pub fn seeds() -> Vec<Vec<u8>> {
    let addresses = [IpAddr::from([192, 0, 2, 7]), IpAddr::from([0x20; 16])];
    let questions = addresses.map(|address| probe(OWN, address));
    let answers = addresses.map(|address| answer(OWN, address, OWN, address));
    let header = [&[0xff; 6][..], &OWN.0, &(EtherType::Claims as u16).to_be_bytes()].concat();
    let claims = Claim::split(ClaimKind::Hold, 7, &addresses)
        .map(|claim| [header.clone(), claim.to_bytes()].concat());
    claims.chain(questions.into_iter().chain(answers).map(|Frame(bytes)| bytes)).collect()
}
