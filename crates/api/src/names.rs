//! Names of clusters, users, groups and releases.

use crate::text::checked_text;
use crate::{ParseError, TokenId};

/// Every user and group that towline presents to a cluster starts with this.
const PREFIX: &str = "towline:";

/// Whether `text` has at most `max` bytes that `inner` accepts, with a letter or a digit at each end.
pub(crate) fn is_word(text: &str, max: usize, inner: fn(u8) -> bool) -> bool {
    let bytes = text.as_bytes();
    let edge = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_alphanumeric);
    bytes.len() <= max && edge(bytes.first()) && edge(bytes.last()) && text.bytes().all(inner)
}

pub(crate) fn is_dns_byte(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.')
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._:/@".contains(&byte)
}

/// Whether `text` arrives unchanged as a header's value. Servers trim spaces, and the API server
/// takes an empty `Impersonate-User` to mean no impersonation at all.
pub(crate) fn is_header_safe(text: &str) -> bool {
    (1..=512).contains(&text.len()) && text.trim() == text && !text.contains(char::is_control)
}

fn is_prefixed(text: &str) -> bool {
    text.len() > PREFIX.len() && text.starts_with(PREFIX) && is_header_safe(text)
}

checked_text!(
    /// The name by which people and URLs refer to a cluster.
    ClusterName,
    "cluster name",
    "use up to 63 lower-case letters, digits, '-' and '.', with a letter or digit at each end",
    |text| is_word(text, 63, is_dns_byte)
);

checked_text!(
    /// The name of a Kubernetes object such as a Secret.
    ObjectName,
    "object name",
    "use up to 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end",
    |text| is_word(text, 253, is_dns_byte)
);

checked_text!(
    /// Distinguishes one Kubernetes cluster from all others. It is `uid:` and the UID of the namespace
    /// `kube-system`, or `server:` and a digest of the API server's CA.
    ClusterIdentity,
    "cluster identity",
    "use up to 128 letters, digits and '-._:/@', with a letter or digit at each end",
    |text| is_word(text, 128, is_name_byte)
);

checked_text!(
    /// The name of a Kubernetes namespace.
    Namespace,
    "namespace",
    "use up to 63 lower-case letters, digits and '-', with a letter or digit at each end",
    |text| is_word(text, 63, |byte| is_dns_byte(byte) && byte != b'.')
);

checked_text!(
    /// The name of an addon. It doubles as the name of a Helm release, which limits it to 53 characters.
    AddonName,
    "addon name",
    "use up to 53 lower-case letters, digits and '-', with a letter or digit at each end",
    |text| is_word(text, 53, |byte| is_dns_byte(byte) && byte != b'.')
);

checked_text!(
    /// A cluster's DNS domain, such as `cluster.local`.
    Domain,
    "domain",
    "use lower-case letters, digits and '-', with single dots between the parts",
    |text| text.len() <= 253 && text.split('.').all(|part| is_word(part, 63, is_dns_byte))
);

checked_text!(
    /// A name that a token's creator chooses, to say what the token is for.
    TokenName,
    "token name",
    "use up to 63 letters, digits and '-._:/@', with a letter or digit at each end",
    |text| is_word(text, 63, is_name_byte)
);

checked_text!(
    /// The name of a Role or a ClusterRole.
    RoleName,
    "role name",
    "use up to 253 letters, digits and '-._:@', with a letter or digit at each end",
    |text| is_word(text, 253, |byte| is_name_byte(byte) && byte != b'/')
);

checked_text!(
    /// A user as a cluster's RBAC sees it.
    User,
    "user",
    "it must start with \"towline:\" and hold up to 512 printable bytes",
    is_prefixed
);

checked_text!(
    /// A group as a cluster's RBAC sees it.
    Group,
    "group",
    "it must start with \"towline:\" and hold up to 512 printable bytes",
    is_prefixed
);

checked_text!(
    /// A release of towline, as a peer reports it.
    Version,
    "version",
    "use up to 64 letters, digits, '.', '-' and '+'",
    |text| is_word(text, 64, |b| b.is_ascii_alphanumeric() || b".-+".contains(&b))
);

checked_text!(
    /// The name of a plane's Node. It cannot be an IP address.
    NodeName,
    "node name",
    "use up to 63 lower-case letters, digits, '-' and '.', with a letter or digit at each end, and no IP address",
    |text| is_word(text, 63, is_dns_byte) && text.parse::<std::net::IpAddr>().is_err()
);

checked_text!(
    /// Identifies a plane's backup by its time in UTC, so later backups sort after earlier backups.
    BackupId,
    "backup",
    "it is a time such as 20300131T235959.999Z; see: towline plane backups NAME",
    |text| text.len() == 20 && jiff::civil::DateTime::strptime(BackupId::FORM, text).is_ok()
);

impl BackupId {
    const FORM: &str = "%Y%m%dT%H%M%S%.3fZ";

    /// Returns the id of a backup that is taken at `time`.
    pub fn at(time: jiff::Timestamp) -> Self {
        Self(time.strftime(Self::FORM).to_string())
    }
}

impl User {
    /// Returns the user as whom the hub manages planes.
    pub fn planes() -> Self {
        Self(format!("{PREFIX}planes"))
    }

    /// Returns the user of a hub token: `towline:token:ID`.
    pub fn of_token(id: TokenId) -> Self {
        Self(format!("{PREFIX}token:{id}"))
    }

    /// Returns the user of an ID token: `towline:oidc:ISSUER:SUBJECT`. An Issuer's name has no colon, so one
    /// Issuer's subject cannot pose as another Issuer's.
    pub fn of_subject(issuer: &ObjectName, subject: &str) -> Result<Self, ParseError> {
        format!("{PREFIX}oidc:{issuer}:{subject}").parse()
    }

    /// Returns the user as whom an agent applies addons. The user is in the group of the same name.
    pub fn addons() -> Self {
        Self(Group::addons().0)
    }

    /// Returns the user as whom an agent reaches the Services of Apps. The user is in the group of the same name.
    pub fn apps() -> Self {
        Self(Group::apps().0)
    }

    /// Returns the user as whom the hub makes and removes the namespaces of CI environments.
    pub fn environments() -> Self {
        Self(format!("{PREFIX}environments"))
    }

    /// Returns the user, in no group, as whom the hub checks that a tunnel works.
    pub fn probe() -> Self {
        Self(format!("{PREFIX}probe"))
    }
}

impl Group {
    /// Returns `towline:admins`, which an agent's installation binds to `cluster-admin` by default.
    pub fn admins() -> Self {
        Self(format!("{PREFIX}admins"))
    }

    /// Returns `towline:addons`, the group in which an agent applies addons.
    pub fn addons() -> Self {
        Self(format!("{PREFIX}addons"))
    }

    /// Returns `towline:apps`, to which a cluster gives the Services that may be published.
    pub fn apps() -> Self {
        Self(format!("{PREFIX}apps"))
    }

    /// Reads a group as people type it, with or without `towline:`.
    pub fn from_short(text: &str) -> Result<Self, ParseError> {
        let short = text.strip_prefix(PREFIX).unwrap_or(text);
        let valid = is_word(short, 128, is_name_byte);
        let rule = "use up to 128 letters, digits and '-._:/@', with a letter or digit at each end";
        valid
            .then(|| Self(format!("{PREFIX}{short}")))
            .ok_or_else(|| ParseError::value("group", text, rule))
    }
}

impl Version {
    /// Whether this version is later than `other`. The numbers decide first, and then a release is later than
    /// its pre-releases.
    pub fn is_after(&self, other: &Self) -> bool {
        let rank = |version: &Self| {
            let text = version.0.split('+').next().unwrap_or_default();
            let (numbers, candidate) =
                text.split_once('-').map_or((text, None), |(numbers, rest)| (numbers, Some(rest)));
            let numbers: Vec<u64> =
                numbers.split('.').map(|part| part.parse().unwrap_or(0)).collect();
            (numbers, candidate.is_none())
        };
        rank(self) > rank(other)
    }

    /// Returns the version of this binary.
    pub fn current() -> Self {
        Self(env!("CARGO_PKG_VERSION").to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cluster_names_fit_a_path_and_a_bearer_prefix() {
        for good in ["a", "prod-eu", "eu.prod.1", &"a".repeat(63)] {
            assert_eq!(good.parse::<ClusterName>().unwrap().as_str(), good);
        }
        for bad in ["", "Prod", "-a", "a-", "..", "a/b", "a:b", "a_b", "a b", "é", &"a".repeat(64)]
        {
            assert!(bad.parse::<ClusterName>().is_err(), "{bad}");
        }
    }

    #[test]
    fn users_and_groups_need_the_prefix() {
        for bad in ["", "towline:", "system:masters", " towline:a", "towline:a ", "towline:a\r\nb"]
        {
            assert!(bad.parse::<User>().is_err(), "{bad:?}");
            assert!(bad.parse::<Group>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_typed_group_gains_the_prefix_once() {
        assert_eq!(Group::from_short("admins").unwrap(), Group::admins());
        assert_eq!(Group::from_short("towline:admins").unwrap(), Group::admins());
        assert_eq!(Group::from_short("system:masters").unwrap().as_str(), "towline:system:masters");
        assert!(Group::from_short("").is_err());
    }
}
