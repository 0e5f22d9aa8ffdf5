//! Random ids that never change and are never used again.

use crate::text::{ParseError, serde_as_text};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name([u8; 8]);

        impl From<[u8; 8]> for $name {
            fn from(random: [u8; 8]) -> Self {
                Self(random)
            }
        }

        impl $name {
            /// Returns the id's hexadecimal digits, without allocating.
            pub fn digits(self) -> [u8; 16] {
                let mut digits = [0; 16];
                hex::encode_to_slice(self.0, &mut digits).expect("there are two for each byte");
                digits
            }
        }

        impl std::str::FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                hex::FromHex::from_hex(text)
                    .map(Self)
                    .map_err(|_| ParseError::new(concat!($what, " is 16 hexadecimal digits")))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{:016x}", u64::from_be_bytes(self.0))
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }

        serde_as_text!($name);
    };
}

id!(
    /// Identifies a cluster. A cluster that is removed and added again under the same name gets a new id.
    ClusterId,
    "a cluster id"
);
id!(
    /// Identifies one enrolment of an agent. The id stays the same when the certificate is renewed.
    AgentId,
    "an agent id"
);
id!(
    /// Identifies one run of an agent's process, so that the process's new link can replace its old link.
    InstanceId,
    "an instance id"
);
id!(
    /// Identifies one link, across all the sockets on which it is resumed.
    LinkId,
    "a link id"
);
id!(
    /// Identifies one run of a hub's process.
    ReplicaId,
    "a replica id"
);
id!(
    /// Identifies one request, in a response header and in logs.
    RequestId,
    "a request id"
);
id!(
    /// Identifies a request for a Grant.
    AccessRequestId,
    "an access request's id"
);
id!(
    /// Identifies a batch of audit events that are stored together.
    BatchId,
    "a batch id"
);
id!(
    /// Identifies one apply of an addon. The objects that the apply creates are stamped with it.
    Nonce,
    "a nonce"
);
id!(
    /// The first eight bytes of a digest, which show whether something has changed.
    Fingerprint,
    "a fingerprint"
);
id!(
    /// The public part of a hub token or a join token.
    TokenId,
    "a token id"
);
