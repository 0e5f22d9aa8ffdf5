//! A backtracking matcher, for backreferences, look-around and atomic groups.
//!
//! Every step and every byte is charged to the budget. No crate offers that: the crates that count
//! backtracks do not count the bytes that they read between backtracks.

use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};

use super::Groups;
use super::error::PatternError;
use super::translate::Marker;
use crate::budget::{Budget, BudgetExceeded};

const MAX_INSTRUCTIONS: usize = 50_000;
const MAX_STACK: usize = 1 << 20;
const UNSET: usize = usize::MAX;

type ByteSet = Box<[bool; 256]>;

enum Instruction {
    Literal(Box<[u8]>),
    /// Matches as many bytes of the set as possible, and fewer on backtracking.
    Run {
        set: ByteSet,
        min: usize,
        max: usize,
    },
    Fork {
        first: usize,
        second: usize,
    },
    Jump(usize),
    Save(usize),
    /// Leaves a loop if the iteration that began at the saved position consumed nothing.
    LeaveIfEmpty {
        slot: usize,
        exit: usize,
    },
    Look(Look),
    Reference {
        group: usize,
        ignores_case: bool,
    },
    Back(usize),
    /// Matches the following instructions, up to their `Done`, once, and never backtracks into them.
    Once {
        is_negated: bool,
        advances: bool,
        next: usize,
    },
    Done,
}

enum Frame {
    /// Resumes at instruction `at` from each position between `from` and `to`, the last position first.
    Retry {
        at: usize,
        from: usize,
        to: usize,
    },
    Restore {
        slot: usize,
        value: usize,
    },
}

pub(super) struct Backtracker {
    code: Vec<Instruction>,
    groups: usize,
    slots: usize,
}

fn byte_set(class: &Class) -> ByteSet {
    let mut set = Box::new([false; 256]);
    let bytes = match class {
        Class::Bytes(bytes) => Some(bytes.clone()),
        Class::Unicode(characters) => characters.to_byte_class(),
    };
    for range in bytes.iter().flat_map(|bytes| bytes.iter()) {
        set[range.start().into()..=range.end().into()].fill(true);
    }
    set
}

impl Backtracker {
    pub(super) fn new(hir: &Hir, groups: usize) -> Result<Self, PatternError> {
        let mut compiled = Self { code: Vec::new(), groups, slots: 2 * (groups + 1) };
        compiled.add(hir)?;
        compiled.code.push(Instruction::Done);
        Ok(compiled)
    }

    /// Reserves a slot for an instruction whose jump target is not known yet.
    fn reserve(&mut self) -> usize {
        self.code.push(Instruction::Done);
        self.code.len() - 1
    }

    fn add(&mut self, hir: &Hir) -> Result<(), PatternError> {
        if self.code.len() > MAX_INSTRUCTIONS {
            return Err(PatternError::TooManyInstructions);
        }
        match hir.kind() {
            HirKind::Empty => self.code.push(Instruction::Jump(self.code.len() + 1)),
            HirKind::Literal(bytes) => self.code.push(Instruction::Literal(bytes.0.clone())),
            HirKind::Class(class) => {
                self.code.push(Instruction::Run { set: byte_set(class), min: 1, max: 1 });
            }
            HirKind::Look(look) => self.code.push(Instruction::Look(*look)),
            HirKind::Repetition(repetition) => self.repeat(repetition)?,
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.add(part))?,
            HirKind::Alternation(branches) => self.choose(branches, Self::add)?,
            HirKind::Capture(group) => self.mark(Marker::of(group.name.as_deref()), &group.sub)?,
        }
        Ok(())
    }

    fn choose<T>(
        &mut self,
        branches: &[T],
        mut add: impl FnMut(&mut Self, &T) -> Result<(), PatternError>,
    ) -> Result<(), PatternError> {
        let Some((last, others)) = branches.split_last() else { return Ok(()) };
        let mut exits = Vec::new();
        for branch in others {
            let fork = self.reserve();
            add(self, branch)?;
            exits.push(self.reserve());
            self.code[fork] = Instruction::Fork { first: fork + 1, second: self.code.len() };
        }
        add(self, last)?;
        for exit in exits {
            self.code[exit] = Instruction::Jump(self.code.len());
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        Repetition { min, max, greedy, sub }: &Repetition,
    ) -> Result<(), PatternError> {
        if let (HirKind::Class(class), true) = (sub.kind(), greedy) {
            let min = *min as usize;
            let max = max.map_or(usize::MAX, |max| max as usize);
            self.code.push(Instruction::Run { set: byte_set(class), min, max });
            return Ok(());
        }
        (0..*min).try_for_each(|_| self.add(sub))?;
        let mut forks = Vec::new();
        match max {
            Some(max) => (*min..*max).try_for_each(|_| {
                forks.push(self.reserve());
                self.add(sub)
            })?,
            None => {
                let fork = self.reserve();
                let slot = self.slots;
                self.slots += 1;
                self.code.push(Instruction::Save(slot));
                self.add(sub)?;
                let exit = self.code.len() + 2;
                self.code
                    .extend([Instruction::LeaveIfEmpty { slot, exit }, Instruction::Jump(fork)]);
                forks.push(fork);
            }
        }
        for fork in forks {
            let more = fork + 1;
            let enough = self.code.len();
            let (first, second) = if *greedy { (more, enough) } else { (enough, more) };
            self.code[fork] = Instruction::Fork { first, second };
        }
        Ok(())
    }

    fn mark(&mut self, marker: Marker, sub: &Hir) -> Result<(), PatternError> {
        let (is_negated, advances) = match marker {
            Marker::Group(number) => {
                self.code.push(Instruction::Save(2 * number));
                self.add(sub)?;
                self.code.push(Instruction::Save(2 * number + 1));
                return Ok(());
            }
            Marker::Reference { group, ignores_case } => {
                self.code.push(Instruction::Reference { group, ignores_case });
                return Ok(());
            }
            Marker::Ahead { is_negated } | Marker::Behind { is_negated } => (is_negated, false),
            Marker::Atomic => (false, true),
        };
        let once = self.reserve();
        if let Marker::Behind { .. } = marker {
            // Try each start that the look-behind's length allows. The match must end at the current
            // position.
            let properties = sub.properties();
            let lengths =
                properties.minimum_len().zip(properties.maximum_len().filter(|max| *max <= 255));
            let (min, max) = lengths.ok_or(PatternError::LongLookBehind)?;
            let slot = self.slots;
            self.slots += 1;
            self.code.push(Instruction::Save(slot));
            self.choose(&Vec::from_iter(min..=max), |this, length| {
                this.code.push(Instruction::Back(*length));
                Ok(())
            })?;
            self.add(sub)?;
            let exit = self.code.len() + 2;
            self.code
                .extend([Instruction::LeaveIfEmpty { slot, exit }, Instruction::Back(usize::MAX)]);
        } else {
            self.add(sub)?;
        }
        self.code.push(Instruction::Done);
        self.code[once] = Instruction::Once { is_negated, advances, next: self.code.len() };
        Ok(())
    }

    /// Finds the first match that begins at `from` or later, and appends its spans to `groups`.
    pub(super) fn find(
        &self,
        text: &[u8],
        from: usize,
        groups: &mut Groups,
        budget: &mut Budget,
    ) -> Result<bool, BudgetExceeded> {
        let mut search = Search {
            code: &self.code,
            text,
            slots: vec![UNSET; self.slots],
            stack: Vec::new(),
            budget,
        };
        for start in from..=text.len() {
            if let Some(end) = search.run(0, start)? {
                search.slots[..2].copy_from_slice(&[start, end]);
                let spans = search.slots.as_chunks().0.iter().take(self.groups + 1);
                groups.extend(
                    spans.map(|&[start, end]| (start <= end && end != UNSET).then_some(start..end)),
                );
                return Ok(true);
            }
        }
        Ok(false)
    }
}

struct Search<'a> {
    code: &'a [Instruction],
    text: &'a [u8],
    slots: Vec<usize>,
    stack: Vec<Frame>,
    budget: &'a mut Budget,
}

fn holds(look: Look, text: &[u8], at: usize) -> bool {
    let before = at.checked_sub(1).map(|at| text[at]);
    let after = text.get(at).copied();
    let is_word = |byte: Option<u8>| byte.is_some_and(regex_syntax::is_word_byte);
    match look {
        Look::Start => before.is_none(),
        Look::End => after.is_none(),
        Look::StartLF => before.is_none() || (before == Some(b'\n') && after.is_some()),
        Look::EndLF => after.is_none_or(|byte| byte == b'\n'),
        Look::WordAscii => is_word(before) != is_word(after),
        _ => is_word(before) == is_word(after),
    }
}

impl Search<'_> {
    /// Runs from instruction `at`, and returns the position at which the match ends. After a match, only
    /// the frames that restore slots stay on the stack.
    fn run(&mut self, mut at: usize, mut position: usize) -> Result<Option<usize>, BudgetExceeded> {
        let floor = self.stack.len();
        loop {
            if let Instruction::Done = self.code[at] {
                self.stack
                    .extract_if(floor.., |frame| matches!(frame, Frame::Retry { .. }))
                    .count();
                return Ok(Some(position));
            }
            if self.stack.len() > MAX_STACK {
                return Err(BudgetExceeded);
            }
            match self.step(at, position)?.or_else(|| self.backtrack(floor)) {
                Some(next) => (at, position) = next,
                None => return Ok(None),
            }
        }
    }

    fn backtrack(&mut self, floor: usize) -> Option<(usize, usize)> {
        while self.stack.len() > floor {
            match self.stack.pop()? {
                Frame::Restore { slot, value } => self.slots[slot] = value,
                Frame::Retry { at, from, to } => {
                    self.stack.extend((from < to).then(|| Frame::Retry { at, from, to: to - 1 }));
                    return Some((at, to));
                }
            }
        }
        None
    }

    fn step(
        &mut self,
        at: usize,
        position: usize,
    ) -> Result<Option<(usize, usize)>, BudgetExceeded> {
        let rest = &self.text[position..];
        let mut read = 0;
        let past = |count: usize| (at + 1, position + count);
        let next = match &self.code[at] {
            Instruction::Literal(bytes) => {
                read = bytes.len();
                rest.starts_with(bytes).then(|| past(read))
            }
            Instruction::Run { set, min, max } => {
                read = rest.iter().take(*max).take_while(|byte| set[usize::from(**byte)]).count();
                if read > *min {
                    self.stack.push(Frame::Retry {
                        at: at + 1,
                        from: position + min,
                        to: position + read - 1,
                    });
                }
                (read >= *min).then(|| past(read))
            }
            Instruction::Fork { first, second } => {
                self.stack.push(Frame::Retry { at: *second, from: position, to: position });
                Some((*first, position))
            }
            Instruction::Jump(to) => Some((*to, position)),
            Instruction::Save(slot) => {
                let value = std::mem::replace(&mut self.slots[*slot], position);
                self.stack.push(Frame::Restore { slot: *slot, value });
                Some(past(0))
            }
            Instruction::LeaveIfEmpty { slot, exit } => {
                Some(if self.slots[*slot] == position { (*exit, position) } else { past(0) })
            }
            Instruction::Look(look) => holds(*look, self.text, position).then(|| past(0)),
            Instruction::Reference { group, ignores_case } => {
                let earlier = self.text.get(self.slots[2 * group]..self.slots[2 * group + 1]);
                earlier.and_then(|earlier| {
                    let here = rest.get(..earlier.len())?;
                    read = here.len();
                    (here == earlier || (*ignores_case && here.eq_ignore_ascii_case(earlier)))
                        .then(|| past(read))
                })
            }
            Instruction::Back(count) => {
                position.checked_sub(*count).map(|position| (at + 1, position))
            }
            Instruction::Once { is_negated, advances, next } => match self.run(at + 1, position)? {
                Some(end) if !is_negated => Some((*next, if *advances { end } else { position })),
                None if *is_negated => Some((*next, position)),
                _ => None,
            },
            Instruction::Done => None,
        };
        self.budget.step(read).map(|()| next)
    }
}
