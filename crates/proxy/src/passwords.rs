//! Users and their passwords, for basic auth.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use md5::{Digest as _, Md5};
use parking_lot::Mutex;
use sha_crypt::{PasswordVerifier, ShaCrypt};
use subtle::ConstantTimeEq;
use towline_api::Digest;

/// Above this cost, or above [`MAX_SHA_ROUNDS`], one check takes a core for more than about half a
/// second.
const MAX_BCRYPT_COST: u32 = 13;
const MAX_SHA_ROUNDS: u32 = 1_000_000;
pub(crate) const MAX_PASSWORD_BYTES: usize = 256;

/// Why a password hash cannot be used.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum HashError {
    /// A bcrypt hash would take too long to check.
    #[error("has a bcrypt cost over the limit of {MAX_BCRYPT_COST}")]
    CostTooHigh,
    /// A SHA-crypt hash would take too long to check.
    #[error("has more rounds than the limit of {MAX_SHA_ROUNDS}")]
    TooManyRounds,
    /// The hash is in no supported format.
    #[error("has no hash that towline knows; make one with htpasswd -B")]
    UnknownScheme,
}

/// Why an htpasswd file cannot be used. It quotes nothing of the file.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum HtpasswdError {
    /// A line has a hash that cannot be used.
    #[error("line {line} of auth {cause}")]
    BadHash {
        /// The line's number, from 1.
        line: u32,
        /// What is wrong with the hash.
        cause: HashError,
    },
    /// A line has no colon.
    #[error("line {line} of auth is not USER:HASH")]
    Malformed {
        /// The line's number, from 1.
        line: u32,
    },
    /// The file has only blank lines and comments.
    #[error("its auth names no user")]
    NoUser,
}

enum Hash {
    Plain(Digest),
    Sha1(Vec<u8>),
    Md5 { magic: &'static str, salt: String, sum: String },
    Bcrypt(String),
    ShaCrypt(String),
}

/// The users that basic auth lets in.
pub struct Passwords {
    users: HashMap<String, Hash>,
    /// The digest of each password that has been verified, by user, since the hashes are slow on
    /// purpose.
    known: Mutex<HashMap<String, Digest>>,
}

/// Computes FreeBSD's MD5 crypt, which is also what `htpasswd` writes by default.
fn md5_crypt(password: &[u8], magic: &str, salt: &str) -> String {
    let alternate =
        Md5::new().chain_update(password).chain_update(salt).chain_update(password).finalize();
    let mut first = Md5::new().chain_update(password).chain_update(magic).chain_update(salt);
    first.update(Vec::from_iter(alternate.iter().copied().cycle().take(password.len())));
    for bit in 0..usize::BITS - password.len().leading_zeros() {
        first.update([if password.len() >> bit & 1 == 1 { 0 } else { password[0] }]);
    }
    let sum = (0..1000).fold(first.finalize(), |sum, round| {
        let (before, after) =
            if round % 2 == 1 { (password, &sum[..]) } else { (&sum[..], password) };
        let salt = if round % 3 == 0 { "" } else { salt };
        let again = if round % 7 == 0 { &[][..] } else { password };
        Md5::new()
            .chain_update(before)
            .chain_update(salt)
            .chain_update(again)
            .chain_update(after)
            .finalize()
    });
    const DIGITS: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let groups: [&[usize]; 6] =
        [&[0, 6, 12], &[1, 7, 13], &[2, 8, 14], &[3, 9, 15], &[4, 10, 5], &[11]];
    let digits = |group: &[usize]| {
        let bits = group.iter().fold(0, |bits, place| bits << 8 | usize::from(sum[*place]));
        (0..=group.len()).map(move |digit| char::from(DIGITS[bits >> (6 * digit) & 63]))
    };
    groups.into_iter().flat_map(digits).collect()
}

impl Hash {
    fn parse(text: &str) -> Result<Self, HashError> {
        if let Some(password) = text.strip_prefix("{PLAIN}") {
            return Ok(Self::Plain(towline_pki::digest(password.as_bytes())));
        }
        if let Some(sum) = text.strip_prefix("{SHA}").and_then(|sum| BASE64.decode(sum).ok()) {
            return Ok(Self::Sha1(sum));
        }
        let is_over = |number: Option<&str>, most| {
            number.is_some_and(|number| number.parse().is_ok_and(|number: u32| number > most))
        };
        match *Vec::from_iter(text.split('$')) {
            ["", kind @ ("apr1" | "1"), salt, sum] => Ok(Self::Md5 {
                magic: if kind == "1" { "$1$" } else { "$apr1$" },
                salt: salt.into(),
                sum: sum.into(),
            }),
            ["", "2a" | "2b" | "2y", cost, _] if is_over(Some(cost), MAX_BCRYPT_COST) => {
                Err(HashError::CostTooHigh)
            }
            ["", "2a" | "2b" | "2y", _, _] => Ok(Self::Bcrypt(text.into())),
            ["", "5" | "6", rounds, _, ..]
                if is_over(rounds.strip_prefix("rounds="), MAX_SHA_ROUNDS) =>
            {
                Err(HashError::TooManyRounds)
            }
            ["", "5" | "6", _, _, ..] => Ok(Self::ShaCrypt(text.into())),
            _ => Err(HashError::UnknownScheme),
        }
    }

    fn admits(&self, password: &[u8]) -> bool {
        use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
        match self {
            Self::Plain(sum) => sum.0.ct_eq(&towline_pki::digest(password).0).into(),
            Self::Sha1(sum) => {
                sum.ct_eq(digest(&SHA1_FOR_LEGACY_USE_ONLY, password).as_ref()).into()
            }
            Self::Md5 { magic, salt, sum } => {
                sum.as_bytes().ct_eq(md5_crypt(password, magic, salt).as_bytes()).into()
            }
            Self::Bcrypt(hash) => bcrypt::verify(password, hash).unwrap_or(false),
            Self::ShaCrypt(hash) => {
                ShaCrypt::default().verify_password(password, hash.as_str()).is_ok()
            }
        }
    }
}

impl Passwords {
    /// Creates a set from users and their plain passwords.
    pub fn plain<'a>(logins: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let hash = |password: &str| Hash::Plain(towline_pki::digest(password.as_bytes()));
        let users = logins.map(|(user, password)| (user.to_owned(), hash(password))).collect();
        Self { users, known: Mutex::default() }
    }

    /// Reads an htpasswd file.
    pub fn from_htpasswd(text: &str) -> Result<Self, HtpasswdError> {
        let lines = text
            .lines()
            .map(str::trim)
            .zip(1..)
            .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
        let user = |(line, number): (&str, u32)| match *Vec::from_iter(line.split(':')) {
            [user, hash, ..] => Ok((
                user.to_owned(),
                Hash::parse(hash)
                    .map_err(|cause| HtpasswdError::BadHash { line: number, cause })?,
            )),
            _ => Err(HtpasswdError::Malformed { line: number }),
        };
        let users: HashMap<_, _> = lines.map(user).collect::<Result<_, _>>()?;
        if users.is_empty() {
            Err(HtpasswdError::NoUser)
        } else {
            Ok(Self { users, known: Mutex::default() })
        }
    }

    /// Returns whether [`Self::verify`] has already accepted this password. The check is fast.
    pub(crate) fn is_cached(&self, user: &str, password: &[u8]) -> bool {
        let sum = towline_pki::digest(password);
        self.known.lock().get(user).is_some_and(|known| known.0.ct_eq(&sum.0).into())
    }

    /// Checks a password against its hash. The call blocks, and takes as long for an unknown user.
    pub(crate) fn verify(&self, user: &str, password: &[u8]) -> bool {
        let own = self.users.get(user);
        let is_right = own.or(self.users.values().next()).is_some_and(|hash| hash.admits(password))
            && own.is_some();
        if is_right {
            self.known.lock().insert(user.to_owned(), towline_pki::digest(password));
        }
        is_right
    }
}
