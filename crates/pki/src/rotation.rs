//! What a CA remembers of the CAs that it replaced.
//!
//! Each replaced CA signs its successor once, and its key is then forgotten. A server sends those
//! signatures along, so whoever knows only an earlier CA still accepts it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;

use crate::certificate::pem_block;
use crate::{Certificate, Error};

const SEED_LABEL: &str = "TOWLINE DATA KEY";
const RETIRED_LABEL: &str = "TOWLINE RETIRED CA";

/// What the keys of a [`Locker`](crate::Locker) are made from.
pub(crate) type Seed = [u8; 32];

#[derive(Clone)]
pub(crate) struct RotationHistory {
    pub(crate) seed: Seed,
    /// Those that are still trusted, the latest first.
    pub(crate) earlier: Vec<CrossSignature>,
    /// The latest first.
    pub(crate) retired: Vec<Certificate>,
}

#[derive(Clone)]
pub(crate) struct CrossSignature {
    pub(crate) from: Certificate,
    /// The next CA's name and key, signed by this one.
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
    /// It follows the key in the key's file, with the current certificate, so that one write changes all.
    pub(crate) fn to_pem(&self, current: &Certificate) -> String {
        let earlier = self.earlier.iter().flat_map(|one| [one.signed.to_pem(), one.from.to_pem()]);
        let retired = self.retired.iter().map(|one| pem_block(RETIRED_LABEL, one.der()));
        let start = [pem_block(SEED_LABEL, &self.seed), current.to_pem()];
        start.into_iter().chain(earlier).chain(retired).collect()
    }

    /// None for the key of a CA that has replaced no other.
    pub(crate) fn from_pem(pem: &str) -> Result<Option<(Certificate, Self)>, Error> {
        let Some(seed) = blocks(pem, SEED_LABEL)?.pop() else { return Ok(None) };
        let mut all = Certificate::all_from_pem(pem)?;
        let current = all.remove(0);
        let (pairs, []) = all.as_chunks() else { return Err(Error::BadCertificate) };
        let retired = blocks(pem, RETIRED_LABEL)?.into_iter();
        let history = Self {
            seed: seed.try_into().map_err(|_| Error::BadKey)?,
            earlier: pairs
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
