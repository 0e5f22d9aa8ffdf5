//! The `TX` collection: the variables that rules set for one request.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::text_store::{TextId, TextStore};
use super::variables::Field;
use crate::budget::BudgetExceeded;

/// CRS sets nearly this many variables.
const USUAL_VARIABLES: usize = 96;

pub(super) struct TxCollection {
    /// The lower-case names and their values, in the order in which the names were first set.
    entries: Vec<(TextId, Option<TextId>)>,
    index: HashTable<usize>,
    hasher: RandomState,
}

impl TxCollection {
    pub(super) fn new() -> Self {
        Self {
            entries: Vec::with_capacity(USUAL_VARIABLES),
            index: HashTable::with_capacity(USUAL_VARIABLES),
            hasher: RandomState::default(),
        }
    }

    fn find(&self, name: &[u8], texts: &TextStore) -> Option<usize> {
        self.index
            .find(self.hasher.hash_one(name), |at| texts.bytes(self.entries[*at].0) == name)
            .copied()
    }

    pub(super) fn get(&self, name: &[u8], texts: &TextStore) -> Option<Field> {
        let (name, value) = self.entries[self.find(name, texts)?];
        Some(Field { key: Some(name), value: value? })
    }

    pub(super) fn all(&self) -> impl Iterator<Item = Field> {
        self.entries
            .iter()
            .filter_map(|(name, value)| Some(Field { key: Some(*name), value: (*value)? }))
    }

    pub(super) fn set(
        &mut self,
        name: &[u8],
        is_secret: bool,
        value: Option<TextId>,
        texts: &mut TextStore,
    ) -> Result<(), BudgetExceeded> {
        if let Some(at) = self.find(name, texts) {
            self.entries[at].1 = value;
        } else if value.is_some() {
            self.entries.push((texts.store(name, is_secret)?, value));
            let hash = |at: &usize| self.hasher.hash_one(texts.bytes(self.entries[*at].0));
            self.index.insert_unique(self.hasher.hash_one(name), self.entries.len() - 1, hash);
        }
        Ok(())
    }
}
