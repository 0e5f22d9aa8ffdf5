//! Reading the messages that a router sends. Its routes are only checked for their framing, and dropped.

use std::net::Ipv4Addr;

use netgauze_bgp_pkt::capabilities::BgpCapability;
use netgauze_parse_utils::reader::SliceReader;
use netgauze_parse_utils::traits::ParseFrom;

use super::error::{Code, Notification, SessionError};
use crate::pool::Family;

pub(super) const MARKER: [u8; 16] = [0xff; 16];
pub(super) const HEADER: usize = 19;
pub(super) const MAX_MESSAGE: usize = 4096;
pub(super) const NOTIFICATION: u8 = 3;
const OPEN: u8 = 1;
const UPDATE: u8 = 2;
const KEEPALIVE: u8 = 4;
const ROUTE_REFRESH: u8 = 5;
const VERSION: u8 = 4;
const CAPABILITIES: u8 = 2;
/// The parameter type that announces lengths of two bytes (RFC 9072).
const EXTENDED_PARAMETERS: u8 = 255;
/// The flag of a path attribute whose length has two bytes.
const EXTENDED_LENGTH: u8 = 0x10;

#[derive(Debug)]
pub(super) struct Open {
    /// The ASN in the header, which has only two bytes.
    pub(super) short_asn: u16,
    pub(super) hold_seconds: u16,
    pub(super) router_id: Ipv4Addr,
    /// The capabilities that could be read. One that could not is as good as unknown.
    pub(super) capabilities: Vec<BgpCapability>,
}

#[derive(Debug)]
pub(super) enum Message {
    Open(Open),
    Update,
    Notification(Notification),
    Keepalive,
    /// The router asks for the routes of a family again. With `None`, there is nothing to do.
    RouteRefresh(Option<Family>),
}

/// Takes a value from the front of `bytes`, after its length of one or two bytes.
fn take_value<'a>(bytes: &mut &'a [u8], is_wide: bool) -> Option<&'a [u8]> {
    let length = bytes.split_off(..if is_wide { 2 } else { 1 })?;
    bytes.split_off(..length.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

/// Reads the first message of `bytes`, and returns it with its length. Returns `None` if it is incomplete.
pub(super) fn read(bytes: &[u8]) -> Result<Option<(Message, usize)>, SessionError> {
    let Some(&[ref marker @ .., high, low, kind]) = bytes.first_chunk::<HEADER>() else {
        return Ok(None);
    };
    if *marker != MARKER {
        return Err(SessionError::malformed(
            "something other than BGP",
            Code::NOT_SYNCHRONIZED,
            &[],
        ));
    }
    let allowed = match kind {
        OPEN => 29..=MAX_MESSAGE,
        UPDATE => 23..=MAX_MESSAGE,
        NOTIFICATION => 21..=MAX_MESSAGE,
        KEEPALIVE => HEADER..=HEADER,
        ROUTE_REFRESH => HEADER..=MAX_MESSAGE,
        _ => {
            return Err(SessionError::malformed(
                "a message of an unknown type",
                Code::BAD_TYPE,
                &[kind],
            ));
        }
    };
    let length = usize::from(u16::from_be_bytes([high, low]));
    if !allowed.contains(&length) {
        return Err(SessionError::malformed(
            "a message with a wrong length",
            Code::BAD_LENGTH,
            &[high, low],
        ));
    }
    let message = match (kind, bytes.get(HEADER..length)) {
        (_, None) => return Ok(None),
        (OPEN, Some(body)) => Message::Open(read_open(body)?),
        (UPDATE, Some(body)) => check_update(body).map(|()| Message::Update)?,
        (NOTIFICATION, Some([code, subcode, data @ ..])) => {
            Message::Notification(Code(*code, *subcode).with(data))
        }
        (KEEPALIVE, _) => Message::Keepalive,
        (_, Some([0, 1, 0, 1, ..])) => Message::RouteRefresh(Some(Family::V4)),
        (_, Some([0, 2, 0, 1, ..])) => Message::RouteRefresh(Some(Family::V6)),
        (_, Some([_, _, _, _, ..])) => Message::RouteRefresh(None),
        (_, Some(_)) => {
            let what = "a ROUTE-REFRESH that is too short";
            return Err(SessionError::malformed(what, Code::BAD_REFRESH_LENGTH, &bytes[..length]));
        }
    };
    Ok(Some((message, length)))
}

fn read_open(body: &[u8]) -> Result<Open, SessionError> {
    let malformed = || SessionError::malformed("a malformed OPEN", Code::BAD_OPEN, &[]);
    let (&[version, asn_high, asn_low, hold_high, hold_low, id @ ..], mut rest) =
        body.split_first_chunk::<9>().ok_or_else(malformed)?;
    let hold_seconds = u16::from_be_bytes([hold_high, hold_low]);
    if version != VERSION {
        return Err(SessionError::malformed(
            "a version of BGP other than 4",
            Code::BAD_VERSION,
            &[0, VERSION],
        ));
    }
    if matches!(hold_seconds, 1 | 2) {
        return Err(SessionError::malformed("a hold time below 3 s", Code::BAD_HOLD_TIME, &[]));
    }
    if id == [0; 4] {
        return Err(SessionError::malformed("the router id 0.0.0.0", Code::BAD_IDENTIFIER, &[]));
    }
    let is_wide = matches!(rest, [1..=255, EXTENDED_PARAMETERS, ..]);
    if is_wide {
        rest = &rest[2..];
    }
    let mut parameters =
        take_value(&mut rest, is_wide).filter(|_| rest.is_empty()).ok_or_else(malformed)?;
    let mut capabilities = Vec::new();
    while let Some(&kind) = parameters.split_off_first() {
        let mut list = take_value(&mut parameters, is_wide).ok_or_else(malformed)?;
        if kind != CAPABILITIES {
            return Err(SessionError::malformed(
                "an unknown parameter in its OPEN",
                Code::BAD_PARAMETER,
                &[],
            ));
        }
        while let [_, length, ..] = *list {
            let one = list.split_off(..2 + usize::from(length)).ok_or_else(malformed)?;
            capabilities.extend(BgpCapability::parse(&mut SliceReader::new(one)).ok());
        }
        if !list.is_empty() {
            return Err(malformed());
        }
    }
    let short_asn = u16::from_be_bytes([asn_high, asn_low]);
    Ok(Open { short_asn, hold_seconds, router_id: id.into(), capabilities })
}

/// Checks what the router itself has written. The values of attributes may come from anywhere on the
/// internet, and must not end a session (RFC 7606).
fn check_update(mut body: &[u8]) -> Result<(), SessionError> {
    let bad_list = || {
        SessionError::malformed(
            "an UPDATE whose lengths do not add up",
            Code::BAD_ATTRIBUTE_LIST,
            &[],
        )
    };
    let withdrawn = take_value(&mut body, true).ok_or_else(bad_list)?;
    let mut attributes = take_value(&mut body, true).ok_or_else(bad_list)?;
    while !attributes.is_empty() {
        let flags = attributes.split_off(..2).ok_or_else(bad_list)?[0];
        take_value(&mut attributes, flags & EXTENDED_LENGTH != 0).ok_or_else(bad_list)?;
    }
    for mut prefixes in [withdrawn, body] {
        while let Some(&bits) = prefixes.split_off_first() {
            if bits > 32 || prefixes.split_off(..usize::from(bits).div_ceil(8)).is_none() {
                return Err(SessionError::malformed(
                    "an UPDATE with a malformed prefix",
                    Code::BAD_NETWORK,
                    &[],
                ));
            }
        }
    }
    Ok(())
}
