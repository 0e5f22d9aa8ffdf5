//! The caller's identity, and the identity that `kubectl --as` asks for.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use http::header::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::names::is_header_safe;
use crate::{Group, ParseError, User};

const USER: HeaderName = HeaderName::from_static("impersonate-user");
const GROUP: HeaderName = HeaderName::from_static("impersonate-group");
const UID: HeaderName = HeaderName::from_static("impersonate-uid");
const EXTRA_PREFIX: &str = "impersonate-extra-";
const EXTRA_KEY_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// The only extras that towline sets. The list is fixed because RBAC has no wildcard for them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExtraKey {
    /// The real user behind a `kubectl --as`.
    Caller,
    /// The project or repository of a CI job.
    Project,
    /// The Git branch or tag of a CI job.
    Ref,
    /// The id of a CI job.
    Job,
}

impl ExtraKey {
    /// Returns the key as a cluster sees it, such as `towline.dev/job`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Caller => "towline.dev/caller",
            Self::Project => "towline.dev/project",
            Self::Ref => "towline.dev/ref",
            Self::Job => "towline.dev/job",
        }
    }

    fn header(self) -> HeaderName {
        match self {
            Self::Caller => {
                const { HeaderName::from_static("impersonate-extra-towline.dev%2fcaller") }
            }
            Self::Project => {
                const { HeaderName::from_static("impersonate-extra-towline.dev%2fproject") }
            }
            Self::Ref => const { HeaderName::from_static("impersonate-extra-towline.dev%2fref") },
            Self::Job => const { HeaderName::from_static("impersonate-extra-towline.dev%2fjob") },
        }
    }
}

/// An authenticated caller, as a cluster's RBAC will see it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The user's name.
    pub user: User,
    /// The user's groups in the cluster that the request is for.
    #[serde(default)]
    pub groups: Vec<Group>,
    /// The extra attributes that the API server records with the user.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<ExtraKey, String>,
}

impl Identity {
    /// Makes an identity with no extras.
    pub fn new(user: User, groups: Vec<Group>) -> Self {
        Self { user, groups, extra: BTreeMap::new() }
    }

    /// Encodes the identity for [`IDENTITY_HEADER`](crate::link::IDENTITY_HEADER), as JSON in base64.
    pub fn to_header(&self) -> HeaderValue {
        encode(self)
    }

    /// Decodes the result of [`Self::to_header`]. A user or a group outside `towline:` is an error.
    pub fn from_header(value: &HeaderValue) -> Result<Self, ParseError> {
        decode(value)
    }

    /// Adds the headers that make the API server see this caller.
    pub fn impersonate(&self, headers: &mut HeaderMap) -> Result<(), ParseError> {
        append(headers, USER, self.user.as_str())?;
        for group in &self.groups {
            append(headers, GROUP, group.as_str())?;
        }
        self.extra.iter().try_for_each(|(key, value)| append(headers, key.header(), value))
    }
}

/// The identity that a caller asks to impersonate. Nothing here is trusted until the cluster has allowed each
/// part.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Impersonation {
    /// The value of `Impersonate-User`.
    pub user: String,
    /// The value of `Impersonate-Uid`.
    pub uid: Option<String>,
    /// The values of `Impersonate-Group`.
    pub groups: Vec<String>,
    /// The key and the value of each `Impersonate-Extra-*` header. Keys are percent-decoded.
    pub extra: Vec<(String, String)>,
}

impl Impersonation {
    /// Limits the user, uid, groups and extras together, because each part costs the cluster one access
    /// review.
    pub const MAX_PARTS: usize = 32;

    /// Reads a caller's own `Impersonate-*` headers, if it sent any.
    pub fn from_request(headers: &HeaderMap) -> Result<Option<Self>, ParseError> {
        let mut impersonation: Option<Self> = None;
        for (name, value) in headers {
            if !name.as_str().starts_with("impersonate-") {
                continue;
            }
            let impersonation = impersonation.get_or_insert_default();
            let text = String::from_utf8(value.as_bytes().to_vec())
                .map_err(|_| ParseError::new(format!("the header {name} is not UTF-8")))?;
            if name == USER && impersonation.user.is_empty() {
                impersonation.user = text;
            } else if name == UID && impersonation.uid.is_none() {
                impersonation.uid = Some(text);
            } else if name == GROUP {
                impersonation.groups.push(text);
            } else if let Some(key) = name.as_str().strip_prefix(EXTRA_PREFIX) {
                impersonation
                    .extra
                    .push((percent_decode_str(key).decode_utf8_lossy().into_owned(), text));
            } else {
                return Err(ParseError::new(format!("the header {name} is unknown or repeated")));
            }
        }
        impersonation.map(Self::checked).transpose()
    }

    /// Encodes the impersonation for [`TARGET_HEADER`](crate::link::TARGET_HEADER), as JSON in base64.
    pub fn to_header(&self) -> HeaderValue {
        encode(self)
    }

    /// Decodes the result of [`Self::to_header`], and validates it as [`Self::from_request`] does.
    pub fn from_header(value: &HeaderValue) -> Result<Self, ParseError> {
        decode::<Self>(value)?.checked()
    }

    fn checked(self) -> Result<Self, ParseError> {
        if self.user.is_empty() {
            return Err(ParseError::new("impersonation needs a user: add --as"));
        }
        if 1 + self.uid.iter().len() + self.groups.len() + self.extra.len() > Self::MAX_PARTS {
            let limit = Self::MAX_PARTS;
            return Err(ParseError::new(format!(
                "at most {limit} names can be impersonated at once"
            )));
        }
        if self.extra.iter().any(|(key, _)| key.to_ascii_lowercase().starts_with("towline.dev/")) {
            return Err(ParseError::new("extras under towline.dev/ are set by towline alone"));
        }
        let extras = self.extra.iter().flat_map(|(key, value)| [key, value]);
        for text in [&self.user].into_iter().chain(&self.uid).chain(&self.groups).chain(extras) {
            check_value(text)?;
        }
        Ok(self)
    }

    /// Adds the headers that make the API server see the impersonated user, and records `caller` in an extra.
    pub fn impersonate(&self, caller: &User, headers: &mut HeaderMap) -> Result<(), ParseError> {
        append(headers, USER, &self.user)?;
        self.uid.iter().try_for_each(|uid| append(headers, UID, uid))?;
        self.groups.iter().try_for_each(|group| append(headers, GROUP, group))?;
        self.extra.iter().try_for_each(|(key, value)| append_extra(headers, key, value))?;
        append(headers, ExtraKey::Caller.header(), caller.as_str())
    }
}

fn check_value(text: &str) -> Result<HeaderValue, ParseError> {
    let rule = "it must hold 1 to 512 printable bytes, with no space at either end";
    HeaderValue::from_bytes(text.as_bytes())
        .ok()
        .filter(|_| is_header_safe(text))
        .ok_or_else(|| ParseError::value("name to impersonate", text, rule))
}

fn append(headers: &mut HeaderMap, name: HeaderName, text: &str) -> Result<(), ParseError> {
    headers
        .try_append(name, check_value(text)?)
        .map_err(|_| ParseError::new("too many headers"))?;
    Ok(())
}

fn append_extra(headers: &mut HeaderMap, key: &str, value: &str) -> Result<(), ParseError> {
    // Header names lose their case, so capitals are escaped too: the key that the cluster
    // allowed must be the key that it then sees.
    let mut name = EXTRA_PREFIX.to_owned();
    for c in key.chars() {
        if c.is_ascii_uppercase() {
            name.push_str(&format!("%{:02x}", u32::from(c)));
        } else {
            name.extend(utf8_percent_encode(c.encode_utf8(&mut [0; 4]), EXTRA_KEY_ESCAPES));
        }
    }
    let name = name.parse().map_err(|_| ParseError::value("extra key", key, "it is too long"))?;
    append(headers, name, value)
}

fn encode(value: &impl Serialize) -> HeaderValue {
    let json = serde_json::to_vec(value).expect("these types have only string keys");
    HeaderValue::try_from(BASE64.encode(json)).expect("base64 is a valid header value")
}

fn decode<T: DeserializeOwned>(value: &HeaderValue) -> Result<T, ParseError> {
    let json = BASE64.decode(value).map_err(|error| ParseError::new(error.to_string()))?;
    serde_json::from_slice(&json).map_err(|error| ParseError::new(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers::tests::{header_map, pairs};

    #[test]
    fn each_group_gets_its_own_header() {
        let groups = vec![Group::admins(), Group::from_short("ci").unwrap()];
        let mut identity = Identity::new(User::probe(), groups);
        identity.extra.insert(ExtraKey::Project, "shop/web".into());
        let mut headers = HeaderMap::new();
        Identity::from_header(&identity.to_header()).unwrap().impersonate(&mut headers).unwrap();
        assert_eq!(
            pairs(&headers),
            [
                "impersonate-extra-towline.dev%2fproject: shop/web",
                "impersonate-group: towline:admins",
                "impersonate-group: towline:ci",
                "impersonate-user: towline:probe",
            ]
        );
    }

    #[test]
    fn an_identity_outside_the_prefix_or_the_list_of_extras_does_not_decode() {
        for json in [
            serde_json::json!({"user": "admin"}),
            serde_json::json!({"user": "towline:a", "groups": ["system:masters"]}),
            serde_json::json!({"user": "towline:a", "extra": {"scopes": "all"}}),
            serde_json::json!({"groups": ["towline:admins"]}),
        ] {
            assert!(Identity::from_header(&encode(&json)).is_err(), "{json}");
        }
    }

    #[test]
    fn an_impersonation_keeps_every_part_and_records_the_caller() {
        let asked = header_map(&[
            "impersonate-user: zoë",
            "impersonate-uid: 7",
            "impersonate-group: dev",
            "impersonate-extra-a.io%2f%4bey: v",
        ]);
        let impersonation = Impersonation::from_request(&asked).unwrap().unwrap();
        assert_eq!(impersonation.extra, [("a.io/Key".to_owned(), "v".to_owned())]);
        let mut sent = HeaderMap::new();
        Impersonation::from_header(&impersonation.to_header())
            .unwrap()
            .impersonate(&User::probe(), &mut sent)
            .unwrap();
        let mut expected = pairs(&asked);
        expected.insert(1, "impersonate-extra-towline.dev%2fcaller: towline:probe".into());
        assert_eq!(pairs(&sent), expected);
    }

    #[test]
    fn an_impersonation_that_would_leave_the_agents_own_rights_is_refused() {
        for lines in [
            &["impersonate-group: system:masters"][..],
            &["impersonate-user: "],
            &["impersonate-user: a", "impersonate-user: b"],
            &["impersonate-user: a", "impersonate-extra-towline.dev%2fcaller: other"],
        ] {
            assert!(Impersonation::from_request(&header_map(lines)).is_err(), "{lines:?}");
        }
        for user in ["", " ", " admin", "a\nb"] {
            let impersonation = Impersonation { user: user.into(), ..Impersonation::default() };
            assert!(Impersonation::from_header(&impersonation.to_header()).is_err(), "{user:?}");
        }
    }

    #[test]
    fn an_impersonation_has_a_limit() {
        let groups = |count| Impersonation {
            user: "a".into(),
            groups: vec!["g".into(); count],
            ..Impersonation::default()
        };
        assert!(groups(Impersonation::MAX_PARTS - 1).checked().is_ok());
        assert!(groups(Impersonation::MAX_PARTS).checked().is_err());
    }
}
