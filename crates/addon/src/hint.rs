//! Advice on how to allow what an apply has refused, worded for whoever reads it.

use towline_api::link::addon::ProtectedKind;

/// Says who reads an addon's messages, and so which switches those messages may name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Audience {
    /// The reader has run a `towline addon` command that changes an addon, and has all its flags.
    #[default]
    AddonCommand,
    /// The reader has run `towline addon status`, which changes nothing.
    StatusCommand,
    /// The reader has run `towline install`, which has `--adopt` and none of the other flags.
    InstallCommand,
    /// The reader edits the fields of an Addon on a hub.
    AddonObject,
    /// The reader has no switch, because towline applies this addon for its own purposes.
    Internal,
}

/// A way to allow what was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hint {
    Adopt,
    AdoptFromAddon,
    AdoptFromHub,
    Recreate,
    AlsoDelete(ProtectedKind),
    AllowClaimDeletion,
    Move,
}

impl Hint {
    /// Returns the clause that ends a message, or nothing if the reader has no such switch.
    pub(crate) fn clause(self, audience: Audience) -> String {
        let lead = match self {
            Self::Adopt => "to take it over,",
            Self::AdoptFromAddon => "to move it here,",
            Self::AdoptFromHub => "change the Addon there, or",
            Self::Recreate => "to delete it and create it again,",
            Self::AlsoDelete(_) => "to delete it,",
            Self::AllowClaimDeletion => "to allow that,",
            Self::Move => "a name is one addon in the whole cluster, so choose another, or",
        };
        self.switch(audience).map(|switch| format!("; {lead} {switch}")).unwrap_or_default()
    }

    fn switch(self, audience: Audience) -> Option<String> {
        let also_delete = |kind: ProtectedKind| match audience {
            Audience::AddonObject => format!("let the Addon's alsoDelete have {}", kind.name()),
            Audience::StatusCommand => {
                format!("run towline addon apply with --also-delete {}", kind.name())
            }
            _ => format!("give --also-delete {}", kind.name()),
        };
        let boolean = |name: &str| match audience {
            Audience::AddonObject => format!("set {name}: true in the Addon"),
            _ => format!("give --{name}"),
        };
        match (self, audience) {
            (_, Audience::Internal) | (Self::Move, Audience::AddonObject) => None,
            (Self::Adopt | Self::AdoptFromAddon | Self::AdoptFromHub, _) => Some(boolean("adopt")),
            (_, Audience::InstallCommand) => None,
            (Self::Recreate, _) => Some(boolean("recreate")),
            (Self::Move, _) => Some(boolean("move")),
            (Self::AlsoDelete(kind), _) => Some(also_delete(kind)),
            (Self::AllowClaimDeletion, _) => Some(also_delete(ProtectedKind::Claims)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_names_only_a_switch_that_its_reader_has() {
        let crds = Hint::AlsoDelete(ProtectedKind::Crds);
        for (hint, audience, expected) in [
            (Hint::Adopt, Audience::AddonCommand, "; to take it over, give --adopt"),
            (Hint::Adopt, Audience::InstallCommand, "; to take it over, give --adopt"),
            (Hint::Adopt, Audience::AddonObject, "; to take it over, set adopt: true in the Addon"),
            (Hint::Adopt, Audience::Internal, ""),
            (Hint::Recreate, Audience::InstallCommand, ""),
            (crds, Audience::AddonCommand, "; to delete it, give --also-delete crds"),
            (crds, Audience::AddonObject, "; to delete it, let the Addon's alsoDelete have crds"),
            (
                crds,
                Audience::StatusCommand,
                "; to delete it, run towline addon apply with --also-delete crds",
            ),
        ] {
            assert_eq!(hint.clause(audience), expected);
        }
    }
}
