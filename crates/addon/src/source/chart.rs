//! A chart as one gzipped tar archive, whose bytes depend only on the chart's files.

use std::collections::BTreeMap;
use std::io;
use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use towline_runtime::Failure;

use super::file::{MAX_MIB, SourceFile};

/// The deepest nesting of packed subcharts that is accepted.
pub(super) const MAX_DEPTH: usize = 8;

/// A Helm chart in memory, with its packed subcharts unpacked.
pub struct Chart {
    /// The chart's name in errors.
    pub(super) name: String,
    /// The files by their paths, which start with the chart's own folder.
    files: BTreeMap<String, Vec<u8>>,
}

/// Returns the folder that holds a file within its own chart or subchart, such as `templates`.
fn section(path: &str) -> &str {
    let mut steps = path.split('/').skip(1);
    loop {
        match steps.next() {
            Some("charts") => drop(steps.next()),
            step => return step.unwrap_or_default(),
        }
    }
}

impl Chart {
    /// Unpacks a chart from a file whose text is the archive in base64. Fails if the archive is invalid
    /// or too large.
    pub fn from_file(SourceFile { name, text }: &SourceFile) -> Result<Self, Failure> {
        let bytes = BASE64
            .decode(text.split_whitespace().collect::<String>())
            .map_err(|_| Failure::input(format!("{name} must be a chart's archive in base64")))?;
        Self::unpack(name, &bytes[..])
    }

    /// Packs the chart as a source file, whose name ends in `.tgz` and whose text is base64.
    pub(crate) fn into_file(self) -> Result<SourceFile, Failure> {
        let text = BASE64.encode(self.pack(|_| true).map_err(Failure::failed)?);
        Ok(SourceFile { name: format!("{}.tgz", self.name), text })
    }

    pub(super) fn unpack(name: &str, archive: impl Read) -> Result<Self, Failure> {
        let name = name.trim_end_matches('/');
        let name = name.strip_suffix(".tgz").unwrap_or(name).to_owned();
        let mut chart = Self { name, files: BTreeMap::new() };
        let mut bytes_left = (MAX_MIB as u64) << 20;
        match chart.add(&mut { archive }, "", 0, &mut bytes_left) {
            Ok(()) => Ok(chart),
            Err(error) => {
                Err(Failure::input(format!("cannot unpack the chart {}: {error}", chart.name)))
            }
        }
    }

    fn add(
        &mut self,
        archive: &mut dyn Read,
        prefix: &str,
        depth: usize,
        bytes_left: &mut u64,
    ) -> io::Result<()> {
        for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
            let mut entry = entry?;
            // Each entry also takes the 512 bytes of its header.
            *bytes_left =
                bytes_left.checked_sub(entry.size().saturating_add(512)).ok_or_else(|| {
                    io::Error::other(format!("it is over the limit of {MAX_MIB} MiB"))
                })?;
            if !entry.header().entry_type().is_file() {
                continue;
            }
            let path = format!("{prefix}{}", entry.path()?.to_string_lossy());
            let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
            if path.ends_with(".tgz") && folder.ends_with("/charts") && section(&path).is_empty() {
                if depth == MAX_DEPTH {
                    return Err(io::Error::other(format!(
                        "its subcharts are over {MAX_DEPTH} deep"
                    )));
                }
                self.add(&mut entry, &format!("{folder}/"), depth + 1, bytes_left)?;
            } else {
                let mut content = Vec::new();
                entry.read_to_end(&mut content)?;
                self.files.insert(path, content);
            }
        }
        Ok(())
    }

    /// Packs the files of the sections that `is_wanted` chooses.
    pub(super) fn pack(&self, is_wanted: impl Fn(&str) -> bool) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
        for (path, content) in self.files.iter().filter(|(path, _)| is_wanted(section(path))) {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o644);
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, path, &content[..])?;
        }
        archive.into_inner()?.finish()
    }

    /// Returns the text of the file at `path` below the chart's own folder.
    pub(super) fn text_of(&self, path: &str) -> Option<String> {
        let path = path.trim_start_matches("./");
        let mut all = self.files.iter();
        let (_, content) =
            all.find(|(name, _)| name.split_once('/').is_some_and(|(_, rest)| rest == path))?;
        towline_runtime::files::decode(content)
    }

    pub(super) fn has_crds(&self) -> bool {
        self.files.keys().any(|path| section(path) == "crds")
    }

    /// Whether the chart's output or errors may depend on the cluster. This only searches the files for
    /// keywords.
    pub fn may_read_cluster(&self) -> bool {
        ["lookup", "Capabilities", "kubeVersion", "IsUpgrade", "IsInstall"]
            .iter()
            .any(|word| self.mentions(word))
    }

    /// Whether any of the chart's files contains a word.
    pub fn mentions(&self, word: &str) -> bool {
        self.files.values().any(|content| String::from_utf8_lossy(content).contains(word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
        let files = files.iter().map(|(path, content)| ((*path).to_owned(), content.to_vec()));
        Chart { name: String::new(), files: files.collect() }.pack(|_| true).unwrap()
    }

    #[test]
    fn a_packed_subchart_is_opened_and_its_sections_are_told_apart() {
        let subchart = archive(&[("sub/crds/a.yaml", b"a"), ("sub/templates/crds/b.yaml", b"b")]);
        let whole = archive(&[("top/charts/sub-1.0.0.tgz", &subchart), ("top/files/c.tgz", b"c")]);
        let chart = Chart::unpack("top.tgz", &whole[..]).unwrap();
        let sections =
            Vec::from_iter(chart.files.keys().map(|path| (path.as_str(), section(path))));
        assert_eq!(
            sections,
            [
                ("top/charts/sub/crds/a.yaml", "crds"),
                ("top/charts/sub/templates/crds/b.yaml", "templates"),
                ("top/files/c.tgz", "files"),
            ]
        );
    }

    #[test]
    fn what_is_no_archive_is_refused_by_its_name() {
        let message = Chart::unpack("web.tgz", &b"some text"[..]).err().unwrap().message;
        assert!(message.starts_with("cannot unpack the chart web: "), "{message}");
    }
}
