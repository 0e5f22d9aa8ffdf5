//! How another product's names map to towline's.

use super::setter::Impact;
use super::value::{Parsed, ValueError};

/// towline's names, each with a value.
pub(super) type Pairs = Parsed<Vec<(String, String)>>;

#[derive(Clone, Copy)]
pub(super) enum Mapping {
    /// The value is passed unchanged to the setting with this name.
    To(&'static str),
    /// As `To`, and the annotation also implies that product's defaults for some other settings.
    Implying(&'static str, &'static [(&'static str, &'static str)]),
    /// The value is converted by a function. The name is the setting that it mainly feeds.
    Via(&'static str, fn(&str) -> Pairs),
    /// towline always does what these values say, and cannot do what any other says.
    Only(&'static [&'static str], Impact),
    /// A flag of the edge does this.
    Flag(&'static str, Impact),
    /// The annotation tunes something that towline does not need.
    Irrelevant,
}

pub(super) const OFF: &[&str] = &["no", "false", "off"];
pub(super) const ON: &[&str] = &["yes", "true", "on"];

/// A feature that towline lacks.
pub(super) const UNSUPPORTED: Mapping = Mapping::Only(OFF, Impact::Behaviour);
pub(super) const UNSUPPORTED_GUARD: Mapping = Mapping::Only(OFF, Impact::Access);

/// Looks up the value of another name in the same dialect. The value is empty if the name is not set.
pub(super) type Written<'a> = &'a dyn Fn(&str) -> &'a str;

pub(super) struct Dialect {
    pub(super) prefix: &'static str,
    /// The mappings. Names that share a mapping are in one string, separated by spaces.
    pub(super) names: &'static [(&'static str, Mapping)],
    /// The unsupported features that have many parameters: the parameters' prefix, the feature's switch,
    /// whether the feature is on by default, and its impact.
    pub(super) families: &'static [(&'static str, &'static str, bool, Impact)],
    /// Returns whether the product ignores a name, given the values of that name and of the others.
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

/// Returns the setting for one header, under a name that starts with `family`.
pub(super) fn header(family: &str, name: &str, value: &str) -> Parsed<(String, String)> {
    match value.split('$').skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_lowercase())) {
        true => Err(ValueError::HeaderVariable),
        false => Ok((
            format!("{family}{}", name.trim().to_ascii_lowercase()),
            value.trim().trim_matches('"').to_owned(),
        )),
    }
}
