//! Values by host name, found from the most specific name to the least.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};

use foldhash::{HashMap, HashMapExt};

use crate::host::Host;

/// A wildcard that is looked up by what follows its `*`, so that a look-up builds no string.
#[derive(Clone, PartialEq, Eq)]
struct Wildcard(Host);

impl Borrow<str> for Wildcard {
    fn borrow(&self) -> &str {
        &self.0.as_str()[1..]
    }
}

impl Hash for Wildcard {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Borrow::<str>::borrow(self).hash(state);
    }
}

/// A map whose keys are names, wildcards, and the empty name that stands for every host.
#[derive(Clone)]
pub struct HostMap<T> {
    names: HashMap<Host, T>,
    wildcards: HashMap<Wildcard, T>,
}

impl<T> Default for HostMap<T> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<T> FromIterator<(Host, T)> for HostMap<T> {
    fn from_iter<I: IntoIterator<Item = (Host, T)>>(entries: I) -> Self {
        let entries = entries.into_iter();
        let mut map = Self::with_capacity(entries.size_hint().0);
        entries.for_each(|(host, value)| map.insert(host, value));
        map
    }
}

impl<T> HostMap<T> {
    pub(super) fn with_capacity(names: usize) -> Self {
        Self { names: HashMap::with_capacity(names), wildcards: HashMap::new() }
    }

    /// Adds or replaces the value of a host.
    pub fn insert(&mut self, host: Host, value: T) {
        match host.as_str().starts_with('*') {
            true => self.wildcards.insert(Wildcard(host), value),
            false => self.names.insert(host, value),
        };
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Host, &T)> {
        self.names.iter().chain(self.wildcards.iter().map(|(key, value)| (&key.0, value)))
    }

    /// Returns the value whose key is exactly `host`.
    pub(super) fn get(&self, host: &str) -> Option<&T> {
        match host.strip_prefix('*') {
            Some(suffix) => self.wildcards.get(suffix),
            None => self.names.get(host),
        }
    }

    /// Returns the wildcards whose `*` stands for up to `labels` labels of `name`, the longest first.
    pub(super) fn wildcards_for<'a>(
        &'a self,
        name: &str,
        labels: usize,
    ) -> impl Iterator<Item = &'a T> {
        let labels = if self.wildcards.is_empty() || name.starts_with('.') { 0 } else { labels };
        let dots = name.bytes().enumerate().filter(|(_, byte)| *byte == b'.');
        dots.take(labels).filter_map(move |(at, _)| self.wildcards.get(&name[at..]))
    }

    /// Returns the values for `name`: its own, its wildcards', and the one for every host.
    pub(super) fn matches<'a>(&'a self, name: &str, labels: usize) -> impl Iterator<Item = &'a T> {
        let any = std::iter::once_with(|| self.names.get("")).flatten();
        self.names.get(name).into_iter().chain(self.wildcards_for(name, labels)).chain(any)
    }

    /// Returns the most specific value for `name`, where `*` stands for any number of labels.
    pub fn best(&self, name: &str) -> Option<&T> {
        self.matches(name, usize::MAX).next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_finds_its_keys_from_the_most_specific_on() {
        let keys = ["", "*.com", "*.b.com", "a.b.com"];
        let map = HostMap::from_iter(keys.map(|key| (key.parse().unwrap(), key)));
        let found = |name, labels| Vec::from_iter(map.matches(name, labels).copied());
        assert_eq!(found("a.b.com", usize::MAX), ["a.b.com", "*.b.com", "*.com", ""]);
        assert_eq!(found("x.a.b.com", 1), [""]);
        assert_eq!(found("b.com", usize::MAX), ["*.com", ""]);
        assert_eq!(found("com", usize::MAX), [""]);
    }
}
