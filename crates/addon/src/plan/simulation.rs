//! Seeded histories of two addons, a meddling user and runs that die at any step, against a model of
//! an API server. The model knows who really made each object, which the planner must work out.

use std::collections::BTreeMap;

use serde_json::json;
use towline_kube::Resource;

use super::*;
use crate::Manifest;

const NAMES: u8 = 6;

#[derive(Clone)]
struct Object {
    live: Live,
    /// The addon that created it, or was told to adopt it. None for the user's.
    maker: Option<usize>,
    content: u8,
}

struct World {
    random: fastrand::Rng,
    objects: BTreeMap<Key, Object>,
    stored: [Inventory; 2],
    deletions: usize,
    crashes: usize,
}

fn owner(addon: usize) -> Owner {
    Owner::new(&"home".parse().unwrap(), &format!("addon{addon}").parse().unwrap())
}

fn want(name: u8, content: u8) -> Want {
    let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("n{name}")}, "data": content});
    let mut want =
        Want::new(Manifest::from(manifest), Resource::built_in("ConfigMap"), "a").unwrap();
    want.seal([0; 8].into());
    want
}

impl World {
    fn id<T: From<[u8; 8]>>(&mut self) -> T {
        self.random.u64(..).to_be_bytes().into()
    }

    fn blank(&mut self) -> Live {
        Live { uid: Uid(self.random.u64(..).to_string()), ..Live::of(&json!({})) }
    }

    /// Anything that kubectl lets a user do, with every label and annotation copied.
    fn meddle(&mut self) {
        let [from, to] = [(); 2].map(|()| want(self.random.u8(..NAMES), 0).key);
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
                    live: Live { uid: blank.uid, ..live },
                    maker: None,
                    content,
                });
            }
            // Nothing could tell this from the original while its intent is open, so the user waits for that.
            (3, Some(Object { live, content, .. })) if !self.is_open(&from, &live) => {
                self.objects.insert(
                    from,
                    Object { live: Live { uid: blank.uid, ..live }, maker: None, content },
                );
            }
            (4, Some(object)) => {
                let live = Live { fields: self.id(), ..object.live };
                self.objects.insert(from, Object { live, content: u8::MAX, ..object });
            }
            _ => {}
        }
    }

    fn is_open(&self, key: &Key, live: &Live) -> bool {
        self.stored.iter().any(|stored| {
            stored
                .get(key)
                .is_some_and(|entry| entry.intent.is_some() && entry.intent == live.nonce)
        })
    }

    fn plan(
        &mut self,
        addon: usize,
        wants: &[Want],
        rules: &Rules,
        is_blind: bool,
    ) -> (Plan, Sightings) {
        let sight = |key: &Key| match self.objects.get(key) {
            _ if is_blind && key.name == "n0" => Sighting::Unknown(String::new()),
            Some(object) => Sighting::Present(object.live.clone().into()),
            None => Sighting::Absent,
        };
        let keys = wants.iter().map(|want| &want.key).chain(self.stored[addon].keys());
        let sightings: Sightings = keys.map(|key| (key.clone(), sight(key))).collect();
        let planner = Planner {
            me: &owner(addon),
            rules,
            sightings: &sightings,
            nonce: self.id(),
            events: Events::default(),
        };
        (planner.plan(wants, &self.stored[addon]), sightings)
    }

    /// With `is_rough`, the user acts between any two steps, and the run may die. Returns whether it ended well.
    fn run(&mut self, addon: usize, contents: &[(u8, u8)], adopt: bool, is_rough: bool) -> bool {
        let wants: Vec<Want> =
            contents.iter().map(|(name, content)| want(*name, *content)).collect();
        let is_blind = is_rough && self.random.u8(..8) == 0;
        let (plan, sightings) =
            self.plan(addon, &wants, &Rules { adopt, ..Rules::default() }, is_blind);
        if plan.refusals().next().is_some() {
            return false;
        }
        let mut inventory = plan.inventory.clone();
        self.stored[addon] = inventory.clone();
        let dies = |world: &mut Self| {
            if is_rough && world.random.u8(..4) == 0 {
                world.meddle();
            }
            let dies = is_rough && world.random.u8(..8) == 0;
            world.crashes += usize::from(dies);
            dies
        };
        for ((want, step), (_, content)) in wants.iter().zip(&plan.steps).zip(contents) {
            let Step::Write(change) = step else { continue };
            let (seen, entry) =
                (sightings[&want.key].live(), inventory.get_mut(&want.key).unwrap());
            // The preconditions.
            if dies(self)
                || self.objects.get(&want.key).map(|now| &now.live.uid)
                    != seen.map(|seen| &seen.uid)
            {
                return false;
            }
            let maker = self.objects.get(&want.key).map_or(Some(addon), |now| now.maker);
            assert!(
                maker == Some(addon) || change.action == Action::Adopted,
                "it wrote to another's {}",
                want.key
            );
            let base =
                seen.cloned().unwrap_or_else(|| Live { nonce: entry.intent, ..self.blank() });
            let live = Live {
                owner: Some(owner(addon).mark(&want.key)),
                digest: Some(want.digest),
                fields: [1; 8].into(),
                ..base
            };
            let live = Live {
                nonce: if entry.uid.as_ref() == Some(&live.uid) {
                    live.nonce
                } else {
                    entry.intent
                },
                ..live
            };
            entry.settle(want.digest, &live);
            self.objects
                .insert(want.key.clone(), Object { live, maker: Some(addon), content: *content });
        }
        for (key, fate) in &plan.fates {
            if dies(self) {
                return false;
            }
            if *fate == Fate::Delete {
                if self.objects.get(key).map(|now| &now.live) != sightings[key].live() {
                    return false;
                }
                assert_eq!(
                    self.objects.remove(key).unwrap().maker,
                    Some(addon),
                    "it deleted another's {key}"
                );
                self.deletions += 1;
            }
            fate.record(key, &mut inventory);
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
    let (mut deletions, mut crashes) = (0, 0);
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
            let (addon, mut contents, adopt) =
                (world.random.usize(..2), world.contents(), world.random.u8(..4) == 0);
            if !adopt && world.random.bool() {
                contents.retain(|(name, _)| {
                    world
                        .objects
                        .get(&want(*name, 0).key)
                        .is_none_or(|object| object.maker == Some(addon))
                });
            }
            world.run(addon, &contents, adopt, true);
            world.meddle();
        }
        let contents = world.contents();
        assert!(world.run(0, &contents, true, false), "seed {seed}");
        let own = world.objects.iter().filter(|(_, object)| object.maker == Some(0));
        let own: Vec<_> = own.map(|(key, object)| (key.clone(), object.content)).collect();
        assert_eq!(
            own,
            Vec::from_iter(contents.iter().map(|(name, content)| (want(*name, 0).key, *content))),
            "seed {seed}"
        );
        let wants: Vec<Want> =
            contents.iter().map(|(name, content)| want(*name, *content)).collect();
        assert!(
            world.plan(0, &wants, &Rules::default(), false).0.is_idle(&world.stored[0]),
            "seed {seed}"
        );
        (deletions, crashes) = (deletions + world.deletions, crashes + world.crashes);
    }
    assert!(deletions > 1000 && crashes > 1000, "{deletions} deletions, {crashes} crashes");
}
