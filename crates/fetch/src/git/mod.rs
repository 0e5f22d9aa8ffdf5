//! A Git repository, fetched one commit at a time and with no `git` program.
//!
//! gitoxide's crates read packets, packs and objects. The two commands of the wire protocol are written here,
//! because a whole client asks for a server's capabilities at each check, and runs `ssh`.

mod pack;
mod protocol;
mod signature;
mod smart_http;
pub(crate) mod ssh;
mod tree;

use std::collections::HashSet;
use std::path::Path;

use bytes::Bytes;
use towline_api::objects::Origin;
use towline_api::{RemoteUrl, VersionRange, closest_match, printable};

use self::pack::Pack;
use self::protocol::{Advertisement, Command, Ref};
use crate::access::Access;
use crate::checkout::{Checkout, Writer};
use crate::error::Error;
use crate::limits;
use crate::source::Source;

const MAX_SHOWN_CHARS: usize = 200;

#[derive(Debug)]
pub(crate) struct GitRepository {
    pub(crate) url: RemoteUrl,
    pub(crate) reference: GitReference,
    /// The SSH keys of which one must have signed the commit, unless there are none.
    pub(crate) signers: Vec<String>,
}

#[derive(Debug)]
pub(crate) enum GitReference {
    /// The default branch.
    Head,
    Branch(String),
    Tag(String),
    /// A tag or else a branch.
    Named(String),
    Range(VersionRange),
    Commit(String),
}

fn exchange(
    access: &Access<'_>,
    url: &RemoteUrl,
    command: &Command<'_>,
) -> Result<(Advertisement, Bytes), Error> {
    match url.scheme() {
        "ssh" => ssh::exchange(access, url, command),
        _ => smart_http::exchange(access, url, command),
    }
}

fn fetch(access: &Access<'_>, url: &RemoteUrl, command: &Command<'_>) -> Result<Pack, Error> {
    Pack::index(&protocol::pack_in(&exchange(access, url, command)?.1)?, access.settings.timeout)
}

fn list(access: &Access<'_>, url: &RemoteUrl, prefixes: &[String]) -> Result<Vec<Ref>, Error> {
    let (advertisement, response) = exchange(access, url, &Command::ListRefs(prefixes))?;
    advertisement.into_refs(&response)
}

impl GitRepository {
    /// Says that a branch or a tag is missing, and suggests one of a similar name.
    fn missing(&self, access: &Access<'_>, what: &str, name: &str, prefix: &str) -> Error {
        let all = list(access, &self.url, &[prefix.to_owned()]).unwrap_or_default();
        let names = Vec::from_iter(all.iter().filter_map(|one| one.name.strip_prefix(prefix)));
        let near = closest_match(name, names.iter().copied())
            .or(names.first().copied().filter(|_| names.len() == 1));
        let advice = match near {
            _ if name == "HEAD" => format!("; to follow the default branch, name no {what}"),
            Some(near) => format!("; did you mean \"{near}\"?"),
            None => String::new(),
        };
        Error::unavailable(format!("it has no {what} \"{name}\"{advice}"))
    }
}

impl Source for GitRepository {
    fn url(&self) -> &RemoteUrl {
        &self.url
    }

    fn resolve(&self, access: &Access<'_>) -> Result<Origin, Error> {
        const BRANCHES: &str = "refs/heads/";
        const TAGS: &str = "refs/tags/";
        let find = |names: &[String]| {
            let all = list(access, &self.url, names)?;
            Ok::<_, Error>(
                names.iter().find_map(|name| all.iter().find(|one| one.name == *name)).cloned(),
            )
        };
        let found = match &self.reference {
            GitReference::Commit(id) => {
                return Ok(Origin { commit: Some(id.clone()), ..Origin::at(self.url.clone()) });
            }
            GitReference::Head => find(&["HEAD".to_owned()])?.ok_or_else(|| {
                Error::unavailable("its default branch has no commit; name a branch")
            }),
            GitReference::Branch(name) => find(&[format!("{BRANCHES}{name}")])?
                .ok_or_else(|| self.missing(access, "branch", name, BRANCHES)),
            GitReference::Tag(name) => find(&[format!("{TAGS}{name}")])?
                .ok_or_else(|| self.missing(access, "tag", name, TAGS)),
            GitReference::Named(name) => {
                find(&[format!("{TAGS}{name}"), format!("{BRANCHES}{name}"), name.clone()])?
                    .ok_or_else(|| self.missing(access, "tag or branch", name, BRANCHES))
            }
            GitReference::Range(range) => range
                .highest(list(access, &self.url, &[TAGS.to_owned()])?, |one| {
                    one.name.strip_prefix(TAGS).unwrap_or_default()
                })
                .ok_or_else(|| Error::unavailable(format!("it has no tag in the range {range}"))),
        }?;
        let name = found.target.as_deref().unwrap_or(&found.name);
        let short = name.strip_prefix(BRANCHES).or(name.strip_prefix(TAGS)).unwrap_or(name);
        Ok(Origin {
            reference: Some(printable(short, MAX_SHOWN_CHARS)),
            commit: Some(found.commit),
            ..Origin::at(self.url.clone())
        })
    }

    fn download(&self, access: &Access<'_>, version: Origin) -> Result<Checkout, Error> {
        let id = version.commit.clone().unwrap_or_default();
        let mut pack = fetch(access, &self.url, &Command::Snapshot(&id))?;
        let commit = pack
            .commit(&id)?
            .ok_or_else(|| Error::unavailable(format!("it has no commit {id}")))?;
        signature::check(&commit, &self.signers)?;
        let origin = Origin {
            author: Some(printable(&commit.author, MAX_SHOWN_CHARS)),
            subject: Some(printable(&commit.subject, MAX_SHOWN_CHARS)),
            ..version
        };
        let write = |writer: &mut Writer| {
            tree::write(&mut pack, commit.tree, &self.url, Path::new(""), writer)
        };
        let mut checkout = Writer::checkout(origin, access, write)?;
        checkout.parents = commit.parents;
        Ok(checkout)
    }

    fn continues(
        &self,
        access: &Access<'_>,
        newer: &Checkout,
        older: &Origin,
    ) -> Result<bool, Error> {
        let origin = &newer.origin;
        let is_same_line = origin.url == older.url
            && origin.reference.is_some()
            && origin.reference == older.reference;
        let Some((new, old)) =
            origin.commit.as_ref().zip(older.commit.as_ref()).filter(|_| is_same_line)
        else {
            return Ok(true);
        };
        if new == old || newer.parents.contains(old) {
            return Ok(true);
        }
        let mut pack = fetch(
            access,
            &self.url,
            &Command::History { want: new, have: old, depth: limits::HISTORY },
        )?;
        let mut seen = HashSet::new();
        let mut next = newer.parents.clone();
        while let Some(id) = next.pop() {
            if id == *old {
                return Ok(true);
            }
            let parents = pack.commit(&id)?.map(|commit| commit.parents).unwrap_or_default();
            next.extend(parents.into_iter().filter(|parent| seen.insert(parent.clone())));
        }
        Ok(false)
    }
}
