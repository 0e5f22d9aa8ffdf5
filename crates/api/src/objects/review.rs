//! Checks objects against each other, before an apply or a deletion.

use std::collections::{BTreeMap, BTreeSet};

use super::{Dependency, Kind, Object, ObjectReference, Registered, StatusCause, ValidationError};
use crate::{ObjectName, closest_match};

/// The objects that the hub would hold after an apply.
pub struct Review<'a> {
    stored: &'a [Object],
    merged: BTreeMap<Kind, BTreeMap<&'a str, Entry<'a>>>,
}

struct Entry<'a> {
    object: &'a Object,
    /// The object's position in the apply. It is `None` for a stored object that the apply does not touch.
    index: Option<usize>,
}

impl<'a> Review<'a> {
    fn entries(&self, kind: Kind) -> impl Iterator<Item = &Entry<'a>> {
        self.merged.get(&kind).into_iter().flat_map(BTreeMap::values)
    }

    fn entry(&self, kind: Kind, name: &str) -> Option<&Entry<'a>> {
        self.merged.get(&kind)?.get(name)
    }

    fn insert(&mut self, object: &'a Object, index: Option<usize>) -> Option<Entry<'a>> {
        let of_kind = self.merged.entry(object.kind()).or_default();
        of_kind.insert(object.name().as_str(), Entry { object, index })
    }

    /// Returns the spec that an object will have after the apply.
    pub fn get<R: Registered>(&self, name: &str) -> Option<&'a R> {
        self.entry(R::KIND, name)?.object.spec_as()
    }

    /// Returns the spec that an object had before the apply.
    pub fn previous<R: Registered>(&self, name: &ObjectName) -> Option<&'a R> {
        self.stored.iter().filter(|old| old.name() == name).find_map(Object::spec_as)
    }

    /// Lists, by name, all objects of a kind that will exist after the apply.
    pub fn all<R: Registered + 'a>(&self) -> impl Iterator<Item = (&'a ObjectName, &'a R)> {
        self.entries(R::KIND)
            .filter_map(|entry| Some((entry.object.name(), entry.object.spec_as()?)))
    }

    /// Says whether an object is part of the apply, and so is reviewed itself.
    pub fn is_applied(&self, kind: Kind, name: &ObjectName) -> bool {
        self.entry(kind, name.as_str()).is_some_and(|entry| entry.index.is_some())
    }

    fn check_exists(&self, dependency: Dependency<'_>) -> Result<(), ValidationError> {
        let Dependency { kind, name, field, is_required } = dependency;
        if !is_required || self.entry(kind, name).is_some() {
            return Ok(());
        }
        let known = self.entries(kind).map(|entry| entry.object.name().as_str());
        let advice = match closest_match(name, known) {
            Some(suggestion) => format!("did you mean \"{suggestion}\"?"),
            None => "apply it first, or in the same file".to_owned(),
        };
        Err(ValidationError::at(
            &["spec", field],
            format!("there is no {kind} \"{name}\"; {advice}"),
        ))
    }

    fn check(&self, object: &Object) -> Vec<ValidationError> {
        let mut dependencies = object.spec.dependencies().into_iter();
        match dependencies.try_for_each(|dependency| self.check_exists(dependency)) {
            Ok(()) => object.spec.as_any().review(object.name(), self),
            Err(missing) => vec![missing],
        }
    }
}

/// Lists what would be wrong if the `applied` objects joined or replaced the `stored` ones.
pub fn review(stored: &[Object], applied: &[Object]) -> Vec<StatusCause> {
    let mut causes = Vec::new();
    let mut review = Review { stored, merged: BTreeMap::new() };
    for object in stored {
        review.insert(object, None);
    }
    for (index, object) in applied.iter().enumerate() {
        if review.insert(object, Some(index)).is_some_and(|replaced| replaced.index.is_some()) {
            let problem = format!("{} \"{}\" is given twice", object.kind(), object.name());
            causes
                .push(StatusCause::new(index, ValidationError::at(&["metadata", "name"], problem)));
        }
    }
    for kind in Kind::ALL {
        let limit = kind.descriptor().max_objects;
        if let Some(last) = applied.iter().rposition(|object| object.kind() == kind)
            && review.entries(kind).count() > limit
        {
            let problem = format!("a hub holds at most {limit} {}", kind.plural());
            causes.push(StatusCause::new(last, ValidationError::at(&[], problem)));
        }
        for entry in review.entries(kind) {
            let Some(index) = entry.index else { continue };
            causes.extend(
                review.check(entry.object).into_iter().map(|error| StatusCause::new(index, error)),
            );
        }
    }
    causes.sort_by_key(|cause| cause.index);
    causes
}

/// An object cannot be deleted, because another object depends on it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error(
    "{} \"{}\" is used by {} \"{}\"; {}",
    dependency.kind, dependency.name, dependent.kind, dependent.name,
    dependent.kind.descriptor().in_use_advice
)]
pub struct InUse {
    /// The object that was to be deleted.
    pub dependency: ObjectReference,
    /// The object that still needs it.
    pub dependent: ObjectReference,
}

/// Checks that no object that remains would lose a dependency if `deleted` left the `stored` ones.
pub fn check_deletion(
    stored: &[Object],
    deleted: &BTreeSet<&ObjectReference>,
) -> Result<(), InUse> {
    let remaining = stored.iter().filter(|object| {
        object.kind().has_finalizer() || !deleted.contains(&ObjectReference::to(object))
    });
    let uses = remaining.flat_map(|object| {
        object.spec.dependencies().into_iter().filter_map(|Dependency { kind, name, .. }| {
            let dependency = ObjectReference { kind, name: name.parse().ok()? };
            Some(InUse { dependency, dependent: ObjectReference::to(object) })
        })
    });
    uses.filter(|in_use| deleted.contains(&in_use.dependency)).min().map_or(Ok(()), Err)
}
