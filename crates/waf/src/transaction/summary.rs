//! What holds for all the values of a collection, so that most rules need not look at any of them.

use super::text_store::{TextId, TextStore};
use crate::prefilter::{OperatorSet, Prefilter};
use crate::transformation::{Transformation, TransformationSet};

/// A summary of a collection's values, or of its names.
#[derive(Default)]
pub(super) struct Summary {
    /// For each value, the transformations that may change more than its case.
    pub(super) triggers: Vec<TransformationSet>,
    pub(super) any_trigger: TransformationSet,
    /// The operators that could match some value as it is, or in another case.
    pub(super) candidates: OperatorSet,
}

impl Summary {
    /// Adds the values that the collection has gained since the last call.
    #[inline]
    pub(super) fn update(
        &mut self,
        values: impl ExactSizeIterator<Item = TextId>,
        texts: &mut TextStore,
        prefilter: &Prefilter,
    ) {
        if values.len() == self.triggers.len() {
            return;
        }
        self.triggers.reserve(values.len() - self.triggers.len());
        for value in values.skip(self.triggers.len()) {
            let mut triggers = TransformationSet::changing(texts.bytes(value));
            triggers.set(Transformation::Lowercase, false);
            self.triggers.push(triggers);
            self.any_trigger = self.any_trigger.union(triggers);
            self.candidates.add_all(texts.candidates(value, prefilter));
        }
    }
}
