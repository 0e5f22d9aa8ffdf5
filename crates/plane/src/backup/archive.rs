//! The format of a backup: a first line, 16 bytes of salt, and encrypted chunks.
//!
//! Each chunk has a byte that says whether it is the last, then its length, then its ciphertext. The first
//! chunk holds the [`BackupManifest`] as JSON, and the last is empty. Each of the others holds a gzipped page
//! of keys and values.

use std::io::{self, Read, Write};
use std::pin::Pin;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use towline_api::objects::{self, KubernetesVersion};
use towline_api::{ClusterId, ClusterName};
use towline_pki::{ChunkCipher, Passphrase};

use crate::entry::Entry;
use crate::error::StepError;
use crate::keys::Keys;
use crate::state::Plane;

const MAGIC_PREFIX: &[u8] = b"towline-plane-backup-";
const MAGIC: &[u8; 23] = b"towline-plane-backup-1\n";
/// The size limit of a chunk, which is twice the largest page.
const MAX_CHUNK_BYTES: u32 = 128 << 20;

/// The header of a backup, which describes the plane as it was when the backup was made.
#[derive(Serialize, Deserialize)]
pub struct BackupManifest {
    /// The plane's name. Restoring into a plane of another name makes a clone.
    pub name: ClusterName,
    /// The plane's cluster ID.
    pub id: ClusterId,
    /// The plane's spec.
    pub spec: objects::Plane,
    /// The version of Kubernetes that wrote the objects.
    pub version: KubernetesVersion,
    pub(crate) keys: Keys,
    /// The seed of the key that encrypts the changes after this backup, if it starts a recording.
    #[serde(default, rename = "changesKey", skip_serializing_if = "Option::is_none")]
    pub(crate) changes_key: Option<[u8; 32]>,
}

impl BackupManifest {
    pub(crate) fn of(plane: &Plane, keys: &Keys) -> Result<Self, StepError> {
        Ok(Self {
            name: plane.name.clone(),
            id: plane.id,
            // The spec's own settings may not have passed their trial.
            spec: objects::Plane {
                kubernetes: plane.status.settings.clone(),
                ..plane.spec.clone()
            },
            version: plane
                .status
                .version
                .ok_or_else(|| StepError::permanent("it has never run"))?,
            keys: keys.clone(),
            changes_key: None,
        })
    }
}

/// Derives the key on a blocking thread, because that takes a tenth of a second.
async fn derive_cipher(passphrase: Passphrase, salt: [u8; 16]) -> Result<ChunkCipher, StepError> {
    tokio::task::spawn_blocking(move || ChunkCipher::new(&passphrase, &salt))
        .await
        .map_err(StepError::permanent)
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&u32::try_from(bytes.len()).expect("it is far smaller").to_be_bytes(), bytes].concat()
}

pub(super) fn encode_page(entries: &[Entry]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    entries
        .iter()
        .flat_map(|(key, value)| [key.as_bytes(), value])
        .try_for_each(|bytes| encoder.write_all(&with_length(bytes)))?;
    encoder.finish()
}

pub(super) struct Writer(ChunkCipher);

impl Writer {
    /// Returns a writer, and the bytes with which the file starts.
    pub(super) async fn begin(
        passphrase: Passphrase,
        manifest: &BackupManifest,
    ) -> Result<(Self, Vec<u8>), StepError> {
        let salt = towline_pki::random();
        let mut writer = Self(derive_cipher(passphrase, salt).await?);
        let first =
            writer.chunk(serde_json::to_vec(manifest).map_err(StepError::permanent)?, false);
        Ok((writer, [&MAGIC[..], &salt, &first].concat()))
    }

    fn chunk(&mut self, plain: Vec<u8>, is_last: bool) -> Vec<u8> {
        [vec![u8::from(is_last)], with_length(&self.0.seal(plain, is_last))].concat()
    }

    pub(super) fn page(&mut self, entries: &[Entry]) -> io::Result<Vec<u8>> {
        Ok(self.chunk(encode_page(entries)?, false))
    }

    pub(super) fn end(&mut self) -> Vec<u8> {
        self.chunk(Vec::new(), true)
    }
}

type Source = Pin<Box<dyn AsyncRead + Send>>;

/// Decrypts the pages that follow a backup's manifest.
pub(super) struct Reader {
    /// How errors name the backup.
    name: String,
    source: Source,
    cipher: ChunkCipher,
}

/// Says why a backup cannot be read. Most of the texts continue a sentence that starts with its name.
#[derive(Debug, thiserror::Error)]
enum ReadError {
    #[error("is damaged: it is cut short")]
    Truncated,
    #[error("is damaged: it does not start as a backup does")]
    NotABackup,
    #[error("is from a newer towline, or damaged")]
    UnknownFormat,
    #[error("is from a newer towline")]
    UnknownManifest,
    #[error("was made with another key than the hub's, or is damaged")]
    WrongKey,
    #[error("is damaged")]
    Damaged,
    #[error("{}", towline_runtime::causes(.0))]
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::Truncated } else { Self::Io(error) }
    }
}

fn unreadable(name: &str, error: &ReadError) -> StepError {
    match error {
        ReadError::Io(_) => StepError::transient(format!("cannot read {name}: {error}")),
        _ => StepError::permanent(format!("{name} {error}")),
    }
}

pub(super) fn decode_page(page: &[u8]) -> Option<Vec<Entry>> {
    let mut plain = Vec::new();
    let mut all = Vec::new();
    GzDecoder::new(page).take(MAX_CHUNK_BYTES.into()).read_to_end(&mut plain).ok()?;
    let mut rest = &plain[..];
    let take = |rest: &mut &[u8]| {
        let length = u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?);
        Some(rest.split_off(..length as usize)?.to_vec())
    };
    while !rest.is_empty() {
        all.push((String::from_utf8(take(&mut rest)?).ok()?, take(&mut rest)?));
    }
    Some(all)
}

impl Reader {
    pub(super) async fn begin(
        name: String,
        passphrase: Passphrase,
        mut source: Source,
    ) -> Result<(BackupManifest, Self), StepError> {
        let mut magic = [0; MAGIC.len()];
        let mut salt = [0; 16];
        for part in [&mut magic[..], &mut salt] {
            source.read_exact(part).await.map_err(|error| unreadable(&name, &error.into()))?;
        }
        if magic != *MAGIC {
            let problem = if magic.starts_with(MAGIC_PREFIX) {
                ReadError::UnknownFormat
            } else {
                ReadError::NotABackup
            };
            return Err(unreadable(&name, &problem));
        }
        let mut reader = Self { name, source, cipher: derive_cipher(passphrase, salt).await? };
        let first = reader.chunk(ReadError::WrongKey).await;
        let manifest = first.and_then(|json| {
            serde_json::from_slice(&json.unwrap_or_default())
                .map_err(|_| ReadError::UnknownManifest)
        });
        Ok((manifest.map_err(|error| unreadable(&reader.name, &error))?, reader))
    }

    /// Reads and decrypts one chunk. Returns `None` for the last, which is empty.
    async fn chunk(&mut self, if_wrong: ReadError) -> Result<Option<Vec<u8>>, ReadError> {
        let flag = self.source.read_u8().await?;
        let length = self.source.read_u32().await?;
        if flag > 1 || length > MAX_CHUNK_BYTES {
            return Err(if_wrong);
        }
        let mut sealed = vec![0; length as usize];
        self.source.read_exact(&mut sealed).await?;
        let plain = self.cipher.unseal(sealed, flag == 1).map_err(|_| if_wrong)?;
        Ok((flag == 0).then_some(plain))
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Entry>>, StepError> {
        let page = self.chunk(ReadError::Damaged).await.and_then(|page| {
            page.map(|page| decode_page(&page).ok_or(ReadError::Damaged)).transpose()
        });
        page.map_err(|error| unreadable(&self.name, &error))
    }

    /// Reads and authenticates the rest of the backup. Fails if any of it is damaged or missing.
    pub(super) async fn check(mut self) -> Result<(), StepError> {
        while self
            .chunk(ReadError::Damaged)
            .await
            .map_err(|error| unreadable(&self.name, &error))?
            .is_some()
        {}
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "the key of these backups";

    async fn read(file: Vec<u8>, key: &str) -> Result<Vec<Entry>, StepError> {
        let (_, mut reader) =
            Reader::begin("it".to_owned(), key.parse().unwrap(), Box::pin(io::Cursor::new(file)))
                .await?;
        let mut all = Vec::new();
        while let Some(page) = reader.next().await? {
            all.extend(page);
        }
        Ok(all)
    }

    #[tokio::test]
    async fn a_backup_opens_only_complete_in_order_and_with_its_key() {
        let spec = objects::Plane::default();
        let keys = Keys::generate().unwrap();
        let manifest = BackupManifest {
            name: "a".parse().unwrap(),
            id: [1; 8].into(),
            spec,
            version: "1.34.3".parse().unwrap(),
            keys,
            changes_key: None,
        };
        let entries = [("pods/a".to_owned(), vec![0, 255]), ("é".to_owned(), Vec::new())];
        let (mut writer, head) = Writer::begin(KEY.parse().unwrap(), &manifest).await.unwrap();
        let one = writer.page(&entries[..1]).unwrap();
        let two = writer.page(&entries[1..]).unwrap();
        let end = writer.end();
        let whole = [&head[..], &one, &two, &end].concat();
        assert_eq!(read(whole.clone(), KEY).await.unwrap(), entries);

        let mut ends_early = one.clone();
        ends_early[0] = 1;
        for (file, key, expected) in [
            (whole.clone(), "another key, just as long", "another key"),
            (Vec::new(), KEY, "cut short"),
            ([&head[..], &one, &two].concat(), KEY, "cut short"),
            ([&head[..], &one, &end].concat(), KEY, "is damaged"),
            ([&head[..], &two, &one, &end].concat(), KEY, "is damaged"),
            ([&head[..], &ends_early].concat(), KEY, "is damaged"),
            ([b"towline-plane-backup-2\n", &whole[MAGIC.len()..]].concat(), KEY, "newer towline"),
        ] {
            let result = read(file, key).await;
            assert!(
                matches!(&result, Err(StepError::Permanent(cause, _)) if cause.contains(expected)),
                "{result:?}"
            );
        }
    }
}
