//! Checking objects against each other.

use std::collections::{BTreeMap, HashSet};

use super::{Addon, Flaw, Grant, Issuer, Kind, Object, Spec, breadth};
use crate::v1::Cause;
use crate::{ObjectName, closest};

/// What would be wrong if `applied` joined or replaced those that are `stored`.
pub fn review(stored: &[Object], applied: &[Object]) -> Vec<Cause> {
    let (mut causes, mut seen) = (Vec::new(), HashSet::new());
    let mut blame = |index, flaw| causes.push(Cause::new(index, flaw));
    let mut all: BTreeMap<(Kind, &ObjectName), (&Spec, Option<usize>)> = stored
        .iter()
        .map(|object| ((object.kind(), object.name()), (&object.spec, None)))
        .collect();
    for (index, object) in applied.iter().enumerate() {
        let key = (object.kind(), object.name());
        if !seen.insert(key) {
            blame(
                index,
                Flaw::at(&["metadata", "name"], format!("{} \"{}\" is given twice", key.0, key.1)),
            );
        }
        all.insert(key, (&object.spec, Some(index)));
    }
    for kind in Kind::ALL {
        let last = applied.iter().rposition(|object| object.kind() == kind);
        if let Some(last) =
            last.filter(|_| all.keys().filter(|(its, _)| *its == kind).count() > kind.limit())
        {
            blame(last, Flaw::at(&[], format!("a hub holds at most {} {kind}s", kind.limit())));
        }
    }

    let issuers: BTreeMap<&ObjectName, (&Issuer, Option<usize>)> = all
        .iter()
        .filter_map(|((_, name), (spec, index))| match spec {
            Spec::Issuer(issuer) => Some((*name, (issuer, *index))),
            _ => None,
        })
        .collect();
    let addons: BTreeMap<&str, &Addon> = all
        .iter()
        .filter_map(|((_, name), (spec, _))| match spec {
            Spec::Addon(addon) => Some((name.as_str(), addon)),
            _ => None,
        })
        .collect();
    for ((_, name), (spec, index)) in &all {
        match (spec, *index) {
            (Spec::Issuer(issuer), Some(index)) => {
                let is_twin = |other: &Issuer| {
                    other.audience == issuer.audience && other.url.is(&issuer.url.to_string())
                };
                if let Some((twin, _)) =
                    issuers.iter().find(|(its, (other, _))| *its != name && is_twin(other))
                {
                    blame(
                        index,
                        Flaw::at(
                            &["spec", "url"],
                            format!("issuer \"{twin}\" has the same url and audience"),
                        ),
                    );
                }
            }
            (Spec::Addon(addon), Some(index)) => {
                if let Some(problem) = unmet(name.as_str(), addon, &addons) {
                    blame(index, Flaw::at(&["spec", "dependsOn"], problem));
                }
            }
            (Spec::Plane(plane), Some(index)) => {
                let old =
                    stored.iter().filter(|old| old.name() == *name).find_map(Object::as_plane);
                old.and_then(|old| plane.check_change(old).err())
                    .into_iter()
                    .for_each(|flaw| blame(index, flaw));
            }
            (Spec::Issuer(_) | Spec::Addon(_) | Spec::Plane(_), None) | (Spec::Extension(_), _) => {
            }
            (Spec::Grant(grant), index) => match (issuers.get(&grant.issuer), index) {
                (Some((issuer, _)), _) if !is_too_broad(grant, issuer) => {}
                (Some((issuer, _)), Some(index)) => {
                    blame(index, Flaw::at(&["spec", "claims"], too_broad(issuer)))
                }
                (Some((issuer, Some(index))), None) => {
                    blame(
                        *index,
                        Flaw::at(
                            &["spec"],
                            format!(
                                "with this change, grant \"{name}\" would admit anyone who can get a token from {}; narrow it first",
                                issuer.url
                            ),
                        ),
                    );
                }
                (None, Some(index)) => {
                    let advice =
                        closest(grant.issuer.as_str(), issuers.keys().map(|name| name.as_str()))
                            .map_or("apply it first, or in the same file".to_owned(), |name| {
                                format!("did you mean \"{name}\"?")
                            });
                    blame(
                        index,
                        Flaw::at(
                            &["spec", "issuer"],
                            format!("there is no issuer \"{}\"; {advice}", grant.issuer),
                        ),
                    );
                }
                (_, None) => {}
            },
        }
    }
    causes.sort_by_key(|cause| cause.index);
    causes
}

/// Why an addon's dependencies could never be ready.
fn unmet(name: &str, addon: &Addon, all: &BTreeMap<&str, &Addon>) -> Option<String> {
    if let Some(missing) = addon.depends_on.iter().find(|other| !all.contains_key(other.as_str())) {
        let advice = closest(missing.as_str(), all.keys().copied())
            .map_or("apply it first, or in the same file".to_owned(), |name| {
                format!("did you mean \"{name}\"?")
            });
        return Some(format!("there is no addon \"{missing}\"; {advice}"));
    }
    let (mut seen, mut next) = (HashSet::new(), vec![(name, addon)]);
    while let Some((from, addon)) = next.pop() {
        for other in
            addon.depends_on.iter().map(|other| other.as_str()).filter(|other| seen.insert(*other))
        {
            if other == name {
                return Some(format!("it is a circle, since \"{from}\" depends on \"{name}\""));
            }
            next.extend(all.get(other).map(|addon| (other, *addon)));
        }
    }
    None
}

fn is_too_broad(grant: &Grant, issuer: &Issuer) -> bool {
    !issuer.private && grant.anchors(issuer).next().is_none()
}

fn too_broad(issuer: &Issuer) -> String {
    let otherwise = match issuer.url.public_profile() {
        Some(_) => "",
        None => ", or set private: true in the Issuer if only your own people can",
    };
    format!(
        "it would admit anyone who can get a token from {}; {}{otherwise}",
        issuer.url,
        breadth::advice(issuer.profile)
    )
}
