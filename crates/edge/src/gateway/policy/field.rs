//! Describes one field of an EdgePolicy: its type, and the guard that it belongs to.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FieldType {
    Switch,
    Integer,
    Text,
    /// A time or a size, which is a number or has a unit.
    Quantity,
    Choice(&'static [&'static str]),
    List,
    /// A list of which an empty one would mean the opposite of what it says.
    NonEmptyList,
    IntegerList,
    /// A list of patterns or URLs, which may contain commas.
    Words,
    /// A map from the names of headers, or from labels, to their values.
    Headers,
}

/// The fields that together make one guard.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Group {
    Other,
    Acme,
    Allow,
    Deny,
    Block,
    Countries,
    Dnsbl,
    CrowdSec,
    Challenge,
    ListsRequired,
    /// The fields of `Limits` that also exempt clients from the challenge and from block lists.
    Exemption,
    Methods,
    Origins,
    BasicAuth,
    AuthServer,
    AuthExemption,
    Firewall,
    Limits,
    ClientAddress,
    Https,
    Profile,
}

impl Group {
    /// Returns whether the fields of `other` could weaken this guard.
    pub(super) fn is_undone_by(self, other: Self) -> bool {
        match self {
            Self::Other | Self::Acme => false,
            Self::Countries | Self::Dnsbl | Self::CrowdSec | Self::Challenge
                if other == Self::ClientAddress =>
            {
                true
            }
            Self::Dnsbl | Self::CrowdSec | Self::Challenge | Self::Limits | Self::Profile
                if other == Self::Exemption =>
            {
                true
            }
            Self::Deny | Self::CrowdSec if other == Self::ListsRequired => true,
            Self::Allow | Self::Deny | Self::Limits | Self::Firewall
                if other == Self::ClientAddress =>
            {
                true
            }
            Self::BasicAuth | Self::AuthServer if other == Self::AuthExemption => true,
            Self::Profile
                if matches!(other, Self::Methods | Self::Limits | Self::ClientAddress) =>
            {
                true
            }
            _ => self == other,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Field {
    pub(crate) setting: &'static str,
    pub(crate) kind: FieldType,
    pub(super) group: Group,
    pub(super) description: &'static str,
}

pub(super) const fn field(
    setting: &'static str,
    kind: FieldType,
    group: Group,
    description: &'static str,
) -> Field {
    Field { setting, kind, group, description }
}
