//! Private age keys, and unwrapping a file's data key with them.

use std::io::Read;

use age::armor::ArmoredReader;
use age::{Decryptor, Identity, pq, x25519};

use crate::Error;

/// The age keys that files are decrypted with.
#[derive(Default)]
pub struct Keyring {
    identities: Vec<Box<dyn Identity + Send + Sync>>,
    recipients: Vec<String>,
}

impl Keyring {
    /// Adds the keys in a text as `age-keygen` writes it.
    pub fn add(&mut self, text: &str) -> Result<(), Error> {
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
            if let Ok(key) = line.parse::<x25519::Identity>() {
                self.recipients.push(key.to_public().to_string());
                self.identities.push(Box::new(key));
            } else {
                let key: pq::Identity = line.parse().map_err(|_| Error::InvalidKey(number))?;
                self.recipients.push(key.to_public().to_string());
                self.identities.push(Box::new(key));
            }
        }
        Ok(())
    }

    /// Returns the keys' public halves.
    pub fn recipients(&self) -> &[String] {
        &self.recipients
    }

    /// Returns the data key in an armoured age file, if one of the keys fits.
    pub(crate) fn unwrap_key(&self, armoured: &str) -> Option<[u8; 32]> {
        let decryptor = Decryptor::new_buffered(ArmoredReader::new(armoured.as_bytes())).ok()?;
        let identities = self.identities.iter().map(|identity| &**identity as &dyn Identity);
        let mut key = [0; 32];
        decryptor.decrypt(identities).ok()?.read_exact(&mut key).ok()?;
        Some(key)
    }
}
