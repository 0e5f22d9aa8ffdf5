//! The URL of a Git repository, a registry's repository or a chart repository.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use url::Url;

use crate::text::{ParseError, serde_as_text};

const MAX_BYTES: usize = 2048;
const FORMS: &str =
    "write it as https://HOST/PATH, ssh://USER@HOST/PATH, USER@HOST:PATH or oci://HOST/PATH";

/// A URL with the scheme `https`, `ssh` or `oci`, or `http` on loopback. It holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct RemoteUrl {
    text: String,
    url: Url,
}

/// Returns whether a URL's host is this machine.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

/// Returns the server that a URL names. A registry speaks HTTPS, so `oci` counts as `https`.
fn server(url: &Url) -> (&str, String, u16) {
    let (scheme, port) = match url.scheme() {
        "ssh" => ("ssh", 22),
        "http" => ("http", 80),
        _ => ("https", 443),
    };
    (scheme, url.host_str().unwrap_or_default().to_lowercase(), url.port().unwrap_or(port))
}

/// Returns the steps of a URL's path, without `.git`.
fn steps(url: &Url) -> Vec<&str> {
    let all = url.path().split('/').filter(|step| !step.is_empty());
    all.map(|step| step.strip_suffix(".git").unwrap_or(step)).collect()
}

impl RemoteUrl {
    /// Returns the parsed URL. `USER@HOST:PATH` has become `ssh://USER@HOST/PATH`.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Returns the scheme.
    pub fn scheme(&self) -> &str {
        self.url.scheme()
    }

    /// Returns the path as an SSH server gets it. In `USER@HOST:PATH`, it may be relative.
    pub fn ssh_path(&self) -> String {
        match self.text.split_once(':') {
            Some((_, path)) if !self.text.contains("://") => path.to_owned(),
            _ => {
                let path = self.url.path();
                let path = if path.starts_with("/~") { &path[1..] } else { path };
                percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned()
            }
        }
    }

    /// Returns the path without `.git` and without a slash at either end, such as `acme/fleet`.
    pub fn repository(&self) -> String {
        steps(&self.url).join("/")
    }

    /// Returns whether `other` is on the same server, at this path or below it.
    pub fn covers(&self, other: &Url) -> bool {
        server(&self.url) == server(other) && steps(other).starts_with(&steps(&self.url))
    }

    /// Like [`Self::covers`], but for any scheme and port, since a forge serves HTTPS and SSH on one host.
    pub fn covers_by_any_scheme(&self, other: &Self) -> bool {
        server(&self.url).1 == server(&other.url).1
            && steps(&other.url).starts_with(&steps(&self.url))
    }
}

impl FromStr for RemoteUrl {
    type Err = ParseError;

    /// No error repeats the text, because people put tokens into URLs.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let bad = |rule: &str| ParseError::new(format!("it is not a valid URL: {rule}"));
        let full = match text.split_once(':') {
            Some((host, path)) if host.contains('@') && !text.contains("://") => {
                format!("ssh://{host}/{}", path.trim_start_matches('/'))
            }
            _ => text.to_owned(),
        };
        let url = Url::parse(&full).map_err(|_| bad(FORMS))?;
        if url.password().is_some() || !url.username().is_empty() && url.scheme() != "ssh" {
            return Err(bad("it cannot hold a user name or a password; put those in a Credential"));
        }
        // ssh would read a host or a user that starts with a dash as an option.
        let has_host =
            url.host_str().is_some_and(|host| !host.is_empty() && !host.starts_with('-'));
        let is_odd = text.len() > MAX_BYTES
            || text.contains(|letter: char| letter.is_control() || "?#".contains(letter))
            || url.username().starts_with('-');
        let parsed = Self { text: text.to_owned(), url };
        match parsed.scheme() {
            _ if !has_host || is_odd || parsed.ssh_path().starts_with('-') => Err(bad(FORMS)),
            "https" | "ssh" | "oci" => Ok(parsed),
            "http" if is_loopback(&parsed.url) => Ok(parsed),
            "http" => {
                Err(bad("anyone on the way could change what http:// gives, so use https://"))
            }
            _ => Err(bad(FORMS)),
        }
    }
}

impl fmt::Display for RemoteUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

serde_as_text!(RemoteUrl);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_covers_only_its_own_server_and_what_is_below_its_path() {
        for (own, other, expected) in [
            ("https://git.example/acme", "https://GIT.example:443/acme/fleet.git/info/refs", true),
            ("https://git.example/acme/fleet.git/", "https://git.example/acme/fleet", true),
            ("git@git.example:acme", "ssh://me@git.example:22/acme/fleet.git", true),
            ("oci://registry.example", "https://registry.example/token", true),
            ("https://git.example/acme", "https://git.example/acme-evil/fleet", false),
            ("https://git.example/acme", "https://git.example/acme/%2e%2e/other", false),
            ("https://git.example", "https://git.example.evil.example/", false),
            ("https://git.example", "https://git.example:8443/", false),
            ("https://git.example", "http://git.example:443/", false),
        ] {
            let own: RemoteUrl = own.parse().unwrap();
            assert_eq!(own.covers(&other.parse().unwrap()), expected, "{own} {other}");
        }
    }

    #[test]
    fn an_ssh_path_is_relative_as_git_reads_it() {
        for (url, path) in [
            ("git@host:acme/a.git", "acme/a.git"),
            ("git@host:/srv/a.git", "/srv/a.git"),
            ("ssh://git@host:2222/srv/a%20b", "/srv/a b"),
            ("ssh://git@host/~me/a", "~me/a"),
        ] {
            assert_eq!(url.parse::<RemoteUrl>().unwrap().ssh_path(), path);
        }
    }

    #[test]
    fn an_unsafe_url_is_refused_and_not_repeated() {
        for url in [
            "https://me:hunter2@git.example/a",
            "https://hunter2@git.example/a",
            "https://git.example/a?token=hunter2",
            "http://git.example/hunter2",
            "file:///hunter2",
            "ssh://-oProxyCommand=hunter2/a",
            "git@host:--upload-pack=hunter2",
            "/srv/hunter2",
        ] {
            assert!(!url.parse::<RemoteUrl>().unwrap_err().to_string().contains("hunter2"));
        }
    }
}
