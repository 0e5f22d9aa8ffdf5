//! Extracts the literals, in lower case, that a text must contain for a pattern to match it.

use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Class, Hir, HirKind};

/// The length to which literals are cut. Longer literals are hardly more selective, and make the automaton
/// larger.
const MAX_LITERAL_BYTES: usize = 6;
const MAX_OPEN: usize = 100;
const MAX_OPEN_BEFORE_BRANCHES: usize = 12;
/// A clause with this probability of matching at each position of an ordinary text rules nothing out.
const MAX_PROBABILITY: f64 = 0.12;
pub(crate) const MAX_CLAUSES: usize = 3;

/// A set of literals, of which a matching text contains at least one.
pub(crate) type Clause = Vec<Vec<u8>>;

/// Estimates the probability that a literal begins at a given position of an ordinary request.
fn probability(literal: &[u8]) -> f64 {
    let of_byte = |byte: &u8| match byte {
        b'e' | b't' | b'a' | b'o' | b'i' | b'n' | b's' | b'r' | b' ' => 0.08,
        b'j' | b'q' | b'x' | b'z' => 0.015,
        b'a'..=b'z' | b'.' | b'-' | b'_' => 0.04,
        b'0'..=b'9' | b'/' => 0.02,
        b',' | b':' | b'=' | b';' | b'(' | b')' | b'+' | b'%' | b'@' | b'&' => 0.005,
        b'!'..=b'~' => 0.001,
        _ => 0.0001,
    };
    // Long literals are words, which are more common than their letters make them seem.
    literal.iter().map(of_byte).product::<f64>().max(1e-5)
}

fn clause_probability(clause: &Clause) -> f64 {
    clause.iter().map(|literal| probability(literal)).sum()
}

/// Builds a clause from the rarest part of each literal.
pub(crate) fn clause<T: AsRef<[u8]>>(literals: impl IntoIterator<Item = T>) -> Clause {
    let rarest = |literal: T| {
        let lower = literal.as_ref().to_ascii_lowercase();
        let weight = |part: &[u8]| part.chunks(1).map(probability).product::<f64>();
        let part = lower.windows(MAX_LITERAL_BYTES).min_by(|a, b| weight(a).total_cmp(&weight(b)));
        part.unwrap_or(&lower).to_vec()
    };
    let mut clause: Clause = literals.into_iter().map(rarest).collect();
    clause.sort();
    // A literal that begins with another literal adds nothing.
    clause.dedup_by(|later, earlier| later.starts_with(earlier));
    clause
}

/// What is known of a text at one point of a match.
#[derive(Clone)]
struct LiteralState {
    /// The literals of which one ends at this point.
    open: Vec<Vec<u8>>,
    closed: Vec<Clause>,
}

impl LiteralState {
    fn new(open: Vec<Vec<u8>>) -> Self {
        Self { open, closed: Vec::new() }
    }

    fn nothing() -> Self {
        Self::new(vec![Vec::new()])
    }

    fn close(&mut self) {
        self.closed.push(clause(std::mem::replace(&mut self.open, vec![Vec::new()])));
    }

    /// Returns the most selective clauses, the rarest first.
    fn clauses(mut self) -> Vec<Clause> {
        self.close();
        let mut rated: Vec<_> =
            self.closed.into_iter().map(|it| (clause_probability(&it), it)).collect();
        rated.sort_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(&b.1)));
        rated.dedup();
        rated
            .into_iter()
            .filter(|it| it.0 < MAX_PROBABILITY)
            .take(MAX_CLAUSES)
            .map(|it| it.1)
            .collect()
    }

    fn one_of(&mut self, bytes: &[u8]) {
        if self.open.len() * bytes.len() > MAX_OPEN {
            self.close();
        }
        let longer = |open: &Vec<u8>| {
            bytes.iter().map(|byte| [open, &[*byte][..]].concat()).collect::<Vec<_>>()
        };
        self.open = self.open.iter().flat_map(longer).collect();
    }

    fn branch<'a>(&mut self, branches: impl Iterator<Item = &'a Hir>) {
        if self.open.len() > MAX_OPEN_BEFORE_BRANCHES {
            self.close();
        }
        let ends: Vec<_> = branches
            .map(|branch| {
                let mut end = Self::new(self.open.clone());
                end.visit(branch);
                end
            })
            .collect();
        self.open = ends.iter().flat_map(|end| end.open.iter().cloned()).collect();
        self.open.sort();
        self.open.dedup();
        if ends.iter().any(|end| !end.closed.is_empty()) {
            // Whichever branch matches, its own first, second and third clauses hold.
            let each: Vec<_> = ends.into_iter().map(Self::clauses).collect();
            for rank in 0..MAX_CLAUSES {
                let picked: Option<Vec<_>> =
                    each.iter().map(|its| its.get(rank).or(its.first())).collect();
                self.closed.extend(picked.map(|picked| clause(picked.into_iter().flatten())));
            }
        }
        if self.open.len() > MAX_OPEN {
            self.close();
        }
    }

    fn visit(&mut self, hir: &Hir) {
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => {}
            HirKind::Literal(literal) => {
                self.open.iter_mut().for_each(|open| open.extend(literal.0.to_ascii_lowercase()));
            }
            HirKind::Class(Class::Bytes(class)) => {
                let all = class.iter().flat_map(|range| range.start()..=range.end());
                let mut bytes: Vec<_> = all.map(|byte| byte.to_ascii_lowercase()).collect();
                bytes.sort_unstable();
                bytes.dedup();
                if bytes.len() <= 12 {
                    return self.one_of(&bytes);
                }
                self.close();
                self.closed.push(clause(bytes.chunks(1)));
            }
            HirKind::Class(class @ Class::Unicode(characters)) => {
                match characters.to_byte_class() {
                    Some(bytes) if !class.is_empty() => {
                        self.visit(&Hir::class(Class::Bytes(bytes)))
                    }
                    _ => self.close(),
                }
            }
            HirKind::Capture(group) => self.visit(&group.sub),
            HirKind::Concat(parts) => parts.iter().for_each(|part| self.visit(part)),
            HirKind::Alternation(branches) => self.branch(branches.iter()),
            HirKind::Repetition(repetition) => match (repetition.min, repetition.max) {
                (0, Some(1)) => self.branch([&*repetition.sub, &Hir::empty()].into_iter()),
                (0, _) => self.close(),
                (min, max) => {
                    // Only an expression without subexpressions is visited repeatedly. Otherwise nested
                    // loops would take exponential time.
                    let is_flat = repetition.sub.kind().subs().is_empty();
                    let rounds = if is_flat { min.min(3) } else { 1 };
                    (0..rounds).for_each(|_| self.visit(&repetition.sub));
                    if max != Some(rounds) {
                        self.close();
                        if is_flat {
                            self.visit(&repetition.sub);
                        }
                    }
                }
            },
        }
    }
}

/// Returns the bytes with which a match can begin, or `None` if they are many or a match can be empty.
pub(super) fn first_bytes(hir: &Hir) -> Option<Box<[bool; 256]>> {
    let mut bytes = Box::new([false; 256]);
    for prefix in Extractor::new().limit_literal_len(1).extract(hir).literals()? {
        bytes[usize::from(*prefix.as_bytes().first()?)] = true;
    }
    Some(bytes)
}

/// Returns clauses that all hold for every text that the pattern matches.
pub(super) fn required(hir: &Hir) -> Vec<Clause> {
    let mut known = LiteralState::nothing();
    known.visit(hir);
    known.clauses()
}
