//! Stores every text of one transaction, and caches what has been computed from each text.
//!
//! Many rules ask for the same transformations of the same value. Each transformation runs once, and each
//! result passes through the prefilter once.

use bytes::Bytes;

use crate::budget::{Budget, BudgetExceeded};
use crate::prefilter::{OperatorSet, Prefilter};
use crate::transformation::{Transformation, TransformationSet, UnicodeMap};

/// The size of the cache of derived texts. Beyond it, results are computed again for each rule.
const MAX_CACHED_BYTES: usize = 32 << 20;
/// The limit on derived texts. Beyond it, the request is blocked as if its budget were spent.
const MAX_BYTES: usize = 512 << 20;
/// The most bytes that rules may store, in addition to the request itself.
const MAX_STORED_BYTES: usize = 64 << 20;
/// The size below which the memory of derived texts is not worth releasing.
const IDLE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TextId {
    Kept(u32),
    /// A transformed text, whose id is valid only until the end of the rule.
    Derived(u32),
}

#[derive(Clone, Copy)]
struct Text {
    start: usize,
    end: usize,
    is_body: bool,
    is_secret: bool,
    /// The transformations that may change the text, once they are computed.
    changing: Option<TransformationSet>,
    candidates: Option<OperatorSet>,
    /// The last text that was derived from this text. Its `sibling` leads to the previous one, and so on.
    child: Option<u32>,
    sibling: Option<u32>,
    made_by: Option<Transformation>,
}

#[derive(Default)]
struct Arena {
    bytes: Vec<u8>,
    texts: Vec<Text>,
}

impl Arena {
    fn add(&mut self, text: &[u8], is_secret: bool) -> u32 {
        let start = self.bytes.len();
        let index = u32::try_from(self.texts.len()).unwrap_or(u32::MAX);
        self.bytes.extend_from_slice(text);
        self.texts.push(Text {
            start,
            end: self.bytes.len(),
            is_body: false,
            is_secret,
            changing: None,
            candidates: None,
            child: None,
            sibling: None,
            made_by: None,
        });
        index
    }

    fn size(&self) -> usize {
        self.bytes.len() + self.texts.len() * size_of::<Text>()
    }
}

pub(super) struct TextStore {
    kept: Arena,
    derived: Arena,
    body: Bytes,
    scratch: Vec<u8>,
    stored_bytes: usize,
}

/// A point to which the derived texts can be truncated.
pub(super) struct Mark(usize, usize);

impl TextStore {
    pub(super) fn new() -> Self {
        let arena = |bytes, texts| Arena {
            bytes: Vec::with_capacity(bytes),
            texts: Vec::with_capacity(texts),
        };
        Self {
            kept: arena(4096, 224),
            derived: arena(2048, 48),
            body: Bytes::new(),
            scratch: Vec::new(),
            stored_bytes: 0,
        }
    }

    pub(super) fn add(&mut self, text: &[u8], is_secret: bool) -> TextId {
        TextId::Kept(self.kept.add(text, is_secret))
    }

    /// Adds a text that a rule has made, and counts it against the limit on stored bytes.
    pub(super) fn store(&mut self, text: &[u8], is_secret: bool) -> Result<TextId, BudgetExceeded> {
        self.stored_bytes += text.len() + size_of::<Text>();
        if self.stored_bytes > MAX_STORED_BYTES {
            Err(BudgetExceeded)
        } else {
            Ok(self.add(text, is_secret))
        }
    }

    pub(super) fn add_number(&mut self, number: impl itoa::Integer) -> TextId {
        self.add(itoa::Buffer::new().format(number).as_bytes(), false)
    }

    /// Adds the request's body without copying it.
    pub(super) fn add_body(&mut self, body: Bytes, is_secret: bool) -> TextId {
        let id = self.add(&[], is_secret);
        *self.text_mut(id) = Text { start: 0, end: body.len(), is_body: true, ..*self.text(id) };
        self.body = body;
        id
    }

    fn text(&self, id: TextId) -> &Text {
        match id {
            TextId::Kept(index) => &self.kept.texts[index as usize],
            TextId::Derived(index) => &self.derived.texts[index as usize],
        }
    }

    fn text_mut(&mut self, id: TextId) -> &mut Text {
        match id {
            TextId::Kept(index) => &mut self.kept.texts[index as usize],
            TextId::Derived(index) => &mut self.derived.texts[index as usize],
        }
    }

    #[inline]
    pub(super) fn bytes(&self, id: TextId) -> &[u8] {
        let text = self.text(id);
        match id {
            TextId::Kept(_) if text.is_body => &self.body,
            TextId::Kept(_) => &self.kept.bytes[text.start..text.end],
            TextId::Derived(_) => &self.derived.bytes[text.start..text.end],
        }
    }

    pub(super) fn is_secret(&self, id: TextId) -> bool {
        self.text(id).is_secret
    }

    #[inline]
    pub(super) fn changing(&mut self, id: TextId) -> TransformationSet {
        self.text(id).changing.unwrap_or_else(|| {
            let changing = TransformationSet::changing(self.bytes(id));
            *self.text_mut(id).changing.insert(changing)
        })
    }

    #[inline]
    pub(super) fn candidates(&mut self, id: TextId, prefilter: &Prefilter) -> &OperatorSet {
        if self.text(id).candidates.is_none() {
            self.text_mut(id).candidates = Some(prefilter.candidates(self.bytes(id)));
        }
        self.text_mut(id).candidates.get_or_insert_default()
    }

    /// Returns a mark if the cache is full. The caller must then truncate the derived texts back to that
    /// mark.
    pub(super) fn mark_if_full(&self) -> Option<Mark> {
        (self.derived.size() > MAX_CACHED_BYTES)
            .then_some(Mark(self.derived.bytes.len(), self.derived.texts.len()))
    }

    pub(super) fn truncate_derived(&mut self, Mark(bytes, texts): Mark) {
        self.derived.bytes.truncate(bytes);
        self.derived.texts.truncate(texts);
    }

    /// Returns the id of the transformed text, which is `id` itself if nothing changes.
    #[inline]
    pub(super) fn transformed(
        &mut self,
        id: TextId,
        transformation: Transformation,
        unicode_map: &UnicodeMap,
        budget: &mut Budget,
    ) -> Result<TextId, BudgetExceeded> {
        if !self.changing(id).has(transformation) {
            return Ok(id);
        }
        let mut next = self.text(id).child;
        while let Some(index) = next {
            let child = &self.derived.texts[index as usize];
            if child.made_by == Some(transformation) {
                return Ok(TextId::Derived(index));
            }
            next = child.sibling;
        }
        self.derive(id, transformation, unicode_map, budget)
    }

    #[inline(never)]
    fn derive(
        &mut self,
        id: TextId,
        transformation: Transformation,
        unicode_map: &UnicodeMap,
        budget: &mut Budget,
    ) -> Result<TextId, BudgetExceeded> {
        let mut result = std::mem::take(&mut self.scratch);
        result.clear();
        transformation.apply(self.bytes(id), unicode_map, &mut result);
        budget.read(self.bytes(id).len().max(result.len()))?;
        let mut parent = *self.text(id);
        let mut made = id;
        if result == self.bytes(id) {
            parent.changing.iter_mut().for_each(|changing| changing.set(transformation, false));
        } else if self.derived.size() + result.len() > MAX_BYTES {
            return Err(BudgetExceeded);
        } else {
            let is_cached = self.mark_if_full().is_none();
            let index = self.derived.add(&result, parent.is_secret);
            made = TextId::Derived(index);
            let child = self.text_mut(made);
            child.made_by = Some(transformation);
            child.sibling = parent.child;
            child.candidates =
                parent.candidates.filter(|_| transformation == Transformation::Lowercase);
            if is_cached {
                parent.child = Some(index);
            }
        }
        *self.text_mut(id) = parent;
        self.scratch = result;
        Ok(made)
    }

    /// Releases the memory of derived texts, because the response can take long to arrive.
    pub(super) fn release_derived(&mut self) {
        if self.derived.size() > IDLE_BYTES {
            self.derived = Arena::default();
            self.scratch = Vec::new();
            self.kept.texts.iter_mut().for_each(|text| text.child = None);
        }
    }
}
