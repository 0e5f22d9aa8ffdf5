//! An Aho-Corasick automaton, laid out for many short texts in which most bytes end some literal.
//!
//! Each state has one output, merged from all the literals that end there, so the search has no branch. States are
//! numbered by depth, which keeps the common ones together in the processor's cache.

use std::collections::BTreeMap;
use std::hash::Hash;

use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use aho_corasick::{Anchored, BuildError};
use foldhash::HashMap;

pub(super) struct Scanner<Output> {
    /// Each byte's column in a row. The two cases of a letter share a column, as do all bytes that no literal has.
    columns: [u8; 256],
    /// One row for each state. Column 0 is the index of its output, and each other is the offset of the next row.
    rows: Vec<u32>,
    outputs: Vec<Output>,
}

/// Returns the position of `item` in `items`, where it is added if it is new.
fn intern<T: Copy + Eq + Hash>(
    item: T,
    items: &mut Vec<T>,
    known: &mut HashMap<T, usize>,
) -> usize {
    *known.entry(item).or_insert_with(|| {
        items.push(item);
        items.len() - 1
    })
}

impl<Output: Copy + Default + Eq + Hash> Scanner<Output> {
    /// Compiles literals in lower case. `merge` adds its second output to its first.
    pub(super) fn new(
        literals: &BTreeMap<Vec<u8>, Output>,
        merge: fn(&mut Output, &Output),
    ) -> Result<Self, BuildError> {
        let automaton = DFA::builder().prefilter(false).build(literals.keys())?;
        let of_literal = Vec::from_iter(literals.values());
        // No literal has a capital, so one stands for all the bytes that no literal has.
        let mut alphabet = vec![b'A'];
        let mut columns = [1; 256];
        for &byte in literals.keys().flatten() {
            if columns[usize::from(byte)] == 1 {
                alphabet.push(byte);
                let column = u8::try_from(alphabet.len()).expect("capitals have no columns");
                columns[usize::from(byte)] = column;
                columns[usize::from(byte.to_ascii_uppercase())] = column;
            }
        }

        let (mut states, mut known_states) = Default::default();
        let (mut outputs, mut known_outputs) = Default::default();
        let start = automaton.start_state(Anchored::No).expect("the default search is unanchored");
        intern(start, &mut states, &mut known_states);
        let width = alphabet.len() + 1;
        let mut rows = Vec::new();
        let entry = |value: usize| u32::try_from(value).expect("the literals are few and short");
        while let Some(&state) = states.get(rows.len() / width) {
            let mut output = Output::default();
            let count = if automaton.is_match(state) { automaton.match_len(state) } else { 0 };
            for index in 0..count {
                merge(&mut output, of_literal[automaton.match_pattern(state, index).as_usize()]);
            }
            rows.push(entry(intern(output, &mut outputs, &mut known_outputs)));
            rows.extend(alphabet.iter().map(|byte| {
                let next = automaton.next_state(Anchored::No, state, *byte);
                entry(width * intern(next, &mut states, &mut known_states))
            }));
        }
        rows.shrink_to_fit();
        Ok(Self { columns, rows, outputs })
    }

    /// Calls `found` after each byte, with the merged output of the literals that end there in either case.
    #[inline]
    pub(super) fn scan(&self, text: &[u8], mut found: impl FnMut(&Output)) {
        let mut row = 0;
        for byte in text {
            row = self.rows[row + usize::from(self.columns[usize::from(*byte)])] as usize;
            found(&self.outputs[self.rows[row] as usize]);
        }
    }
}
