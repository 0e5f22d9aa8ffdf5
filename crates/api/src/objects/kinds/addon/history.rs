//! An Addon's earlier revisions, and what became of each.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Fingerprint;
use crate::objects::Origin;

/// How many entries a history keeps.
const MAX_ENTRIES: usize = 10;

/// How the rollout of a revision has ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", tag = "state")]
pub enum RolloutOutcome {
    /// Every wave has finished.
    RolledOut,
    /// The rollout stopped because a cluster failed.
    Failed {
        /// Which cluster failed, and why.
        message: String,
    },
}

/// An administrator's consent that one wave gets one revision.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// The revision that was approved.
    pub revision: Fingerprint,
    /// The wave, counted from 1.
    pub wave: usize,
    /// The user who approved it.
    pub by: String,
    /// When they did.
    pub time: Timestamp,
}

/// One time at which a revision became an Addon's current one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    /// The entry's position among all that the Addon has had, counted from 1.
    pub number: u64,
    /// The revision. After a rollback, an earlier entry has it too.
    pub revision: Fingerprint,
    /// When the revision became current. It is null if the hub kept no history then.
    pub time: Option<Timestamp>,
    /// The user who applied it or rolled back to it. It is null if the hub did so by itself.
    pub author: Option<String>,
    /// The commit or the artifact that the revision came from. It is null if its files were uploaded.
    pub origin: Option<Origin>,
    /// If this entry is a rollback, the revision that it has replaced.
    pub rollback_from: Option<Fingerprint>,
    /// How the rollout has ended. It is null while the rollout goes on, and if it was replaced before its end.
    pub outcome: Option<RolloutOutcome>,
    /// The waves that have been approved.
    #[serde(default)]
    pub approvals: Vec<Approval>,
    /// The last wave that has asked for an approval.
    pub awaited_wave: Option<usize>,
}

impl HistoryEntry {
    /// Whether every wave has finished.
    pub fn is_rolled_out(&self) -> bool {
        self.outcome == Some(RolloutOutcome::RolledOut)
    }
}

/// An Addon's revisions, oldest first. The last entry is the current one.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct History(Vec<HistoryEntry>);

impl History {
    /// Returns the history with an entry for `current`, which an Addon lacks if it is older than its history.
    #[must_use]
    pub fn ending_in(mut self, current: Option<Fingerprint>) -> Self {
        if let Some(revision) = current.filter(|_| self.0.is_empty()) {
            self.push(revision, None, None);
        }
        self
    }

    /// Returns the entries, oldest first.
    pub fn entries(&self) -> &[HistoryEntry] {
        &self.0
    }

    /// Returns the entry of the current revision.
    pub fn current(&self) -> Option<&HistoryEntry> {
        self.0.last()
    }

    /// Like [`Self::current`], for a change.
    pub fn current_mut(&mut self) -> Option<&mut HistoryEntry> {
        self.0.last_mut()
    }

    /// Returns the newest revision, other than the current one, that was rolled out and has not failed since.
    pub fn last_good(&self) -> Option<Fingerprint> {
        let current = self.current()?.revision;
        let has_failed_after = |entry: &HistoryEntry| {
            let mut later = self.0.iter().filter(|other| other.number > entry.number);
            later.any(|other| {
                other.revision == entry.revision
                    && matches!(other.outcome, Some(RolloutOutcome::Failed { .. }))
            })
        };
        let is_good = |entry: &&HistoryEntry| {
            entry.is_rolled_out() && entry.revision != current && !has_failed_after(entry)
        };
        self.0.iter().rfind(is_good).map(|entry| entry.revision)
    }

    /// Makes a revision the current one, and returns its entry. A full history drops its oldest entry, but
    /// never the newest one that was rolled out.
    pub fn push(
        &mut self,
        revision: Fingerprint,
        time: Option<Timestamp>,
        author: Option<&str>,
    ) -> &mut HistoryEntry {
        let number = self.current().map_or(1, |last| last.number + 1);
        if self.0.len() >= MAX_ENTRIES {
            self.0.remove(usize::from(
                self.0.iter().rposition(HistoryEntry::is_rolled_out) == Some(0),
            ));
        }
        let author = author.map(str::to_owned);
        self.0.push_mut(HistoryEntry {
            number,
            revision,
            time,
            author,
            origin: None,
            awaited_wave: None,
            rollback_from: None,
            outcome: None,
            approvals: Vec::new(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each word is a revision's byte, and then `+` if it was rolled out or `!` if it failed.
    fn history(words: &str) -> History {
        let mut history = History::default();
        for word in words.split(' ') {
            history.push([word.as_bytes()[0]; 8].into(), None, None).outcome = match &word[1..] {
                "+" => Some(RolloutOutcome::RolledOut),
                "!" => Some(RolloutOutcome::Failed { message: String::new() }),
                _ => None,
            };
        }
        history
    }

    #[test]
    fn the_last_good_revision_is_found_however_many_have_failed_since() {
        for (words, expected) in [
            ("a+", None),
            ("a b!", None),
            ("a+ b+", Some(b'a')),
            ("a+ b c!", Some(b'a')),
            ("a+ b! a+", None),
            ("a+ b+ c+ b! d!", Some(b'c')),
            ("a+ b+ c! b! d!", Some(b'a')),
            ("z+ a+ b! c! d! e! f! g! h! i! j! k! l! m!", Some(b'a')),
        ] {
            let history = history(words);
            assert_eq!(history.last_good(), expected.map(|byte| [byte; 8].into()), "{words}");
            assert!(history.entries().len() <= MAX_ENTRIES);
        }
    }
}
