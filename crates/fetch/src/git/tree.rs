//! Writing a commit's files into a checkout, and noting its submodules.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix_hash::{Kind as HashKind, ObjectId};
use gix_object::tree::EntryKind;
use gix_object::{Kind, TreeRef};
use towline_api::RemoteUrl;

use super::pack::{Pack, damaged};
use super::protocol::Command;
use crate::access::Access;
use crate::checkout::{Submodule, Writer};
use crate::error::Error;

/// A submodule that has not been fetched.
struct GitSubmodule {
    /// Its directory within the checkout.
    path: PathBuf,
    commit: String,
    url: Result<RemoteUrl, Error>,
}

/// Returns the URL that `.gitmodules` gives for a path. A relative one starts from the repository's own.
fn submodule_url(gitmodules: &str, path: &Path, own: &RemoteUrl) -> Result<RemoteUrl, Error> {
    let field = |section: &str, name: &str| {
        let mut pairs = section.lines().filter_map(|line| line.split_once('='));
        pairs
            .find(|(key, _)| key.trim() == name)
            .map(|(_, value)| value.trim().trim_matches('"').to_owned())
    };
    let section = gitmodules
        .split("[submodule")
        .find(|section| field(section, "path").is_some_and(|own| Path::new(&own) == path));
    let url = section
        .and_then(|section| field(section, "url"))
        .ok_or_else(|| Error::invalid(".gitmodules has no URL for it"))?;
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.parse().map_err(Error::invalid);
    }
    let mut whole = own.to_string().trim_end_matches('/').to_owned();
    for step in url.split('/').filter(|step| !["", "."].contains(step)) {
        match step {
            ".." => whole.truncate(
                whole
                    .rfind(['/', ':'])
                    .map_or(0, |index| index + usize::from(whole[index..].starts_with(':'))),
            ),
            name => whole.extend([if whole.ends_with(':') { "" } else { "/" }, name]),
        }
    }
    whole.parse().map_err(Error::invalid)
}

/// Writes the tree `root` of the repository at `url` into the directory `base` of a checkout.
pub(super) fn write(
    pack: &mut Pack,
    root: ObjectId,
    url: &RemoteUrl,
    base: &Path,
    writer: &mut Writer,
) -> Result<(), Error> {
    let mut read =
        |id, kind| pack.object(id, kind)?.ok_or_else(|| damaged(format_args!("{id} is missing")));
    let mut gitmodules = String::new();
    let mut modules = Vec::new();
    let mut folders = vec![(PathBuf::new(), root)];
    while let Some((folder, id)) = folders.pop() {
        // A server does not send the empty tree, which every Git knows.
        let bytes = if id.is_empty_tree() { Vec::new() } else { read(id, Kind::Tree)? };
        for entry in TreeRef::from_bytes(&bytes, HashKind::Sha1).map_err(damaged)?.entries {
            if entry.filename.contains(&b'/')
                || ["", ".", ".."].iter().any(|name| entry.filename == name)
            {
                return Err(Error::invalid(format!(
                    "it has a file named \"{}\", which Git does not allow",
                    entry.filename
                )));
            }
            let path = folder.join(OsStr::from_bytes(entry.filename));
            let place = base.join(&path);
            match entry.mode.kind() {
                EntryKind::Tree => {
                    writer.directory(&place)?;
                    folders.push((path, entry.oid.to_owned()));
                }
                EntryKind::Commit => {
                    writer.directory(&place)?;
                    modules.push((path, entry.oid.to_string()));
                }
                EntryKind::Link => writer.link(
                    &place,
                    OsStr::from_bytes(&read(entry.oid.to_owned(), Kind::Blob)?).as_ref(),
                )?,
                EntryKind::Blob | EntryKind::BlobExecutable => {
                    let content = read(entry.oid.to_owned(), Kind::Blob)?;
                    if path == Path::new(".gitmodules") {
                        gitmodules = String::from_utf8_lossy(&content).into_owned();
                    }
                    writer.file(&place, content.len() as u64, &content[..])?;
                }
            }
        }
    }
    let submodule = |(path, commit): (PathBuf, String)| GitSubmodule {
        url: submodule_url(&gitmodules, &path, url),
        path: base.join(path),
        commit,
    };
    writer.submodules.extend(
        modules.into_iter().map(|module| Arc::new(submodule(module)) as Arc<dyn Submodule>),
    );
    Ok(())
}

impl Submodule for GitSubmodule {
    fn path(&self) -> &Path {
        &self.path
    }

    fn fetch_into(&self, access: &Access<'_>, writer: &mut Writer) -> Result<(), Error> {
        let fetch = |url: RemoteUrl| {
            let mut pack = super::fetch(access, &url, &Command::Snapshot(&self.commit))?;
            let commit = pack.commit(&self.commit)?.ok_or_else(|| {
                Error::unavailable(format!("{url} has no commit {}", self.commit))
            })?;
            writer.empty_directory(&self.path)?;
            write(&mut pack, commit.tree, &url, &self.path, writer)
        };
        self.url.clone().and_then(fetch).map_err(|error| {
            error.context(format_args!("cannot fetch the submodule {}", self.path.display()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_url_starts_from_the_repositorys_own() {
        for (own, given, expected) in [
            ("https://h.example/a/b.git", "../c.git", "https://h.example/a/c.git"),
            ("https://h.example/a/b/", "./c", "https://h.example/a/b/c"),
            ("git@h.example:a/b.git", "../../x/c", "git@h.example:x/c"),
            ("git@h.example:a/b.git", "\"https://o.example/c\"", "https://o.example/c"),
        ] {
            let text = format!(
                "[submodule \"x\"]\n\tpath = x\n\turl = y\n[submodule \"m\"]\r\n\turl = {given}\r\n\tpath = lib/m\r\n"
            );
            assert_eq!(
                submodule_url(&text, "lib/m".as_ref(), &own.parse().unwrap()).unwrap().to_string(),
                expected
            );
        }
    }
}
