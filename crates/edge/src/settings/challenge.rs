//! The settings of the bot challenge.

use std::time::Duration;

use super::dialect::{Pairs, pair};
use super::value::{Parsed, expected, switch};

/// A puzzle of this many bits takes no noticeable time, and only shows that scripts run.
const SCRIPT_BITS: u32 = 6;

/// The values of `USE_ANTIBOT` that need a person or an outside service.
pub(super) const CAPTCHAS: &[&str] =
    &["captcha", "recaptcha", "hcaptcha", "turnstile", "mcaptcha", "capjs"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ChallengeMode {
    Cookie,
    JavaScript,
    ProofOfWork,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Challenge {
    pub(crate) mode: Option<ChallengeMode>,
    /// The leading zero bits of a proof of work.
    pub(crate) difficulty: u32,
    pub(crate) solve_time: Duration,
    pub(crate) lifetime: Duration,
    pub(crate) success_path: Option<String>,
}

impl Default for Challenge {
    fn default() -> Self {
        Self {
            mode: None,
            difficulty: 16,
            solve_time: Duration::from_secs(60),
            lifetime: Duration::from_secs(86_400),
            success_path: None,
        }
    }
}

impl Challenge {
    /// Returns the bits that a puzzle asks for, or `None` if the challenge is off.
    pub(crate) fn bits(&self) -> Option<u32> {
        Some(match self.mode? {
            ChallengeMode::Cookie => 0,
            ChallengeMode::JavaScript => SCRIPT_BITS,
            ChallengeMode::ProofOfWork => self.difficulty,
        })
    }
}

pub(super) fn mode(text: &str) -> Parsed<Option<ChallengeMode>> {
    match &*text.to_ascii_lowercase() {
        "cookie" => Ok(Some(ChallengeMode::Cookie)),
        "javascript" => Ok(Some(ChallengeMode::JavaScript)),
        "proof-of-work" => Ok(Some(ChallengeMode::ProofOfWork)),
        _ if text.is_empty() || switch(text).is_ok_and(|is_on| !is_on) => Ok(None),
        _ => Err(expected("cookie, javascript, proof-of-work or off", text)),
    }
}

/// Converts `USE_ANTIBOT`, whose `javascript` is a proof of work.
pub(super) fn of_bunkerweb(text: &str) -> Pairs {
    match mode(text).map_err(|_| expected("cookie, javascript or no", text))? {
        None => pair("challenge", "off"),
        Some(ChallengeMode::Cookie) => pair("challenge", "cookie"),
        Some(_) => pair("challenge", "proof-of-work"),
    }
}
