//! Building a kustomize directory.
//!
//! The files that its kustomizations name are looked at first. That is how encrypted ones get decrypted, and
//! how a kustomization in a checkout is kept from reading this machine's files or reaching the network itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use towline_fetch::{Checkout, Remote};
use towline_kube::manifest;
use towline_runtime::{Failure, files};
use towline_sops::{Format, MARKER, is_encrypted};

use super::file::SourceFile;
use super::loader::{Pass, Usage};
use super::stage::Stage;
use super::tools::local_path;

pub(super) const KUSTOMIZATIONS: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The end of the name of the file that a build gives.
pub(super) const BUILT: &str = " (from kubectl)";
const MAX_KUSTOMIZATIONS: usize = 2000;
const MAX_REMOTES: usize = 50;

/// How a kustomization uses a path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Resource,
    /// A patch or a configuration.
    Input,
    /// The configuration of a transformer or a generator, which may name any file beside the kustomization.
    Plugin,
    /// A generator's file, as `PATH` or `KEY=PATH`.
    Data,
    Env,
}

/// The fields that name paths, in lower case, since kustomize takes any case.
const PATH_FIELDS: [(&str, Role); 19] = [
    ("resources", Role::Resource),
    ("bases", Role::Resource),
    ("components", Role::Resource),
    ("generators", Role::Plugin),
    ("transformers", Role::Plugin),
    ("validators", Role::Plugin),
    ("crds", Role::Input),
    ("configurations", Role::Input),
    ("openapi.path", Role::Input),
    ("patches.path", Role::Input),
    ("patchesjson6902.path", Role::Input),
    ("patchesstrategicmerge", Role::Input),
    ("replacements.path", Role::Input),
    ("configmapgenerator.files", Role::Data),
    ("configmapgenerator.envs", Role::Env),
    ("configmapgenerator.env", Role::Env),
    ("secretgenerator.files", Role::Data),
    ("secretgenerator.envs", Role::Env),
    ("secretgenerator.env", Role::Env),
];

/// Collects the texts that name paths. `field` leads to `value`, and skips the indexes of lists.
fn path_texts<'a>(value: &'a mut Value, field: &str, found: &mut Vec<(&'a mut String, Role)>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| path_texts(item, field, found)),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, inner)| {
            let dot = if field.is_empty() { "" } else { "." };
            path_texts(inner, &format!("{field}{dot}{}", key.to_lowercase()), found);
        }),
        Value::String(text) => {
            let role = PATH_FIELDS.iter().find(|(name, _)| *name == field).map(|(_, role)| *role);
            found.extend(role.map(|role| (text, role)));
        }
        _ => {}
    }
}

/// Returns the path that leads from one absolute path to another.
fn relative(from: &Path, to: &Path) -> String {
    let shared = from.iter().zip(to).take_while(|(one, other)| one == other).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    up.chain(to.iter().skip(shared)).collect::<PathBuf>().to_string_lossy().into_owned()
}

/// Returns whether kustomize can pass an encrypted file on. It must be able to read each object's kind and metadata.
fn usage_of(role: Role, text: &str) -> Usage {
    let is_legible =
        |object: &Value| !json!([object["kind"], object["metadata"]]).to_string().contains(MARKER);
    match role == Role::Resource
        && manifest::values("", text).is_ok_and(|objects| objects.iter().all(is_legible))
    {
        true => Usage::PassedOn,
        false => Usage::ReadHere,
    }
}

/// The files that one build needs.
struct Survey<'a> {
    pass: &'a Pass<'a>,
    /// The files and directories that are used as they are.
    copies: BTreeSet<PathBuf>,
    /// The files that are decrypted, rewritten or moved.
    changes: BTreeMap<PathBuf, Vec<u8>>,
    visited: BTreeSet<PathBuf>,
    remotes: Vec<Arc<Checkout>>,
}

impl Survey<'_> {
    fn visit(&mut self, folder: &Path, checkout: Option<&Checkout>) -> Result<(), Failure> {
        let file = KUSTOMIZATIONS.iter().map(|name| folder.join(name)).find(|file| file.is_file());
        let file = file.ok_or_else(|| {
            Failure::input(format!("the directory {} has no kustomization.yaml", folder.display()))
        });
        if !self.visited.insert(folder.to_owned()) {
            return Ok(());
        }
        if self.visited.len() > MAX_KUSTOMIZATIONS {
            return Err(Failure::input(format!("it has over {MAX_KUSTOMIZATIONS} kustomizations")));
        }
        let read = |file: PathBuf| {
            let documents = manifest::values(&file.to_string_lossy(), &files::read_text(&file)?)?;
            Ok::<_, Failure>((file, documents.into_iter().next().unwrap_or_default()))
        };
        let (file, original) = match file.and_then(read) {
            // kubectl explains the mistakes in the user's own directory.
            Err(_) if checkout.is_none() => return Ok(()),
            read => read?,
        };
        let mut kustomization = original.clone();
        let mut texts = Vec::new();
        path_texts(&mut kustomization, "", &mut texts);
        for (text, role) in texts {
            let followed = self.follow(folder, checkout, text, role);
            followed.map_err(|failure| Failure {
                message: format!("{}: {failure}", file.display()),
                ..failure
            })?;
        }
        if kustomization == original {
            self.copies.insert(file);
        } else {
            self.changes.insert(file, kustomization.to_string().into_bytes());
        }
        Ok(())
    }

    /// Notes what one path of the kustomization in `folder` needs, and rewrites the path if that moves.
    fn follow(
        &mut self,
        folder: &Path,
        checkout: Option<&Checkout>,
        text: &mut String,
        role: Role,
    ) -> Result<(), Failure> {
        if role == Role::Plugin {
            self.copies.insert(folder.to_owned());
        }
        let start = text.find('=').filter(|_| role == Role::Data).map_or(0, |index| index + 1);
        let named = text[start..].to_owned();
        let is_inline = named.contains('\n') || named.starts_with(['{', '[']);
        let mut remote_checkout = None;
        let found = match (self.pass.find(checkout, folder, &named), checkout) {
            _ if is_inline || named.is_empty() => return Ok(()),
            (Ok(found), _) => found,
            (Err(_), None) => return Ok(()),
            (Err(_), Some(own)) if Remote::is_address(&named) => {
                if self.remotes.len() == MAX_REMOTES {
                    return Err(Failure::input(format!("it has over {MAX_REMOTES} remote bases")));
                }
                let remote = Remote::parse(&named, None)?.referred_to_by(own);
                let fetched = self.pass.loader.fetcher.checkout(&remote)?;
                self.remotes.push(fetched.clone());
                let found = self.pass.find(Some(&fetched), fetched.root(), &remote.path)?;
                let only_file = fetched.single_file().filter(|_| remote.path.is_empty());
                remote_checkout = Some(fetched);
                only_file.unwrap_or(found)
            }
            (Err(failure), Some(_)) => return Err(failure),
        };
        let moved = if found.is_dir() {
            self.visit(&found, remote_checkout.as_deref().or(checkout))?;
            // The stage has no links, so a path through one is spelt out.
            let is_direct = remote_checkout.is_none()
                && (checkout.is_none() && !folder.join(&named).is_symlink()
                    || relative(folder, &found) == named);
            (!is_direct).then(|| relative(folder, &found))
        } else {
            self.add_file(folder, checkout, &named, &found, role)?
        };
        moved.into_iter().for_each(|path| text.replace_range(start.., &path));
        Ok(())
    }

    /// Notes one file, and returns its new path if it has to move.
    fn add_file(
        &mut self,
        folder: &Path,
        checkout: Option<&Checkout>,
        named: &str,
        found: &Path,
        role: Role,
    ) -> Result<Option<String>, Failure> {
        let name = found.to_string_lossy();
        let bytes = std::fs::read(found)
            .map_err(|error| Failure::input(format!("cannot read {name}: {error}")))?;
        let format = match role {
            Role::Env => Format::Dotenv,
            Role::Data => Format::of(&name),
            _ if name.ends_with(".json") => Format::Json,
            _ => Format::Yaml,
        };
        let encrypted = files::decode(&bytes).filter(|text| is_encrypted(text));
        let decrypted = encrypted
            .map(|text| self.pass.decrypt(&name, &text, format, usage_of(role, &text)))
            .transpose()?
            .flatten();
        // kustomize reads no file above a kustomization. Flux allows that within a repository, so the file is
        // moved. It keeps its name, which a generator takes for a key.
        let work_tree = folder.ancestors().find(|above| above.join(".git").exists());
        let may_move = checkout.is_some() || work_tree.is_some_and(|top| found.starts_with(top));
        let is_in_place =
            found.starts_with(folder) && !Remote::is_address(named) && !named.contains("..");
        if is_in_place || !may_move {
            let path = if is_in_place { folder.join(named) } else { found.to_owned() };
            match decrypted {
                Some(content) => drop(self.changes.insert(path, content)),
                None => drop(self.copies.insert(path)),
            }
            return Ok(None);
        }
        let file_name = Path::new(named)
            .file_name()
            .filter(|_| !Remote::is_address(named))
            .or(found.file_name());
        let moved = format!(
            ".moved/{}/{}",
            self.changes.len(),
            file_name.unwrap_or_default().to_string_lossy()
        );
        self.changes.insert(folder.join(&moved), decrypted.unwrap_or(bytes));
        Ok(Some(moved))
    }
}

/// Returns the objects of the kustomization in `folder`.
pub(super) fn build(
    pass: &Pass<'_>,
    folder: &Path,
    checkout: Option<&Checkout>,
) -> Result<SourceFile, Failure> {
    let name = folder.to_string_lossy();
    let run = |path: &Path| {
        let text = pass.loader.kustomize(&local_path(path), &name)?;
        Ok(SourceFile { name: format!("{name}{BUILT}"), text: text.replace("\r\n", "\n") })
    };
    let absolute = folder
        .canonicalize()
        .map_err(|error| Failure::input(format!("cannot read {name}: {error}")))?;
    let masked = pass.loader.pass(true);
    let mut survey = Survey {
        pass: if pass.loader.is_preview { &masked } else { pass },
        copies: BTreeSet::new(),
        changes: BTreeMap::new(),
        visited: BTreeSet::new(),
        remotes: Vec::new(),
    };
    survey.visit(&absolute, checkout)?;
    pass.secrets.borrow_mut().extend(masked.secrets.take());
    if checkout.is_none() && survey.changes.is_empty() {
        return run(folder);
    }
    let mut stage = Stage::new()?;
    survey.copies.iter().try_for_each(|path| stage.copy(path))?;
    survey.changes.iter().try_for_each(|(path, content)| stage.write(path, content))?;
    run(&stage.place(&absolute)).map_err(|failure| stage.explain(failure))
}
