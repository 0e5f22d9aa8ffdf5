//! The requests and responses of `git-upload-pack`, in versions 0 and 2 of Git's protocol. There is no I/O here.

use gix_packetline::PacketLineRef;
use gix_packetline::decode::{Stream, streaming};
use towline_api::objects::CommitId;

use crate::error::Error;
use crate::limits;

pub(super) const FLUSH: &str = "0000";
const DELIMITER: &str = "0001";
/// The depth at which Git sends the whole history.
const INFINITE_DEPTH: u32 = 0x7fff_ffff;

pub(super) enum Command<'a> {
    /// Lists the references whose names start with one of these.
    ListRefs(&'a [String]),
    /// Fetches this commit and its files.
    Snapshot(&'a str),
    /// Fetches the commits that `want` has and `have` lacks. If the server can, it leaves out their files.
    History { want: &'a str, have: &'a str, depth: u32 },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Ref {
    pub(super) name: String,
    /// The commit, also for an annotated tag.
    pub(super) commit: String,
    /// The reference that a symbolic one stands for.
    pub(super) target: Option<String>,
}

/// What a server says first.
#[derive(Debug, Clone)]
pub(super) struct Advertisement {
    pub(super) is_version_2: bool,
    capabilities: Vec<String>,
    /// All references, which only version 0 advertises.
    refs: Vec<Ref>,
}

fn not_git() -> Error {
    Error::unavailable("it does not answer as a Git server does")
}

/// Returns the next packet and its length, or `None` if `bytes` has only its start.
pub(super) fn packet(bytes: &[u8]) -> Result<Option<(PacketLineRef<'_>, usize)>, Error> {
    match streaming(bytes).map_err(|_| not_git())? {
        Stream::Incomplete { .. } => Ok(None),
        Stream::Complete { line, bytes_consumed } => Ok(Some((line, bytes_consumed))),
    }
}

/// Returns the data of each packet. An error that the server reports is returned as one.
fn data_packets(mut bytes: &[u8]) -> Result<Vec<&[u8]>, Error> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let (line, length) = packet(bytes)?.ok_or_else(not_git)?;
        bytes = &bytes[length..];
        let PacketLineRef::Data(data) = line else { continue };
        if let Some(message) = data.strip_prefix(b"ERR ").or(data.strip_prefix(&[3])) {
            return Err(Error::unavailable(format!(
                "the server says: {}",
                String::from_utf8_lossy(message).trim()
            )));
        }
        all.push(data);
    }
    Ok(all)
}

fn text_lines(bytes: &[u8]) -> Result<impl Iterator<Item = String>, Error> {
    Ok(data_packets(bytes)?
        .into_iter()
        .map(|data| String::from_utf8_lossy(data).trim_end().to_owned()))
}

fn line(text: impl AsRef<str>) -> String {
    format!("{:04x}{}\n", text.as_ref().len() + 5, text.as_ref())
}

/// Reads `ID NAME`, and the attributes that version 2 puts after it.
fn parse_ref(text: &str) -> Result<Ref, Error> {
    let mut words = text.split(' ');
    let (id, name) = words.next().zip(words.next()).ok_or_else(not_git)?;
    let attribute = |name| words.clone().find_map(|word| word.strip_prefix(name));
    let commit: CommitId = attribute("peeled:").unwrap_or(id).parse().map_err(|_| not_git())?;
    Ok(Ref {
        name: name.to_owned(),
        commit: commit.to_string(),
        target: attribute("symref-target:").map(str::to_owned),
    })
}

/// Returns the pack in the response to a fetch. It is in the packets of the first side band.
pub(super) fn pack_in(response: &[u8]) -> Result<Vec<u8>, Error> {
    Ok(Vec::from_iter(
        data_packets(response)?.into_iter().filter_map(|data| data.strip_prefix(&[1])),
    )
    .concat())
}

impl Advertisement {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let mut lines = text_lines(bytes)?
            .filter(|line| !line.starts_with("# service=") && line != "version 1")
            .peekable();
        let is_version_2 = lines.next_if(|line| line == "version 2").is_some();
        let mut all = Self { is_version_2, capabilities: Vec::new(), refs: Vec::new() };
        for text in lines.filter(|line| !line.starts_with("shallow ")) {
            let (reference, capabilities) = if is_version_2 {
                ("", &*text)
            } else {
                text.split_once('\0').unwrap_or((&text, ""))
            };
            // Version 2 lists the features of `fetch` in one capability.
            all.capabilities.extend(
                capabilities.trim_start_matches("fetch=").split_whitespace().map(str::to_owned),
            );
            if all.has("object-format=sha256") {
                return Err(Error::unavailable(
                    "it names its objects by SHA-256, and towline reads only SHA-1 repositories",
                ));
            }
            if !is_version_2 {
                all.add_ref(parse_ref(reference)?);
            }
        }
        Ok(all)
    }

    fn add_ref(&mut self, mut new: Ref) {
        match self.refs.last_mut().filter(|tag| new.name.strip_suffix("^{}") == Some(&tag.name)) {
            Some(tag) => tag.commit = new.commit,
            None => {
                let prefix = format!("symref={}:", new.name);
                new.target = self
                    .capabilities
                    .iter()
                    .find_map(|it| it.strip_prefix(&prefix))
                    .map(str::to_owned);
                self.refs.push(new);
            }
        }
    }

    fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|own| own == capability)
    }

    /// Returns the references, given the response to [`Command::ListRefs`].
    pub(super) fn into_refs(self, response: &[u8]) -> Result<Vec<Ref>, Error> {
        match self.is_version_2 {
            true => text_lines(response)?.map(|line| parse_ref(&line)).collect(),
            false => Ok(self.refs),
        }
    }

    /// Returns how many flush packets the response to a request has.
    pub(super) fn flushes(&self) -> usize {
        if self.is_version_2 { 1 } else { 2 }
    }

    /// Returns the request for a command, or `None` if the advertisement already has the answer.
    pub(super) fn request(&self, command: &Command<'_>) -> Option<String> {
        let (want, have, depth) = match *command {
            Command::ListRefs(prefixes) => {
                let prefixes: String =
                    prefixes.iter().map(|prefix| line(format!("ref-prefix {prefix}"))).collect();
                let parts = [
                    &line("command=ls-refs"),
                    DELIMITER,
                    &line("peel"),
                    &line("symrefs"),
                    &prefixes,
                    FLUSH,
                ];
                return self.is_version_2.then(|| parts.concat());
            }
            Command::Snapshot(want) => (want, None, 1),
            Command::History { want, have, depth } => (want, Some(have), depth),
        };
        let filter = have
            .filter(|_| self.has("filter"))
            .map(|_| line("filter blob:none"))
            .unwrap_or_default();
        let done = have.map(|id| line(format!("have {id}"))).unwrap_or_default() + &line("done");
        if self.is_version_2 {
            let arguments =
                ["no-progress", "ofs-delta", &format!("want {want}"), &format!("deepen {depth}")]
                    .map(line)
                    .concat();
            return Some(
                [&line("command=fetch"), DELIMITER, &arguments, &filter, &done, FLUSH].concat(),
            );
        }
        // A server of version 0 may give only what it has advertised, so the commit is looked for in that.
        let is_offered = self.has("allow-reachable-sha1-in-want")
            || self.refs.iter().any(|one| one.commit == want);
        let heads = self
            .refs
            .iter()
            .filter(|one| one.name.starts_with("refs/heads/"))
            .map(|one| one.commit.as_str());
        let (wants, depth) =
            if is_offered { (vec![want], depth) } else { (heads.collect(), INFINITE_DEPTH) };
        let capabilities = [
            "multi_ack_detailed",
            "side-band-64k",
            "ofs-delta",
            "shallow",
            "no-progress",
            "filter",
        ];
        let mut capabilities: String = capabilities
            .iter()
            .filter(|name| self.has(name))
            .flat_map(|name| [" ", name])
            .collect();
        let wants: String = wants
            .iter()
            .map(|id| line(format!("want {id}{}", std::mem::take(&mut capabilities))))
            .collect();
        Some([&wants, &line(format!("deepen {depth}")), &filter, FLUSH, &done].concat())
    }
}

impl Command<'_> {
    pub(super) fn max_bytes(&self) -> usize {
        if matches!(self, Self::ListRefs(_)) {
            limits::LISTING_BYTES
        } else {
            limits::DOWNLOAD_BYTES
        }
    }
}
