//! Decides what an index must apply next to catch up with the journal.

use std::collections::HashMap;

use super::files::{FileName, Listing};
use crate::records::local::{CheckpointId, Position, SegmentId};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Done,
    /// Replaces all records with those of a checkpoint.
    Load(CheckpointId),
    Apply(Vec<SegmentId>),
    /// Segments are missing, and this is the first that follows them.
    Gap(SegmentId),
}

/// Returns the chain from `head` to its most recently written descendant.
fn descendants(head: Position, listing: &Listing) -> Vec<SegmentId> {
    let mut reached = HashMap::new();
    for segment in listing.segments() {
        if segment.parent() == head || reached.contains_key(&segment.parent()) {
            reached.insert(segment.position, segment);
        }
    }
    let newest = reached.values().max_by_key(|segment| segment.position.time);
    let back = std::iter::successors(newest, |segment| reached.get(&segment.parent()));
    let mut chain: Vec<_> = back.copied().collect();
    chain.reverse();
    chain
}

pub(super) fn next_step(head: Position, listing: &Listing) -> Step {
    let is_empty = head == Position::default();
    let newer =
        |id: &CheckpointId| id.position.number > head.number && id.position.time > head.time;
    let checkpoint =
        listing.checkpoints().filter(newer).max_by_key(|id| (id.position.time, id.written));
    let chain = descendants(head, listing);
    if !chain.is_empty() && (checkpoint.is_none() || !is_empty) {
        return Step::Apply(chain);
    }
    // What lies beyond the head may be the other index's, and must not replace what this index has acknowledged.
    if listing.0.contains(&FileName::Fork) && !is_empty {
        return Step::Done;
    }
    if let Some(checkpoint) = checkpoint {
        return Step::Load(checkpoint);
    }
    let known: HashMap<_, _> = listing.segments().map(|one| (one.position, one)).collect();
    let lacks_parent = |segment: &SegmentId| {
        segment.parent().number > head.number && !known.contains_key(&segment.parent())
    };
    let first = listing
        .segments()
        .filter(lacks_parent)
        .min_by_key(|segment| (segment.position.number, std::cmp::Reverse(segment.position.time)));
    first.map_or(Step::Done, Step::Gap)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::Time;

    fn at(number: u64, time: u64) -> Position {
        Position { number, time: Time(time) }
    }

    fn segment(number: u64, time: u64, parent: u64) -> SegmentId {
        SegmentId { position: at(number, time), parent: Time(parent) }
    }

    fn step(head: Position, segments: &[SegmentId], others: &[FileName]) -> Step {
        let names = segments.iter().copied().map(FileName::Segment).chain(others.iter().copied());
        next_step(head, &Listing(names.collect()))
    }

    #[test]
    fn a_failed_attempt_loses_to_the_commit_that_followed_it() {
        let [first, failed, second] = [segment(1, 10, 0), segment(2, 20, 10), segment(2, 25, 10)];
        assert_eq!(step(at(0, 0), &[first, failed, second], &[]), Step::Apply(vec![first, second]));
        assert_eq!(step(at(2, 25), &[first, failed, second], &[]), Step::Done);
    }

    #[test]
    fn an_index_from_before_the_checkpoint_loads_it() {
        let checkpoint = CheckpointId { position: at(5, 50), written: Time(55) };
        let later = [segment(6, 60, 50)];
        let files = [FileName::End(checkpoint)];
        assert_eq!(step(at(2, 20), &later, &files), Step::Load(checkpoint));
        assert_eq!(step(at(5, 50), &later, &files), Step::Apply(later.into()));
        let unfinished = [FileName::Page(checkpoint, 0)];
        assert_eq!(step(at(2, 20), &later, &unfinished), Step::Gap(later[0]));
    }

    #[test]
    fn another_indexs_branch_is_neither_applied_nor_a_gap() {
        let other = [segment(2, 21, 10), segment(3, 31, 21), segment(4, 41, 31)];
        assert_eq!(step(at(2, 20), &other, &[]), Step::Done);
        let checkpoint = FileName::End(CheckpointId { position: at(4, 41), written: Time(45) });
        assert_eq!(step(at(2, 20), &[], &[checkpoint, FileName::Fork]), Step::Done);
    }
}
