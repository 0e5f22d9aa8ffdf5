//! How another product's names map to towline's.

use super::catalogue::Impact;
use super::value::{Parsed, ValueError};

/// towline's names, each with a value.
pub(super) type Pairs = Parsed<Vec<(String, String)>>;

#[derive(Clone, Copy)]
pub(super) enum Mapping {
    /// The same value, under this name.
    To(&'static str),
    /// The same, and it brings that product's defaults for some other settings.
    Implying(&'static str, &'static [(&'static str, &'static str)]),
    /// Written another way. The name is that of the setting that it mainly feeds.
    Via(&'static str, fn(&str) -> Pairs),
    /// towline always does what these values say, and cannot do what any other says.
    Only(&'static [&'static str], Impact),
    /// A flag of the edge does this.
    Flag(&'static str, Impact),
    /// It tunes what towline has no need of.
    Irrelevant,
}

pub(super) const OFF: &[&str] = &["no", "false", "off"];
pub(super) const ON: &[&str] = &["yes", "true", "on"];

/// A feature that towline lacks.
pub(super) const UNSUPPORTED: Mapping = Mapping::Only(OFF, Impact::Behaviour);
pub(super) const UNSUPPORTED_GUARD: Mapping = Mapping::Only(OFF, Impact::Access);

/// Gives the value of a name in the same spelling, which is empty if there is none.
pub(super) type Written<'a> = &'a dyn Fn(&str) -> &'a str;

pub(super) struct Dialect {
    pub(super) prefix: &'static str,
    /// Names that mean the same stand together, with spaces between.
    pub(super) names: &'static [(&'static str, Mapping)],
    /// The start of a lacking feature's many parameters, its switch, and whether it is on unless switched off.
    pub(super) families: &'static [(&'static str, &'static str, bool, Impact)],
    /// Whether the product pays no heed to a name, given what is written for it and for the others.
    pub(super) ignores: fn(&str, Written<'_>) -> bool,
}

impl Dialect {
    pub(super) fn all(&self) -> impl Iterator<Item = (&'static str, Mapping)> {
        self.names
            .iter()
            .flat_map(|(names, mapping)| names.split_whitespace().map(|name| (name, *mapping)))
    }

    pub(super) fn mapping(&self, wanted: &str) -> Option<Mapping> {
        self.all().find(|(name, _)| *name == wanted).map(|(_, mapping)| mapping)
    }
}

pub(super) fn pair(name: &str, value: &str) -> Pairs {
    Ok(vec![(name.to_owned(), value.to_owned())])
}

/// One header, under a name that starts with `family`.
pub(super) fn header(family: &str, name: &str, value: &str) -> Parsed<(String, String)> {
    match value.split('$').skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_lowercase())) {
        true => Err(ValueError::HeaderVariable),
        false => Ok((
            format!("{family}{}", name.trim().to_ascii_lowercase()),
            value.trim().trim_matches('"').to_owned(),
        )),
    }
}
