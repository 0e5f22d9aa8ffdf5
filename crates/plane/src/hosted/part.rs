//! The parts of a hosted plane. Each is one Deployment, in an addon of its own.

use crate::config::Component;

/// How many members etcd has in a highly available plane.
pub(crate) const MEMBERS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    /// One member of etcd, by its number from 0.
    Member(usize),
    Api,
    Controllers,
    /// The throwaway control plane that tries new settings.
    Trial,
}

impl Part {
    /// Lists the parts of a component, in a plane whose etcd has this many members.
    pub(super) fn of(component: Component, members: usize) -> Vec<Self> {
        match component {
            Component::Etcd => (0..members).map(Self::Member).collect(),
            Component::Api => vec![Self::Api],
            Component::Controllers => vec![Self::Controllers],
        }
    }

    /// Returns the end of the names of the part's addon and objects.
    pub(super) fn name(self) -> String {
        match self {
            Self::Member(0) => Component::Etcd.name().to_owned(),
            // The hyphen is left out, so that the name of no other plane's object can be the same.
            Self::Member(number) => format!("{}{number}", Component::Etcd.name()),
            Self::Api => Component::Api.name().to_owned(),
            Self::Controllers => Component::Controllers.name().to_owned(),
            Self::Trial => "trial".to_owned(),
        }
    }
}
