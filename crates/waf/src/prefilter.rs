//! One pass over a text that tells which of all the operators can match it.

use std::collections::BTreeMap;

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;

use crate::pattern::{Clause, MAX_CLAUSES};

const WORDS: usize = 6;
/// Beyond these, an operator is simply run on every text.
const MAX_TESTS: usize = 64 * WORDS;
const MAX_LITERALS: usize = 30_000;

/// An operator that the prefilter knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TestId(usize);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Tests([u64; WORDS]);

impl Tests {
    pub(crate) fn add(&mut self, TestId(test): TestId) {
        self.0[test / 64] |= 1 << (test % 64);
    }

    pub(crate) fn has(&self, TestId(test): TestId) -> bool {
        self.0[test / 64] & 1 << (test % 64) != 0
    }

    /// Adds those that are in both.
    pub(crate) fn add_common(&mut self, first: &Self, second: &Self) {
        for word in 0..WORDS {
            self.0[word] |= first.0[word] & second.0[word];
        }
    }
}

/// For each rank, the tests whose clause of that rank holds.
type Held = [Tests; MAX_CLAUSES];

fn join(held: &mut Held, more: &Held) {
    for (held, more) in held.iter_mut().zip(more) {
        held.add_common(more, more);
    }
}

#[derive(Default)]
pub(crate) struct Builder {
    count: usize,
    absent: Held,
    literals: BTreeMap<Vec<u8>, Held>,
}

impl Builder {
    /// None if it would not help, or there is no room.
    pub(crate) fn add(&mut self, clauses: &[Clause]) -> Option<TestId> {
        let literals: usize = clauses.iter().map(Vec::len).sum();
        if clauses.is_empty()
            || self.count == MAX_TESTS
            || self.literals.len() + literals > MAX_LITERALS
        {
            return None;
        }
        let test = TestId(self.count);
        self.count += 1;
        for rank in 0..MAX_CLAUSES {
            match clauses
                .get(rank)
                .filter(|clause| clause.iter().all(|literal| !literal.is_empty()))
            {
                Some(clause) => {
                    for literal in clause {
                        self.literals.entry(literal.clone()).or_default()[rank].add(test);
                    }
                }
                None => self.absent[rank].add(test),
            }
        }
        Some(test)
    }

    pub(crate) fn build(self) -> Result<Prefilter, String> {
        let (short, long): (Vec<_>, Vec<_>) =
            self.literals.into_iter().partition(|row| row.0.len() == 1);
        let automaton = DFA::builder().prefilter(false).build(long.iter().map(|row| &row.0));
        let mut bytes = vec![None; 256];
        for (literal, held) in short {
            bytes[usize::from(literal[0])] = Some(held);
        }
        Ok(Prefilter {
            automaton: automaton.map_err(|error| error.to_string())?,
            literals: long.into_iter().map(|row| row.1).collect(),
            bytes,
            absent: self.absent,
        })
    }
}

pub(crate) struct Prefilter {
    automaton: DFA,
    literals: Vec<Held>,
    /// Literals of one byte, which count once however often they occur.
    bytes: Vec<Option<Held>>,
    /// Clauses that tests do not have, and that so always hold.
    absent: Held,
}

impl Prefilter {
    /// The same for the text in any case.
    pub(crate) fn candidates(&self, text: &[u8]) -> Tests {
        let automaton = &self.automaton;
        let Ok(mut state) = automaton.start_state(Anchored::No) else { return Tests([!0; WORDS]) };
        let (mut held, mut seen) = (self.absent, [0_u64; 4]);
        for byte in text.iter().map(u8::to_ascii_lowercase) {
            seen[usize::from(byte >> 6)] |= 1 << (byte & 63);
            state = automaton.next_state(Anchored::No, state, byte);
            if automaton.is_match(state) {
                for index in 0..automaton.match_len(state) {
                    join(
                        &mut held,
                        &self.literals[automaton.match_pattern(state, index).as_usize()],
                    );
                }
            }
        }
        for (word, mut bits) in seen.into_iter().enumerate() {
            while bits != 0 {
                if let Some(more) = &self.bytes[64 * word + bits.trailing_zeros() as usize] {
                    join(&mut held, more);
                }
                bits &= bits - 1;
            }
        }
        Tests(std::array::from_fn(|word| held.iter().fold(!0, |all, tests| all & tests.0[word])))
    }
}
