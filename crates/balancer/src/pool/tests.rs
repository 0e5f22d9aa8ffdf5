//! Parsing, validating and counting pools.

use super::*;

/// Parses pools as `TOWLINE_POOL` spells them.
pub(crate) fn pools(text: &str) -> Result<Pools, ParseError> {
    Pools::new(&text.split_whitespace().map(str::parse).collect::<Result<Vec<_>, _>>()?)
}

#[test]
fn a_pool_reads_back_as_it_is_shown() {
    for (given, shown) in [
        ("192.0.2.16/28", "default=192.0.2.16/28"),
        ("192.0.2.16-192.0.2.31", "default=192.0.2.16/28"),
        ("192.0.2.1-192.0.2.2", "default=192.0.2.1-192.0.2.2"),
        ("a=192.0.2.5/32,2001:db8::/64", "a=192.0.2.5,2001:db8::/64"),
        ("192.0.2.1 b=192.0.2.2 192.0.2.3", "default=192.0.2.1,192.0.2.3 b=192.0.2.2"),
    ] {
        assert_eq!(pools(given).unwrap().to_string(), shown);
        assert_eq!(pools(shown).unwrap().to_string(), shown);
    }
}

#[test]
fn a_bad_pool_is_refused_with_its_cause() {
    let too_many: String = (0..4097).map(|n| format!("2001:db8::{n} ")).collect();
    for (given, cause) in [
        ("a=", "write it as"),
        ("192.0.2.1,", "write it as"),
        ("192.0.2.0/33", "write it as"),
        ("192.0.2.10-20", "write it as"),
        ("Big=192.0.2.1", "pool name"),
        ("192.0.2.5/28", "starts at 192.0.2.0/28"),
        ("192.0.2.9-192.0.2.1", "ends before it starts"),
        ("192.0.2.1-2001:db8::1", "one end is IPv4"),
        ("0.0.0.0/0", "unspecified"),
        ("126.0.0.1-128.0.0.1", "loopback"),
        ("::ffff:192.0.2.1", "IPv4-mapped"),
        ("fe80::/64", "link-local"),
        ("ff02::1", "multicast"),
        (
            "a=192.0.2.0/28 b=192.0.2.15",
            "192.0.2.15 in the pool b overlaps 192.0.2.0/28 in the pool a",
        ),
        ("2001:db8::/64,2001:db8::/32", "overlaps"),
        (&too_many, "the limit is 4096"),
    ] {
        let message = pools(given).unwrap_err().to_string();
        assert!(message.contains(cause), "{given}: {message}");
    }
}

#[test]
fn special_addresses_are_in_a_pool_but_not_on_offer() {
    for (given, family, first, size) in [
        ("192.0.2.0/24", Family::V4, "192.0.2.1", 254),
        ("192.0.2.240/28", Family::V4, "192.0.2.240", 15),
        ("10.0.0.255-10.0.2.0", Family::V4, "10.0.1.1", 254),
        ("192.0.2.7,2001:db8::/120", Family::V6, "2001:db8::1", 255),
    ] {
        let pool: Pool = given.parse().unwrap();
        assert_eq!(pool.assignable(family).next().unwrap().to_string(), first);
        assert_eq!((pool.size(family), pool.assignable(family).count() as u128), (size, size));
    }
    let pool: Pool = "192.0.2.0/24,2001:db8::/63".parse().unwrap();
    assert!(pool.contains("192.0.2.255".parse().unwrap()));
    assert_eq!(pool.size(Family::V6), (1 << 65) - 2);
}
