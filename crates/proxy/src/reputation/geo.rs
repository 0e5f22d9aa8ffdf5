//! Countries and autonomous systems, from a database in MaxMind's format.

use std::net::IpAddr;

use maxminddb::PathElement::Key;
use maxminddb::{LookupResult, MaxMindDbError, Reader};

/// This many networks are read to learn which facts a database has, since its type's name varies by vendor.
const SAMPLED_NETWORKS: usize = 1000;

/// Why a file is of no use as a database.
#[derive(Debug, thiserror::Error)]
pub enum InvalidGeoDatabase {
    /// The file is damaged, or has another format.
    #[error("it is not a database in MaxMind's format: {0}")]
    Format(#[from] MaxMindDbError),
    /// The database is about something else.
    #[error("its records have neither a country nor an ASN")]
    NoFacts,
}

/// One database, in memory.
pub struct GeoDatabase {
    reader: Reader<Vec<u8>>,
    /// Whether its records have countries.
    pub has_countries: bool,
    /// Whether its records have ASNs.
    pub has_asns: bool,
}

type Record<'a> = LookupResult<'a, Vec<u8>>;

/// Reads the layout of MaxMind and DB-IP, or else that of IPinfo.
fn country_in(record: &Record<'_>) -> Option<String> {
    let paths = [
        &[Key("country"), Key("iso_code")][..],
        &[Key("registered_country"), Key("iso_code")],
        &[Key("country_code")],
        &[Key("country")],
    ];
    let code = |path| record.decode_path::<&str>(path).ok()?.filter(|code| code.len() == 2);
    paths.into_iter().find_map(code).map(str::to_ascii_lowercase)
}

fn asn_in(record: &Record<'_>) -> Option<u32> {
    let number = record.decode_path(&[Key("autonomous_system_number")]).ok().flatten();
    number.or_else(|| {
        record.decode_path::<&str>(&[Key("asn")]).ok()??.strip_prefix("AS")?.parse().ok()
    })
}

impl GeoDatabase {
    /// Reads the content of a `.mmdb` file.
    pub fn new(bytes: Vec<u8>) -> Result<Self, InvalidGeoDatabase> {
        let reader = Reader::from_source(bytes)?;
        let mut has_countries = false;
        let mut has_asns = false;
        for record in reader.networks(Default::default())?.take(SAMPLED_NETWORKS) {
            let record = record?;
            has_countries |= country_in(&record).is_some();
            has_asns |= asn_in(&record).is_some();
        }
        if !has_countries && !has_asns {
            return Err(InvalidGeoDatabase::NoFacts);
        }
        Ok(Self { reader, has_countries, has_asns })
    }

    /// Returns the country's code in lower case.
    pub(super) fn country(&self, address: IpAddr) -> Option<String> {
        country_in(&self.has_countries.then(|| self.reader.lookup(address))?.ok()?)
    }

    pub(super) fn asn(&self, address: IpAddr) -> Option<u32> {
        asn_in(&self.has_asns.then(|| self.reader.lookup(address))?.ok()?)
    }
}
