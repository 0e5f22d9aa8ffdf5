//! Where a store is.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use towline_api::{ParseError, serde_as_text};

use crate::names::StoreName;

const FORMS: &str =
    "write it as file:///PATH, s3://BUCKET/PREFIX, az://CONTAINER/PREFIX or gs://BUCKET/PREFIX";

/// The address of a folder, or of a place in a cloud. It never holds a credential.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoreUrl {
    text: String,
    pub(crate) place: Place,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Place {
    Folder(PathBuf),
    Cloud(CloudPlace),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct CloudPlace {
    pub(crate) provider: Provider,
    pub(crate) bucket: String,
    pub(crate) prefix: String,
    /// The URL's query.
    pub(crate) options: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Provider {
    S3,
    Azure,
    Google,
}

impl Provider {
    fn options(self) -> &'static [&'static str] {
        match self {
            Self::S3 => &["endpoint", "region"],
            Self::Azure => &["endpoint", "account"],
            Self::Google => &["endpoint"],
        }
    }
}

impl StoreUrl {
    /// Returns the URL of the folder at an absolute path.
    pub(crate) fn folder(path: &Path) -> Self {
        let text =
            format!("file://{}", path.to_string_lossy().replace('%', "%25").replace('?', "%3F"));
        Self { text, place: Place::Folder(path.to_owned()) }
    }

    /// Returns whether the store is a folder.
    pub fn is_folder(&self) -> bool {
        matches!(self.place, Place::Folder(_))
    }
}

impl FromStr for StoreUrl {
    type Err = ParseError;

    /// No error repeats the text, since someone may have put a secret in it.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (scheme, rest) = text.trim().split_once("://").ok_or(ParseError::new(FORMS))?;
        let provider = match scheme.to_lowercase().as_str() {
            "file" if rest.contains('?') => {
                return Err(ParseError::new("a folder's URL takes no parameters"));
            }
            "file" if rest.starts_with('/') => {
                let path = percent_decode_str(rest).decode_utf8_lossy();
                return Ok(Self::folder(&Path::new(&*path).components().collect::<PathBuf>()));
            }
            "file" => return Err(ParseError::new("a folder needs its whole path: file:///PATH")),
            "s3" => Provider::S3,
            "az" => Provider::Azure,
            "gs" => Provider::Google,
            _ => return Err(ParseError::new(FORMS)),
        };
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        let options: BTreeMap<_, _> =
            form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        let known = provider.options();
        if rest.contains('@') || options.keys().any(|name| !known.contains(&name.as_str())) {
            return Err(ParseError::new(format!(
                "such a URL takes only the parameters {}; credentials go in the service's environment",
                known.join(" and ")
            )));
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if bucket.is_empty() || !bucket.chars().all(is_plain) {
            return Err(ParseError::new(format!(
                "{FORMS}, and name a server of your own with ?endpoint=https://HOST"
            )));
        }
        let place = CloudPlace {
            provider,
            bucket: bucket.to_owned(),
            prefix: prefix.trim_matches('/').to_owned(),
            options,
        };
        Ok(Self { text: text.trim().to_owned(), place: Place::Cloud(place) })
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

serde_as_text!(StoreUrl);

/// A store as it is given on the command line: `NAME=URL`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StoreSpec {
    /// The store's name.
    pub name: StoreName,
    /// Where the store is.
    pub url: StoreUrl,
}

impl FromStr for StoreSpec {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parts = text.split_once('=').filter(|(name, _)| !name.contains(':'));
        let (name, url) =
            parts.ok_or(ParseError::new("write it as NAME=URL, as in disk=file:///mnt/disk"))?;
        Ok(Self { name: name.trim().parse()?, url: url.parse()? })
    }
}

impl fmt::Display for StoreSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name, self.url)
    }
}

serde_as_text!(StoreSpec);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_the_same_however_it_is_spelt() {
        let plain: StoreUrl = "file:///mnt/my disk/100%25".parse().unwrap();
        assert_eq!(plain.place, Place::Folder("/mnt/my disk/100%".into()));
        assert_eq!(" FILE:///mnt//my%20disk/./100%25/".parse(), Ok(plain.clone()));
        assert_eq!(plain.to_string().parse(), Ok(plain));
    }

    #[test]
    fn a_credential_is_refused_and_not_repeated() {
        for text in [
            "a=s3://me:hunter2@bucket",
            "a=s3://bucket?secret_access_key=hunter2",
            "a=s3://bucket?endpoint=https://me:hunter2@host",
            "s3://bucket?key=hunter2",
            "a=s3://host:9000/hunter2",
        ] {
            let error = text.parse::<StoreSpec>().unwrap_err().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
