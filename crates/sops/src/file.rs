//! Decrypting a whole file, and checking its MAC.

use aws_lc_rs::digest::{Context, SHA256, SHA512, digest};
use towline_runtime::yaml;

use crate::tree::Tree;
use crate::value::PlainValue;
use crate::{Error, Keyring, MARKER, dotenv, number_stand_in, stand_in};

/// How sops has read and written a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// YAML, with any number of documents.
    Yaml,
    /// JSON.
    Json,
    /// `KEY=VALUE` lines.
    Dotenv,
    /// INI, which is recognised only to be refused.
    Ini,
    /// Any other file. sops writes it as JSON, with the whole content in `data`.
    Binary,
}

impl Format {
    /// Returns the format that sops chooses for a file's name.
    pub fn of(name: &str) -> Self {
        match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some("yaml" | "yml") => Self::Yaml,
            Some("json") => Self::Json,
            Some("env") => Self::Dotenv,
            Some("ini") => Self::Ini,
            _ => Self::Binary,
        }
    }

    fn parse(self, text: &str) -> Result<Vec<Tree>, Error> {
        if self == Self::Dotenv {
            return Ok(vec![dotenv::parse(text)]);
        }
        if self == Self::Ini {
            return Err(Error::Unsupported);
        }
        let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
        let parsed = match self {
            Self::Json => {
                serde_json::from_str(text).map(|tree| vec![tree]).map_err(|it| it.to_string())
            }
            _ => {
                serde_saphyr::from_multiple_with_options(text, options).map_err(|it| it.to_string())
            }
        };
        parsed.map_err(|message| Error::Malformed(yaml::without_secrets(&message)))
    }

    fn write(self, documents: &[Tree]) -> String {
        let one = |tree: &Tree| match self {
            Self::Dotenv => dotenv::write(tree),
            Self::Json => serde_json::to_string_pretty(tree).expect("its keys are text") + "\n",
            _ => yaml::write_for_kubectl(tree),
        };
        Vec::from_iter(documents.iter().map(one)).join("---\n")
    }
}

/// How a file is decrypted.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Whether each text and number is replaced by its stand-in. An object's kind and name are not.
    pub is_masked: bool,
    /// Whether to skip the MAC, for a document whose keys another tool has reordered. Each value is still
    /// authenticated, together with the keys that lead to it.
    pub is_reordered: bool,
}

/// A file after its decryption.
pub struct Decrypted {
    /// The file's content, without comments.
    pub content: Vec<u8>,
    /// The values that were encrypted.
    pub secrets: Vec<String>,
}

fn mac_of(document: &Tree) -> Option<&str> {
    document.get("sops").get("mac").text()
}

/// Returns whether sops has encrypted a text, as far as that shows without parsing it.
pub fn is_encrypted(text: &str) -> bool {
    text.contains(MARKER) && text.contains("sops") && text.contains("lastmodified")
}

/// Decrypts the documents that share one data key and one MAC.
struct Decryption<'a> {
    key: [u8; 32],
    is_masked: bool,
    covers_plain_values: bool,
    mac: Context,
    secrets: &'a mut Vec<String>,
}

impl<'a> Decryption<'a> {
    fn begin(
        keyring: &Keyring,
        metadata: &Tree,
        options: Options,
        secrets: &'a mut Vec<String>,
    ) -> Result<Self, Error> {
        let holder = match metadata.get("key_groups").items() {
            [] => metadata,
            [only] => only,
            _ => return Err(Error::KeyGroups),
        };
        let field =
            |name| holder.get("age").items().iter().filter_map(move |one| one.get(name).text());
        let key = field("enc").find_map(|armoured| keyring.unwrap_key(armoured));
        let key =
            key.ok_or_else(|| Error::NoKey(field("recipient").map(str::to_owned).collect()))?;
        let covers_plain_values =
            !metadata.get("mac_only_encrypted").mac_text().eq_ignore_ascii_case("true");
        let mut mac = Context::new(&SHA512);
        if !covers_plain_values {
            mac.update(digest(&SHA256, b"sops").as_ref());
        }
        Ok(Self { key, is_masked: options.is_masked, covers_plain_values, mac, secrets })
    }

    fn open<'t>(&mut self, text: &'t str, path: &str) -> Result<PlainValue<'t>, Error> {
        let plain = PlainValue::decrypt(text, &self.key, path).ok_or_else(|| unreadable(path))?;
        self.mac.update(&plain.bytes);
        Ok(plain)
    }

    /// `path` has a colon after each key. `is_object` says whether the document is a Kubernetes object.
    fn decrypt(&mut self, tree: &mut Tree, path: &str, is_object: bool) -> Result<(), Error> {
        match tree {
            Tree::Map(fields) => fields.iter_mut().try_for_each(|(key, value)| {
                self.decrypt(value, &format!("{path}{key}:"), is_object)
            })?,
            Tree::List(items) => {
                // sops writes a comment between two items as one more item.
                let is_comment =
                    |text: &str| text.starts_with(MARKER) && text.ends_with(",type:comment]");
                items.retain(|item| !item.text().is_some_and(is_comment));
                items.iter_mut().try_for_each(|item| self.decrypt(item, path, is_object))?;
            }
            Tree::Text(text) if text.starts_with(MARKER) => {
                let plain = self.open(text, path)?;
                let scalar = plain.to_scalar().ok_or_else(|| unreadable(path))?;
                let names_object = is_object
                    && matches!(
                        path,
                        "apiVersion:"
                            | "kind:"
                            | "type:"
                            | "metadata:name:"
                            | "metadata:namespace:"
                    );
                let is_secret = !names_object && !matches!(scalar, Tree::Bool(_));
                self.secrets.extend(is_secret.then(|| scalar.mac_text()));
                *tree = match scalar {
                    _ if !is_secret || !self.is_masked => scalar,
                    Tree::Text(_) => Tree::Text(stand_in(&self.key, &plain.bytes)),
                    _ => Tree::Int(number_stand_in(&self.key, &plain.bytes)),
                };
            }
            plain if self.covers_plain_values => self.mac.update(plain.mac_text().as_bytes()),
            _ => {}
        }
        Ok(())
    }

    fn check_mac(self, metadata: &Tree) -> Result<(), Error> {
        let field = |name| metadata.get(name).text().unwrap_or_default();
        let stored = PlainValue::decrypt(field("mac"), &self.key, field("lastmodified"));
        let computed = hex::encode_upper(self.mac.finish());
        stored.filter(|stored| stored.bytes == computed.as_bytes()).map(drop).ok_or(Error::Mac)
    }
}

fn unreadable(path: &str) -> Error {
    Error::Value(path.trim_end_matches(':').replace(':', "."))
}

impl Keyring {
    /// Decrypts a file. Returns `None` if sops has not encrypted it. Several files may have been joined into
    /// one, among them plain ones.
    pub fn decrypt(
        &self,
        text: &str,
        format: Format,
        options: Options,
    ) -> Result<Option<Decrypted>, Error> {
        if !is_encrypted(text) {
            return Ok(None);
        }
        let mut documents = format.parse(text)?;
        if documents.iter().all(|document| mac_of(document).is_none()) {
            return Ok(None);
        }
        let mut secrets = Vec::new();
        let mut whole = None;
        for file in documents.chunk_by_mut(|one, next| mac_of(one) == mac_of(next)) {
            if mac_of(&file[0]).is_none() {
                continue;
            }
            let metadata = file[0].get("sops").clone();
            let mut decryption = Decryption::begin(self, &metadata, options, &mut secrets)?;
            for document in file {
                let Tree::Map(fields) = document else { continue };
                fields.retain(|(key, _)| key != "sops");
                match &fields[..] {
                    [(key, Tree::Text(data))] if key == "data" && format == Format::Binary => {
                        let bytes = decryption.open(data, "data:")?.bytes;
                        decryption.secrets.extend(String::from_utf8(bytes.clone()));
                        let masked = options.is_masked.then(|| stand_in(&decryption.key, &bytes));
                        whole = Some(masked.map_or(bytes, String::into_bytes));
                    }
                    _ => {
                        let is_object = ["apiVersion", "kind"]
                            .iter()
                            .all(|key| document.get(key).text().is_some());
                        decryption.decrypt(document, "", is_object)?;
                    }
                }
            }
            if !options.is_reordered {
                decryption.check_mac(&metadata)?;
            }
        }
        let content = whole.unwrap_or_else(|| format.write(&documents).into_bytes());
        Ok(Some(Decrypted { content, secrets }))
    }
}
