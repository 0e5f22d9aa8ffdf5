//! Reading text files in the usual encodings, and writing files atomically, so that a crash never leaves
//! half a secret.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use towline_pki::Certificate;

/// The size limit of a text file, which is far above any config, key or CA bundle.
const MAX_TEXT_MIB: u64 = 4;

/// A failed file operation. Its message names the operation and the path.
#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {}: {source}", path.display())]
pub struct Error {
    verb: &'static str,
    path: PathBuf,
    source: io::Error,
}

impl Error {
    /// Creates the error for a file that could be opened, but has the wrong content.
    pub fn content(path: &Path, problem: impl ToString) -> Self {
        failed("use", path)(io::Error::new(io::ErrorKind::InvalidData, problem.to_string()))
    }

    /// Returns whether the file or its folder does not exist.
    pub fn is_not_found(&self) -> bool {
        self.source.kind() == io::ErrorKind::NotFound
    }
}

fn failed(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    let path = path.to_owned();
    move |source| Error { verb, path, source }
}

/// Reads UTF-8 or UTF-16 text of up to 4 MiB, with or without a byte-order mark, and normalises line ends to
/// `\n`.
pub fn read_text(path: &Path) -> Result<String, Error> {
    read_text_from(File::open(path).map_err(failed("read", path))?, path, MAX_TEXT_MIB)
}

/// Reads text as [`read_text`] does, with a limit of `max_mib`. The path `-` means the standard input.
pub fn read_input(path: &Path, max_mib: u64) -> Result<String, Error> {
    match path == "-" {
        true => read_text_from(io::stdin(), Path::new("the standard input"), max_mib),
        false => read_text_from(File::open(path).map_err(failed("read", path))?, path, max_mib),
    }
}

fn read_text_from(source: impl Read, path: &Path, max_mib: u64) -> Result<String, Error> {
    let mut bytes = Vec::new();
    source.take((max_mib << 20) + 1).read_to_end(&mut bytes).map_err(failed("read", path))?;
    if bytes.len() as u64 > max_mib << 20 {
        return Err(Error::content(path, format!("it is larger than {max_mib} MiB")));
    }
    decode(&bytes).ok_or_else(|| Error::content(path, "it is neither UTF-8 nor UTF-16 text"))
}

/// Reads text as [`read_text`] does, and returns `None` if the file does not exist.
pub fn read_optional(path: &Path) -> Result<Option<String>, Error> {
    match read_text(path) {
        Err(error) if error.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}

/// Reads the certificates of a PEM file. A file that has none is an error.
pub fn read_certificates(path: &Path) -> Result<Vec<Certificate>, Error> {
    Certificate::all_from_pem(&read_text(path)?).map_err(|problem| Error::content(path, problem))
}

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark, and normalises line ends to `\n`. Returns
/// `None` for any other encoding.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, []) = bytes.as_chunks() else { return None };
        char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok()
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.to_vec()).ok()?,
    };
    Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Atomically replaces `path` with a file that only its owner can read.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<(), Error> {
    replace(path, content.as_ref(), 0o600).map_err(failed("write", path))
}

/// Atomically replaces `path` with a file that anyone can read.
pub fn write_public(path: &Path, text: &str) -> Result<(), Error> {
    replace(path, text.as_bytes(), 0o644).map_err(failed("write", path))
}

fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

/// Restricts `path` to its owner, if the file exists.
pub fn make_private(path: &Path) -> Result<(), Error> {
    match fs::metadata(path) {
        Ok(found) if found.permissions().mode() & 0o077 != 0 => {
            fs::set_permissions(path, Permissions::from_mode(0o600))
                .map_err(failed("protect", path))
        }
        _ => Ok(()),
    }
}

/// Opens `path` for appending. A missing file is created empty, for its owner alone.
pub fn touch_private(path: &Path) -> Result<File, Error> {
    File::options().create(true).append(true).mode(0o600).open(path).map_err(failed("open", path))
}

fn make_folder(path: &Path) -> Result<(), Error> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(failed("make the folder", path))
}

/// Writes a user's own config as [`write_private`] does. It creates a missing folder, and follows a symbolic
/// link.
pub fn write_config(path: &Path, text: &str) -> Result<(), Error> {
    path.parent().map_or(Ok(()), make_folder)?;
    let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if target.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Error::content(path, "it is not a plain file"));
    }
    write_private(&target, text)
}

/// A locked data directory. No other towline process can use it while this value lives.
#[derive(Debug)]
pub struct DataDir {
    path: PathBuf,
    _lock: File,
}

impl DataDir {
    /// Locks the directory, and fails if another process holds the lock. A missing directory is created for
    /// its owner alone.
    pub fn open(path: &Path) -> Result<Self, Error> {
        make_folder(path)?;
        let lock = touch_private(&path.join("lock"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                Err(Error::content(path, "another towline process is using it"))
            }
            Err(TryLockError::Error(error)) => Err(failed("lock", path)(error)),
        }
    }

    /// Returns the path of the file `name` in this directory.
    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_reads_the_same() {
        let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
            text.encode_utf16().flat_map(unit).collect::<Vec<u8>>()
        };
        for saved in [
            "a: é\r\nb\r".into(),
            "\u{feff}a: é\nb\n".into(),
            utf16("\u{feff}a: é\r\nb\r\n", u16::to_le_bytes),
            utf16("\u{feff}a: é\nb\n", u16::to_be_bytes),
            utf16("a: é\nb\n", u16::to_le_bytes),
        ] {
            assert_eq!(decode(&saved).as_deref(), Some("a: é\nb\n"));
        }
        assert_eq!(decode(b"a\xe9"), None);
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert!(
            read_text(Path::new("/dev/zero"))
                .unwrap_err()
                .to_string()
                .contains("larger than 4 MiB")
        );
    }

    #[test]
    fn a_folder_has_one_user_at_a_time() {
        let root = tempfile::tempdir().unwrap();
        let first = DataDir::open(root.path()).unwrap();
        assert!(
            DataDir::open(root.path()).unwrap_err().to_string().contains("another towline process")
        );
        drop(first);
        assert!(DataDir::open(root.path()).is_ok());
    }
}
