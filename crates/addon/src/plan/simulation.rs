//! Seeded histories of two addons, an interfering user and runs that crash at any step, against a model of
//! an API server. The model knows who really made each object, which the planner must work out.

use std::collections::BTreeMap;

use serde_json::json;
use towline_kube::Resource;

use super::*;
use crate::manifest::Manifest;

const NAMES: u8 = 6;

#[derive(Clone)]
struct Object {
    live: LiveObject,
    /// The addon that created or adopted the object, or `None` if the user made it.
    maker: Option<usize>,
    content: u8,
}

struct World {
    random: fastrand::Rng,
    objects: BTreeMap<ObjectId, Object>,
    stored: [Inventory; 2],
    deletions: usize,
    crashes: usize,
}

fn owner(addon: usize) -> AddonId {
    AddonId::new(&"home".parse().unwrap(), &format!("addon{addon}").parse().unwrap())
}

fn desired(name: u8, content: u8) -> DesiredObject {
    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("n{name}")}, "data": content});
    let mut desired =
        DesiredObject::new(Manifest::from(manifest), Resource::built_in("ConfigMap"), "a").unwrap();
    desired.compute_digest([0; 8].into());
    desired
}

impl World {
    fn id<T: From<[u8; 8]>>(&mut self) -> T {
        self.random.u64(..).to_be_bytes().into()
    }

    fn blank(&mut self) -> LiveObject {
        LiveObject { uid: Uid(self.random.u64(..).to_string()), ..LiveObject::of(&json!({})) }
    }

    /// Makes a random change that kubectl allows. A copy of an object has all its labels and annotations.
    fn interfere(&mut self) {
        let [from, to] = [(); 2].map(|()| desired(self.random.u8(..NAMES), 0).key);
        let blank = self.blank();
        match (self.random.u8(..6), self.objects.get(&from).cloned()) {
            (0, _) => drop(self.objects.remove(&from)),
            (1, _) => drop(self.objects.entry(to).or_insert(Object {
                live: blank,
                maker: None,
                content: 0,
            })),
            (2, Some(Object { live, content, .. })) if from != to => {
                self.objects.entry(to).or_insert(Object {
                    live: LiveObject { uid: blank.uid, ..live },
                    maker: None,
                    content,
                });
            }
            // A replacement cannot be told from the original while the intent is open, so that case is
            // left out.
            (3, Some(Object { live, content, .. })) if !self.is_open(&from, &live) => {
                self.objects.insert(
                    from,
                    Object { live: LiveObject { uid: blank.uid, ..live }, maker: None, content },
                );
            }
            (4, Some(object)) => {
                let live = LiveObject { fields: self.id(), ..object.live };
                self.objects.insert(from, Object { live, content: u8::MAX, ..object });
            }
            _ => {}
        }
    }

    fn is_open(&self, key: &ObjectId, live: &LiveObject) -> bool {
        self.stored.iter().any(|stored| {
            stored
                .get(key)
                .is_some_and(|entry| entry.intent.is_some() && entry.intent == live.nonce)
        })
    }

    fn plan(
        &mut self,
        addon: usize,
        desired_objects: &[DesiredObject],
        options: &ApplyOptions,
        has_unknown_state: bool,
    ) -> (Plan, LiveStates) {
        let state_of = |key: &ObjectId| match self.objects.get(key) {
            _ if has_unknown_state && key.name == "n0" => {
                LiveState::Unknown(Unavailable::NotServed(String::new()))
            }
            Some(object) => LiveState::Present(object.live.clone().into()),
            None => LiveState::Absent,
        };
        let keys =
            desired_objects.iter().map(|desired| &desired.key).chain(self.stored[addon].keys());
        let live_states: LiveStates = keys.map(|key| (key.clone(), state_of(key))).collect();
        let planner = Planner {
            addon_id: &owner(addon),
            options,
            live_states: &live_states,
            nonce: self.id(),
            events: HookEvents::default(),
        };
        (planner.plan(desired_objects, &self.stored[addon]), live_states)
    }

    /// Runs an apply, and returns whether it finished. With `has_faults`, the user may act between any two
    /// steps, and the run may crash.
    fn run(&mut self, addon: usize, contents: &[(u8, u8)], adopt: bool, has_faults: bool) -> bool {
        let desired_objects: Vec<DesiredObject> =
            contents.iter().map(|(name, content)| desired(*name, *content)).collect();
        let has_unknown_state = has_faults && self.random.u8(..8) == 0;
        let (plan, live_states) = self.plan(
            addon,
            &desired_objects,
            &ApplyOptions { adopt, ..ApplyOptions::default() },
            has_unknown_state,
        );
        if plan.refusals().next().is_some() {
            return false;
        }
        let mut inventory = plan.inventory.clone();
        self.stored[addon] = inventory.clone();
        let dies = |world: &mut Self| {
            if has_faults && world.random.u8(..4) == 0 {
                world.interfere();
            }
            let dies = has_faults && world.random.u8(..8) == 0;
            world.crashes += usize::from(dies);
            dies
        };
        for ((desired, step), (_, content)) in desired_objects.iter().zip(&plan.steps).zip(contents)
        {
            let Step::Write(change) = step else { continue };
            let seen = live_states[&desired.key].live();
            let entry = inventory.get_mut(&desired.key).unwrap();
            // The API server checks the write's preconditions.
            if dies(self)
                || self.objects.get(&desired.key).map(|now| &now.live.uid)
                    != seen.map(|seen| &seen.uid)
            {
                return false;
            }
            let maker = self.objects.get(&desired.key).map_or(Some(addon), |now| now.maker);
            assert!(
                maker == Some(addon) || change.action == Action::Adopted,
                "it wrote to another's {}",
                desired.key
            );
            let base =
                seen.cloned().unwrap_or_else(|| LiveObject { nonce: entry.intent, ..self.blank() });
            let live = LiveObject {
                owner: Some(owner(addon).annotation_for(&desired.key)),
                digest: Some(desired.digest),
                fields: [1; 8].into(),
                ..base
            };
            let live = LiveObject {
                nonce: if entry.uid.as_ref() == Some(&live.uid) {
                    live.nonce
                } else {
                    entry.intent
                },
                ..live
            };
            entry.record_applied(desired.digest, &live);
            self.objects.insert(
                desired.key.clone(),
                Object { live, maker: Some(addon), content: *content },
            );
        }
        for (key, decision) in &plan.decisions {
            if dies(self) {
                return false;
            }
            if *decision == PruneDecision::Delete {
                if self.objects.get(key).map(|now| &now.live) != live_states[key].live() {
                    return false;
                }
                assert_eq!(
                    self.objects.remove(key).unwrap().maker,
                    Some(addon),
                    "it deleted another's {key}"
                );
                self.deletions += 1;
            }
            decision.record(key, &mut inventory);
        }
        if dies(self) {
            return false;
        }
        self.stored[addon] = inventory;
        true
    }

    fn contents(&mut self) -> Vec<(u8, u8)> {
        (0..NAMES)
            .map(|name| (name, self.random.u8(..4)))
            .filter(|(_, content)| *content < 2)
            .collect()
    }
}

#[test]
fn whatever_happens_a_rerun_converges_with_no_orphan_and_no_wrong_deletion() {
    let mut deletions = 0;
    let mut crashes = 0;
    for seed in 0..400 {
        let random = fastrand::Rng::with_seed(seed);
        let mut world = World {
            random,
            objects: BTreeMap::new(),
            stored: Default::default(),
            deletions: 0,
            crashes: 0,
        };
        for _ in 0..20 {
            let addon = world.random.usize(..2);
            let mut contents = world.contents();
            let adopt = world.random.u8(..4) == 0;
            if !adopt && world.random.bool() {
                contents.retain(|(name, _)| {
                    world
                        .objects
                        .get(&desired(*name, 0).key)
                        .is_none_or(|object| object.maker == Some(addon))
                });
            }
            world.run(addon, &contents, adopt, true);
            world.interfere();
        }
        let contents = world.contents();
        assert!(world.run(0, &contents, true, false), "seed {seed}");
        let own = world.objects.iter().filter(|(_, object)| object.maker == Some(0));
        let own: Vec<_> = own.map(|(key, object)| (key.clone(), object.content)).collect();
        assert_eq!(
            own,
            Vec::from_iter(
                contents.iter().map(|(name, content)| (desired(*name, 0).key, *content))
            ),
            "seed {seed}"
        );
        let desired_objects: Vec<DesiredObject> =
            contents.iter().map(|(name, content)| desired(*name, *content)).collect();
        assert!(
            world
                .plan(0, &desired_objects, &ApplyOptions::default(), false)
                .0
                .is_idle(&world.stored[0]),
            "seed {seed}"
        );
        deletions += world.deletions;
        crashes += world.crashes;
    }
    assert!(deletions > 1000 && crashes > 1000, "{deletions} deletions, {crashes} crashes");
}
