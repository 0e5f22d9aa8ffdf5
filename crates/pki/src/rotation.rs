//! What a CA remembers of the CAs that it replaced.
//!
//! Each replaced CA signs its successor once, and its key is then discarded. A server sends those
//! cross-signatures in its chain, so a client that knows only an earlier CA still accepts the server.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use crate::certificate::pem_block;
use crate::{Certificate, Error};

const SEED_LABEL: &str = "TOWLINE DATA KEY";
const RETIRED_LABEL: &str = "TOWLINE RETIRED CA";

/// The secret from which the keys of a [`DataCipher`](crate::DataCipher) are derived.
pub(crate) type Seed = [u8; 32];

#[derive(Clone)]
pub(crate) struct RotationHistory {
    pub(crate) seed: Seed,
    /// The predecessors that are still trusted, with the latest first.
    pub(crate) predecessors: Vec<CrossSignature>,
    /// The predecessors that are no longer trusted, with the latest first.
    pub(crate) retired: Vec<Certificate>,
}

#[derive(Clone)]
pub(crate) struct CrossSignature {
    /// The certificate of the replaced CA.
    pub(crate) from: Certificate,
    /// The successor's name and key, signed by the replaced CA.
    pub(crate) signed: Certificate,
}

fn blocks(pem: &str, label: &str) -> Result<Vec<Vec<u8>>, Error> {
    let start = format!("-----BEGIN {label}-----");
    let end = format!("-----END {label}-----");
    let decode = |rest: &str| {
        let body: String = rest.split_once(&end)?.0.split_whitespace().collect();
        BASE64.decode(body).ok()
    };
    pem.split(&start).skip(1).map(|rest| decode(rest).ok_or(Error::BadKey)).collect()
}

impl RotationHistory {
    /// Encodes the history with the `current` certificate. The result follows the key in the key's file, so
    /// that one write changes all three.
    pub(crate) fn to_pem(&self, current: &Certificate) -> String {
        let predecessors =
            self.predecessors.iter().flat_map(|ca| [ca.signed.to_pem(), ca.from.to_pem()]);
        let retired = self.retired.iter().map(|ca| pem_block(RETIRED_LABEL, ca.der()));
        let start = [pem_block(SEED_LABEL, &self.seed), current.to_pem()];
        start.into_iter().chain(predecessors).chain(retired).collect()
    }

    /// Reads the current certificate and the history from a key's file. Returns `None` if the CA has replaced
    /// no other.
    pub(crate) fn from_pem(pem: &str) -> Result<Option<(Certificate, Self)>, Error> {
        let Some(seed) = blocks(pem, SEED_LABEL)?.pop() else { return Ok(None) };
        let mut all = Certificate::all_from_pem(pem)?;
        let current = all.remove(0);
        let (pairs, []) = all.as_chunks() else { return Err(Error::BadCertificate) };
        let retired = blocks(pem, RETIRED_LABEL)?.into_iter();
        let history = Self {
            seed: seed.try_into().map_err(|_| Error::BadKey)?,
            predecessors: pairs
                .iter()
                .cloned()
                .map(|[signed, from]| CrossSignature { from, signed })
                .collect(),
            retired: retired
                .map(|der| Certificate::from_der(&der.into()))
                .collect::<Result<_, _>>()?,
        };
        Ok(Some((current, history)))
    }
}
