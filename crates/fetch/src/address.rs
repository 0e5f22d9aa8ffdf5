//! Reading a source from one line of text, as kustomize, Helm and kubectl write it.

use towline_api::{RemoteUrl, VersionRange};
use url::form_urlencoded;

use crate::error::Error;
use crate::file::SingleFile;
use crate::git::{GitReference, GitRepository};
use crate::oci::{Artifact, OciReference};
use crate::remote::Remote;

const FILE_ENDINGS: [&str; 4] = [".yaml", ".yml", ".json", ".tgz"];

/// Splits a Git address into the repository and the path in it. Unless `//`, `.git` or Azure's `_git` marks
/// its end, a repository has two steps, as in `acme/fleet`.
fn split_git(address: &str) -> (&str, &str) {
    let host_start = address.find("://").map_or(0, |index| index + 3);
    let separators = if host_start == 0 { &[':', '/'][..] } else { &['/'] };
    let start = address[host_start..]
        .find(separators)
        .map_or(address.len(), |index| host_start + index + 1);
    let path = &address[start..];
    let after_steps = |from: usize, count: usize| {
        path[from..].match_indices('/').nth(count - 1).map_or(path.len(), |(index, _)| from + index)
    };
    let end = (path.find("_git/").map(|index| after_steps(index, 2)))
        .or_else(|| path.find("//"))
        .or_else(|| path.find(".git/").map(|index| index + 4))
        .unwrap_or_else(|| if path.ends_with(".git") { path.len() } else { after_steps(0, 2) });
    (&address[..start + end], path[end..].trim_matches('/'))
}

fn parse_url(text: &str) -> Result<RemoteUrl, Error> {
    text.parse().map_err(Error::invalid)
}

fn parse_oci(address: &str, version: Option<&VersionRange>) -> Result<Remote, Error> {
    let (url, reference) = OciReference::split_off(address)?;
    let Some(reference) = reference else {
        let (repository, name) = url.rsplit_once('/').unwrap_or_default();
        return Remote::chart(&parse_url(repository)?, name, version.cloned());
    };
    Ok(Remote::new(Artifact { url: parse_url(url)?, reference }, ""))
}

impl Remote {
    /// Returns whether a text names a source on a server, and not a local path.
    pub fn is_address(text: &str) -> bool {
        let has_user =
            text.split_once(':').is_some_and(|(host, _)| host.contains('@') && !host.contains('/'));
        text.contains("://") || text.starts_with("github.com/") || has_user
    }

    /// Reads `REPOSITORY//PATH?ref=REF` for Git, `oci://HOST/NAME[:TAG]`, or the URL of a manifest or a chart's
    /// archive. `version` is for an OCI address with no tag, which is read as Helm reads it.
    pub fn parse(text: &str, version: Option<&VersionRange>) -> Result<Self, Error> {
        let text = text.strip_prefix("git::").unwrap_or(text);
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        if address.starts_with("oci://") {
            return parse_oci(text, version);
        }
        let address = match address.starts_with("github.com/") {
            true => format!("https://{address}"),
            false => address.to_owned(),
        };
        let mut parameters = form_urlencoded::parse(query.as_bytes());
        let name =
            parameters.find(|(key, _)| key == "ref" || key == "version").map(|(_, name)| name);
        let (repository, path) = split_git(&address);
        let is_marked =
            repository.ends_with(".git") || address[repository.len()..].starts_with("//");
        let is_file = FILE_ENDINGS.iter().any(|ending| address.ends_with(ending));
        if address.starts_with("http") && is_file && name.is_none() && !is_marked {
            return Ok(Self::new(SingleFile(parse_url(text)?), ""));
        }
        let reference = match name {
            None => GitReference::Head,
            Some(id) if id.parse::<towline_api::objects::CommitId>().is_ok() => {
                GitReference::Commit(id.to_lowercase())
            }
            Some(name) => GitReference::Named(name.into_owned()),
        };
        Ok(Self::new(
            GitRepository { url: parse_url(repository)?, reference, signers: Vec::new() },
            path,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_split_into_its_repository_and_its_path() {
        for (address, url, path, kind) in [
            ("https://h.example/a/b/c/d?ref=v1", "https://h.example/a/b", "c/d", "Named"),
            ("https://h.example/a/b/c//d/e.yaml", "https://h.example/a/b/c", "d/e.yaml", "Head"),
            ("https://h.example:8443/a.git", "https://h.example:8443/a.git", "", "Head"),
            ("https://h.example/a/b/c.git", "https://h.example/a/b/c.git", "", "Head"),
            ("git@h.example:a/b.git/c", "git@h.example:a/b.git", "c", "Head"),
            ("github.com/a/b/c?timeout=9&ref=x", "https://github.com/a/b", "c", "Named"),
            ("https://h.example/o/p/_git/r/d", "https://h.example/o/p/_git/r", "d", "Head"),
            (
                "https://h.example/a/b/v1/all.yaml",
                "https://h.example/a/b/v1/all.yaml",
                "",
                "SingleFile",
            ),
            ("oci://h.example:5000/a/b:v1", "oci://h.example:5000/a/b", "", "Tag"),
            ("oci://h.example:5000/a/b", "oci://h.example:5000/a/b", "", "Range"),
        ] {
            assert!(Remote::is_address(address));
            let remote = Remote::parse(address, None).unwrap();
            assert_eq!((remote.url().to_string().as_str(), remote.path.as_str()), (url, path));
            assert!(remote.key().contains(kind), "{address}");
        }
        assert!(!Remote::is_address("apps/a@b:c") && Remote::parse("oci://", None).is_err());
    }
}
