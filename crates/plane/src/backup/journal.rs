//! The sequence of a plane's changes and of marks, and what it says about one second. This module does no I/O.
//!
//! A mark says that the changes before it are exactly those that etcd had made at one instant of its second.
//! It is stored as an entry with an empty key. A deletion is an entry with an empty value.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;

use super::Entry;

/// etcd's revision at one instant of a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Mark {
    pub(super) second: Timestamp,
    pub(super) revision: i64,
}

fn mark_entry(second: Timestamp) -> Entry {
    (String::new(), second.as_second().to_be_bytes().into())
}

pub(super) fn size((key, value): &Entry) -> usize {
    key.len() + value.len()
}

/// Puts changes and marks into one order. They arrive apart, and either may be ahead of the other.
pub(super) struct Journal {
    /// Every change up to this revision has arrived.
    pub(super) revision: i64,
    /// The marks whose changes have not all arrived.
    marks: VecDeque<Mark>,
    /// The changes that no mark follows yet.
    changes: VecDeque<(i64, Entry)>,
    /// The ordered entries that are not stored for good. They end with a mark.
    pub(super) entries: Vec<Entry>,
    /// The last mark that has been put in order.
    pub(super) last_mark: Mark,
    /// The size of `changes` and `entries`.
    pub(super) bytes: usize,
}

impl Journal {
    pub(super) fn starting_at(first: Mark) -> Self {
        let entry = mark_entry(first.second);
        Self {
            revision: first.revision,
            marks: VecDeque::new(),
            changes: VecDeque::new(),
            bytes: size(&entry),
            entries: vec![entry],
            last_mark: first,
        }
    }

    /// Adds the changes up to and including `revision`.
    pub(super) fn add_changes(&mut self, changes: Vec<(i64, Entry)>, revision: i64) {
        self.bytes += changes.iter().map(|(_, entry)| size(entry)).sum::<usize>();
        self.changes.extend(changes);
        self.revision = revision;
        self.put_in_order();
    }

    /// Adds a mark. One that is not later than the last, as after the clock was set back, is ignored.
    pub(super) fn add_mark(&mut self, mark: Mark) {
        if mark.second > self.marks.back().unwrap_or(&self.last_mark).second {
            self.marks.push_back(mark);
            self.put_in_order();
        }
    }

    /// Returns how many marks wait for their changes.
    pub(super) fn waiting_marks(&self) -> usize {
        self.marks.len()
    }

    fn put_in_order(&mut self) {
        while let Some(mark) = self.marks.pop_front_if(|mark| mark.revision <= self.revision) {
            while let Some((_, entry)) =
                self.changes.pop_front_if(|(revision, _)| *revision <= mark.revision)
            {
                self.entries.push(entry);
            }
            let entry = mark_entry(mark.second);
            self.bytes += size(&entry);
            self.entries.push(entry);
            self.last_mark = mark;
        }
    }

    /// Drops the first `count` entries, which are stored for good.
    pub(super) fn forget(&mut self, count: usize) {
        self.bytes -= self.entries.drain(..count).map(|entry| size(&entry)).sum::<usize>();
    }
}

/// A second has no mark, and there were changes between the marks on either side of it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Gap {
    pub(super) before: Timestamp,
    pub(super) after: Timestamp,
}

/// Collects the last value of each key that has changed up to one second.
pub(super) struct Replay {
    at: Timestamp,
    last_mark: Timestamp,
    since_mark: Vec<Entry>,
    pub(super) changed: BTreeMap<String, Vec<u8>>,
}

impl Replay {
    pub(super) fn until(at: Timestamp) -> Self {
        Self { at, last_mark: at, since_mark: Vec::new(), changed: BTreeMap::new() }
    }

    /// Reads the next entries, and returns whether they reach the second.
    pub(super) fn read(&mut self, entries: Vec<Entry>) -> Result<bool, Gap> {
        for (key, value) in entries {
            let second = <[u8; 8]>::try_from(&*value).ok().filter(|_| key.is_empty());
            let Some(Ok(second)) =
                second.map(|bytes| Timestamp::from_second(i64::from_be_bytes(bytes)))
            else {
                self.since_mark.push((key, value));
                continue;
            };
            if second > self.at && !self.since_mark.is_empty() {
                return Err(Gap { before: self.last_mark, after: second });
            }
            self.changed.extend(self.since_mark.drain(..));
            self.last_mark = second;
            if second >= self.at {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn second(number: i64) -> Timestamp {
        Timestamp::from_second(number).unwrap()
    }

    /// Changes and marks arrive in a random order, and some marks are missed. Each second must then give the
    /// keys of that second, or a gap if it has no mark and changes are near it.
    #[test]
    fn each_second_replays_to_its_own_keys_or_to_a_gap() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut states = vec![BTreeMap::new()];
            let mut changes = VecDeque::new();
            let mut marks = vec![Mark { second: second(0), revision: 0 }];
            for number in 1..=20 {
                let mut state = states.last().unwrap().clone();
                for _ in 0..random.usize(..3) {
                    let revision = changes.len() as i64 + 1;
                    let entry = (
                        random.char('a'..='d').to_string(),
                        revision.to_string().repeat(random.usize(..2)).into_bytes(),
                    );
                    state.insert(entry.0.clone(), entry.1.clone());
                    changes.push_back((revision, entry));
                }
                states.push(state);
                if number == 20 || random.u8(..4) > 0 {
                    marks.push(Mark { second: second(number), revision: changes.len() as i64 });
                }
            }
            let mut journal = Journal::starting_at(marks[0]);
            let mut waiting = VecDeque::from_iter(marks[1..].iter().copied());
            while !waiting.is_empty() || !changes.is_empty() {
                if random.bool() {
                    waiting.pop_front().into_iter().for_each(|mark| journal.add_mark(mark));
                } else if let Some((revision, entry)) = changes.pop_front() {
                    journal.add_changes(vec![(revision, entry)], revision);
                }
            }
            for (number, state) in states.iter().enumerate() {
                let at = second(number as i64);
                let before = marks.iter().rfind(|mark| mark.second <= at).unwrap();
                let after = marks.iter().find(|mark| mark.second >= at).unwrap();
                let mut replay = Replay::until(at);
                let outcome = replay.read(journal.entries.clone());
                if before.revision == after.revision {
                    assert_eq!((outcome, &replay.changed), (Ok(true), state), "seed {seed}");
                } else {
                    assert_eq!(
                        outcome,
                        Err(Gap { before: before.second, after: after.second }),
                        "seed {seed}"
                    );
                }
            }
            journal.forget(journal.entries.len());
            assert_eq!(journal.bytes, 0);
        }
    }
}
