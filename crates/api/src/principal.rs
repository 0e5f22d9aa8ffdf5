//! The holder of a certificate from the hub's CA. The certificate names its holder in a URI.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{AgentId, ClusterId, ParseError, ReplicaId};

/// A name in every certificate that a hub issues to itself, whatever its URL.
pub const HUB_SERVER_NAME: &str = "hub.towline.internal";

/// Counts the renewals of an agent's certificate. Once the hub has seen a generation, it rejects all earlier
/// generations.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub u32);

impl Generation {
    /// Returns the generation of the next renewal.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// The identity in the certificate of an agent or a worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AgentPrincipal {
    /// The cluster that the holder serves.
    pub cluster: ClusterId,
    /// The enrolment that the certificate stems from.
    pub agent: AgentId,
    /// How often the certificate has been renewed.
    pub generation: Generation,
}

/// The holder of a certificate, written as a URI that starts with the role: `towline://hub`,
/// `towline://replica/ID`, `towline://agent/CLUSTER/AGENT/GENERATION` or
/// `towline://worker/CLUSTER/AGENT/GENERATION`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Principal {
    /// A hub, as a server.
    Hub,
    /// A replica of the hub that dials another replica.
    Replica(ReplicaId),
    /// A cluster's agent.
    Agent(AgentPrincipal),
    /// The agent on one of a plane's nodes.
    Worker(AgentPrincipal),
}

impl fmt::Display for AgentPrincipal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.cluster, self.agent, self.generation.0)
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hub => f.write_str("towline://hub"),
            Self::Replica(id) => write!(f, "towline://replica/{id}"),
            Self::Agent(agent) => write!(f, "towline://agent/{agent}"),
            Self::Worker(agent) => write!(f, "towline://worker/{agent}"),
        }
    }
}

impl FromStr for Principal {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bad =
            || ParseError::value("certificate role", text, "it names no hub, replica or agent");
        let parts: Vec<&str> =
            text.strip_prefix("towline://").ok_or_else(bad)?.split('/').collect();
        match parts[..] {
            ["hub"] => Ok(Self::Hub),
            ["replica", id] => Ok(Self::Replica(id.parse()?)),
            [role @ ("agent" | "worker"), cluster, agent, generation] => {
                let generation = Generation(generation.parse().map_err(|_| bad())?);
                let agent =
                    AgentPrincipal { cluster: cluster.parse()?, agent: agent.parse()?, generation };
                Ok(if role == "agent" { Self::Agent(agent) } else { Self::Worker(agent) })
            }
            _ => Err(bad()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_keep_their_spelling() {
        for text in [
            "towline://hub",
            "towline://agent/0101010101010101/0202020202020202/7",
            "towline://worker/0101010101010101/0202020202020202/7",
        ] {
            assert_eq!(text.parse::<Principal>().unwrap().to_string(), text);
        }
        for bad in ["towline://hub/x", "towline://worker/0101010101010101", "spiffe://hub"] {
            assert!(bad.parse::<Principal>().is_err(), "{bad}");
        }
    }
}
