//! Checking the SSH signature of a commit.

use russh::keys::PublicKey;
use russh::keys::ssh_key::SshSig;

use super::pack::Commit;
use crate::error::Error;

/// Checks that one of `signers` has signed the commit, unless there are none.
pub(super) fn check(commit: &Commit, signers: &[String]) -> Result<(), Error> {
    if signers.is_empty() {
        return Ok(());
    }
    let parse = |(text, number): (&String, usize)| {
        PublicKey::from_openssh(text.trim())
            .map_err(|_| Error::invalid(format!("entry {number} of signedBy is no SSH public key")))
    };
    let keys = signers.iter().zip(1..).map(parse).collect::<Result<Vec<_>, _>>()?;
    let (signature, signed) = commit
        .signature
        .as_ref()
        .ok_or_else(|| Error::invalid("the commit is not signed, and signedBy demands it"))?;
    let signature = SshSig::from_pem(signature).map_err(|_| {
        Error::invalid("the commit's signature is not by an SSH key, and signedBy demands one")
    })?;
    match keys.iter().any(|key| key.verify("git", signed, &signature).is_ok()) {
        true => Ok(()),
        false => Err(Error::invalid("no key in signedBy has signed the commit")),
    }
}
