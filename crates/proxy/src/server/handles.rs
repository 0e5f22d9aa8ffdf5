//! What a controller may read and change in a running proxy, besides its route tables.

use super::Proxy;
use crate::awaited::Awaited;
use crate::filter::challenge::ChallengeKey;
use crate::limits::{self, Ban, BanQuery, SharedBansError};
use crate::reputation::Reputation;
use crate::span::SpanQueue;

impl Proxy {
    /// Returns the sources of facts about addresses.
    pub fn reputation(&self) -> &Reputation {
        &self.shared.reputation
    }

    /// Returns the place for the key of the bot challenge.
    pub fn challenge_key(&self) -> &Awaited<ChallengeKey> {
        &self.shared.challenge_key
    }

    /// Returns the spans that wait for their export.
    pub fn spans(&self) -> &SpanQueue {
        &self.shared.spans
    }

    /// Lists or lifts bans, and adds them to `found`. Those in memory are handled even if Redis fails.
    pub async fn query_bans(
        &self,
        query: &BanQuery,
        found: &mut Vec<Ban>,
    ) -> Result<(), SharedBansError> {
        let redis = self.shared.options.redis.as_ref();
        limits::query_bans(&self.shared.counters, redis, query, found).await
    }
}
