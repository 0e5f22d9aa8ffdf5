//! Flattens a rule set into one directory of files, which a ConfigMap can hold.

use std::collections::BTreeMap;
use std::path::Path;

use super::RuleSources;
use crate::diagnostic::Diagnostics;

/// Returns the path's file name, reduced to the characters that a ConfigMap's key may have.
fn flat_name(path: &str) -> String {
    let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
    let name = name
        .replace(|letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter), "_");
    name.trim_start_matches('.').chars().take(200).collect()
}

impl RuleSources {
    /// Returns files, by name, that give the same rules when they are loaded as one directory.
    ///
    /// The files lose their comments, but keep their line numbers. Fails if the sources could not be read.
    pub fn bundle(&self) -> Result<BTreeMap<String, String>, Diagnostics> {
        self.check()?;
        let mut files = BTreeMap::new();
        let runs = self.entries.chunk_by(|first, next| {
            let first = &first.statement.location;
            let next = &next.statement.location;
            first.file == next.file && first.line < next.line
        });
        for (number, run) in runs.enumerate() {
            let mut text = String::new();
            let mut line = 1;
            for entry in run {
                let mut written = entry.statement.text.clone();
                for (path, data) in entry.statement.files().into_iter().zip(&entry.data) {
                    let stem = flat_name(path);
                    let mut name = format!("{}.data", stem.trim_end_matches(".data"));
                    while files.get(&name).is_some_and(|other| other != data) {
                        name.insert(0, '_');
                    }
                    // The operator comes before the actions, and after any variable that could look alike.
                    let start = written
                        .find("\"@")
                        .or_else(|| written.find("\"!@"))
                        .or_else(|| written.find([' ', '\t']));
                    let (before, after) = written.split_at(start.unwrap_or(0));
                    let at = after
                        .match_indices(path)
                        .find(|(at, _)| after[..*at].ends_with([' ', '\t', '"']));
                    if let Some((at, _)) = at {
                        written =
                            format!("{before}{}{name}{}", &after[..at], &after[at + path.len()..]);
                    }
                    files.insert(name, data.clone());
                }
                text.extend((line..entry.statement.location.line).map(|_| '\n'));
                text.extend([&written, "\n"]);
                line = entry.statement.location.line + 1;
            }
            let name = flat_name(&run[0].statement.location.file);
            files.insert(format!("{number:04}-{}.conf", name.trim_end_matches(".conf")), text);
        }
        Ok(files)
    }
}
