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
            /// As it is written, with no allocation.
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
    /// A cluster. A name that is removed and added again gets a new one.
    ClusterId,
    "a cluster id"
);
id!(
    /// One enrolment of an agent. It stays through renewals.
    AgentId,
    "an agent id"
);
id!(
    /// One run of an agent's process, so that its new link can replace its old one.
    InstanceId,
    "an instance id"
);
id!(
    /// One link, over however many sockets it takes.
    LinkId,
    "a link id"
);
id!(
    /// One run of a hub's process.
    ReplicaId,
    "a replica id"
);
id!(
    /// One request, in its response's header and in logs.
    RequestId,
    "a request id"
);
id!(
    /// Audit events that are stored together.
    BatchId,
    "a batch id"
);
id!(
    /// One apply of an addon. It is stamped on what that creates.
    Nonce,
    "a nonce"
);
id!(
    /// The start of a digest, to tell whether something has changed.
    Fingerprint,
    "a fingerprint"
);
id!(
    /// The public part of a hub token or a join token.
    TokenId,
    "a token id"
);
