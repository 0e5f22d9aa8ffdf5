//! Dynamic updates (RFC 2136) that are signed with TSIG (RFC 8945).

use std::io;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use hickory_proto::ProtoError;
use hickory_proto::op::{Message, Query, ResponseCode, update_message};
use hickory_proto::rr::rdata::TXT;
use hickory_proto::rr::rdata::tsig::TsigAlgorithm;
use hickory_proto::rr::{Name, RData, Record, RecordSet, RecordType, TSigner};
use tokio::net::TcpStream;
use towline_proxy::reputation::exchange_over_tcp;

use super::{Change, TxtRecord};

const TIMEOUT: Duration = Duration::from_secs(10);
const TTL_SECONDS: u32 = 60;
/// How far the server's clock may differ, as RFC 8945 recommends.
const FUDGE_SECONDS: u16 = 300;

#[derive(Debug, thiserror::Error)]
pub(in crate::controller::acme) enum UpdateError {
    #[error("cannot reach the server: {0}")]
    Io(#[from] io::Error),
    #[error("no answer within {TIMEOUT:?}")]
    TimedOut,
    #[error("a message is malformed, or has a wrong signature: {0}")]
    Protocol(#[from] ProtoError),
    #[error("the server has no zone for that name, or the name is a CNAME")]
    NoZone,
    #[error("the server answers \"{0}\"; check the TSIG key, what it may update, and the clocks")]
    Refused(ResponseCode),
}

pub(super) struct Rfc2136 {
    host: String,
    port: u16,
    signer: TSigner,
}

fn decode(bytes: &[u8]) -> Result<Message, ProtoError> {
    Ok(Message::from_vec(bytes)?)
}

impl Rfc2136 {
    /// `key` is `ALGORITHM:NAME:BASE64`, as `nsupdate -y` takes it.
    pub(super) fn new(host: String, port: u16, key: &str) -> Option<Self> {
        let [algorithm, name, secret] = Vec::from_iter(key.split(':')).try_into().ok()?;
        let algorithm = match &*algorithm.to_ascii_lowercase() {
            "hmac-sha256" => TsigAlgorithm::HmacSha256,
            "hmac-sha384" => TsigAlgorithm::HmacSha384,
            "hmac-sha512" => TsigAlgorithm::HmacSha512,
            _ => return None,
        };
        let secret = BASE64.decode(secret).ok().filter(|secret| !secret.is_empty())?;
        let name = Name::from_ascii(name.to_ascii_lowercase()).ok()?;
        Some(Self {
            host,
            port,
            signer: TSigner::new(secret, algorithm, name, FUDGE_SECONDS).ok()?,
        })
    }

    /// Sends a signed message, and returns the response once its signature is verified. The signature also
    /// selects the view of a server that has several.
    async fn exchange(&self, mut message: Message) -> Result<Message, UpdateError> {
        let now = jiff::Timestamp::now().as_second().unsigned_abs();
        let verifier = message.finalize(&self.signer, now)?;
        let sent = message.to_vec()?;
        let exchange = async {
            exchange_over_tcp(TcpStream::connect((&*self.host, self.port)).await?, &sent).await
        };
        let bytes =
            tokio::time::timeout(TIMEOUT, exchange).await.map_err(|_| UpdateError::TimedOut)??;
        let response = decode(&bytes)?;
        if ![ResponseCode::NoError, ResponseCode::NXDomain].contains(&response.response_code) {
            return Err(UpdateError::Refused(response.response_code));
        }
        verifier.map(|mut verifier| verifier.verify(&bytes)).transpose()?;
        Ok(response)
    }

    /// Returns the zone that `name` is in, whose SOA record the server gives even if the name has none.
    async fn zone_of(&self, name: &Name) -> Result<Name, UpdateError> {
        let mut query = Message::query();
        query.add_query(Query::query(name.clone(), RecordType::SOA));
        let response = self.exchange(query).await?;
        let has = |kind| response.all_sections().filter(move |record| record.record_type() == kind);
        let zone = has(RecordType::SOA).find(|record| record.name.zone_of(name));
        let zone = zone.filter(|_| has(RecordType::CNAME).next().is_none());
        zone.map(|record| record.name.clone()).ok_or(UpdateError::NoZone)
    }

    pub(super) async fn update(
        &self,
        change: Change,
        record: &TxtRecord,
    ) -> Result<(), UpdateError> {
        let name = Name::from_ascii(&record.name)?;
        let zone = self.zone_of(&name).await?;
        let text = TXT::try_from(record.value.clone());
        let data = RData::TXT(text.map_err(|error| ProtoError::from(error.to_string()))?);
        let records = RecordSet::from(Record::from_rdata(name, TTL_SECONDS, data));
        let update = match change {
            Change::Add => update_message::append(records, zone, false, false),
            Change::Remove => update_message::delete_by_rdata(records, zone, false),
        };
        self.exchange(update).await.map(drop)
    }
}
