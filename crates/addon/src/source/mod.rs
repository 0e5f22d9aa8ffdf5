//! Finding an addon's files on this machine.

pub(crate) mod tools;
mod upload;

use std::path::{Path, PathBuf};

use serde_json::Value;
use towline_api::objects::{Values, is_template};
use towline_kube::manifest::{self, EXTENSIONS, MAX_FILE_MIB};
use towline_runtime::{Failure, files};

pub use self::upload::expand_addon;
use crate::chart::Chart;
use crate::render::{File, MAX_MIB, Patch, merge_values};

const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 10_000;
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

enum Part {
    Text(File),
    Kustomization(PathBuf),
    Chart(PathBuf),
}

/// Files that have been read, and folders that a tool has yet to expand.
#[derive(Default)]
pub struct Sources {
    parts: Vec<Part>,
    bytes: usize,
}

fn name_of(path: &Path) -> String {
    if path == "-" { "stdin".to_owned() } else { path.to_string_lossy().into_owned() }
}

fn read(path: &Path) -> Result<File, Failure> {
    let file = File { name: name_of(path), text: files::read_input(path, MAX_FILE_MIB)? };
    // Whatever was to write it may have failed, and all that it held would be undone.
    if file.text.trim().is_empty() {
        return Err(Failure::input(format!(
            "{} is empty, so the render may be partial; if it is meant to be, put a comment in it",
            file.name
        )));
    }
    Ok(file)
}

impl Sources {
    /// With `all_templates`, every file is one, whatever its name.
    pub fn find(paths: &[PathBuf], all_templates: bool) -> Result<Self, Failure> {
        let mut sources = Self::default();
        for path in paths {
            let before = sources.parts.len();
            sources.add(path, 0)?;
            if sources.parts.len() == before {
                return Err(Failure::input(format!(
                    "{} has no .yaml, .yml, .json or .j2 file",
                    path.display()
                )));
            }
        }
        for part in sources.parts.iter_mut().filter(|_| all_templates) {
            match part {
                Part::Text(file) if !is_template(&file.name) => file.name.push_str(".j2"),
                _ => {}
            }
        }
        Ok(sources)
    }

    fn add(&mut self, path: &Path, depth: usize) -> Result<(), Failure> {
        let over = |limit: String| {
            Failure::input(format!(
                "at {}, the source is over its limit of {limit}",
                path.display()
            ))
        };
        if self.parts.len() == MAX_FILES {
            return Err(over(format!("{MAX_FILES} files")));
        }
        if path.to_string_lossy().contains("://") {
            return Err(Failure::input(format!(
                "{} is no file or folder; fetch a remote chart with: helm pull",
                path.display()
            )));
        }
        if path.join("Chart.yaml").is_file() || path.extension().is_some_and(|end| end == "tgz") {
            self.parts.push(Part::Chart(path.to_owned()));
        } else if KUSTOMIZATIONS.iter().any(|name| path.join(name).is_file()) {
            self.parts.push(Part::Kustomization(path.to_owned()));
        } else if path.is_dir() && path != "-" {
            if depth == MAX_DEPTH {
                return Err(over(format!("{MAX_DEPTH} folders in each other")));
            }
            for entry in entries(path)? {
                self.add(&entry, depth + 1)?;
            }
        } else if path.file_name().is_some_and(|name| {
            name == "Chart.yaml" || KUSTOMIZATIONS.iter().any(|known| name == *known)
        }) {
            return Err(Failure::input(format!(
                "{} is no manifest; give its folder",
                path.display()
            )));
        } else {
            let file = read(path)?;
            self.bytes += file.text.len();
            if self.bytes > MAX_MIB << 20 {
                return Err(over(format!("{MAX_MIB} MiB")));
            }
            self.parts.push(Part::Text(file));
        }
        Ok(())
    }

    pub fn has_chart(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Chart(_)))
    }

    pub fn has_template_with(&self, word: &str) -> bool {
        self.parts.iter().any(|part| matches!(part, Part::Text(file) if is_template(&file.name) && file.text.contains(word)))
    }

    /// Has kubectl expand kustomize folders, and helm pack charts. `warn` gets what they say beside their output.
    pub fn into_files(self, warn: &dyn Fn(&str)) -> Result<Vec<File>, Failure> {
        let expand = |part| match part {
            Part::Text(file) => Ok(file),
            Part::Kustomization(folder) => tools::kustomize(&folder, warn),
            Part::Chart(chart) => Chart::read(&chart, warn)?.into_file(),
        };
        self.parts.into_iter().map(expand).collect()
    }
}

/// Its folders and manifests, by name, but for hidden ones.
fn entries(folder: &Path) -> Result<Vec<PathBuf>, Failure> {
    let listed =
        folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut found: Vec<PathBuf> = listed
        .map_err(|error| Failure::input(format!("cannot read {}: {error}", folder.display())))?;
    found.retain(|path| {
        let is_hidden =
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_known = |end: &std::ffi::OsStr| {
            EXTENSIONS.iter().chain(&["j2", "tgz"]).any(|known| end.eq_ignore_ascii_case(known))
        };
        !is_hidden && (path.is_dir() || path.extension().is_some_and(is_known))
    });
    found.sort();
    Ok(found)
}

/// Later files win.
pub fn read_values(paths: &[PathBuf]) -> Result<Values, Failure> {
    let (mut all, mut reader) = (Values::new(), manifest::Reader::default());
    for path in paths {
        let File { name, text } = read(path)?;
        for document in reader.values(&name, &text)? {
            let Value::Object(values) = document else {
                return Err(Failure::input(format!(
                    "{name}: values must be a map of keys and values"
                )));
            };
            merge_values(&mut all, &values);
        }
    }
    Ok(all)
}

pub fn read_patches(paths: &[PathBuf]) -> Result<Vec<Patch>, Failure> {
    let patch = |document: manifest::Document| Patch {
        place: document.place(&[""; 0]).to_string(),
        value: document.value,
    };
    let (mut patches, mut reader) = (Vec::new(), manifest::Reader::default());
    for path in paths {
        for file in if path.is_dir() { entries(path)? } else { vec![path.clone()] } {
            let File { name, text } = read(&file)?;
            patches.extend(reader.parse(&name, &text)?.into_iter().map(patch));
        }
    }
    Ok(patches)
}
