//! Lists, the bot challenge, CrowdSec and bans. A request names its client in `X-Forwarded-For`.

pub(crate) mod bans;
pub(crate) mod challenge;
pub(crate) mod lists;
pub(crate) mod reputation;
pub(crate) mod settings;

use anyhow::Result;

use super::Front;

const BEHIND_PROXY: [&str; 2] = ["--trusted-proxies", "127.0.0.1"];

impl Front {
    /// Returns the status that `client` gets.
    #[track_caller]
    fn status_for(&self, client: &str, url: &str, more: &[&str]) -> u16 {
        let header = format!("X-Forwarded-For: {client}");
        self.ask(url, &[&["--header", &header], more].concat()).unwrap().status
    }

    fn until_for(&self, client: &str, url: &str, by: &str) -> Result<()> {
        self.until(url, &["--header", &format!("X-Forwarded-For: {client}")], by).map(drop)
    }
}
