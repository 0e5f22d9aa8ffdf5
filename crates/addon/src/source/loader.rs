//! What loading a source needs: a fetcher, keys for sops, and the programs kustomize and helm.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use towline_fetch::{Checkout, Fetcher};
use towline_runtime::{Failure, env_var, files};
use towline_sops::{Error as SopsError, Format, Keyring, Options};

use super::file::SourceFile;

/// Who loads a source, which decides whose programs run and what happens to a file that no key fits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Host {
    /// The user's machine, for a cluster.
    Local,
    /// The user's machine, for a hub. A file that no key fits stays encrypted, and the hub decrypts it.
    Upload,
    /// The hub. Programs get no environment, and limited time and memory.
    Hub,
}

/// Turns directories and remote sources into files that can be rendered anywhere.
pub struct Loader {
    /// Fetches sources, dependencies and remote bases.
    pub fetcher: Fetcher,
    /// The keys for files that sops has encrypted.
    pub keys: Keyring,
    /// Who is loading.
    pub host: Host,
    /// Whether kustomize gets only stand-ins. Whether a build with secrets fails could tell its author about them.
    pub is_preview: bool,
    /// Receives the warnings that programs print.
    pub warn: fn(&str),
}

/// Reads the age keys from where sops looks for them.
fn local_keys() -> Result<Keyring, Failure> {
    let mut keys = Keyring::default();
    let config = env_var("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".config")));
    let named =
        env_var("SOPS_AGE_KEY_FILE").map(|path| files::read_text(path.as_ref())).transpose()?;
    let usual = config.and_then(|config| files::read_text(&config.join("sops/age/keys.txt")).ok());
    let texts = [env_var("SOPS_AGE_KEY"), named, usual];
    // These files may also hold keys for age's plugins, which are of no use here.
    for line in texts.iter().flatten().flat_map(|text| text.lines()) {
        let _ = keys.add(line);
    }
    Ok(keys)
}

impl Loader {
    /// Creates a loader with the user's own logins and keys.
    pub fn local(host: Host, warn: fn(&str)) -> Result<Self, Failure> {
        Ok(Self {
            fetcher: Fetcher::with_local_logins(),
            keys: local_keys()?,
            host,
            is_preview: false,
            warn,
        })
    }

    pub(super) fn pass(&self, is_masked: bool) -> Pass<'_> {
        Pass { loader: self, is_masked, secrets: RefCell::default() }
    }
}

/// One loading of a source: with its secrets, or with their stand-ins.
pub(super) struct Pass<'a> {
    pub(super) loader: &'a Loader,
    is_masked: bool,
    /// The values that have been decrypted so far.
    pub(super) secrets: RefCell<Vec<String>>,
}

/// What a file that sops has encrypted is used for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Usage {
    /// Its content goes on to the hub unchanged, so the hub can decrypt it.
    PassedOn,
    /// A program on this machine reads its content.
    ReadHere,
    /// kustomize or a JSON encoder has reordered its keys.
    Reordered,
}

impl Pass<'_> {
    /// Returns a file's content, or `None` if it is not encrypted or is left for the hub.
    pub(super) fn decrypt(
        &self,
        name: &str,
        text: &str,
        format: Format,
        usage: Usage,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let options =
            Options { is_masked: self.is_masked, is_reordered: usage == Usage::Reordered };
        let advice = match (self.loader.keys.decrypt(text, format, options), self.loader.host) {
            (Ok(None), _) => return Ok(None),
            (Ok(Some(decrypted)), _) => {
                self.secrets.borrow_mut().extend(decrypted.secrets);
                return Ok(Some(decrypted.content));
            }
            (Err(SopsError::NoKey(_)), Host::Upload) if usage != Usage::ReadHere => {
                return Ok(None);
            }
            (Err(error @ SopsError::NoKey(_)), Host::Hub) => {
                format!("{error}, and no SopsKey on the hub fits")
            }
            (Err(error @ SopsError::NoKey(_)), Host::Upload) => format!(
                "{error}, and kustomize needs it decrypted; let the hub read it from Git, as towline diff --commit does, or name a file with such a key in SOPS_AGE_KEY_FILE"
            ),
            (Err(error @ SopsError::NoKey(_)), _) => {
                format!("{error}; name a file with such a key in SOPS_AGE_KEY_FILE")
            }
            (Err(error), _) => error.to_string(),
        };
        Err(Failure::input(format!("cannot decrypt {name}: {advice}")))
    }

    /// Returns a text file with its values decrypted.
    pub(super) fn decrypt_file(
        &self,
        file: &SourceFile,
        usage: Usage,
    ) -> Result<SourceFile, Failure> {
        let SourceFile { name, text } = file;
        let format = match Format::of(name) {
            Format::Binary if !name.ends_with(".j2") => Format::Yaml,
            format => format,
        };
        let Some(content) = self.decrypt(name, text, format, usage)? else {
            return Ok(file.clone());
        };
        let text = files::decode(&content)
            .ok_or_else(|| Failure::input(format!("{name} is no text, once it is decrypted")))?;
        Ok(SourceFile { name: name.clone(), text })
    }

    /// Resolves a path that a file in the directory `from` names. In a checkout, it must stay within it.
    pub(super) fn find(
        &self,
        checkout: Option<&Checkout>,
        from: &Path,
        path: &str,
    ) -> Result<PathBuf, Failure> {
        match checkout {
            Some(checkout) => Ok(checkout.find(from, path)?),
            None => from
                .join(path)
                .canonicalize()
                .map_err(|error| Failure::input(format!("cannot read {path}: {error}"))),
        }
    }
}

/// Runs `load` with the secrets and, if it has decrypted any, again with their stand-ins.
pub(super) fn twice<T>(
    loader: &Loader,
    load: impl Fn(&Pass<'_>) -> Result<T, Failure>,
) -> Result<(T, Option<T>, Vec<String>), Failure> {
    let pass = loader.pass(false);
    let real = load(&pass);
    let secrets = pass.secrets.into_inner();
    if secrets.is_empty() {
        return Ok((real?, None, secrets));
    }
    match (real, load(&loader.pass(true))) {
        (Ok(real), Ok(masked)) => Ok((real, Some(masked), secrets)),
        // Only the error of the pass without secrets cannot quote one.
        (_, Err(failure)) => Err(crate::secrets::without_stand_ins(failure)),
        (Err(_), Ok(_)) => Err(Failure::input(crate::secrets::WITHHELD)),
    }
}
