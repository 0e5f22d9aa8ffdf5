//! Unpacking a gzipped tar archive into a checkout.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use tar::EntryType;

use crate::checkout::Writer;
use crate::error::Error;
use crate::limits;

/// The tar reader holds a long name in memory, so no entry's header may take more than this.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// Lets only as many bytes through as the current entry may have.
struct Metered<'a, R> {
    inner: R,
    allowance: &'a std::cell::Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance
            .set(left.ok_or_else(|| std::io::Error::other("an entry's header is too large"))?);
        Ok(count)
    }
}

pub(crate) fn unpack(archive: &[u8], writer: &mut Writer) -> Result<(), Error> {
    let damaged = |error| Error::invalid(format!("its archive cannot be read: {error}"));
    let allowance = std::cell::Cell::new(MAX_HEADER_BYTES);
    let inner = MultiGzDecoder::new(archive).take(2 * limits::CHECKOUT_BYTES);
    for entry in
        tar::Archive::new(Metered { inner, allowance: &allowance }).entries().map_err(damaged)?
    {
        let entry = entry.map_err(damaged)?;
        allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        let path = entry.path().map_err(damaged)?.into_owned();
        match entry.header().entry_type() {
            EntryType::Regular => writer.file(&path, entry.size(), entry)?,
            EntryType::Directory => writer.directory(&path)?,
            EntryType::Symlink => {
                writer.link(&path, &entry.link_name().map_err(damaged)?.unwrap_or_default())?
            }
            EntryType::XGlobalHeader => {}
            _ => {
                return Err(Error::invalid(format!(
                    "{} in its archive is no file, directory or symbolic link",
                    path.display()
                )));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;
    use towline_api::objects::Origin;

    use super::*;
    use crate::access::Settings;
    use crate::{Checkout, Fetcher};

    /// Each word is a file's name, or `NAME>TARGET` for a link.
    fn checkout(fetcher: &Fetcher, words: &str, size: u64) -> Result<Checkout, Error> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for word in words.split(' ') {
            let (name, target) = word.split_once('>').unwrap_or((word, ""));
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(if target.is_empty() {
                EntryType::Regular
            } else {
                EntryType::Symlink
            });
            header.set_size(size);
            header.set_cksum();
            archive.append(&header, &[][..]).unwrap();
        }
        let bytes = archive.into_inner().unwrap().finish().unwrap();
        let origin = Origin::at("oci://registry.example/a".parse().unwrap());
        Writer::checkout(origin, &fetcher.access(&Settings::default()), |writer| {
            unpack(&bytes, writer)
        })
    }

    #[test]
    fn nothing_leads_out_of_the_directory_that_is_opened() {
        let fetcher = Fetcher::new(Vec::new(), Default::default());
        for (words, expected) in [
            ("app/a app/b>a other>/etc/hostname app/.hidden>/etc", ""),
            ("real/a app>real", ""),
            ("app/a app/b>/etc/hostname", "app/b is a link that leads out"),
            ("app/a secret app/b>../secret", "app/b is a link that leads out"),
            ("app/a app/b>c app/c>../../..", "app/b is a link that leads out"),
            ("app/a app/b>b", "app/b is a link that leads out"),
            ("app>/etc", "app is a link that leads out"),
            ("app>.. app/a", "app is a link that leads out"),
            ("../app/a", "leads out of it"),
            ("/app/a", "leads out of it"),
            ("a", "the source has no app"),
        ] {
            let opened = checkout(&fetcher, words, 0).and_then(|it| it.open(it.root(), "app"));
            let message = opened.err().map(|error| error.to_string()).unwrap_or_default();
            assert!(
                message.contains(expected) && message.is_empty() == expected.is_empty(),
                "{words}: {message}"
            );
        }
    }

    #[test]
    fn an_entry_over_the_limit_is_refused_before_it_is_read() {
        let fetcher = Fetcher::new(Vec::new(), Default::default());
        let error = checkout(&fetcher, "a", limits::CHECKOUT_BYTES + 1).err().unwrap();
        assert_eq!(error, Error::invalid("it is over the limit of 512 MiB"));
    }
}
