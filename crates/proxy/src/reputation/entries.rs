//! The entries of a list, as a setting or a file spells them.

use std::collections::HashSet;
use std::fmt;

use super::address_set::{AddressSet, parse_network};
use super::error::EntryError;
use super::patterns::Patterns;
use crate::awaited::Awaited;
use crate::host::Host;
use crate::networks::Networks;

const MAX_FILE_ENTRIES: usize = 1_000_000;
const MAX_ZONES: usize = 8;
const MAX_INLINE_PATTERN_BYTES: usize = 256 << 10;
const MAX_FILE_PATTERN_BYTES: usize = 4 << 20;
/// A rough size of one name in a hash set, besides its text.
const NAME_OVERHEAD_BYTES: usize = 48;

/// What a list says about a client. The kinds that need DNS come last, which is the order to check them in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ListKind {
    /// Addresses and CIDRs.
    Addresses,
    /// The numbers of autonomous systems.
    Asns,
    /// Two-letter codes of countries.
    Countries,
    /// Patterns for the `User-Agent` header.
    UserAgents,
    /// Patterns for the `Referer` header.
    Referers,
    /// Patterns for the decoded path.
    Paths,
    /// Domains under which the address has its reverse DNS name.
    ReverseNames,
    /// The zones of DNS block lists.
    DnsblZones,
}

/// The content of a list.
pub enum Entries {
    /// A few networks.
    Networks(Networks),
    /// Any number of networks.
    Addresses(AddressSet),
    /// Sorted ASNs.
    Numbers(Vec<u32>),
    /// Domains or codes of countries, in lower case.
    Names(HashSet<Box<str>>),
    /// Regular expressions.
    Patterns(Patterns),
}

/// A list, whose entries may be replaced while requests use it.
pub struct List {
    /// What the entries are compared with.
    pub kind: ListKind,
    /// The entries, which a list that is fetched lacks at first.
    pub entries: Awaited<Entries>,
}

impl List {
    /// Creates a list whose entries are supplied later.
    pub fn pending(kind: ListKind) -> Self {
        Self { kind, entries: Awaited::default() }
    }

    /// Creates a list with these entries.
    pub fn of(kind: ListKind, entries: Entries) -> Self {
        let list = Self::pending(kind);
        list.entries.set(entries);
        list
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "List({:?})", self.kind)
    }
}

fn asn(text: &str) -> Option<u32> {
    text.strip_prefix("AS").or(text.strip_prefix("as")).unwrap_or(text).parse().ok()
}

fn country(text: &str) -> Option<Box<str>> {
    let is_code = text.len() == 2 && text.bytes().all(|byte| byte.is_ascii_alphabetic());
    is_code.then(|| text.to_ascii_lowercase().into())
}

fn domain(text: &str) -> Option<Box<str>> {
    let host = text.trim_matches('.').parse::<Host>().ok().filter(Host::is_exact)?;
    Some(host.as_str().into())
}

fn collect<'a, T, C: FromIterator<T>>(
    items: impl Iterator<Item = &'a str>,
    parse: fn(&str) -> Option<T>,
    expected: &'static str,
    mut reject: impl FnMut(EntryError) -> Result<(), EntryError>,
) -> Result<C, EntryError> {
    let entry = |item: &str| match parse(item) {
        Some(entry) => Ok(Some(entry)),
        None => reject(EntryError::Malformed { entry: item.to_owned(), expected }).map(|()| None),
    };
    items.map(entry).filter_map(Result::transpose).collect()
}

impl Entries {
    fn read<'a>(
        kind: ListKind,
        items: impl Iterator<Item = &'a str>,
        max_pattern_bytes: usize,
        reject: impl FnMut(EntryError) -> Result<(), EntryError>,
    ) -> Result<Self, EntryError> {
        Ok(match kind {
            ListKind::Addresses => {
                Self::Addresses(collect(items, parse_network, "an address or a CIDR", reject)?)
            }
            ListKind::Asns => {
                let mut numbers: Vec<u32> = collect(items, asn, "an ASN", reject)?;
                numbers.sort_unstable();
                Self::Numbers(numbers)
            }
            ListKind::Countries => {
                Self::Names(collect(items, country, "a country's two-letter code", reject)?)
            }
            ListKind::ReverseNames | ListKind::DnsblZones => {
                Self::Names(collect(items, domain, "a domain", reject)?)
            }
            ListKind::UserAgents | ListKind::Referers | ListKind::Paths => {
                Self::Patterns(Patterns::compile(items, max_pattern_bytes, reject)?)
            }
        })
    }

    /// Reads the items of a setting, all of which must be valid.
    pub fn of_items(kind: ListKind, items: &[&str]) -> Result<Self, EntryError> {
        if kind == ListKind::DnsblZones && items.len() > MAX_ZONES {
            return Err(EntryError::TooMany { limit: MAX_ZONES });
        }
        Self::read(kind, items.iter().copied(), MAX_INLINE_PATTERN_BYTES, Err)
    }

    /// Reads a file with one entry a line, and returns how many invalid lines it has skipped.
    ///
    /// A comment starts with `#` or `;`. A line of user agents is one pattern that matches whole words,
    /// and in other lists only the first word of a line counts.
    pub fn of_file(kind: ListKind, text: &str) -> Result<(Self, usize), EntryError> {
        let lines = text.lines().map(str::trim);
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with(['#', ';']));
        let count = lines.clone().count();
        if count > MAX_FILE_ENTRIES {
            return Err(EntryError::TooMany { limit: MAX_FILE_ENTRIES });
        }
        // The lines of a web page are valid patterns.
        if lines.clone().next().is_some_and(|line| line.starts_with('<')) {
            return Err(EntryError::NotAList);
        }
        let mut skipped = 0;
        let skip = |_| {
            skipped += 1;
            Ok(())
        };
        let entries = match kind {
            ListKind::UserAgents => {
                let words = lines.map(|line| format!(r"\b{line}\b"));
                Self::Patterns(Patterns::compile(words, MAX_FILE_PATTERN_BYTES, skip)?)
            }
            ListKind::Paths => {
                let words = lines.filter_map(|line| line.split_whitespace().next());
                let is_path = |word: &&str| word.starts_with(['/', '^']);
                let paths = words.clone().filter(is_path);
                let entries = Self::read(kind, paths, MAX_FILE_PATTERN_BYTES, skip)?;
                skipped += words.filter(|word| !is_path(word)).count();
                entries
            }
            _ => {
                let words = lines.filter_map(|line| line.split([' ', '\t', '#', ';', ',']).next());
                Self::read(kind, words, MAX_FILE_PATTERN_BYTES, skip)?
            }
        };
        if skipped * 2 > count { Err(EntryError::NotAList) } else { Ok((entries, skipped)) }
    }

    /// Returns roughly how much memory the entries take.
    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::Networks(_) => 0,
            Self::Addresses(set) => set.memory_bytes(),
            Self::Numbers(numbers) => size_of_val(&**numbers),
            Self::Names(names) => names.iter().map(|name| name.len() + NAME_OVERHEAD_BYTES).sum(),
            Self::Patterns(patterns) => patterns.memory_bytes(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_have_comments_notes_and_a_few_bad_lines() {
        let text =
            "; Feed\n192.0.2.0/24 ; SBL1\n\n# more\n2001:db8::1\t7\n198.51.100.7#x\nnonsense\n";
        let Ok((Entries::Addresses(set), 1)) = Entries::of_file(ListKind::Addresses, text) else {
            panic!()
        };
        let found = ["192.0.2.9", "2001:db8::1", "198.51.100.7", "198.51.100.8"]
            .map(|address| set.contains(address.parse().unwrap()));
        assert_eq!(found, [true, true, true, false]);
    }

    #[test]
    fn a_line_of_user_agents_matches_whole_words() {
        let text = "Bad\\ Bot\nscan\\-it\n(?=unsupported)\n";
        let Ok((Entries::Patterns(set), 1)) = Entries::of_file(ListKind::UserAgents, text) else {
            panic!()
        };
        let found = ["a Bad Bot/1", "scan-it", "rescan-it", "bad bot", ""]
            .map(|agent| set.is_match(agent.as_bytes()));
        assert_eq!(found, [true, true, false, false, false]);
    }

    #[test]
    fn an_empty_file_of_patterns_matches_nothing() {
        let Ok((Entries::Patterns(set), 0)) = Entries::of_file(ListKind::Paths, "# none\n") else {
            panic!()
        };
        assert!(!set.is_match(b"/") && !set.is_match(b""));
    }

    #[test]
    fn a_file_that_is_no_list_or_too_large_is_refused_without_being_quoted() {
        for (kind, text, says) in [
            (ListKind::Addresses, "secret\nsecret\n::1".to_owned(), "most of its lines"),
            (ListKind::UserAgents, "<html>\nsecret".to_owned(), "most of its lines"),
            (ListKind::Paths, "/(secret{999}){999}".to_owned(), "limit of 4096 KiB"),
            (ListKind::Asns, "1\n".repeat(MAX_FILE_ENTRIES + 1), "over 1000000 entries"),
        ] {
            let error = Entries::of_file(kind, &text).err().unwrap().to_string();
            assert!(error.contains(says) && !error.contains("secret"), "{error}");
        }
    }
}
