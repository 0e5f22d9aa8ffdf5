//! Finds out, in one pass over a text, which operators could match that text.

mod scanner;

use std::collections::BTreeMap;

use aho_corasick::BuildError;

use self::scanner::Scanner;
use crate::pattern::{Clause, MAX_CLAUSES};

const WORDS: usize = 6;
/// The most operators that the prefilter covers. An operator beyond this limit or the next runs on every
/// text.
const MAX_OPERATORS: usize = 64 * WORDS;
const MAX_LITERALS: usize = 30_000;

/// An operator that the prefilter knows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct OperatorId(usize);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct OperatorSet([u64; WORDS]);

impl OperatorSet {
    pub(crate) fn add(&mut self, OperatorId(operator): OperatorId) {
        self.0[operator / 64] |= 1 << (operator % 64);
    }

    pub(crate) fn has(&self, OperatorId(operator): OperatorId) -> bool {
        self.0[operator / 64] & 1 << (operator % 64) != 0
    }

    pub(crate) fn add_all(&mut self, more: &Self) {
        for word in 0..WORDS {
            self.0[word] |= more.0[word];
        }
    }
}

/// For each rank, the operators whose clause of that rank holds.
type SatisfiedClauses = [OperatorSet; MAX_CLAUSES];

fn add_all(satisfied: &mut SatisfiedClauses, more: &SatisfiedClauses) {
    for (satisfied, more) in satisfied.iter_mut().zip(more) {
        satisfied.add_all(more);
    }
}

#[derive(Default)]
pub(crate) struct PrefilterBuilder {
    count: usize,
    absent: SatisfiedClauses,
    literals: BTreeMap<Vec<u8>, SatisfiedClauses>,
}

impl PrefilterBuilder {
    /// Registers an operator's clauses. Returns `None` if there are no clauses, or if the prefilter is
    /// full.
    pub(crate) fn add(&mut self, clauses: &[Clause]) -> Option<OperatorId> {
        let literals: usize = clauses.iter().map(Vec::len).sum();
        if clauses.is_empty()
            || self.count == MAX_OPERATORS
            || self.literals.len() + literals > MAX_LITERALS
        {
            return None;
        }
        let operator = OperatorId(self.count);
        self.count += 1;
        for rank in 0..MAX_CLAUSES {
            match clauses
                .get(rank)
                .filter(|clause| clause.iter().all(|literal| !literal.is_empty()))
            {
                Some(clause) => {
                    for literal in clause {
                        self.literals.entry(literal.clone()).or_default()[rank].add(operator);
                    }
                }
                None => self.absent[rank].add(operator),
            }
        }
        Some(operator)
    }

    pub(crate) fn build(self) -> Result<Prefilter, BuildError> {
        Ok(Prefilter { scanner: Scanner::new(&self.literals, add_all)?, absent: self.absent })
    }
}

pub(crate) struct Prefilter {
    scanner: Scanner<SatisfiedClauses>,
    /// For each rank, the operators that have no clause of that rank. A missing clause always holds.
    absent: SatisfiedClauses,
}

impl Prefilter {
    /// Returns the operators that could match `text`. The result does not depend on the text's case.
    pub(crate) fn candidates(&self, text: &[u8]) -> OperatorSet {
        let mut satisfied = self.absent;
        self.scanner.scan(text, |more| add_all(&mut satisfied, more));
        OperatorSet(std::array::from_fn(|word| {
            satisfied.iter().fold(!0, |all, operators| all & operators.0[word])
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;
    use crate::pattern::{Groups, MatchDetail, Pattern};

    fn any_pattern(random: &mut fastrand::Rng, depth: u8) -> String {
        let piece = |random: &mut fastrand::Rng| {
            let atom = match random.u8(..if depth == 0 { 6 } else { 9 }) {
                0..6 => random
                    .choice(["a", "B", "<", "q<", "[<q]", "[^a]", ".", r"\w", "(?i:bq)"])
                    .unwrap()
                    .to_owned(),
                6 => format!("({})", any_pattern(random, depth - 1)),
                _ => {
                    format!(
                        "(?:{}|{})",
                        any_pattern(random, depth - 1),
                        any_pattern(random, depth - 1)
                    )
                }
            };
            atom + random.choice(["", "", "", "", "?", "+", "{2}", "+?", r"\b"]).unwrap()
        };
        (0..random.u8(1..4)).map(|_| piece(random)).collect()
    }

    #[test]
    fn the_prefilter_and_the_backtracker_agree_with_the_linear_engine() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut matched = 0;
        let mut ruled_out = 0;
        for _ in 0..400 {
            let source = any_pattern(&mut random, 2);
            let (pattern, clauses) = Pattern::with_clauses(source.as_bytes()).unwrap();
            let backtracking =
                Pattern::new(format!("(?!z)(?:{source})").as_bytes(), false).unwrap();
            let mut builder = PrefilterBuilder::default();
            let test = builder.add(&clauses);
            let prefilter = builder.build().unwrap();
            for _ in 0..50 {
                let text = Vec::from_iter(
                    (0..random.u8(..10)).map(|_| *random.choice(b"aAbBq<< ").unwrap()),
                );
                let [linear, exact] = [&pattern, &backtracking].map(|pattern| {
                    let mut groups = Groups::new();
                    pattern
                        .find(&text, MatchDetail::Groups, &mut groups, &mut Budget::default())
                        .unwrap();
                    groups.into_iter().next()
                });
                let is_candidate = test.is_none_or(|test| prefilter.candidates(&text).has(test));
                assert!(
                    linear == exact && (is_candidate || linear.is_none()),
                    "{source} in {}",
                    text.escape_ascii()
                );
                matched += usize::from(linear.is_some());
                ruled_out += usize::from(!is_candidate);
            }
        }
        assert!(matched > 2000 && ruled_out > 2000, "{matched} {ruled_out}");
    }
}
